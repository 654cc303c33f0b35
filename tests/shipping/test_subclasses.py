"""Unpickling a class that the process already has leaves no copy for `__subclasses__` to list."""

import pytest

from tests.support import ONYX, run_script

SCRIPT = """
    import argparse, enum, gc, sys
    import apache_beam as beam
    from apache_beam.internal import pickler

    class Loud(argparse.Action): ...
    class Rule: ...
    class Strict(Rule): ...
    class Coded(enum.Enum): ...
    class Colour(Coded):
        RED = 1

    def listed(_, kinds):
        gc.disable()
        assert pickler.loads(pickler.dumps(kinds)) == kinds
        found = argparse.Action.__subclasses__() + Rule.__subclasses__() + Coded.__subclasses__()
        print([kind.__name__ for kind in found if kind.__name__ in ("Loud", "Strict", "Colour")])

    gc.disable()
    step = beam.Map(listed, [Loud, Strict, Colour])  # Beam unpickles it before there is a runner.
    with beam.Pipeline(argv=sys.argv[1:]) as p:
        p | beam.Impulse() | step
"""


@pytest.mark.parametrize("flag", ["--onyx_executors=1", "--onyx_cluster=inline"])
def test_each_class_is_listed_once(tmp_path, flag):
    done = run_script(tmp_path, SCRIPT, ONYX, flag)
    assert done.stdout == "['Loud', 'Strict', 'Colour']\n", done.stderr
