"""Compressing the control messages of a job whose links may be slow.

The largest are a job's program and each task's sizes by partition. Tasks wait for both.
"""

import pyarrow as pa

_LEAST_BYTES = 1 << 10
_MARK = b"Z"  # No pickle of protocol 2 or later starts with it.
_HEADER_BYTES = len(_MARK) + 8


def shrunk(pickled: bytes) -> bytes:
    """A compressed form of the message if that is worth making, or else the message."""
    if len(pickled) < _LEAST_BYTES:
        return pickled
    body: bytes = pa.compress(pickled, "zstd", asbytes=True)
    return min(pickled, _MARK + len(pickled).to_bytes(8) + body, key=len)


def unshrunk(message: bytes) -> bytes:
    """The pickle that was sent, whether or not it was `shrunk`."""
    if not message.startswith(_MARK):
        return message
    size = int.from_bytes(message[len(_MARK) : _HEADER_BYTES])
    return bytes(pa.decompress(memoryview(message)[_HEADER_BYTES:], size, "zstd", asbytes=True))
