"""A change to a value in state is kept, wherever the value is, and the rest still leaves memory."""

import gc
import random
import sys
import threading
from dataclasses import dataclass, field

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.testing.test_stream import TestStream as Script
from apache_beam.transforms import userstate
from apache_beam.utils.timestamp import Timestamp
from google.protobuf.wrappers_pb2 import StringValue

from onyx_beam_runner.engine.keyed.saved_values import SavedValues
from onyx_runtime.data import record_cache
from onyx_runtime.data.spill import Scratch
from onyx_runtime.errors import StorageFullError
from tests.engine.test_spilling_state import BAG, LARGE, SET, SMALL, TIMED, new_state
from tests.support import run

PADDING = "x" * 200


@dataclass(unsafe_hash=True)
class Visit:
    number: int
    notes: list = field(default_factory=list, compare=False)


@pytest.fixture
def small_cache(monkeypatch):
    monkeypatch.setattr(record_cache, "_RECENT_BYTES", 8 << 10)


def play(state, seed):
    """Changes values after `add`, in loops, and through parts that it has kept."""
    rng, kept = random.Random(seed), []
    bag, members, timed = (state.get_state(spec, "k", None) for spec in (BAG, SET, TIMED))
    readers = [bag.read, members.read, lambda: (value for _, value in timed.read())]
    adders = [bag.add, members.add, lambda value: timed.add((Timestamp(rng.randrange(99)), value))]
    for turn in range(900):
        adders[turn % 3](visit := Visit(turn, [PADDING + str(turn)]))
        visit.notes.append("added")
        if rng.randrange(40) == 0:
            kept.append(visit.notes)
        if rng.randrange(100) == 0:
            for visit in rng.choice(readers)():
                if visit.number % 7 == turn % 7:
                    visit.notes.append(turn)
                if visit.number == turn // 2:
                    kept.append(visit.notes)
        if rng.randrange(200) == 0:
            for notes in kept:
                notes.append(-turn)
            del kept[: len(kept) // 2]
    return [sorted((visit.number, visit.notes) for visit in read()) for read in readers]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.usefixtures("small_cache")
def test_changes_do_not_depend_on_the_memory(seed, tmp_path):
    small, large = Scratch(tmp_path), Scratch(tmp_path)
    assert play(new_state(SMALL, small), seed) == play(new_state(LARGE, large), seed)
    assert small.spilled_bytes > 100_000 and not large.spilled_bytes


@pytest.mark.usefixtures("small_cache")
def test_changes_to_native_objects_are_kept(tmp_path):
    bag = new_state(SMALL, scratch := Scratch(tmp_path)).get_state(BAG, "k", None)
    for number in range(500):
        bag.add((StringValue(value=PADDING), np.full(9, number)))
    for message, array in bag.read():
        message.value = str(array[0])
        array += 1
    assert [(m.value, a[8]) for m, a in bag.read()] == [(str(n), n + 1) for n in range(500)]
    assert scratch.spilled_bytes > 100_000


SETTINGS, NOW = {"unit": "kg"}, Timestamp(1)


@pytest.mark.parametrize(
    ("wrap", "windows"),
    [
        (lambda visit: visit, 3),
        (lambda visit: (1, visit), 3),
        (lambda visit: (SETTINGS, visit), 1),
        (lambda visit: (NOW, visit, StringValue(value=PADDING)), 1),
    ],
    ids=["in several windows", "a part in several windows", "with a global", "native"],
)
@pytest.mark.usefixtures("small_cache")
def test_values_that_share_parts_leave_memory(tmp_path, wrap, windows):
    gc.collect()
    state = new_state(1 << 20, Scratch(tmp_path))
    bags = [state.get_state(BAG, "k", window) for window in range(windows)]
    for number in range(12_000):
        visit = Visit(number, [PADDING + str(number)])
        for bag in bags:
            bag.add(wrap(visit))
    assert sum(1 for _ in bags[-1].read()) == 12_000
    assert sum(type(found) is Visit for found in gc.get_objects()) < 4_000


def test_a_spill_keeps_no_table_of_the_pages_that_it_has_written(tmp_path):
    state = new_state(1 << 20, Scratch(tmp_path))
    members = state.get_state(SET, "k", None)
    for number in range(5000):
        members.add(str(number).zfill(1500))
    spills = [found for found in gc.get_objects() if type(found) is SavedValues]
    tables = [table for spill in spills for table in (spill.decoded, spill.waiting)]
    assert sum(spill.count for spill in spills) > 4000 and sum(map(sys.getsizeof, tables)) < 50_000


def test_a_full_disk_loses_no_value(tmp_path, monkeypatch):
    def refuse(*_):
        raise StorageFullError("full")

    bag = new_state(SMALL, Scratch(tmp_path)).get_state(BAG, "k", None)
    with monkeypatch.context() as patch, pytest.raises(StorageFullError):
        patch.setattr("onyx_runtime.data.spill.SpillFile.write", refuse)
        for last in range(1000):
            bag.add([last])
    assert list(bag.read()) == [[number] for number in range(last + 1)]


class Share(beam.DoFn):
    """Counts in each record the ticks that it has seen, and at last adds the total to each."""

    END = userstate.TimerSpec("end", beam.TimeDomain.WATERMARK)

    def process(self, pair, bag=beam.DoFn.StateParam(BAG), end=beam.DoFn.TimerParam(END)):
        if pair[1] == "tick":
            for record in bag.read():
                record["ticks"] += 1
        else:
            bag.add(record := {"text": str(pair[1]).zfill(3000)})
            record["ticks"] = 0
        end.set(100)

    @userstate.on_timer(END)
    def end(self, bag=beam.DoFn.StateParam(BAG)):
        total = sum(1 for _ in bag.read())
        for record in bag.read():
            record["total"] = total
        for record in bag.read():
            yield int(record["text"]), record["ticks"], record["total"]


def test_a_job_changes_the_records_of_a_large_bag():
    def build(p):
        values = p | beam.Create([0]) | beam.FlatMap(lambda _: range(1000))
        return values | beam.Map(lambda n: ("k", n)) | beam.ParDo(Share())

    found = run(build, "--onyx_memory=1M", "--onyx_cluster=inline").elements
    assert sorted(found) == [(number, 0, 1000) for number in range(1000)]


def test_a_stream_changes_the_records_of_a_stored_bag():
    def build(p):
        script = Script().add_elements(list(range(1000)))
        for time in (1, 2):
            script = script.advance_watermark_to(time).add_elements(["tick"])
        values = p | script.advance_watermark_to_infinity()
        return values | beam.Map(lambda n: ("k", n)) | beam.ParDo(Share())

    found = run(build, "--onyx_memory=1M", "--onyx_cluster=inline").elements
    assert sorted(found) == [(number, 2, 1000) for number in range(1000)]


class Show(beam.DoFn):
    def process(self, pair, bag=beam.DoFn.StateParam(BAG)):
        if pair[1] == "show":
            for record in bag.read():
                record["shown"] += 1
                yield record
        else:
            bag.add({"text": str(pair[1]).zfill(3000), "shown": 0})


def test_a_later_step_may_add_to_a_stored_record_what_its_coder_refuses():
    def guard_the_first(record):
        if not (number := int(record["text"])):
            record["lock"] = threading.Lock()
        return number, record["shown"]

    def build(p):
        script = Script().add_elements(list(range(1000)))
        for time in (1, 2):
            script = script.advance_watermark_to(time).add_elements(["show"])
        values = p | script.advance_watermark_to_infinity() | beam.Map(lambda n: ("k", n))
        return values | beam.ParDo(Show()) | beam.Map(guard_the_first)

    found = run(build, "--onyx_memory=1M", "--onyx_cluster=inline").elements
    assert len(found) == 2000 and set(found) >= {(n, 2) for n in range(1, 1000)} | {(0, 1)}
