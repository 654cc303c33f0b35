"""Sharing a file that a module opens for writing as it is imported.

The driver's import has emptied it and written its header. A worker's import writes to a scratch
file instead. If the module keeps the file open, the steps then append to the real one.
"""

import builtins
import fcntl
import gc
import io
import logging
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from onyx_runtime.executor.console.descriptors import Descriptors, open_descriptors
from onyx_runtime.executor.console.imports import RepeatedImports

_OPEN: Any = io.open
_WRITING = ({"w"}, {"w", "+"}, {"a"}, {"x"})
# The scratch descriptors and real paths of compressed files, whose writers must not take turns.
HELD_BACK: list[tuple[int, str]] = []


class ImportsFiles:
    """The side of a worker on the driver's machine. `began` is when the job did."""

    def __init__(self, imports: RepeatedImports, descriptors: Descriptors, began: float) -> None:
        self._imports, self._descriptors, self._began = imports, descriptors, began
        self._diverted: list[tuple[Callable[[Any, str], None], Any, str]] = []
        self._guarded: list[tuple[object, str, object, object]] = [
            (holder, "open", _OPEN, self._open) for holder in (builtins, io)
        ]
        for name in ("remove", "unlink", "rename", "replace"):
            original = getattr(os, name)
            self._guarded.append((os, name, original, partial(self._take_away, original)))

    @contextmanager
    def sparing(self) -> Iterator[None]:
        """Keeps an import's writes out of the driver's files."""
        for holder, name, original, guarded in self._guarded:
            _replace(holder, name, original, guarded)
        try:
            yield
        finally:
            for holder, name, original, guarded in self._guarded:
                _replace(holder, name, guarded, original)
            while self._diverted:
                keep, stream, path = self._diverted.pop()
                with suppress(ValueError):  # The import has closed it.
                    keep(stream, path)

    def _take_away(self, remove: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        """Removes or renames a file, unless the driver has it open or has rotated it already."""
        if self._imports.is_repeating and args and not kwargs:
            is_rotation = sys._getframe(1).f_globals.get("__name__") == "logging.handlers"
            if is_rotation or self._is_held(args[0]):
                return
        remove(*args, **kwargs)

    def _open(self, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        is_plain_write = set(mode) - set("bt") in _WRITING and "opener" not in kwargs
        if not (is_plain_write and self._imports.is_repeating and self._must_spare(file)):
            return _OPEN(file, mode, *args, **kwargs)
        if "+" in mode and "b" in mode:  # It is written by position, as `numpy.memmap` does.
            return _OPEN(file, "r+b", *args, **kwargs)
        with tempfile.TemporaryFile() as scratch:
            stream = _OPEN(file, mode, *args, **kwargs, opener=lambda *_: os.dup(scratch.fileno()))
        is_compressed = sys._getframe(1).f_globals.get("__name__") in ("gzip", "bz2", "lzma")
        self._diverted.append((_hold if is_compressed else _attach, stream, os.path.abspath(file)))
        return stream

    def _must_spare(self, file: Any) -> bool:
        with suppress(OSError, TypeError):
            found = os.stat(os.fspath(file))
            is_drivers = self._descriptors.holds(found) or found.st_mtime < self._began
            return stat.S_ISREG(found.st_mode) and is_drivers
        return False

    def _is_held(self, file: Any) -> bool:
        with suppress(OSError):
            return self._descriptors.holds(os.stat(file))
        return False


def _replace(holder: object, name: str, old: object, new: object) -> None:
    if getattr(holder, name) == old:  # Otherwise the script has patched it.
        setattr(holder, name, new)


def _attach(stream: Any, path: str) -> None:
    """Makes a stream append to the real file."""
    stream.flush()
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(line_buffering=True)  # So that workers' lines do not mix.
    real = os.open(path, os.O_APPEND | os.O_CREAT | os.O_RDWR, 0o666)
    os.dup2(real, stream.fileno(), inheritable=False)
    os.close(real)


def _hold(stream: Any, path: str) -> None:
    HELD_BACK.append((os.dup(stream.fileno()), path))


def append_held_files() -> None:
    """Adds each compressed file to the real one in one piece. Call it once they are closed."""
    for number, path in HELD_BACK:
        with _OPEN(number, "rb") as scratch, _OPEN(path, "ab") as real:
            fcntl.flock(real, fcntl.LOCK_EX)
            scratch.seek(0)
            shutil.copyfileobj(scratch, real)


class DriversFiles:
    """The driver's side: what it wrote before a job comes first, and what it writes after, last."""

    def __init__(self, handlers: Iterable[logging.Handler]) -> None:
        sizes = dict(_written_to_their_ends())
        for handler in handlers:  # These are flushed, and only the driver writes to them.
            with suppress(AttributeError, OSError, ValueError):
                sizes.pop(handler.stream.fileno(), None)  # type: ignore[attr-defined]
        if sizes:  # The search is slow, so most jobs must do without.
            for stream in [one for one in gc.get_objects() if type(one) is io.TextIOWrapper]:
                with suppress(OSError, ValueError):
                    if type(stream.buffer).__module__ == "_io" and stream.fileno() in sizes:
                        stream.flush()
        self._before = dict(_written_to_their_ends())

    def skip_what_workers_added(self) -> None:
        for number, before in self._before.items():
            with suppress(OSError):
                is_unmoved = os.lseek(number, 0, os.SEEK_CUR) == before.st_size
                if is_unmoved and os.path.samestat(before, os.fstat(number)):
                    os.lseek(number, 0, os.SEEK_END)


def _written_to_their_ends() -> Iterator[tuple[int, os.stat_result]]:
    """The named files that this process has open for writing, and is at the end of."""
    for file in open_descriptors():
        with suppress(OSError):
            found = os.fstat(file.number)
            is_written = fcntl.fcntl(file.number, fcntl.F_GETFL) & (os.O_WRONLY | os.O_RDWR)
            if is_written and file.kind == stat.S_IFREG and found.st_nlink:
                if os.lseek(file.number, 0, os.SEEK_CUR) == found.st_size:
                    yield file.number, found
