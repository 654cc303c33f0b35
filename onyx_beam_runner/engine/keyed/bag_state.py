"""Bag state: values in the order in which they were added."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from apache_beam.coders import Coder
from apache_beam.transforms import userstate

from onyx_beam_runner.engine.keyed.saved_values import SavedValues
from onyx_beam_runner.engine.keyed.state_memory import SpillingState, StateMemory

_PAGE_BYTES = 32 << 10


class Bag(SpillingState, userstate.BagRuntimeState):
    spills: tuple[Any, ...] = ()  # Each has a `count`, and yields its values.

    def __init__(self, memory: StateMemory, coder: Coder) -> None:
        self.memory, self.coder = memory, coder
        self.items: list[Any] = []

    def read(self) -> Iterable[Any]:
        return _Snapshot(self.spills, self.items)

    def add(self, value: Any) -> None:
        self.items.append(value)
        memory = self.memory
        memory.until_sample -= 1
        if memory.until_sample <= 0:
            memory.sample(value)

    def clear(self) -> None:
        self.items, self.spills = [], ()

    def count(self) -> int:
        return len(self.items) + sum(spill.count for spill in self.spills)

    def spill(self) -> SavedValues:
        saved = self.memory.saved(self.items, self.coder, _PAGE_BYTES)
        self.items, self.spills = [], (*self.spills, saved)
        return saved


class _Snapshot:
    """A bag as it was when read, without a copy: its lists only grow, or are replaced."""

    def __init__(self, spills: tuple[Iterable[Any], ...], items: list[Any]) -> None:
        self._spills, self._items, self._size = spills, items, len(items)

    def __iter__(self) -> Iterator[Any]:
        latest = islice(self._items, self._size)
        return chain(*self._spills, latest) if self._spills else latest

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)
