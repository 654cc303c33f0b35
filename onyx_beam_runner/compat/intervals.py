"""Interval windows as whole microseconds. Building one of Beam's timestamps costs a microsecond."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from apache_beam.transforms.window import IntervalWindow
from apache_beam.utils.timestamp import Timestamp

from cybertron_transforms.compat.probes import probe

_BOUNDS = attrgetter("_start_micros", "_end_micros")


@probe("how an interval window keeps its bounds")
def interval_bounds() -> bool:
    return bool(_BOUNDS(IntervalWindow(1, 2)) == (1_000_000, 2_000_000))


bounds: Callable[[IntervalWindow], tuple[int, int]]
bounds = _BOUNDS if interval_bounds else attrgetter("start.micros", "end.micros")


def _from_timestamps(start: int, end: int) -> IntervalWindow:
    return IntervalWindow(Timestamp(micros=start), Timestamp(micros=end))


# Newer releases of Beam have a quicker way.
interval: Callable[[int, int], IntervalWindow]
interval = getattr(IntervalWindow, "from_micros", _from_timestamps)


def last_microsecond(window: Any) -> int:
    if type(window) is IntervalWindow:
        return bounds(window)[1] - 1
    return int(window.max_timestamp().micros)
