"""Finds the live object that a name in user code refers to, and records a guard for it."""

import functools
import operator
import re
import sys
from collections.abc import Iterable
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple, cast

from cybertron_transforms.usercode.constants import is_constant
from cybertron_transforms.usercode.escapes import may_change_items
from cybertron_transforms.usercode.guards import (
    GuardRecorder,
    Guards,
    StepObjects,
    may_be_changed,
    may_be_rebound,
)
from cybertron_transforms.usercode.lookups import NOTHING, LinkKind, defined_in, follow
from cybertron_transforms.usercode.name_lists import frozen
from cybertron_transforms.usercode.origins import (
    has_its_name,
    is_class,
    is_framework,
    is_standard,
    name_of,
    package_of,
)
from cybertron_transforms.usercode.reachable_code import ReachableCode

# What an attribute may hold and be followed, besides the user's own objects and lists of constants.
_HELPERS = (FunctionType, MethodType, functools.partial, operator.itemgetter, re.Pattern)


class Fixed(NamedTuple):
    """The name refers to `target` whenever the code runs, or else a guard fails."""

    target: object
    bound_to: tuple[object, ...] = ()  # A bound method's `self` or `cls`.


class Unfixed(NamedTuple):
    """The name may refer to anything when the code runs."""

    current: object = None  # What a variable holds now, if anything.


Referent = Fixed | Unfixed


