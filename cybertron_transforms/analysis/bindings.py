"""Turns resolved names into the analysis's values, and refuses code that reads stack frames."""

from cybertron_transforms.analysis.tracker import RefusalError
from cybertron_transforms.analysis.values import UNKNOWN, Partial, Value, const, live
from cybertron_transforms.usercode.constants import is_constant
from cybertron_transforms.usercode.resolver import Referent, Unfixed

_FRAME_READERS = (locals, eval, exec, breakpoint)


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
