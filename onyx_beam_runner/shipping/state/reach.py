"""Finding the modules, classes and globals of the user's that the pipeline's code can reach.

It follows references between objects, and takes any name that reached code mentions for a possible
attribute of any reached module or class. So it finds too much rather than too little.
"""

import gc
import importlib.util
import logging
import random
import threading
import types
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PValue
from apache_beam.runners.runner import PipelineResult

from cybertron_transforms.usercode.bytecode import nested_code
from onyx_beam_runner.shipping.state import plain_data
from onyx_beam_runner.shipping.state.code_names import CodeNames, names_in, passed_on_in
from onyx_beam_runner.shipping.state.mishaps import tolerating
from onyx_beam_runner.shipping.state.ownership import (
    MAIN,
    Ownership,
    annotations_of,
    has_method,
    is_dunder,
    is_module,
    module_of,
    namespace,
    own_name,
)
from onyx_beam_runner.shipping.state.random_streams import GENERATORS
from onyx_beam_runner.shipping.state.script_code import code_of_file
from onyx_beam_runner.shipping.state.subclasses import FINDER, Hierarchy

PIPELINE_PARTS = (beam.Pipeline, PValue, PipelineResult)
# Through these, everything in the process can be reached, but no step gets at it that way.
DEAD_ENDS = (
    *(types.FrameType, types.CodeType, types.GeneratorType, types.TracebackType, threading.Thread),
    *(logging.Logger, logging.Handler, *PIPELINE_PARTS),
)
_ANY_ATTRIBUTE = {"getattr", "hasattr", "vars", "dir", "__dict__", "attrgetter", "getmembers"}
_ANY_GLOBAL = {"globals", "eval", "exec"}
_ANY_MODULE = {"import_module", "__import__", "resolve_name", "locate", "modules", "eval", "exec"}
_READING_HINTS = {"__annotations__", "get_annotations", "get_type_hints"}
_READING_HINTS |= {"signature", "getfullargspec"}
_UNPICKLERS = {"pickle", "cloudpickle", "dill", "joblib", "torch", "shelve"}


def may_unpickle(said: CodeNames) -> bool:
    return bool(said.names & _UNPICKLERS and said.names & {"load", "loads", "open"})


