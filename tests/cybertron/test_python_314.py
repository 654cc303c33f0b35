"""What Python 3.14 changed in syntax, bytecode and the standard library."""

import functools
import runpy
import sys

import pytest

from cybertron_transforms.usercode.guards import described
from tests.cybertron.harness import compare

needs_314 = pytest.mark.skipif(sys.version_info < (3, 14), reason="new in Python 3.14")

RECORDS = [{"a": n, "b": n + 3, "note": "never read " * 9} for n in range(3)]


@needs_314
def test_a_template_string_keeps_only_the_values_in_it(tmp_path):
    script = tmp_path / "job.py"
    script.write_text("def consume(record):\n    yield t\"{record['a']:{record['b']}}\"\n")
    assert all(compare(runpy.run_path(str(script))["consume"], RECORDS, grouped=False).shrunk)


@needs_314
def test_a_deferred_annotation_sees_a_later_record():
    def consume(record):
        later = None

        def annotated(later: later):
            pass

        later = record
        yield annotated.__annotations__

    compare(consume, RECORDS, grouped=False)


@needs_314
def test_a_placeholder_moves_the_record_to_another_parameter():
    def pick(record, key):
        yield record[key]

    compare(functools.partial(pick, functools.Placeholder, "a"), RECORDS, grouped=False)


def test_functions_that_differ_only_in_a_slice_are_told_apart():
    assert described(lambda text: text[:3]) != described(lambda text: text[:5])
