"""Recognises the DoFns and wrappers that Beam builds. All uses of Beam's internals are here."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from apache_beam.transforms import core, util

from cybertron_transforms.usercode.source import nested_code

DoFn = core.DoFn


class Form(enum.Enum):
    """How a step calls the user's function, and what it does with the result."""

    FLAT_MAP = enum.auto()
    MAP = enum.auto()
    FLAT_MAP_TUPLE = enum.auto()
    MAP_TUPLE = enum.auto()
    FILTER = enum.auto()


class Callee(NamedTuple):
    form: Form
    function: Any


def _inner_code(function: Callable[..., Any], name: str = "<lambda>") -> list[CodeType]:
    return [code for code in nested_code(function.__code__) if code.co_name == name]


_WRAPPERS = {
    code: form
    for factory, form in [
        (core.Map, Form.MAP),
        (core.MapTuple, Form.MAP_TUPLE),
        (core.FlatMapTuple, Form.FLAT_MAP_TUPLE),
        (core.Filter, Form.FILTER),
    ]
    for code in _inner_code(factory)
}
_COLLECT_VALUES = _inner_code(util._CoGBKImpl.expand, "collect_values")
_RESTORE_TAGS = _inner_code(util.CoGroupByKey.expand)

# The parameters that tell a DoFn nothing about its element.
_CONTEXT_PARAMETERS = (
    DoFn.TimestampParam,
    DoFn.WindowParam,
    DoFn.PaneInfoParam,
    DoFn.SideInputParam,
)


def wrapped_callee(dofn: Any) -> Callee | None:
    """The user's function under Map, FlatMap and their kin, or None for a DoFn class."""
    if type(dofn) is not core.CallableWrapperDoFn:
        return None
    function = dofn._fn
    if isinstance(function, FunctionType) and function.__code__ in _WRAPPERS:
        return Callee(_WRAPPERS[function.__code__], _cell(function, "fn"))
    return Callee(Form.FLAT_MAP, function)


def sees_more_than_its_argument(dofn: Any) -> bool:
    """Whether Beam looks at the elements for this DoFn, or hands them to it in another way."""
    if not isinstance(dofn, DoFn) or isinstance(dofn, core.RestrictionProvider):
        return True
    if dofn._process_batch_defined or dofn._process_yields_batches:
        return True
    if getattr(dofn, "_runtime_output_constraints", None):
        return True
    names, defaults = core.get_function_arguments(dofn, "process")
    special = list(filter(_is_special, defaults))
    if special and len(names) == len(defaults) and _is_special(defaults[0]):
        if defaults[0] != DoFn.ElementParam:
            return True
        special = special[1:]
    return not all(
        parameter in _CONTEXT_PARAMETERS
        or parameter is DoFn.BundleFinalizerParam
        or isinstance(parameter, DoFn.BundleContextParam | DoFn.SetupContextParam)
        for parameter in special
    )


def passes_arguments_as_given(dofn: Any) -> bool:
    """False if Beam slips windows, timestamps and the like in among the step's arguments."""
    return not any(map(_is_special, core.get_function_arguments(dofn, "process")[1]))


def cogrouped_tags(dofn: Any) -> list[str] | None:
    """The tags of a CoGroupByKey's sides, if this is its step that sorts values by tag."""
    callee = wrapped_callee(dofn)
    if callee and getattr(callee.function, "__code__", None) in _COLLECT_VALUES:
        return list(_cell(callee.function, "tags"))
    return None


def restored_tags(function: Any) -> tuple[Sequence[Any], bool] | None:
    """For a CoGroupByKey's RestoreTags function, the user's tags and whether they key a dict."""
    if not isinstance(function, FunctionType) or function.__code__ not in _RESTORE_TAGS:
        return None
    restore = _cell(function, "restore_tags")
    return _cell(restore, "tags"), "tuple" not in restore.__code__.co_names


def _is_special(default: object) -> bool:
    return isinstance(default, core._DoFnParam) or default is DoFn.BundleFinalizerParam


def _cell(function: FunctionType, name: str) -> Any:
    return inspect.getclosurevars(function).nonlocals[name]
