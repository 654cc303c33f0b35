"""Noticing an exit handler that waits for something which only the script could stop."""

import multiprocessing.process
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path

_IDLE_SECONDS = 30
_IDLE_TICKS = 30  # Of CPU time, in hundredths of a second.


def await_idle_join(endless: list[threading.Thread]) -> None:
    """Returns once the main thread has long waited for an idle child, a queue or such a thread."""
    while True:
        before, ticks = _joined(endless), _childrens_ticks()
        time.sleep(_IDLE_SECONDS if before else 1)
        if before and _joined(endless) is before and _childrens_ticks() - ticks < _IDLE_TICKS:
            return


def _joined(endless: list[threading.Thread]) -> object:
    """The frame in which the main thread waits for one of those, if it does."""
    innermost = sys._current_frames()[threading.main_thread().ident or 0]
    for frame, _ in traceback.walk_stack(innermost):
        name = frame.f_code.co_qualname
        if name in ("BaseProcess.join", "Queue._finalize_join") or (
            name == "Thread.join" and frame.f_locals["self"] in endless
        ):
            return frame
    return None


def _childrens_ticks() -> int:
    ticks = 0
    # Not `active_children`, which would reap a child under the thread that joins it.
    for child in list(multiprocessing.process._children):  # type: ignore[attr-defined]
        with suppress(OSError):
            fields = Path(f"/proc/{child.pid}/stat").read_text().rpartition(")")[2].split()
            ticks += sum(map(int, fields[11:15]))
    return ticks
