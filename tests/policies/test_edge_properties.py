"""The seven properties of an edge, each set by a user's pass."""

import os
from collections import Counter

import apache_beam as beam
import pytest

from onyx_beam_runner.extend import properties as p
from onyx_runtime.errors import OnyxError
from tests.policies import plugins
from tests.policies.jobs import SUMS, grouped_noise, noise, noise_checksums, sums
from tests.policies.plugins import log, logged
from tests.support import run, wait_for
from tests.support.job_records import attempts_of, stage_of, types_running
from tests.support.policies import executors, policy, setting

pytestmark = pytest.mark.usefixtures("whole_tasks")
LOGGING = [plugins.LoggingStore, plugins.SocketEnvironment]


def records_of(done, step):
    [vertex] = [found.id for found in stage_of(done, step).vertices if found.name == step]
    tasks = sorted(attempts_of(done, step), key=lambda found: found.attempt)
    return [found.report.steps[vertex].records for found in tasks]


@pytest.mark.parametrize(("store", "spills"), [("memory", False), ("disk", True)])
def test_data_store(store, spills):
    done = run(grouped_noise, policy(setting(p.DATA_STORE, store, "Group")))
    written = done.result.record.traffic(stage_of(done, "Group").inputs[0].channel).wire_bytes
    assert written > 2e6 and done.totals["spilled_bytes"] == (written if spills else 0)
    assert sorted(done.elements) == noise_checksums()


def test_an_unknown_store_is_refused():
    with pytest.raises(ValueError, match=r"No data store is named 'tape'.*spilling"):
        run(sums, policy(setting(p.DATA_STORE, "tape", "Group")))


@pytest.mark.parametrize(
    ("step", "pattern", "tasks"),
    [
        ("Numbers", "shuffle", [1]),
        ("Spread", "one-to-one", [200]),
        ("Key", "many-to-one", [200]),
        ("Key", "broadcast", [200]),
        ("Group", "many-to-one", [25]),
    ],
)
def test_pattern(step, pattern, tasks):
    done = run(sums, policy(setting(p.PATTERN, pattern, step)))
    assert records_of(done, step) == tasks
    assert (stage_of(done, step).vertices[0].name == step) == (pattern != "one-to-one")
    assert sorted(done.elements) == SUMS


def test_a_shuffle_spreads_the_output_of_one_task():
    passes = setting(p.PATTERN, "one-to-one", "Spread"), setting(p.PATTERN, "shuffle", "Key")
    done = run(sums, policy(*passes))
    assert records_of(done, "Double") == [200]
    assert len(records_of(done, "Key")) == 8
    assert sorted(done.elements) == SUMS


def test_partitioner():
    done = run(sums, policy(setting(p.PARTITIONER, plugins.Modulo(4), "Group")))
    assert sorted(records_of(done, "Sum")) == [12, 13]
    assert sorted(done.elements) == SUMS


def test_key_assignment():
    done = run(sums, policy(setting(p.KEY_ASSIGNMENT, plugins.AllToTheLast(), "Group")))
    assert records_of(done, "Sum") == [0, 0, 0, 25]
    assert sorted(done.elements) == SUMS


@pytest.mark.parametrize(
    ("prop", "value", "message"),
    [
        (p.PARTITIONER, plugins.Modulo(-7), "Modulo must give each record a partition below"),
        (p.KEY_ASSIGNMENT, plugins.Forgetful(), "Forgetful must assign each partition exactly"),
    ],
    ids=["partitioner", "key assignment"],
)
def test_a_faulty_partitioner_or_assignment_fails_the_job(prop, value, message):
    with pytest.raises(OnyxError, match=message):
        run(sums, policy(setting(prop, value, "Group")))


