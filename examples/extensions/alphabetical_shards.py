"""A range partitioner and its key assignment: each output shard holds one span of the alphabet.

--onyx_policy=examples.extensions.alphabetical_shards:POLICY
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_lowercase

from onyx_beam_runner.extend import (
    Dag,
    KeyAssignment,
    Keys,
    Partitioner,
    Policy,
    annotates,
    properties,
)


@dataclass(frozen=True)
class RangePartitioner(Partitioner):
    """Each bound starts a partition. Keys that are not text go in the first."""

    bounds: Sequence[str]

    def partition(self, keys: Keys, partitions: int) -> list[int]:
        return [
            bisect_right(self.bounds, key.lower()) if isinstance(key, str) else 0
            for key in keys.decoded()
        ]


@dataclass(frozen=True)
class InOrder(KeyAssignment):
    """Earlier tasks get earlier partitions, which the default's balancing would not keep."""

    def assign(self, partitions: range, tasks: int) -> list[range]:
        size = len(partitions)
        return [partitions[size * n // tasks : size * (n + 1) // tasks] for n in range(tasks)]


@annotates(properties.PARTITIONER, properties.PARTITIONS, properties.KEY_ASSIGNMENT)
def partition_by_initial(dag: Dag) -> Dag:
    edges = [edge for edge in dag.shuffles() if edge.keyed]
    by_initial = RangePartitioner(ascii_lowercase[1:])
    return (
        dag.annotated(properties.PARTITIONER, dict.fromkeys(edges, by_initial))
        .annotated(properties.PARTITIONS, dict.fromkeys(edges, len(ascii_lowercase)))
        .annotated(properties.KEY_ASSIGNMENT, dict.fromkeys(edges, InOrder()))
    )


POLICY = Policy("alphabetical", "Shard text keys by their initial.", [partition_by_initial])
