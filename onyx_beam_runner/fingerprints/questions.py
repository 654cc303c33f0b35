"""In a worker: seeing code ask whether a file exists, or for its size or time."""

import functools
import os
from collections.abc import Callable
from stat import S_ISDIR
from typing import Any

from apache_beam.io.filesystems import FileSystems

from onyx_beam_runner.files.storage import is_local
from onyx_beam_runner.fingerprints.callers import is_users, nearest_caller


def observe_os(misses: Callable[[str], None], finds: Callable[[str, int | None], None]) -> None:
    """Every way to ask about a local file ends in `os.stat`, which has no audit event."""
    stat = os.stat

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

    for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if stat in supported:
            supported.add(noting_stat)
    os.stat = noting_stat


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
                if is_users(nearest_caller()):
                    measures(path)
            elif not is_local(path) and answer:
                finds(path, None)  # Its size would cost another request.
            elif not is_local(path):
                misses(path)
            return answer

        return staticmethod(noting_question)

    for name in ("exists", "last_updated", "checksum"):
        setattr(FileSystems, name, observed(name, getattr(FileSystems, name)))
