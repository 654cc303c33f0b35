"""Turning the driver's values into a graph of nodes."""

import collections
import contextvars
import copyreg
import io
import logging
import marshal
import sys
import threading
import types
import weakref
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from onyx_beam_runner.compat import key_pickling, pickling
from onyx_beam_runner.shipping.state import nodes as n
from onyx_beam_runner.shipping.state import ownership as own
from onyx_beam_runner.shipping.state import plain_data, rebuilding
from onyx_beam_runner.shipping.state.code_names import names_in
from onyx_beam_runner.shipping.state.counterparts import this_process
from onyx_beam_runner.shipping.state.ownership import MAIN, Ownership, is_class, namespace, own_name
from onyx_beam_runner.shipping.state.random_streams import GENERATORS
from onyx_beam_runner.shipping.state.reach import DEAD_ENDS, PIPELINE_PARTS
from onyx_beam_runner.shipping.state.script_code import Replaced
from onyx_beam_runner.shipping.state.wrappers import CACHE_WRAPPER, WRAPPERS

_MOST_NODES = 20_000  # For one value. A larger one is pickled whole.
# A copy of one of their objects would be cut off from the threads or files that it serves.
_PROCESS_BOUND = {"threading", "_thread", "queue", "_queue", "concurrent", "multiprocessing"}
_PROCESS_BOUND |= {"asyncio", "socket", "subprocess", "tempfile", "weakref", "_weakrefset"}
_OUTLETS = (
    logging.Handler,
    io.TextIOWrapper,
    io.BufferedReader,
    io.BufferedWriter,
    io.BufferedRandom,
    io.FileIO,
)
# What a worker's own object takes over from the driver's, by the name of its class.
_STATE_OF_BOUND = {
    "Event": ["_flag"],
    "TemporaryDirectory": ["name"],
    "_TemporaryFileWrapper": ["name"],
}
_FUNCTION_ATTRIBUTES = ("__defaults__", "__kwdefaults__", "__name__", "__qualname__", "__module__")
_LOOKED_AT_SINGLY = (
    *(type, types.FunctionType, types.BuiltinFunctionType, CACHE_WRAPPER, contextvars.ContextVar),
    *(threading.Thread, np.memmap, *GENERATORS),
)
_PICKLING = ("__reduce__", "__reduce_ex__", "__getstate__")


class _TooManyNodesError(Exception):
    pass


