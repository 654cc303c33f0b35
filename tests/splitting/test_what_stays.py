"""Work that would not be the same in another task stays where it is."""

import dataclasses
import datetime
import io
import math
import os
import random
import tempfile
import threading
import time
from pathlib import Path
from xml.etree import ElementTree

import apache_beam as beam
import dateutil.tz
import numpy as np
import pandas as pd
import pytest
from apache_beam.io.range_trackers import OffsetRangeTracker
from apache_beam.io.restriction_trackers import OffsetRestrictionTracker
from google.protobuf.struct_pb2 import Struct
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from benchmarks.spreading import CountUpTo, Load, SlowSource
from onyx_beam_runner.engine.edges.contexts import INITIAL
from onyx_beam_runner.engine.residuals.packing import ElementPacker
from onyx_beam_runner.packing.values import ANY_TYPE, ValuePacker
from onyx_runtime.data.lazy_sequence import LazySequence
from tests.splitting.elements import (
    MISSING,
    UNSET,
    BadLineError,
    Colour,
    Forgetful,
    Plain,
    Point,
    Slotted,
    Stateless,
    Tagged,
    Url,
)
from tests.support import run, run_script


def pack(value, steps=(), since=None):
    values = ValuePacker(steps, since or time.time())
    return ElementPacker(beam.coders.coders.GlobalWindowCoder, values).pack(value, INITIAL)


def test_ordinary_objects_can_move():
    row, array = beam.Row(a=1), np.arange(3)
    for value in (
        Plain([1]),
        Slotted(float("nan")),
        Colour.RED,
        Point(1, 2),
        row,
        array,
        Path("a"),
        set(range(100)) - set(range(90)) | {f"word {n}" for n in range(200)},
    ):
        assert pack({"in": (value,)}), value


def test_what_a_copy_would_change_cannot():
    held, unsendable = Plain(1), (threading.Lock(), (n for n in "ab"), LazySequence([], list))
    for value in (Forgetful(1), Slotted(Forgetful(1)), object(), MISSING, held, *unsendable):
        assert pack([value], steps=[{"models": [held]}]) is None, value


def test_a_value_that_is_no_attribute_must_arrive_too():
    tagged = Tagged("a")
    tagged.tag = 1
    assert pack(tagged) and pack(ValueError("a")) and pack(np.array([tagged], object))
    assert not any(map(pack, (Url("a"), BadLineError("a"), np.array([Url("a")], object))))


def test_an_exception_stays_with_its_traceback():
    with pytest.raises(ValueError, match="int") as raised:
        int("a")
    assert not pack(("a", raised.value))


def test_an_opened_image_stays_with_its_file(tmp_path):
    page = Image.new("L", (2, 2))
    page.save(tmp_path / "a.tiff", save_all=True, append_images=[page])
    with Image.open(tmp_path / "a.tiff") as image:
        assert not pack([image], since=time.time() + 1) and pack([image.convert("RGB")])


def test_an_image_stays_if_its_pickle_would_drop_something():
    plain, named, turned = (Image.new("RGBA", (2, 2), (9, 8, 7, 0)) for _ in range(3))
    named.format, turned.getexif()[274] = "JPEG", 6
    assert pack(plain) and pack(plain.convert("RGB").quantize())
    assert not pack(named) and not pack(turned)
    clear = plain.quantize()  # Before 13.1, Pillow's pickles drop a palette's transparency.
    assert not pack(clear) or moved(clear).convert("RGBA").tobytes() == plain.tobytes()


def test_a_data_frames_cells_must_arrive_too():
    assert pack(pd.DataFrame({"a": [[1], None], "b": [1, 2], "c": pd.Categorical(["x", "y"])}))
    assert not pack(pd.Series(["a", MISSING])) and not pack(pd.DataFrame({"a": [Forgetful(1)]}))


def test_arrays_stay_if_they_share_memory():
    grid = np.zeros((3, 3))
    assert pack(list(grid)) and pack((grid[:, :2], grid[:, 2])) and pack(grid[:, 0])
    assert not pack((grid, grid[1])) and not pack({"in": grid[:2], "out": grid[1:]})


