"""How fast the master schedules, and in how much memory, with executors that finish at once.

python -m benchmarks.scheduling [--scale=1]

The scheduler and the job's record are the real ones. Pickling and gRPC are left out.
"""

import argparse
import resource
import sys
import time
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np

from benchmarks.harness import print_table
from onyx_beam_runner.planning.pass_list import LAYOUT_PASSES, SIZING_PASSES
from onyx_ir import properties as p
from onyx_ir.built_in_policies import BUILT_IN
from onyx_ir.dag import Dag, Edge, Vertex, with_pattern
from onyx_ir.plan import Plan, expand
from onyx_ir.policy import optimise
from onyx_ir.resources import Resources
from onyx_runtime.master.record import JobRecord
from onyx_runtime.protocol.blocks import Block
from onyx_runtime.protocol.commands import Fail, Finish, Launch
from onyx_runtime.protocol.events import Event, ExecutorJoined, Output, TaskFinished, Tick
from onyx_runtime.scheduler.base import Rules
from onyx_runtime.scheduler.standard import StandardScheduler

_EVENTS_AT_ONCE = 32
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Case(NamedTuple):
    policy: str
    executors: int
    stages: tuple[int, ...]  # The tasks of each. A full shuffle joins one to the next.


def plan_of(case: Case) -> Plan:
    vertices = [
        Vertex(id=number, name=str(number)).with_setting(p.PARALLELISM, p.Setting(tasks, True))
        for number, tasks in enumerate(case.stages)
    ]
    edges = [
        Edge(id=len(vertices) + number, src=number, dst=number + 1, keyed=True)
        for number in range(len(vertices) - 1)
    ]
    shuffles = tuple(with_pattern(edge, p.Pattern.SHUFFLE) for edge in edges)
    dag = Dag(tuple(vertices), shuffles, Resources({p.RESERVED: case.executors}))
    return expand(optimise(dag, [*BUILT_IN[case.policy].passes, *SIZING_PASSES, *LAYOUT_PASSES]))


def drive(plan: Plan, executors: int) -> JobRecord:
    scheduler, record = StandardScheduler(plan, Rules()), JobRecord(plan)
    sizes = [np.ones(channel.partitions, np.int64) for channel in plan.channels]

    def finish(launch: Launch) -> TaskFinished:
        outputs = {}
        for channel in plan.stages[launch.attempt.stage].outputs:
            homes = (*launch.routes.get(channel, [launch.on]),)  # A copy, as off the wire.
            block = Block(launch.attempt.task, launch.attempt.number, 0, homes)
            outputs[channel] = Output(block, sizes[channel], sizes[channel])
        return TaskFinished(launch.attempt, outputs)

    running: deque[Launch] = deque()
    events: list[Event] = [ExecutorJoined(number, p.RESERVED, 1) for number in range(executors)]
    while True:
        for command in scheduler.handle(Tick(record.now()), *events):
            record.note_command(command)
            match command:
                case Launch():
                    running.append(command)
                case Finish():
                    return record
                case Fail(failure):
                    raise RuntimeError(failure.summary)
        events = [finish(running.popleft()) for _ in range(min(len(running), _EVENTS_AT_ONCE))]


def measure(case: Case) -> list[object]:
    plan = plan_of(case)
    before, started = _peak_memory(), time.perf_counter()
    tasks = len(drive(plan, case.executors).committed)
    seconds, grown = time.perf_counter() - started, _peak_memory() - before
    shape = " x ".join(f"{count:,}" for count in case.stages)
    if len(case.stages) > 2:
        shape = f"{len(case.stages)} stages of {case.stages[0]}"
    figures = [f"{tasks / seconds:,.0f}", f"{grown / 2**20:.0f} MiB", f"{grown / tasks:,.0f}"]
    return [case.policy, f"{case.executors:,}", shape, *figures]


def _peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_UNIT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0)
    scale = parser.parse_args().scale
    shapes = [(98_000, 2000), (12_500, 12_500), (25_000, 25_000), (50_000, 50_000)]
    cases = [Case("pull", 1000, (int(a * scale), int(b * scale))) for a, b in shapes]
    cases += [case._replace(policy="push") for case in (cases[0], cases[-1])]
    cases.append(Case("pull", 8, (16,) * int(1000 * scale)))
    # A process for each, since a peak of memory cannot be reset.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        header = ["Policy", "Executors", "Tasks", "Tasks a second", "Memory", "Bytes a task"]
        print_table(header, list(pool.map(measure, cases)))


if __name__ == "__main__":
    main()
