"""Beam's deterministic coder writes a key's class into the key. One that cannot be imported is
pickled by value, and those bytes can differ between processes, which would split equal keys."""

import copyreg
import dataclasses
import enum
import functools
import pickle
import sys
from collections.abc import Callable, Mapping
from typing import Any

from apache_beam.internal import cloudpickle_pickler
from apache_beam.internal.cloudpickle import cloudpickle
from apache_beam.transforms import core

_from_driver: dict[str, bytes] = {}
_made_in_workers: dict[bytes, type] = {}


def tracked_key_classes() -> dict[str, type]:
    """In the driver: by the id under which Beam's pickler has sent them, or will."""
    tracked = list(cloudpickle._DYNAMIC_CLASS_TRACKER_BY_CLASS.items())
    return {name: kind for kind, name in tracked if _can_be_key(kind)}


def name_key_classes(from_driver: Mapping[str, bytes]) -> None:
    """In a worker, before it encodes any key."""
    _from_driver.update(from_driver)
    original = cloudpickle_pickler.dumps

    @functools.wraps(original)
    def dumps(value: object, *args: Any, **kwargs: Any) -> Any:
        by_value = functools.partial(original, value, *args, **kwargs)
        config = kwargs.get("config")
        is_for_key = config is not None and config.id_generator is None
        if is_for_key and isinstance(value, type) and not _is_importable(value):
            return original(_stand_in(value, by_value))
        return by_value()

    cloudpickle_pickler.dumps = dumps


@dataclasses.dataclass(frozen=True)
class _Call:
    """Unpickles as the function's result."""

    function: Callable[[Any], Any]
    argument: str | bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, (self.argument,)


def _stand_in(kind: type, by_value: Callable[[], bytes]) -> _Call:
    fields = getattr(kind, "_fields", ())
    if core._dynamic_named_tuple_cache.get((kind.__name__, tuple(fields))) is kind:
        return _Call(_group_by_key, " ".join([kind.__name__, *fields]))
    if (name := cloudpickle._DYNAMIC_CLASS_TRACKER_BY_CLASS.get(kind)) in _from_driver:
        return _Call(_drivers, name)
    # A key that is decoded and sent on must keep its bytes.
    data = next((data for data, known in _made_in_workers.items() if known is kind), None)
    if data is None:
        copyreg._slotnames(kind)  # type: ignore[attr-defined]  # Pickling an instance adds these.
        data = by_value()
        _made_in_workers.setdefault(data, kind)
    return _Call(_workers, data)


def _group_by_key(names: str) -> Any:
    name, *fields = names.split()
    return core._dynamic_named_tuple(name, tuple(fields))


def _drivers(name: str) -> Any:
    return pickle.loads(_from_driver[name])


def _workers(data: bytes) -> type:
    if data not in _made_in_workers:
        _made_in_workers[data] = cloudpickle_pickler.loads(data)
    return _made_in_workers[data]


def _is_importable(kind: type) -> bool:
    if kind.__module__ == "__main__" or kind in cloudpickle._DYNAMIC_CLASS_TRACKER_BY_CLASS:
        return False
    found: object = sys.modules.get(kind.__module__)
    for name in kind.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is kind


def _can_be_key(kind: object) -> bool:
    return isinstance(kind, type) and (
        dataclasses.is_dataclass(kind)
        or issubclass(kind, tuple | enum.Enum)
        or hasattr(kind, "__setstate__")
    )
