"""The thread that shows one job's progress, on whatever display suits."""

import contextvars
import logging
import os
import sys
import threading
import time
from typing import TYPE_CHECKING, TextIO

from onyx_beam_runner.reports.step_names import StepNames
from onyx_runtime.master.record import JobRecord

if TYPE_CHECKING:
    from onyx_beam_runner.reports.progress.status import Display, Meter

_LOGGER = logging.getLogger(__name__)
_QUIET_SECONDS = 2.0
# A job with very many tasks is looked at less often, to keep within this share of one core.
_MOST_CPU_SHARE = 0.01


class Watcher:
    """Shows progress if `wanted`, or if that is None, once the job has run for a while."""

    def __init__(self, wanted: bool | None, names: StepNames) -> None:
        self._wanted, self._names = wanted, names
        self._stream = sys.stderr
        self._ended = threading.Event()
        self._showing = threading.Lock()
        self._shown: tuple[Display, Meter] | None = None

    def start(self, record: JobRecord) -> None:
        if self._wanted is not False and self._stream is not None:
            # Run in this context, from which a notebook tells what cell a display belongs to.
            run = contextvars.copy_context().run
            threading.Thread(None, run, "onyx-progress", (self._watch, record), daemon=True).start()

    def stop(self, state: str) -> None:
        """Shows the last status. Nothing is written afterwards, even if `start` comes later."""
        self._ended.set()
        with self._showing:
            if self._shown:
                display, meter = self._shown
                try:
                    display.close(meter.status(), state)
                except Exception as error:
                    _give_up(error)

    def _watch(self, record: JobRecord) -> None:
        if self._ended.wait(0 if self._wanted else _QUIET_SECONDS):
            return
        from onyx_beam_runner.reports.progress.status import Meter

        try:
            display, meter = _display_for(self._stream), Meter(record, self._names)
            pause = 0 if self._wanted else display.quiet_seconds - record.now()
            while not self._ended.wait(pause):
                started = time.thread_time()
                with self._showing:
                    if self._ended.is_set():
                        return
                    self._shown = display, meter
                    pause = display.show(meter.status())
                pause = max(pause, (time.thread_time() - started) / _MOST_CPU_SHARE)
        except Exception as error:
            _give_up(error)


def _give_up(error: Exception) -> None:
    """Logs why progress cannot be shown. A closed or broken stream is logged only for debugging."""
    level = logging.DEBUG if isinstance(error, OSError | ValueError) else logging.WARNING
    _LOGGER.log(level, "Progress cannot be shown.", exc_info=error)


def _display_for(stream: TextIO) -> "Display":
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if hasattr(shell, "kernel"):
        from onyx_beam_runner.reports.progress.notebook import NotebookDisplay

        return NotebookDisplay()
    if getattr(stream, "isatty", bool)() and os.environ.get("TERM") != "dumb":
        from onyx_beam_runner.reports.progress.bars import BarDisplay

        return BarDisplay(stream)
    from onyx_beam_runner.reports.progress.lines import LineDisplay

    return LineDisplay(stream)
