"""One key of a join, a multimap, a window or state may be larger than memory."""

import gc
import itertools
import json
import random
import types

import apache_beam as beam
import pytest
from apache_beam.pvalue import AsIter, AsMultiMap
from apache_beam.transforms import trigger, userstate, window

from tests.support import run
from tests.support.groups import is_lazy

SIZE = 60
TINY = ["--onyx_memory=1M", "--onyx_cybertron=off"]


def record(n):
    return {"n": n, "text": f"{n:04}" * 2500}


def pairs_of(p, name="Pairs", count=SIZE):
    made = beam.FlatMap(lambda _: (("k", record(n)) for n in range(count)))
    return p | f"{name} once" >> beam.Impulse() | name >> made


def total(rows):
    return is_lazy(rows), sum(row["n"] + row.get("extra", 0) for row in rows)


def nested_loops(sides):
    large, small, _ = sides
    return total(large), sum(a["n"] * b["n"] for b in small for a in large)


def changed_by_items(sides):
    for _, rows in sides.items():
        for row in rows:
            row["extra"] = 1
    return {name: total(rows) for name, rows in sides.items()}


def one_side_needs_a_list(sides):
    sides["small"].sort(key=len)
    return len(json.dumps(sides["small"])), total(sides["large"])


NAMES, LONG_NAMES = ("large", "small", "empty"), ("the large side", 2, ("empty",))
# The tags, or None for a tuple; the consumer; whether it gets the large side from disk.
JOINS = [
    (None, nested_loops, True),
    (None, lambda sides: [total(side) for side in sides], True),
    (None, lambda sides: (list(map(total, sides)), all(sides), len(sides)), True),
    (None, lambda sides: [(n, total(side)) for n, side in enumerate(sides[:2])], True),
    (None, lambda sides: (total(sides[0]), total(itertools.chain.from_iterable(sides))[1]), True),
    (None, lambda sides: (total(max(sides, key=len)), total(sides[2] or [record(7)])), True),
    (None, lambda sides: (total(sides[0]), [r["n"] for n in range(3) for r in sides[n]]), True),
    (None, lambda sides: (total(sides[0]), len(json.dumps(sides))), False),
    (None, lambda sides: (total(sides[0]), [len(json.dumps(side)) for side in sides]), False),
    (None, lambda sides: (total(sides[0]), len(json.dumps(sides[:1][0]))), False),
    (NAMES, changed_by_items, True),
    (NAMES, one_side_needs_a_list, True),
    (NAMES, lambda sides: [total(sides[name]) for name in sides if name in sides], True),
    (NAMES, lambda sides: (total(sides.get("large", [])), list(map(len, sides.values()))), True),
    (NAMES, lambda sides: (total(sides["large"]), len(json.dumps(list(sides.values())))), False),
    (NAMES, lambda sides: (total(sides["large"]), sides["large"].pop()["n"] < SIZE), False),
    (LONG_NAMES, lambda sides: (total(sides["the large side"]), total(sides[2])), True),
    (LONG_NAMES, lambda sides: [total(side) for side in sides.values()], True),
]


def tagged(tags, sides):
    return tuple(sides) if tags is None else dict(zip(tags, sides, strict=True))


def with_laziness(found, is_expected):
    """What a consumer of lists found, as if its first `total` were of a side that is on disk."""
    return repr(found).replace("(False, ", f"({is_expected}, ", 1)


@pytest.mark.parametrize(
    "flags",
    [[], pytest.param(["--onyx_cybertron=on", "--onyx_policy=push"], marks=pytest.mark.long)],
)
def test_each_side_of_a_join_stays_on_disk_unless_it_needs_a_list(flags):
    def build(p):
        sides = [pairs_of(p, name, count) for name, count in zip(NAMES, (SIZE, 2, 0), strict=True)]
        return [
            tagged(tags, sides)
            | f"Join {n}" >> beam.CoGroupByKey()
            | f"Use {n}"
            >> beam.MapTuple(lambda _, found, n=n, use=None: (n, repr(use(found))), use=use)
            for n, (tags, use, _) in enumerate(JOINS)
        ] | beam.Flatten()

    def on_lists(tags, use):
        return use(tagged(tags, [list(map(record, range(count))) for count in (SIZE, 2, 0)]))

    assert dict(run(build, *TINY, *flags).elements) == {
        n: with_laziness(on_lists(tags, use), is_on_disk)
        for n, (tags, use, is_on_disk) in enumerate(JOINS)
    }


