"""An index on disk, in which values' positions are found by their hashes."""

import heapq
from collections.abc import Iterable, Iterator
from operator import itemgetter

from onyx_runtime.data.paged_run import PagedRun
from onyx_runtime.data.spill import SpillFile

_MERGED_AT_ONCE = 8
_FILTER_BITS_PER_VALUE = 16
_MOST_FILTER_BITS = 8 << 20


class _Run:
    def __init__(
        self, entries: Iterable[tuple[int, int]], count: int, file: SpillFile, level: int
    ) -> None:
        self.level = level  # How often its values have been merged.
        # A bit for each hash, to answer most questions about an absent value without the disk.
        self._bits = min(_FILTER_BITS_PER_VALUE * count, _MOST_FILTER_BITS) | 1
        self._filter = bytearray(self._bits // 8 + 1)
        self.pages = PagedRun(file, self._noted(entries))

    def may_hold(self, hashed: int) -> bool:
        bit = hashed % self._bits
        return bool(self._filter[bit >> 3] >> (bit & 7) & 1)

    def _noted(self, entries: Iterable[tuple[int, int]]) -> Iterator[tuple[int, int, int]]:
        for hashed, position in entries:
            bit = hashed % self._bits
            self._filter[bit >> 3] |= 1 << (bit & 7)
            yield hashed, position, 0


class HashedRuns:
    """It never changes. Runs of like size are merged, so that a lookup has few to try."""

    def __init__(self, runs: Iterable[_Run] = ()) -> None:
        self._runs = tuple(runs)
        self.count = sum(run.pages.count for run in self._runs)

    def with_run(
        self, entries: Iterable[tuple[int, int]], count: int, file: SpillFile
    ) -> "HashedRuns":
        """These and `count` more positions, each after its hash, in the order of those."""
        runs = [*self._runs, _Run(entries, count, file, level=0)]
        while len(runs) >= _MERGED_AT_ONCE and runs[-_MERGED_AT_ONCE].level == runs[-1].level:
            alike = [run.pages for run in runs[-_MERGED_AT_ONCE:]]
            merged, total = heapq.merge(*alike, key=itemgetter(0)), sum(one.count for one in alike)
            runs[-_MERGED_AT_ONCE:] = [_Run(merged, total, file, runs[-1].level + 1)]
        return HashedRuns(runs)

    def candidates(self, hashed: int) -> Iterator[int]:
        for run in self._runs:
            if run.may_hold(hashed):
                yield from (position for _, position in run.pages.between(hashed, hashed + 1))
