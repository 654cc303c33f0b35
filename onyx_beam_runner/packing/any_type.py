"""A coder for any type: Beam's, or a pickle that keeps objects' identities and arrays' layouts."""

import io
import json.decoder
import math
import pickle
from typing import Any

import numpy as np
from apache_beam import coders

from onyx_runtime.data.array_layouts import reduce_with_layout

# A NaN equals nothing, so code finds these by `is` and `in`. Checkpoints hold their names.
NAMED_NANS = {"numpy": np.nan, "math": math.nan, "json": vars(json.decoder)["NaN"]}
PICKLED_NAN = pickle.BINFLOAT + b"\x7f\xf8\0\0\0\0\0\0"

_NAMES = {id(nan): name for name, nan in NAMED_NANS.items()}
_BEAMS = coders.FastPrimitivesCoder().get_impl()
_PICKLE = b"\xfe"  # No encoding of Beam's begins with it.


class _Pickler(pickle.Pickler):
    def persistent_id(self, value: Any) -> str | None:
        return _NAMES.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        return reduce_with_layout(value)


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, name: str) -> Any:
        return NAMED_NANS[name]


class AnyTypeCoder:
    def encode(self, value: Any) -> bytes:
        return _BEAMS.encode(value)  # type: ignore[no-any-return]

    def encode_with_identities(self, value: Any) -> bytes:
        file = io.BytesIO()
        file.write(_PICKLE)
        _Pickler(file, protocol=5).dump(value)
        return file.getvalue()

    def decode(self, encoded: bytes) -> Any:
        if encoded[:1] == _PICKLE:
            return _Unpickler(io.BytesIO(encoded[1:])).load()
        return _BEAMS.decode(encoded)
