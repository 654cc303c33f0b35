"""Following values through the user's code, to the functions, classes and variables that it names.

`shipping.state.reach` finds too much on purpose, and for the whole job. A stage must not depend on
what only another step uses, so this follows each function's own names. A library's code counts by
its name and version.
"""

import argparse
import enum
import inspect
import os
import sys
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from google.protobuf.message import Message

from cybertron_transforms.usercode.bytecode import facts_of
from onyx_beam_runner.compat import run_marks
from onyx_beam_runner.fingerprints import arguments, objects, quoted_names
from onyx_beam_runner.fingerprints.code import IMPORTERS, class_places, imports_by_call, imports_in
from onyx_beam_runner.fingerprints.digests import Aliases, Digester, Either, IncomparableError
from onyx_beam_runner.fingerprints.parts import Part, joined
from onyx_beam_runner.fingerprints.stamps import stamp_of
from onyx_beam_runner.shipping.key_classes import ranks_among_namesakes
from onyx_beam_runner.shipping.modules import PLATFORM
from onyx_beam_runner.shipping.state import ownership as own
from onyx_beam_runner.shipping.state import plain_data
from onyx_beam_runner.shipping.state.code_names import names_in, passed_on_in
from onyx_beam_runner.shipping.state.ownership import MAIN, Ownership, is_dunder, namespace
from onyx_beam_runner.shipping.state.reach import may_unpickle
from onyx_beam_runner.shipping.state.script_code import code_of_file
from onyx_runtime.executor.origins import is_users_file

_STEP_CLASSES = (beam.DoFn, beam.CombineFn)
_NEVER_STORED = (*_STEP_CLASSES, beam.PTransform, PipelineOptions)
_NAMESPACES = (argparse.Namespace, types.SimpleNamespace)
_SENT_PIECE_BY_PIECE = (dict, list, tuple, set, *_NAMESPACES, *objects.WRAPPING)
_LEAST_PID = 1000  # A smaller number may well equal the process id by chance.
_PID_WORDS = ("pid", "driver", "parent")  # Unless so named: ids in a container are small.
# What a class holds of its place in a file, or has worked out from its other attributes.
_DERIVED = {
    *("__dict__", "__weakref__", "__firstlineno__", "__static_attributes__", "__slotnames__"),
    *("__annotations__", "__annotations_cache__", "__annotate__", "__annotate_func__"),
    *("__classdictcell__", "_hashable_values_", "_unhashable_values_", "_unhashable_values_map_"),
    *("__signature__", "_abc_impl", "_member_map_", "_value2member_map_", *run_marks.OF_ANY),
    *("__pydantic_core_schema__", "__pydantic_validator__", "__pydantic_serializer__"),
    *("__pydantic_parent_namespace__", "__pydantic_setattr_handlers__"),
}


def is_drivers_id(name: str, value: int | str) -> bool:
    is_telling = os.getpid() >= _LEAST_PID or any(word in name.lower() for word in _PID_WORDS)
    return is_telling and value in (os.getpid(), str(os.getpid()))


