"""Follows records into a later shuffle, whose own plan says what is read of them after it."""

from cybertron_transforms.analysis.operations import item, iterate, unpack
from cybertron_transforms.analysis.terms import Ref
from cybertron_transforms.analysis.tracker import Tracker
from cybertron_transforms.analysis.values import (
    UNKNOWN,
    Const,
    Copy,
    Seq,
    Table,
    Tuple,
    Value,
    const,
)
from cybertron_transforms.readers import LaterUse, Shuffle

_KINDS: dict[type, str] = {Table: "dict", Copy: "dict", Tuple: "sequence", Seq: "sequence"}


def send(tracker: Tracker, shuffle: Shuffle, element: Value) -> None:
    value = element
    tag: Value = UNKNOWN
    if shuffle.has_keys:
        key, value = unpack(tracker, element, 2)
        tracker.escape(key)
    if shuffle.uses[0].args:
        tag, value = unpack(tracker, value, 2)
        tracker.escape(tag)
    for use in shuffle.uses:
        if not isinstance(tag, Const) or use.args == (tag.value,):
            _read(tracker, use, value)


def _read(tracker: Tracker, use: LaterUse, value: Value) -> Value:
    def read_parts(one: Value) -> Value:
        is_field = isinstance(one, Ref) and one.term.is_field
        if not is_field and _KINDS.get(type(one)) != use.kind:
            return tracker.escape(one)
        for part in use.parts:
            _read(tracker, part, _result(tracker, part, one))
        return UNKNOWN

    if use.is_whole:
        return tracker.escape(value)
    return tracker.each_option(value, read_parts) if use.kind else UNKNOWN


def _result(tracker: Tracker, part: LaterUse, container: Value) -> Value:
    if part.op == "item":
        return item(tracker, container, const(part.args[0]))
    if part.op == "element":
        return iterate(tracker, container)
    if isinstance(container, Ref):
        return tracker.derive(container, part.op, *part.args)
    return UNKNOWN  # The consumer has built this container, so its shape is real.
