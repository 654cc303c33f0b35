"""What the pickles of libraries' objects leave out, and what those objects hold out of sight."""

import datetime
import io
import random
import sys
from typing import Any

import numpy as np

from onyx_runtime.data.array_layouts import layout_of
from onyx_runtime.data.snapshots import is_scalar_type

_TIED_TYPES = (np.memmap, random.Random)
# How pickles spell a module and a class. Each short name follows an opcode and its length.
_PICKLED_GENERATORS = (
    (b"numpy.random.", b"\x8c"),
    (b"\x8c\x06random", b"\x8c\x06Random"),
    (b"torch", b"\x8c\x09Generator"),
    (b"tensorflow", b"\x8c\x09Generator"),
)


def is_tied_down(value: Any) -> bool:
    """True if a copy would lack its file or its gradient, or would draw the same numbers again."""
    if is_a(value, "PIL.ImageFile", "ImageFile") or issubclass(type(value), _TIED_TYPES):
        return True
    return is_a(value, "torch", "Tensor") and (not value.is_leaf or value.grad is not None)


def has_generator(encoded: bytes) -> bool:
    """Whether a pickle in it holds a random generator, as that of a SciPy distribution does.

    Elements may share one, and each copy would start from the same state.
    """
    return any(module in encoded and name in encoded for module, name in _PICKLED_GENERATORS)


def hidden_parts(value: Any) -> list[Any]:
    """What a copy must have too, though it is no item or attribute, or its pickle may drop it."""
    kind = type(value)
    if issubclass(kind, np.ndarray):
        items = value.ravel().tolist() if kind is np.ndarray and value.dtype == "O" else []
        return [value.dtype.str, getattr(value, "hardmask", None), *layout_of(value), *items]
    if is_a(value, "pandas", "Series") or is_a(value, "pandas", "DataFrame"):
        return [value.attrs, *value.axes, *_objects_in_cells(value)]
    if issubclass(kind, datetime.datetime | datetime.time):
        return [part for part in (value.tzinfo, value.fold) if part]
    if issubclass(kind, np.character):
        return [len(value)]  # Its pickle drops zeros at the end.
    if is_a(value, "tensorflow", "Tensor"):
        return [value.dtype.name]
    if issubclass(kind, BaseException):
        return [value.args, value.__cause__, value.__context__, value.__traceback__]
    if issubclass(kind, io.BytesIO | io.StringIO):
        return [value.getvalue(), value.tell()]
    if is_a(value, "xml.etree.ElementTree", "Element"):
        return [value.tag, value.attrib, value.text, value.tail, *value]
    if is_a(value, "PIL.Image", "Image"):
        palette = value.palette and (value.palette.mode, value.getpalette(None))
        return [value.format, ascii(dict(value.getexif())), ascii(palette)]
    return []


def _objects_in_cells(table: Any) -> list[Any]:
    """With those among its labels and categories."""
    dtypes = [table.dtype] if table.ndim == 1 else table.dtypes.tolist()
    axes = [
        *table.axes,
        *(dtype.categories for dtype in dtypes if dtype.kind == "O" and dtype == "category"),
    ]
    labels = (axis for axis in axes if axis.dtype == object and axis.nlevels == 1)
    cells = [label for axis in labels for label in axis.tolist()]
    if (is_objects := np.asarray(table.dtypes == np.dtype(object))).any():
        cells += (
            (table if table.ndim == 1 else table.iloc[:, is_objects]).to_numpy().ravel().tolist()
        )
    return [cell for cell in cells if not is_scalar_type(type(cell))]


def is_a(value: object, module: str, name: str) -> bool:
    """It imports nothing."""
    return issubclass(type(value), getattr(sys.modules.get(module), name, ()))