class PartFinder:
    """Makes parts, each once, however many stages reach it."""

    def __init__(self, ownership: Ownership) -> None:
        self.ownership = ownership
        self.aliases = Aliases(run_marks.data_frame_ids())
        self.lazy_modules: set[str] = set()  # The user's, which only a worker will import.
        self._parts: dict[Hashable, tuple[Part, object]] = {}
        self._unfilled: dict[Part, Callable[[Part], object]] = {}
        self._ranks = ranks_among_namesakes()

    def part(self, words: str, value: object) -> Part:
        """A new part for the value, complete with all that it reaches."""
        self._unfilled[found := Part(words)] = lambda _: value
        pending = [found]
        while pending:
            if contents := self._unfilled.pop(part := pending.pop(), None):
                self._fill(part, contents)
                pending += part.refers_to
        return found

    def _later(
        self, words: str, value: object, home: str | None, contents: Callable[[Part], object]
    ) -> Part:
        if (key := (words, id(value))) not in self._parts:
            self._parts[key] = (found := Part(words, home)), value
            self._unfilled[found] = lambda part: (words, contents(part))
        return self._parts[key][0]

    def _fill(self, part: Part, contents: Callable[[Part], object]) -> None:
        try:
            digest = Digester(part, self._describe, self.aliases).digest(contents(part))
            part.digest = joined([digest.hex()])
        except Exception as error:
            what = f"a {error}" if type(error) is IncomparableError else "something"
            part.doubt = f"{part.words} holds {what} that cannot be compared between runs"

    def _describe(self, value: Any, part: Part) -> object:
        kind = type(value)
        if kind is types.FunctionType:
            return self._function(value, part)
        if own.is_class(value):
            return self._class(value, part)
        if own.is_module(value):
            return self._module(value, part)
        if kind is types.BuiltinFunctionType and own.is_module(value.__self__):
            return self._of_library(value.__self__.__name__, value.__name__, part)
        if kind is argparse.Namespace:
            found = arguments.of_values(vars(value))
            part.runner_options += found.for_runner
            return found.for_steps
        if issubclass(kind, PipelineOptions):
            part.runner_options += arguments.of_options(value).for_runner
        if kind is type(os.environ):
            part.names.add("environ")
        return self._object(value, kind, part)

    def _object(self, value: object, kind: type, part: Part) -> object:
        is_users = self.ownership.owns_class(kind)
        if part.home and not is_users and not issubclass(kind, _SENT_PIECE_BY_PIECE):
            return Either(
                partial(self._contents, value, False, part),
                partial(self._made_by_import, kind, part.home),
            )
        return self._contents(value, is_users, part)

    def _contents(self, value: object, is_users: bool, part: Part) -> object:
        apart, kind = objects.taken_apart(value), type(value)
        if type(apart) is not objects.Reduced:
            return apart
        fields = apart.fields
        if is_users and issubclass(kind, _STEP_CLASSES):  # So that a message can name a field.
            fields = [(k, self._variable(f"{kind.__name__}.{k}", v, part.home)) for k, v in fields]
        return kind, apart.rest, *chain.from_iterable(fields)

    def _made_by_import(self, kind: type, home: str) -> object:
        """A worker makes its own connection or client, so what counts is the code that does so."""
        scope = namespace(self.ownership.modules[home])
        plain = {k: v for k, v in scope.items() if not is_dunder(k) and plain_data.is_small(v)}
        library = types.ModuleType(str(kind.__module__))
        return library, self._source(home, self._file_of(home)), objects.by_name(plain)

    def _of_library(self, module: object, name: str, part: Part) -> object:
        part.libraries.add(str(module).partition(".")[0])
        part.names.add(name)
        if module in self.ownership.modules:  # The user's own extension module.
            return module, name, self._source(str(module), self._file_of(str(module)))
        return module, name

    def _file_of(self, module: str) -> Any:
        return namespace(self.ownership.modules[module]).get("__file__")

    def _home(self, module: object) -> str | None:
        is_imported = module != MAIN and module in self.ownership.modules
        return str(module) if is_imported and self._file_of(str(module)) else None

    def _variable(self, name: str, value: object, home: str | None) -> object:
        if type(value) is types.FunctionType or own.is_class(value) or own.is_module(value):
            return value
        if type(value) is int and is_drivers_id(name, value):
            return "the driver's process id"
        return self._later(f"the value {name}", value, home, partial(self._held, value))

    def _held(self, value: Any, part: Part) -> object:
        """A module's object is not pickled, so what its pickle would leave out counts too."""
        kind: Any = type(value)
        is_users = part.home and self.ownership.owns_class(kind)
        hides = is_users and kind.__getstate__ is not object.__getstate__
        return (value, objects.by_name(namespace(value))) if hides else value

    def _class(self, kind: type, part: Part) -> object:
        if run_marks.is_schema_class(kind):
            return "a row", kind.__annotations__
        if issubclass(kind, Message) and "DESCRIPTOR" in namespace(kind):
            return namespace(kind)["DESCRIPTOR"]
        if not self.ownership.owns_class(kind) and (own.own_name(kind) or own.is_immutable(kind)):
            return self._of_library(kind.__module__, kind.__qualname__, part)
        part.classes.add(id(kind))
        home = self._home(kind.__module__)
        words = f"the class {_qualified(home, kind.__name__)}"
        return self._later(words, kind, home, partial(self._inside_class, kind))

    def _inside_class(self, kind: type, part: Part) -> object:
        """All of it: its objects may become elements, of which later steps can use any part."""
        scope = {k: v for k, v in namespace(kind).items() if k not in _DERIVED}
        if "__dataclass_fields__" in scope:  # It may show the addresses of the defaults.
            scope.pop("__doc__", None)
        if "__attrs_attrs__" in scope and "attrs generated" in repr(
            _code_of(scope.get("__hash__"))
        ):
            del scope["__hash__"]  # It holds the hash of a string.
        with suppress(Exception):  # Python may work them out only now.
            scope["__annotations__"] = inspect.get_annotations(kind)
        scope |= getattr(kind, "__members__", {}) if issubclass(kind, enum.Enum) else {}
        annotations = scope.get("__annotations__", {}).values()
        scope |= self._quoted(annotations, namespace(sys.modules.get(kind.__module__)))
        scope |= objects.kept_by_metaclass(kind)
        attributes = [
            (k, v if is_dunder(k) else self._variable(f"{kind.__name__}.{k}", v, part.home))
            for k, v in objects.by_name(scope)
        ]
        return kind.__qualname__, self._ranks.get(kind, 0), type(kind), kind.__bases__, attributes

    def _quoted(self, annotations: Iterable[object], scope: Mapping[str, Any]) -> dict[str, Any]:
        home = self._home(scope.get("__name__"))
        named = quoted_names.in_annotations(annotations, scope).items()
        found = [self._variable(_qualified(home, name), value, home) for name, value in named]
        return {"__quoted__": found} if found else {}

    def _function(self, function: types.FunctionType, part: Part) -> object:
        if not self.ownership.owns_function(function) and not _is_unlisted(function.__globals__):
            name = own.own_name(function)
            if name and not self.ownership.owns_name(name.module):
                return self._of_library(*name, part)
            library = function.__globals__.get("__name__")
            code, cells = function.__code__, _enclosed(function)
            if "<locals>" not in code.co_qualname and code.co_filename.startswith("<"):
                cells["code"] = code  # It was generated, so its name says nothing.
            known = self._of_library(library, code.co_qualname, part)
            return known, code.co_code, code.co_names, cells, _attributes(function)
        if function.__name__ == "<lambda>":
            return self._inside_function(function, part)
        home = self._home(function.__globals__.get("__name__"))
        name_in_file = function.__code__.co_qualname.rpartition("<locals>.")[2]
        words = f"the function {_qualified(home, name_in_file)}"
        return self._later(words, function, home, partial(self._inside_function, function))

    def _inside_function(self, function: types.FunctionType, part: Part) -> object:
        code, scope = function.__code__, function.__globals__
        loaded = facts_of(code).loaded | quoted_names.in_queries(code, scope)
        if loaded & {"globals", "eval", "exec"}:
            loaded = loaded | {name for name in scope if not is_dunder(name)}
        home = self._home(scope.get("__name__"))
        uses = _Uses(code)
        if "input" in loaded - scope.keys() or {"sys", "stdin"} <= uses.names:
            part.doubt = f"{part.words} reads standard input"
        used = [
            (name, self._used(_qualified(home, name), name, scope[name], home, uses))
            for name in sorted(loaded & scope.keys())
        ]
        for name, value in _enclosed(function).items():
            used.append((name, self._used(name, name, value, part.home, uses)))
        if annotations := own.annotations_of(function):  # Libraries read them too.
            used.append(("__annotations__", annotations))
            used += self._quoted(annotations.values(), scope).items()
        return self._code(code, scope.get("__package__"), part), used, _attributes(function)

    def _code(self, code: types.CodeType, package: str | None, part: Part) -> object:
        """The code, and what it reaches without a variable: by importing, or by unpickling."""
        said = names_in(code)
        part.names |= said.names
        part.class_places += class_places(code)
        found: list[object] = [code, *self._imported(code, package)] if said.imports else [code]
        called = list(imports_by_call(code)) if said.names & IMPORTERS else []
        found += [self._whole_import(name) for name in called if name]
        if None in called or {"sys", "modules"} <= said.names:
            found += [m for n, m in sorted(self.ownership.modules.items()) if n != MAIN]
            if "__name__" in said.names or MAIN in said.strings:
                found.append(sys.modules[MAIN])
        if may_unpickle(said):
            found.append(self.stored_classes())
        return found

    def stored_classes(self) -> list[object]:
        """The user's classes of which a file may hold pickled objects."""
        return [
            value
            for name, module in sorted(self.ownership.modules.items())
            for _, value in objects.by_name(namespace(module))
            if own.is_class(value)
            and namespace(value).get("__module__") == name
            and not issubclass(value, _NEVER_STORED)
        ]

    def _imported(self, code: types.CodeType, package: str | None) -> Iterator[object]:
        uses = _Uses(code)
        for module, name, variable in imports_in(code, package):
            names = module.split(".")
            for inner in [".".join(names[: n + 1]) for n in range(len(names))]:
                if inner not in self.ownership.modules:
                    yield self._whole_import(inner)
            if name and self.ownership.unloaded_file(f"{module}.{name}"):
                yield self._whole_import(f"{module}.{name}")
            if (loaded := self.ownership.modules.get(module)) is None:
                loaded = self.ownership.modules.get(names[0])
            elif name in namespace(loaded):
                words, value = f"{module}.{name}", namespace(loaded)[name]
                yield self._used(words, variable, value, self._home(module), uses)
                continue
            if loaded:
                yield loaded if name == "*" else self._used(module, variable, loaded, None, uses)

    def _whole_import(self, module: str) -> object:
        if module in self.ownership.modules:
            return self.ownership.modules[module]
        if file := self.ownership.unloaded_file(module):
            self.lazy_modules.add(module)
            return self._source(module, file)
        return types.ModuleType(module)  # A library's counts alike whether or not it is loaded.

    def _source(self, module: str, file: str | None) -> Part:
        def contents(part: Part) -> object:
            if not (file and file.endswith(".py") and (code := code_of_file(module, file))):
                return stamp_of(file or "")
            package = module if file.endswith("__init__.py") else module.rpartition(".")[0]
            return self._code(code, package, part)

        return self._later(f"the module {module}", None, None, contents)

    def _used(
        self, words: str, name: str | None, value: Any, home: str | None, uses: "_Uses"
    ) -> object:
        """What code uses of a variable. Of a module or parsed arguments, only what it names."""
        scope, is_module = namespace(value), own.is_module(value)
        has_parts = is_module and self._is_users_module(value)
        if not (has_parts or type(value) in _NAMESPACES) or uses.takes_whole(name, scope):
            return self._variable(words, value, home)
        if is_module:
            words, home = scope["__name__"], self._home(scope["__name__"])
        return [
            (inner, self._used(f"{words}.{inner}", inner, scope[inner], home, uses))
            for inner in sorted(uses.names & scope.keys())
            if uses.is_first(value, inner)
        ]

    def _is_users_module(self, module: types.ModuleType) -> bool:
        scope = namespace(module)
        if scope.get("__name__") in self.ownership.modules:
            return True
        return type(module) is types.ModuleType and _is_unlisted(scope)

    def _module(self, module: types.ModuleType, part: Part) -> object:
        name = namespace(module).get("__name__")
        if not self._is_users_module(module):
            return self._of_library(name, "", part)

        def contents(_: Part) -> object:
            home, scope = self._home(name), objects.by_name(namespace(module))
            kept = [(k, v) for k, v in scope if not is_dunder(k) or k == "__getattr__"]
            return [(k, self._variable(f"{name}.{k}", v, home)) for k, v in kept]

        return self._later(f"the module {name}", module, self._home(name), contents)