class GraphBuilder:
    """Collects values as they are now. One that cannot be sent gets a node that says why."""

    def __init__(
        self,
        ownership: Ownership,
        homes: Mapping[int, n.Named],
        replaced: Replaced,
        with_annotations: bool,
    ):
        self._with_annotations = with_annotations
        self.unsendable: dict[str, set[int]] = {}  # By the names of the variables that hold them.
        self._ownership, self._homes = ownership, homes
        self._replaced, self._assigned = replaced, replaced.attributes
        self._unsendable: set[int] = set()
        self._nodes: list[Any] = []
        self._values: list[object] = []  # Kept alive, so that no id is used twice.
        self._numbers: dict[int, int] = {}
        self._limit: int | None = None
        self._of_sys = {id(value): name for name, value in vars(sys).items() if name[0] != "_"}

    def graph(self) -> n.Graph:
        homes = {number: self._homes.get(id(value)) for number, value in enumerate(self._values)}
        for number, (node, value) in enumerate(zip(self._nodes, self._values, strict=True)):
            if isinstance(node, n.Function | n.Wrapper) and (name := own_name(value)):
                homes[number] = name
        found = {number: home for number, home in homes.items() if home and home.module != MAIN}
        return n.Graph(self._nodes, found, frozenset(self._unsendable), this_process())

    def add(self, value: object) -> int:
        """Returns the number of the value's node."""
        if id(value) in self._numbers:
            return self._numbers[id(value)]
        number, is_outermost = len(self._nodes), self._limit is None
        self._limit = self._limit or number + _MOST_NODES
        if number > self._limit:
            raise _TooManyNodesError
        self._numbers[id(value)] = number
        self._values.append(value)
        self._nodes.append(None)
        try:
            self._nodes[number] = self._node(value)
        except Exception as error:
            if not is_outermost and isinstance(error, _TooManyNodesError | RecursionError):
                raise
            for forgotten in self._values[number + 1 :]:
                del self._numbers[id(forgotten)]
            del self._values[number + 1 :], self._nodes[number + 1 :]
            self._unsendable = {found for found in self._unsendable if found < number}
            self._nodes[number] = self._last_resort(value)
        finally:
            if is_outermost:
                self._limit = None
        if self._is_unsendable(self._nodes[number]):
            self._unsendable.add(number)
        return number

    def _last_resort(self, value: object) -> n.Node:
        try:
            return self._whole(value, shares_parts=False)
        except Exception as error:
            return n.ProcessBound(n.kind_of(value), None, None, repr(error), n.Attributes({}))

    def _is_unsendable(self, node: n.Node) -> bool:
        if type(node) is n.Composite and node.copy is None and node.base is not None:
            items = () if isinstance(node.items, n.Pickled) else node.items
            return not self._unsendable.isdisjoint([*items, *node.attributes.values.values()])
        if type(node) is n.Wrapper:
            return not self._unsendable.isdisjoint(node.parts)
        return type(node) is n.ProcessBound and node.copy is None

    def _add_as(self, name: str, value: object) -> int:
        if (number := self.add(value)) in self._unsendable:
            self.unsendable.setdefault(name, set()).add(number)
        return number

    def attributes(
        self,
        values: Mapping[str, object],
        present: Iterable[str] | None = None,
        module: object = None,
    ) -> n.Attributes:
        return n.Attributes(
            {name: self._add_as(name, value) for name, value in list(values.items())},
            None if present is None else frozenset(present),
            self._replaced.on(module).intersection(values),
        )

    def _node(self, value: Any) -> n.Node:
        kind = type(value)
        if plain_data.is_scalar(value):
            return n.Scalar(value)
        if name := self._library_name(value):
            return name
        if kind is types.FunctionType:
            return self._function(value)
        if kind is contextvars.ContextVar:
            return self._variable(value)
        if is_class(value):
            return self._class(value)
        if own.is_mock_class(kind):
            return self._mock(value)
        if kind.__module__ in own.MOCK_MODULES and kind.__name__ in ("_Call", "_CallList"):
            return self._pickled(kind()) if issubclass(kind, list) else n.Scalar(None)  # History.
        for label, recipe in WRAPPERS.items():
            if recipe.applies(value):
                extra = {k: v for k, v in namespace(value).items() if k[0] != "_"}
                extra.pop("cache_parameters", None)
                parts = [self.add(part) for part in recipe.parts(value)]
                return n.Wrapper(label, parts, self.attributes({} if label == "wrapt" else extra))
        if (base := self._base(value)) is not None:
            return self._composite(value, base)
        return self._whole(value)

    def _library_name(self, value: Any) -> n.Named | None:
        """The name of a module, or of something that a library's import makes."""
        if own.is_module(value):
            name = namespace(value).get("__name__")
            return n.Named(name, "") if sys.modules.get(name) is value else None
        if type(value) is dict and type(name := value.get("__name__")) is str and name != MAIN:
            if namespace(sys.modules.get(name)) is value:  # As from `globals()`.
                return n.Named(name, "__dict__")
        if id(value) in self._of_sys and not callable(value):
            return n.Named("sys", self._of_sys[id(value)])
        if type(value) is types.FunctionType:
            is_users = self._ownership.owns_function(value)
            is_decorated = self._ownership.owns_name(value.__module__)
            return None if is_users or is_decorated else own_name(value)
        if type(value) is types.BuiltinFunctionType and own.is_module(value.__self__):
            return n.Named(value.__self__.__name__, value.__name__)  # type: ignore[attr-defined]
        if is_class(value):
            return None if self._ownership.owns_class(value) else self._library_class(value)
        module = type(value).__module__
        if module == "builtins" or self._ownership.owns_name(module):
            return None
        if (name := own_name(value)) and not self._ownership.owns_name(name.module):
            return (
                None
                if "__wrapped__" in namespace(value) and self._wraps_users_code(value)
                else name
            )
        while module:  # One of a kind, such as `os.environ`, or the generator behind `random`.
            for found, held in list(namespace(sys.modules.get(module)).items()):
                if held is value and found not in self._replaced.on(sys.modules[module]):
                    return n.Named(module, found)
            module = module.rpartition(".")[0]
        return None

    def _wraps_users_code(self, wrapper: object) -> bool:
        inner = namespace(wrapper)["__wrapped__"]
        return type(inner) is types.FunctionType and self._ownership.owns_function(inner)

    def _library_class(self, kind: type) -> n.Named | None:
        """Its name, even if a patch has taken that: the worker finds it before it patches."""
        found = own.find(kind.__module__, kind.__qualname__)
        is_patched = own.is_mock_class(type(found)) or (
            isinstance(found, type) and self._ownership.owns_class(found)
        )
        if found is kind or is_patched or type(found) is types.FunctionType:
            return n.Named(kind.__module__, kind.__qualname__)
        return None

    def _function(self, function: types.FunctionType) -> n.Function:
        module, scope = own.module_of(function), function.__globals__
        used = {}
        if module in (None, MAIN):
            names = names_in(function.__code__).names | {"__name__", "__file__", "__package__"}
            used = {name: self.add(scope[name]) for name in names & scope.keys()}
        names_of_cells = function.__code__.co_freevars
        cells = list(map(self._cell, function.__closure__ or (), names_of_cells))
        code = function.__code__
        usual = (None, None, code.co_name, code.co_qualname, module)
        values = {
            name: value
            for name, expected in zip(_FUNCTION_ATTRIBUTES, usual, strict=True)
            if (value := getattr(function, name)) != expected
        }
        if self._with_annotations and (annotations := own.annotations_of(function)):
            values["__annotations__"] = annotations
        attributes = self.attributes(values | vars(function))
        return n.Function(
            marshal.dumps(function.__code__), module or id(scope), used, cells, attributes
        )

    def _cell(self, cell: types.CellType, name: str) -> int:
        if id(cell) not in self._numbers:
            number = self._numbers[id(cell)] = len(self._nodes)
            self._values.append(cell)
            self._nodes.append(None)
            content = {}
            with suppress(ValueError):  # It is empty.
                content["cell_contents"] = cell.cell_contents
                self._add_as(name, cell.cell_contents)
            self._nodes[number] = n.Cell(name, self.attributes(content))
        return self._numbers[id(cell)]

    def _variable(self, variable: contextvars.ContextVar[Any]) -> n.Variable:
        default, context = [], contextvars.copy_context()
        with suppress(LookupError):
            default.append(self.add(contextvars.Context().run(variable.get)))
        value = [self.add(context[variable])] if variable in context else []
        return n.Variable(variable.name, default, value)

    def _class(self, kind: type) -> n.Node:
        name = own_name(kind)
        if not name or name.module == MAIN or self._ownership.is_built_at_run_time(name.module):
            return self._whole(kind)
        return n.Class(name, self.add(type(kind)), [self.add(base) for base in kind.__bases__])

    def _mock(self, mock: Any) -> n.Composite:
        kind = type(mock)
        values = namespace(mock)
        configured = {k: v for k, v in vars(kind).items() if own.is_mock_class(type(v))}
        configured |= {k: v for k, v in vars(kind).items() if type(v) is types.FunctionType}
        public = self.add(kind.__bases__[-1])
        return n.Composite(
            public, None, (), self.attributes(values), None, self.attributes(configured)
        )

    def _base(self, value: Any) -> Any:
        """The built-in class by which the value is taken apart, or None if it goes whole."""
        kind, bases = type(value), (tuple, frozenset, *n.FILLABLE)
        if kind in bases or kind is collections.Counter:
            return next(b for b in bases if issubclass(kind, b))
        is_users = self._ownership.owns_class(kind) or kind.__module__ == "argparse"
        if not (is_users or self._is_named_by_user(value)) or issubclass(kind, DEAD_ENDS):
            return None
        if issubclass(kind, GENERATORS):
            return None
        makers = (vars(found).get("__new__") for found in kind.__mro__)
        maker = next(found for found in makers if type(found) is types.BuiltinFunctionType)
        if maker.__self__ not in bases:
            return None
        return next(b for b in bases if issubclass(kind, b))

    def _is_named_by_user(self, value: Any) -> bool:
        """True for a library's object that is pickled as a name in the user's code: a `NewType`."""
        with suppress(Exception):
            is_users = self._ownership.owns_name(namespace(value).get("__module__"))
            return is_users and isinstance(value.__reduce__(), str)
        return False

    def _composite(self, value: Any, base: Any) -> n.Composite:
        kind = type(value)
        items: Any = None
        if hasattr(base, "__len__") and _is_large(value, base):
            with suppress(Exception):
                items = self._pickled(n.contents_of(value, base))
        if items is None:
            items = [self.add(item) for item in n.items_of(value, base)]
        values = dict(vars(value) if base is threading.local else namespace(value))
        slots = copyreg._slotnames(kind) if hasattr(kind, "__slots__") else []  # type: ignore[attr-defined]
        for name in slots + ["default_factory"] * (base is collections.defaultdict):
            with suppress(AttributeError):
                values[name] = object.__getattribute__(value, name)
        if base is collections.deque:
            values["maxlen"] = value.maxlen
        attributes, copy = self.attributes(values, values), None
        is_bound = any(type(self._nodes[k]) is n.ProcessBound for k in attributes.values.values())
        if is_bound and any(getattr(kind, how) is not getattr(base, how) for how in _PICKLING):
            with suppress(Exception):
                copy = self._extra(self._pickled(value))
        keys = {
            key for key in self._replaced.keys if base is dict and dict.__contains__(value, key)
        }
        return n.Composite(self.add(kind), base, items, attributes, copy, None, frozenset(keys))

    def _whole(self, value: Any, shares_parts: bool = True) -> n.Node:
        kind, pickled, reason = type(value), None, "it belongs to the driver's process"
        try:
            if not issubclass(kind, PIPELINE_PARTS):
                pickled = self._pickled(value, shares_parts)
        except _TooManyNodesError:
            raise
        except Exception as error:
            reason = str(error)
        is_descriptor = own.has_method(kind, "__get__") and not is_class(value)
        if pickled and not (is_process_bound(kind) or is_descriptor):
            return pickled
        if not pickled and issubclass(kind, weakref.WeakKeyDictionary):  # As good as a cache.
            pickled = self._pickled(weakref.WeakKeyDictionary())
        carried = self._assigned.union(_STATE_OF_BOUND.get(kind.__name__, ()))
        changed = {k: v for k, v in namespace(value).items() if k in carried}
        attributes = self.attributes(changed if shares_parts and not is_class(value) else {})
        copy = pickled and self._extra(pickled)
        return n.ProcessBound(n.kind_of(value), n.identity_of(value), copy, reason, attributes)

    def _extra(self, node: n.Node) -> int:
        self._values.append(marker := object())
        self._numbers[id(marker)] = len(self._nodes)
        self._nodes.append(node)
        return len(self._nodes) - 1

    def _pickled(self, value: object, shares_parts: bool = True) -> n.Pickled:
        generators = []
        ordinary: set[int] = set()  # The ids of classes whose objects need none of what follows.

        def reduce(part: Any) -> Any:
            kind = type(part)
            if id(kind) in ordinary and id(part) not in self._homes:
                return NotImplemented
            if issubclass(kind, GENERATORS):
                generators.append(part)
            if issubclass(kind, threading.Thread) and part.is_alive():
                raise TypeError("a copy would be cut off from its running thread")
            if kind is np.memmap and part.mode == "r" and type(part.base).__name__ == "mmap":
                order = "C" if part.flags.c_contiguous else "F"
                return kind, (part.filename, part.dtype, "r", part.offset, part.shape, order)
            if part is not value and shares_parts and self._has_own_node(part):
                return rebuilding.value_of_node, (self.add(part),)
            if not (issubclass(kind, _LOOKED_AT_SINGLY) or own.is_mock_class(kind)):
                ordinary.add(id(kind))
            return NotImplemented

        by_value = filter(self._ownership.is_built_at_run_time, self._ownership.modules)
        modules = [self._ownership.modules[name] for name in by_value] if is_class(value) else []
        data = pickling.dumps_with(value, reduce, modules)
        tracked = key_pickling.tracked_classes().get(value) if is_class(value) else None  # type: ignore[call-overload]
        return n.Pickled(data, n.kind_of(value), bool(generators), tracked)

    def _has_own_node(self, part: Any) -> bool:
        """True for a part of a pickled value that pickle would refuse, or wrongly copy."""
        kind = type(part)
        if kind is types.FunctionType:
            return not own_name(part) and own.module_of(part) not in (None, MAIN)
        if kind is types.BuiltinFunctionType or is_class(part):
            return not own_name(part) and self._library_name(part) is not None
        if kind is CACHE_WRAPPER:  # By name, a method's would need its class to be whole already.
            return self._wraps_users_code(part)
        if id(part) in self._homes:
            return kind is object or self._base(part) in n.FILLABLE or is_process_bound(kind)
        return kind is contextvars.ContextVar or own.is_mock_class(kind)


def is_process_bound(kind: type) -> bool:
    packages = {str(base.__module__).partition(".")[0] for base in kind.__mro__}
    return bool(packages & _PROCESS_BOUND) or issubclass(kind, _OUTLETS)


def _is_large(container: Any, base: Any) -> bool:
    if base.__len__(container) > plain_data.SMALL:
        return True
    return (plain_data.count_parts(container) or 0) > plain_data.SMALL
