"""Finds the user's function inside the DoFn that Map, FlatMap, Filter and their kin build."""

from enum import Enum, auto
from types import FunctionType
from typing import Any, NamedTuple

import apache_beam as beam

from cybertron_transforms.compat import dofns
from cybertron_transforms.compat.probes import probe


class CallStyle(Enum):
    """What a step does with its function's result."""

    MAP = auto()
    FLAT_MAP = auto()
    FILTER = auto()


class UserFunction(NamedTuple):
    function: Any
    style: CallStyle = CallStyle.FLAT_MAP
    unpacks: bool = False  # The element's items are the first arguments, as in MapTuple.


_MAKERS = {
    beam.Map: (CallStyle.MAP, False),
    beam.MapTuple: (CallStyle.MAP, True),
    beam.FlatMapTuple: (CallStyle.FLAT_MAP, True),
    beam.Filter: (CallStyle.FILTER, False),
}
_LAMBDAS = {code: how for maker, how in _MAKERS.items() for code in dofns.inner_code(maker)}


def user_function(dofn: beam.DoFn) -> UserFunction | None:
    """None for a DoFn class. Trust the answer only if `function_wrappers` holds."""
    wrapped = dofns.wrapped_callable(dofn)
    if type(wrapped) is FunctionType and wrapped.__code__ in _LAMBDAS:
        return UserFunction(dofns.lambda_target(wrapped), *_LAMBDAS[wrapped.__code__])
    return None if wrapped is None else UserFunction(wrapped)


@probe("how Map and Filter wrap a function")
def function_wrappers() -> bool:
    pair = (1, 2)
    results = {
        (CallStyle.MAP, False): [(pair,)],
        (CallStyle.MAP, True): [pair],
        (CallStyle.FLAT_MAP, True): pair,
        (CallStyle.FILTER, False): [pair],
    }
    wrappers = {dofns.built(code, _arguments): how for code, how in _LAMBDAS.items()}
    return set(wrappers.values()) == results.keys() and all(
        wrapper(pair) == results[how] and dofns.lambda_target(wrapper) is _arguments
        for wrapper, how in wrappers.items()
    )


def _arguments(*given: object) -> object:
    return given
