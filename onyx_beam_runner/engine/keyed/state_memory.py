"""Keeping a step's bags, sets and ordered lists within the task's memory."""

import weakref
from collections.abc import Callable, Collection, Iterable
from typing import Any

from apache_beam.coders import Coder

from onyx_beam_runner.engine.keyed.saved_values import SavedValues, write_out
from onyx_beam_runner.model.components import CoderCalls
from onyx_runtime.data.pool import MemoryPool
from onyx_runtime.data.record_cache import RecordCache
from onyx_runtime.data.sizes import size_of, size_of_items
from onyx_runtime.data.spill import Scratch, SpillFile

_LONGEST_SAMPLE_GAP = 509  # A prime, so that values which take turns are all sampled.
_SLOT_BYTES = 32  # What a value's place in a set or an ordered list adds, roughly.
_LEAST_SPILL_BYTES = 2 << 10  # It takes about a quarter of this to remember where a spill is.


class SpillingState:
    """State that holds many values. The latest are in `items`, and the rest are on disk."""

    items: Collection[Any]
    coder: Coder

    def count(self) -> int:
        raise NotImplementedError

    def spill(self) -> SavedValues:
        """Moves `items` to the result, for the caller to write out."""
        raise NotImplementedError


class StateMemory:
    """Estimates what is added to state from samples, and spills it when the pool has no more.

    Each `add` counts `until_sample` down itself, since a call would double its cost.
    """

    def __init__(self, states: Callable[[], Iterable[object]]) -> None:
        """`states` gives all the state of the current key."""
        self._states = states
        self.until_sample = self._gap = 1
        self._waiting: Iterable[SavedValues] = ()
        # Each goes with the last state that has values in it.
        self._file: Callable[[], SpillFile | None] = lambda: None
        self._cache: Callable[[], RecordCache | None] = lambda: None

    def start(self, pool: MemoryPool, scratch: Scratch) -> None:
        self._scratch = scratch
        self._claim = pool.claim(self._spill)
        self._estimate = 0  # It errs upwards: it misses that state is cleared, and keys end.
        self._kept = 0  # What was too small to spill.

    def sample(self, value: object) -> None:
        pool, size = self._claim.pool, size_of(value) + _SLOT_BYTES
        self._estimate += size * self._gap
        # It widens slowly, since small values may take turns with huge ones.
        self._gap = min(pool.least // size | 1, 2 * self._gap + 1, _LONGEST_SAMPLE_GAP)
        self.until_sample = self._gap
        if self._estimate <= self._claim.held or self._scratch.memory_only:
            return
        self._estimate = sum(map(_size, self._spilling_states()))
        self._kept = min(self._kept, self._estimate)
        wanted = max(self._estimate * 3 // 2, pool.least)
        if wanted <= self._claim.held:
            self._claim.held = wanted
        elif wanted - self._kept > pool.size // 2 or not self._claim.grow_to(wanted):
            self._spill()

    def file(self) -> SpillFile:
        file = self._file() or SpillFile(self._scratch)
        self._file = weakref.ref(file)
        return file

    def cache(self) -> RecordCache:
        cache = self._cache() or RecordCache(self._scratch)
        self._cache = weakref.ref(cache)
        return cache

    def saved(self, values: list[Any], coder: Coder, page_bytes: int) -> SavedValues:
        """A page is decoded whole, and has about `page_bytes` then."""
        return SavedValues(values, page_bytes, CoderCalls.of(coder), self.cache, self.file())

    def _spill(self) -> None:
        self._kept, spills = 0, list(self._waiting)
        for state in self._spilling_states():
            if (size := _size(state)) < _LEAST_SPILL_BYTES:
                self._kept += size
            else:
                spills.append(state.spill())
        write_out(spills)
        self._waiting = weakref.WeakSet(spill for spill in spills if spill.waiting)
        self._estimate, self._claim.held = self._kept, 2 * self._kept

    def _spilling_states(self) -> list[SpillingState]:
        return [state for state in self._states() if isinstance(state, SpillingState)]


def _size(state: SpillingState) -> int:
    return size_of_items(state.items) + _SLOT_BYTES * len(state.items)
