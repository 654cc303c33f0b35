"""Where Cybertron's saving comes from, and what it costs.

    python -m benchmarks.cybertron.savings [--records N] [--suite everyday]

Sizes are encoded keys and values, as a percentage of what Beam's coders give.
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any
from unittest import mock

import apache_beam as beam
import pyarrow
from apache_beam.metrics import Metrics
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from benchmarks.cybertron.suites import SUITES
from benchmarks.cybertron.workload import Workload
from benchmarks.harness import print_table
from cybertron_transforms import Codec, GroupAndConsume, Techniques
from cybertron_transforms.techniques import ALL_TECHNIQUES, STATIC_PRUNING
from cybertron_transforms.wire.packing import Packer

FILLING_ONLY = Techniques(deletion=False)
STAGES = {
    "static pruning": STATIC_PRUNING,
    "+ conditional": Techniques(text=False),
    "+ filling": Techniques(deletion=False, constants=False),
    "+ constants": FILLING_ONLY,
    "+ deletion": ALL_TECHNIQUES,
}
COMPRESSION = "zstd"
REPEATS = 5


class Job:
    def __init__(self, workload: Workload, count: int) -> None:
        self.workload = workload
        self.pairs = list(workload.records(count, 0))
        self.values = [value for _, value in self.pairs]
        self._sample = beam.Pipeline(FnApiRunner()) | beam.Create(self.pairs[:100])
        key_coder = beam.coders.registry.get_coder(self._sample.element_type).key_coder()
        self.keys = [key_coder.encode(key) for key, _ in self.pairs]
        self.whole = list(map(self.codec(ALL_TECHNIQUES).encode_whole, self.values))

    def codec(self, techniques: Techniques) -> Codec:
        pairs = beam.Pipeline(FnApiRunner()) | beam.Create(self.pairs[:100])
        transform = GroupAndConsume(self.workload.consumer(), techniques)
        _ = pairs | transform
        assert transform.plan is not None
        return Codec(transform.plan, transform.coder)

    def encoded(self, techniques: Techniques) -> list[bytes]:
        return list(map(self.codec(techniques).encode, self.values))

    def share(self, values: Iterable[bytes], compressed: bool = False) -> float:
        """Keys and values are compressed as separate columns, as the runner's frames are."""
        columns = [b"".join(self.keys), b"".join(values)]
        if compressed:
            columns = [pyarrow.compress(column, COMPRESSION) for column in columns]
        return 100 * sum(map(len, columns)) / sum(map(len, [*self.keys, *self.whole]))

    def by_hand(self) -> list[bytes]:
        encode = beam.coders.FastPrimitivesCoder().encode
        return [encode(self.workload.needed(value)) for value in self.values]


def technique_row(job: Job) -> list[float]:
    return [job.share(job.encoded(techniques)) for techniques in STAGES.values()]


def comparison_row(job: Job) -> list[float]:
    shrunk = job.encoded(ALL_TECHNIQUES)
    return [
        job.share(shrunk),
        job.share(job.by_hand()),
        job.share(job.whole, compressed=True),
        job.share(shrunk, compressed=True),
    ]


def range_row(job: Job) -> list[float]:
    """Bytes a record in each kind of range, with filling and without deletion."""
    sizes: Counter[str] = Counter()

    class CountingPacker(Packer):
        def __init__(self, filler: Any, constants: Sequence[Any]) -> None:
            super().__init__(filler, constants)
            self.constants = constants

        def pack(self, text: Any) -> Any:
            parts = self._split_ranges(text)
            sizes["value"] += sum(map(len, parts[::2]))
            for part in parts[1::2]:
                kind = "const" if part in self.constants else "special"
                sizes[kind] += len(part)
                sizes[f"{kind} code"] += len(self._codes[part])
            return super().pack(text)

    with mock.patch("cybertron_transforms.codec.Packer", CountingPacker):
        filled = sum(map(len, job.encoded(FILLING_ONLY)))
    # Special ranges at the end of a string are cut off before the packer sees them.
    saved = sum(map(len, job.encoded(Techniques(text=False)))) - filled
    special = saved - (sizes["const"] - sizes["const code"]) + sizes["special code"]
    row = [special, sizes["special code"], sizes["const"], sizes["const code"], sizes["value"]]
    return [max(size, 0) / len(job.values) for size in row]


def cpu_row(job: Job) -> list[float]:
    codec = job.codec(ALL_TECHNIQUES)
    shrunk = list(map(codec.encode, job.values))
    consumer = min(consumer_seconds(job) for _ in range(2))
    costs = [
        seconds(codec.encode_whole, job.values),
        seconds(codec.encode, job.values),
        seconds(codec.decode_whole, job.whole),
        seconds(codec.decode_all, [shrunk]),
    ]
    return [1e6 * consumer / len(job.values), *(100 * cost / consumer for cost in costs)]


def seconds(function: Callable[[Any], Any], items: Sequence[Any]) -> float:
    best = float("inf")
    for _ in range(REPEATS):
        start = time.thread_time()
        list(map(function, items))
        best = min(best, time.thread_time() - start)
    return best


def timed(group: tuple[Any, Iterable[Any]]) -> Iterator[Any]:
    """The consumer is fused with this step, so it runs during the yield."""
    key, values = group[0], list(group[1])
    start = time.thread_time_ns()
    yield key, values
    Metrics.counter("benchmark", "nanoseconds").inc(time.thread_time_ns() - start)


def consumer_seconds(job: Job) -> float:
    pipeline = beam.Pipeline(FnApiRunner())
    groups = pipeline | beam.Create(job.pairs, reshuffle=False) | beam.GroupByKey()
    _ = groups | beam.FlatMap(timed) | job.workload.consumer()
    counters = pipeline.run().metrics().query()["counters"]
    return float(sum(counter.result for counter in counters)) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=10_000)
    parser.add_argument("--suite", choices=SUITES, default="paper")
    options = parser.parse_args()
    jobs = {name: Job(one, options.records) for name, one in SUITES[options.suite].items()}
    ranges = ["Special before", "Special after", "Const before", "Const after", "Value"]
    cpu = ["consumer, µs", "Beam encode", "Cybertron encode", "Beam decode", "Cybertron decode"]
    tables = [
        ("Size as each technique is added, % (Figure 10)", list(STAGES), technique_row, True),
        ("Bytes a record by kind of range (Figure 11)", ranges, range_row, False),
        ("Size, %", ["Cybertron", "by hand", COMPRESSION, "both"], comparison_row, True),
        ("CPU, % of the consumer's", cpu, cpu_row, False),
    ]
    for title, columns, measure, has_mean in tables:
        figures = [measure(job) for job in jobs.values()]
        rows = [[name, *(f"{x:.1f}" for x in row)] for name, row in zip(jobs, figures, strict=True)]
        if has_mean:
            means = map(statistics.geometric_mean, zip(*figures, strict=True))
            rows.append(["geometric mean", *(f"{100 / mean:.1f}x smaller" for mean in means)])
        print(f"\n{title}\n")
        print_table(["Workload", *columns], rows)


if __name__ == "__main__":
    main()
