"""What a scheduler asks for."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from onyx_runtime.errors import Failure
from onyx_runtime.protocol.blocks import Manifest
from onyx_runtime.protocol.ids import Attempt, ExecutorId, PieceId, Routes


@dataclass(frozen=True)
class Work:
    """What a worker needs to know of a task."""

    partitions: Sequence[int] = (0,)  # Of the main input.
    split: bytes | None = None
    parallelism: int = 1
    live_stages: frozenset[int] = frozenset()  # A worker may tear the others down.
    records: int = 0  # In those partitions, if they are a shuffle's.
    shelter_bytes: int = 0  # Its output keeps getting lost: the master takes blocks this large.
    traced: bool = False  # It keeps crashing: leave word of the step that is running.


@dataclass(frozen=True)
class Launch:
    """Two launches are equal if they put the same attempt on the same executor."""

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
class StageSized:
    stage: int
    task_bytes: Sequence[int]  # The shuffle input of each task.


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
    """A draining executor holds nothing that is needed any more."""

    executor: ExecutorId


@dataclass(frozen=True)
class Finish:
    pass


@dataclass(frozen=True)
class Fail:
    failure: Failure


Command = Launch | Abort | Commit | StageSized | Free | Move | Release | Finish | Fail