class Reach:
    def __init__(self, ownership: Ownership) -> None:
        self.names: set[str] = set()
        self.modules: dict[str, set[str]] = {}  # Each with its globals that are reached.
        self.certain: set[str] = set()  # The modules that are reached by more than a guess.
        self.classes: dict[int, tuple[type, set[str]]] = {}  # Likewise, by their ids.
        self.generators: list[object] = []
        self._ownership = ownership
        self._seen: dict[int, object] = {}
        self._pending: list[object] = []
        self._functions: list[types.FunctionType] = []
        self._guessed: set[str] = set()  # Reached only along with their class or module.
        self._done: dict[tuple[str, bool], set[str]] = {}  # By module, and whether it was open.
        self._passed_on: set[str | None] = set()  # Names that may be of modules.
        self._unloaded: set[str] = set()
        self._open: set[str] = set()  # Modules of which the code may read any attribute.
        self._whole: set[str] = set()
        self._reads_any_attribute = self._reads_any_module = self._unpickles = False
        self._followed: tuple[int, ...] = ()

    def has_seen(self, value: object) -> bool:
        return id(value) in self._seen

    def called(self) -> list[types.FunctionType]:
        """The reached functions that there is reason to think a step calls."""
        unused = self._guessed - self.names
        return [function for function in self._functions if function.__name__ not in unused]

    def called_code(self) -> set[types.CodeType]:
        return {part for function in self.called() for part in nested_code(function.__code__)}

    def reads_annotations(self) -> bool:
        return not _READING_HINTS.isdisjoint(self.names)

    def subclasses(self) -> list[type]:
        """The user's classes that reached code may find through their bases, in order."""
        if FINDER not in self.names:
            return []
        return self._hierarchy.descendants(self._hierarchy.bases(self.classes, self.names))

    @cached_property
    def _hierarchy(self) -> Hierarchy:
        return Hierarchy(self._ownership)

    def add(self, roots: Iterable[object]) -> None:
        self._pending += roots
        while self._pending:
            while self._pending:
                level, self._pending = self._pending, []
                self._visit(level)
            self._follow_names()
            self._pending += [found for found in self._unreferenced() if not self.has_seen(found)]

    def _unreferenced(self) -> Iterator[object]:
        """What code gets at only by introspection."""
        yield from self.subclasses()
        if self.reads_annotations():
            yield from filter(None, map(annotations_of, self._functions))

    def add_everything(self) -> None:
        """For when the pipeline's objects are not known."""
        self._whole.update(self._ownership.modules)
        self._reads_any_attribute = self._reads_any_module = True
        self._follow_names()
        self.add(())

    def _visit(self, level: list[Any]) -> None:
        scalars, seen = plain_data.SCALAR_IDS, self._seen
        fresh = {id(v): v for v in level if id(type(v)) not in scalars and id(v) not in seen}
        seen.update(fresh)
        by_type: dict[int, list[Any]] = {}
        for value in fresh.values():
            by_type.setdefault(id(type(value)), []).append(value)
        for values in by_type.values():
            with tolerating("a value that a step can reach"):
                self._visit_alike(type(values[0]), values)

    def _visit_alike(self, kind: type, values: list[Any]) -> None:
        if kind is types.FunctionType:
            for function in values:
                self._visit_function(function)
        elif issubclass(kind, type):
            for found in filter(self._ownership.owns_class, values):
                self._add_module(found.__module__, is_certain=own_name(found) is not None)
                self._pending += [type(found), *found.__bases__]
                self.classes[id(found)] = found, set()
        elif issubclass(kind, types.ModuleType):  # Held as a value, so any code may get it.
            for module in values:
                self._add_module(name := namespace(module).get("__name__"))
                self._whole.add(name)
        elif kind is types.BuiltinFunctionType:
            self._pending += [f.__self__ for f in values if not is_module(f.__self__)]
        elif not issubclass(kind, DEAD_ENDS):
            if issubclass(kind, GENERATORS) and not issubclass(kind, random.SystemRandom):
                self.generators += values
            parts = gc.get_referents(*values)
            if len(parts) <= plain_data.SMALL or plain_data.count_parts(parts) is None:
                self._pending += parts
            self._pending.append(kind)

    def _visit_function(self, function: types.FunctionType) -> None:
        self._pending += [function.__defaults__, function.__kwdefaults__, function.__dict__ or None]
        held = gc.get_referents(*function.__closure__ or ())
        if not self._ownership.owns_function(function):
            self._pending += held
            return
        said, scope = names_in(function.__code__), function.__globals__
        self.names.update(said.names, said.strings)
        self._functions.append(function)
        is_open = not _ANY_ATTRIBUTE.isdisjoint(said.names)
        self._reads_any_attribute |= is_open
        self._unpickles |= may_unpickle(said)
        self._reads_any_module |= self._unpickles or bool(said.names & _ANY_MODULE)
        used = [name for name in said.names if name in scope]
        if home := module_of(function):
            self._add_module(home, is_certain=own_name(function) is not None)
            self.modules.get(home, set()).update(used)
            if not _ANY_GLOBAL.isdisjoint(said.names):
                self._whole.add(home)
        values = [*held, *map(scope.get, used), *self._imported(said, scope.get("__package__"))]
        if any(map(self._is_users_module, values)):
            self._passed_on |= (passed := passed_on_in(function.__code__))
            self._pending += [
                scope[name]
                for name in used
                if name in passed and self._is_users_module(scope[name])
            ]
        for value in values:
            self._add_value(value, is_open)
        for text in said.strings:
            self._add_module(text.partition(":")[0], is_certain=False)

    def _is_users_module(self, value: object) -> bool:
        return is_module(value) and namespace(value).get("__name__") in self._ownership.modules

    def _imported(self, said: CodeNames, package: str | None) -> list[object]:
        """The user's modules that an `import` in the code may name."""
        names = set(said.imports)
        for dots in (".", "..", "...") if names and package else ():
            with suppress(ImportError):
                above = importlib.util.resolve_name(dots, package)
                names |= {f"{above}.{name}".rstrip(".") for name in said.imports}
        modules = self._ownership.modules
        found: list[object] = [modules[name] for name in names & modules.keys()]
        # As in `from package import module`.
        packages = [name for name in names if "__path__" in namespace(modules.get(name))]
        for name in names.union(f"{above}.{inner}" for above in packages for inner in said.names):
            found += self._read_unloaded(name)
        return found

    def _read_unloaded(self, name: str) -> list[object]:
        """Takes in a module that only a worker will import, and returns those that it imports."""
        if name in self._unloaded:
            return []
        self._unloaded.add(name)
        if not (file := self._ownership.unloaded_file(name)) or not (
            code := code_of_file(name, file)
        ):
            return []
        said = names_in(code)
        self.names.update(said.names, said.strings)
        self._passed_on |= passed_on_in(code)
        package = name if file.endswith("__init__.py") else name.rpartition(".")[0]
        return [*self._read_unloaded(name.rpartition(".")[0]), *self._imported(said, package)]

    def _add_value(self, value: object, is_open: bool) -> None:
        """Adds what code refers to by name. Of a module, that means only the names it mentions."""
        if not is_module(value):
            self._pending.append(value)
            return
        self._add_module(name := namespace(value).get("__name__"))
        if is_open:
            self._open.add(name)

    def _add_module(self, name: Any, is_certain: bool = True) -> None:
        while name in self._ownership.modules:
            self.modules.setdefault(name, set())
            if is_certain:
                self.certain.add(name)
            name = name.rpartition(".")[0]

    def _follow_names(self) -> None:
        """Adds the attributes of reached modules and classes that reached code mentions."""
        if self._reads_any_module:
            for name in self._ownership.modules:
                self.modules.setdefault(name, set())
        while self._followed != (extent := self._extent()):
            self._followed = extent
            for name in list(self.modules):
                self._follow_module(name)
            for kind, reached in self.classes.values():
                self._follow_class(kind, reached)

    def _extent(self) -> tuple[int, ...]:
        sets = self.names, self.modules, self.classes, self._open, self._whole, self._passed_on
        return *map(len, sets), self._reads_any_attribute, self._reads_any_module, self._unpickles

    def _follow_class(self, kind: type, reached: set[str]) -> None:
        scope = namespace(kind)
        if len(reached) == len(scope):
            return
        unreached = scope.keys() - reached
        if reached and not self._reads_any_attribute:  # Only a newly mentioned name can add to it.
            unreached &= self.names
        for name in filter(_is_name, unreached):
            value = scope.get(name)
            is_code = callable(value) or has_method(type(value), "__get__")
            # A library's base class reads attributes that no code of the user's mentions.
            is_named = name in self.names or any(name in namespace(b) for b in kind.__mro__[1:])
            if is_code or is_named or self._reads_any_attribute:
                reached.add(name)
                self._add_attribute(name, value, is_named or is_dunder(name))

    def _add_attribute(self, name: str, value: object, is_named: bool) -> None:
        if id(value) not in self._seen:
            self._pending.append(value)
            if not is_named:
                self._guessed.add(name)

    def _follow_module(self, name: str) -> None:
        scope, reached = namespace(self._ownership.modules[name]), self.modules[name]
        if name == MAIN and not self._reaches_main():
            if self._unpickles:  # A stored object may refer to the script's code by name.
                self._pending += [value for value in scope.values() if _is_scripts_code(value)]
            return
        is_passed_on = name.rpartition(".")[2] in self._passed_on and name in self.certain
        is_open = name in self._open or name in self._whole or is_passed_on
        done = self._done.setdefault((name, is_open), set())
        if is_open and done:
            return
        rest = set(scope) - done
        wanted = rest & self.names | rest & {"__getattr__"}
        if is_open or (self._reads_any_module and self._reads_any_attribute):
            wanted |= {found for found in filter(_is_name, rest) if not is_dunder(found)}
        elif self._reads_any_module:  # An unpickled object may refer to any class or function.
            wanted |= {found for found in filter(_is_name, rest) if callable(scope.get(found))}
        reached |= wanted
        done |= wanted
        for found in wanted:
            if is_module(value := scope.get(found)):
                inner = str(namespace(value).get("__name__"))
                self._add_value(value, is_open and inner.startswith(f"{name}."))
            else:
                self._add_attribute(found, value, found in self.names or is_dunder(found))

    def _reaches_main(self) -> bool:
        """Steps hold copies of the script's globals. Few look at the module itself."""
        by_name = {"modules", "__name__"} <= self.names or MAIN in self.names
        return by_name or MAIN in self._whole


def _is_name(key: object) -> bool:
    return type(key) is str


def _is_scripts_code(value: object) -> bool:
    return callable(value) and (own_name(value) or [None])[0] == MAIN
