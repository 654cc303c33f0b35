"""Records arranged by key, and the two forms in which groups reach an engine."""

import operator
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, chain, groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from onyx_runtime.data.frames import NOTHING, Records, cut_by_weight, lengths_of, to_list
from onyx_runtime.protocol.blocks import Indices

BATCH_BYTES = 1 << 18  # Decoded at once; small enough to stay in the processor's cache.


@dataclass
class SmallGroups:
    """Many groups at once: group `i` has the records from `cuts[i]` to `cuts[i + 1]`."""

    keys: list[bytes] = field(default_factory=list)
    cuts: list[int] = field(default_factory=lambda: [0])
    values: list[bytes] = field(default_factory=list)
    contexts: list[bytes] = field(default_factory=list)

    def split(self, items: list[Any]) -> list[list[Any]]:
        """Cuts a list with an item for each record into a list for each group."""
        return [items[start:end] for start, end in pairwise(self.cuts)]


class Chunk(NamedTuple):
    size: int
    load: Callable[[], Records]


@dataclass
class LargeGroup:
    key: bytes
    chunks: list[Chunk]


class Arrangement:
    """An index of each key's records. Keys are sorted if `in_order`, else as they first came."""

    def __init__(self, records: Records, *, in_order: bool) -> None:
        numbered = records.keys.dictionary_encode()
        self._keys, numbers = numbered.dictionary, numbered.indices.to_numpy()
        small = np.min_scalar_type(len(self._keys))  # NumPy sorts the smallest types by radix.
        if in_order:
            by_key = pc.sort_indices(self._keys)
            ranks = np.empty(len(by_key), small)
            ranks[by_key.to_numpy()] = np.arange(len(by_key))
            self._keys, numbers = self._keys.take(by_key), ranks[numbers]
        self._records = records._replace(keys=NOTHING)
        self._rows = np.argsort(numbers.astype(small, copy=False), kind="stable")
        self._cuts = np.concatenate([[0], np.cumsum(np.bincount(numbers))])
        self._record_weights = self._records.weights()[self._rows]
        self.weights = np.add.reduceat(self._record_weights, self._cuts[:-1])
        self.weights += lengths_of(self._keys)

    def keys(self, first: int, end: int) -> list[bytes]:
        return to_list(self._keys[first:end])

    def records(self, first: int, end: int) -> tuple[Records, list[int]]:
        """The records of groups `first` to `end`, and the cuts between the groups."""
        cuts = self._cuts[first : end + 1]
        return self._records.take(self._rows[cuts[0] : cuts[-1]]), (cuts - cuts[0]).tolist()

    def chunks(self, group: int) -> list[Chunk]:
        within = slice(self._cuts[group], self._cuts[group + 1])
        rows = self._rows[within]
        return [
            Chunk(end - start, partial(self._records.take, rows[start:end]))
            for start, end in pairwise(cut_by_weight(self._record_weights[within], BATCH_BYTES))
        ]


class LazySequence(Sequence[Any]):
    """A list that decodes a chunk at a time, on every read. Changing it loads it whole."""

    def __init__(self, chunks: list[Chunk], decode: Callable[[Records], Iterable[Any]]) -> None:
        self._chunks, self._decode = chunks, decode
        self._starts = [0, *accumulate(chunk.size for chunk in chunks)]
        self._recent: tuple[int, list[Any]] = (-1, [])
        self._loaded: list[Any] | None = None

    def __len__(self) -> int:
        return self._starts[-1] if self._loaded is None else len(self._loaded)

    def __iter__(self) -> Iterator[Any]:
        if self._loaded is not None:
            return iter(self._loaded)
        return chain.from_iterable(self._decode(chunk.load()) for chunk in self._chunks)

    def __getitem__(self, index: Any) -> Any:
        if self._loaded is not None:
            return self._loaded[index]
        found = range(len(self))[index]
        if isinstance(found, range):
            return [self[position] for position in found]
        number, recent = bisect_right(self._starts, found) - 1, self._recent
        if recent[0] != number:
            self._recent = recent = (number, list(self._decode(self._chunks[number].load())))
        return recent[1][found - self._starts[number]]

    def __setitem__(self, index: Any, value: Any) -> None:
        self._load()[index] = value

    def __delitem__(self, index: Any) -> None:
        del self._load()[index]

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """A list's other methods, such as `sort`."""
        if name.startswith("_") or not hasattr(list, name):
            raise AttributeError(f"'list' object has no attribute {name!r}")
        return lambda *args, **kwargs: getattr(self._load(), name)(*args, **kwargs)

    def _load(self) -> list[Any]:
        if self._loaded is None:
            self._loaded = list(self)
        return self._loaded

    def picked(self, rows: Sequence[int]) -> "LazySequence":
        """The items at these ascending positions, just as lazily."""
        chunks = []
        for number, some in groupby(rows, lambda row: bisect_right(self._starts, row) - 1):
            within = np.fromiter(some, np.int64) - self._starts[number]
            chunks.append(Chunk(len(within), partial(_take, self._chunks[number], within)))
        return LazySequence(chunks, self._decode)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list | LazySequence):
            return NotImplemented
        return len(self) == len(other) and all(map(operator.eq, self, other))

    def __add__(self, other: Iterable[Any]) -> list[Any]:
        return [*self, *other]

    def __radd__(self, other: Iterable[Any]) -> list[Any]:
        return [*other, *self]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)

    def __repr__(self) -> str:
        return f"[{', '.join(map(repr, self))}]"


def _take(chunk: Chunk, rows: Indices) -> Records:
    return chunk.load().take(rows)
