"""How executors, attempts and pieces are named."""

from collections.abc import Mapping
from typing import NamedTuple

ExecutorId = int
Routes = Mapping[int, tuple[ExecutorId, ...]]  # By pushed channel: the home of each lane.


class Address(NamedTuple):
    executor: ExecutorId
    location: str


class Attempt(NamedTuple):
    """One run of a task. Exactly one attempt of each task counts."""

    stage: int
    task: int
    number: int = 0

    def retry(self) -> "Attempt":
        return self._replace(number=self.number + 1)


class PieceId(NamedTuple):
    """The part of a block that one executor holds. A pushed block has one for each lane."""

    channel: int
    task: int
    attempt: int
    lane: int = 0
