"""Which code the search for changes does not enter, and what a call of it is taken to do."""

import sys
from collections.abc import Collection, Sequence
from types import FunctionType
from typing import NamedTuple

from cybertron_transforms.usercode.origins import (
    is_framework,
    is_installed,
    is_standard,
    package_of,
)
from cybertron_transforms.usercode.source import syntax_of
from onyx_beam_runner.engine.columns.interpreter.libraries import library_of
from onyx_beam_runner.engine.columns.interpreter.references import (
    FROM_A_LIBRARY,
    NONE,
    Reference,
    References,
    Tie,
    given,
    held,
    items_of,
    vaguely,
)

# These change their first argument.
_CHANGING_FUNCTIONS = {"setattr", "delattr", "setitem", "delitem", "iadd", "ior", "shuffle"}
_CHANGING_FUNCTIONS |= {"heapify", "heappop", "heappush", "heappushpop", "heapreplace"}
_CHANGING_FUNCTIONS |= {"insort", "insort_left", "insort_right"}
_COPYING = {"copy", "dict", "frozenset", "list", "set", "sorted", "tuple"}
_GETTING = {"get", "pop", "popleft", "setdefault"}
_MEASURING = {"bool", "float", "int", "isinstance", "len", "repr", "str"}
# On an object of unknown class, these are taken for the methods of a built-in type or a logger.
USUAL_METHODS = {name for kind in (str, bytes, list, dict, set) for name in dir(kind)}
USUAL_METHODS |= {"critical", "debug", "error", "exception", "info", "log", "warning"}

Arguments = Sequence[References]
Keywords = dict[str, References]


class UsersCode(NamedTuple):
    """`own` names the installed packages that count as the user's."""

    own: Collection[str]

    def includes(self, module: object) -> bool:
        return package_of(module) in self.own or not (
            is_standard(module) or is_framework(module) or is_installed(str(module))
        )

    def is_from_a_library(self, one: Reference) -> bool:
        library = library_of(one.live) if one.tie is not Tie.HOLDS else ""
        return one == FROM_A_LIBRARY or (library != "" and library not in self.own)

    def is_unsearchable(self, callee: Reference) -> bool:
        """Whether it is a library's, or the user's but without source."""
        if type(live := callee.live) is FunctionType:
            module = str(live.__globals__.get("__name__"))
            is_generated = live.__name__.startswith("__") or module.startswith("namedtuple_")
            if self.includes(module):
                return not is_generated and not syntax_of(live)
        return self.is_from_a_library(callee)


class Guess(NamedTuple):
    result: References
    changed: References = NONE
    # If it may call a function that it is passed, as `map` does: what that function gets.
    callback_argument: References | None = None


def guess_by_name(
    name: str, is_plain_name: bool, owners: References, args: Arguments, keywords: Keywords
) -> Guess:
    """What a function or method that is not the user's does. `owners` is what a method is of."""
    if name in _GETTING:
        return Guess(items_of(owners) | NONE.union(*args[1:]))
    if name in _MEASURING and is_plain_name:
        return Guess(NONE)
    passed = NONE.union(*args, *keywords.values())
    parts = items_of(owners | passed)
    if name in _COPYING:
        return Guess(held(parts.union(*keywords.values())), NONE, parts if keywords else None)
    changed = args[0] if name in _CHANGING_FUNCTIONS and args else NONE
    return Guess(NONE if name == "deepcopy" else vaguely(parts | passed), changed, parts)


def imported(module: str) -> References:
    if module in sys.modules:
        return given(sys.modules[module])
    return NONE if is_standard(module) else frozenset([FROM_A_LIBRARY])
