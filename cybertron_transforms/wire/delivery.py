"""Tells whether a value would come out of its Beam coder as it went in."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from apache_beam.coders import Coder, coders
from apache_beam.coders.avro_record import AvroRecord
from apache_beam.coders.row_coder import RowCoder
from apache_beam.typehints.schemas import named_tuple_from_schema

from cybertron_transforms.compat.parts import inner_coders

Check = Callable[[Any], bool]

_GENERIC = (coders.FastPrimitivesCoder, coders.PickleCoder)
# These reject all that they would change, but for subclasses, which a shadow never takes apart.
_TEXT = (coders.StrUtf8Coder, coders.BytesCoder)
_NUMERIC = {coders.VarIntCoder: int, coders.FloatCoder: float, coders.BooleanCoder: bool}
_DELIVERED = _NUMERIC | {
    coders.StrUtf8Coder: str,
    coders.BytesCoder: bytes,
    coders.MapCoder: dict,
    coders.TupleCoder: tuple,
    coders.ListCoder: list,
    coders.AvroGenericCoder: AvroRecord,
}


def is_generic(coder: object) -> bool:
    """Whether it takes any value that can be pickled, and delivers it as it was."""
    return type(coder) in _GENERIC


def parts_of(coder: Coder) -> Iterator[Coder]:
    yield coder
    for part in inner_coders(coder):
        yield from parts_of(part)


def custom_coder_in(coder: Coder) -> Coder | None:
    """The first part that is not one of Beam's plain coders. Its bytes are never replaced, since
    it may compress, encrypt or count."""
    for part in parts_of(coder):
        logical_type = getattr(part, "logical_type", part)
        if not all(type(one).__module__.startswith("apache_beam.") for one in (part, logical_type)):
            return part
        # These may carry a class by value, which a name cannot stand for.
        if type(part) not in _GENERIC and re.search(
            "(?i)pickle|dill|determin", type(part).__name__
        ):
            return part
    return None


def row_classes(coder: Coder) -> list[type]:
    """The classes that the coder's rows arrive as."""
    rows = (part for part in parts_of(coder) if type(part) is RowCoder)
    return [named_tuple_from_schema(row.schema) for row in rows]


def delivered_class(coder: Any) -> type | None:
    """The class of all that the coder decodes, if it has just one and is of a kind known here."""
    kind = type(coder)
    if kind is coders.LengthPrefixCoder:
        return delivered_class(coder.value_coder())
    if kind is RowCoder:
        return row_classes(coder)[0]
    if kind is coders.ProtoCoder:
        return coder.proto_message_type  # type: ignore[no-any-return]
    if kind is coders.ProtoPlusCoder:
        return coder.proto_plus_message_type  # type: ignore[no-any-return]
    return _DELIVERED.get(kind)


def may_start_with_any_byte(coder: Coder) -> bool:
    """False for the coders that start with UTF-8, a type's tag, or the high byte of a count."""
    return type(coder) not in (coders.StrUtf8Coder, coders.FastPrimitivesCoder, coders.MapCoder)


def has_text_coder(coder: Coder) -> bool:
    return any(type(part) in _TEXT for part in parts_of(coder))


def arrives_unchanged(coder: Any) -> Check | None:
    """A test for the values that the coder does not coerce, or None if it coerces none."""
    kind = type(coder)
    if kind in _GENERIC or kind in _TEXT:
        return None
    if kind in _NUMERIC:
        number = _NUMERIC[kind]
        return lambda value: type(value) is number
    if kind is coders.LengthPrefixCoder:
        return arrives_unchanged(coder.value_coder())
    if kind is coders.NullableCoder:
        check = arrives_unchanged(*inner_coders(coder))
        return check and (lambda value: value is None or check(value))
    if kind is coders.TupleCoder:
        return _tuple_check([arrives_unchanged(part) for part in coder.coders()])
    if kind is coders.ListCoder:
        each = _all(arrives_unchanged(coder.value_coder()))
        return lambda value: type(value) is list and (each is None or each(value))
    if kind is coders.MapCoder:
        keys, values = (_all(arrives_unchanged(c)) for c in inner_coders(coder))
        return lambda value: (
            type(value) is dict
            and (keys is None or keys(value))
            and (values is None or values(value.values()))
        )
    return lambda value: False


def _all(check: Check | None) -> Check | None:
    return check and (lambda values: all(map(check, values)))


def _tuple_check(checks: list[Check | None]) -> Check:
    needed = [(index, check) for index, check in enumerate(checks) if check]

    def is_unchanged(value: Any) -> bool:
        if type(value) is not tuple or len(value) != len(checks):
            return False
        return not needed or all(check(value[index]) for index, check in needed)

    return is_unchanged
