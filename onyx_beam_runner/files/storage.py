"""Listing, moving and deleting files alike on all of Beam's file systems, which differ.

- S3's and Azure's `copy` return their errors.
- Azure's `exists` and `delete` raise for a missing file, so we go by listings.
- The local and GCS `delete` take paths for patterns.
- HDFS does not rename over a file, and raises when it lists a missing folder.
- Each file system renames only within itself.
"""

import errno
import glob
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Any

from apache_beam.io.filesystem import BeamIOError, CompressionTypes
from apache_beam.io.filesystems import FileSystems

Move = tuple[str, str]  # From and to.

_OBJECT_STORES = ("s3", "gs", "azfs")
_MOST_THREADS = 64
_COPY_BYTES = 1 << 20


def is_local(path: str) -> bool:
    return FileSystems.get_scheme(path) is None


def absolute(path: str) -> str:
    return os.path.join(os.getcwd(), path) if is_local(path) else path


def identity(path: str) -> str:
    """One name for a file, whatever relative path or link leads to it."""
    return os.path.realpath(path) if is_local(path) else path


def folder_of(path: str) -> str:
    """The path up to and including its last slash."""
    return path[: path.rfind("/") + 1]


def read(path: str) -> Any:
    return closing(FileSystems.open(path, compression_type=CompressionTypes.UNCOMPRESSED))


def create(path: str) -> Any:
    return closing(FileSystems.create(path, compression_type=CompressionTypes.UNCOMPRESSED))


def make_folder(folder: str) -> None:
    try:
        FileSystems.mkdirs(folder)
    except OSError:
        if not (os.path.isdir(folder) if is_local(folder) else FileSystems.exists(folder)):
            raise


def starting_with(starts: Iterable[str]) -> set[str]:
    """The paths that begin with one of these, and perhaps others. It lists each folder once."""
    by_folder = defaultdict(list)
    for start in starts:
        by_folder[folder_of(start)].append(start)
    found: set[str] = set()
    for folder, in_folder in by_folder.items():
        start = os.path.commonprefix(in_folder)  # noqa: RUF071 - It need not be a whole name.
        if is_local(folder):
            with suppress(FileNotFoundError):
                found.update(folder + name for name in os.listdir(folder or os.curdir))
        elif not FileSystems.get_filesystem(folder).has_dirs() or FileSystems.exists(folder):
            [matched] = FileSystems.match([glob.escape(start) + "**"])
            found.update(file.path for file in matched.metadata_list)
    return found


def existing(paths: Collection[str]) -> set[str]:
    remote = {path for path in paths if not is_local(path)}
    local = filter(os.path.lexists, set(paths) - remote)
    return {*local, *remote & starting_with(remote)}


def check_writable(targets: Collection[str]) -> None:
    """Makes the folders of these paths, and raises if a file could not get one of the names."""
    for folder in set(map(folder_of, targets)) - {""}:
        make_folder(folder)
    for target in filter(is_local, targets):
        with suppress(FileNotFoundError):
            os.lstat(target)  # It raises for a name that is too long.
        if os.path.isdir(target):
            raise IsADirectoryError(f"A file would get the name of a folder, {target!r}.")
        if not os.access(folder_of(target) or os.curdir, os.W_OK | os.X_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), target)


def for_each(action: Callable[[str, str], None], moves: Sequence[Move]) -> None:
    """Acts on each pair, many at once if they are remote. Nothing is under way when it raises."""
    if all(is_local(source) and is_local(target) for source, target in moves):
        for source, target in moves:
            action(source, target)
        return
    with ThreadPoolExecutor(_MOST_THREADS) as pool:
        list(pool.map(action, *zip(*moves, strict=True)))


def move(source: str, target: str) -> None:
    """Renames a file over whatever has that name. If it fails, the source is still there."""
    scheme = FileSystems.get_scheme(target)
    if scheme not in (None, *_OBJECT_STORES):
        delete(existing([target]))
    if FileSystems.get_scheme(source) != scheme:
        _move_by_copying(source, target)
    elif scheme:
        FileSystems.rename([source], [target])
    else:
        try:
            os.rename(source, target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            _move_by_copying(source, target)


def _move_by_copying(source: str, target: str) -> None:
    # A local file is visible while it is being written, so it gets a hidden name until it is whole.
    copy = f"{folder_of(target)}.{os.path.basename(target)}.part" if is_local(target) else target
    with read(source) as original, create(copy) as file:
        shutil.copyfileobj(original, file, _COPY_BYTES)
    if copy != target:
        os.rename(copy, target)
    delete([source])


def back_up(path: str, backup: str) -> None:
    """Gives a file a second name. Where that is not cheap, the file loses its first."""
    scheme = FileSystems.get_scheme(path)
    if scheme in _OBJECT_STORES and scheme == FileSystems.get_scheme(backup):
        for *_, error in FileSystems.copy([path], [backup]) or ():
            if error:
                raise BeamIOError("Copy operation failed", {(path, backup): error})
        return
    if is_local(path) and is_local(backup):
        with suppress(OSError):
            os.link(path, backup, follow_symlinks=False)
            return
    move(path, backup)


def delete(paths: Collection[str]) -> None:
    """Deletes exactly these files, which exist and are on one file system."""
    if paths and (scheme := FileSystems.get_scheme(next(iter(paths)))):
        FileSystems.delete([glob.escape(path) if scheme == "gs" else path for path in paths])
        return
    for path in paths:
        with suppress(FileNotFoundError):
            os.remove(path)


def delete_folder(folder: str) -> None:
    """Deletes a temporary folder if it can. The result stands either way."""
    if is_local(folder):
        shutil.rmtree(folder, ignore_errors=True)
    else:
        with suppress(Exception):
            FileSystems.delete([FileSystems.join(folder, "")])
