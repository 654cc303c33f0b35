"""Seeing each use that Beam's transforms make of the local file system."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from apache_beam.io.filebasedsource import FileBasedSource
from apache_beam.io.localfilesystem import LocalFileSystem

Check = Callable[[str], None]


def watch_local_files(on_match: Check, on_read: Check, on_write: Check) -> None:
    """Each is called with a pattern or path before Beam uses it, for the life of the process."""
    for method, parameter, check in (
        ("match", "patterns", on_match),
        ("open", "path", on_read),
        ("exists", "path", on_read),
        ("create", "path", on_write),
        ("mkdirs", "path", on_write),
        ("copy", "destination_file_names", on_write),
        ("rename", "destination_file_names", on_write),
    ):
        checked = _checking(getattr(LocalFileSystem, method), parameter, check)
        setattr(LocalFileSystem, method, checked)
    open_file = FileBasedSource.open_file

    @functools.wraps(open_file)
    def open_part_of_pattern(source: FileBasedSource, file_name: str) -> Any:
        """The driver chose the files, and cannot know of those that only this node has."""
        if "://" not in (pattern := source._pattern.get()):
            on_match(pattern)
        return open_file(source, file_name)

    FileBasedSource.open_file = open_part_of_pattern


def _checking(method: Callable[..., Any], parameter: str, check: Check) -> Callable[..., Any]:
    signature = inspect.signature(method)

    @functools.wraps(method)
    def checked(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments[parameter]
        for path in given if isinstance(given, list | tuple) else [given]:
            check(str(path))
        return method(*args, **kwargs)

    return checked
