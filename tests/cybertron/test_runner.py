"""Cybertron inside OnyxRunner."""

import logging
import math
import os

import apache_beam as beam
import pytest
from apache_beam.transforms import trigger, window
from apache_beam.transforms.environments import EmbeddedPythonEnvironment

from cybertron_transforms.wire import marker
from onyx_beam_runner.clusters.choice import containers_for, resources_of
from onyx_beam_runner.compat.metrics import Cursor
from onyx_beam_runner.engine.codegen.code import Code
from onyx_beam_runner.engine.edges.sending import Sender
from onyx_beam_runner.engine.edges.shrinking import Shrinker
from onyx_beam_runner.engine.edges.wire import Wire
from onyx_beam_runner.model.components import Components
from onyx_beam_runner.model.properties import CYBERTRON, Shrinking
from onyx_beam_runner.options import Settings
from onyx_beam_runner.reports.cybertron import edge_savings
from onyx_beam_runner.submission import plan_pipeline
from onyx_runtime.data.writer import BlockWriter
from tests.support import ONYX, run, run_script

ON = "--onyx_cybertron=on"


def events(pipeline, label="Events", count=200):
    def event(i):
        return f"user{i % 5}", {"n": i, "kind": "ab"[i % 2], "blob": os.urandom(300)}

    return (
        pipeline
        | label >> beam.Create([count])
        | f"{label}/Make" >> beam.FlatMap(lambda n: map(event, range(n)))
    )


def total(key, values):
    return key, sum(v["n"] for v in values)


TOTALS = [(f"user{k}", sum(range(k, 200, 5))) for k in range(5)]


def shrunk_edges(outcome):
    return [edge for edge in edge_savings(outcome.result.record).values() if edge.records_shrunk]


def test_a_group_by_key_ships_less_and_the_report_says_how_much():
    def build(pipeline):
        return events(pipeline) | beam.GroupByKey() | beam.MapTuple(total)

    on, off = run(build, ON), run(build, "--onyx_cybertron=off")
    assert sorted(on.elements) == sorted(off.elements) == TOTALS
    [edge] = shrunk_edges(on)
    assert (edge.bytes_before, edge.bytes_after) == (
        off.totals["shuffle_bytes"],
        on.totals["shuffle_bytes"],
    )
    assert edge.bytes_after * 20 < edge.bytes_before
    assert edge_savings(off.result.record) == {}


@pytest.mark.parametrize("tags", [("left", "right"), ("a rather long tag", 7), None])
def test_each_side_of_a_co_group_by_key_keeps_its_own_fields(tags):
    first, second = tags or (0, 1)

    def join(key, sides):
        return key, sum(v["n"] for v in sides[first]), sorted(v[1] for v in sides[second])

    def build(pipeline):
        names = pipeline | "Names" >> beam.Create([("user0", ("x" * 300, "zero"))], reshuffle=False)
        inputs = [events(pipeline), names]
        return (
            (dict(zip(tags, inputs, strict=True)) if tags else inputs)
            | beam.CoGroupByKey()
            | beam.MapTuple(join)
        )

    outcome = run(build, ON)
    assert sorted(outcome.elements) == [(k, n, ["zero"] * (k == "user0")) for k, n in TOTALS]
    assert [edge.bytes_after * 10 < edge.bytes_before for edge in shrunk_edges(outcome)] == [
        True
    ] * 2


def test_a_reshuffle_ships_what_the_steps_after_it_read():
    def build(pipeline):
        lines = (
            pipeline
            | beam.Create([1])
            | beam.FlatMap(lambda _: [f"{i},{'x' * 99}" for i in range(9)])
        )
        return (
            lines
            | beam.Reshuffle()
            | "Split" >> beam.Map(lambda s: s.split(","))
            | beam.Map(lambda t: t[0])
        )

    outcome = run(build, ON)
    assert sorted(outcome.elements) == list("012345678")
    assert [edge.records_shrunk for edge in shrunk_edges(outcome)] == [9]


