"""The execution properties that only Beam's passes and engine know."""

from dataclasses import dataclass
from enum import StrEnum

from cybertron_transforms.plan import ShrinkPlan
from onyx_ir.properties import Property


class SinkRole(StrEnum):
    """A step's part in a sink, apart from writing."""

    PREPARES = "prepares"  # Makes the temporary folder.
    PACKS = "packs"  # Turns a writer's input into bytes, for a checkpoint to save.
    UNPACKS = "unpacks"  # Turns those back, in another stage.
    RUNS_ALONE = "runs alone"  # Takes all its input in one task.
    GATHERS = "gathers"  # Brings the names of all written files to one task.
    LISTS = "lists"  # Passes those names on.
    CHECKS = "checks"  # Drafts the publication, in one task.
    PUBLISHES = "publishes"  # Carries out the draft, in one task.
    FINALIZES = "finalizes"  # Publishes with the sink's own code.
    CLEANS_UP = "cleans up"  # Deletes what a source has read.
    STREAMS = "streams"  # Publishes an unbounded sink's files as they come, in one task.

    @property
    def takes_all_input(self) -> bool:
        return self in (self.RUNS_ALONE, self.GATHERS, self.CHECKS, self.PUBLISHES, self.STREAMS)

    @property
    def is_final(self) -> bool:
        return self not in (self.PREPARES, self.PACKS, self.UNPACKS, self.RUNS_ALONE, self.STREAMS)


class Keeps(StrEnum):
    """What the first step of a streaming stage keeps from one epoch to the next."""

    WINDOWS = "open windows"
    STATE = "state and timers"
    SPLITS = "the rest of its splits"
    SCRIPT = "its place in a script"
    FILES = "files to publish"
    WHOLE_INPUT = "its whole input"
    WAITING = "elements that wait for a side input"


class CybertronMode(StrEnum):
    AUTO = "auto"
    ON = "on"
    OFF = "off"


@dataclass(frozen=True)
class Shrinking:
    """How Cybertron shrinks an edge's values, and what a byte saved is worth."""

    plan: ShrinkPlan
    nanoseconds_per_byte: float | None  # With None, it shrinks whether or not that pays.
    is_forwarded: bool = False  # Its values may hold what an earlier shuffle has shrunk.
    must_repeat: bool = False  # Its digests must not depend on whether values were shrunk.

    def __str__(self) -> str:
        if not self.plan.shrinks:
            return CybertronMode.OFF
        return CybertronMode.ON if self.nanoseconds_per_byte is None else CybertronMode.AUTO


# Where this is false, a step stays on Beam's own code.
COMPILATION: Property[bool] = Property("compilation", bool, "vertex")
# Where this is true, a step runs on a batch of rows at once, if its code lowers and that is faster.
COLUMNS: Property[bool] = Property("columns", bool, "vertex")
# The step's operator in words, for the user. The setting's reason says why it was chosen.
RUNS_AS: Property[str] = Property("runs as", str, "vertex", of_one_step=True)
SINK_ROLE: Property[SinkRole] = Property("sink role", SinkRole, "vertex", of_one_step=True)
# Why a checkpoint never saves the tasks of this step's stage.
UNSAVED: Property[str] = Property("unsaved", str, "vertex", of_one_step=True)
# The output on which this step names the shards that it has written into the checkpoint.
KEPT_OUTPUT: Property[str] = Property("kept output", str, "vertex", of_one_step=True)
KEEPS: Property[Keeps] = Property("keeps", Keeps, "vertex", of_one_step=True)
CYBERTRON: Property[Shrinking] = Property("cybertron", Shrinking, "edge")
