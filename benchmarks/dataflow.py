"""Push against pull, as in Table 6.1 of the Onyx thesis: on loopback, and on a slow link.

The link's rate is chosen for each size so that the transfer takes as long as the whole job does
on loopback. Times are the job's own, without Python's start-up. The slow link needs root.
"""

import argparse
import base64
import json
import random
import sys
import tempfile
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

import apache_beam as beam
import psutil
from apache_beam.testing.util import assert_that, equal_to

from benchmarks.harness import print_table, throttled, timed_run

POLICIES = ("pull,disk", "pull,memory", "push,memory")
_FLAGS = ["--runner=OnyxRunner", "--onyx_executors=2", "--onyx_memory=2G", "--onyx_cybertron=off"]
_LINE_BYTES = 250
_LINES_PER_MEGABYTE = 10**6 // _LINE_BYTES


class Sample(NamedTuple):
    seconds: float
    wire_bytes: float  # All that was shuffled, of which half changes executor.
    link_bytes: float


def write_input(path: Path, megabytes: int) -> None:
    """Lines of random words, which do not compress."""
    rng, width = random.Random(0), _LINE_BYTES - 1
    with path.open("wb") as file:
        for _ in range(megabytes):
            text = base64.b64encode(rng.randbytes(750_000), altchars=b"  ")
            starts = range(0, width * _LINES_PER_MEGABYTE, width)
            file.writelines(text[start : start + width] + b"\n" for start in starts)


def _normalise(line: str) -> tuple[str, bytes]:
    words = sorted(line.split(), key=str.lower)
    return line[:2], " ".join(words).encode()


def _count_checked(_: str, lines: Iterable[bytes]) -> int:
    return len(list(map(zlib.crc32, lines)))


def run_job(path: Path, policy: str) -> Sample:
    pipeline = beam.Pipeline(argv=[*_FLAGS, f"--onyx_policy={policy}"])
    groups = pipeline | beam.io.ReadFromText(str(path)) | beam.Map(_normalise) | beam.GroupByKey()
    lines = groups | beam.MapTuple(_count_checked) | beam.CombineGlobally(sum)
    assert_that(lines, equal_to([path.stat().st_size // _LINE_BYTES]))
    before = _link_bytes()
    totals = pipeline.run().record.totals()
    return Sample(totals["seconds"], totals["wire_bytes"], _link_bytes() - before)


def _link_bytes() -> int:
    return int(psutil.net_io_counters(pernic=True)["lo"].bytes_sent)


def run_rounds(path: Path, rounds: int) -> list[Sample]:
    """The median for each policy, after a job that warms the fork server up."""
    with beam.Pipeline(argv=_FLAGS) as pipeline:
        _ = pipeline | beam.Impulse()
    samples = [[run_job(path, policy) for policy in POLICIES] for _ in range(rounds)]
    by_policy = zip(*samples, strict=True)
    return [Sample(*map(median, zip(*found, strict=True))) for found in by_policy]


def _measure(prefix: Sequence[str], path: Path, rounds: int) -> list[Sample]:
    command = [*prefix, sys.executable, "-m", "benchmarks.dataflow", "--rounds", rounds]
    return [Sample(*found) for found in json.loads(timed_run([*command, "--input", path]).stdout)]


def _comparison(samples: Sequence[Sample]) -> list[object]:
    *pulls, push = (sample.seconds for sample in samples)
    return [*pulls, push, *(f"{1 - push / pull:.0%}" for pull in pulls)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[10, 100, 300, 1000])
    parser.add_argument("--rounds", type=int, help="By default, more for smaller sizes.")
    parser.add_argument("--input", type=Path, help="Time this file here, and print JSON.")
    chosen = parser.parse_args()
    if chosen.input:
        print(json.dumps(run_rounds(chosen.input, chosen.rounds or 1)))
        return
    plain_rows, slow_rows = [], []
    for size in chosen.megabytes:
        rounds = chosen.rounds or (5 if size < 100 else 3 if size < 300 else 1)
        with tempfile.TemporaryDirectory() as folder:
            write_input(path := Path(folder, "lines.txt"), size)
            plain = _measure([], path, rounds)
            computing = plain[POLICIES.index("pull,memory")]
            bytes_per_second = computing.wire_bytes / 2 / computing.seconds
            slow = _measure(throttled(rate := bytes_per_second * 8e-6), path, rounds)
        over_ideal = max(
            pull.seconds / (computing.seconds + pull.link_bytes / bytes_per_second)
            for pull in slow[:-1]
        )
        plain_rows.append([size, *_comparison(plain)])
        slow_rows.append([size, round(rate), *_comparison(slow), over_ideal])
    columns = [*(f"{name} (s)" for name in POLICIES), "Gain over disk", "Gain over memory"]
    print_table(["MB", *columns], plain_rows)
    print()
    print_table(["MB", "Mbit/s", *columns, "Slower pull / (computing + transfer)"], slow_rows)


if __name__ == "__main__":
    main()
