"""The steps of a worker's exit, in Python's own order."""

import atexit
import ctypes
import logging
import multiprocessing
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from onyx_runtime.executor.console.streams import flush_standard_streams
from onyx_runtime.executor.ending import open_files
from onyx_runtime.executor.ending.joins import await_idle_join
from onyx_runtime.executor.ending.threads import await_endless_threads, unfinished_threads

_LOGGER = logging.getLogger(__name__)

QUIT_SIGNAL = signal.SIGUSR2
_KEPT: list[object] = []  # Finalised objects. Freeing them would finalise them again.
_CHILD_SECONDS = 5.0
_C_LIBRARY = ctypes.CDLL(None)


def quit_on_signal() -> None:
    """Makes `QUIT_SIGNAL` end a worker whose task was aborted, saving what earlier tasks wrote."""
    worker = os.getpid()

    def quit_now(*_: object) -> None:
        try:
            if os.getpid() == worker:
                open_files.flush_local_files()
                flush_standard_streams()
        finally:
            os._exit(1)

    signal.signal(QUIT_SIGNAL, quit_now)


def end_process(release: Callable[[], None], say_goodbye: Callable[[], None]) -> NoReturn:
    """Joins threads, runs exit handlers, calls `release` to drop objects, and closes files."""

    def finish(*_: object) -> NoReturn:
        try:
            signal.signal(QUIT_SIGNAL, _stop_waiting)
            atexit._run_exitfuncs()
            signal.signal(QUIT_SIGNAL, signal.SIG_IGN)
            _finalise(release)
            say_goodbye()
        finally:
            os._exit(0)

    if unfinished_threads() or multiprocessing.active_children():
        open_files.flush_local_files()  # A failed job does not wait for them.
    # A signal's handler is the one way to go on in the main thread while Python waits.
    signal.signal(QUIT_SIGNAL, finish)
    threading.Thread(target=_end_endless_waits, name="onyx", daemon=True).start()
    try:
        threading._shutdown()  # type: ignore[attr-defined]
    finally:
        finish()


def _end_endless_waits() -> None:
    """Interrupts the main thread when it waits for what only the script could stop."""
    if threads := await_endless_threads():
        _give_up_on(", ".join(sorted(repr(thread.name) for thread in threads)))
    while True:
        await_idle_join(threads)
        _give_up_on("an idle process, queue or thread")


def _give_up_on(what: str) -> None:
    _LOGGER.warning(
        "A worker exits without waiting for %s, which nothing in it would stop. "
        "Stop it in a DoFn's teardown.",
        what,
    )
    signal.pthread_kill(threading.main_thread().ident or 0, QUIT_SIGNAL)


def _stop_waiting(*_: object) -> NoReturn:
    raise SystemExit  # This ends one exit handler. The rest still run.


def _finalise(release: Callable[[], None]) -> None:
    threading.excepthook = lambda _: None  # Daemon threads may yet touch what is closed here.
    release()
    flush_standard_streams()
    _KEPT.extend(open_files.finalise_everything())
    flush_standard_streams()
    _C_LIBRARY.fflush(None)
    # A child such as `gzip` has only now seen its input end, and is killed with the executor.
    deadline = time.monotonic() + _CHILD_SECONDS
    for child in _KEPT:
        if isinstance(child, subprocess.Popen) and getattr(child, "stdin", None):
            with suppress(subprocess.TimeoutExpired):
                child.wait(deadline - time.monotonic())
