"""What the pickles of libraries' objects leave out, and what those objects hold out of sight."""

import datetime
import io
import sys
from operator import itemgetter
from typing import Any

import numpy as np

from onyx_runtime.data.snapshots import is_scalar_type

_MOST_OVERLAP_CHECKS = 10_000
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


def share_memory(arrays: list[Any]) -> bool:
    """Whether writing to one would show in another, as with an array and its row."""
    spans = sorted(((*_byte_bounds(one), one) for one in arrays), key=itemgetter(0))
    unended: list[tuple[int, Any]] = []
    checks = 0
    for start, end, array in spans:
        unended = [(other_end, other) for other_end, other in unended if other_end > start]
        checks += len(unended)
        others = (other for _, other in unended if other.flags.writeable or array.flags.writeable)
        if checks > _MOST_OVERLAP_CHECKS or any(np.shares_memory(array, one) for one in others):
            return True
        unended.append((end, array))
    return False


def _objects_in_cells(table: Any) -> list[Any]:
    is_objects = np.asarray(table.dtypes == np.dtype(object))
    if not is_objects.any():
        return []
    cells = (table if table.ndim == 1 else table.iloc[:, is_objects]).to_numpy().ravel().tolist()
    return [cell for cell in cells if not is_scalar_type(type(cell))]


def _is_a(value: object, module: str, name: str) -> bool:
    """It imports nothing."""
    return issubclass(type(value), getattr(sys.modules.get(module), name, ()))
