"""What the pickles of libraries' objects leave out, and what those objects hold out of sight."""

import datetime
import gc
import io
import random
import sys
from contextlib import suppress
from functools import lru_cache
from operator import itemgetter
from typing import Any

import numpy as np

from onyx_beam_runner.packing.array_layouts import layout_of
from onyx_runtime.data.snapshots import is_scalar_type

_MOST_OVERLAP_CHECKS = 10_000
_ARRAY_TYPES = (
    *(("numpy", "ndarray"), ("numpy", "void"), ("torch", "Tensor")),
    *(("pandas", "Series"), ("pandas", "DataFrame"), ("pandas.api.extensions", "ExtensionArray")),
    *(("scipy.sparse", "spmatrix"), ("scipy.sparse", "sparray")),
    *(("xarray", "DataArray"), ("xarray", "Dataset"), ("PIL.Image", "Image")),
)
_TIED_TYPES = (np.memmap, random.Random)
# How pickles spell a module and a class. Each short name follows an opcode and its length.
_PICKLED_GENERATORS = (
    (b"numpy.random.", b"\x8c"),
    (b"\x8c\x06random", b"\x8c\x06Random"),
    (b"torch", b"\x8c\x09Generator"),
    (b"tensorflow", b"\x8c\x09Generator"),
)
_byte_bounds = getattr(np.lib, "array_utils", np).byte_bounds


def is_tied_down(value: Any) -> bool:
    """True if a copy would lack its file or its gradient, or would draw the same numbers again."""
    if _is_a(value, "PIL.ImageFile", "ImageFile") or issubclass(type(value), _TIED_TYPES):
        return True
    return _is_a(value, "torch", "Tensor") and (not value.is_leaf or value.grad is not None)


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
    if _is_a(value, "pandas", "Series") or _is_a(value, "pandas", "DataFrame"):
        return _objects_in_cells(value)
    if issubclass(kind, datetime.datetime | datetime.time):
        return [part for part in (value.tzinfo, value.fold) if part]
    if issubclass(kind, np.character):
        return [len(value)]  # Its pickle drops zeros at the end.
    if _is_a(value, "tensorflow", "Tensor"):
        return [value.dtype.name]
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
    """Whether it is an array, or a frame, tensor or image that is built on arrays."""
    kind: type = type(value)
    return _is_array_type(kind)


def share_memory(holders: list[Any]) -> bool:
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
    images = (one for one in holders if _is_a(one, "PIL.Image", "Image") and one.mode != "RGB")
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
    if issubclass(type(holder), np.void):
        return [holder.base] if issubclass(type(holder.base), np.ndarray) else []
    if _is_a(holder, "pandas", "DataFrame"):
        return [array for _, column in holder.items() for array in _arrays_in(column)]
    if _is_a(holder, "pandas", "Series"):
        return _arrays_in(holder.values)
    if _is_a(holder, "torch", "Tensor"):
        with suppress(TypeError, RuntimeError):  # It is on a GPU, or of a type that NumPy lacks.
            return [holder.detach().numpy()]
        return []
    if _is_a(holder, "PIL.Image", "Image"):
        return []
    # xarray's `data` would load a variable that is still on disk.
    if _is_a(holder, "xarray", "Dataset"):
        found = gc.get_referents(*(one.variable for one in holder.data_vars.values()))
    elif _is_a(holder, "xarray", "DataArray"):
        found = gc.get_referents(holder.variable)
    else:  # A sparse matrix, or one of pandas' own arrays.
        found = [*getattr(holder, "__dict__", {}).values(), *gc.get_referents(holder)]
    return [array for array in found if issubclass(type(array), np.ndarray)]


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


def _is_a(value: object, module: str, name: str) -> bool:
    """It imports nothing."""
    return issubclass(type(value), getattr(sys.modules.get(module), name, ()))
