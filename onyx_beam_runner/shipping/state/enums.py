"""Giving the members of an enum that is pickled by value what `__new__` and `__init__` gave them.

Beam's pickler sends only their names and values.
"""

import enum
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import FunctionType
from typing import Any, NamedTuple

from onyx_beam_runner.compat import key_pickling
from onyx_beam_runner.shipping.state.nodes import Attributes
from onyx_beam_runner.shipping.state.rebuilding import Rebuilder
from onyx_beam_runner.shipping.state.snapshot import GraphBuilder

_AS_BUILT_IN: Mapping[type, Callable[[Any], tuple[Any, ...]]] = {
    object: lambda _: (),
    int: lambda member: (int.__int__(member),),
    float: lambda member: (float.__float__(member),),
    str: lambda member: (str.__str__(member),),
    bytes: lambda member: (bytes.__bytes__(member),),
}


class Member(NamedTuple):
    attributes: Attributes
    arguments: tuple[Any, ...] | None  # For the built-in class, if the enum has its own `__new__`.


def members_of_enums(snapshot: GraphBuilder) -> dict[str, dict[str, Member]]:
    """The members of each enum that has been pickled by value, by the id that it is sent under."""
    found: dict[str, dict[str, Member]] = {}
    while fresh := [
        (kind, name)
        for kind, name in list(key_pickling.tracked_classes().items())
        if isinstance(kind, enum.EnumType) and name not in found
    ]:
        for kind, name in fresh:
            members: Any = kind
            found[name] = {member._name_: _member(member, snapshot) for member in members}
    return found


def _member(member: Any, snapshot: GraphBuilder) -> Member:
    kind = type(member)
    values = {k: v for k, v in vars(member).items() if k not in ("__objclass__", "_inverted_")}
    is_custom = type(kind._new_member_) is FunctionType and kind._member_type_ in _AS_BUILT_IN
    arguments = _AS_BUILT_IN[kind._member_type_](member) if is_custom else None
    return Member(snapshot.attributes(values), arguments)


def complete_enums(enums: Mapping[str, Mapping[str, Member]], rebuilder: Rebuilder) -> None:
    """Has each of these enums get whole members when it is first unpickled."""
    waiting = dict(enums)

    def make(name: str, values: Mapping[str, Any], skeleton: Callable[[Any], Any]) -> Any:
        members = enums.get(name, {})
        is_custom = any(member.arguments is not None for member in members.values())
        kind = skeleton({} if is_custom else values)
        for key, member in waiting.pop(name, {}).items():
            if is_custom:
                _add_member(kind, key, values[key], member.arguments or ())
            rebuilder.update(kind[key], member.attributes, f"{kind.__name__}.{key}")
        return kind

    key_pickling.intercept_enums(make)


def _add_member(kind: Any, name: str, value: object, arguments: tuple[Any, ...]) -> None:
    member = kind._member_type_.__new__(kind, *arguments)
    vars(member).update(_name_=name, _value_=value, __objclass__=kind)
    type.__setattr__(kind, name, member)
    kind._member_names_.append(name)
    kind._member_map_[name] = member
    with suppress(TypeError):  # It is not hashable.
        kind._value2member_map_[value] = member
