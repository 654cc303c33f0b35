"""The bindings that an analysis relied on, in a form that a worker checks on its own objects."""

import functools
import hashlib
import operator
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from cybertron_transforms.usercode.constants import is_constant, spelled
from cybertron_transforms.usercode.escapes import may_change_items, may_lend
from cybertron_transforms.usercode.lookups import LinkKind, follow, is_builtin
from cybertron_transforms.usercode.origins import is_class, is_standard_function, name_of
from cybertron_transforms.usercode.reachable_code import ReachableCode

_ANY_OBJECT = "an object"  # Nothing was assumed of it but what its own guards say.


class StepObjects(NamedTuple):
    """What one step runs."""

    dofn: Any
    args: Sequence[Any]
    kwargs: Mapping[str, Any]


class Guard(NamedTuple):
    """That following a link from one object leads to another, which is given by its number."""

    link: LinkKind
    name: str
    target: int


@dataclass(frozen=True)
class Guards:
    """A graph of what the analysis saw. Object 0 is the table of steps, where all paths start.

    Attributes:
      descriptions: What each object was.
      links: The guards that lead on from each object.
      labels: The steps that run with the analysed code, whether or not records reach them.
      own_packages: The installed packages whose functions were analysed.
    """

    descriptions: tuple[str, ...] = (_ANY_OBJECT,)
    links: tuple[tuple[Guard, ...], ...] = ((),)
    labels: tuple[str, ...] = ()
    own_packages: tuple[str, ...] = ()

    def failure(
        self, steps: Mapping[str, StepObjects], reach: ReachableCode | None = None
    ) -> str | None:
        """Says which guard fails on these steps. With none given, only modules are checked.

        With `reach`, a guard also fails if that code may rebind its name.
        """
        try:
            return self._failure(steps, reach)
        except Exception as error:  # Some objects raise when they are merely looked at.
            return f"the guards could not be checked ({type(error).__name__})"

    def objects(self, steps: Mapping[str, StepObjects], number: int) -> list[Any]:
        """What the guards lead to, where the analysis saw the object of this number."""
        found = (one for _, guard, one in self._followed(steps) if guard.target == number)
        return list({id(one): one for one in found}.values())

    def _failure(self, steps: Mapping[str, StepObjects], reach: ReachableCode | None) -> str | None:
        for owner, guard, found in self._followed(steps):
            expected = self.descriptions[guard.target]
            if expected != _ANY_OBJECT and described(found) != expected:
                return f"{_in_words(owner, guard)} is not what the analysis saw"
            if reach and (
                may_be_rebound(reach, owner, guard.link, guard.name)
                or (self.links[guard.target] and may_be_changed(reach, found))
            ):
                return f"{_in_words(owner, guard)} may have been changed for a while"
        return None

    def _followed(self, steps: Mapping[str, StepObjects]) -> Iterator[tuple[Any, Guard, Any]]:
        roots = (guard for guard in self.links[0] if steps or guard.link is not LinkKind.STEP)
        pending: list[tuple[Any, Guard]] = [(steps, guard) for guard in roots]
        seen: dict[tuple[int, int], object] = {}
        while pending:
            owner, guard = pending.pop()
            found = follow(owner, guard.link, guard.name)
            yield owner, guard, found
            if (guard.target, id(found)) not in seen:
                seen[guard.target, id(found)] = found
                pending += [(found, onward) for onward in self.links[guard.target]]


class GuardRecorder:
    """Collects guards in the driver."""

    def __init__(self) -> None:
        self.root = object()
        self._objects: list[object] = [self.root]
        self.numbers = {id(self.root): 0}
        self._links: list[dict[Guard, None]] = [{}]

    def record(self, owner: object, link: LinkKind, name: str, found: object) -> None:
        guard = Guard(link, name, self._number(found))
        self._links[self._number(owner)][guard] = None

    def guards(self, labels: Iterable[str], own_packages: Iterable[str]) -> Guards:
        descriptions = tuple(map(described, self._objects))
        return Guards(descriptions, tuple(map(tuple, self._links)), (*labels,), (*own_packages,))

    def _number(self, found: object) -> int:
        if id(found) not in self.numbers:
            self.numbers[id(found)] = len(self._objects)
            self._objects.append(found)
            self._links.append({})
        return self.numbers[id(found)]


