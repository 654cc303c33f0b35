"""What each lost executor cost."""

from collections import defaultdict

from onyx_beam_runner.reports.model import Loss
from onyx_runtime.master.record import AttemptRecord, JobRecord, Outcome
from onyx_runtime.protocol.ids import ExecutorId

# How long the master may take to hear of a death, after it has broken a transfer.
_NOTICE_SECONDS = 1.0


def losses(record: JobRecord) -> list[Loss]:
    times = {
        executor: found.lost
        for executor, found in record.executors.items()
        if found.joined is not None and found.lost is not None
    }
    cut_short: dict[ExecutorId | None, list[float]] = defaultdict(list)
    recomputed: dict[ExecutorId | None, list[AttemptRecord]] = defaultdict(list)
    holders: dict[tuple[int, int], ExecutorId] = {}
    for found in record.attempts.values():
        task = found.attempt[:2]
        if found.outcome is Outcome.LOST:
            cut_short[found.executor].append(found.seconds)
        elif found.outcome is Outcome.INTERRUPTED:
            cut_short[_nearest_loss(times, found.start + found.seconds)].append(found.seconds)
        elif found.is_recomputation:
            # Blame the executor that held its output, or if that lived on, the nearest loss.
            culprit = holders.get(task)
            if culprit not in times or times[culprit] > found.start + _NOTICE_SECONDS:
                culprit = _nearest_loss(times, found.start)
            recomputed[culprit].append(found)
        if found.outcome is Outcome.FINISHED:
            holders[task] = found.executor
    return [
        Loss(
            executor=executor,
            time=round(times[executor], 4),
            cause=record.executors[executor].cause,
            tasks_cut_short=len(cut_short[executor]),
            seconds_cut_short=round(sum(cut_short[executor]), 4),
            tasks_recomputed=len({found.attempt[:2] for found in recomputed[executor]}),
            seconds_recomputing=round(sum(found.seconds for found in recomputed[executor]), 4),
        )
        for executor in sorted(times, key=times.__getitem__)
    ]


def _nearest_loss(times: dict[ExecutorId, float], moment: float) -> ExecutorId | None:
    known = (executor for executor, lost in times.items() if lost <= moment + _NOTICE_SECONDS)
    return min(known, key=lambda executor: abs(times[executor] - moment), default=None)
