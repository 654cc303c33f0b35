"""Timing a worker's tasks without touching their records."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_SAMPLE_SECONDS = 0.02
_PROMPT_SWITCH_SECONDS = 5e-6
_MOST_CPU_SHARE = 0.01


def sampling_moments() -> Iterator[float]:
    """Yields about fifty times a second, with the seconds since the last time.

    A sampler that waits Python's usual 5 ms for the GIL gets it from whichever step lets it go, and
    blames that step for its neighbours' time. So we ask for it at once, unless user code has
    threads or a setting of its own, or long calls into C have made the asking costly.
    """
    usual = ours = sys.getswitchinterval()
    started = sampled = time.monotonic()
    while True:
        if sys.getswitchinterval() == ours:
            is_cheap = time.thread_time() < _MOST_CPU_SHARE * (sampled - started + 1)
            is_alone = threading.active_count() <= 2
            sys.setswitchinterval(_PROMPT_SWITCH_SECONDS if is_cheap and is_alone else usual)
            ours = sys.getswitchinterval()
        time.sleep(_SAMPLE_SECONDS)
        earlier, sampled = sampled, time.monotonic()
        yield sampled - earlier


def cpu_seconds() -> float:
    """The CPU time of this process and its finished children."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def queued_seconds() -> float:
    """How long the main thread has waited for a core. It is 0 except on Linux."""
    with suppress(OSError, IndexError):
        return int(Path("/proc/self/schedstat").read_bytes().split()[1]) / 1e9
    return 0.0