def may_be_rebound(reach: ReachableCode, owner: Any, link: LinkKind, name: str) -> bool:
    if link is LinkKind.VARIABLE:
        if is_builtin(owner, name):
            return reach.may_rebind_variable(name, is_builtin=True)
        module = sys.modules.get(owner.__globals__.get("__name__"))
        return reach.may_rebind_variable(name) or may_lend(reach, module)
    if link is LinkKind.ITEMS:
        return may_change_items(reach, owner)
    if link is LinkKind.GIVEN_ITEMS:
        return may_change_items(reach, owner, parameter=name)
    if link not in (LinkKind.ATTRIBUTE, LinkKind.HELD, LinkKind.GETTER):
        return False
    is_global = type(owner) is ModuleType
    may_rebind = reach.may_rebind_variable if is_global else reach.may_rebind_attribute
    return may_rebind(name) or may_lend(reach, owner)


def may_be_changed(reach: ReachableCode, found: object) -> bool:
    """Whether a function or a partial may come to do something else, while it stays bound."""
    if type(found) is functools.partial:
        return reach.may_change_partials()
    return type(found) is FunctionType and reach.may_change_functions()


def described(value: Any) -> str:
    """All that the analysis may conclude from an object without following a link."""
    kind = type(value)
    if is_constant(value):
        return spelled(value)
    if kind is FunctionType and is_standard_function(value):
        return f"{value.__globals__['__name__']}.{value.__code__.co_qualname}"
    if kind is FunctionType:
        defaults = _arguments(value.__defaults__ or (), value.__kwdefaults__ or {})
        return f"function {_digest(value.__code__)} {defaults}"
    if kind is functools.partial or kind is StepObjects:
        keywords = value.kwargs if kind is StepObjects else value.keywords
        return f"{kind.__name__} {_arguments(value.args, keywords)}"
    if kind is operator.itemgetter or kind is operator.attrgetter:
        return f"{kind.__name__} {_arguments(value.__reduce__()[1], {})}"
    if kind is re.Pattern:
        return f"pattern {value.pattern!r} {value.flags}"
    if kind is BuiltinFunctionType:
        return f"built-in {value.__module__}.{value.__qualname__}"
    if is_class(value):
        return f"class {name_of(value)} of {name_of(kind)}"
    return kind.__name__ if kind is MethodType or kind is ModuleType else _ANY_OBJECT


def _arguments(args: Iterable[object], keywords: Mapping[str, object]) -> str:
    given = [*enumerate(args), *keywords.items()]
    return str([(key, spelled(value) if is_constant(value) else None) for key, value in given])


@functools.lru_cache(maxsize=1024)
def _digest(code: CodeType) -> str:
    """Covers what the code does, nested code included, but not where its source is."""
    counts = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags)
    names = (code.co_names, code.co_varnames, code.co_cellvars, code.co_freevars)
    constants = [_digest(one) if type(one) is CodeType else spelled(one) for one in code.co_consts]
    text = ascii((code.co_code, code.co_exceptiontable, counts, names, constants))
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()


def _in_words(owner: Any, guard: Guard) -> str:
    if guard.link is LinkKind.VARIABLE:
        return f"`{guard.name}` in {getattr(owner, '__qualname__', 'a function')}"
    if guard.link in (LinkKind.ITEMS, LinkKind.GIVEN_ITEMS):
        return f"what `{guard.name}` holds"
    if guard.link in (LinkKind.ATTRIBUTE, LinkKind.HELD, LinkKind.PROCESS, LinkKind.GETTER):
        named = owner if is_class(owner) or type(owner) is ModuleType else type(owner)
        return f"`{named.__name__}.{guard.name}`"
    if guard.link in (LinkKind.PART, LinkKind.CALLEE):
        return f"the function `{getattr(owner, '__name__', guard.name)}`"
    return f"the {guard.link} `{guard.name}`"
