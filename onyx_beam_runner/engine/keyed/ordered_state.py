"""Ordered-list state: values by their timestamps, and for equal ones as they were added."""

import heapq
from bisect import bisect_left, insort
from collections.abc import Iterator
from operator import itemgetter
from typing import Any, NamedTuple

from apache_beam.coders import Coder
from apache_beam.transforms import userstate
from apache_beam.utils.timestamp import Timestamp

from onyx_beam_runner.engine.keyed.saved_values import SavedValues
from onyx_beam_runner.engine.keyed.state_memory import SpillingState, StateMemory
from onyx_runtime.data.paged_run import PagedRun

_PAGE_BYTES = 16 << 10
_TIME = itemgetter(0)
_ALL_TIME = (-(1 << 63), 1 << 63)

_Entry = tuple[Timestamp, Any]


class OrderedList(SpillingState, userstate.OrderedListRuntimeState):
    _spills: tuple["_Spill", ...] = ()

    def __init__(self, memory: StateMemory, coder: Coder) -> None:
        self.memory, self.coder = memory, coder
        self.items: list[_Entry] = []

    def read(self) -> Iterator[_Entry]:
        return self._after_spills(self.items[:], *_ALL_TIME)

    def read_range(self, min_time_stamp: Timestamp, limit_time_stamp: Timestamp) -> Iterator[Any]:
        latest = self.items[self._range(min_time_stamp, limit_time_stamp)]
        return self._after_spills(latest, _micros(min_time_stamp), _micros(limit_time_stamp))

    def add(self, value: _Entry) -> None:
        timestamp, item = value
        insort(self.items, (timestamp, item), key=_TIME)
        memory = self.memory
        memory.until_sample -= 1
        if memory.until_sample <= 0:
            memory.sample(value)

    def clear(self) -> None:
        self.items, self._spills = [], ()

    def clear_range(self, min_time_stamp: Timestamp, limit_time_stamp: Timestamp) -> None:
        del self.items[self._range(min_time_stamp, limit_time_stamp)]
        if self._spills:
            start, end = _micros(min_time_stamp), _micros(limit_time_stamp)
            left = (spill.without(start, end) for spill in self._spills)
            self._spills = tuple(spill for spill in left if spill.size)

    def count(self) -> int:
        return len(self.items) + sum(spill.size for spill in self._spills)

    def spill(self) -> SavedValues:
        times = ((_micros(time), position, 0) for position, (time, _) in enumerate(self.items))
        run = PagedRun(self.memory.file(), times)
        saved = self.memory.saved([value for _, value in self.items], self.coder, _PAGE_BYTES)
        span = _micros(self.items[0][0]), _micros(self.items[-1][0]) + 1
        self._spills += (_Spill(run, saved, (span,), run.count),)
        self.items = []
        return saved

    def _range(self, start: Timestamp, end: Timestamp) -> slice:
        return slice(*(bisect_left(self.items, time, key=_TIME) for time in (start, end)))

    def _after_spills(self, latest: list[_Entry], start: int, end: int) -> Iterator[_Entry]:
        if not self._spills:
            return iter(latest)
        earlier = [spill.decoded(start, end) for spill in self._spills]
        merged = heapq.merge(*earlier, ((_micros(one[0]), one) for one in latest), key=_TIME)
        return map(itemgetter(1), merged)


class _Spill(NamedTuple):
    """It never changes, so a reader does not see what is cleared after it began."""

    run: PagedRun[int, int]  # The values' positions, by their times.
    values: SavedValues
    spans: tuple[tuple[int, int], ...]  # The times that have not been cleared, in microseconds.
    size: int

    def decoded(self, start: int, end: int) -> Iterator[tuple[int, _Entry]]:
        values: Iterator[Any] = iter(())
        following = None
        for micros, position in self._between(start, end):
            if position != following:
                values = self.values.starting_at(position)
            following = position + 1
            yield micros, (Timestamp(micros=micros), next(values))

    def without(self, start: int, end: int) -> "_Spill":
        if not (cleared := sum(1 for _ in self._between(start, end))):
            return self
        parts = (((a, min(b, start)), (max(a, end), b)) for a, b in self.spans)
        spans = tuple((a, b) for both in parts for a, b in both if a < b)
        return self._replace(spans=spans, size=self.size - cleared)

    def _between(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        for first, last in self.spans:
            if max(first, start) < min(last, end):
                yield from self.run.between(max(first, start), min(last, end))


def _micros(time: Timestamp) -> int:
    return int(Timestamp.of(time).micros)
