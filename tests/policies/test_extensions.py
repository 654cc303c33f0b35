"""The examples in examples/extensions, and the extension points that have none."""

import ast
import sqlite3
from contextlib import closing
from pathlib import Path

import apache_beam as beam
import pytest

from onyx_beam_runner import extend
from onyx_beam_runner.extend import properties as p
from onyx_runtime.errors import OnyxError
from tests.policies import plugins
from tests.policies.jobs import SUMS, grouped_noise, noise_checksums, sums
from tests.support import run, run_script
from tests.support.job_records import attempts_of
from tests.support.policies import executors, policy, setting

pytestmark = pytest.mark.usefixtures("whole_tasks")
EXAMPLES = Path(__file__).parents[2] / "examples" / "extensions"
SOURCES = [*sorted(EXAMPLES.glob("*.py")), Path(plugins.__file__)]


def example(name, *others):
    return ",".join([f"--onyx_policy=examples.extensions.{name}:POLICY", *others])


@pytest.mark.parametrize("path", SOURCES, ids=lambda path: path.name)
def test_only_the_public_api_is_used(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module == extend.__name__:
            assert {alias.name for alias in node.names} <= set(extend.__all__)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            text = ast.unparse(node)
            assert "onyx" not in text or text == "from onyx_beam_runner import extend"


def test_serial_steps():
    done = run(
        lambda pipeline: sums(pipeline) | "Serial" >> beam.Map(tuple), example("serial_steps")
    )
    assert (len(attempts_of(done, "Sum")), len(attempts_of(done, "Serial"))) == (4, 1)
    assert sorted(done.elements) == SUMS


@pytest.mark.parametrize("dataflow", ["pull", "push"])
def test_sqlite_store(dataflow, tmp_path):
    def stored_bytes(pair):
        sizes = []
        for path in tmp_path.glob("*/frames.sqlite"):
            with closing(sqlite3.connect(path, timeout=60)) as database:
                sizes += database.execute("SELECT total(length(data)) FROM frames").fetchone()
        return pair, sum(sizes)

    def build(pipeline):
        return grouped_noise(pipeline) | beam.Map(stored_bytes)

    done = run(build, example("sqlite_store", dataflow), f"--onyx_temp_dir={tmp_path}")
    assert sorted(pair for pair, _ in done.elements) == noise_checksums()
    assert min(size for _, size in done.elements) > 2e6
    assert not list(tmp_path.glob("*/frames.sqlite"))


@pytest.mark.parametrize("dataflow", ["pull", "push"])
def test_alphabetical_shards(dataflow, tmp_path):
    words = [first + second for first in "zebraquickfoxy" for second in "ab"]

    def build(pipeline):
        keys = pipeline | beam.Create(words) | beam.Distinct()
        return keys | beam.io.WriteToText(str(tmp_path / "out"))

    run(build, example("alphabetical_shards", dataflow))
    shards = [sorted(path.read_text().split()) for path in sorted(tmp_path.glob("out-*"))]
    assert len(shards) > 2
    assert [word for shard in shards for word in shard] == sorted(set(words))


def test_fill_in_order(tmp_path):
    two = executors(tmp_path, {"num": 2, "capacity": 3})
    narrow = [setting(p.PARALLELISM, 2, step) for step in ("Spread", "Group")]
    for plugin, used in (("", {0, 1}), (example("fill_in_order").partition("=")[2], {0})):
        done = run(sums, two, f"{policy(*narrow)},{plugin}")
        assert {found.executor for found in attempts_of(done, "Sum")} == used
        assert sorted(done.elements) == SUMS


@pytest.mark.parametrize(("seconds", "tasks"), [(0.1, 4), (6, 10)])
def test_size_by_cost(seconds, tasks):
    def build(pipeline):
        halves = [
            pipeline | f"Make{n}" >> beam.Create([(key, seconds) for key in range(n, 100, 2)])
            for n in range(2)
        ]
        return halves | beam.Flatten() | "ByCost" >> beam.GroupByKey() | beam.Keys()

    done = run(build, example("size_by_cost"))
    assert len(attempts_of(done, "ByCost")) == tasks
    assert sorted(done.elements) == list(range(100))


def test_another_scheduler():
    done = run(sums, policy(plugins=[plugins.OneTaskAtATime]))
    assert done.totals["task_attempts"] == len(done.result.record.plan.stages)
    assert sorted(done.elements) == SUMS


def test_another_message_environment():
    done = run(grouped_noise, policy(plugins=[plugins.SocketEnvironment]))
    assert len({process for process, _ in plugins.logged("call")}) == 3
    assert sorted(done.elements) == noise_checksums()


def test_a_fault_in_another_executors_store_fails_the_job_at_once(tmp_path):
    passes = [
        setting(p.DATA_STORE, "broken", "Group"),
        setting(p.PLACEMENT, "a", "Key"),
        setting(p.PLACEMENT, "b", "Group"),
    ]
    two = executors(tmp_path, {"type": "a"}, {"type": "b"})
    with pytest.raises(OnyxError, match=r"(?s)^A data store failed.*the store has a fault"):
        run(sums, two, policy(*passes, plugins=[plugins.BrokenStore]))


class Nameless(extend.DataStore):
    append = read = drop = None


class Namesake(plugins.LoggingStore):
    pass


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        ([dict], "is not a subclass of any of DataStore, Scheduler"),
        ([extend.SchedulingPolicy], "SchedulingPolicy lacks choose"),
        ([Nameless], "Nameless needs a `name`"),
        ([plugins.LoggingStore, Namesake], "conflict: LoggingStore and Namesake"),
        ([plugins.OneTaskAtATime, extend.StandardScheduler], "are each a Scheduler"),
    ],
)
def test_a_wrong_plugin_is_refused(classes, message):
    with pytest.raises(ValueError, match=message):
        run(sums, policy(plugins=classes))


def test_a_policy_and_its_classes_can_live_in_the_script(tmp_path):
    source = """
        import sys
        import apache_beam as beam
        from onyx_beam_runner.extend import *

        class Together(Partitioner):
            def partition(self, keys, partitions):
                return [0] * keys.count

        class Dictionary(DataStore):
            name, frames = "dictionary", {}
            def append(self, piece, frames):
                self.frames.setdefault(piece, []).extend(frames)
            def read(self, piece, partitions, receipt):
                return [frame for frame in self.frames[piece] if frame.partition in partitions]
            def drop(self, channel):
                pass

        @annotates(properties.PARTITIONER, properties.DATA_STORE)
        def mine(dag):
            edges = [edge for edge in dag.shuffles() if edge.keyed]
            dag = dag.annotated(properties.DATA_STORE, dict.fromkeys(edges, "dictionary"))
            return dag.annotated(properties.PARTITIONER, dict.fromkeys(edges, Together()))

        MINE = Policy("mine", passes=[mine], plugins=[Dictionary])
        with beam.Pipeline(argv=sys.argv[1:]) as pipeline:
            letters = pipeline | beam.Create(list("abcab"))
            letters | "Co\\x1bunt" >> beam.combiners.Count.PerElement() | beam.Map(print)
    """
    done = run_script(tmp_path, source, "--onyx_policy=__main__:MINE", "--onyx_explain")
    assert "data store: dictionary, partitioner: Together  [mine]" in done.stdout, done.stderr
    assert "\x1b" not in done.stdout
    assert sorted(done.stdout.splitlines()[-3:]) == ["('a', 2)", "('b', 2)", "('c', 1)"]
