"""What moved code runs on: a view of the record in which nothing can run the user's code.

Built-in data stands for itself. Any other object is wrapped, and then only its plain fields can be
read. So can nothing be learned that would differ after a shuffle, such as the order of a set.
"""

import operator
import re
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from cybertron_transforms.wire.boxes import SCALARS
from cybertron_transforms.wire.classes import Classes
from cybertron_transforms.wire.messages import Repeated

MODULES = ("csv", "io", "json", "math", "posixpath", "re", "urllib.parse", "zlib")

_LONGEST = 1 << 16
_LONGEST_RANGE = 1 << 8  # Loops may be nested.
_SEQUENCES = (str, bytes, list, tuple)
_WIDE_FIELD = re.compile(r"\*|\d{5}")


class UnmovableError(Exception):
    """The record has to be sent as if no code had been moved."""


class _Opaque:
    """Refuses even what `object` would answer."""

    __slots__ = ("_value",)

    def __init__(self, value: Any) -> None:
        self._value = value

    def _refuse(self, *_: object) -> NoReturn:
        raise UnmovableError

    __eq__ = __ne__ = __hash__ = __bool__ = __repr__ = __str__ = __format__ = _refuse


class _Sequence(_Opaque):
    """A NamedTuple, or a message's repeated field."""

    __slots__ = ("_view",)

    def __init__(self, value: Any, view: Callable[[Any], Any]) -> None:
        self._value, self._view = value, view

    def __len__(self) -> int:
        return len(self._value)

    def __bool__(self) -> bool:  # type: ignore[override]
        return bool(self._value)

    def __iter__(self) -> Iterator[Any]:
        return map(self._view, self._value)

    def __getitem__(self, index: Any) -> Any:
        return self._view(self._value[index])


class _Set(_Opaque):
    """A set that moved code has made. Its order depends on the process."""

    __slots__ = ()

    def __len__(self) -> int:
        return len(self._value)

    def __bool__(self) -> bool:  # type: ignore[override]
        return bool(self._value)

    def __contains__(self, item: object) -> bool:
        return item in self._value

    def __sub__(self, other: object) -> Any:
        return self._value - unsealed(other)

    def __and__(self, other: object) -> Any:
        return self._value & unsealed(other)

    def __or__(self, other: object) -> Any:
        return self._value | unsealed(other)


def has_nan(values: Any) -> bool:
    """Containers compare a NaN by identity, which a shuffle changes."""
    return any(map(operator.ne, values, values))


def namespace(classes: Classes) -> dict[str, Any]:
    """The globals of one edge's moved code."""
    readers, acts_as_tuple = classes.field_readers, classes.acts_as_tuple

    def view(value: Any) -> Any:
        kind = type(value)
        if kind in SCALARS:
            return value if value == value else _Opaque(value)
        if kind is dict:
            if not _are_plain(value):
                return _Opaque(value)
            if _are_plain(value.values()):
                return value
            return dict(zip(value, map(view, value.values()), strict=True))
        if kind is list or kind is tuple:
            return value if _are_plain(value) else kind(map(view, value))
        is_sequence = kind is Repeated or (issubclass(kind, tuple) and acts_as_tuple[kind])
        return _Sequence(value, view) if is_sequence else _Opaque(value)

    def field(owner: Any, name: str) -> Any:
        value = owner._value  # noqa: SLF001 - Anything but a wrapper raises.
        return view(readers[type(value), name](value))

    modules = {name.partition(".")[0]: __import__(name) for name in MODULES}
    helpers = (view, field, sealed, unsealed, immutable, as_tuple, is_instance, times, modulo)
    named: dict[str, Any] = {helper.__name__: helper for helper in helpers}
    return modules | named | {"next": _next, "range": _range, "UnmovableError": UnmovableError}


def _are_plain(values: Any) -> bool:
    kinds = set(map(type, values))
    return kinds <= SCALARS and not (float in kinds and has_nan(values))


def sealed(value: Any) -> Any:
    return _Set(value) if type(value) is set or type(value) is frozenset else value


def unsealed(value: Any) -> Any:
    return value._value if type(value) is _Set else value  # noqa: SLF001


def immutable(value: Any) -> Any:
    if type(value) in SCALARS or type(value) is tuple:
        return value
    raise UnmovableError


def times(left: Any, right: Any) -> Any:
    """The consumer may never have come to this, so it must not take much memory."""
    for items, count in ((left, right), (right, left)):
        if type(items) in _SEQUENCES and len(items) * count > _LONGEST:
            raise UnmovableError
    return left * right


def modulo(left: Any, right: Any) -> Any:
    if type(left) is str or type(left) is bytes:
        if isinstance(right, _Opaque) or _WIDE_FIELD.search(ascii(left)):
            raise UnmovableError
    return left % right


def _range(*bounds: int) -> range:
    if len(numbers := range(*bounds)) > _LONGEST_RANGE:
        raise UnmovableError
    return numbers


def _next(*arguments: Any) -> Any:
    """`map` would take the error for the end of its items, where the consumer has a handler."""
    try:
        return next(*arguments)
    except StopIteration:
        raise UnmovableError from None


def as_tuple(value: Any) -> tuple[Any, ...]:
    if type(value) is list:
        return tuple(value)
    raise UnmovableError


def is_instance(value: Any, classes: tuple[type, ...]) -> bool:
    if isinstance(value, _Opaque):
        raise UnmovableError
    return isinstance(value, classes)
