"""The master's loop: it turns messages into events, and the scheduler's commands into messages."""

import logging
import pickle
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

import cloudpickle

from onyx_ir.plan import Channel, Plan
from onyx_ir.properties import MUST_FINISH, Pattern, Store
from onyx_ir.residuals import with_residual_channels
from onyx_ir.runtime_passes import RuntimePass
from onyx_runtime.containers.base import ContainerManager
from onyx_runtime.errors import Failure
from onyx_runtime.executor.console.worker_side import ConsoleSettings
from onyx_runtime.executor.engine import MakeEngine, Program
from onyx_runtime.master.fleet import Fleet
from onyx_runtime.master.gate import PublishingGate
from onyx_runtime.master.link import Heard
from onyx_runtime.master.record import JobRecord
from onyx_runtime.plugins import Plugins
from onyx_runtime.protocol import commands as c
from onyx_runtime.protocol import messages as m
from onyx_runtime.protocol.events import (
    Event,
    PiecesMoved,
    TaskCrashed,
    Tick,
    WorkGiven,
    WorkOffered,
)
from onyx_runtime.protocol.lifecycle import ContainerEvent, ContainerExited
from onyx_runtime.scheduler.base import Rules
from onyx_runtime.stores.remote import RemoteFileStore
from onyx_runtime.stores.remote_folder import RemoteFolder

if TYPE_CHECKING:  # A job without one does not pay for the import.
    from onyx_runtime.checkpoints.checkpoint import Checkpoint

_LOGGER = logging.getLogger(__name__)

_TICK_SECONDS = 0.1
_TEARDOWN_SECONDS_AFTER_FAILURE = 2.0
_LARGEST_BATCH = 256


@dataclass(frozen=True)
class JobSpec:
    """All that the master needs to run a job."""

    plan: Plan
    make_engine: MakeEngine
    containers: ContainerManager
    plugins: Plugins
    runtime_passes: Sequence[RuntimePass]
    max_attempts: int = 1
    remote_dir: str | None = None  # The job makes a folder of its own there.
    checkpoint: "Checkpoint | None" = None


class _Cancel:
    """Put in the inbox to cancel the job."""


