"""A scheduling policy: fill one executor before using the next, so that the last may stay idle.

--onyx_policy=examples.extensions.fill_in_order:POLICY
"""

from collections.abc import Sequence

from onyx_beam_runner.extend import Executor, Policy, SchedulingPolicy, WaitingTask


class FillInOrder(SchedulingPolicy):
    def choose(self, task: WaitingTask, free: Sequence[Executor]) -> Executor:
        return min(free, key=lambda executor: executor.id)


POLICY = Policy("fill in order", "Pack tasks onto few executors.", plugins=[FillInOrder])
