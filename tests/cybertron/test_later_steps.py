"""Records that go on to a window or a stateful DoFn, and the everyday workloads, on OnyxRunner."""

import apache_beam as beam
import pytest
from apache_beam.transforms import userstate, window

from onyx_beam_runner.reports.cybertron import edge_savings
from tests.support import REFERENCE, run

pytestmark = pytest.mark.long


def events(pipeline, label, count=40):
    pairs = [(f"user{n % 3}", {"n": n, "at": n * 10, "blob": "x" * 200}) for n in range(count)]
    return pipeline | label >> beam.Create(pairs, reshuffle=False)


def shrunk_readers(build):
    """Checks the outputs against Beam's. Returns the first labels of the steps that got less."""
    found = run(build, "--onyx_cybertron=on", "--onyx_executors=1")
    assert sorted(found.elements) == sorted(run(build, runner=REFERENCE).elements)
    plan, savings = found.result.record.plan, edge_savings(found.result.record)
    assert not any(saving.stepped_back for saving in savings.values())
    shrunk = (n for n, saving in savings.items() if saving.bytes_after < saving.bytes_before * 0.6)
    return {plan.stages[plan.channels[n].consumers[0]].name.split("/")[0] for n in shrunk}


class ByBlob(window.NonMergingWindowFn):
    def assign(self, context):
        size = len(context.element["blob"]) if isinstance(context.element, dict) else 1
        return [window.IntervalWindow(0, 1000 + size)]

    def get_window_coder(self):
        return beam.coders.coders.IntervalWindowCoder()


def stamped(_, values):
    return (window.TimestampedValue(v, v["at"]) for v in values)


def shown(v, where=beam.DoFn.WindowParam):
    return repr((v["n"], where))


def test_records_are_followed_through_windows_that_only_look_at_time():
    def build(pipeline):
        def chain(name, before, after):
            found = events(pipeline, f"{name}/Make") | f"{name}/Before" >> beam.WindowInto(before)
            found = found | f"{name}/Group" >> beam.GroupByKey()
            found |= f"{name}/Stamp" >> beam.FlatMapTuple(stamped)
            if after:
                found |= f"{name}/After" >> beam.WindowInto(after)
            found |= f"{name}/Show" >> beam.Map(shown)
            return found | f"{name}/End" >> beam.WindowInto(window.GlobalWindows())

        return [
            chain("sliding", window.GlobalWindows(), window.SlidingWindows(60, 30)),
            chain("custom after", window.GlobalWindows(), ByBlob()),
            chain("custom before", ByBlob(), None),
        ] | beam.Flatten()

    assert shrunk_readers(build) == {"sliding"}


class Sums(beam.DoFn):
    TOTAL = userstate.CombiningValueStateSpec("total", sum)
    END = userstate.TimerSpec("end", userstate.TimeDomain.WATERMARK)

    def process(self, pair, total=beam.DoFn.StateParam(TOTAL), end=beam.DoFn.TimerParam(END)):
        total.add(pair[1]["n"])
        end.set(10)

    @userstate.on_timer(END)
    def finish(self, key=beam.DoFn.KeyParam, total=beam.DoFn.StateParam(TOTAL)):
        yield key, total.read()


class Buffers(beam.DoFn):
    SEEN = userstate.BagStateSpec("seen", beam.coders.FastPrimitivesCoder())

    def process(self, pair, seen=beam.DoFn.StateParam(SEEN)):
        seen.add(pair[1])
        yield pair[0], sum(len(v["blob"]) for v in seen.read())


def test_a_stateful_dofn_gets_what_it_reads_or_stores():
    def build(pipeline):
        return [
            events(pipeline, "A") | "sums/Keep" >> beam.ParDo(Sums()),
            events(pipeline, "B") | "buffers/Keep" >> beam.ParDo(Buffers()),
        ] | beam.Flatten()

    assert shrunk_readers(build) == {"sums"}


def pick(_, values, columns=()):
    return sum(v[column] for v in values for column in columns)


def test_a_list_among_a_steps_arguments_passes_the_workers_guards():
    def build(pipeline):
        groups = events(pipeline, "Make") | "columns/Group" >> beam.GroupByKey()
        return groups | beam.MapTuple(pick, columns=["n", "at"])

    assert shrunk_readers(build) == {"columns"}


def test_the_everyday_workloads_give_beams_results():
    pytest.importorskip("pydantic")
    from benchmarks.cybertron.everyday import EVERYDAY

    def build(pipeline):
        return [
            pipeline
            | f"{name}/Create" >> beam.Create(list(workload.records(200, 0)), reshuffle=False)
            | f"{name}/Group" >> beam.GroupByKey()
            | f"{name}/Consume" >> workload.consumer()
            | f"{name}/Show" >> beam.Map(lambda out, name: (name, repr(out)), name)
            for name, workload in EVERYDAY.items()
        ] | beam.Flatten()

    assert shrunk_readers(build) == set(EVERYDAY)
