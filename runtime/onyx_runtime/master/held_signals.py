"""Holding back the signals that end the driver, from a thread that is not the main one.

Only the main thread may call `signal.signal`. But any may have `faulthandler` take a signal, which
then only writes a traceback to a file. A file that is not empty means a signal to send again.
"""

import faulthandler
import os
import signal
import tempfile
import threading
from typing import IO

ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)

_lock = threading.Lock()
_holders: set[int] = set()
_traces: dict[int, IO[bytes]] = {}  # By signal.


def hold() -> None:
    """Holds the signals until this thread, and any other that has called it, calls `let_go`."""
    with _lock:
        _holders.add(threading.get_ident())
        for number in set(ENDING_SIGNALS) - _traces.keys():
            _traces[number] = tempfile.TemporaryFile()  # noqa: SIM115
            faulthandler.register(number, _traces[number], all_threads=False)


def let_go() -> None:
    with _lock:
        _holders.discard(threading.get_ident())
        if not _holders:
            for number in _unregister():
                os.kill(os.getpid(), number)


def _unregister() -> list[int]:
    """Puts the earlier handlers back, and returns the signals that came meanwhile."""
    arrived = []
    while _traces:
        number, trace = _traces.popitem()
        faulthandler.unregister(number)
        with trace:
            if os.fstat(trace.fileno()).st_size:
                arrived.append(number)
    return arrived


def _forget_in_child() -> None:
    _holders.clear()
    _unregister()
    _lock.release()


os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_forget_in_child
)
