"""The default scheduler: what each event means, and when a job is over."""

from onyx_ir.errors import PlanError
from onyx_ir.plan import Plan, Stage
from onyx_ir.properties import TRANSIENT
from onyx_runtime.errors import Failure, OnyxError
from onyx_runtime.ids import Attempt, ExecutorId
from onyx_runtime.scheduler import events as e
from onyx_runtime.scheduler import lineage
from onyx_runtime.scheduler.base import Executor, Rules, Scheduler
from onyx_runtime.scheduler.commands import Command, Fail, Finish
from onyx_runtime.scheduler.dispatch import Dispatcher
from onyx_runtime.scheduler.draining import Drain
from onyx_runtime.scheduler.state import JobState, Setback

# Bad luck rarely strikes one task this often; a task that is itself the cause would never stop.
_LIMITS = {Setback.CRASH: 6, Setback.EVICTION: 50, Setback.INTERRUPTION: 100}
_STRAGGLER_CHECK_SECONDS = 0.1


class _JobFailedError(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class StandardScheduler(Scheduler):
    def __init__(self, plan: Plan, rules: Rules) -> None:
        self.job = JobState(plan)
        self._limits = {**_LIMITS, Setback.EXCEPTION: rules.max_attempts}
        self._dispatcher = Dispatcher(self.job, rules)
        self._drains: dict[ExecutorId, Drain] = {}
        self._next_straggler_check = 0.0
        self._is_over = False

    def handle(self, *events: e.Event) -> list[Command]:
        if self._is_over:
            return []
        commands = self.job.commands = []
        try:
            for event in events:
                self._apply(event)
            self._decide()
        except _JobFailedError as error:
            commands.append(Fail(error.failure))
        except (OnyxError, PlanError) as error:
            commands.append(Fail(Failure(str(error))))
        self._is_over = bool(commands) and isinstance(commands[-1], Finish | Fail)
        return commands

    def _apply(self, event: e.Event) -> None:
        job = self.job
        if isinstance(event, e.Tick):
            job.now = event.now
        elif isinstance(event, e.TaskEnded):
            if event.attempt in job.running:
                self._task_ended(event)
        elif isinstance(event, e.PiecesMoved):
            if event.source in self._drains:
                self._drains[event.source].moved(job, event)
        else:
            self._cluster_changed(event)
            job.unsettled = True

    def _task_ended(self, event: e.TaskEnded) -> None:
        match event:
            case e.TaskFinished():
                lineage.commit(self.job, event)
            case e.TaskFailed(attempt, failure, retryable):
                if not retryable or not self._retry(attempt, Setback.EXCEPTION):
                    raise _JobFailedError(failure)
            case e.TaskCrashed(attempt, cause):
                self._retry_or_fail(attempt, Setback.CRASH, f"its process {cause}")
            case e.TaskInterrupted(attempt, cause, lost, holder):
                lineage.mark_lost(self.job, lost, holder)
                self._retry_or_fail(attempt, Setback.INTERRUPTION, f"a transfer failed: {cause}")

    def _cluster_changed(self, event: e.ExecutorEvent) -> None:
        cluster = self.job.cluster
        executor = cluster.alive.get(event.executor)
        match event:
            case e.ExecutorExpected():
                cluster.expect(event.executor, event.type)
            case e.ExecutorJoined():
                cluster.join(Executor(event.executor, event.type, event.slots))
            case e.ExecutorDraining():
                if executor and executor.id in cluster.accepting:
                    cluster.stop_using(executor.id)
                    self._drains[executor.id] = Drain(executor)
            case e.ExecutorLost():
                had_notice = self._drains.pop(event.executor, None) is not None
                cluster.remove(event.executor)
                if executor:
                    evicted = event.evicted or had_notice or executor.type == TRANSIENT
                    setback = Setback.EVICTION if evicted else Setback.CRASH
                    for attempt in sorted(executor.running):
                        self._retry_or_fail(attempt, setback, f"its executor {event.cause}")

    def _retry(self, attempt: Attempt, setback: Setback) -> bool:
        job = self.job
        state, task = job.stages[attempt.stage], job.task(attempt)
        job.end(attempt)
        task.setbacks += (setback,)
        if not any(job.attempts_running(state, task)):
            job.requeue(state, task)
        job.unsettled = True
        return task.setbacks.count(setback) < self._limits[setback]

    def _retry_or_fail(self, attempt: Attempt, setback: Setback, cause: str) -> None:
        if not self._retry(attempt, setback):
            steps = _step_names(self.job.stages[attempt.stage].stage)
            raise OnyxError(
                f"A task was cut short {self._limits[setback]} times; the last time, {cause}. "
                f"It runs {steps}."
            )

    def _decide(self) -> None:
        job = self.job
        if job.unsettled:
            lineage.rebuild_what_is_needed(job)
            if all(state.complete for state in job.stages):
                job.commands.append(Finish())
                return
            lineage.free_what_is_used(job)
            self._dispatcher.requeue_all()
            job.unsettled = False
        self._dispatcher.launch()
        if job.now >= self._next_straggler_check:
            self._next_straggler_check = job.now + _STRAGGLER_CHECK_SECONDS
            self._dispatcher.copy_stragglers()
        for executor, drain in list(self._drains.items()):
            if drain.advance(job):
                del self._drains[executor]
        if not job.running and not job.cluster.expected:
            raise self._dispatcher.stuck()


def _step_names(stage: Stage) -> str:
    return ", ".join(dict.fromkeys(repr(vertex.name) for vertex in stage.vertices))
