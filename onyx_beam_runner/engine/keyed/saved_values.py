"""Values of state that have left memory. A change to one is kept, as if it had stayed."""

import pickle
import weakref
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any

from onyx_beam_runner.engine.held_parts import has_held_part, which_are_held
from onyx_beam_runner.model.components import CoderCalls
from onyx_runtime.data.record_cache import CachedChunk, RecordCache
from onyx_runtime.data.sizes import size_of_items
from onyx_runtime.data.snapshots import are_immutable, held_elsewhere
from onyx_runtime.data.spill import Extent, SpillFile


class Pages(ABC):
    """Encoded values in numbered pages. One that can change stays decoded while it is in use."""

    def __init__(self, coder: CoderCalls, cache: Callable[[], RecordCache]) -> None:
        self.coder, self._find_cache = coder, cache
        self.decoded: dict[int, _DecodedPage] = {}

    @abstractmethod
    def read(self, number: int) -> list[bytes]: ...

    @abstractmethod
    def write(self, number: int, encoded: list[bytes]) -> None: ...

    def values(self, number: int) -> list[Any]:
        if (page := self.decoded.get(number)) is None:
            encoded = self.read(number)
            if are_immutable(values := self.decode(encoded)):
                return values
            weight = sum(map(len, encoded)) + len(encoded)
            page = self.decoded[number] = _DecodedPage(self, number, values, weight)
        return self._cache.records(page)

    def store_changes(self) -> None:
        """Writes the pages that have changed, and lets go of all. Later changes are not seen.

        A value that its coder now refuses, as when a later step has added a field, stays as stored.
        """
        while self.decoded:
            number, page = next(iter(self.decoded.items()))
            values = self._cache.records(page)
            if (encoded := self.try_to_encode(values)) is None:
                pairs = zip(values, self.read(number), strict=True)
                encoded = [(self.try_to_encode([value]) or [stored])[0] for value, stored in pairs]
            self.write_if_changed(number, encoded)
            del self.decoded[number]
        vars(self).pop("_cache", None)

    def write_if_changed(self, number: int, encoded: list[bytes]) -> None:
        # Decoding and encoding again may give other bytes, as with a set or a pickle.
        if encoded != (stored := self.read(number)) and encoded != self.encode(self.decode(stored)):
            self.write(number, encoded)

    def encode(self, values: list[Any]) -> list[bytes]:
        return list(map(self.coder.encode, values))

    def try_to_encode(self, values: list[Any]) -> list[bytes] | None:
        with suppress(Exception):
            return self.encode(values)
        return None

    def decode(self, encoded: list[bytes]) -> list[Any]:
        return list(map(self.coder.decode, encoded))

    @cached_property
    def _cache(self) -> RecordCache:
        return self._find_cache()


class _DecodedPage(CachedChunk):
    def __init__(self, pages: Pages, number: int, values: list[Any], weight: int) -> None:
        super().__init__()
        self.records, self.weight = values, weight
        self._pages, self._number = weakref.ref(pages), number

    def decoded(self) -> list[Any]:
        """Needed only if another thread has had the page given up just now."""
        pages = self._pages()
        assert pages is not None
        pages.decoded.setdefault(self._number, self)
        return pages.decode(pages.read(self._number))

    def give_up(self, records: list[Any]) -> bool:
        pages = self._pages()
        if pages is None or pages.decoded.get(self._number) is not self:
            return True  # Its state has been cleared or stored.
        if held_elsewhere(records) or (encoded := pages.try_to_encode(records)) is None:
            return False
        if has_held_part(records, lambda: pages.decode(encoded)):
            return False
        pages.write_if_changed(self._number, encoded)
        del pages.decoded[self._number]
        return True


class SavedValues(Pages):
    """What one state has spilled at one time. The values stay in memory until `write_out`."""

    def __init__(
        self,
        values: list[Any],
        page_bytes: int,
        coder: CoderCalls,
        cache: Callable[[], RecordCache],
        file: SpillFile,
    ) -> None:
        super().__init__(coder, cache)
        self._file, self.count = file, len(values)
        size = size_of_items(values) // len(values) + 1
        self._page_length = length = max(page_bytes // size, 1)
        for number, start in enumerate(range(0, len(values), length)):
            page = values[start : start + length]
            self.decoded[number] = _DecodedPage(self, number, page, size * len(page))
        self.waiting = dict.fromkeys(self.decoded, False)  # Whether each has been found held.
        self._offsets = array("q", [0] * len(self.decoded))
        self._sizes = self._offsets[:]

    def values(self, number: int) -> list[Any]:
        self.waiting.pop(number, None)
        return super().values(number)

    def write_out(self, number: int, is_held: bool) -> None:
        """A page that is held waits one turn, since the input's latest elements always are.

        After that, the parts that are held stay in memory, as does what the coder refuses.
        """
        page = self.decoded[number]
        if not self.waiting.pop(number) and is_held:
            self.waiting[number] = True
        elif is_held or (encoded := self.try_to_encode(page.records or [])) is None:
            self._cache.records(page)
        else:
            self.write(number, encoded)
            del self.decoded[number]

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(map(self.values, range(len(self._sizes))))

    def starting_at(self, position: int) -> Iterator[Any]:
        first, row = divmod(position, self._page_length)
        for number in range(first, len(self._sizes)):
            values = self.values(number)
            yield from map(values.__getitem__, range(row, len(values)))
            row = 0

    def at(self, position: int) -> Any:
        number, row = divmod(position, self._page_length)
        if number not in self.decoded:
            if are_immutable([value := self.coder.decode(self.read(number)[row])]):
                return value
        return self.values(number)[row]

    def read(self, number: int) -> list[bytes]:
        place = Extent(self._offsets[number], self._sizes[number])
        return pickle.loads(self._file.read(place)) if place.size else []

    def write(self, number: int, encoded: list[bytes]) -> None:
        data = pickle.dumps(encoded, pickle.HIGHEST_PROTOCOL)
        if len(data) > self._sizes[number]:
            self._offsets[number] = self._file.reserve(len(data))
        self._sizes[number] = self._file.write(self._offsets[number], data).size


def write_out(spills: list[SavedValues]) -> None:
    """They are judged together, since an element in several windows is in a state of each."""
    places = [(spill, number) for spill in spills for number in spill.waiting]
    pages = [spill.decoded[number].records or [] for spill, number in places]

    def copy(index: int) -> list[Any]:
        spill, _ = places[index]
        return spill.decode(spill.try_to_encode(pages[index]) or [])

    held = which_are_held(pages, copy)
    pages.clear()
    for index, (spill, number) in enumerate(places):
        spill.write_out(number, is_held=index in held)
    for spill in spills:  # A dict keeps its room when entries leave it.
        spill.decoded, spill.waiting = dict(spill.decoded), dict(spill.waiting)
