"""Cybertron shrinks a stream's records, unless the stream stores them."""

import os

import apache_beam as beam
import pytest
from apache_beam.transforms import userstate
from apache_beam.transforms.window import FixedWindows

from onyx_beam_runner.reports.cybertron import edge_savings
from tests.support import run
from tests.support.streams import events

ON, EVENTS = "--onyx_cybertron=on", 600


def readings(pipeline):
    numbers = events(pipeline, EVENTS, splits=1, burst=100)
    return numbers | beam.Map(lambda n: ("k", {"n": n, "twice": 2 * n, "blob": os.urandom(300)}))


class Total(beam.DoFn):
    TOTAL = userstate.CombiningValueStateSpec("total", sum)

    def __init__(self):
        self.field = "n"

    def process(self, pair, total=beam.DoFn.StateParam(TOTAL)):
        total.add(pair[1][self.field])
        if pair[1]["n"] == EVENTS - 1:
            yield total.read()


class ChangedInItsWorker(Total):
    def __setstate__(self, state):
        vars(self).update(state, field="n" if os.getpid() == state["driver"] else "twice")


def edges(outcome):
    return list(edge_savings(outcome.result.record).values())


def test_a_stateful_dofn_gets_only_what_it_reads_and_a_window_gets_all():
    def build(p):
        pairs = readings(p)
        groups = pairs | beam.WindowInto(FixedWindows(EVENTS)) | beam.GroupByKey()
        sums = groups | beam.MapTuple(lambda _, values: sum(value["n"] for value in values))
        _ = sums | beam.Map(lambda total: 1 / (total == sum(range(EVENTS))))
        return pairs | beam.ParDo(Total())

    outcome = run(build, ON, "--onyx_cluster=inline")
    assert outcome.elements == [sum(range(EVENTS))]
    [shrunk] = (edge for edge in edges(outcome) if edge.records_shrunk)
    assert shrunk.records_shrunk == EVENTS and shrunk.bytes_after * 10 < shrunk.bytes_before
    assert sum("the stream stores it" in edge.explanation for edge in edges(outcome)) >= 1


@pytest.mark.long
def test_a_broken_guard_takes_the_stream_back_and_sends_whole_records():
    total = ChangedInItsWorker()
    total.driver = os.getpid()
    outcome = run(lambda p: readings(p) | beam.ParDo(total), ON)
    assert outcome.elements == [2 * sum(range(EVENTS))]
    assert outcome.totals["rollbacks"] >= 1
    assert [edge.records_shrunk for edge in edges(outcome) if edge.stepped_back] == [0]


class SumOfN(beam.CombineFn):
    def create_accumulator(self):
        return 0

    def add_input(self, total, reading):
        return total + reading["n"]

    def merge_accumulators(self, totals):
        return sum(totals)

    def extract_output(self, total):
        return total


class Counted(beam.DoFn):
    SEEN = userstate.CombiningValueStateSpec("seen", sum)

    def process(self, pair, seen=beam.DoFn.StateParam(SEEN)):
        seen.add(1)
        yield pair


@pytest.mark.long
def test_records_are_followed_into_a_combiner_in_every_epoch():
    def build(p):
        pairs = readings(p) | beam.ParDo(Counted()) | beam.WindowInto(FixedWindows(EVENTS))
        return pairs | beam.CombinePerKey(SumOfN())

    outcome = run(build, ON, "--onyx_executors=1")
    assert outcome.elements == [("k", sum(range(EVENTS)))]
    assert not any(edge.stepped_back for edge in edges(outcome))
    assert [edge.records_shrunk for edge in edges(outcome) if edge.records_shrunk] == [EVENTS]
