"""Applying a pure function to values, and asking for their types and their truth."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cybertron_transforms.usercode.lookups import NOTHING, defined_in
from onyx_beam_runner.engine.columns.arrays.base import (
    Array,
    Coded,
    Mask,
    Numbers,
    Objects,
    size_of,
)
from onyx_beam_runner.engine.columns.arrays.conversions import typed
from onyx_beam_runner.engine.columns.arrays.lists import Fields, Lists
from onyx_beam_runner.engine.columns.kernels.evaluation import LOOKUPS, Call, is_lookup
from onyx_beam_runner.engine.columns.kernels.table import (
    CONTAINERS,
    is_immutable,
    is_named_tuple,
    is_pure,
)
from onyx_beam_runner.engine.columns.lowering.nans import set_nans_aside
from onyx_beam_runner.engine.columns.values.base import (
    Branched,
    Case,
    Column,
    NotLoweredError,
    Value,
    cases,
    merged,
    varies,
)
from onyx_beam_runner.engine.columns.values.batch import Batch
from onyx_beam_runner.engine.columns.values.containers import (
    Container,
    Items,
    Record,
    array_of,
    mark_copied,
)
from onyx_beam_runner.engine.columns.values.rows import Rows

_SHALLOW = LOOKUPS | {len, bool}  # These call no method of what their first argument holds.
_SCALARS = frozenset({str, int, float, bool})
_MOST_INSPECTED = 4096
LONGEST_UNROLLED = 64


def apply(batch: Batch, rows: Rows, function: Any, /, *args: Value, **keywords: Value) -> Value:
    """Calls a function that has no effects. Rows for which it raises are set aside."""
    given = [*args, *keywords.values()]
    for position, value in enumerate(given):
        if len(parts := unified(value, rows)) > 1:

            def in_part(some: Rows, found: Value, position: int = position) -> Value:
                now = [*given[:position], found, *given[position + 1 :]]
                named = dict(zip(keywords, now[len(args) :], strict=True))
                return apply(batch, some, function, *now[: len(args)], **named)

            return batch.each(parts, in_part)
        given[position] = parts[0][1]
    operands = [value.array(rows) if varies(value) else value for value in given]
    _check_plain(batch, function, given, operands)
    set_nans_aside(batch, rows, function, operands[: len(args)])
    if not any(map(varies, given)) and (found := _folded(batch, rows, function, given, keywords)):
        return found[0]
    if any(map(varies, given[len(args) :])):
        call = Call(_by_position(function, list(keywords)), {}, batch.charge)
    else:
        call = Call(function, dict(zip(keywords, given[len(args) :], strict=True)), batch.charge)
        operands = operands[: len(args)]
    results = [
        (some := rows if where is None else rows.at(where), Column(some, array))
        for where, array in call.parts(operands, len(rows))
    ]
    if sum(len(some) for some, _ in results) < len(rows):
        batch.keep(
            rows, rows.among(rows.having([r for r, _ in results])), f"it raises {call.error}"
        )
    if any(not all(map(is_immutable, found.array(some).kinds)) for some, found in results):
        if any(issubclass(type(value), tuple(CONTAINERS)) for value in given):
            batch.truster, batch.has_shared_objects = batch.step, True
        if batch.has_shared_objects and is_lookup(function, given):
            batch.parts_read += (found.array(some) for some, found in results)
        mark_copied(batch, given, rows)
        for _, column in results:
            column.is_own = not is_lookup(function, given)
    return merged(results)


def unified(value: Value, rows: Rows) -> list[Case]:
    """Its cases, but as one column if all are of one simple type."""
    parts = cases(value, rows)
    if len(parts) > 1:
        kinds = {v.array(some).kind if type(v) is Column else type(v) for some, v in parts}
        if len(kinds) == 1 and kinds <= _SCALARS:
            return [(rows, Column(rows, array_of(value, rows)))]
    return parts


def by_kind(value: Value, rows: Rows) -> list[Case]:
    """Parts the rows so that `kind_of` is known in each."""
    found: list[Case] = []
    for some, part in unified(value, rows):
        array = part.array(some) if type(part) is Column else None
        if array is None or array.kind is not None:
            found.append((some, part))
            continue
        types = _types(array)
        for kind in sorted(array.kinds, key=str):
            if len(positions := np.flatnonzero(types == id(kind))):
                taken = array.take(positions)
                column = Column(some.at(positions), taken.coded() or taken)
                found.append((column.rows, None if kind is type(None) else column))
    return found


def kind_of(value: Value, rows: Rows) -> type:
    if type(value) is Column:
        return value.array(rows).kind or object
    if varies(value) and not isinstance(value, Container):
        raise NotLoweredError(f"it looks into {value.in_words}")
    return value.kind if varies(value) else type(value)


def truth(batch: Batch, rows: Rows, value: Value) -> Mask:
    def of_case(some: Rows, found: Value) -> Value:
        if type(found) is Items and (items := found.fixed(some)) is not None:
            return bool(items)
        if type(found) is Record and found.base and not found.slots:
            return apply(batch, some, bool, found.base)
        kind = found.array(some).kind if type(found) is Column else kind_of(found, some)
        if kind and defined_in(kind, "__bool__") is defined_in(kind, "__len__") is NOTHING:
            return True
        return found if kind is bool else apply(batch, some, bool, found)

    found = batch.each_case(value, rows, of_case)
    if type(found) is bool:
        return np.full(len(rows), found)
    if type(found) is Column:
        return _as_mask(found.array(rows))
    mask = np.empty(len(rows), bool)
    for some, part in cases(found, rows):
        positions = some.positions_in(rows)
        flags = part if type(part) is bool else _as_mask(part.array(some))
        mask[slice(None) if positions is None else positions] = flags
    return mask


def _as_mask(array: Array) -> Mask:
    flags = typed(array)
    assert isinstance(flags, Numbers)
    return flags.data


def flags(rows: Rows, mask: Mask) -> Value:
    return bool(mask[0]) if mask.all() or not mask.any() else Column(rows, Numbers(mask))


def choose(
    batch: Batch,
    rows: Rows,
    mask: Mask,
    if_true: Callable[[Rows], Value],
    if_false: Callable[[Rows], Value],
) -> Value:
    parts = [(rows.where(mask), if_true), (rows.where(~mask), if_false)]
    return batch.each([part for part in parts if part[0]], lambda some, compute: compute(some))


def is_same(batch: Batch, rows: Rows, left: Value, right: Value) -> Value:
    """`is`, where the answer does not depend on which objects Python happens to share."""
    if type(right) is Branched:
        return batch.each_case(right, rows, lambda some, one: is_same(batch, some, left, one))
    if varies(right):
        left, right = right, left

    def of_case(some: Rows, found: Value) -> Value:
        if not varies(found) and not varies(right):
            return found is right
        if varies(right) or (type(right) in (str, int, float, bytes, tuple)):
            raise NotLoweredError("it compares with `is`")
        if type(found) is not Column or type(right) not in (array := found.array(some)).kinds:
            return False
        objects = array if isinstance(array, Objects) else Objects.of(array.to_list())
        return flags(some, objects.are(right))

    return batch.each_case(left, rows, of_case)


def _types(array: Array) -> Any:
    if isinstance(array, Coded):
        return _types(array.values).take(array.codes)
    return np.fromiter(map(id, map(type, array.to_list())), np.int64, len(array))


def _by_position(function: Any, names: Sequence[str]) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        return function(*args[: -len(names)], **dict(zip(names, args[-len(names) :], strict=True)))

    return call


def _folded(
    batch: Batch, rows: Rows, function: Any, given: list[Value], names: dict[str, Value]
) -> list[Value]:
    """The result for constants, in a list. It is empty if each row needs one of its own."""
    cut = len(given) - len(names)
    try:
        result = function(*given[:cut], **dict(zip(names, given[cut:], strict=True)))
    except Exception as error:
        raise NotLoweredError(f"it raises {type(error).__name__}") from None
    batch.charge(0 if is_lookup(function, given) else size_of(result))
    is_flat = type(result) in (tuple, frozenset) and all(map(is_immutable, map(type, result)))
    if is_lookup(function, given) or is_flat or is_immutable(type(result)):
        return [result]
    if type(result) is list and len(result) <= LONGEST_UNROLLED:
        if all(map(is_immutable, map(type, result))):
            return [Items(batch, list, rows, result)]
    if type(result) is dict and len(result) <= 4 * LONGEST_UNROLLED:
        if all(map(is_immutable, map(type, (*result, *result.values())))):
            return [Record(batch, dict, rows, result)]
    return []


def _check_plain(batch: Batch, function: Any, given: list[Value], operands: list[Any]) -> None:
    """Refuses values on which a pure function would run the user's own methods."""
    for position, (value, operand) in enumerate(zip(given, operands, strict=True)):
        is_held_by_all = not varies(value)
        is_shallow = function in _SHALLOW or (function is operator.contains and is_held_by_all)
        if function is getattr or (function is dict.get and position == 2):
            continue  # The caller has checked the class; a default is only passed on.
        if is_shallow and position == 0:
            kinds = [type(operand)] if is_held_by_all else operand.kinds
            is_plain = all(_is_plain_kind(kind) or _is_dict(kind, function) for kind in kinds)
            if is_held_by_all and is_plain and isinstance(operand, list | dict | set):
                batch.guard_contents(operand)
        else:
            is_plain = _is_plain(batch, operand) if is_held_by_all else _holds_plain(operand)
        if not is_plain:
            kinds = [type(operand)] if is_held_by_all else operand.kinds
            name = getattr(function, "__name__", "a function").strip("_")
            raise NotLoweredError(f"it gives `{name}` a {min(k.__name__ for k in kinds)}")


