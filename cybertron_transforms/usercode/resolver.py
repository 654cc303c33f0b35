"""Finds the live object that a name in user code refers to, and whether that will stay so."""

import inspect
import sys
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from cybertron_transforms.usercode.assumptions import Assumption, fingerprint
from cybertron_transforms.usercode.rebinding import Rebindings, assigned_from_outside, rebindings
from cybertron_transforms.usercode.source import notebook_cells, source_file, source_text

_MISSING = object()


class Fixed(NamedTuple):
    """The name will refer to `target` whenever the code runs."""

    target: object
    bound_to: tuple[object, ...] = ()  # A bound method's `self` or `cls`.


class Unfixed(NamedTuple):
    """The name may refer to anything when the code runs."""

    current: object = None  # What a variable holds now, if anything.


Referent = Fixed | Unfixed


def is_standard(module_name: object) -> bool:
    """Whether the module belongs to the standard library."""
    return str(module_name).split(".")[0] in sys.stdlib_module_names and module_name != "__main__"


def is_library_function(function: FunctionType) -> bool:
    return is_standard(function.__globals__.get("__name__"))


class Resolver:
    """Resolves names. One is fixed unless a source file seen so far may assign to it.

    Attributes:
      assumptions: The module globals given as fixed, which each worker must find the same.
      namespaces: The globals of the functions entered, by id.
    """

    def __init__(self, on_retraction: Callable[[], None]) -> None:
        """`on_retraction` is called when a new file casts doubt on an earlier answer: ask again."""
        self.assumptions: dict[Assumption, None] = {}
        self.namespaces: dict[int, dict[str, Any]] = {}
        self._on_retraction = on_retraction
        self._files: dict[str, Rebindings] = {}
        self._outside: dict[str, frozenset[str]] = {}
        self._trusted: set[tuple[str, bool]] = set()

    def enter(self, function: FunctionType) -> None:
        """Searches the function's file for assignments. Call this before resolving its names."""
        module = sys.modules.get(function.__globals__.get("__name__", ""))
        for namespace in (function.__globals__, vars(module) if module else {}):
            self.namespaces[id(namespace)] = namespace
        self._search(source_file(function))
        if "__file__" not in function.__globals__:  # Any cell of a notebook may assign to them.
            for cell in notebook_cells():
                self._search(cell)

    def variable(self, function: FunctionType, name: str) -> Referent:
        """Resolves a global, built-in or closure variable of the function."""
        free = function.__code__.co_freevars
        if name in free and function.__closure__:
            try:
                found = function.__closure__[free.index(name)].cell_contents
            except ValueError:
                return Unfixed()
            return self._variable(name, found)
        inherited = getattr(function, "__builtins__")  # noqa: B009 - Unknown to some type stubs.
        found = function.__globals__.get(name, inherited.get(name, _MISSING))
        return self._global(function.__globals__, name, found)

    def attribute(self, owner: object, name: str) -> Referent:
        """Resolves a module's global, or any other object's method."""
        if not isinstance(owner, ModuleType):
            return self.method(owner, name)
        found = vars(owner).get(name, _MISSING)
        if is_standard(owner.__name__):
            return Fixed(found) if callable(found) or isinstance(found, ModuleType) else Unfixed()
        if owner.__name__.startswith("apache_beam"):
            return self._variable(name, found)
        self._search(vars(owner).get("__file__") or "")
        return self._global(vars(owner), name, found)

    def method(self, owner: object, name: str) -> Referent:
        """Resolves a method of a class or instance. Data attributes are state, so never fixed."""
        cls = owner if isinstance(owner, type) else type(owner)
        if isinstance(inspect.getattr_static(type(owner), "__getattribute__"), FunctionType):
            return Unfixed()
        found = inspect.getattr_static(cls, name, _MISSING)
        if inspect.getattr_static(owner, name, _MISSING) is not found:
            return Unfixed()
        function = found.__func__ if type(found) in (staticmethod, classmethod) else found
        if not isinstance(function, FunctionType) or not self.is_fixed_member(cls, name):
            return Unfixed()
        if type(found) is classmethod:
            return Fixed(function, (cls,))
        return Fixed(function, () if type(found) is staticmethod or owner is cls else (owner,))

    def process_method(self, dofn: object) -> Referent:
        """Resolves `process`. Beam looks it up before `setup`, so the DoFn cannot replace it."""
        found = inspect.getattr_static(dofn, "process")
        is_plain = isinstance(found, FunctionType) and "process" not in vars(dofn)
        if not is_plain or "process" in self._assigned_from_outside(type(dofn).__module__):
            return self.method(dofn, "process")
        self.is_fixed_member(type(dofn), "process")  # To search the files of its other methods.
        return Fixed(found, (dofn,))

    def is_fixed_member(self, cls: type, name: str) -> bool:
        """Whether nothing may replace this attribute, on the class or on an instance."""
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

    def _variable(self, name: str, found: object) -> Referent:
        is_fixed = self._is_fixed(name, is_attribute=False)
        return Fixed(found) if is_fixed and found is not _MISSING else Unfixed(found)

    def _is_fixed(self, name: str, is_attribute: bool) -> bool:
        if any(file.may_rebind(name, is_attribute) for file in self._files.values()):
            return False
        self._trusted.add((name, is_attribute))
        return True

    def _search(self, file: str) -> None:
        if file not in self._files:
            found = self._files[file] = rebindings(source_text(file))
            if any(found.may_rebind(*trusted) for trusted in self._trusted):
                self._on_retraction()

    def _assigned_from_outside(self, module: str) -> frozenset[str]:
        if module not in self._outside:
            self._outside[module] = assigned_from_outside(module)
        return self._outside[module]

    def _global(self, namespace: dict[str, Any], name: str, found: object) -> Referent:
        """Resolves a global, and records an assumption if workers import their own copy of it."""
        referent = self._variable(name, found)
        module = sys.modules.get(namespace.get("__name__", ""))
        if isinstance(referent, Unfixed) or not module or vars(module) is not namespace:
            return referent  # A function pickled by value brings its globals along.
        if name in self._assigned_from_outside(module.__name__):
            return Unfixed(found)
        if module.__name__ != "__main__":
            self.assumptions[Assumption(module.__name__, name, fingerprint(namespace, name))] = None
        return referent
