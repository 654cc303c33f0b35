"""Deciding how long an exiting worker waits for user code's threads.

Python waits for ever. But a thread that serves until it is told to stop may be told by the
script's later code, which no worker runs. So such a thread is waited for only while its backlog
shrinks. Any other ends by itself, and is waited for without limit.
"""

import dis
import queue
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Iterator
from functools import cache
from itertools import takewhile
from types import CodeType, FrameType
from typing import NamedTuple

from onyx_runtime.executor.origins import is_standard_library

_POLL_SECONDS = 0.05
_STUCK_SECONDS = 0.5
_LONG_CALL_SECONDS = 2.0
_PATIENCE_SECONDS = 10.0
_PATIENCE_WHILE_WORKING_SECONDS = 60.0

_WAITS = {"Condition.wait", "Event.wait", "Queue.get", "Semaphore.acquire", "Thread.join"}
_SERVES = {"BaseServer.serve_forever", "BaseEventLoop.run_forever", "socket.accept"}
_SERVES |= {"QueueListener._monitor", "_ConnectionBase.recv"}
_STARTS = {"Thread._bootstrap", "Thread._bootstrap_inner", "Thread.run", "_worker", "_WorkItem.run"}


def unfinished_threads() -> list[threading.Thread]:
    others = set(threading.enumerate()) - {threading.main_thread()}
    return [thread for thread in others if not thread.daemon]


def await_endless_threads() -> list[threading.Thread]:
    """Returns the threads that only the script could stop, once no others are left."""
    watches: dict[threading.Thread, _Watch] = {}
    began, first = time.monotonic(), set(unfinished_threads())
    while unfinished_threads():
        time.sleep(_POLL_SECONDS)
        frames = sys._current_frames()
        threads = [thread for thread in unfinished_threads() if thread.ident in frames]
        for thread in threads:
            watches.setdefault(thread, _Watch()).look(frames[thread.ident or 0])
        can_be_woken = any(one.daemon and one.name != "onyx" for one in threading.enumerate())
        is_stuck = not can_be_woken and all(watches[thread].is_stuck for thread in threads)
        is_late = time.monotonic() > began + _PATIENCE_SECONDS
        if threads and (
            is_stuck
            or all(
                watches[one].seems_endless or (is_late and _is_alarm(one, is_new=one not in first))
                for one in threads
            )
        ):
            return threads
    return []


def _is_alarm(thread: threading.Thread, is_new: bool) -> bool:
    """Whether it is a timer that is meant to be cancelled: one that repeats, or is far off."""
    return isinstance(thread, threading.Timer) and (
        is_new or thread.interval > _PATIENCE_WHILE_WORKING_SECONDS
    )


class _Watch:
    """What has been seen of one thread."""

    def __init__(self) -> None:
        self.is_stuck = self.seems_endless = False
        self._progressed_at = self._moved_at = time.monotonic()
        self._innermost: FrameType | None = None
        self._least_sizes: dict[int, int] = {}

    def look(self, innermost: FrameType) -> None:
        now = time.monotonic()
        if innermost is not self._innermost:
            self._innermost, self._moved_at = innermost, now
        stack = [frame for frame, _ in traceback.walk_stack(innermost)]
        own = [frame for frame in stack if not is_standard_library(frame.f_code.co_filename)]
        # What the user's code, or the thread itself, has called in the standard library.
        calls = [f.f_code.co_qualname for f in stack[: stack.index(own[0]) if own else None]]
        call = next((name for name in reversed(calls) if name not in _STARTS), None)
        is_idle = call in _WAITS | _SERVES or _is_iterating(innermost)
        loops = [loop for f in own for loop in _while_loops(f.f_code) if f.f_lasti in loop.offsets]
        if self._backlog_shrank(stack) or not (is_idle or loops or not (call or own)):
            self._progressed_at = now
        # A loop that only polls a flag is at rest in its own frame, or keeps making short calls.
        is_in_one_call = now > self._moved_at + _LONG_CALL_SECONDS and not (
            own and innermost is own[0] and _while_loops(innermost.f_code)
        )
        is_working = not is_idle and (is_in_one_call or any(loop.computes for loop in loops))
        patience = _PATIENCE_WHILE_WORKING_SECONDS if is_working else _PATIENCE_SECONDS
        self.seems_endless = now > self._progressed_at + patience
        waits_for_ever = call in _WAITS and innermost.f_locals.get("timeout", 0) is None
        self.is_stuck = waits_for_ever and now > self._moved_at + _STUCK_SECONDS

    def _backlog_shrank(self, stack: list[FrameType]) -> bool:
        """Whether any queue or list that the thread can see is shorter than ever."""
        sizes = {id(one): size for frame in stack for one, size in _backlogs(frame)}
        before = self._least_sizes
        self._least_sizes = before | {n: min(s, before.get(n, s)) for n, s in sizes.items()}
        return any(size < before.get(number, size) for number, size in sizes.items())


def _backlogs(frame: FrameType) -> Iterator[tuple[object, int]]:
    if is_standard_library(frame.f_code.co_filename) and frame.f_code.co_name != "_worker":
        return
    near = [*frame.f_locals.values(), *map(frame.f_globals.get, frame.f_code.co_names)]
    fields = [value for one in near for value in _fields(one)]
    for one in (*near, *fields):
        if isinstance(one, queue.Queue | queue.SimpleQueue):
            yield one, one.qsize()
        elif isinstance(one, list | deque | dict | set):
            yield one, len(one)


def _fields(one: object) -> list[object]:
    try:
        return list(object.__getattribute__(one, "__dict__").values())
    except AttributeError:
        return []


def _is_iterating(frame: FrameType) -> bool:
    """Whether it waits for an iterator's next item, as in `for item in iter(queue.get, None)`."""
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] == "FOR_ITER"


class _Loop(NamedTuple):
    offsets: range
    computes: bool  # It sets or compares a variable, so it may be counting towards an end.


@cache
def _while_loops(code: CodeType) -> list[_Loop]:
    """Finds each jump back to something other than a `for` loop's start."""
    steps = list(dis.get_instructions(code))
    if sys.version_info >= (3, 12):  # `except` blocks come last, and jump back without looping.
        steps = list(takewhile(lambda step: step.opname != "PUSH_EXC_INFO", steps))
    names = {step.offset: step.opname for step in steps}
    computing = [at for at, name in names.items() if name.startswith(("STORE_FAST", "COMPARE_OP"))]
    spans = [
        range(step.argval, step.offset + 1)
        for step in steps
        if "JUMP_BACKWARD" in step.opname and "NO_INTERRUPT" not in step.opname
        if names[step.argval] not in ("FOR_ITER", "EXTENDED_ARG")
    ]
    return [_Loop(span, any(at in span for at in computing)) for span in spans]
