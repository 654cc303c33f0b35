"""Simulated executors around the real scheduler, with faults and a network that reorders."""

import random
from collections import Counter, deque
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from onyx_ir.properties import ANYWHERE, RESERVED, TRANSIENT, Store
from onyx_runtime.errors import Failure
from onyx_runtime.protocol import commands as c
from onyx_runtime.protocol import events as e
from onyx_runtime.protocol.blocks import Block
from onyx_runtime.protocol.ids import PieceId
from onyx_runtime.scheduler.base import Rules
from onyx_runtime.scheduler.setbacks import MOST_CRASHES
from onyx_runtime.scheduler.standard import StandardScheduler
from tests.scheduler.oracle import Oracle
from tests.scheduler.plans import random_sketch

FAULTS = ("kill", "evict", "drain", "crash", "raise", "damage", "cut", "refute")
POLICIES = (
    *([name] for name in ("pull", "push", "pado", "remote", "speculate")),
    ["push", "speculate"],
    ["pado", "push"],
    ["pado", "speculate"],
)
_MOST_STEPS = 20_000
_MOST_FAULTS = 12


@dataclass
class Machine:
    id: int
    type: str
    slots: int
    is_alive: bool = True
    is_replaced: bool = False
    orders: deque = field(default_factory=deque)  # In order, as on a control stream.
    running: set = field(default_factory=set)
    pieces: set = field(default_factory=set)


