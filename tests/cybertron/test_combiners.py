"""Records that go on to a combiner, in the analysis and on OnyxRunner."""

import os

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.transforms import combiners, window

from cybertron_transforms import plan_edge
from cybertron_transforms.usercode.guards import StepObjects
from cybertron_transforms.wire.marker import DROPPED, Alarm, pickled_size
from onyx_beam_runner.reports.cybertron import edge_savings
from tests.cybertron.harness import chain, compare
from tests.support import REFERENCE, run

RECORDS = [
    {"n": n, "number": n, "m": n * n, "kind": "ab"[n % 2], "blob": f"{n:x>200}"} for n in range(12)
]
FIELDS = set(RECORDS[0])


def by_kind(group):
    for record in group[1]:
        yield record["kind"], record


class Sum(beam.CombineFn):
    def __init__(self, column="n"):
        self.column = column

    def create_accumulator(self):
        return 0

    def add_input(self, total, record):
        return total + record[self.column]

    def merge_accumulators(self, totals):
        return sum(totals)

    def extract_output(self, total):
        return total


class Counts(Sum):
    def add_input(self, total, record):
        return total + 1


class WithNumPy(Sum):
    def add_input(self, total, record):
        return total + int(np.square(record[self.column]))


class InAHelper(Sum):
    def add_input(self, total, record):
        return total + self.__weight(record)

    def __weight(self, record):
        return record["m"]


class Keeps(Sum):
    def create_accumulator(self):
        return []

    def add_input(self, kept, record):
        kept.append(record)
        return kept

    def merge_accumulators(self, lists):
        return sorted((record for kept in lists for record in kept), key=repr)


class KeepsInPlace(Keeps):
    def add_input(self, kept, record):
        kept += [record]
        return kept


class KeepsSome(Keeps):
    def add_input(self, kept, record):
        return [*kept, record] if record["n"] == 3 else kept


class Returns(Sum):
    def add_input(self, best, record):
        return record if not best or record["n"] > best["n"] else best


class Remembers(Sum):
    def add_input(self, total, record):
        self.last = record
        return total + len(self.last["blob"])


class AddsMany(Sum):
    def add_inputs(self, total, records):
        return total + sum(record["m"] for record in records)


class ChangesInSetup(Sum):
    def setup(self):
        self.column = "m"


class SwapsItsMethod(Sum):
    def setup(self):
        self.add_input = lambda total, record: total + record["m"]


def sent_fields(fn, first=by_kind):
    decoded = compare([first, fn], RECORDS).decoded
    return [{name for name, value in one.items() if value is not DROPPED} for one in decoded]