def test_a_data_frame_stays_with_a_view_of_it():
    frame = pd.DataFrame(grid := np.zeros((3, 2)), columns=["a", "b"], copy=False)
    assert pack((frame, frame.copy())) and pack((frame["a"], frame["b"])) and pack(frame)
    assert not pack((frame, grid)) and not pack((frame["a"], grid[0]))
    assert pack([pd.DataFrame(np.zeros((2, 200)), copy=False) for _ in range(2)])


@pytest.mark.long
@pytest.mark.parametrize(
    ("library", "wrap"),
    [
        ("torch", lambda torch, grid: torch.from_numpy(grid)),
        ("xarray", lambda xarray, grid: xarray.DataArray(grid)),
        ("xarray", lambda xarray, grid: xarray.Dataset({"heat": (("x", "y"), grid)})),
    ],
)
def test_a_tensor_or_labelled_array_stays_with_a_view_of_it(library, wrap):
    wrapped = wrap(pytest.importorskip(library), grid := np.zeros((3, 2)))
    assert pack((wrapped, grid.copy())) and not pack((wrapped, grid[1]))


@pytest.mark.long
def test_scipys_matrices_stay_with_their_views_and_its_distributions_with_their_generator():
    sparse, stats = (pytest.importorskip(f"scipy.{name}") for name in ("sparse", "stats"))
    matrix = sparse.csr_matrix(np.eye(2))
    assert pack((matrix, matrix.copy())) and not pack((matrix, matrix.T))
    assert not pack(stats.norm(0, 1))


def test_records_and_pandas_arrays_stay_with_what_they_are_views_of():
    records, counts = np.zeros(2, [("a", "i4")]), pd.Series([1, 2], dtype="Int64")
    assert pack((records, records.copy()[0])) and pack((counts, counts.copy().array))
    assert not pack((records, records[0])) and not pack((counts, counts.array))


def test_labels_and_repeated_hours_must_arrive_too():
    assert pack(pd.Series([1], [("a", 1)])) and not pack(pd.Series([1], [MISSING]))
    assert not pack(pd.Series([MISSING], dtype="category"))
    assert pack(np.str_("a")) and (not pack(padded := np.str_("a\0")) or len(moved(padded)) == 2)
    second = pd.Timestamp(datetime.datetime(2020, 10, 25, 2, 30, fold=1))
    assert not pack(second) or moved(second).fold == 1


class Dice(random.Random):
    pass


def test_an_element_stays_with_its_random_generator():
    rng = np.random.default_rng()
    generators = (rng, np.random.RandomState(), np.random.SeedSequence(), random.Random(), Dice())
    for held in (*generators, rng.normal, np.random.normal, random.random, pd.Series([rng])):
        assert not pack((1, held)), held
    assert pack({"random": "Random", "seed": 7, "draws": rng.random(3)})


@pytest.mark.long
def test_elements_that_share_a_generator_draw_different_numbers():
    def trials(count):
        rng = np.random.default_rng()
        return [{"rng": rng} for _ in range(count)]

    def draw(trial):
        time.sleep(0.1)
        return trial["rng"].random()

    found = run(lambda p: p | beam.Create([20]) | beam.FlatMap(trials) | beam.Map(draw)).elements
    assert len(set(found)) == 20


def test_an_array_keeps_its_byte_order_or_stays():
    column = np.arange(4, dtype=">u2").reshape(2, 2)[:, 1]
    assert not pack(column) or moved(column).tobytes() == column.tobytes()


