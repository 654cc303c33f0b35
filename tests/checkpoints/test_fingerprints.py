"""Changing each thing that a fingerprint covers, and some that it does not."""

import os
import random
import sys
import textwrap
import types
from unittest import mock

import apache_beam as beam
import pytest

from onyx_beam_runner.fingerprints import libraries, stages, surroundings, user_code
from onyx_beam_runner.fingerprints.fingerprint import Fingerprint, what_changed
from onyx_beam_runner.shipping.state.ownership import Ownership
from onyx_beam_runner.shipping.state.script_code import code_of_file
from tests.checkpoints.fingerprinting import fingerprints_of

HEADER = """
import argparse, csv, dataclasses, enum, functools, json, os, pickle, random, re, sys, threading
import apache_beam as beam
import numpy as np
"""
# Each script defines `work`, and may define `later` or a `build` of its own.
FOOTER = """
def build(p):
    step = work if isinstance(work, beam.PTransform) else beam.Map(work)
    pairs = p | beam.Create([("a", 1)]) | "Work" >> step.with_output_types(beam.typehints.Any)
    _ = pairs | beam.GroupByKey() | "Later" >> beam.Map(globals().get("later", print))
"""


@pytest.fixture
def without_other_tests(request, monkeypatch):
    """Other test modules would count as the user's code, and so would all that they may patch."""
    is_users = Ownership._is_users

    def is_own(ownership, name):
        is_other = name.startswith("tests.") and name != request.module.__name__
        return not is_other and is_users(ownership, name)

    monkeypatch.setattr(Ownership, "_is_users", is_own)


