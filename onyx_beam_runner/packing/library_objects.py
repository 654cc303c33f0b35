"""What the pickles of libraries' objects leave out, and what those objects hold out of sight."""

import datetime
import gc
import io
import sys
from contextlib import suppress
from functools import lru_cache
from operator import itemgetter
from typing import Any

import numpy as np

from onyx_runtime.data.snapshots import is_scalar_type

_MOST_OVERLAP_CHECKS = 10_000
_ARRAY_TYPES = (
    *(("numpy", "ndarray"), ("torch", "Tensor")),
    *(("pandas", "Series"), ("pandas", "DataFrame")),
    *(("xarray", "DataArray"), ("xarray", "Dataset")),
)
_byte_bounds = getattr(np.lib, "array_utils", np).byte_bounds


def is_tied_down(value: Any) -> bool:
    """True if a copy would lack its file, or what it was computed from."""
    if _is_a(value, "PIL.ImageFile", "ImageFile") or issubclass(type(value), np.memmap):
        return True
    return _is_a(value, "torch", "Tensor") and not value.is_leaf


def hidden_parts(value: Any) -> list[Any]:
    """What a copy must have too, though it is no item or attribute, or its pickle may drop it."""
    kind = type(value)
    if issubclass(kind, np.ndarray):
        items = value.ravel().tolist() if kind is np.ndarray and value.dtype == "O" else []
        return [value.dtype.str, getattr(value, "hardmask", None), *items]
    if _is_a(value, "pandas", "Series") or _is_a(value, "pandas", "DataFrame"):
        return _objects_in_cells(value)
    if issubclass(kind, datetime.datetime | datetime.time):
        return [value.tzinfo] if value.tzinfo else []
    if issubclass(kind, BaseException):
        return [value.args, value.__cause__, value.__context__, value.__traceback__]
    if issubclass(kind, io.BytesIO | io.StringIO):
        return [value.getvalue(), value.tell()]
    if _is_a(value, "xml.etree.ElementTree", "Element"):
        return [value.tag, value.attrib, value.text, value.tail, *value]
    if _is_a(value, "PIL.Image", "Image"):
        palette = value.palette and (value.palette.mode, value.getpalette(None))
        return [value.format, ascii(dict(value.getexif())), ascii(palette)]
    return []


def holds_numbers(value: Any) -> bool:
    """Whether it is an array, or a frame or tensor that is built on arrays."""
    kind: type = type(value)
    return _is_array_type(kind)


def share_memory(holders: list[Any]) -> bool:
    """Whether writing to one would show in another, as with an array or a frame and its row."""
    if len(holders) < 2:
        return False
    arrays = ((n, array) for n, one in enumerate(holders) for array in _arrays_in(one))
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


@lru_cache(maxsize=1024)
def _is_array_type(kind: type) -> bool:
    return any(issubclass(kind, getattr(sys.modules.get(m), name, ())) for m, name in _ARRAY_TYPES)


def _arrays_in(holder: Any) -> list[Any]:
    """Views of its memory. It copies and loads nothing."""
    if issubclass(type(holder), np.ndarray):
        return [holder]
    if _is_a(holder, "pandas", "DataFrame"):
        return [array for _, column in holder.items() for array in _arrays_in(column)]
    if _is_a(holder, "pandas", "Series"):
        return [holder.values] if isinstance(holder.dtype, np.dtype) else []
    if _is_a(holder, "torch", "Tensor"):
        with suppress(TypeError, RuntimeError):  # It is on a GPU, or of a type that NumPy lacks.
            return [holder.detach().numpy()]
        return []
    # Left are xarray's. Their `data` would load a variable that is still on disk.
    variables = holder.data_vars.values() if _is_a(holder, "xarray", "Dataset") else [holder]
    found = gc.get_referents(*(one.variable for one in variables))
    return [array for array in found if issubclass(type(array), np.ndarray)]


def _objects_in_cells(table: Any) -> list[Any]:
    is_objects = np.asarray(table.dtypes == np.dtype(object))
    if not is_objects.any():
        return []
    cells = (table if table.ndim == 1 else table.iloc[:, is_objects]).to_numpy().ravel().tolist()
    return [cell for cell in cells if not is_scalar_type(type(cell))]


def _is_a(value: object, module: str, name: str) -> bool:
    """It imports nothing."""
    return issubclass(type(value), getattr(sys.modules.get(module), name, ()))
