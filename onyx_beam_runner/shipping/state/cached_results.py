"""The results in a function's `lru_cache`, such as the one object that `get_settings()` returns."""

import datetime
import decimal
import enum
import functools
import gc
import types
from collections.abc import Callable, Sequence
from typing import Any

from onyx_beam_runner.shipping.state import plain_data
from onyx_beam_runner.shipping.state.ownership import namespace
from onyx_beam_runner.shipping.state.random_streams import GENERATORS

_MOST_RESULTS = 16  # A fuller cache is there for speed, and a worker fills its own.
_ENDS = (type, types.FunctionType, enum.Enum, datetime.date, datetime.timedelta, decimal.Decimal)
_DATA = (object, dict, list, tuple, set, frozenset, types.SimpleNamespace)


def results_of(cached: Any) -> tuple[tuple[Any, Any], ...]:
    """The arguments and result of each call with plain, positional arguments and a small result."""
    size = cached.cache_info().currsize
    if not 0 < size <= _MOST_RESULTS or cached.cache_parameters()["typed"]:
        return ()
    # The table of results follows any results that the collector lists by themselves.
    tables = [v for v in gc.get_referents(cached) if type(v) is dict and v is not namespace(cached)]
    keys = [key if type(key) is tuple else (key,) for key in tables[-1] if key in tables[-1]]
    calls = [(key, cached(*key)) for key in keys if plain_data.is_small(key)]
    return tuple(call for call in calls if _is_small_data(call[1]))


def cache_with(
    function: Callable[..., Any], maxsize: int | None, typed: bool, results: Sequence[Any]
) -> Any:
    if not results:
        return functools.lru_cache(maxsize, typed)(function)
    waiting = dict(results)

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        return waiting.pop(args) if waiting else function(*args, **keywords)

    cached = functools.lru_cache(maxsize, typed)(call)
    for args in list(waiting):
        cached(*args)
    cached.__wrapped__ = function
    return cached


def _is_small_data(value: object) -> bool:
    """False for a model or a client, which a worker had better make for itself."""
    parts, seen = [value], set()
    for part in parts:
        kind = type(part)
        if plain_data.is_scalar(part):
            if not plain_data.is_small(part):
                return False
        elif id(part) not in seen and not issubclass(kind, _ENDS + GENERATORS):
            seen.add(id(part))
            makers = (vars(base).get("__new__") for base in kind.__mro__)
            maker = next(found for found in makers if type(found) is types.BuiltinFunctionType)
            parts += gc.get_referents(part)
            is_data = maker.__self__ in _DATA and not hasattr(kind, "__del__")
            if not is_data or len(parts) > 4 * plain_data.SMALL:
                return False
    return True
