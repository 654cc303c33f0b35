"""A lazy group keeps changes to its records as a list does, and keeps few of them in memory."""

import collections
import dataclasses
import datetime
import gc
import hashlib
import pickle
import random
import re
import threading
import tracemalloc
import zlib
from array import array
from functools import partial
from importlib import import_module
from typing import NamedTuple

import dateutil.tz
import numpy as np
import pytest

from cybertron_transforms.wire.marker import DROPPED
from onyx_runtime.data import record_cache
from onyx_runtime.data.frames import to_list
from onyx_runtime.data.groups import Chunk
from onyx_runtime.data.lazy_sequence import LazySequence
from onyx_runtime.data.record_cache import RecordCache
from onyx_runtime.data.spill import Scratch
from tests.data.records import records_of

SIZE = 120


@pytest.fixture(autouse=True)
def few_chunks_fit(monkeypatch):
    monkeypatch.setattr(record_cache, "_RECENT_BYTES", 1000)


def lazy(values, scratch, decode=pickle.loads, per_chunk=6):
    encoded = [pickle.dumps(value) for value in values]
    parts = [encoded[start : start + per_chunk] for start in range(0, len(encoded), per_chunk)]
    chunks = [Chunk(len(p), partial(records_of, [b"k"] * len(p), p, [b""] * len(p))) for p in parts]
    group = LazySequence(chunks, lambda records: list(map(decode, to_list(records.values))))
    group.remember_in(RecordCache(scratch))
    return group


@dataclasses.dataclass
class Forgetful:
    notes: list

    def __getstate__(self):
        return {"notes": []}


@dataclasses.dataclass(slots=True, frozen=True)
class Slotted:
    notes: list


class Named(NamedTuple):
    day: datetime.date
    notes: list


# How to make a record, and how to reach the part of it that can change.
KINDS = {
    "list": (list, lambda row: row),
    "nested": (lambda: {"a": {"b": (1, [])}}, lambda row: row["a"]["b"][1]),
    "tuple": (lambda: ("x", []), lambda row: row[1]),
    "object": (lambda: Forgetful([]), lambda row: row.notes),
    "slots": (lambda: Slotted([]), lambda row: row.notes),
    "named": (lambda: Named(datetime.date.min, []), lambda row: row.notes),
    "native": (lambda: {"q": array("i")}, lambda row: row["q"]),
    "deque": (lambda: {"q": collections.deque()}, lambda row: row["q"]),
    "ordered": (lambda: collections.OrderedDict(q=[]), lambda row: row["q"]),
    "default": (lambda: collections.defaultdict(list), lambda row: row["q"]),
    "bytes": (lambda: [bytearray()], lambda row: row[0]),
    "twice": (lambda: [[]] * 2, lambda row: row[0]),
}


def play(rows, part, seed):
    """Reads, changes, holds and lets go of records at random. Returns all that it saw."""
    rng, held, seen = random.Random(seed), [], []
    for turn in range(150):
        index, action = rng.randrange(SIZE), rng.randrange(8)
        if action == 0:
            part(rows[index]).append(turn)
        elif action == 1:
            held += [(index, part(rows[index]))]
        elif action == 2 and held:
            rng.choice(held)[1].append(turn)
        elif action == 3:
            seen.append([part(rows[at]) is found for at, found in held])
            del held[: rng.randrange(3)]
        elif action == 4 and turn % 4 == 0:
            for row in reversed(rows):
                part(row).append(len(part(rows[index])) % 256)
        elif action == 5:
            held += [(at, part(row)) for at, row in enumerate(rows[:index])][:: rng.choice([1, 9])]
            del held[:-40]
    return seen, [repr(row) for row in rows]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(2))
def test_changes_and_identities_are_those_of_a_list(kind, seed, tmp_path):
    make, part = KINDS[kind]
    scratch = Scratch(tmp_path, memory_only=seed == 1)
    found = play(lazy([make() for _ in range(SIZE)], scratch), part, seed)
    assert found == play([make() for _ in range(SIZE)], part, seed)
    assert bool(scratch.spilled_bytes) != scratch.memory_only


def test_a_view_of_an_array_and_an_objects_dict_stay_attached(tmp_path):
    rows = lazy([(np.zeros((2, 2)), Forgetful([])) for _ in range(SIZE)], Scratch(tmp_path))
    for numbers, _ in rows:
        numbers += 1
    view, attributes = rows[0][0][1], vars(rows[50][1])
    assert sum(numbers.sum() for numbers, _ in rows) == 4 * SIZE
    view[0], attributes["extra"] = 7, 8
    assert (rows[0][0][1, 0], rows[50][1].extra) == (7, 8)