def test_pushed_frames_arrive_while_their_producer_runs():
    def produce(_):
        yield from noise(0)
        wait_for(lambda: len({process for process, *_ in logged("append")}) == 2)

    def build(pipeline):
        pairs = pipeline | beam.Impulse() | beam.FlatMap(produce)
        return pairs | "Group" >> beam.GroupByKey() | beam.MapTuple(lambda _, v: len(b"".join(v)))

    passes = setting(p.DATAFLOW, "push", "Group"), setting(p.DATA_STORE, "logging", "Group")
    assert sum(run(build, policy(*passes, plugins=LOGGING)).elements) == 500_000


@pytest.mark.parametrize(("dataflow", "call"), [("push", "put"), ("pull", "fetch")])
def test_dataflow_decides_which_side_moves_the_data(dataflow, call):
    flag = policy(setting(p.DATAFLOW, dataflow, "Group"), plugins=LOGGING)
    done = run(grouped_noise, flag)
    assert {handler for _, handler in logged("call")} == {"control", call}
    assert sorted(done.elements) == noise_checksums()


@pytest.mark.parametrize(("used_data", "drops"), [("discard", 2), ("keep", 0)])
def test_used_data(used_data, drops):
    def count_drops(_):
        wait_for(lambda: len(logged("drop")) >= drops)
        return len(logged("drop"))

    def build(pipeline):
        return sums(pipeline) | beam.Reshuffle() | beam.Map(count_drops)

    passes = setting(p.USED_DATA, used_data, "Group"), setting(p.DATA_STORE, "logging", "Group")
    assert set(run(build, policy(*passes, plugins=LOGGING)).elements) == {drops}


@pytest.mark.long
@pytest.mark.parametrize("compilation", ["", ",interpret"])
@pytest.mark.parametrize("caching", [True, False])
def test_a_cached_broadcast_is_fetched_for_an_executor_and_decoded_for_a_worker(
    caching, compilation, tmp_path
):
    class Entry:
        pass

    class Use(beam.DoFn):
        def setup(self):
            log(f"setup {os.getpid()}")

        def process(self, number, side):
            wait_for(lambda: len(logged("setup")) == 4)
            yield number + side[0]

    class EntryCoder(beam.coders.Coder):
        def encode(self, value):
            return b"entry"

        def decode(self, encoded):
            log(f"decode {os.getpid()}")
            return 5

    beam.coders.registry.register_coder(Entry, EntryCoder)

    def build(pipeline):
        side = pipeline | beam.Impulse() | beam.Map(lambda _: Entry()).with_output_types(Entry)
        numbers = pipeline | beam.Create(range(100))
        return numbers | "Use" >> beam.ParDo(Use(), beam.pvalue.AsList(side))

    passes = setting(p.CACHING, caching, "Use"), setting(p.DATA_STORE, "logging", "Use")
    two_by_two = executors(tmp_path, {"num": 2, "capacity": 2})
    done = run(build, two_by_two, policy(*passes, plugins=LOGGING) + compilation)
    tasks = len(attempts_of(done, "Use"))
    fetches = [call for call in logged("call") if call[1] == "fetch"]
    elsewhere = max(Counter(found.executor for found in attempts_of(done, "Use")).values())
    assert tasks == 16 and len(logged("setup")) == 4
    assert len(logged("decode")) == (4 if caching else tasks)
    assert len(fetches) in ((1,) if caching else (elsewhere, tasks - elsewhere))
    assert sorted(done.elements) == list(range(5, 105))


def test_a_task_goes_to_the_executor_that_holds_its_input(tmp_path):
    def build(pipeline):
        one = pipeline | beam.Impulse() | "Make" >> beam.FlatMap(lambda _: noise(0))
        return one | "Use" >> beam.Map(lambda pair: pair[0])

    three = executors(tmp_path, {}, {"type": "middle"}, {})
    done = run(build, three, policy(setting(p.PLACEMENT, "middle", "Make")))
    assert stage_of(done, "Use").placement == p.ANYWHERE
    assert types_running(done, "Use") == {"middle"}
