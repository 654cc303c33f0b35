"""A stateful DoFn in a stream: its keys' state, their timers, and the expiry of their windows."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils import windowed_value

from onyx_beam_runner.compat.intervals import last_microsecond
from onyx_beam_runner.engine.edges.pair_classes import pairs_of
from onyx_beam_runner.engine.keyed.user_state import OneKey
from onyx_beam_runner.engine.streaming.cells import Cells, GrowthMeter, is_clear
from onyx_beam_runner.engine.streaming.inlet import (
    OWN,
    Inlet,
    LanePlace,
    as_watermark,
    encoded_groups,
    least,
)
from onyx_beam_runner.engine.streaming.tables import Chunks, Form, KeyTable
from onyx_runtime.data.frames import Records
from onyx_runtime.data.state_store import Wakes
from onyx_runtime.executor.engine import Task
from onyx_runtime.protocol.streams import LATEST, Advance

_MOST_FIRINGS = 10_000  # For one key in one epoch, so that a chain of timers cannot hang the job.


class StatefulInlet(Inlet, Form[OneKey]):
    _table: KeyTable[OneKey]

    def __init__(self, place: LanePlace) -> None:
        super().__init__(place)
        self._state = self.step.user_state
        self._meter = self._state.memory = GrowthMeter(tuple)
        self._cells = Cells(self.step.dofn.fn, self._state, self.wire)
        self._lateness = int(self.wire.windowing.allowed_lateness.micros)
        self._is_global = self.wire.windowing.windowfn == GlobalWindows()
        self._table = place.table(OWN, self)

    def feed(self, task: Task, order: Advance, frames: Iterator[Records]) -> None:
        wire, port = self.wire, self.port
        self._cells.were_read.clear()  # What `finish_bundle` read belongs to no key.
        for encoded_key, values, contexts in encoded_groups(task, frames):
            self.step.enter_key(self._table.get(encoded_key))
            key, send = wire.keys.decode(encoded_key), port.send
            port.count += len(values)
            pairs = pairs_of(key, wire.decode_all(values), contexts)
            given = zip(pairs, wire.contexts.decode_all(contexts), strict=True)
            for pair, context in given if self._is_global else self._on_time(given, order.before):
                send(pair, context)
            self._leave(encoded_key)
        for field, until in (("watermark", order.watermark), ("clock", order.clock)):
            for encoded_key in self._table.due(field, until):
                self._fire(self._table.get(encoded_key), order)
                self._leave(encoded_key)

    def load(self, key: bytes, saved: Any, chunks: Chunks) -> OneKey:
        return self._cells.load(key, saved, chunks)

    def dump(self, entry: OneKey, chunks: Chunks) -> Any:
        return self._cells.dump(entry, chunks)

    def wakes(self, entry: OneKey) -> Wakes | None:
        for name in [name for name, cell in entry.states.items() if is_clear(cell)]:
            del entry.states[name]
        if not (windows := _windows_of(entry)):
            return None
        watermark, clock, hold = min(map(self._expiry, windows)), None, None
        for due in entry.timers.pending.values():
            # What a timer emits has its time and its window. It must not be late further down.
            micros = as_watermark(due.micros)
            hold = least(hold, last_microsecond(due.window), micros)
            if due.spec.time_domain == TimeDomain.WATERMARK:
                watermark = min(watermark, micros)
            else:
                clock = least(clock, micros)
        return Wakes(watermark, clock, hold)

    def _expiry(self, window: Any) -> int:
        if self._is_global:
            return LATEST
        return min(last_microsecond(window) + 1 + self._lateness, LATEST)

    def _on_time(self, given: Iterator[tuple[Any, Any]], watermark: int) -> Iterator[Any]:
        for pair, context in given:
            windows = [window for window in context.windows if self._expiry(window) > watermark]
            if dropped := len(context.windows) - len(windows):
                self.late += dropped
                micros, pane = context.timestamp_micros, context.pane_info
                context = windowed_value.create(None, micros, tuple(windows), pane)
            if windows:
                yield pair, context

    def _leave(self, encoded_key: bytes) -> None:
        if self._cells.were_read:
            self._cells.store_changes()
        added, self._meter.added_bytes = self._meter.added_bytes, 0
        self._table.changed(encoded_key, added)

    def _fire(self, key: OneKey, order: Advance) -> None:
        step, timers = self.step, key.timers
        expired = [window for window in _windows_of(key) if self._expiry(window) <= order.watermark]
        for window in sorted(expired, key=last_microsecond):
            step.enter_key(key.take_window(window))
            if order.watermark == LATEST and not order.drains:
                step.end_key()  # The input has ended, as in a batch job.
            else:
                step.expire_key()
        step.enter_key(key)
        timers.start_firing()
        alarms = [due for due in timers.new_alarms() if due.micros <= order.clock]
        for alarm in (None, *alarms):
            if alarm:
                step.fire(alarm)
            for due in islice(timers.events(until=order.watermark), _MOST_FIRINGS):
                step.fire(due)
        timers.stop_firing()


def _windows_of(key: OneKey) -> set[Any]:
    return {name[1] for name in (*key.states, *key.timers.pending)}
