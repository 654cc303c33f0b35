"""Making a stage's tasks, once its input has been measured."""

import heapq
from collections.abc import Sequence

from onyx_ir.errors import PlanError
from onyx_ir.plan import Stage
from onyx_ir.properties import Pattern
from onyx_ir.runtime_passes import RuntimePass, Statistics, adapt
from onyx_runtime.protocol.blocks import lane_of, partitions_of
from onyx_runtime.protocol.commands import StageSized
from onyx_runtime.scheduler.state import JobState, StageState, TaskState


def make_tasks(job: JobState, state: StageState, passes: Sequence[RuntimePass]) -> None:
    """Cuts a stage into tasks, once. Recovery repeats these tasks, and never cuts new ones."""
    sizes: Sequence[int] = [0]
    if state.stage.pattern is Pattern.SHUFFLE:
        statistics = _measure(job, state)
        sizes = statistics.bytes
        state.stage = adapt(state.stage, statistics, passes)
        state.tasks = _shuffle_tasks(state.stage, statistics, len(state.homes))
    else:
        count = state.stage.parallelism
        if state.stage.pattern is Pattern.ONE_TO_ONE:
            count = len(job.producer(job.main_inputs(state)[0]).tasks)
        state.tasks = [TaskState(index, (0,)) for index in range(count)]
    state.unfinished = len(state.tasks)
    task_bytes = [sum(sizes[partition] for partition in task.partitions) for task in state.tasks]
    job.commands.append(StageSized(state.stage.id, task_bytes))


def _measure(job: JobState, state: StageState) -> Statistics:
    channels = job.main_inputs(state)
    collected: dict[str, list[object]] = {}
    for producer in dict.fromkeys(map(job.producer, channels)):
        for metric, by_task in producer.collected.items():
            collected.setdefault(metric, []).extend(by_task.values())
    first, *rest = channels
    return Statistics(
        bytes=sum((channel.bytes for channel in rest), first.bytes).tolist(),
        records=sum((channel.records for channel in rest), first.records).tolist(),
        collected=collected,
        resources=job.resources,
    )


def _shuffle_tasks(stage: Stage, statistics: Statistics, lanes: int) -> list[TaskState]:
    """Shares partitions among tasks, lane by lane if they were pushed to their executors."""
    weights, count = statistics.records, len(statistics.records)
    if 1 < lanes <= stage.parallelism:
        ranges = [partitions_of(lane, count, lanes) for lane in range(lanes)]
    else:
        ranges = [range(count)]
    loads = [sum(statistics.bytes[p] + weights[p] for p in partitions) for partitions in ranges]
    tasks: list[TaskState] = []
    for partitions, wanted in zip(ranges, _apportion(stage.parallelism, loads), strict=True):
        shares = stage.assignment.assign(partitions, wanted)
        if sorted(partition for share in shares for partition in share) != list(partitions):
            raise PlanError(f"{stage.assignment} must assign each partition exactly once.")
        for share in shares:
            heaviest = max(share, key=weights.__getitem__, default=partitions.start)
            lane = lane_of(heaviest, count, lanes) if lanes else None
            records = sum(weights[partition] for partition in share)
            tasks.append(TaskState(len(tasks), tuple(share), lane, records=records))
    return tasks


def _apportion(tasks: int, loads: list[int]) -> list[int]:
    """How many tasks each lane gets: one, and each further one where the load is heaviest."""
    counts = [1] * len(loads)
    heaviest = sorted((-float(load), lane) for lane, load in enumerate(loads))
    for _ in range(tasks - len(loads)):
        lane = heaviest[0][1]
        counts[lane] += 1
        heapq.heapreplace(heaviest, (-loads[lane] / counts[lane], lane))
    return counts
