"""Jobs on 4 transient executors and 1 reserved, with and without evictions.

python -m benchmarks.evictions [als] [maps] [--scale=1]
"""

import argparse
import json
import random
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import apache_beam as beam

from benchmarks.harness import print_table
from examples import als
from onyx_runtime.master.record import JobRecord

TRANSIENT_EXECUTORS = 4
EVICTIONS_EACH = 3
PATIENCE = 4  # A job is given up at this many times its eviction-free time.

Build = Callable[[beam.Pipeline, float], Any]


class Run(NamedTuple):
    record: JobRecord
    answer: str | None  # None if it was given up.


def recommender(pipeline: beam.Pipeline, scale: float) -> Any:
    users, items = int(24_000 * scale), int(6000 * scale)
    problem = als.Problem(users, items, ratings_per_user=100, rank=32, rounds=10, blocks=64)
    errors, _ = als.train(pipeline, problem)
    return errors | beam.MapTuple(lambda number, error: (number, round(error, 6)))


def sleeping_maps(pipeline: beam.Pipeline, scale: float) -> Any:
    def work(number: int) -> tuple[int, bytes]:
        time.sleep(0.05)
        return number % 50, random.Random(number).randbytes(20_000)

    return (
        pipeline
        | beam.Create(range(int(960 * scale)))
        | beam.Map(work)
        | beam.GroupByKey()
        | beam.MapTuple(lambda key, values: (key, sum(map(zlib.crc32, values))))
    )


JOBS: dict[str, Build] = {"als": recommender, "maps": sleeping_maps}


def run(build: Build, scale: float, policy: str, calm_seconds: float | None = None) -> Run:
    """With `calm_seconds`, each transient executor is evicted three times in that long."""
    # The last replacement is on average half-way through its life when the job ends.
    poison = calm_seconds and calm_seconds / (EVICTIONS_EACH + 0.5)
    transient = {"type": "transient", "num": TRANSIENT_EXECUTORS, "poison_sec": poison}
    with tempfile.TemporaryDirectory() as folder:
        executors, answer = Path(folder, "executors.json"), Path(folder, "answer")
        executors.write_text(json.dumps([transient, {"type": "reserved"}]))
        flags = ["--runner=OnyxRunner", f"--onyx_executors={executors}", f"--onyx_policy={policy}"]
        pipeline = beam.Pipeline(argv=[*flags, "--no_wait_until_finish"])
        rows = build(pipeline, scale) | "Gather" >> beam.combiners.ToList()
        _ = rows | "Save" >> beam.Map(lambda found: answer.write_text(repr(sorted(found))))
        result = pipeline.run()
        result.wait_until_finish(calm_seconds and 1000 * PATIENCE * calm_seconds)
        is_done = result.cancel() == "DONE"
        return Run(result.record, answer.read_text() if is_done else None)


def transient_load(record: JobRecord) -> float:
    """The share of the job's time in which a transient slot had a task."""
    busy = sum(
        (found.end or 0) - found.start
        for found in record.attempts.values()
        if record.executors[found.executor].spec.type == "transient"
    )
    return busy / TRANSIENT_EXECUTORS / record.now()


def compare(name: str, scale: float) -> Iterator[list[object]]:
    """Both policies meet evictions at one rate, which `pado`'s eviction-free time sets."""
    calm = {policy: run(JOBS[name], scale, policy) for policy in ("pado", "")}
    for policy, without in calm.items():
        evicted = run(JOBS[name], scale, policy, calm["pado"].record.now())
        if {without.answer, evicted.answer} - {None} != {calm["pado"].answer}:
            raise SystemExit(f"{name} gave different answers.")
        totals, seconds = evicted.record.totals(), without.record.now()
        at_least = "" if evicted.answer else "over "
        yield [
            name,
            policy or "default",
            f"{seconds:.1f} s",
            f"{at_least}{totals['seconds']:.1f} s",
            f"{at_least}{totals['seconds'] / seconds:.2f}x",
            totals["executors_lost"],
            totals["tasks_recomputed"],
            f"{transient_load(evicted.record):.0%}",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"from {', '.join(JOBS)}; by default, all")
    parser.add_argument("--scale", type=float, default=1.0)
    options = parser.parse_args()
    if unknown := set(options.jobs) - JOBS.keys():
        parser.error(f"no job is named {unknown.pop()!r}")
    run(sleeping_maps, 0.01, "")  # The first job also waits for the fork server.
    header = ["Job", "Policy", "No evictions", "With", "Ratio", "Evictions", "Tasks recomputed"]
    rows = [row for name in options.jobs or JOBS for row in compare(name, options.scale)]
    print_table([*header, "Transient slots busy"], rows)


if __name__ == "__main__":
    main()
