"""Within a container, a NaN equals itself if it is one object. Columns may lose that."""

import operator
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from onyx_beam_runner.engine.columns.arrays.base import Array, Coded, Indices
from onyx_beam_runner.engine.columns.arrays.conversions import typed
from onyx_beam_runner.engine.columns.arrays.lists import Fields, Lists
from onyx_beam_runner.engine.columns.kernels.evaluation import is_array
from onyx_beam_runner.engine.columns.kernels.numbers import COMPARISONS
from onyx_beam_runner.engine.columns.values.base import NotLoweredError
from onyx_beam_runner.engine.columns.values.batch import Batch
from onyx_beam_runner.engine.columns.values.rows import Rows

_HOLDERS = (tuple, list, set, frozenset, dict)
_SUSPECTS = (float, complex, Decimal, *_HOLDERS)
# These look for their second argument in their first.
_SEARCHING: set[Any] = {operator.contains, operator.getitem, dict.get}
_SEARCHING |= {list.count, list.index, tuple.count, tuple.index}
# These compare the items of one container with those of another.
_PAIRING: set[Any] = {*COMPARISONS, operator.and_, operator.or_, operator.sub, operator.xor}
# These may compare any two items.
_MIXING: set[Any] = {set, frozenset, dict, dict.fromkeys, sorted, min, max}
_SET_METHODS = ["difference", "intersection", "symmetric_difference", "union"]
_SET_METHODS += ["isdisjoint", "issubset", "issuperset"]
_MIXING |= {getattr(kind, name) for kind in (set, frozenset) for name in _SET_METHODS}
_DEEPEST = 64


def set_nans_aside(batch: Batch, rows: Rows, function: Any, operands: Sequence[Any]) -> None:
    """Sets aside the rows in which the function may compare one NaN with another."""
    if not any(map(is_array, operands)):
        return
    if function in _MIXING:
        counts = (_nans(one, len(rows)) for one in operands if _may_be(one, _HOLDERS))
        mask = sum(counts, np.zeros(len(rows), int)) > 1
    elif len(operands) > 1 and (
        function in _SEARCHING
        or (function in _PAIRING and all(_may_be(one, _HOLDERS) for one in operands))
    ):
        searched, sought = operands[:2]
        if not _may_be(sought, _SUSPECTS) or not (mask := _nans(sought, len(rows)) > 0).any():
            return
        if function in _SEARCHING and issubclass(type(searched), dict):
            searched = list(searched)
        mask &= _nans(searched, len(rows)) > 0
    else:
        return
    if mask.any():
        batch.set_aside(rows.where(mask), "it compares a NaN")


def _may_be(operand: Any, wanted: tuple[type, ...]) -> bool:
    kinds = operand.kinds if is_array(operand) else [type(operand)]
    return any(issubclass(kind, wanted) for kind in kinds)


def _nans(operand: Any, size: int) -> Indices:
    """How many it holds in each row."""
    return _in_array(operand) if is_array(operand) else np.full(size, _count_nans(operand))


def _in_array(array: Array) -> Indices:
    if isinstance(array, Fields) or not _may_be(array, _SUSPECTS):
        return np.zeros(len(array), int)
    if isinstance(array, Coded):
        return _in_array(array.values).take(array.codes)
    if isinstance(array, Lists):
        if not _may_be(array.items, _SUSPECTS):
            return np.zeros(len(array), int)
        owners = np.repeat(np.arange(len(array)), array.counts)
        return np.bincount(owners, _in_array(array.flattened()), len(array))
    if array.kind is float:
        numbers: Any = typed(array)
        return np.asarray(np.isnan(numbers.data), int)
    if not _count_nans(items := array.to_list()):
        return np.zeros(len(array), int)
    return np.fromiter(map(_count_nans, items), int, len(items))


def _count_nans(value: Any) -> int:
    """It takes one depth and one type at a time, which is quick for many values."""
    items, total = [value], 0
    for _ in range(_DEEPEST):
        inner: list[Any] = []
        for kind in (kind for kind in set(map(type, items)) if issubclass(kind, _SUSPECTS)):
            found: list[Any] = [item for item in items if type(item) is kind]
            if issubclass(kind, dict):
                inner += [part for item in found for part in (*item, *item.values())]
            elif issubclass(kind, _HOLDERS):
                inner += [part for item in found for part in item]
            elif kind is Decimal:
                total += sum(map(Decimal.is_nan, found))
            else:
                total += sum(map(operator.ne, found, found))
        if not (items := inner):
            return total
    raise NotLoweredError("it compares values that nest deeply")
