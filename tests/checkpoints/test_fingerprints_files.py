"""The files that real tasks meet as they run, and which changes to them count."""

import ctypes
import functools
import glob
import json
import linecache
import logging
import multiprocessing
import os
import shutil
import sqlite3
import subprocess
import tempfile
import traceback
import uuid
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing.pool import ThreadPool
from pathlib import Path

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.io import fileio
from apache_beam.io.filesystems import FileSystems

from onyx_beam_runner.fingerprints.file_changes import FileChanges
from onyx_beam_runner.fingerprints.file_records import listing
from tests.support import ONYX, read_shards
from tests.support.fake_s3 import fake_s3
from tests.support.scripts import run_script


@pytest.fixture
def records_of(tmp_path, monkeypatch):
    """Runs a job with one worker in a folder that holds `data/a.txt`. Returns its records."""

    def records_of(steps, *more):
        flags = [ONYX, "--onyx_executors=1", f"--onyx_checkpoint_dir={tmp_path}/saved"]
        pipeline = beam.Pipeline(argv=[*flags, *more])
        _ = pipeline | steps
        attempts = pipeline.run().record.committed.values()
        return json.loads(json.dumps([one.report.engine.files_read for one in attempts]))

    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    Path("data/a.txt").write_text("one\n")
    return records_of


def first_changed(records):
    return FileChanges(records).first_changed(records)


def calling(function):
    """The path is computed, so that no value names the file."""
    return beam.Create(["txt.a/atad"]) | beam.Map(lambda path: bool(function(path[::-1])))


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


def read_natively(path):
    return ctypes.CDLL(None).access(path.encode(), os.R_OK)


READERS = [
    calling(lambda path: Path(path).read_text()),
    long(calling(lambda path: FileSystems.open(path).read())),
    long(calling(lambda path: subprocess.check_output(["cat", path]))),
    long(calling(lambda path: pa.input_stream(path).read())),
    long(calling(lambda path: open(path, "r+").read())),  # noqa: SIM115
    long(beam.Create(["data/*"]) | beam.io.ReadAllFromText()),
    long(beam.Create(["data/a.txt", "b"]) | beam.Map(read_natively)),
    long(beam.Create([0]) | beam.Map(lambda _: read_natively("data"))),
]


@pytest.mark.parametrize("steps", READERS)
def test_a_file_that_a_step_reads_counts(records_of, tmp_path, steps):
    records = records_of(steps)
    assert first_changed(records) is None
    Path("data/a.txt").write_text("three\n")
    assert first_changed(records) == f"the file '{tmp_path}/data/a.txt' changed"


def read_indirectly(folder):
    """The paths are computed, so that no value names the files."""
    traceback.format_stack()
    linecache.getline(f"{folder}/lines.txt", 1)
    subprocess.run(["cat", f"{folder}/command.log", f"{folder}/command.py"], check=True)
    pa.input_stream(f"{folder}/arrow.log").read()
    with ThreadPool(1) as threads:
        threads.map(Path.read_text, [Path(folder, "thread.txt")])
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as children:
        children.submit(Path(folder, "child.txt").read_text).result()


@pytest.mark.long
def test_a_file_counts_whatever_its_name_or_place_and_whoever_reads_it(records_of):
    names = ["lines.txt", "command.log", "command.py", "arrow.log", "thread.txt", "child.txt"]
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as top:
        for name in names:
            Path(top, name).touch()
        records = records_of(
            beam.Create([top[::-1]]) | beam.Map(lambda text: read_indirectly(text[::-1]))
        )
    found = {path for one in records for kind in ("read", "named") for path in one.get(kind, ())}
    assert {f"{top}/{name}" for name in names} <= found
    assert __file__ not in found


@pytest.mark.parametrize("name", ["a.log", "a.py"])
@pytest.mark.parametrize("key", ["match:{}/*", "glob:{}/*", "list:{}"])
def test_a_listed_file_counts_whatever_its_name(tmp_path, key, name):
    (tmp_path / name).write_text("one\n")
    records = [{"listed": {(key := key.format(tmp_path)): listing(key)}}]
    (tmp_path / name).write_text("one\ntwo\n")
    assert first_changed(records) == f"the file '{tmp_path}/{name}' changed"


def test_the_scripts_log_among_its_inputs_does_not_count(tmp_path):
    log = tmp_path / "job.log"
    with closing(logging.FileHandler(log)):
        records = [{"listed": {(key := f"glob:{tmp_path}/*"): listing(key)}}]
        log.write_text("started\n")
        assert first_changed(records) is None
    assert first_changed(records) == f"the file '{log}' changed"


def test_a_log_in_a_folder_of_which_only_other_files_were_read_does_not_count(tmp_path):
    (data := tmp_path / "a.csv").touch()
    (log := tmp_path / "job.log").touch()
    found = listing(key := f"list:{tmp_path}")
    record = {"listed": {key: found}, "read": {str(data): found[str(data)]}}
    log.write_text("started\n")
    assert first_changed([record]) is None
    assert first_changed([record | {"is_native": True}]) == f"the file '{log}' changed"


