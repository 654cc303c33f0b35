"""Everyday Beam pipelines whose results must not depend on the runner.

Each runs with the default policy, under each transfer policy (`long`) and on Ray (`ray`).
"""

import gzip
import hashlib
import math
import multiprocessing
import os
import pickle
import re
import subprocess
import sys
import textwrap
import uuid
from typing import Any

import apache_beam as beam
import pytest
from apache_beam.metrics import Metrics, MetricsFilter
from apache_beam.testing.util import assert_that
from apache_beam.transforms import userstate, window
from apache_beam.transforms.timeutil import TimeDomain

from tests.support import ONYX

TRANSFER_POLICIES = ("pull,disk", "pull,memory", "push,memory", "push,disk")


@pytest.fixture(
    params=[
        "default",
        *(pytest.param(policy, marks=pytest.mark.long) for policy in TRANSFER_POLICIES),
        pytest.param("ray", marks=pytest.mark.ray),
    ]
)
def beam_args(request):
    """The pipeline flags for one variant of a case."""
    if request.param == "ray":
        request.getfixturevalue("spot")
        return [ONYX, "--onyx_cluster=ray"]
    policy = [] if request.param == "default" else [f"--onyx_policy={request.param}"]
    return [ONYX, "--onyx_executors=2", *policy]


def capture(pcoll, folder, name="result"):
    """Return a function that gives pcoll's elements once the pipeline has run.

    The comparison happens in the test process, so a runner that skips the last
    step fails instead of passing silently.
    """
    path = str(folder / f"{name}.pickle")

    def save(elements):
        with open(path, "wb") as out:
            pickle.dump(list(elements), out)

    def load():
        with open(path, "rb") as saved:
            return pickle.load(saved)

    assert_that(pcoll, save, label=f"Capture {name}")
    return load


def run_script(script, args, cwd):
    env = {k: v for k, v in os.environ.items() if k != "PYTHONUNBUFFERED"}
    command = [sys.executable, str(script), *args]
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=60)


def at_times(p, label, timed):
    """A PCollection built from (element, event time in seconds) pairs."""
    return (
        p | label >> beam.Create(timed) | f"Stamp {label}" >> beam.MapTuple(window.TimestampedValue)
    )


def seconds(timestamp):
    return timestamp.micros // 1_000_000


# Keys


def plain_keys(n):
    """The same eleven keys for every n, each time assembled differently."""
    colours = ["teal", "ochre", "plum"]
    colours = colours[n % 3 :] + colours[: n % 3]
    word = "".join(["na", "ïve"])
    twin = word if n % 2 else word.encode().decode()
    return {
        "none": None,
        "text": word,
        "bytes": word.encode(),
        "nested": ("a", None, (2.5, b"z")),
        "same or equal parts": (word, twin),
        "set": set(colours),
        "dict": {colour: len(colour) for colour in colours},
        "nan": float("nan"),
        "int": 1,
        "bool": True,
        "float": 1.0,
    }


def test_plain_keys_group_by_their_encoding(beam_args, tmp_path):
    """Keys that encode alike meet in one group; 1, True and 1.0 stay apart."""

    def emit(n):
        return [(key, (name, n)) for name, key in plain_keys(n).items()]

    with beam.Pipeline(argv=beam_args) as p:
        groups = capture(
            p
            | beam.Create(range(48))
            | beam.FlatMap(emit).with_output_types(tuple[Any, Any])
            | beam.GroupByKey()
            | beam.MapTuple(lambda key, rows: (type(key).__name__, sorted(rows))),
            tmp_path,
        )

    assert sorted(groups()) == sorted(
        (type(key).__name__, [(name, n) for n in range(48)]) for name, key in plain_keys(0).items()
    )


# Values


def builtin_values():
    return [
        (1, 2),
        [1, 2],
        ([], (), {}, set()),
        [True, 1, 1.0, False, 0],
        True,
        None,
        2**63 - 1,
        2**63,
        -(2**63) - 1,
        10**40,
        -0.0,
        0.1 + 0.2,
        [float("inf"), float("nan")],
        3 - 4j,
        "",
        "nul\x00 and \U0001f9ed",
        b"\xff\x00",
        bytearray(b"ab"),
        {"z": 1, "a": (2,), 3: [4], (5, 6): None},
        frozenset([7]),
        range(2, 9, 3),
    ]


