"""What Beam records on a DoFn, and the functions that it builds around the user's."""

from collections.abc import Callable
from types import CellType, CodeType, FunctionType, SimpleNamespace
from typing import Any

import apache_beam as beam
from apache_beam.transforms import core, util

from cybertron_transforms.compat.probes import probe


def parameters(dofn: beam.DoFn) -> tuple[list[str], list[Any]]:
    """The names and the defaults of `process`, or of the function that it stands for."""
    return core.get_function_arguments(dofn, "process")  # type: ignore[no-any-return]


def is_filled_by_beam(default: object) -> bool:
    """Whether a parameter with this default gets a window, a timestamp, state or the like."""
    is_param = isinstance(default, type(beam.DoFn.ElementParam))
    return is_param or default is beam.DoFn.BundleFinalizerParam


def overrides(dofn: beam.DoFn, method: str) -> bool:
    found = getattr(dofn, method)
    return getattr(found, "__func__", found) is not getattr(beam.DoFn, method)


def overrides_add_inputs(fn: beam.CombineFn) -> bool:
    return getattr(fn.add_inputs, "__func__", None) is not beam.CombineFn.add_inputs


def yields_batches(dofn: beam.DoFn) -> bool:
    return bool(getattr(dofn.process, "_beam_yields_batches", False))


def output_constraints(dofn: beam.DoFn) -> Any:
    """The types that `--performance_runtime_type_check` demands of its outputs, if any."""
    return getattr(dofn, "_runtime_output_constraints", None)


def wrapped_callable(dofn: beam.DoFn) -> Any:
    """The function of a FlatMap, Beam's lambda around that of a Map, or None for a DoFn class."""
    return dofn._fn if type(dofn) is core.CallableWrapperDoFn else None


@probe("how a DoFn describes itself")
def dofn_marks() -> bool:
    @beam.DoFn.yields_batches
    def process(element: object, at: object = beam.DoFn.TimestampParam) -> None: ...

    dofn = core.CallableWrapperDoFn(process)
    beam.ParDo._add_type_constraint_from_consumer(SimpleNamespace(fn=dofn), "next", None)
    names, [default] = parameters(dofn)
    is_marked = yields_batches(dofn) and bool(output_constraints(dofn))
    is_described = names == ["element", "at"] and is_filled_by_beam(default)
    return is_marked and is_described and wrapped_callable(dofn) is process


def closure(function: Any) -> dict[str, Any]:
    """The variables that a function encloses. Empty for anything else."""
    cells = getattr(function, "__closure__", None) or ()
    return {function.__code__.co_freevars[i]: cell.cell_contents for i, cell in enumerate(cells)}


def inner_code(function: Callable[..., Any], name: str = "<lambda>") -> list[CodeType]:
    """The code of the functions that it defines. Code stays equal when it is pickled."""
    constants = function.__code__.co_consts
    return [code for code in constants if isinstance(code, CodeType) and code.co_name == name]


def built(code: CodeType, enclosed: object) -> FunctionType:
    """A function from inner code that encloses one variable, for a probe to try."""
    return FunctionType(code, {}, closure=(CellType(enclosed),))


def lambda_target(wrapper: FunctionType) -> Any:
    """The user's function inside the lambda of a Map, MapTuple, FlatMapTuple or Filter."""
    return closure(wrapper)["fn"]


def collected_tags(function: object) -> list[str] | None:
    """The tags of a CoGroupByKey's sides, if this is its function that sorts values by tag."""
    is_it = getattr(function, "__code__", None) in _collecting_code()
    return list(closure(function)["tags"]) if is_it else None


def restored_tags(function: object) -> tuple[list[Any], bool] | None:
    """For a CoGroupByKey's last function: the user's tags, and whether they key a dict."""
    if getattr(function, "__code__", None) not in inner_code(util.CoGroupByKey.expand):
        return None
    restore = closure(function)["restore_tags"]
    tags = closure(restore)["tags"]
    return tags, type(restore({str(number): [] for number in range(len(tags))})) is dict


def _collecting_code() -> list[CodeType]:
    return inner_code(util._CoGBKImpl.expand, "collect_values")


@probe("how CoGroupByKey sorts its values")
def co_group_steps() -> bool:
    collect = built(_collecting_code()[0], ["0", "1"])
    as_dict, as_tuple, last = inner_code(util.CoGroupByKey.expand)
    named, numbered = built(last, built(as_dict, ["a", "b"])), built(last, built(as_tuple, "01"))
    key, sides = collect("key", [("1", 7)])
    return (
        (collected_tags(collect), restored_tags(named)) == (["0", "1"], (["a", "b"], True))
        and named(key, sides) == ("key", {"a": [], "b": [7]})
        and numbered(key, sides) == ("key", ([], [7]))
    )
