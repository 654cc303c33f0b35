"""The marker that a dropped field decodes to. Any use raises, since the analysis was wrong."""

from typing import NoReturn

_MESSAGE = (
    "The consumer read a field that Cybertron dropped before the shuffle. This is a bug in "
    "Cybertron's analysis: please report it, and run with --onyx_cybertron=off (or a plain "
    "GroupByKey) meanwhile."
)


class DroppedFieldError(BaseException):
    """A marker was used. It is no Exception, so that ordinary handlers let it through."""


class Dropped:
    touched = False

    def _touch(self, *args: object, **kwargs: object) -> NoReturn:
        Dropped.touched = True
        raise DroppedFieldError(_MESSAGE)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # Pickling, copying and other tools probe for such hooks.
            raise AttributeError(name)
        self._touch()

    def __reduce__(self) -> str:
        # Pickles by name: a runner may encode a record between steps, if only to estimate its size.
        return "DROPPED"


_ARITHMETIC = "add sub mul truediv floordiv mod divmod pow and or xor lshift rshift matmul"
_PROTOCOLS = (
    "repr str bytes format hash bool eq ne lt le gt ge len iter next reversed contains getitem "
    "setitem delitem setattr delattr call int float complex index neg pos abs invert round enter"
)
for _name in (*_PROTOCOLS.split(), *(r + op for op in _ARITHMETIC.split() for r in ("", "r"))):
    setattr(Dropped, f"__{_name}__", Dropped._touch)

DROPPED = Dropped()


def raise_if_touched() -> None:
    """Raises if a marker was used, even if the error was caught. Call it before committing."""
    if Dropped.touched:
        Dropped.touched = False
        raise RuntimeError(_MESSAGE)
