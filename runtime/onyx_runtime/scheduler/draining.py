"""Emptying an executor that has had its eviction notice."""

from dataclasses import dataclass, field, replace

from onyx_ir.properties import TRANSIENT
from onyx_runtime.ids import Attempt, ExecutorId, PieceId
from onyx_runtime.scheduler.base import Executor
from onyx_runtime.scheduler.commands import Move, Release
from onyx_runtime.scheduler.events import PiecesMoved
from onyx_runtime.scheduler.state import JobState


@dataclass
class Drain:
    executor: Executor
    moving: Move | None = None
    # A target that failed may hold half a piece, so it is not tried again.
    failed_targets: set[ExecutorId] = field(default_factory=set)
    # They started before the last move, so they may still look for blocks here.
    readers: set[Attempt] = field(default_factory=set)

    def advance(self, job: JobState) -> bool:
        """Returns whether the executor has been released."""
        if self.moving:
            return False
        if pieces := self._pieces(job):
            targets = [e for e in job.cluster.accepting.values() if e.id not in self.failed_targets]
            if targets:
                target = min(targets, key=lambda e: (e.type == TRANSIENT, len(e.running)))
                self.moving = Move(self.executor.id, target.id, pieces)
                job.commands.append(self.moving)
            return False
        if self._is_in_use(job):
            return False
        job.commands.append(Release(self.executor.id))
        return True

    def moved(self, job: JobState, event: PiecesMoved) -> None:
        if self.moving is None or self.moving.target != event.target:
            return
        if event.pieces != self.moving.pieces:
            self.failed_targets.add(event.target)
        self.moving = None
        for piece in event.pieces:
            channel = job.channels[piece.channel]
            block = channel.blocks[piece.task]
            if block.attempt == piece.attempt:
                homes = (*block.homes[: piece.lane], event.target, *block.homes[piece.lane + 1 :])
                channel.put(replace(block, homes=homes))
        self.readers = {a for a in job.running if job.stages[a.stage].stage.inputs}
        job.unsettled = True

    def _pieces(self, job: JobState) -> tuple[PieceId, ...]:
        return tuple(
            PieceId(channel.channel.id, block.task, block.attempt, lane)
            for channel in job.channels
            if not all(state.complete for state in job.consumers(channel))
            for block in channel.blocks.values()
            if block.task not in channel.lost
            for lane, home in enumerate(block.homes)
            if home == self.executor.id
        )

    def _is_in_use(self, job: JobState) -> bool:
        routes = (homes for running in job.running.values() for homes in running.pushes_to)
        return (
            bool(self.executor.running)
            or not self.readers.isdisjoint(job.running)
            or any(self.executor.id in homes for homes in routes)
        )
