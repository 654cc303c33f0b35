"""The master's control stream to one executor."""

import pickle
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from queue import SimpleQueue

from onyx_runtime.errors import UnreachableError
from onyx_runtime.master.console import DriverConsole
from onyx_runtime.protocol.blocks import Manifest, ManifestId
from onyx_runtime.protocol.commands import Free, Launch, Move
from onyx_runtime.protocol.ids import Address, ExecutorId
from onyx_runtime.protocol.messages import ConsoleOutput, NewPeers, RunTask, Stopped
from onyx_runtime.transport.base import MessageEnvironment
from onyx_runtime.transport.shrinking import shrunk, unshrunk


@dataclass(frozen=True)
class Heard:
    executor: ExecutorId
    message: object


@dataclass
class Bulletin:
    """The addresses and pickled manifests that links pass on, kept once for all of them."""

    directory: list[Address] = field(default_factory=list)  # All that have joined. It only grows.
    _latest: dict[int, tuple[ManifestId, bytes]] = field(default_factory=dict)  # By channel.

    def pickled(self, manifest: Manifest) -> bytes:
        name, data = self._latest.get(manifest.id.channel, (None, b""))
        if name != manifest.id:
            data = pickle.dumps(manifest)
            self._latest[manifest.id.channel] = manifest.id, data
        return data


class Link:
    """Sends orders to one executor and delivers its replies. The driver dials: it opens no port."""

    def __init__(
        self,
        network: MessageEnvironment,
        address: Address,
        bulletin: Bulletin,
        console: DriverConsole,
        deliver: Callable[[Heard], None],
        is_slow: bool,
    ) -> None:
        self.address, self._is_slow = address, is_slow
        self._bulletin, self._console = bulletin, console
        self._peers_told = 0
        self._manifests_told: set[ManifestId] = set()
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        threading.Thread(target=self._listen, args=(network, deliver), daemon=True).start()

    def send(self, message: object) -> None:
        if isinstance(message, Launch | Move):
            self._send_news(message)
        if isinstance(message, Launch):
            names = [manifest.id for manifest in message.inputs]
            passing = [manifest for manifest in message.inputs if manifest.is_passing]
            message = RunTask(message.attempt, message.work, names, message.routes, passing)
        elif isinstance(message, Free):
            self._manifests_told = {m for m in self._manifests_told if m.channel != message.channel}
        self._outbox.put(pickle.dumps(message))

    def close(self) -> None:
        self._outbox.put(None)

    def _send_news(self, command: Launch | Move) -> None:
        if peers := self._bulletin.directory[self._peers_told :]:
            self._peers_told += len(peers)
            self.send(NewPeers(peers))
        for manifest in command.inputs if isinstance(command, Launch) else ():
            if not manifest.is_passing and manifest.id not in self._manifests_told:
                self._manifests_told.add(manifest.id)
                self._outbox.put(self._bulletin.pickled(manifest))

    def _listen(self, network: MessageEnvironment, deliver: Callable[[Heard], None]) -> None:
        orders = (shrunk(one) if self._is_slow else one for one in iter(self._outbox.get, None))
        last: object = Stopped()
        try:
            with suppress(UnreachableError):
                for reply in network.call(self.address, "control", orders):
                    message = pickle.loads(unshrunk(reply))
                    if isinstance(message, ConsoleOutput):
                        self._console.show(message, self.send)
                    else:
                        deliver(Heard(self.address.executor, message))
        except Exception as error:
            last = error
        deliver(Heard(self.address.executor, last))
