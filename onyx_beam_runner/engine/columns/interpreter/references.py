"""What an expression may share with other rows, as far as syntax and live objects tell."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import islice
from types import FunctionType, MemberDescriptorType, MethodType
from typing import Any

from cybertron_transforms.usercode.lookups import NOTHING, defined_in
from cybertron_transforms.usercode.origins import is_class
from onyx_beam_runner.engine.columns.kernels.table import is_immutable

_MOST_SAMPLED = 1024
_SEQUENCES = (list, tuple, set, frozenset, deque)


class Tie(Enum):
    IS = auto()
    HOLDS = auto()  # The value is new, but may have the shared object within it.
    MAY_BE = auto()  # It came out of such a value, or out of code that was not followed.


@dataclass(frozen=True)
class Reference:
    """Attributes:
    name: The last variable or attribute on the way to the object.
    live: The object if `is_exact`. Otherwise one like it, or `NOTHING`.
    bound: For a method, what it gets as its first argument.
    """

    name: str
    live: Any = field(compare=False)
    number: int
    is_exact: bool
    tie: Tie = Tie.IS
    bound: "References | None" = None

    @property
    def is_sure(self) -> bool:
        return self.tie is Tie.IS


References = frozenset[Reference]
NONE: References = frozenset()
_UNKNOWN = object()
# Whatever a library returns. Its methods are the library's code too.
FROM_A_LIBRARY = Reference("", _UNKNOWN, id(_UNKNOWN), True, Tie.MAY_BE)


def named(name: str, live: Any, is_exact: bool = True) -> References:
    """`None` may be replaced by anything. Other values that cannot change share nothing."""
    if live is None or live is NOTHING:
        live, is_exact = NOTHING, False
    elif is_immutable(type(live)):
        return NONE
    return frozenset([Reference(name, live, id(live), is_exact)])


def given(live: Any) -> References:
    """A step's argument or side input."""
    return NONE if live is None else named("", live)


def held(references: Iterable[Reference]) -> References:
    return frozenset(replace(one, tie=Tie.HOLDS) for one in references)


def vaguely(references: Iterable[Reference]) -> References:
    return frozenset(replace(one, tie=Tie.MAY_BE) for one in references)


def items_of(references: References) -> References:
    """What a subscript or a loop gives."""
    found: set[Reference] = set()
    for one in references:
        if one.tie is not Tie.HOLDS and one != FROM_A_LIBRARY:
            parts = NONE.union(*(named(one.name, item, False) for item in _samples(one.live)))
            found |= parts if one.is_sure else vaguely(parts)
    return vaguely(one for one in references if not one.is_sure) | found


def attribute_of(references: References, name: str) -> References:
    """A property is given as its bound getter."""
    found: set[Reference] = set()
    for one in references:
        if one.tie is not Tie.HOLDS and one != FROM_A_LIBRARY:
            parts = _attribute(one, name)
            found |= parts if one.is_sure else vaguely(parts)
    own = references - held([FROM_A_LIBRARY])  # A list of those has only a list's methods.
    return vaguely(one for one in own if not one.is_sure) | found


def method(function: Any, name: str, owner: References) -> References:
    return frozenset([Reference(name, function, id(function), True, bound=owner)])


def _attribute(owner: Reference, name: str) -> References:
    live, kind = owner.live, type(owner.live)
    if live is NOTHING:
        return named(name, NOTHING)
    if not is_class(live) and kind.__dictoffset__:
        if name in (own := object.__getattribute__(live, "__dict__")):
            return named(name, own[name], owner.is_exact)
    member = defined_in(live if is_class(live) else kind, name)
    if type(member) is staticmethod:
        return named(name, member.__func__)
    if type(member) is classmethod:
        return named(name, MethodType(member.__func__, live if is_class(live) else kind))
    if type(member) in (FunctionType, property) and not is_class(live):
        return method(member, name, frozenset([owner]))
    if type(member) is MemberDescriptorType and not is_class(live):
        try:
            return named(name, member.__get__(live), owner.is_exact)
        except AttributeError:
            return named(name, NOTHING)
    if issubclass(kind, tuple) and hasattr(type(member), "__set__"):  # A named tuple's field.
        return NONE.union(*(named(name, item, False) for item in _samples(live)))
    return named(name, member, owner.is_exact)


def _samples(container: Any) -> list[Any]:
    """One item of each type, and every function."""
    kind = type(container)
    if issubclass(kind, dict):
        items: Any = dict.values(container)
    elif base := next((base for base in _SEQUENCES if issubclass(kind, base)), None):
        items = base.__iter__(container)
    else:
        return [NOTHING]
    sample = list(islice(items, _MOST_SAMPLED))
    kinds = {id(item if type(item) is FunctionType else type(item)): item for item in sample}
    return list(kinds.values()) or [NOTHING]
