"""A worker's `sys.stdin`. The driver does each read, so every line goes to one reader, once."""

import io
import select
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from onyx_runtime.errors import OnyxError
from onyx_runtime.protocol.ids import Attempt

# A loop that has taken this many lines will probably take all, so it fetches many at a time.
_LINES_BEFORE_READING_AHEAD = 1000
_READ_AHEAD_BYTES = 1 << 16


class InputWanted(NamedTuple):
    """Asks the driver to call one of its `sys.stdin`'s methods."""

    attempt: Attempt | None
    is_binary: bool
    method: str
    size: int
    settings: dict[str, Any] | None = None  # For `reconfigure`, in place of a size.


class StdinServer:
    """Answers one job's workers, in the driver."""

    def __init__(self) -> None:
        self._readers: dict[tuple[int, int], Attempt] = {}

    def answer(self, wanted: InputWanted) -> object:
        """What the read returns or raises."""
        try:
            if wanted.settings is not None:
                with suppress(io.UnsupportedOperation):  # Another worker has set them, and read.
                    getattr(sys.stdin, wanted.method)(**wanted.settings)
                return None
            if (attempt := wanted.attempt) is not None:
                if self._readers.setdefault((attempt.stage, attempt.task), attempt) != attempt:
                    raise OnyxError(
                        "A task that had read from sys.stdin was run again, and what it read is "
                        "gone. Save the input to a file, and read that."
                    )
            stream: Any = sys.stdin.buffer if wanted.is_binary else sys.stdin
            if stream.isatty():
                select.select([stream], [], [])  # Python aborts if it exits during a read.
            return getattr(stream, wanted.method)(wanted.size)
        except Exception as error:
            return error


class StdinLine:
    """Sends a worker's reads to the driver, and waits for the answers."""

    def __init__(self, send: Callable[[InputWanted], None], answers: Connection) -> None:
        self.attempt: Attempt | None = None
        self._send, self._answers = send, answers
        self._lock = threading.Lock()

    def ask(self, is_binary: bool, method: str, size: int, settings: Any = None) -> Any:
        with self._lock:
            self._send(InputWanted(self.attempt, is_binary, method, size, settings))
            answer = self._answers.recv()
        if isinstance(answer, Exception):
            raise answer
        return answer


class _Reader(io.IOBase):
    name = "<stdin>"

    def __init__(self, line: StdinLine, empty: Any) -> None:
        self._line, self._empty = line, empty
        self._ahead: deque[Any] = deque()

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 0

    def read(self, size: int | None = -1, /) -> Any:
        size = -1 if size is None else size
        held = self._empty.join(self._ahead)
        self._ahead = deque(self._lines_of(held[size:]) if size >= 0 else ())
        if 0 <= size <= len(held):
            return held[:size]
        return held + self._ask("read", max(size - len(held), -1))

    def readline(self, size: int | None = -1, /) -> Any:
        if not self._ahead:
            return self._ask("readline", -1 if size is None else size)
        if size is not None and 0 <= size < len(self._ahead[0]):
            return self.read(size)
        return self._ahead.popleft()

    def __iter__(self) -> Iterator[Any]:
        for taken, line in enumerate(iter(self.readline, self._empty)):
            yield line
            if taken >= _LINES_BEFORE_READING_AHEAD and not self._ahead:
                self._ahead.extend(self._ask("readlines", _READ_AHEAD_BYTES))

    def _ask(self, method: str, size: int) -> Any:
        return self._line.ask(isinstance(self._empty, bytes), method, size)

    @staticmethod
    def _lines_of(data: Any) -> list[Any]:
        return list(io.BytesIO(data) if isinstance(data, bytes) else io.StringIO(data))


class _BinaryStdin(_Reader, io.BufferedIOBase):
    mode = "rb"

    def read1(self, size: int = -1, /) -> Any:
        return self.readline(size) if self._ahead else self._ask("read1", size)


class TextStdin(_Reader, io.TextIOBase):
    mode = "r"
    encoding, errors = "utf-8", "strict"

    def __init__(self, line: StdinLine) -> None:
        super().__init__(line, "")
        self.buffer = _BinaryStdin(line, b"")

    def reconfigure(self, **settings: Any) -> None:
        self._line.ask(False, "reconfigure", 0, settings)

    def detach(self) -> Any:
        return self.buffer
