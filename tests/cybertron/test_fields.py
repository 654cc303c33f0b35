"""Unused-data elimination: which fields are dropped, for which records."""

import collections
import dataclasses
import datetime
import enum
import heapq
import itertools
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import apache_beam as beam
import pytest

from cybertron_transforms import Techniques
from cybertron_transforms.wire.marker import DROPPED
from tests.cybertron.harness import compare

BLOB = "x" * 200


class Visit(NamedTuple):
    kind: str
    amount: Any
    note: str

    def label(self):
        return self.kind.upper()


@dataclasses.dataclass
class Order:
    kind: str
    amount: Any
    note: str

    @property
    def doubled(self):
        return self.amount * 2


@dataclasses.dataclass(frozen=True, slots=True)
class Compact:
    kind: str
    amount: Any
    note: str


class Ordinary:
    def __init__(self, kind, amount, note):
        self.kind, self.amount, self.note = kind, amount, note


class Colour(enum.Enum):
    RED = 1


def rows(make=dict):
    return [make(kind=kind, amount=i, note=BLOB) for i, kind in enumerate("abab")]


def kept(record):
    fields = record if isinstance(record, dict) else {n: getattr(record, n) for n in Visit._fields}
    return {name for name, value in fields.items() if value is not DROPPED}


def test_keys_that_are_never_read_hold_the_marker():
    result = compare(lambda group: [v["amount"] for v in group[1]], rows())
    assert [(list(v), kept(v)) for v in result.decoded] == [([*Visit._fields], {"amount"})] * 4
    assert result.plan.explanation == ("keep record['amount']", "drop the other keys of record")


@pytest.mark.parametrize("cls", [Visit, Order, Compact])
def test_attributes_that_are_never_read_decode_to_the_marker(cls):
    result = compare(lambda group: [v.amount for v in group[1]], rows(cls))
    assert [(type(v), kept(v)) for v in result.decoded] == [(cls, {"amount"})] * 4
    assert max(result.sizes_after) <= 5


@pytest.mark.parametrize("cls", [beam.Row, Ordinary])
def test_other_plain_objects_keep_the_names_of_their_unread_attributes(cls):
    result = compare(lambda group: [v.amount for v in group[1]], rows(cls))
    assert [(type(v), kept(v)) for v in result.decoded] == [(cls, {"amount"})] * 4
    assert list(vars(result.decoded[0])) == ["kind", "amount", "note"]


@pytest.mark.parametrize("make", [tuple, list, Visit._make])
def test_sequences_keep_their_type_and_length(make):
    def consumer(group):
        for _, amount, *_ in group[1]:
            yield amount

    result = compare(consumer, [make(["a", 1, BLOB]), make(["b", 2, BLOB])])
    first = result.decoded[0]
    assert type(first) is type(make("abc"))
    assert [item is DROPPED for item in first] == [True, False, True]


def test_items_may_be_picked_from_both_ends():
    records = [("a", BLOB, "z"), (BLOB,)]
    result = compare(lambda group: [(v[0][:1], v[-1][-1:]) for v in group[1]], records)
    assert result.shrunk == [True, False]


def test_a_field_is_sent_only_for_the_records_whose_path_reads_it():
    def consumer(group):
        for v in group[1]:
            if v["kind"] == "a" and v["amount"] > 0:
                yield v["note"]

    assert [kept(v) for v in compare(consumer, rows()).decoded] == [
        {"kind", "amount"},
        {"kind"},
        {"kind", "amount", "note"},
        {"kind"},
    ]
    static = compare(consumer, rows(), techniques=Techniques(conditional=False))
    assert all("note" in kept(v) for v in static.decoded)


def test_nested_dicts_are_pruned_at_every_level():
    records = [{"user": {"address": {"city": "Seoul", "street": BLOB}, "bio": BLOB}, "log": BLOB}]
    result = compare(lambda group: [v["user"]["address"]["city"] for v in group[1]], records)
    [record] = result.decoded
    levels = (record, record["user"], record["user"]["address"])
    assert list(map(kept, levels)) == [{"user"}, {"address"}, {"city"}]


def test_missing_keys_stay_missing():
    def consumer(group):
        for v in group[1]:
            yield v.get("amount", -1), "kind" in v
            try:
                v["trace"]
            except KeyError as error:
                yield repr(error)

    result = compare(consumer, [{"note": BLOB}, {"amount": None, "kind": BLOB, "trace": BLOB}])
    assert [list(v) for v in result.decoded] == [["note"], ["amount", "kind", "trace"]]
    assert all(result.shrunk)


def test_a_record_that_is_only_counted_is_one_byte():
    result = compare(beam.MapTuple(lambda key, values: len(list(values))), rows())
    assert result.sizes_after == [1] * 4


def test_more_conditional_fields_than_the_bitmap_holds():
    from tests.cybertron.random_programs import load

    reads = ", ".join(f"v['f{i}']" for i in range(80))
    source = f"def consume(group):\n    return [({reads}) for v in group[1] if v['wanted']]\n"
    records = [{f"f{i}": "y" * 9 for i in range(80)} | {"wanted": flag} for flag in (True, False)]
    result = compare(load(source)["consume"], records)
    assert result.sizes_after[1] < result.sizes_after[0] / 3


@pytest.mark.parametrize(
    "value",
    [
        [1, (2, "b"), {"c": {3}}],
        datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC),
        Colour.RED,
        Order("a", [1], "n"),
        -0.0,
        b"\xff",
    ],
    ids=repr,
)
def test_a_kept_field_arrives_as_it_was(value):
    records = [{"amount": value, "note": BLOB}]
    assert all(compare(lambda group: [v["amount"] for v in group[1]], records).shrunk)


