"""Making the driver's classes and registries work in a worker that never ran its script."""

import dataclasses
import functools
import io
import logging
import sys
import types
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from apache_beam.io.filesystem import FileSystem
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.pipeline import Pipeline
from apache_beam.pvalue import PValue
from apache_beam.runners.runner import PipelineResult

from onyx_beam_runner.compat import pickling
from onyx_beam_runner.compat.pickling import dumps, loads
from onyx_beam_runner.shipping.key_classes import name_key_classes, tracked_key_classes
from onyx_beam_runner.shipping.module_files import ModuleFinder, module_files

# A function in `__main__` is rarely part of an element, but may well refer to a huge global.
_LARGEST_FUNCTION = 1 << 18

_LOGGER = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Session:
    """What a worker needs of the driver's process, each part pickled by itself."""

    options: bytes
    main_names: Mapping[str, bytes]
    key_classes: Mapping[str, bytes]  # By the id under which Beam's pickler tracks them.
    registrations: Mapping[int, bytes]
    file_systems: Mapping[int, bytes]
    module_files: Mapping[str, str]

    @classmethod
    def of_driver(cls, options: PipelineOptions) -> "Session":
        """Call it after the pipeline has been pickled, so that its classes are tracked."""
        main = dict(vars(sys.modules["__main__"]))
        # Cloudpickle sends a function's globals with it; dill looks for them in `__main__`.
        is_wanted = _may_be_global if pickling.uses_dill() else _is_defined_in_main
        main_names = _pickle_each({n: v for n, v in main.items() if n[:2] != "__" and is_wanted(v)})
        registrations = _pickle_each(dict(enumerate(pickling.registrations())))
        key_classes = _pickle_each(tracked_key_classes())
        custom = (kind for kind in FileSystem.get_all_subclasses() if not _is_beams(kind))
        file_systems = _pickle_each(dict(enumerate(custom)))
        return cls(
            dumps(options), main_names, key_classes, registrations, file_systems, module_files()
        )

    def restore(self) -> list[object]:
        """Sets a worker up. Returns what must be kept alive."""
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        vars(main)["__getattr__"] = functools.partial(_load_into_main, self.main_names)
        ModuleFinder(self.module_files).install()
        name_key_classes(self.key_classes)
        kept = [pickling.adopt_options(loads(self.options), main)]
        # What the job does not use need not be loadable here.
        for data in self.file_systems.values():
            with suppress(Exception):
                kept.append(loads(data))
        for data in self.registrations.values():
            with suppress(Exception):
                loads(data)()
        for name in self.main_names if pickling.uses_dill() else ():
            with suppress(Exception):
                getattr(main, name)
        return kept


class _TooLargeError(Exception):
    pass


class _SmallFile(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > _LARGEST_FUNCTION:
            raise _TooLargeError
        return super().write(data)


def _pickle_each(values: Mapping[Any, object]) -> dict[Any, bytes]:
    """Leaves out what cannot be pickled: the job fails only if it turns out to need it."""
    pickled = {}
    for name, value in values.items():
        try:
            if isinstance(value, types.FunctionType):
                pickling.dump(value, _SmallFile())
            pickled[name] = dumps(value)
        except Exception as error:
            _LOGGER.debug("Workers will not have %r: %r", value, error)
    return pickled


def _is_defined_in_main(value: object) -> bool:
    return issubclass(type(value), type | types.FunctionType) and value.__module__ == "__main__"


def _may_be_global(value: object) -> bool:
    return not isinstance(value, Pipeline | PValue | PipelineResult)


def _is_beams(kind: type) -> bool:
    return kind.__module__.startswith("apache_beam.")


def _load_into_main(pickled: Mapping[str, bytes], name: str) -> object:
    if name not in pickled:
        raise AttributeError(f"The script's {name!r} was not sent to the workers.")
    value = vars(sys.modules["__main__"])[name] = loads(pickled[name])
    return value
