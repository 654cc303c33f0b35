"""A CombineFn is called as its contract says, however often the pre-combine is flushed."""

import array
import math

import apache_beam as beam
from apache_beam.transforms import userstate

from tests.support import run


class Lengths(beam.CombineFn):
    """Keeps lengths in a list, which travels as bytes."""

    def create_accumulator(self):
        return []

    def add_input(self, lengths, text):
        lengths.append(len(text))
        return lengths

    def compact(self, lengths):
        return array.array("q", lengths).tobytes()

    def merge_accumulators(self, accumulators):
        return [length for some in accumulators for length in array.array("q", some)]

    def extract_output(self, lengths):
        return sum(array.array("q", lengths))


class RunningTotal(beam.DoFn):
    TOTAL = userstate.CombiningValueStateSpec("total", beam.coders.PickleCoder(), Lengths())

    def process(self, pair, total=beam.DoFn.StateParam(TOTAL)):
        total.add(pair[1])
        yield total.read()


def test_nothing_is_added_to_a_compacted_accumulator():
    def build(p):
        texts = p | beam.Impulse() | beam.FlatMap(lambda _: ("x" * 10_000 for _ in range(200)))
        running = p | beam.Create([("k", "ab")] * 3) | beam.ParDo(RunningTotal())
        return (texts | beam.CombineGlobally(Lengths()), running) | beam.Flatten()

    assert sorted(run(build, "--onyx_memory=1M").elements) == [2, 4, 6, 2_000_000]


def test_a_nan_that_follows_a_flush_hides_no_value():
    def pairs(_):
        yield "k", 5.0
        yield from ((str(n), 0.0) for n in range(5000))
        yield from [("k", math.nan), ("k", 1.0)]

    def build(p):
        least = p | beam.Impulse() | beam.FlatMap(pairs) | beam.CombinePerKey(min)
        return least | beam.Filter(lambda pair: pair[0] == "k")

    assert run(build, "--onyx_memory=1M").elements == [("k", 1.0)]
