"""Jobs over sites, whose executors all run on this machine."""

import math
import os
import random
import signal
import time

import apache_beam as beam
import pytest
from apache_beam.transforms import trigger, window

from onyx_ir.errors import PlanError
from onyx_runtime.master.link import Link
from onyx_runtime.protocol.commands import Launch
from onyx_runtime.scheduler import sites
from tests.support import run
from tests.support.policies import executors
from tests.support.streams import events

SITES = "--onyx_policy=sites"


@pytest.fixture
def two_sites(tmp_path):
    east = {"site": "east", "num": 2, "up_mbit": 100, "down_mbit": 100}
    return executors(tmp_path, east, east | {"site": "west"})


@pytest.fixture
def patient(monkeypatch):
    """Other sites never help a stage, however long a busy machine takes over it."""
    monkeypatch.setattr(sites, "_LEAST_PATIENCE_SECONDS", math.inf)


def records(first, count, keys):
    rng = random.Random(first)
    return [(number % keys, rng.randbytes(200)) for number in range(first, first + count)]


def made_at(p, counts, keys=2000):
    """Each site makes so many records, in four tasks."""
    return [
        p
        | site >> beam.Create([count * (n + 4 * len(site)) for n in range(4)])
        | f"Make {site}"
        >> beam.FlatMap(records, count // 4, keys).with_resource_hints(onyx_site=site)
        for site, count in counts.items()
    ] | beam.Flatten()


def sites_of(found, step):
    record = found.result.record
    stages = {s.id for s in record.plan.stages if any(step in v.name for v in s.vertices)}
    attempts = (one for one in record.attempts.values() if one.attempt.stage in stages)
    return {record.executors[one.executor].site for one in attempts}


def both_ways(build, flag):
    default, placed = run(build, flag), run(build, flag, SITES)
    assert sorted(default.elements) == sorted(placed.elements) != []
    return default, placed


def test_a_shuffle_is_read_where_most_of_it_is(two_sites, patient):
    def build(p):
        groups = made_at(p, {"east": 18_000, "west": 2_000}) | beam.GroupByKey()
        return groups | beam.MapTuple(lambda key, values: (key, max(values)))

    default, placed = both_ways(build, two_sites)
    assert sites_of(default, "Make east") == sites_of(placed, "Make east") == {"east"}
    assert default.totals["cross_site_bytes"] > 0
    assert 0.05 < placed.totals["cross_site_bytes"] / placed.totals["shuffle_bytes"] < 0.25


class Largest(beam.CombineFn):
    """Only a compacted accumulator can be encoded."""

    def create_accumulator(self):
        return b""

    def add_input(self, largest, value):
        return max(largest, value)

    def merge_accumulators(self, accumulators):
        largest = max(accumulators)
        return (one for one in [largest])

    def compact(self, largest):
        return largest if isinstance(largest, bytes) else next(largest)

    extract_output = compact


@pytest.mark.long
def test_each_key_of_a_combine_crosses_once(two_sites, patient):
    def build(p):
        return made_at(p, {"east": 8000, "west": 8000}) | beam.CombinePerKey(Largest())

    _, placed = both_ways(build, two_sites)
    assert 2000 * 200 < placed.totals["cross_site_bytes"] < 2000 * 260


WINDOWINGS = {
    "sessions": beam.WindowInto(
        window.Sessions(40), timestamp_combiner=window.TimestampCombiner.OUTPUT_AT_EARLIEST
    ),
    "sliding": beam.WindowInto(
        window.SlidingWindows(100, 50), timestamp_combiner=window.TimestampCombiner.OUTPUT_AT_LATEST
    ),
    "accumulating": beam.WindowInto(
        window.FixedWindows(100),
        trigger=trigger.AfterWatermark(late=trigger.AfterCount(1)),
        accumulation_mode=trigger.AccumulationMode.ACCUMULATING,
    ),
}


def described(pair, span=beam.DoFn.WindowParam, at=beam.DoFn.TimestampParam):
    return pair, span.start.micros, span.end.micros, at.micros


@pytest.mark.long
@pytest.mark.parametrize("windowing", WINDOWINGS)
def test_a_combine_in_windows_gives_the_same_panes(two_sites, windowing):
    def build(p):
        pairs = made_at(p, {"east": 400, "west": 200}, keys=20)
        stamped = pairs | beam.MapTuple(lambda k, v: window.TimestampedValue((k, v[0]), 4 * v[1]))
        return stamped | WINDOWINGS[windowing] | beam.CombinePerKey(sum) | beam.Map(described)

    both_ways(build, two_sites)


def test_a_broadcast_crosses_once_and_a_reshuffle_not_at_all(two_sites, patient):
    def slow_size(_, table):
        time.sleep(0.1)
        return len(table)

    def build(p):
        table = made_at(p, {"east": 4000}) | "Mix" >> beam.Reshuffle()
        lookup = beam.Map(slow_size, beam.pvalue.AsList(table))
        return p | beam.Create(range(16)) | "Look" >> lookup.with_resource_hints(onyx_site="west")

    placed = run(build, two_sites, SITES)
    assert placed.elements == [4000] * 16
    record = placed.result.record
    [stage] = [s.id for s in record.plan.stages if any(v.name == "Look" for v in s.vertices)]
    assert len({one.executor for one in record.attempts_by_stage()[stage]}) == 2
    assert 4000 * 200 < placed.totals["cross_site_bytes"] < 4000 * 260


@pytest.mark.long
def test_a_slow_step_is_helped_by_other_sites(two_sites):
    def build(p):
        groups = made_at(p, {"east": 400}, keys=160) | beam.GroupByKey()
        return groups | "Slow" >> beam.MapTuple(lambda key, _: time.sleep(0.15) or key)

    placed = run(build, two_sites, SITES)
    assert sorted(placed.elements) == list(range(160))
    assert sites_of(placed, "Slow") == {"east", "west"}


class DyingSum(beam.CombineFn):
    def __init__(self, mark):
        self.mark = mark

    def create_accumulator(self):
        return 0

    def add_input(self, total, _):
        return total + 1

    def merge_accumulators(self, totals):
        if not self.mark.exists():
            self.mark.touch()
            os.killpg(0, signal.SIGKILL)
        return sum(totals)

    def extract_output(self, total):
        return total


@pytest.mark.long
@pytest.mark.parametrize("saves", [False, True])
def test_an_early_merge_counts_each_record_once_when_an_executor_dies(two_sites, tmp_path, saves):
    def build(p):
        pairs = p | beam.Create(range(16)) | beam.FlatMap(records, 1000, 50)
        return pairs | beam.CombinePerKey(DyingSum(tmp_path / "died"))

    placed = run(build, two_sites, SITES, *[f"--onyx_checkpoint_dir={tmp_path}/saved"] * saves)
    assert sorted(placed.elements) == [(key, 320) for key in range(50)]
    assert placed.totals["executors_lost"]


@pytest.mark.long
def test_a_pin_holds_in_a_stream(two_sites):
    def build(p):
        pinned = beam.Map(abs).with_resource_hints(onyx_site="west")
        return events(p, count=50) | beam.Reshuffle() | "Pinned" >> pinned

    found = run(build, two_sites, SITES)
    assert sorted(found.elements) == list(range(50))
    assert sites_of(found, "Pinned") == {"west"}


def test_a_pin_to_an_unknown_site_is_refused_except_inline(two_sites):
    def build(p):
        return p | beam.Create([1]) | "Far" >> beam.Map(abs).with_resource_hints(onyx_site="moon")

    with pytest.raises(PlanError, match=r"'Far' is pinned to the site 'moon', .* 'east', 'west'"):
        run(build, two_sites)
    assert run(build, "--onyx_cluster=inline", SITES).elements == [1]


@pytest.mark.parametrize(("mbit", "codec"), [(50, "zstd"), (10_000, "lz4")])
def test_compression_suits_the_link(tmp_path, capsys, mbit, codec):
    speeds = {"up_mbit": mbit, "down_mbit": mbit}
    flag = executors(tmp_path, {"site": "east", **speeds}, {"site": "west", **speeds})
    run(lambda p: p | beam.Create([(1, 2)]) | beam.GroupByKey(), flag, "--onyx_explain")
    assert f"link kbit/s: {1000 * mbit}, compression: {codec}" in capsys.readouterr().out


@pytest.mark.parametrize(("policy", "ahead"), [("sites", 1), ("pull", 0), ("memory,sites", 0)])
def test_a_shuffle_is_fetched_ahead_if_it_may_use_the_disk(two_sites, monkeypatch, policy, ahead):
    def build(p):
        groups = made_at(p, {"east": 2000, "west": 1600}) | beam.GroupByKey()
        return (
            groups | beam.MapTuple(lambda _, values: len(set(values))) | beam.CombineGlobally(sum)
        )

    orders, send = [], Link.send
    monkeypatch.setattr(Link, "send", lambda link, order: orders.append(order) or send(link, order))
    assert run(build, two_sites, f"--onyx_policy={policy}").elements == [3600]
    assert any(order.work.distant for order in orders if isinstance(order, Launch)) == ahead
