"""How time and memory grow with the input, and how time falls with a second executor."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.harness import print_table
from benchmarks.suite import contest
from benchmarks.suite.contest import JOBS, ONYX

_WORD_COUNT, _, _GROUP, *_ = JOBS


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--megabytes", type=float, default=100, help="the smaller input")
    parser.add_argument("--memory", default="256M", help="each executor's budget")
    parser.add_argument("--data", type=Path, help="keep the inputs in this folder")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        data = args.data or Path(scratch)
        data.mkdir(parents=True, exist_ok=True)
        contest.run(JOBS[-1], ONYX, data, 0)  # Compiles bytecode and fills the file cache.
        _by_size(data, args.megabytes, args.memory)
        _by_executors(data, 2 * args.megabytes)


def _by_size(data: Path, megabytes: float, memory: str) -> None:
    rows = []
    for job in (_WORD_COUNT, _GROUP):
        small, large = (
            contest.run(job, ONYX, data, size, f"--onyx_memory={memory}", memory=True)[0]
            for size in (megabytes, 10 * megabytes)
        )
        times = [small.seconds, large.seconds, f"{large.seconds / small.seconds:.1f}x"]
        rows.append([job.title, *times, small.peak_pss >> 20, large.peak_pss >> 20])
    sizes = [f"{megabytes:g} MB", f"{10 * megabytes:g} MB"]
    header = ["Job", *(f"{size}, s" for size in sizes), "Ratio"]
    print_table([*header, *(f"{size}, peak MiB" for size in sizes)], rows)


def _by_executors(data: Path, megabytes: float) -> None:
    (one, first), (two, second) = (
        contest.run(_WORD_COUNT, ONYX, data, megabytes, f"--onyx_executors={n}") for n in (1, 2)
    )
    if first != second:
        raise SystemExit("One executor and two gave different counts.")
    ratio = one.seconds / two.seconds
    print(f"\nWord count of {megabytes:g} MB: {one.seconds:.2f} s on one executor, ", end="")
    print(f"{two.seconds:.2f} s on two: {ratio:.2f}x")


if __name__ == "__main__":
    main()
