"""The script's values as a graph, whose nodes refer to each other by their number in a list.

A pickle can only make new objects. From a graph, a worker can also bring the objects that its own
imports made up to date, and so keep their identity and the locks and connections inside them.
"""

import collections
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, NamedTuple

# The built-in classes whose objects can be made empty and then filled. Subclasses come first.
FILLABLE: tuple[Any, ...] = (
    *(collections.OrderedDict, collections.defaultdict, dict, list, set, collections.deque),
    *(SimpleNamespace, threading.local, object),
)


class Attributes(NamedTuple):
    values: Mapping[str, int]
    present: frozenset[str] | None = None  # If given, the worker deletes any other.
    reassigned: frozenset[str] = frozenset()  # The script may have replaced the import's value.


class Scalar(NamedTuple):
    value: object


class Named(NamedTuple):
    """What importing a module gives it under this name, or the module itself."""

    module: str
    qualname: str


class Pickled(NamedTuple):
    data: bytes
    kind: str
    is_random: bool = False  # It holds a generator of random numbers.
    class_id: str | None = None  # If it is a class: the id under which Beam's pickler tracks it.


class Identity(NamedTuple):
    """What an open file or database refers to, so that two can be told apart."""

    path: str  # Empty for a database in memory.
    changes: int = 0  # The rows that were written through it.


class ProcessBound(NamedTuple):
    """A value such as a connection. The worker's own serves, if its import has made one."""

    kind: str
    identity: Identity | None
    copy: int | None  # Serves otherwise.
    reason: str  # Why there is no copy.
    attributes: Attributes


class Composite(NamedTuple):
    """A container, an object of the user's, or a mock."""

    kind: int
    base: Any  # One of `FILLABLE`, `tuple`, `frozenset`, or None for a mock.
    items: Sequence[int] | Pickled  # Of a dict, keys and values by turns.
    attributes: Attributes
    copy: int | None = None  # For an object whose class says how it is to be pickled.
    class_attributes: Attributes | None = None  # Each mock has a class to itself.
    reassigned_keys: frozenset[str] = frozenset()


class Function(NamedTuple):
    code: bytes
    scope: str | int  # Its module, or a number that functions with the same globals share.
    globals: Mapping[str, int]  # Empty if importing the module makes them.
    cells: Sequence[int]
    attributes: Attributes


class Cell(NamedTuple):
    name: str
    content: Attributes


class Class(NamedTuple):
    """A class that importing a module of the user's should make."""

    name: Named
    metaclass: int
    bases: Sequence[int]


class Wrapper(NamedTuple):
    """A value that is made once and for all from others, such as a bound method."""

    kind: str  # A key of `wrappers.WRAPPERS`.
    parts: Sequence[int]
    attributes: Attributes


class Variable(NamedTuple):
    """A context variable."""

    name: str
    default: Sequence[int]  # Empty if it has none, like the next.
    value: Sequence[int]


Node = (
    Scalar | Named | Pickled | ProcessBound | Composite | Function | Cell | Class | Wrapper
) | Variable


class OnDemand(NamedTuple):
    """The nodes that cannot be sent, but that the steps' code makes if they are missing."""

    values: Mapping[int, frozenset[str]]  # Each with the names that are set along with it.
    tables: frozenset[int]  # Containers to which it adds such values.


class ProcessIds(NamedTuple):
    """The numbers that mean something only within one process."""

    pid: int
    thread: int
    files: Mapping[int, str]  # By their descriptors.


class Graph(NamedTuple):
    nodes: Sequence[Node]
    homes: Mapping[int, Named]  # Where a worker's import puts its own version of a node.
    unsendable: frozenset[int]  # The nodes that are, or hold, a value of which there is no copy.
    driver: ProcessIds
    on_demand: OnDemand = OnDemand({}, frozenset())


def kind_of(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__qualname__}"


def identity_of(value: Any) -> Identity | None:
    with suppress(Exception):
        if (sqlite3 := sys.modules.get("sqlite3")) and isinstance(value, sqlite3.Connection):
            files = [row[2] for row in sqlite3.Cursor(value).execute("PRAGMA database_list")]
            return Identity(files[0], value.total_changes)
        if hasattr(type(value), "fileno") and isinstance(value.name, str):
            return None if value.name.startswith("<") else Identity(value.name)
    return None


def items_of(container: Any, base: Any) -> list[Any]:
    """A container's items, without running the code of a subclass."""
    if issubclass(base, dict):
        return [part for pair in list(base.items(container)) for part in pair]
    return list(base.__iter__(container)) if hasattr(base, "__iter__") else []


def contents_of(container: Any, base: Any) -> object:
    """The same, in the form that is quickest to pickle."""
    if type(container) is base:
        return container
    return dict(base.items(container)) if issubclass(base, dict) else items_of(container, base)
