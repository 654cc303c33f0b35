"""Making `/dev/stdin` and `/dev/fd/N` name the same files in a worker as in the driver."""

import fcntl
import os
import socket
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple


class _OpenFile(NamedTuple):
    number: int
    identity: tuple[int, int]  # Device and inode.
    kind: int  # As `stat.S_IFMT` gives it.


class Descriptors(NamedTuple):
    """The driver's standard input, and the other files and pipes that it has open."""

    pid: int
    files: list[_OpenFile]
    stdin_position: int

    @classmethod
    def of_this_process(cls) -> "Descriptors":
        position = 0
        with suppress(OSError):  # It is not a file.
            position = os.lseek(0, 0, os.SEEK_CUR)
        return cls(os.getpid(), list(open_descriptors()), position)

    def holds(self, found: os.stat_result) -> bool:
        return any(file.identity == _identity(found) for file in self.files)

    def move_aside(self, fd: int) -> int:
        """Gives one of the worker's own descriptors a number that the driver does not use."""
        highest = max([2, *(file.number for file in self.files)])
        moved = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, highest + 1)
        os.close(fd)
        return moved

    def adopt(self) -> None:
        """Puts each file at its number. One out of reach, as on another machine, fails on use."""
        for file in self.files:
            if file.number and os.path.lexists(f"/dev/fd/{file.number}"):
                continue  # A library has taken the number.
            try:
                fd = self._reopen(file)
            except (AttributeError, OSError):  # Only Linux has `O_PATH` and `/proc`.
                fd = socket.socket(socket.AF_UNIX).detach()
            if fd != file.number:
                os.dup2(fd, file.number)
                os.close(fd)
            os.set_inheritable(file.number, True)

    def _reopen(self, file: _OpenFile) -> int:
        path = f"/proc/{self.pid}/fd/{file.number}"
        if _identity(os.stat(path)) != file.identity:
            raise FileNotFoundError(path)
        if file.number:
            # This only names the file. Holding a pipe's writing end would keep its reader waiting.
            return os.open(path, os.O_PATH)
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        os.set_blocking(fd, True)
        with suppress(OSError):
            os.lseek(fd, self.stdin_position, os.SEEK_SET)
        return fd


def open_descriptors() -> Iterator[_OpenFile]:
    with suppress(OSError):
        for number in sorted({0, *map(int, os.listdir("/dev/fd"))} - {1, 2}):
            with suppress(OSError):  # The listing's own descriptor is closed by now.
                found = os.fstat(number)
                if number == 0 and os.path.samestat(found, os.stat(os.devnull)):
                    continue  # A worker starts with that.
                is_data = stat.S_ISREG(found.st_mode) or stat.S_ISFIFO(found.st_mode)
                if is_data or os.get_inheritable(number):
                    yield _OpenFile(number, _identity(found), stat.S_IFMT(found.st_mode))


def _identity(found: os.stat_result) -> tuple[int, int]:
    return found.st_dev, found.st_ino
