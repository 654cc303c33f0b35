"""Grouping records by their encoded key: in memory while they fit, else through sorted runs."""

from collections.abc import Iterator
from itertools import pairwise

import pyarrow as pa

from onyx_runtime.data.frames import Records, cut_by_weight, to_list
from onyx_runtime.data.groups import BATCH_BYTES, Arrangement, LargeGroup, SmallGroups
from onyx_runtime.data.sorted_runs import SortedRuns
from onyx_runtime.data.spill import Scratch

_LARGEST_RUN = 1 << 30  # Arrow's offsets have 32 bits.
_INDEX_BYTES = 24  # For each record, in an `Arrangement`.
_ARRAYS_BYTES = 1000
_LAZY_GROUP_BYTES = 1000  # What it costs to remember where a group is.


class Grouper:
    """Collects records and yields them by key. A group's records keep the order they came in."""

    def __init__(self, memory: int, scratch: Scratch, expansion: int = 1) -> None:
        """`expansion` is how many times more than usual the records grow when they are decoded."""
        # A run gets a third of the memory: sorting it takes a copy, and a table of its keys.
        self._run_limit = min(memory // 3, _LARGEST_RUN)
        self._group_limit = memory // 4 // expansion
        self._runs = SortedRuns(memory, scratch)
        self._held: list[Records] = []
        self._held_bytes = 0

    def add(self, records: Records) -> None:
        records = records.with_every_context()
        size = sum(part.nbytes for part in records) + _INDEX_BYTES * len(records.values)
        if self._held and self._held_bytes + size > self._run_limit:
            self._runs.add(self._arrange_held(in_order=True))
        self._held.append(records)
        self._held_bytes += size + _ARRAYS_BYTES

    def groups(self, *, retained: bool = False) -> Iterator[SmallGroups | LargeGroup]:
        """Yields the groups. If the caller keeps them all, most that spilled stay on disk."""
        if not self._held:
            return iter(())
        if not self._runs:
            return self._from_memory(self._arrange_held(in_order=False))
        self._runs.add(self._arrange_held(in_order=True))
        return self._runs.merged(_LAZY_GROUP_BYTES if retained else self._group_limit)

    def _arrange_held(self, in_order: bool) -> Arrangement:
        records = Records(*(pa.concat_arrays(parts) for parts in zip(*self._held, strict=True)))
        self._held, self._held_bytes = [], 0
        return Arrangement(records, in_order=in_order)

    def _from_memory(self, arranged: Arrangement) -> Iterator[SmallGroups | LargeGroup]:
        batch_bytes = min(BATCH_BYTES, self._group_limit)
        for first, end in pairwise(cut_by_weight(arranged.weights, batch_bytes)):
            keys = arranged.keys(first, end)
            if arranged.weights[first] > self._group_limit:
                yield LargeGroup(keys[0], arranged.chunks(first))
            else:
                records, cuts = arranged.records(first, end)
                yield SmallGroups(keys, cuts, to_list(records.values), to_list(records.contexts))
