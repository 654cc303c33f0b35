"""A step that reads a table stays on columns only if its odd rows cannot change the table."""

import textwrap
from types import SimpleNamespace

import pytest

from onyx_beam_runner.engine.columns.runs.lowered import StoppedError
from onyx_beam_runner.engine.columns.runs.shared_state import check_shared_state
from onyx_beam_runner.engine.columns.values.base import Column
from onyx_beam_runner.engine.steps.par_do import DoStep
from tests.columns.differential import array_for, defined, new_batch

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


def lower(read, odd):
    dofn = defined(SOURCE.format(read=read, odd=textwrap.indent(odd, " " * 12)))["Step"]()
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
