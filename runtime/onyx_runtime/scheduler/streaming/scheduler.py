"""The scheduler of a streaming job: what each event means, and when to roll back."""

import math
from collections import Counter
from collections.abc import Iterator

from onyx_ir.plan import Plan
from onyx_ir.properties import TRANSIENT
from onyx_runtime.errors import Failure, OnyxError
from onyx_runtime.protocol import events as e
from onyx_runtime.protocol import streams as s
from onyx_runtime.protocol.commands import Command, Fail, Finish, Free, Release
from onyx_runtime.protocol.ids import ExecutorId
from onyx_runtime.scheduler import fitting
from onyx_runtime.scheduler.base import Executor, Rules, Scheduler
from onyx_runtime.scheduler.cluster import Cluster
from onyx_runtime.scheduler.streaming.life import Circumstances, Life
from onyx_runtime.scheduler.streaming.turns import LaneId, Turns, seating

_REPLACEMENT_SECONDS = 2.0  # How long to wait for executors that are on their way.
# In a row, with no checkpoint between them.
_MOST_CRASHES = 6
_MOST_OTHER_LOSSES = 100


class StreamScheduler(Scheduler):
    """Any loss takes every lane back to the latest snapshot, and starts a new generation."""

    def __init__(
        self, plan: Plan, rules: Rules, interval: float = 1.0, saved: s.JobSnapshot | None = None
    ) -> None:
        self._plan = plan
        self._limits = {
            "raised": rules.max_attempts,
            "crashed": _MOST_CRASHES,
            "lost": _MOST_OTHER_LOSSES,
        }
        saved = saved or s.JobSnapshot()
        self._job = Circumstances(interval, saved, durable=saved.epoch)
        self._cluster = Cluster()
        self._noticed: set[ExecutorId] = set()
        self._released: set[ExecutorId] = set()
        self._attempts: Counter[LaneId] = Counter()
        self._setbacks: Counter[str] = Counter()
        self._generation = 0
        self._turns: Turns | None = None
        self._life: Life | None = None
        self._steps = self._live(is_shaken=False)
        self._is_over = False

    @property
    def wake_at(self) -> float:
        """When it next needs a `Tick`, if nothing else happens."""
        return self._job.wake_at

    def handle(self, *events: e.Event) -> list[Command]:
        if self._is_over:
            return []
        commands = self._job.commands = []
        try:
            for event in events:
                self._apply(event)
                if self._is_over:
                    return commands
            self._decide()
        except OnyxError as error:
            self._fail(Failure(str(error)))
        return commands

    def _apply(self, event: e.Event) -> None:
        job = self._job
        match event:
            case e.Tick(now):
                job.now = now
                if self._life:
                    self._life.tick()
            case s.Clock(micros):
                job.wall_clock = max(job.wall_clock, micros)
            case s.SnapshotKept(epoch):
                job.durable = max(job.durable, epoch)
            case s.DrainAsked():
                job.drains = True
            case s.HaltAsked():
                job.halts = True
            case _ if isinstance(event, e.TaskEnded):
                if self._turns and event.attempt in self._turns:
                    self._turn_ended(self._turns, event)
            case _ if isinstance(event, e.ExecutorEvent):
                self._cluster_changed(event)

    def _turn_ended(self, turns: Turns, event: e.TaskEnded) -> None:
        if isinstance(event, e.TaskFinished):
            turns.finished(event)
            return
        is_evicted = turns.executor_of(event.attempt) in self._noticed
        step = self._plan.stages[event.attempt.stage].name
        turns.forget(event.attempt)
        if isinstance(event, e.TaskFailed):
            if event.retryable and self._setbacks["raised"] + 1 < self._limits["raised"]:
                self._set_back("raised", event.failure.summary)
            else:
                self._fail(event.failure)
        elif isinstance(event, e.TaskSteppedBack):
            self._job.plain_channels |= frozenset(event.channels)
            self._set_back("lost", f"{step!r} needs its records whole: {event.cause}")
        elif isinstance(event, e.TaskCrashed):
            self._set_back(
                "lost" if is_evicted else "crashed", f"a worker {event.cause} in {step!r}"
            )
        else:
            self._set_back("lost", f"a transfer failed in {step!r}: {event.cause}")

    def _cluster_changed(self, event: e.ExecutorEvent) -> None:
        cluster, executor = self._cluster, event.executor
        match event:
            case e.ExecutorExpected():
                cluster.expect(executor, event.type)
            case e.ExecutorJoined():
                cluster.join(Executor.of(event))
            case e.ExecutorDraining():
                self._noticed.add(executor)
            case e.ExecutorLost():
                is_transient = (
                    executor in cluster.alive and cluster.alive[executor].type == TRANSIENT
                )
                is_evicted = event.evicted or is_transient or executor in self._noticed
                cluster.remove(executor)
                if self._turns and self._turns.uses(executor):
                    kind = "lost" if is_evicted else "crashed"
                    self._set_back(kind, f"an executor {event.cause}")
        if executor in self._noticed:
            cluster.stop_using(executor)
        if self._turns:
            self._job.wants_to_move = seating(self._plan, cluster) not in (None, self._turns.seats)

    def _decide(self) -> None:
        job, saved = self._job, self._job.snapshot
        job.wake_at = math.inf
        next(self._steps, None)
        if job.snapshot is not saved:
            self._setbacks.clear()
        if any(isinstance(command, Finish | s.Halt) for command in job.commands):
            self._is_over = True
            return
        for executor in self._noticed & self._cluster.alive.keys() - self._released:
            if not (self._turns and (self._turns.uses(executor) or job.wants_to_move)):
                self._released.add(executor)
                job.commands.append(Release(executor))
        if self._turns:
            job.commands += self._turns.launches(self._cluster)

    def _live(self, is_shaken: bool) -> Iterator[None]:
        job, cluster = self._job, self._cluster
        while True:
            deadline = job.now + _REPLACEMENT_SECONDS
            while not (seats := seating(self._plan, cluster)) or (
                cluster.expected and job.now < deadline
            ):
                if job.halts:
                    job.commands.append(s.Halt())
                elif not cluster.expected:
                    raise self._lack_of_executors()
                yield
            job.wants_to_move = False
            self._turns = Turns(self._generation, seats, self._attempts)
            self._life = Life(self._plan, self._turns, job, is_shaken)
            self._life.tick()
            yield from self._life.run()
            if job.commands and isinstance(job.commands[-1], Finish | s.Halt):
                return
            self._end_generation(cause="")

    def _lack_of_executors(self) -> OnyxError:
        stages = (one for one in self._plan.stages if not fitting.slots_for(self._cluster, one))
        return fitting.lack_of_executors(next(stages, self._plan.stages[0]))

    def _set_back(self, kind: str, cause: str) -> None:
        self._setbacks[kind] += 1
        if self._setbacks[kind] >= self._limits[kind]:
            times = self._setbacks[kind]
            raise OnyxError(f"The job was set back {times} times without advancing. Last, {cause}.")
        self._end_generation(cause)
        self._steps = self._live(is_shaken=kind != "raised")

    def _end_generation(self, cause: str) -> None:
        commands = self._job.commands
        commands += self._turns.aborts() if self._turns else []
        commands += [Free(channel.id) for channel in self._plan.channels]
        self._generation += 1
        commands.append(s.RolledBack(self._generation, cause))
        self._turns = self._life = None

    def _fail(self, failure: Failure) -> None:
        self._job.commands.append(Fail(failure))
        self._is_over = True
