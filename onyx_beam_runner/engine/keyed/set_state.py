"""Set state. On disk its values are sorted by their hashes, which hold for a worker's life."""

import logging
from collections.abc import Callable, Iterator
from collections.abc import Set as AbstractSet
from itertools import chain, islice
from typing import Any

from apache_beam.coders import Coder
from apache_beam.transforms import userstate

from onyx_beam_runner.engine.keyed.state_memory import SpillingState, StateMemory
from onyx_beam_runner.model.components import CoderCalls
from onyx_runtime.data.hashed_runs import HashedRuns
from onyx_runtime.data.spill import SpillFile

_LOGGER = logging.getLogger(__name__)

_MOST_COPIED = 256  # A larger set is too slow to copy for each element that is looked up in it.


class Set(SpillingState, userstate.SetRuntimeState):
    _spilled: "_Spilled | None" = None

    def __init__(
        self, memory: StateMemory, coder: Coder, needs_real_sets: Callable[[], bool]
    ) -> None:
        self.memory, self.coder, self._needs_real_sets = memory, coder, needs_real_sets
        # Once it is large, a dict of each value's number, so that a read needs no copy.
        self.items: Any = set()

    def read(self) -> AbstractSet[Any]:
        if self._spilled is None:
            if len(self.items) <= _MOST_COPIED or self._needs_real_sets():
                return set(self.items)
            self._spilled = _Spilled(HashedRuns(), self.coder.decode)
            self.items = {value: number for number, value in enumerate(self.items)}
        snapshot = _Snapshot(self._spilled, self.items)
        return set(snapshot) if self._needs_real_sets() else snapshot

    def add(self, value: Any) -> None:
        if self._spilled is None:
            self.items.add(value)
        elif value not in self.items and value not in self._spilled:
            self.items[value] = len(self.items)
        memory = self.memory
        memory.until_sample -= 1
        if memory.until_sample <= 0:
            memory.sample(value)

    def clear(self) -> None:
        self.items, self._spilled = set(), None

    def count(self) -> int:
        return len(self.items) + (self._spilled.runs.count if self._spilled else 0)

    def spill(self, coder: CoderCalls, file: SpillFile) -> None:
        runs = self._spilled.runs if self._spilled else HashedRuns()
        entries = ((hash(value), coder.encode(value)) for value in sorted(self.items, key=hash))
        self._spilled = _Spilled(runs.with_run(entries, len(self.items), file), coder.decode)
        self.items = {}


def needs_real_sets(follow_sets: Callable[[], None]) -> bool:
    try:
        follow_sets()
    except Exception as reason:  # Whatever went wrong, a real set is right.
        _LOGGER.info("A large set state is loaded whole: %s.", reason)
        return True
    return False


class _Spilled:
    def __init__(self, runs: HashedRuns, decode: Callable[[bytes], Any]) -> None:
        self.runs, self._decode = runs, decode

    def __contains__(self, value: object) -> bool:
        return any(self._decode(data) == value for data in self.runs.candidates(hash(value)))

    def __iter__(self) -> Iterator[Any]:
        return (self._decode(data) for data in self.runs)


class _Snapshot(AbstractSet[Any]):
    """A large set as it was when read, for code that only iterates, measures or searches it."""

    def __init__(self, spilled: _Spilled, latest: dict[Any, int]) -> None:
        self._spilled, self._latest, self._size = spilled, latest, len(latest)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance(values, set)` true."""
        return set

    def __contains__(self, value: object) -> bool:
        value = frozenset(value) if isinstance(value, set) else value
        return self._latest.get(value, self._size) < self._size or value in self._spilled

    def __iter__(self) -> Iterator[Any]:
        return chain(self._spilled, set(islice(self._latest, self._size)))

    def __len__(self) -> int:
        return self._spilled.runs.count + self._size
