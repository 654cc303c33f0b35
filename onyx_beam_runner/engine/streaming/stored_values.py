"""Encoded values in the order of their arrival. Once saved, most are never written again."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from onyx_beam_runner.engine.streaming.tables import Chunks
from onyx_ir.properties import Compression
from onyx_runtime.data.frames import (
    NOTHING,
    RECORD_OVERHEAD,
    Records,
    cut_by_weight,
    pack,
    to_list,
    unpack,
)
from onyx_runtime.data.groups import BATCH_BYTES, Chunk

_LEAST_CHUNK_BYTES = 2 << 10
_BYTES_FOR_EACH_CHUNK = 64  # A key's row lists its chunks, so later ones are made larger.


class StoredChunk(NamedTuple):
    part: int
    size: int  # In values.
    weight: int


class StoredValues:
    __slots__ = ("_chunks", "earlier", "latest")

    def __init__(self, chunks: Chunks, saved: Any = None) -> None:
        self._chunks = chunks
        self.earlier = [StoredChunk(*one) for one in saved[0]] if saved else []
        self.latest: list[bytes] = saved[1] if saved else []

    def __bool__(self) -> bool:
        return bool(self.latest or self.earlier)

    def __iter__(self) -> Iterator[bytes]:
        return chain(chain.from_iterable(map(self.read, self.earlier)), self.latest)

    def read(self, chunk: StoredChunk) -> list[bytes]:
        return to_list(self._records(chunk).values)

    def weight(self) -> int:
        return sum(chunk.weight for chunk in self.earlier) + weight_of(self.latest)

    def in_chunks(self) -> list[Chunk]:
        found = [Chunk(chunk.size, partial(self._records, chunk)) for chunk in self.earlier]
        latest = _as_records(self.latest)
        return found + [Chunk(len(self.latest), lambda: latest)] * bool(self.latest)

    def take_over(self, other: "StoredValues") -> None:
        self.earlier += other.earlier
        self.latest += other.latest

    def clear(self) -> None:
        self.earlier, self.latest = [], []

    def dump(self) -> Any:
        least = max(_LEAST_CHUNK_BYTES, _BYTES_FOR_EACH_CHUNK * len(self.earlier))
        if sum(map(len, self.latest)) + len(self.latest) > least:
            records = _as_records(self.latest)
            weights = records.weights()
            cuts = cut_by_weight(weights, BATCH_BYTES)
            frames = pack(records, cuts, Compression.LZ4)
            for frame, (start, end) in zip(frames, pairwise(cuts), strict=True):
                weight = int(np.sum(weights[start:end]))
                self.earlier.append(StoredChunk(self._chunks.add(frame), end - start, weight))
            self.latest = []
        self._chunks.named += (chunk.part for chunk in self.earlier)
        return [self.earlier, self.latest]

    def new_chunk(self, values: list[bytes]) -> StoredChunk:
        """Stores the values now, to replace a chunk in `earlier`."""
        [frame] = pack(_as_records(values), [0, len(values)], Compression.LZ4)
        part = self._chunks.add(frame)
        self._chunks.stored = [*self._chunks.stored, part]
        return StoredChunk(part, len(values), weight_of(values))

    def _records(self, chunk: StoredChunk) -> Records:
        return unpack(self._chunks.read(chunk.part))


def weight_of(values: list[bytes]) -> int:
    return sum(map(len, values)) + RECORD_OVERHEAD * len(values)


def _as_records(values: list[bytes]) -> Records:
    return Records(NOTHING, pa.array(values, pa.binary()), NOTHING)
