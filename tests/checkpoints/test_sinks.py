"""Resuming jobs whose slow steps feed file sinks."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.io import fileio, iobase
from apache_beam.transforms.periodicsequence import PeriodicImpulse

from tests.checkpoints import killed_sink_job
from tests.checkpoints.killed_sink_job import RECORDS, count, slow
from tests.support import ONYX, read_shards
from tests.support.checkpoint_places import bucket  # noqa: F401
from tests.support.fake_s3 import s3_flags
from tests.support.files import write_shards
from tests.support.scripts import checkout_environment

DONE = sorted(f"{record}+" for record in RECORDS)
STRIDE = int(os.environ.get("ONYX_SINK_KILL_STRIDE", 3))  # File operations from a kill to the next.


def calls(folder):
    return (folder / "calls").stat().st_size


def fail_once(_, folder):
    if count(f"{folder}/failures") == 1:
        raise InterruptedError("once")


def fail_then_resume(folder, build, *flags, between=lambda: None):
    """Runs a job whose last step fails, and then the same job with another number of executors."""

    def attempt(executors):
        argv = [ONYX, f"--onyx_checkpoint_dir={folder}/saved", "--onyx_max_attempts=1", *flags]
        with beam.Pipeline(argv=[*argv, f"--onyx_executors={executors}"]) as pipeline:
            _ = build(pipeline) | "Last" >> beam.Map(fail_once, str(folder))

    with pytest.raises(InterruptedError):
        attempt(2)
    between()
    attempt(1)


def slow_records(pipeline, folder):
    return pipeline | beam.Create(RECORDS) | beam.Map(slow, str(folder))


class ListSink(iobase.Sink):
    """Has a new folder in each run, and joins its writers' files into one."""

    def __init__(self, path, as_text=str):
        self.path, self.as_text = path, as_text

    def initialize_write(self):
        os.mkdir(folder := f"{self.path}.{os.urandom(8).hex()}")
        return folder

    def open_writer(self, folder, uid):
        return ListWriter(f"{folder}/{uid}", self.as_text)

    def pre_finalize(self, *_):
        pass

    def finalize_write(self, folder, files, _):
        Path(self.path).write_text("".join(Path(file).read_text() for file in files))
        return [self.path]


class ListWriter(iobase.Writer):
    def __init__(self, path, as_text):
        self.path, self.as_text, self.lines = path, as_text, []

    def write(self, value):
        self.lines.append(f"{self.as_text(value)}\n")

    def close(self):
        Path(self.path).write_text("".join(self.lines))
        return self.path


@pytest.mark.long
def test_no_work_before_any_kind_of_sink_is_done_twice(tmp_path):
    out, schema = tmp_path / "out", pa.schema([("a", pa.string())])
    write_shards(out / "text", 3)

    def build(p):
        lines = slow_records(p, tmp_path)
        _ = lines | beam.io.WriteToTFRecord(f"{out}/records", coder=beam.coders.StrUtf8Coder())
        _ = lines | beam.Map(lambda a: {"a": a}) | beam.io.WriteToParquet(f"{out}/table", schema)
        _ = lines | fileio.WriteToFiles(f"{out}/files", destination=len, file_naming=by_length)
        _ = lines | beam.io.Write(ListSink(f"{tmp_path}/list"))
        return lines | beam.io.WriteToText(f"{out}/text")

    fail_then_resume(tmp_path, build)
    assert calls(tmp_path) == len(RECORDS)
    assert sorted(read_shards(out / "text")) == sorted(read_shards(out / "files/of")) == DONE
    assert sorted((tmp_path / "list").read_text().split()) == DONE
    assert sorted(pq.read_table(list(out.glob("table*")))["a"].to_pylist()) == DONE
    assert sum(file.read_bytes().count(b"+") for file in out.glob("records*")) >= len(DONE)
    assert {file.stat().st_nlink for file in out.rglob("*") if file.is_file()} == {1}
    assert not (tmp_path / "saved").exists() and not list(out.glob("*temp*"))


