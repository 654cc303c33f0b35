"""Recognises a function that only packs its argument into pairs, as `lambda x: (x, 1)` does."""

import dis
from types import FunctionType
from typing import Any, NamedTuple, TypeAlias


class Constant(NamedTuple):
    value: Any


class Pair(NamedTuple):
    first: "Packed"
    second: "Packed"


Packed: TypeAlias = Constant | Pair | None  # None stands for the argument.


def packed_pair(function: object) -> Pair | None:
    """What such a function returns. It cannot raise, so no traceback will miss its frame."""
    if type(function) is not FunctionType:
        return None
    code = function.__code__
    if code.co_argcount != 1 or code.co_varnames[1:]:
        return None
    stack: list[Packed] = []
    for instruction in dis.get_instructions(code):
        match instruction.opname.replace("_BORROW", ""):
            case "RESUME":
                pass
            case "LOAD_FAST" | "LOAD_FAST_LOAD_FAST" as loads:
                stack += [None] * loads.count("LOAD")
            case "LOAD_CONST" | "LOAD_SMALL_INT":
                stack.append(Constant(instruction.argval))
            case "BUILD_TUPLE" if instruction.argval == 2:
                stack[-2:] = [Pair(*stack[-2:])]
            case "RETURN_VALUE" if isinstance(result := stack[-1], Pair):
                return result
            case _:
                break
    return None
