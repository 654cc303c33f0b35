"""What a generated loop does in place of calling a few simple functions."""

import json
from typing import Any

from cybertron_transforms.usercode.packing import Constant, Packed
from onyx_beam_runner.engine.codegen.code import Code

_scan_json = json.JSONDecoder().scan_once  # type: ignore[attr-defined]


def packing_expression(code: Code, packed: Packed, argument: str) -> str:
    if packed is None:
        return argument
    if isinstance(packed, Constant):
        return code.constant(packed.value)
    return code.pair(*(packing_expression(code, part, argument) for part in packed))


def load_json(text: Any) -> Any:
    """`json.loads`, straight to the parser: the wrappers around it cost half as much again."""
    try:
        value, end = _scan_json(text, 0)
        if end == len(text):
            return value
    except (StopIteration, TypeError, ValueError):
        pass
    return json.loads(text)