steps = st.sampled_from([1, 2, -1, -2])


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    dtype=st.sampled_from(["u1", ">f8", "M8[s]", "U3", "i2,f4"]),
    slices=st.tuples(*[st.builds(slice, st.sampled_from([None, 1]), st.none(), steps)] * 3),
    axes=st.permutations(range(3)),
    repeats=st.integers(0, 2),
    writeable=st.booleans(),
)
def test_an_array_keeps_its_order_in_memory(dtype, slices, axes, repeats, writeable):
    array = np.arange(27).reshape(3, 3, 3).astype(dtype)[slices].transpose(axes)
    array.flags.writeable = writeable
    if repeats:
        array = np.broadcast_to(array, (repeats, *array.shape))

    def seen(one):
        items = [item.tolist() for item in np.nditer(one)]
        return one.dtype, one.tolist(), items, one.ravel("K").tolist(), one.flags.writeable

    assert seen(moved(array)) == seen(array)


def test_a_broadcast_array_is_sent_once():
    assert len(pack(np.broadcast_to(np.arange(10), (10_000, 10)))[0]) < 1000


def test_a_masked_array_keeps_its_mask_or_its_lack_of_one():
    unmasked = moved(np.ma.array([1, 2], fill_value=7))
    assert unmasked.mask is np.ma.nomask and unmasked.fill_value == 7
    halves = moved(np.ma.array([1, 2], mask=[True, False])) / 2
    assert halves.filled().tolist() == [1e20, 1]
    hard = np.ma.array([1, 2], mask=[True, False], hard_mask=True)
    assert moved(hard).tolist() == [None, 2] and moved(hard).hardmask
    assert not pack((hard, hard.mask))


def test_an_image_stays_with_the_array_that_it_lies_in():
    image = Image.fromarray(pixels := np.zeros((2, 2), "u1"))
    assert pack(image) and not pack((pixels, image)) and not pack((pixels[0], image))
    assert pack((pixels, image.convert("RGB"))) and pack((pixels[0].copy(), image))


def test_an_object_stays_with_a_part_that_its_copy_would_not_contain():
    buffer, plain, frame = bytearray(4), Plain(1), pd.DataFrame({"a": [1]})
    assert pack((buffer, np.array(buffer))) and not pack((buffer, np.frombuffer(buffer, "u1")))
    assert pack((plain, dict(vars(plain)))) and not pack((plain, vars(plain)))
    frame.attrs["unit"] = "kg"
    assert (
        not pack((frame, frame.attrs)) or (copy := moved((frame, frame.attrs)))[0].attrs is copy[1]
    )
    assert (
        not pack((frame, frame.index)) or (copy := moved((frame, frame.index)))[0].index is copy[1]
    )
    (record := Struct()).update({"rows": [{"a": 1}]})
    assert pack((record, Struct())) and not pack((record, record["rows"][0]))


def test_times_still_share_their_zone():
    zone = dateutil.tz.gettz("Europe/Paris")
    start, end = moved([datetime.datetime(2020, 3, day, 12, tzinfo=zone) for day in (28, 29)])
    assert end - start == datetime.timedelta(days=1)


def test_buffers_documents_and_objects_without_fields_can_move():
    (buffer := io.BytesIO(b"abc")).read(1)
    assert moved(buffer).read() == b"bc"
    assert moved(ElementTree.fromstring("<a><b n='1'/></a>"))[0].get("n") == "1"
    assert pack(Plain(Stateless()))
    helper = Stateless()
    assert not pack(helper, steps=[helper]) and not pack(dataclasses.MISSING)


def moved(value):
    return ANY_TYPE.decode(pack(value)[0])


def test_an_object_that_is_held_twice_arrives_as_one():
    for part in (Plain(1), [], {"a": 1}, {1}, Slotted(1), bytearray(b"a"), np.arange(3)):
        copy = moved({"all": part, "current": (part,)})
        assert copy["all"] is copy["current"][0] is not part


def test_the_libraries_nans_arrive_as_themselves():
    for nan in (np.nan, math.nan):
        assert moved(nan) is moved({"v": nan})["v"] is moved(Plain(nan)).value is nan
        assert moved(pd.Series(["a", nan], dtype=object))[1] is nan


def test_a_nan_or_a_marker_that_code_could_know_stays():
    nan = float("nan")
    assert pack([nan]) and not pack([nan], steps=[{"missing": (nan,)}]) and not pack([nan, nan])
    assert pack(Slotted("unset")) and not pack(UNSET)