def test_builtin_values_cross_a_shuffle_unchanged(beam_args, tmp_path):
    count = len(builtin_values())
    with beam.Pipeline(argv=beam_args) as p:
        shown = capture(
            p
            | beam.Create(range(count))
            | beam.Map(lambda n: (n % 4, (n, builtin_values()[n]))).with_output_types(
                tuple[int, Any]
            )
            | beam.GroupByKey()
            | beam.FlatMapTuple(lambda _, rows: rows)
            | beam.Reshuffle()
            | beam.Map(lambda row: (row[0], repr(row[1]))),
            tmp_path,
        )

    assert sorted(shown()) == list(enumerate(map(repr, builtin_values())))


# Grouped values and mutation


def test_a_large_group_can_be_read_many_times(beam_args, tmp_path):
    """One key holds 6 MB that does not compress; every pass sees all of it."""

    def payload(n):
        return hashlib.shake_128(b"%d" % n).digest(10_000)

    def read_repeatedly(key, rows):
        next(iter(rows))  # An abandoned pass must not consume anything.
        total = sum(n for n, _ in rows)
        intact = sum(blob == payload(n) for n, blob in rows)
        side_by_side = sum(1 for _ in zip(rows, rows, strict=True))
        return key, total, intact, side_by_side

    with beam.Pipeline(argv=beam_args) as p:
        passes = capture(
            p
            | beam.Create(range(603))
            | beam.Map(lambda n: ("hot" if n < 600 else "cold", (n, payload(n))))
            | beam.GroupByKey()
            | beam.MapTuple(read_repeatedly),
            tmp_path,
        )

    assert sorted(passes()) == [("cold", 1803, 3, 3), ("hot", 179_700, 600, 600)]


# Scripts


def test_unguarded_script_with_globals_and_sibling_modules(beam_args, tmp_path):
    """The script body runs once, and its own runtime.py and ir.py are used."""
    app, elsewhere = tmp_path / "app", tmp_path / "elsewhere"
    app.mkdir()
    elsewhere.mkdir()
    (app / "runtime.py").write_text("def triple(n):\n    return 3 * n\n")
    (app / "ir.py").write_text("def label(n):\n    return f'item-{n}'\n")
    (app / "job.py").write_text(
        textwrap.dedent(
            """
            import math
            import os
            import sys

            import apache_beam as beam
            import ir
            import runtime

            with open(os.path.join(os.path.dirname(__file__), "starts"), "a") as log:
                log.write("x")

            OFFSET = 0

            def convert(n):
                return ir.label(runtime.triple(math.isqrt(n)) + OFFSET)

            OFFSET = 100

            with beam.Pipeline(argv=sys.argv[1:]) as p:
                (
                    p
                    | beam.Create([1, 4, 9, 16])
                    | beam.Map(convert)
                    | beam.io.WriteToText(os.path.abspath("out"))
                )
            """
        )
    )

    done = run_script(app / "job.py", beam_args, cwd=elsewhere)

    assert done.returncode == 0, done.stderr
    lines = [x for shard in elsewhere.glob("out-*") for x in shard.read_text().split()]
    assert sorted(lines) == ["item-103", "item-106", "item-109", "item-112"]
    assert (app / "starts").read_text() == "x"


# DoFn life cycle


class Diary(beam.DoFn):
    """Each instance notes its life-cycle calls in a file of its own."""

    def __init__(self, folder):
        self.folder = folder

    def note(self, letter):
        if not hasattr(self, "path"):
            self.path = os.path.join(self.folder, f"{uuid.uuid4().hex}.diary")
        with open(self.path, "a") as diary:
            diary.write(letter)

    def setup(self):
        self.note("S")

    def start_bundle(self):
        self.note("b")

    def process(self, element):
        self.note("p")
        yield element

    def finish_bundle(self):
        self.note("f")

    def teardown(self):
        self.note("T")


def test_life_cycle_calls_come_in_order_and_end_in_teardown(beam_args, tmp_path):
    with beam.Pipeline(argv=beam_args) as p:
        _ = p | beam.Create(range(40)) | beam.ParDo(Diary(str(tmp_path)))

    diaries = [path.read_text() for path in tmp_path.glob("*.diary")]
    assert sum(diary.count("p") for diary in diaries) == 40
    assert [d for d in diaries if not re.fullmatch("S(bp*f)*T", d)] == []


# Child processes and threads


