"""Carrying a worker's prints and logs to the driver."""

import logging
import os
import select
import sys
import threading
from collections.abc import Callable, Mapping
from functools import partial

from onyx_runtime.protocol.messages import Logged, Printed

_LONGEST_LINE = 1 << 20


def redirect_output(stdout: int, stderr: int) -> None:
    """Sends stdout and stderr to pipes, by descriptor so as to catch C code and children too."""
    for fd, pipe in ((1, stdout), (2, stderr)):
        os.dup2(pipe, fd)
        os.close(pipe)
    by_line = partial(open, mode="w", buffering=1, encoding="utf-8", closefd=False)
    sys.stdout, sys.stderr = by_line(1), by_line(2, errors="backslashreplace")


def log_levels() -> dict[str, int]:
    """This process's levels by logger. Workers take the driver's, and send only what it shows."""
    loggers = list(logging.root.manager.loggerDict.values())
    levels = {one.name: one.level for one in loggers if isinstance(one, logging.Logger)}
    return {name: level for name, level in levels.items() if level} | {"": logging.root.level}


def forward_logs(levels: Mapping[str, int], send: Callable[[Logged], None]) -> None:
    for name, level in levels.items():
        logging.getLogger(name).setLevel(level)
    logging.root.handlers = [_Forwarder(send)]
    os.register_at_fork(after_in_child=lambda: logging.basicConfig(force=True))


class _Forwarder(logging.Handler):
    def __init__(self, send: Callable[[Logged], None]) -> None:
        super().__init__()
        self._send = send

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.format(record)  # Fills in `message` and `exc_text`.
            plain = {k: v for k, v in vars(record).items() if type(v) in (str, int, float, bool)}
            self._send(Logged({**plain, "msg": record.message}))
        except Exception:
            self.handleError(record)


class OutputPipes:
    """Reads a worker's output in its supervisor, by whole lines so that workers' never mix."""

    def __init__(self, post: Callable[[Printed], None]) -> None:
        pipes = {"stdout": os.pipe(), "stderr": os.pipe()}
        self.write_ends = [writable for _, writable in pipes.values()]
        self._names = {readable: name for name, (readable, _) in pipes.items()}
        self._partial = dict.fromkeys(self._names, b"")
        self._post = post
        self._lock = threading.Lock()
        for fd in self._names:
            os.set_blocking(fd, False)
        threading.Thread(target=self._pump, daemon=True).start()

    def drain(self) -> None:
        """Posts all that has been written so far."""
        with self._lock:
            for fd in self._partial:
                self._forward(fd, unfinished_too=True)

    def _pump(self) -> None:
        poll = select.poll()
        for fd in self._names:
            poll.register(fd, select.POLLIN)
        while self._partial:
            for fd, _ in poll.poll():
                with self._lock:
                    if not self._forward(fd, unfinished_too=False):
                        poll.unregister(fd)
                        del self._partial[fd]
                        os.close(fd)

    def _forward(self, fd: int, unfinished_too: bool) -> bool:
        """Posts what can be read now, and returns whether the pipe is still open."""
        try:
            fresh = os.read(fd, _LONGEST_LINE)
            is_open = bool(fresh)
        except BlockingIOError:
            fresh, is_open = b"", True
        data = self._partial[fd] + fresh
        everything = unfinished_too or not is_open or len(data) > _LONGEST_LINE
        end = len(data) if everything else data.rfind(b"\n") + 1
        self._partial[fd] = data[end:]
        if end:
            self._post(Printed(self._names[fd], data[:end].decode(errors="replace")))
        return is_open