@pytest.mark.parametrize("value", [2**70, bytearray(b"a"), collections.OrderedDict(a=1)], ids=repr)
def test_a_kept_field_of_an_unfamiliar_type_takes_the_whole_record_along(value):
    records = [{"amount": value, "note": BLOB}]
    assert not any(compare(lambda group: [v["amount"] for v in group[1]], records).shrunk)


def top_amount(values):
    best = None
    for v in values:
        if best is None or v["amount"] > best["amount"]:
            best = v
    return best["kind"]


def collected(values):
    chosen = []
    for v in values:
        if v["amount"] % 2:
            chosen.append(v)
    chosen.sort(key=lambda v: -v["amount"])
    return [v["kind"] for v in chosen]


def latest_of_each_kind(values):
    latest = {}
    for v in values:
        if v["kind"] not in latest or v["amount"] > latest[v["kind"]]["amount"]:
            latest[v["kind"]] = v
    return [v["amount"] for v in latest.values()]


def regrouped(values):
    by_kind, by_parity = collections.defaultdict(list), {}
    for v in values:
        by_kind[v["kind"]].append(v)
        by_parity.setdefault(v["amount"] % 2, []).append(v)
    return [(kind, [v["amount"] for v in vs]) for kind, vs in by_kind.items()], len(by_parity[0])


@pytest.mark.parametrize(
    "function",
    [
        lambda vs: [v["kind"] for v in sorted(vs, key=lambda v: v["amount"], reverse=True)],
        lambda vs: max(vs, key=itemgetter("amount"))["kind"],
        lambda vs: min(vs, key=itemgetter("amount", "kind"), default={"kind": ""})["kind"],
        lambda vs: [v["kind"] for v in heapq.nlargest(2, vs, key=itemgetter("amount"))],
        lambda vs: sum(map(itemgetter("amount"), filter(lambda v: v["kind"] == "a", vs))),
        lambda vs: [(i, v["amount"]) for i, v in enumerate(vs, 1)],
        lambda vs: [a["amount"] - b["amount"] for a, b in zip(vs, reversed(vs), strict=True)],
        lambda vs: [a["amount"] - b["amount"] for a, b in itertools.pairwise(vs)],
        lambda vs: [len(list(g)) for _, g in itertools.groupby(vs, key=itemgetter("kind"))],
        lambda vs: {v["kind"]: v["amount"] for v in vs},
        lambda vs: next(iter(vs))["kind"],
        lambda vs: any(v["amount"] for v in vs),
        lambda vs: [v[name] for v in vs for name in ("kind", "amount")],
        top_amount,
        collected,
        latest_of_each_kind,
        regrouped,
    ],
)
def test_records_pass_through_common_idioms(function):
    result = compare(beam.MapTuple(lambda key, values: function(values)), rows())
    assert all(result.shrunk)
    assert not any("note" in kept(v) for v in result.decoded)


def test_attrgetter_is_followed():
    consumer = beam.MapTuple(lambda key, values: max(values, key=attrgetter("amount")).kind)
    assert [kept(v) for v in compare(consumer, rows(Order)).decoded] == [{"kind", "amount"}] * 4


def test_methods_and_properties_of_the_record_are_followed():
    labels = compare(lambda group: [v.label() for v in group[1]], rows(Visit))
    assert kept(labels.decoded[0]) == {"kind"}
    doubled = compare(lambda group: [v.doubled for v in group[1]], rows(Order))
    assert kept(doubled.decoded[0]) == {"amount"}


def test_methods_of_the_dofn_are_followed():
    class Consumer(beam.DoFn):
        def process(self, element):
            yield from map(self.describe, element[1])

        def describe(self, v):
            return self.amount_of(v)

        @staticmethod
        def amount_of(v):
            return v["amount"]

    assert kept(compare(Consumer(), rows()).decoded[0]) == {"amount"}


def test_constant_arguments_of_the_step_are_known():
    consumer = beam.FlatMap(lambda group, column: [v[column] for v in group[1]], column="kind")
    assert kept(compare(consumer, rows()).decoded[0]) == {"kind"}


def test_an_attribute_of_the_dofn_that_nothing_assigns_to_is_a_constant():
    class Consumer(beam.DoFn):
        def __init__(self, column):
            self.column, self.seen = column, 0

        def process(self, element):
            self.seen += 1
            return [v[self.column] for v in element[1]]

    assert kept(compare(Consumer("kind"), rows()).decoded[0]) == {"kind"}


def test_records_are_followed_into_fused_steps():
    steps = [
        beam.FlatMapTuple(lambda key, values: ((key, v) for v in values)),
        beam.Filter(lambda pair: pair[1]["kind"] == "a"),
        beam.MapTuple(lambda key, v: {"number": v["amount"], "text": v["note"]}),
        beam.Map(lambda made: made["number"]),
    ]
    assert [kept(v) for v in compare(steps, rows()).decoded] == [{"kind", "amount"}, {"kind"}] * 2


def test_a_reshuffled_record_is_read_by_the_next_step():
    consumer = beam.MapTuple(lambda key, v: (key, v["amount"]))
    result = compare(consumer, [("k", v) for v in rows()], grouped=False)
    key, value = result.decoded[1]
    assert (key, kept(value)) == ("k", {"amount"})
