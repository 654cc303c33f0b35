"""The immutable data that an analysis may take for a constant."""

import math
from typing import Any

MAX_CONSTANT_ITEMS = 256


def spelled(value: Any) -> str:
    """A repr that does not depend on the hash seed."""
    if type(value) is frozenset:
        return f"frozenset([{', '.join(sorted(map(spelled, value)))}])"
    if type(value) is tuple:
        return f"({''.join(spelled(item) + ', ' for item in value)})"
    return repr(value)


def is_constant(value: object) -> bool:
    if type(value) is tuple or type(value) is frozenset:
        return len(value) <= MAX_CONSTANT_ITEMS and all(map(is_constant, value))
    if type(value) is float:
        return math.isfinite(value)
    if type(value) is int:
        return value.bit_length() <= 256
    return value is None or type(value) in (str, bytes, bool)
