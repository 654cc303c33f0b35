"""Notices code that reads another frame's variables, as `DataFrame.query` and numexpr do.

Such code would find shrunk text, which holds no marker. Python announces every way of getting at
a frame to its audit hooks, so this works for any library, however the consumer came by it.
"""

import sys
import threading
from functools import cache
from types import FrameType

from cybertron_transforms.wire.marker import Alarm

_EVENTS = frozenset({"sys._getframe", "sys._current_frames", "object.__getattr__"})
_CALLERS = 2  # The reader itself, or the one that called `inspect.currentframe` or the like.

_watched: set[int] = set()  # Threads.


def watch_frames() -> None:
    """Raises the alarm if this thread reads a frame's variables, until `stop_watching_frames`."""
    _install()
    _watched.add(threading.get_ident())


def stop_watching_frames() -> None:
    _watched.discard(threading.get_ident())


@cache
def _install() -> None:
    sys.addaudithook(_hear)  # It cannot be removed, so only a process that needs it gets it.


def _hear(event: str, _: object) -> None:
    if event in _EVENTS and (thread := threading.get_ident()) in _watched:
        _watched.remove(thread)  # Looking at the frames is announced too.
        try:
            _check(sys._getframe().f_back)  # noqa: SLF001 - It is documented.
        finally:
            _watched.add(thread)


def _check(frame: FrameType | None) -> None:
    for _ in range(_CALLERS):
        if frame is None or frame.f_globals is globals():
            return
        # The `traceback` module can read variables, but does so only when asked.
        if "f_locals" in frame.f_code.co_names and frame.f_locals.get("capture_locals", True):
            name = f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}"
            Alarm.sound(f"{name} can read any local variable")
        frame = frame.f_back
