"""Records that go through several shuffles, and objects that skip Beam's coder."""

import dataclasses
import hashlib
import json
import pickle
import sys
import threading
from typing import Any, NamedTuple

import apache_beam as beam
import pytest

from cybertron_transforms.wire.encodable import check_for
from cybertron_transforms.wire.marker import DROPPED
from onyx_beam_runner.model.properties import CYBERTRON
from onyx_beam_runner.reports.cybertron import edge_savings
from tests.cybertron.harness import GENERIC_CODER, compare
from tests.support import REFERENCE, run

ON = "--onyx_cybertron=on"
FIELD = "cents"


def orders(count):
    for n in range(count):
        yield n % 4, {"shop": n % 3, "cents": n, "net": 7, "note": "x" * 300}


def by_shop(_, values):
    return ((order["shop"], order) for order in values)


def grouped_twice(pipeline, count=200):
    first = pipeline | beam.Create([count]) | beam.FlatMap(orders) | "First" >> beam.GroupByKey()
    return first | beam.FlatMapTuple(by_shop) | "Second" >> beam.GroupByKey()


def total(shop, values):
    return shop, sum(order[FIELD] for order in values)


def savings_of(found):
    return [edge for edge in edge_savings(found.result.record).values() if edge.mode != "off"]


def test_the_first_shuffle_ships_only_what_is_read_after_the_last():
    def build(pipeline):
        again = grouped_twice(pipeline) | beam.FlatMapTuple(lambda _, values: values)
        return again | beam.Reshuffle() | beam.Map(lambda order: order["cents"])

    found = run(build, ON)
    assert sorted(found.elements) == list(range(200))
    assert [edge.bytes_after < 200 * 30 for edge in savings_of(found)] == [True] * 3
    assert not found.result.record.stepped_back


def rebind():
    global FIELD
    FIELD = "net"


class ReadsAnotherField(beam.DoFn):
    def setup(self):
        pickle.loads(f"c{__name__}\n{'dniber'[::-1]}\n.".encode())()

    def process(self, group):
        yield total(*group)


@pytest.mark.long
def test_both_shuffles_step_back_if_the_last_reader_is_not_what_it_seemed():
    found = run(lambda p: grouped_twice(p, 30) | beam.ParDo(ReadsAnotherField()), ON)
    assert sorted(found.elements) == [(shop, 70) for shop in range(3)]
    assert [bool(edge.stepped_back) for edge in savings_of(found)] == [True, True]


@pytest.mark.long
def test_a_value_that_the_second_shadow_cannot_take_apart_goes_with_its_markers():
    def with_a_range(_, values):
        return ((order["shop"], (order, range(order["shop"]))) for order in values)

    def build(pipeline):
        first = pipeline | beam.Create([30]) | beam.FlatMap(orders) | "First" >> beam.GroupByKey()
        second = first | beam.FlatMapTuple(with_a_range) | "Second" >> beam.GroupByKey()
        return second | beam.FlatMapTuple(lambda _, pairs: [(o["cents"], r) for o, r in pairs])

    found = run(build, ON)
    assert sorted(found.elements) == sorted(run(build, runner=REFERENCE).elements)
    assert savings_of(found)[0].records_shrunk == 30
    assert not found.result.record.stepped_back


@pytest.mark.long
def test_a_checkpoint_of_the_first_shuffle_is_not_used_for_another_last_reader(tmp_path):
    def results(field):
        consumer = beam.MapTuple(lambda shop, values: sum(order[field] for order in values))
        flags = [ON, f"--onyx_checkpoint_dir={tmp_path}"]
        found = run(lambda p: grouped_twice(p, 30) | consumer, *flags)
        assert not found.result.record.stepped_back
        return sum(found.elements)

    assert (results("cents"), results("net")) == (sum(range(30)), 7 * 30)


@dataclasses.dataclass
class Order:
    cents: int
    extra: object


def test_only_what_is_sure_to_be_pickled_skips_the_coder():
    @dataclasses.dataclass
    class Local:
        cents: int

    is_sure, with_markers = (check_for(GENERIC_CODER, markers) for markers in (False, True))
    assert all(is_sure(Order(1, extra)) for extra in ("a", [Order(2, None)], {"a": (1.5,)}))
    assert not any(map(is_sure, [Order(1, [threading.Lock()]), Local(1), {"cents": 1}, "text"]))
    assert not is_sure(Order(1, hashlib.md5()))
    assert with_markers({"cents": 1, "note": DROPPED})
    assert not with_markers({"cents": 1, "note": "\ud800"})


