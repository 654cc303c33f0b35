"""Inputs that no fingerprint foresees, since a step reaches them by a name that it computes."""

import ctypes
import glob
import importlib
import os
import pickle
import sqlite3
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import apache_beam as beam
import jinja2
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from onyx_beam_runner.fingerprints.file_changes import FileChanges
from onyx_beam_runner.fingerprints.trees import Trees
from tests.support import ONYX, read_shards

pytestmark = pytest.mark.long


class Job:
    """Calls `work` on 7, shuffles the result, and fails afterwards unless it is mended."""

    def __init__(self, work):
        self._work = work

    def fail(self):
        with pytest.raises(ZeroDivisionError):
            self._run(lambda _: 1 / 0)
        time.sleep(0.02)  # The file system's clock is coarse.

    def finish(self):
        """The result, and how often `work` has been called."""
        self._run(str)
        return *read_shards(Path("out")), len(Path("calls").read_text())

    def _run(self, last_step):
        work = self._work

        def counted(number):
            with open("calls", "a") as calls:
                calls.write("x")
            return work(number)

        with beam.Pipeline(argv=[ONYX, "--onyx_executors=1", "--onyx_checkpoint_dir=saved"]) as p:
            results = p | beam.Create([7]) | beam.Map(counted) | beam.Reshuffle()
            _ = results | beam.Map(last_step) | beam.io.WriteToText("out")


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check(work, change, before, after, caplog, reason):
    """The work is kept while nothing changes, and is done again after `change`."""
    job = Job(work)
    job.fail()
    job.fail()
    assert Path("calls").read_text() == "x"
    change()
    assert job.finish() == (after, 2) and after != before
    assert reason in caplog.text


@pytest.mark.parametrize(
    "look_up",
    [
        lambda n: os.environ[f"level{n}".upper()],
        lambda n: os.getenv(f"level{n}".upper()),
    ],
)
def test_a_variable_with_a_computed_name_counts(monkeypatch, caplog, look_up):
    monkeypatch.setenv("LEVEL7", "low")
    reason = "the environment variable LEVEL7 changed"
    check(look_up, lambda: monkeypatch.setenv("LEVEL7", "high"), "low", "high", caplog, reason)


def test_copying_the_environment_is_no_lookup(monkeypatch):
    monkeypatch.setenv("LEVEL7", "low")
    by_key = lambda: {name: os.environ[name] for name in os.environ}  # noqa: E731
    job = Job(lambda _: bool(dict(os.environ) | {**os.environ} | os.environ.copy() | by_key()))
    job.fail()
    monkeypatch.setenv("LEVEL7", "high")
    assert job.finish() == ("True", 1)


def test_a_function_that_only_a_pickle_names_counts(tmp_path, monkeypatch, caplog):
    def define(rate, other):
        text = f"RATE = {rate}\ndef scale(n): return n * RATE\ndef other(): return {other}\n"
        Path("pickled_model.py").write_text(text)
        sys.modules.pop("pickled_model", None)
        return importlib.import_module("pickled_model")

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    Path("model.pkl").write_bytes(pickle.dumps(define(2, 0).scale))
    job = Job(lambda n: pickle.loads(Path("model.pkl").read_bytes())(n))
    try:
        job.fail()
        define(2, 10)
        job.fail()
        assert Path("calls").read_text() == "x"
        define(300, 10)
        assert job.finish() == ("2100", 2)
    finally:
        del sys.modules["pickled_model"]
    assert "pickled_model.scale, which a pickle names, changed" in caplog.text


@pytest.mark.parametrize(
    "measure",
    [
        os.path.getsize,
        lambda path: os.lstat(path).st_size,
        lambda path: Path(path).lstat().st_size,
        lambda path: Path(path).stat().st_size,
        lambda path, stat=os.stat: stat(path).st_size,
        lambda path: type("Disk", (), {"stat": os.stat})().stat(path).st_size,
    ],
)
def test_a_file_whose_size_a_step_asks_counts(caplog, measure):
    (file := Path("7.bin")).write_text("one")
    work = lambda n: measure(f"{n}.bin")  # noqa: E731
    check(work, lambda: file.write_text("three"), "3", "5", caplog, "7.bin' changed")


def ask_in_a_thread(path):
    with ThreadPoolExecutor(1) as threads:
        pickle.dumps(os.stat)  # As a pool of processes would.
        return threads.submit(os.path.exists, path).result()


@pytest.mark.parametrize("ask", [os.path.exists, lambda p: os.access(p, os.R_OK), ask_in_a_thread])
def test_a_file_that_a_step_found_counts_once_it_is_gone(caplog, ask):
    (file := Path("7.bin")).write_text("more than a marker would hold")
    work = lambda n: ask(f"{n}.bin")  # noqa: E731
    check(work, file.unlink, "True", "False", caplog, "7.bin' is gone")


