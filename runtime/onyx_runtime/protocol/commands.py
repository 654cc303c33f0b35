"""What a scheduler asks for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from onyx_runtime.errors import Failure
from onyx_runtime.protocol.blocks import Manifest, Residual
from onyx_runtime.protocol.ids import Attempt, ExecutorId, PieceId, Place, Routes
from onyx_runtime.protocol.streams import StreamCommand, Turn


@dataclass(frozen=True)
class Work:
    """What a worker needs to know of a task."""

    partitions: Sequence[int] = (0,)  # Those of the main input that it reads.
    split: bytes | None = None
    parallelism: int = 1
    live_stages: frozenset[int] = frozenset()  # A worker may tear the others down.
    records: int = 0  # In its main input, where that is known.
    shelter_bytes: int = 0  # The master keeps blocks up to this size, after repeated losses.
    traced: bool = False  # Whether to leave a trail, after repeated crashes.
    plain_channels: frozenset[int] = frozenset()  # Those of its own that have stepped back.
    legend: frozenset[bytes] = frozenset()  # What its inputs' producers said is needed to decode.
    cut: bytes | None = None  # That of its residual, which is then its last input.
    cuts: Mapping[int, bytes] = field(default_factory=dict)  # Earlier attempts', to be made again.
    may_split: bool = False  # Whether it may make further cuts.
    place: Place = ()
    turn: Turn | None = None  # Set in a streaming job.
    slot: int | None = None  # None leaves the choice to the supervisor.
    # By channel: the executor whose copy of a broadcast is read, since it is in the same site.
    relays: Mapping[int, ExecutorId] = field(default_factory=dict)
    # By position among its inputs: the executors at other sites, from which it is fetched ahead.
    distant: Mapping[int, frozenset[ExecutorId]] = field(default_factory=dict)


@dataclass(frozen=True)
class Launch:
    """Start an attempt on an executor. Only those two fields count for equality."""

    attempt: Attempt
    on: ExecutorId
    work: Work = field(default=Work(), compare=False, repr=False)
    inputs: Sequence[Manifest] = field(default=(), compare=False, repr=False)
    routes: Routes = field(default_factory=dict, compare=False, repr=False)


@dataclass(frozen=True)
class Abort:
    attempt: Attempt
    on: ExecutorId


@dataclass(frozen=True)
class Commit:
    """This attempt is now the one that counts for its task."""

    attempt: Attempt
    on: ExecutorId


@dataclass(frozen=True)
class Split:
    """Asks a running attempt to give away the work that it has not begun."""

    attempt: Attempt
    on: ExecutorId
    slots: int = field(default=1, compare=False)  # How many could share that work.


@dataclass(frozen=True)
class StageSized:
    stage: int
    task_bytes: Sequence[int]  # The shuffle input of each task.
    partitions: Sequence[Sequence[int]] = field(default=(), compare=False, repr=False)


@dataclass(frozen=True)
class ResidualTaken:
    """This residual is now the input of `task`, which is new unless it was given before."""

    stage: int
    task: int
    parent: int
    residual: Residual = field(compare=False, repr=False)


@dataclass(frozen=True)
class TaskRestored:
    """A saved result now counts for its task."""

    attempt: Attempt


@dataclass(frozen=True)
class Free:
    channel: int


@dataclass(frozen=True)
class Move:
    on: ExecutorId
    target: ExecutorId
    pieces: tuple[PieceId, ...]


@dataclass(frozen=True)
class Release:
    """Stop a draining executor, which holds nothing that is needed any more."""

    executor: ExecutorId


@dataclass(frozen=True)
class Finish:
    """The job has succeeded."""


@dataclass(frozen=True)
class Fail:
    failure: Failure


Order = Launch | Abort | Commit | Split | Free | Move | Release
Command = Order | StageSized | ResidualTaken | TaskRestored | Finish | Fail | StreamCommand
