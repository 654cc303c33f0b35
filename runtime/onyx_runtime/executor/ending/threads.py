"""Finding the threads that an exiting worker would wait for in vain.

Python waits for every thread, and so does a worker. But a thread that serves until it is told to
stop may be told by the script's later code, which no worker runs. It is left once it is idle.
"""

import sys
import threading
import time
from collections import defaultdict
from contextlib import suppress

from onyx_runtime.executor.console.imports import STARTED_BY_IMPORTS
from onyx_runtime.executor.ending import loops
from onyx_runtime.executor.ending.stacks import Stack, other_threads

_STUCK_SECONDS = 0.5
_IDLE_SECONDS = 10.0
_LONG_PAUSE_SECONDS = 60.0
_IDLE_ROUNDS = 3  # A loop seen thrice at one pause has gone all the way round in between.

_WAITS = {"Condition.wait", "Event.wait", "Queue.get", "Semaphore.acquire", "Thread.join"}
_LISTENS = {"socket.accept", "_ConnectionBase.recv", "_ConnectionBase.poll"}
_SERVES = {"BaseServer.serve_forever", "BaseEventLoop.run_forever"}


class ThreadsWatch:
    """What has been seen of all threads since the worker began to exit."""

    def __init__(self) -> None:
        self.unfinished: list[threading.Thread] = []  # Those that Python waits for.
        self._first = set(threading.enumerate())
        self._watches: defaultdict[threading.Thread, _Watch] = defaultdict(_Watch)
        self._began = time.monotonic()

    def are_endless(self) -> bool:
        """Looks again. True if no thread will end, or wake another, by itself."""
        stacks = other_threads()
        self.unfinished = [thread for thread in stacks if not thread.daemon]
        verdicts = [
            self._is_endless(thread, stack)
            for thread, stack in stacks.items()
            if stack.users or not thread.daemon
        ]
        is_late = time.monotonic() > self._began + _IDLE_SECONDS
        # A library's daemon cannot be judged, so it gets some time in which to wake the others.
        return all(verdicts) and (is_late or len(verdicts) == len(stacks))

    def _is_endless(self, thread: threading.Thread, stack: Stack) -> bool:
        if not isinstance(thread, threading.Timer) or stack.own:
            return self._watches[thread].is_endless(thread, stack)
        is_far_off = thread.interval > _LONG_PAUSE_SECONDS
        if is_far_off and thread in STARTED_BY_IMPORTS:
            return True  # The driver has the same timer, and would not exit unless it is cancelled.
        has_fired = thread not in self._first
        is_late = time.monotonic() > self._began + _IDLE_SECONDS
        return is_late and (has_fired or is_far_off) and loops.repeats_until_told(thread.function)


class _Watch:
    """What has been seen of one thread."""

    def __init__(self) -> None:
        self._progressed_at = self._ran_at = time.monotonic()
        self._clock: object = None
        self._least_sizes: dict[int, int] = {}
        self._rounds: defaultdict[object, set[object]] = defaultdict(set)  # Clocks, by pause.

    def is_endless(self, thread: threading.Thread, stack: Stack) -> bool:
        now, clock, sizes = time.monotonic(), _clock(thread, stack), stack.backlogs()
        if clock != self._clock:
            self._clock, self._ran_at = clock, now
        least = self._least_sizes
        if shrunk := {one: n for one, n in sizes.items() if n < least.setdefault(one, n)}:
            least.update(shrunk)
            self._progressed_at = now
            self._rounds.clear()
        if _waits_for_ever(stack):
            return now > self._ran_at + _STUCK_SECONDS
        if not _pauses_in_service(stack):
            return False
        rounds = self._rounds[tuple((frame.f_code, frame.f_lasti) for frame in stack.own)]
        rounds.add(clock)
        if len(rounds) >= _IDLE_ROUNDS or thread.daemon:
            return now > self._progressed_at + _IDLE_SECONDS
        # A sleep ends whatever the script does, but a long wait is meant to be cut short.
        patience = _LONG_PAUSE_SECONDS if any(sizes.values()) else _IDLE_SECONDS
        return stack.call is not None and now > self._ran_at + patience


def _clock(thread: threading.Thread, stack: Stack) -> object:
    """A value that changes when the thread runs."""
    if sys.platform == "linux":
        with suppress(OSError), open(f"/proc/self/task/{thread.native_id}/status") as status:
            return status.read().partition("voluntary_ctxt_switches")[2].split()[1]
    return stack.innermost if stack.call else int(time.monotonic() / _IDLE_SECONDS)


def _waits_for_ever(stack: Stack) -> bool:
    if stack.innermost in stack.own:
        return loops.simple_queue_wait(stack.innermost) == "for ever"
    if stack.is_idle_in_pool:
        return True
    return stack.call in _WAITS and stack.arguments.get("timeout", 0) is None


def _pauses_in_service(stack: Stack) -> bool:
    """Whether the thread is between two rounds of a loop that it does not end itself."""
    if stack.call in _SERVES:
        server = stack.arguments["self"]
        tasks = stack.call.endswith("run_forever") and sys.modules["asyncio"].all_tasks(server)
        return stack.innermost.f_code.co_name == "select" and not tasks
    if stack.call in _WAITS | _LISTENS:
        return any(map(loops.is_in_service_loop, stack.own))
    frame = stack.innermost
    is_paused = frame in stack.own and (loops.is_sleeping(frame) or loops.simple_queue_wait(frame))
    return bool(is_paused) and loops.is_in_service_loop(frame)