def test_a_folder_that_a_step_missed_counts_once_it_has_files(caplog):
    def add():
        Path("7").mkdir()
        Path("7/weights").touch()

    check(lambda n: os.path.isdir(str(n)), add, "False", "True", caplog, "7' is new")


def count_bytes(number):
    done = subprocess.run(["cat", f"{number}.bin"], capture_output=True, check=False)
    return len(done.stdout)


def test_a_file_that_a_command_missed_counts_once_it_is_there(caplog):
    check(count_bytes, lambda: Path("7.bin").write_text("x" * 20), "0", "20", caplog, "is new")


def test_a_file_that_a_command_read_counts_once_it_is_gone(caplog):
    (file := Path("7.bin")).write_text("x" * 20)
    check(count_bytes, file.unlink, "20", "0", caplog, "7.bin' is gone")


@pytest.mark.parametrize(
    ("command", "folder"),
    [
        (["cat", "a.bin"], "{}"),
        (["dd", "if={}/a.bin", "status=none"], "."),
        (["sh", "-c", "cd {} && cat<a.bin"], "."),
    ],
)
def test_a_file_counts_however_a_command_names_it(caplog, command, folder):
    def work(number):
        words = [word.format(number) for word in command]
        return subprocess.check_output(words, cwd=folder.format(number), text=True)

    Path("7").mkdir()
    (file := Path("7/a.bin")).write_text("old")
    check(work, lambda: file.write_text("new"), "old", "new", caplog, "a.bin' changed")


@pytest.mark.parametrize("resolve", [os.path.realpath, os.readlink, lambda p: Path(p).resolve()])
def test_a_link_that_a_step_resolved_counts(caplog, resolve):
    def point_to(version):
        Path(version).mkdir()
        Path(version, "weights").write_text(version)
        Path("7").unlink(missing_ok=True)
        os.symlink(version, "7")

    point_to("v1")
    work = lambda n: Path(resolve(str(n)), "weights").read_text()  # noqa: E731
    check(work, lambda: point_to("v2"), "v1", "v2", caplog, "/7' changed")


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_file_that_a_step_linked_into_a_scratch_folder_counts(caplog, link):
    def work(number):
        with tempfile.TemporaryDirectory(dir=".") as folder:
            link(os.path.abspath(f"{number}.txt"), f"{folder}/input")
            return Path(folder, "input").read_text()

    (file := Path("7.txt")).write_text("old")
    check(work, lambda: file.write_text("new"), "old", "new", caplog, "7.txt' changed")


def through_a_linked_folder(number):
    with tempfile.TemporaryDirectory(dir=".") as folder:
        os.symlink(f"../{number}", f"{folder}/input")
        return Path(folder, "input/deep/a.txt").read_text()


def through_a_removed_hard_link(number):
    (link := Path("link")).hardlink_to(f"{number}/deep/a.txt")
    text = link.read_text()
    link.unlink()
    return text


def through_a_link_that_stays(number):
    if not os.path.islink("link"):
        os.symlink(f"{number}/deep/a.txt", "link")
    return Path("link").read_text()


def in_an_open_folder(folder):
    with open(os.open("a.txt", os.O_RDONLY, dir_fd=folder)) as file:
        return file.read()


@pytest.mark.parametrize(
    "work",
    [
        through_a_linked_folder,
        through_a_removed_hard_link,
        through_a_link_that_stays,
        lambda n: in_an_open_folder(os.open(f"{n}/deep", os.O_RDONLY)),
        lambda n: "".join(in_an_open_folder(fd) for _, _, names, fd in os.fwalk(str(n)) if names),
    ],
)
def test_a_file_counts_by_whatever_way_a_step_reaches_it(caplog, work):
    Path("7/deep").mkdir(parents=True)
    (file := Path("7/deep/a.txt")).write_text("old")
    check(work, lambda: file.write_text("new"), "old", "new", caplog, "' changed")


def test_the_files_of_a_folder_that_a_command_reads_count(caplog):
    Path("texts").mkdir()
    (file := Path("texts/a.txt")).write_text("old")
    work = lambda _: subprocess.check_output(["grep", "-rh", "", "texts"], text=True).strip()  # noqa: E731
    check(work, lambda: file.write_text("new"), "old", "new", caplog, "*.txt' changed")


@pytest.mark.parametrize(("changed", "total"), [("7-1", "2"), ("7-2", "3")])
def test_an_input_counts_though_an_output_has_its_name_but_for_numbers(caplog, changed, total):
    def work(number):
        tables = map(pq.read_table, glob.glob(f"{number}-*.parquet"))
        pq.write_table(table := pa.concat_tables(tables), f"{number}.parquet")
        return sum(table["x"].to_pylist())

    pq.write_table(pa.table({"x": [1]}), "7-1.parquet")
    change = lambda: pq.write_table(pa.table({"x": [2]}), f"{changed}.parquet")  # noqa: E731
    check(work, change, "1", total, caplog, f"{changed}.parquet'")


