"""A record's timestamp, windows and pane, as bytes."""

from apache_beam import coders
from apache_beam.transforms.window import GlobalWindow, GlobalWindows
from apache_beam.utils import windowed_value
from apache_beam.utils.timestamp import MAX_TIMESTAMP, MIN_TIMESTAMP
from apache_beam.utils.windowed_value import PaneInfo, PaneInfoTiming, WindowedValue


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

    Each direction remembers its latest context, since neighbouring records tend to share one.
    """

    def __init__(self, window_coder: coders.Coder) -> None:
        self._impl = coders.WindowedValueCoder(coders.VarIntCoder(), window_coder).get_impl()
        self.latest: WindowedValue = INITIAL
        self.encoded = b""
        self._decoded = b"", INITIAL

    def remember(self, context: WindowedValue) -> None:
        """Sets `latest`, and `encoded` to match."""
        if not _is_alike(context, self.latest):
            exact = context.with_value(context.timestamp_micros)
            self.encoded = b"" if _is_alike(context, INITIAL) else self._impl.encode(exact)
        self.latest = context

    def decode(self, encoded: bytes) -> WindowedValue:
        if encoded != self._decoded[0]:
            context = INITIAL
            if encoded:
                found = self._impl.decode(encoded)
                context = windowed_value.create(None, found.value, found.windows, found.pane_info)
            self._decoded = encoded, context
        return self._decoded[1]


def _is_alike(a: WindowedValue, b: WindowedValue) -> bool:
    return bool(
        a.timestamp_micros == b.timestamp_micros
        and a.pane_info == b.pane_info
        and a.windows == b.windows
    )
