"""Turns resolved names into the analysis's values, and refuses code that reads stack frames."""

from types import FunctionType

from cybertron_transforms.analysis.tracker import RefusalError
from cybertron_transforms.analysis.values import UNKNOWN, Partial, Value, const, is_constant, live
from cybertron_transforms.usercode.resolver import Referent, Unfixed, is_library_function
from cybertron_transforms.usercode.source import nested_code

_FRAME_READERS = (locals, eval, exec, breakpoint)
_FRAME_NAMES = frozenset({"f_locals", "getargvalues", "capture_locals"})


def value_of(referent: Referent) -> Value:
    if isinstance(referent, Unfixed):
        _refuse_frame_reader(referent.current)
        return UNKNOWN
    value = lifted(referent.target)
    return Partial(value, tuple(map(live, referent.bound_to))) if referent.bound_to else value


def lifted(target: object) -> Value:
    """The analysis's value for a live object."""
    _refuse_frame_reader(target)
    return const(target) if is_constant(target) else live(target)


def _refuse_frame_reader(target: object) -> None:
    if any(target is reader for reader in _FRAME_READERS):
        raise RefusalError("it can read any local variable")


def check_leaves_frames_alone(function: FunctionType, depth: int = 2) -> None:
    """Refuses a function that may read its caller's variables, and so records it was not given."""
    if is_library_function(function):
        return
    for code in nested_code(function.__code__):
        keywords = (name for item in code.co_consts if type(item) is tuple for name in item)
        if _FRAME_NAMES.intersection([*code.co_names, *keywords]):
            raise RefusalError(f"{function.__name__} can read any local variable")
        for name in code.co_names if depth else ():
            if isinstance(callee := function.__globals__.get(name), FunctionType):
                check_leaves_frames_alone(callee, depth - 1)
