"""What a variable may hold, as far as that matters to a large group."""

import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from types import (
    ClassMethodDescriptorType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, TypeAlias

MANY = 2  # Reads are counted as none, one or many.


class NeedsListError(Exception):
    """Code does something with a group that only a real list is known to get right."""


class Plain(Enum):
    GROUP = auto()
    MULTIMAP = auto()  # Indexing it gives a group.
    OTHER = auto()  # Anything that has no group in it.
    NULL = auto()  # The filler that Python puts beside a function that it is about to call.


@dataclass(frozen=True, eq=False)
class Known:
    """An object that exists already, such as a global function or `self`."""

    target: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Known) and other.target is self.target

    def __hash__(self) -> int:
        return id(self.target)


@dataclass(frozen=True)
class InstanceOf:
    kind: type


@dataclass(frozen=True)
class BoundMethod:
    function: Known
    owner: "Option"


@dataclass(frozen=True)
class Holder:
    """A tuple, list or dict that has a group in it."""

    items: tuple["Value", ...]
    keys: tuple[Any, ...] | None = None  # A dict's.


Option: TypeAlias = Plain | Known | InstanceOf | BoundMethod | Holder
Value: TypeAlias = frozenset[Option]  # Any one of these.

GROUP: Value = frozenset([Plain.GROUP])
MULTIMAP: Value = frozenset([Plain.MULTIMAP])
OTHER: Value = frozenset([Plain.OTHER])
NULL: Value = frozenset([Plain.NULL])
NO_VALUE: Value = frozenset()


def known(target: object) -> Value:
    return frozenset([Known(target)])


def holding(*items: Value, keys: tuple[Any, ...] | None = None) -> Value:
    return frozenset([Holder(items, keys)]) if any(map(has_group, items)) else OTHER


def any_of(values: Iterable[Value]) -> Value:
    return NO_VALUE.union(*values)


def with_group(value: Value) -> Value:
    """The options that are a group, or have one in them."""
    return frozenset(o for o in value if o in (Plain.GROUP, Plain.MULTIMAP) or type(o) is Holder)


def has_group(value: Value) -> bool:
    return bool(with_group(value))


def forbid_groups(values: Iterable[Value], use: str) -> None:
    if any(map(has_group, values)):
        raise NeedsListError(use)


def constant_of(value: Value) -> Any:
    """The object, if it can only be one that is known. Otherwise None."""
    return next((o.target for o in value if isinstance(o, Known) and len(value) == 1), None)


def unpacked(value: Value) -> list[Value]:
    """The items of a tuple or list that has a group in it."""
    match list(with_group(value)):
        case [Holder(items, None)]:
            return [item if len(value) == 1 else item | OTHER for item in items]
    raise NeedsListError("it is unpacked")


def attribute(owner: Option, name: str) -> Option:
    """Looks up an attribute without running any code."""
    if not isinstance(owner, Known | InstanceOf):
        return Plain.OTHER
    target = owner.target if isinstance(owner, Known) else owner.kind
    found: Any = inspect.getattr_static(target, name, None)
    kind = type(found)
    if found is None:
        return Plain.OTHER
    if type(target) is ModuleType or kind is ClassMethodDescriptorType:
        return Known(found)
    if kind is staticmethod:
        return Known(found.__func__)
    if kind is classmethod:
        is_class = issubclass(type(target), type)
        return BoundMethod(Known(found.__func__), Known(target if is_class else type(target)))
    is_instance = isinstance(owner, InstanceOf)
    if kind in (FunctionType, MethodDescriptorType):
        is_bound = is_instance or inspect.getattr_static(type(target), name, None) is found
        return BoundMethod(Known(found), owner) if is_bound else Known(found)
    is_computed = kind is not MethodType and hasattr(kind, "__get__")
    return Plain.OTHER if is_computed or is_instance else Known(found)
