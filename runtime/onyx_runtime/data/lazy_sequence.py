"""A group that is too large for memory, as a sequence that is decoded a chunk at a time."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain
from typing import Any

from onyx_runtime.data.groups import Chunk, Decode
from onyx_runtime.data.record_cache import GroupChunk, RecordCache


class LazySequence(Sequence[Any]):
    """Can be measured, indexed and iterated as a list can. Other uses need a real list.

    It is no subclass of `list`, whose storage C code would read directly, and find empty.
    Each read decodes new objects, until `remember_in` is called.
    """

    def __init__(self, chunks: list[Chunk], decode: Decode) -> None:
        self.chunks, self.decode = chunks, decode
        self._starts = [0, *accumulate(chunk.size for chunk in chunks)]
        self._cache: RecordCache | None = None
        self._cached: list[GroupChunk] = []
        self._latest: tuple[int, list[Any]] = (-1, [])

    def remember_in(self, cache: RecordCache) -> None:
        """From now on, every read gives the same records, with the changes made to them."""
        if self._cache is None:
            self._cache, self._latest = cache, (-1, [])
            self._cached = [GroupChunk(chunk, self.decode) for chunk in self.chunks]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance(group, list)` true."""
        return list

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self._records(number) for number in range(len(self.chunks)))

    def __reversed__(self) -> Iterator[Any]:
        numbers = reversed(range(len(self.chunks)))
        return chain.from_iterable(reversed(self._records(number)) for number in numbers)

    def __getitem__(self, index: Any) -> Any:
        try:
            found = range(len(self))[index]
        except (IndexError, TypeError) as error:
            raise type(error)(
                str(error).replace("range object", "list").replace("range i", "list i")
            ) from None
        if isinstance(found, range):
            return [self[position] for position in found]
        number = bisect_right(self._starts, found) - 1
        return self._records(number)[found - self._starts[number]]

    def _records(self, number: int) -> list[Any]:
        if self._cache:
            return self._cache.records(self._cached[number])
        if self._latest[0] != number:
            self._latest = (-1, [])  # Frees the memory first.
            self._latest = (number, self.decode(self.chunks[number].load()))
        return self._latest[1]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list):
            return NotImplemented
        pairs = zip(self, other, strict=True)
        return len(self) == len(other) and all(a is b or a == b for a, b in pairs)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)

    def __repr__(self) -> str:
        return repr(list(self))
