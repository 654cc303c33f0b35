"""Frames: the records of one partition as an Arrow batch, compressed and checksummed.

A batch has one row of three lists, so that the lists may differ in length: a keyless edge has no
keys, and records that share a context (timestamp, windows and pane) carry it once, or not at all.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from xxhash import xxh3_64, xxh3_64_intdigest

from onyx_ir.properties import Compression

Indices = NDArray[np.int64]

# What a record is taken to cost in memory beyond its bytes, once it is Python objects.
RECORD_OVERHEAD = 100

_SCHEMA = pa.schema([(name, pa.list_(pa.binary())) for name in ("keys", "values", "contexts")])
_CHECKSUM = struct.Struct("<Q")
_HEADER = struct.Struct("<QQ")  # Codec, and size before compression. Keeps Arrow aligned.
_CODECS = tuple(Compression)
_SAMPLE_BYTES = 1 << 15
_WORTHWHILE_RATIO = 0.85

NOTHING = pa.array([], pa.binary())


class Records(NamedTuple):
    """Arrow arrays of encoded records."""

    keys: pa.Array
    values: pa.Array
    contexts: pa.Array

    def take(self, rows: Indices) -> "Records":
        indices, size = pa.array(rows), len(self.values)
        return Records(*(part.take(indices) if len(part) == size else part for part in self))

    def weights(self) -> Indices:
        """The memory that each record needs."""
        return self.sizes() + RECORD_OVERHEAD

    def sizes(self) -> Indices:
        sizes = np.zeros(len(self.values), np.int64)
        for part in self:
            if len(part) == len(sizes):
                offsets = np.frombuffer(part.buffers()[1], np.int32, len(part) + 1, 4 * part.offset)
                sizes += np.diff(offsets)
        return sizes

    def with_every_context(self) -> "Records":
        if len(self.contexts) != 1:
            return self
        return self._replace(contexts=pa.repeat(self.contexts[0], len(self.values)))


def to_list(array: pa.Array) -> list[bytes]:
    """Several times faster than `to_pylist` on some releases of Arrow."""
    found: list[bytes] = array.to_numpy(zero_copy_only=False).tolist()
    return found


def pack(records: Records, cuts: Sequence[int] | Indices, codec: Compression) -> list[bytes]:
    """Makes a frame of the records between each cut and the next."""
    count, bounds = len(cuts) - 1, pa.array(cuts, pa.int32())
    columns = []
    for part in records:
        if len(part) == len(records.values):
            columns.append(pa.ListArray.from_arrays(bounds, part))
        else:
            columns.append(pa.repeat(pa.scalar(to_list(part), _SCHEMA.types[0]), count))
    batch = pa.RecordBatch.from_arrays(columns, schema=_SCHEMA)
    raw = [batch.slice(row, 1).serialize() for row in range(count)]
    if not _compresses(max(raw, key=len), codec):
        codec = Compression.NONE
    return [_seal(buffer, codec) for buffer in raw]


def unpack(frame: bytes) -> Records:
    codec, size = _HEADER.unpack_from(frame)
    buffer = pa.py_buffer(frame)[_HEADER.size : -_CHECKSUM.size]
    if _CODECS[codec] is not Compression.NONE:
        buffer = pa.decompress(buffer, size, _CODECS[codec].value)
    batch = pa.ipc.read_record_batch(buffer, _SCHEMA)
    return Records(*(column.flatten() for column in batch.columns))


def is_intact(frame: bytes) -> bool:
    body = memoryview(frame)[: -_CHECKSUM.size]
    return frame[-_CHECKSUM.size :] == _CHECKSUM.pack(xxh3_64_intdigest(body))


def _compresses(buffer: pa.Buffer, codec: Compression) -> bool:
    if codec is Compression.NONE:
        return False
    start = max(0, (len(buffer) - _SAMPLE_BYTES) // 2)
    sample = buffer[start : start + _SAMPLE_BYTES]
    return len(pa.compress(sample, codec.value)) < _WORTHWHILE_RATIO * len(sample)


def _seal(buffer: pa.Buffer, codec: Compression) -> bytes:
    header = _HEADER.pack(_CODECS.index(codec), len(buffer))
    body = buffer if codec is Compression.NONE else pa.compress(buffer, codec.value)
    checksum = xxh3_64(header)
    checksum.update(body)
    return b"".join((header, body, _CHECKSUM.pack(checksum.intdigest())))
