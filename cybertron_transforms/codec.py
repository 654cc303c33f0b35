"""Turns values into bytes and back under a plan, in place of an edge's Beam coder.

A record that goes whole is exactly its Beam encoding, and a shrunk one starts with MAGIC. Each
record says which it is, so a sender may stop or start shrinking at any time. After MAGIC comes the
shadow's message, or the actions that are left of the consumer once its pure code has run.
"""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from types import CodeType
from typing import Any

import msgspec
import numpy as np
from apache_beam.coders import Coder

from cybertron_transforms.plan import Projection, Rewrite, ShrinkPlan
from cybertron_transforms.wire import (
    boxes,
    delivery,
    documents,
    encodable,
    inert,
    moved,
    ranges,
    rewrites,
)
from cybertron_transforms.wire.classes import Classes
from cybertron_transforms.wire.excerpts import Excerpter
from cybertron_transforms.wire.key_sets import KeySets, Legend
from cybertron_transforms.wire.marker import DROPPED, with_markers
from cybertron_transforms.wire.mixtures import decode_by_kind
from cybertron_transforms.wire.packing import Packer

MAGIC = b"\xf7"  # Starts no UTF-8 text, and none of the generic coder's encodings.
_ESCAPE = MAGIC + b"\xc1"  # Precedes a Beam encoding that starts with MAGIC. Unused by msgpack.
_MARKED, _PACKED, _MOVED = 1, 2, 3  # Kinds of record that start with MAGIC.
_ARRAY_OF = b"\xdd"  # In MessagePack. The number of items follows.

WHOLE = object()
Shrink = Callable[[Any, bytes], bytes]
_pack, _unpack = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode


def escaped(whole: bytes) -> bytes:
    """A record's Beam encoding, in the form that `Codec.decode` reads."""
    return _ESCAPE + whole if whole[:1] == MAGIC else whole


def is_shrunk(record: bytes) -> bool:
    return record[:1] == MAGIC and record[:2] != _ESCAPE


