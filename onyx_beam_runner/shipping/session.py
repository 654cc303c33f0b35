"""Making the driver's classes and registries work in a worker that never ran its script."""

import dataclasses
import functools
import io
import logging
import sys
import tempfile
import types
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from apache_beam.coders import typecoders
from apache_beam.internal import cloudpickle_pickler, pickler
from apache_beam.internal.cloudpickle import cloudpickle
from apache_beam.io.filesystem import FileSystem
from apache_beam.io.filesystems import FileSystems
from apache_beam.metrics.metrics_flag import MetricsFlag
from apache_beam.options import pipeline_options_context
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.options.value_provider import RuntimeValueProvider
from apache_beam.pipeline import Pipeline
from apache_beam.pvalue import PValue
from apache_beam.runners.runner import PipelineResult

from onyx_beam_runner.shipping.key_classes import name_key_classes, tracked_key_classes
from onyx_beam_runner.shipping.module_files import ModuleFinder, module_files

# A function in `__main__` is rarely part of an element, but may well refer to a huge global.
_LARGEST_FUNCTION = 1 << 18

_LOGGER = logging.getLogger(__name__)


def dumps(value: object) -> bytes:
    """As Beam pickles user code, without its slow compression."""
    return bytes(cloudpickle_pickler._dumps(value))


def loads(data: bytes) -> Any:
    return cloudpickle_pickler._loads(data)


@dataclasses.dataclass(frozen=True)
class Session:
    options: bytes
    main_names: Mapping[str, bytes]
    key_classes: Mapping[str, bytes]  # By the id under which Beam's pickler tracks them.
    registries: bytes
    file_systems: tuple[bytes, ...]
    module_files: Mapping[str, str]

    @classmethod
    def of_driver(cls, options: PipelineOptions) -> "Session":
        """Call it after the pipeline has been pickled, so that its classes are tracked."""
        main = dict(vars(sys.modules["__main__"]))
        # Cloudpickle sends a function's globals with it; dill looks for them in `__main__`.
        is_wanted = _may_be_global if pickler.is_currently_dill() else _is_defined_in_main
        main_names = _pickle_each({n: v for n, v in main.items() if n[:2] != "__" and is_wanted(v)})
        registries = _registries()
        key_classes = _pickle_each(tracked_key_classes())
        custom = [c for c in FileSystem.get_all_subclasses() if not _is_beams(c)]
        file_systems = tuple(_pickle_each({str(id(kind)): kind for kind in custom}).values())
        return cls(
            dumps(options), main_names, key_classes, registries, file_systems, module_files()
        )

    def restore(self) -> list[object]:
        """Returns what must be kept alive."""
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        vars(main)["__getattr__"] = functools.partial(_load_into_main, self.main_names)
        ModuleFinder(self.module_files).install()
        name_key_classes(self.key_classes)
        options: PipelineOptions = loads(self.options)
        values = options._all_options  # Each `view_as` would build a parser.
        pickler.set_library(values["pickle_library"])
        scope = pipeline_options_context.scoped_pipeline_options(options)
        scope.__enter__()
        typecoders.registry.update_compatibility_version = values["update_compatibility_version"]
        FileSystems.set_options(options)
        MetricsFlag.set_default_pipeline_options(options)
        RuntimeValueProvider.set_runtime_options({})
        kept: list[object] = [scope]
        # What the job does not use need not be loadable here.
        for data in self.file_systems:
            with suppress(Exception):
                kept.append(loads(data))
        with suppress(Exception), tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(self.registries)
            cloudpickle_pickler.load_session(file.name)
        if pickler.is_currently_dill():
            pickler.dill_pickler.dill._dill._main_module = main
            for name in self.main_names:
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


def _pickle_each(values: Mapping[str, object]) -> dict[str, bytes]:
    """What cannot be pickled is left out: the job fails only if it turns out to need it."""
    pickled = {}
    for name, value in values.items():
        try:
            if isinstance(value, types.FunctionType):
                cloudpickle.CloudPickler(_SmallFile()).dump(value)
            pickled[name] = dumps(value)
        except Exception as error:
            _LOGGER.debug("Workers will not have %r: %r", value, error)
    return pickled


def _registries() -> bytes:
    with suppress(Exception), tempfile.NamedTemporaryFile() as file:
        cloudpickle_pickler.dump_session(file.name)
        return file.read()
    return b""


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