@pytest.mark.parametrize(
    ("fn", "expected"),
    [
        (Sum(), {"kind", "n"}),
        (InAHelper(), {"kind", "m"}),
        (AddsMany(), {"kind", "n", "m"}),
        (Counts(), {"kind"}),
        (beam.combiners.CountCombineFn(), {"kind"}),
        (Keeps(), FIELDS),
        (KeepsInPlace(), FIELDS),
        (Returns(), FIELDS),
        (Remembers(), FIELDS),
        (ChangesInSetup(), FIELDS),
        (SwapsItsMethod(), FIELDS),
        (combiners.ToListCombineFn(), FIELDS),
        (combiners.SingleInputTupleCombineFn(Sum(), Sum("m")), FIELDS),
        (beam.CombineFn.from_callable(lambda records: len(records)), FIELDS),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_combiner_gets_what_it_reads_or_keeps(fn, expected):
    assert sent_fields(fn) == [expected] * len(RECORDS)


def test_only_the_records_that_are_kept_go_whole():
    assert [n for n, sent in enumerate(sent_fields(KeepsSome())) if sent == FIELDS] == [3]


def test_the_key_is_wholly_used():
    def as_keys(group):
        return [(record, record) for record in group[1]]

    assert sent_fields(Sum(), as_keys) == [FIELDS] * len(RECORDS)


def test_the_guards_cover_the_combiner():
    first, fn = chain(by_kind, Sum())[0], Sum()
    guards = plan_edge([first], grouped=True).guards
    steps = {"step 0": first.objects, "step 1": StepObjects(fn, (), {})}
    assert guards.failure(steps) is None
    fn.column = "m"
    assert "`Sum.column`" in guards.failure(steps)


def test_sizing_a_value_leaves_its_markers_alone():
    alarm = Alarm()
    assert pickled_size(DROPPED) < 20 < 200 < pickled_size([{"a": DROPPED, "b": "x" * 200}])
    assert alarm.reason() is None


def stamped(group):
    for record in group[1]:
        yield window.TimestampedValue((record["kind"], record), record["n"] * 10)


class Scaled(Sum):
    def create_accumulator(self, factor):
        return 0

    def add_input(self, total, record, factor):
        return total + record["n"] * factor

    def merge_accumulators(self, totals, factor):
        return sum(totals)

    def extract_output(self, total, factor):
        return total


class ScaledBySideInput(beam.PTransform):
    def expand(self, pairs):
        factor = beam.pvalue.AsSingleton(pairs.pipeline | beam.Create([3]))
        return pairs | beam.CombinePerKey(Scaled(), factor)


class DiffersInAWorker(Sum):
    """It reads the same numbers under another name, outside the process that made it."""

    def __init__(self):
        self.column, self.maker = "n", os.getpid()

    def __setstate__(self, state):
        self.maker = state["maker"]
        self.column = "n" if self.maker == os.getpid() else "number"


def savings_of(consumers, *flags):
    """Checks the outputs against Beam's. Returns each shuffle's consumer and saving."""

    def build(pipeline):
        pairs = pipeline | beam.Create([(n % 3, one) for n, one in enumerate(RECORDS)], False)
        return [
            pairs
            | f"{name}/Group" >> beam.GroupByKey()
            | f"{name}/Stamp" >> beam.FlatMap(stamped)
            | f"{name}/Combine" >> consumer()
            | f"{name}/Show" >> beam.Map(lambda out, name: (name, repr(out)), name)
            | f"{name}/End" >> beam.WindowInto(window.GlobalWindows())
            for name, consumer in consumers.items()
        ] | beam.Flatten()

    found = run(build, "--onyx_cybertron=on", *flags)
    assert sorted(found.elements) == sorted(run(build, runner=REFERENCE).elements)
    plan = found.result.record.plan
    return [
        (plan.stages[plan.channels[n].consumers[0]].name.split("/")[0], saving)
        for n, saving in edge_savings(found.result.record).items()
    ]


def shrunk_among(consumers, *flags):
    savings = savings_of(consumers, *flags)
    assert not any(saving.stepped_back for _, saving in savings)
    return {name for name, one in savings if one.bytes_after < one.bytes_before / 2}


def test_fewer_bytes_reach_a_combiner_in_sliding_windows():
    def consumer():
        return beam.WindowInto(window.SlidingWindows(60, 30)) | beam.CombinePerKey(Sum())

    assert shrunk_among({"sliding": consumer}, "--onyx_cluster=inline") == {"sliding"}


@pytest.mark.long
def test_combiners_of_every_kind_give_beams_results():
    shrunk = {
        "global": lambda: beam.Values() | beam.CombineGlobally(Sum()),
        "numpy": lambda: beam.CombinePerKey(WithNumPy()),
        "unread": lambda: beam.MapTuple(lambda k, v: (k, v["blob"])) | beam.CombinePerKey(Counts()),
        "built in": lambda: beam.MapTuple(lambda k, v: (k, v["n"])) | combiners.Top.PerKey(2),
        "sessions": lambda: beam.WindowInto(window.Sessions(25)) | beam.CombinePerKey(InAHelper()),
        "reshuffled": lambda: beam.Reshuffle() | beam.CombinePerKey(Sum()),
    }
    whole = {
        "keeps": lambda: beam.CombinePerKey(Keeps()),
        "setup": lambda: beam.CombinePerKey(ChangesInSetup()),
        "fanout": lambda: beam.CombinePerKey(Sum()).with_hot_key_fanout(lambda k: 1 + (k == "a")),
        "arguments": lambda: beam.CombinePerKey(Scaled(), 3),
        "side input": ScaledBySideInput,
        "callable": lambda: beam.CombinePerKey(lambda records: max(records, key=repr)),
    }
    assert shrunk_among(shrunk | whole, "--onyx_executors=1") == set(shrunk)


@pytest.mark.long
def test_a_task_steps_back_if_its_combiner_differs():
    consumers = {"differs": lambda: beam.CombinePerKey(DiffersInAWorker())}
    savings = savings_of(consumers, "--onyx_executors=1")
    [reason] = [saving.stepped_back for _, saving in savings if saving.stepped_back]
    assert "`DiffersInAWorker.column`" in reason
