"""Estimating how much memory Python objects take. A small dict takes many times its encoding."""

import gc
import sys
from collections.abc import Collection, Sequence
from itertools import islice
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from onyx_runtime.data.groups import Chunk, Decode

_SAMPLE = 8
_SAMPLED_CHUNKS = 4
_MOST_PARTS = 32  # Of an object with more, this many stand for all.
_MOST_OBJECTS = 4096
_POINTER_BYTES = 8
_LEAVES = frozenset({str, bytes, int, float})
_SHARED = (type, ModuleType, FunctionType, MethodType, bool, type(None))


def size_of(value: object) -> int:
    """The bytes of an object, of all that it refers to, and of a list's pointer to it."""
    if type(value) in _LEAVES:
        return sys.getsizeof(value) + _POINTER_BYTES
    return _size_of_all([value])


def size_of_items(items: Collection[Any]) -> int:
    """The bytes of a collection's items, judged by a few that are spread over it."""
    sample = _spread(items, _SAMPLE)
    return _size_of_all(sample) * len(items) // len(sample) if sample else 0


def decoded_size(chunks: Sequence[Chunk], decode: Decode) -> int:
    """The bytes that a group's values would take in a list, judged by decoding a few."""
    decoded = count = 0
    for chunk in _spread(chunks, min(len(chunks) // _SAMPLE + 1, _SAMPLED_CHUNKS)):
        rows = _spread(range(chunk.size), _SAMPLE)
        sample = chunk.load().take(np.array(rows))
        # A native object may not tell its size.
        size = max(_size_of_all(decode(sample)), sample.values.nbytes)
        decoded += size * chunk.size // len(rows)
        count += chunk.size
    return decoded * sum(chunk.size for chunk in chunks) // max(count, 1)


def _spread(items: Collection[Any], count: int) -> list[Any]:
    """About `count` of the items. The step is odd, in case two kinds of item alternate."""
    step = len(items) // count | 1
    if type(items) in (list, range):
        return list(items[step // 2 :: step])  # type: ignore[index]
    return list(islice(items, step // 2, None, step))


def _size_of_all(objects: list[Any]) -> int:
    total = float(_POINTER_BYTES * len(objects))
    seen: set[int] = set()
    waiting = [(found, 1.0) for found in objects]  # Each with how many it stands for.
    for found, times in waiting:
        kind = type(found)
        if id(found) in seen or issubclass(kind, _SHARED):
            continue
        seen.add(id(found))
        total += times * _own_size(found)
        if kind not in _LEAVES and len(waiting) < _MOST_OBJECTS:
            for parts in (found.keys(), found.values()) if kind is dict else [_parts(found)]:
                some = _spread(parts, _MOST_PARTS) if len(parts) > 2 * _MOST_PARTS else parts
                waiting += [(part, times * len(parts) / len(some)) for part in some]
    return int(total)


def _parts(found: Any) -> Collection[Any]:
    return found if type(found) in (list, tuple, set) else gc.get_referents(found)


def _own_size(found: Any) -> int:
    kind = type(found)
    if kind is np.ndarray:  # One that was unpickled may not own its numbers.
        return max(sys.getsizeof(found), int(found.nbytes))
    if hasattr(kind, "SerializePartialToString"):  # A protocol buffer.
        return sys.getsizeof(found) + len(found.SerializePartialToString())
    if kind.__name__ == "Tensor" and kind.__module__ == "torch":
        return sys.getsizeof(found) + int(found.element_size() * found.numel())
    if type(kind.__sizeof__) is FunctionType:  # No code of the user's is run.
        return object.__sizeof__(found)
    return sys.getsizeof(found, 0)
