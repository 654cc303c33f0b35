"""Finding the parts of an element that lie inside each other, as an array and its row do."""

import gc
import sys
from array import array as typed_array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
from google.protobuf.message import Message

from onyx_beam_runner.packing.library_objects import is_a

_MOST_OVERLAP_CHECKS = 10_000
_ARRAY_TYPES = (
    *(("numpy", "ndarray"), ("numpy", "void"), ("torch", "Tensor")),
    *(("pandas", "Series"), ("pandas", "DataFrame"), ("pandas.api.extensions", "ExtensionArray")),
    *(("scipy.sparse", "spmatrix"), ("scipy.sparse", "sparray")),
    *(("xarray", "DataArray"), ("xarray", "Dataset"), ("PIL.Image", "Image")),
    *(("builtins", "bytearray"), ("array", "array")),
)
_byte_bounds = getattr(np.lib, "array_utils", np).byte_bounds


def would_come_apart(parts: Mapping[int, Any]) -> bool:
    """Whether one of an element's parts, by id, lies inside another, and its copy would not."""
    by_kind: dict[type, list[Any]] = defaultdict(list)
    for part in parts.values():
        by_kind[type(part)].append(part)

    def those(is_wanted: Callable[[type], object]) -> list[Any]:
        return [part for kind in filter(is_wanted, by_kind) for part in by_kind[kind]]

    owners = those(attrgetter("__dictoffset__")) if dict in by_kind else []
    if any(id(vars(owner)) in parts for owner in owners):
        return True
    messages = those(lambda kind: issubclass(kind, Message))
    if len(messages) > 1 and any(id(one) in parts for one in _messages_in(messages)):
        return True
    return _share_memory(those(_is_array_type))


def _messages_in(messages: Iterable[Any]) -> Iterator[Any]:
    """At any depth. A message gives the same object for a field while that object is in use."""
    for field, value in chain.from_iterable(message.ListFields() for message in messages):
        if field.message_type:
            items = value.values() if isinstance(value, Mapping) else value
            found = [value] if isinstance(value, Message) else items
            inner = [one for one in found if isinstance(one, Message)]
            yield from chain(inner, _messages_in(inner))


def _share_memory(holders: list[Any]) -> bool:
    """Whether writing to one would show in another, as with an array or a frame and its row."""
    if len(holders) < 2:
        return False
    arrays = [(n, array) for n, one in enumerate(holders) for array in _arrays_in(one)]
    if _may_hold_an_image([array for _, array in arrays], holders):
        return True
    spans: list[tuple[Any, ...]] = [(*_byte_bounds(array), n, array) for n, array in arrays]
    unended: list[tuple[int, int, Any]] = []
    checks = 0
    for start, end, holder, array in sorted(spans, key=itemgetter(0)):
        unended = [span for span in unended if span[0] > start]
        others = [other for _, its_holder, other in unended if its_holder != holder]
        checks += len(others)
        others = [other for other in others if other.flags.writeable or array.flags.writeable]
        if checks > _MOST_OVERLAP_CHECKS or any(np.shares_memory(array, one) for one in others):
            return True
        unended.append((end, holder, array))
    return False


def _may_hold_an_image(arrays: list[Any], holders: list[Any]) -> bool:
    """`Image.fromarray` copies RGB pixels. It borrows most others, and does not tell from where."""
    images = (one for one in holders if is_a(one, "PIL.Image", "Image") and one.mode != "RGB")
    if not (pixels := min((one.width * one.height for one in images), default=0)):
        return False
    wholes = (one.base if type(one.base) is np.ndarray else one for one in arrays)
    return any(whole.nbytes >= pixels for whole in wholes)


@lru_cache(maxsize=1024)
def _is_array_type(kind: type) -> bool:
    return any(issubclass(kind, getattr(sys.modules.get(m), name, ())) for m, name in _ARRAY_TYPES)


def _arrays_in(holder: Any) -> list[Any]:
    """Views of its memory. It copies and loads nothing."""
    if issubclass(type(holder), np.ndarray):
        mask: Any = getattr(holder, "mask", None)
        return [holder, mask] if type(mask) is np.ndarray else [holder]
    if issubclass(type(holder), bytearray | typed_array):
        return [np.frombuffer(holder, np.uint8)]
    if issubclass(type(holder), np.void):
        return [holder.base] if issubclass(type(holder.base), np.ndarray) else []
    if is_a(holder, "pandas", "DataFrame"):
        return [array for _, column in holder.items() for array in _arrays_in(column)]
    if is_a(holder, "pandas", "Series"):
        return _arrays_in(holder.values)
    if is_a(holder, "torch", "Tensor"):
        with suppress(TypeError, RuntimeError):  # It is on a GPU, or of a type that NumPy lacks.
            return [holder.detach().numpy()]
        return []
    if is_a(holder, "PIL.Image", "Image"):
        return []
    # xarray's `data` would load a variable that is still on disk.
    if is_a(holder, "xarray", "Dataset"):
        found = gc.get_referents(*(one.variable for one in holder.data_vars.values()))
    elif is_a(holder, "xarray", "DataArray"):
        found = gc.get_referents(holder.variable)
    else:  # A sparse matrix, or one of pandas' own arrays.
        found = [*getattr(holder, "__dict__", {}).values(), *gc.get_referents(holder)]
    return [array for array in found if issubclass(type(array), np.ndarray)]