@pytest.mark.parametrize(
    "windowing",
    [
        beam.WindowInto(window.SlidingWindows(20, 10)),
        beam.WindowInto(window.Sessions(10)),
        beam.WindowInto(
            window.FixedWindows(10),
            trigger=trigger.AfterWatermark(late=trigger.AfterCount(1)),
            accumulation_mode=trigger.AccumulationMode.ACCUMULATING,
        ),
    ],
    ids=["sliding", "sessions", "triggered"],
)
def test_windowed_groups_may_hold_dropped_fields(windowing):
    def build(pipeline):
        stamped = events(pipeline) | beam.Map(lambda pair: window.TimestampedValue(pair, 1))
        consumer = beam.MapTuple(lambda k, vs: (k, sum(v["n"] for v in vs if v["kind"] == "a")))
        return stamped | windowing | beam.GroupByKey() | consumer

    outcome = run(build, ON)
    assert set(outcome.elements) == {
        (f"user{k}", sum(range(6 * k % 10, 200, 10))) for k in range(5)
    }
    assert shrunk_edges(outcome)


def test_records_that_leave_the_stage_stay_whole():
    def build(pipeline):
        values = events(pipeline) | beam.GroupByKey() | beam.FlatMapTuple(lambda _, vs: vs)
        count = values | beam.Map(lambda v: 1) | beam.CombineGlobally(sum)
        return values | beam.Map(lambda v, n: len(v["blob"]) + n, beam.pvalue.AsSingleton(count))

    outcome = run(build, ON)
    assert outcome.elements == [500] * 200
    assert not shrunk_edges(outcome)


def test_a_group_that_does_not_fit_in_memory_is_decoded_as_it_is_read():
    def build(pipeline):
        pairs = events(pipeline, count=40_000) | beam.MapTuple(lambda _, v: (0, v))
        return pairs | beam.GroupByKey() | beam.MapTuple(lambda k, vs: total(k, vs)[1])

    outcome = run(build, ON, "--onyx_memory=1M")
    assert outcome.elements == [sum(range(40_000))]
    assert outcome.totals["spilled_bytes"] > 0
    assert shrunk_edges(outcome)


def test_the_keys_of_wide_records_count_towards_the_size_of_their_group(caplog):
    def build(pipeline):
        wide = dict.fromkeys(map(str, range(400)), 0)
        pairs = events(pipeline, count=1000) | beam.MapTuple(lambda _, v: (0, v | wide))
        return pairs | beam.GroupByKey() | beam.MapTuple(lambda k, vs: (total(k, vs)[1], type(vs)))

    caplog.set_level(logging.INFO)
    outcome = run(build, ON, "--onyx_memory=8M")
    assert outcome.elements == [(sum(range(1000)), list)]
    assert "A large group is loaded whole" in caplog.text  # Only a large one would be.
    assert shrunk_edges(outcome)


def test_auto_stops_in_the_middle_of_an_edge_where_it_does_not_pay():
    def build(pipeline):
        # Thousands of tokens to look at, for a saving of a few bytes.
        pairs = (
            pipeline
            | beam.Create([1])
            | beam.FlatMap(lambda _: [(i % 3, "a," * 2000 + f"unread {i}") for i in range(300)])
        )
        consumer = beam.FlatMapTuple(
            lambda k, lines: [sum(t.startswith("a") * (k < 3) for t in s.split(",")) for s in lines]
        )
        return pairs | beam.GroupByKey() | consumer

    outcome = run(build, "--onyx_policy=unsplit")  # Each part of a split task would switch.
    assert outcome.elements == [2000] * 300
    [edge] = edge_savings(outcome.result.record).values()
    assert (edge.mode, edge.records_shrunk, edge.switches) == ("auto", 0, 1)


def test_a_whole_record_that_looks_shrunk_arrives_intact_after_auto_has_stopped():
    def build(pipeline):
        records = pipeline | beam.Create([1]) | beam.FlatMap(lambda _: [b"\xf7\x01"] * 200)
        return (
            records
            | beam.Map(bytes).with_output_types(bytes)
            | beam.Reshuffle()
            | beam.Map(lambda raw: raw[:2])
        )

    outcome = run(build)
    assert outcome.elements == [b"\xf7\x01"] * 200
    [escaped] = [edge for edge in edge_savings(outcome.result.record).values() if edge.switches]
    assert escaped.bytes_after > escaped.bytes_before and not escaped.records_shrunk


