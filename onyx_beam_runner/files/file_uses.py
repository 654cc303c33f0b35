"""Seeing which files a worker's code uses, through Beam or directly. It lasts for the process."""

import functools
import glob
import os
import posix
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, product
from typing import Any
from urllib.parse import unquote

from apache_beam.io.filesystems import FileSystems

from cybertron_transforms.wire.audit_events import hear

WRITE_AHEAD_LOG = "-wal"  # SQLite keeps a database's latest commits in a file with this ending.

_BETWEEN_WORDS = re.compile(r"[\s=,<>|;&()]+")
_DOWNLOAD = re.compile(rb"GET (/[^? ]*).*?\r\nHost: ([^\r]*)", re.DOTALL | re.IGNORECASE)

_PREPARING_PATHS = ("fsencode", "fsdecode", "abspath", "expanduser")
_OWN_PACKAGES = re.compile("-packages/(apache_beam|onyx_|cybertron_)")
_WRITING = os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_EXCL


class FileObserver:
    def reads(self, path: str) -> None: ...

    def hands_over(self, path: str) -> None:
        """The file goes to code that we cannot see into, which may read or write it."""
        self.reads(path)

    def writes(self, path: str) -> None: ...

    def links(self, link: str) -> None:
        """It makes a link. What the link leads to has been handed over."""

    def looks_for(self, path: str) -> None: ...

    def lists(self, folder: str) -> None: ...

    def matches(self, pattern: str) -> None: ...

    def globs(self, pattern: str) -> None:
        """Like `matches`, by the rules of Python's `glob` and not Beam's."""
        self.matches(pattern)


def observe_beam(observer: FileObserver) -> None:
    match = FileSystems.match

    @functools.wraps(match)
    def observed_match(patterns: Any, limits: Any = None) -> Any:
        for pattern in patterns:
            observer.matches(pattern)
        results = match(patterns, limits)
        for file in (file for result in results for file in result.metadata_list):
            observer.hands_over(file.path)
        return results

    FileSystems.match = staticmethod(observed_match)
    FileSystems.open = staticmethod(_reporting(FileSystems.open, observer.reads))
    FileSystems.create = staticmethod(_reporting(FileSystems.create, observer.writes))
    FileSystems.exists = staticmethod(_reporting(FileSystems.exists, observer.looks_for))


def observe_python(observer: FileObserver) -> None:
    """Covers `open` and all that is built on it, listings, Arrow, SQLite and a command's words."""

    def on_open(path: Any, _: Any, flags: int) -> None:
        may_only_read = flags & os.O_RDWR and not flags & (os.O_TRUNC | os.O_EXCL)
        if flags & _WRITING and not may_only_read:
            _report(path, observer.writes)
        if not flags & (os.O_WRONLY | os.O_TRUNC):
            _report(path, observer.hands_over if flags & os.O_RDWR else observer.reads)

    def on_command(command: Sequence[Any], folder: Any = None) -> None:
        for path in _paths_in(list(map(os.fsdecode, command)), os.fsdecode(folder or "")):
            observer.hands_over(path)

    def on_glob(pattern: Any, _: Any, folder: Any, __: Any) -> None:
        observer.globs(os.path.join(os.fsdecode(folder or ""), os.fsdecode(pattern)))

    def on_link(source: Any, link: Any, *_: Any) -> None:
        _report(source, observer.hands_over)
        _report(link, observer.links)

    def on_symlink(source: Any, link: Any, _: Any) -> None:
        on_link(os.path.join(os.path.dirname(os.fsdecode(link)), os.fsdecode(source)), link)

    def on_database(name: str) -> None:
        observer.hands_over(path := name.removeprefix("file:").split("?")[0])
        if os.path.isfile(path):
            observer.hands_over(os.path.realpath(path) + WRITE_AHEAD_LOG)

    handlers: dict[str, Callable[..., None]] = {
        "open": on_open,
        "glob.glob/2": on_glob,
        "pathlib.Path.glob": lambda folder, pattern: observer.globs(f"{folder}/{pattern}"),
        "pathlib.Path.rglob": lambda folder, pattern: observer.globs(f"{folder}/**/{pattern}"),
        "os.listdir": lambda folder: _report(folder or os.curdir, observer.lists),
        "os.scandir": lambda folder: _report(folder or os.curdir, observer.lists),
        "os.fwalk": lambda folder, *_: observer.globs(f"{glob.escape(os.fsdecode(folder))}/**"),
        "os.link": on_link,
        "os.symlink": on_symlink,
        "os.mkdir": lambda path, *_: _report(path, observer.writes),
        "os.rename": lambda _, target, *__: _report(target, observer.writes),
        "os.system": lambda command: on_command([command]),
        "sqlite3.connect": lambda name: _report(name, on_database),
        "subprocess.Popen": lambda _, command, folder, __: on_command(command, folder),
    }

    def on_expansion(path: str) -> None:
        """Arrow opens files in C++, but first passes each path through `expanduser`."""
        frame: Any = sys._getframe()  # noqa: SLF001
        while frame.f_globals is globals():  # Another observer's wrapper may lie between.
            frame = frame.f_back
        if frame.f_globals.get("__name__") == "pyarrow.util":
            observer.hands_over(path)
            if os.path.isdir(path):
                observer.globs(os.path.join(glob.escape(path), "**"))
                for file in glob.glob(os.path.join(glob.escape(path), "*")):
                    observer.hands_over(file)

    for event, handler in handlers.items():
        hear(event, handler)
    os.path.expanduser = _reporting(os.path.expanduser, on_expansion)


