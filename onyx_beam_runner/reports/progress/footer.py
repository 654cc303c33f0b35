"""Lines that stay beneath whatever else is written to the terminal.

They are drawn below the cursor, which then goes back to where the user's output left it. So a
half-written line or a prompt survives, and no mode needs restoring if the process is killed.
Terminal libraries instead replace `sys.stdout` and `sys.stderr`, which moves the user's output to
their own stream and misses every logging handler that was made earlier.
"""

import io
import os
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TextIO

_DOWN, _UP = "\x1bD", "\x1b[A"  # Both keep the column, and the first scrolls if it must.
_SAVE, _RESTORE = "\x1b7", "\x1b8"
_CLEAR_RIGHT, _CLEAR_BELOW = "\x1b[K", f"{_DOWN}\r\x1b[J"
_WRAP_OFF, _WRAP_ON = "\x1b[?7l", "\x1b[?7h"
_SECONDS_THROUGH_A_PIPE = 0.1
_LONGEST_WAIT = 1.0


class Footer:
    """Draws the progress lines of all of a process's jobs, and clears them for other output."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # A signal handler may print.
        self._lines: dict[object, Sequence[str]] = {}
        self._fd, self._encoding = 2, "utf-8"
        self._is_drawn = self._is_mid_line = False
        self._hidden_until = 0.0
        self._hooks: list[tuple[Any, object]] = []

    def put(self, owner: object, terminal: TextIO, lines: Sequence[str]) -> None:
        with self._turn():
            self._fd, self._encoding = terminal.fileno(), terminal.encoding
            self._lines[owner] = lines
            for stream in (terminal, sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
                with suppress(OSError, ValueError):  # It is closed, or not a file.
                    self._hook(stream)
            self._draw()

    def remove(self, owner: object) -> None:
        with self._turn():
            self._lines.pop(owner, None)
            if not self._lines:
                self._unhook()
            self._draw()

    def forget(self) -> None:
        """Resets the footer in a forked child, where the thread that was drawing is gone."""
        self._lock, self._lines, self._is_drawn = threading.RLock(), {}, False
        self._unhook()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Takes the lock, or goes on without: its holder may be a handler waiting for the job."""
        lock = self._lock
        is_held = lock.acquire(timeout=_LONGEST_WAIT)
        try:
            yield
        finally:
            if is_held:
                lock.release()

    def _hook(self, stream: Any) -> None:
        """Wraps `write` of the stream's buffer in place, so that any output clears the footer."""
        if type(stream) is not io.TextIOWrapper or "write" in vars(buffer := stream.buffer):
            return
        if not stat.S_ISREG(os.fstat(buffer.fileno()).st_mode):
            hook = partial(self._write, buffer.write, buffer.flush, buffer.isatty())
            buffer.__dict__["write"] = hook
            self._hooks.append((buffer, hook))

    def _unhook(self) -> None:
        while self._hooks:
            stream, hook = self._hooks.pop()
            if vars(stream).get("write") is hook:
                del stream.write

    def _write(
        self,
        write: Callable[[bytes], int],
        flush: Callable[[], None],
        is_terminal: bool,
        data: bytes,
    ) -> int:
        if not is_terminal:
            # It may reach the terminal a little later, through `tee`.
            with self._turn():
                self._hidden_until = time.monotonic() + _SECONDS_THROUGH_A_PIPE
                self._paint([])
            return write(data)
        with self._turn():
            self._paint([])
            count = write(data)
            flush()
            self._is_mid_line = bytes(data)[-1:] != b"\n" if len(data) else self._is_mid_line
            if not self._is_mid_line:
                self._draw()
            return count

    def _draw(self) -> None:
        is_hidden = time.monotonic() < self._hidden_until
        self._paint([] if is_hidden else [line for job in self._lines.values() for line in job])

    def _paint(self, lines: Sequence[str]) -> None:
        if not lines and not self._is_drawn:
            return
        self._is_drawn = False
        with suppress(OSError):  # The user's own write must not fail for our sake.
            if not is_in_foreground(self._fd):
                return
            lines = lines[: max((os.get_terminal_size(self._fd).lines or 24) - 2, 0)]
            room, text = max(len(lines), 1), "\r\n".join(lines)
            # Clear the cursor's line, as Enter moves it onto ours, unless it may hold user text.
            tidy = "" if self._is_mid_line or hasattr(sys, "ps1") else _CLEAR_RIGHT
            drawing = f"{_SAVE}{tidy}{_CLEAR_BELOW}{_WRAP_OFF}{text}{_WRAP_ON}{_RESTORE}"
            data = f"{_DOWN * room}{_UP * room}{drawing}".encode(self._encoding, "replace")
            self._is_drawn = bool(lines)
            while data:
                data = data[os.write(self._fd, data) :]


def is_in_foreground(fd: int) -> bool:
    """False if the shell has put this process in the background, where it must not draw."""
    try:
        return os.tcgetpgrp(fd) in (0, os.getpgrp())
    except OSError:  # Not our controlling terminal, so no job control applies.
        return True


FOOTER = Footer()
os.register_at_fork(after_in_child=FOOTER.forget)
