"""The two forms in which grouped records reach an engine."""

import operator
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, chain, groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from onyx_runtime.data.frames import Indices, Records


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


class LazySequence(Sequence[Any]):
    """Decodes a chunk at a time, as often as it is read. Otherwise like a list."""

    def __init__(self, chunks: list[Chunk], decode: Callable[[Records], Iterable[Any]]) -> None:
        self._chunks, self._decode = chunks, decode
        self._starts = [0, *accumulate(chunk.size for chunk in chunks)]
        self._recent: tuple[int, list[Any]] = (-1, [])

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self._decode(chunk.load()) for chunk in self._chunks)

    def __getitem__(self, index: Any) -> Any:
        found = range(len(self))[index]
        if isinstance(found, range):
            return [self[position] for position in found]
        number, recent = bisect_right(self._starts, found) - 1, self._recent
        if recent[0] != number:
            self._recent = recent = (number, list(self._decode(self._chunks[number].load())))
        return recent[1][found - self._starts[number]]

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


def cut_by_weight(weights: Indices, limit: int) -> list[int]:
    """Boundaries of runs that weigh about `limit`. A heavier item gets a run of its own."""
    heavy = weights > limit
    starts_run = np.diff(np.cumsum(weights) // limit).astype(bool) | heavy[1:] | heavy[:-1]
    return [0, *(np.flatnonzero(starts_run) + 1).tolist(), len(weights)]
