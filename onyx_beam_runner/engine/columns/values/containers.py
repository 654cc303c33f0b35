"""Tuples, lists, dicts and objects that the code builds. Their parts stay separate values."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby, repeat
from typing import Any

import numpy as np

from onyx_beam_runner.engine.columns.arrays.base import Array, Coded, Objects
from onyx_beam_runner.engine.columns.arrays.conversions import repeated, scattered
from onyx_beam_runner.engine.columns.arrays.documents import Documents
from onyx_beam_runner.engine.columns.arrays.lists import Lists
from onyx_beam_runner.engine.columns.values.base import (
    UNBOUND,
    Branched,
    Case,
    Column,
    NotLoweredError,
    Unbound,
    Value,
    Varying,
    cases,
    merged,
    overwritten,
    varies,
)
from onyx_beam_runner.engine.columns.values.batch import Batch
from onyx_beam_runner.engine.columns.values.results import TaggedValue, Timestamped
from onyx_beam_runner.engine.columns.values.rows import Level, Rows

DELETED = Unbound()  # Unlike `UNBOUND`, it hides what a dict's base has under that key.
_BYTES_FOR_A_PART = 64
_BYTES_FOR_A_POSITION = 24
_MOST_PIECES = 512


def array_of(value: Value, rows: Rows) -> Array:
    """The Python objects that any value stands for."""
    parts = [
        (some, found.array(some) if varies(found) else repeated(found, len(some)))
        for some, found in cases(value, rows)
    ]
    if len(parts) == 1:
        return parts[0][1]
    placed = [(rows.positions.take(some.numbers), part) for some, part in parts]
    if any(_has_nan_object(part) for _, part in parts):  # As a number it would lose its identity.
        objects = np.empty(len(rows), object)
        for positions, part in placed:
            objects[positions] = Objects.of(part.to_list()).data
        return Objects(objects)
    return scattered(placed, len(rows))


def _has_nan_object(array: Array) -> bool:
    values = array.values if isinstance(array, Coded) else array
    if not isinstance(values, Objects) or values.kind is not float:
        return False
    return bool(np.isnan(values.data.astype(float)).any())


class Container(Varying):
    """Each of its `home` rows has one of its own, which code in those rows may change.

    Attributes:
      given: The rows in which other code may hold it, so that a change would be seen there.
    """

    def __init__(self, batch: Batch, kind: type, home: Rows) -> None:
        self.batch, self.kind, self.home = batch, kind, home
        self.born, self.changes = next(batch.clock), 0
        self.given: list[Rows] = []
        self._is_being_built = False

    def array(self, rows: Rows) -> Array:
        if self._is_being_built:
            raise NotLoweredError(f"a {self.kind.__name__} holds itself")
        self._is_being_built = True
        try:
            return self._objects(rows)
        finally:
            self._is_being_built = False

    def _objects(self, rows: Rows) -> Array:
        raise NotImplementedError

    def parts(self) -> list[Value]:
        raise NotImplementedError

    def change(self, rows: Rows, grows: bool = False) -> None:
        """Call it before each change. Only a list that `grows` may be changed from in a loop."""
        is_in_loop = rows.level is not self.home.level
        if is_in_loop and not (grows and self.home.level in rows.level.lineage()):
            raise NotLoweredError(f"a loop changes a {self.kind.__name__} that was made before it")
        level = self.home.level
        is_shared = any(
            np.isin(rows.numbers_in(level), given.numbers_in(level)).any() for given in self.given
        )
        if is_shared or self.born < self.batch.frozen_before:
            raise NotLoweredError(f"it changes a {self.kind.__name__} that other code holds")
        self.changes += 1
        self.batch.seen_changes.add(self.batch.place)


def containers_in(value: Value, rows: Rows) -> Iterator[tuple[Container | Column, Rows]]:
    """All that a value holds and code could change, with the rows in which it may hold each."""
    pending, seen = [value], set()
    while pending:
        if varies(found := pending.pop()) and found not in seen:
            seen.add(found)
            if type(found) is Branched:
                pending += [found.chosen, found.otherwise]
            elif type(found) in (TaggedValue, Timestamped):
                pending.append(found.value)
            elif isinstance(found, Column | Container):
                home = found.rows if isinstance(found, Column) else found.home
                is_related = home.level in rows.level.lineage()
                yield found, rows if is_related else home
                pending += [found.became] if isinstance(found, Column) else found.parts()


def mark_copied(batch: Batch, values: Iterable[Value], rows: Rows) -> None:
    """A change to what these values hold would not reach its copies, so it is refused from now."""
    for value in values:
        for container, some in containers_in(value, rows):
            container.given.append(some)
            if isinstance(container, Container) or container.is_own:
                home = container.home if isinstance(container, Container) else container.rows
                batch.has_copies = True
                batch.has_shared_objects |= home.level is not rows.level


class Items(Container):
    """A list, tuple or named tuple. An item that only some rows have comes with those rows; one
    that was added in a loop comes with the loop's rows, and stands for many."""

    def __init__(self, batch: Batch, kind: type, home: Rows, items: Sequence[Value] = ()) -> None:
        super().__init__(batch, kind, home)
        self.pieces: list[Case] = [(home, item) for item in items]
        self.reads = 0
        self._read_in: set[Level] = set()
        self._grown_in: set[Level] = set()

    def parts(self) -> list[Value]:
        return [value for _, value in self.pieces]

    def add(self, rows: Rows, item: Value) -> Rows:
        """If the code can already see this list, call `change` first."""
        if len(self.pieces) >= _MOST_PIECES:
            raise NotLoweredError("it adds to a list many times")
        self._note(rows, self._grown_in, self._read_in)
        self.pieces.append((rows, item))
        return rows

    def fixed(self, rows: Rows) -> list[Value] | None:
        """Its items, if all these rows have the same ones."""
        self.note_read(rows)
        items = []
        for some, item in self.pieces:
            if some.level is not self.home.level:
                return None
            if some is self.home or (has_it := rows.among(some)).all():
                items.append(item)
            elif has_it.any():
                return None
        return items

    def spread(self, rows: Rows) -> Case:
        """A row for each item, and the items. The rows must be of its own level."""
        self.note_read(rows)
        pieces = [(some.where(some.among(rows)), item) for some, item in self.pieces]
        pieces = [(some, item) for some, item in pieces if some]
        if len(pieces) > 1:
            self.batch.charge(_BYTES_FOR_A_POSITION * sum(len(some) for some, _ in pieces))
        return _in_order(pieces, rows.level) if pieces else (rows.none(), None)

    def _objects(self, rows: Rows) -> Array:
        items = self.fixed(rows)
        self.batch.charge(len(rows) * _BYTES_FOR_A_PART * (1 + len(items or ())))
        if items is None:
            lists = self.lists(rows)
            return lists if self.kind is list else Objects.of(map(tuple, lists.to_list()))
        columns = [array_of(item, rows).to_list() for item in items]
        tuples = zip(*columns, strict=True) if items else repeat((), len(rows))
        if self.kind is tuple or self.kind is list:
            return Objects.of(map(self.kind, tuples))
        return Objects.of(map(tuple.__new__, repeat(self.kind), tuples))

    def lists(self, rows: Rows) -> Lists:
        self.note_read(rows)
        level, numbers = self.home.level, rows.numbers_in(self.home.level)
        inner, item = self.spread(rows if rows.level is level else Rows(level, np.unique(numbers)))
        counts = np.bincount(inner.numbers_in(level), minlength=level.size)
        items = array_of(item, inner) if inner else Objects.of([])
        return Lists.of_counts(counts, items).take(numbers)

    def note_read(self, rows: Rows) -> None:
        self.reads += 1
        self._note(rows, self._read_in, self._grown_in)

    def _note(self, rows: Rows, these: set[Level], those: set[Level]) -> None:
        if rows.level is not self.home.level:
            these.update(set(rows.level.lineage()) - set(self.home.level.lineage()))
            if these & those:
                raise NotLoweredError("a loop reads the list that it adds to")


