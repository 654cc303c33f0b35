"""The runtime's engine for Beam: it keeps a worker's stages alive from task to task."""

import logging
import time
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from apache_beam.portability.api import beam_runner_api_pb2 as proto

from cybertron_transforms.wire import audit_events
from onyx_beam_runner.compat.dofns import silence_beams_error_log
from onyx_beam_runner.compat.metrics import Cursor
from onyx_beam_runner.compat.object_stores import allow_empty_s3_objects
from onyx_beam_runner.compat.parquet import read_past_empty_row_groups
from onyx_beam_runner.compat.pipe_inputs import refuse_pipes_in_pandas, refuse_pipes_in_read_all
from onyx_beam_runner.compat.timestamps import lasting_timestamps
from onyx_beam_runner.engine import errors
from onyx_beam_runner.engine.profiles import profiled
from onyx_beam_runner.engine.shared_objects import SharedObjects
from onyx_beam_runner.engine.stage import LiveStage
from onyx_beam_runner.engine.steps.base import LiveStep
from onyx_beam_runner.engine.task_results import TaskResults
from onyx_beam_runner.engine.tracing import tracing
from onyx_beam_runner.engine.views.sharing import SideInputShelf
from onyx_beam_runner.files.inputs import InputWatch, WatchedSink
from onyx_beam_runner.files.kept_shards import record_of
from onyx_beam_runner.model.components import Components
from onyx_beam_runner.shipping.key_classes import OwnKeyClasses
from onyx_beam_runner.shipping.session import Session
from onyx_beam_runner.shipping.state.random_streams import STREAMS
from onyx_beam_runner.shipping.state.unsent import UnsentValueUsed
from onyx_ir.dag import MAIN
from onyx_ir.plan import Channel
from onyx_ir.properties import CACHING, STREAMING
from onyx_runtime.errors import Failure, HelperLost, OnyxError
from onyx_runtime.executor.ending.open_files import collect_garbage
from onyx_runtime.executor.engine import Engine, Task
from onyx_runtime.protocol.ids import Attempt
from onyx_runtime.protocol.messages import StepWork
from onyx_runtime.protocol.streams import Advance, LaneStatus, Settle

if TYPE_CHECKING:
    from onyx_beam_runner.fingerprints.files_read import FilesToWatch

_LOGGER = logging.getLogger(__name__)

_StageId = tuple[int, int]

_COLLECTION_GAP_SECONDS = 0.1  # Of CPU time: little can be built in less.


