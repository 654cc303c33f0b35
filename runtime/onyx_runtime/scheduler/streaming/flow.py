"""One generation's view of the stages: their watermarks, and the records of the current epoch."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count

from onyx_ir.dag import MAIN
from onyx_ir.plan import Input, Plan, Stage
from onyx_ir.properties import CUES, IS_STREAM, Pattern
from onyx_runtime.protocol.blocks import Block, Manifest, ManifestId
from onyx_runtime.protocol.commands import Command, Free, Work
from onyx_runtime.protocol.events import Output, TaskFinished
from onyx_runtime.protocol.streams import (
    EARLIEST,
    LATEST,
    NO_EPOCH,
    Advance,
    EpochEnded,
    JobSnapshot,
    LaneStatus,
    SavedLane,
)
from onyx_runtime.scheduler.streaming.turns import Turns, is_streaming

# Blocks up to this size come with their turn's reply, which saves their readers a call.
_INLINE_EPOCH_BYTES = 1 << 20


@dataclass(eq=False)
class FlowLane:
    status: LaneStatus | None = None
    saved: SavedLane = field(default_factory=SavedLane)
    resumes_at: float | None = None
    durable: int = NO_EPOCH  # As it was last told.
    is_draining: bool = False
    has_changed: bool = False
    finalizers_until: int | None = None  # The latest epoch that left it any.


@dataclass(eq=False)
class FlowStage:
    stage: Stage
    lanes: list[FlowLane]
    watermark: int = EARLIEST
    output_watermark: int = EARLIEST
    has_moved: bool = False  # Its output watermark, in this epoch.
    unfinished: int = 0


class Flow:
    def __init__(
        self,
        plan: Plan,
        turns: Turns,
        snapshot: JobSnapshot,
        serials: "count[int]",
        plain_channels: frozenset[int],
    ) -> None:
        self._plain_channels = plain_channels
        self._plan, self._turns, self._serials = plan, turns, serials
        self.stages = [
            FlowStage(s, [FlowLane() for _ in range(s.parallelism)]) for s in plan.stages
        ]
        self.streaming = [state for state in self.stages if is_streaming(state.stage)]
        for number, saved in snapshot.stages.items():
            state = self.stages[number]
            state.watermark, state.output_watermark = saved.watermark, saved.output_watermark
        self._owed = snapshot.owed  # Bounded inputs to take in, as stage and channel.
        if from_scratch := snapshot.epoch == NO_EPOCH:
            self._owed = frozenset((s.id, one.channel) for s in plan.stages for one in s.inputs)
        self._outputs: dict[int, dict[int, Output]] = defaultdict(dict)  # By channel and task.
        self._legends: dict[int, frozenset[bytes]] = defaultdict(frozenset)
        self._lasting: dict[int, Manifest] = {}  # Bounded side inputs, by channel.
        self._live = frozenset(state.stage.id for state in self.streaming) | self._bounded_to_run(
            from_scratch
        )
        self.now = 0.0
        self.turns_taken = self.most_emitted = 0  # In this epoch.

    @property
    def lanes(self) -> Iterator[FlowLane]:
        return (lane for state in self.streaming for lane in state.lanes)

    @property
    def statuses(self) -> Iterator[LaneStatus]:
        return (lane.status for lane in self.lanes if lane.status)

    @property
    def has_ended(self) -> bool:
        return all(state.output_watermark == LATEST for state in self.streaming) and not any(
            status.awaits_checkpoint or status.resumes_in is not None for status in self.statuses
        )

    def is_behind(self, clock: int) -> bool:
        """Whether some lane has more to do without any new input."""
        return any(
            _has_due_timers(lane.status, state.watermark, clock)
            for state in self.streaming
            for lane in state.lanes
            if lane.status
        )

    def work(self, stage: Stage) -> Work:
        return Work(
            parallelism=stage.parallelism,
            live_stages=self._live,
            plain_channels=self._plain_channels,
        )

    def epoch(self, order: Advance) -> Iterator[None]:
        """Runs each stage after those that it reads. It yields whenever it must wait."""
        self.turns_taken = self.most_emitted = 0
        waiting = [state for state in self.stages if state.stage.id in self._live]
        running: list[FlowStage] = []
        while waiting or running:
            undone = {state.stage.id for state in (*waiting, *running)}
            for state in [s for s in waiting if undone.isdisjoint(self._producers(s.stage))]:
                waiting.remove(state)
                running.append(state)
                self._start(state, order)
            if done := [state for state in running if not state.unfinished]:
                running = [state for state in running if state.unfinished]
                for state in done:
                    self._end(state)
            else:
                yield

    def sweep(self) -> list[Command]:
        """Frees the epoch's records, but for bounded side inputs, which every epoch reads."""
        commands: list[Command] = []
        for channel in self._outputs.keys() - self._lasting.keys():
            outputs = self._outputs.pop(channel).values()
            if any(output.block.inline is None for output in outputs):
                commands.append(Free(channel))
        self._owed = frozenset()
        holder = min(self.statuses, key=lambda status: status.hold, default=LaneStatus()).holder
        watermarks = {state.stage.id: state.output_watermark for state in self.streaming}
        return [*commands, EpochEnded(watermarks, holder)] if self.turns_taken else commands

    def _bounded_to_run(self, from_scratch: bool) -> frozenset[int]:
        """After a checkpoint, only side inputs and the inputs that are owed are made again."""
        needed: set[int] = set()
        for state in reversed(self.stages):
            stage = state.stage
            if not is_streaming(stage) and from_scratch:
                needed.add(stage.id)
            if stage.id in needed or is_streaming(stage):
                wanted = (
                    one for one in stage.inputs if _is_lasting(one) or self._takes(stage, one)
                )
                needed |= {self._plan.channels[one.channel].producer for one in wanted}
        return frozenset(n for n in needed if not is_streaming(self._plan.stages[n]))

    def _takes(self, stage: Stage, bounded: Input) -> bool:
        return not is_streaming(stage) or (stage.id, bounded.channel) in self._owed

    def _producers(self, stage: Stage) -> Iterator[int]:
        return (self._plan.channels[found.channel].producer for found in stage.inputs)

    def _watermark_of(self, found: Input) -> int:
        producer = self.stages[self._plan.channels[found.channel].producer]
        return producer.output_watermark if is_streaming(producer.stage) else LATEST

    def _start(self, state: FlowStage, order: Advance) -> None:
        stage, before = state.stage, state.watermark
        state.watermark = max(
            before, min(map(self._watermark_of, stage.main_inputs), default=LATEST)
        )
        inputs = enumerate(stage.inputs)
        sides = {n: self._watermark_of(found) for n, found in inputs if found.edge.port != MAIN}
        sides_moved = any(self.stages[number].has_moved for number in self._producers(stage))
        outputs = (self._plan.channels[number] for number in stage.outputs)
        ahead = {one.id: self.stages[one.consumers[0]].watermark for one in outputs}
        shuffles = (self._plan.channels[found.channel] for found in stage.main_inputs)
        partitions = max((channel.partitions for channel in shuffles), default=1)
        shares = [range(1)] * stage.parallelism
        if stage.pattern is Pattern.SHUFFLE:
            shares = list(stage.assignment.assign(range(partitions), stage.parallelism))  # type: ignore[arg-type]
        for task, (lane, share) in enumerate(zip(state.lanes, shares, strict=True)):
            manifests = [self._manifest(state, found, task, share) for found in stage.inputs]
            fresh = [manifest for manifest in manifests if manifest.is_passing]
            filled = frozenset(
                n for n, one in enumerate(manifests) if one.is_passing and one.blocks
            )
            if not (filled or self._is_due(state, lane, order, sides_moved)):
                continue
            advance = replace(
                order,
                before=before,
                watermark=state.watermark,
                passed=state.output_watermark,
                sides=sides,
                ahead=ahead,
                filled=filled,
            )
            work = replace(
                self.work(stage),
                partitions=share,
                split=stage.splits[task] if stage.splits else None,
                records=sum(block.records for manifest in fresh for block in manifest.blocks),
                shelter_bytes=_INLINE_EPOCH_BYTES // stage.parallelism * is_streaming(stage),
                legend=frozenset().union(*(self._legends[one.channel] for one in stage.inputs)),
                place=(order.epoch, task),
            )
            state.unfinished += 1
            self.turns_taken += 1
            then = partial(self._took_turn, state, lane, advance)
            self._turns.ask((stage.id, task), advance, work, manifests, then)

    def _is_due(self, state: FlowStage, lane: FlowLane, order: Advance, sides_moved: bool) -> bool:
        if (status := lane.status) is None:
            return True
        if lane.resumes_at is not None and order.budget:
            if lane.resumes_at <= self.now or order.drains > lane.is_draining:
                return True
        return (
            _has_due_timers(status, state.watermark, order.clock)
            or (status.awaits_sides and sides_moved)
            or (status.awaits_checkpoint and order.durable > lane.durable)
            or (CUES in state.stage.vertices[0] and bool(order.cues or order.drains))
        )

    def _manifest(self, state: FlowStage, found: Input, task: int, share: range) -> Manifest:
        channel = self._plan.channels[found.channel]
        is_bounded = not is_streaming(self._plan.stages[channel.producer])
        outputs = [output for _, output in sorted(self._outputs[channel.id].items())]
        name = ManifestId(channel.id, next(self._serials))
        if is_bounded and _is_lasting(found):
            whole = Manifest(name, tuple(output.block for output in outputs))
            return self._lasting.setdefault(channel.id, whole)
        if is_bounded and not self._takes(state.stage, found):
            outputs = []
        elif channel.pattern is Pattern.ONE_TO_ONE:
            outputs = [output for output in outputs if output.block.task == task]
        partitions = list(share) if channel.pattern is Pattern.SHUFFLE else [0]
        blocks = (_share_of(output, partitions) for output in outputs)
        return Manifest(name, tuple(block for block in blocks if block.records), is_passing=True)

    def _took_turn(
        self, state: FlowStage, lane: FlowLane, order: Advance, event: TaskFinished
    ) -> None:
        status = event.reply
        assert isinstance(status, LaneStatus)
        for channel, output in event.outputs.items():
            self._outputs[channel][event.attempt.task] = output
            self._legends[channel] |= frozenset(event.legends.get(channel, ()))
        state.unfinished -= 1
        lane.status, lane.durable, lane.is_draining = status, order.durable, order.drains
        lane.resumes_at = None if status.resumes_in is None else self.now + status.resumes_in
        lane.has_changed |= status.has_changed
        if status.has_finalizers:
            lane.finalizers_until = order.epoch
        self.most_emitted = max(self.most_emitted, status.emitted)

    def _end(self, state: FlowStage) -> None:
        if not is_streaming(state.stage):
            self._live -= {state.stage.id}
            return
        holds = [lane.status.hold for lane in state.lanes if lane.status]
        reached = min(state.watermark, *holds)
        state.has_moved = reached > state.output_watermark
        state.output_watermark = max(state.output_watermark, reached)


def _is_lasting(found: Input) -> bool:
    """Whether a bounded input is read in every epoch. Others are taken in once, and kept."""
    return found.edge.port != MAIN and IS_STREAM not in found.edge


def _has_due_timers(status: LaneStatus, watermark: int, clock: int) -> bool:
    if status.wake_clock is not None and status.wake_clock <= clock:
        return True
    return status.wake_watermark is not None and status.wake_watermark <= watermark


def _share_of(output: Output, partitions: list[int]) -> Block:
    """A block as one task sees it: with its count of records, and only its own inline frames."""
    block = replace(output.block, records=int(output.records[partitions].sum()))
    if block.inline is None:
        return block
    return replace(block, inline=tuple(one for one in block.inline if one.partition in partitions))
