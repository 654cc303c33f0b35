"""The marker that a dropped field decodes to. Any use raises, since the analysis was wrong."""

import sys
from types import FrameType
from typing import NoReturn, Self


class DroppedFieldError(BaseException):
    """A marker was used. It is no Exception, so that ordinary handlers let it through."""


class Alarm:
    """Remembers that code saw what it was not sent, even if the error was caught."""

    reason: str | None = None
    # Other runners encode a record between steps, if only to estimate its size.
    lets_coders_pass = False

    @classmethod
    def take(cls) -> str | None:
        """What happened since the last call, if anything. Ask before committing."""
        reason, cls.reason = cls.reason, None
        return reason


class Dropped:
    def _touch(self, *args: object, **kwargs: object) -> NoReturn:
        user = _caller().f_code.co_qualname
        Alarm.reason = Alarm.reason or f"{user} used a field that was dropped"
        raise DroppedFieldError(Alarm.reason)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # Pickling, copying and other tools probe for such hooks.
            raise AttributeError(name)
        self._touch()

    def __reduce_ex__(self, protocol: object) -> str:
        if not _is_called_by_beam():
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
