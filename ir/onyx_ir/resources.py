"""The slots and memory that a job has."""

from collections.abc import Mapping
from dataclasses import dataclass

from onyx_ir.properties import ANYWHERE


@dataclass(frozen=True)
class Resources:
    """What a job will run on, as far as passes need to know."""

    slots: Mapping[str, int]  # By executor type.
    task_memory: int = 1 << 30
    networked: bool = False

    def slots_for(self, placement: str) -> int:
        """How many slots may run work with this placement: all, if no executor has that type."""
        if placement == ANYWHERE or placement not in self.slots:
            return sum(self.slots.values())
        return self.slots[placement]
