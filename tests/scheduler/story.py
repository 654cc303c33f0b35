"""Driving the scheduler one event at a time, so that a test can compare its exact commands."""

import numpy as np

from onyx_ir.properties import RESERVED, Store
from onyx_runtime.protocol.blocks import Block
from onyx_runtime.protocol.commands import Commit, Launch, StageSized
from onyx_runtime.protocol.events import ExecutorJoined, Output, TaskFinished
from onyx_runtime.scheduler.base import Rules
from onyx_runtime.scheduler.standard import StandardScheduler


def joined(executor, kind=RESERVED, slots=1):
    return ExecutorJoined(executor, kind, slots)


class Story:
    def __init__(self, plan, **rules):
        self.plan, self.launches = plan, {}
        self._scheduler = StandardScheduler(plan, Rules(**rules))

    def tell(self, *events):
        """Sends events and returns the commands, except those that only update the record."""
        commands = self._scheduler.handle(*events)
        self.launches |= {one.attempt: one for one in commands if isinstance(one, Launch)}
        return [one for one in commands if not isinstance(one, Commit | StageSized)]

    def finish(self, *attempts, digest=0, legends=None):
        return self.tell(*(self._finished(attempt, digest, legends or {}) for attempt in attempts))

    def _finished(self, attempt, digest, legends):
        launch, outputs = self.launches[attempt], {}
        for number in self.plan.stages[attempt.stage].outputs:
            channel = self.plan.channels[number]
            block = Block(*attempt[1:], digest, launch.routes.get(number, (launch.on,)))
            if channel.store == Store.MASTER:
                block = Block(*attempt[1:], digest, inline=())
            sizes = np.ones(channel.partitions, np.int64)
            outputs[number] = Output(block, sizes, sizes)
        return TaskFinished(attempt, outputs, legends=legends)
