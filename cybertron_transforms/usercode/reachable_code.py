"""Walks all the code that some live objects can reach, to learn which names it may rebind.

A guard sees only the changes that last. One that is undone before the next check must be made by
code that runs meanwhile, so the analysis trusts no name that such code can assign to. The user's
code is walked to the end. A library is not, so it is taken to change whatever it may be given.
"""

import argparse
import builtins
import gc
import inspect
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from functools import WRAPPER_ASSIGNMENTS, partial, reduce
from itertools import chain, islice
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, cast

from apache_beam import CombineFn, DoFn

from cybertron_transforms.usercode.bytecode import CodeFacts, facts_of
from cybertron_transforms.usercode.origins import (
    is_class,
    is_framework,
    is_installed,
    is_standard,
    is_standard_function,
    package_of,
)

MAX_LIBRARY_DEPTH = 3  # How many calls deep the walk goes into an installed package.
# Beyond these, data is only skimmed for the code in it.
MAX_DATA_OBJECTS = 5000
MAX_ITEMS = 500
_LONGEST_NAME = 400

_SETTERS = frozenset({"setattr", "delattr", "__setattr__", "__delattr__"})
_WRITERS = _SETTERS | {"globals", "__globals__", "f_globals", "cell_contents", "reload"}
_WRITING_BUILTINS = (setattr, delattr, globals, exec, eval)
_OPENERS = frozenset({"vars", "__dict__"})  # They give out a namespace, mostly to be read.
_GETTERS = frozenset({"getattr", "attrgetter", "methodcaller", "getmembers"})
_IMPORTERS = frozenset({"import_module", "__import__"})
_FUNCTION_PARTS = frozenset({"__code__", "__defaults__", "__kwdefaults__"})
_FRAME_READERS = frozenset({"f_locals", "getargvalues", "capture_locals"})
_ENTRIES = frozenset({"__init__", "__call__", "__enter__", "__exit__"})
# These have run by the time that an instance exists.
_MAKERS = frozenset({"__init__", "__post_init__", "__getstate__", "__setstate__", "__reduce__"})
_SCALARS = frozenset({bytes, int, float, bool, type(None)})
_COLLECTIONS = frozenset({list, tuple, set, frozenset, deque})
_TABLES: tuple[Any, ...] = (dict, *_COLLECTIONS)
_WITHOUT_USER_CODE = frozenset({*DoFn.__mro__, *CombineFn.__mro__})
_NAMESPACES = frozenset({SimpleNamespace, *argparse.Namespace.__mro__})


