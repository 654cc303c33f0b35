import os
import tempfile
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from onyx_runtime.errors import reporting_full_disk


class Extent(NamedTuple):
    offset: int
    size: int


@dataclass
class Scratch:
    """A private folder, made when it is first needed, and a count of what went there."""

    folder: Path
    spilled_bytes: int = 0

    def made(self) -> Path:
        self.folder.mkdir(mode=0o700, exist_ok=True)
        return self.folder


class SpillFile:
    """An append-only file that is closed with its last reference.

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

    def append(self, data: bytes) -> Extent:
        extent, rest = Extent(self._size, len(data)), memoryview(data)
        with reporting_full_disk(self._scratch.folder):
            while rest:
                written = os.pwrite(self._fd, rest, self._size)
                self._size += written
                rest = rest[written:]
        self._scratch.spilled_bytes += extent.size
        return extent

    def read(self, extent: Extent) -> bytes:
        return os.pread(self._fd, extent.size, extent.offset)
