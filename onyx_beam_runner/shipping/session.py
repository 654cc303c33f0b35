"""Making a worker that never ran the script behave as the script's process did at `run()`."""

import dataclasses
import linecache
import logging
import os
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from apache_beam import Create
from apache_beam.io.filesystem import FileSystem
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.pipeline import AppliedPTransform

from onyx_beam_runner import hook
from onyx_beam_runner.compat import pickling
from onyx_beam_runner.compat.key_pickling import reuse_tracked_classes
from onyx_beam_runner.compat.pickling import Registration, dumps, loads
from onyx_beam_runner.shipping.key_classes import (
    KeyClassName,
    name_key_classes,
    tracked_key_classes,
)
from onyx_beam_runner.shipping.module_files import ModuleFinder, module_files
from onyx_beam_runner.shipping.state import script_state
from onyx_beam_runner.shipping.state.random_streams import STREAMS
from onyx_beam_runner.shipping.state.script_state import ScriptState, StepObjects
from onyx_beam_runner.shipping.state.unsent import unsent
from onyx_runtime.processes.thread_pools import resize_loaded_pools

_LOGGER = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Session:
    """What a worker needs of the driver's process, each part pickled by itself."""

    options: bytes
    state: ScriptState
    key_classes: Mapping[KeyClassName, bytes]
    registrations: Sequence["_Entry"]
    file_systems: Mapping[int, bytes]
    module_files: Mapping[str, str]
    sources: Mapping[str, list[str]] = dataclasses.field(repr=False)
    environment: Mapping[str, str | None] = dataclasses.field(repr=False)

    @classmethod
    def of_driver(cls, options: PipelineOptions, steps: StepObjects | None) -> "Session":
        """Call it after the pipeline has been pickled, so that its classes are tracked."""
        registrations = list(pickling.registrations())
        entries = list(map(_Entry.of, registrations))
        custom = [kind for kind in FileSystem.get_all_subclasses() if not _is_beams(kind)]
        file_systems = _pickle_each(dict(enumerate(custom)))
        state = script_state.gather(steps, [*custom, *(found.code for found in registrations)])
        key_classes = _pickle_each(tracked_key_classes())
        environment = dict(variables_set_by_script())
        files, sources = module_files(), script_sources()
        return cls(
            dumps(options), state, key_classes, entries, file_systems, files, sources, environment
        )

    def restore(self) -> list[object]:
        """Sets a worker up. Returns what must be kept alive."""
        for name, value in self.environment.items():
            os.environ.pop(name, None) if value is None else os.environ.update({name: value})
        time.tzset()
        resize_loaded_pools()
        for name, lines in self.sources.items():
            linecache.cache[name] = len(lines), None, lines, name
        ModuleFinder(self.module_files).install()
        reuse_tracked_classes()
        name_key_classes(self.key_classes)
        main = script_state.apply(self.state)
        with STREAMS.watching():
            kept = [pickling.adopt_options(loads(self.options), main)]
            # Without its file system, a path fails by name.
            for data in self.file_systems.values():
                with suppress(Exception):
                    kept.append(loads(data))
            for entry in self.registrations:
                entry.register()
        script_state.load_main(self.state)
        return kept


def objects_of_steps(transforms: Iterable[AppliedPTransform]) -> StepObjects:
    """What each step's code starts from. A composite's own code runs only in the driver."""
    return {
        applied.full_label: [
            applied.transform,
            *(getattr(output, "element_type", None) for output in applied.outputs.values()),
        ]
        for applied in transforms
        if not applied.parts or isinstance(applied.transform, Create)  # Its parts hold only bytes.
    }


@dataclasses.dataclass(frozen=True)
class _Entry:
    """An entry of one of Beam's registries. One that cannot be sent raises where it is used."""

    name: str
    call: bytes | str  # Or why it could not be pickled.
    refusal: bytes | None

    @classmethod
    def of(cls, registration: Registration) -> "_Entry":
        refusal = _pickle_each({0: registration.refuse}).get(0) if registration.refuse else None
        try:
            return cls(registration.name, dumps(registration.register), refusal)
        except Exception as error:
            return cls(registration.name, str(error), refusal)

    def register(self) -> None:
        reason = self.call
        if isinstance(self.call, bytes):
            try:
                loads(self.call)()
                return
            except Exception as error:
                reason = repr(error)
        if self.refusal:
            with suppress(Exception):  # Then the type is missing too, and nothing can look it up.
                loads(self.refusal)(unsent(self.name, str(reason)))


def script_sources() -> dict[str, list[str]]:
    """The lines of the script, or of a notebook's cells. Steps lower only from their source."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    cells = [name for name in list(linecache.cache) if "ipykernel_" in name or "ipython-in" in name]
    return {name: linecache.getlines(name) for name in [script, *cells] if isinstance(name, str)}


def variables_set_by_script() -> Iterator[tuple[str, str | None]]:
    """Yields the environment variables that changed since Python started, with None if deleted.

    A Ray node has its own environment, to which only these are added.
    """
    at_start = {os.fsdecode(k): os.fsdecode(v) for k, v in hook.AT_START["environment"].items()}
    for name in at_start.keys() | os.environ.keys():
        # Ray sets its own in the driver, for the driver.
        if at_start.get(name) != os.environ.get(name) and not name.startswith("RAY_"):
            if name != "PYTHONHASHSEED":
                yield name, os.environ.get(name)


def _pickle_each(values: Mapping[Any, object]) -> dict[Any, bytes]:
    """Leaves out what cannot be pickled: the job fails only if it turns out to need it."""
    pickled = {}
    for name, value in values.items():
        try:
            pickled[name] = dumps(value)
        except Exception as error:
            _LOGGER.debug("Workers will not have %r: %r", value, error)
    return pickled


def _is_beams(kind: type) -> bool:
    return kind.__module__.startswith("apache_beam.")
