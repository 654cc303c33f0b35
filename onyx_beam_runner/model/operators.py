"""What a vertex computes and how an edge is encoded. Ids refer to the pipeline's components."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from uuid import uuid4

from apache_beam.io.iobase import BoundedSource
from apache_beam.portability.api import beam_runner_api_pb2 as proto


@dataclass(frozen=True)
class Impulse:
    pass


@dataclass(frozen=True)
class Nothing:
    """The source of an empty collection."""


@dataclass(frozen=True)
class Read:
    output: str
    source: BoundedSource | None  # Dropped once it is split: each task gets its own part.
    split_metrics: tuple[bytes, ...] = ()
    size: int = 0  # In bytes, as the source estimates it.


@dataclass(frozen=True)
class Regroup:
    """A GroupByKey or Reshuffle. Its input edges do the work."""


class DoPhase(Enum):
    PROCESS = auto()
    PAIR_WITH_RESTRICTION = auto()
    SPLIT_RESTRICTION = auto()
    PROCESS_RESTRICTION = auto()


@dataclass(frozen=True)
class ParDo:
    payload: bytes = field(repr=False)
    phase: DoPhase
    input: str
    outputs: Mapping[str, str]  # By tag, with `MAIN` for the untagged one.
    prepares_sink: bool = False
    # The same in each attempt, and in no other job.
    token: str = field(default_factory=lambda: uuid4().hex, compare=False, repr=False)

    def parsed(self) -> proto.ParDoPayload:
        return proto.ParDoPayload.FromString(self.payload)


@dataclass(frozen=True)
class AssignWindows:
    payload: bytes = field(repr=False)


class CombinePhase(Enum):
    PRECOMBINE = auto()
    MERGE = auto()
    EXTRACT = auto()


@dataclass(frozen=True)
class Combine:
    payload: bytes = field(repr=False)
    phase: CombinePhase
    input: str


class Consumption(Enum):
    """What the consumer of an edge does with its records."""

    ELEMENTS = auto()
    GROUPS = auto()
    BY_KEY = auto()  # Elements, each key's together: for state and timers.
    ITERABLE_VIEW = auto()
    MULTIMAP_VIEW = auto()


@dataclass(frozen=True)
class Encoding:
    pcollection: str
    form: Consumption
