"""Moved code sends copies of numbers, text and tuples. Finds code that could notice that."""

import builtins
from collections.abc import Mapping
from enum import Enum, EnumType
from types import ModuleType
from typing import Any

from cybertron_transforms.usercode.bytecode import compared_by_identity, facts_of, nested_code
from cybertron_transforms.usercode.origins import is_class
from cybertron_transforms.usercode.reachable_code import ReachableCode


def may_tell_copies(reach: ReachableCode) -> bool:
    """Whether the user's code may compare such a value by identity, as in `name is UNKNOWN`."""
    for (code, _), namespace in reach.users_code.items():
        facts = facts_of(code)
        if facts.names & {"is_", "is_not"} or ("id" in facts.loaded and "id" not in namespace):
            return True
        paths = (path for inner in nested_code(code) for path in compared_by_identity(inner))
        if not all(_is_never_sent(path, namespace) for path in paths):
            return True
    return False


def _is_never_sent(path: tuple[str, ...], namespace: Mapping[str, Any]) -> bool:
    """True for the name of a class, an enum's member or a bare `object()`."""
    found: Any = ""
    members: Mapping[str, Any] = {**vars(builtins), **namespace} if path else {}
    for name in path:
        found = members.get(name, "")
        if issubclass(type(found), EnumType):
            members = found.__members__
        else:
            members = vars(found) if type(found) is ModuleType else {}
    return is_class(found) or type(found) is object or issubclass(type(found), Enum)
