"""Set state. On disk its values are found by their hashes, which hold for a worker's life."""

from collections.abc import Callable, Iterator, Sequence
from collections.abc import Set as AbstractSet
from itertools import chain, islice
from typing import Any

from apache_beam.coders import Coder
from apache_beam.transforms import userstate

from onyx_beam_runner.engine.keyed.saved_values import SavedValues
from onyx_beam_runner.engine.keyed.state_memory import SpillingState, StateMemory
from onyx_runtime.data.hashed_runs import HashedRuns
from onyx_runtime.data.spill import SpillFile

_MOST_COPIED = 256  # A larger set is too slow to copy for each element that is looked up in it.
_PAGE_BYTES = 2 << 10  # Small, since one is decoded for each value that is found.
_POSITIONS = 1 << 32  # More than one spill has.


class Set(SpillingState, userstate.SetRuntimeState):
    _earlier: "_Earlier | None" = None  # None while it is small.

    def __init__(
        self, memory: StateMemory, coder: Coder, needs_real_sets: Callable[[], bool]
    ) -> None:
        self.memory, self.coder, self._needs_real_sets = memory, coder, needs_real_sets
        # Once it is large, a dict of each value's number, so that a read needs no copy.
        self.items: Any = set()

    def read(self) -> AbstractSet[Any]:
        if self._earlier is None:
            if len(self.items) <= _MOST_COPIED or self._needs_real_sets():
                return set(self.items)
            self._earlier = _Earlier()
            self.items = {value: number for number, value in enumerate(self.items)}
        snapshot = _Snapshot(self._earlier, self.items)
        return set(snapshot) if self._needs_real_sets() else snapshot

    def add(self, value: Any) -> None:
        if self._earlier is None:
            self.items.add(value)
        elif value not in self.items and value not in self._earlier:
            self.items[value] = len(self.items)
        memory = self.memory
        memory.until_sample -= 1
        if memory.until_sample <= 0:
            memory.sample(value)

    def clear(self) -> None:
        self.items, self._earlier = set(), None

    def count(self) -> int:
        return len(self.items) + (self._earlier.count if self._earlier else 0)

    def spill(self) -> SavedValues:
        values = sorted(self.items, key=hash)
        saved = self.memory.saved(values, self.coder, _PAGE_BYTES)
        self._earlier = (self._earlier or _Earlier()).with_values(values, saved, self.memory.file())
        self.items = {}
        return saved


class _Earlier:
    """The values of a large set that are on disk, if any. It never changes."""

    def __init__(self, runs: HashedRuns | None = None, spills: Sequence[SavedValues] = ()) -> None:
        self._runs, self._spills = runs or HashedRuns(), spills
        self.count = self._runs.count

    def with_values(self, values: list[Any], saved: SavedValues, file: SpillFile) -> "_Earlier":
        first = len(self._spills) * _POSITIONS
        entries = ((hash(value), position) for position, value in enumerate(values, first))
        return _Earlier(self._runs.with_run(entries, len(values), file), (*self._spills, saved))

    def __contains__(self, value: object) -> bool:
        for found in self._runs.candidates(hash(value)):
            number, position = divmod(found, _POSITIONS)
            if (held := self._spills[number].at(position)) is value or held == value:
                return True
        return False

    def __iter__(self) -> Iterator[Any]:
        return chain(*self._spills)


class _Snapshot(AbstractSet[Any]):
    """A large set as it was when read, for code that only iterates, measures or searches it."""

    def __init__(self, earlier: _Earlier, latest: dict[Any, int]) -> None:
        self._earlier, self._latest, self._size = earlier, latest, len(latest)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance(values, set)` true."""
        return set

    def __contains__(self, value: object) -> bool:
        value = frozenset(value) if isinstance(value, set) else value
        return self._latest.get(value, self._size) < self._size or value in self._earlier

    def __iter__(self) -> Iterator[Any]:
        return chain(self._earlier, set(islice(self._latest, self._size)))

    def __len__(self) -> int:
        return self._earlier.count + self._size
