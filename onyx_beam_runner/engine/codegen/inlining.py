"""Functions that a generated loop need not call as they are."""

import dis
import json
from collections.abc import Callable
from types import FunctionType
from typing import Any

from onyx_beam_runner.engine.codegen.code import Code

_scan_json = json.JSONDecoder().scan_once  # type: ignore[attr-defined]


def inlined_tuple(code: Code, function: object, argument: str) -> str | None:
    """The result of a function that only packs its argument with constants, as `(x, 1)` does.

    Such a function cannot raise, so no traceback will miss its frame.
    """
    if type(function) is not FunctionType:
        return None
    compiled = function.__code__
    if compiled.co_argcount != 1 or compiled.co_varnames[1:]:
        return None
    stack: list[str] = []
    for instruction in dis.get_instructions(compiled):
        match instruction.opname:
            case "RESUME":
                pass
            case "LOAD_FAST":
                stack.append(argument)
            case "LOAD_FAST_LOAD_FAST":
                stack += [argument, argument]
            case "LOAD_CONST":
                stack.append(code.constant(instruction.argval))
            case "BUILD_TUPLE" if instruction.argval == 2:
                stack[-2:] = [code.pair(*stack[-2:])]
            case "RETURN_VALUE" if code.type_of(stack[-1]) is tuple:
                return stack[-1]
            case _:
                break
    return None


def faster_twin(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a call with one argument."""
    return _load_json if function is json.loads else function


def _load_json(text: Any) -> Any:
    """Goes straight to the parser: the wrappers around it cost half as much again."""
    try:
        value, end = _scan_json(text, 0)
        if end == len(text):
            return value
    except (StopIteration, TypeError, ValueError):
        pass
    return json.loads(text)
