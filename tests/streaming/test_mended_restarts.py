"""A stream is stopped part of the way, and started again with other code."""

from typing import NamedTuple

import apache_beam as beam
import pytest
from apache_beam.pvalue import AsDict, AsList, AsMultiMap
from apache_beam.transforms import userstate
from apache_beam.transforms.window import FixedWindows, Sessions, TimestampedValue

from onyx_runtime.errors import OnyxError
from tests.support import ONYX, wait_for
from tests.support.streams import events, note, notes

INLINE, WORKERS = "--onyx_cluster=inline", "--onyx_executors=2"


def restarted(folder, before, after, places=(INLINE, INLINE)):
    """Runs `before` on the numbers below 6, then `after` on the rest below 20."""

    def start(build, place):
        p = beam.Pipeline(
            argv=[ONYX, place, "--streaming", f"--onyx_checkpoint_dir={folder}/saved"]
        )
        numbers = events(p, 20, burst=2, pause=0.01, gate=(f"{folder}/open", 3))
        _ = build(numbers | beam.Map(note, folder / "read")) | "Out" >> beam.Map(
            note, folder / "out"
        )
        return p.run()

    first = start(before, places[0])
    wait_for(lambda: first.wait_until_finish(20) and len(notes(folder / "read")) == 6)
    first.cancel()
    (folder / "open").touch()
    start(after, places[1]).wait_until_finish()
    return sorted(text for _, text in notes(folder / "out"))


def seeded(numbers, name="Seed"):
    seed = numbers.pipeline | name >> beam.Create([1000])
    return (numbers, seed | beam.Map(lambda n: TimestampedValue(n, 1))) | beam.Flatten()


def total(numbers, windows=None):
    keyed = numbers | beam.WindowInto(windows or FixedWindows(100)) | beam.WithKeys(0)
    return keyed | "Total" >> beam.CombinePerKey(sum) | beam.Values()


def seeded_total(numbers):
    return total(seeded(numbers))


def reshuffled_total(numbers):
    return total(seeded(numbers) | beam.Reshuffle())


def with_sides(**views):
    """Each view has the numbers in one window, under a key that is its name."""

    def read(_, **sides):
        return {name: len(side) for name, side in sides.items() if isinstance(side, list)}

    def build(numbers):
        numbers |= beam.WindowInto(FixedWindows(100))
        sides = {name: view(numbers | name >> beam.WithKeys(name)) for name, view in views.items()}
        return numbers | beam.Filter(lambda n: n == 0) | "Read" >> beam.Map(read, **sides)

    return build


@pytest.mark.long
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (seeded_total, seeded_total),
        (seeded_total, reshuffled_total),
        (reshuffled_total, seeded_total),
        (total, seeded_total),
        (total, reshuffled_total),
    ],
)
def test_a_bounded_input_counts_once(tmp_path, before, after):
    assert restarted(tmp_path, before, after) == ["1190"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        (seeded_total, lambda numbers: total(seeded(numbers, "Renamed")), "'Renamed/"),
        (lambda numbers: total(numbers, Sessions(50)), total, "windows may merge"),
        (with_sides(b=AsList), with_sides(a=AsList, b=AsList), "side input 1"),
        (with_sides(a=AsDict), with_sides(a=AsMultiMap), "is now a multimap"),
    ],
)
def test_a_change_that_would_mislead_is_refused(tmp_path, before, after, cause):
    with pytest.raises(OnyxError, match=cause):
        restarted(tmp_path, before, after)


@pytest.mark.long
@pytest.mark.parametrize("places", [(INLINE, INLINE), (WORKERS, INLINE), (INLINE, WORKERS)])
def test_keys_of_a_class_that_is_made_again_stay_together(tmp_path, places):
    def build(numbers):
        class Key(NamedTuple):
            parity: int

        numbers |= beam.WindowInto(FixedWindows(100))
        return numbers | beam.Map(lambda n: (Key(n % 2), 1)) | beam.CombinePerKey(sum)

    expected = ["(Key(parity=0), 10)", "(Key(parity=1), 10)"]
    assert restarted(tmp_path, build, build, places) == expected


class SumOfSide(beam.DoFn):
    UNUSED = userstate.BagStateSpec("unused", beam.coders.VarIntCoder())

    def process(self, pair, side, unused=beam.DoFn.StateParam(UNUSED)):
        yield sum(side)


@pytest.mark.long
def test_a_record_that_waits_in_one_lane_keeps_its_view_for_fewer_lanes(tmp_path):
    """Its key is in the second of two lanes."""

    def build(numbers):
        side = numbers | beam.WindowInto(FixedWindows(10))
        # Its watermark is at the end at once, while the side input's is still in the first window.
        main = (
            numbers.pipeline
            | beam.Create([("a", 0)])
            | beam.Map(TimestampedValue, 1).with_output_types(tuple[str, int])
        )
        main |= "Main" >> beam.WindowInto(FixedWindows(10))
        return main | beam.ParDo(SumOfSide(), AsList(side))

    assert restarted(tmp_path, build, build, (WORKERS, INLINE)) == [str(sum(range(10)))]
