"""Serving one attempt's requests: its reads, its writes, and the work that it gives away."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from onyx_runtime.checkpoints.block_files import BlockFiles
from onyx_runtime.data.spill import Scratch
from onyx_runtime.errors import Failure, UnreachableError
from onyx_runtime.executor.inputs import Inputs
from onyx_runtime.executor.outputs import Outputs
from onyx_runtime.executor.peers import InputLostError, Peers, batched
from onyx_runtime.executor.spool import Spool
from onyx_runtime.executor.trail import last_step
from onyx_runtime.executor.worker_handle import WorkerDiedError, WorkerHandle
from onyx_runtime.protocol import events as e
from onyx_runtime.protocol import worker_messages as w
from onyx_runtime.protocol.blocks import Manifest, Residual
from onyx_runtime.protocol.ids import residual_id
from onyx_runtime.protocol.messages import RunTask, TaskReport

_SECONDS_BETWEEN_OFFERS = 0.2  # To the master. The worker asks more often for the answer.
_SECONDS_A_WISH_HOLDS = 1.0  # By then the idle slots may have found other work.


@dataclass(frozen=True)
class RunServices:
    peers: Peers
    inputs: Inputs
    backlog_limit: int
    scratch: Scratch
    post: Callable[[object], None]
    checkpoint: BlockFiles | None
    saved_stages: frozenset[int]


class TaskRun:
    def __init__(
        self, services: RunServices, order: RunTask, manifests: Sequence[Manifest]
    ) -> None:
        self.attempt, self.report = order.attempt, TaskReport()
        self._services, self._order, self._manifests = services, order, manifests
        self._outputs: dict[int | None, Outputs] = {}  # Its own under None, and each residual's.
        self._reading: dict[int, Iterator[list[bytes]]] = {}
        self._spool = Spool(services.scratch)
        self._unbegun = dict(order.work.distant)
        self._ended: e.TaskEnded | None = None  # Set if it failed outside the worker.
        self._next_offer = 0.0
        self._wish = 0, 0.0  # How many slots the master wants work for, and until when.

    def on(self, worker: WorkerHandle, is_abandoned: threading.Event) -> e.TaskEnded:
        try:
            for message in worker.obey(self._order):
                if is_abandoned.is_set():
                    self._ended = e.TaskInterrupted(self.attempt, "it was aborted")
                if isinstance(message, w.Done):
                    done = message
                else:
                    worker.send(self.answer(message))
        except WorkerDiedError as death:
            vertex = last_step(self._services.scratch.folder, self.attempt)
            return e.TaskCrashed(self.attempt, str(death), vertex)
        return self.end(done)

    def answer(self, request: w.Request) -> object:
        try:
            return w.GiveUp() if self._ended else self._answer(request)
        except Exception as error:
            self._ended = self._explain(error)
            return w.GiveUp()

    def end(self, done: w.Done) -> e.TaskEnded:
        try:
            ended = self._ended or self._finish(done)
        except Exception as error:
            ended = self._explain(error)
        assert ended is not None
        return ended

    def want_work(self, slots: int) -> None:
        self._wish = slots, time.monotonic() + _SECONDS_A_WISH_HOLDS

    def close(self) -> None:
        self._reading.clear()
        self._spool.close()
        for outputs in self._outputs.values():
            outputs.close()

    def _answer(self, request: w.Request) -> object:
        match request:
            case w.ReadFrames(position):
                return self._read(position)
            case w.Offer(seconds):
                return self._offer(seconds)
            case w.WriteFrames(channel, frames, owner):
                self._outputs_of(owner).write(channel, frames)
            case w.Give(channel, number, cut, place, seconds, written):
                block = self._outputs_of(number).finish({channel: written})[channel].block
                self._outputs.pop(number).close()
                residual = Residual(number, cut, place, block, seconds)
                self._services.post(e.WorkGiven(self.attempt, residual))
        return None

    def _read(self, position: int) -> list[bytes]:
        self._fetch_ahead()
        if position not in self._reading:
            manifest, work = self._manifests[position], self._order.work
            relay = work.relays.get(manifest.id.channel)
            frames = self._services.inputs.frames(manifest, work.partitions, relay)
            self._reading[position] = _in_batches(frames)
        if not (batch := next(self._reading[position], [])):
            del self._reading[position]
        return batch

    def _fetch_ahead(self) -> None:
        """Starts every input that is fetched ahead, since each may come over a different link."""
        inputs, partitions = self._services.inputs, self._order.work.partitions
        while self._unbegun:
            position, distant = self._unbegun.popitem()
            manifest = self._manifests[position]
            frames = inputs.fetched_ahead(manifest, partitions, distant, self._spool)
            self._reading[position] = _in_batches(frames)

    def _offer(self, seconds: float) -> int:
        now, (slots, until) = time.monotonic(), self._wish
        if now < until:
            self._wish = 0, 0.0
            return slots
        if now >= self._next_offer:
            self._next_offer = now + _SECONDS_BETWEEN_OFFERS
            self._services.post(e.WorkOffered(self.attempt, seconds))
        return 0

    def _outputs_of(self, residual: int | None) -> Outputs:
        if residual not in self._outputs:
            services, writer = self._services, self.attempt
            if residual is not None:
                writer = writer._replace(task=residual_id(writer.task, residual))
            files = services.checkpoint if writer.stage in services.saved_stages else None
            copy, limit = files.create() if files else None, services.backlog_limit
            outputs = Outputs(services.peers, writer, self._order.routes, limit, copy)
            self._outputs[residual] = outputs
        return self._outputs[residual]

    def _finish(self, done: w.Done) -> e.TaskEnded | None:
        self.report = done.report or self.report
        if not isinstance(outcome := done.outcome, w.Computed):
            return outcome
        outputs = self._outputs_of(None).finish(outcome.written)
        return e.TaskFinished(
            self.attempt, outputs, outcome.collected, outcome.legends, outcome.reply
        )

    def _explain(self, error: Exception) -> e.TaskEnded:
        if isinstance(error, InputLostError):
            return e.TaskInterrupted(self.attempt, error.cause, error.pieces, error.holder)
        if isinstance(error, UnreachableError):
            return e.TaskInterrupted(self.attempt, str(error))
        return e.TaskFailed(self.attempt, Failure.of(error), retryable=False)


def _in_batches(frames: Iterator[bytes]) -> Iterator[list[bytes]]:
    return batched((frame, len(frame)) for frame in frames)
