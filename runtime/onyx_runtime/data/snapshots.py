"""Saving decoded records exactly as user code left them, so that they can leave memory.

An object that something else also refers to is not copied: it stays in memory, and the snapshot
points to it. Reference counts tell which those are. An instance's fields are read directly, so
no `__getstate__` can drop a change, and no object that forbids use is touched.
"""

import datetime
import decimal
import gc
import io
import pickle
import weakref
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import compress
from sys import getrefcount
from types import BuiltinFunctionType, MemberDescriptorType, NoneType
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from onyx_runtime.data.array_layouts import reduce_with_layout

_IMMUTABLE: set[type] = (
    {NoneType, bool, int, float, complex, str, bytes, decimal.Decimal}
    | {datetime.date, datetime.time, datetime.datetime, datetime.timedelta}
    | {kind for kind in np.sctypeDict.values() if kind not in (np.void, np.object_)}
)
_TIMES = frozenset({datetime.datetime, datetime.time})
_PLAIN_ZONES = frozenset({NoneType, datetime.timezone, ZoneInfo})  # A copy acts the same.
_CONTAINERS = frozenset({dict, list, tuple, set, frozenset, bytearray})
_COLLECTIONS = frozenset({Counter, OrderedDict, defaultdict, deque})
_SINGLETONS: list[Any] = []
_REDUCERS: dict[type, Callable[[Any], Any]] = {}
_NEXT_TO_MEMO = pickle.NONE + pickle.BINPERSID + pickle.MEMOIZE + pickle.POP
# A `class` statement gives a heap type that allows subclasses. Only native types are frozen, or
# forbid instances, as those of locks and regular expressions' matches do.
_OF_PYTHON, _ONLY_NATIVE = 1 << 9 | 1 << 10, 1 << 7 | 1 << 8
# From here up, a count is that of an object that Python never frees, such as a small int.
_IMMORTAL = 1 << 28


def _counts(objects: list[Any]) -> list[int]:
    return list(map(getrefcount, objects))


[_IN_ONE_LIST] = _counts([object()])


class Snapshot(NamedTuple):
    data: bytes
    kept: list[Any]  # The objects that `data` points to.

    def restore(self) -> list[Any]:
        pointed_to = [*_SINGLETONS, *self.kept]
        unpickler = _Unpickler(io.BytesIO(_NEXT_TO_MEMO * len(pointed_to) + self.data))
        unpickler.pointed_to = iter(pointed_to)
        records: list[Any] = unpickler.load()
        return records


def add_singleton(instance: object) -> None:
    """Has an immutable object treated as None is. Call this before any snapshot is taken."""
    _SINGLETONS.append(instance)
    _IMMUTABLE.add(type(instance))


def add_immutable_type(kind: type, reduce: Callable[[Any], Any]) -> None:
    """Has its instances treated as numbers are. `reduce` does the work of their `__reduce__`."""
    _IMMUTABLE.add(kind)
    _REDUCERS[kind] = reduce


def held_elsewhere(objects: list[Any], other_holders: int = 0) -> list[Any]:
    """Those that more refer to than this list and so many others, apart from Python's constants."""
    limit = _IN_ONE_LIST + other_holders
    if max(map(getrefcount, objects), default=0) <= limit:
        return []
    constants = {NoneType, bool, *map(type, _SINGLETONS)}
    held = compress(objects, [limit < count < _IMMORTAL for count in _counts(objects)])
    return [found for found in held if type(found) not in constants]


def is_scalar_type(kind: type) -> bool:
    """True for numbers, strings, dates and the like."""
    return kind in _IMMUTABLE


def is_written_in_python(kind: type) -> bool:
    return _layout(kind) is not None


def are_immutable(records: list[Any]) -> bool:
    """True if they are numbers, strings and the like, or tuples of those."""
    while not (kinds := set(map(type, records))) <= _IMMUTABLE:
        if kinds - _IMMUTABLE != {tuple}:
            return False
        records = gc.get_referents(*records)
    return True


def take_snapshot(records: list[Any], held: list[Any] | None) -> Snapshot:
    """`held` has the records that are held elsewhere. With None, all is copied unchecked."""
    try:
        return _pickled(records, [] if held is None else list(_must_stay(records, held).values()))
    except Exception:  # They are nested too deeply, say. Then all stay in memory.
        return _pickled(records, list({id(record): record for record in records}.values()))


def _pickled(records: list[Any], kept: list[Any]) -> Snapshot:
    file = io.BytesIO()
    pickler = _Pickler(file, pickle.HIGHEST_PROTOCOL)
    pickler.fast = True  # What is copied is a tree, so no object is met twice.
    # The pickler takes these for objects that it has written already, and points to them.
    pickler.memo = {id(one): (place, one) for place, one in enumerate([*_SINGLETONS, *kept])}
    pickler.dump(records)
    return Snapshot(file.getvalue(), kept)


def _must_stay(records: list[Any], held: list[Any]) -> dict[int, Any]:
    """By id, the records and parts of records that are held elsewhere or cannot be copied."""
    kept = {id(found): found for found in held}
    level = records
    while level:
        if kept:
            level = [found for found in level if id(found) not in kept]
        level = _parts_of_all(level, kept)
        if (kinds := set(map(type, level))) & _TIMES:
            kept.update((id(zone), zone) for zone in _shared_zones(level))
        if kinds := kinds - _IMMUTABLE:
            level = list(compress(level, map(kinds.__contains__, map(type, level))))
            kept.update((id(found), found) for found in held_elsewhere(level, other_holders=1))
        else:
            break
    return kept


