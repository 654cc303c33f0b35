"""The user's classes that code finds through `__subclasses__`, though nothing refers to them."""

import gc
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any, NamedTuple

from onyx_beam_runner.shipping.state.ownership import (
    MAIN,
    Ownership,
    has_method,
    is_class,
    namespace,
    own_name,
)

FINDER = "__subclasses__"

_sent: list[type] = []  # A base does not keep its subclasses alive.
_replaced: dict[int, type] = {}  # By id: classes that an import made, and the driver sent too.


class Subclass(NamedTuple):
    number: int  # Of its node.
    # Its module and name, if it is sent by value though a worker's import may make it too.
    made_as: tuple[str, str] | None

    @classmethod
    def of(cls, kind: type, number: int) -> "Subclass":
        is_nameless = kind.__module__ != MAIN and not own_name(kind)
        return cls(number, _name(kind) if is_nameless else None)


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


def define_in_order(subclasses: Sequence[Subclass], load: Callable[[int], Any]) -> None:
    """In a worker, once the user's modules are imported."""
    kinds = list(filter(is_class, [load(one.number) for one in subclasses]))
    _sent.extend(kinds)
    sent = set(map(id, _sent))
    twins = {one.made_as for one in subclasses if one.made_as}
    for kind in _all_classes() if twins else ():
        if _name(kind) in twins and id(kind) not in sent:
            _replaced[id(kind)] = kind
    for kind in kinds:
        with suppress(TypeError):  # Loading may have made it early. This moves it to the end.
            type.__setattr__(kind, "__bases__", kind.__bases__)
    for kind in _replaced.values():
        for base in filter(_can_list_itself, kind.__bases__):
            with suppress(TypeError):
                type.__setattr__(base, FINDER, classmethod(_without_replaced))


def _can_list_itself(base: type) -> bool:
    is_pythons = str(base.__module__).partition(".")[0] in sys.stdlib_module_names
    is_protocol = any(above.__name__ == "Protocol" for above in base.__bases__)
    return not (is_pythons or has_method(base, FINDER) or is_protocol)


def _without_replaced(base: type) -> list[type]:
    found: list[type] = type.__subclasses__(base)
    return [kind for kind in found if id(kind) not in _replaced]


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
