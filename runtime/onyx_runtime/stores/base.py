"""The interface that every data store implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from onyx_runtime.data.spill import Scratch
from onyx_runtime.protocol.blocks import Frame
from onyx_runtime.protocol.ids import PieceId


@dataclass(frozen=True)
class StoreContext:
    scratch: Scratch  # This executor's private folder, removed when it ends.
    memory: int  # Bytes that the store may hold in memory.
    remote_dir: str | None  # The job's own folder for shared stores.


class DataStore(ABC):
    """Keeps frames for one executor, which calls it from several threads.

    The executor checks the number and checksum of the frames that it gets back.
    """

    name: ClassVar[str]  # The value of the data store property that selects it.
    shared: ClassVar[bool] = False  # Any executor can read what another has sealed.

    def __init__(self, context: StoreContext) -> None:
        self.context = context

    @abstractmethod
    def append(self, piece: PieceId, frames: Sequence[Frame]) -> None:
        """Adds frames to a piece. Raises `StorageFullError` if there is no room."""

    def seal(self, piece: PieceId) -> bytes:
        """Ends a piece after its last append. A shared store gets this receipt in `read`."""
        return b""

    @abstractmethod
    def read(self, piece: PieceId, partitions: Sequence[int], receipt: bytes) -> Iterable[Frame]:
        """The frames of each partition in turn, in the order they were appended."""

    @abstractmethod
    def drop(self, channel: int) -> None:
        """Forgets every piece of a channel."""
