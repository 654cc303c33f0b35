"""Whatever happens while sinks publish, each ends with its old result or its new one, whole."""

import os
import random
import signal
import subprocess
import sys
import time

import apache_beam as beam
import pytest
from apache_beam.io import fileio, iobase
from apache_beam.io.gcp.bigquery_read_internal import _PassThroughThenCleanup

from tests.recovery import faults as f
from tests.recovery.publishing_job import NEW, OLD_SHARDS, Marked
from tests.support import ONYX, read_shards, run, wait_for
from tests.support.files import write_shards
from tests.support.policies import executors
from tests.support.scripts import checkout_environment

EXIT_CODES = {
    "SIGINT SIGINT SIGINT": -signal.SIGINT,
    "SIGTERM": -signal.SIGTERM,
    f.WORKER: 0,
    f.EXECUTOR: 0,
    "SIGINT": -signal.SIGINT,
    "handled SIGTERM": 7,
    "threaded SIGTERM": -signal.SIGTERM,
    "threaded SIGINT SIGINT SIGINT": -signal.SIGINT,
}
RUNS = int(os.environ.get("ONYX_PUBLISHING_RUNS", 12))
OPERATIONS = 60  # A little fewer than the job's renames, links and deletions.


def run_job(folder, fault, nth):
    command = [sys.executable, "-m", "tests.recovery.publishing_job", folder, fault, str(nth)]
    options = {"env": checkout_environment(), "start_new_session": True, "timeout": 120}
    return subprocess.run(command, capture_output=True, text=True, **options)


def leave_old_results(folder):
    for name, shards in OLD_SHARDS.items():
        write_shards(folder / name, shards)
    return folder


@pytest.mark.long
@pytest.mark.parametrize("seed", range(RUNS))
def test_a_publication_that_has_begun_finishes(tmp_path, seed):
    fault, nth = (
        list(EXIT_CODES)[seed % len(EXIT_CODES)],
        random.Random(seed).randint(1, OPERATIONS),
    )
    folder = leave_old_results(tmp_path / "out")
    done = run_job(folder, fault, nth)
    assert (tmp_path / "fault").stat().st_size >= nth, done.stderr
    # Python forgets a Ctrl-C, and exits with 1, if a thread that is still running calls `exec`.
    is_forgotten = fault.startswith("threaded SIGINT") and "KeyboardInterrupt" in done.stderr
    assert done.returncode in (EXIT_CODES[fault], *[1] * is_forgotten), done.stderr
    for name in [*OLD_SHARDS, "unique"]:
        assert sorted(read_shards(folder / name)) == sorted(NEW), name
    assert all(path.is_file() for path in folder.iterdir())


@pytest.mark.long
@pytest.mark.parametrize("nth", [12, 40])
def test_the_next_run_cleans_up_after_a_killed_driver(tmp_path, nth):
    folder = leave_old_results(tmp_path / "out")
    assert run_job(folder, "SIGKILL", nth).returncode == -signal.SIGKILL
    assert any(path.is_dir() for path in folder.iterdir())
    with beam.Pipeline(argv=[ONYX]) as pipeline:
        lines = pipeline | beam.Create(["last"])
        for name in ("text", "same", "marked"):
            _ = lines | name >> beam.io.WriteToText(f"{folder}/{name}")
        for name in ("files", "three"):
            _ = lines | name >> fileio.WriteToFiles(str(folder), fileio.default_file_naming(name))
    for name in OLD_SHARDS.keys() - {"cleared"}:
        assert read_shards(folder / name) == ["last"], name
        assert not [*folder.glob(f"beam-temp-{name}-*"), *folder.glob(".temp*")]


class Pausing:
    """Holds the second rename until the test has cancelled the job."""

    def __init__(self, folder):
        self.folder = folder

    def reach(self):
        if f.count(self.folder / "renames") == 2:
            wait_for((self.folder / "cancelled").exists)
            time.sleep(0.2)


def test_cancel_waits_for_a_publication_and_restores_the_signal_handlers(tmp_path):
    write_shards(tmp_path / "out/part", 3)
    handler, renames = signal.getsignal(signal.SIGTERM), tmp_path / "renames"
    tripwire = f.Tripwire(tmp_path / "out", {"os.rename": Pausing(tmp_path)})
    pipeline = beam.Pipeline(argv=[ONYX, "--onyx_executors=2", "--no_wait_until_finish"])
    names = pipeline | beam.Create(NEW) | f.write_text(tmp_path / "out", tripwire, num_shards=3)
    _ = names | beam.Map(lambda _: time.sleep(600))
    result = pipeline.run()
    wait_for(lambda: renames.exists() and renames.stat().st_size == 2)
    (tmp_path / "cancelled").touch()
    assert result.cancel() == "CANCELLED"
    assert sorted(read_shards(tmp_path / "out/part")) == sorted(NEW)
    assert signal.getsignal(signal.SIGTERM) == handler


