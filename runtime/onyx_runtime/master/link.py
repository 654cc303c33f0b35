"""The master's control stream to one executor."""

import logging
import pickle
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue

from onyx_runtime.blocks import ManifestId
from onyx_runtime.errors import UnreachableError
from onyx_runtime.executor.messages import Logged, News, Printed, RunTask
from onyx_runtime.ids import ExecutorId
from onyx_runtime.scheduler.commands import Free, Launch, Move
from onyx_runtime.transport.base import Address, MessageEnvironment

_printing = threading.Lock()


@dataclass(frozen=True)
class Heard:
    executor: ExecutorId
    message: object


@dataclass(frozen=True)
class HungUp:
    pass


class Link:
    """The master makes the call, so the driver opens no port."""

    def __init__(
        self,
        network: MessageEnvironment,
        address: Address,
        directory: Sequence[Address],
        deliver: Callable[[Heard], None],
    ) -> None:
        self.address = address
        self._directory = directory  # Every executor that has joined. It only grows.
        self._peers_told = 0
        self._manifests_told: set[ManifestId] = set()
        self._outbox: SimpleQueue[object] = SimpleQueue()
        threading.Thread(target=self._listen, args=(network, deliver), daemon=True).start()

    def send(self, message: object) -> None:
        if isinstance(message, Launch | Move):
            self._send_news(message)
        if isinstance(message, Launch):
            names = [manifest.id for manifest in message.inputs]
            message = RunTask(message.attempt, message.work, names, message.routes)
        elif isinstance(message, Free):
            self._manifests_told = {m for m in self._manifests_told if m.channel != message.channel}
        self._outbox.put(message)

    def close(self) -> None:
        self._outbox.put(None)

    def _send_news(self, command: Launch | Move) -> None:
        inputs = command.inputs if isinstance(command, Launch) else ()
        manifests = [manifest for manifest in inputs if manifest.id not in self._manifests_told]
        peers = self._directory[self._peers_told :]
        if peers or manifests:
            self._peers_told += len(peers)
            self._manifests_told.update(manifest.id for manifest in manifests)
            self._outbox.put(News(peers, manifests))

    def _listen(self, network: MessageEnvironment, deliver: Callable[[Heard], None]) -> None:
        orders = map(pickle.dumps, iter(self._outbox.get, None))
        last: object = HungUp()
        try:
            with suppress(UnreachableError):
                for message in map(pickle.loads, network.call(self.address, "control", orders)):
                    if isinstance(message, Printed | Logged):
                        _show(message)
                    else:
                        deliver(Heard(self.address.executor, message))
        except Exception as error:
            last = error
        deliver(Heard(self.address.executor, last))


def _show(message: Printed | Logged) -> None:
    """As if the user's code had run in the driver, whose streams and handlers may be replaced."""
    if isinstance(message, Logged):
        record = logging.makeLogRecord(message.record)
        logging.getLogger(record.name).handle(record)
    elif stream := getattr(sys, message.stream):
        with _printing:
            stream.write(message.text)
            stream.flush()
