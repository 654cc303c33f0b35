"""A record's timestamp, windows and pane, as bytes."""

import struct
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any

from apache_beam import coders
from apache_beam.transforms.window import GlobalWindow, GlobalWindows
from apache_beam.utils import windowed_value
from apache_beam.utils.timestamp import MAX_TIMESTAMP, MIN_TIMESTAMP
from apache_beam.utils.windowed_value import PaneInfo, PaneInfoTiming, WindowedValue

from onyx_beam_runner.engine.edges.pair_classes import MARK, prefix_of

_FIRST = MIN_TIMESTAMP.micros
_MOST_PLACES = 1024
_ONLY_TIMESTAMPS = {8}
_pack, _unpack = struct.Struct("<q").pack, struct.Struct("<q").unpack_from
_create = windowed_value.create
_PREFIXED = _unpack(MARK)[0]


def to_milliseconds(micros: int) -> int:
    """A timestamp as it comes out of Beam's coder, and so out of a GroupByKey."""
    rounded = micros - micros % 1000 if micros >= 0 else micros + -micros % 1000
    if rounded <= MIN_TIMESTAMP.micros:
        return int(MIN_TIMESTAMP.micros)
    return int(min(rounded, MAX_TIMESTAMP.micros))


INITIAL = GlobalWindows.windowed_value(None)
AFTER_GLOBAL_GROUPING = windowed_value.create(
    None,
    to_milliseconds(GlobalWindow().max_timestamp().micros),
    (GlobalWindow(),),
    PaneInfo(True, True, PaneInfoTiming.ON_TIME, 0, 0),
)


class ContextCodec:
    """Encodes contexts to the microsecond, so that no result depends on where stages are cut.

    A context is its timestamp, and then its *place*: its windows and pane. Both directions remember
    places, since neighbouring records tend to share one even if each has its own timestamp.
    """

    def __init__(self, window_coder: coders.Coder) -> None:
        self._impl = coders.WindowedValueCoder(coders.BytesCoder(), window_coder).get_impl()
        self.latest: WindowedValue = INITIAL
        self.encoded = b""
        self._window, self._pane, self._place = GlobalWindow(), INITIAL.pane_info, b""
        self._decoded = b"", INITIAL
        self._places = {b"": INITIAL}

    def remember(self, context: WindowedValue) -> None:
        """Sets `latest`, and `encoded` to match."""
        windows, pane, micros = context.windows, context.pane_info, context.timestamp_micros
        if len(windows) != 1 or windows[0] is not self._window or pane is not self._pane:
            self._remember_place(windows, pane)
        self.latest = context
        self.encoded = _pack(micros) + self._place if self._place or micros != _FIRST else b""

    def place_of(self, windows: tuple[Any, ...]) -> bytes:
        """What follows the timestamp, for a record without a pane."""
        self._remember_place(windows, INITIAL.pane_info)
        return self._place

    def decode(self, encoded: bytes) -> WindowedValue:
        if encoded == self._decoded[0]:
            return self._decoded[1]
        context = INITIAL
        if encoded:
            if (micros := _unpack(encoded)[0]) == _PREFIXED:
                return self.decode(encoded[len(prefix_of(encoded)) :])
            place = self._places.get(encoded[8:]) or self._decode_place(encoded[8:])
            context = _create(None, micros, place.windows, place.pane_info)
        self._decoded = encoded, context
        return context

    def decode_all(self, encoded: Sequence[bytes]) -> Iterator[WindowedValue]:
        """It is quickest for a list in which each has only a timestamp."""
        if type(encoded) is not list or set(map(len, encoded)) != _ONLY_TIMESTAMPS:
            return map(self.decode, encoded)
        micros = struct.unpack(f"<{len(encoded)}q", b"".join(encoded))
        return map(_create, repeat(None), micros, repeat(INITIAL.windows))

    def _remember_place(self, windows: Any, pane: PaneInfo) -> None:
        self._window, self._pane = windows[0] if len(windows) == 1 else None, pane
        is_plain = type(self._window) is GlobalWindow and pane == INITIAL.pane_info
        self._place = b"" if is_plain else self._impl.encode(_create(b"", 0, windows, pane))

    def _decode_place(self, encoded: bytes) -> WindowedValue:
        if len(self._places) > _MOST_PLACES:
            self._places = {b"": INITIAL}
        place = self._places[encoded] = self._impl.decode(encoded)
        return place