def observe_libraries(observer: FileObserver) -> None:
    """Covers h5py, netCDF4 and others, which call `os.fspath` before their native code."""
    fspath = os.fspath

    @functools.wraps(fspath)
    def observed_fspath(path: Any) -> Any:
        frame: Any = sys._getframe(1)  # noqa: SLF001
        while frame.f_code.co_name in _PREPARING_PATHS:
            frame = frame.f_back
        file, found = frame.f_code.co_filename, fspath(path)
        if "-packages/" in file and not _OWN_PACKAGES.search(file):
            observer.hands_over(found if type(found) is str else found.decode(errors="replace"))
        return found

    replace_in_os(fspath, observed_fspath)


def observe_downloads(listener: Callable[[str, str], None]) -> None:
    """Reports the host and path of each GET, for boto3, Google's and Azure's clients and others."""

    def on_send(_: object, data: object) -> None:
        if isinstance(data, bytes) and (request := _DOWNLOAD.match(data)):
            listener(request[2].decode("latin-1"), unquote(request[1]))

    hear("http.client.send", on_send)


def observe_stat(observer: FileObserver) -> None:
    """Covers `os.path.exists` and its kin."""
    replace_in_os(os.stat, _reporting(os.stat, observer.looks_for))


class _LikeBuiltIn(functools.partial[Any]):
    """A function that does not become a method in a class, and that is pickled by its name."""

    __name__: str

    def __get__(self, *_: object) -> Any:
        return self

    def __reduce__(self) -> str:
        return self.__name__


def replace_in_os(real: Any, function: Any) -> None:
    hook = functools.update_wrapper(_LikeBuiltIn(function), real)
    for ability in ("dir_fd", "fd", "follow_symlinks", "effective_ids"):
        if real in (able := getattr(os, f"supports_{ability}")):
            able.add(hook)
    hook.__module__ = "os"  # Where pickle will find it.
    for module in (os, posix):  # A function that the script imported by name comes from the latter.
        setattr(module, real.__name__, hook)


def _paths_in(command: list[str], folder: str) -> Iterator[str]:
    """What its words may name, from its working folder or from one that it changes to."""
    split = [word.strip("'\"") for text in command for word in _BETWEEN_WORDS.split(text)]
    values = [text.partition("=")[2] for text in command]
    quoted = [text for one in command for text in re.split("['\"]", one)[1::2]]
    folders = {os.path.join(folder, then) for first, then in pairwise(split) if first == "cd"}
    for word, start in product({*command, *split, *values, *quoted}, {folder, *folders}):
        if word.strip("*"):  # A bare star is seldom about files.
            yield (path := word if "://" in word else os.path.join(start, word))
            if glob.has_magic(word):
                yield from glob.glob(path)


def _reporting(function: Any, listener: Callable[[str], None]) -> Any:
    @functools.wraps(function)
    def reporting(path: Any, *args: Any, **kwargs: Any) -> Any:
        _report(path, listener)
        return function(path, *args, **kwargs)

    return reporting


def _report(path: Any, listener: Callable[[str], None]) -> None:
    if isinstance(path, str | bytes | os.PathLike):
        listener(os.fsdecode(path))
