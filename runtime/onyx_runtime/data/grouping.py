"""Grouping records by their encoded key: in memory while they fit, else through sorted runs."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from onyx_runtime.data.frames import NOTHING, Indices, Records, to_list
from onyx_runtime.data.groups import Chunk, LargeGroup, SmallGroups, cut_by_weight
from onyx_runtime.data.sorted_runs import SortedRuns
from onyx_runtime.data.spill import Scratch

_LARGEST_RUN = 1 << 30  # Arrow's offsets have 32 bits.
_BATCH_BYTES = 1 << 18  # Decoded at once; small enough to stay in the processor's cache.


class Grouper:
    """A group's records keep the order in which they were added."""

    def __init__(self, memory: int, scratch: Scratch) -> None:
        # Joining and sorting a run takes a second copy of it, and indices.
        self._run_limit = min(memory // 3, _LARGEST_RUN)
        self._group_limit = memory // 4
        self._runs = SortedRuns(scratch, chunk_bytes=min(max(memory >> 10, 1 << 14), 1 << 19))
        self._held: list[Records] = []
        self._held_bytes = 0

    def add(self, records: Records) -> None:
        records = records.with_every_context()
        size = sum(part.nbytes for part in records) + 16 * len(records.values)
        if self._held and self._held_bytes + size > self._run_limit:
            self._runs.add(self._take_held())
        self._held.append(records)
        self._held_bytes += size

    def groups(self, *, retained: bool = False) -> Iterator[SmallGroups | LargeGroup]:
        """If the caller retains every group, all are lazy unless all fit in memory together."""
        if not self._held:
            return iter(())
        if not self._runs:
            return self._group_in_memory(self._take_held())
        self._runs.add(self._take_held())
        return self._runs.merged(group_limit=0 if retained else self._group_limit)

    def _take_held(self) -> Records:
        held, self._held, self._held_bytes = self._held, [], 0
        return Records(*(pa.concat_arrays(parts) for parts in zip(*held, strict=True)))

    def _group_in_memory(self, records: Records) -> Iterator[SmallGroups | LargeGroup]:
        numbered = records.keys.dictionary_encode()
        numbers = numbered.indices.to_numpy()
        order = np.argsort(
            numbers.astype(np.min_scalar_type(len(numbered.dictionary))), kind="stable"
        )
        cuts = np.concatenate([[0], np.cumsum(np.bincount(numbers))])
        records = records._replace(keys=NOTHING)
        weights = records.weights()
        group_weights = np.bincount(numbers, weights).astype(np.int64)
        batch_bytes = min(_BATCH_BYTES, self._group_limit)
        for first, end in pairwise(cut_by_weight(group_weights, batch_bytes)):
            keys, rows = to_list(numbered.dictionary[first:end]), order[cuts[first] : cuts[end]]
            if group_weights[first] > self._group_limit:
                yield LargeGroup(keys[0], _chunks(records, rows, weights[rows]))
            else:
                _, values, contexts = records.take(rows)
                batch_cuts = (cuts[first : end + 1] - cuts[first]).tolist()
                yield SmallGroups(keys, batch_cuts, to_list(values), to_list(contexts))


def _chunks(records: Records, rows: Indices, weights: Indices) -> list[Chunk]:
    return [
        Chunk(end - start, partial(records.take, rows[start:end]))
        for start, end in pairwise(cut_by_weight(weights, _BATCH_BYTES))
    ]
