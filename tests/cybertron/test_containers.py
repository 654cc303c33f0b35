"""Loops over a record's lists, and copies of its dicts with changed keys."""

import copy
import statistics
from collections import Counter, OrderedDict

import apache_beam as beam
import numpy as np
import pytest

from cybertron_transforms.wire.marker import DROPPED
from tests.cybertron.harness import compare

BLOB = "x" * 200
PRIVATE = ["blob", "other"]


def kept(record):
    return {key for key, value in record.items() if value is not DROPPED}


def each(function):
    """A consumer of single records that emits what the function returns, or its error."""

    def consumer(record):
        try:
            yield function(record)
        except Exception as error:
            yield repr(error)

    return consumer


def line(kind, **more):
    return {"kind": kind, "n": 2, "blob": BLOB, **more}


ODD_LISTS = [
    {"lines": (line("a"), line("b"))},
    {"lines": [line("a")] * 2},
    {"lines": [line("a"), None, {"blob": BLOB}, "ab", [BLOB]]},
    {"lines": {"kind": BLOB}},
    {"lines": BLOB},
    {"lines": []},
    {"blob": BLOB},
]


def test_each_item_of_a_list_keeps_what_its_own_path_reads():
    def total(order):
        return sum(one["n"] for one in order["lines"] if one["kind"] == "a")

    records = [{"lines": [line("a"), line("b")]}, *ODD_LISTS]
    decoded = compare(each(total), records, grouped=False).decoded
    assert list(map(kept, decoded[0]["lines"])) == [{"kind", "n"}, {"kind"}]
    assert type(decoded[1]["lines"]) is tuple


def changes_the_first_item(order):
    order["lines"][0]["kind"] = "a"
    return [one["blob"] for one in order["lines"] if one["kind"] == "a"]


def reverses_the_list(order):
    order["lines"].reverse()
    return [one["kind"] for one in order["lines"]], order["lines"][0]["blob"]


def compares_items(order):
    return [b["blob"] for a in order["lines"] if a["kind"] == "a" for b in order["lines"]]


def decides_by_the_last_item(order):
    return [one["blob"] for one in order["lines"] if order["lines"][-1]["kind"] == "a"]


@pytest.mark.parametrize(
    "function",
    [changes_the_first_item, reverses_the_list, compares_items, decides_by_the_last_item],
)
def test_one_item_does_not_decide_for_another(function):
    records = [{"lines": [line("b"), line("a")], "other": BLOB}, *ODD_LISTS]
    assert compare(each(function), records, grouped=False).shrunk[0]


def by_copy(record):
    row = record.copy()
    del row["blob"]
    row["double"] = row.pop("n") * 2
    return row


def in_place(record):
    record.pop("blob", None)
    return record


def by_a_list_of_keys(record):
    row = copy.deepcopy(record)
    for key in PRIVATE:
        row.pop(key, None)
    return row


@pytest.mark.parametrize(
    "function",
    [
        by_copy,
        in_place,
        by_a_list_of_keys,
        lambda record: {**record, "blob": None},
        lambda record: dict(record, blob=0),
        lambda record: {k: v for k, v in record.items() if k not in PRIVATE},
        lambda record: {k: v for k, v in record.items() if k in ("kind", "n", "tags")},
    ],
)
def test_a_key_that_is_removed_or_replaced_is_not_sent(function):
    records = [line("a", tags=[1]), {"n": 1}, {}, OrderedDict(line("a")), line("a") | {1: 2}, "ab"]
    decoded = compare(each(function), records, grouped=False).decoded
    assert kept(decoded[0]) == {"kind", "n", "tags"}


def emits_the_original_too(record):
    row = record.copy()
    del row["blob"]
    return row, record


def removes_it_sometimes(record):
    row = dict(record)
    _ = record["kind"] == "a" and row.pop("blob")
    return row


def removes_it_too_late(record):
    row = dict(record)
    shown = repr(row)
    del row["blob"]
    return shown