@pytest.mark.parametrize("name", ["name", "_origin"])
def test_a_data_frame_stays_if_it_would_lose_an_attribute(name):
    frame = pd.DataFrame({"a": ["x"], "b": [1.5]})
    frame["a"].str.upper(), frame.groupby("a").sum(), repr(frame)  # These fill caches.
    assert all(map(pack, [frame, frame["a"], frame.index, frame.columns, frame[frame.b > 0]]))
    setattr(frame, name, "sales")
    assert not pack([frame])


def test_a_path_stays_if_it_was_made_or_written_since_the_stage_began(tmp_path):
    (old := tmp_path / "old").touch()
    time.sleep(0.05)
    since = time.time()
    (new := tmp_path / "new").touch()
    (folder := tmp_path / "folder").mkdir()
    assert pack([old, str(old), "not/there"], since=since)
    assert not any(pack(Plain(path), since=since) for path in (new, str(new), folder))


def test_a_new_temporary_folder_is_found_in_any_form():
    since = time.time()
    with tempfile.TemporaryDirectory() as folder:
        for value in (f"{folder}/*.txt", f"sqlite:///{folder}/db", pd.Series([f"{folder}/a"])):
            assert not pack(value, since=since) and pack(value, since=time.time() + 1)


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.integers(), inner),
    max_leaves=10,
)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(values)
def test_plain_data_moves_and_arrives_the_same(value):
    assert repr(ANY_TYPE.decode(pack(value)[0])) == repr(value)


def test_the_elements_that_can_move_do_so_around_those_that_cannot():
    def elements(count):
        return [Forgetful(n) if n % 2 else Plain(n) for n in range(count)]

    def work(element):
        time.sleep(0.03)
        return element.value, os.getpid()

    done = run(lambda p: p | beam.Create([24]) | beam.FlatMap(elements) | beam.Map(work))
    assert sorted(value for value, _ in done.elements) == list(range(24))
    assert len({pid for value, pid in done.elements if value % 2}) == 1
    assert done.totals["tasks_split_off"]


def test_a_generators_temporary_files_are_read_while_they_exist():
    def extract(count):
        for number in range(count):
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "part").write_text(str(number))
                yield f"{folder}/part"

    def read(path):
        time.sleep(0.03)
        return int(Path(path).read_text())

    done = run(lambda p: p | beam.Create([12]) | beam.FlatMap(extract) | beam.Map(read))
    assert sorted(done.elements) == list(range(12))


@pytest.mark.long
def test_a_seeded_job_draws_the_scripts_numbers(tmp_path):
    script = """
        import random, sys, time
        import apache_beam as beam
        random.seed(7)
        with beam.Pipeline(argv=sys.argv[1:]) as p:
            numbers = p | beam.Create([8]) | beam.FlatMap(lambda n: range(n))
            _ = numbers | beam.Map(lambda _: time.sleep(0.3) or print(random.random()))
    """
    expected = random.Random(7)
    printed = run_script(tmp_path, script, "--onyx_executors=2").stdout
    assert printed.split() == [str(expected.random()) for _ in range(8)]


class ReadsFromZero(SlowSource):
    def read(self, tracker):
        for number in range(self.load.count):
            if not tracker.try_claim(number):
                return
            yield self.load.work(number)


class IgnoresItsClaims(SlowSource):
    def read(self, tracker):
        for number in range(tracker.start_position(), tracker.stop_position()):
            tracker.try_claim(number)
            yield self.load.work(number)


class IgnoresItsRange(SlowSource):
    def get_range_tracker(self, start, stop):
        return OffsetRangeTracker(0, self.load.count)


class ClaimsOnce(SlowSource):
    def read(self, tracker):
        if tracker.try_claim(tracker.start_position()):
            yield from map(self.load.work, range(self.load.count))


class EmitsOneBehind(SlowSource):
    def read(self, tracker):
        held = []
        for number in super().read(tracker):
            yield from held
            held = [number]
        yield from held


