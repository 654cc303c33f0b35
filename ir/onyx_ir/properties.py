"""Execution properties: the typed values on vertices and edges that steer the runtime."""

from dataclasses import dataclass, field
from enum import StrEnum
from numbers import Integral
from typing import Generic, Literal, TypeVar

from onyx_ir.errors import PlanError
from onyx_ir.needs import Needs
from onyx_ir.partitioning import KeyAssignment, Partitioner

T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True)
class Property(Generic[T_co]):
    name: str
    kind: type = field(compare=False)
    on: Literal["vertex", "edge"] = field(compare=False)
    of_one_step: bool = field(default=False, compare=False)  # Never shown as its whole stage's.

    def __str__(self) -> str:
        return self.name

    def checked(self, value: object) -> object:
        """The value as it is stored. A choice may be given as text, and a count by NumPy."""
        if issubclass(self.kind, StrEnum):
            if value not in list(self.kind):
                raise PlanError(f"{self} is one of {', '.join(self.kind)}, not {value!r}")
            return self.kind(str(value))
        if self.kind is int and isinstance(value, Integral) and not isinstance(value, bool):
            return int(value)
        if self.kind is int or not isinstance(value, self.kind):
            raise PlanError(f"{self} takes a value of type {self.kind.__name__}, not {value!r}")
        return str(value).strip().lower() if self == PLACEMENT else value


@dataclass(frozen=True)
class Setting:
    """A property's value and its origin. A later pass may not change a locked one."""

    value: object
    locked: bool
    reason: str = ""
    set_by: str = ""

    @property
    def origin(self) -> str:
        return self.set_by or "the pipeline"


class Pattern(StrEnum):
    ONE_TO_ONE = "one-to-one"
    SHUFFLE = "shuffle"
    BROADCAST = "broadcast"
    MANY_TO_ONE = "many-to-one"


class Dataflow(StrEnum):
    PULL = "pull"
    PUSH = "push"


class UsedData(StrEnum):
    DISCARD = "discard"
    KEEP = "keep"


class Compression(StrEnum):
    NONE = "none"
    LZ4 = "lz4"
    ZSTD = "zstd"


class Store(StrEnum):
    """The built-in stores. A plug-in store goes by its own name."""

    SPILLING = "spilling"
    MEMORY = "memory"
    DISK = "disk"
    REMOTE = "remote"
    MASTER = "master"


ANYWHERE = "any"
TRANSIENT = "transient"
RESERVED = "reserved"

PLACEMENT: Property[str] = Property("placement", str, "vertex")
PARALLELISM: Property[int] = Property("parallelism", int, "vertex")
STAGE: Property[int] = Property("stage", int, "vertex")
SCHEDULE_GROUP: Property[int] = Property("schedule group", int, "vertex")
# The only site that may run it.
SITE: Property[str] = Property("site", str, "vertex")
# The site that each task of its stage had best run in. Only a run-time pass sets it.
TASK_SITES: Property[tuple[str, ...]] = Property("task sites", tuple, "vertex")
# Unless its input is a shuffle, each task had best run in the site that has its input.
KEEPS_SITE: Property[bool] = Property("keeps site", bool, "vertex")
# It merges a combine's accumulators, and may as well be given some that it has merged before.
MERGES_PARTS: Property[bool] = Property("merges parts", bool, "vertex", of_one_step=True)
# Its results are merged again.
IS_PARTIAL: Property[bool] = Property("is partial", bool, "vertex", of_one_step=True)
# The memory, CPUs and GPUs that each of its tasks must have.
NEEDS: Property[Needs] = Property("needs", Needs, "vertex", of_one_step=True)
# How many tasks to aim for even when the data is small, since its elements may be expensive.
MIN_TASKS: Property[int] = Property("min tasks", int, "vertex")
# What each task of a source reads.
SPLITS: Property[tuple[bytes, ...]] = Property("splits", tuple, "vertex")
# Publishes results, so it runs last and is never rolled back.
FINAL: Property[bool] = Property("final", bool, "vertex")
# A final vertex that changes what the user sees. Once it has begun, a cancelled job lets it finish.
MUST_FINISH: Property[bool] = Property("must finish", bool, "vertex")
# Its stage's output goes to the master while there is room, since it should not be rebuilt.
SHELTERED: Property[bool] = Property("sheltered", bool, "vertex", of_one_step=True)
# It takes the records that a checkpoint cannot save. A task that gives it any is never reused, so
# neither its code nor its side inputs matter to one that is.
STANDBY: Property[bool] = Property("standby", bool, "vertex", of_one_step=True)
SPECULATION: Property[bool] = Property("speculation", bool, "vertex")
# Where this is false, no running task of its stage gives work away to new tasks.
SPLITTING: Property[bool] = Property("splitting", bool, "vertex", of_one_step=True)
# It depends on a source that may never end. Its tasks stay in their workers, and take turns.
STREAMING: Property[bool] = Property("streaming", bool, "vertex")
# It keeps records from one epoch to the next, under this label. So it begins a stage.
STATE_LABEL: Property[str] = Property("state label", str, "vertex", of_one_step=True)
# It plays a test's script. For each event, the processing time after it, in microseconds.
CUES: Property[tuple[int, ...]] = Property("cues", tuple, "vertex", of_one_step=True)

PATTERN: Property[Pattern] = Property("pattern", Pattern, "edge")
DATA_STORE: Property[str] = Property("data store", str, "edge")
PARTITIONER: Property[Partitioner] = Property("partitioner", Partitioner, "edge")
PARTITIONS: Property[int] = Property("partitions", int, "edge")
KEY_ASSIGNMENT: Property[KeyAssignment] = Property("key assignment", KeyAssignment, "edge")
DATAFLOW: Property[Dataflow] = Property("dataflow", Dataflow, "edge")
USED_DATA: Property[UsedData] = Property("used data", UsedData, "edge")
CACHING: Property[bool] = Property("caching", bool, "edge")
COMPRESSION: Property[Compression] = Property("compression", Compression, "edge")
# Each task of this shuffle may read only what one site made, even if that parts a key's records.
WITHIN_SITES: Property[bool] = Property("within sites", bool, "edge")
# One executor of each site fetches this broadcast, and its neighbours read that copy.
RELAYED: Property[bool] = Property("relayed", bool, "edge")
# A task fetches this shuffle from all other sites at once, however far it has read.
FETCHED_AHEAD: Property[bool] = Property("fetched ahead", bool, "edge")
# The slowest link that it may cross between sites, in kbit/s.
LINK_KBIT: Property[int] = Property("link kbit/s", int, "edge")
# It is part of a side input that goes on changing.
IS_STREAM: Property[bool] = Property("is a stream", bool, "edge")
