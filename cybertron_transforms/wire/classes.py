"""Takes apart and rebuilds the record classes whose instances are nothing but their fields."""

import abc
import collections
import copyreg
import dataclasses
import inspect
import operator
import sys
import typing
from collections.abc import Callable, Hashable, Sequence
from types import MemberDescriptorType
from typing import Any, NamedTuple, TypeVar

from apache_beam.pvalue import Row

from cybertron_transforms.usercode.origins import class_named, has_its_name, name_of
from cybertron_transforms.wire import messages
from cybertron_transforms.wire.key_sets import KeySets
from cybertron_transforms.wire.marker import DROPPED

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

# Special methods that keep a class whole: they run code that the analysis has not seen.
_PICKLING = "reduce reduce_ex getstate setstate getnewargs getnewargs_ex new del deepcopy"
_READING = "class getattr getattribute bool len getitem iter"
_HOOKS = frozenset(f"__{name}__" for name in f"{_PICKLING} {_READING}".split())
_TupleField = type(vars(collections.namedtuple("Example", "field"))["field"])
_SEQUENCES = (tuple, list)
_WRITTEN_IN_C = 1 << 7 | 1 << 8  # The flags of a class that cannot be called, or cannot be changed.


class Cache(dict[K, V]):
    """A dict that computes what it lacks, for lookups with no Python call once it is warm."""

    def __init__(self, compute: Callable[[K], V]) -> None:
        super().__init__()
        self._compute = compute

    def __missing__(self, key: K) -> V:
        value = self[key] = self._compute(key)
        return value


class ClassLayout(NamedTuple):
    code: int | str  # Stands for the class in a message.
    read: Callable[[Any], Any] | None = None
    keys: Callable[[Any], object] | None = None  # The code of an instance's attribute names.


def field_names(cls: type) -> tuple[str, ...]:
    if dataclasses.is_dataclass(cls):
        return tuple(field.name for field in dataclasses.fields(cls))
    return tuple(getattr(cls, "_fields", ())) if issubclass(cls, tuple) else ()


def slot_names(cls: type) -> list[str]:
    members = ((name, member) for base in cls.__mro__ for name, member in vars(base).items())
    return [name for name, member in members if type(member) is MemberDescriptorType]


def _model_base(cls: type) -> type | None:
    """Pydantic's BaseModel, if this is one of its models. It pickles them field by field."""
    base: type | None = getattr(sys.modules.get("pydantic.main"), "BaseModel", None)
    is_known = base is not None and "__pydantic_private__" in slot_names(base)
    return base if is_known and base in cls.__mro__ and type(cls) is type(base) else None


def is_plain_class(cls: type, is_row: bool = False) -> bool:
    """Whether pickle copies an instance field by field. `is_row`: a row coder builds it instead."""
    if cls is Row:
        return True
    model = _model_base(cls)
    has_metaclass = type(cls) not in (type, abc.ABCMeta) and model is None
    if cls in copyreg.dispatch_table or has_metaclass or cls is object:
        return False
    if issubclass(cls, tuple) and not field_names(cls):
        return False
    is_frozen = dataclasses.is_dataclass(cls) and cls.__dataclass_params__.frozen  # type: ignore[attr-defined]
    for base in set(cls.__mro__) - {object, tuple, typing.Generic, model}:
        hooks = set(_HOOKS.intersection(vars(base)))
        if "_make" in vars(base) and "_fields" in vars(base) and tuple in base.__bases__:
            hooks -= {"__new__", "__getnewargs__"}
        if getattr(vars(base).get("__getstate__"), "__module__", None) == "dataclasses":
            hooks -= {"__getstate__", "__setstate__"}
        if "__setattr__" in vars(base) and slot_names(cls) and not is_frozen:
            return False
        if is_row:
            hooks -= {"__reduce__"}
        elif base.__module__.split(".")[0] in ("apache_beam", "builtins"):
            return False  # Beam acts on its own wrappers, such as TimestampedValue.
        if hooks or base.__flags__ & _WRITTEN_IN_C:
            return False
    return True


