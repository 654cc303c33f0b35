"""Going through the items of a list, or of anything else that can be iterated."""

from collections.abc import Callable, Sequence
from collections.abc import Iterator as Generating
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from onyx_beam_runner.engine.columns.arrays.base import Array, Deferred, Indices, Objects
from onyx_beam_runner.engine.columns.arrays.lists import Lists
from onyx_beam_runner.engine.columns.kernels.table import CONTAINERS, is_immutable, is_named_tuple
from onyx_beam_runner.engine.columns.lowering.operations import LONGEST_UNROLLED, by_kind, kind_of
from onyx_beam_runner.engine.columns.values.base import (
    Branched,
    Case,
    Column,
    NotLoweredError,
    Value,
    varies,
)
from onyx_beam_runner.engine.columns.values.batch import Batch
from onyx_beam_runner.engine.columns.values.containers import Container, Items, Record, mark_copied
from onyx_beam_runner.engine.columns.values.functions import Iterator
from onyx_beam_runner.engine.columns.values.rows import Level, Rows

# It is given rows and their item, and returns those of them that go on to the next.
Body = Callable[[Rows, Value], Rows]

_BYTES_FOR_A_ROW = 48
_DEEPEST_LEVEL = 64
_ITERABLES = CONTAINERS | {str, bytes, range}


def listed(batch: Batch, rows: Rows, value: Value) -> Value:
    """Reads an iterator to its end. Any other value stays as it is."""

    def read(some: Rows, found: Value) -> Value:
        if type(found) is not Iterator:
            return found
        with frozen(batch, found.runs_code):
            return listed(batch, some, found.read(some))

    return batch.each_case(value, rows, read) if type(value) in (Iterator, Branched) else value


def lazily(
    batch: Batch,
    rows: Rows,
    produce: Callable[[Rows], Value],
    sources: Sequence[Value],
    runs_code: bool = False,
) -> Iterator:
    """An iterator over others. Python starts on its sources at once, even if it is never read."""

    def check(some: Rows, found: Value) -> None:
        if type(found) is not Iterator:
            _check_iterable(kind_of(found, some))

    def read(some: Rows) -> Value:
        if _changes_of(sources) != before:
            raise NotLoweredError("it changes what an iterator goes through")
        return produce(some)

    for source in sources:
        batch.each(by_kind(source, rows), check)
    before = _changes_of(sources)
    return Iterator(rows, read, sources, runs_code)


@contextmanager
def frozen(batch: Batch, applies: bool = True) -> Generating[None]:
    """Goes around code that Python would have run in turns with other code."""
    before = batch.frozen_before
    batch.frozen_before = next(batch.clock) if applies else before
    try:
        yield
    finally:
        batch.frozen_before = before


@contextmanager
def speculating(batch: Batch) -> Generating[None]:
    """Goes around the reading of an iterator that Python might have left unfinished."""
    before, batch.is_speculative = batch.is_speculative, True
    try:
        yield
    finally:
        batch.is_speculative = before


def fixed_items(batch: Batch, rows: Rows, value: Value) -> list[Value] | None:
    """The items of one case, if they are few and each row has as many."""
    if type(value) is Items:
        return value.fixed(rows)
    if type(value) is Record:
        layouts = value.layouts(rows)
        is_fixed = value.kind is dict and not value.base and len(layouts) == 1
        return list(layouts[0][1]) if is_fixed else None
    if varies(value):
        return None
    _check_iterable(type(value))
    if type(value) in (list, dict, set):
        batch.guard_contents(value)
    return list(value) if len(value) <= LONGEST_UNROLLED else None


def as_lists(batch: Batch, rows: Rows, value: Value) -> Lists:
    """The items of one case, whose values are all of one type."""
    if type(value) is Items:
        mark_copied(batch, value.parts(), rows)
        return value.lists(rows)
    if not varies(value):
        batch.charge(_BYTES_FOR_A_ROW * len(value))
        items = Objects.of(value)
        if not all(map(is_immutable, items.kinds)):
            batch.truster, batch.has_shared_objects = batch.step, True
            batch.parts_read.append(items)
        return Lists(np.zeros(len(rows), int), np.full(len(rows), len(value)), items)
    if isinstance(array := value.array(rows), Lists):
        return array
    _check_iterable(array.kind or object)
    sequences = array.to_list()
    batch.charge(_BYTES_FOR_A_ROW * sum(map(len, sequences)))
    return Lists.of_sequences(sequences, isinstance(array, Objects) and array.is_plain)


def item_at(rows: Rows, lists: Lists, number: Any) -> Column:
    def load(positions: Indices | None) -> Array:
        some = lists if positions is None else lists.take(positions)
        return some.item(number if number >= 0 else some.counts + number)

    return Column(rows, Deferred(load))


def for_each(batch: Batch, rows: Rows, iterable: Value, body: Body, in_turn: bool = False) -> None:
    """Runs a loop. Unless it must go `in_turn`, all of a row's items are taken at once."""
    runs_code = type(iterable) is Iterator and iterable.runs_code
    if runs_code and in_turn:
        raise NotLoweredError("a loop with a running value reads a generator")
    before = _changes_of([iterable])
    parts = by_kind(listed(batch, rows, iterable), rows)
    with frozen(batch, runs_code):
        batch.each(parts, partial(_loop, batch, body=body, in_turn=in_turn))
    if _changes_of([iterable]) != before:
        raise NotLoweredError("a loop changes what it goes through")


