"""Tells cheaply that Beam's coder would accept a value, so that it need not be run to find out."""

from collections.abc import Callable, Collection
from itertools import repeat
from typing import Any

from apache_beam.coders import coders

from cybertron_transforms.compat.parts import inner_coders
from cybertron_transforms.usercode.origins import has_its_name
from cybertron_transforms.wire.boxes import SCALARS
from cybertron_transforms.wire.classes import Cache, is_plain_class, slot_names
from cybertron_transforms.wire.delivery import Check, is_generic
from cybertron_transforms.wire.marker import Dropped

_LEAVES = SCALARS | {Dropped}
_MAX_DEPTH = 4
_MOST_PARTS = 32  # More are pickled sooner than they are looked at one by one.


def check_for(coder: Any, has_markers: bool) -> Check | None:
    """None if the coder is as fast as any test.

    It is slow for what it pickles: an instance of a class, or each marker in a dict or a tuple.
    """
    if is_generic(coder):
        return _is_instance_or_flat if has_markers else _is_plain_instance
    if type(coder) is coders.MapCoder and has_markers:
        keys, values = inner_coders(coder)
        if type(keys) is coders.StrUtf8Coder and is_generic(values):
            return _is_flat_dict
    if type(coder) is coders.TupleCoder and len(parts := coder.coders()) == 2:
        check = check_for(parts[1], has_markers)
        if check and type(parts[0]) is coders.StrUtf8Coder:  # As for a side of a join.
            return lambda pair: _is_tagged(pair) and check(pair[1])
    return None


def _is_tagged(pair: Any) -> bool:
    return type(pair) is tuple and len(pair) == 2 and type(pair[0]) is str and pair[0].isascii()


def _is_instance_or_flat(value: Any) -> bool:
    if type(value) is tuple or type(value) is list:
        return _is_flat(value)
    return _is_flat_dict(value) or _is_plain_instance(value)


def _is_flat_dict(value: Any) -> bool:
    if type(value) is not dict or not {str}.issuperset(map(type, value)):
        return False
    return "".join(value).isascii() and _is_flat(value.values())


def _is_flat(values: Collection[Any]) -> bool:
    if not _LEAVES.issuperset(map(type, values)):
        return False
    try:  # Unlike pickle, the coder refuses half of a surrogate pair.
        "".join([value for value in values if type(value) is str]).encode()
    except UnicodeEncodeError:
        return False
    return True


def _is_plain_instance(value: Any) -> bool:
    return _INSTANCE_PARTS[type(value)] is not None and _is_picklable(value, _MAX_DEPTH)


def _is_picklable(value: Any, depth: int) -> bool:
    kind = type(value)
    if kind in _LEAVES:
        return True
    if (parts_of := _CONTAINER_PARTS.get(kind) or _INSTANCE_PARTS[kind]) is None:
        return False
    if _LEAVES.issuperset(map(type, parts := parts_of(value))):
        return True
    is_small = depth > 0 and len(parts) <= _MOST_PARTS
    return is_small and all(map(_is_picklable, parts, repeat(depth - 1)))


def _instance_parts(cls: type) -> Callable[[Any], Collection[Any]] | None:
    if not is_plain_class(cls) or not has_its_name(cls):
        return None
    slots, has_dict, is_tuple = slot_names(cls), bool(cls.__dictoffset__), issubclass(cls, tuple)
    if not slots and is_tuple != has_dict:
        return (lambda row: row) if is_tuple else (lambda instance: instance.__dict__.values())
    return lambda instance: [
        *(instance if is_tuple else ()),
        *(instance.__dict__.values() if has_dict else ()),
        *[getattr(instance, name, None) for name in slots],
    ]


_INSTANCE_PARTS = Cache(_instance_parts)
_CONTAINER_PARTS: dict[type, Callable[[Any], Collection[Any]]] = {
    dict: lambda table: [*table, *table.values()],
    **dict.fromkeys((list, tuple, set, frozenset), lambda items: items),
}
