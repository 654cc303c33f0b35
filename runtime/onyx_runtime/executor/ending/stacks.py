"""Seeing what a thread is doing, from its frames."""

import queue
import sys
import threading
import traceback
from collections import deque
from collections.abc import Iterator
from itertools import takewhile
from types import FrameType

from onyx_runtime.executor.origins import is_standard_library, is_users_file

_STARTS = {"Thread._bootstrap", "Thread._bootstrap_inner", "Thread.run", "_worker", "_WorkItem.run"}


class Stack:
    """One look at a thread."""

    def __init__(self, innermost: FrameType) -> None:
        self.innermost = innermost
        self.frames = [frame for frame, _ in traceback.walk_stack(innermost)]
        self.own = [f for f in self.frames if not is_standard_library(f.f_code.co_filename)]
        self.users = [frame for frame in self.own if is_users_file(frame.f_code.co_filename)]
        # What the thread's own code, or the thread itself, has called in the standard library.
        inner = takewhile(lambda frame: frame not in self.own, self.frames)
        calls = [frame for frame in inner if frame.f_code.co_qualname not in _STARTS]
        self.call = calls[-1].f_code.co_qualname if calls else None
        self.arguments = dict(calls[-1].f_locals) if calls else {}

    @property
    def is_idle_in_pool(self) -> bool:
        names = self.innermost.f_locals
        if is_pool_loop(self.innermost):
            return "work_item" not in names and names["work_queue"].empty()
        is_manager = self.call == "_ExecutorManagerThread.run"
        return is_manager and not self.arguments["self"].pending_work_items

    def backlogs(self) -> dict[int, int]:
        """The size of each queue and container that the thread's own code can see, by its id."""
        sizes = {}
        for one in (one for frame in self.own for one in in_sight(frame)):
            if isinstance(one, queue.Queue | queue.SimpleQueue):
                sizes[id(one)] = one.qsize()
            elif isinstance(one, list | deque | dict | set):
                sizes[id(one)] = len(one)
        return sizes


def other_threads() -> dict[threading.Thread, Stack]:
    """All but the main thread and the runner's own."""
    main = threading.main_thread()
    others = [one for one in threading.enumerate() if one is not main and one.name != "onyx"]
    frames = sys._current_frames() if others else {}
    return {one: Stack(frames[one.ident]) for one in others if one.ident in frames}


def is_pool_loop(frame: FrameType) -> bool:
    """Whether it is the frame in which a `ThreadPoolExecutor`'s thread takes its work."""
    module = frame.f_globals.get("__name__")
    return frame.f_code.co_name == "_worker" and module == "concurrent.futures.thread"


def in_sight(frame: FrameType) -> Iterator[object]:
    """A frame's variables and the globals that it names, and their attributes."""
    for one in [*frame.f_locals.values(), *map(frame.f_globals.get, frame.f_code.co_names)]:
        yield one
        try:
            yield from list(object.__getattribute__(one, "__dict__").values())
        except AttributeError:
            continue
