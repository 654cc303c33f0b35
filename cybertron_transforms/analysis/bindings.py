"""Decides which globals, closure cells and methods will be the same when the consumer runs."""

from __future__ import annotations

import builtins
import inspect
import sys
from types import FunctionType, ModuleType
from typing import Any

from cybertron_transforms.analysis.tracker import RefusalError, Tracker
from cybertron_transforms.analysis.values import UNKNOWN, Partial, Value, const, is_constant, live
from cybertron_transforms.usercode.assumptions import Assumption, fingerprint
from cybertron_transforms.usercode.rebinding import Rebindings, assigned_from_outside, rebindings
from cybertron_transforms.usercode.source import (
    nested_code,
    notebook_cells,
    source_file,
    source_text,
)

_FRAME_READERS = (builtins.locals, builtins.eval, builtins.exec, builtins.breakpoint)
_FRAME_NAMES = frozenset({"f_locals", "getargvalues", "capture_locals"})
_MISSING = object()


def is_standard(module_name: object) -> bool:
    return str(module_name).split(".")[0] in sys.stdlib_module_names and module_name != "__main__"


def is_library_function(function: FunctionType) -> bool:
    """Whether it is the standard library's, which is never worth following."""
    return is_standard(function.__globals__.get("__name__"))


def lifted(target: object) -> Value:
    if is_constant(target):
        return const(target)
    if any(target is reader for reader in _FRAME_READERS):
        raise RefusalError("it can read any local variable")
    return live(target)


def check_leaves_frames_alone(function: FunctionType, depth: int = 2) -> None:
    """A function can reach a record that it was never given through its caller's frame."""
    if is_library_function(function):
        return
    for code in nested_code(function.__code__):
        if _FRAME_NAMES.intersection(code.co_names) or _FRAME_NAMES.intersection(
            name for item in code.co_consts if type(item) is tuple for name in item
        ):
            raise RefusalError(f"{function.__name__} can read any local variable")
        for name in code.co_names if depth else ():
            if isinstance(callee := function.__globals__.get(name), FunctionType):
                check_leaves_frames_alone(callee, depth - 1)


class Bindings:
    """Resolves names in live objects, and notes what the workers must find the same."""

    def __init__(self, tracker: Tracker) -> None:
        self.assumptions: dict[Assumption, None] = {}
        self.namespaces: dict[int, dict[str, Any]] = {}
        self._tracker = tracker
        self._files: dict[str, Rebindings] = {}
        self._outside: dict[str, frozenset[str]] = {}
        self._trusted: set[tuple[str, bool]] = set()

    def enter(self, function: FunctionType) -> None:
        module = sys.modules.get(function.__globals__.get("__name__", ""))
        for namespace in (function.__globals__, vars(module) if module else {}):
            self.namespaces[id(namespace)] = namespace
        self._search(source_file(function))
        if "__file__" not in function.__globals__:  # Any cell of a notebook may assign to them.
            for cell in notebook_cells():
                self._search(cell)

    def variable(self, function: FunctionType, name: str) -> Value:
        """A global, built-in or closure variable of the function."""
        free = function.__code__.co_freevars
        if name in free and function.__closure__:
            try:
                found = function.__closure__[free.index(name)].cell_contents
            except ValueError:
                return UNKNOWN
            return self._trusting(name, found)
        inherited = getattr(function, "__builtins__")  # noqa: B009 - Unknown to some type stubs.
        found = function.__globals__.get(name, inherited.get(name, _MISSING))
        return self._global(function.__globals__, name, found)

    def attribute(self, owner: object, name: str) -> Value:
        if not isinstance(owner, ModuleType):
            return self.method(owner, name)
        found = vars(owner).get(name, _MISSING)
        if is_standard(owner.__name__):
            return lifted(found) if callable(found) or isinstance(found, ModuleType) else UNKNOWN
        if owner.__name__.startswith("apache_beam"):
            return self._trusting(name, found)
        self._search(vars(owner).get("__file__") or "")
        return self._global(vars(owner), name, found)

    def method(self, owner: object, name: str) -> Value:
        """A method of a class or instance. Its data attributes are state, and so unknown."""
        is_class = isinstance(owner, type)
        cls = owner if isinstance(owner, type) else type(owner)
        if isinstance(inspect.getattr_static(type(owner), "__getattribute__"), FunctionType):
            return UNKNOWN
        found = inspect.getattr_static(cls, name, _MISSING)
        if inspect.getattr_static(owner, name, _MISSING) is not found:
            return UNKNOWN
        function = found.__func__ if type(found) in (staticmethod, classmethod) else found
        if not isinstance(function, FunctionType) or not self.is_fixed_member(cls, name):
            return UNKNOWN
        if type(found) is classmethod:
            return Partial(live(function), (live(cls),))
        if type(found) is staticmethod or is_class:
            return live(function)
        return Partial(live(function), (live(owner),))

    def process_method(self, dofn: object) -> Value:
        """Beam looks it up before `setup`, so what the DoFn assigns later does not matter."""
        found = inspect.getattr_static(dofn, "process")
        is_plain = isinstance(found, FunctionType) and "process" not in vars(dofn)
        if not is_plain or "process" in self._assigned_from_outside(type(dofn).__module__):
            return self.method(dofn, "process")
        self.is_fixed_member(type(dofn), "process")  # Its other methods may rebind other names.
        return Partial(live(found), (live(dofn),))

    def is_fixed_member(self, cls: type, name: str) -> bool:
        for base in cls.__mro__:
            if is_standard(base.__module__) or base.__module__.startswith("apache_beam"):
                continue
            if name in self._assigned_from_outside(base.__module__):
                return False
            for member in vars(base).values():
                if isinstance(member, FunctionType) and not is_library_function(member):
                    file = source_file(member)
                    self._search(file)
                    if name in member.__code__.co_names and not source_text(file):
                        return False
        return self._is_fixed(name, is_attribute=True)

    def _trusting(self, name: str, found: object) -> Value:
        value = UNKNOWN if found is _MISSING else lifted(found)
        return value if self._is_fixed(name, is_attribute=False) else UNKNOWN

    def _is_fixed(self, name: str, is_attribute: bool) -> bool:
        if any(file.may_rebind(name, is_attribute) for file in self._files.values()):
            return False
        self._trusted.add((name, is_attribute))
        return True

    def _search(self, file: str) -> None:
        if file not in self._files:
            found = self._files[file] = rebindings(source_text(file))
            if any(found.may_rebind(*trusted) for trusted in self._trusted):
                self._tracker.settled = False

    def _assigned_from_outside(self, module: str) -> frozenset[str]:
        if module not in self._outside:
            self._outside[module] = assigned_from_outside(module)
        return self._outside[module]

    def _global(self, namespace: dict[str, Any], name: str, found: object) -> Value:
        """A function pickled by value brings its globals along; others find the worker's."""
        value = self._trusting(name, found)
        module = sys.modules.get(namespace.get("__name__", ""))
        if value == UNKNOWN or not module or vars(module) is not namespace:
            return value
        if name in self._assigned_from_outside(module.__name__):
            return UNKNOWN
        if module.__name__ != "__main__":
            assumption = Assumption(module.__name__, name, fingerprint(namespace, name))
            self.assumptions[assumption] = None
        return value
