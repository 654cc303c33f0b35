"""Cybertron's workloads as whole jobs on OnyxRunner.

    python -m benchmarks.cybertron.pipelines bytes      shuffle_bytes, off against on
    python -m benchmarks.cybertron.pipelines loopback   time, off against auto and on
    python -m benchmarks.cybertron.pipelines links      the same on throttled links (needs root)

Records are read from files that are made on first use. A time is the best of `--repeats` runs,
which alternate between the modes. `--suite everyday` takes the jobs that are not the paper's.
"""

import argparse
import json
import pickle
import statistics
import sys
import tempfile
import time
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import apache_beam as beam

from benchmarks.cybertron.suites import ALL_WORKLOADS, SUITES
from benchmarks.harness import print_table, throttled, timed_run
from onyx_ir.dag import Dag
from onyx_ir.passes.declaration import annotates
from onyx_ir.policy import Policy
from onyx_ir.properties import COMPRESSION, Compression

FILES = 4
SHRINKING = ("auto", "on")


@annotates(COMPRESSION)
def compress_for_a_network(dag: Dag) -> Dag:
    return dag.annotated(COMPRESSION, dict.fromkeys(dag.edges, Compression.ZSTD))


ZSTD = Policy("zstd", "Compress as on a cluster.", [compress_for_a_network])


class Outcome(NamedTuple):
    seconds: float
    shuffle_bytes: int
    checksum: int


def prepared(folder: Path, name: str, records: int) -> list[str]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{name}-{records}-{seed}.pickle" for seed in range(FILES)]
    for seed, path in enumerate(paths):
        if not path.exists():
            pairs = list(ALL_WORKLOADS[name].records(records // FILES, seed))
            path.with_suffix(".part").write_bytes(pickle.dumps(pairs))
            path.with_suffix(".part").rename(path)
    return list(map(str, paths))


def load(path: str) -> Any:
    return pickle.loads(Path(path).read_bytes())


class Checksum(beam.DoFn):
    """Reads every output wholly, as a sink would."""

    def start_bundle(self) -> None:
        self.total = 0

    def process(self, output: object) -> None:
        self.total += zlib.crc32(repr(output).encode())

    def finish_bundle(self) -> None:
        beam.metrics.Metrics.counter("benchmark", "checksum").inc(self.total)


def run_job(name: str, files: Sequence[str], flags: Sequence[str]) -> Outcome:
    workload = ALL_WORKLOADS[name]
    pair_type = beam.Create(list(workload.records(200, 0))).get_output_type()
    pipeline = beam.Pipeline(argv=["--runner=OnyxRunner", "--onyx_executors=2", *flags])
    pairs = pipeline | beam.Create(files) | beam.FlatMap(load).with_output_types(pair_type)
    _ = pairs | beam.GroupByKey() | workload.consumer() | beam.ParDo(Checksum())
    started = time.perf_counter()
    result = pipeline.run()
    seconds = time.perf_counter() - started
    checksum = sum(counter.result for counter in result.metrics().query()["counters"])
    return Outcome(seconds, result.record.totals()["shuffle_bytes"], checksum)


def measure(options: argparse.Namespace, modes: Sequence[str]) -> dict[str, dict[str, Outcome]]:
    flags = [f"--onyx_policy={__spec__.name}:ZSTD"] if options.command == "link" else []
    found: dict[str, dict[str, Outcome]] = {}
    for name in options.only:
        files = prepared(options.folder, name, options.records)
        if not found:
            run_job(name, files[:1], [])  # The first job waits for the fork server.
        runs = [
            (mode, run_job(name, files, [f"--onyx_cybertron={mode}", *flags]))
            for _ in range(options.repeats)
            for mode in modes
        ]
        if len({outcome.checksum for _, outcome in runs}) != 1:
            raise AssertionError(f"The output of {name} differs between runs.")
        found[name] = {mode: min(run for m, run in runs if m == mode) for mode in modes}
    return found


def print_with_means(header: Sequence[str], rows: Sequence[Sequence[Any]], first: int) -> None:
    """The columns from `first` on are ratios."""
    means = map(statistics.geometric_mean, list(zip(*rows, strict=True))[first:])
    print_table(header, [*rows, ["geometric mean", *[""] * (first - 1), *means]])


def compare_bytes(options: argparse.Namespace) -> None:
    rows = []
    for name, by_mode in measure(options, ["off", "on"]).items():
        off, on = by_mode["off"].shuffle_bytes, by_mode["on"].shuffle_bytes
        rows.append([name, off, on, f"{1 - on / off:.1%}", off / on])
    print_with_means(["Workload", "off", "on", "fall", "off / on"], rows, first=4)


def compare_on_loopback(options: argparse.Namespace) -> None:
    rows = []
    for name, by_mode in measure(options, ["off", *SHRINKING]).items():
        off, auto, on = by_mode.values()
        shipped = f"{auto.shuffle_bytes / off.shuffle_bytes:.0%}"
        rows.append(
            [name, off.seconds, shipped, auto.seconds / off.seconds, on.seconds / off.seconds]
        )
    print_with_means(["Workload", "off, s", "bytes with auto", "auto / off", "on / off"], rows, 3)


def compare_on_this_link(options: argparse.Namespace) -> None:
    found = measure(options, ["off", *SHRINKING]).values()
    gains = [[runs["off"].seconds / runs[mode].seconds for runs in found] for mode in SHRINKING]
    print(json.dumps(gains))


def compare_on_links(options: argparse.Namespace) -> None:
    command = [sys.executable, "-m", __spec__.name, "link", "--only", *options.only]
    command += [f"--{name}={getattr(options, name)}" for name in ("records", "repeats", "folder")]
    runs = (timed_run([*throttled(rate), *command]) for rate in options.mbit)
    columns = [column for run in runs for column in json.loads(run.stdout)]
    print("Throughput as a multiple of that with Cybertron off; all use zstd.\n")
    header = ["Workload", *(f"{rate:g}: {mode}" for rate in options.mbit for mode in SHRINKING)]
    print_with_means(header, list(zip(options.only, *columns, strict=True)), first=1)


COMMANDS = {
    "bytes": compare_bytes,
    "loopback": compare_on_loopback,
    "links": compare_on_links,
    "link": compare_on_this_link,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("command", choices=COMMANDS)
    parser.add_argument("--records", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--suite", choices=SUITES, default="paper")
    parser.add_argument("--only", nargs="+", choices=ALL_WORKLOADS)
    parser.add_argument("--mbit", nargs="+", type=float, default=[25, 100, 1000])
    parser.add_argument(
        "--folder", type=Path, default=Path(tempfile.gettempdir(), "onyx-cybertron")
    )
    options = parser.parse_args()
    options.only = options.only or list(SUITES[options.suite])
    COMMANDS[options.command](options)


if __name__ == "__main__":
    main()
