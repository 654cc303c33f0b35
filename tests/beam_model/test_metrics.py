import apache_beam as beam
import pytest
from apache_beam.metrics import Metrics, MetricsFilter
from apache_beam.metrics.metric import Lineage
from apache_beam.transforms import userstate

from tests.support import REFERENCE, run


def measure(n):
    Metrics.counter("shop", "sales").inc(n)
    Metrics.distribution("shop", "sizes").update(n)
    Metrics.gauge("shop", "level").set(7)
    Metrics.string_set("shop", "digits").add(str(n % 3))
    Metrics.bounded_trie("shop", "paths").add(("shelf", str(n % 2)))
    return n


def measure_around_yields(n):
    measure(n)
    yield n
    measure(1)


class MeasuredSum(beam.combiners.CountCombineFn):
    def add_input(self, accumulator, n):
        return accumulator + measure(n)

    def extract_output(self, accumulator):
        return measure(accumulator)


class MeasureOnTimer(beam.DoFn):
    DUE = userstate.TimerSpec("due", beam.TimeDomain.WATERMARK)

    def process(self, pair, due=beam.DoFn.TimerParam(DUE)):
        due.set(1)

    @userstate.on_timer(DUE)
    def fire(self):
        yield measure(5)


def by_step(result):
    shown = {
        "gauges": lambda gauge: gauge.value,
        "bounded_tries": lambda trie: set(trie.flattened()),
    }
    return {
        (metric.key.step, metric.key.metric.name): shown.get(kind, lambda m: m)(metric.committed)
        for kind, metrics in result.metrics().query(MetricsFilter().with_namespace("shop")).items()
        for metric in metrics
    }


@pytest.mark.parametrize("flags", [[], ["--onyx_policy=interpret"]])
def test_every_kind_of_metric_matches_beams_for_each_step(flags):
    def build(p):
        return (
            p
            | beam.Create(range(20))
            | "Outer" >> beam.FlatMap(measure_around_yields)
            | "Inner" >> beam.Map(measure)
            | "Sum" >> beam.CombineGlobally(MeasuredSum())
        )

    found = by_step(run(build, *flags).result)
    assert (found["Outer", "sales"], found["Inner", "sales"]) == (210, 190)
    assert found == by_step(run(build, runner=REFERENCE).result)


def test_a_timers_metrics_belong_to_its_step():
    def build(p):
        pairs = p | beam.Create([("a", 1), ("a", 2), ("b", 3)])
        return pairs | "Timed" >> beam.ParDo(MeasureOnTimer()) | "Next" >> beam.Map(measure)

    found = by_step(run(build).result)
    assert (found["Timed", "sales"], found["Next", "sales"]) == (10, 10)


def test_lineage_names_the_files_read_and_written(tmp_path):
    (tmp_path / "in.txt").write_text("a\nb\n" * 500)

    def build(p):
        lines = p | beam.io.ReadFromText(str(tmp_path / "in.txt"))
        return lines | beam.io.WriteToText(str(tmp_path / "out"), num_shards=2)

    ours, beams = run(build).result.metrics(), run(build, runner=REFERENCE).result.metrics()
    for direction in (Lineage.SOURCE, Lineage.SINK):
        assert Lineage.query(ours, direction) == Lineage.query(beams, direction) != set()


def test_monitoring_metrics_add_each_steps_time():
    result = run(lambda p: p | beam.Create([1, 2]) | "Count" >> beam.Map(measure)).result
    found = result.monitoring_metrics().query(MetricsFilter().with_step("Count"))["counters"]
    assert {metric.key.metric.name for metric in found} == {
        "sales",
        "metric:ptransform_execution_time:total_msecs:v1",
    }
    assert "beam:metric:user:sum_int64:v1" in {info.urn for info in result.monitoring_infos()}
