"""The outlet into a shuffle."""

from statistics import fmean
from typing import Any

import numpy as np
from apache_beam.utils.timestamp import MIN_TIMESTAMP

from cybertron_transforms.codec import escaped, is_shrunk
from onyx_beam_runner.engine.columns.arrays.base import Mask, Numbers, Objects
from onyx_beam_runner.engine.columns.arrays.conversions import typed
from onyx_beam_runner.engine.columns.arrays.texts import as_bytes
from onyx_beam_runner.engine.columns.lowering.context import Context
from onyx_beam_runner.engine.columns.lowering.loops import parts_of
from onyx_beam_runner.engine.columns.lowering.operations import by_kind, kind_of
from onyx_beam_runner.engine.columns.runs import encoding
from onyx_beam_runner.engine.columns.runs.outlets import SendSlice
from onyx_beam_runner.engine.columns.runs.packing import TemplateWriter
from onyx_beam_runner.engine.columns.runs.projecting import projected
from onyx_beam_runner.engine.columns.runs.repeats import check_room
from onyx_beam_runner.engine.columns.runs.stamps import Stamps
from onyx_beam_runner.engine.columns.runs.steps import Elements
from onyx_beam_runner.engine.columns.values.base import NotLoweredError, Value, cases
from onyx_beam_runner.engine.columns.values.containers import array_of
from onyx_beam_runner.engine.columns.values.rows import Rows
from onyx_beam_runner.engine.edges.contexts import ContextCodec
from onyx_beam_runner.engine.edges.pair_classes import is_made_of_its_items, prefix_for_class
from onyx_beam_runner.engine.edges.sending import Sender
from onyx_beam_runner.engine.edges.wire import Windows
from onyx_beam_runner.model.encodings import Consumption
from onyx_runtime.data.frames import RECORD_OVERHEAD


def to_shuffle(context: Context, sender: Sender, given: Elements) -> SendSlice:
    (rows, value, stamps), wire, shrinker = given, sender.wire, sender.shrinker
    if shrinker and shrinker.has_markers:
        raise NotLoweredError("Cybertron has shrunk its records")
    contexts = _contexts(wire.contexts, rows, stamps) if wire.has_contexts else []
    prefix = _class_prefix(rows, value) if wire.consumption is Consumption.BY_KEY else b""
    if prefix:
        contexts = [prefix + one for one in contexts]
    check_room(context, rows, value)
    pieces: list[encoding.Piece] = []
    if wire.is_pair:
        key, value = parts_of(context, rows, value, 2)
        pieces.append(encoding.encoded(rows, key, wire.key_coder))
    if wire.windows is Windows.IN_KEY:
        windows = stamps.coded_windows(rows)
        suffixes = [wire.window_suffix(window) for (window,) in windows.values.to_list()]
        pieces.append(encoding.of_bytes(suffixes).take(windows.codes))
    shrinks = shrinker is not None and shrinker.saves_much and not prefix
    if shrinks:
        values, are_shrunk = _shrunk(context, sender, rows, value)
    else:
        values = _whole(context, sender, rows, value)
    own_sizes = np.fromiter(map(len, values), np.int64, len(values))
    sizes = own_sizes + RECORD_OVERHEAD + len(prefix)
    keys: list[bytes] = []
    if pieces:
        joined = encoding.joined(pieces, len(rows))
        keys, sizes = as_bytes(joined), sizes + joined.sizes
    ends = np.append(0, np.cumsum(sizes))
    context.charge(int(ends[-1]))

    def send(start: int, stop: int) -> None:
        writer = sender.writer
        if shrinker and shrinks:
            shrunk = own_sizes[start:stop][are_shrunk[start:stop]]
            shrinker.count_shrunk(len(shrunk), int(shrunk.sum()))
        while start < stop:  # The buffer is flushed after the same record as in the row loop.
            end = min(int(ends.searchsorted(ends[start] + writer.room, side="right")), stop)
            writer.keys += keys[start:end]
            writer.values += values[start:end]
            writer.contexts += contexts[start:end]
            writer.room -= int(ends[end] - ends[start])
            if writer.room < 0:
                writer.flush()
            start = end

    return send


def _class_prefix(rows: Rows, pair: Value) -> bytes:
    kind, *others = {kind_of(found, some) for some, found in by_kind(pair, rows)}
    if others or not is_made_of_its_items(kind):
        raise NotLoweredError("the pairs for a stateful DoFn are not tuples or lists of one class")
    return prefix_for_class(kind)


def _contexts(codec: ContextCodec, rows: Rows, stamps: Stamps) -> list[bytes]:
    if stamps.shared is not None:
        codec.remember(stamps.shared)
        return [codec.encoded] * len(rows)
    micros, windows = typed(array_of(stamps.micros, rows)), stamps.coded_windows(rows)
    if not isinstance(micros, Numbers) or micros.data.min() == MIN_TIMESTAMP.micros:
        raise NotLoweredError("only some of its records have a timestamp")
    places = encoding.of_bytes([codec.place_of(one) for one in windows.values.to_list()])
    pieces = [encoding.fixed_width(micros.data.astype("<i8")), places.take(windows.codes)]
    return as_bytes(encoding.joined(pieces, len(rows)))


def _shrunk(context: Context, sender: Sender, rows: Rows, value: Value) -> tuple[list[bytes], Mask]:
    """Also says which were shrunk. Parsed JSON is sure to encode, so it is never encoded whole."""
    codec = sender.wire.cybertron
    assert codec is not None and sender.shrinker is not None
    is_json = all(TemplateWriter(context, *case).has_json for case in cases(value, rows))
    if not is_json or not codec.can_shrink or sender.shrinker.gate.is_forced:
        raise NotLoweredError("Cybertron shrinks each record")
    if context.learned.get(key := ("projects", sender), True):
        if records := projected(codec, rows, value):
            context.learned[key] = sender.shrinker.is_small_enough(fmean(map(len, records[::16])))
            return records, np.ones(len(records), bool)
    records = codec.shrink_all(array_of(value, rows).to_list())
    return records, np.fromiter(map(is_shrunk, records), bool, len(records))


def _whole(context: Context, sender: Sender, rows: Rows, value: Value) -> list[bytes]:
    wire, parts = sender.wire, cases(value, rows)
    packed: list[Any] = [
        TemplateWriter(context, *case).packed(sender) for case in parts if wire.may_pack
    ]
    if not any(packed):
        parts, packed = [(rows, value)], [None]
    records = np.empty(len(rows), object)
    for (some, found), own in zip(parts, packed, strict=True):
        if own is None:
            own = as_bytes(encoding.encoded(some, found, wire.value_coder))
            if wire.cybertron and wire.cybertron.needs_escapes:
                own = list(map(escaped, own))
        if len(parts) == 1:
            return own  # type: ignore[no-any-return]
        records[rows.positions.take(some.numbers)] = Objects.of(own).data
    return records.tolist()