def test_no_sink_publishes_unless_all_can(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(Exception, match="file"), beam.Pipeline(argv=[ONYX]) as pipeline:
        lines = pipeline | beam.Create(NEW)
        for name in "abc":
            write_shards(tmp_path / name, 1)
            template = "ile/SS-NN" if name == "b" else None
            prefix = f"{tmp_path}/{'f' if template else name}"
            _ = lines | name >> beam.io.WriteToText(prefix, shard_name_template=template)
    assert read_shards(tmp_path / "a-") == read_shards(tmp_path / "c-") == ["old"]


class Refusing(f.Fault):
    def reach(self):
        if f.count(self.path) == self.nth:
            raise PermissionError("refused")


@pytest.mark.long
@pytest.mark.parametrize(("old_shards", "has_own_code"), [(2, False), (4, False), (4, True)])
def test_a_rename_that_fails_midway_puts_the_old_result_back(tmp_path, old_shards, has_own_code):
    old = write_shards(tmp_path / "out/part", old_shards)
    fault = Refusing(tmp_path / "fault", "", nth=3 + 4 * has_own_code)
    tripwire = f.Tripwire(tmp_path / "out", {"os.rename": fault})
    write = f.write_text(tmp_path / "out", tripwire, num_shards=4)
    if has_own_code:
        write = beam.io.Write(Marked(f"{tmp_path}/out/part", f.WiredCoder(tripwire), num_shards=4))
    with pytest.raises(Exception, match="refused"):
        run(lambda p: p | beam.Create(NEW) | write)
    assert sorted(tmp_path.glob("out/part*")) == old
    assert read_shards(tmp_path / "out/part") == ["old"] * old_shards


class Table(iobase.Sink, iobase.Writer):
    """A sink that is no `FileBasedSink`. It drops its file, and takes a while to make the new."""

    def __init__(self, path, fails):
        self.path, self.fails = path, fails

    def initialize_write(self):
        pass

    def open_writer(self, *_):
        return self

    def write(self, line):
        pass

    def close(self):
        pass

    def pre_finalize(self, *_):
        if self.fails:
            raise ValueError("no table")
        self.path.unlink()

    def finalize_write(self, *_):
        time.sleep(0.1)
        self.path.write_text("new")


def test_one_sinks_failure_interrupts_no_other(tmp_path):
    with pytest.raises(ValueError, match="no table"), beam.Pipeline(argv=[ONYX]) as pipeline:
        lines = pipeline | beam.Create(NEW)
        for name in "abc":
            (tmp_path / name).write_text("old")
            _ = lines | name >> beam.io.Write(Table(tmp_path / name, fails=name == "b"))
    assert {(tmp_path / name).read_text() for name in "abc"} <= {"old", "new"}


def test_a_sources_clean_up_waits_until_nothing_can_read_again(tmp_path):
    export = tmp_path / "export"
    export.write_text("".join(f"{n} {os.urandom(99).hex()}\n" for n in range(5000)))
    fault = f.Fault(tmp_path / "fault", f.EXECUTOR)

    def build(pipeline):
        files = beam.pvalue.AsList(pipeline | beam.Create([str(export)]))
        return (
            pipeline
            | beam.io.ReadFromText(str(export))
            | _PassThroughThenCleanup(files)
            | beam.Reshuffle()
            | beam.ParDo(f.Passing("seen", finish=fault))
            | beam.Filter(lambda _: export.exists())
            | beam.combiners.Count.Globally()
        )

    done = run(build, executors(tmp_path, {"capacity": 2}))  # So the victim holds what was read.
    assert done.elements == [5000] and done.totals["tasks_recomputed"]
    assert not export.exists()


def test_a_step_after_a_sink_sees_the_random_data_that_was_published(tmp_path):
    fault = f.Fault(tmp_path / "fault", f.EXECUTOR)

    def build(pipeline):
        seeds = pipeline | beam.Create(range(8))
        lines = seeds | beam.FlatMap(lambda _: [os.urandom(999).hex() for _ in range(200)])
        names = beam.pvalue.AsList(lines | f.write_text(tmp_path / "out"))
        later = lines | beam.Map(lambda line, _: line, names)
        return later | beam.ParDo(f.Passing("seen", start=fault))

    done = run(build, executors(tmp_path, {"capacity": 2}))  # So the victim made the lines.
    assert sorted(done.elements) == sorted(read_shards(tmp_path / "out/part"))
    assert fault.has_struck and not list(tmp_path.glob("out/beam-temp*"))