class Codec:
    """One edge's encoder and decoder. Only one thread at a time may encode.

    Before it decodes, its `legend` must learn the entries of every sender's.
    """

    def __init__(self, plan: ShrinkPlan, coder: Coder, code_bytes: int = 2) -> None:
        """`code_bytes` is the size of the code that stands for a dict's keys: see `Legend`."""
        self.legend = Legend(code_bytes)
        self.classes = Classes(plan.classes, delivery.row_classes(coder))
        self.encode_whole: Callable[[Any], bytes] = coder.get_impl().encode
        self.decode_whole: Callable[[bytes], Any] = coder.get_impl().decode
        self.needs_escapes = delivery.may_start_with_any_byte(coder)
        self.plan, self._coder, self._lets_markers_pass = plan, coder, False
        self._program = _load(plan, coder, self.classes, self.legend)
        self.classes.other_names = self.legend.key_sets()
        self.classes.fields_read = self.legend.key_sets()
        self._notices = self.legend.key_sets()  # Has an entry once any sender has moved a record.
        self._restore_moved = moved.restorer(plan.moves.tags if plan.moves else ())
        self._rewritten: dict[tuple[bytes, CodeType], CodeType] = {}
        self.decode = _decoder(self._program.get("restore"), self._restore_moved, self.decode_whole)

    @cached_property
    def can_shrink(self) -> bool:
        """Whether it has a shadow to run."""
        return self.plan.shadow is not None and delivery.custom_coder_in(self._coder) is None

    @cached_property
    def shrink(self) -> Shrink:
        """Takes a value and its Beam encoding, and returns the bytes to send.

        These are the shrunk record if that is shorter, or else the encoding, escaped if need be.
        """
        if not self.can_shrink:
            return lambda value, whole: escaped(whole)
        is_unchanged = delivery.arrives_unchanged(self._coder)
        return _shrinker(self._program["shadow"], is_unchanged, self.decode_whole)

    @cached_property
    def ways(self) -> list[Shrink]:
        """`shrink`, and then, if the plan moves code, a function like it that runs that code."""
        moves = self.plan.moves
        if moves is None or delivery.custom_coder_in(self._coder):
            return [self.shrink]
        program = inert.namespace(self.classes)
        exec(_compiled(moves.source), program)
        move = moved.mover(program, moves.actions, moves.tags)
        is_unchanged = delivery.arrives_unchanged(self._coder)
        return [self.shrink, _moving(move, self.shrink, is_unchanged, self.decode_whole)]

    @property
    def rewrites(self) -> tuple[Rewrite, ...]:
        """Empty unless the legend tells of a moved record, since they slow all others a little."""
        return self.plan.moves.rewrites if self.plan.moves and self._notices.blanks else ()

    def announce_moving(self) -> bool:
        """Call it before sending what the second way gave. False if the legend has no room."""
        return isinstance(self._notices["moved",], int)

    def encodability_check(self, has_markers: bool) -> delivery.Check | None:
        """A test for values that Beam's coder is sure to accept, if that is faster than asking."""
        return encodable.check_for(self._coder, has_markers)

    def let_markers_pass(self) -> None:
        """From now on, values may hold an earlier shuffle's markers, which are then sent on."""
        self._lets_markers_pass = True
        self.encode_whole = self.adapted(self._coder.get_impl().encode)

    def adapted(self, encode: Callable[[Any], bytes]) -> Callable[[Any], bytes]:
        """Another encoder of this edge's values, made to let markers pass if the codec does."""
        return with_markers(encode) if self._lets_markers_pass else encode

    def rewritten(self, rewrite: Rewrite, original: CodeType) -> CodeType:
        """The code that a consumer's function must have while it may be given moved records."""
        assert self.plan.moves is not None
        if (key := (rewrite.syntax, original)) not in self._rewritten:
            replay = moved.Replay(self.plan.moves.actions)
            self._rewritten[key] = rewrites.compiled(rewrite.syntax, original, replay)
        return self._rewritten[key]

    def is_rewritten(self, code: CodeType) -> bool:
        return any(code is one for one in self._rewritten.values())

    def encode(self, value: Any) -> bytes:
        # Beam's coder runs first so that a value which it rejects fails as it always would.
        return self.shrink(value, self.encode_whole(value))

    def shrink_all(self, values: Sequence[Any]) -> list[bytes]:
        """Like `encode` for each, but faster, for values that the coder is sure to accept."""
        is_unchanged = delivery.arrives_unchanged(self._coder)
        if self.can_shrink and (is_unchanged is None or all(map(is_unchanged, values))):
            shadow = self._program["shadow"]
            with suppress(Exception):  # Then some record has to go whole.
                return [
                    self.encode(value)
                    if (message := shadow(value)) is WHOLE or message is DROPPED
                    else MAGIC + _pack(message)
                    for value in values
                ]
        return list(map(self.encode, values))

    def for_projection(self, projection: Projection) -> tuple[bytes, KeySets]:
        """What goes before each packed message, and the table of codes for a dict's keys."""
        side = b"" if projection.tag is None else _pack([projection.side, None])[:-1]
        return MAGIC + side, self._program[projection.key_sets]

    def is_delivered_unchanged(self, projection: Projection, record: dict[str, Any]) -> bool:
        """Whether the coder would deliver this dict, and any other of parsed JSON, as it is."""
        samples = [record, {"a": None, "b": [{}], "c": 1, "d": ""}]  # No typed map takes the last.
        values = samples if projection.tag is None else [(projection.tag, one) for one in samples]
        is_unchanged = delivery.arrives_unchanged(self._coder)
        return self.can_shrink and (is_unchanged is None or all(map(is_unchanged, values)))

    def decode_all(self, records: Sequence[bytes]) -> list[Any]:
        """Decodes a batch. This is faster than `decode` for each."""
        starts = np.array(records, "S2").view(np.uint8).reshape(-1, 2)
        is_marked = starts[:, 0] == MAGIC[0]
        # A zero may stand for no second byte, which NumPy does not tell apart.
        is_packed = is_marked & (starts[:, 1] != _ESCAPE[1]) & (starts[:, 1] != 0)
        is_moved = is_packed & (starts[:, 1] < moved.TOP_BIT)
        kinds = is_marked.view(np.uint8) + is_packed + is_moved
        return decode_by_kind(records, kinds, self._decode_alike)

    def _decode_alike(self, kind: int, records: Sequence[bytes]) -> list[Any]:
        if kind == _PACKED:  # As one array, in which MAGIC is a number.
            items = _unpack(b"".join([_ARRAY_OF, (2 * len(records)).to_bytes(4), *records]))
            return list(map(self._program["restore"], items[1::2]))
        if kind == _MOVED:
            return [self._restore_moved(record[1:]) for record in records]
        decode = self.decode if kind == _MARKED else self.decode_whole
        # A comprehension, since `map` would take a coder's StopIteration for the end of the data.
        return [decode(record) for record in records]


