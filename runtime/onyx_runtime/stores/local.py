"""The stores on an executor's own memory and disk."""

import os
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from onyx_ir.properties import Store
from onyx_runtime.data.spill import Extent, Scratch, SpillFile, out_of_memory
from onyx_runtime.protocol.blocks import Frame
from onyx_runtime.protocol.ids import PieceId
from onyx_runtime.stores.base import DataStore, StoreContext

_LARGEST_SEGMENT = 16 << 20
_FRAME_OVERHEAD = 100


class MergedFile:
    """Frames from any producer, laid out by partition so that a consumer reads long runs.

    Each partition fills segments of its own, which grow with it. One file serves them all, since
    a file for each would run out of descriptors.
    """

    def __init__(self, scratch: Scratch, name: str) -> None:
        self.file = SpillFile(scratch, name)
        self._unused: dict[int, Extent] = {}
        self._sizes: Counter[int] = Counter()

    def append(self, frame: Frame) -> Extent:
        partition, size = frame.partition, len(frame.data)
        offset, room = self._unused.get(partition, (0, 0))
        if room < size:
            room = max(size, min(self._sizes[partition], _LARGEST_SEGMENT))
            offset = self.file.reserve(room)
        self._unused[partition] = Extent(offset + size, room - size)
        self._sizes[partition] += size
        return self.file.write(offset, frame.data)


@dataclass
class _Shelf:
    """One channel's frames."""

    pieces: dict[PieceId, dict[int, list[bytes | Extent]]] = field(default_factory=dict)
    merged: MergedFile | None = None
    memory: int = 0


class SpillingStore(DataStore):
    """Keeps frames in memory while they fit, and the rest on disk."""

    name = Store.SPILLING

    def __init__(self, context: StoreContext) -> None:
        super().__init__(context)
        self._shelves: dict[int, _Shelf] = defaultdict(_Shelf)
        self._memory = 0
        self._lock = threading.Lock()

    def append(self, piece: PieceId, frames: Sequence[Frame]) -> None:
        with self._lock:
            shelf = self._shelves[piece.channel]
            partitions = shelf.pieces.setdefault(piece, {})
            for frame in frames:
                entry = self._keep(shelf, piece.channel, frame)
                partitions.setdefault(frame.partition, []).append(entry)

    def read(self, piece: PieceId, partitions: Sequence[int], receipt: bytes) -> Iterator[Frame]:
        shelf = self._shelves.get(piece.channel, _Shelf())
        held = shelf.pieces.get(piece, {})
        for partition in partitions:
            for entry in held.get(partition, ()):
                if isinstance(entry, bytes):
                    yield Frame(partition, entry)
                elif shelf.merged:
                    yield Frame(partition, shelf.merged.file.read(entry))

    def drop(self, channel: int) -> None:
        with self._lock:
            shelf = self._shelves.pop(channel, _Shelf())
            self._memory -= shelf.memory
        if shelf.merged:
            with suppress(FileNotFoundError):
                os.unlink(shelf.merged.file.path)

    def _keep(self, shelf: _Shelf, channel: int, frame: Frame) -> bytes | Extent:
        size = len(frame.data) + _FRAME_OVERHEAD
        if self._stays_in_memory(fits=self._memory + size <= self.context.memory):
            self._memory += size
            shelf.memory += size
            return frame.data
        shelf.merged = shelf.merged or MergedFile(self.context.scratch, f"channel-{channel}-")
        return shelf.merged.append(frame)

    def _stays_in_memory(self, fits: bool) -> bool:
        return fits


class LocalFileStore(SpillingStore):
    name = Store.DISK

    def _stays_in_memory(self, fits: bool) -> bool:
        return False


class MemoryStore(SpillingStore):
    name = Store.MEMORY

    def _stays_in_memory(self, fits: bool) -> bool:
        if not fits:
            limit = self.context.memory
            raise out_of_memory("The intermediate data", limit, "an executor has for blocks")
        return True
