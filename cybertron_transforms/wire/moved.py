"""A record whose pure code has run in the sender, and the actions that are sent in its place.

The message is an array: each action's number, and then its values. The number is left out where
there is only one kind of action. The array's first byte has its top bit cleared, which tells it
from a shadow's message. On a join, one more byte after it gives the side.
"""

from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any, NoReturn

import msgspec
from apache_beam.pvalue import TaggedOutput
from apache_beam.transforms.window import TimestampedValue
from apache_beam.utils.windowed_value import WindowedValue

from cybertron_transforms.wire.boxes import SCALARS
from cybertron_transforms.wire.inert import UnmovableError, has_nan
from cybertron_transforms.wire.marker import Dropped

MAX_ITEMS = 1024
TOP_BIT = 0x80

_FLIPPED = [bytes([byte ^ TOP_BIT]) for byte in range(256)]
_WRAPPERS = (TaggedOutput, TimestampedValue, WindowedValue)  # Beam opens an output of these.
_FEW_ITEMS = 16
_MOST_TEXT = 1 << 20  # A loop may note one long string many times.
_pack, _unpack = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode

Actions = Sequence[
    tuple[int, int]
]  # For each kind of action, its visit and how many values it has.


class Moved(Dropped):
    """Only a rewritten visit has a use for it. To all other code it is a marker."""

    __slots__ = ("_message",)
    _message: bytes

    def __init__(self, message: bytes) -> None:
        _set_message(self, message)

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        self._touch()  # It means nothing to the steps after another shuffle.


_set_message = vars(Moved)["_message"].__set__


def reduced(record: Moved) -> tuple[Any, ...]:
    """For a runner that has to pickle a group in order to spill it."""
    return Moved, (record._message,)  # noqa: SLF001


def mover(program: dict[str, Any], actions: Actions, tags: Sequence[str]) -> Callable[[Any], bytes]:
    """A function from a value to its message, which raises if there can be none.

    `program` has the globals of the moved code.
    """
    sides = [_side_mover(visits, program["view"], _stride(actions)) for visits in program["VISITS"]]
    if not tags:
        return sides[0]
    by_tag = {tag: (sides[side], bytes([side])) for side, tag in enumerate(tags[:TOP_BIT])}

    def move_tagged(tagged: Any) -> bytes:
        tag, record = tagged
        move, side = by_tag[tag]
        return move(record) + side

    return move_tagged


def restorer(tags: Sequence[str]) -> Callable[[bytes], Any]:
    """A function from a message to what the consumer is given for it."""
    return (lambda message: (tags[message[-1]], Moved(message[:-1]))) if tags else Moved


def _side_mover(visits: Sequence[Any], view: Any, stride: int) -> Callable[[Any], bytes]:
    def move(record: Any) -> bytes:
        if not visits or issubclass(type(record), _WRAPPERS):
            raise UnmovableError
        if type(record) is not str:
            record = view(record)
        items: list[Any] = []
        for visit, first_action in visits:
            visit(record, items, first_action)
        if stride:
            del items[::stride]
        kinds = set(map(type, items))
        if len(items) > _FEW_ITEMS or not kinds <= SCALARS:
            if _text_in(items) > _MOST_TEXT:
                raise UnmovableError
        elif float in kinds and has_nan(items):
            raise UnmovableError
        packed = _pack(items)
        return _FLIPPED[packed[0]] + packed[1:]

    return move


class Replay:
    """What a rewritten visit asks about its record."""

    def __init__(self, actions: Actions) -> None:
        self._actions, self._stride = actions, _stride(actions)

    @staticmethod
    def is_moved(record: object) -> bool:
        return type(record) is Moved

    def actions(self, record: Moved, visit: int) -> list[Sequence[Any]]:
        """Each has its number, and then its values."""
        message = record._message  # noqa: SLF001
        items = _unpack(_FLIPPED[message[0]] + message[1:])
        if not items:
            return items  # type: ignore[no-any-return]
        if list in map(type, items):
            items = _as_tuples(items)
        found: list[Sequence[Any]] = []
        if self._stride:
            if self._actions[0][0] == visit:
                found += zip(repeat(0), *[iter(items)] * (self._stride - 1), strict=False)
            return found
        start = 0
        while start < len(items):
            owner, count = self._actions[items[start]]
            if owner == visit:
                found.append(items[start : start + count + 1])
            start += count + 1
        return found


def _stride(actions: Actions) -> int:
    """The length of every action, if their numbers need not be sent."""
    return actions[0][1] + 1 if len(actions) == 1 and actions[0][1] else 0


def _text_in(items: Sequence[Any]) -> int:
    """Raises unless they are immutable, since only then is a copy as good as the original."""
    size = 0
    for item in items:
        if type(item) is str or type(item) is bytes:
            size += len(item)
        elif type(item) is tuple:
            size += len(item) + _text_in(item)
        elif type(item) not in SCALARS or item != item:
            raise UnmovableError
    return size


def _as_tuples(items: list[Any]) -> tuple[Any, ...]:
    return tuple(_as_tuples(item) if type(item) is list else item for item in items)