@pytest.mark.parametrize(
    ("make", "use"),
    [
        (lambda: re.match("a", "ab"), lambda match: match.end()),
        (lambda: hashlib.sha1(b"a"), lambda digest: digest.hexdigest()),
        (zlib.compressobj, lambda compressor: compressor.flush()),
        (threading.Lock, lambda lock: lock.locked()),
    ],
)
def test_a_record_may_gain_a_native_object_whose_class_cannot_be_called(make, use, tmp_path):
    rows = lazy([{} for _ in range(SIZE)], Scratch(tmp_path))
    for row in rows:
        row["added"] = make()
    assert [use(row["added"]) for row in rows] == [use(make())] * SIZE


def test_times_keep_their_shared_zone_and_arrays_their_layout(tmp_path):
    zone, rows = (
        dateutil.tz.gettz("Europe/Paris"),
        lazy([{} for _ in range(SIZE)], Scratch(tmp_path)),
    )
    for row in rows:
        row["noons"] = [datetime.datetime(2024, 3, day, 12, tzinfo=zone) for day in (30, 31)]
        row["odd"] = np.arange(4, dtype=">u2")[::-2]
    assert {row["noons"][1] - row["noons"][0] for row in rows} == {datetime.timedelta(days=1)}
    assert {row["odd"].tobytes() for row in rows} == {b"\0\3\0\1"}


def test_an_immutable_record_that_is_held_keeps_its_identity(tmp_path):
    scratch = Scratch(tmp_path)
    rows = lazy([("same", 1.5)] * SIZE, scratch)
    chosen = rows[3]
    assert [sum(row is chosen for row in rows) for _ in range(2)] == [1, 1]
    assert not scratch.spilled_bytes


@pytest.mark.parametrize("kind", ["nested", "object", "slots", "named", "deque", "ordered"])
def test_reading_writes_nothing(kind, tmp_path):
    scratch = Scratch(tmp_path)
    rows = lazy([KINDS[kind][0]() for _ in range(SIZE)], scratch)
    assert list(map(repr, rows)) == list(map(repr, rows))
    assert not scratch.spilled_bytes


def test_reading_records_that_hold_cybertrons_marker_writes_nothing(tmp_path):
    import_module("onyx_beam_runner.engine.receiving")  # It declares the marker a singleton.
    scratch = Scratch(tmp_path)
    rows = lazy(range(SIZE), scratch, lambda data: {"notes": [], "dropped": DROPPED})
    assert all(row["dropped"] is DROPPED for _ in range(2) for row in rows)
    assert not scratch.spilled_bytes
    for row in rows:
        row["notes"].append(1)
    assert all(row["dropped"] is DROPPED and row["notes"] == [1] for row in rows)


def test_a_value_that_forbids_every_use_is_not_touched(tmp_path):
    touches = []

    class Untouchable:
        def touch(self, *args):
            touches.append(args)

        __getattribute__ = __eq__ = __hash__ = __repr__ = __reduce_ex__ = __bool__ = touch

    shared = Untouchable()
    rows = lazy(range(SIZE), Scratch(tmp_path), lambda _: {"a": shared, "b": Untouchable()})
    for row in rows:
        row["seen"] = True
    assert all(row["seen"] and row["a"] is shared for row in rows)
    assert not touches


def change_all(rows):
    shared = {}
    for row in rows:
        row["shared"] = shared


def hold_in_batches(rows):
    batch = []
    for row in rows:
        batch = [*batch, row["notes"]] if len(batch) < 20 else []


@pytest.mark.long
@pytest.mark.parametrize("use", [change_all, hold_in_batches])
@pytest.mark.parametrize("kind", [dict, collections.OrderedDict, collections.Counter])
def test_records_leave_memory(use, kind, tmp_path):
    rows = lazy([kind({"notes": ["x" * 10_000]})] * 1000, Scratch(tmp_path))
    gc.collect()
    tracemalloc.start()
    try:
        use(rows)
        assert tracemalloc.get_traced_memory()[1] < 3_000_000
    finally:
        tracemalloc.stop()


def test_it_is_read_like_a_list(tmp_path):
    plain = list(range(SIZE))
    rows = lazy(plain, Scratch(tmp_path))
    assert isinstance(rows, list) and rows == plain and rows != plain[:-1]
    assert (len(rows), list(rows), list(reversed(rows))) == (SIZE, plain, plain[::-1])
    for index in (0, -1, 77, slice(5, 90, 7), slice(None, None, -3)):
        assert rows[index] == plain[index]
    with pytest.raises(IndexError, match=r"^list index out of range$"):
        rows[SIZE]
    with pytest.raises(TypeError, match=r"^list indices must be integers or slices, not str$"):
        rows["name"]
