"""Taking apart and putting together the objects that Python makes around other values."""

import enum
import functools
import gc
import importlib
import marshal
import types
import typing
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from onyx_beam_runner.shipping.state.cached_results import cache_with, results_of
from onyx_beam_runner.shipping.state.ownership import MAIN, MOCK_MODULES, is_module

CACHE_WRAPPER: Any = type(functools.cache(len))


class Recipe(NamedTuple):
    applies: Callable[[Any], bool]
    parts: Callable[[Any], Sequence[Any]]
    make: Callable[..., Any]


def _exactly(kind: type) -> Callable[[Any], bool]:
    return lambda value: type(value) is kind


def _is_built_in_method(value: Any) -> bool:
    is_built_in = type(value) is types.BuiltinMethodType
    return is_built_in and value.__self__ is not None and not is_module(value.__self__)


def _is_member(value: Any) -> bool:
    return issubclass(type(value), enum.Enum) and value._name_ in type(value).__members__


def _is_reader_of_mock_open(value: Any) -> bool:
    frame = value.gi_frame if type(value) is types.GeneratorType else None
    return frame is not None and frame.f_globals.get("__name__") in MOCK_MODULES


def _parts_of_reader(reader: Any) -> Sequence[Any]:
    """It keeps its position in a closure, so a new one goes on where this one is."""
    frame, code = reader.gi_frame, reader.gi_code
    closure = tuple(frame.f_locals[name] for name in code.co_freevars)
    return frame.f_globals["__name__"], marshal.dumps(code), closure


def _make_reader(module: str, code: bytes, closure: Sequence[Any]) -> Any:
    scope, cells = vars(importlib.import_module(module)), tuple(map(types.CellType, closure))
    return types.FunctionType(marshal.loads(code), scope, closure=cells)()


def _is_scripts_type_variable(value: Any) -> bool:
    """True for the kinds that Beam's pickler can only look up by name."""
    return type(value) in (typing.ParamSpec, typing.TypeVarTuple) and value.__module__ == MAIN


def _make_type_variable(kind: Any, name: str) -> Any:
    variable = kind(name)
    variable.__module__ = MAIN
    return variable


WRAPPERS = {
    "type variable": Recipe(
        _is_scripts_type_variable, lambda v: (type(v), v.__name__), _make_type_variable
    ),
    "reader": Recipe(_is_reader_of_mock_open, _parts_of_reader, _make_reader),
    "cache": Recipe(
        _exactly(CACHE_WRAPPER),
        lambda cached: (
            cached.__wrapped__,
            *cached.cache_parameters().values(),
            results_of(cached),
        ),
        cache_with,
    ),
    "method": Recipe(
        _exactly(types.MethodType), lambda m: (m.__func__, m.__self__), types.MethodType
    ),
    "built-in method": Recipe(_is_built_in_method, lambda m: (m.__self__, m.__name__), getattr),
    "staticmethod": Recipe(_exactly(staticmethod), lambda m: (m.__func__,), staticmethod),
    "classmethod": Recipe(_exactly(classmethod), lambda m: (m.__func__,), classmethod),
    "property": Recipe(_exactly(property), lambda p: (p.fget, p.fset, p.fdel), property),
    "partial": Recipe(
        _exactly(functools.partial),
        lambda call: (call.func, call.args, call.keywords),
        lambda function, args, keywords: functools.partial(function, *args, **keywords),
    ),
    "view": Recipe(_exactly(types.MappingProxyType), gc.get_referents, types.MappingProxyType),
    "member": Recipe(_is_member, lambda m: (type(m), m._name_), lambda kind, name: kind[name]),
    "wrapt": Recipe(
        lambda value: type(value).__name__ == "FunctionWrapper",
        lambda proxy: (proxy.__wrapped__, proxy._self_wrapper),  # noqa: SLF001
        lambda *parts: importlib.import_module("wrapt").FunctionWrapper(*parts),
    ),
}
