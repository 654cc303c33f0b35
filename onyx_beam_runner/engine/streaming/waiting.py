"""Holding elements back until the side inputs that they read are ready."""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from apache_beam.utils import windowed_value
from xxhash import xxh3_64_intdigest

from onyx_beam_runner.compat.intervals import last_microsecond
from onyx_beam_runner.engine.edges.pair_classes import MARK, prefix_of
from onyx_beam_runner.engine.streaming.inlet import WAITING, LanePlace, as_watermark
from onyx_beam_runner.engine.streaming.stored_values import StoredValues
from onyx_beam_runner.engine.streaming.tables import Chunks, Form
from onyx_beam_runner.engine.streaming.views import StreamedView
from onyx_runtime.data.frames import NOTHING, RECORD_OVERHEAD, Records, to_list
from onyx_runtime.data.state_store import Wakes
from onyx_runtime.protocol.streams import LATEST

# A context's size takes two bytes, or four after this. No record of the first kind starts so: its
# context would have 64 KB, and a prefix of 4 GB.
_LONG = b"\xff\xff" + MARK + b"\xff" * 4


@dataclass
class _Queue:
    """The records of one key and window."""

    window: Any
    records: StoredValues  # Each is its context's size, its context and its value.
    hold: int


class WaitingRoom(Form[_Queue]):
    def __init__(self, place: LanePlace, views: Sequence[StreamedView]) -> None:
        assert place.wire is not None
        self._wire, self._views = place.wire, views
        self._table = place.table(WAITING, self)
        self._no_key = secrets.token_bytes(
            8
        )  # Lanes' queues must differ, if they should ever meet.
        self.late = 0

    @property
    def hold(self) -> int:
        """The earliest timestamp that waits."""
        return LATEST if (hold := self._table.earliest().hold) is None else hold

    def route(self, key: bytes) -> int:
        return xxh3_64_intdigest(self._wire.split(key)[0])

    def admit(self, frames: Iterator[Records], main_watermark: int) -> Iterator[Records]:
        """Yields the records that may go on: first those that have waited, then the new ones."""
        awaited = cache(self._awaited)
        for key in self._table.due("watermark", max(view.watermark for view in self._views)):
            queue = self._table.get(key)
            if awaited(queue.window) is None:
                for chunk in queue.records.in_chunks():
                    yield self._unpacked(self._wire.split(key)[0], to_list(chunk.load().values))
                queue.records.clear()
            self._table.changed(key)

        @cache
        def is_gone(window: Any) -> bool:
            return any(view.has_expired(window, main_watermark) for view in self._views)

        for records in frames:
            windows = (
                self._wire.contexts.decode(one).windows for one in set(to_list(records.contexts))
            )
            if all(awaited(w) is None and not is_gone(w) for some in windows for w in some):
                yield records
            elif ready := list(self._sorted_out(records.with_every_context(), awaited, is_gone)):
                rows, contexts = zip(*ready, strict=True)
                taken = records._replace(contexts=NOTHING).take(np.array(rows, np.int64))
                yield taken._replace(contexts=pa.array(contexts, pa.binary()))

    def load(self, key: bytes, saved: Any, chunks: Chunks) -> _Queue:
        window = self._wire.window_coder.decode(self._wire.split(key)[1])
        records, hold = saved or (None, LATEST)
        return _Queue(window, StoredValues(chunks, records), hold)

    def dump(self, entry: _Queue, chunks: Chunks) -> Any:
        return entry.records.dump(), entry.hold

    def wakes(self, entry: _Queue) -> Wakes | None:
        return Wakes(self._awaited(entry.window), hold=entry.hold) if entry.records else None

    def _awaited(self, window: Any) -> int | None:
        times = (view.awaited(window) for view in self._views)
        return min((time for time in times if time is not None), default=None)

    def _sorted_out(
        self, records: Records, awaited: Any, is_gone: Any
    ) -> Iterator[tuple[int, bytes]]:
        """Yields the row and context of each record that is ready, once for each of its windows."""
        codec, values = self._wire.contexts, to_list(records.values)
        keys = to_list(records.keys) if self._wire.is_pair else [self._no_key] * len(values)
        for row, encoded in enumerate(to_list(records.contexts)):
            whole, prefix = codec.decode(encoded), prefix_of(encoded)
            for window in whole.windows:
                micros = whole.timestamp_micros
                codec.remember(windowed_value.create(None, micros, (window,), whole.pane_info))
                context = prefix + codec.encoded
                if is_gone(window):
                    self.late += 1
                elif awaited(window) is None:
                    yield row, context
                else:
                    queue = self._table.get(key := keys[row] + self._wire.window_suffix(window))
                    record = _packed(context, values[row])
                    queue.records.latest.append(record)
                    # A timer's output may be stamped past its window, which must not expire.
                    held = min(as_watermark(micros), last_microsecond(window), LATEST - 1)
                    queue.hold = min(queue.hold, held)
                    self._table.changed(key, len(record) + RECORD_OVERHEAD)

    def _unpacked(self, key: bytes, records: list[bytes]) -> Records:
        parts = list(map(_context_and_value, records))
        contexts, values = [context for context, _ in parts], [value for _, value in parts]
        keys = [key] * len(records) * self._wire.is_pair
        return Records(*(pa.array(column, pa.binary()) for column in (keys, values, contexts)))


def _packed(context: bytes, value: bytes) -> bytes:
    size = len(context)
    return (size.to_bytes(2) if size < 1 << 16 else _LONG + size.to_bytes(4)) + context + value


def _context_and_value(record: bytes) -> tuple[bytes, bytes]:
    head, start = (len(_LONG), len(_LONG) + 4) if record.startswith(_LONG) else (0, 2)
    end = start + int.from_bytes(record[head:start])
    return record[start:end], record[end:]