def test_a_dofn_may_start_child_processes(beam_args, tmp_path):
    def use_children(n):
        shout = [sys.executable, "-S", "-c", "print(input().upper())"]
        reply = subprocess.run(
            shout, input=f"job {n}\n", capture_output=True, text=True, check=True
        )
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            product = pool.apply_async(math.factorial, (n,)).get(timeout=30)
        return reply.stdout.strip(), product

    with beam.Pipeline(argv=beam_args) as p:
        replies = capture(p | beam.Create([4, 6]) | beam.Map(use_children), tmp_path)

    assert sorted(replies()) == [("JOB 4", 24), ("JOB 6", 720)]


# Side inputs and empty inputs


def test_empty_inputs_give_defaults_and_empty_side_inputs(beam_args, tmp_path):
    def look(word, rows, table, fallback, total):
        return word, list(rows), dict(table), fallback, total

    with beam.Pipeline(argv=beam_args) as p:
        nothing = p | beam.Create(range(9)) | beam.Filter(lambda n: n > 99)
        no_pairs = nothing | beam.Map(lambda n: (n, n))
        total = nothing | beam.CombineGlobally(sum)
        groups = capture(no_pairs | beam.GroupByKey(), tmp_path, "groups")
        count = capture(nothing | beam.combiners.Count.Globally(), tmp_path, "count")
        seen = capture(
            p
            | "Words" >> beam.Create(["left", "right"])
            | beam.Map(
                look,
                beam.pvalue.AsList(nothing),
                beam.pvalue.AsDict(no_pairs),
                beam.pvalue.AsSingleton(nothing, default_value=-1),
                beam.pvalue.AsSingleton(total),
            ),
            tmp_path,
            "seen",
        )

    assert groups() == []
    assert count() == [0]
    assert sorted(seen()) == [("left", [], {}, -1, 0), ("right", [], {}, -1, 0)]


# Reading text


def test_headers_crlf_and_gzip_members_in_one_pattern(beam_args, tmp_path):
    rows = [f"{n},Zürich" for n in range(3000)]
    (tmp_path / "in-crlf.csv").write_bytes("\r\n".join(["id,city", *rows]).encode())
    (tmp_path / "in-header-only.csv").write_bytes(b"id,city\n")
    (tmp_path / "in-blank-line.csv").write_bytes(b"id,city\nup\n\ndown\n")
    (tmp_path / "in-two-members.csv.gz").write_bytes(
        gzip.compress(b"id,city\r\nfirst\r\n") + gzip.compress(b"second\r\n")
    )

    with beam.Pipeline(argv=beam_args) as p:
        read = beam.io.ReadFromText(str(tmp_path / "in-*"), skip_header_lines=1)
        lines = capture(p | read, tmp_path)

    assert sorted(lines()) == sorted([*rows, "up", "", "down", "first", "second"])


# Writing files


def test_flattened_input_fills_fixed_and_free_shards(beam_args, tmp_path):
    """Every line is written once per sink, and no temporary file remains."""
    fixed, free = tmp_path / "fixed", tmp_path / "free"
    with beam.Pipeline(argv=beam_args) as p:
        low = p | "Low" >> beam.Create(range(120))
        high = p | "High" >> beam.Create(range(120, 200))
        lines = (low, high) | beam.Flatten() | beam.Map(str)
        _ = lines | "Free" >> beam.io.WriteToText(str(free / "part"))
        _ = lines | "Fixed" >> beam.io.WriteToText(
            str(fixed / "part"), ".txt.gz", num_shards=3, header="number"
        )

    found = sorted(os.listdir(free))
    assert found == [f"part-{n:05}-of-{len(found):05}" for n in range(len(found))]
    numbers = [int(x) for name in found for x in (free / name).read_text().split()]
    assert sorted(numbers) == list(range(200))

    names = [f"part-0000{n}-of-00003.txt.gz" for n in range(3)]
    assert sorted(os.listdir(fixed)) == names
    shards = [gzip.decompress((fixed / n).read_bytes()).split() for n in names]
    assert [shard[0] for shard in shards] == [b"number"] * 3
    assert sorted(int(x) for shard in shards for x in shard[1:]) == list(range(200))


# Windows


def test_gap_windows_merge_per_key_whatever_the_arrival_order(beam_args, tmp_path):
    """8 bridges 0 and 16; windows that only touch, at 40 and 50, stay apart."""
    visits = [("a", 16), ("b", 8), ("a", 50), ("a", 0), ("a", 40), ("a", 8), ("b", 30)]

    def describe(group, w=beam.DoFn.WindowParam):
        return group[0], seconds(w.start), seconds(w.end), sorted(group[1])

    with beam.Pipeline(argv=beam_args) as p:
        merged = capture(
            at_times(p, "Visits", [(visit, visit[1]) for visit in visits])
            | beam.WindowInto(window.Sessions(10))
            | beam.GroupByKey()
            | beam.Map(describe),
            tmp_path,
        )

    assert sorted(merged()) == [
        ("a", 0, 26, [0, 8, 16]),
        ("a", 40, 50, [40]),
        ("a", 50, 60, [50]),
        ("b", 8, 18, [8]),
        ("b", 30, 40, [30]),
    ]


