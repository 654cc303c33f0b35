"""Where data goes when it outgrows its place in memory."""

import os
import tempfile
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from onyx_runtime.errors import StorageFullError, reporting_full_disk


class Extent(NamedTuple):
    offset: int
    size: int


@dataclass
class Scratch:
    """A private folder, made when it is first needed, and a count of what went there."""

    folder: Path
    spilled_bytes: int = 0
    memory_only: bool = False

    def made(self) -> Path:
        self.folder.mkdir(mode=0o700, exist_ok=True)
        return self.folder


class SpillFile:
    """A growing file that is closed with its last reference.

    Without a `name` it has none on disk either, so that it goes even if its process is killed.
    """

    def __init__(self, scratch: Scratch, name: str = "") -> None:
        self._scratch = scratch
        with reporting_full_disk(scratch.folder):
            self._fd, self.path = tempfile.mkstemp(prefix=name, dir=scratch.made())
        weakref.finalize(self, os.close, self._fd)
        if not name:
            os.unlink(self.path)
        self._size = 0

    def reserve(self, size: int) -> int:
        """Sets aside `size` bytes and returns their offset. They take no disk until written."""
        self._size += size
        return self._size - size

    def write(self, offset: int, data: bytes) -> Extent:
        view, done = memoryview(data), 0
        with reporting_full_disk(self._scratch.folder):
            while done < len(data):
                done += os.pwrite(self._fd, view[done:], offset + done)
        self._scratch.spilled_bytes += done
        return Extent(offset, done)

    def append(self, data: bytes) -> Extent:
        return self.write(self.reserve(len(data)), data)

    def read(self, extent: Extent) -> bytes:
        return os.pread(self._fd, extent.size, extent.offset)


class MemoryFile:
    """Stands in for a `SpillFile` where the policy forbids the disk."""

    def __init__(self, limit: int) -> None:
        self._limit, self._size = limit, 0
        self._data: dict[int, bytes] = {}

    def append(self, data: bytes) -> Extent:
        extent = Extent(self._size, len(data))
        self._size += len(data)
        if self._size > self._limit:
            raise out_of_memory("The data that one task groups", self._limit, "a task has")
        self._data[extent.offset] = data
        return extent

    def read(self, extent: Extent) -> bytes:
        return self._data[extent.offset]


def out_of_memory(what: str, limit: int, whose: str) -> StorageFullError:
    return StorageFullError(
        f"{what} does not fit in the {limit / 2**20:,.1f} MiB of memory that {whose}. Raise "
        "--onyx_memory (or memory_mb in the executor file), or take `memory` out of --onyx_policy "
        "so that data can spill to disk."
    )
