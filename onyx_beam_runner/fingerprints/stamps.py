"""The size and time of files, local and remote, and what a pattern or a folder holds."""

import glob
import os
import stat
from contextlib import suppress

from apache_beam.io.filesystems import FileSystems

from onyx_beam_runner.files.file_uses import WRITE_AHEAD_LOG
from onyx_beam_runner.files.storage import is_local
from onyx_runtime.checkpoints.layout import ROOT

# A file's size and time, or else `FOLDER` or `MISSING`.
Stamp = str
FOLDER, MISSING = "folder", "missing"
_EMPTY = "0 0"
SELDOM_DATA = (".py", ".pyc", ".log", ".out", ".err")
LONGEST_MARKER = 16  # In bytes: a word such as "done".


def stamp_of(path: str) -> Stamp:
    """A pipe or a device has no stamp, and counts as missing."""
    if not is_local(path):
        with suppress(Exception):  # Each file system has errors of its own.
            found = FileSystems.get_filesystem(path).metadata(path)
            return f"{found.size_in_bytes} {found.last_updated_in_seconds}"
        return MISSING
    is_log = path.endswith(WRITE_AHEAD_LOG)  # Readers make and remove an empty one.
    with suppress(OSError, ValueError):
        status = os.stat(path)
        if is_log and not status.st_size:
            return _EMPTY
        if stat.S_ISREG(status.st_mode):
            return f"{status.st_size} {status.st_mtime_ns}"
        if stat.S_ISDIR(status.st_mode):
            return FOLDER
    return _EMPTY if is_log else MISSING


def is_empty(stamp: Stamp) -> bool:
    return stamp.startswith("0 ")


def size_in(stamp: Stamp) -> int:
    return 0 if stamp in (FOLDER, MISSING) else int(stamp.partition(" ")[0])


def is_in_checkpoint(path: str) -> bool:
    return f"/{ROOT}/" in f"/{path}/"


def matched_by_beam(pattern: str) -> dict[str, Stamp]:
    [result] = FileSystems.match([pattern])
    if is_local(pattern):
        return {file.path: stamp_of(file.path) for file in result.metadata_list}
    return {f.path: f"{f.size_in_bytes} {f.last_updated_in_seconds}" for f in result.metadata_list}


def matched_by_glob(pattern: str) -> dict[str, Stamp]:
    return {path: stamp_of(path) for path in glob.glob(pattern, recursive=True)}


def target_of(link: str) -> dict[str, Stamp]:
    """The text of a symbolic link stands for its stamp."""
    return {link: f"to {os.readlink(link)}"}


def listed_in(folder: str) -> dict[str, Stamp]:
    paths = (os.path.join(folder, name) for name in os.listdir(folder))
    return {path: stamp_of(path) for path in paths}