def test_a_template_that_a_library_missed_counts_once_it_is_there(caplog):
    def work(number):
        loader = jinja2.FileSystemLoader([f"{number}/custom", f"{number}/usual"])
        return jinja2.Environment(loader=loader, autoescape=True).get_template("prompt").render()

    def write(folder):
        Path("7", folder, "prompt").write_text(folder * 9)

    Path("7/custom").mkdir(parents=True)
    Path("7/usual").mkdir()
    write("usual")
    check(work, lambda: write("custom"), "usual" * 9, "custom" * 9, caplog, "prompt' is new")


def test_a_database_that_a_query_attaches_counts(caplog):
    def work(_):
        with closing(sqlite3.connect(":memory:")) as reader:
            reader.execute("attach database 'rates.db' as other")
            return reader.execute("select max(rate) from other.rates").fetchone()[0]

    def run(script):
        with closing(sqlite3.connect("rates.db")) as writer:
            writer.executescript(script)

    run("create table rates as select 1 as rate")
    check(work, lambda: run("insert into rates values (2)"), "1", "2", caplog, "rates.db' changed")


@pytest.mark.parametrize(
    "work",
    [
        lambda _: "{SPLIT}".format(**os.environ),
        lambda _: "{SPLIT}".format_map(os.environ),
        lambda _: "%(SPLIT)s" % dict(os.environ),  # noqa: UP031
    ],
)
def test_a_variable_in_a_placeholder_counts(caplog, monkeypatch, work):
    monkeypatch.setenv("SPLIT", "train")
    check(work, lambda: monkeypatch.setenv("SPLIT", "test"), "train", "test", caplog, "SPLIT")


def test_the_order_of_an_objects_attributes_counts(caplog):
    weights = SimpleNamespace(age=1, height=2)

    def reorder():
        del weights.age
        weights.age = 1

    check(lambda _: next(iter(vars(weights))), reorder, "age", "height", caplog, "weights")


def test_a_file_that_was_opened_to_append_but_only_read_counts(caplog):
    def work(number):
        with open(f"{number}.txt", "a+") as file:
            file.seek(0)
            return file.read()

    (file := Path("7.txt")).write_text("old")
    check(work, lambda: file.write_text("new"), "old", "new", caplog, "7.txt' changed")


def test_a_file_that_a_step_makes_sure_of_and_reads_counts(caplog):
    def work(number):
        Path(f"{number}.txt").open("a").close()
        return Path(f"{number}.txt").read_text()

    (file := Path("7.txt")).write_text("old")
    check(work, lambda: file.write_text("new"), "old", "new", caplog, "7.txt' changed")


@pytest.mark.parametrize(
    "preparation", ["pragma journal_mode=wal", "create index if not exists i on rates(rate)"]
)
def test_a_database_that_a_step_prepares_and_reads_counts(caplog, preparation):
    def execute(script):
        with closing(sqlite3.connect("7.db")) as database:
            database.executescript(script)
            return database.execute("select rate from rates").fetchone()[0]

    execute("create table rates(rate); insert into rates values(1)")
    change = lambda: execute("update rates set rate = 2")  # noqa: E731
    check(lambda _: execute(preparation), change, "1", "2", caplog, "7.db' changed")


def test_outputs_that_the_failed_step_adds_to_do_not_count():
    def save(_):
        with closing(sqlite3.connect("work/7.db")) as database:
            database.executescript("pragma journal_mode=wal; create table if not exists t(v)")
            database.executescript("insert into t values(1)")
        subprocess.run("echo one more line of the log >> work/tool.log", shell=True, check=True)
        os.fsync(folder := os.open("work", os.O_RDONLY))
        os.close(folder)

    Path("work").mkdir()
    save(0)
    job = Job(save)
    job.fail()
    save(0)
    Path("work/report.csv").write_text("as the failed step left it")
    assert job.finish() == ("None", 1)


def test_a_database_that_each_task_adds_to_does_not_count():
    Path("out.db").write_text("as a killed task left it")
    path = os.path.abspath("out.db")
    records = [{"written": [path], "left": {path: stamp}} for stamp in ("20 1", "30 2")]
    assert FileChanges(records).first_changed(records) is None
    assert FileChanges(records[:1]).first_changed(records[:1])


def test_a_commit_that_is_still_in_a_databases_log_counts(caplog):
    def work(number):
        with closing(sqlite3.connect(f"{number}.db")) as reader:
            return reader.execute("select max(rate) from rates").fetchone()[0]

    with closing(sqlite3.connect("7.db")) as first:
        first.executescript("pragma journal_mode=wal; create table rates as select 1 as rate")
    with closing(sqlite3.connect("7.db")) as writer:
        change = lambda: writer.executescript("insert into rates values (2)")  # noqa: E731
        check(work, change, "1", "2", caplog, "7.db-wal' changed")


