"""What one machine sees at a path. Actors run these too, so Beam is not imported."""

import os
import re
import stat
import time
from contextlib import suppress
from functools import lru_cache
from hashlib import file_digest
from typing import NamedTuple

from xxhash import xxh3_128

_SECONDS_TO_APPEAR = 3.0  # A network file system may show a new name late.


class Stamp(NamedTuple):
    """A path's metadata. Two machines that mount one file system see equal stamps."""

    is_file: bool
    size: int
    modified: int
    changed: int
    inode: int


def parent(path: str) -> str:
    return os.path.dirname(path) or os.curdir


def existing_parent(path: str) -> str:
    while not os.path.isdir(folder := parent(path)) and folder != path:
        path = folder
    return folder


def stamp(path: str) -> Stamp | None:
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return None
    is_file = stat.S_ISREG(found.st_mode)
    return Stamp(is_file, found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino)


def size(path: str) -> int | None:
    """A file's size, None if it is missing, or 0 for a folder, whose own size varies."""
    return found.size * found.is_file if (found := stamp(path)) else None


@lru_cache(4096)
def content(path: str, as_of: Stamp) -> bytes | None:
    """A digest of the file. `as_of` is only a cache key, so a changed file is read again."""
    try:
        with open(path, "rb") as file:
            return file_digest(file, xxh3_128).digest()
    except OSError:
        return None


def listing(folder: str, regex: str, is_deep: bool) -> bytes:
    """A digest of the names and sizes of the files that match."""
    digest = xxh3_128()
    for root, folders, names in os.walk(folder or os.curdir):
        folders[:] = sorted(folders) if is_deep else []
        for name in sorted(names):
            path = os.path.join(root, name).removeprefix("" if folder else "./")
            if re.match(regex, path):
                digest.update(os.fsencode(f"{path}\0{size(path)}\0"))
    return digest.digest()


def appears(path: str) -> bool:
    deadline = time.monotonic() + _SECONDS_TO_APPEAR
    while not os.path.exists(path):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.2)
        with suppress(OSError):
            os.listdir(parent(path))  # Makes NFS forget that the name was missing.
    return True