class Classes:
    """The classes of one edge. Sender and receiver give them the same codes."""

    def __init__(self, names: Sequence[str], rows: Sequence[type]) -> None:
        self._table: list[type | str] = [*_SEQUENCES, *rows, name_of(Row), *names]
        self._rows = rows
        self._built: list[tuple[type, tuple[str, ...]]] = []
        self._classes = Cache(self._class_for)
        self.sequence_shapes = Cache(self._sequence_shape)
        self.other_names: KeySets | None = None  # Gives short codes to classes not in the table.
        # For moved code. The receiver gets no instance, so `fields_read` tells it what to check.
        self.fields_read: KeySets | None = None
        self.field_readers = Cache(self._field_reader)
        self.acts_as_tuple = Cache(self._acts_as_tuple)

    def object_shapes(
        self, fields: tuple[str, ...], key_sets: KeySets, members: Sequence[tuple[str, str]]
    ) -> Cache[type, ClassLayout | None]:
        """Says how to read `fields` by class. `members`: the (class, method) pairs followed."""

        def shape(cls: type) -> ClassLayout | None:
            code = self._code_for(cls)
            if code is None or any(owner != name_of(cls) for owner, _ in members):
                return None
            if messages.is_message_class(cls):
                read = None if members else messages.reader(cls, fields)
                return read and ClassLayout(code, read, messages.presence_reader(fields))
            read = _reader(cls, fields, frozenset(member for _, member in members))
            return read and ClassLayout(code, read, _key_reader(cls, key_sets))

        return Cache(shape)

    def object_builders(
        self, fields: tuple[str, ...], key_sets: KeySets
    ) -> Cache[int | str, Callable[..., Any]]:
        def builder(code: int | str) -> Callable[..., Any]:
            if messages.is_message_class(self._classes[code]):
                return messages.builder(self._classes[code], fields)
            self._built.append((self._classes[code], fields))
            return _builder(self._classes[code], fields, key_sets)

        return Cache(builder)

    def failure(self) -> str | None:
        """Says so if a class that was rebuilt here now runs code where the sender saw a field."""
        built = [*self._built]
        for place, *names in (
            self.fields_read.blanks.values() if self.fields_read is not None else ()
        ):
            built.append((self._classes[_code_of(place)], tuple(names)))
        built += [(cls, ()) for cls in self._classes.values()]
        for cls, fields in built:
            if messages.is_message_class(cls):
                continue
            is_plain = cls in _SEQUENCES or is_plain_class(cls, is_row=cls in self._rows)
            if not is_plain or _reader(cls, fields, frozenset()) is None:
                return f"the class `{cls.__name__}` is not what the sender saw"
        return None

    def build_sequence(self, code: int | str, length: int, known: dict[int, Any]) -> Any:
        items = [DROPPED] * length
        for index, value in known.items():
            items[index] = value
        return self.as_sequence(code, items)

    def as_sequence(self, code: int | str, items: list[Any]) -> Any:
        cls = self._classes[code]
        return items if cls is list else tuple.__new__(cls, items)

    def _field_reader(self, place: tuple[type, str]) -> Callable[[Any], Any]:
        cls, name = place
        is_message = messages.is_message_class(cls)
        read = messages.reader(cls, [name]) if is_message else _reader(cls, [name], frozenset())
        return read if read and self._declare(cls, name) else _unreadable

    def _acts_as_tuple(self, cls: Any) -> bool:
        is_own = hasattr(cls, "__reversed__") or cls.__contains__ is not tuple.__contains__
        return not is_own and self._declare(cls)

    def _declare(self, cls: type, *fields: str) -> bool:
        code = self._code_for(cls)
        if code is None or self.fields_read is None:
            return False
        return isinstance(self.fields_read[f"#{code}", *fields], int)

    def _sequence_shape(self, cls: type) -> ClassLayout | None:
        if cls in _SEQUENCES:
            return ClassLayout(self._table.index(cls))
        if cls is messages.Repeated:
            return ClassLayout(self._table.index(list))
        code = self._code_for(cls) if issubclass(cls, tuple) else None
        return None if code is None else ClassLayout(code)

    def _code_for(self, cls: type) -> int | str | None:
        is_message = messages.is_message_class(cls)
        if not is_message and not is_plain_class(cls, is_row=cls in self._rows):
            return None
        if cls in self._rows:
            return self._table.index(cls)
        name = messages.message_name(cls) if is_message else name_of(cls)
        if not has_its_name(cls, name):
            return None
        if name in self._table:
            return self._table.index(name)
        code = None if self.other_names is None else self.other_names[(name,)]
        return len(self._table) + code if isinstance(code, int) else name

    def _class_for(self, code: int | str) -> Any:
        if isinstance(code, int) and code >= len(self._table) and self.other_names is not None:
            [code] = self.other_names.blanks[code - len(self._table)]
        entry = self._table[code] if isinstance(code, int) else code
        return class_named(entry) if isinstance(entry, str) else entry


