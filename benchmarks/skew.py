"""How evenly a GroupByKey's tasks share Zipf keys, with plain hashing and with the default."""

import argparse
import random
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import mean

import apache_beam as beam

from benchmarks.harness import print_table
from onyx_beam_runner.extend import Dag, Policy, annotates, properties
from onyx_ir.partitioning import EvenRanges

_PRODUCERS = 4


@annotates(properties.KEY_ASSIGNMENT)
def assign_evenly(dag: Dag) -> Dag:
    return dag.annotated(properties.KEY_ASSIGNMENT, dict.fromkeys(dag.shuffles(), EvenRanges()))


PLAIN_HASHING = Policy("plain hashing", passes=[assign_evenly])
HASHING = "benchmarks.skew:PLAIN_HASHING"


@dataclass(frozen=True)
class Shape:
    keys: int
    exponent: float
    records: int
    tasks: int
    seed: int = 0  # Names the keys, so it decides which of them collide.

    @property
    def weights(self) -> list[float]:
        return [rank**-self.exponent for rank in range(1, self.keys + 1)]

    @property
    def hottest_share(self) -> float:
        """Of what a task would get if all got the same."""
        return self.tasks / sum(self.weights)

    def pairs(self, producer: int) -> Iterator[tuple[str, bytes]]:
        rng = random.Random(producer)
        for rank in rng.choices(range(self.keys), self.weights, k=self.records // _PRODUCERS):
            yield f"{self.seed}/{rank:07}", rng.randbytes(40)


def imbalance(shape: Shape, policies: str) -> float:
    """The largest task's bytes over the mean. The task count is the runner's own choice."""
    flags = [f"--onyx_executors={shape.tasks // 2}", f"--onyx_policy={policies}"]
    pipeline = beam.Pipeline(argv=["--runner=OnyxRunner", "--onyx_progress=off", *flags])
    pairs = pipeline | beam.Create(range(_PRODUCERS)) | beam.FlatMap(shape.pairs)
    _ = pairs | "Group" >> beam.GroupByKey() | beam.MapTuple(lambda _, values: max(values))
    record = pipeline.run().record
    [stage] = [stage for stage in record.plan.stages if stage.vertices[0].name == "Group"]
    sizes = record.task_bytes[stage.id]
    if len(sizes) != shape.tasks:
        raise RuntimeError(f"The stage had {len(sizes)} tasks, not {shape.tasks}.")
    return float(max(sizes) / mean(sizes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds = range(parser.parse_args().seeds)
    rows = []
    for keys, exponent, tasks in ((2000, 0.8, 16), (50_000, 0.92, 16), (50_000, 0.82, 32)):
        shapes = [Shape(keys, exponent, 100_000, tasks, seed) for seed in seeds]
        row = [keys, exponent, tasks, shapes[0].hottest_share]
        ratios = [[imbalance(s, policy) for s in shapes] for policy in (HASHING, "", "push")]
        rows.append([*row, *(f"{min(found):.2f}-{max(found):.2f}" for found in ratios)])
    header = ["Keys", "Exponent", "Tasks", "Hottest key", "Plain hashing", "Default", "push"]
    print_table(header, rows)


if __name__ == "__main__":
    main()