def test_auto_goes_on_where_it_pays():
    def build(pipeline):
        pairs = (
            pipeline
            | beam.Create([1])
            | beam.FlatMap(lambda _: (("k", {"n": i, "blob": bytes(1 << 20)}) for i in range(200)))
        )
        return pairs | beam.GroupByKey() | beam.MapTuple(total)

    outcome = run(build)
    assert outcome.elements == [("k", sum(range(200)))]
    assert [(edge.records_shrunk, edge.switches) for edge in shrunk_edges(outcome)] == [(200, 0)]


def test_a_blocks_digest_does_not_depend_on_which_records_were_shrunk():
    pipeline = beam.Pipeline(argv=[ONYX, ON])
    _ = (
        pipeline
        | beam.Create([("k", {"n": 0, "blob": ""})])
        | beam.GroupByKey()
        | beam.MapTuple(total)
    )
    settings = Settings.from_options(pipeline.options)
    proto = pipeline.to_runner_api(default_environment=EmbeddedPythonEnvironment.default())
    plan = plan_pipeline(proto, settings, resources_of(containers_for(settings)), {}).plan
    [channel] = [channel for channel in plan.channels if CYBERTRON in channel.edge]
    wire = Wire(channel.edge.encoding, Components(proto.components), channel.edge[CYBERTRON].plan)

    forced = Shrinking(wire.cybertron.plan, None)

    def written(blobs, shrunk):
        sender, code = Sender(wire, None, Shrinker(wire.cybertron, forced)), Code(Cursor())
        sender.start(BlockWriter(channel, 0, 1 << 20, math.inf, None))
        sender.write(code, "pair", "None")
        send = code.function("pair")
        for index, blob in enumerate(blobs):
            if index == shrunk:
                sender.shrinker.gate.shrink = None
            send(("k", {"n": 1, "blob": blob * 50}))
        room, block = sender.writer.room, sender.writer.close()
        return block.digest, room, block.bytes.sum()

    digests, rooms, sizes = zip(
        written("abc", 0), written("cab", 1), written("abc", 3), strict=True
    )
    assert len(set(digests)) == len(set(rooms)) == 1
    assert sizes[0] > sizes[1] > sizes[2]
    assert written("abd", 3)[0] != digests[0]


def test_a_marker_where_no_edge_can_step_back_fails_the_job():
    def swallow(_):
        try:
            return str(marker.DROPPED)
        except BaseException:
            return "hidden"

    with pytest.raises(RuntimeError, match="used a field that was dropped"):
        run(lambda pipeline: pipeline | beam.Create([1]) | beam.Map(swallow))


def test_a_bad_mode_is_refused():
    with pytest.raises(ValueError, match="--onyx_cybertron must be auto, on or off, not 'always'"):
        run(events, "--onyx_cybertron=always")


def test_explain_on_a_script_with_classes_and_constants_of_its_own(tmp_path):
    script = """
        import dataclasses, sys
        import apache_beam as beam

        WANTED = "buy"

        @dataclasses.dataclass
        class Event:
            kind: str
            amount: int
            note: str

        class Total(beam.DoFn):
            def process(self, element):
                print("total", sum(e.amount for e in element[1] if e.kind == WANTED))

        p = beam.Pipeline(argv=sys.argv[1:])
        events = p | beam.Create([(1, Event("buy", 3, "x" * 99)), (1, Event("see", 4, "y"))])
        events | "Some" >> beam.GroupByKey() | beam.ParDo(Total())
        events | "All" >> beam.GroupByKey() | beam.MapTuple(lambda k, es: repr(es))
        from onyx_beam_runner.reports.cybertron import edge_savings
        print("bytes", min(edge.bytes_after for edge in edge_savings(p.run().record).values()))
    """
    done = run_script(tmp_path, script, ON, "--onyx_explain")
    assert done.returncode == 0, done.stderr
    assert "total 3\n" in done.stdout
    assert "keep record.amount, for the records that need it\n" in done.stdout
    assert "drop the other attributes of record" in done.stdout
    assert 'whole record: job.py:20: events | "All" >>' in done.stdout
    assert int(done.stdout.rpartition("bytes ")[2]) < 20
