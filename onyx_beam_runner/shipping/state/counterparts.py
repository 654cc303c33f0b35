"""Telling when a worker's value differs from the driver's only because the processes differ."""

import os
import re
import tempfile
import threading
from contextlib import suppress
from typing import Any

from onyx_beam_runner.shipping.state.nodes import Identity, ProcessIds

# A process id, a time, a UUID, or what `tempfile` makes up.
_VARYING = re.compile(r"tmp\w{8}|[0-9a-f-]*[0-9][0-9a-f-]*")
_DESCRIPTORS = "/proc/self/fd"
_RANDOM_LETTERS = 6  # Of the eight in a temporary name, the first may be equal by chance.


def this_process() -> ProcessIds:
    files: dict[int, str] = {}
    with suppress(OSError):
        files = {int(name): _file_of(int(name)) for name in os.listdir(_DESCRIPTORS)}
    return ProcessIds(os.getpid(), threading.get_ident(), files)


def _file_of(descriptor: int) -> str:
    """The regular file or the pipe that it is open on. Otherwise empty."""
    with suppress(OSError):
        path = os.readlink(f"{_DESCRIPTORS}/{descriptor}")
        if path.startswith("pipe:") or os.path.isfile(path):
            return path
    return ""


class Counterparts:
    """Make it in a worker before the user's modules are imported."""

    def __init__(self, driver: ProcessIds) -> None:
        self._driver, self._at_start = driver, this_process()
        self._folders: set[tuple[str, str]] = set()  # The driver's, and this machine's.

    def add_file(self, drivers: str, own: str) -> None:
        """Notes where a module of the driver's lies on this machine."""
        if drivers != own:
            while os.path.basename(drivers) == os.path.basename(own) != "":
                drivers, own = os.path.dirname(drivers), os.path.dirname(own)
            self._folders.add((drivers, own))

    def keeps_own(self, drivers: Any, own: Any, is_doubtful: bool = False) -> bool:
        """True for a number that belongs to the process, and a path that is elsewhere here."""
        if type(own) is not type(drivers):
            return False
        if type(own) is int:
            return drivers != own and not is_doubtful and self._names_the_same(drivers, own)
        if are_temporary_twins(drivers, own) and not os.path.exists(drivers):
            self._folders.add((str(drivers), str(own)))
        if self._folders and issubclass(type(own), str | os.PathLike):
            return str(own) in (str(drivers).replace(*pair, 1) for pair in self._folders)
        return False

    def serves(self, drivers: Identity, own: Identity, is_doubtful: bool) -> bool:
        """Whether the file or database that the worker has open can stand for the driver's."""
        if drivers == own or (drivers.path and self._is_same_file(drivers.path, own.path)):
            return True
        if drivers.changes != own.changes or is_doubtful:
            return False
        names = {_VARYING.sub("*", os.path.basename(found.path)) for found in (drivers, own)}
        return len(names) == 1 or are_temporary_twins(drivers.path, own.path)

    def _names_the_same(self, drivers: int, own: int) -> bool:
        """True for the ids of both processes or threads, and for what both imports opened."""
        ids = (self._driver.pid, os.getpid()), (self._driver.thread, threading.get_ident())
        if (path := self._driver.files.get(drivers)) and (own_path := _file_of(own)):
            is_new = self._at_start.files.get(own) != own_path
            return is_new and self.serves(Identity(path), Identity(own_path), is_doubtful=False)
        return (drivers, own) in ids

    def _is_same_file(self, drivers: str, own: str) -> bool:
        return drivers == own or self.keeps_own(drivers, own)


def are_temporary_twins(drivers: Any, own: Any) -> bool:
    """True for two paths that the same call of `tempfile` has made in two processes."""
    if type(own) is not type(drivers) or not issubclass(type(own), str | os.PathLike):
        return False
    drivers, own = str(drivers), str(own)
    if drivers == own or not os.path.isabs(drivers) or not os.path.isabs(own):
        return False
    first, second = os.path.basename(drivers), os.path.basename(own)
    differing = [n for n, pair in enumerate(zip(first, second, strict=False)) if len(set(pair)) > 1]
    span = differing[-1] - differing[0] + 1 if differing else 0
    is_alike = len(first) == len(second) and _RANDOM_LETTERS <= span <= 8
    return is_alike and os.path.dirname(own) == tempfile.gettempdir() and os.path.exists(own)
