"""A model of a job's data, which judges the scheduler by its commands and never by its state."""

from collections import Counter, defaultdict
from typing import NamedTuple

from onyx_ir.dag import MAIN
from onyx_ir.properties import Pattern
from onyx_runtime.protocol.blocks import lane_of
from onyx_runtime.protocol.ids import Attempt, PieceId

_RECORDS_PER_SOURCE_TASK = 5


class Row(NamedTuple):
    partition: int
    record: tuple[int, int, int]
    value: int  # Depends on all that went into it, chance included.


class Oracle:
    def __init__(self, plan, rng, random_stages):
        self.plan, self._rng, self._random_stages = plan, rng, random_stages
        self.launches = {}  # By attempt.
        self.written = {}  # By attempt and channel.
        self.blocks = {}  # Likewise.
        self.destroyed = set()  # Pieces of which a copy has gone.
        self.refuted = set()  # Channels that the scheduler has been asked to make plain.
        self.recomputed = self.redone = 0
        self._sizes = {}
        self._committed = {}  # By stage and task.
        self._stale = set()  # Tasks whose input changed after they committed.
        self._partitions = {}
        self._taken = {}  # By attempt: the records of its main input.
        self._published = {}  # By channel and task: what readers must see.
        self._sealed_inputs = {}  # By final stage and task.

    def sized(self, command):
        assert command.stage not in self._sizes, "a stage was cut into tasks twice"
        self._sizes[command.stage] = len(command.task_bytes)

    def launched(self, launch):
        attempt, task = launch.attempt, launch.attempt[:2]
        stage = self.plan.stages[attempt.stage]
        assert attempt not in self.launches
        self.launches[attempt] = launch
        assert self._partitions.setdefault(task, launch.work.partitions) == launch.work.partitions
        assert self._is_current(attempt), "it was given blocks that are not the committed ones"
        assert launch.work.plain_channels <= self.refuted
        for manifest in launch.inputs:
            if (number := manifest.id.channel) in launch.work.plain_channels:
                writers = (self._writer(number, block) for block in manifest.blocks)
                assert all(number in w.work.plain_channels for w in writers), "a block is shrunk"
        if task in self._committed:
            assert not stage.final, "a finalisation was rolled back"
            assert self._must_run(task), f"{attempt} recomputes what is neither lost nor stale"
            self.recomputed += 1
            self.redone += task in self._stale
        if stage.final:
            if not any(started == stage.id for started, _ in self._sealed_inputs):
                for other in self.plan.stages:
                    if other.schedule_group < stage.schedule_group:
                        assert self._is_done(other), "it publishes while other work is open"
            seen = [self._rows(manifest, launch) for manifest in launch.inputs]
            assert self._sealed_inputs.setdefault(task, seen) == seen

    def refutable(self, attempt):
        """The inputs that this attempt reads shrunk. After a finalisation, no edge is shrunk."""
        stage, launch = self.plan.stages[attempt.stage], self.launches[attempt]
        if stage.pattern is not Pattern.SHUFFLE or stage.schedule_group or stage.final:
            return ()
        return tuple({found.channel for found in stage.main_inputs} - launch.work.plain_channels)

    def compute(self, attempt):
        launch, stage = self.launches[attempt], self.plan.stages[attempt.stage]
        salt = self._rng.getrandbits(32) if stage.id in self._random_stages else 0
        rows = []
        if not stage.main_inputs:
            numbers = range(_RECORDS_PER_SOURCE_TASK)
            rows = [Row(0, (stage.id, attempt.task, number), 0) for number in numbers]
        for found, manifest in zip(stage.inputs, launch.inputs, strict=True):
            read = self._rows(manifest, launch)
            if found.edge.port == MAIN:
                rows += read
            else:
                producer = self.plan.stages[self.plan.channels[found.channel].producer]
                assert Counter(row.record for row in read) == self._expected(producer)
                salt = hash((salt, *sorted(read)))
        self._taken[attempt] = [row.record for row in rows]
        values = [(row.record, hash((row.record, row.value, salt))) for row in rows]
        for channel in stage.outputs:
            count = self.plan.channels[channel].partitions
            made = (Row(value % count, record, value) for record, value in values)
            self.written[attempt, channel] = tuple(sorted(made))

    def committed(self, attempt):
        task = attempt[:2]
        self._committed[task] = attempt
        self._stale.discard(task)
        # Its commit and a change to its input may have been decided together.
        if not self._is_current(attempt):
            self._stale.add(task)
        for number in self.plan.stages[attempt.stage].outputs:
            channel, rows = self.plan.channels[number], self.written[attempt, number]
            if self._is_sealed(channel):
                continue
            if self._published.get((number, attempt.task), rows) != rows:
                self._stale |= set(self._readers(channel, attempt.task)) & self._committed.keys()
            self._published[number, attempt.task] = rows

    def finished(self):
        for stage in self.plan.stages:
            assert self._is_done(stage), f"stage {stage.id} is unfinished or stale"
            attempts = [self._committed[task] for task in self._tasks(stage.id)]
            taken = Counter(record for attempt in attempts for record in self._taken[attempt])
            assert taken == self._expected(stage), f"stage {stage.id} lost or repeated records"

    def pieces_read(self, launch):
        """The pieces that a launched task reads, by the executor that holds them."""
        pieces = defaultdict(list)
        for manifest in launch.inputs:
            channel = self.plan.channels[manifest.id.channel]
            for block in manifest.blocks:
                for lane in self._lanes(channel, block, launch.attempt[:2]):
                    piece = PieceId(channel.id, block.task, block.attempt, lane)
                    pieces[block.homes[lane]].append(piece)
        return pieces

    def _rows(self, manifest, launch):
        channel = self.plan.channels[manifest.id.channel]
        return [
            row
            for block in manifest.blocks
            for row in self._block_rows(channel, block)
            if channel.pattern is not Pattern.SHUFFLE or row.partition in launch.work.partitions
        ]

    def _writer(self, channel, block):
        return self.launches[
            Attempt(self.plan.channels[channel].producer, block.task, block.attempt)
        ]

    def _block_rows(self, channel, block):
        return self.written[Attempt(channel.producer, block.task, block.attempt), channel.id]

    def _is_current(self, attempt):
        return all(
            self._block_rows(self.plan.channels[manifest.id.channel], block)
            == self._published[manifest.id.channel, block.task]
            for manifest in self.launches[attempt].inputs
            for block in manifest.blocks
        )

    def _is_sealed(self, channel):
        return any(stage in channel.consumers for stage, _ in self._sealed_inputs)

    def _is_done(self, stage):
        """True if every task has committed, and none is stale unless its outputs are sealed."""
        outputs = [self.plan.channels[number] for number in stage.outputs]
        may_be_stale = outputs and all(map(self._is_sealed, outputs))
        return stage.id in self._sizes and all(
            task in self._committed and (may_be_stale or task not in self._stale)
            for task in self._tasks(stage.id)
        )

    def _must_run(self, task):
        if task not in self._committed or task in self._stale:
            return True
        attempt = self._committed[task]
        for number in self.plan.stages[attempt.stage].outputs:
            channel, block = self.plan.channels[number], self.blocks[attempt, number]
            if number in self.refuted - self.launches[attempt].work.plain_channels:
                return True
            for reader in self._readers(channel, attempt.task):
                lanes = self._lanes(channel, block, reader) if block.homes else [0]
                pieces = {PieceId(number, block.task, block.attempt, lane) for lane in lanes}
                if pieces & self.destroyed and self._must_run(reader):
                    return True
        return False

    def _lanes(self, channel, block, reader):
        partitions = range(channel.partitions)
        if channel.pattern is Pattern.SHUFFLE:
            partitions = self._partitions.get(reader, partitions)
        lanes = len(block.homes)
        return sorted({lane_of(one, channel.partitions, lanes) for one in partitions if lanes})

    def _readers(self, channel, producer_task):
        for consumer in channel.consumers:
            if channel.pattern is Pattern.ONE_TO_ONE:
                yield consumer, producer_task
            else:
                yield from self._tasks(consumer)

    def _tasks(self, stage):
        return [(stage, task) for task in range(self._sizes.get(stage, 1))]

    def _expected(self, stage):
        if not stage.main_inputs:
            tasks, numbers = range(stage.parallelism), range(_RECORDS_PER_SOURCE_TASK)
            return Counter((stage.id, task, number) for task in tasks for number in numbers)
        producers = (self.plan.channels[found.channel].producer for found in stage.main_inputs)
        return sum((self._expected(self.plan.stages[number]) for number in producers), Counter())
