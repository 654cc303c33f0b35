"""State, timers, splittable DoFns and bundle finalization."""

import apache_beam as beam
import pytest
from apache_beam.io.restriction_trackers import OffsetRange, OffsetRestrictionTracker
from apache_beam.transforms import userstate, window
from apache_beam.transforms.core import RestrictionProvider
from apache_beam.utils.timestamp import Timestamp

from tests.support import run

BOTH_PATHS = pytest.mark.parametrize("flags", [[], ["--onyx_policy=interpret"]])
NUMBERS = beam.coders.VarIntCoder()


class Alarms(beam.DoFn):
    """Sets an alarm for each value. The one at 3 sets another, which falls between the rest."""

    RUNG = userstate.BagStateSpec("rung", NUMBERS)
    ALARM = userstate.TimerSpec("alarm", beam.TimeDomain.WATERMARK)
    END = userstate.TimerSpec("end", beam.TimeDomain.WATERMARK)

    def process(
        self,
        pair,
        w=beam.DoFn.WindowParam,
        alarm=beam.DoFn.TimerParam(ALARM),
        end=beam.DoFn.TimerParam(END),
    ):
        end.set(w.max_timestamp())
        alarm.set(pair[1], dynamic_timer_tag=str(pair[1]))

    @userstate.on_timer(ALARM)
    def ring(
        self,
        tag=beam.DoFn.DynamicTimerTagParam,
        rung=beam.DoFn.StateParam(RUNG),
        alarm=beam.DoFn.TimerParam(ALARM),
    ):
        rung.add(int(tag))
        if tag == "3":
            alarm.set(4, dynamic_timer_tag="4")

    @userstate.on_timer(END)
    def report(self, key=beam.DoFn.KeyParam, rung=beam.DoFn.StateParam(RUNG)):
        yield repr(key), rung.read()


class Remember(beam.DoFn):
    SEEN = userstate.SetStateSpec("seen", NUMBERS)
    TIMED = userstate.OrderedListStateSpec("timed", NUMBERS)

    def process(self, pair, seen=beam.DoFn.StateParam(SEEN), timed=beam.DoFn.StateParam(TIMED)):
        seen.add(pair[1] % 2)
        timed.add((Timestamp(pair[1]), pair[1]))
        if len(list(timed.read())) == 5:
            timed.clear_range(Timestamp(2), Timestamp(4))
            yield sorted(seen.read()), [n for _, n in timed.read_range(Timestamp(0), Timestamp(5))]


class Halves(RestrictionProvider):
    def initial_restriction(self, size):
        return OffsetRange(0, size)

    def create_tracker(self, restriction):
        return OffsetRestrictionTracker(restriction)

    def split(self, size, restriction):
        return restriction.split(size // 2)

    def restriction_size(self, size, restriction):
        return restriction.size()


HALVES = Halves()


class CountInSpurts(beam.DoFn):
    def process(self, size, tracker=beam.DoFn.RestrictionParam(HALVES)):
        start = tracker.current_restriction().start
        for n in range(start, start + 3):
            if not tracker.try_claim(n):
                return
            yield start, n
        tracker.defer_remainder()


@BOTH_PATHS
def test_timers_fire_in_order_for_each_key_and_window(flags):
    events = [(key, n) for n in (7, 12, 1, 3, 18, 5, 11) for key in (1, 1.0)]

    def build(p):
        pairs = p | beam.Create(events).with_output_types(tuple[object, int])
        timed = pairs | beam.Map(lambda pair: window.TimestampedValue(pair, pair[1]))
        return timed | beam.WindowInto(window.FixedWindows(10)) | beam.ParDo(Alarms())

    assert sorted(run(build, *flags).elements) == [
        (key, rung) for key in ("1", "1.0") for rung in ([1, 3, 4, 5, 7], [11, 12, 18])
    ]


@BOTH_PATHS
def test_set_and_ordered_list_state(flags):
    pairs = [("k", n) for n in (4, 2, 5, 1, 3)]
    found = run(lambda p: p | beam.Create(pairs) | beam.ParDo(Remember()), *flags)
    assert found.elements == [([0, 1], [1, 4])]


def test_a_splittable_dofn_is_split_and_resumed():
    found = run(lambda p: p | beam.Create([10]) | beam.ParDo(CountInSpurts())).elements
    starts = [0, 0, 0, 3, 3, 5, 5, 5, 8, 8]
    assert sorted(found) == list(zip(starts, range(10), strict=True))


def test_only_committed_bundles_are_finalized(tmp_path):
    class Acknowledge(beam.DoFn):
        def process(self, n, finalizer=beam.DoFn.BundleFinalizerParam):
            is_first_try = n == 0 and not (tmp_path / "tried").exists()
            finalizer.register((tmp_path / f"ack-{'lost' if is_first_try else n}").touch)
            if is_first_try:
                (tmp_path / "tried").touch()
                raise OSError("once")
            yield n

    run(lambda p: p | beam.Create(range(3)) | beam.ParDo(Acknowledge()), "--onyx_max_attempts=2")
    assert sorted(file.name for file in tmp_path.glob("ack-*")) == ["ack-0", "ack-1", "ack-2"]
