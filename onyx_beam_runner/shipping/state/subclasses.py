"""The user's classes that code finds through `__subclasses__`, though nothing refers to them."""

import gc
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any, NamedTuple

from onyx_beam_runner.compat import key_pickling
from onyx_beam_runner.shipping.state.ownership import (
    MAIN,
    Ownership,
    is_class,
    namespace,
    own_name,
)

FINDER = "__subclasses__"

_sent: list[type] = []  # A base does not keep its subclasses alive.


class _Shape(NamedTuple):
    """What a class is made with, and cannot be given later."""

    name: tuple[str, str]
    depth: int
    bases: list[object]
    slots: str
    members: str  # Of an enum.

    @classmethod
    def of(cls, kind: type) -> "_Shape":
        own, tracked = namespace(kind), key_pickling.tracked_classes()
        bases: list[object] = [
            tracked.get(base) if _is_nameless(base) else _name(base) for base in kind.__bases__
        ]
        members = {name: one._value_ for name, one in own.get("_member_map_", {}).items()}
        return cls(_name(kind), len(kind.__mro__), bases, repr(own.get("__slots__")), repr(members))


class _Nameless(NamedTuple):
    """A class that its module does not name. It is sent by value, yet an import may make it too."""

    class_id: str
    shape: _Shape
    attributes: frozenset[str]


class Subclass(NamedTuple):
    number: int  # Of its node.
    nameless: _Nameless | None

    @classmethod
    def of(cls, kind: type, number: int) -> "Subclass":
        class_id = key_pickling.tracked_classes().get(kind) if _is_nameless(kind) else None
        if class_id is None:
            return cls(number, None)
        return cls(number, _Nameless(class_id, _Shape.of(kind), frozenset(namespace(kind))))


class Hierarchy:
    """The user's classes at this moment, with those of libraries from which they derive."""

    def __init__(self, ownership: Ownership) -> None:
        gc.collect()  # A base lists a discarded class until then.
        own = [kind for kind in _all_classes() if ownership.owns_class(kind)]
        self._owned = set(map(id, own))
        self._bases = {id(base): base for kind in own for base in kind.__mro__[1:-1]}

    def bases(self, reached: Collection[int], names: Collection[str]) -> list[type]:
        """The user's bases whose ids are reached, and the libraries' that are named."""
        return [
            base
            for key, base in self._bases.items()
            if (key in reached if key in self._owned else base.__name__ in names)
        ]

    def below(self, base: type) -> list[type]:
        """The subclasses that are the user's or lead to theirs, in the order of definition."""
        found: list[type] = type.__subclasses__(base)
        return [kind for kind in found if id(kind) in self._owned or id(kind) in self._bases]

    def descendants(self, bases: Iterable[type]) -> list[type]:
        """The user's, in an order that agrees with each base's own."""
        kinds = {id(kind): kind for kind in _walk(bases, self.below)}
        sorter: TopologicalSorter[int] = TopologicalSorter()
        wanted: dict[int, type] = {}
        for base in kinds.values():
            own = {id(kind): kind for kind in self.below(base) if id(kind) in self._owned}
            wanted |= own
            for key in own:
                sorter.add(key)
            for earlier, later in pairwise(own):
                sorter.add(later, earlier)
        with suppress(CycleError):  # Only if `__bases__` was assigned.
            return [wanted[key] for key in sorter.static_order()]
        return list(wanted.values())


def match_imported(subclasses: Sequence[Subclass]) -> None:
    """In a worker: has each class that an import made again stand for the one that is sent.

    A base would list both. Loading gives the class the driver's attributes.
    """
    sent = [one.nameless for one in subclasses if one.nameless]
    names = {one.shape.name for one in sent}
    unmatched = [kind for kind in _all_classes() if _name(kind) in names] if sent else []
    for one in sorted(sent, key=lambda one: one.shape.depth):  # Bases are matched first.
        kind = next((kind for kind in unmatched if _Shape.of(kind) == one.shape), None)
        if kind is not None and key_pickling.track_class(kind, one.class_id):
            unmatched = [other for other in unmatched if other is not kind]
            for name in namespace(kind).keys() - one.attributes:
                with suppress(AttributeError, TypeError):
                    type.__delattr__(kind, name)


def define_in_order(subclasses: Sequence[Subclass], load: Callable[[int], Any]) -> None:
    """In a worker, once the user's modules have the driver's values."""
    kinds = list(filter(is_class, [load(one.number) for one in subclasses]))
    _sent.extend(kinds)
    for kind in kinds:
        with suppress(TypeError):  # It may have been made early. This moves it to the end.
            type.__setattr__(kind, "__bases__", kind.__bases__)
    if any(one.nameless for one in subclasses):
        gc.collect()  # An import may have made one that the script has discarded.


def _is_nameless(kind: type) -> bool:
    return kind.__module__ != MAIN and not own_name(kind)


def _name(kind: type) -> tuple[str, str]:
    return str(namespace(kind).get("__module__")), kind.__qualname__


def _all_classes() -> Iterator[type]:
    return _walk([object], type.__subclasses__)


def _walk(roots: Iterable[type], below: Callable[[type], list[type]]) -> Iterator[type]:
    found = list(roots)
    seen = set(map(id, found))
    for kind in found:
        yield kind
        fresh = [one for one in below(kind) if id(one) not in seen]
        seen.update(map(id, fresh))
        found += fresh