class ReachableCode:
    """What the code that is reachable from the roots may do.

    Attributes:
      writer: A function that assigns to names which it computes, if there is one.
      frame_reader: A function that may read its callers' variables, if there is one.
      facts: What the bytecode does, all taken together.
      computes_names: Whether it may load a name that it does not spell.
      uses_library: Whether it runs an installed package other than Beam.
      users_code: The user's part of it, with each function's globals.
      roots, skimmed: By id, where the walk started, and the data that it only skimmed.
      lent: By id, the user's modules and classes that may be handed on.
      escapes: The answers that `escapes.py` has given since the walk last started.
    """

    def __init__(self, own_packages: Iterable[str] = ()) -> None:
        """`own_packages` are walked to the end, like the user's own files, even if installed."""
        self.own_packages = set(own_packages)
        self.writer = self.frame_reader = ""
        self.roots: dict[int, object] = {}
        self._record_classes: set[type] = set()
        self.facts = CodeFacts()
        self._opener = self._query = ""
        self._sets_by_name = self.computes_names = self._has_at_sign = False
        self._unopened: list[Mapping[str, Any]] = []  # The user's modules, as far as not named.
        self._seen: dict[tuple[int, int], object] = {}
        self._code: list[tuple[Any, int]] = []
        self._data: deque[tuple[Any, int]] = deque()
        self._budget = MAX_DATA_OBJECTS
        self._mentioned: set[str] = set()
        self._namespaces: dict[object, Mapping[str, Any]] = {}
        self._classes: dict[tuple[int, int, bool, bool], type] = {}
        self._skims = True
        self.skimmed: dict[int, object] = {}
        self.uses_library = False
        self.users_code: dict[tuple[CodeType, int], Mapping[str, Any]] = {}
        self.escapes: dict[tuple[object, ...], bool] = {}
        self.lent: dict[int, object] = {}

    def add(self, *roots: object) -> None:
        self.roots |= {id(root): root for root in roots}
        self._visit(roots, 0, is_held=False)
        self._walk()

    def add_instances_of(self, classes: Iterable[type]) -> None:
        for cls in classes:
            self._record_classes.add(cls)
            self._class(cls, 0, is_called=False)
        self._walk()

    def add_unpickled(self, arrival: tuple[str, str] | CodeType) -> None:
        """Adds what a pickle named by its module and name, or the code of a function in it."""
        if isinstance(arrival, CodeType):
            self._own_code(arrival, {})
            self._visit_users_modules()  # Any of them may be among its globals.
        elif not is_framework(arrival[0]):
            module, name = arrival
            find = partial(inspect.getattr_static, default=None)
            found = reduce(find, name.split("."), sys.modules.get(module))
            if is_class(found):
                self._class(cast(type, found), 0, is_called=False, only_named=True)
            else:
                self._visit([found], 0)
        self._walk()

    def start_again(self) -> None:
        """Keeps what was learnt, and lets the user's objects be walked again, or freed.

        Large tables are not skimmed again: code that is put there later has been seen elsewhere.
        """
        self.escapes = {}
        self._unopened = list({id(one): one for one in self._unopened}.values())
        seen = self._seen.items()
        self._seen = {key: one for key, one in seen if key[1] and type(one) is FunctionType}
        classes = self._classes.items()
        self._classes = {key: cls for key, cls in classes if self.is_library(cls.__module__)}
        self.roots, self.skimmed, self._skims, self._budget = {}, {}, False, MAX_DATA_OBJECTS

    def add_running_threads(self) -> None:
        """Adds the user's code that threads are running, whoever started them."""
        for thread in threading.enumerate():
            parts = filter(callable, [type(thread), *vars(thread).values()])
            self.add(
                *(p for p in parts if not self.is_library(getattr(p, "__module__", "builtins")))
            )

    def widened(self, package: str) -> "ReachableCode":
        """The same walk, with one more package taken for the user's own."""
        wider = ReachableCode([*self.own_packages, package])
        wider.add(*self.roots.values())
        wider.add_instances_of(self._record_classes)
        return wider

    def walked(self) -> list[object]:
        """The objects and classes that the walk has met."""
        return [*self._seen.values(), *self._classes.values()]

    def progress(self) -> tuple[int, ...]:
        """Counts that change whenever the walk gets further."""
        return len(self._seen), len(self._classes), len(self.users_code), len(self.facts.strings)

    def is_library(self, module: object) -> bool:
        """Whether the walk goes only a little way into this module's code."""
        if is_framework(module) or is_standard(module):
            return True
        return package_of(module) not in self.own_packages and is_installed(str(module))

    def covers(self, cls: type) -> bool:
        """Whether the walk sees all the methods that could change an instance's attributes."""
        bases = set(cls.__mro__) - _WITHOUT_USER_CODE - _NAMESPACES
        return not any(self.is_library(base.__module__) for base in bases)

    def may_rebind_variable(self, name: str, is_builtin: bool = False) -> bool:
        """For a global or a cell. Only code that spells a built-in's name can shadow it."""
        is_computed = bool(self.writer) and not is_builtin
        return is_computed or name in self.facts.variables or self._is_assigned(name)

    def may_rebind_attribute(self, name: str) -> bool:
        names = (name, "__class__", "__bases__", "__dict__", "__getattribute__")
        own = self.facts.own_attributes
        return bool(self.writer) or any(one in own or self._is_assigned(one) for one in names)

    def mentions_any(self, names: Iterable[str]) -> bool:
        """Whether the user's code has one of these names."""
        return not self.facts.names.isdisjoint(names)

    def may_change_functions(self) -> bool:
        """Whether a function's code or defaults may be replaced."""
        return "__kwdefaults__" in self.facts.names or any(map(self._is_assigned, _FUNCTION_PARTS))

    def may_change_partials(self) -> bool:
        return "keywords" in self.facts.names or "__setstate__" in self.facts.names

    def _is_assigned(self, name: str) -> bool:
        by_name = self._sets_by_name or bool(self.writer or self._opener)
        return name in self.facts.attributes or (by_name and name in self.facts.strings)

    def _visit(self, values: Iterable[object], depth: int, is_held: bool = True) -> None:
        """Queues objects.

        `depth` counts the steps that were taken inside libraries. `is_held` is false if the code
        that names them only calls them or uses their attributes.
        """
        for value in values:
            kind = type(value)
            if is_held and (kind is ModuleType or issubclass(kind, type)):
                self._lend(value)
            if kind is str:
                if not depth:
                    self._string(value)  # type: ignore[arg-type]
            elif kind not in _SCALARS and (id(value), depth) not in self._seen:
                self._seen[id(value), depth] = value
                is_code = callable(value) or issubclass(kind, ModuleType)
                (self._code if is_code else self._data).append((value, depth))

    def _lend(self, owner: Any) -> None:
        name = owner.__module__ if is_class(owner) else vars(owner).get("__name__")
        if not self.is_library(name):
            self.lent[id(owner)] = owner

    def _walk(self) -> None:
        while self._code or self._data:
            value, depth = self._code.pop() if self._code else self._data.popleft()
            if type(value) is FunctionType:
                self._function(value, depth)
            elif is_class(value):
                self._class(value, depth, is_called=True)
            elif issubclass(type(value), ModuleType):
                if not depth:  # Reads `__dict__` directly, so that a lazy module stays unloaded.
                    namespace = object.__getattribute__(value, "__dict__")
                    self._open(namespace)
                    if not self._meets_library(namespace.get("__name__")):
                        self._unopened.append(namespace)
            elif self._budget > 0 or callable(value):
                self._object(value, depth)
            else:
                self._skim([value], depth)
            while self.computes_names and self._unopened:
                members = list(self._unopened.pop().items())
                self._visit((m for name, m in members if not name.startswith("__")), 0)
        if self._opener and self.facts.changes_dicts:
            self.writer = self.writer or self._opener
        if self._has_at_sign:  # In `DataFrame.query` and `eval`, "@name" is a local variable.
            self.frame_reader = self.frame_reader or self._query

    def _meets_library(self, module: object) -> bool:
        """Like `is_library`, for code that may run."""
        is_library = self.is_library(module)
        self.uses_library |= is_library and not is_framework(module) and not is_standard(module)
        return is_library

    def _visit_users_modules(self) -> None:
        modules = list(sys.modules.items())
        self._visit((module for name, module in modules if self._is_users_file(name, module)), 0)

    def _is_users_file(self, name: str, module: object) -> bool:
        is_module = issubclass(type(module), ModuleType) and not self.is_library(name)
        return is_module and "__file__" in object.__getattribute__(module, "__dict__")

    def _function(self, function: FunctionType, depth: int) -> None:
        code, namespace = function.__code__, function.__globals__
        module = namespace.get("__name__")
        if not self._meets_library(module):
            self._own_code(code, namespace)
            depth = 0
        elif depth < MAX_LIBRARY_DEPTH:
            depth += 1
            self._library_code(code, module)
            if depth == 1 and not is_framework(module) and _finds_by_name(facts_of(code)):
                self.computes_names = True
                self._visit_users_modules()
            # Beam and the standard library rebind nothing of the user's unless asked to directly.
            if not is_framework(module) and (depth == 1 or not is_standard(module)):
                named = (namespace.get(name) for name in facts_of(code).loaded)
                self._visit(filter(callable, named), depth)
        else:
            return
        cells = (part for cell in function.__closure__ or () for part in gc.get_referents(cell))
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        self._visit(chain(cells, defaults, vars(function).values()), max(depth - 1, 0))

    def _own_code(self, code: CodeType, namespace: Mapping[str, Any]) -> None:
        facts, total, name = facts_of(code), self.facts, code.co_qualname
        self.users_code[code, id(namespace) if namespace else 0] = namespace
        self._note_stores(facts, code)
        total.names |= facts.names
        total.passed |= facts.passed
        total.changes_dicts |= facts.changes_dicts
        if facts.names & _WRITERS:
            self.writer = self.writer or name
        if facts.names & _OPENERS:
            self._opener = name
        if facts.names & {"query", "eval"}:
            self._query = name
        if _FRAME_READERS & (facts.names | facts.strings):
            self.frame_reader = name
        if "__init__" in facts.names and code.co_name != "__init__":
            total.own_attributes.add("__dict__")  # An object may be set up all over again.
        loaded = (namespace.get(one, vars(builtins).get(one)) for one in facts.loaded)
        self._visit(loaded, 0, is_held=False)
        self._visit(map(namespace.get, facts.passed), 0)
        self._visit(facts.strings, 0)
        package = namespace.get("__package__") or ""
        for imported in facts.imports:
            spellings = (imported, package_of(imported), f"{package}.{imported}".rstrip("."))
            self._visit(map(sys.modules.get, spellings), 0)
        if facts.names & _IMPORTERS or {"sys", "modules"} <= facts.names:
            self._visit_users_modules()
        self.computes_names |= bool(facts.names & (_GETTERS | _OPENERS))
        self._mention(facts.names)

    def _library_code(self, code: CodeType, module: object) -> None:
        facts = facts_of(code)
        self._note_stores(facts, code, is_library=True)
        self._sets_by_name |= bool(facts.names & (_WRITERS | _OPENERS))
        is_context = code.co_name in ("__enter__", "__exit__")
        if facts.names & _SETTERS and (is_context or code.co_flags & inspect.CO_GENERATOR):
            self.writer = self.writer or f"{module}.{code.co_qualname}"  # As `mock.patch` does.
        if "f_locals" in facts.names and not is_standard(module):
            self.frame_reader = f"{module}.{code.co_qualname}"

    def _note_stores(self, facts: CodeFacts, code: CodeType, is_library: bool = False) -> None:
        self.facts.variables |= facts.variables
        # Libraries assign to special names only to dress up objects of their own.
        special = {name for name in facts.names if is_library and name.startswith("__")}
        self.facts.attributes |= facts.attributes - special
        if code.co_name not in _MAKERS:  # There, `self` is a new object.
            self.facts.own_attributes |= facts.own_attributes - special

    def _class(self, cls: type, depth: int, is_called: bool, only_named: bool = False) -> None:
        """With `only_named`, takes a method only if the user's code names it, or Python may."""
        for base in cls.__mro__:
            key = (id(base), depth, is_called, only_named)
            if base in _WITHOUT_USER_CODE or base.__module__ == "builtins" or key in self._classes:
                continue
            self._classes[key] = base
            members = {n: m for n, m in vars(base).items() if is_called or n not in _MAKERS}
            if not self._meets_library(base.__module__):
                members = {n: m for n, m in members.items() if not _is_generated(n, m)}
                if only_named and self.covers(cls):
                    self._open(members, key)
                    self._unopened.append(members)
                    members = {n: m for n, m in members.items() if n.startswith("__")}
                self._visit(members.values(), 0)
            elif issubclass(base, DoFn | CombineFn):
                self._visit(filter(callable, members.values()), MAX_LIBRARY_DEPTH - 1)
            else:
                self._visit((members[name] for name in members.keys() & _ENTRIES), depth)
                if not depth:
                    self._open({n: m for n, m in members.items() if not n.startswith("__")}, key)

    def _object(self, value: Any, depth: int) -> None:
        kind = type(value)
        parts: Iterable[object]
        if any(value is writer for writer in _WRITING_BUILTINS):
            if not depth:
                self.writer = self.writer or value.__name__
            return
        if value is sys.modules:  # `_own_code` takes the user's modules from it.
            return
        if issubclass(kind, _TABLES) and _size_of(value) > MAX_ITEMS and not _is_globals(value):
            self._skim([value], depth)
        if kind is dict:
            if _is_globals(value):
                if not self.is_library(value.get("__name__")):
                    self._opener = str(value.get("__name__"))
                return
            parts = chain.from_iterable(list(islice(value.items(), MAX_ITEMS)))
        elif kind is type(len) and type(value.__self__) is ModuleType:
            return
        elif kind in _COLLECTIONS:
            parts = list(islice(value, MAX_ITEMS))
        else:
            self._class(kind, depth, is_called=False)
            parts = _parts_of(value)
            # Goes on inside a library's object only to find the user's code that it holds.
            if kind is not MethodType and not issubclass(kind, DoFn | dict | list | tuple):
                depth += self.is_library(kind.__module__) and not callable(value)
        if depth <= MAX_LIBRARY_DEPTH:
            parts = list(parts)
            self._budget -= 1 + len(parts) // 8
            self._visit(parts, depth)

    def _skim(self, level: list[Any], depth: int) -> None:
        """Finds the code in much data, a level at a time. It leaves out the strings."""
        while level and self._skims and depth <= MAX_LIBRARY_DEPTH:
            by_kind: dict[type, list[Any]] = defaultdict(list)
            for value in filter(gc.is_tracked, level):  # The others can hold no code.
                if id(value) not in self.skimmed:
                    self.skimmed[id(value)] = value
                    by_kind[type(value)].append(value)
            level = []
            for kind, values in by_kind.items():
                if callable(values[0]) or issubclass(kind, ModuleType):
                    self._visit(values, depth)
                    continue
                if kind is dict:
                    values[:] = (one for one in values if not _is_globals(one))
                self.skimmed[id(kind)] = kind  # Each instance refers to it.
                self._class(kind, depth, is_called=False)
                if self.is_library(kind.__module__) and not issubclass(kind, _TABLES):
                    self._skim(gc.get_referents(*values), depth + 1)
                else:
                    level += gc.get_referents(*values)

    def _string(self, text: str) -> None:
        """Notes a string as the name that it may be, as in `patch("settings.LIMIT")`."""
        self._has_at_sign |= "@" in text
        if len(text) >= _LONGEST_NAME:
            return
        path, _, name = text.replace(":", ".").rpartition(".")
        if name.isidentifier():
            self.facts.strings.add(name)
            self._mention({name})
            while path:
                if path in sys.modules and self._is_users_file(path, sys.modules[path]):
                    self._visit([sys.modules[path]], 0)
                path = path.rpartition(".")[0]

    def _mention(self, names: set[str]) -> None:
        if new := names - self._mentioned:
            self._mentioned |= new
            for namespace in self._namespaces.values():
                self._visit([namespace[name] for name in new if name in namespace], 0)

    def _open(self, namespace: Mapping[str, Any], key: object = None) -> None:
        """Takes from a module or a library's class only what the user's code names."""
        self._namespaces[key or id(namespace)] = namespace
        self._visit([namespace[name] for name in self._mentioned if name in namespace], 0)


