"""How a supervisor starts, talks to and kills a worker."""

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing import Pipe

from onyx_runtime.executor.console import OutputPipes
from onyx_runtime.processes.launcher import Process, Request
from onyx_runtime.protocol.messages import Logged, Progress
from onyx_runtime.protocol.worker_messages import Done, ReadFrames, WorkerSetup, WriteFrames

_EXIT_SECONDS = 0.5


class WorkerDiedError(Exception):
    """The worker's process ended. The message says how."""


class WorkerHandle:
    """The supervisor's end of one worker process."""

    def __init__(
        self, fork_server: socket.socket, setup: WorkerSetup, post: Callable[[object], None]
    ) -> None:
        self._post = post
        self._output = OutputPipes(post)
        self._connection, theirs = Pipe()
        request = Request("onyx_runtime.executor.worker:main", os.getpid(), "")
        self._process = Process(fork_server, request, [theirs.fileno(), *self._output.write_ends])
        theirs.close()
        for fd in self._output.write_ends:
            os.close(fd)
        self._is_doomed = False
        self.send(setup)

    def is_alive(self) -> bool:
        """Whether an idle worker still runs. It also passes on any logs that the worker sent."""
        try:
            while not self._is_doomed and self._connection.poll():
                self._post(self._receive())
        except WorkerDiedError:
            return False
        return not self._is_doomed

    def send(self, message: object) -> None:
        with suppress(OSError):  # The next receive finds out why.
            self._connection.send(message)

    def obey(self, order: object) -> Iterator[ReadFrames | WriteFrames | Done]:
        self.send(order)
        while not isinstance(message := self._receive(), Done):
            if isinstance(message, ReadFrames | WriteFrames):
                yield message
            elif isinstance(message, Progress | Logged):
                self._post(message)
        self._output.drain()
        yield message

    def await_exit_handlers(self) -> None:
        """Waits briefly for the worker's `atexit` handlers, and passes on their output."""
        with suppress(WorkerDiedError):
            while self._connection.poll(_EXIT_SECONDS):
                if isinstance(message := self._receive(), Done):
                    break
                self._post(message)
        self._output.drain()

    def kill(self) -> None:
        self._is_doomed = True
        self._process.kill()

    def _receive(self) -> object:
        try:
            return self._connection.recv()
        except (EOFError, OSError):
            self._is_doomed = True
            cause = self._process.wait()
            self._output.drain()
            raise WorkerDiedError(cause) from None
