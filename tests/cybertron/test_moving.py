"""The consumer's pure code, run before the shuffle. `compare` checks each answer."""

import contextlib
import copy
import dataclasses
import enum
import itertools
import json
import logging
import math
import operator
import pickle
import re
import traceback
from typing import NamedTuple
from urllib.parse import urlparse

import apache_beam as beam
import pytest

from cybertron_transforms import Codec, plan_edge
from cybertron_transforms.wire.marker import DroppedFieldError
from cybertron_transforms.wire.moved import MAX_ITEMS, Moved
from onyx_beam_runner.reports.cybertron import edge_savings
from tests.cybertron.harness import GENERIC_CODER, chain, compare, outcome, watching
from tests.support import REFERENCE, run

ON = "--onyx_cybertron=on"
PADDING = "x" * 200
LINES = [f"GET /{n} {status} {n}0 {PADDING}" for n, status in enumerate([200, 500, 404, 503])]


def traffic(group):
    _, lines = group
    sizes = {}
    for line in lines:
        method, _path, status, size = line.title().split()[:4]
        if int(status) >= 500:
            sizes[method] = sizes.get(method, 0) + int(size)
    yield len(lines), sizes


def moving(consumer, records):
    """The readers, a receiver's codec, and what is sent for each record."""
    readers = chain(consumer)
    codec = Codec(plan_edge(readers, grouped=True, may_move=True), GENERIC_CODER)
    assert not codec.rewrites
    assert codec.announce_moving()
    return readers, codec, [codec.ways[1](one, GENERIC_CODER.encode(one)) for one in records]


def test_only_the_values_that_the_rest_needs_are_sent_and_a_skipped_record_still_counts():
    assert not compare(traffic, LINES).plan.shrinks  # The analysis does not know `title`.
    readers, codec, sent = moving(traffic, LINES)
    assert [*map(len, sent)] == [2, 7, 2, 7]
    with watching(codec, readers):
        assert outcome(readers, [("key", codec.decode_all(sent))]) == ["(4, {'Get': 40})"]
    assert "run the pure code from test_moving.py:" in str(codec.plan)


def test_the_function_is_its_own_again_after_the_bundle_and_cannot_take_a_moved_record():
    code, (readers, codec, sent) = traffic.__code__, moving(traffic, LINES)
    with watching(codec, readers):
        assert traffic.__code__ is not code
    assert traffic.__code__ is code
    with pytest.raises(DroppedFieldError):
        list(traffic(("key", codec.decode_all(sent))))


def test_a_record_on_which_the_moved_code_raises_gives_the_same_error():
    assert compare(traffic, [*LINES, f"GET / oops 1 {PADDING}"]).moved == [True] * 4 + [False]


def test_an_error_in_the_code_that_stays_has_its_own_line():
    def shares(group):
        for line in group[1]:
            size = int(line.split()[3])
            yield size / group[0]

    readers, codec, sent = moving(shares, LINES)
    with watching(codec, readers), pytest.raises(ZeroDivisionError) as caught:
        list(shares((0, codec.decode_all(sent))))
    last = traceback.extract_tb(caught.tb)[-1]
    assert (last.name, last.line) == ("shares", "yield size / group[0]")


class Visit(NamedTuple):
    url: str
    seconds: int


@dataclasses.dataclass
class Session:
    visits: list
    note: str


class Hosts(beam.DoFn):
    def __init__(self):
        self.least = 1

    def process(self, group):
        for session in group[1]:
            for visit in session.visits:
                if visit.seconds > self.least:
                    yield self.__host(visit)

    def __host(self, visit, suffix=".example"):
        return urlparse(visit.url).netloc.removesuffix(suffix)


def by_comprehensions(group):
    yield {line[4:6]: int(line[7:10]) for line in group[1]}
    yield sum(len(word) for line in group[1] for word in line.split() if word.isdigit())


def by_a_sort_key(group):
    for line in sorted(group[1], key=lambda line: line[7:10].casefold()):
        yield [word.title() for word in line.split()[:2]]