def by_length(window, pane, shard, total, compression, destination):
    return f"of{destination}-{shard}-{total}"


@pytest.mark.long
def test_fixed_counts_and_windows_are_resumed_too(tmp_path):
    def build(p):
        ticks = p | PeriodicImpulse(0, len(RECORDS), 1) | beam.Map(lambda tick: str(int(tick)))
        ticks |= "Slow ticks" >> beam.Map(slow, str(tmp_path))
        ticks |= beam.WindowInto(beam.window.FixedWindows(10))
        _ = ticks | "Windows" >> beam.io.WriteToText(f"{tmp_path}/windows", num_shards=2)
        lines = slow_records(p, tmp_path)
        _ = lines | fileio.WriteToFiles(f"{tmp_path}/two", shards=2)
        _ = lines | "Rolling" >> beam.io.WriteToText(f"{tmp_path}/rolling", max_records_per_shard=2)
        return lines | beam.io.WriteToText(f"{tmp_path}/three", num_shards=3)

    fail_then_resume(tmp_path, build)
    for prefix in ("windows", "two/output", "rolling", "three"):
        assert sorted(read_shards(tmp_path / prefix)) == DONE
    assert calls(tmp_path) == 2 * len(RECORDS)


@pytest.mark.long
def test_a_damaged_shard_is_written_again_and_a_stray_one_is_never_published(tmp_path):
    def damage():
        first, second, *_ = sorted((tmp_path / "saved").rglob("*.out"))
        first.write_text("x" * first.stat().st_size)
        second.unlink()
        second.with_name("killed.out").write_text("stray\n")

    def build(p):
        return slow_records(p, tmp_path) | beam.io.WriteToText(f"{tmp_path}/out")

    fail_then_resume(tmp_path, build, between=damage)
    assert sorted(read_shards(tmp_path / "out")) == DONE
    assert len(RECORDS) < calls(tmp_path) < 2 * len(RECORDS)


class Unpicklable:
    def __init__(self, text):
        self.text, self.lock = text, threading.Lock()

    def __str__(self):
        return self.text


@pytest.mark.long
def test_wrong_hints_and_elements_that_cannot_be_saved_change_nothing(tmp_path):
    def build(p):
        odd = beam.Map(lambda line: Unpicklable(line) if line == "7+" else line)
        lines = slow_records(p, tmp_path) | odd.with_output_types(int)
        return lines | beam.io.Write(ListSink(f"{tmp_path}/list"))

    fail_then_resume(tmp_path, build)
    assert sorted((tmp_path / "list").read_text().split()) == DONE
    assert len(RECORDS) < calls(tmp_path) < 2 * len(RECORDS)


@pytest.mark.long
def test_a_sink_gets_a_temporary_file_while_it_is_still_there(tmp_path):
    def in_a_file(line):
        with tempfile.NamedTemporaryFile("w", buffering=1) as file:
            print(line, file=file)
            yield file.name

    def build(p):
        files = slow_records(p, tmp_path) | beam.FlatMap(in_a_file)
        return files | beam.io.Write(ListSink(f"{tmp_path}/list", lambda f: Path(f).read_text()))

    fail_then_resume(tmp_path, build)
    assert sorted((tmp_path / "list").read_text().split()) == DONE


@pytest.mark.long
def test_an_old_set_that_a_restored_task_has_read_is_kept(tmp_path):
    inputs = write_shards(tmp_path / "out", 3)

    def build(p):
        read = beam.Map(
            lambda _, folder: Path(folder, f"out-00000-of-{3:05}").read_text(), tmp_path
        )
        return slow_records(p, tmp_path) | read | beam.io.WriteToText(f"{tmp_path}/out")

    fail_then_resume(tmp_path, build)
    assert calls(tmp_path) == len(RECORDS) and all(file.exists() for file in inputs)


