"""A digest of records that ignores their order, but not which partition each went to."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

value_hash = xxh3_64_intdigest

_ODD = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)


def add_to_digest(
    digest: int,
    partitions: NDArray[np.int64],
    keys: Sequence[bytes],
    values: Sequence[bytes],
    contexts: Sequence[bytes],
    stands_for: Mapping[int, int] | None = None,
) -> int:
    """Adds records to a digest. A column may be empty, or hold one entry for every record.

    `stands_for` has, by row, the `value_hash` to count in place of that of the value.
    """
    mixed = partitions.astype(np.uint64)
    for column, replaced in ((keys, None), (values, stands_for), (contexts, None)):
        if column:
            hashes = np.fromiter(map(value_hash, column), np.uint64)
            if replaced:
                hashes[np.fromiter(replaced, np.int64)] = np.fromiter(replaced.values(), np.uint64)
            mixed = _scramble(mixed) ^ hashes
    return (digest + int(_scramble(mixed).sum())) % (1 << 64)


def _scramble(numbers: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Mixes bits non-linearly, so that records that swap their values change the sum."""
    numbers = (numbers ^ (numbers >> _HALF)) * _ODD
    return (numbers ^ (numbers >> _HALF)) * _ODD
