"""Which live objects the names in user code refer to."""

import importlib
import sys

import pytest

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


def test_only_a_global_that_nothing_assigns_is_fixed_and_assumed(job):
    resolver = Resolver(on_retraction=pytest.fail)
    resolver.enter(job.count)
    assert resolver.variable(job.count, "COLUMN") == Fixed(3)
    assert isinstance(resolver.variable(job.count, "counter"), Unfixed)
    assert isinstance(resolver.variable(job.count, "undefined"), Unfixed)
    (assumption,) = resolver.assumptions
    assert assumption.holds()
    exec("COLUMN = 4", vars(job))  # The search for assignments would find a plain one.
    assert not assumption.holds()


def test_methods_come_with_what_they_are_bound_to(job):
    resolver, parser = Resolver(on_retraction=pytest.fail), job.Parser()
    assert resolver.attribute(parser, "parse") == Fixed(job.Parser.parse, (parser,))
    assert resolver.attribute(job.Parser, "parse") == Fixed(job.Parser.parse)
    assert resolver.attribute(parser, "make") == Fixed(job.Parser.make.__func__, (job.Parser,))
    assert resolver.attribute(parser, "check") == Fixed(job.Parser.check)
    assert isinstance(resolver.attribute(parser, "width"), Unfixed)


def test_an_answer_is_retracted_when_a_later_file_assigns_to_the_name(job):
    retractions = []
    resolver = Resolver(on_retraction=lambda: retractions.append(True))
    assert resolver.variable(job.count, "counter") == Fixed(0)
    resolver.enter(job.count)
    assert retractions == [True]
    assert isinstance(resolver.variable(job.count, "counter"), Unfixed)