class BeamEngine(Engine):
    def __init__(
        self,
        components: bytes,
        watched: Mapping[int, Sequence[WatchedSink]],
        session: Session | None,  # None in the driver's own process.
        channels: Sequence[Channel],
        files_to_watch: "FilesToWatch | None" = None,  # Only a job with a checkpoint has them.
        profiles_cpu: bool = False,
    ) -> None:
        self._profiles_cpu = profiles_cpu
        self._shared_objects = SharedObjects() if session else None
        self._key_classes = nullcontext if session else OwnKeyClasses().named
        self._files = None
        if files_to_watch:
            from onyx_beam_runner.fingerprints.files_read import FileRecorder

            self._files = FileRecorder(files_to_watch)
        try:
            self._kept_alive = session.restore() if session else None
        except UnsentValueUsed as error:
            raise OnyxError(str(error)) from None
        silence_beams_error_log()
        refuse_pipes_in_read_all()
        allow_empty_s3_objects()
        read_past_empty_row_groups()
        self._components = Components(proto.Components.FromString(components))
        self._channels = channels
        self._shelf = SideInputShelf(channels)
        self._watched, self._inputs = watched, InputWatch()
        self._collected_at = 0.0
        self._cursor = Cursor()
        self._stages: dict[_StageId, tuple[Hashable, LiveStage]] = {}
        # Held until we collect them: Python's own collection would lose their files' buffers.
        self._dropped: list[LiveStage] = []
        self._steps: Mapping[int, LiveStep] = {}
        self._finalizers: dict[Attempt, list[Callable[[], None]]] = {}
        self._unsettled: dict[_StageId, list[tuple[int, Callable[[], None]]]] = {}  # With epochs.
        self._generation = 0

    def run(self, task: Task) -> None:
        if not self._profiles_cpu:
            self._run_watched(task)
            return
        profile = profiled(lambda: self._run_watched(task))
        if isinstance(task.results, TaskResults):
            task.results = replace(task.results, profile=profile)

    def _run_watched(self, task: Task) -> None:
        if self._files:
            self._files.start_task(task.stage)
        try:
            with self._inputs.during_task(self._watched.get(task.stage.id, ())) as notes:
                if self._shared_objects:
                    self._shared_objects.run(lambda: self._run(task), lambda: self.retire(()))
                else:
                    with self._cursor.installed(), self._key_classes():
                        self._run(task)
        except UnsentValueUsed as error:
            raise OnyxError(str(error)) from None
        if notes and isinstance(task.results, TaskResults):
            task.results.files_kept.extend(record_of(notes))
        if self._files and isinstance(task.results, TaskResults):
            task.results.files_read.update(self._files.record())

    def _run(self, task: Task) -> None:
        self._cursor.install()
        self._steps = {}
        STREAMS.rest()
        if (turn := task.work.turn) and isinstance(turn.action, Settle):
            self._settle(task.attempt[:2], turn.action.durable)
            return
        stage = self._stage_for(task)
        self._steps = stage.steps
        try:
            # A stream's records may be saved, and read by a later Beam.
            pickling = lasting_timestamps() if turn else nullcontext()
            with tracing(self._cursor, stage.steps, task.trail), pickling:
                stage.run(task)
        except BaseException:
            self._drop(_id_of(task))  # Its DoFns are in the middle of a bundle.
            raise
        if not (finalizers := stage.finalizers()):
            return
        if turn and isinstance(turn.action, Advance) and isinstance(task.reply, LaneStatus):
            waiting = self._unsettled.setdefault(task.attempt[:2], [])
            waiting += ((turn.action.epoch, finalize) for finalize in finalizers)
            task.reply = replace(task.reply, has_finalizers=True)
        else:
            self._finalizers[task.attempt] = finalizers
            task.awaits_commit = True

    def _settle(self, lane: _StageId, durable: int) -> None:
        """A checkpoint now holds all that came of these bundles, so their input can go."""
        waiting = self._unsettled.get(lane, [])
        self._unsettled[lane] = [one for one in waiting if one[0] > durable]
        for epoch, finalize in waiting:
            try:
                if epoch <= durable:
                    finalize()
            except Exception:  # The input is then delivered again, which its source must expect.
                _LOGGER.warning("A bundle's finalizer failed.", exc_info=True)

    def sample(self, seconds: float) -> None:
        if step := getattr(self._cursor, "step", None):
            step.seconds += seconds

    def step_work(self) -> Mapping[int, StepWork]:
        return {v: StepWork(step.records(), step.seconds) for v, step in self._steps.items()}

    def describe(self, error: BaseException) -> Failure:
        return errors.describe(error)

    def hear(self, event: str, listener: Callable[..., None]) -> None:
        audit_events.hear(event, listener)

    def committed(self, attempt: Attempt) -> None:
        for finalize in self._finalizers.pop(attempt, ()):
            finalize()

    def retire(self, live_stages: Collection[int]) -> None:
        if finished := [name for name in self._stages if name[0] not in live_stages]:
            for name in finished:
                self._drop(name)
            self._steps = {}
        # Steps and their code refer to each other, and may hold much: side inputs, models.
        is_due = time.process_time() > self._collected_at + _COLLECTION_GAP_SECONDS
        if self._dropped and live_stages and is_due:
            self.close()

    def close(self) -> None:
        self._steps = {}
        collect_garbage(self._dropped)
        self._collected_at = time.process_time()

    def _stage_for(self, task: Task) -> LiveStage:
        """The stage's live steps, made anew if a side input that they have cached has changed."""
        inputs = zip(task.stage.inputs, task.input_ids, strict=False)  # A residual may follow.
        version = tuple(
            name for found, name in inputs if found.edge.port != MAIN and found.edge[CACHING]
        )
        name, turn = _id_of(task), task.work.turn
        if turn and turn.generation != self._generation:
            self.retire(())
            self._generation, self._unsettled = turn.generation, {}
        if not turn and name in self._stages and self._stages[name][0] != version:
            self._drop(name)
        if name not in self._stages:
            if turn and not turn.is_first:
                raise HelperLost("was lost between two epochs")
            parts = self._channels, self._components, self._cursor, self._shelf
            with STREAMS.watching():
                stage = _lane(task, *parts) if turn else LiveStage(task.stage, *parts)
            self._stages[name] = version, stage
            refuse_pipes_in_pandas()
        return self._stages[name][1]

    def _drop(self, name: _StageId) -> None:
        self._dropped.append(self._stages.pop(name)[1])
        with self._cursor.installed():
            self._dropped[-1].teardown()


def _lane(task: Task, *parts: Any) -> LiveStage:
    from onyx_beam_runner.engine.lane import BoundedLane, Lane  # A batch job need not load them.

    is_streaming = STREAMING in task.stage.vertices[0]
    return Lane(task, *parts) if is_streaming else BoundedLane(task.stage, *parts)


def _id_of(task: Task) -> _StageId:
    """The tasks of a batch stage share its steps. Each lane of a stream has its own."""
    return task.stage.id, task.attempt.task if STREAMING in task.stage.vertices[0] else 0