LISTERS = [
    calling(lambda _: os.listdir("data")),
    calling(lambda _: list(os.walk("data"))),
    calling(lambda _: glob.glob("*.txt", root_dir="data")),
    calling(lambda _: list(Path("data").iterdir())),
    calling(lambda _: list(Path().rglob("*.txt"))),
    fileio.MatchFiles("data/*.txt"),
]


@pytest.mark.long
@pytest.mark.parametrize("steps", LISTERS)
def test_a_new_or_lost_match_counts(records_of, tmp_path, steps):
    records = records_of(steps)
    assert first_changed(records) is None
    Path("data/b.txt").touch()
    assert first_changed(records) == f"the file '{tmp_path}/data/b.txt' is new"
    shutil.rmtree("data")
    assert first_changed(records) == f"the file '{tmp_path}/data/a.txt' is gone"


@pytest.mark.long
def test_a_file_that_a_pattern_does_not_match_does_not_count(records_of):
    patterns = calling(lambda _: [*glob.glob("data/*.txt"), *Path("data").glob("*.txt")])
    records = records_of(patterns | beam.Map(lambda _: "data/*.txt") | fileio.MatchAll())
    Path("data/b.csv").touch()
    assert first_changed(records) is None


@pytest.mark.long
def test_databases_and_data_sets_count(records_of, tmp_path):
    pq.write_table(pa.table({"n": [1]}), "data/1.parquet")
    os.remove("data/a.txt")
    with closing(sqlite3.connect("rates.db")) as database:
        database.execute("create table rates (n)")
    records = records_of(
        calling(lambda path: (pq.read_table(path[:4]), sqlite3.connect("rates" + path[6] + "db")))
    )
    assert first_changed(records) is None
    with closing(sqlite3.connect("rates.db")) as database:
        database.execute("create table more (n)")
    assert first_changed(records) == f"the file '{tmp_path}/rates.db' changed"
    os.remove("rates.db")
    assert first_changed(records) == f"the file '{tmp_path}/rates.db' is gone"
    pq.write_table(pa.table({"n": [2]}), "data/2.parquet")
    records = [{"listed": one["listed"]} for one in records if "listed" in one]
    assert first_changed(records) == f"the file '{tmp_path}/data/2.parquet' is new"


@pytest.mark.long
def test_a_computed_path_that_a_library_reads_natively_counts(records_of, tmp_path, monkeypatch):
    (installed := tmp_path / "site-packages").mkdir()
    (installed / "native.py").write_text("import os\ndef load(path): return os.fsencode(path)")
    monkeypatch.syspath_prepend(installed)

    def load(path):
        import native

        return native.load(path)

    records = records_of(calling(load))
    Path("data/a.txt").write_text("three\n")
    assert first_changed(records) == f"the file '{tmp_path}/data/a.txt' changed"


@functools.cache
def lookup():
    return Path("data/a.txt").read_text()


@pytest.mark.long
def test_what_an_earlier_task_cached_counts_for_later_ones(records_of):
    steps = calling(lambda _: lookup()) | beam.Reshuffle() | beam.Map(lambda _: lookup())
    records = records_of(steps)
    os.remove("data/a.txt")
    assert [bool(first_changed([record])) for record in records] == [True, True]


@pytest.mark.long
def test_a_module_that_no_fingerprint_foresaw_counts(records_of, tmp_path):
    Path("data/plugin.py").write_text("RATE = 1")

    def load(path):
        from importlib import util

        spec = util.spec_from_file_location("plugin", path[:5] + "plugin.py")
        spec.loader.exec_module(util.module_from_spec(spec))

    records = records_of(calling(load))
    assert first_changed(records) is None
    Path("data/plugin.py").write_text("RATE = 22")
    assert first_changed(records) == f"the file '{tmp_path}/data/plugin.py' changed"


def keep_busy(_):
    """Does what a step does besides its work, and reaches a library that could read any file."""
    with open("calls.txt", "a") as log:
        log.write("call\n")
    subprocess.run("echo call >> shell.txt", shell=True, check=True)
    Path("done", uuid.uuid4().hex).touch()
    with tempfile.NamedTemporaryFile() as scratch:
        Path(scratch.name).read_bytes()
    assert os.path.exists("fail") and not os.path.exists("mended")
    return pa.scalar(len(Path("calls.txt").read_text()) + len(os.listdir("done"))).as_py()


def test_logs_markers_and_outputs_do_not_count(records_of):
    Path("done").mkdir()
    for name in ("calls.txt", "shell.txt", "fail"):
        Path(name).write_text("earlier\n")
    records = records_of(beam.Create(range(3)) | beam.Map(keep_busy) | beam.io.WriteToText("out"))
    os.remove("fail")
    Path("mended").touch()
    for name in ("calls.txt", "shell.txt", f"done/{uuid.uuid4().hex}"):
        Path(name).write_text("from a task that was killed\n")
    assert first_changed(records) is None


