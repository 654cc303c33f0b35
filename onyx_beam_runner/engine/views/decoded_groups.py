"""The groups that one step has looked up in a side input, decoded and kept while they fit."""

import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

from onyx_beam_runner.engine.edges.wire import Wire
from onyx_beam_runner.engine.group_uses.steps import GroupForm
from onyx_beam_runner.engine.held_parts import has_held_part
from onyx_beam_runner.engine.views.changed_groups import ChangedGroups
from onyx_runtime.data.frames import to_list
from onyx_runtime.data.group_table import GroupTable
from onyx_runtime.data.groups import LargeGroup
from onyx_runtime.data.lazy_sequence import LazySequence
from onyx_runtime.data.pool import MemoryPool
from onyx_runtime.data.sizes import decoded_size, size_of_items
from onyx_runtime.data.snapshots import are_immutable, held_elsewhere

_ENTRY_BYTES = 200
_SPARE_SHARE = 8  # Of the pool.
_MEASURED_BYTES = 128 << 10  # The growth of values in decoding is measured once in so many bytes.


def fresh_values(table: GroupTable, key: bytes, wire: Wire) -> Sequence[Any]:
    """A group's values as new objects. Those of a large one are decoded as they are read."""
    found = table.get(key) or []
    if isinstance(found, LargeGroup):
        return _lazy(found, wire)
    return wire.decode_all(found)


def _lazy(group: LargeGroup, wire: Wire) -> LazySequence:
    return LazySequence(group.chunks, lambda records: wire.decode_all(to_list(records.values)))


class DecodedGroups:
    """Gives the same list for a key each time, as far as user code can tell.

    When memory runs out, the lists that are no longer in use are dropped, or saved if changed.
    """

    def __init__(
        self,
        table: GroupTable,
        wire: Wire,
        pool: MemoryPool,
        form: GroupForm,
        changed: ChangedGroups,
    ) -> None:
        self._changed = changed
        self._table, self._wire, self._form = table, wire, form
        self.cached: dict[bytes, Sequence[Any]] = {}
        self._sizes: dict[bytes, int] = {}  # Of those that may be dropped.
        self._bulk: list[tuple[list[bytes], int]] = []  # More of those, with their mean size.
        self._bytes = 0
        self.is_complete = False  # Whether every group is `cached`.
        self._growth = self._until_measured = 0  # For each value, and in bytes.
        self._claim = pool.claim(self._drop_unused, is_lasting=True)
        self._lock = threading.RLock()

    def load_all(self) -> None:
        """Decodes every group at once, if all fit. That is much faster than one at a time."""
        table = self._table
        if not table.is_all_in_batches():
            return
        for batch in table.batches:
            values = self._wire.decode_all(batch.values)
            size = max(size_of_items(values), sum(map(len, batch.values)))
            size += _ENTRY_BYTES * len(batch.keys)
            if not self._claim.grow_past(self._bytes + size, self._claim.pool.size // 2):
                return
            self.cached.update(zip(batch.keys, batch.split(values), strict=True))
            self._bulk.append((batch.keys, size // len(batch.keys)))
            self._bytes += size // len(batch.keys) * len(batch.keys)
        self.is_complete = True

    def lists(self) -> list[Sequence[Any]]:
        return list(self.cached.values())

    def load(self, key: bytes) -> Sequence[Any]:
        """Decodes a group that is not `cached`."""
        if (found := self._table.get(key)) is None:
            return []
        with self._lock:
            if key in self.cached:  # Another thread was first.
                return self.cached[key]
            if place := self._changed.places.get(key):
                values, encoded = self._changed.load(key), place.size
            elif isinstance(found, LargeGroup):
                return self._load_large(found)
            else:
                values, encoded = self._wire.decode_all(found), sum(map(len, found))
            size = _ENTRY_BYTES + encoded + self._growth * len(values)
            self._until_measured -= size
            if self._until_measured < 0:
                self._until_measured = _MEASURED_BYTES
                self._growth = max(size_of_items(values) - encoded, 0) // (len(values) or 1)
                size = _ENTRY_BYTES + encoded + self._growth * len(values)
            if self._bytes + size > self._claim.held:
                self._make_room(size)
            self.cached[key], self._sizes[key] = values, size
            self._bytes += size
            return values

    def _load_large(self, group: LargeGroup) -> Sequence[Any]:
        pool, lazy = self._claim.pool, _lazy(group, self._wire)
        size = decoded_size(lazy.chunks, lazy.decode)
        # A list that is in use cannot be given back, so it must leave room for others.
        wanted = size + pool.size // _SPARE_SHARE
        fits = wanted < pool.size // 2 and self._make_room(wanted)
        values = list(lazy) if fits else self._form.of(lazy)
        if type(values) is list:
            if not fits:
                self._drop_unused()
            self._sizes[group.key] = size
            self._bytes += size
        self.cached[group.key] = values
        self._claim.held = self._bytes
        return values

    def _make_room(self, size: int) -> bool:
        limit = self._claim.pool.size // 2
        if self._claim.grow_past(self._bytes + size, limit):
            return True
        self._drop_unused()
        if self._claim.grow_past(self._bytes + size, limit):
            return True
        # What is left is in use. It is looked at again only once it has grown by much.
        self._claim.held = (self._bytes + size) * 5 // 4
        return False

    def _drop_unused(self) -> None:
        with self._lock:
            self.is_complete = False
            while self._bulk:
                self._sizes.update(dict.fromkeys(*self._bulk.pop()))
            for key in sorted(self._sizes):  # In the table's order, to read each page once.
                if not self._is_in_use(key):
                    self._bytes -= self._sizes.pop(key)
                    is_original = key not in self._changed.places and self._is_unchanged(key)
                    if is_original or self._changed.save(key, self.cached[key]):
                        del self.cached[key]
            self._claim.held = self._bytes

    def _is_in_use(self, key: bytes) -> bool:
        if held_elsewhere([self.cached[key]], other_holders=1):
            return True
        values: Any = self.cached[key]
        if are_immutable(values):
            return False
        decode_again = partial(fresh_values, self._table, key, self._wire)
        return bool(held_elsewhere(values)) or has_held_part(values, decode_again)

    def _is_unchanged(self, key: bytes) -> bool:
        encode, values, found = self._wire.values.encode, self.cached[key], self._table.get(key)
        try:
            if isinstance(found, list) and list(map(encode, values)) == found:
                return True
            # Decoding and encoding again may give other bytes, as with a set or a pickle.
            pairs = zip(values, fresh_values(self._table, key, self._wire), strict=True)
            return all(encode(value) == encode(fresh) for value, fresh in pairs)
        except Exception:  # Its length has changed, or it holds what the coder refuses.
            return False
