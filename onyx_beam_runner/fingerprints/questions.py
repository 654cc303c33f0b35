"""In a worker: seeing code ask whether a file exists, its size or time, or where a link leads."""

import functools
import os
from collections.abc import Callable
from contextlib import suppress
from stat import S_ISDIR
from typing import Any

from apache_beam.io.filesystems import FileSystems

from onyx_beam_runner.files.file_uses import replace_in_os
from onyx_beam_runner.files.storage import is_local
from onyx_beam_runner.fingerprints.callers import asking_user


def observe_os(misses: Callable[[str], None], finds: Callable[[str, int | None], None]) -> None:
    """Questions about a local file end in `os.stat`, `lstat` or `access`, with no audit event."""
    access = os.access

    def noting(stat: Callable[..., os.stat_result]) -> Callable[..., os.stat_result]:
        @functools.wraps(stat)
        def noting_stat(path: Any, **options: Any) -> os.stat_result:
            try:
                status = stat(path, **options)
            except FileNotFoundError as error:
                if options.get("dir_fd") is None:
                    misses(os.fsdecode(error.filename))
                raise
            if options.get("dir_fd") is None and type(path) is not int:
                finds(os.fsdecode(path), None if S_ISDIR(status.st_mode) else status.st_size)
            return status

        return noting_stat

    noting_stat = noting(os.stat)

    @functools.wraps(access)
    def noting_access(path: Any, mode: int, **options: Any) -> bool:
        with suppress(OSError, ValueError):
            noting_stat(path, dir_fd=options.get("dir_fd"))
        return access(path, mode, **options)

    replace_in_os(os.stat, noting_stat)
    replace_in_os(os.lstat, noting(os.lstat))
    replace_in_os(access, noting_access)


def observe_links(follows: Callable[[str], None]) -> None:
    """Covers `os.path.realpath` and `Path.resolve`, after which only the target is opened."""
    readlink = os.readlink

    @functools.wraps(readlink)
    def noting_readlink(path: Any, **options: Any) -> Any:
        target = readlink(path, **options)
        if options.get("dir_fd") is None:
            follows(os.fsdecode(path))
        return target

    replace_in_os(readlink, noting_readlink)


def observe_beam(
    misses: Callable[[str], None],
    finds: Callable[[str, int | None], None],
    measures: Callable[[str], None],
) -> None:
    def observed(name: str, ask: Callable[[str], Any]) -> Any:
        @functools.wraps(ask)
        def noting_question(path: str) -> Any:
            answer = ask(path)
            if name != "exists":
                if asking_user():
                    measures(path)
            elif not is_local(path) and answer:
                finds(path, None)  # Its size would cost another request.
            elif not is_local(path):
                misses(path)
            return answer

        return staticmethod(noting_question)

    for name in ("exists", "last_updated", "checksum"):
        setattr(FileSystems, name, observed(name, getattr(FileSystems, name)))
