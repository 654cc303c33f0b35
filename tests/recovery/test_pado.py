import os
import re

import apache_beam as beam
import pytest

from examples import als
from onyx_ir.properties import Pattern
from tests.recovery import faults as f
from tests.support import ONYX, REFERENCE, read_shards, run
from tests.support.policies import executors

PADO = "--onyx_policy=pado"
IN_WHOLE_TASKS = f"{PADO},unsplit"  # A task that a busy machine holds up may be split.
PROBLEM = als.Problem(users=400, items=200, rounds=4, blocks=4)


@pytest.fixture
def mixed(tmp_path):
    return executors(tmp_path, {}, {"type": "transient", "num": 2})


def types_running(record, step):
    return {record.executors[found.executor].spec.type for found in f.attempts_of(record, step)}


def counting(pipeline, **faults):
    return (
        pipeline
        | beam.Create(range(6400))
        | "Map" >> beam.ParDo(f.Passing("mapped", **faults))
        | beam.Map(lambda number: (number % 3, 1))
        | beam.CombinePerKey(sum)
        | "Reduced" >> beam.Map(tuple)
    )


COUNTS = [(0, 2134), (1, 2133), (2, 2133)]


def test_maps_after_a_create_are_short_transient_and_combined_before_the_push(tmp_path, mixed):
    eviction = f.Fault(tmp_path / "fault", f.EXECUTOR, nth=20)
    done = run(lambda p: counting(p, finish=eviction), IN_WHOLE_TASKS, mixed)
    record = done.result.record
    assert sorted(done.elements) == COUNTS
    assert types_running(record, "Map") == {"transient"}
    assert types_running(record, "Reduced") == {"reserved"}
    assert len(f.attempts_of(record, "Map")) == 32 + 1
    [pushed] = [channel for channel in record.plan.channels if channel.edge.keyed]
    assert pushed.dataflow == "push"
    assert record.traffic(pushed.id).records == 32 * len(COUNTS)


def test_a_job_from_file_to_file_runs_on_transient_executors_and_loses_one_task(tmp_path, mixed):
    lines = [f"line {number:05}" for number in range(5000)]
    (tmp_path / "input").write_text("\n".join(lines))
    eviction = f.Fault(tmp_path / "fault", f.EXECUTOR, nth=20)
    pipeline = beam.Pipeline(argv=[ONYX, IN_WHOLE_TASKS, mixed])
    read = pipeline | beam.io.ReadFromText(str(tmp_path / "input"))
    _ = read | "Map" >> beam.ParDo(f.Passing("read", finish=eviction)) | f.write_text(tmp_path)
    record = pipeline.run().record
    assert read_shards(tmp_path / "part") == lines
    assert types_running(record, "Map") == {"transient"}
    assert len(f.attempts_of(record, "Map")) == 32 + 1


def test_a_transient_executor_fetches_its_input_once_for_all_rounds(tmp_path):
    """The reserved executor's copy is spoilt after the first round, and nobody notices."""

    def spoil(total):
        [original] = [p for p in tmp_path.glob("spills/*/channel-*") if p.stat().st_size > 50_000]
        os.truncate(original, 0)
        return total

    def build(pipeline):
        pairs = pipeline | beam.Create([(0, os.urandom(100_000))])
        groups = pairs | beam.GroupByKey() | beam.MapTuple(lambda _, values: max(values))
        total = groups | beam.Map(lambda _: 0)
        for number in range(3):
            step = beam.Map(lambda data, so_far: so_far + len(data), beam.pvalue.AsSingleton(total))
            total = groups | f"Round {number}" >> step
            total = total | beam.Map(spoil) if number == 0 else total
        return total

    kinds = executors(tmp_path, {}, {"type": "transient"})
    done = run(build, f"{PADO},disk", kinds, f"--onyx_temp_dir={tmp_path / 'spills'}")
    assert done.elements == [300_000]
    assert types_running(done.result.record, "Round 2") == {"transient"}
    assert done.totals["task_attempts"] == done.totals["tasks"]


def test_without_transient_executors_it_still_works_and_says_so(capsys):
    done = run(counting, PADO, "--onyx_explain")
    assert sorted(done.elements) == COUNTS
    assert "there are no transient executors" in capsys.readouterr().out


def test_any_type_but_transient_can_stand_in_for_reserved(tmp_path):
    done = run(counting, PADO, executors(tmp_path, {"type": "Compute"}, {"type": "Transient"}))
    assert sorted(done.elements) == COUNTS
    assert types_running(done.result.record, "Map") == {"transient"}
    assert types_running(done.result.record, "Reduced") == {"compute"}


@pytest.mark.parametrize("policies", ["pado,pull", "pull,pado"])
def test_it_conflicts_with_pull(mixed, policies):
    with pytest.raises(Exception, match=re.compile("dataflow.*(pull.*push|push.*pull)")):
        run(counting, f"--onyx_policy={policies}", mixed)


@pytest.mark.long
def test_als_learns_as_on_beams_runner_and_solves_on_transient_executors(mixed):
    def build(pipeline):
        errors, recommendations = als.train(pipeline, PROBLEM)
        return (
            errors
            | beam.combiners.ToList()
            | beam.Map(
                lambda *found: tuple(map(sorted, found)), beam.pvalue.AsList(recommendations)
            )
        )

    done = run(build, PADO, mixed)
    [(errors, recommendations)] = done.elements
    [(expected_errors, expected)] = run(build, runner=REFERENCE).elements
    values = [error for _, error in errors]
    assert values == sorted(set(values), reverse=True) and values[-1] < values[0] / 2
    assert dict(errors) == pytest.approx(dict(expected_errors))
    assert recommendations == expected and len(expected) == PROBLEM.users
    record = done.result.record
    assert types_running(record, "Users 1") == types_running(record, "Items 4") == {"transient"}
    cached = [c for c in record.plan.channels if c.caching and c.pattern is Pattern.ONE_TO_ONE]
    assert sorted(len(channel.consumers) for channel in cached) == [4, 5]
