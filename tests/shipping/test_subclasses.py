"""A class that a process has already is not made again for `__subclasses__` to list twice."""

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


FACTORY = """
import collections, dataclasses, enum, logging

class Rule: ...

def error(code, base=KeyError):
    class Refused(base):
        def __str__(self):
            return f"{code} {super().__str__()}"
    Refused.code = code
    return Refused

HANDLERS = [type("Quiet", (logging.Handler,), {"limit": 1, "spare": 0})]
ENUMS = [enum.Enum("Size", "S M"), enum.Enum("Size", "L")]
ROWS = [collections.namedtuple("Row", "a b"), dataclasses.make_dataclass("Row", "c", bases=(Rule,))]
"""
LATER = """
import factory
ERRORS = [factory.error(2), factory.error(3), factory.error(4)]
ERRORS += [factory.error(5, ERRORS[1])]
RAISED = ERRORS[0]("x")
"""
NAMELESS = """
    import enum, logging, sys
    import apache_beam as beam
    import factory
    early = factory.error(1)
    import later
    del later.ERRORS[2], factory.HANDLERS[0].spare
    factory.HANDLERS[0].limit = 7

    def own(base):
        return [kind for kind in base.__subclasses__() if kind.__module__ == "factory"]

    def listed(_):
        errors = own(KeyError)
        print([(str(kind("k")), [below.code for below in own(kind)]) for kind in errors])
        print(errors[1:] == later.ERRORS[:2], type(later.RAISED) is errors[1], later.RAISED)
        print([(kind.limit, hasattr(kind, "spare")) for kind in own(logging.Handler)])
        print([[one.name for one in kind] for kind in own(enum.Enum)])
        print([kind(*range(size)) for base, size in [(tuple, 2), (factory.Rule, 1)]
               for kind in base.__subclasses__() if kind.__name__ == "Row" == kind.__qualname__])

    with beam.Pipeline(argv=sys.argv[1:]) as p:
        p | beam.Impulse() | beam.Map(listed)
"""


def test_a_class_that_an_import_makes_without_a_name_is_listed_once(tmp_path):
    (tmp_path / "factory.py").write_text(FACTORY)
    (tmp_path / "later.py").write_text(LATER)
    done = run_script(tmp_path, NAMELESS, "--onyx_executors=1")
    assert done.stdout.splitlines() == [
        """[("1 'k'", []), ("2 'k'", []), ("3 'k'", [5])]""",
        "True True 2 'x'",
        "[(7, False)]",
        "[['S', 'M'], ['L']]",
        "[Row(a=0, b=1), Row(c=0)]",
    ], done.stderr
