"""Encoding an element for another task, but only if it will be just the same there.

The steps of a stage hand each other live objects, which need fit no coder. So an element goes by
a coder for any type, and its copy is compared with it first.
"""

import dis
import gc
import os
import sys
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from inspect import unwrap
from itertools import pairwise, repeat
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from cybertron_transforms.usercode.reachable_code import ReachableCode
from onyx_beam_runner.packing.any_type import NAMED_NANS, PICKLED_NAN, AnyTypeCoder
from onyx_beam_runner.packing.fresh_files import is_fresh_file, mentions_fresh_file
from onyx_beam_runner.packing.library_objects import (
    has_generator,
    hidden_parts,
    is_tied_down,
)
from onyx_beam_runner.packing.overlaps import would_come_apart
from onyx_runtime.data.lazy_sequence import LazySequence
from onyx_runtime.data.snapshots import is_written_in_python
from onyx_runtime.executor.origins import is_users_file

ANY_TYPE = AnyTypeCoder()

_SCALARS = frozenset([str, bytes, int, bool, type(None)])
# Their objects hold caches that a copy lacks, and they pickle all that matters.
_TRUSTED_PACKAGES = frozenset(
    [
        "PIL",
        "numpy",
        "pandas",
        "pathlib",
        "polars",
        "pyarrow",
        "scipy",
        "shapely",
        "tensorflow",
        "torch",
        "xarray",
    ]
)
_REMOVING = (
    "delete",
    "move",
    "remove",
    "rename",
    "renames",
    "replace",
    "rmdir",
    "rmtree",
    "unlink",
)
_MOST_PARTS_SEARCHED = 200_000
_HOLDS_OBJECTS = 1 << 14  # Py_TPFLAGS_HAVE_GC


class ValuePacker:
    def __init__(
        self, steps: Sequence[object], since: float, makers: Sequence[object] = ()
    ) -> None:
        """`steps` are the stage's DoFns and their arguments, which were loaded at time `since`.

        `makers` are those of them that the elements come from.
        """
        self._steps, self._since, self._makers = steps, since, makers
        self._long_lived: dict[type, set[int] | None] = {}
        self._markers: dict[type, set[int]] = {}

    def pack(self, value: Any) -> bytes | None:
        """None if the element must stay."""
        with suppress(Exception):
            if self._may_leave(value):
                encoded = ANY_TYPE.encode(value)
                # A NaN may be where no comparison looks, as in a data frame's column of objects.
                if PICKLED_NAN in encoded or not self._arrives_same(value, encoded):
                    encoded = ANY_TYPE.encode_with_identities(value)
                    if not self._arrives_same(value, encoded):
                        return None
                if not (mentions_fresh_file(encoded, self._since) or has_generator(encoded)):
                    return encoded
        return None

    def _arrives_same(self, value: Any, encoded: bytes) -> bool:
        return self._is_same(value, ANY_TYPE.decode(encoded), {})

    def _may_leave(self, value: Any) -> bool:
        """False if it holds a large group, or parts that share memory, or refers to a file that
        its maker may soon remove."""
        todo = deque([value])
        seen: dict[int, Any] = {}
        while todo and len(seen) < _MOST_PARTS_SEARCHED:
            kind = type(part := todo.popleft())
            if kind is LazySequence or is_tied_down(part):
                return False
            is_path = kind is str or issubclass(kind, PurePath)
            if is_path and self._may_vanish(str(part)):
                return False
            if kind not in _SCALARS and kind is not float and id(part) not in seen:
                seen[id(part)] = part
                todo += hidden_parts(part) if _is_trusted(kind) else _contents(part)
        return not would_come_apart(seen)

    def _may_vanish(self, path: str) -> bool:
        exists = is_fresh_file(path, since=0)
        return exists and (is_fresh_file(path, self._since) or self._makers_remove_files)

    @cached_property
    def _makers_remove_files(self) -> bool:
        """As a generator does that yields a path, and then files it away as done."""
        reach = ReachableCode()
        reach.add(*self._makers)
        return reach.mentions_any(_REMOVING)

    def _is_same(self, value: Any, copy: Any, twins: dict[int, tuple[Any, Any]]) -> bool:
        """`twins` has the objects met so far whose identity matters, each with its copy."""
        kind = type(value)
        if value is copy or kind is not type(copy):
            return value is copy
        if kind in _SCALARS or (kind is float and value == value):
            return bool(value == copy)
        if id(value) in twins:
            return twins[id(value)][1] is copy
        if kind is not tuple:
            twins[id(value)] = value, copy
        if kind is float:
            return copy != copy and not self._may_be_known(value)
        if _is_trusted(kind):
            parts, copies = hidden_parts(value), hidden_parts(copy)
            if len(parts) != len(copies) or not all(
                map(self._is_same, parts, copies, repeat(twins))
            ):
                return False
            ours, theirs = _added_attributes(value), _added_attributes(copy)
            return all(
                name in theirs and self._is_same(part, theirs[name], twins)
                for name, part in ours.items()
            )
        parts, copies = _contents(value), _contents(copy)
        if kind is set or kind is frozenset:  # A copy may have another order.
            copies = list(map({member: member for member in copy}.get, parts))
        if len(parts) != len(copies) or not all(map(self._is_same, parts, copies, repeat(twins))):
            return False
        if not _has_same_native_value(value, copy):
            return False
        if any("__eq__" in vars(base) for base in kind.__mro__[:-1]):
            return (bool(parts) or bool(value == copy)) and not self._is_marker(value)
        is_all_seen = parts or (is_written_in_python(kind) and gc.is_tracked(value))
        return bool(is_all_seen) and not self._may_be_known(value)

    def _is_marker(self, value: Any) -> bool:
        """Whether the user's class or its module has a name for it, as for `MISSING`."""
        if (kind := type(value)) not in self._markers:
            named = () if _is_library_code(kind) else _named_beside(kind)
            self._markers[kind] = {id(found) for found in named if type(found) is kind}
        return id(value) in self._markers[kind]

    def _may_be_known(self, value: Any) -> bool:
        """Whether a step could know an object that only its identity tells from others."""
        if (kind := type(value)) not in self._long_lived:
            self._long_lived[kind] = self._find_long_lived(kind)
        known = self._long_lived[kind]
        return known is None or id(value) in known

    def _find_long_lived(self, kind: type) -> set[int] | None:
        """The instances of a class that steps or its module hold. None if there is too much."""
        todo = [*self._steps, *(NAMED_NANS.values() if kind is float else _named_beside(kind))]
        seen: dict[int, object] = {}
        while todo:
            if len(seen) > _MOST_PARTS_SEARCHED:
                return None
            found = todo.pop()
            if type(found) is float:
                is_wanted = found != found
            else:  # A dict or tuple of scalars is not tracked.
                is_wanted = gc.is_tracked(found) or (kind is float and type(found) in (dict, tuple))
            if is_wanted and id(found) not in seen and not _is_library_code(found):
                seen[id(found)] = found
                todo += gc.get_referents(found)
        return {number for number, found in seen.items() if type(found) is kind}