class _Uses:
    """How one piece of code uses its variables."""

    def __init__(self, code: types.CodeType) -> None:
        self.names, self._code = names_in(code).names, code
        self._seen: set[tuple[int, str]] = set()

    def takes_whole(self, variable: str | None, scope: Mapping[str, object]) -> bool:
        is_open = "__dict__" in self.names or "__getattr__" in scope
        return is_open or variable in passed_on_in(self._code)

    def is_first(self, holder: object, name: str) -> bool:
        """Modules may hold each other."""
        is_new = (id(holder), name) not in self._seen
        self._seen.add((id(holder), name))
        return is_new


def _is_unlisted(scope: Mapping[str, Any]) -> bool:
    """Whether these are the globals of a file of the user's that was loaded by its path."""
    name, file = scope.get("__name__"), scope.get("__file__")
    if type(name) is not str or namespace(sys.modules.get(name)) is scope:
        return False
    if type(file) is not str:  # As when `exec` has filled a new module.
        return name not in sys.modules and "__builtins__" in scope
    return is_users_file(file) and name.partition(".")[0] not in PLATFORM


def _qualified(home: str | None, name: str) -> str:
    return f"{home}.{name}" if home else name


def _code_of(value: object) -> object:
    return getattr(value, "__code__", None)


def _enclosed(function: types.FunctionType) -> dict[str, object]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It is empty.
            found[name] = cell.cell_contents
    return found


def _attributes(function: types.FunctionType) -> object:
    own_attributes = objects.attributes_of(function, vars(function))
    return function.__defaults__, function.__kwdefaults__, own_attributes