def _shared_zones(objects: list[Any]) -> list[Any]:
    """Times subtract by the clock on the wall only if they have the very same zone."""
    zones = (found.tzinfo for found in objects if type(found) in _TIMES)
    unusual = [zone for zone in zones if type(zone) not in _PLAIN_ZONES]
    return held_elsewhere(unusual, other_holders=1)


def _parts_of_all(objects: list[Any], kept: dict[int, Any]) -> list[Any]:
    """What the objects refer to. Those that cannot be copied are added to `kept` instead."""
    if set(map(type, objects)) <= _CONTAINERS:
        return gc.get_referents(*objects)
    parts = []
    for found in objects:
        kind: type = type(found)
        if kind in _CONTAINERS:
            parts += gc.get_referents(found)
        elif kind in _COLLECTIONS and not _has_attachments(found):
            parts += found
            if kind is not deque:
                parts += [*found.values(), getattr(found, "default_factory", None)]
        elif (layout := _layout(kind)) and not layout.is_watched(found):
            parts += layout.parts(found)
        elif kind not in _IMMUTABLE and not (kind is np.ndarray and _owns_its_numbers(found)):
            kept[id(found)] = found
    return parts


def _has_attachments(collection: Any) -> bool:
    """Whether it has attributes or weak references, which a copy could lack."""
    return bool(getattr(collection, "__dict__", None) or weakref.getweakrefcount(collection))


def _owns_its_numbers(array: Any) -> bool:
    """False if it holds objects, or if another array may be a view of the same memory."""
    bases = [array.base]
    while type(bases[-1]) is np.ndarray:
        bases.append(bases[-1].base)
    return not array.dtype.hasobject and not held_elsewhere(bases, other_holders=1)


class _ClassLayout(NamedTuple):
    """Where the instances of a class that is written in Python keep their values."""

    kind: type
    has_dict: bool
    slots: list[MemberDescriptorType]

    def attributes(self, instance: Any) -> dict[str, Any]:
        return object.__getattribute__(instance, "__dict__") if self.has_dict else {}

    def items(self, instance: Any) -> tuple[Any, ...] | None:
        return tuple(tuple.__iter__(instance)) if issubclass(self.kind, tuple) else None

    def filled_slots(self, instance: Any) -> Iterator[tuple[int, Any]]:
        for number, slot in enumerate(self.slots):
            with suppress(AttributeError):
                yield number, slot.__get__(instance)

    def is_watched(self, instance: Any) -> bool:
        """Whether something holds a weak reference to it, or its `__dict__`."""
        is_dict_held = held_elsewhere([self.attributes(instance)], other_holders=1)
        return bool(is_dict_held or weakref.getweakrefcount(instance))

    def parts(self, instance: Any) -> list[Any]:
        in_slots = dict(self.filled_slots(instance)).values()
        return [*self.attributes(instance).values(), *in_slots, *(self.items(instance) or ())]


@lru_cache(maxsize=1024)
def _layout(kind: type) -> _ClassLayout | None:
    """None unless the class is written in Python, on top of `object` or `tuple`."""
    own = [base for base in kind.__mro__ if base not in (object, tuple)]
    for base in own:
        has_native_new = isinstance(vars(base).get("__new__"), BuiltinFunctionType)
        has_native_flags = base.__flags__ & (_OF_PYTHON | _ONLY_NATIVE) != _OF_PYTHON
        if has_native_new or has_native_flags or "__del__" in vars(base):
            return None
    members = (found for base in own for found in vars(base).values())
    slots = [found for found in members if type(found) is MemberDescriptorType]
    return _ClassLayout(kind, bool(kind.__dictoffset__), slots) if own else None


# Instances' classes, which pickle could not always find by name. A snapshot has their ids.
_layouts: dict[int, _ClassLayout] = {}


def _rebuilt(class_id: int, items: Any, attributes: dict[str, Any], slots: dict[int, Any]) -> Any:
    layout = _layouts[class_id]
    instance: Any = (
        object.__new__(layout.kind) if items is None else tuple.__new__(layout.kind, items)
    )
    layout.attributes(instance).update(attributes)
    for number, value in slots.items():
        layout.slots[number].__set__(instance, value)
    return instance


class _Pickler(pickle.Pickler):
    def reducer_override(self, found: Any) -> Any:
        kind: type = type(found)
        if kind in _REDUCERS:
            return _REDUCERS[kind](found)
        if kind is np.ndarray:
            return reduce_with_layout(found)
        if kind in _IMMUTABLE or (layout := _layout(kind)) is None:
            return NotImplemented
        _layouts[id(kind)] = layout
        slots = dict(layout.filled_slots(found))
        return _rebuilt, (id(kind), layout.items(found), layout.attributes(found), slots)


class _Unpickler(pickle.Unpickler):
    pointed_to: Iterator[Any]

    def persistent_load(self, _: None) -> Any:
        return next(self.pointed_to)
