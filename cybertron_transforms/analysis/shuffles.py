"""Follows records into a later shuffle, whose own plan says what is read of them after it."""

from cybertron_transforms.analysis.operations import is_data, item, iterate, unpack
from cybertron_transforms.analysis.terms import Ref
from cybertron_transforms.analysis.tracker import Tracker
from cybertron_transforms.analysis.values import UNKNOWN, Const, Tagged, Value, const
from cybertron_transforms.readers import Reading, Shuffle


def send(tracker: Tracker, shuffle: Shuffle, element: Value) -> None:
    value = element
    tag: Value = UNKNOWN
    if shuffle.has_keys:
        key, value = unpack(tracker, element, 2)
        tracker.escape(key)
    if shuffle.readings[0].args:
        tag, value = unpack(tracker, value, 2)
        tracker.escape(tag)
    for reading in shuffle.readings:
        if not isinstance(tag, Const) or reading.args == (tag.value,):
            _read(tracker, reading, value)


def _read(tracker: Tracker, reading: Reading, value: Value) -> Value:
    if reading.is_whole:
        return tracker.escape(value)
    for part in reading.parts:
        tracker.each_option(value, lambda one, part=part: _read_part(tracker, part, one))  # type: ignore[misc]
    return UNKNOWN


def _read_part(tracker: Tracker, part: Reading, value: Value) -> Value:
    is_field = isinstance(value, Ref) and value.term.is_field
    if isinstance(value, Tagged) or (is_data(value) and not is_field):
        return tracker.escape(value)
    if part.op == "item":
        return _read(tracker, part, item(tracker, value, const(part.args[0])))
    if part.op == "element":
        return _read(tracker, part, iterate(tracker, value))
    if is_field and isinstance(value, Ref):
        return _read(tracker, part, tracker.derive(value, part.op, *part.args))
    # The consumer has built this container, so its shape is real.
    return tracker.escape(value) if part.op in ("attr", "contains") else UNKNOWN
