"""Freeing a batch's memory promptly and cheaply."""

import ctypes
import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from onyx_beam_runner.engine.columns.values.batch import Batch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_MMAP_THRESHOLD = 32 << 20
_BATCHES_BETWEEN_FULL_COLLECTIONS = 256


def keep_freed_memory(size: int) -> None:
    """Has glibc keep that much for the next batch, which would otherwise fault in every page."""
    with suppress(AttributeError):
        set_option = ctypes.CDLL(None).mallopt
        set_option(_M_TRIM_THRESHOLD, size)
        set_option(_M_MMAP_THRESHOLD, min(size, _LARGEST_MMAP_THRESHOLD))


@contextmanager
def computing(batch: Batch) -> Iterator[None]:
    """Spares the collector the many objects that live only while a batch is computed."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        while batch.when_computed:
            batch.when_computed.pop()()
        if was_enabled:
            gc.enable()


@contextmanager
def collecting() -> Iterator[None]:
    """A batch's large arrays hang from a few objects in cycles, too few to prompt the collector."""
    full_or_middle = [stats["collections"] for stats in gc.get_stats()[1:]]
    yield
    has_aged = full_or_middle != [stats["collections"] for stats in gc.get_stats()[1:]]
    # These calls keep Python from starting collections itself, so it would never do a full one.
    is_overdue = gc.get_count()[2] >= _BATCHES_BETWEEN_FULL_COLLECTIONS
    gc.collect(2 if has_aged or is_overdue else 1)