def _is_plain_kind(kind: type) -> bool:
    return kind in CONTAINERS or is_immutable(kind) or is_named_tuple(kind)


def _is_dict(kind: type, function: Any) -> bool:
    """True for a dict of `collections`, unless the function may add a missing key."""
    is_known = kind.__module__ == "collections" and issubclass(kind, dict)
    return is_known and (function is not operator.getitem or not hasattr(kind, "__missing__"))


def _is_plain(batch: Batch, value: Any) -> bool:
    pending = [value]
    for _ in range(_MOST_INSPECTED):
        if not pending:
            return True
        kind = type(found := pending.pop())
        if not is_immutable(kind) and not is_pure(found):
            if not _is_plain_kind(kind):
                return False
            if kind in (list, dict, set):
                batch.guard_contents(found)
            pending += [*found, *found.values()] if kind is dict else found
    return False


def _holds_plain(array: Array) -> bool:
    if isinstance(array, Coded):
        return _holds_plain(array.values)
    if isinstance(array, Lists):
        return isinstance(array, Fields) or _holds_plain(array.items)
    if not isinstance(array, Objects) or array.is_plain:
        return True
    items, kinds = array.to_list(), array.kinds
    for _ in range(LONGEST_UNROLLED):
        if not all(map(_is_plain_kind, kinds)):
            return False
        if not (nesting := {kind for kind in kinds if not is_immutable(kind)}):
            array.is_plain = True
            return True
        holders = [item for item in items if type(item) in nesting]
        items = [part for item in holders for part in item]
        items += [part for item in holders if type(item) is dict for part in item.values()]
        kinds = set(map(type, items))
    return False
