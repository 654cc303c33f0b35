"""Reading attributes as Python would, without running any code that has not been looked at."""

from collections import _tuplegetter  # type: ignore[attr-defined]
from functools import partial
from types import (
    BuiltinFunctionType,
    ClassMethodDescriptorType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

from cybertron_transforms.usercode.lookups import NOTHING, defined_in
from cybertron_transforms.usercode.origins import is_class
from onyx_beam_runner.engine.columns.kernels.table import is_immutable
from onyx_beam_runner.engine.columns.lowering.context import Context
from onyx_beam_runner.engine.columns.lowering.dicts import required
from onyx_beam_runner.engine.columns.lowering.operations import apply, by_kind, kind_of
from onyx_beam_runner.engine.columns.values.base import (
    UNBOUND,
    NotLoweredError,
    Value,
    cases,
    merged,
    varies,
)
from onyx_beam_runner.engine.columns.values.containers import Items, Record
from onyx_beam_runner.engine.columns.values.functions import Method
from onyx_beam_runner.engine.columns.values.rows import Rows

_STORED = (MemberDescriptorType, GetSetDescriptorType, _tuplegetter)
_PLAIN_HOLDERS = (object, tuple, list, dict, set, frozenset, type, ModuleType, SimpleNamespace)


def attribute(context: Context, rows: Rows, owner: Value, name: str) -> Value:
    if name.startswith("__") and not name.endswith("__"):
        raise NotLoweredError(f"it reads the private name `{name}`")
    found = context.each(by_kind(owner, rows), partial(_of_one_kind, context, name=name))
    return required(context, rows, found, "AttributeError")


def set_attribute(context: Context, rows: Rows, owner: Value, name: str, value: Value) -> None:
    def in_case(some: Rows, found: Value) -> None:
        is_own = type(found) is Record and found.kind is not dict and not name.startswith("__")
        if not is_own or defined_in(found.kind, "__setattr__") is not object.__setattr__:
            raise NotLoweredError(f"it assigns to `.{name}`")
        check_storable(found.kind, name)
        found.put(some, name, value)

    context.each_case(owner, rows, in_case)


def check_storable(kind: type, name: str) -> None:
    member = defined_in(kind, name)
    is_slot = type(member) is MemberDescriptorType
    if not is_slot and (hasattr(type(member), "__set__") or not kind.__dictoffset__):
        raise NotLoweredError(f"it assigns to `.{name}`")


def _of_one_kind(context: Context, rows: Rows, owner: Value, name: str) -> Value:
    kind = kind_of(owner, rows)
    if name == "__class__" and type(defined_in(kind, name)) is GetSetDescriptorType:
        return kind
    lookup = defined_in(kind, "__getattribute__")
    if getattr(lookup, "__objclass__", None) not in _PLAIN_HOLDERS and not is_immutable(kind):
        raise NotLoweredError(f"it reads an attribute of a {kind.__name__}")
    member = defined_in(kind, name)
    if member is not NOTHING and not is_immutable(kind):
        context.guard((kind, name), lambda: defined_in(kind, name) is member)
    if is_immutable(kind) and member is not NOTHING and not callable(member):
        return apply(context, rows, getattr, owner, name)
    if type(member) is property and type(member.fget) is FunctionType:
        return context.call(rows, member.fget, owner)
    if type(owner) is Items and type(member) is _tuplegetter:
        return owner.pieces[member.__reduce__()[1][0]][1]
    if type(owner) is Record and kind is not dict:
        own = cases(owner.slots.get(name, UNBOUND), rows)
        inherited = partial(_bound, member, owner, kind, name)
        return merged([(some, inherited() if one is UNBOUND else one) for some, one in own])
    if not varies(owner):
        return _of_constant(context, owner, member, name)
    if type(member) in _STORED or (kind.__dictoffset__ and not hasattr(member, "__get__")):
        if hasattr(kind, "__getattr__") and name not in ("name", "value"):
            raise NotLoweredError(f"{kind.__name__} has `__getattr__`")
        if context.has_shared_objects:  # They are too many to guard.
            context.truster = context.step
            context.names_read.setdefault(name, context.step)
        return apply(context, rows, getattr, owner, name)
    return _bound(member, owner, kind, name)


def _of_constant(context: Context, owner: Any, member: Any, name: str) -> Value:
    kind = type(owner)
    if type(member) in _STORED and name != "__dict__":
        found = getattr(owner, name, UNBOUND)
        if not is_immutable(kind) and not is_class(owner):
            context.guard((id(owner), name), lambda: getattr(owner, name, UNBOUND) is found)
        return found
    if hasattr(type(member), "__set__"):
        raise NotLoweredError(f"`.{name}` runs code of its own")
    if is_class(owner):
        own = defined_in(owner, name)
        context.guard((owner, name), lambda: defined_in(owner, name) is own)
        return _bound(own, UNBOUND, owner, name)
    names = vars(owner) if kind.__dictoffset__ else {}
    own = names.get(name, NOTHING)
    context.guard((id(owner), name), lambda: names.get(name, NOTHING) is own)
    return _bound(member, owner, kind, name) if own is NOTHING else own


def _bound(member: Any, owner: Value, kind: type, name: str) -> Value:
    """A member of a class, as an instance gives it. With an `UNBOUND` owner, as the class does."""
    if member is NOTHING or type(member) is MemberDescriptorType:
        return UNBOUND
    if type(member) in (FunctionType, MethodDescriptorType):
        return member if owner is UNBOUND else Method(member, owner)
    if type(member) is classmethod:
        return Method(member.__func__, kind)
    is_enum_member = type(member).__module__ == "enum" and owner is UNBOUND
    if type(member) in (staticmethod, ClassMethodDescriptorType) or is_enum_member:
        return getattr(kind, name)
    if hasattr(type(member), "__get__") and type(member) is not BuiltinFunctionType:
        raise NotLoweredError(f"`.{name}` runs code of its own")
    return member
