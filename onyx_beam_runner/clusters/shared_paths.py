"""Failing a job that uses a path which its nodes do not share, before it gives a partial result.

A job may read what its machines see alike, be that one file or equal copies. It may write only
where the driver can see what was written.
"""

import os
import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import count
from pathlib import Path
from typing import NoReturn

from apache_beam.io.filesystem import FileSystem

from onyx_beam_runner.clusters import path_views as views
from onyx_beam_runner.compat.local_files import watch_local_files
from onyx_ir.plan import Channel
from onyx_runtime.containers.ray_cluster.driver_line import ask_driver, ask_everyone
from onyx_runtime.errors import OnyxError
from onyx_runtime.executor.engine import Engine, MakeEngine

_BEFORE_ANY_WILDCARD = re.compile(r"(?:[^[*?]|\[[*?[]\])*")
_LARGE_FILE_BYTES = 64 << 20
_REMEMBERED = 4096


def checking_paths(
    make_engine: MakeEngine, node_paths: Sequence[Path], channels: Sequence[Channel]
) -> Engine:
    def unless_exempt(check: Callable[[str], None]) -> Callable[[str], None]:
        @lru_cache(_REMEMBERED)
        def check_once(path: str) -> None:
            if not any(map(Path(os.path.abspath(path)).is_relative_to, node_paths)):
                check(path)

        return check_once

    watch_local_files(*map(unless_exempt, (_check_match, _check_read, _check_write)))
    return make_engine(channels)


def _check_match(pattern: str) -> None:
    """Refuses a pattern that matches different files on any node than in the driver."""
    literal = _BEFORE_ANY_WILDCARD.match(pattern)
    assert literal
    start, rest = re.sub(r"\[([*?[])\]", r"\1", literal[0]), pattern[literal.end() :]
    is_deep = "/" in rest or "**" in rest  # Another file system may be mounted further down.
    if not is_deep and _is_same_everywhere(views.parent(start)):
        return
    view: Callable[[], object] = partial(views.size, start)
    if rest:
        regex = FileSystem.translate_pattern(pattern)
        view = partial(views.listing, os.path.dirname(start), regex, is_deep)
    elif next(_names_seen_in(views.parent(start))) and view() == ask_driver(view):
        return  # All nodes are asked only about a folder's first name: there may be millions.
    if (odd := _dissenter(view)) and not _is_shared(views.parent(start), everywhere=True):
        _refuse(f"{pattern!r} matches other files on node {odd} than in the driver")


def _check_read(path: str) -> None:
    folder = views.parent(path)
    if not (_is_same_as_drivers(folder) or _reads_alike(path) or _is_shared(folder)):
        _refuse(f"{path!r} is missing on a node, or differs from the driver's")


def _check_write(path: str) -> None:
    if _is_shared(views.existing_parent(path)) is False:
        _refuse(f"the driver cannot see what a node writes to {path!r}")


@lru_cache(_REMEMBERED)
def _names_seen_in(folder: str) -> Iterator[int]:
    return count()


@lru_cache(_REMEMBERED)
def _is_same_everywhere(folder: str) -> bool:
    return _dissenter(partial(views.stamp, folder)) is None


@lru_cache(_REMEMBERED)
def _is_same_as_drivers(folder: str) -> bool:
    return bool(views.stamp(folder) == ask_driver(partial(views.stamp, folder)))


def _dissenter(view: Callable[[], object]) -> str | None:
    drivers, by_node = ask_everyone(view)
    return next((node for node, theirs in by_node if theirs != drivers), None)


def _reads_alike(path: str) -> bool:
    """True if this node's file equals the driver's, or the driver has none, as with a model."""
    ours, theirs = views.stamp(path), ask_driver(partial(views.stamp, path))
    if theirs is None or ours == theirs:
        return True
    if ours is None or not (ours.is_file and theirs.is_file):
        return ours is not None and ours.is_file == theirs.is_file
    if ours.size != theirs.size:
        return False
    # Trust size and time for a large file: a mounted bucket has other inodes, and is slow to read.
    if ours.size > _LARGE_FILE_BYTES and ours.modified == theirs.modified:
        return True
    return bool(views.content(path, ours) == ask_driver(partial(views.content, path, theirs)))


@lru_cache(_REMEMBERED)
def _is_shared(folder: str, everywhere: bool = False) -> bool | None:
    """Whether the driver, or everyone, sees a folder made here. None if we cannot make one."""
    # The marker is a folder, so that no file pattern matches it.
    marker = os.path.join(folder, f".onyx-probe-{secrets.token_hex(8)}")
    try:
        os.mkdir(marker)
    except OSError:
        return None
    try:
        view = partial(views.appears, marker)
        return _dissenter(view) is None if everywhere else bool(ask_driver(view))
    finally:
        with suppress(OSError):
            os.rmdir(marker)


def _refuse(finding: str) -> None:
    """Fails the job by raising in the driver, where the user's code cannot catch it."""
    ask_driver(partial(_raise_unshared, finding))


def _raise_unshared(finding: str) -> NoReturn:
    raise OnyxError(
        f"The nodes do not share a path that the job uses: {finding}. Use a folder that every "
        "node mounts, or an object store. If each node is meant to have its own, name the folder "
        "in --onyx_node_paths."
    )