def leaving_early(group):
    seen = set()
    for number, line in enumerate(group[1]):
        kind = line.split()[2][0]
        if kind in seen:
            continue
        seen.add(kind)
        if len(seen) == 3:
            break
        yield number, kind


def with_a_handler(group):
    for text in group[1]:
        try:
            event = json.loads(text)
        except ValueError:
            yield text
            continue
        yield event["kind"].title()


def formatting(group):
    for line in group[1]:
        if line and (words := [*map(str.title, line.split())]) and len(words) > 2:
            yield "{:>5}{}".format(*words[:2]), sum(len(words[n]) * n for n in range(3)) % 7


def unpacking(group):
    for name, text in group[1]:
        yield name.title() + text[:1]


@pytest.mark.parametrize(
    ("consumer", "records"),
    [
        (Hosts(), [Session([Visit(f"http://h{n}.example/", n) for n in range(4)], PADDING)]),
        (by_comprehensions, LINES),
        (by_a_sort_key, LINES),
        (leaving_early, LINES),
        (formatting, LINES),
        (with_a_handler, [json.dumps({"kind": "view", "note": PADDING})]),
        (unpacking, [("ann", PADDING), ["bob", PADDING]]),
        ([lambda group: group[1], beam.Map(lambda line: line.title()[:3])], LINES),
    ],
)
def test_these_are_moved(consumer, records):
    assert all(compare(consumer, records).moved)


def test_a_filter_drops_its_records_before_the_shuffle():
    keeps = beam.Filter(lambda line: line.title().split()[2] >= "500")
    assert compare(keeps, LINES, grouped=False).moved == [True, False, True, False]


def test_a_record_that_beam_would_open_is_not_moved():
    steps = [lambda group: group[1], beam.Map(lambda record: record is None)]
    records = [PADDING, beam.window.TimestampedValue(PADDING, 1)]
    assert compare(steps, records).moved == [True, False]


def carries_a_variable(group):
    last = None
    for line in group[1]:
        yield last
        last = line.title()


def reads_after_the_loop(group):
    for line in group[1]:
        yield line[:3]
    yield line


def keeps_a_closure(group):
    later = []
    for line in group[1]:
        later.append(lambda: line[:6])  # noqa: B023
    return [call() for call in later]


def also_indexes(group):
    yield [line[:3] for line in group[1]], group[1][0]


@pytest.mark.parametrize(
    "consumer", [carries_a_variable, reads_after_the_loop, keeps_a_closure, also_indexes]
)
def test_a_record_that_outlives_its_turn_is_not_moved(consumer):
    assert not any(compare(consumer, LINES).moved)


class Loud:
    calls = 0

    def __eq__(self, other):
        Loud.calls += 1
        return False


class Colour(enum.StrEnum):
    RED = "red"


def test_no_code_of_the_users_classes_runs_in_the_sender():
    def is_red(group):
        return [record["colour"] == "red" for record in group[1]]

    records = [{"colour": colour, "note": PADDING} for colour in ("red", Loud(), Colour.RED)]
    _, codec, sent = moving(is_red, records)
    assert [type(one) is Moved for one in codec.decode_all(sent)] == [True, False, False]
    assert Loud.calls == 0


def test_what_a_shuffle_would_change_is_left_to_the_consumer():
    def distinct(group):
        return [len(set(record["values"])) for record in group[1]]

    def in_any_order(group):
        return [next(iter(set(record["values"]))) for record in group[1]]

    records = [{"values": [value] * 2, "note": PADDING} for value in (1.5, math.nan)]
    assert compare(distinct, records).moved == [True, False]
    assert compare(in_any_order, records[:1]).moved == [False]


def first_or_zero(items):
    try:
        return next(iter(items))
    except StopIteration:
        return 0


def stops_inside_map(group):
    return [sum(map(first_or_zero, record["lists"])) for record in group[1]]


class Span(NamedTuple):
    low: int
    high: int

    def __contains__(self, number):
        return self.low <= number <= self.high


def asks_a_span(group):
    return [5 in record["span"] for record in group[1]]


