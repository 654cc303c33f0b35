"""Hears, through Python's audit hook, two things that no search of the consumer can foresee.

Code may arrive by being unpickled, as it does in a record or a side input. And code may read
another frame's variables, as `DataFrame.query` does, and find shrunk text, which holds no marker.
"""

import sys
import threading
from functools import cache
from types import CodeType, FrameType, new_class

from cybertron_transforms.wire.audit_events import hear
from cybertron_transforms.wire.marker import Alarm

Arrival = tuple[str, str] | CodeType  # A module and a name, or a function pickled by value.

_FRAME_EVENTS = ("sys._getframe", "sys._current_frames", "object.__getattr__")
_CALLERS = 2  # The reader itself, or the one that called `inspect.currentframe` or the like.
_LOADING_DEPTH = 12  # Fewer frames than a runner has around a step.
_IMPORTER = "<frozen importlib._bootstrap>"

_arrivals: dict[int, set[Arrival]] = {}  # By the thread that listens. Any thread may unpickle.
_watched: set[int] = set()  # The threads that must not read frames.


def listen(arrivals: set[Arrival], guards_frames: bool) -> None:
    """Adds to `arrivals`. With `guards_frames`, raises the alarm if this thread reads a frame."""
    _install()
    _arrivals[threading.get_ident()] = arrivals
    if guards_frames:
        _watched.add(threading.get_ident())


def stop_listening() -> None:
    _arrivals.pop(threading.get_ident(), None)
    _watched.discard(threading.get_ident())


@cache
def _install() -> None:
    hear("pickle.find_class", lambda module, name: _on_arrival((module, name)))
    hear("function.__new__", _on_arrival)
    for event in _FRAME_EVENTS:
        hear(event, _on_frame_read)


def _on_arrival(arrival: Arrival) -> None:
    for arrivals in [*_arrivals.values()]:
        arrivals.add(arrival)


def _on_frame_read(*_: object) -> None:
    if _watched and (thread := threading.get_ident()) in _watched:
        _watched.remove(thread)  # Looking at the frames is announced too.
        try:
            hook = sys._getframe(1)  # noqa: SLF001 - It is documented.
            _check(hook.f_back)
        finally:
            _watched.add(thread)


def _check(frame: FrameType | None) -> None:
    if _is_loading_code(frame):
        return
    for _ in range(_CALLERS):
        if frame is None or frame.f_globals is globals():
            return
        # The `traceback` module can read variables, but does so only when asked.
        if "f_locals" in frame.f_code.co_names and frame.f_locals.get("capture_locals", True):
            name = f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}"
            Alarm.sound(f"{name} can read any local variable")
        frame = frame.f_back


def _is_loading_code(frame: FrameType | None) -> bool:
    """Pydantic and `typing` read the frame that defines a class. If its module is being imported,
    or the class unpickled, no record is there."""
    for _ in range(_LOADING_DEPTH):
        if frame is None:
            break
        if frame.f_code is new_class.__code__ or frame.f_code.co_filename == _IMPORTER:
            return True
        frame = frame.f_back
    return False
