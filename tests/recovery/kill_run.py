"""One job with real processes, of which some are killed. A seed chooses everything else."""

import os
import random
import zlib
from functools import partial

import apache_beam as beam

from tests.recovery import faults as f
from tests.support import ONYX, read_shards, wait_for
from tests.support.policies import executors

POLICIES = ("", "push", "pull", "memory", "disk", "remote", "pado", "speculate", "pado,disk")
POLICIES += ("pado,push,memory", "push,disk")
PHASES = ("map", "transfer", "grouping", "WriteToText", "WriteToFiles")
SEEDS, RECORDS_EACH = 6, 300


def lines(seed):
    """Returns a seed's lines, which are too large for the master to hold, even compressed."""
    rng = random.Random(seed)
    return [f"{seed} {number} {rng.randbytes(300).hex()}" for number in range(RECORDS_EACH)]


LINES = sorted(line for seed in range(SEEDS) for line in lines(seed))


def shuffled_twice(pipeline, is_random=True, mapping=None, grouping=None, last=None):
    def keyed(line):
        # Not by `random`: if another test has seeded that, a task draws the same numbers again.
        return zlib.crc32(os.urandom(8) if is_random else line.encode()) % 97, line

    return (
        pipeline
        | beam.Create(range(SEEDS))
        | beam.FlatMap(lines)
        | "Map" >> beam.ParDo(f.Passing("mapped", **mapping or {}))
        | beam.Map(keyed)
        | beam.GroupByKey()
        | beam.FlatMap(lambda group: group[1])
        | "Grouped" >> beam.ParDo(f.Passing("grouped", **grouping or {}))
        | beam.Reshuffle()
        | "Last" >> beam.ParDo(f.Passing("last", **last or {}))
    )


def run_and_check(folder, build, *flags):
    """`build(pipeline, output)` must write each line once. Returns the job's record."""
    output, spills, remote = (folder / name for name in ("output", "spills", "remote"))
    flags += (f"--onyx_temp_dir={spills}", f"--onyx_remote_dir={remote}")
    before = f.job_processes()
    pipeline = beam.Pipeline(argv=[ONYX, "--onyx_executors=2", *flags])
    build(pipeline, output)
    result = pipeline.run()
    assert sorted(read_shards(output / "part")) == LINES
    assert f.counters(result) == dict.fromkeys(["mapped", "grouped", "last"], len(LINES))
    assert [path for path in output.iterdir() if not path.name.startswith("part")] == []
    wait_for(lambda: f.job_processes() <= before)
    assert [*spills.iterdir(), *remote.glob("*")] == []
    return result.record


def kill_run(folder, seed):
    """Runs and checks one job with kills. Any 55 seeds in a row try each policy in each phase."""
    rng = random.Random(seed)
    policy, phase = POLICIES[seed % len(POLICIES)], PHASES[seed % len(PHASES)]
    is_random, victim = rng.random() < 0.7, rng.choice([f.WORKER, f.EXECUTOR, f.EXECUTOR])
    fault, points, sink = f.Fault(folder / "fault", victim), {}, None
    match phase:
        case "map" | "grouping":
            fault.nth, fault.delay = rng.randint(1, 30), rng.uniform(0, 0.005)
            points["mapping" if phase == "map" else "grouping"] = {"middle": fault}
        case "transfer":  # Frames are pushed as a task finishes, and pulled as one starts.
            fault.victim = rng.choice([victim, f.OTHER_EXECUTOR, f.OTHER_EXECUTOR, f.OTHER_WORKER])
            fault.nth, fault.delay = rng.randint(1, 2), rng.uniform(0, 0.01)
            step, point = rng.choice(
                [("mapping", "finish"), ("grouping", "start"), ("last", "start")]
            )
            points[step] = {point: fault}
        case _:
            fault.nth = rng.randint(1, 5)
            events = dict.fromkeys(f.PUBLISHING, fault)
            sink = f.write_text if phase == "WriteToText" else f.write_files
            sink = partial(sink, tripwire=f.Tripwire(folder / "output", events))
    second = rng.random() < 0.5  # Late, when finished tasks have read what is lost.
    if second:
        late = f.Fault(folder / "late", rng.choice([victim, f.OTHER_EXECUTOR]), rng.randint(10, 35))
        points.setdefault("last", {})["middle"] = late
    sink = sink or rng.choice([f.write_text, f.write_files, partial(f.write_text, num_shards=3)])
    kinds = [{"num": 2, "capacity": rng.randint(1, 2)}]
    if "pado" in policy:
        kinds = [{}, {"type": "transient", "num": rng.randint(1, 2)}]
    record = run_and_check(
        folder,
        lambda pipeline, output: shuffled_twice(pipeline, is_random, **points) | sink(output),
        f"--onyx_policy={policy}",
        executors(folder, *kinds),
    )
    assert fault.has_struck
    if not is_random and "num_shards" not in getattr(sink, "keywords", ()):
        assert not any(found.is_recomputation for found in f.attempts_of(record, "Last"))
    if policy == "remote" or {fault.victim, late.victim if second else f.WORKER} == {f.WORKER}:
        assert record.totals()["tasks_recomputed"] == 0
    return record