def spread(batch: Batch, rows: Rows, value: Value) -> Case:
    """A new level with a row for each item of one case, and those items."""
    if type(value) is Items and value.home.level is rows.level:
        inner, item = value.spread(rows)
        if inner.level.depth > _DEEPEST_LEVEL:
            raise NotLoweredError("it copies a list many times")
        up = inner.numbers_in(rows.level)
        return Level(up, rows.level, [(np.arange(len(up)), inner)]).all(), item
    lists = as_lists(batch, rows, value)
    batch.charge(_BYTES_FOR_A_ROW * int(lists.counts.sum()))
    inner = Level(np.repeat(rows.numbers, lists.counts), rows.level).all()
    return inner, Column(inner, lists.flattened()) if inner else None


def unpacked(batch: Batch, rows: Rows, value: Value, count: int, star: int | None = None) -> Value:
    """A tuple of `count` items. The one at `star` is a list of all that the others leave."""

    def of_case(some: Rows, found: Value) -> Value:
        after = 0 if star is None else count - star - 1
        if (items := fixed_items(batch, some, found)) is not None:
            if star is not None and len(items) >= count - 1:
                end = len(items) - after
                items[star:end] = [Items(batch, list, some, items[star:end])]
            if len(items) != count:
                raise NotLoweredError("it raises ValueError")
            return Items(batch, tuple, some, items)
        lists = as_lists(batch, some, found)
        fits = lists.counts == count if star is None else lists.counts >= count - 1
        batch.keep(some, fits, "it raises ValueError")
        items = [item_at(some, lists, n if n < count - after else n - count) for n in range(count)]
        if star is not None:
            items[star] = Column(some, lists.sliced(star * fits, (lists.counts - count + 1) * fits))
            items[star].is_own = True
        return Items(batch, tuple, some, items)

    return batch.each(by_kind(listed(batch, rows, value), rows), of_case)


def parts_of(batch: Batch, rows: Rows, value: Value, count: int, star: int | None = None) -> Any:
    """Like `unpacked`, as a Python list."""
    tuples = unpacked(batch, rows, value, count, star)
    return [
        batch.each_case(tuples, rows, lambda _, found, n=n: found.pieces[n][1])  # type: ignore[misc]
        for n in range(count)
    ]


def usual_items(batch: Batch, rows: Rows, value: Value) -> list[Value]:
    """The items of the rows that have the commonest number of them. The rest are set aside."""
    value = listed(batch, rows, value)
    some, commonest = max(by_kind(value, rows), key=lambda case: len(case[0]))
    if (items := fixed_items(batch, some, commonest)) is not None:
        count = len(items)
    else:
        counts = as_lists(batch, some, commonest).counts
        count = int(np.bincount(np.minimum(counts, LONGEST_UNROLLED + 1)).argmax())
    if count > LONGEST_UNROLLED:
        raise NotLoweredError("it spreads a long list")
    return parts_of(batch, rows, value, count)  # type: ignore[no-any-return]


def extend(batch: Batch, rows: Rows, items: Items, more: Value) -> None:
    reads, more = items.reads, listed(batch, rows, given := more)
    if more is not given and items.reads != reads:
        raise NotLoweredError("a generator reads the list that it adds to")
    items.change(rows, grows=True)
    for_each(batch, rows, more, items.add)


def mapped(batch: Batch, rows: Rows, iterable: Value, compute: Callable[..., Value]) -> Items:
    """A list of `compute(rows, item)` for each item."""
    results = Items(batch, list, rows)
    for_each(batch, rows, iterable, lambda some, item: results.add(some, compute(some, item)))
    return results


def _loop(batch: Batch, rows: Rows, value: Value, body: Body, in_turn: bool) -> None:
    if (items := fixed_items(batch, rows, value)) is not None:
        for item in items:
            if not (rows := body(rows, item)):
                break
    elif not in_turn:
        if (found := spread(batch, rows, value))[0]:
            body(*found)
    else:
        lists, going = as_lists(batch, rows, value), rows
        for number in range(LONGEST_UNROLLED):
            if not (going := going.where(going.among(rows.where(lists.counts > number)))):
                return
            going = body(going, item_at(rows, lists, number))
        unfinished = going.among(rows.where(lists.counts > LONGEST_UNROLLED))
        batch.set_aside(going.where(unfinished), "a loop with a running value is long")


def _changes_of(iterables: Sequence[Value]) -> int:
    """How often the containers that they go through have been changed."""
    pending, seen, changes = list(iterables), set(), 0
    while pending:
        if varies(value := pending.pop()) and value not in seen:
            seen.add(value)
            if type(value) is Branched:
                pending += [value.chosen, value.otherwise]
            elif type(value) is Iterator:
                pending += value.sources
            elif type(value) is Column:
                pending.append(value.became)
            elif isinstance(value, Container):
                changes += value.changes
    return changes


def _check_iterable(kind: type) -> None:
    if kind not in _ITERABLES and not is_named_tuple(kind):
        raise NotLoweredError(f"it loops over a {kind.__name__}")