class World:
    def __init__(self, seed, faults=FAULTS, policies=POLICIES, chance_of_random=0.3):
        self.rng = rng = random.Random(seed)
        self.counts = Counter()
        self._faults, self._machines, self._todo, self._inbox = faults, [], [], []
        self._now, self._is_over = 0.0, False
        self._assigned = {}  # As far as the master knows: the machine of each running attempt.
        self._unusable = set()  # As far as the master knows.
        slots = Counter()
        for kind in [RESERVED] * rng.randint(1, 3) + [TRANSIENT] * rng.randint(0, 3):
            slots[kind] += self._request(kind, rng.randint(1, 3)).slots
        self.plan = random_sketch(rng).plan(*rng.choice(policies), **slots)
        random_stages = {s.id for s in self.plan.stages if rng.random() < chance_of_random}
        self._tiny = {channel.id for channel in self.plan.channels if rng.random() < 0.15}
        self.oracle = Oracle(self.plan, rng, random_stages)
        self._scheduler = StandardScheduler(self.plan, Rules(max_attempts=_MOST_FAULTS + 1))

    def run(self):
        rng, faults_left = self.rng, _MOST_FAULTS
        fault_rate = rng.choice([0.01, 0.03, 0.1])
        for _ in range(_MOST_STEPS):
            self._now += rng.choice([0.01, 0.01, 0.01, 0.5])
            if not self._todo or (self._inbox and rng.random() < 0.6):
                self._decide()
                if self._is_over:
                    self.counts.update(recomputed=self.oracle.recomputed, redone=self.oracle.redone)
                    return self.counts
            elif faults_left and rng.random() < fault_rate:
                faults_left -= 1
                self._strike(rng.choice(self._faults))
            else:
                # Mostly the newest, so that some things wait very long.
                index = -1 if rng.random() < 0.4 else rng.randrange(len(self._todo))
                self._todo.pop(index)()
        raise AssertionError("the job never ended")

    def _decide(self):
        events = self._inbox.copy()
        self._inbox.clear()
        for event in events:
            if isinstance(event, e.TaskEnded):
                if isinstance(event, e.TaskSteppedBack):
                    self.oracle.refuted |= set(event.channels)
                self._assigned.pop(event.attempt, None)
            elif isinstance(event, e.ExecutorLost | e.ExecutorDraining):
                self._unusable.add(event.executor)
        for command in self._scheduler.handle(e.Tick(self._now), *events):
            self.counts[type(command).__name__] += 1
            self._carry_out(command)

    def _carry_out(self, command):
        match command:
            case c.Launch(attempt, on):
                self._check_placement(attempt, self._machines[on])
                self.oracle.launched(command)
                self._order(on, partial(self._start, command))
            case c.Abort(attempt, on):
                self._assigned.pop(attempt, None)
                self._order(on, lambda machine: machine.running.discard(attempt))
            case c.Commit(attempt):
                self.oracle.committed(attempt)
            case c.StageSized():
                self.oracle.sized(command)
            case c.Free(channel):
                self._free(channel)
            case c.Move(on):
                self._order(on, lambda at: self._todo.append(partial(self._move, command, at)))
            case c.Release(executor):
                self._order(executor, self._die)
            case c.Finish():
                self.oracle.finished()
                self._is_over = True
            case c.Fail(failure):
                raise AssertionError(failure.summary)

    def _check_placement(self, attempt, machine):
        assert machine.id not in self._unusable
        self._assigned[attempt] = machine
        assert sum(found is machine for found in self._assigned.values()) <= machine.slots
        assert self.plan.stages[attempt.stage].placement in (ANYWHERE, TRANSIENT, machine.type)

    def _order(self, executor, action):
        machine = self._machines[executor]
        machine.orders.append(action)
        self._todo.append(lambda: machine.is_alive and machine.orders.popleft()(machine))

    def _tell(self, *events):
        for _ in range(1 + (self.rng.random() < 0.1)):
            self._todo.append(partial(self._inbox.extend, events))

    def _request(self, kind, slots, *news):
        """Adds a machine. As in the real fleet, `news` of a loss arrives with its replacement."""
        machine = Machine(len(self._machines), kind, slots)
        self._machines.append(machine)
        expected = e.ExecutorExpected(machine.id, kind)
        self._tell(*news, expected) if news else self._inbox.append(expected)
        self._tell(e.ExecutorJoined(machine.id, kind, slots))
        return machine

    def _replace(self, machine, news):
        if machine.is_replaced:
            self._tell(news, e.ExecutorExpected(machine.is_replaced, machine.type))
        else:
            machine.is_replaced = self._request(machine.type, machine.slots, news).id

    def _start(self, launch, machine):
        machine.running.add(launch.attempt)
        self._continue(machine, launch, self._read)

    def _continue(self, machine, launch, step):
        self._todo.append(lambda: launch.attempt in machine.running and step(machine, launch))

    def _end(self, machine, event):
        machine.running.remove(event.attempt)
        self._tell(event)

    def _read(self, machine, launch):
        for holder, pieces in self.oracle.pieces_read(launch).items():
            if lost := tuple(p for p in pieces if p not in self._machines[holder].pieces):
                self._end(machine, e.TaskInterrupted(launch.attempt, "a read", lost, holder))
                return
        self.oracle.compute(launch.attempt)
        self._continue(machine, launch, self._write)

    def _write(self, machine, launch):
        attempt, outputs = launch.attempt, {}
        for number in self.plan.stages[attempt.stage].outputs:
            channel, rows = self.plan.channels[number], self.oracle.written[attempt, number]
            is_inline = channel.store == Store.MASTER or number in self._tiny
            is_inline |= bool(launch.work.shelter_bytes) and self.rng.random() < 0.5
            homes = launch.routes.get(number, (machine.id,))
            homes = () if is_inline or channel.store == Store.REMOTE else homes
            for lane, home in enumerate(homes):
                if not self._machines[home].is_alive:
                    self._end(machine, e.TaskInterrupted(attempt, "a push"))
                    return
                self._machines[home].pieces.add(PieceId(number, *attempt[1:], lane))
            block = Block(*attempt[1:], hash(rows), homes, () if is_inline else None)
            sizes = np.bincount([row.partition for row in rows], minlength=channel.partitions)
            self.oracle.blocks[attempt, number] = block
            outputs[number] = e.Output(block, sizes, sizes)
        self._end(machine, e.TaskFinished(attempt, outputs))

    def _move(self, move, machine):
        target = self._machines[move.target]
        moved = tuple(piece for piece in move.pieces if piece in machine.pieces and target.is_alive)
        target.pieces.update(moved)
        if machine.is_alive:
            self._tell(e.PiecesMoved(move.on, move.target, moved))

    def _free(self, channel):
        for (_, number), block in self.oracle.blocks.items():
            if number == channel and block.inline is None:
                lanes = range(len(block.homes) or 1)
                self.oracle.destroyed |= {
                    PieceId(number, block.task, block.attempt, n) for n in lanes
                }
        for machine in self._machines:
            self._order(
                machine.id,
                lambda at: self._destroy(at, {p for p in at.pieces if p.channel == channel}),
            )

    def _destroy(self, machine, pieces):
        self.oracle.destroyed |= pieces
        machine.pieces -= pieces

    def _die(self, machine, evicted=False):
        machine.is_alive = False
        machine.running.clear()
        self._destroy(machine, set(machine.pieces))
        self._replace(machine, e.ExecutorLost(machine.id, evicted=evicted))

    def _strike(self, fault):
        machine = self.rng.choice([machine for machine in self._machines if machine.is_alive])
        attempt = self.rng.choice(sorted(machine.running) or [None])
        if fault in ("kill", "crash"):
            if self.counts["kill"] + self.counts["crash"] == MOST_CRASHES - 1:
                return
        self.counts[fault] += 1
        match fault:
            case "kill" | "evict":
                self._die(machine, evicted=fault == "evict")
            case "evict a transient" if machine.type == TRANSIENT:
                self._die(machine, evicted=True)
            case "drain":
                self._replace(machine, e.ExecutorDraining(machine.id))
            case "damage" if machine.pieces:
                self._destroy(machine, {self.rng.choice(sorted(machine.pieces))})
            case "crash" if attempt:
                self._end(machine, e.TaskCrashed(attempt, "crashed"))
            case "raise" if attempt:
                self._end(machine, e.TaskFailed(attempt, Failure("raised")))
            case "cut" if attempt:
                self._end(machine, e.TaskInterrupted(attempt, "the network"))
            case "refute":
                self._refute()

    def _refute(self):
        for machine in self._machines:
            for attempt in sorted(machine.running):
                if channels := self.oracle.refutable(attempt):
                    self.counts["stepped back"] += 1
                    self._end(machine, e.TaskSteppedBack(attempt, channels, "a guard"))
                    return


def simulate(seeds, **options):
    """Returns how often each thing happened, so that a test can tell that it did."""
    counts = Counter()
    for seed in seeds:
        try:
            counts += World(seed, **options).run()
        except Exception as error:
            error.add_note(f"To repeat it: World({seed}, **{options}).run()")
            raise
    return counts
