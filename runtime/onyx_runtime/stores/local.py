"""The stores on an executor's own memory and disk."""

import os
import threading
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from onyx_ir.properties import Store
from onyx_runtime.blocks import Frame
from onyx_runtime.data.spill import Extent, SpillFile
from onyx_runtime.errors import StorageFullError
from onyx_runtime.ids import PieceId
from onyx_runtime.stores.base import DataStore, StoreContext


@dataclass
class _Shelf:
    """A channel's frames. Those on disk share one file, whichever producer sent them."""

    pieces: dict[PieceId, dict[int, list[bytes | Extent]]] = field(default_factory=dict)
    file: SpillFile | None = None
    memory: int = 0


class _LocalStore(DataStore):
    def __init__(self, context: StoreContext) -> None:
        super().__init__(context)
        self._shelves: dict[int, _Shelf] = defaultdict(_Shelf)
        self._memory = 0
        self._lock = threading.Lock()

    @abstractmethod
    def _stays_in_memory(self, fits: bool) -> bool: ...

    def append(self, piece: PieceId, frames: Sequence[Frame]) -> None:
        with self._lock:
            shelf = self._shelves[piece.channel]
            partitions = shelf.pieces.setdefault(piece, {})
            for partition, data in frames:
                partitions.setdefault(partition, []).append(self._keep(shelf, piece.channel, data))

    def read(self, piece: PieceId, partitions: Sequence[int], receipt: bytes) -> Iterator[Frame]:
        shelf = self._shelves.get(piece.channel, _Shelf())
        held = shelf.pieces.get(piece, {})
        for partition in partitions:
            for entry in held.get(partition, ()):
                if isinstance(entry, bytes):
                    yield Frame(partition, entry)
                elif shelf.file:
                    yield Frame(partition, shelf.file.read(entry))

    def drop(self, channel: int) -> None:
        with self._lock:
            shelf = self._shelves.pop(channel, _Shelf())
            self._memory -= shelf.memory
        if shelf.file:
            with suppress(FileNotFoundError):
                os.unlink(shelf.file.path)

    def _keep(self, shelf: _Shelf, channel: int, data: bytes) -> bytes | Extent:
        if self._stays_in_memory(fits=self._memory + len(data) <= self.context.memory):
            self._memory += len(data)
            shelf.memory += len(data)
            return data
        shelf.file = shelf.file or SpillFile(self.context.scratch, f"channel-{channel}-")
        return shelf.file.append(data)


class SpillingStore(_LocalStore):
    name = Store.SPILLING

    def _stays_in_memory(self, fits: bool) -> bool:
        return fits


class LocalFileStore(_LocalStore):
    name = Store.DISK

    def _stays_in_memory(self, fits: bool) -> bool:
        return False


class MemoryStore(_LocalStore):
    name = Store.MEMORY

    def _stays_in_memory(self, fits: bool) -> bool:
        if not fits:
            raise StorageFullError(
                f"The intermediate data does not fit in the {self.context.memory / 2**20:.3g} MiB "
                "of memory that an executor has for blocks. Raise --onyx_memory, or take `memory` "
                "out of --onyx_policy so that blocks can spill to disk."
            )
        return True
