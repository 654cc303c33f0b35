"""Finding what the script has changed in installed and standard modules, and in their classes."""

import functools
import gc
import sys
from collections.abc import Iterator
from itertools import chain
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from onyx_beam_runner.shipping.modules import PLATFORM
from onyx_beam_runner.shipping.state import ownership as own
from onyx_beam_runner.shipping.state import plain_data
from onyx_beam_runner.shipping.state.ownership import Ownership, is_class, is_module, namespace
from onyx_beam_runner.shipping.state.reach import DEAD_ENDS
from onyx_beam_runner.shipping.state.script_code import ScriptCode

# What these hold describes the driver's process, or the tool that runs the script.
_NEVER = PLATFORM - {"apache_beam"} | {"sys", "_pytest", "pytest", "pluggy", "IPython", "ipykernel"}
_NEVER_NAMES = {"_", "__", "___", "environ", "environb", "tempdir", "showwarning"}
_NEVER_NAMES |= {"__builtins__", "__class__", "__loader__", "__path__", "__spec__", "__file__"}
_HOLDERS_OF_CODE = (staticmethod, classmethod, property, MethodType, functools.partial)
_HOLDERS_OF_CODE += (functools.partialmethod, type(functools.cache(len)))  # type: ignore[assignment]


class Place(NamedTuple):
    """An attribute of a library's module, or of something in that module."""

    module: str
    holder: str  # A dotted name in the module, or "" for the module itself.
    name: str


def changes_in_libraries(ownership: Ownership, script: ScriptCode) -> dict[Place, object]:
    found = dict(_assigned(ownership, script))
    is_lone_file = len(ownership.modules) == 1 and hasattr(sys.modules[own.MAIN], "__file__")
    # The search takes some milliseconds, which a small script that assigns nothing is spared.
    if script.assigned or not is_lone_file or script.names & {"setattr", "patch", "wrapt"}:
        found.update(_patches(ownership))
    return {place: value for place, value in found.items() if place.name not in _NEVER_NAMES}


def is_users_code(value: Any, ownership: Ownership, depth: int = 2) -> bool:
    """True for a mock, and for the user's functions, classes and objects, even if wrapped."""
    kind = type(value)
    if kind is FunctionType:
        if ownership.owns_function(value) or own.is_mock_class(type(vars(value).get("mock"))):
            return True
        parts = [vars(value).get("__wrapped__")]
    elif issubclass(kind, type):
        return ownership.owns_class(value)
    elif issubclass(kind, _HOLDERS_OF_CODE) or _is_wrapt(kind):
        parts = [part for part in gc.get_referents(value) if callable(part)]
    else:
        return ownership.owns_class(kind) or own.is_mock_class(kind)
    return depth > 0 and any(is_users_code(part, ownership, depth - 1) for part in parts)


def _is_wrapt(kind: type) -> bool:
    return kind.__name__.endswith("FunctionWrapper")


def _libraries(ownership: Ownership) -> dict[str, ModuleType]:
    return {
        name: module
        for name, module in ownership.loaded.items()
        if name not in ownership.modules and name.partition(".")[0] not in _NEVER
    }


def _patches(ownership: Ownership) -> Iterator[tuple[Place, object]]:
    """The attributes that hold the user's code or a mock."""
    scopes = {(name, ""): namespace(module) for name, module in _libraries(ownership).items()}
    for (module, _), scope in list(scopes.items()):
        for name, value in list(scope.items()):
            if issubclass(type(value), type) and not own.is_immutable(value):
                attributes = type.__getattribute__(value, "__dict__")
                home = attributes.get("__module__")
                if home == module or (home not in ownership.modules and not own.find(home, name)):
                    scopes[module, name] = attributes
    values = list(chain.from_iterable(scope.values() for scope in scopes.values()))
    suspects = {id(value) for value in _suspects(values, ownership)}
    for (module, holder), scope in scopes.items() if suspects else ():
        if not suspects.isdisjoint(map(id, scope.values())):
            for name, value in list(scope.items()):
                if id(value) in suspects and is_users_code(value, ownership):
                    yield Place(module, holder, name), value


def _suspects(values: list[Any], ownership: Ownership) -> Iterator[object]:
    """Sifts some hundred thousand values, by checks that take no call for each."""
    kinds = set(map(type, values))
    wrappers = {kind for kind in kinds if issubclass(kind, _HOLDERS_OF_CODE) or _is_wrapt(kind)}
    odd = {kind for kind in kinds if ownership.owns_class(kind) or own.is_mock_class(kind)}
    classes = {kind for kind in kinds if issubclass(kind, type)}
    users = {*ownership.modules, None}
    for value in values:
        if (kind := type(value)) is FunctionType:
            if value.__globals__.get("__name__") in users:
                yield value
        elif kind in wrappers:
            for part in gc.get_referents(value):
                if type(part) is FunctionType and part.__globals__.get("__name__") in users:
                    yield value
        elif kind in odd or (kind in classes and getattr(value, "__module__", "") in users):
            yield value


def _assigned(ownership: Ownership, script: ScriptCode) -> Iterator[tuple[Place, object]]:
    """The attributes that the script's code assigns, and the small tables that it names."""
    names = script.names | {part for text in script.strings for part in text.split(".")}
    libraries = _libraries(ownership)
    pending = [(found, "", "") for found in script.mentions()]
    seen = set()
    while pending:
        holder, module, path = pending.pop()
        scope = namespace(holder)
        if is_module(holder):
            module, path = scope.get("__name__"), ""
        elif is_class(holder) and type(scope.get("__module__")) is str:
            if own.find(scope["__module__"], holder.__qualname__) is holder:  # type: ignore[attr-defined]
                module, path = scope["__module__"], holder.__qualname__  # type: ignore[attr-defined]
        if module not in libraries or id(holder) in seen or is_users_code(holder, ownership):
            continue
        if issubclass(type(holder), DEAD_ENDS):
            continue
        seen.add(id(holder))
        for name in names & scope.keys():
            value = scope[name]
            if type(value) in (dict, list, set) and not own.is_dunder(name):
                if _is_small_table(value) or name in script.assigned:
                    yield Place(module, path, name), value
            elif name in script.assigned and not own.is_dunder(name):
                yield Place(module, path, name), value
            if is_module(value) or is_class(value) or not (path or callable(value)):
                pending.append((value, module, f"{path}.{name}".lstrip(".")))


def _is_small_table(table: Any) -> bool:
    """True if it holds only plain values and code, and so nothing that a process must own."""
    entries = table.values() if type(table) is dict else table
    return len(table) <= 8 * plain_data.SMALL and all(
        callable(entry) or plain_data.is_small(entry) for entry in list(entries)
    )
