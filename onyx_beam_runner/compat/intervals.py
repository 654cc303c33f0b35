"""Interval windows as whole microseconds. Building one of Beam's timestamps costs a microsecond."""

from collections.abc import Iterable
from operator import attrgetter
from typing import Any

from apache_beam.transforms.window import IntervalWindow

_START = attrgetter("_start_micros")


def last_microsecond(window: Any) -> int:
    if type(window) is IntervalWindow:
        return int(window._end_micros - 1)
    return int(window.max_timestamp().micros)


def merged_sessions(windows: Iterable[IntervalWindow]) -> dict[IntervalWindow, IntervalWindow]:
    """What `Sessions` merges each window into: those that overlap join, those that touch do not."""
    runs: list[list[IntervalWindow]] = []
    ends: list[int] = []
    for window in sorted(windows, key=_START):
        if ends and ends[-1] > window._start_micros:
            runs[-1].append(window)
            ends[-1] = max(ends[-1], window._end_micros)
        else:
            runs.append([window])
            ends.append(window._end_micros)
    merged: dict[IntervalWindow, IntervalWindow] = {}
    for run, end in zip(runs, ends, strict=True):
        if len(run) > 1:
            merged |= dict.fromkeys(run, IntervalWindow.from_micros(run[0]._start_micros, end))
    return merged
