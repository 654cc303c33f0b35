"""Which live objects the names in user code refer to."""

import importlib
import sys

import pytest

from cybertron_transforms.usercode.guards import described
from cybertron_transforms.usercode.resolver import Fixed, Resolver, Unfixed

SOURCE = """
COLUMN = 3
counter = 0

def count():
    global counter
    counter += COLUMN

class Parser:
    width = 5

    def parse(self): ...

    @classmethod
    def make(cls): ...

    @staticmethod
    def check(): ...
"""


@pytest.fixture
def job(tmp_path, monkeypatch):
    (tmp_path / "resolved_job.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("resolved_job")
    del sys.modules["resolved_job"]


def test_only_a_global_that_nothing_assigns_is_fixed_and_guarded(job):
    resolver = Resolver()
    resolver.enter(job.count)
    assert resolver.variable(job.count, "COLUMN") == Fixed(3)
    assert isinstance(resolver.variable(job.count, "counter"), Unfixed)
    assert isinstance(resolver.variable(job.count, "undefined"), Unfixed)
    guards = resolver.guards()
    job.counter = 1
    assert guards.failure({}) is None
    job.COLUMN = 3.0
    assert "COLUMN" in guards.failure({})


def test_methods_come_with_what_they_are_bound_to(job):
    resolver, parser = Resolver(), job.Parser()
    assert resolver.attribute(parser, "parse") == Fixed(job.Parser.parse, (parser,))
    assert resolver.attribute(job.Parser, "parse") == Fixed(job.Parser.parse)
    assert resolver.attribute(parser, "make") == Fixed(job.Parser.make.__func__, (job.Parser,))
    assert resolver.attribute(parser, "check") == Fixed(job.Parser.check)
    assert resolver.attribute(parser, "width") == Fixed(5)


def test_an_answer_falls_when_code_that_is_found_later_assigns_to_the_name(job):
    resolver = Resolver()
    assert resolver.attribute(job.Parser(), "width") == Fixed(5)
    assert resolver.answers_stand()
    resolver.enter(lambda parser: setattr(parser, "width", 6))
    assert not resolver.answers_stand()
    assert isinstance(resolver.attribute(job.Parser(), "width"), Unfixed)


def test_functions_that_differ_only_in_deeply_nested_code_are_told_apart():
    one, other = (eval("lambda: " * 9 + text) for text in ("1", "2"))
    assert described(one) != described(other)
