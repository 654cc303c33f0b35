"""Keeps the class of a stateful DoFn's element, which crosses its edge as a key and a value.

If the pair is no plain tuple, a prefix of its context says how to make it again.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import repeat
from typing import Any

import apache_beam as beam

MARK = (-1 << 63).to_bytes(8, "little", signed=True)  # No timestamp is this early.
_HEAD = len(MARK) + 4  # The size of the description follows the mark.
_CODER = beam.coders.FastPrimitivesCoder()
_LIST_TAG = _CODER.encode([])[0]

Maker = Callable[[Any, Any], Any]


def prefix_of(context: bytes) -> bytes:
    """The part of an encoded context that describes its pair. It is empty for a plain tuple."""
    if not context.startswith(MARK):
        return b""
    return context[: _HEAD + int.from_bytes(context[len(MARK) : _HEAD], "little")]


def prefix_for(pair: Any) -> bytes:
    kind: Any = type(pair)
    if kind is beam.Row:
        return _prefix_for_shape(tuple(vars(pair)))
    if is_made_of_its_items(kind):
        return _prefix_for_shape(kind)
    return _prefix([pair])


def prefix_for_class(kind: type) -> bytes:
    """For a class that `is_made_of_its_items`."""
    return b"" if kind is tuple else _prefix_for_shape(kind)


def is_made_of_its_items(kind: type) -> bool:
    return kind is list or (issubclass(kind, tuple) and not kind.__dictoffset__)


def pairs_of(key: Any, values: Sequence[Any], contexts: Sequence[bytes]) -> Iterable[Any]:
    """One key's elements, as their producers made them."""
    if type(contexts) is list and MARK not in b"".join(contexts):
        return zip(repeat(key), values)
    return (
        _maker(prefix)(key, value) if (prefix := prefix_of(context)) else (key, value)
        for value, context in zip(values, contexts, strict=True)
    )


def _prefix(description: Any) -> bytes:
    encoded = _CODER.encode(description)
    return MARK + len(encoded).to_bytes(4, "little") + bytes(encoded)


_prefix_for_shape = lru_cache(256)(_prefix)


def _maker(prefix: bytes) -> Maker:
    if prefix[_HEAD] == _LIST_TAG:  # The whole pair, of which each record needs its own copy.
        return lambda key, value: _CODER.decode(prefix[_HEAD:])[0]
    return _maker_for_shape(prefix)


@lru_cache(256)
def _maker_for_shape(prefix: bytes) -> Maker:
    shape = _CODER.decode(prefix[_HEAD:])
    if type(shape) is tuple:
        return lambda *items: beam.Row(**dict(zip(shape, items, strict=True)))
    if shape is list:
        return lambda key, value: [key, value]
    return lambda *items: tuple.__new__(shape, items)
