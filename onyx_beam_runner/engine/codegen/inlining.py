"""What a generated loop does in place of calling a few simple functions."""

import json
from collections.abc import Callable
from typing import Any

from cybertron_transforms.usercode.packing import Constant, Packed
from onyx_beam_runner.engine.codegen.code import Code

_scan_json = json.JSONDecoder().scan_once  # type: ignore[attr-defined]


def _behind_json_loads() -> list[object]:
    decoder = vars(json)["_default_decoder"]
    methods = (getattr(type(decoder), name, None) for name in ("decode", "raw_decode"))
    return [json.loads, decoder, *methods, *vars(decoder).values()]


_UNPATCHED = _behind_json_loads()


def packing_expression(code: Code, packed: Packed, argument: str) -> str:
    if packed is None:
        return argument
    if isinstance(packed, Constant):
        return code.constant(packed.value)
    return code.pair(*(packing_expression(code, part, argument) for part in packed))


def json_loader() -> Callable[[Any], Any]:
    """`load_json`, unless that would skip a patch to `json.loads` or to what it calls."""
    is_unpatched = list(map(id, _behind_json_loads())) == list(map(id, _UNPATCHED))
    return load_json if is_unpatched else json.loads


def load_json(text: Any) -> Any:
    """`json.loads`, straight to the parser: the wrappers around it cost half as much again."""
    try:
        value, end = _scan_json(text, 0)
        if end == len(text):
            return value
    except (StopIteration, TypeError, ValueError):
        pass
    return json.loads(text)
