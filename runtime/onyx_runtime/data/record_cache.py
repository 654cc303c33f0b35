"""Keeping few of a large group's records in memory, with no change to any of them lost."""

import threading
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

from xxhash import xxh3_128_digest

from onyx_runtime.data.groups import BATCH_BYTES, Chunk, Decode
from onyx_runtime.data.pool import MemoryPool
from onyx_runtime.data.sizes import size_of_items
from onyx_runtime.data.snapshots import Snapshot, are_immutable, held_elsewhere, take_snapshot
from onyx_runtime.data.spill import Extent, Scratch, SpillFile

_RECENT_BYTES = 4 * BATCH_BYTES


class CachedChunk(ABC):
    """Where one chunk's records are now: in memory, in a snapshot, or still as they arrived."""

    def __init__(self) -> None:
        self.weight = 0
        self.is_immutable = False
        self.records: list[Any] | None = None
        self.saved: Extent | bytes | None = None  # Bytes where the policy forbids the disk.
        self.place_on_disk = Extent(0, 0)  # Written over, since a chunk may change many times.
        self.digest = b""  # Of a snapshot of the records as they are stored.
        self.kept: list[Any] = []  # What stayed in memory when the rest left.
        self.places: list[int] = []  # If the records are immutable, the rows of those kept.

    @abstractmethod
    def decoded(self) -> list[Any]:
        """The records as they arrived, as new objects."""

    def give_up(self, records: list[Any]) -> bool:
        """True if it has its own place for the records, so that they need no snapshot."""
        return False


class GroupChunk(CachedChunk):
    def __init__(self, source: Chunk, decode: Decode) -> None:
        super().__init__()
        self._source, self._decode = source, decode

    def decoded(self) -> list[Any]:
        encoded = self._source.load()
        records = self._decode(encoded)
        if not self.weight:
            self.weight = int(encoded.weights().sum())
            self.is_immutable = are_immutable(records)
            if not self.is_immutable:
                self.digest = xxh3_128_digest(take_snapshot(records, None).data)
        return records


class RecordCache:
    """Gives the same objects for a chunk every time, as far as user code can tell.

    A chunk that has not been read for a while leaves memory. If it was changed, it is written to
    disk first. Whatever user code still refers to stays, and is put back when the chunk returns.
    """

    def __init__(self, scratch: Scratch, pool: MemoryPool | None = None) -> None:
        """One that lasts from task to task, beside any number of others, draws from a `pool`."""
        self._scratch = scratch
        self._claim = pool.claim(self._give_back, is_lasting=True) if pool else None
        self._recent: dict[CachedChunk, None] = {}  # Oldest first.
        self._recent_bytes = 0
        self._in_use: dict[CachedChunk, int] = {}  # Older ones, and how many objects each keeps.
        self._objects_in_use = self._next_sweep = 0
        self._lock = threading.RLock()

    def records(self, chunk: CachedChunk) -> list[Any]:
        with self._lock:
            if chunk in self._recent:
                del self._recent[chunk]
            else:
                self._objects_in_use -= self._in_use.pop(chunk, 0)  # So that no sweep takes it.
                self._make_room(_RECENT_BYTES)
                self._load(chunk)
                self._claim_room_for(chunk)
                self._recent_bytes += chunk.weight
            self._recent[chunk] = None
            assert chunk.records is not None
            return chunk.records

    @cached_property
    def _file(self) -> SpillFile:
        return SpillFile(self._scratch)

    def _claim_room_for(self, chunk: CachedChunk) -> None:
        if claim := self._claim:
            size = max(size_of_items(chunk.records or ()), chunk.weight)
            # The recent chunks are taken to have grown as much in decoding as this one.
            if not claim.grow_to(size + size * self._recent_bytes // chunk.weight):
                self._make_room(chunk.weight)  # Two loops may be reading it in turn.
                claim.held = 2 * size

    def _give_back(self) -> None:
        assert self._claim is not None
        with self._lock:
            self._make_room(0)
            self._claim.held = 0

    def _make_room(self, limit: int) -> None:
        while self._recent_bytes > limit:
            oldest = next(iter(self._recent))
            del self._recent[oldest]
            self._recent_bytes -= oldest.weight
            self._unload(oldest)
        if self._objects_in_use > self._next_sweep:
            self._sweep()

    def _sweep(self) -> None:
        """Unloads what user code has let go of. It runs each time that what is kept has doubled."""
        for chunk in list(self._in_use):
            if chunk.records is not None or 2 * len(held_elsewhere(chunk.kept)) < len(chunk.kept):
                self._objects_in_use -= self._in_use.pop(chunk)
                self._load(chunk)
                self._unload(chunk)
        self._next_sweep = 2 * self._objects_in_use

    def _load(self, chunk: CachedChunk) -> None:
        if chunk.records is not None:
            return
        if chunk.saved:
            data = chunk.saved if isinstance(chunk.saved, bytes) else self._file.read(chunk.saved)
            chunk.records = Snapshot(data, chunk.kept).restore()
        else:
            chunk.records = chunk.decoded()
            for place, record in zip(chunk.places, chunk.kept, strict=True):
                chunk.records[place] = record
        chunk.kept, chunk.places = [], []

    def _unload(self, chunk: CachedChunk) -> None:
        is_being_read = bool(held_elsewhere([chunk.records], other_holders=1))
        records = chunk.records
        assert records is not None
        if not is_being_read and chunk.give_up(records):
            chunk.records = chunk.saved = None
            return
        held = held_elsewhere(records)
        if not is_being_read and 2 * len(held) <= len(records):
            if not chunk.is_immutable:
                self._save(chunk, take_snapshot(records, held))
            elif held:
                ids = set(map(id, held))
                chunk.places = [row for row, record in enumerate(records) if id(record) in ids]
                chunk.kept = [records[row] for row in chunk.places]
            chunk.records = None
        if count := len(chunk.records or chunk.kept):
            self._in_use[chunk] = count
            self._objects_in_use += count

    def _save(self, chunk: CachedChunk, snapshot: Snapshot) -> None:
        digest = xxh3_128_digest(snapshot.data)
        if digest != chunk.digest or (snapshot.kept and not chunk.saved):
            chunk.saved, chunk.digest = self._write(chunk, snapshot.data), digest
        chunk.kept = snapshot.kept

    def _write(self, chunk: CachedChunk, data: bytes) -> Extent | bytes:
        if self._scratch.memory_only:
            return data
        if len(data) > chunk.place_on_disk.size:
            chunk.place_on_disk = Extent(self._file.reserve(2 * len(data)), 2 * len(data))
        return self._file.write(chunk.place_on_disk.offset, data)