def _code_of(place: str) -> int | str:
    return int(place[1:]) if place[1:].isdigit() else place[1:]


def _unreadable(instance: object) -> None:
    raise LookupError("it is no plain field")


def _reader(
    cls: type, fields: Sequence[str], members: frozenset[str]
) -> Callable[[Any], Any] | None:
    """A function like `attrgetter(*fields)`, or None if reading them could run the class's code."""
    kinds = {type(inspect.getattr_static(cls, name, None)) for name in fields}
    read: Callable[[Any], Any]
    if not fields:
        read = type
    elif kinds == {_TupleField} or kinds == {MemberDescriptorType}:
        read = operator.attrgetter(*fields)
    elif issubclass(cls, tuple) or any(hasattr(kind, "__get__") for kind in kinds):
        return None
    else:
        from_dict = operator.itemgetter(*fields)

        def read(instance: Any) -> Any:
            return from_dict(instance.__dict__)

    def read_unless_overridden(instance: Any) -> Any:
        # Pydantic answers with an extra field where a property of its name raises AttributeError.
        extras = getattr(instance, "__pydantic_extra__", None) or ()
        if not members.isdisjoint([*getattr(instance, "__dict__", ()), *extras]):
            raise LookupError("the instance overrides a method")
        return read(instance)

    return read_unless_overridden if members else read


def _usual_keys(cls: type) -> tuple[str, ...]:
    slots = slot_names(cls)
    return tuple(name for name in field_names(cls) if name not in slots)


def _key_reader(cls: type, key_sets: KeySets) -> Callable[[Any], object] | None:
    """A function that gives the code of an instance's attribute names, or None for the usual."""
    usual = _usual_keys(cls)

    def code_of(instance: Any) -> object:
        keys = tuple(instance.__dict__)
        return None if keys == usual else key_sets[keys]

    return code_of if cls.__dictoffset__ and not issubclass(cls, tuple) else None


def _builder(cls: Any, fields: Sequence[str], key_sets: KeySets) -> Callable[..., Any]:
    """A function from the code of the keys and the values of `fields` to an instance."""
    given = {name: f"value{index}" for index, name in enumerate(fields)}
    values = dict.fromkeys(field_names(cls), "DROPPED") | given
    if _model_base(cls):  # Pydantic looks at these to copy a model, and after an AttributeError.
        values = dict.fromkeys(("__pydantic_private__", "__pydantic_extra__"), "None") | values
    if issubclass(cls, tuple):
        body = [f"return tuple.__new__(cls, ({', '.join(values.values())},))"]
    else:
        slots = slot_names(cls)
        body = ["instance = object.__new__(cls)"]
        if cls.__dictoffset__:
            body.append("state = instance.__dict__")
            body.append("state.update(usual if keys is None else blanks[keys])")
            body += [f"state[{name!r}] = {given[name]}" for name in fields if name not in slots]
        for name in slots:
            body.append(f"object.__setattr__(instance, {name!r}, {values.get(name, 'DROPPED')})")
        body.append("return instance")
    usual = dict.fromkeys(_usual_keys(cls), DROPPED)
    namespace = {"cls": cls, "DROPPED": DROPPED, "usual": usual, "blanks": key_sets.blanks}
    exec("\n    ".join([f"def build(keys, {', '.join(given.values())}):", *body]), namespace)
    return typing.cast(Callable[..., Any], namespace["build"])