@pytest.mark.parametrize(
    "kind",
    [
        IgnoresItsClaims,
        *(
            pytest.param(kind, marks=pytest.mark.long)
            for kind in (ReadsFromZero, IgnoresItsRange, ClaimsOnce, EmitsOneBehind)
        ),
    ],
)
def test_a_source_that_was_never_meant_to_split_gives_each_record_once(tmp_path, kind):
    done = run(lambda p: p | beam.io.Read(kind(Load(tmp_path, 16, 0.03))))
    assert sorted(done.elements) == list(range(16))


@pytest.mark.long
def test_a_splittable_dofn_that_claims_only_at_its_end_is_not_divided(tmp_path):
    class Count(beam.DoFn):
        def process(self, load, tracker=beam.DoFn.RestrictionParam(CountUpTo())):  # noqa: B008
            whole = tracker.current_restriction()
            yield from map(load.work, range(whole.start, whole.stop))
            tracker.try_claim(whole.stop - 1)

    done = run(lambda p: p | beam.Create([Load(tmp_path, 16, 0.03)]) | beam.ParDo(Count()))
    assert sorted(done.elements) == list(range(16))


@pytest.mark.long
def test_a_csv_file_is_not_cut_at_a_newline_inside_quotes(tmp_path):
    text, count = "a\n" * 30, 25_000  # Beam parses 10,000 rows at a time.
    (tmp_path / "in").write_text("n,text\n" + "".join(f'{n},"{text}"\n' for n in range(count)))

    def check(row):
        time.sleep(0.2 * (row.n in range(8)))
        return row.n, row.text == text

    done = run(lambda p: p | beam.io.ReadFromCsv(f"{tmp_path}/in") | beam.Map(check))
    assert set(done.elements) == {(n, True) for n in range(count)} and len(done.elements) == count
    assert done.totals["tasks_split_off"]


@pytest.mark.long
def test_a_tracker_that_fails_in_the_middle_of_a_split_is_run_whole(tmp_path):
    class Failing(OffsetRestrictionTracker):
        def try_split(self, fraction):
            super().try_split(fraction)
            raise RuntimeError("untested")

    class Provider(CountUpTo):
        def create_tracker(self, restriction):
            return Failing(restriction)

    class Count(beam.DoFn):
        def process(self, load, tracker=beam.DoFn.RestrictionParam(Provider())):  # noqa: B008
            number = tracker.current_restriction().start
            while tracker.try_claim(number):
                yield load.work(number)
                number += 1

    done = run(lambda p: p | beam.Create([Load(tmp_path, 16, 0.03)]) | beam.ParDo(Count()))
    assert sorted(done.elements) == list(range(16))
    assert "stepped back" in {found.outcome for found in done.result.record.attempts.values()}


@pytest.mark.long
def test_a_splittable_dofn_that_ignores_its_claims_gives_each_record_once(tmp_path):
    class Count(beam.DoFn):
        def process(self, load, tracker=beam.DoFn.RestrictionParam(CountUpTo())):  # noqa: B008
            restriction = tracker.current_restriction()
            for number in range(restriction.start, restriction.stop):
                tracker.try_claim(number)
                yield load.work(number)

    done = run(lambda p: p | beam.Create([Load(tmp_path, 16, 0.05)]) | beam.ParDo(Count()))
    assert sorted(done.elements) == list(range(16)) and done.totals["tasks_split_off"]


@pytest.mark.long
def test_a_file_that_its_generator_removes_next_is_read_first(tmp_path):
    for number in range(12):
        (tmp_path / f"{number}.in").write_text(str(number))

    def inbox(folder):
        for path in sorted(Path(folder).glob("*.in")):
            yield str(path)
            path.unlink()

    def read(path):
        time.sleep(0.05)
        return int(Path(path).read_text())

    done = run(lambda p: p | beam.Create([str(tmp_path)]) | beam.FlatMap(inbox) | beam.Map(read))
    assert sorted(done.elements) == list(range(12))