# State and timers


class ReportWhenQuiet(beam.DoFn):
    SEEN = userstate.BagStateSpec("seen", beam.coders.VarIntCoder())
    QUIET = userstate.TimerSpec("quiet", TimeDomain.WATERMARK)
    ALARM = userstate.TimerSpec("alarm", TimeDomain.WATERMARK)

    def process(
        self,
        element,
        seen=beam.DoFn.StateParam(SEEN),
        quiet=beam.DoFn.TimerParam(QUIET),
        alarm=beam.DoFn.TimerParam(ALARM),
    ):
        seen.add(element[1])
        quiet.set(max(seen.read()) + 100)
        alarm.set(500)
        alarm.clear()

    @userstate.on_timer(QUIET)
    def report(
        self,
        key=beam.DoFn.KeyParam,
        now=beam.DoFn.TimestampParam,
        seen=beam.DoFn.StateParam(SEEN),
    ):
        yield key, seconds(now), sorted(seen.read())

    @userstate.on_timer(ALARM)
    def ring(self):
        yield "a cleared timer fired", 0, []


def test_a_reset_timer_fires_once_and_sees_all_state(beam_args, tmp_path):
    events = [((f"k{n % 5}", n), n) for n in reversed(range(30))]
    with beam.Pipeline(argv=beam_args) as p:
        reports = capture(
            at_times(p, "Events", events)
            | beam.Map(lambda pair: pair).with_output_types(tuple[str, int])
            | beam.ParDo(ReportWhenQuiet()),
            tmp_path,
        )

    assert sorted(reports()) == [(f"k{k}", 125 + k, list(range(k, 30, 5))) for k in range(5)]


# Metrics and dead letters


def test_metrics_add_up_and_bad_rows_become_dead_letters(beam_args, tmp_path):
    def parse(text):
        Metrics.counter("ledger", "rows").inc()
        amount = int(text)
        Metrics.distribution("ledger", "amounts").update(amount)
        return amount

    p = beam.Pipeline(argv=beam_args)
    good, bad = (
        p
        | beam.Create([*map(str, range(1, 61)), "n/a", "7.5"])
        | "Parse" >> beam.Map(parse).with_exception_handling()
    )
    amounts = capture(good, tmp_path, "amounts")
    rejects = capture(bad | beam.MapTuple(lambda row, why: (row, why[0].__name__)), tmp_path, "bad")
    result = p.run()
    result.wait_until_finish()

    assert sorted(amounts()) == list(range(1, 61))
    assert sorted(rejects()) == [("7.5", "ValueError"), ("n/a", "ValueError")]
    found = result.metrics().query(MetricsFilter().with_namespace("ledger"))
    assert [counter.result for counter in found["counters"]] == [62]
    [spread] = [metric.result for metric in found["distributions"]]
    assert (spread.count, spread.sum, spread.min, spread.max) == (60, 1830, 1, 60)


# Output and errors


def test_a_failing_script_shows_prints_logs_and_user_frames(beam_args, tmp_path):
    script = tmp_path / "pricing.py"
    script.write_text(
        textwrap.dedent(
            """
            import logging
            import sys

            import apache_beam as beam

            def look_up_rate(code):
                raise LookupError(f"no rate for {code}")

            def price(code):
                print(f"pricing {code}")
                logging.getLogger("shop").warning("unusual currency %s", code)
                return look_up_rate(code)

            if __name__ == "__main__":
                with beam.Pipeline(argv=sys.argv[1:]) as p:
                    p | beam.Create(["XTS"]) | "Apply" + "Rates" >> beam.Map(price)
            """
        )
    )

    done = run_script(script, beam_args, cwd=tmp_path)

    assert done.returncode != 0
    shown = done.stdout + done.stderr
    wanted = [
        "pricing XTS",
        "unusual currency XTS",
        "LookupError: no rate for XTS",
        'pricing.py", line 8, in look_up_rate',
        "ApplyRates",
    ]
    assert [text for text in wanted if text not in shown] == [], shown
