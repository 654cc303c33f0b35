"""A stateful DoFn gets each element with the class that its producer gave it."""

import json
from collections import deque
from typing import Any, NamedTuple

import apache_beam as beam
import pytest
from apache_beam.testing.test_stream import TestStream as Script
from apache_beam.transforms import userstate
from apache_beam.transforms.window import FixedWindows, TimestampedValue

from tests.support import run

INLINE = "--onyx_cluster=inline"


class Reading(NamedTuple):
    sensor: str
    level: Any


def pairs(level):
    return [
        ("a", level),
        ["a", level],
        Reading("a", level),
        beam.Row(sensor="a", level=level),
        deque(["a", level]),
    ]


class Describe(beam.DoFn):
    COUNT = userstate.CombiningValueStateSpec("count", sum)

    def process(self, pair, side, time=beam.DoFn.TimestampParam, count=beam.DoFn.StateParam(COUNT)):
        count.add(1)
        yield repr(pair), int(time), count.read()


def described(levels):
    given = [(repr(pair), level) for level in levels for pair in pairs(level)]
    return [(*one, count) for count, one in enumerate(given, 1)]


@pytest.mark.parametrize("hint", [Any, tuple[str, int]])
@pytest.mark.parametrize("policy", ["rows", "interpret"])
def test_in_a_batch(hint, policy):
    def make(_):
        return [TimestampedValue(pair, level) for level in (1, 2) for pair in pairs(level)]

    def build(p):
        made = p | beam.Impulse() | beam.FlatMap(make).with_output_types(hint)
        return made | beam.ParDo(Describe(), None)

    assert run(build, INLINE, f"--onyx_policy={policy}").elements == described([1, 2])


def test_in_a_stream_also_after_waiting_for_a_side_input():
    def build(p):
        script = Script().add_elements([TimestampedValue(1, 1)], tag="main")
        script.add_elements([TimestampedValue(0, 0)], tag="side").advance_watermark_to(10, "side")
        streams = p | script.add_elements([TimestampedValue(2, 2)], tag="main")
        main, side = (streams[t] | t >> beam.WindowInto(FixedWindows(10)) for t in ("main", "side"))
        made = main | beam.FlatMap(pairs).with_output_types(Any)
        return made | beam.ParDo(Describe(), beam.pvalue.AsList(side))

    assert sorted(run(build, INLINE).elements) == sorted(described([1, 2]))


class Levels(beam.DoFn):
    TOTAL = userstate.CombiningValueStateSpec("total", sum)

    def process(self, pair, total=beam.DoFn.StateParam(TOTAL)):
        total.add(pair[1]["n"])
        if pair[1]["n"] == 19_999:
            yield type(pair).__name__, total.read()


@pytest.mark.long
@pytest.mark.parametrize("cybertron", ["auto", "on"])
@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda line: ["a", json.loads(line)], "list"),
        (lambda line: Reading("a", json.loads(line)), "Reading"),
    ],
)
def test_from_columns(make, name, cybertron, tmp_path):
    lines = (json.dumps({"n": n, "unread": "x" * 50}) for n in range(20_000))
    (tmp_path / "in").write_text("\n".join(lines))

    def build(p):
        made = (
            p
            | beam.io.ReadFromText(f"{tmp_path}/in")
            | "Make" >> beam.Map(make).with_output_types(Any)
        )
        return made | beam.ParDo(Levels())

    flags = f"--onyx_report={tmp_path}/report.json", f"--onyx_cybertron={cybertron}"
    assert run(build, *flags, "--onyx_executors=1").elements == [(name, sum(range(20_000)))]
    stages = json.loads((tmp_path / "report.json").read_text())["stages"]
    [step] = (step for stage in stages for step in stage["vertices"] if step["name"] == "Make")
    assert step["columns"]["records"] > 0