def closure_in_a_handler(group):
    later = []
    for record in group[1]:
        number = record["n"]
        try:
            share = 6 // number
        except ZeroDivisionError:
            later.append(lambda: number)  # noqa: B023
            continue
        yield share
    yield [call() for call in later]


@contextlib.contextmanager
def failing():
    yield
    raise OSError


def undone_break(group):
    for record in group[1]:
        with contextlib.suppress(OSError), failing():
            if record["n"] == 1:
                break
        yield record["n"]


class Finder(beam.DoFn):
    def findall(self, record):
        return record["lists"]

    def process(self, group):
        for record in group[1]:
            self.findall(record).append(1)
            yield len(record["lists"])


def label(first, second, is_first):
    return first["n"] * 2 if is_first else "second"


def one_helper_for_two_records(group):
    for one, other in itertools.pairwise(group[1]):
        yield label(one, None, True), label(one, other, False)


def numbers(items, is_plain):
    for item in items:
        yield item["n"] * 2 if is_plain else "hidden"


def one_loop_for_wrapped_records(group):
    wrapped = [{"inner": record} if n % 2 else record for n, record in enumerate(group[1])]
    yield [*numbers(group[1], True)], [*numbers(wrapped, False)]


def lambda_in_an_iterable(group):
    return [record["span"][0] for record in sorted(group[1], key=lambda record: -record["n"])]


@pytest.mark.parametrize(
    "consumer",
    [
        *(stops_inside_map, asks_a_span, closure_in_a_handler, undone_break, Finder()),
        *(lambda_in_an_iterable, one_helper_for_two_records, one_loop_for_wrapped_records),
    ],
)
def test_these_give_the_same_answer_in_spite_of_appearances(consumer):
    common = {"lists": [[1], [], [2]], "span": Span(1, 9), "note": PADDING}
    compare(consumer, [{**copy.deepcopy(common), "n": n} for n in range(3)])


NOBODY, ABSENT = "no known author", object()


class Mood(enum.Enum):
    GLAD = 1


def is_nobody(author):
    return author is NOBODY


def by_a_sentinel(group):
    return [r["note"].title()[:3] for r in group[1] if r.get("author", NOBODY) is NOBODY]


def by_a_helper(group):
    return [is_nobody(r.get("author", NOBODY).removeprefix("@")) for r in group[1]]


def after_the_loop(group):
    authors = [r.get("author", NOBODY) if r["note"].title() else "" for r in group[1]]
    return [operator.is_(author, NOBODY) for author in authors]


def one_of_two(group):
    for r in group[1]:
        low, high = len(r["note"].title()) / 3, len(r["note"]) / 2
        yield max(low, high) is high


@pytest.mark.parametrize("consumer", [by_a_sentinel, by_a_helper, after_the_loop, one_of_two])
def test_code_that_compares_values_by_identity_gets_no_copies(consumer):
    compare(consumer, [{"note": PADDING}, {"note": PADDING, "author": "ann"}])


def test_comparing_with_what_is_never_sent_does_not_keep_code_from_moving():
    def checked(group):
        for line in group[1]:
            word = line.title()[:3]
            yield word is ABSENT, word is Mood.GLAD, type(word) is not str, word is None

    assert all(compare(checked, LINES).moved)


def repeats(group):
    return [r["text"] * r["n"] for r in group[1] if r["n"] < len(group[0])]


def pads(group):
    return ["%*s" % (r["n"], r["text"]) for r in group[1] if r["n"] < len(group[0])]  # noqa: UP031


def counts(group):
    return [sum(range(r["n"])) for r in group[1] if r["n"] < len(group[0])]


def backtracks(group):
    return [bool(re.match("(a+)+$", r["text"])) for r in group[1] if r["n"] < len(group[0])]


@pytest.mark.parametrize("consumer", [repeats, pads, counts, backtracks])
def test_the_sender_does_nothing_costly_that_the_consumer_would_have_skipped(consumer):
    assert compare(consumer, [{"text": "a" * 80 + "!", "n": 1 << 40, "note": PADDING}]).plan.shrinks


