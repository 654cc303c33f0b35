"""Making the driver's classes and registries work in a worker that never ran its script."""

import dataclasses
import enum
import functools
import io
import logging
import pickle
import sys
import tempfile
import types
from collections.abc import Callable, Mapping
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
from apache_beam.options.pipeline_options import PipelineOptions, SetupOptions, StreamingOptions
from apache_beam.options.value_provider import RuntimeValueProvider

# A function in `__main__` is rarely part of an element, but may well refer to a huge global.
_LARGEST_FUNCTION = 1 << 18

_LOGGER = logging.getLogger(__name__)
_key_classes: dict[str, bytes] = {}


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

    @classmethod
    def of_driver(cls, options: PipelineOptions) -> "Session":
        """Call it after the pipeline has been pickled, so that its classes are tracked."""
        main = dict(vars(sys.modules["__main__"]))
        own = {name: value for name, value in main.items() if _is_defined_in_main(value)}
        main_names = _pickle_each(own)
        tracked = list(cloudpickle._DYNAMIC_CLASS_TRACKER_BY_CLASS.items())
        key_classes = _pickle_each({name: kind for kind, name in tracked if _can_be_key(kind)})
        custom = [c for c in FileSystem.get_all_subclasses() if not _is_beams(c)]
        file_systems = tuple(_pickle_each({str(id(kind)): kind for kind in custom}).values())
        return cls(dumps(options), main_names, key_classes, _registries(), file_systems)

    def restore(self) -> list[object]:
        """Returns what must be kept alive."""
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        vars(main)["__getattr__"] = functools.partial(_load_into_main, self.main_names)
        _key_classes.update(self.key_classes)
        cloudpickle_pickler.dumps = _naming_key_classes(cloudpickle_pickler.dumps)
        options: PipelineOptions = loads(self.options)
        pickler.set_library(options.view_as(SetupOptions).pickle_library)
        scope = pipeline_options_context.scoped_pipeline_options(options)
        scope.__enter__()
        version = options.view_as(StreamingOptions).update_compatibility_version
        typecoders.registry.update_compatibility_version = version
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
            pickler.load_session(file.name)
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
        pickler.dump_session(file.name)
        return file.read()
    return b""


def _is_defined_in_main(value: object) -> bool:
    return issubclass(type(value), type | types.FunctionType) and value.__module__ == "__main__"


def _is_beams(kind: type) -> bool:
    return kind.__module__.startswith("apache_beam.")


def _can_be_key(kind: object) -> bool:
    """The classes that Beam's deterministic coder writes into each key."""
    return isinstance(kind, type) and (
        dataclasses.is_dataclass(kind)
        or issubclass(kind, tuple | enum.Enum)
        or hasattr(kind, "__setstate__")
    )


def _load_into_main(pickled: Mapping[str, bytes], name: str) -> object:
    if name not in pickled:
        raise AttributeError(f"The script's {name!r} was not sent to the workers.")
    value = vars(sys.modules["__main__"])[name] = loads(pickled[name])
    return value


def _naming_key_classes(original: Callable[..., bytes]) -> Callable[..., bytes]:
    """A class pickled by value differs between processes, which would split equal keys."""

    @functools.wraps(original)
    def dumps_naming_classes(value: object, *args: Any, **kwargs: Any) -> bytes:
        config = kwargs.get("config")
        if config is not None and config.id_generator is None and isinstance(value, type):
            name = cloudpickle._DYNAMIC_CLASS_TRACKER_BY_CLASS.get(value)
            if name in _key_classes:
                return original(_KeyClass(name))
        return original(value, *args, **kwargs)

    return dumps_naming_classes


@dataclasses.dataclass(frozen=True)
class _KeyClass:
    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _key_class, (self.name,)


def _key_class(name: str) -> Any:
    return pickle.loads(_key_classes[name])