class Resolver:
    """Resolves names. One is fixed unless code that the steps can reach may assign to it.

    Attributes:
      reach: That code, as far as it is known yet.
      hindrance: Its `writer`, if a name was not fixed because of it.
      namespaces: The globals of the functions entered, by id.
    """

    def __init__(self) -> None:
        self.reach = ReachableCode()
        self.namespaces: dict[int, dict[str, Any]] = {}
        self._steps: dict[str, StepObjects] = {}
        self.start_run()

    def start_run(self) -> None:
        """Forgets the guards, for an analysis that starts again."""
        self._recorder = GuardRecorder()
        self._links: list[tuple[object, LinkKind, str]] = []
        self._called: list[object] = []
        self.hindrance = ""

    def answers_stand(self) -> bool:
        """False if code that was found later casts doubt on an answer of this run."""
        is_rebound = any(may_be_rebound(self.reach, *link) for link in self._links)
        return not is_rebound and not any(may_be_changed(self.reach, one) for one in self._called)

    def guards(self) -> Guards:
        return self._recorder.guards(self._steps, sorted(self.reach.own_packages))

    def number_of(self, target: object) -> int:
        """By which the guards know an object that they lead to."""
        return self._recorder.numbers[id(target)]

    def add_step(self, label: str, step: StepObjects) -> None:
        """Takes in a step that runs while the analysed code does, and so may rebind its names."""
        self._steps[label] = step
        self.reach.add(*step)

    def enter_step(self, label: str, step: StepObjects) -> None:
        """Call this before relying on a step's DoFn or arguments."""
        self.add_step(label, step)
        self._recorder.record(self._recorder.root, LinkKind.STEP, label, step)
        self.part(step, "dofn")

    def add_record_classes(self, classes: Iterable[type]) -> None:
        self.reach.add_instances_of(classes)

    def enter(self, function: object) -> bool:
        """Whether a function or a partial stays as it is. Call this before looking inside it."""
        if type(function) is FunctionType:
            name = str(function.__globals__.get("__name__"))
            module = sys.modules.get(name)
            for namespace in (function.__globals__, vars(module) if module else {}):
                self.namespaces[id(namespace)] = namespace
            if self.reach.is_library(name) and not is_framework(name):
                self.reach = self.reach.widened(package_of(name))
        self.reach.add(function)
        if may_be_changed(self.reach, function):
            return False
        self._called.append(function)
        return True

    def variable(self, function: FunctionType, name: str) -> Referent:
        """Resolves a global, built-in or closure variable of the function."""
        referent = self._resolve(function, LinkKind.VARIABLE, name)
        module = sys.modules.get(function.__globals__.get("__name__", ""))
        is_global = name in function.__globals__ and name not in function.__code__.co_freevars
        if isinstance(referent, Fixed) and is_global and module is not None:
            if vars(module) is function.__globals__:
                self.attribute(module, name)
        return referent

    def attribute(self, owner: object, name: str) -> Referent:
        """Resolves a module's global, or any other object's method or constant."""
        if type(owner) is ModuleType and is_standard(owner.__name__):
            found = vars(owner).get(name)
            if not callable(found) and type(found) is not ModuleType:
                return Unfixed()  # Such as `sys.platform`, which differs between machines.
        elif type(owner) is not ModuleType and is_constant(follow(owner, LinkKind.ATTRIBUTE, name)):
            if not self.reach.covers(cast(type, owner) if is_class(owner) else type(owner)):
                return Unfixed()
        link = LinkKind.HELD if self._holds_helper(owner, name) else LinkKind.ATTRIBUTE
        referent = self._resolve(owner, link, name)
        if type(owner) is ModuleType and isinstance(referent, Fixed):
            if owner.__name__ != "__main__" and sys.modules.get(owner.__name__) is owner:
                # A second path to it, which a process that has not got the steps can check.
                self._recorder.record(self._recorder.root, LinkKind.MODULE, owner.__name__, owner)
        return referent

    def argument(self, step: StepObjects, place: str, parameter: str) -> Referent:
        """Resolves a list of constants that a step passes to a parameter of the user's function."""
        table = follow(step, LinkKind.ARGUMENT, place)
        items = frozen(table)
        if not items or may_change_items(self.reach, table, parameter):
            return Unfixed()
        self._links.append((table, LinkKind.GIVEN_ITEMS, parameter))
        self._recorder.record(step, LinkKind.ARGUMENT, place, table)
        self._recorder.record(table, LinkKind.GIVEN_ITEMS, parameter, items)
        return Fixed(items)

    def process_method(self, dofn: object) -> Referent:
        return self._resolve(dofn, LinkKind.PROCESS, "process")

    def part(self, owner: object, name: str) -> Any:
        """What a bound method or a partial holds."""
        found = getattr(owner, name)
        self._recorder.record(owner, LinkKind.PART, name, found)
        return found

    def guard_callee(self, dofn: object) -> None:
        """Call this before relying on the user's function in a Map or the like."""
        self._recorder.record(dofn, LinkKind.CALLEE, "of a step", follow(dofn, LinkKind.CALLEE, ""))

    def record_member(self, cls: type, name: str, is_property: bool) -> FunctionType | None:
        """The function of a method or a property of a record's class."""
        if not has_its_name(cls):
            return None
        if not is_property and type(defined_in(cls, name)) is not FunctionType:
            return None
        referent = self._resolve(cls, LinkKind.GETTER if is_property else LinkKind.ATTRIBUTE, name)
        if isinstance(referent, Unfixed) or type(referent.target) is not FunctionType:
            return None
        self._recorder.record(self._recorder.root, LinkKind.CLASS, name_of(cls), cls)
        return referent.target

    def _holds_helper(self, owner: object, name: str) -> bool:
        if type(owner) is ModuleType or name.startswith("__"):
            return False
        if follow(owner, LinkKind.ATTRIBUTE, name) is not NOTHING:
            return False
        found = follow(owner, LinkKind.HELD, name)
        if found is NOTHING or not self.reach.covers(
            cast(type, owner) if is_class(owner) else type(owner)
        ):
            return False
        return type(found) in _HELPERS or bool(frozen(found)) or self.reach.covers(type(found))

    def _resolve(self, owner: object, link: LinkKind, name: str) -> Referent:
        found = follow(owner, link, name)
        if found is NOTHING:
            return Unfixed()
        if may_be_rebound(self.reach, owner, link, name):
            self.hindrance = self.reach.writer
            return Unfixed(found)
        items = frozen(found)
        if items and may_change_items(self.reach, found):
            return Unfixed(found)
        self.reach.add(found)
        self._links.append((owner, link, name))
        self._recorder.record(owner, link, name, found)
        if items:  # Its code only reads it, and so cannot tell it from a tuple or a frozenset.
            self._links.append((found, LinkKind.ITEMS, name))
            self._recorder.record(found, LinkKind.ITEMS, name, items)
            return Fixed(items)
        if type(found) is MethodType:
            return Fixed(self.part(found, "__func__"), (self.part(found, "__self__"),))
        return Fixed(found)
