"""External grouping: runs sorted by key on disk, merged a group at a time."""

import heapq
import pickle
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import groupby, pairwise, repeat
from operator import itemgetter

import numpy as np
import pyarrow.compute as pc

from onyx_ir.properties import Compression
from onyx_runtime.data.frames import NOTHING, Records, pack, to_list, unpack
from onyx_runtime.data.groups import Chunk, LargeGroup, SmallGroups, cut_by_weight
from onyx_runtime.data.spill import Extent, Scratch, SpillFile

_BATCH_BYTES = 1 << 18


class _Page:
    """Consecutive records of a run. They are read only if a small group needs them."""

    def __init__(self, file: SpillFile, extent: Extent) -> None:
        self.file, self.extent = file, extent

    @cached_property
    def lists(self) -> tuple[list[bytes], list[bytes]]:
        _, values, contexts = unpack(self.file.read(self.extent))
        return to_list(values), to_list(contexts)


# One key's share of a page: key, run, start, end, weight, page.
_Share = tuple[bytes, int, int, int, int, _Page]


class SortedRuns:
    def __init__(self, scratch: Scratch, chunk_bytes: int) -> None:
        self._scratch, self._chunk_bytes = scratch, chunk_bytes
        self._runs: list[list[tuple[Extent, Extent]]] = []

    def __len__(self) -> int:
        return len(self._runs)

    @cached_property
    def _file(self) -> SpillFile:
        return SpillFile(self._scratch)

    def add(self, records: Records) -> None:
        order = pc.sort_indices(records.keys).to_numpy().astype(np.int64)
        weights = records.weights()[order]
        pages = []
        for start, end in pairwise(cut_by_weight(weights, self._chunk_bytes)):
            page = records.take(order[start:end])
            numbered = page.keys.dictionary_encode()
            numbers = numbered.indices.to_numpy()
            index = (
                to_list(numbered.dictionary),
                np.cumsum(np.bincount(numbers)).tolist(),
                np.bincount(numbers, weights[start:end]).astype(np.int64).tolist(),
            )
            [frame] = pack(page._replace(keys=NOTHING), [0, end - start], Compression.LZ4)
            pages.append((self._file.append(pickle.dumps(index)), self._file.append(frame)))
        self._runs.append(pages)

    def merged(self, group_limit: int) -> Iterator[SmallGroups | LargeGroup]:
        shares = heapq.merge(*map(self._shares, range(len(self._runs))))
        batch, batch_weight = SmallGroups(), 0
        for key, same_key in groupby(shares, itemgetter(0)):
            group = list(same_key)
            weight = sum(map(itemgetter(4), group))
            if weight > group_limit:
                yield LargeGroup(key, [_chunk(page, a, b) for _, _, a, b, _, page in group])
                continue
            for _, _, start, end, _, page in group:
                values, contexts = page.lists
                batch.values += values[start:end]
                batch.contexts += contexts[start:end]
            batch.keys.append(key)
            batch.cuts.append(len(batch.values))
            batch_weight += weight
            if batch_weight > _BATCH_BYTES:
                yield batch
                batch, batch_weight = SmallGroups(), 0
        if batch.keys:
            yield batch

    def _shares(self, run: int) -> Iterator[_Share]:
        for index, extent in self._runs[run]:
            keys, ends, weights = pickle.loads(self._file.read(index))
            page = _Page(self._file, extent)
            yield from zip(keys, repeat(run), [0, *ends], ends, weights, repeat(page), strict=False)


def _chunk(page: _Page, start: int, end: int) -> Chunk:
    return Chunk(end - start, partial(_load, page.file, page.extent, start, end))


def _load(file: SpillFile, extent: Extent, start: int, end: int) -> Records:
    return Records(*(part[start:end] for part in unpack(file.read(extent))))
