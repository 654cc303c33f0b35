"""What the parts of a streaming job say to each other.

Such a job moves in *epochs*. Each task of a streaming stage is a *lane*, which stays in one worker
and takes a *turn* in each epoch that concerns it. Times are microseconds since 1970.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

EARLIEST, LATEST = -(1 << 63), (1 << 63) - 1
NO_EPOCH = -1


@dataclass(frozen=True)
class Advance:
    """Take in this epoch's records, then move time on."""

    epoch: int
    clock: int  # Processing time.
    before: int  # The main input's watermark before these records, by which they may be late.
    watermark: int  # And after them.
    passed: int = EARLIEST  # The stage's output watermark, behind which no lane holds anything.
    sides: Mapping[int, int] = field(default_factory=dict)  # Watermarks, by the input's position.
    ahead: Mapping[int, int] = field(default_factory=dict)  # By output: its reader's `before`.
    filled: frozenset[int] = frozenset()  # The positions of the inputs that have records.
    durable: int = NO_EPOCH  # The latest epoch that can no longer be rolled back.
    budget: int = 0  # How many records each split of a source may emit.
    cues: range = range(0)  # The events of a script to play. Those before them have been played.
    drains: bool = False


@dataclass(frozen=True)
class Save:
    """Give the next part of what has changed since the last checkpoint."""


@dataclass(frozen=True)
class Restore:
    """Take in one part of a checkpoint."""

    part: "bytes | Callable[[], bytes]"  # The master reads it as it sends the turn.
    is_own: bool  # Otherwise it was saved with another number of lanes, and must be sifted.


@dataclass(frozen=True)
class Settle:
    """Run the finalizers of the epochs up to this one."""

    durable: int


Action = Advance | Save | Restore | Settle


@dataclass(frozen=True)
class Turn:
    generation: int  # It grows with each rollback. A worker forgets the lanes of earlier ones.
    is_first: bool  # Of this lane in this generation. After that, its worker must still have it.
    action: Action


@dataclass(frozen=True)
class LaneStatus:
    """The reply to `Advance`: what the lane holds back, and what it waits for."""

    hold: int = LATEST  # The stage's output watermark must not pass this.
    holder: str = ""  # What holds it, in words.
    wake_watermark: int | None = None
    wake_clock: int | None = None
    awaits_sides: bool = False
    awaits_checkpoint: bool = False
    resumes_in: float | None = None  # Seconds until a split of its source wants to go on.
    emitted: int = 0  # The most records from one split.
    late: int = 0  # Records that it dropped.
    has_changed: bool = False  # Since its last `Save`.
    has_finalizers: bool = False


@dataclass(frozen=True)
class SavedPart:
    """The reply to `Save`."""

    data: "bytes | Callable[[], bytes]"  # The master stores it, and puts its reader here.
    starts_anew: bool  # The lane's earlier parts are no longer needed.
    has_more: bool
    is_empty: bool  # The lane has no state at all.


Reply = LaneStatus | SavedPart | None


@dataclass(frozen=True)
class SavedLane:
    parts: tuple[Callable[[], bytes], ...] = ()
    is_empty: bool = True


@dataclass(frozen=True)
class SavedStream:
    """One stage at a checkpoint."""

    watermark: int
    output_watermark: int
    lanes: Sequence[SavedLane]


@dataclass(frozen=True)
class JobSnapshot:
    """All of a job at the end of one epoch."""

    epoch: int = NO_EPOCH
    cue: int = 0
    stages: Mapping[int, SavedStream] = field(default_factory=dict)
    # The bounded inputs that mended code has added, as stage and channel.
    owed: frozenset[tuple[int, int]] = frozenset()


# Events.


@dataclass(frozen=True)
class Clock:
    micros: int


@dataclass(frozen=True)
class SnapshotKept:
    epoch: int


@dataclass(frozen=True)
class DrainAsked:
    """End the sources, fire every window, and finish."""


@dataclass(frozen=True)
class HaltAsked:
    """Stop at a checkpoint."""


StreamEvent = Clock | SnapshotKept | DrainAsked | HaltAsked


# Commands.


@dataclass(frozen=True)
class KeepSnapshot:
    snapshot: JobSnapshot


@dataclass(frozen=True)
class RolledBack:
    """All since the last `KeepSnapshot` no longer counts."""

    generation: int
    cause: str = ""  # Empty if nothing was lost, and the lanes only move.


@dataclass(frozen=True)
class EpochEnded:
    watermarks: Mapping[int, int]  # Of each streaming stage's output.
    holder: str  # What holds the earliest of them.


@dataclass(frozen=True)
class Halt:
    """The job has stopped at a checkpoint."""


StreamCommand = KeepSnapshot | RolledBack | EpochEnded | Halt
