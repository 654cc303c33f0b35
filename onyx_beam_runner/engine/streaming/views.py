"""A side input that is itself a stream. Every lane of its reader keeps all of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from apache_beam.pvalue import SideInputData
from apache_beam.transforms.trigger import AccumulationMode
from apache_beam.transforms.window import GlobalWindows

from onyx_beam_runner.compat.intervals import last_microsecond
from onyx_beam_runner.engine.edges.wire import Wire, has_default_trigger
from onyx_beam_runner.engine.streaming.inlet import encoded_groups
from onyx_beam_runner.engine.streaming.stored_values import StoredValues, weight_of
from onyx_beam_runner.engine.streaming.tables import Chunks, Form, KeyTable
from onyx_beam_runner.model.encodings import Consumption
from onyx_runtime.data.state_store import Wakes
from onyx_runtime.executor.engine import Task
from onyx_runtime.protocol.streams import EARLIEST, LATEST, Advance

_MOST_VIEWS = 16


@dataclass
class _Group:
    values: StoredValues
    expiry: int


class StreamedView(Form[_Group]):
    """It stands in for a `SideInput`.

    A window's view is ready when the watermark has passed it, and shows every pane. The global
    window never ends, so with a trigger it is ready from the first pane, and shows the latest.
    """

    _table: KeyTable[_Group]
    _lateness: int
    count_reads: Any  # Its step sets these two, as for any side input.
    view_kind: bytes

    def __init__(self, data: SideInputData, wire: Wire, positions: Sequence[int]) -> None:
        self._data, self._wire, self.positions = data, wire, positions
        windowing = wire.windowing
        self._is_global = windowing.windowfn == GlobalWindows()
        self._has_panes = not has_default_trigger(windowing)
        self._shows_latest = self._is_global and self._has_panes
        self._discards = windowing.accumulation_mode == AccumulationMode.DISCARDING
        self._is_map = wire.consumption is Consumption.MULTIMAP_VIEW
        pair = None, None
        trial = None if self._is_map else data.view_fn([pair])
        self._is_singleton, self._is_dict = trial is pair, type(trial) is dict
        self._views: dict[Any, Any] = {}
        self.watermark = EARLIEST

    def attach(self, table: KeyTable[_Group], lateness: int) -> None:
        """`lateness` is that of the main input, whose windows may read a view for so long."""
        self._table, self._lateness = table, lateness

    def start(self, task: Task) -> None:
        pass

    def is_globally_windowed(self) -> bool:
        """False, or Beam would keep the first view for good."""
        return False

    def __getitem__(self, main_window: object) -> Any:
        window = self._data.window_mapping_fn(main_window)
        if window not in self._views:
            if len(self._views) >= _MOST_VIEWS:
                del self._views[next(iter(self._views))]
            suffix = self._wire.window_suffix(window)
            values = _Lookups(self, suffix) if self._is_map else self.values(suffix)
            self._views[window] = self._data.view_fn(values)
        return self._views[window]

    def values(self, suffix: bytes, *key: object) -> list[Any]:
        encoded = b"".join(map(self._wire.keys.encode, key)) + suffix
        values = list(self._table.get(encoded).values)
        self._table.release()
        return self._wire.decode_all(values)

    def take_in(self, task: Task, order: Advance) -> None:
        self.watermark = min(order.sides[position] for position in self.positions)
        if not (filled := [position for position in self.positions if position in order.filled]):
            return
        if self._is_map and self._shows_latest and self._discards:
            self.expire(LATEST)  # Also the keys that the new pane lacks.
        frames = (records for position in filled for records in task.read(position))
        previous = None  # A large group comes in several pieces, one after the other.
        for key, values, _ in encoded_groups(task, frames):
            self._add(self._table.get(key), values, is_new_pane=key != previous)
            self._table.changed(key, weight_of(values))
            previous = key
        self._views.clear()

    def awaited(self, main_window: object) -> int | None:
        """The watermark that a window's view waits for, or None if it is ready."""
        if self.watermark == LATEST or (self._shows_latest and self._has_any()):
            return None
        end = last_microsecond(self._data.window_mapping_fn(main_window)) + 1
        return None if self.watermark >= end else EARLIEST if self._shows_latest else end

    def has_expired(self, main_window: object, main_watermark: int) -> bool:
        return self._expiry(self._data.window_mapping_fn(main_window)) <= main_watermark

    def expire(self, main_watermark: int) -> int | None:
        """Frees the windows that no element can read any more. Returns the next expiry."""
        for key in self._table.due("watermark", main_watermark):
            self._table.get(key).values.clear()
            self._table.changed(key)
            self._views.clear()
        return self._table.earliest().watermark

    def load(self, key: bytes, saved: Any, chunks: Chunks) -> _Group:
        window = self._wire.window_coder.decode(self._wire.split(key)[1])
        return _Group(StoredValues(chunks, saved), self._expiry(window))

    def dump(self, entry: _Group, chunks: Chunks) -> Any:
        return entry.values.dump()

    def wakes(self, entry: _Group) -> Wakes | None:
        return Wakes(entry.expiry) if entry.values else None

    def _has_any(self) -> bool:
        return bool(self._views) or self._table.earliest().watermark is not None

    def _expiry(self, window: Any) -> int:
        if self._is_global:
            return LATEST
        return min(last_microsecond(window) + 1 + self._lateness, LATEST)

    def _add(self, group: _Group, values: list[bytes], is_new_pane: bool) -> None:
        kept, has_later_panes = (
            group.values,
            self._has_panes or self._wire.windowing.allowed_lateness > 0,
        )
        if self._is_singleton and has_later_panes:
            kept.clear()
            values = values[-1:]
        elif self._shows_latest and self._discards and is_new_pane:
            kept.clear()
        elif self._shows_latest and self._is_dict:
            earlier = [*kept, *values]
            keys = (pair[0] for pair in self._wire.decode_all(earlier))
            values = list(dict(zip(keys, earlier, strict=True)).values())
            kept.clear()
        kept.latest += values


class _Lookups:
    def __init__(self, view: StreamedView, suffix: bytes) -> None:
        self._view, self._suffix = view, suffix

    def __getitem__(self, key: object) -> list[Any]:
        return self._view.values(self._suffix, key)

    def __iter__(self) -> Iterator[Any]:
        raise TypeError("A multimap side input can only be looked up by key.")
