"""A digest of records that ignores their order, but not which partition each went to."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

_ODD = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)


def add_to_digest(digest: int, partitions: NDArray[np.int64], *columns: Sequence[bytes]) -> int:
    """Adds records to a digest. A column may be empty, or hold one entry for every record."""
    mixed = partitions.astype(np.uint64)
    for column in filter(None, columns):
        mixed = _scramble(mixed) ^ np.fromiter(map(xxh3_64_intdigest, column), np.uint64)
    return (digest + int(_scramble(mixed).sum())) % (1 << 64)


def _scramble(numbers: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Mixes bits non-linearly, so that records that swap their values change the sum."""
    numbers = (numbers ^ (numbers >> _HALF)) * _ODD
    return (numbers ^ (numbers >> _HALF)) * _ODD
