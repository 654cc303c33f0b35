"""Entries on disk in the order of their keys, where one can be found by reading a single page."""

import pickle
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

from onyx_runtime.data.spill import Extent, SpillFile

Key = TypeVar("Key", int, bytes)
Item = TypeVar("Item")

_PAGE_BYTES = 8 << 10
_ENTRY_BYTES = 32  # Counted beyond an entry's own, since a lookup unpickles all of its page.


class PagedRun(Generic[Key, Item]):
    """Only each page's last key and place are in memory. Keys may repeat."""

    def __init__(self, file: SpillFile, entries: Iterable[tuple[Key, Item, int]]) -> None:
        """Each entry has a key, an item made of bytes or numbers, and the size of their bytes."""
        self._file = file
        self._last_keys: list[Key] = []
        self._offsets, self._sizes = array("q"), array("q")
        self._latest: tuple[int, Any] = (-1, None)
        self.count = 0
        keys: list[Key] = []
        items: list[Item] = []
        room = _PAGE_BYTES
        for key, item, size in entries:
            if keys and size > room:
                self._write(keys, items)
                keys, items, room = [], [], _PAGE_BYTES
            keys.append(key)
            items.append(item)
            room -= size + _ENTRY_BYTES
        if keys:
            self._write(keys, items)

    def __iter__(self) -> Iterator[tuple[Key, Item]]:
        for number in range(len(self._last_keys)):
            yield from zip(*self._read(number), strict=True)

    def first(self, key: Key) -> Item | None:
        """The first item that has this key."""
        if (number := bisect_left(self._last_keys, key)) == len(self._last_keys):
            return None
        keys, items = self._page(number)
        row = bisect_left(keys, key)
        return items[row] if keys[row] == key else None

    def between(self, start: Key, end: Key) -> Iterator[tuple[Key, Item]]:
        """The entries from the key `start` up to, but without, the key `end`."""
        for number in range(bisect_left(self._last_keys, start), len(self._last_keys)):
            keys, items = self._page(number)
            rows = slice(bisect_left(keys, start), bisect_left(keys, end))
            yield from zip(keys[rows], items[rows], strict=True)
            if keys[-1] >= end:
                return

    def _page(self, number: int) -> tuple[list[Key], list[Item]]:
        """Remembers the page, unless it is a large entry's own."""
        latest = self._latest  # Another thread may replace it.
        if latest[0] != number:
            latest = number, self._read(number)
            if self._sizes[number] <= 2 * _PAGE_BYTES:
                self._latest = latest
        return latest[1]  # type: ignore[no-any-return]

    def _read(self, number: int) -> tuple[list[Key], list[Item]]:
        data = self._file.read(Extent(self._offsets[number], self._sizes[number]))
        return pickle.loads(data)  # type: ignore[no-any-return]

    def _write(self, keys: list[Key], items: list[Item]) -> None:
        offset, size = self._file.append(pickle.dumps((keys, items), pickle.HIGHEST_PROTOCOL))
        self._last_keys.append(keys[-1])
        self._offsets.append(offset)
        self._sizes.append(size)
        self.count += len(keys)
