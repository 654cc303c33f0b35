"""Finding what one key's windows merge into."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from apache_beam.transforms.window import IntervalWindow, Sessions, WindowFn
from apache_beam.utils.windowed_value import WindowedValue

from onyx_beam_runner.compat.intervals import bounds, interval


def merge(windowfn: WindowFn, windows: Collection[Any]) -> Mapping[Any, Any]:
    """What each window becomes. One that stays as it is may be left out."""
    if type(windowfn) is Sessions:
        return merged_sessions(windows)
    merges = _Merges(set(windows))
    windowfn.merge(merges)
    return {window: merges.final(window) for window in windows}


def rows_by_window(contexts: Iterable[WindowedValue]) -> dict[Any, list[int]]:
    rows: dict[Any, list[int]] = defaultdict(list)
    for row, context in enumerate(contexts):
        for window in context.windows:
            rows[window].append(row)
    return rows


def merged_sessions(windows: Iterable[IntervalWindow]) -> dict[IntervalWindow, IntervalWindow]:
    """What `Sessions` merges each window into: those that overlap join, those that touch do not."""
    runs: list[list[IntervalWindow]] = []
    ends: list[int] = []
    for window in sorted(windows, key=bounds):
        start, end = bounds(window)
        if ends and ends[-1] > start:
            runs[-1].append(window)
            ends[-1] = max(ends[-1], end)
        else:
            runs.append([window])
            ends.append(end)
    merged: dict[IntervalWindow, IntervalWindow] = {}
    for run, end in zip(runs, ends, strict=True):
        if len(run) > 1:
            merged |= dict.fromkeys(run, interval(bounds(run[0])[0], end))
    return merged


class _Merges(WindowFn.MergeContext):
    def __init__(self, windows: set[Any]) -> None:
        super().__init__(windows)
        self._into: dict[Any, Any] = {}

    def merge(self, to_be_merged: Iterable[Any], merge_result: Any) -> None:
        self._into.update(
            (window, merge_result) for window in to_be_merged if window != merge_result
        )

    def final(self, window: Any) -> Any:
        while window in self._into:
            window = self._into[window]
        return window
