"""The marker that a dropped field decodes to. Any use raises, since the analysis was wrong."""

import copyreg
import io
import pickle
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, ClassVar, NoReturn, Self


class DroppedFieldError(BaseException):
    """A marker was used. It is no Exception, so that ordinary handlers let it through."""


class Alarm:
    """Tells whether code has seen what it was not sent since this was made, on any thread."""

    # Other runners encode a record between steps, if only to estimate its size.
    lets_coders_pass = False
    is_forwarding = False  # A record is being encoded for a later shuffle, markers and all.
    _latest: ClassVar[list[str]] = []

    def __init__(self) -> None:
        self._earlier = Alarm._latest

    @classmethod
    def sound(cls, reason: str) -> None:
        cls._latest = [reason]  # A new list each time, so that the same reason counts again.

    def reason(self) -> str | None:
        """What happened, even if the error was caught. Ask before committing."""
        return None if Alarm._latest is self._earlier else Alarm._latest[0]


class Dropped:
    def _touch(self, *args: object, **kwargs: object) -> NoReturn:
        reason = f"{_caller().f_code.co_qualname} used a field that was dropped"
        Alarm.sound(reason)
        raise DroppedFieldError(reason)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # Pickling, copying and other tools probe for such hooks.
            raise AttributeError(name)
        self._touch()

    def __reduce_ex__(self, protocol: object) -> str:
        if not Alarm.is_forwarding and not _is_called_by_beam():
            self._touch()
        return "DROPPED"

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


def _caller() -> FrameType:
    frame = sys._getframe()  # noqa: SLF001 - It is documented.
    while frame.f_globals is globals() and frame.f_back:
        frame = frame.f_back
    return frame


def _is_called_by_beam() -> bool:
    module: str = _caller().f_globals.get("__name__", "")
    return Alarm.lets_coders_pass and module.startswith("apache_beam.")


_ARITHMETIC = "add sub mul truediv floordiv mod divmod pow and or xor lshift rshift matmul"
_PROTOCOLS = (
    "repr str bytes format hash bool eq ne lt le gt ge len iter next reversed contains getitem "
    "setitem delitem setattr delattr call int float complex index neg pos abs invert round enter "
    "exit sizeof dir fspath trunc floor ceil"
)
for _name in (*_PROTOCOLS.split(), *(r + op for op in _ARITHMETIC.split() for r in ("", "r"))):
    setattr(Dropped, f"__{_name}__", Dropped._touch)

DROPPED = Dropped()
# Pickle then writes this number, and not the marker's long name.
copyreg.add_extension(__name__, "DROPPED", int.from_bytes(b"Cybr"))


def with_markers(encode: Callable[[Any], bytes]) -> Callable[[Any], bytes]:
    """Lets a coder pickle markers, which decode as markers again."""

    def encode_with_markers(value: Any) -> bytes:
        Alarm.is_forwarding = True
        try:
            return encode(value)
        finally:
            Alarm.is_forwarding = False

    return encode_with_markers


class _PicklerOfShrunk(pickle.Pickler):
    def persistent_id(self, obj: object) -> int | None:
        return 0 if issubclass(type(obj), Dropped) else None


def pickled_size(value: object) -> int:
    """The size of a value that may hold markers, found without touching them."""
    written = io.BytesIO()
    _PicklerOfShrunk(written).dump(value)
    return written.tell()
