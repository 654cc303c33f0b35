"""Each shortcut is taken where it should be, and gives what Beam's own code gives."""

import json
import math
from typing import Any

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.transforms.window import (
    FixedWindows,
    GlobalWindows,
    IntervalWindow,
    Sessions,
    SlidingWindows,
    TimestampedValue,
    WindowFn,
)
from apache_beam.utils.timestamp import Timestamp
from hypothesis import given, settings
from hypothesis import strategies as st

from cybertron_transforms.usercode.packing import packed_pair
from onyx_beam_runner.compat.metrics import Cursor
from onyx_beam_runner.engine.codegen.code import Code
from onyx_beam_runner.engine.codegen.inlining import packing_expression
from onyx_beam_runner.engine.codegen.json_parser import load_json
from onyx_beam_runner.engine.keyed.merging import merged_sessions
from tests.support import REFERENCE, run
from tests.support.job_records import compiled_steps, records_into

seeded = settings(max_examples=200, derandomize=True, deadline=None, database=None)


class Twice(beam.DoFn):
    def process(self, element):
        yield element
        yield element


class Whole(beam.DoFn):
    def process(self, element, whole=beam.DoFn.WindowedValueParam):
        yield whole.value


def mixed_steps(pipeline):
    return (
        pipeline
        | beam.Create(["a b", "b c", ""])
        | "Split" >> beam.FlatMap(str.split)
        | "Class" >> beam.ParDo(Twice())
        | "Whole" >> beam.ParDo(Whole())
        | "Window" >> beam.Map(lambda word, w=beam.DoFn.WindowParam: f"{word}{w}")
        | "Keep" >> beam.Filter(lambda word, letter: word[0] != letter, "c")
        | "Pair" >> beam.Map(lambda word: (word, 1))
        | "Sum" >> beam.CombinePerKey(sum)
    )


def test_steps_are_compiled_unless_the_pass_is_off():
    compiled, interpreted = run(mixed_steps), run(mixed_steps, "--onyx_policy=interpret")
    expected = [("aGlobalWindow", 2), ("bGlobalWindow", 4)]
    assert sorted(compiled.elements) == sorted(interpreted.elements) == expected
    tuned = compiled_steps(compiled.result)
    assert {"Split", "Class", "Window", "Keep", "Pair", "Sum/Precombine"} <= tuned
    assert "Whole" not in tuned
    assert compiled_steps(interpreted.result) == set()
    for found in (compiled, interpreted):
        counts = [records_into(found.result, s) for s in ("Class", "Keep", "Sum/Precombine")]
        assert counts == [4, 8, 6]


def test_a_chain_longer_than_python_can_nest():
    def build(pipeline):
        numbers = pipeline | beam.Create([0])
        for step in range(45):
            numbers |= f"Add {step}" >> beam.FlatMap(lambda n: [n + 1])
        return numbers

    assert run(build).elements == [45]


def test_the_precombine_sends_each_key_once_a_task():
    def build(pipeline):
        pairs = pipeline | beam.Impulse() | beam.FlatMap(lambda _: [(n % 3, n) for n in range(900)])
        return pairs | "Sum" >> beam.CombinePerKey(sum)

    found = run(build)
    assert sorted(found.elements) == [(k, sum(range(k, 900, 3))) for k in range(3)]
    [channel] = [c for c in found.result.record.plan.channels if c.edge.keyed]
    assert found.result.record.traffic(channel.id).records == 3


@pytest.mark.parametrize(
    "combine",
    [sum, min, max, beam.combiners.CountCombineFn(), beam.combiners.MeanCombineFn()],
    ids=lambda combine: getattr(combine, "__name__", type(combine).__name__),
)
def test_inlined_combiners_agree_with_beams_also_when_the_table_is_flushed(combine):
    values = [1, 2.5, True, 2**70, -3, 0]

    def build(pipeline):
        pairs = (
            pipeline
            | beam.Impulse()
            | beam.FlatMap(
                lambda _: [(f"k{n % 3001}", values[n % 5 + n % 2]) for n in range(9003)]
            ).with_output_types(tuple[Any, Any])
        )
        return pairs | "Combine" >> beam.CombinePerKey(combine)

    ours = run(build, "--onyx_memory=1M")
    assert dict(ours.elements) == pytest.approx(dict(run(build, runner=REFERENCE).elements))
    assert "Combine/Precombine" in compiled_steps(ours.result)
    [channel] = [c for c in ours.result.record.plan.channels if c.edge.keyed]
    assert ours.result.record.traffic(channel.id).records > 2 * 3001


class Histogram(beam.CombineFn):
    def create_accumulator(self):
        return bytearray(20_000)

    def add_input(self, counts, value):
        counts[value] += 1
        return counts

    def merge_accumulators(self, histograms):
        return bytearray([sum(counts[0] for counts in histograms)])

    def extract_output(self, counts):
        return counts[0]


def test_the_precombine_is_flushed_when_small_inputs_make_large_accumulators():
    def build(pipeline):
        pairs = pipeline | beam.Impulse() | beam.FlatMap(lambda _: [(k, 0) for k in range(200)] * 2)
        return pairs | beam.CombinePerKey(Histogram())

    found = run(build, "--onyx_memory=4M")
    assert sorted(found.elements) == [(key, 2) for key in range(200)]
    [channel] = [c for c in found.result.record.plan.channels if c.edge.keyed]
    assert found.result.record.traffic(channel.id).records == 400


