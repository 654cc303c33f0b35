"""One generation of a streaming job, from a snapshot until something is lost or the job ends."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count

from onyx_ir.plan import Plan
from onyx_ir.properties import CUES
from onyx_runtime.protocol.commands import Command, Finish
from onyx_runtime.protocol.streams import Advance, Halt, JobSnapshot, KeepSnapshot
from onyx_runtime.scheduler.streaming import snapshots
from onyx_runtime.scheduler.streaming.budget import Budget
from onyx_runtime.scheduler.streaming.flow import Flow
from onyx_runtime.scheduler.streaming.turns import Turns

_WORK_FOR_EACH_SAVE = 4  # A large state is saved less often than the interval asks.


@dataclass
class Circumstances:
    """What outlasts a generation. The scheduler keeps it up to date."""

    interval: float
    snapshot: (
        JobSnapshot  # The latest. The master has all its parts, even if it is not yet durable.
    )
    durable: int
    now: float = 0.0
    wall_clock: int = 0
    drains: bool = False
    halts: bool = False
    wants_to_move: bool = False  # Executors have come or are going.
    wake_at: float = math.inf
    commands: list[Command] = field(default_factory=list)
    plain_channels: frozenset[int] = frozenset()  # Those whose readers have stepped back.
    serials: "count[int]" = field(default_factory=count)


class Life:
    def __init__(self, plan: Plan, turns: Turns, job: Circumstances, is_shaken: bool) -> None:
        """A job that `is_shaken` by a loss saves often at first, so that it advances in a storm."""
        self._turns, self._job = turns, job
        self._flow = Flow(plan, turns, job.snapshot, job.serials, job.plain_channels)
        self._budget = Budget()
        # Each event of a test's script, as the processing time after it. The last one ends it.
        scripts = [stage.vertices[0].get(CUES, ()) for stage in plan.stages]
        self._script = [
            max(script[min(cue, len(script) - 1)] for script in scripts if script)
            for cue in range(max(map(len, scripts)))
        ]
        self._script_ended_at: int | None = None
        self._epoch, self._cue = job.snapshot.epoch, job.snapshot.cue
        self._settled = job.durable
        self._is_unsaved, self._is_shaken = False, is_shaken
        self._calm_at = self._save_at = 0.0

    def tick(self) -> None:
        self._flow.now = self._job.now

    def run(self) -> Iterator[None]:
        """Yields whenever it must wait. It returns if the lanes should move, or the job is over."""
        job = self._job
        snapshots.restore(self._flow, self._turns, job.snapshot)
        yield from self._until(lambda: self._turns.is_idle)
        yield from self._run_epoch(self._budget.records)
        self._calm_at = job.now + job.interval * self._is_shaken
        self._save_at = job.now + job.interval * (not self._is_shaken)
        while not (self._flow.has_ended and self._cue >= len(self._script)):
            if job.halts or job.wants_to_move:
                yield from self._come_to_rest()
                job.commands += [Halt()] if job.halts else []
                return
            if self._should_save():
                yield from self._save()
            yield from self._settle()
            yield from self._run_epoch(self._budget.records)
            if not (self._flow.turns_taken or self._should_save() or self._may_cue()):
                job.wake_at = self._next_wake()
                yield
        if any(lane.finalizers_until is not None for s in self._flow.stages for lane in s.lanes):
            yield from self._save_durably()
        job.commands.append(Finish())

    def _run_epoch(self, budget: int) -> Iterator[None]:
        job, flow, began, first = self._job, self._flow, self._job.now, self._cue
        if job.drains:
            first = self._cue = len(self._script)
        elif budget and self._may_cue():
            self._cue += 1
        self._epoch += 1
        yield from flow.epoch(
            Advance(
                self._epoch,
                self._clock(),
                before=0,
                watermark=0,
                durable=job.durable,
                budget=budget,
                cues=range(first, self._cue),
                drains=job.drains,
            )
        )
        job.commands += flow.sweep()
        self._is_unsaved |= bool(flow.turns_taken)
        self._budget.note(flow.most_emitted, job.now - began)

    def _clock(self) -> int:
        """A script has its own processing time, which goes on in real time after its end."""
        if not self._script:
            return self._job.wall_clock
        if self._cue < len(self._script):
            return self._script[self._cue - 1] if self._cue else 0
        self._script_ended_at = self._script_ended_at or self._job.wall_clock
        return self._script[-1] + self._job.wall_clock - self._script_ended_at

    def _awaits_checkpoint(self) -> bool:
        return any(status.awaits_checkpoint for status in self._flow.statuses)

    def _may_cue(self) -> bool:
        """A script's next event comes only when all that the last one set off has been done."""
        is_playing = self._cue < len(self._script)
        return is_playing and not (self._awaits_checkpoint() or self._flow.is_behind(self._clock()))

    def _should_save(self) -> bool:
        job = self._job
        if not self._is_unsaved or job.durable < job.snapshot.epoch:
            return False
        has_sources = any(lane.resumes_at is not None for lane in self._flow.lanes)
        return job.now >= self._save_at or (self._awaits_checkpoint() and not has_sources)

    def _save(self) -> Iterator[None]:
        job, began = self._job, self._job.now
        snapshots.ask_for_changes(self._flow, self._turns)
        yield from self._until(lambda: self._turns.is_idle)
        job.snapshot = snapshots.snapshot_of(self._flow, self._epoch, self._cue)
        job.commands.append(KeepSnapshot(job.snapshot))
        self._is_unsaved = False
        pause = job.interval * (job.now >= self._calm_at)
        self._save_at = max(began + pause, job.now + _WORK_FOR_EACH_SAVE * (job.now - began))

    def _settle(self) -> Iterator[None]:
        if self._settled < self._job.durable:
            self._settled = self._job.durable
            snapshots.settle(self._flow, self._turns, self._settled)
            yield from self._until(lambda: self._turns.is_idle)

    def _save_durably(self) -> Iterator[None]:
        job = self._job
        if self._is_unsaved:
            yield from self._save()
        yield from self._until(lambda: job.durable >= job.snapshot.epoch)
        yield from self._settle()

    def _come_to_rest(self) -> Iterator[None]:
        """Saves, publishes what waited for that, and saves again. The sources stand still."""
        yield from self._save_durably()
        if self._job.halts and self._awaits_checkpoint():
            yield from self._run_epoch(budget=0)
            yield from self._save_durably()

    def _next_wake(self) -> float:
        job, times = self._job, [lane.resumes_at for lane in self._flow.lanes]
        if self._cue >= len(self._script):
            alarms = (status.wake_clock for status in self._flow.statuses)
            times += [job.now + (at - self._clock()) / 1e6 for at in alarms if at is not None]
        if self._is_unsaved and job.durable >= job.snapshot.epoch:
            times.append(self._save_at)
        return min((time for time in times if time is not None), default=math.inf)

    @staticmethod
    def _until(is_done: Callable[[], bool]) -> Iterator[None]:
        while not is_done():
            yield
