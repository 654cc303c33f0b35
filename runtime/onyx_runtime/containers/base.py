"""The master's view of a cluster manager."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onyx_ir.properties import RESERVED
from onyx_runtime.protocol.ids import ExecutorId
from onyx_runtime.transport.base import Address, Credentials


@dataclass(frozen=True)
class ExecutorSpec:
    memory: int  # Its budget for intermediate data, in bytes.
    slots: int = 1
    type: str = RESERVED
    poison_seconds: float | None = None  # To rehearse evictions, kill it about this often.

    @property
    def store_memory(self) -> int:
        return self.memory // 2

    @property
    def task_memory(self) -> int:
        return (self.memory - self.store_memory) // self.slots


@dataclass(frozen=True)
class Boot:
    """What an executor needs before it can answer the master."""

    executor: ExecutorId
    spec: ExecutorSpec
    credentials: Credentials
    plugins: bytes  # Pickled, since they may be importable only once `sys.path` is set.


@dataclass(frozen=True)
class ContainerReady:
    address: Address


@dataclass(frozen=True)
class ContainerDraining:
    executor: ExecutorId


@dataclass(frozen=True)
class ContainerExited:
    executor: ExecutorId
    cause: str  # Completes "its executor ...".
    evicted: bool = False
    replace: bool = True


@dataclass(frozen=True)
class ContainerOffered:
    """There is room for one more executor than the job began with."""

    spec: ExecutorSpec


@dataclass(frozen=True)
class ContainerFailed:
    """A fault that a replacement would meet too."""

    reason: str


ContainerEvent = (
    ContainerReady | ContainerDraining | ContainerExited | ContainerOffered | ContainerFailed
)
Notify = Callable[[ContainerEvent], None]


class ContainerManager(ABC):
    """Serves one job. No method but `close` may block."""

    specs: Sequence[ExecutorSpec]  # The executors that the job starts with.
    networked = False

    def credentials(self) -> Credentials:
        return Credentials()

    @abstractmethod
    def start(self, boot: Boot, notify: Notify) -> None:
        """Every container that is started must lead to a `ContainerExited`, however it ends."""

    @abstractmethod
    def kill(self, executor: ExecutorId) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Ends every container, and returns when their processes and files are gone."""