class Overlapping(window.WindowFn):
    """Puts an element in two windows, which merge with all that start in the same minute."""

    def assign(self, context):
        return [
            window.IntervalWindow(context.timestamp + n, context.timestamp + 99) for n in (0, 30)
        ]

    def merge(self, context):
        minutes = {}
        for one in context.windows:
            minutes.setdefault(one.start.seconds() // 60 * 60, []).append(one)
        for start, alike in minutes.items():
            if len(alike) > 1:
                context.merge(alike, window.IntervalWindow(start, start + 200))

    def get_window_coder(self):
        return beam.coders.coders.IntervalWindowCoder()


def windowing(windowfn, when=None, stamp=None, accumulates=False):
    mode = trigger.AccumulationMode.ACCUMULATING if accumulates else 1
    return beam.WindowInto(
        windowfn, when, mode if when else None, stamp, allowed_lateness=10 if when else 0
    )


EARLIEST, LATEST = (
    window.TimestampCombiner.OUTPUT_AT_EARLIEST,
    window.TimestampCombiner.OUTPUT_AT_LATEST,
)
EARLY = trigger.AfterWatermark(early=trigger.AfterCount(SIZE // 2))
WINDOWINGS = [
    windowing(window.Sessions(10)),
    windowing(window.Sessions(10), stamp=LATEST),
    windowing(window.Sessions(1000), stamp=EARLIEST),
    windowing(Overlapping(), stamp=EARLIEST),
    windowing(window.Sessions(10), EARLY, LATEST),
    windowing(window.FixedWindows(100), EARLY, EARLIEST, accumulates=True),
    windowing(window.SlidingWindows(200, 100), trigger.AfterCount(SIZE - 6), LATEST),
    windowing(window.GlobalWindows(), trigger.Repeatedly(trigger.AfterCount(1))),
    windowing(window.GlobalWindows(), trigger.AfterCount(1)),
    windowing(
        window.FixedWindows(100),
        trigger.AfterAny(
            trigger.AfterCount(10**9), trigger.AfterAll(EARLY, trigger.AfterCount(40))
        ),
    ),
]


class Describe(beam.DoFn):
    def process(
        self,
        group,
        name,
        own=beam.DoFn.WindowParam,
        at=beam.DoFn.TimestampParam,
        pane=beam.DoFn.PaneInfoParam,
    ):
        numbers = sorted(row["n"] for row in group[1])
        yield (name, repr(own), at.micros, repr(pane), numbers), is_lazy(group[1])


def test_a_large_keys_panes_are_those_that_it_has_in_memory():
    times = [*range(SIZE - 10), 59, 100, 105, 115, 300, 301, 302, 500, 700, 900]
    random.Random(1).shuffle(times)

    def build(p):
        timed = pairs_of(p) | beam.Map(lambda kv: window.TimestampedValue(kv, times[kv[1]["n"]]))
        return [
            timed
            | f"Window {n}" >> step
            | f"Group {n}" >> beam.GroupByKey()
            | f"Describe {n}" >> beam.ParDo(Describe(), n)
            | f"Global {n}" >> beam.WindowInto(window.GlobalWindows())
            for n, step in enumerate(WINDOWINGS)
        ] | beam.Flatten()

    found, expected = (
        run(build, "--allow_unsafe_triggers", *flags).elements for flags in (TINY, [])
    )
    assert sorted(pane for pane, _ in found) == sorted(pane for pane, _ in expected)
    assert {pane[0] for pane, is_on_disk in found if is_on_disk} == set(range(len(WINDOWINGS)))


class Gather(beam.DoFn):
    ROWS = userstate.BagStateSpec("rows", beam.coders.FastPrimitivesCoder())
    END = userstate.TimerSpec("end", beam.TimeDomain.WATERMARK)

    def process(self, pair, rows=beam.DoFn.StateParam(ROWS), end=beam.DoFn.TimerParam(END)):
        end.set(0)
        for n in range(pair[1]):
            rows.add(record(n))
            yield n % 1000 / 2, 1  # For a pre-combine, which the bag may ask for its memory.

    @userstate.on_timer(END)
    def report(self, rows=beam.DoFn.StateParam(ROWS)):
        yield "in order", int([row["n"] for row in rows.read()] == list(range(2000)))


def test_state_and_pre_combines_share_one_pool():
    def build(p):
        counts = p | beam.Create([("k", 2000)]) | beam.ParDo(Gather())
        return [counts | f"Sum {n}" >> beam.CombinePerKey(sum) for n in range(4)] | beam.Flatten()

    found = run(build, *TINY)
    expected = [*((n / 2, 2) for n in range(1000)), ("in order", 1)] * 4
    assert sorted(found.elements, key=repr) == sorted(expected, key=repr)
    assert found.totals["spilled_bytes"] > 15_000_000


def test_the_changed_groups_of_a_multimap_leave_memory():
    def look_up(_, table):
        for key in [*range(1000)] * 2:
            table[key][0].seen += 1
        alive = sum(type(one) is types.SimpleNamespace for one in gc.get_objects())
        return {table[key][0].seen for key in range(1000)}, alive < 800

    def build(p):
        rows = beam.FlatMap(
            lambda _: ((n, types.SimpleNamespace(seen=0, text="x" * 2000)) for n in range(1000))
        )
        pairs = p | beam.Impulse() | rows
        return p | "One" >> beam.Impulse() | beam.Map(look_up, AsMultiMap(pairs))

    assert run(build, *TINY).elements == [({2}, True)]


def test_a_multimap_on_disk_keeps_what_a_step_changes_or_holds():
    def look_up(_, table, everything):
        held, part, tags = table[1], table[2][0], table[5][0]["tags"]
        table[3][0]["extra"] = 1
        for key in range(1000):
            assert [row["n"] for row in table[key]] == [key, key + 1000]
        part["extra"] = 2
        tags.append(3)
        changes = [*(table[key][0].get("extra") for key in (2, 3, 4)), *table[5][0]["tags"]]
        return held is table[1], changes, list(table[-1]), is_lazy(everything)

    def build(p):
        rows = beam.FlatMap(
            lambda _: ((n % 1000, {"n": n, "tags": [], "text": "x" * 500}) for n in range(2000))
        )
        pairs = p | beam.Impulse() | rows
        return p | "One" >> beam.Impulse() | beam.Map(look_up, AsMultiMap(pairs), AsIter(pairs))

    assert run(build, *TINY).elements == [(True, [2, 1, None, 3], [], True)]
