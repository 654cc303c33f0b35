"""Taking apart and putting together the objects that Python makes around other values."""

import enum
import functools
import gc
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from onyx_beam_runner.shipping.state.ownership import is_module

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


WRAPPERS = {
    "cache": Recipe(
        _exactly(CACHE_WRAPPER),
        lambda cached: (cached.__wrapped__, *cached.cache_parameters().values()),
        lambda function, maxsize, typed: functools.lru_cache(maxsize, typed)(function),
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
        lambda proxy: (type(proxy), proxy.__wrapped__, proxy._self_wrapper),  # noqa: SLF001
        lambda kind, function, wrapper: kind(function, wrapper),
    ),
}
