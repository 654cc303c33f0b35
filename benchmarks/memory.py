"""Time and peak memory, over all processes, as data outgrows `--onyx_memory=128M`."""

import argparse
import random
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.testing.util import assert_that, equal_to

from benchmarks.harness import print_table, timed_run

FLAGS = ["--runner=OnyxRunner", "--onyx_executors=2", "--onyx_memory=128M", "--onyx_cybertron=off"]
_PRODUCERS = 10


def _pairs(seed: int, count: int, size: int, keys: int, hot: bool) -> Iterator[tuple[int, bytes]]:
    """If `hot`, every other value goes under one key."""
    rng = random.Random(seed)
    for number in range(seed * count, (seed + 1) * count):
        yield (-1 if hot and number % 2 else number // 2 % keys), rng.randbytes(size)


def _source(pipeline: Any, total: int, size: int, keys: int, hot: bool, name: str = "") -> Any:
    count = total // size // _PRODUCERS
    seeds = pipeline | f"Seeds{name}" >> beam.Create(range(_PRODUCERS))
    return seeds | f"Pairs{name}" >> beam.FlatMap(_pairs, count, size, keys, hot)


def _read_twice(values: Iterable[bytes]) -> int:
    if sum(map(zlib.crc32, values)) != sum(map(zlib.crc32, values)):
        raise ValueError("The values changed between readings.")
    return sum(map(len, values))


def _grouping(size: int, keys: int, hot: bool) -> Callable[[Any, int], Any]:
    def build(pipeline: Any, total: int) -> Any:
        groups = _source(pipeline, total, size, keys, hot) | beam.GroupByKey()
        return groups | beam.MapTuple(lambda _, values: _read_twice(values))

    return build


def _side_input(pipeline: Any, total: int) -> Any:
    side = beam.pvalue.AsIter(_source(pipeline, total, 1000, 1, False) | beam.Values())
    return pipeline | beam.Impulse() | beam.Map(lambda _, values: _read_twice(values), side)


def _growing_accumulators(pipeline: Any, total: int) -> Any:
    pairs = _source(pipeline, total, 1000, 10_000, False)
    lists = pairs | beam.CombinePerKey(beam.combiners.ToListCombineFn())
    return lists | beam.MapTuple(lambda _, values: _read_twice(values))


def _join(pipeline: Any, total: int) -> Any:
    sides = [_source(pipeline, total // 2, 1000, 10_000, False, name) for name in "AB"]
    joined = sides | beam.CoGroupByKey()
    return joined | beam.MapTuple(lambda _, both: sum(map(_read_twice, both)))


def _reshuffle(pipeline: Any, total: int) -> Any:
    pairs = _source(pipeline, total, 1000, 1, False) | beam.Reshuffle()
    return pairs | beam.MapTuple(lambda _, value: _read_twice([value]))


# Each builds the sizes of the values that it read, and has its two totals in megabytes.
JOBS: dict[str, tuple[Callable[[Any, int], Any], tuple[int, ...]]] = {
    "hot-key": (_grouping(1000, 10_000, hot=True), (300, 1000, 3000)),
    "huge-values": (_grouping(10_000_000, 10, hot=True), (300, 1500)),
    "tiny-values": (_grouping(4, 10_000, hot=True), (20, 80)),
    "many-keys": (_grouping(20, 10**9, hot=False), (40, 160)),
    "side-input": (_side_input, (300, 1500)),
    "accumulators": (_growing_accumulators, (300, 1500)),
    "join": (_join, (300, 1500)),
    "reshuffle": (_reshuffle, (300, 1500)),
}


def run_job(name: str, megabytes: int, flags: list[str]) -> None:
    with beam.Pipeline(argv=[*FLAGS, *flags]) as pipeline:
        sizes = JOBS[name][0](pipeline, megabytes * 10**6)
        assert_that(sizes | "Total" >> beam.CombineGlobally(sum), equal_to([megabytes * 10**6]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--megabytes", type=int, nargs="+", help="In place of each job's own.")
    parser.add_argument("--once", action="store_true", help="Run one job here, unmeasured.")
    chosen, flags = parser.parse_known_args()
    if chosen.once:
        run_job(chosen.jobs[0], chosen.megabytes[0], flags)
        return
    rows = []
    for name in chosen.jobs:
        for size in chosen.megabytes or JOBS[name][1]:
            command = ["-m", "benchmarks.memory", "--once", "--jobs", name, "--megabytes", size]
            seconds, peak, _ = timed_run([sys.executable, *command, *flags], memory=True)
            rows.append([name, size, seconds, peak // 10**6])
    print_table(["Job", "Values (MB)", "Seconds", "Peak PSS (MB)"], rows)


if __name__ == "__main__":
    main()