def puts_it_back(record):
    row = dict(record)
    row["blob"] = row.pop("blob")
    return row


def fails_before_removing_it(record):
    row = dict(record)
    try:
        del row["missing"], row["blob"]
    except KeyError:
        return row


def changes_what_decides(record):
    record["kind"] = "a"
    return record["blob"] if record["kind"] == "a" else None


def changes_what_decides_through_an_alias(record):
    alias = record
    alias["kind"] = "a"
    return record["blob"] if record["kind"] == "a" else None


def updates_what_decides_in_a_copy(record):
    row = record.copy()
    row.update(kind="a")
    return row["blob"] if row["kind"] == "a" else None


def changes_the_original_through_the_copy(record):
    row = {**record, "blob": None}
    list(row.values())[-1].append(1)
    return record["blob"] if record["tags"] else None


@pytest.mark.parametrize(
    "function",
    [
        emits_the_original_too,
        removes_it_sometimes,
        removes_it_too_late,
        puts_it_back,
        fails_before_removing_it,
        changes_what_decides,
        changes_what_decides_through_an_alias,
        updates_what_decides_in_a_copy,
        changes_the_original_through_the_copy,
        lambda record: {"blob": None, **record},
    ],
)
def test_a_value_that_can_still_be_seen_is_sent(function):
    [decoded] = compare(each(function), [line("b", tags=[])], grouped=False).decoded
    assert decoded["blob"] == BLOB


def test_both_sides_of_a_merge_are_pruned():
    steps = [
        beam.Map(lambda pair: {**pair["left"], **pair["right"]}),
        beam.Map(lambda row: row["kind"]),
    ]
    [pair] = compare(steps, [{"left": line("a"), "right": {"blob": BLOB}}], grouped=False).decoded
    assert (kept(pair["left"]), kept(pair["right"])) == ({"kind"}, set())


def test_a_key_may_be_built_from_constants():
    def consumer(group):
        return [v[f"{name}_ms"] for v in group[1] for name in ("load", "wait")]

    [record] = compare(consumer, [{"load_ms": 1, "wait_ms": 2, "blob": BLOB}]).decoded
    assert kept(record) == {"load_ms", "wait_ms"}


def test_libraries_that_drain_a_generator_see_the_loop_variable_as_it_is():
    def consumer(group):
        for key in ("n", "m"):
            yield statistics.mean(v[key] for v in group[1]), Counter(v[key] for v in group[1])
            yield np.fromiter((v[key] for v in group[1]), float).sum()

    assert kept(compare(consumer, [line("a", m=1)]).decoded[0]) == {"n", "m"}


def test_a_generator_that_a_call_returns_sees_later_values():
    def consumer(group):
        key = "n"
        lazy = max((v[key] for v in group[1]), (), key=lambda one: one != ())
        key = "blob"
        return list(lazy)

    assert compare(consumer, [line("a")]).decoded[0]["blob"] == BLOB


class AttributeDict(dict):
    __getattr__ = dict.__getitem__  # So `deepcopy` gets a KeyError when it looks for its hook.


@pytest.mark.parametrize(
    "consumer",
    [lambda v: [copy.deepcopy(v)["n"]], lambda v: [copy.deepcopy({**v, "new": 1})["n"]]],
)
def test_a_deep_copy_still_fails_on_a_value_that_is_not_read(consumer):
    records = [{"n": 1, "blob": "x" * 200, "more": [kind(a=1)]} for kind in (dict, AttributeDict)]
    assert compare(consumer, records, grouped=False).shrunk == [True, False]


def test_a_list_that_is_started_again_in_a_loop_is_still_followed():
    def sessions(group):
        current = []
        for event in group[1]:
            if current and event["at"] - current[-1]["at"] > 1:
                yield current[0]["at"], len(current)
                current = []
            current.append(event)

    events = [{"at": at, "note": "x" * 200} for at in (0, 1, 5, 9)]
    assert compare(sessions, events).ratio > 10
