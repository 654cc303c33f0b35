"""Failing a job that uses a path which its nodes do not share, before it gives a partial result.

The driver's view is the truth. A worker may read what it sees as the driver does, be that one
file or equal copies. It may write only where the driver can see what it wrote.
"""

import os
import re
import secrets
import stat
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from hashlib import file_digest
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from xxhash import xxh3_128

from onyx_beam_runner.adapters.local_files import unwatched_match, watch_local_files
from onyx_ir.plan import Channel
from onyx_runtime.containers.ray_cluster.driver_line import ask_driver
from onyx_runtime.errors import OnyxError
from onyx_runtime.executor.engine import Engine

MakeEngine = Callable[[Sequence[Channel]], Engine]

_SECONDS_TO_APPEAR = 3.0  # A network file system may show a new name late.
_LARGE_FILE_BYTES = 64 << 20
_REMEMBERED = 4096


class _Stamp(NamedTuple):
    """Two machines that mount one file system agree on all of it."""

    is_file: bool
    size: int
    modified: int
    changed: int
    inode: int


def checking_paths(
    make_engine: MakeEngine, node_paths: Sequence[Path], channels: Sequence[Channel]
) -> Engine:
    guard = PathGuard(node_paths, ask_driver)
    watch_local_files(guard.check_match, guard.check_read, guard.check_write)
    return make_engine(channels)


class PathGuard:
    def __init__(self, node_paths: Sequence[Path], ask: Callable[[Callable[[], Any]], Any]) -> None:
        self._node_paths, self._ask = node_paths, ask
        remembered = lru_cache(_REMEMBERED)
        self._is_same_folder = remembered(self._compare_folder)
        self._is_shared = remembered(self._probe)
        self._matches_alike = remembered(self._compare_matches)
        self._reads_alike = remembered(self._compare_file)

    def check_match(self, pattern: str) -> None:
        literal = re.match(r"(?:[^[*?]|\[[*?[]\])*", pattern)
        assert literal
        start, rest = re.sub(r"\[([*?[])\]", r"\1", literal[0]), pattern[literal.end() :]
        # Another file system may be mounted further down.
        is_shallow = "/" not in rest and "**" not in rest
        if self._is_exempt(start) or (is_shallow and self._is_same_folder(_parent(start))):
            return
        if not self._matches_alike(pattern) and not self._is_shared(_existing_parent(start)):
            self._refuse(f"{pattern!r} matches other files on a node than in the driver")

    def check_read(self, path: str) -> None:
        if self._is_exempt(path) or self._is_same_folder(_parent(path)):
            return
        if not self._reads_alike(path) and not self._is_shared(_existing_parent(path)):
            self._refuse(f"{path!r} is missing on a node, or differs from the driver's")

    def check_write(self, path: str) -> None:
        if not self._is_exempt(path) and self._is_shared(_existing_parent(path)) is False:
            self._refuse(f"the driver cannot see what a node writes to {path!r}")

    def _is_exempt(self, path: str) -> bool:
        return any(map(Path(os.path.abspath(path)).is_relative_to, self._node_paths))

    def _compare_folder(self, folder: str) -> bool:
        ours = _stamp(folder)
        return ours is not None and ours == self._ask(partial(_stamp, folder))

    def _compare_matches(self, pattern: str) -> bool:
        """Names only. Each file is compared when it is opened."""
        return bool(_digest_of_matches(pattern) == self._ask(partial(_digest_of_matches, pattern)))

    def _compare_file(self, path: str) -> bool:
        """One that only the nodes have, such as a model in their image, is theirs to read."""
        ours, theirs = _stamp(path), self._ask(partial(_stamp, path))
        if theirs is None or ours == theirs:
            return True
        if ours is None or not (ours.is_file and theirs.is_file):
            return ours is not None and ours.is_file == theirs.is_file
        if ours.size != theirs.size:
            return False
        # A mounted bucket numbers its files anew on each machine, and is too slow to read twice.
        if ours.size > _LARGE_FILE_BYTES and ours.modified == theirs.modified:
            return True
        return bool(_digest(path, ours) == self._ask(partial(_digest, path, theirs)))

    def _probe(self, folder: str) -> bool | None:
        """None where we may not write. The marker is a folder, so no pattern matches it."""
        marker = os.path.join(folder, f".onyx-probe-{secrets.token_hex(8)}")
        try:
            os.mkdir(marker)
        except OSError:
            return None
        try:
            return bool(self._ask(partial(_appears, marker)))
        finally:
            with suppress(OSError):
                os.rmdir(marker)

    def _refuse(self, finding: str) -> None:
        """Raised in the driver, where no handler in the user's code can swallow it."""
        self._ask(partial(_raise_unshared, finding, os.uname().nodename))


def _raise_unshared(finding: str, node: str) -> NoReturn:
    raise OnyxError(
        f"The nodes do not share a path that the job uses: {finding} (the node is {node}). Use a "
        "folder that every node mounts, or an object store. If each node is meant to have its own, "
        "name the folder in --onyx_node_paths."
    )


def _parent(path: str) -> str:
    return os.path.dirname(path) or os.curdir


def _existing_parent(path: str) -> str:
    while not os.path.isdir(folder := _parent(path)) and folder != path:
        path = folder
    return folder


def _stamp(path: str) -> _Stamp | None:
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return None
    is_file = stat.S_ISREG(found.st_mode)
    return _Stamp(is_file, found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino)


@lru_cache(_REMEMBERED)
def _digest(path: str, stamp: _Stamp) -> bytes | None:
    """The stamp only keeps a changed file's old digest from being used."""
    try:
        with open(path, "rb") as file:
            return file_digest(file, xxh3_128).digest()  # type: ignore[arg-type]
    except OSError:
        return None


def _digest_of_matches(pattern: str) -> bytes:
    return xxh3_128(b"\0".join(sorted(map(os.fsencode, unwatched_match(pattern))))).digest()


def _appears(path: str) -> bool:
    deadline = time.monotonic() + _SECONDS_TO_APPEAR
    while not os.path.exists(path):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.2)
        with suppress(OSError):
            os.listdir(_parent(path))  # Makes NFS forget that the name was missing.
    return True