def _finds_by_name(facts: CodeFacts) -> bool:
    """Whether the code may turn a text into any module's member, as `pkgutil.resolve_name` does."""
    return "getattr" in facts.names and bool(facts.names & {*_IMPORTERS, "safeimport"})


def _size_of(table: Any) -> int:
    """Its length, found without running a subclass's code."""
    return int(next(kind.__len__(table) for kind in _TABLES if issubclass(type(table), kind)))


def _is_globals(table: object) -> bool:
    return table is sys.modules or (type(table) is dict and "__builtins__" in table)


def _parts_of(value: object) -> list[object]:
    """What an object holds, found without running its code. Its attributes' names are left out."""
    try:
        attributes = object.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        attributes = None
    held = gc.get_referents(value)[: 2 * MAX_ITEMS + 2]
    parts = [part for part in held if part is not attributes and part is not type(value)]
    named = list(attributes.items()) if type(attributes) is dict else []
    return parts + [part for name, part in named if name not in WRAPPER_ASSIGNMENTS]


def _is_generated(name: str, member: object) -> bool:
    """Whether Python made this member of a class: it assigns to nothing but a new instance."""
    if type(member) is FunctionType:
        is_made = member.__code__.co_filename == "<string>" or is_standard_function(member)
        return name.startswith("__annotate") or (name.startswith("__") and is_made)
    return name.startswith("__") and not callable(member)