def test_scratch_files_that_a_command_wrote_do_not_count():
    def work(number):
        subprocess.run(["touch", f"{number}.wav"], check=True)
        Path(f"{number}.wav").read_bytes()
        os.remove(f"{number}.wav")
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(["sh", "-c", f"echo {number} > made"], cwd=folder, check=True)
            return next(Path(folder).glob("*")).read_text().strip()

    job = Job(work)
    job.fail()
    assert job.finish() == ("7", 1)


def read_natively(path):
    library, buffer = ctypes.CDLL(None), ctypes.create_string_buffer(8)
    file = library.open(path.encode(), os.O_RDONLY)
    library.read(file, buffer, len(buffer))
    library.close(file)
    return buffer.value.decode()


def write_natively(path):
    library = ctypes.CDLL(None)
    file = library.creat(path.encode(), 0o600)
    library.write(file, b"made", 4)
    library.close(file)


def make_images():
    Path("images").mkdir()
    for number in range(300):
        Path(f"images/cat_{number}.png").write_text("old")


@pytest.mark.parametrize(
    "work",
    [
        lambda n: read_natively(os.path.join("images", f"cat_{n}.png")),
        lambda n: read_natively(f"images/cat_{n}.png"),
        lambda n: read_natively("images/cat_%d.png" % n),  # noqa: UP031
    ],
)
def test_a_file_that_native_code_reads_in_a_large_folder_counts(caplog, work):
    make_images()
    change = lambda: Path("images/cat_7.png").write_text("new")  # noqa: E731
    check(work, change, "old", "new", caplog, "*.png' changed")


def total_in_duckdb(query):
    import duckdb

    return duckdb.connect().execute(query).fetchone()[0]


@pytest.mark.parametrize(
    ("path", "changed"),
    [
        (lambda: "'rates/*.csv'", "rates/2.csv"),
        (lambda: "read_csv('rates/**/*.csv')", "rates/2.csv"),
        (lambda: "'{}/*.csv'".format("rates"), "rates/2.csv"),
        (lambda: "'*.csv'", "2.csv"),
        (lambda: "read_csv('rates/1.csv')", "rates/1.csv"),
        (lambda: "'{}/1.csv'".format("images"), "images/1.csv"),
    ],
)
def test_the_files_that_a_query_names_count(caplog, path, changed):
    make_images()
    Path("rates").mkdir()
    for name in ("1.csv", "rates/1.csv", "images/1.csv"):
        Path(name).write_text("rate\n1\n")
    work = lambda _: total_in_duckdb(f"select max(rate) from {path()}")  # noqa: E731
    check(work, lambda: Path(changed).write_text("rate\n2\n"), "1", "2", caplog, ".csv' changed")


def test_logs_and_markers_that_come_in_a_small_folder_do_not_count():
    Path("work").mkdir()
    Path("work/1.log").write_text("the first run")
    Path("work/1.done").touch()
    job = Job(lambda _: read_natively("work"))
    job.fail()
    Path("work/2.log").write_text("the second run")
    Path("work/2.done").touch()
    assert job.finish() == ("", 1)


def test_what_native_code_writes_in_a_large_folder_does_not_count():
    make_images()
    job = Job(lambda n: write_natively(os.path.join("images", f"cat_{n}.png")))
    job.fail()
    Path("images/cat_8.png").write_text("half")  # As by a task that was killed.
    assert job.finish() == ("None", 1)


def swap_the_folder():
    os.rename("images", "old")
    os.rename("other", "images")


@pytest.mark.parametrize(
    ("change", "counts"),
    [
        (swap_the_folder, True),
        (lambda: os.remove("images/cat_1.png"), True),
        (lambda: os.chmod("images/cat_1.png", 0o600), False),
        (lambda: Path("images/args.json").write_text("written at each start"), False),
        (lambda: Path("images/first.log").write_text("a traceback"), False),
        (lambda: [Path(f"images/{n}.mask").write_text("new") for n in range(3)], False),
        (lambda: Path("images/1.csv").write_text("tasks open these one by one"), False),
    ],
)
def test_only_a_change_to_the_data_in_a_large_folder_counts(tmp_path, change, counts):
    make_images()
    os.rename("images", "other")
    time.sleep(0.02)
    make_images()
    for name in ("args.json", "first.log", "second.log", "1.csv", "2.csv"):
        Path("images", name).write_text("text")
    pattern, is_opened = f"{tmp_path}/images/*", lambda path: path.endswith("2.csv")
    saved = {pattern: Trees({}, [], is_opened).digests(pattern)}
    change()
    assert bool(Trees(saved, [], is_opened).first_changed([pattern])) == counts
