"""How Beam would call a DoFn's `process`, for the DoFns that a generated loop can call itself."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from types import CodeType
from typing import Any, TypeAlias

import apache_beam as beam
from apache_beam.internal.util import insert_values_in_args
from apache_beam.runners import common
from apache_beam.transforms import core
from apache_beam.transforms.userstate import StateSpec, TimerSpec

from onyx_beam_runner.compat.dofns import LoadedDoFn


class Shape(Enum):
    """What a function's result means."""

    MAP = auto()
    FLAT_MAP = auto()
    FILTER = auto()


class Parameter(Enum):
    ELEMENT = auto()
    KEY = auto()
    TIMESTAMP = auto()
    WINDOW = auto()
    PANE = auto()
    GIVEN = auto()  # A constant or a side input.


_PARAMETERS = (
    (beam.DoFn.ElementParam, Parameter.ELEMENT),
    (beam.DoFn.KeyParam, Parameter.KEY),
    (beam.DoFn.TimestampParam, Parameter.TIMESTAMP),
    (beam.DoFn.WindowParam, Parameter.WINDOW),
    (beam.DoFn.PaneInfoParam, Parameter.PANE),
)

Positional: TypeAlias = Parameter | StateSpec | TimerSpec


@dataclass(frozen=True)
class DirectCall:
    function: Callable[..., Any]
    shape: Shape
    unpacks: bool  # The element is the function's first arguments.
    rejects_strings: bool  # Beam refuses a str, bytes or dict as this DoFn's first result.
    positional: Sequence[Positional]
    args: Sequence[Any]
    kwargs: dict[str, Any]

    def arguments(self, side_inputs: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        """Those that are given, at their positions in the call."""
        args, kwargs = insert_values_in_args(self.args, self.kwargs, side_inputs)
        return args, kwargs


def direct_call(dofn: LoadedDoFn) -> DirectCall | None:
    method = common.MethodWrapper(dofn.fn, "process")
    function = method.method_value
    special = [_positional(default) for default in method.defaults if _is_special(default)]
    if (
        None in special
        or (Parameter.KEY in special and not dofn.is_stateful)  # Beam checks each for being a pair.
        or dofn.takes_batches
        or getattr(function, "_beam_yields_batches", False)
        or getattr(dofn.fn, "_runtime_output_constraints", None)
    ):
        return None
    places, args, kwargs = common._get_arg_placeholders(method, list(dofn.args), dict(dofn.kwargs))
    filled = {index: _positional(parameter) for index, parameter in places}
    positional = [filled.get(index) or Parameter.GIVEN for index in range(len(args))]
    wrapper = _wrappers().get(getattr(dofn.wrapped, "__code__", None))
    if wrapper and positional[0] is Parameter.ELEMENT:
        cell = dofn.wrapped.__closure__[dofn.wrapped.__code__.co_freevars.index("fn")]
        return DirectCall(cell.cell_contents, *wrapper, False, positional, args, kwargs)
    rejects_strings = dofn.wrapped is None and not inspect.isgeneratorfunction(function)
    return DirectCall(function, Shape.FLAT_MAP, False, rejects_strings, positional, args, kwargs)


def _is_special(default: object) -> bool:
    return isinstance(default, core._DoFnParam) or default is beam.DoFn.BundleFinalizerParam


def _positional(parameter: Any) -> Positional | None:
    if isinstance(parameter, beam.DoFn.StateParam):
        return parameter.state_spec
    if isinstance(parameter, beam.DoFn.TimerParam):
        return parameter.timer_spec
    return next((ours for theirs, ours in _PARAMETERS if theirs == parameter), None)


@cache
def _wrappers() -> dict[CodeType | None, tuple[Shape, bool]]:
    """Beam's lambdas by their code, which stays equal through pickling."""
    makers = {
        beam.Map: (Shape.MAP, False),
        beam.MapTuple: (Shape.MAP, True),
        beam.FlatMapTuple: (Shape.FLAT_MAP, True),
        beam.Filter: (Shape.FILTER, False),
    }
    return {
        make(function).fn._fn.__code__: form
        for make, form in makers.items()
        for function in (lambda element: element, lambda element, extra=None: element)
    }
