"""A run-time pass with a metric of its own: tasks are sized by the work ahead, not by bytes.

It serves each shuffle with "ByCost" in its name, whose records are (key, seconds of work).

--onyx_policy=examples.extensions.size_by_cost:POLICY
"""

import math
from dataclasses import replace

from onyx_beam_runner.extend import (
    Collector,
    Dag,
    Policy,
    Stage,
    Statistics,
    adapts,
    properties,
    reshapes,
    with_collector,
)

SECONDS_PER_TASK = 60


def _add_cost(total: float, record: tuple[object, float]) -> float:
    return total + record[1]


COST = Collector("cost", start=float, add=_add_cost)


@reshapes()
def collect_costs(dag: Dag) -> Dag:
    for edge in dag.shuffles():
        if "ByCost" in dag.vertex(edge.dst).name:
            dag = with_collector(dag, edge, COST)
    return dag


@adapts(properties.PARALLELISM)
def size_by_cost(stage: Stage, statistics: Statistics) -> Stage:
    if COST.metric not in statistics.collected:
        return stage
    wanted = math.ceil(sum(statistics.collected[COST.metric]) / SECONDS_PER_TASK)
    filled_partitions = sum(map(bool, statistics.records))
    return replace(stage, parallelism=max(stage.parallelism, min(wanted, filled_partitions)))


POLICY = Policy("size by cost", "A task for each minute of work.", [collect_costs], [size_by_cost])
