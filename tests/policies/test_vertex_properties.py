"""Placement, parallelism, stage and schedule group, each set by a user's pass or hint."""

import apache_beam as beam
import pytest

from onyx_beam_runner.extend import PlanError
from onyx_beam_runner.extend import properties as p
from tests.policies.jobs import SUMS, sums
from tests.support import run
from tests.support.job_records import attempts_of, stage_of, types_running
from tests.support.policies import executors, policy, setting

pytestmark = pytest.mark.usefixtures("whole_tasks")


@pytest.fixture
def with_a_gpu(tmp_path):
    return executors(tmp_path, {"type": "Reserved"}, {"type": "GPU"})


@pytest.mark.long
@pytest.mark.parametrize("step", ["Start", "Numbers", "Spread", "Key", "Group", "Sum", "Last"])
def test_parallelism_is_the_number_of_tasks(step):
    done = run(sums, policy(setting(p.PARALLELISM, 7, step)))
    assert len(attempts_of(done, step)) == 7
    assert sorted(done.elements) == SUMS


@pytest.mark.parametrize("lines", [1, 5000])
def test_parallelism_of_a_source(lines, tmp_path):
    (tmp_path / "in").write_text("".join(f"{n}\n" for n in range(lines)))
    flag = policy(setting(p.PARALLELISM, 7, "Text/Read"))
    done = run(lambda pipeline: pipeline | "Text" >> beam.io.ReadFromText(f"{tmp_path}/in"), flag)
    assert len(attempts_of(done, "Text/Read")) == 7
    assert sorted(map(int, done.elements)) == list(range(lines))


@pytest.mark.parametrize("step", ["Start", "Key", "Group"])
def test_placement_chooses_the_type_of_executor(step, with_a_gpu):
    other = setting(p.PLACEMENT, "reserved", "Double")
    done = run(sums, with_a_gpu, policy(setting(p.PLACEMENT, "Gpu", step), other))
    assert types_running(done, step) == {"gpu"}
    assert types_running(done, "Double") == {"reserved"}
    assert sorted(done.elements) == SUMS


@pytest.mark.parametrize(
    ("prop", "value"), [(p.PARALLELISM, 3), (p.PLACEMENT, "gpu"), (p.SCHEDULE_GROUP, 2)], ids=str
)
def test_groups_are_made_where_their_reader_runs(prop, value, with_a_gpu):
    done = run(sums, with_a_gpu, policy(setting(prop, value, "Sum")))
    assert stage_of(done, "Sum") == stage_of(done, "Group")
    assert sorted(done.elements) == SUMS


class Composite(beam.PTransform):
    def expand(self, pairs):
        return pairs | "Combine" >> beam.CombinePerKey(sum) | "After" >> beam.Map(tuple)


@pytest.mark.parametrize("dataflow", ["pull", "push"])
def test_a_hint_sends_a_step_or_a_composite_to_a_type(dataflow, with_a_gpu):
    def build(pipeline):
        key = beam.Map(lambda n: (n % 2, n)).with_resource_hints(onyx_executor="reserved")
        inside = Composite().with_resource_hints(onyx_executor="GPU")
        return pipeline | beam.Create(range(10)) | "Key" >> key | "Hinted" >> inside

    done = run(build, with_a_gpu, f"--onyx_policy={dataflow}")
    assert types_running(done, "Key") == {"reserved"}
    for step in ("Combine/Precombine", "Combine/Group", "Combine/Merge", "After"):
        assert types_running(done, f"Hinted/{step}") == {"gpu"}
    assert sorted(done.elements) == [(0, 20), (1, 25)]


def test_a_hint_in_the_options_is_for_every_step(with_a_gpu):
    done = run(sums, with_a_gpu, "--resource_hints=onyx_executor=gpu")
    assert {*types_running(done, "Key"), *types_running(done, "Sum")} == {"gpu"}


def test_a_hint_for_an_absent_type_is_refused():
    step = "Infer" >> beam.Map(str).with_resource_hints(onyx_executor="tpu")
    with pytest.raises(PlanError, match=r"'Infer' needs an executor of type 'tpu'.*only: reserved"):
        run(lambda pipeline: pipeline | beam.Impulse() | step)


def test_a_stage_number_cuts_a_chain():
    fused = run(sums)
    cut = run(sums, policy(setting(p.STAGE, 0, "Key"), setting(p.STAGE, 9, "Sum")))
    for before, step in (("Double", "Key"), ("Group", "Sum")):
        assert stage_of(fused, before) == stage_of(fused, step)
        assert stage_of(cut, before) != stage_of(cut, step)
        assert len(attempts_of(cut, before)) == len(attempts_of(cut, step))
    assert sorted(cut.elements) == SUMS


@pytest.mark.parametrize(("early", "late"), ["AB", "BA"])
def test_schedule_groups_run_in_order(early, late):
    def build(pipeline):
        branches = [
            pipeline | f"Make{name}" >> beam.Create(range(8)) | name >> beam.Map(abs)
            for name in "AB"
        ]
        return branches | beam.Flatten()

    done = run(build, policy(setting(p.SCHEDULE_GROUP, 1, late)))
    last_end = max(found.end for found in attempts_of(done, early))
    assert last_end <= min(found.start for found in attempts_of(done, late))
    assert sorted(done.elements) == sorted([*range(8)] * 2)