def _shrinker(
    shadow: Callable[[Any], Any],
    is_unchanged: delivery.Check | None,
    decode_whole: Callable[[bytes], Any],
) -> Shrink:
    def shrink(value: Any, whole: bytes) -> bytes:
        try:
            if is_unchanged is not None and not is_unchanged(value):
                value = decode_whole(whole)
            message = shadow(value)
            if message is not WHOLE:
                shrunk: bytes = MAGIC if message is DROPPED else MAGIC + _pack(message)
                if len(shrunk) < len(whole):
                    return shrunk
        except Exception:
            pass  # Sends it whole: the consumer may raise too, quoting any part of the record.
        return _ESCAPE + whole if whole[:1] == MAGIC else whole

    return shrink


def _moving(
    move: Callable[[Any], bytes],
    otherwise: Shrink,
    is_unchanged: delivery.Check | None,
    decode_whole: Callable[[bytes], Any],
) -> Shrink:
    def shrink(value: Any, whole: bytes) -> bytes:
        try:
            is_coerced = is_unchanged is not None and not is_unchanged(value)
            actions = MAGIC + move(decode_whole(whole) if is_coerced else value)
            if len(actions) < len(whole):
                return actions
        except Exception:
            pass  # The consumer runs its own code on this record, and so meets any error itself.
        return otherwise(value, whole)

    return shrink


def _decoder(
    restore: Any, restore_moved: Callable[[bytes], Any], decode_whole: Callable[[bytes], Any]
) -> Callable[[bytes], Any]:
    def decode(data: bytes) -> Any:
        if data[:1] != MAGIC:
            return decode_whole(data)
        if len(data) == 1:
            return DROPPED
        if data[1] == 0xC1:
            return decode_whole(data[2:])
        if data[1] < moved.TOP_BIT:
            return restore_moved(data[1:])
        return restore(_unpack(data[1:]))

    return decode


def _tagged_message(side: int, message: Any) -> Any:
    if message is WHOLE:
        return WHOLE
    return [side] if message is DROPPED else [side, message]


@lru_cache(maxsize=128)
def _compiled(source: str) -> CodeType:
    return compile(source, "<cybertron shadow>", "exec")


def _load(plan: ShrinkPlan, coder: Coder, classes: Classes, legend: Legend) -> dict[str, Any]:
    """Runs the plan's generated source, and returns its globals, with `shadow` and `restore`."""
    if plan.shadow is None:
        return {}
    boxer = boxes.Boxer(delivery.row_classes(coder), delivery.has_text_coder(coder))
    program = {
        "WHOLE": WHOLE,
        "DROPPED": DROPPED,
        "ABSENT": boxes.ABSENT,
        "UNREAD": documents.UNREAD,
        "SCALARS": boxes.SCALARS,
        "SEARCHABLE": boxes.SCALARS | {dict},
        "BUILT_IN": boxes.SCALARS | {dict, list, tuple},
        "box": boxer.box,
        "box_others": boxer.box_others,
        "check_plain": boxer.check_plain,
        "unbox_others": boxes.unbox_others,
        "parse": documents.parse,
        "unparse": documents.unparse,
        "Excerpter": Excerpter,
        "as_sequence": classes.as_sequence,
        "unbox": boxes.unbox,
        "tagged_message": _tagged_message,
        "sequence_shapes": classes.sequence_shapes,
        "build_sequence": classes.build_sequence,
        "object_shapes": classes.object_shapes,
        "object_builders": classes.object_builders,
        "key_sets": legend.key_sets,
        "Packer": Packer,
        **dict(inspect.getmembers(ranges, inspect.isfunction)),
    }
    exec(_compiled(plan.shadow), program)
    return program