def _named_beside(kind: type) -> list[Any]:
    module = sys.modules.get(kind.__module__)
    return [*vars(kind).values(), *(vars(module).values() if module else ())]


def _added_attributes(value: Any) -> dict[str, Any]:
    """Those that a library's object got from other code, as by `frame.name = "sales"`."""
    kind: type = type(value)
    names = vars(value) if kind.__dictoffset__ else {}
    return {name: part for name, part in names.items() if not _is_set_by(kind, name)}


@lru_cache(maxsize=1024)
def _is_set_by(kind: type, name: str) -> bool:
    """Whether the class defines the attribute, sets it on `self`, or mentions a private one."""
    members = (member for base in kind.__mro__ for member in vars(base).values())
    functions: Any = (member.fget if type(member) is property else member for member in members)
    for code in (unwrap(one).__code__ for one in functions if _is_python_function(one)):
        if name.startswith("_") and (name in code.co_names or name in code.co_consts):
            return True
        for owner, store in pairwise(dis.get_instructions(code) if name in code.co_names else ()):
            loaded = owner.argval[-1:] if type(owner.argval) is tuple else (owner.argval,)
            if (store.opname, store.argval, *loaded) == ("STORE_ATTR", name, "self"):
                return True
    return any(name in vars(base) for base in kind.__mro__)


def _is_python_function(member: Any) -> bool:
    return type(member) is FunctionType and type(unwrap(member)) is FunctionType


def _is_trusted(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in _TRUSTED_PACKAGES


def _has_same_native_value(value: Any, copy: Any) -> bool:
    """For a `str`, `int`, `datetime` or the like, or a subclass, whose value is no attribute."""
    for base in type(value).__mro__[:-1]:
        if "__eq__" in vars(base) and not base.__flags__ & _HOLDS_OBJECTS:
            same = vars(base)["__eq__"](value, copy)
            return same is not NotImplemented and bool(np.all(same))
    return True


def _is_library_code(found: object) -> bool:
    if type(found) is FunctionType:
        return not is_users_file(found.__code__.co_filename)
    if issubclass(type(found), type):
        found = sys.modules.get(found.__module__)
    file = vars(found).get("__file__", os.__file__) if type(found) is ModuleType else None
    return bool(file) and not is_users_file(str(file)) and vars(found)["__name__"] != "__main__"


def _contents(value: Any) -> list[Any]:
    """Its items, and its attributes' names and values."""
    items: Iterable[Any] = ()
    if isinstance(value, dict):
        items = [*value, *value.values()]
    elif isinstance(value, list | tuple | set | frozenset | deque):
        items = value
    else:
        items = hidden_parts(value)
    if type(value) in (dict, list, tuple) or isinstance(value, type | ModuleType | FunctionType):
        return list(items)
    state: Any = object.__getstate__(value)  # Not its own method, which may leave things out.
    tables = filter(None, state if type(state) is tuple else [state])
    return [*items, *(part for table in tables for pair in table.items() for part in pair)]