class Job:
    """One job's master, which runs in a thread of its own from the moment it is made.

    `on_end` is called in that thread once every executor is gone, and before `wait` returns.
    """

    def __init__(self, spec: JobSpec, on_end: Callable[["Job"], None] = lambda _: None) -> None:
        self._containers = spec.containers
        self._must_finish = [s.vertices[0].get(MUST_FINISH, False) for s in spec.plan.stages]
        self.guards_signals = any(self._must_finish)
        self.failure: Failure | BaseException | None = None
        self.was_cancelled = False
        self._last_words: Callable[[], None] = lambda: None
        self._inbox: SimpleQueue[object] = SimpleQueue()
        rules = Rules(spec.plugins.scheduling_policy(), spec.runtime_passes, spec.max_attempts)
        self._prepare(spec, rules)
        setup = _setup(spec)
        self._remote = _remote_folder(spec)
        setup = replace(setup, remote_dir=self._remote.location if self._remote else None)
        self._fleet = Fleet(spec.containers, spec.plugins, setup, self.record, self._inbox.put)
        self._checkpoint = spec.checkpoint
        self._is_decided = self._has_finished = False
        self.gate = PublishingGate(threading.current_thread() is not threading.main_thread())
        self._ended = threading.Event()
        threading.Thread(target=self._run, args=[on_end], name="onyx-master", daemon=True).start()

    def wait(self, seconds: float | None = None) -> bool:
        return self._containers.wait(self._ended, seconds)

    def original_error(self) -> BaseException | None:
        """The exception itself, if the job failed by one in this process."""
        failure = self.failure
        return self._containers.original(failure) if isinstance(failure, Failure) else failure

    def drain(self) -> None:
        """Ends the unbounded sources. A batch job has none."""

    def at_death(self, last_words: Callable[[], None]) -> None:
        self._last_words, self.guards_signals = last_words, True

    def before_death(self) -> None:
        """Called when a signal is about to end the driver."""
        self._last_words()

    def cancel(self) -> None:
        """Stops the job, at once unless it is publishing."""
        self.gate.is_cancelled = True
        self._inbox.put(_Cancel())

    def _prepare(self, spec: JobSpec, rules: Rules) -> None:
        self.record = JobRecord(spec.plan)
        self._scheduler = spec.plugins.scheduler(spec.plan, rules)

    def _times(self, now: float) -> list[Event]:
        return [Tick(now)]

    def _patience(self) -> float:
        """How long to wait for a message."""
        return _TICK_SECONDS

    def _run(self, on_end: Callable[["Job"], None]) -> None:
        phases = self._schedule, self._tear_down, self._close, self._close_checkpoint
        for phase in (*phases, lambda: on_end(self)):
            try:
                phase()
            except BaseException as error:
                self.failure = self.failure or error
            self.gate.leave()
        self._ended.set()

    def _schedule(self) -> None:
        events = self._fleet.start()
        if self._checkpoint:
            events.append(self._checkpoint.start(fail=self._inbox.put))
        while not self._is_decided:
            now = self.record.now()
            commands = self._scheduler.handle(*self._times(now), *events, *self._fleet.tick(now))
            if self._checkpoint:
                self._checkpoint.note_commands(commands)
            for command in commands:
                if isinstance(command, c.Launch) and not self._may_launch(command):
                    self.was_cancelled = self._is_decided = True
                    break
                self.record.note_command(command)
                self._carry_out(command)
            if not self._is_decided:
                items = self._next_items(self._patience())
                events = [event for item in items for event in self._events(item)]

    def _may_launch(self, launch: c.Launch) -> bool:
        """False if the job was cancelled. Other work is launched only when publishing is over."""
        if self._must_finish[launch.attempt.stage]:
            return self.gate.enter()
        self.gate.leave()
        return not self.gate.is_cancelled

    def _next_items(self, seconds: float = _TICK_SECONDS) -> Iterator[object]:
        with suppress(Empty):
            yield self._inbox.get(timeout=seconds)
            for _ in range(_LARGEST_BATCH):
                yield self._inbox.get_nowait()

    def _events(self, item: object) -> Iterable[Event]:
        if isinstance(item, ContainerEvent):
            return list(self._fleet.on(item))
        match item:
            case Heard(executor, m.Ended() as ended):
                self.record.note_ended(executor, ended)
                if self._checkpoint:
                    self._checkpoint.note_ended(ended)
                if isinstance(crash := ended.event, TaskCrashed):
                    stage = self.record.plan.stages[crash.attempt.stage]
                    _LOGGER.warning("A worker %s in %r.", crash.cause, stage.name)
                return [ended.event]
            case Heard(_, PiecesMoved() | WorkOffered() | WorkGiven() as event):
                return [event]
            case Heard(_, m.Progress(attempt, report)):
                self.record.note_progress(attempt, report)
            case Heard(executor, m.Transferred() as transferred):
                self.record.note_transferred(executor, transferred)
            case Heard(executor, m.Stopped()):
                self._fleet.kill(executor)
            case Heard(_, Failure() | BaseException() as failure) | (BaseException() as failure):
                self.failure, self._is_decided = self.failure or failure, True
            case Heard(_, m.WorkLost(reason)):
                self.failure, self._is_decided = self.failure or Failure(reason), True
            case _Cancel() if not self.gate.is_publishing:
                self.was_cancelled = self._is_decided = True
        return []

    def _carry_out(self, command: c.Command) -> None:
        match command:
            case c.Launch() | c.Abort() | c.Split() | c.Move():
                self._fleet.send(command.on, command)
            case c.Commit(attempt, executor):
                if self.record.attempts[attempt].report.awaits_commit:
                    self._fleet.send(executor, command)
            case c.Free():
                self._fleet.broadcast(command)
            case c.Release(executor):
                self._fleet.send(executor, m.Stop())
            case c.Fail(failure):
                self.failure, self._is_decided = failure, True
            case c.TaskRestored(attempt) if self._checkpoint:
                self.record.note_restored(attempt, self._checkpoint.report_of(attempt))
            case c.Finish():
                self._is_decided = self._has_finished = True

    def _tear_down(self) -> None:
        """Stops the executors and waits for the user's teardown: briefly, if the job failed."""
        if self.gate.is_cancelled:
            return
        self._fleet.broadcast(m.Stop())
        deadline = time.monotonic() + _TEARDOWN_SECONDS_AFTER_FAILURE
        waiting = set(self._fleet.links)
        while waiting and not (self.failure and time.monotonic() > deadline):
            for item in self._next_items():
                match item:
                    case Heard(executor, m.Stopped() | Failure() | BaseException()):
                        waiting.discard(executor)
                    case Heard(_, m.WorkLost(reason)):
                        self.failure = self.failure or Failure(reason)
                    case ContainerExited(executor):
                        waiting.discard(executor)
                    case _Cancel():
                        return

    def _close(self) -> None:
        try:
            self._fleet.close()
        finally:
            if self._remote:
                self._remote.remove()
        self.record.close()

    def _close_checkpoint(self) -> None:
        if self._checkpoint:
            self._checkpoint.close(has_succeeded=self._has_finished)


def _remote_folder(spec: JobSpec) -> RemoteFolder | None:
    used = {spec.plugins.stores.get(channel.store) for channel in spec.plan.channels}
    if spec.remote_dir and any(store and store.shared for store in used):
        return RemoteFolder(spec.remote_dir)
    if RemoteFileStore in used:
        raise ValueError("The remote store needs --onyx_remote_dir: a shared folder or s3:// URL.")
    return None


def _setup(spec: JobSpec) -> m.JobSetup:
    channels = with_residual_channels(spec.plan)
    for name in {channel.store for channel in channels} - {Store.MASTER, *spec.plugins.stores}:
        known = ", ".join(spec.plugins.stores)
        raise ValueError(f"No data store is named {name!r}. This job has: {known}.")
    stages = [replace(stage, splits=()) for stage in spec.plan.stages]
    commit_seconds = spec.checkpoint.commit_seconds if spec.checkpoint else {}
    program = cloudpickle.dumps(Program(stages, channels, spec.make_engine, commit_seconds))
    console = pickle.dumps(ConsoleSettings.of_this_process())
    setup = m.JobSetup(list(map(_channel_setup, channels)), spec.remote_dir, program, console)
    location = spec.checkpoint.location if spec.checkpoint else None
    setup = replace(setup, has_sites=bool(spec.plan.resources.sites))
    return replace(setup, checkpoint_dir=location, saved_stages=frozenset(commit_seconds))


def _channel_setup(channel: Channel) -> m.ChannelSetup:
    is_shuffle = channel.pattern is Pattern.SHUFFLE
    return m.ChannelSetup(str(channel.store), is_shuffle, channel.partitions, channel.caching)
