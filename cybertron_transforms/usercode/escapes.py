"""Whether reachable code may hand an object on, to code that could change it unseen."""

from collections.abc import Callable, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any, cast

from apache_beam import DoFn

from cybertron_transforms.usercode.holders import holders, names_itself_self, only_uses_attributes
from cybertron_transforms.usercode.name_lists import only_reads
from cybertron_transforms.usercode.origins import is_class
from cybertron_transforms.usercode.reachable_code import ReachableCode

_LoadCheck = Callable[[CodeType, Mapping[str, Any], str], bool]  # Of code, its globals and a name.


def may_lend(reach: ReachableCode, owner: object) -> bool:
    """Whether a library may be given this module, class or object, and so change it."""
    if not reach.uses_library or owner is None:
        return False
    if type(owner) is ModuleType:
        return id(owner) in reach.lent
    cls = cast(type, owner) if is_class(owner) else type(owner)
    if "self" in reach.facts.passed or any(id(one) in reach.lent for one in cls.__mro__):
        return True
    if owner is cls or issubclass(cls, DoFn):
        return False
    if not reach.covers(cls) or not names_itself_self(cls):
        return True
    return _may_escape(reach, owner, lambda code, _, name: only_uses_attributes(code, name))


def may_change_items(reach: ReachableCode, table: object, parameter: str = "") -> bool:
    """Whether a list or a set may be changed. Ask before `reach.start_again`.

    With `parameter`, it is a step's argument, which the user's function gets under that name.
    """
    users = reach.users_code.items() if parameter else ()
    if not all(only_reads(code, names, parameter, is_local=True) for (code, _), names in users):
        return True
    return _may_escape(reach, table, only_reads, is_argument=bool(parameter))


def _may_escape(
    reach: ReachableCode, value: object, keeps_it: _LoadCheck, is_argument: bool = False
) -> bool:
    """False if only names hold the value, and `keeps_it` is true of all code that loads one."""
    if reach.writer or reach.computes_names or id(value) in reach.skimmed:
        return True
    if (key := (id(value), is_argument, reach.progress())) not in reach.escapes:
        reach.escapes[key] = True  # The answer for objects that hold each other.
        reach.escapes[key] = _is_handed_on(reach, value, keeps_it, is_argument)
    return reach.escapes[key]


def _is_handed_on(
    reach: ReachableCode, value: object, keeps_it: _LoadCheck, is_argument: bool
) -> bool:
    found = holders(value, reach.walked(), reach.users_code.values())
    given = [one for one in found if one[1] is None and id(one[0]) in reach.roots]
    if is_argument and len(given) == 1:  # The step's own arguments, which hold it just once.
        found = [one for one in found if one is not given[0]]
    return any(
        name is None
        or name in reach.facts.strings
        or _is_open_to_libraries(reach, owner)
        or not all(keeps_it(code, names, name) for (code, _), names in reach.users_code.items())
        for owner, name in found
    )


def _is_open_to_libraries(reach: ReachableCode, owner: Any) -> bool:
    if type(owner) is FunctionType:
        return reach.is_library(owner.__globals__.get("__name__"))
    if owner is None or type(owner) is ModuleType:
        return may_lend(reach, owner) or (owner is not None and reach.is_library(owner.__name__))
    return may_lend(reach, owner) or not reach.covers(owner if is_class(owner) else type(owner))
