"""Keeping on disk the groups of a side input that have changed since they were decoded.

Even reading may change an object, as when a pandas index fills a cache.
"""

import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from onyx_beam_runner.packing.values import ANY_TYPE, ValuePacker
from onyx_runtime.data.spill import Extent, Scratch, SpillFile


class ChangedGroups:
    def __init__(self, scratch: Scratch) -> None:
        self._scratch, self._packer = scratch, ValuePacker(steps=(), since=time.time())
        self.places: dict[bytes, Extent] = {}  # By key.

    def save(self, key: bytes, values: Sequence[Any]) -> bool:
        """False if the group must stay in memory, since a copy would differ."""
        if self._scratch.memory_only or (data := self._packer.pack(values)) is None:
            return False
        place = self.places.get(key)
        if place and len(data) <= place.size:
            self.places[key] = self._file.write(place.offset, data)
        else:
            self.places[key] = self._file.append(data)
        return True

    def load(self, key: bytes) -> list[Any]:
        return ANY_TYPE.decode(self._file.read(self.places[key]))  # type: ignore[no-any-return]

    @cached_property
    def _file(self) -> SpillFile:
        return SpillFile(self._scratch)
