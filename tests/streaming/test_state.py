"""State, timers and windows that outlast an epoch, and side inputs that change."""

import json

import apache_beam as beam
import pytest
from apache_beam.coders import BytesCoder, VarIntCoder
from apache_beam.pvalue import AsDict, AsList, AsMultiMap, AsSingleton
from apache_beam.testing.test_stream import TestStream as Script
from apache_beam.transforms import trigger, userstate
from apache_beam.transforms.window import FixedWindows, GlobalWindows, TimestampedValue

from onyx_beam_runner.engine.edges.pair_classes import MARK
from onyx_beam_runner.engine.streaming import waiting
from tests.support import ONYX, run, wait_for
from tests.support.streams import events, note, notes

INLINE = "--onyx_cluster=inline"
EACH = {"trigger": trigger.Repeatedly(trigger.AfterCount(1)), "accumulation_mode": 1}


class Hoard(beam.DoFn):
    """Keeps every value until its window ends."""

    BAG = userstate.BagStateSpec("bag", BytesCoder())
    COUNT = userstate.ReadModifyWriteStateSpec("count", VarIntCoder())
    END = userstate.TimerSpec("end", userstate.TimeDomain.WATERMARK)

    def process(
        self,
        pair,
        window=beam.DoFn.WindowParam,
        bag=beam.DoFn.StateParam(BAG),
        count=beam.DoFn.StateParam(COUNT),
        end=beam.DoFn.TimerParam(END),
    ):
        bag.add(pair[1])
        count.write((count.read() or 0) + 1)
        end.set(window.max_timestamp())

    @userstate.on_timer(END)
    def finish(
        self,
        key=beam.DoFn.KeyParam,
        bag=beam.DoFn.StateParam(BAG),
        count=beam.DoFn.StateParam(COUNT),
    ):
        values = bag.read()
        bag.clear()
        yield key, (count.read(), sum(map(int, values)))


def summed(key, values):
    return key, (len(values), sum(map(int, values)))


@pytest.mark.long
@pytest.mark.parametrize(
    "keeper",
    [beam.ParDo(Hoard()), beam.GroupByKey() | beam.MapTuple(summed)],
    ids=["state", "group"],
)
def test_state_far_past_the_budget_gives_the_same_answer(keeper):
    def key_of(number):
        return number % 1500 if number % 3 else -1

    def build(p):
        pairs = events(p, 9000) | beam.Map(lambda number: (key_of(number), b"%01000d" % number))
        return pairs | beam.WindowInto(FixedWindows(10**6)) | keeper

    expected = {}
    for number in range(9000):
        count, total = expected.get(key_of(number), (0, 0))
        expected[key_of(number)] = count + 1, total + number
    assert sorted(run(build, "--onyx_memory=2M").elements) == sorted(expected.items())


def test_expired_windows_leave_nothing_in_the_checkpoint(tmp_path):
    flags = [ONYX, "--streaming", f"--onyx_checkpoint_dir={tmp_path}/saved"]
    p = beam.Pipeline(argv=flags)
    numbers = events(p, splits=1, pause=0.02, gate=(f"{tmp_path}/never", 101))
    pairs = (
        numbers
        | beam.Filter(lambda n: n < 100)
        | beam.Map(lambda n: (n % 3, b"1"))
        | beam.WindowInto(FixedWindows(10))
    )
    _ = (
        pairs
        | "Hoard" >> beam.ParDo(Hoard())
        | "Group" >> beam.GroupByKey()
        | beam.Map(note, tmp_path / "seen")
    )
    result = p.run()
    wait_for(lambda: len(notes(tmp_path / "seen")) == 30)
    result.cancel()
    manifest = json.loads((tmp_path / "saved/onyx-checkpoint/manifest.json").read_text())
    has_state = {one["label"]: any(one["lanes"]) for one in manifest["body"]["stream"]["stages"]}
    assert (has_state["Hoard"], has_state["Group"], any(has_state.values())) == (False, False, True)


def test_a_stateful_step_drops_and_counts_elements_of_expired_windows():
    script = Script().add_elements([TimestampedValue(("k", b"1"), 1)]).advance_watermark_to(10)
    script.add_elements([TimestampedValue(("k", b"2"), 2), TimestampedValue(("k", b"4"), 12)])
    found = run(
        lambda p: p | script | beam.WindowInto(FixedWindows(10)) | beam.ParDo(Hoard()), INLINE
    )
    assert found.elements == [("k", (1, 1)), ("k", (1, 4))]
    assert found.totals["late_records_dropped"] == 1


def test_a_combiner_keeps_accumulators_and_not_its_elements(tmp_path):
    class Counted(beam.combiners.CountCombineFn):
        def add_inputs(self, accumulator, elements):
            return accumulator + sum(bool(note(1, tmp_path / "added")) for _ in elements)

    script = Script()
    for _ in range(40):
        script.add_elements([("k", 1), ("k", 1)])
    often = beam.WindowInto(GlobalWindows(), trigger.Repeatedly(trigger.AfterCount(2)), 2)
    found = run(lambda p: p | script | often | beam.CombinePerKey(Counted()), INLINE)
    assert found.elements == [("k", count) for count in range(2, 81, 2)]
    assert len(notes(tmp_path / "added")) == 80