@pytest.mark.long
@pytest.mark.parametrize("is_changed", [False, True])
def test_a_job_that_has_overwritten_its_input_resumes_on_the_original(tmp_path, is_changed):
    """Unless the user has given it a new input since."""
    (file := tmp_path / "data-00000-of-00001").write_text("a\n")

    def build(p):
        lines = p | beam.io.ReadFromText(f"{tmp_path}/data*") | beam.Map(slow, str(tmp_path))
        return lines | beam.io.WriteToText(f"{tmp_path}/data")

    fail_then_resume(tmp_path, build, between=lambda: is_changed and file.write_text("new\n"))
    assert read_shards(tmp_path / "data") == ["new+" if is_changed else "a+"]
    assert calls(tmp_path) == 1 + is_changed and not list(tmp_path.glob("*temp*"))


@pytest.mark.long
@pytest.mark.parametrize(
    ("checkpoint", "output"), [("bucket", "bucket"), ("disk", "bucket"), ("bucket", "disk")]
)
def test_the_checkpoint_or_the_output_may_be_in_a_bucket(tmp_path, bucket, checkpoint, output):  # noqa: F811
    prefix = "s3://bucket/out" if output == "bucket" else f"{tmp_path}/out"
    flags = s3_flags(f"127.0.0.1:{bucket.server.server_port}")
    flags += [f"--onyx_checkpoint_dir={bucket.location}"] * (checkpoint == "bucket")

    def look():
        shards = [name for name in bucket.files() if "/shards/" in name]
        assert bool(shards) == (checkpoint == output)

    def build(p):
        lines = slow_records(p, tmp_path)
        if output == "disk":
            _ = lines | fileio.WriteToFiles(f"{tmp_path}/files")
        return lines | beam.io.WriteToText(prefix)

    fail_then_resume(tmp_path, build, *flags, between=look)
    in_bucket = b"".join(bucket.files().values()).decode().split()
    assert sorted(in_bucket + read_shards(tmp_path / "out")) == DONE
    assert sorted(in_bucket + read_shards(tmp_path / "files/output")) == DONE
    assert calls(tmp_path) == len(RECORDS)


SHAPES = {
    # How often the slow step has been applied to the records that are there in the end.
    "text": [1],
    "followed": [1],
    "files": [1],
    "own finalisation": [1],
    "overwrites its input": [1],
    "matches its result": [0, 1],
}


def kill_and_resume(folder, shape, nth):
    """Checks the result of a job that was killed at that operation. False if it had fewer."""

    def attempt(executors):
        flags = [str(folder), shape, str(nth), f"--onyx_executors={executors}"]
        command = [sys.executable, killed_sink_job.__file__, *flags]
        return subprocess.run(command, env=checkout_environment(), capture_output=True, text=True)

    for shard, file in enumerate(write_shards(folder / "out/part", 3)):
        file.write_text("".join(f"{record}\n" for record in RECORDS[shard::3]))
    if (first := attempt(2)).returncode == 0:
        return False
    assert first.returncode == -signal.SIGKILL, first.stderr
    second = attempt(1)
    assert second.returncode == 0, second.stderr
    expected = sorted(record + "+" * times for times in SHAPES[shape] for record in RECORDS)
    assert sorted(read_shards(folder / "out/part")) == expected, nth
    assert calls(folder) < 1.5 * len(RECORDS), nth  # The last tasks may miss the manifest.
    assert all(name.startswith("part") for name in os.listdir(folder / "out")), nth
    assert sorted(os.listdir(folder)) == ["calls", "driver", "operations", "out"], nth
    return True


@pytest.mark.long
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.timeout(600)
def test_a_driver_killed_while_it_publishes_ends_with_each_record_once(tmp_path, shape):
    nth = 1
    while kill_and_resume(tmp_path / str(nth), shape, nth):
        nth += STRIDE
    assert nth > 1


@pytest.mark.long
def test_the_journal_outlives_the_folder_that_a_sinks_own_finalisation_deletes(tmp_path):
    assert kill_and_resume(tmp_path, "own finalisation", -2)
