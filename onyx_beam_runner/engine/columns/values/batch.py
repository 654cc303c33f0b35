"""What is noted while a batch is computed. Nothing has any effect until the batch is sent."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import count
from operator import is_
from typing import Any, NamedTuple

import numpy as np

from onyx_beam_runner.engine.columns.arrays.base import Array, Coded, Indices, Mask, Objects
from onyx_beam_runner.engine.columns.values.base import (
    UNBOUND,
    Case,
    NotLoweredError,
    Value,
    cases,
    merged,
)
from onyx_beam_runner.engine.columns.values.rows import Level, Rows

_LARGEST_COPIED = 64  # A larger container is guarded by its length alone.


class TooLargeError(Exception):
    """The batch needs more memory than it may take."""


class SourceLine(NamedTuple):
    file: str = ""
    line: int = 0


class Reason(NamedTuple):
    """Why some rows ran in Python."""

    place: SourceLine
    text: str


class Batch:
    """Attributes:
    odd: The rows that must run in Python. Whatever was computed from them is thrown away.
    effects: Each is called at the end, with a mask of the rows that stayed on columns.
    when_computed: Each is called before the batch is sent, to free what only computing needed.
    learned: What earlier batches found out, for each place in the code.
    """

    def __init__(self, size: int, memory: int, learned: dict[Hashable, Any]) -> None:
        self.root = Level(np.arange(size))
        self.odd: Mask = np.zeros(size, bool)
        self.reasons: Counter[Reason] = Counter()
        self.effects: list[Callable[[Mask], None]] = []
        self.when_computed: list[Callable[[], None]] = []
        self.learned = learned
        self.place = SourceLine()
        self.clock = count(1)
        self.frozen_before = 0  # Containers older than this time may not be changed.
        self.is_speculative = False  # Python might not have run the present code.
        self.step: Any = None  # The one that is being computed.
        self.truster: Any = None  # A step that has read from a container which no guard covers.
        self.has_copies = False  # Some Python objects stand for what another value holds too.
        self.has_shared_objects = False  # Some may belong to several rows, or to a table.
        self.unseen_changes: set[SourceLine] = set()  # Code that was not run, and may change one.
        self.seen_changes: set[SourceLine] = set()
        self.names_read: dict[str, Any] = {}  # The first step to read each from outside the rows.
        self.parts_read: list[Array] = []  # Objects that may have come from a shared table.
        self._guards: dict[Hashable, Callable[[], bool]] = {}
        self.memory_left = memory

    def origins(self, rows: Rows) -> Indices:
        return rows.numbers_in(self.root)

    def set_aside(self, rows: Rows, why: str) -> None:
        before = np.count_nonzero(self.odd)
        self.odd[self.origins(rows)] = True
        if more := np.count_nonzero(self.odd) - before:
            self.reasons[Reason(self.place, why)] += int(more)

    def keep(self, rows: Rows, is_ordinary: Mask, why: str) -> Rows:
        """The rows that are ordinary. The others are set aside."""
        if not (kept := rows.where(is_ordinary)):
            raise NotLoweredError(why)
        if kept is not rows:
            self.set_aside(rows.where(~is_ordinary), why)
        return kept

    def each(self, parts: Sequence[Case], compute: Callable[[Rows, Value], Value]) -> Value:
        """Computes a value for each part. One that does not lower is set aside."""
        results: list[Case] = []
        for number, (rows, value) in enumerate(parts, 1):
            try:
                if value is UNBOUND:
                    raise NotLoweredError("it reads what was never set")
                results.append((rows, compute(rows, value)))
            except NotLoweredError as error:
                if number == len(parts) and not results:
                    raise
                self.set_aside(rows, str(error))
        return merged(results)

    def each_case(self, value: Value, rows: Rows, compute: Callable[[Rows, Value], Value]) -> Value:
        return self.each(cases(value, rows), compute)

    def charge(self, size: int) -> None:
        self.memory_left -= size
        if self.memory_left < 0:
            raise TooLargeError

    def guard(self, key: Hashable, holds: Callable[[], bool]) -> None:
        """The key for a variable or an attribute is a pair of its holder and its name."""
        self._guards.setdefault(key, holds)
        if type(key) is tuple and type(key[-1]) is str:
            self.names_read.setdefault(key[-1], self.step)

    def guard_contents(self, container: Any) -> None:
        """Call it on reading from a list, dict or set that all rows share."""
        if len(container) > _LARGEST_COPIED:
            self.truster = self.step
            self.guard(id(container), partial(_has_length, container, len(container)))
        else:
            self.guard(id(container), partial(_has_contents, container, _contents(container)))

    def has_read(self, found: object) -> bool:
        """Whether it has looked into this container, or taken this object from one."""
        arrays = (one.values if isinstance(one, Coded) else one for one in self.parts_read)
        return id(found) in self._guards or any(
            isinstance(array, Objects) and array.are(found).any() for array in arrays
        )

    def ids_read(self) -> Indices:
        """The ids of the containers that it has looked into, and of the objects taken from them."""
        containers = np.array([key for key in self._guards if type(key) is int], np.uintp)
        arrays = (one.values if isinstance(one, Coded) else one for one in self.parts_read)
        return np.concatenate([containers, *(a.ids() for a in arrays if isinstance(a, Objects))])

    def guards_hold(self) -> bool:
        """Whether all that was read from outside the rows is still as it was."""
        try:
            return all(holds() for holds in self._guards.values())
        except Exception:  # A name is gone.
            return False


def _has_length(container: Any, length: int) -> bool:
    return len(container) == length


def _contents(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else [*container]


def _has_contents(container: Any, contents: list[Any]) -> bool:
    now = _contents(container)
    return len(now) == len(contents) and all(map(is_, now, contents))
