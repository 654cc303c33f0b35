"""In a worker: hearing from the processes that it forks, which inherit its hooks."""

import json
import os
import tempfile
from contextlib import suppress
from typing import IO, Any


class ForkJournal:
    """A nameless file to which children append, and which the worker reads."""

    def __init__(self) -> None:
        self._worker, self._taken = os.getpid(), 0
        self._file: tuple[IO[bytes], os.stat_result] | None = None

    def prepare(self) -> None:
        """Call it before each fork."""
        if self._file is None:
            file = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115 - It lasts.
            self._file = file, os.fstat(file.fileno())

    def tell(self, *entry: object) -> None:
        """Does nothing in the worker itself."""
        if self._file and os.getpid() != self._worker:
            file, status = self._file
            with suppress(OSError):  # A child may close what it inherits, and reuse the number.
                if os.path.samestat(os.fstat(file.fileno()), status):
                    file.write(json.dumps(entry).encode() + b"\n")

    def take(self) -> list[Any]:
        """The entries since the last call."""
        if self._file is None:
            return []
        number, start = self._file[0].fileno(), self._taken
        data = os.pread(number, os.fstat(number).st_size - start, start)
        self._taken = start + (whole := data.rfind(b"\n") + 1)
        return list(map(json.loads, data[:whole].splitlines()))
