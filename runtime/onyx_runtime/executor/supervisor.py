"""An executor's main process. It runs no user code, so the GIL never stalls a transfer."""

import ctypes
import os
import pickle
import shutil
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from queue import Queue

from onyx_runtime.checkpoints.saved_blocks import SavedBlocks
from onyx_runtime.data.spill import Scratch
from onyx_runtime.errors import DamagedBlockError, Failure, OnyxError
from onyx_runtime.executor.block_manager import BlockManager
from onyx_runtime.executor.inputs import Inputs
from onyx_runtime.executor.peers import Peers, batched
from onyx_runtime.executor.slot import Slot, SlotServices
from onyx_runtime.executor.task_run import RunServices
from onyx_runtime.executor.worker_handle import WorkerHandle
from onyx_runtime.plugins import Plugins
from onyx_runtime.protocol import lifecycle as c
from onyx_runtime.protocol import messages as m
from onyx_runtime.protocol.blocks import Manifest
from onyx_runtime.protocol.commands import Abort, Commit, Free, Move, Split
from onyx_runtime.protocol.events import PiecesMoved, TaskEnded
from onyx_runtime.protocol.ids import ExecutorId, PieceId
from onyx_runtime.protocol.worker_messages import WorkerSetup
from onyx_runtime.stores.base import StoreContext
from onyx_runtime.transport.shrinking import shrunk, unshrunk

_OUTBOX_MESSAGES = 256  # Beyond that, a worker that prints faster than the driver reads must wait.
_LARGEST_PUSH_BACKLOG = 64 << 20
_M_ARENA_MAX = -8


