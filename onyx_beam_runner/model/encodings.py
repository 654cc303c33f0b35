"""What the records of an edge are. The id refers to the pipeline's components."""

from dataclasses import dataclass
from enum import Enum, auto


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
    consumption: Consumption
