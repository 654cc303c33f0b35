"""A trail: a small file that names the step a worker is in, so that a crash can be blamed."""

import mmap
from pathlib import Path

from onyx_runtime.data.spill import Scratch
from onyx_runtime.protocol.ids import Attempt

NO_STEP = -1
_SIZE = 8


def open_trail(scratch: Scratch, attempt: Attempt) -> memoryview:
    """Maps a new trail into memory. Writing a vertex's id to item 0 makes no system call."""
    with _path(scratch.made(), attempt).open("w+b", buffering=0) as file:
        file.write(NO_STEP.to_bytes(_SIZE, signed=True))
        return memoryview(mmap.mmap(file.fileno(), _SIZE)).cast("q")


def last_step(folder: Path, attempt: Attempt) -> int | None:
    try:
        [vertex] = memoryview(_path(folder, attempt).read_bytes()).cast("q")
    except (OSError, ValueError):  # It was not traced, or died before it could be.
        return None
    return None if vertex == NO_STEP else vertex


def _path(folder: Path, attempt: Attempt) -> Path:
    return folder / "trail-{}-{}-{}".format(*attempt)
