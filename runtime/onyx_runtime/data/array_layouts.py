"""How a NumPy array lies in memory, which its own pickle forgets.

Code sees that in `nditer` and `ravel("K")`, and in whether it may write to the array.
"""

import sys
from typing import Any

import numpy as np


def layout_of(array: Any) -> list[Any]:
    """What must be equal in a copy. Gaps between the items do not count."""
    if not array.size:
        return []
    steps = [step for step, length in zip(array.strides, array.shape, strict=True) if length > 1]
    order = sorted((n for n, step in enumerate(steps) if step), key=lambda n: -abs(steps[n]))
    masking = _is_masked(array) and (array.mask is np.ma.nomask, _chosen_fill(array))
    return [str((order, [step < 0 for step in steps], array.flags.writeable, masking))]


def reduce_with_layout(value: Any) -> Any:
    """A pickler's `reducer_override`. Checkpoints hold what it gives, so it names only NumPy."""
    if _is_masked(value):
        fill = _chosen_fill(value)
        arguments = value.data, value.mask, None, False, True, 0, fill, True, value.hardmask
        return np.ma.MaskedArray, arguments
    if type(value) is not np.ndarray or value.dtype.hasobject or not value.nbytes:
        return NotImplemented
    if value.flags.c_contiguous and value.flags.writeable:
        return NotImplemented
    directions = [slice(None, None, -1 if step < 0 else 1) for step in value.strides]
    distinct = [slice(None if step else 1) for step in value.strides]  # Broadcasting repeats one.
    whole: Any = value
    packed = whole[*directions, ...][*distinct, ...].copy(order="K")
    strides = (np.sign(value.strides) * packed.strides).tolist()
    offset = sum(step * (1 - n) for step, n in zip(strides, value.shape, strict=True) if step < 0)
    data = packed.ravel(order="K").tobytes()
    buffer = bytearray(data) if value.flags.writeable else data
    return np.ndarray, (value.shape, value.dtype, buffer, offset, strides)


def _chosen_fill(array: Any) -> Any:
    """None while it follows the type. Asking for `fill_value` would fix it, as unpickling does."""
    _, _, state = array[np.newaxis][:0].__reduce__()
    return state[-1]


def _is_masked(value: Any) -> bool:
    return "numpy.ma" in sys.modules and type(value) is np.ma.MaskedArray
