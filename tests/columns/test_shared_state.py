"""A step that reads a table stays on columns only if its odd rows cannot change the table."""

import importlib
import os
import sys
import textwrap
from types import SimpleNamespace

import apache_beam as beam
import pytest

from cybertron_transforms.usercode import origins
from onyx_beam_runner.engine.columns.runs.lowered import StoppedError
from onyx_beam_runner.engine.columns.runs.shared_state import check_shared_state
from onyx_beam_runner.engine.columns.values.base import Column
from onyx_beam_runner.engine.steps.par_do import DoStep
from tests.columns import jobs
from tests.columns.differential import array_for, defined, new_batch
from tests.support import run

SOURCE = """
import dataclasses, heapq, logging, operator
import apache_beam as beam

@dataclasses.dataclass
class Account:
    last: int = 0
    def touch(self): self.last += 1
    def describe(self): return str(self.last)

def put(table, key): table[key] = 1
def put_all(*tables): put(tables[0], '1')
def stamp(found): found.last = 1
def letter(line, entry=None):
    found = dict(entry or ())
    put(found, 'line')
    found.setdefault('notes', []).append(line)
    return found

class Step(beam.DoFn):
    def __init__(self):
        self.numbers = {{str(n): n for n in range(100)}}
        self.accounts = {{str(n): Account() for n in range(10)}}
        self.entries = {{str(n): {{'n': n}} for n in range(100)}}
        self.alias, self.by_number = self.numbers, list(self.accounts.values())
        self.sizes, self.bad, self.errors = list(range(100)), [], 0
    def account(self, key): return self.accounts[key]
    def note(self, line): self.bad.append(line)
    def process(self, line):
        try:
            return [int(line), {read}]
        except ValueError:
{odd}
"""
NUMBER, SIZE = "self.numbers[line]", "self.sizes[int(line)]"
ACCOUNT, ENTRY = "self.accounts[line].last", "self.entries[line]['n']"


def source(read, odd):
    return SOURCE.format(read=read, odd=textwrap.indent(odd, " " * 12))


def lower(read, odd, setup="", **names):
    dofn = defined(source(read, odd), **names)["Step"]()
    exec(setup, names | {"self": dofn})
    lower_dofn(dofn)


def lower_dofn(dofn):
    step = object.__new__(DoStep)
    step.dofn = SimpleNamespace(fn=dofn)
    batch, rows = new_batch(4)
    batch.step = step
    batch.call(rows, dofn.process, Column(rows, array_for(["1", "2", "odd", "3"])))
    assert batch.odd.sum() == 1
    check_shared_state(SimpleNamespace(context=batch, exits=[], taken=[step]))


@pytest.mark.parametrize(
    ("read", "odd"),
    [
        (ACCOUNT, "a = self.accounts['1']\na.last = 5"),
        (ACCOUNT, "self.accounts['1'].touch()"),
        (ACCOUNT, "stamp(self.account('1'))"),
        (ACCOUNT, "for a in self.accounts.values(): a.touch()"),
        (ACCOUNT, "for _, a in self.accounts.items(): stamp(a)"),
        (ACCOUNT, "setattr(self.by_number[1], 'last', 5)"),
        (ACCOUNT, "list(map(stamp, self.by_number))"),
        (ACCOUNT, "self.current = self.accounts.get('1')\nstamp(self.current)"),
        (NUMBER, "put(self.numbers, '1')"),
        (NUMBER, "put(key='1', table=self.alias)"),
        (NUMBER, "put_all(self.numbers)"),
        (NUMBER, "table = self.numbers\ntable |= {'1': 5}"),
        (NUMBER, "operator.setitem(self.numbers, '1', 5)"),
        (NUMBER, "def inner(table): put(table, '1')\ninner(self.numbers)"),
        (f"{NUMBER}, letter(line)", "put(self.numbers, '1')"),
        (SIZE, "heapq.heapreplace(self.sizes, 500)"),
        (ENTRY, "put(self.entries['1'], 'n')"),
    ],
)
def test_an_odd_row_that_may_change_the_table_stops_the_step(read, odd):
    with pytest.raises(StoppedError):
        lower(read, odd)


@pytest.mark.parametrize("read", [NUMBER, ACCOUNT, ENTRY])
@pytest.mark.parametrize(
    "odd",
    [
        "logging.warning('%s of %s', line, len(self.numbers))",
        "return [beam.pvalue.TaggedOutput('bad', letter(line))]",
        "self.errors += 1\nself.note(line)",
        "a = Account()\na.last = self.numbers['1']\na.touch()",
        "a = self.accounts['1']\na = Account(a.last)\nstamp(a)",
        "return [letter(self.accounts['1'].describe(), self.entries['1'])]",
    ],
)
def test_dead_letters_do_not(read, odd):
    lower(read, odd)