def test_a_mutable_value_is_not_sent_since_the_consumer_may_change_it():
    def tagged(group):
        for record in group[1]:
            record["tags"].append("seen")
            yield len(record["tags"])

    assert compare(tagged, [{"tags": [], "note": PADDING}]).moved == [False]


def test_a_record_with_too_many_actions_is_not_moved():
    def pairs(group):
        return [(a, b) for line in group[1] for a in line.split() for b in line.split()]

    words = [2, math.isqrt(MAX_ITEMS)]
    assert compare(pairs, ["a " * count + " " * 9000 for count in words]).moved == [True, False]


def test_a_class_whose_field_is_code_in_the_receiver_is_noticed(monkeypatch):
    def notes(group):
        return [session.note[:1] for session in group[1]]

    _, sender, _ = moving(notes, [Session([], PADDING)])
    receiver = Codec(pickle.loads(pickle.dumps(sender.plan)), GENERIC_CODER)
    receiver.legend.learn(sender.legend.entries)
    assert receiver.classes.failure() is None
    monkeypatch.setattr(Session, "note", property(lambda _: "other"), raising=False)
    assert receiver.classes.failure() == "the class `Session` is not what the sender saw"


def requests(count):
    for n in range(count):
        yield n % 3, f"GET /{n} {500 if n % 3 else 200} {n} {PADDING}"


class CountsErrors(beam.DoFn):
    def process(self, group):
        key, lines = group
        total = 0
        for line in lines:
            _, _, status, size = line.title().split()[:4]
            beam.metrics.Metrics.counter("test", status).inc()
            if status == "500":
                total += int(size)
        yield key, len(lines), total


def join(key, sides):
    for left in sides["left"]:
        for right in sides["right"]:
            if left.title().split()[2] == "500":
                yield key, left.title().split()[1], right.title().split()[3]


def test_on_the_runner_groups_metrics_and_joins_are_as_they_were():
    def build(pipeline):
        lines = pipeline | beam.Create([12]) | beam.FlatMap(requests)
        totals = lines | beam.GroupByKey() | beam.ParDo(CountsErrors())
        joined = {"left": lines, "right": lines} | beam.CoGroupByKey() | beam.FlatMapTuple(join)
        return [totals, joined] | beam.Flatten() | beam.Map(repr)

    found = run(build, ON)
    assert sorted(found.elements) == sorted(run(build, runner=REFERENCE).elements)
    assert "(0, 4, 0)" in found.elements
    counters = found.result.metrics().query()["counters"]
    assert {one.key.metric.name: one.result for one in counters} == {"200": 4, "500": 8}
    shrunk = [edge for edge in edge_savings(found.result.record).values() if edge.records_shrunk]
    assert [edge.bytes_after * 10 < edge.bytes_before for edge in shrunk] == [True] * 3


def total_size(_, lines):
    total = 0
    for line in lines:
        total += int(line.title().split()[3])
    return total


def twice(_, lines):
    return [sum(int(line.title().split()[3]) for line in lines) for _ in range(2)]


@pytest.mark.long
def test_a_large_group_of_moved_records_is_still_read_lazily(caplog):
    def build(pipeline, consumer):
        lines = pipeline | beam.Create([60_000]) | beam.FlatMap(requests)
        return lines | beam.MapTuple(lambda _, v: (0, v)) | beam.GroupByKey() | consumer

    caplog.set_level(logging.INFO)
    total = sum(range(60_000))
    for consumer, expected in [(total_size, total), (twice, [total] * 2)]:
        found = run(lambda p, use=consumer: build(p, beam.MapTuple(use)), ON, "--onyx_memory=1M")
        assert found.elements == [expected]
        assert found.totals["spilled_bytes"] > 0
        assert sum(e.records_shrunk for e in edge_savings(found.result.record).values()) == 60_000
    assert "A large group is loaded whole" not in caplog.text


def test_the_plan_offers_no_move_that_would_send_the_whole_record():
    plan = plan_edge(
        chain(beam.Map(lambda raw: raw.decode().strip())), grouped=False, may_move=True
    )
    assert not plan.shrinks
