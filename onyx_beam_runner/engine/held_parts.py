"""Finding whether user code still refers to a part of some decoded records."""

import gc
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from apache_beam.transforms.window import BoundedWindow
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import PaneInfo
from google.protobuf.message import Message

from onyx_runtime.data.snapshots import held_elsewhere, is_scalar_type

_NEVER_A_PART = (type, ModuleType, FunctionType, Enum, np.dtype, Timestamp, BoundedWindow, PaneInfo)


def has_held_part(records: list[Any], decode_again: Callable[[], Sequence[Any]]) -> bool:
    """Whether more refer to some changeable part than the records and their other parts do."""
    return not _is_a_tree(records) and bool(_held_from_outside(records, list(decode_again())))


def which_are_held(lists: list[list[Any]], copy: Callable[[int], list[Any]]) -> set[int]:
    """The numbers of the lists with a changeable part to which more than these lists refer.

    `copy` gives one of the lists as new objects.
    """
    shared = [n for n in range(len(lists)) if not _is_a_tree([lists[n]])]
    copies = [copy(number) for number in shared[:1] + shared[-1:]]
    held = _held_from_outside([lists[number] for number in shared], copies)
    return {n for n in shared if held and not held.isdisjoint(_parts([lists[n]], copies)[0])}


def _is_a_tree(records: list[Any]) -> bool:
    """Whether only its parent refers to each part. That is the usual case, and quick to see."""
    levels = [records]
    while levels[-1]:
        levels.append(_changeable_parts(levels[-1]))
        if held_elsewhere(levels[-1], other_holders=1):
            return False
    return True


def _held_from_outside(records: list[Any], copies: list[Any]) -> set[int]:
    parts, references = _parts(records, copies)
    return {n for n in parts if held_elsewhere([parts[n]], other_holders=references[n] + 1)}


def _parts(records: list[Any], copies: list[Any]) -> tuple[dict[int, Any], Counter[int]]:
    """By id, the records' changeable parts, and how often the records and parts refer to each.

    What a fresh copy also leads to, such as a time zone, is no part of the records.
    """
    references: Counter[int] = Counter()
    ours, theirs = _by_id(records), _by_id(copies)
    roots = set(ours)
    while records:
        records, copies = _changeable_parts(records), _changeable_parts(copies)
        references.update(map(id, records))
        records, copies = _add_new(records, ours), _add_new(copies, theirs)
        records = [part for part in records if id(part) not in theirs]
        copies = [part for part in copies if id(part) not in ours]
    return {n: ours[n] for n in ours.keys() - theirs.keys() - roots}, references


def _by_id(objects: list[Any]) -> dict[int, Any]:
    return {id(one): one for one in objects}


def _add_new(objects: list[Any], seen: dict[int, Any]) -> list[Any]:
    new = {id(one): one for one in objects if id(one) not in seen}
    seen |= new
    return list(new.values())


def _changeable_parts(objects: list[Any]) -> list[Any]:
    parts = gc.get_referents(*objects)
    for found in objects:
        if type(found) not in (dict, list, tuple):
            parts += _hidden_parts(found)
    kinds = {kind for kind in set(map(type, parts)) if not is_scalar_type(kind)}
    kinds = {kind for kind in kinds if not issubclass(kind, _NEVER_A_PART)}
    return [part for part in parts if type(part) in kinds]


def _hidden_parts(found: Any) -> list[Any]:
    """Those that the garbage collector does not list. A new list stands for their parent."""
    kind = type(found)
    if issubclass(kind, np.ndarray):
        return [found.base, *(found.flat if found.dtype.hasobject else ())]
    if issubclass(kind, Message):
        return [[value for _, value in found.ListFields()]]
    if kind.__module__.startswith("google.") and issubclass(kind, Mapping | Sequence):
        return [list(found.values() if issubclass(kind, Mapping) else found)]
    return []