LIBRARY = """
KEPT, RATES = [], {str(n): n for n in range(100)}

def put(table): table['1'] = 5
def put_each(tables): put(tables[0])
def put_in(step): put(step.numbers)
def put_in_kept(): put(KEPT[0])
def stamp(found): found.last = 5
def reload(): put(RATES)
def parse(line, *options): return [line]
def reload_other():
    import depot
    depot.reload()

class Cache:
    def __init__(self, held=None): self.held = held
    def refresh(self): put(self.held)
    def touch(self): stamp(self.held)
    def get(self, table): put(table)
    def __getitem__(self, key): self.refresh()
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Imports source text as a module that an installer put in place."""
    names = []

    def install(name, source):
        (folder / f"{name}.py").write_text(source)
        importlib.invalidate_caches()
        names.append(name)
        return importlib.import_module(name)

    (folder := tmp_path / "site-packages").mkdir()
    monkeypatch.syspath_prepend(folder)
    origins._library_folders.cache_clear()
    yield install
    origins._library_folders.cache_clear()
    for name in names:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("read", "setup", "odd"),
    [
        (NUMBER, "", "shelf.put(self.numbers)"),
        (NUMBER, "", "shelf.put(table=self.alias)"),
        (NUMBER, "", "shelf.put_each([self.numbers])"),
        (NUMBER, "", "shelf.put_in(self)"),
        (NUMBER, "", "list(map(shelf.put, [self.numbers]))"),
        (NUMBER, "", "operator.call(shelf.put, self.numbers)"),
        (NUMBER, "", "shelf.Cache(self.numbers).refresh()"),
        (NUMBER, "", "cache = shelf.Cache()\ncache.get(self.numbers)"),
        (NUMBER, "", "import shelf as late\nlate.Cache().get(self.numbers)"),
        (NUMBER, "", "from not_yet_imported import update\nupdate(self.numbers)"),
        (NUMBER, "self.cache = shelf.Cache(self.numbers)", "self.cache.refresh()"),
        (NUMBER, "self.cache = shelf.Cache(self.numbers)", "self.cache[line]"),
        (NUMBER, "shelf.KEPT.append(self.numbers)", "shelf.put_in_kept()"),
        (NUMBER, "self.numbers = shelf.RATES", "shelf.reload()"),
        (NUMBER, "self.numbers = shelf.RATES", "from shelf import reload\nreload()"),
        (NUMBER, "self.hidden = eval('lambda t: t.update(a=1)')", "self.hidden(self.numbers)"),
        (ENTRY, "", "shelf.put(self.entries['1'])"),
        (ACCOUNT, "", "shelf.stamp(self.by_number[1])"),
        (ACCOUNT, "self.cache = shelf.Cache(self.accounts['3'])", "self.cache.touch()"),
    ],
)
def test_a_table_that_may_reach_a_library_stops_the_step(install, read, setup, odd):
    with pytest.raises(StoppedError) as stop:
        lower(read, odd, setup, shelf=install("shelf", LIBRARY))
    assert "library" in stop.value.reason.text


@pytest.mark.parametrize("read", [NUMBER, ACCOUNT, ENTRY])
@pytest.mark.parametrize(
    "odd",
    [
        "return shelf.parse(line)",
        "return shelf.parse(line, self.numbers['1'], len(self.numbers), self.bad)",
        "self.cache.refresh()",
        "return self.frame.loc[line]",
        "return [shelf.parse(line)].count(self.entries['1'])",
        "logging.getLogger().warning('%s %s', shelf.parse(line), self.entries['1'])",
        "import numpy, pandas\nreturn [numpy.float64(line), pandas.to_datetime(line)]",
    ],
)
def test_a_library_that_cannot_reach_the_table_does_not(install, read, odd):
    names = {"pandas": importlib.import_module("pandas"), "shelf": install("shelf", LIBRARY)}
    setup = "self.cache, self.frame = shelf.Cache({}), pandas.DataFrame({'a': [1.5], 'b': ['x']})"
    lower(read, odd, setup, **names)


@pytest.mark.parametrize(
    ("setup", "odd"),
    [
        ("self.numbers = depot.RATES", "shelf.reload_other()"),
        ("self.numbers = depot.RATES", "from not_yet_imported import reload\nreload()"),
        ("self.cache = shelf.Cache(numpy.array([self.numbers]))", "self.cache.refresh()"),
        ("self.cache = pandas.Series([self.numbers])", "self.cache.map(shelf.put)"),
        ("self.cache = shelf.Cache(numpy.array([self.numbers]).flat)", "self.cache.refresh()"),
    ],
)
def test_a_table_that_another_library_or_c_code_holds_stops_the_step(install, setup, odd):
    names = {name: install(name, LIBRARY) for name in ("shelf", "depot")}
    names |= {name: importlib.import_module(name) for name in ("numpy", "pandas")}
    with pytest.raises(StoppedError) as stop:
        lower(NUMBER, odd, setup, **names)
    assert "library" in stop.value.reason.text


def test_a_step_that_is_itself_installed_is_searched_as_the_users(install):
    lower_dofn(install("harmless", source(NUMBER, "self.note(line)")).Step())
    with pytest.raises(StoppedError):
        lower_dofn(install("harmful", source(NUMBER, "put(self.numbers, '1')")).Step())


@pytest.mark.parametrize("changer", ["an odd row", "a later step"])
def test_rows_see_what_a_library_changed_earlier_in_their_batch(install, tmp_path, changer):
    shelf = install("shelf", LIBRARY)
    lines = ["odd" if n == 700 else "1" for n in range(2001)]

    def changing(line):
        if line == "odd":
            os.getpid()  # This does not lower.
            shelf.reload()
            return 0
        return shelf.RATES[line]

    def later(pair):
        os.getpid()
        if pair[0] == "odd":
            shelf.reload()
        return pair[1]

    def build(p):
        read = jobs.read(p, tmp_path, lines)
        if changer == "an odd row":
            return read | beam.Map(changing) | beam.CombineGlobally(sum)
        pairs = read | beam.Map(lambda line: (line, shelf.RATES.get(line, 0)))
        return pairs | beam.Map(later) | beam.CombineGlobally(sum)

    assert run(build, *jobs.IN_ONE_TASK).elements == [700 * 1 + 1300 * 5]
