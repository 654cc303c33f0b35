"""Pipelines and groups of unusual size."""

import hashlib
import random
import zlib

import apache_beam as beam
import pytest
from apache_beam.pvalue import AsIter, AsMultiMap
from apache_beam.transforms import trigger, window

from tests.support import run
from tests.support.groups import is_lazy


def blob(n):
    return hashlib.shake_128(b"%d" % n).digest(2000)


def intact(values):
    return sum(data == blob(n) for n, data in values)


def sort_in_place(values):
    values.sort(reverse=True)
    values.append(values.pop(0))
    return intact(values) if values[-1][0] == 999 else -1


def test_a_group_larger_than_memory_serves_every_consumer():
    def build(p):
        numbers = p | beam.Create(range(1000))
        pairs = numbers | beam.Map(lambda n: window.TimestampedValue(("k", (n, blob(n))), n))
        groups = pairs | beam.GroupByKey()
        one = p | beam.Impulse()
        counted = beam.WindowInto(
            window.FixedWindows(1000),
            trigger=trigger.Repeatedly(trigger.AfterCount(1000)),
            accumulation_mode=trigger.AccumulationMode.DISCARDING,
        )
        sessions = beam.WindowInto(window.Sessions(5))
        views = {
            "is lazy": pairs
            | "Alone" >> beam.GroupByKey()
            | beam.MapTuple(lambda _, vs: intact(vs) * is_lazy(vs)),
            "combined": groups
            | beam.CombineValues(beam.combiners.CountCombineFn())
            | "V" >> beam.Values(),
            "sorted": groups | "Sort" >> beam.MapTuple(lambda _, vs: sort_in_place(vs)),
        }
        regrouped = {
            "reshuffled": groups | beam.Reshuffle(),
            "joined": (pairs,) | beam.CoGroupByKey() | beam.MapTuple(lambda k, vs: (k, vs[0])),
            "batched": pairs | beam.GroupIntoBatches(1000),
            "sessions": pairs | "S" >> sessions | "SG" >> beam.GroupByKey(),
            "triggered": pairs | "T" >> counted | "TG" >> beam.GroupByKey(),
            "iterable": one | "I" >> beam.Map(lambda _, s: next(iter(s)), AsIter(groups)),
            "multimap": one | "M" >> beam.Map(lambda _, s: ("k", s["k"]), AsMultiMap(pairs)),
        }
        for name, found in regrouped.items():
            views[name] = found | f"Check {name}" >> beam.MapTuple(lambda _, vs: intact(vs))
        named = [
            found
            | f"Name {name}" >> beam.Map(lambda n, name=name: (name, n))
            | f"Rewindow {name}" >> beam.WindowInto(window.GlobalWindows())
            for name, found in views.items()
        ]
        return named | beam.Flatten()

    found = dict(run(build, "--onyx_memory=1M").elements)
    assert len(found) == 10
    assert found == dict.fromkeys(found, 1000)


def test_a_long_and_wide_pipeline():
    def build(p):
        numbers = p | beam.Create([0, 1000])
        for step in range(150):
            add = beam.FlatMap(lambda n: [n + 1]) if step % 2 else beam.Map(lambda n: n + 1)
            numbers = numbers | f"Add {step}" >> add
        branches = [numbers | f"Fork {n}" >> beam.Map(lambda m, n=n: m + n) for n in range(60)]
        return branches | beam.Flatten()

    assert sorted(run(build).elements) == [*range(150, 210), *range(1150, 1210)]


def test_a_small_input_keeps_its_order_as_on_beams_own_runner():
    def build(p):
        numbers = p | beam.Create(range(200))
        listed = numbers | beam.combiners.ToList()
        grouped = numbers | beam.WithKeys(0) | beam.GroupByKey() | beam.Values()
        viewed = p | beam.Impulse() | beam.Map(lambda _, s: list(s), AsIter(numbers))
        return (listed, grouped, viewed) | beam.Flatten()

    assert run(build).elements == [list(range(200))] * 3


def test_a_reshuffle_with_one_bucket_feeds_one_bundle():
    def build(p):
        numbers = p | beam.Create(range(50)) | beam.Reshuffle(num_buckets=1)
        return numbers | beam.BatchElements(100, 100) | beam.Map(len)

    assert run(build).elements == [50]


def test_batching_across_bundles_leaves_one_short_batch():
    batch = beam.BatchElements(7, 7, max_batch_duration_secs=100)
    batches = run(lambda p: p | beam.Create(range(101)) | batch).elements
    assert sorted(map(len, batches)) == [3] + [7] * 14
    assert sorted(n for found in batches for n in found) == list(range(101))


@pytest.mark.long
def test_elements_of_hundreds_of_megabytes():
    def make(n):
        return "key", random.Random(n).randbytes(50 << 20) * 5

    def build(p):
        pairs = p | beam.Create([1, 2]) | beam.Map(make)
        grouped = pairs | beam.GroupByKey() | beam.FlatMapTuple(lambda _, vs: map(zlib.crc32, vs))
        shuffled = pairs | beam.Reshuffle() | beam.MapTuple(lambda _, v: zlib.crc32(v))
        read_all = beam.FlatMap(lambda _, s: [zlib.crc32(v) for _, v in s], AsIter(pairs))
        return (grouped, shuffled, p | beam.Impulse() | read_all) | beam.Flatten()

    assert sorted(run(build).elements) == sorted([zlib.crc32(make(n)[1]) for n in (1, 2)] * 3)