@pytest.mark.long
def test_a_new_file_counts_if_it_is_longer_than_a_marker(records_of):
    records = records_of(beam.Create(range(3)) | beam.Map(lambda _: os.path.exists("extra")))
    Path("extra").write_text("done\n")
    assert first_changed(records) is None
    Path("extra").write_text("rates that a helper would read\n")
    assert "extra' is new" in first_changed(records)


@pytest.mark.long
def test_a_job_that_uses_no_files_has_empty_records(tmp_path):
    """It runs as a script, since here every test module would count as the user's code."""
    (tmp_path / "a.txt").write_text("one two\n" * 50_000)
    source = """
        import apache_beam as beam

        p = beam.Pipeline(argv=["--runner=OnyxRunner", "--onyx_checkpoint_dir=saved"])
        words = p | beam.io.ReadFromText("a.txt") | beam.FlatMap(lambda line: line.split())
        _ = words | beam.combiners.Count.PerElement()
        results = [one.report.engine for one in p.run().record.committed.values()]
        print(any(one.columns for one in results), [*filter(None, (r.files_read for r in results))])
    """
    assert run_script(tmp_path, source).stdout == "True []\n"


def fail_if_marked(_):
    if os.path.exists("fail"):
        raise ValueError("marked")


def sizes_after_a_change(folder, steps, changed):
    """Runs a job that fails at its end, changes a file, and resumes. Returns the job's output."""

    def run():
        flags = [ONYX, "--onyx_executors=1", f"--onyx_checkpoint_dir={folder}/saved"]
        with beam.Pipeline(argv=flags) as p:
            sizes = p | steps() | beam.combiners.ToList()
            _ = sizes | beam.Map(fail_if_marked), sizes | beam.Map(sum) | beam.io.WriteToText("out")

    Path("fail").touch()
    with pytest.raises(ValueError, match="marked"):
        run()
    os.remove("fail")
    Path(changed).write_text("longer\n")
    run()
    return read_shards(folder / "out")


@pytest.mark.long
@pytest.mark.usefixtures("records_of")
def test_a_file_that_one_stage_names_and_a_later_one_reads_unseen_counts(tmp_path):
    def size(path):
        return ctypes.c_long(os.stat(path).st_size).value

    def steps():
        return beam.Create(["data/a.txt", "data/a.txt"]) | beam.Map(size)

    assert sizes_after_a_change(tmp_path, steps, "data/a.txt") == ["14"]


@functools.cache
def text_of(name):
    return Path("data", str(name)).read_text()


@pytest.mark.long
@pytest.mark.usefixtures("records_of")
def test_a_cached_file_counts_even_if_the_worker_has_read_too_many_to_repeat(tmp_path):
    for name in range(300):
        Path("data", str(name)).touch()

    def steps():
        reading = beam.Map(lambda _: len([text_of(name) for name in range(300)]))
        using = beam.Map(lambda _: len(text_of(299)))
        return beam.Create(range(4)) | reading | beam.Reshuffle() | using

    assert sizes_after_a_change(tmp_path, steps, "data/299") == [str(4 * 7)]


@pytest.mark.long
def test_a_relative_path_ties_a_task_to_its_working_folder(records_of):
    records = records_of(calling(lambda path: Path(path).read_text()))
    os.chdir("data")
    assert first_changed(records) == "the working folder changed"


@pytest.mark.long
def test_remote_files_that_a_step_only_asks_about_count(records_of):
    def ask(_):
        FileSystems.last_updated("s3://bucket/dated")
        return [FileSystems.exists(f"s3://bucket/{name}") for name in ("found", "missed")]

    with fake_s3() as server:
        server.objects.update({"found": b"1", "dated": b"1"})
        records = records_of(beam.Create([0]) | beam.Map(ask), *server.flags)
        assert first_changed(records) is None
        del server.objects["found"]
        assert first_changed(records) == "the file 's3://bucket/found' is gone"
        server.objects["missed"] = b"more than a marker would hold"
        assert first_changed(records) == "the file 's3://bucket/missed' is new"
        server.objects["dated"] = b"22"
        assert first_changed(records) == "the file 's3://bucket/dated' changed"


@pytest.mark.long
def test_remote_files_and_patterns_count(records_of):
    with fake_s3() as server:
        server.objects.update({"rates": b"1", "in/a": b"a"})
        steps = fileio.MatchFiles("s3://bucket/in/*") | beam.Map(
            lambda _: FileSystems.open("s3://bucket/rates").read()
        )
        records = records_of(steps, *server.flags)
        assert first_changed(records) is None
        server.objects["in/b"] = b"b"
        assert first_changed(records) == "the file 's3://bucket/in/b' is new"
        server.objects["rates"] = b"22"
        del server.objects["in/b"]
        assert first_changed(records) == "the file 's3://bucket/rates' changed"