@pytest.fixture
def run(tmp_path, monkeypatch, without_other_tests):
    """Runs a script as `__main__`, with its `config.py` imported anew, and fingerprints it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    environment, state = dict(os.environ), random.getstate()

    def run(script, config="", *flags):
        code_of_file.cache_clear()
        sys.modules.pop("config", None)
        (tmp_path / "config.py").write_text(textwrap.dedent(config))
        monkeypatch.setitem(sys.modules, "__main__", main := types.ModuleType("__main__"))
        monkeypatch.setattr(sys, "argv", ["job.py", *flags])
        exec(compile(HEADER + FOOTER + textwrap.dedent(script), "job.py", "exec"), vars(main))
        return [found for _, found in fingerprints_of(main.build, *flags)]

    yield run
    sys.modules.pop("config", None)
    os.environ.clear()
    os.environ.update(environment)
    random.setstate(state)


def changes(old, new):
    """For each stage, what changed, or None."""
    assert [one.doubt for one in old] == [None] * len(old)
    return [
        None if before.digest == after.digest else what_changed(before.parts, after)
        for before, after in zip(old, new, strict=True)
    ]


def twice(run, script, config=""):
    """`§` is 1 in the first run and 2 in the second."""
    old, new = (run(script.replace("§", n), config.replace("§", n)) for n in "12")
    return changes(old, new)


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


BY_PATH = """
from importlib import util
spec = util.spec_from_file_location("settings", "config.py")
spec.loader.exec_module(settings := util.module_from_spec(spec))
"""
STRUCT = "import msgspec\nclass Doc(msgspec.Struct"
QUOTED = "from __future__ import annotations\nclass Doc: meta: list[Meta]\nclass Meta: LANG = §"
COVERED = [
    long(BY_PATH + "work = lambda x: settings.RATE", "RATE = §", "the value settings.RATE"),
    long(BY_PATH + "work = lambda x: settings.f()", "def f(): return §", "the function f"),
    long(
        "from config import Doc\nwork = lambda x: Doc",
        STRUCT + "): n: int = §",
        "the class config.Doc",
    ),
    long(
        "from config import Doc\nwork = lambda x: Doc",
        STRUCT + ", tag=§): ...",
        "the class config.Doc",
    ),
    long("from config import Doc\nwork = lambda x: Doc", QUOTED, "the value Meta.LANG"),
    long(
        "from config import f as work", "N = §\ndef f(x): x.query('a > @N')", "the value config.N"
    ),
    long(
        "from config import f as work",
        "import numpy\nrates = numpy.ones(§)\ndef f(x): x.sql('from rates')",
        "the value config.rates",
    ),
    long(
        "from config import f as work",
        "import jsonschema\nV = jsonschema.Draft7Validator({'minimum': §})\ndef f(x): return V",
        "the value config.V",
    ),
    long(
        "from config import f as work",
        "import pydantic\nA = pydantic.TypeAdapter((int, str)[§ - 1])\ndef f(x): return A",
        "the value config.A",
    ),
    ("work = lambda x: (x, §)", "", "the code of step 'Work'"),
    ("RATE = §\ndef work(x): return x, RATE", "", "the value RATE"),
    ("def helper(): return §\ndef work(x): return helper()", "", "the function helper"),
    ("import config\nwork = lambda x: config.RATE", "RATE = §", "the value config.RATE"),
    ("def work(x):\n import config\n return config.f()", "def f(): return §", "the module config"),
    ("work = beam.Map(lambda x, n: x, §)", "", "the arguments of step 'Work'"),
    (
        "os.environ['RATE'] = '§'\nwork = lambda x: os.getenv('RATE')",
        "",
        "the environment variable RATE",
    ),
    ("A = argparse.Namespace(direct_rate=§)\nwork = lambda x: [A]", "", "the value A"),
    ("def f(x: (int, str)[§ - 1]): ...\nwork = lambda x: f", "", "the function f"),
    (
        "class R: ...\nclass A(R): ...\nclass B(A): N = §\nwork = lambda x: R.__subclasses__()",
        "",
        "the value B.N",
    ),
    long(
        "class R: ...\nK = [type(n, (R,), {}) for n in 'AB'[:: 3 - 2 * §]]\n"
        "work = lambda x: R.__subclasses__()",
        "",
        "the subclasses of R",
    ),
    long(
        "work = beam.Map(lambda x, a: a.job_name, argparse.Namespace(job_name='§'))",
        "",
        "the option job_name",
    ),
    long(
        "A = argparse.Namespace(runner='§')\nwork = lambda x: '{runner}'.format(**vars(A))",
        "",
        "the option runner",
    ),
    long(
        "O = beam.pipeline.PipelineOptions(job_name='§')\nwork = lambda x: O.job_name",
        "",
        "the option job_name",
    ),
    long("sys.argv += ['--onyx_rate=§']\nwork = lambda x: sys.argv", "", "the command line"),
    long(
        "sys.argv += ['--no_wait_until_finish', '§']\nwork = lambda x: sys.argv",
        "",
        "the command line",
    ),
    long("def make(n): return lambda x: n\nwork = make(§)", "", "the value n"),
    long("def work(x, n=§): return x", "", "the function work"),
    long(
        "import config\nconfig.RATE = §\nwork = lambda x: config.RATE", "", "the value config.RATE"
    ),
    long(
        "from config import f as work", "T = {'a': {§}}\ndef f(x): return T", "the value config.T"
    ),
    long(
        "import config\ndef work(x):\n import config as c\n return getattr(c, x)",
        "RATE = §",
        "the value config.RATE",
    ),
    long(
        "import config\ndef work(x):\n from config import RATE\n return RATE",
        "RATE = §",
        "the value config.RATE",
    ),
    long(
        "import importlib\nwork = lambda x: importlib.import_module('config').RATE",
        "RATE = §",
        "the module config",
    ),
    long("class Row:\n UNIT = §\nwork = lambda x: Row()", "", "the value Row.UNIT"),
    long("class Row:\n def f(self): return §\nwork = lambda x: Row()", "", "the function Row.f"),
    long("class Kind(enum.Enum):\n A = §\nwork = lambda x: Kind.A", "", "the value Kind.A"),
    long(
        "class F(beam.DoFn):\n def __init__(self, n): self.n = n\n def process(self, x): yield x\n"
        "work = beam.ParDo(F(§))",
        "",
        "the value F.n",
    ),
    long("class Row:\n N = §\nwork = lambda x: pickle.load(x)", "", "the value Row.N"),
    long("A = np.arange(10**6) * §\nwork = lambda x: A", "", "the value A"),
    long("A = np.zeros(8, 'i§')[:0]\nwork = lambda x: A", "", "the value A"),
    long("T = {str(n): [n, §] for n in range(999)}\nwork = lambda x: T", "", "the value T"),
    long("T = dict.fromkeys('ab'[:: 3 - 2 * §])\nwork = lambda x: T", "", "the value T"),
    long("N = (1, 1.0)[§ - 1]\nwork = lambda x: N", "", "the value N"),
    long("R = re.compile('a', 8 * §)\nwork = lambda x: R", "", "the value R"),
    long("G = np.random.default_rng(§)\nwork = lambda x: G", "", "the value G"),
    long("random.seed(§)\nwork = lambda x: random.random()", "", "the seed of random"),
    long("A = argparse.Namespace(n=§)\nwork = lambda x: A.n", "", "the value A.n"),
    long("sys.argv.append('§')\nwork = lambda x: sys.argv", "", "the command line"),
    long("O = beam.pipeline.PipelineOptions(['--rate=§'])\nwork = lambda x: O", "", "the value O"),
    long(
        "V = beam.options.value_provider.StaticValueProvider(int, §)\nwork = lambda x: V.get()",
        "",
        "the value V",
    ),
    long(
        "csv.register_dialect('ours', delimiter='§')\nwork = lambda x: csv.reader(x, 'ours')",
        "",
        "CSV dialects",
    ),
    long(
        "from config import f as work",
        "import functools\n@functools.singledispatch\ndef f(x): ...\nf.register(int, lambda x: §)",
        "the code of step 'Work'",
    ),
    long(
        "from config import f as work",
        "import functools\n@functools.cache\ndef g(): return §\ndef f(x): return g()",
        "the function config.g",
    ),
    long(
        "from config import f as work",
        "from unittest import mock\nM = mock.MagicMock(return_value=§)\ndef f(x): return M()",
        "the value config.M",
    ),
    long(
        "from config import f as work",
        "import sqlite3\nDB = sqlite3.connect('§.db')\ndef f(x): return DB.execute(x)",
        "the module config",
    ),
]


@pytest.mark.parametrize(("script", "config", "words"), COVERED)
def test_a_change_is_named_and_touches_only_its_stage(run, script, config, words):
    assert twice(run, script, config) == [f"{words} changed", None]


IGNORED = [
    ("work = lambda x: x\nlater = lambda x: §", ""),
    ("import config\nwork = lambda x: config.A\nlater = lambda x: config.B", "A, B = 0, §"),
    long(
        "A = argparse.Namespace(job_name='§', direct_num_workers=§)\n"
        "work = lambda x: [A]\nlater = lambda x: §",
        "",
    ),
    long("class R: ...\nclass A(R): N = §\nwork = lambda x: R\nlater = lambda x: A", ""),
    long("from config import work, later", "def work(x): return x.later\ndef later(x): return §"),
    long("A = argparse.Namespace(a=0, b=§)\nwork = lambda x: A.a\nlater = lambda x: A.b", ""),
    long("os.environ['B'] = '§'\nwork = lambda x: os.getenv('A')\nlater = lambda x: §", ""),
    long("random.randbytes(§)\nwork = lambda x: random.random()\nlater = lambda x: §", ""),
    long("csv.register_dialect('ours', delimiter='§')\nwork = str\nlater = lambda x: §", ""),
    long(
        "from config import work\nlater = lambda x: §",
        "import logging, threading\nfrom unittest import mock\nM = mock.Mock()\nM(§)\n"
        "L, K = threading.Lock(), logging.getLogger()\ndef work(x): return M, L, K",
    ),
]


@pytest.mark.parametrize(("script", "config"), IGNORED)
def test_mending_a_later_step_leaves_the_stage_before_it(run, script, config):
    first, second = twice(run, script, config)
    assert first is None
    assert second is not None


def test_labels_lines_and_the_runners_options_do_not_count(run):
    script = """
        def build(p):
            _ = p | beam.Create([1]) | beam.Map(lambda x: (sys.argv, x)) | "A" >> beam.GroupByKey()
        """
    moved = "\n\n" + script.replace("A", "B")
    assert changes(run(script), run(moved, "", "--onyx_executors", "3")) == [None, None]


@pytest.mark.long
@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("beam.Create([{§}])", ["the values of 'Create' changed"]),
        (
            "beam.Create([0]) | beam.WindowInto(beam.window.FixedWindows(§))",
            ["the code of step 'WindowInto(WindowIntoFn)' changed"],
        ),
        (
            "beam.Create([0]) | 'A' >> beam.Map(str).with_output_types((str, bytes)[§ - 1])"
            " | beam.Reshuffle()",
            ["the coder of 'A' changed"] * 2,
        ),
        (
            "beam.Create([0]) | beam.Map((str, repr)[§ - 1]) | beam.Map((repr, str)[§ - 1])",
            ["its code and values are put together differently"],
        ),
    ],
)
def test_the_shape_of_a_stage_counts(run, steps, expected):
    assert twice(run, f"def build(p): p | {steps}") == expected


@pytest.mark.long
def test_two_steps_that_swap_their_copies_of_a_global_differ(run):
    script = """
        def build(p):
            global N
            found = p | beam.Create([0])
            for N in (§, 3 - §):
                found |= beam.Map(lambda x: x * 2 + N)
        """
    assert twice(run, script) != [None]


@pytest.mark.long
def test_a_patch_in_a_library_counts_for_every_stage(run, monkeypatch):
    monkeypatch.setattr(textwrap, "fill", textwrap.fill)
    script = "import textwrap\ntextwrap.fill = lambda text: §\nsetattr\nwork = str"
    assert twice(run, script) == ["the value textwrap.fill changed"] * 2


@pytest.mark.long
@pytest.mark.parametrize("library", ["pandas", "six"])  # pandas needs dateutil, which needs six.
def test_the_version_of_a_library_counts_where_it_is_used(run, monkeypatch, library):
    old = run(script := "import pandas\nwork = lambda x: pandas.to_datetime(x)")
    real = surroundings.version_of
    monkeypatch.setattr(surroundings, "version_of", lambda n: "0" if n == library else real(n))
    assert changes(old, run(script)) == [f"the version of {library} changed", None]


@pytest.mark.parametrize(("package", "name"), [("PIL", "pillow"), ("google", "protobuf")])
def test_a_library_is_found_by_the_name_that_it_is_imported_as(package, name):
    assert libraries.version_of(name)[0] in libraries.version_of(package)


def test_a_library_that_is_installed_anew_at_the_same_version_counts(tmp_path, monkeypatch):
    def install(own_file, script):
        (notes / "RECORD").write_text(f"team.py,sha256={own_file},9\n../bin/t,sha256={script},9\n")
        libraries._distribution.cache_clear()
        return libraries.version_of.__wrapped__("team")

    (notes := tmp_path / "team-1.0.dist-info").mkdir()
    (notes / "METADATA").write_text("Name: team\nVersion: 1.0\nRequires-Dist: Six (>=1.*)\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert install("a", "a") == install("a", "b") != install("b", "b")
    assert libraries.requirements_of.__wrapped__("team") == ["six"]


@pytest.mark.parametrize(
    ("work", "is_watched"),
    [
        ("read", False),
        ("lambda x: sys.executable and read(x)", True),
        ("lambda x: futures.ProcessPoolExecutor().submit(read, x)", True),
        ("lambda x: os.system('python3 tool.py') + read(x)", True),
        ("beam.Map(read).with_exception_handling(use_subprocess=True)", True),
    ],
)
def test_a_stage_that_starts_python_has_its_named_files_watched(run, tmp_path, work, is_watched):
    (tmp_path / "a.log").touch()
    script = f"""
        from concurrent import futures
        def read(x): return open('a.log')
        work = {work}
        def build(p):
            p | beam.Create([0]) | (work if isinstance(work, beam.PTransform) else beam.Map(work))
        """
    with mock.patch.object(stages, "FilesToWatch") as watching:
        run(script)
    assert (["a.log"] in watching.call_args.args[0].values()) == is_watched


def test_a_source_counts_by_its_files(run, tmp_path):
    script = "def build(p): p | 'Read' >> beam.io.ReadFromText('*.txt')"
    (tmp_path / "a.txt").write_text("a\n")
    found = [run(script), run(script)]
    os.utime(tmp_path / "a.txt", ns=(1, 1))
    found.append(run(script))
    (tmp_path / "b.txt").write_text("")
    found.append(run(script))
    changed = ["the input files of 'Read/Read' changed"]
    assert list(map(changes, found, found[1:])) == [[None], changed, changed]


@pytest.mark.long
def test_cybertrons_encoding_ties_a_stage_to_its_reader(run):
    script = "work = lambda x: (x, {'a': 1, 'b': 2})\nfrom config import later_§ as later"
    config = "".join(f"def later_{n}(kv): return [row['a'] + {n} for row in kv[1]]\n" for n in "12")
    old, new = (run(script.replace("§", n), config, "--onyx_cybertron=on") for n in "12")
    assert "the code of Cybertron" in old[0].parts
    edited = "the code of step 'Later' changed"
    assert changes(old, new) == [f"what Cybertron keeps of its records and {edited}", edited]


@pytest.mark.long
def test_a_value_that_cannot_be_compared_gives_a_doubt():
    deep = None
    for _ in range(5000):
        deep = [deep]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys.modules[__name__], "COVERED", deep)
        [(_, found)] = fingerprints_of(lambda p: p | beam.Create([0]) | beam.Map(_count_covered))
    assert found.doubt.endswith("COVERED holds something that cannot be compared between runs")


@pytest.mark.long
def test_a_step_that_reads_standard_input_gives_a_doubt(run):
    assert run("def work(x): return input()")[0].doubt == "the function work reads standard input"


def _count_covered(_):
    return len(COVERED)


def test_many_changes_are_counted_and_a_lost_part_is_named():
    old = dict.fromkeys("abcd", "1")
    assert what_changed(old, Fingerprint(dict.fromkeys("abcd", "2"), "")) == (
        "a, b and 2 other things changed"
    )
    assert what_changed({"a": "1", "b": "2"}, Fingerprint({"a": "1"}, "")) == "it no longer uses b"


def test_an_environment_variable_that_holds_the_drivers_id_does_not_count(run, monkeypatch):
    found = []
    for pid in (41, 4002):
        monkeypatch.setenv("DRIVER", str(pid))
        monkeypatch.setattr(user_code, "os", mock.Mock(wraps=os, **{"getpid.return_value": pid}))
        found.append(run("work = lambda x: os.environ['DRIVER'] and x"))
    assert not any(changes(*found))
