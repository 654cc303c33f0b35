"""What the master and an executor say to each other, apart from commands and events."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from onyx_runtime.protocol.blocks import Manifest, ManifestId
from onyx_runtime.protocol.commands import Work
from onyx_runtime.protocol.events import TaskEnded
from onyx_runtime.protocol.ids import Address, Attempt, ExecutorId, Routes


class ChannelSetup(NamedTuple):
    store: str
    is_shuffle: bool
    partitions: int
    caching: bool


@dataclass(frozen=True)
class JobSetup:
    channels: Sequence[ChannelSetup]
    remote_dir: str | None
    for_workers: bytes  # A pickled `Program`, which the supervisor never opens.
    console: bytes  # Pickled `ConsoleSettings`, likewise.
    checkpoint_dir: str | None = None
    saved_stages: frozenset[int] = frozenset()  # Their tasks' blocks are copied there.
    has_sites: bool = False  # Then transfers are counted, and control messages compressed.


@dataclass(frozen=True)
class RunTask:
    attempt: Attempt
    work: Work
    inputs: Sequence[ManifestId]  # Each `Manifest` is sent once, before the first task to use it.
    routes: Routes
    passing: Sequence[Manifest] = ()  # Those that serve only this task come with it.


@dataclass(frozen=True)
class NewPeers:
    peers: Sequence[Address]


@dataclass(frozen=True)
class PeerGone:
    address: Address


@dataclass(frozen=True)
class Stop:
    """Tear down and answer `Stopped`."""


@dataclass(frozen=True)
class WorkLost:
    """A worker has ended without doing work that a step had handed on. The job fails."""

    reason: str


@dataclass(frozen=True)
class Stopped:
    """The executor has torn down. The master's link also delivers this if the stream ends."""


class StepWork(NamedTuple):
    records: int  # Taken in; for a source, read.
    seconds: float  # Sampled.


class Traffic(NamedTuple):
    records: int
    bytes: int
    wire_bytes: int


@dataclass(frozen=True)
class TaskReport:
    steps: Mapping[int, StepWork] = field(default_factory=dict)  # By vertex.
    fraction: float | None = None  # Of its input, where the engine can tell.
    traffic: Mapping[int, Traffic] = field(default_factory=dict)  # By channel written.
    spilled_bytes: int = 0
    cpu_seconds: float = 0.0  # Of the worker and its children, once it has finished.
    queued_seconds: float = 0.0  # Spent waiting for a free core.
    awaits_commit: bool = False
    engine: Any = None  # The engine's own results, such as user metrics.


@dataclass(frozen=True)
class Progress:
    attempt: Attempt
    report: TaskReport


@dataclass(frozen=True)
class Ended:
    event: TaskEnded
    report: TaskReport
    stores_spilled_bytes: int  # By this executor's stores, since it started.


@dataclass(frozen=True)
class Transferred:
    """What an executor has fetched from each peer, or put there, since its last such message."""

    bytes: Mapping[ExecutorId, int]


class Printed(NamedTuple):
    stream: str  # "stdout" or "stderr".
    data: bytes


@dataclass(frozen=True)
class ConsoleOutput:
    """What a worker has written since the last such message, in order."""

    worker: int
    items: Sequence[Printed | bytes]  # Bytes are a pickled note, such as a log record.


@dataclass(frozen=True)
class InputRead:
    """The answer to a worker's read of `sys.stdin`."""

    worker: int
    pickled: bytes
