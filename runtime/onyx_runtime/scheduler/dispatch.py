"""Starting tasks. One starts only when all its input exists, so none holds a slot to wait."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from onyx_runtime.errors import OnyxError
from onyx_runtime.protocol.blocks import Manifest
from onyx_runtime.protocol.commands import Launch, Work
from onyx_runtime.protocol.ids import Attempt
from onyx_runtime.scheduler import fitting, setbacks, sites
from onyx_runtime.scheduler.base import Executor, Rules, WaitingTask
from onyx_runtime.scheduler.queues import StageQueue
from onyx_runtime.scheduler.restoring import restore
from onyx_runtime.scheduler.routing import push_routes
from onyx_runtime.scheduler.sizing import make_tasks
from onyx_runtime.scheduler.splitting import may_split
from onyx_runtime.scheduler.state import JobState, Running, StageState, TaskState, TaskStatus

_STRAGGLER_FACTOR = 2
_STRAGGLER_SECONDS = 1.0


class Dispatcher:
    def __init__(self, job: JobState, rules: Rules) -> None:
        self._job, self._rules = job, rules
        self._queues: dict[int, StageQueue] = {}  # By stage, in the order that they became ready.
        self._group = 0
        self._chooses_slots = any(state.stage.needs for state in job.stages)
        self._live_stages: frozenset[int] = frozenset()

    @property
    def is_finished(self) -> bool:
        return not self._live_stages

    @property
    def is_paused(self) -> bool:
        return any(queue.state.paused_until > self._job.now for queue in self._queues.values())

    def requeue_all(self) -> None:
        unfinished = [state for state in self._job.stages if not state.complete]
        self._group = min((state.stage.schedule_group for state in unfinished), default=0)
        self._live_stages = frozenset(state.stage.id for state in unfinished)
        self._queues = {}
        for state in unfinished:
            self._queue_if_ready(state)

    def move_past(self, completed: Iterable[StageState]) -> None:
        job = self._job
        for state in completed:
            self._queues.pop(state.stage.id, None)
            self._live_stages -= {state.stage.id}
            for channel in job.outputs(state):
                for consumer in job.consumers(channel):
                    if not consumer.complete and consumer.stage.id not in self._queues:
                        self._queue_if_ready(consumer)
        if not self._queues:
            self.requeue_all()

    def launch(self) -> None:
        job = self._job
        for state, task in job.just_added:
            if state.stage.id in self._queues:
                self._queues[state.stage.id].add(task)
        job.just_added.clear()
        for queue in self._queues.values():
            if not job.cluster.free:
                return
            while queue.state.paused_until <= job.now and (found := queue.next()):
                if not self._launch(queue, *found):
                    break

    def copy_stragglers(self) -> None:
        """Starts a second attempt of each unusually slow task, once half its stage is done."""
        job = self._job
        for queue in self._queues.values():
            state = queue.state
            if not job.cluster.free or len(state.durations) < len(state.tasks) / 2:
                continue
            usual = float(np.median(state.durations))
            patience = max(_STRAGGLER_FACTOR * usual, _STRAGGLER_SECONDS)
            for attempt, running in list(job.running.items()):
                if attempt.stage != state.stage.id or job.now - running.since < patience:
                    continue
                task, free = job.task(attempt), queue.free_executors()
                is_latest = attempt.number == task.attempts - 1  # So a failed copy is not repeated.
                is_alone = list(job.attempts_running(state, task)) == [attempt]
                if free and is_latest and is_alone and not job.lacks_residual(state, task):
                    others = [executor for executor in free if executor is not running.executor]
                    self._launch(queue, task, others or free)

    def stuck(self) -> OnyxError:
        """Explains why, with nothing running and no executor on its way, nothing can start."""
        stage = next(iter(self._queues.values())).state.stage
        for needy in (state.stage for state in self._job.stages if not state.complete):
            if not fitting.slots_for(self._job.cluster, needy):
                return fitting.lack_of_executors(needy)
        policy = type(self._rules.policy).__name__
        return OnyxError(f"{policy} chose no executor for step {stage.vertices[0].name!r}.")

    def _queue_if_ready(self, state: StageState) -> None:
        job = self._job
        if state.stage.schedule_group != self._group:
            return
        if all(job.producer(channel).complete for channel in job.inputs(state)):
            if not state.tasks and not restore(job, state):
                make_tasks(job, state, self._rules.runtime_passes)
            self._queues[state.stage.id] = StageQueue(job, state)

    def _launch(self, queue: StageQueue, task: TaskState, free: Sequence[Executor]) -> bool:
        job, state = self._job, queue.state
        routes = push_routes(job, state, task.index)
        if routes is None:
            return False
        waiting = WaitingTask(state.stage, task.index, queue.holders(task))
        executor = self._rules.policy.choose(waiting, free)
        if executor is None:
            return False
        attempt = Attempt(state.stage.id, task.index, task.attempts)
        task.attempts += 1
        task.status = TaskStatus.RUNNING
        state.input_frozen = state.stage.final
        job.running[attempt] = Running(executor, job.now, routes)
        job.cluster.occupy(executor, attempt)
        inputs = job.manifests(state, task)
        for manifest in inputs:
            if (channel := job.channels[manifest.id.channel]).channel.caching and manifest.blocks:
                channel.cached_on[manifest.id.task].add(executor.id)
        work = self._work(state, task, inputs)
        if len(job.resources.sites) > 1:
            distant = sites.distant_holders(job, state, executor, inputs)
            work = replace(work, relays=sites.relays(job, executor, inputs), distant=distant)
        if self._chooses_slots:
            work = replace(work, slot=job.cluster.choose_slot(executor, attempt, state.stage.needs))
        job.commands.append(Launch(attempt, executor.id, work, inputs, routes))
        return True

    def _work(self, state: StageState, task: TaskState, manifests: Sequence[Manifest]) -> Work:
        inputs, outputs = self._job.inputs(state), self._job.outputs(state)
        own = (manifest.blocks[0] for manifest in manifests if manifest.id.task is not None)
        planned = task
        while planned.origin:
            planned = planned.origin.parent
        return Work(
            partitions=task.partitions,
            split=state.stage.splits[planned.index] if state.stage.splits else None,
            parallelism=len(state.tasks) if task.origin else state.planned,
            live_stages=self._live_stages,
            records=task.records + sum(block.records for block in own),
            shelter_bytes=setbacks.shelter_bytes(self._job, state, task),
            traced=setbacks.is_traced(task),
            plain_channels=frozenset(one.channel.id for one in (*inputs, *outputs) if one.is_plain),
            legend=frozenset().union(*(channel.legend for channel in inputs)),
            cut=task.origin.cut if task.origin else None,
            cuts={n: one.origin.cut for n, one in (task.given or {}).items() if one.origin},
            place=task.place,
            may_split=may_split(self._job, state, task),
        )