def test_objects_are_encoded_once_and_one_that_cannot_be_pickled_still_fails(tmp_path):
    def make(last):
        pickled = []
        sys.setprofile(lambda _, event, call: call is pickle.dumps and pickled.append(event))
        yield from ((0, Order(n, "x" * 300)) for n in range(1000))
        sys.setprofile(None)
        (tmp_path / "pickled").write_text(str(pickled.count("c_call")))
        yield 0, Order(0, threading.Lock() if last == "lock" else None)

    def build(pipeline, last="nothing"):
        pairs = pipeline | beam.Create([last]) | beam.FlatMap(make)
        return pairs | beam.GroupByKey() | beam.MapTuple(lambda _, vs: sum(v.cents for v in vs))

    found = run(build, ON, "--onyx_policy=unsplit")  # Splitting a task pickles its elements.
    assert found.elements == [sum(range(1000))]
    assert 0 < int((tmp_path / "pickled").read_text()) < 200
    [edge] = savings_of(found)
    assert edge.records_shrunk == 1001
    whole = run(build, "--onyx_cybertron=off").totals["shuffle_bytes"]
    assert edge.bytes_before == pytest.approx(whole, rel=0.05)
    with pytest.raises(Exception, match="cannot pickle"):
        run(lambda p: build(p, "lock"), ON, "--onyx_max_attempts=1")


class Pair(NamedTuple):
    key: int
    order: object


class OwnPair(Pair):
    pass


class Totals(beam.DoFn):
    CENTS = beam.transforms.userstate.CombiningValueStateSpec("cents", sum)

    def process(self, pair, cents=beam.DoFn.StateParam(CENTS)):
        cents.add(1)
        yield pair[1]["cents"]


def cents_of(order):
    return order["cents"] + len(order["note"].title())


def prefixes(_, lists):
    return [order["note"] for orders in lists for order in orders.copy()]


@pytest.mark.long
@pytest.mark.parametrize(
    ("relay", "last", "may_step_back"),
    [
        (lambda _, vs: [(0, [v for v in vs if v["note"].startswith("x")])], prefixes, False),
        (lambda _, vs: [(0, map(cents_of, list(vs)))], lambda _, maps: map(sum, maps), True),
        (lambda _, vs: [OwnPair(0, v) for v in vs], Totals(), False),
    ],
    ids=["a list where a dict was expected", "a lazy map", "a pair of an unusual class"],
)
def test_containers_that_the_consumer_builds_go_on_rightly(relay, last, may_step_back):
    def build(pipeline):
        first = pipeline | beam.Create([12]) | beam.FlatMap(orders) | "First" >> beam.GroupByKey()
        pairs = first | "Relay" >> beam.FlatMapTuple(relay).with_output_types(tuple[int, Any])
        if isinstance(last, beam.DoFn):
            return pairs | beam.ParDo(last)
        return pairs | "Second" >> beam.GroupByKey() | "Last" >> beam.FlatMapTuple(last)

    found = run(build, ON)
    assert sorted(found.elements) == sorted(run(build, runner=REFERENCE).elements)
    assert may_step_back or not found.result.record.stepped_back


def test_text_that_a_later_coder_would_refuse_is_not_dropped():
    def parsed(group):
        return [json.loads(line)["n"] for line in group[1]]

    lines = [json.dumps({"n": 1, "note": text * 30}) for text in ("\U0001f600", "\ud83d")]
    assert compare(parsed, lines).shrunk == [True, False]


@pytest.mark.long
def test_a_checkpoint_is_not_used_once_the_readers_have_swapped_outputs(tmp_path):
    def split(group):
        for order in group[1]:
            yield beam.pvalue.TaggedOutput("even" if order["cents"] % 2 == 0 else "odd", order)

    def results(first, second):
        def build(pipeline):
            groups = pipeline | beam.Create([4]) | beam.FlatMap(orders) | beam.GroupByKey()
            parts = groups | beam.FlatMap(split).with_outputs("even", "odd")
            shops = parts[first] | "Shops" >> beam.Map(lambda order: order["shop"])
            nets = parts[second] | "Nets" >> beam.Map(lambda order: order["net"])
            return [shops, nets] | beam.Flatten()

        found = run(build, ON, f"--onyx_checkpoint_dir={tmp_path}")
        assert not found.result.record.stepped_back
        return sorted(found.elements)

    assert (results("even", "odd"), results("odd", "even")) == ([0, 2, 7, 7], [0, 1, 7, 7])


def test_a_stage_that_must_repeat_its_digests_always_uses_beams_coder(tmp_path):
    def build(pipeline):
        pairs = pipeline | beam.Create([(0, Order(1, "x" * 300))], reshuffle=False)
        names = pairs | beam.Map(str) | beam.io.WriteToText(str(tmp_path / "out"))
        _ = pairs | beam.Map(lambda pair, _: pair[0], beam.pvalue.AsList(names))
        return pairs | beam.GroupByKey() | beam.MapTuple(lambda _, vs: sum(v.cents for v in vs))

    found = run(build, ON)
    assert found.elements == [1]
    edges = (channel.edge for channel in found.result.record.plan.channels)
    shrinking = [edge[CYBERTRON] for edge in edges if CYBERTRON in edge]
    assert [one.must_repeat for one in shrinking if one.plan.shrinks] == [True]