def _in_order(pieces: Sequence[Case], base: Level) -> Case:
    """Joins pieces in the order in which Python would have added them."""

    def loop_of(numbered: tuple[int, Case]) -> Level | int:
        number, (rows, _) = numbered
        return next((level for level in rows.level.lineage() if level.parent is base), number)

    parts: list[Case] = []
    for loop, numbered in groupby(enumerate(pieces), loop_of):
        group = [piece for _, piece in numbered]
        parts.append(_in_order(group, loop) if isinstance(loop, Level) else group[0])
    if len(parts) == 1:
        return parts[0]
    up = np.concatenate([rows.numbers_in(base) for rows, _ in parts])
    order = np.argsort(up, kind="stable")
    up = up.take(order)
    if all(rows.level is base for rows, _ in parts) and np.diff(up).all():
        return Rows(base, up), merged(parts)
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    positions = np.split(places, np.cumsum([len(rows) for rows, _ in parts])[:-1])
    pairs = list(zip(positions, parts, strict=True))
    level = Level(up, base, [(where, rows) for where, (rows, _) in pairs])
    return level.all(), merged([(Rows(level, where), value) for where, (_, value) in pairs])


class Record(Container):
    """A dict, or an object's attributes. `base` holds parsed JSON, which the slots amend."""

    def __init__(
        self,
        batch: Batch,
        kind: type,
        home: Rows,
        slots: dict[Any, Value],
        base: Column | None = None,
    ) -> None:
        super().__init__(batch, kind, home)
        self.slots, self.base = slots, base

    def parts(self) -> list[Value]:
        return list(self.slots.values())

    def put(self, rows: Rows, key: Any, value: Value) -> None:
        self.change(rows)
        old = self.slots.get(key, UNBOUND)
        if key in self.slots and value is not DELETED:
            later = list(self.slots.values())[list(self.slots).index(key) + 1 :]
            for some, found in cases(old, rows):
                is_late = found is UNBOUND and any(_is_in_any(slot, some) for slot in later)
                if is_late or found is DELETED:
                    raise NotLoweredError("the order of a dict's keys varies")
        self.slots[key] = overwritten(old, self.home, rows, value)

    def layouts(self, rows: Rows) -> list[tuple[Rows, dict[Any, Value]]]:
        """Parts the rows by which slots they have. Only with a base can a slot be `DELETED`."""
        found: list[tuple[Rows, dict[Any, Value]]] = [(rows, {})]
        for key, slot in self.slots.items():
            earlier, found = found, []
            for some, slots in earlier:
                parts = cases(slot, some)
                for gone in (UNBOUND, DELETED):
                    if lacking := [part for part, value in parts if value is gone]:
                        hides = {key: DELETED} if gone is DELETED and self.base else {}
                        found.append((some.having(lacking), slots | hides))
                if having := [part for part, value in parts if type(value) is not Unbound]:
                    found.append((some.having(having), slots | {key: slot}))
        return found

    def _objects(self, rows: Rows) -> Array:
        self.batch.charge(len(rows) * _BYTES_FOR_A_PART * (4 + len(self.slots)))
        parts = [
            (some, Column(some, self._built(some, slots))) for some, slots in self.layouts(rows)
        ]
        return array_of(merged(parts), rows)

    def _built(self, rows: Rows, slots: dict[Any, Value]) -> Array:
        if self.base is None:
            columns = [array_of(value, rows).to_list() for value in slots.values()]
            build = _builder(len(slots), self.kind is dict)
            return Objects.of(build(self.kind, range(len(rows)), *slots, *columns))
        documents = self.base.array(rows)
        assert isinstance(documents, Documents)
        dicts = documents.to_list()
        for key, value in slots.items():
            if value is DELETED:
                for found in dicts:
                    found.pop(key, None)
            else:
                for found, item in zip(dicts, array_of(value, rows).to_list(), strict=True):
                    found[key] = item
        return Objects.of(dicts, is_plain=not slots)


def _is_in_any(slot: Value, rows: Rows) -> bool:
    return any(type(value) is not Unbound for _, value in cases(slot, rows))


@lru_cache(maxsize=64)
def _builder(size: int, is_dict: bool) -> Callable[..., list[Any]]:
    """A generated loop builds dicts twice as fast as `dict(zip(...))`."""
    keys, columns, items = ([f"{name}{n}" for n in range(size)] for name in "kcv")
    loop = f"for _, {', '.join(items)} in zip(rows, {', '.join(columns)})"
    lines = [f"def build(kind, rows, {', '.join(keys + columns)}):"]
    if is_dict:
        lines.append(f" return [{{{', '.join(map('{}: {}'.format, keys, items))}}} {loop}]")
    else:
        lines += [" built = []", f" {loop}:", "  built.append(one := new(kind))"]
        lines += [*map("  put(one, {}, {})".format, keys, items), " return built"]
    names: dict[str, Any] = {"new": object.__new__, "put": object.__setattr__}
    exec("\n".join(lines), names)
    return names["build"]  # type: ignore[no-any-return]
