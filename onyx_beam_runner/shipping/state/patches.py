"""Finding what the script has changed in installed and standard modules, and in their classes."""

import functools
import gc
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator
from itertools import chain, compress, filterfalse, repeat
from operator import attrgetter
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from onyx_beam_runner.shipping.modules import PLATFORM
from onyx_beam_runner.shipping.state import ownership as own
from onyx_beam_runner.shipping.state import plain_data
from onyx_beam_runner.shipping.state.mishaps import tolerating
from onyx_beam_runner.shipping.state.ownership import Ownership, is_class, is_module, namespace
from onyx_beam_runner.shipping.state.reach import DEAD_ENDS
from onyx_beam_runner.shipping.state.script_code import ScriptCode

# What these hold describes the driver's process, or the tool that runs the script.
_NEVER = PLATFORM - {"apache_beam"} | {"sys", "_pytest", "pytest", "pluggy", "IPython", "ipykernel"}
_NEVER_NAMES = {"_", "__", "___", "environ", "environb"}
_NEVER_NAMES |= {"__builtins__", "__class__", "__loader__", "__path__", "__spec__", "__file__"}
_HOLDERS_OF_CODE = (staticmethod, classmethod, property, MethodType, functools.partial)
_HOLDERS_OF_CODE += (functools.partialmethod, type(functools.cache(len)))  # type: ignore[assignment]


class PatchSite(NamedTuple):
    """An attribute of a library's module, or of something in that module."""

    module: str
    holder: str  # A dotted name in the module, or "" for the module itself.
    name: str


def changes_in_libraries(ownership: Ownership, script: ScriptCode) -> dict[PatchSite, object]:
    found: dict[PatchSite, object] = {}
    with tolerating("the patches in libraries"):
        # The search takes tens of milliseconds, and most scripts can be seen not to need it.
        found.update(_patches(ownership) if script.may_patch_by_any_name() else ())
    with tolerating("the values in libraries"):
        found.update(_assigned(ownership, script))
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
    elif issubclass(kind, _HOLDERS_OF_CODE) or _is_foreign_wrapper(kind):
        parts = list(filter(callable, [*gc.get_referents(value), *namespace(value).values()]))
    else:
        return ownership.owns_class(kind) or own.is_mock_class(kind)
    return depth > 0 and any(is_users_code(part, ownership, depth - 1) for part in parts)


def _is_foreign_wrapper(kind: type) -> bool:
    """True for wrapt's wrappers, and for what holds an accessor in pandas and xarray."""
    return kind.__name__ in ("FunctionWrapper", "Accessor", "CachedAccessor", "_CachedAccessor")


def _libraries(ownership: Ownership) -> dict[str, ModuleType]:
    return {
        name: module
        for name, module in ownership.loaded.items()
        if name not in ownership.modules and name.partition(".")[0] not in _NEVER
    }


def _patches(ownership: Ownership) -> Iterator[tuple[PatchSite, object]]:
    """The attributes that hold the user's code or a mock.

    There are some hundred thousand, so they are sifted by calls that each take them all.
    """
    scopes = {(name, ""): namespace(module) for name, module in _libraries(ownership).items()}
    of_modules = _by_type(gc.get_referents(*scopes.values()))
    classes = chain.from_iterable(group for group in of_modules if is_class(group[0]))
    of_classes = {}
    for kind in {id(kind): kind for kind in classes if not own.is_immutable(kind)}.values():
        scope = gc.get_referents(type.__getattribute__(kind, "__dict__"))[0]
        if type(home := scope.get("__module__")) is str and (home, "") in scopes:
            of_classes[home, kind.__qualname__] = scope
    for holders, groups in (
        (scopes, of_modules),
        (of_classes, _by_type(gc.get_referents(*of_classes.values()))),
    ):
        suspects = chain.from_iterable(_suspects(group, ownership) for group in groups)
        found = {id(value) for value in suspects if is_users_code(value, ownership)}
        for (module, holder), scope in holders.items() if found else ():
            if not found.isdisjoint(map(id, scope.values())):
                for name, value in list(scope.items()):
                    if id(value) in found:
                        yield PatchSite(module, holder, name), value


def _by_type(values: list[Any]) -> list[list[Any]]:
    groups: dict[object, list[Any]] = defaultdict(list)
    try:
        deque(map(list.append, map(groups.__getitem__, map(type, values)), values), maxlen=0)
    except TypeError:  # A metaclass has made a class unhashable.
        return _by_type([value for value in values if isinstance(type(value), Hashable)])
    return list(groups.values())


def _suspects(group: list[Any], ownership: Ownership) -> Iterable[object]:
    """Those of some values of one type that may be the user's."""
    kind, users = type(group[0]), ownership.modules
    if kind is FunctionType:  # One that `autospec` makes has globals with no name.
        names = map(dict.get, map(attrgetter("__globals__"), group), repeat("__name__"))
        found = compress(group, map({None, *users}.__contains__, names))
        return [f for f in found if "__name__" in f.__globals__ or "mock" in vars(f)]
    if issubclass(kind, type):
        return [found for found in group if str(getattr(found, "__module__", "")) in users]
    if issubclass(kind, _HOLDERS_OF_CODE):
        functions = [part for part in gc.get_referents(*group) if type(part) is FunctionType]
        return group if functions and _suspects(functions, ownership) else ()
    is_suspect = _is_foreign_wrapper(kind) or ownership.owns_class(kind) or own.is_mock_class(kind)
    return group if is_suspect else ()


def _assigned(ownership: Ownership, script: ScriptCode) -> Iterator[tuple[PatchSite, object]]:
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
        for name in filter(own.is_dunder, script.assigned & scope.keys()):
            if is_users_code(scope[name], ownership):
                yield PatchSite(module, path, name), scope[name]
        for name in filterfalse(own.is_dunder, names & scope.keys()):
            value = scope[name]
            if type(value) in (dict, list, set):
                if _is_small_table(value) or name in script.assigned:
                    yield PatchSite(module, path, name), value
            elif name in script.assigned and not _is_defined_as(value, name, ownership):
                yield PatchSite(module, path, name), value
            if is_module(value) or is_class(value) or not (path or callable(value)):
                pending.append((value, module, f"{path}.{name}".lstrip(".")))


def _is_defined_as(value: Any, name: str, ownership: Ownership) -> bool:
    """True for a library's own function, class or descriptor, still under its first name."""
    if is_users_code(value, ownership):
        return False
    if type(value) is FunctionType or is_class(value):
        return bool(value.__name__ == name) and not hasattr(value, "__wrapped__")
    return hasattr(type(value), "__get__")


def _is_small_table(table: Any) -> bool:
    """True if it holds only plain values and code, and so nothing that a process must own."""
    entries = table.values() if type(table) is dict else table
    return len(table) <= 8 * plain_data.SMALL and all(
        callable(entry) or plain_data.is_small(entry) for entry in list(entries)
    )