def main(container: int, fork_server: int) -> None:
    # Make all threads share one glibc heap, so that any can reuse the frames another has freed.
    with suppress(AttributeError):
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    connection = Connection(container)
    with suppress(EOFError, ConnectionError):
        greeting: c.Greeting = connection.recv()
        signal.signal(
            signal.SIGTERM, lambda *_: connection.send(c.ContainerDraining(greeting.boot.executor))
        )
        try:
            _serve(connection, greeting, socket.socket(fileno=fork_server))
        finally:
            shutil.rmtree(greeting.folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def _serve(connection: Connection, greeting: c.Greeting, fork_server: socket.socket) -> None:
    try:
        greeting.settings.apply()
        supervisor = Supervisor(greeting, fork_server)
    except Exception as error:
        connection.send(c.ContainerFailed(f"An executor cannot start. {Failure.of(error).summary}"))
    else:
        connection.send(c.ContainerReady(supervisor.address))
    connection.recv()  # Nothing more is sent: this ends when the container does.


class Supervisor:
    """Obeys the master's orders, gives tasks to slots, and serves blocks to other executors."""

    _peers: Peers
    _inputs: Inputs
    _has_sites = False

    def __init__(self, greeting: c.Greeting, fork_server: socket.socket) -> None:
        self._greeting, self._fork_server = greeting, fork_server
        self._plugins: Plugins = pickle.loads(greeting.boot.plugins)
        self._scratch = Scratch(greeting.folder)
        self._outbox: Queue[object] = Queue(_OUTBOX_MESSAGES)
        self._post = self._outbox.put
        self._slots: list[Slot] = []
        self._is_set_up = threading.Event()
        threading.excepthook = lambda failed: self._post(
            Failure.of(failed.exc_value or OnyxError())
        )
        self._network = self._plugins.message_environment(greeting.boot.credentials)
        handlers = {
            "control": self._control,
            "fetch": self._fetch,
            "relay": self._relay,
            "put": self._put,
        }
        self.address = self._network.serve(greeting.boot.executor, greeting.host, handlers)

    def _control(self, orders: Iterator[bytes]) -> Iterator[bytes]:
        threading.Thread(target=self._obey_all, args=[orders], daemon=True).start()
        messages = map(pickle.dumps, iter(self._outbox.get, None))
        return (shrunk(message) if self._has_sites else message for message in messages)

    def _fetch(self, requests: Iterator[bytes]) -> Iterator[bytes]:
        self._is_set_up.wait()
        return self._peers.answer_fetch(requests)

    def _relay(self, requests: Iterator[bytes]) -> Iterator[bytes]:
        self._is_set_up.wait()
        for reply in self._peers.answer_relay(requests, self._inputs.frames):
            self._report_transfers()
            yield reply

    def _put(self, requests: Iterator[bytes]) -> Iterator[bytes]:
        self._is_set_up.wait()
        return self._peers.answer_put(requests)

    def _obey_all(self, orders: Iterator[bytes]) -> None:
        for order in orders:
            self._obey(pickle.loads(unshrunk(order)))

    def _obey(self, order: object) -> None:
        match order:
            case m.JobSetup():
                self._set_up(order)
            case m.NewPeers(peers):
                self._peers.addresses.update((peer.executor, peer) for peer in peers)
            case Manifest():
                self._inputs.manifests[order.id] = order
            case m.RunTask(attempt):
                idle = [slot for slot in self._slots if slot.is_free]
                slot = max(idle, key=lambda slot: slot.last_stage == attempt.stage)
                slot = slot if order.work.slot is None else self._slots[order.work.slot]
                slot.run(replace(order, passing=()), self._inputs.manifests_for(order))
            case Abort(attempt):
                for slot in self._slots:
                    slot.abort(attempt)
            case Commit(attempt):
                for slot in self._slots:
                    if slot.awaiting_commit == attempt:
                        slot.commit(order)
            case Split():
                for slot in self._slots:
                    slot.split(order)
            case m.InputRead():
                for slot in self._slots:
                    slot.pass_on(order)
            case Free(channel):
                self._inputs.forget(channel)
                self._peers.blocks.drop(channel)
            case Move():
                threading.Thread(target=self._move, args=[order], daemon=True).start()
            case m.PeerGone(address):
                self._network.disconnect(address)
            case m.Stop():
                self._stop()

    def _set_up(self, job: m.JobSetup) -> None:
        settings, boot, folder, _, gpus = self._greeting
        context = StoreContext(self._scratch, boot.spec.store_memory, job.remote_dir)
        saved = SavedBlocks(context, job.checkpoint_dir) if job.checkpoint_dir else None
        blocks = BlockManager(job.channels, self._plugins.stores, context, saved)
        self._peers = Peers(boot.executor, blocks, self._network)
        self._inputs = Inputs(self._peers)
        self._has_sites = job.has_sites
        self._is_set_up.set()
        setup = WorkerSetup(settings, folder, boot.spec.task_memory, job.for_workers, job.console)
        backlog_limit = min(boot.spec.task_memory // 8, _LARGEST_PUSH_BACKLOG)
        for_runs = RunServices(
            self._peers,
            self._inputs,
            backlog_limit,
            self._scratch,
            self._post,
            saved.files if saved else None,
            job.saved_stages,
        )
        each = boot.spec.gpus_per_slot
        for number in range(boot.spec.slots):
            own = replace(setup, gpus=gpus[number * each :][:each])
            new_worker = partial(WorkerHandle, self._fork_server, own, self._post)
            self._slots.append(Slot(SlotServices(new_worker, for_runs, self._task_ended)))

    def _task_ended(self, event: TaskEnded, report: m.TaskReport) -> None:
        self._report_transfers()
        self._post(m.Ended(event, report, self._scratch.spilled_bytes))

    def _report_transfers(self) -> None:
        if self._has_sites and (counts := self._peers.take_counts()):
            self._post(m.Transferred(counts))

    def _move(self, order: Move) -> None:
        moved: list[PieceId] = []
        with suppress(OnyxError):  # What did not arrive is computed again.
            for piece in order.pieces:
                with suppress(DamagedBlockError):  # It is damaged, or has been freed since.
                    self._send(piece, order.target)
                    moved.append(piece)
        self._report_transfers()
        self._post(PiecesMoved(order.on, order.target, tuple(moved)))

    def _send(self, piece: PieceId, target: ExecutorId) -> None:
        partitions = range(self._peers.blocks.channels[piece.channel].partitions)
        frames = self._peers.blocks.read(piece, partitions)
        for batch in batched((frame, len(frame.data)) for frame in frames):
            self._peers.put(target, piece, batch, last=False)
        self._peers.put(target, piece, [], last=True)

    def _stop(self) -> None:
        for slot in self._slots:
            slot.stop()
        for slot in self._slots:
            slot.thread.join()
        self._post(m.Stopped())
