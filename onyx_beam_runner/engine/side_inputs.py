"""Side-input views: read on first use, and kept for as long as their step is."""

from collections.abc import Sequence
from typing import Any

from apache_beam.pvalue import SideInputData

from onyx_beam_runner.compat.dofns import is_global_mapping
from onyx_beam_runner.engine.edges.wire import Wire
from onyx_beam_runner.engine.receiving import each_group, grouped
from onyx_beam_runner.model.encodings import Consumption
from onyx_runtime.data.grouping import Grouper
from onyx_runtime.executor.engine import Task

_Table = dict[bytes, Sequence[Any]]


class SideInput:
    """The views of one side input, indexed by the main element's window."""

    _task: Task

    def __init__(
        self, data: SideInputData, wire: Wire, positions: Sequence[int], is_cached: bool
    ) -> None:
        self._is_cached = is_cached
        self._data, self._wire, self._positions = data, wire, positions
        self._table: _Table | None = None
        self._views: dict[Any, Any] = {}

    def start(self, task: Task) -> None:
        self._task = task
        if not self._is_cached:
            self._table, self._views = None, {}

    def is_globally_windowed(self) -> bool:
        """If true, Beam keeps the view for good. So it is false for one that is not cached."""
        return self._is_cached and is_global_mapping(self._data.window_mapping_fn)

    def __getitem__(self, main_window: object) -> Any:
        window = self._data.window_mapping_fn(main_window)
        if window not in self._views:
            table, suffix = self._load(), self._wire.window_suffix(window)
            if self._wire.consumption is Consumption.MULTIMAP_VIEW:
                self._views[window] = self._data.view_fn(_MultiMap(table, self._wire, suffix))
            else:
                self._views[window] = self._data.view_fn(table.get(suffix, []))
        return self._views[window]

    def _load(self) -> _Table:
        if self._table is None:
            task = self._task
            frames = (records for position in self._positions for records in task.read(position))
            groups = grouped(frames, Grouper(task.memory // 2, task.scratch)).groups(retained=True)
            self._table = {key: values for key, values, _ in each_group(groups, self._wire)}
        return self._table


class _MultiMap:
    def __init__(self, table: _Table, wire: Wire, suffix: bytes) -> None:
        self._table, self._encode, self._suffix = table, wire.keys.encode, suffix

    def __getitem__(self, key: object) -> Sequence[Any]:
        return self._table.get(self._encode(key) + self._suffix, [])

    # Or Python would iterate, and answer `in`, by asking for 0, 1, 2 and so on for ever.
    __iter__ = None
