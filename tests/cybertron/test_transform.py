"""The PTransform and the test utility, on FnApiRunner."""

import pickle

import apache_beam as beam
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to

from benchmarks.cybertron.paper import WORKLOADS
from cybertron_transforms import Codec, GroupAndConsume, ShrinkPlan
from cybertron_transforms.testing import check_consumer
from cybertron_transforms.transform import _LazyGroup
from tests.support import ONYX, REFERENCE, run

PAIRS = [(i % 2, (str(i), "x" * 100)) for i in range(6)]


@pytest.mark.parametrize("name", WORKLOADS)
def test_workloads_shrink_and_give_the_same_output(name):
    workload = WORKLOADS[name]
    result = check_consumer(workload.consumer, workload.records(300, 0))
    assert result.error is None
    assert result.bytes_after < result.bytes_before * 0.765


def test_dropped_fields_pass_between_typed_steps():
    def consumer():
        flatten = beam.FlatMapTuple(lambda key, values: values).with_output_types(tuple[str, str])
        return flatten | beam.Map(lambda v: v[0])

    result = check_consumer(consumer, PAIRS)
    assert result.bytes_after * 10 < result.bytes_before


def test_what_leaves_the_consumer_is_whole():
    result = check_consumer(lambda: beam.FlatMapTuple(lambda key, values: values), PAIRS)
    assert not result.plan.shrinks
    assert result.bytes_after == result.bytes_before


def test_tagged_outputs_leave_whole():
    def route(group):
        for v in group[1]:
            yield v[0]
            if v[0] == "3":
                yield beam.pvalue.TaggedOutput("odd", v)

    with beam.Pipeline(FnApiRunner()) as pipeline:
        transform = GroupAndConsume(beam.FlatMap(route).with_outputs("odd", main="ids"))
        outputs = pipeline | beam.Create(PAIRS) | transform
        assert_that(outputs.ids, equal_to(list("012345")), label="ids")
        assert_that(outputs.odd, equal_to([PAIRS[3][1]]), label="odd")
    assert transform.plan.shrinks


def test_a_reader_that_is_added_later_is_taken_into_account():
    class Leaky(beam.PTransform):
        def expand(self, groups):
            self.values = groups | beam.FlatMapTuple(lambda key, values: values)
            return self.values | beam.Map(lambda v: v[0])

    with beam.Pipeline(FnApiRunner()) as pipeline:
        consumer = Leaky()
        _ = pipeline | beam.Create(PAIRS) | GroupAndConsume(consumer)
        assert_that(consumer.values | "Late" >> beam.Map(lambda v: v[1]), equal_to(["x" * 100] * 6))


@pytest.mark.parametrize("runner", [REFERENCE, ONYX])
def test_the_keys_of_dicts_reach_the_decoder_in_every_window(runner):
    transform = GroupAndConsume(beam.MapTuple(lambda key, values: sum(v["n"] for v in values)))

    def build(pipeline):
        pairs = [(0, {"n": n, f"note {n}": "x" * 100}) for n in range(4)]
        return (
            pipeline
            | beam.Create(pairs)
            | beam.Map(lambda pair: beam.window.TimestampedValue(pair, pair[1]["n"]))
            | beam.WindowInto(beam.window.FixedWindows(2))
            | transform
        )

    assert sorted(run(build, runner=runner).elements) == [1, 5]
    assert transform.plan.shrinks


def test_the_utility_reports_an_error_that_both_runs_raise():
    result = check_consumer(lambda: beam.MapTuple(lambda k, vs: [int(v[1][:2]) for v in vs]), PAIRS)
    assert result.error == "ValueError: invalid literal for int() with base 10: 'xx'"


def test_the_utility_reports_a_difference():
    consumers = iter([beam.MapTuple(lambda key, values: key), beam.MapTuple(lambda key, values: 7)])
    with pytest.raises(AssertionError, match=r"unexpected \['7'\]"):
        check_consumer(lambda: next(consumers), PAIRS)


def test_a_lazy_group_can_be_read_twice_and_encoded():
    coder = beam.coders.StrUtf8Coder()
    group = _LazyGroup((b"a", b"b"), Codec(ShrinkPlan(()), coder))
    assert list(group) == list(group) == pickle.loads(pickle.dumps(group)) == ["a", "b"]
