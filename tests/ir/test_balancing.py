"""Partitioners, key assignments and run-time passes."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onyx_ir import properties as p
from onyx_ir.errors import PlanError
from onyx_ir.partitioning import (
    EvenRanges,
    HashPartitioner,
    HeaviestFirst,
    Keys,
    SpreadPartitioner,
    WeightedRanges,
)
from onyx_ir.runtime_passes import DEFAULT_RUNTIME_PASSES, Statistics, adapt, adapts
from tests.support.graphs import TWO_SLOTS, choose, graph, planned

WEIGHTS = st.lists(st.integers(0, 5) | st.integers(0, 10**6), min_size=1, max_size=40)


@settings(derandomize=True, deadline=None)
@given(WEIGHTS, st.integers(0, 5), st.integers(1, 12))
def test_each_partition_goes_to_exactly_one_task(weights, start, tasks):
    partitions = range(min(start, len(weights)), len(weights))
    for assignment in (EvenRanges(), WeightedRanges(weights), HeaviestFirst(weights)):
        shares = assignment.assign(partitions, tasks)
        joined = [partition for share in shares for partition in share]
        assert len(shares) == tasks
        assert (sorted if isinstance(assignment, HeaviestFirst) else list)(joined) == [*partitions]


@settings(derandomize=True, deadline=None)
@given(WEIGHTS, st.integers(1, 12))
def test_no_task_exceeds_another_by_more_than_its_lightest_partition(weights, tasks):
    shares = HeaviestFirst(weights).assign(range(len(weights)), tasks)
    loads = [[weights[n] for n in share if weights[n]] for share in shares]
    assert all(sum(load) - min(load) <= min(map(sum, loads)) for load in loads if load)


def test_hashing_is_the_same_in_every_process_and_release():
    keys = Keys(3, 0, [b"", b"a", b"a"], bytes)
    assert list(HashPartitioner().partition(keys, 1000)) == [138, 719, 719]


@pytest.mark.parametrize("moving", ["producer", "batch"])
def test_single_records_are_spread_over_all_partitions(moving):
    keys = [replace(Keys(1, 0, [], bytes), **{moving: number}) for number in range(160)]
    counts = Counter(int(SpreadPartitioner().partition(one, 16)[0]) for one in keys)
    assert len(counts) == 16 and max(counts.values()) <= 12


def adapted(sizes, *passes, runtime_passes=DEFAULT_RUNTIME_PASSES):
    stage = planned(graph("a => b"), *passes).stages[1]
    statistics = Statistics(sizes, [min(size, 1) for size in sizes], {}, TWO_SLOTS)
    return adapt(stage, statistics, runtime_passes)


@pytest.mark.parametrize(
    ("sizes", "tasks"),
    [
        ([0] * 64, 1),
        ([9, 9] + [0] * 62, 2),
        ([9] * 64, 4),
        ([16 << 20] * 64, 16),
        ([1 << 40] * 9, 9),
    ],
)
def test_the_task_count_follows_the_bytes(sizes, tasks):
    assert adapted(sizes).parallelism == tasks


def test_a_hot_partition_gets_a_task_to_itself():
    stage = adapted([10] * 30 + [500] + [10] * 33)
    assert [30] in stage.assignment.assign(range(64), stage.parallelism)


def test_what_a_policy_locked_is_left_alone():
    locks = choose(p.PARALLELISM, b=3), choose(p.KEY_ASSIGNMENT, b=EvenRanges())
    stage = adapted([1 << 30] * 64, *locks)
    assert (stage.parallelism, stage.assignment) == (3, EvenRanges())


@pytest.mark.parametrize(
    ("rewrite", "message"),
    [
        (lambda stage, _: replace(stage, placement="gpu"), "changed more than it declared"),
        (lambda stage, _: replace(stage, parallelism=0), "without tasks"),
        (lambda stage, _: replace(stage, parallelism=np.ceil(2.5)), "a value of type int"),
        (lambda stage, _: None, "returned None"),
    ],
)
def test_a_faulty_run_time_pass_is_named(rewrite, message):
    with pytest.raises(PlanError, match=f"Run-time pass <lambda>.*{message}"):
        adapted([1], runtime_passes=[adapts(p.PARALLELISM)(rewrite)])


def test_a_run_time_pass_cannot_change_what_is_fixed_by_then():
    with pytest.raises(PlanError, match="cannot change data store"):
        adapts(p.DATA_STORE)
