"""Deciding how long an exiting worker waits for user code's threads.

Python waits for ever. But a thread that serves until it is told to stop may be told by the
script's later code, which no worker runs. So such a thread is waited for only while its backlog
shrinks. Any other ends by itself, and is waited for without limit.
"""

import dis
import os
import queue
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Iterator
from functools import cache
from types import CodeType, FrameType

_POLL_SECONDS = 0.05
_STUCK_SECONDS = 0.5
_PATIENCE_SECONDS = 10.0
_PATIENCE_WITH_ONE_CALL_SECONDS = 60.0

_STANDARD_LIBRARY = os.path.dirname(threading.__file__)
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
    while True:
        time.sleep(_POLL_SECONDS)
        frames = sys._current_frames()
        threads = [thread for thread in unfinished_threads() if thread.ident in frames]
        for thread in threads:
            watches.setdefault(thread, _Watch()).look(frames[thread.ident or 0])
        can_be_woken = any(one.daemon and one.name != "onyx" for one in threading.enumerate())
        is_stuck = not can_be_woken and all(watches[thread].is_stuck for thread in threads)
        if threads and (is_stuck or all(watches[thread].seems_endless for thread in threads)):
            return threads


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
        own = [frame for frame in stack if not _is_standard(frame.f_code)]
        # What the user's code, or the thread itself, has called in the standard library.
        calls = [f.f_code.co_qualname for f in stack[: stack.index(own[0]) if own else None]]
        call = next((name for name in reversed(calls) if name not in _STARTS), None)
        is_idle = call in _WAITS | _SERVES or not (call or own) or _is_iterating(innermost)
        loops = [frame for frame in own if _is_in_while_loop(frame)]
        if self._backlog_shrank(stack) or not (is_idle or loops):
            self._progressed_at = now
        is_in_one_call = not is_idle and innermost not in loops and self._moved_at < now - 2
        patience = _PATIENCE_WITH_ONE_CALL_SECONDS if is_in_one_call else _PATIENCE_SECONDS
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
    if _is_standard(frame.f_code) and frame.f_code.co_name != "_worker":
        return
    near = [*frame.f_locals.values(), *map(frame.f_globals.get, frame.f_code.co_names)]
    fields = [value for one in near for value in _fields(one)]
    for one in (*near, *fields):
        if isinstance(one, queue.Queue | queue.SimpleQueue):
            yield one, one.qsize()
        elif type(one) in (list, deque, dict, set):
            yield one, len(one)


def _fields(one: object) -> list[object]:
    try:
        return list(object.__getattribute__(one, "__dict__").values())
    except AttributeError:
        return []


def _is_standard(code: CodeType) -> bool:
    return code.co_filename.startswith(_STANDARD_LIBRARY) and "-packages" not in code.co_filename


def _is_iterating(frame: FrameType) -> bool:
    """Whether it waits for an iterator's next item, as in `for item in iter(queue.get, None)`."""
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] == "FOR_ITER"


def _is_in_while_loop(frame: FrameType) -> bool:
    return any(frame.f_lasti in loop for loop in _while_loops(frame.f_code))


@cache
def _while_loops(code: CodeType) -> list[range]:
    """The offsets inside each jump back to something other than a `for` loop's start."""
    steps = list(dis.get_instructions(code))
    names = {step.offset: step.opname for step in steps}
    return [
        range(step.argval, step.offset + 1)
        for step in steps
        if "JUMP_BACKWARD" in step.opname and "NO_INTERRUPT" not in step.opname
        if names[step.argval] not in ("FOR_ITER", "EXTENDED_ARG")
    ]
