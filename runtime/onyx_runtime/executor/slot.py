"""One slot: a thread that feeds tasks to a worker, and replaces the worker when it dies."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import SimpleQueue

from onyx_runtime.errors import Failure, UnreachableError
from onyx_runtime.executor.inputs import Inputs
from onyx_runtime.executor.outputs import Outputs
from onyx_runtime.executor.peers import InputLostError, Peers, batched
from onyx_runtime.executor.trail import last_step
from onyx_runtime.executor.worker_handle import WorkerDiedError, WorkerHandle
from onyx_runtime.protocol import events as e
from onyx_runtime.protocol.blocks import Manifest
from onyx_runtime.protocol.commands import Commit
from onyx_runtime.protocol.ids import Attempt
from onyx_runtime.protocol.messages import InputRead, RunTask, Stop, TaskReport
from onyx_runtime.protocol.worker_messages import Computed, Done, GiveUp, ReadFrames, WriteFrames


@dataclass(frozen=True)
class SlotServices:
    new_worker: Callable[[], WorkerHandle]
    peers: Peers
    inputs: Inputs
    backlog_limit: int
    folder: Path
    report: Callable[[e.TaskEnded, TaskReport], None]


class Slot:
    def __init__(self, services: SlotServices) -> None:
        self.assigned: Attempt | None = None
        self.last_stage: int | None = None
        self.awaiting_commit: Attempt | None = None
        self._services = services
        self._worker = services.new_worker()
        self._executing: Attempt | None = None
        self._lock = threading.Lock()
        self._errands: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self.thread = threading.Thread(target=self._serve, daemon=True)
        self.thread.start()

    @property
    def is_free(self) -> bool:
        """False until the master has answered for a task with finalizers, so that they run next."""
        with self._lock:
            return self.assigned is None and self.awaiting_commit is None

    def run(self, order: RunTask, manifests: Sequence[Manifest]) -> None:
        self.assigned, self.last_stage = order.attempt, order.attempt.stage
        self._errands.put(partial(self._run, order, manifests))

    def abort(self, attempt: Attempt | None) -> None:
        with self._lock:
            if self.awaiting_commit == attempt:
                self.awaiting_commit = None
            if attempt is not None and self.assigned == attempt:
                self.assigned = None
                if self._executing == attempt:
                    self._worker.kill()

    def commit(self, order: Commit) -> None:
        self.awaiting_commit = None
        self._errands.put(partial(self._tell, order))

    def pass_on(self, read: InputRead) -> None:
        self._worker.pass_on(read)

    def stop(self) -> None:
        self.abort(self.assigned)
        self._errands.put(partial(self._tell, Stop()))
        self._errands.put(None)

    def _serve(self) -> None:
        for errand in iter(self._errands.get, None):
            errand()

    def _tell(self, order: Commit | Stop) -> None:
        if self._worker.is_alive():
            with suppress(WorkerDiedError):
                list(self._worker.obey(order))

    def _run(self, order: RunTask, manifests: Sequence[Manifest]) -> None:
        if not self._worker.is_alive():
            self._worker = self._services.new_worker()
        with self._lock:
            if self.assigned != order.attempt:
                return
            self._executing = order.attempt
        with closing(_Run(self._services, order, manifests)) as run:
            event = run.on(self._worker)
        with self._lock:
            self._executing = None
            if self.assigned != order.attempt:
                return
            if isinstance(event, e.TaskFinished) and run.report.awaits_commit:
                self.awaiting_commit = order.attempt
            self.assigned = None
        self._services.report(event, run.report)
        if isinstance(event, e.TaskSteppedBack) and not self.awaiting_commit:
            self._tell(Stop())  # The rerun must not meet what this attempt did to its modules.
            self._worker.kill()


class _Run:
    """Serves one attempt's reads and writes."""

    def __init__(
        self, services: SlotServices, order: RunTask, manifests: Sequence[Manifest]
    ) -> None:
        self.report = TaskReport()
        self._inputs, self._order, self._manifests = services.inputs, order, manifests
        self._outputs = Outputs(services.peers, order.attempt, order.routes, services.backlog_limit)
        self._reading: dict[int, Iterator[list[bytes]]] = {}
        self._folder = services.folder

    def on(self, worker: WorkerHandle) -> e.TaskEnded:
        ended: e.TaskEnded | None = None
        try:
            for message in worker.obey(self._order):
                answer: object = GiveUp()
                try:
                    if ended is None and isinstance(message, Done):
                        ended = self._finish(message)
                    elif ended is None and not isinstance(message, Done):
                        answer = self._answer(message)
                except Exception as error:
                    ended = self._explain(error)
                if not isinstance(message, Done):
                    worker.send(answer)
        except WorkerDiedError as death:
            attempt = self._order.attempt
            return e.TaskCrashed(attempt, str(death), last_step(self._folder, attempt))
        assert ended is not None
        return ended

    def close(self) -> None:
        self._reading.clear()
        self._outputs.close()

    def _answer(self, request: ReadFrames | WriteFrames) -> list[bytes]:
        if isinstance(request, WriteFrames):
            self._outputs.write(request.channel, request.frames)
            return []
        position = request.position
        if position not in self._reading:
            frames = self._inputs.frames(self._manifests[position], self._order.work.partitions)
            self._reading[position] = batched((frame, len(frame)) for frame in frames)
        if not (batch := next(self._reading[position], [])):
            del self._reading[position]
        return batch

    def _finish(self, done: Done) -> e.TaskEnded | None:
        self.report = done.report or self.report
        if not isinstance(outcome := done.outcome, Computed):
            return outcome
        outputs = self._outputs.finish(outcome.written)
        return e.TaskFinished(self._order.attempt, outputs, outcome.collected, outcome.legends)

    def _explain(self, error: Exception) -> e.TaskEnded:
        attempt = self._order.attempt
        if isinstance(error, InputLostError):
            return e.TaskInterrupted(attempt, error.cause, error.pieces, error.holder)
        if isinstance(error, UnreachableError):
            return e.TaskInterrupted(attempt, str(error))
        return e.TaskFailed(attempt, Failure.of(error), retryable=False)
