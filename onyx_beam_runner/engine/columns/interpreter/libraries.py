"""What code that cannot be searched, such as an installed library's, can reach."""

import gc
import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from cybertron_transforms.usercode.origins import (
    is_class,
    is_framework,
    is_installed,
    is_standard,
    package_of,
)
from onyx_beam_runner.engine.columns.arrays.base import Indices
from onyx_beam_runner.engine.columns.kernels.table import is_immutable

_MOST_OBJECTS = 500_000
_SEEN_BY_COLLECTOR = 1 << 14  # Py_TPFLAGS_HAVE_GC
_ARRAYS_AND_PARTS = (np.ndarray, np.dtype, np.generic)
_LEAVES = {str, int, float, bool, bytes, type(None), CodeType, FrameType}


class Reachable:
    """The changeable objects that some others lead to, through containers and attributes.

    `with_libraries` adds the globals and class attributes of all loaded libraries, since one may
    call another. Any other object whose C type hides its contents may hold anything.
    """

    def __init__(self, roots: Iterable[Any], with_libraries: bool = False) -> None:
        seen: dict[int, Any] = {}
        is_whole = _walk(_kept_by_libraries() if with_libraries else (), seen)
        theirs = len(seen)
        is_whole = is_whole and _walk(roots, seen)
        others = islice(seen.values(), theirs, None)
        self._is_whole = is_whole and not any(map(_hides_contents, set(map(type, others))))
        # The objects are kept, so that no other gets one of their ids.
        kinds = set(filter(_can_change, set(map(type, seen.values()))))
        self._objects = {key: one for key, one in seen.items() if type(one) in kinds}
        self._ids = np.fromiter(self._objects, np.uintp)

    def may_include(self, ids: Indices) -> bool:
        return not self._is_whole or bool(np.isin(ids, self._ids).any())


def library_of(live: Any) -> str:
    """The installed package that defines it or its class, unless that is Python's or Beam's."""
    module = str(_module_of(live))
    is_library = not is_standard(module) and not is_framework(module) and is_installed(module)
    return package_of(module) if is_library else ""


def _module_of(live: Any) -> object:
    kind = type(live)
    if kind is MethodType:
        return _module_of(live.__func__)
    if kind is FunctionType:
        return live.__globals__.get("__name__")
    if issubclass(kind, ModuleType):
        return _namespace(live).get("__name__")
    if kind is BuiltinFunctionType:
        return live.__module__ or type(live.__self__).__module__
    return getattr(live if is_class(live) else kind, "__module__", None)


def _namespace(module: Any) -> dict[str, Any]:
    """Ordinary attribute access would load a lazy module."""
    return object.__getattribute__(module, "__dict__")  # type: ignore[no-any-return]


def _walk(roots: Iterable[Any], seen: dict[int, Any]) -> bool:
    """Adds what they lead to. False if that is too much."""
    level = list(roots)
    while level and len(seen) <= _MOST_OBJECTS:
        fresh = {id(x): x for x in level if type(x) not in _LEAVES and id(x) not in seen}
        seen |= fresh
        level = [part for one in fresh.values() for part in _parts(one)]
    return not level


def _kept_by_libraries() -> Iterator[Any]:
    for name, module in list(sys.modules.items()):
        if issubclass(type(module), ModuleType) and library_of(module):
            for key, value in list(_namespace(module).items()):
                if is_class(value):
                    yield from list(vars(value).values()) if _module_of(value) == name else ()
                elif key != "__builtins__":
                    yield value


def _parts(live: Any) -> list[Any]:
    kind = type(live)
    if kind is FunctionType:
        parts = [live.__closure__, live.__defaults__, live.__kwdefaults__]
        module = _module_of(live)
        if not (is_standard(module) or is_framework(module) or is_installed(str(module))):
            parts += map(live.__globals__.get, _names_in(live.__code__))
        return parts
    if issubclass(kind, np.ndarray):  # The collector does not look into one.
        array = np.asarray(live)
        items = array.ravel().tolist() if array.dtype.hasobject else []
        return [*items, live.base, *gc.get_referents(live)]
    return [] if issubclass(kind, type | ModuleType) else gc.get_referents(live)


def _hides_contents(kind: type) -> bool:
    """Whether it is a library's C type into which neither the collector nor `_parts` can see."""
    is_seen = kind.__flags__ & _SEEN_BY_COLLECTOR or issubclass(kind, _ARRAYS_AND_PARTS)
    return not is_seen and library_of(kind) != ""


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if type(inner) is CodeType:
            yield from _names_in(inner)


def _can_change(kind: type) -> bool:
    return not (
        issubclass(kind, tuple | frozenset | type | ModuleType | FunctionType) or is_immutable(kind)
    )