@pytest.mark.long
@pytest.mark.parametrize(
    ("view", "read"),
    [
        (AsSingleton, lambda side: side[1]),
        (AsDict, lambda side: side["rate"]),
        (AsList, lambda side: sum(rate for _, rate in side)),
        (AsMultiMap, lambda side: sum(side["rate"])),
    ],
)
def test_a_slowly_updating_side_input_shows_its_latest_pane(view, read):
    script = Script().add_elements(["waits"], tag="main").add_elements([("rate", 1)], tag="side")
    script.add_elements(["first"], tag="main").add_elements([("rate", 2)], tag="side")
    script.add_elements(["second"], tag="main")

    def build(p):
        streams = p | script
        side = streams["side"] | beam.WindowInto(GlobalWindows(), **EACH)
        return streams["main"] | beam.Map(lambda word, side: (word, read(side)), view(side))

    assert run(build, INLINE).elements == [("waits", 1), ("first", 1), ("second", 2)]


def test_elements_wait_for_their_side_window_and_are_not_made_late_by_it():
    def build(p):
        numbers = events(p, 60, burst=3) | beam.WindowInto(FixedWindows(20))
        totals = numbers | beam.CombineGlobally(sum).without_defaults()
        shares = numbers | beam.Map(lambda number, total: (total, number), AsSingleton(totals))
        return shares | beam.GroupByKey() | beam.MapTuple(lambda total, group: (total, sum(group)))

    assert sorted(run(build).elements) == [(190, 190), (590, 590), (990, 990)]


def test_a_batch_trigger_gives_a_last_pane_of_what_it_never_fired_for():
    never_enough = beam.WindowInto(FixedWindows(10), trigger.Repeatedly(trigger.AfterCount(3)), 1)
    pairs = [TimestampedValue(("k", 1), 0)] * 2
    found = run(
        lambda p: (
            p | beam.Impulse() | beam.FlatMap(lambda _: pairs) | never_enough | beam.GroupByKey()
        )
    )
    assert found.elements == [("k", [1, 1])]


def test_a_multimap_forgets_the_keys_that_its_latest_pane_lacks():
    def build(p):
        script = Script().add_elements([("a", 1)], tag="side").add_elements([("b", 2)], tag="side")
        streams = p | script.add_elements(["a", "b"], tag="main")
        side = (
            streams["side"]
            | beam.WindowInto(GlobalWindows(), **EACH)
            | beam.Map(tuple).with_output_types(tuple[str, int])
        )
        return streams["main"] | beam.Map(lambda key, view: list(view[key]), AsMultiMap(side))

    assert sorted(run(build, INLINE).elements) == [[], [2]]


def test_a_timers_output_waits_for_a_side_input_without_becoming_late():
    def build(p):
        script = Script().add_elements([TimestampedValue(1, 1)], tag="side")
        script.add_elements([TimestampedValue(("k", 7), 1)], tag="main")
        script.advance_watermark_to(20, "main").add_elements([TimestampedValue(2, 2)], tag="side")
        streams = p | script
        main, side = (streams[t] | t >> beam.WindowInto(FixedWindows(10)) for t in ("main", "side"))
        batches = main | beam.GroupIntoBatches(5)
        joined = batches | beam.Map(lambda pair, seen: (pair[0], [*pair[1], *seen]), AsList(side))
        return joined | beam.GroupByKey()

    assert run(build, INLINE).elements == [("k", [[7, 1, 2]])]


@pytest.mark.long
def test_a_pane_that_outgrows_memory_is_seen_whole():
    def build(p):
        tick = p | Script().add_elements([0])
        pairs = tick | beam.FlatMap(lambda _: (("k", f"{n:0100}") for n in range(200_000)))
        side = pairs | beam.WindowInto(GlobalWindows(), **EACH)
        return tick | beam.Map(lambda _, view: len(view["k"]), AsMultiMap(side))

    assert run(build, "--onyx_executors=1", "--onyx_memory=64M").elements == [200_000]


def test_a_combine_with_fanout_takes_data_within_the_allowed_lateness():
    def build(p):
        script = Script().add_elements([TimestampedValue(("k", 1), 1)]).advance_watermark_to(12)
        pairs = p | script.add_elements([TimestampedValue(("k", 8), 5)])
        pairs |= beam.WindowInto(FixedWindows(10), allowed_lateness=10)
        return pairs | beam.CombinePerKey(sum).with_hot_key_fanout(2)

    assert sorted(run(build, INLINE, "--allow_unsafe_triggers").elements) == [("k", 1), ("k", 8)]


class Noted(tuple):
    """A pair with attributes, which travels whole in its record's context."""


class Joining(beam.DoFn):
    UNUSED = userstate.BagStateSpec("unused", BytesCoder())

    def process(self, pair, side, _=beam.DoFn.StateParam(UNUSED)):
        yield type(pair).__name__, pair[1], len(pair.note), side


def test_a_large_pair_of_its_own_class_waits_for_a_side_input():
    sizes = [1, 70_000, 2, 200_000]

    def noted(size):
        pair = Noted(("key", size))
        pair.note = "x" * size
        return pair

    def build(p):
        streams = p | Script().add_elements(sizes, tag="main").add_elements([7], tag="side")
        side = streams["side"] | beam.WindowInto(GlobalWindows(), **EACH)
        pairs = streams["main"] | beam.Map(noted).with_output_types(tuple[str, object])
        return pairs | beam.ParDo(Joining(), AsList(side))

    assert run(build, INLINE).elements == [("Noted", size, size, [7]) for size in sizes]


@pytest.mark.parametrize("context", [b"", b"short", MARK.ljust(0xFFFF, b"\0")], ids=len)
def test_a_waiting_record_with_a_size_of_two_bytes_keeps_its_stored_form(context):
    stored = len(context).to_bytes(2) + context + b"value"
    assert waiting._packed(context, b"value") == stored
    assert waiting._context_and_value(stored) == (context, b"value")