def test_the_precombine_keeps_apart_keys_that_python_calls_equal():
    keys = [1, 1.0, True, "1", b"1", [1], (1,), 0.0, -0.0]

    def build(pipeline):
        pairs = pipeline | beam.Impulse() | beam.FlatMap(lambda _: [(key, 1) for key in keys * 2])
        return pairs | beam.CombinePerKey(sum).with_input_types(tuple[Any, int]) | beam.Map(repr)

    assert sorted(run(build).elements) == sorted(repr((key, 2)) for key in keys)


def pair_with_one(word):
    """Docstrings and names make no difference."""
    return word, 1


@pytest.mark.parametrize(
    ("function", "is_inlined"),
    [
        (pair_with_one, True),
        (lambda x: (None, x), True),
        (lambda x: (x, x), True),
        (lambda x: (x, ("tag", x)), True),
        (lambda x: x, False),
        (lambda x: (x, []), False),
        (lambda x: (x[0], 1), False),
        (lambda x: (x, math.pi), False),
        (lambda x, y=2: (x, y), False),
        (lambda *x: (x, 1), False),
        (tuple, False),
    ],
)
def test_only_functions_that_cannot_fail_are_inlined(function, is_inlined):
    code, results = Code(Cursor()), []
    packed = packed_pair(function)
    assert (packed is not None) == is_inlined
    if packed:
        expression = packing_expression(code, packed, "value")
        code.line(f"{code.bind(results)}.append({expression})")
        code.function("value")("word")
        assert results == [function("word")]


def outcome(function, argument):
    try:
        return repr(function(argument))
    except Exception as error:
        return type(error), str(error)


JSON_PIECES = ['{"a": 1}', "[", "]", ",", " ", "\n", "1.5e3", "NaN", '"é\\n"', "\ufeff", "nul", "l"]


@seeded
@given(text=st.lists(st.sampled_from(JSON_PIECES), max_size=5).map("".join), as_bytes=st.booleans())
def test_the_json_shortcut_parses_and_fails_as_json_loads_does(text, as_bytes):
    argument = text.encode() if as_bytes else text
    assert outcome(load_json, argument) == outcome(json.loads, argument)


class Recorded(WindowFn.MergeContext):
    def __init__(self, windows):
        super().__init__(windows)
        self.merged = {}

    def merge(self, to_be_merged, merge_result):
        self.merged |= dict.fromkeys(to_be_merged, merge_result)


@seeded
@given(spans=st.sets(st.tuples(st.integers(-20, 20), st.integers(1, 6)), max_size=12))
def test_sessions_merge_as_beams_do(spans):
    windows = {IntervalWindow(start, start + length) for start, length in spans}
    Sessions(1).merge(beams := Recorded(windows))
    assert merged_sessions(windows) == beams.merged


def test_windows_are_assigned_as_beam_does_with_fewer_calls(monkeypatch):
    fns = [FixedWindows(7, 2), SlidingWindows(6, 2, 1), SlidingWindows(5, 2), Sessions(3)]
    times = [Timestamp(micros=250_001 * n) for n in range(-40, 40)]
    expected = [
        (number, time, window)
        for number, fn in enumerate(fns)
        for time in times
        for window in fn.assign(WindowFn.AssignContext(time))
    ]
    for kind in (SlidingWindows, Sessions):

        def assign(fn, context, beams=kind.assign):
            beam.metrics.Metrics.counter("asked", str(fns.index(fn))).inc()
            return beams(fn, context)

        monkeypatch.setattr(kind, "assign", assign)

    def placed(_, number, time=beam.DoFn.TimestampParam, window=beam.DoFn.WindowParam):
        return number, time, window

    def build(p):
        stamped = (
            p | beam.Impulse() | beam.FlatMap(lambda _: (TimestampedValue(0, t) for t in times))
        )
        return [
            stamped
            | f"Into{n}" >> beam.WindowInto(fn)
            | f"Place{n}" >> beam.Map(placed, n)
            | f"Out{n}" >> beam.WindowInto(GlobalWindows())
            for n, fn in enumerate(fns)
        ] | beam.Flatten()

    outcome = run(build, "--onyx_executors=1")
    assert sorted(outcome.elements) == sorted(expected)
    counters = outcome.result.metrics().query()["counters"]
    assert {one.key.metric.name: one.result for one in counters} == {"1": 11, "2": len(times)}


@pytest.mark.parametrize("as_rows", [False, True])
def test_parquet_by_column_gives_beams_rows(tmp_path, as_rows):
    rows = [
        {"id": n, "name": None if n % 7 else f"é{n}", "tags": [n] * (n % 3)} for n in range(9000)
    ]
    table = pa.Table.from_pylist(rows)
    pq.write_table(table, tmp_path / "in.parquet", row_group_size=5000)

    def build(pipeline):
        read = pipeline | "In" >> beam.io.ReadFromParquet(
            str(tmp_path / "in.parquet"), as_rows=as_rows
        )
        dicts = read | beam.Map(lambda row: row._asdict() if as_rows else row)
        sparse = dicts | beam.Map(lambda row: {k: v for k, v in row.items() if v is not None})
        _ = sparse | beam.io.WriteToParquet(str(tmp_path / "out" / "part"), table.schema, 4096)
        return dicts

    assert run(build).elements == rows
    assert pq.read_table(tmp_path / "out").sort_by("id").to_pylist() == rows
