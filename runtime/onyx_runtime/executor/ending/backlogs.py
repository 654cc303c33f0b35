"""Waiting for queued work, which the script's later code would have waited for.

Python's exit drops what is queued for a daemon thread or a `multiprocessing` pool, and refuses new
work for an executor. A script calls `join` or `shutdown` before that, and no worker runs the call.
"""

import math
import multiprocessing
import queue
import time
from collections.abc import Iterator
from typing import NamedTuple

from onyx_runtime.executor.console.files import HELD_BACK
from onyx_runtime.executor.ending.stacks import Stack, in_sight, is_pool_loop, other_threads

_POLL_SECONDS = 0.01
_PATIENCE_SECONDS = 60.0
_PATIENCE_IF_UNSURE_SECONDS = 10.0


class _Backlog(NamedTuple):
    holder: int
    size: int
    patience: float  # For how long its size may stay the same.


def has_background_work() -> bool:
    """Whether ending the process now could lose work that a task has handed on."""
    return bool(HELD_BACK or multiprocessing.process._children) or any(  # type: ignore[attr-defined]
        any(_backlogs(stack)) or not (thread.daemon or stack.is_idle_in_pool)
        for thread, stack in other_threads().items()
    )


def await_backlogs() -> None:
    """Returns once each backlog is gone, or has long stopped shrinking."""
    least: dict[int, tuple[int, float]] = {}  # Each one's least size, and the deadline that it set.
    while True:
        now = time.monotonic()
        found = [one for stack in other_threads().values() for one in _backlogs(stack)]
        for holder, size, patience in found:
            if holder not in least or size < least[holder][0]:
                least[holder] = size, now + patience
        if all(now > least[one.holder][1] for one in found):
            return
        time.sleep(_POLL_SECONDS)


def _backlogs(stack: Stack) -> Iterator[_Backlog]:
    if stack.call == "Pool._handle_results" and (results := stack.arguments["cache"]):
        yield _Backlog(id(results), len(results), math.inf)
    for frame in stack.frames:
        if is_pool_loop(frame):
            if not stack.is_idle_in_pool:  # Python's exit goes on to wait for it.
                work = frame.f_locals["work_queue"]
                yield _Backlog(id(work), work.qsize(), _PATIENCE_IF_UNSURE_SECONDS)
    if stack.call in ("Queue.get", "Queue.put"):
        if stack.call == "Queue.put" or stack.arguments["self"].empty():
            return
    for frame in stack.users:
        if names := {"task_done", "get", "get_nowait"}.intersection(frame.f_code.co_names):
            patience = _PATIENCE_SECONDS if "task_done" in names else _PATIENCE_IF_UNSURE_SECONDS
            for one in in_sight(frame):
                if isinstance(one, queue.Queue) and one.unfinished_tasks:
                    yield _Backlog(id(one), one.unfinished_tasks + one.qsize(), patience)
