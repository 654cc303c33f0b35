"""Telling whether a worker's child processes are at work. Only Linux shows it."""

import multiprocessing.process
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from onyx_runtime.executor.console.imports import STARTED_BY_IMPORTS

_STUCK_SECONDS = 30.0
_QUIET_SECONDS = 5.0
_BUSY_SHARE = 0.02  # Of one core.


class ChildrenWatch:
    """Watches the `multiprocessing` children for a sign that they will end by themselves."""

    def __init__(self) -> None:
        self._since, self._cpu_seconds = time.monotonic(), 0.0

    def are_stuck(self) -> bool:
        """Whether all have long been idle, and wait for a pipe or a lock or began in an import."""
        # Not `active_children`, which would reap a child under the thread that joins it.
        children = list(multiprocessing.process._children)  # type: ignore[attr-defined]
        now, used = time.monotonic(), sum(_cpu_seconds(child.pid) for child in children)
        if abs(used - self._cpu_seconds) > _BUSY_SHARE * _STUCK_SECONDS or not all(
            child in STARTED_BY_IMPORTS or _is_blocked(child.pid) for child in children
        ):
            self._since, self._cpu_seconds = now, used
        return not children or now > self._since + _STUCK_SECONDS


def await_while_busy(child: "subprocess.Popen[bytes]") -> bool:
    """Waits for a subprocess for as long as it uses the CPU. Returns whether it ended."""
    while True:
        before = _cpu_seconds(child.pid)
        with suppress(subprocess.TimeoutExpired):
            child.wait(_QUIET_SECONDS)
            return True
        if _cpu_seconds(child.pid) - before < _BUSY_SHARE * _QUIET_SECONDS:
            return False


def _is_blocked(pid: int) -> bool:
    places = (_read(thread / "wchan") for thread in _threads(pid))
    return all(any(w in place for w in ("pipe", "futex", "unix_stream")) for place in places)


def _cpu_seconds(pid: int) -> float:
    counts = (_read(thread / "stat").rpartition(")")[2].split()[11:15] for thread in _threads(pid))
    return sum(int(ticks) for four in counts for ticks in four) / 100


def _threads(pid: int) -> Iterator[Path]:
    """The folders in `/proc` of the threads of a process and its descendants."""
    with suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            yield thread
            for child in _read(thread / "children").split():
                yield from _threads(int(child))


def _read(file: Path) -> str:
    with suppress(OSError):
        return file.read_text(errors="replace")
    return ""
