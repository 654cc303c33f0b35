"""Turning a graph of nodes into a worker's values, and using what its imports made where it can."""

import atexit
import builtins
import collections
import contextvars
import importlib
import marshal
import sys
import threading
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from onyx_beam_runner.compat import key_pickling, pickling
from onyx_beam_runner.shipping.state import nodes as n
from onyx_beam_runner.shipping.state.counterparts import Counterparts, are_temporary_twins
from onyx_beam_runner.shipping.state.ownership import (
    is_class,
    is_dunder,
    is_immutable,
    is_module,
    namespace,
)
from onyx_beam_runner.shipping.state.random_streams import STREAMS
from onyx_beam_runner.shipping.state.unsent import Unsent, unsent
from onyx_beam_runner.shipping.state.wrappers import WRAPPERS

MISSING: Any = object()
_active: list["Rebuilder"] = []


def value_of_node(number: int) -> Any:
    """Pickled nodes call this for their parts that have nodes of their own."""
    return _active[-1].value(number, "a value of the script's")


class Rebuilder:
    """Makes each node's value once. `own` is what the worker has in the same place, if anything."""

    def __init__(self, graph: n.Graph) -> None:
        self._graph = graph
        self._values: dict[int, Any] = {}
        self._claimed: dict[int, object] = {}  # The worker's objects that now stand for a node.
        self._originals: dict[tuple[int, str], object] = {}  # Of attributes that were replaced.
        self._scopes: dict[int, dict[str, Any]] = {}
        self._deferred: list[Callable[[], None]] = []
        self._started: set[str] = set()
        self._kept_own: dict[int, set[str]] = {}  # By the id of their module.
        self._depth = 0
        self.counterparts = Counterparts(graph.driver)
        _active[:] = [self]
        atexit.register(self._let_go)

    def _let_go(self) -> None:
        """What is written in C, such as an Arrow file, finishes only when nothing holds it."""
        for held in (self._values, self._claimed, self._originals):
            held.clear()

    def value(self, number: int, name: str, own: Any = MISSING, is_doubtful: bool = False) -> Any:
        """`is_doubtful` says that the script may have replaced the value that `own` matches."""
        node = self._graph.nodes[number]
        if type(node) is n.Scalar:
            return own if self.counterparts.keeps_own(node.value, own, is_doubtful) else node.value
        if number not in self._values:
            with self._nested():
                try:
                    own = self._counterpart(number, own)
                    is_made = number in self._values  # By the import that this has set off.
                    value = (
                        self._values[number]
                        if is_made
                        else self._make(number, node, name, own, is_doubtful)
                    )
                except Exception as error:
                    value = unsent(name, f"{type(error).__name__}: {error}")
                    is_alike = type(node) is n.Pickled and node.kind == n.kind_of(own)
                    is_fallback = (
                        type(node) is n.Named and own is not MISSING
                    )  # An optional import.
                    if (is_alike or is_fallback) and not is_doubtful:
                        value = own
                self._keep(number, value)
        return self._values[number]

    def keep_own(self, module: object, attributes: n.Attributes, names: set[str]) -> None:
        """Leaves these globals as the import made them, unless the script has assigned to them."""
        kept = (names & attributes.values.keys() & namespace(module).keys()) - attributes.reassigned
        self._kept_own[id(module)] = kept
        for name in kept:
            self._keep(attributes.values[name], namespace(module)[name])

    def update(
        self, holder: Any, attributes: n.Attributes, name: str, is_doubtful: bool = False
    ) -> None:
        """Gives a module, class or other object the driver's attributes."""
        on_demand, left = self._graph.on_demand.values, set(self._kept_own.get(id(holder), ()))
        for key, number in attributes.values.items() if on_demand else ():
            is_steps = number in on_demand and key not in attributes.reassigned
            if is_steps and self._is_left_out(number, _attribute(holder, key)):
                left |= {key} | on_demand[number] - attributes.reassigned
        for key, number in attributes.values.items():
            if key not in left:
                own = _attribute(holder, key)
                doubt = is_doubtful or key in attributes.reassigned
                if (value := self.value(number, f"{name}.{key}", own, doubt)) is not own:
                    self._set(holder, key, value)
                    if are_temporary_twins(value, own):  # The module may delete it at exit.
                        atexit.register(self._set, holder, key, own)
        if attributes.present is not None:
            for key in namespace(holder).keys() - attributes.present:
                if not (is_dunder(key) or key in left or is_module(namespace(holder)[key])):
                    self._set(holder, key, MISSING)

    def imported(self, name: n.Named) -> Any:
        """What a module's import made, though it may have been replaced since."""
        found: Any = sys.modules.get(name.module) or importlib.import_module(name.module)
        for key in name.qualname.split(".") if name.qualname else ():
            original = self._originals.get((id(found), key), MISSING)
            found = getattr(found, key) if original is MISSING else original
        return found

    @contextmanager
    def _nested(self) -> Iterator[None]:
        """Leaves functions' globals until last: they may refer to values that are half made."""
        self._depth += 1
        try:
            yield
            while self._depth == 1 and self._deferred:
                self._deferred.pop()()
        finally:
            self._depth -= 1

    def _counterpart(self, number: int, own: Any) -> Any:
        if home := self._graph.homes.get(number):
            with suppress(Exception):
                if id(found := self.imported(home)) not in self._claimed:
                    return found
        return MISSING if id(own) in self._claimed else own

    def _is_left_out(self, number: int, own: Any) -> bool:
        """For a value that steps make on demand: true if this worker has nothing to serve as it."""
        node = self._graph.nodes[number]
        if number not in self._graph.unsendable:
            return False
        if isinstance(node, n.Composite | n.ProcessBound) and node.attributes.reassigned:
            return False  # The script has changed it, so a new one would not do.
        found = self._values.get(number, self._counterpart(number, own))
        return found is None or found is MISSING or issubclass(type(found), Unsent)

    def _keep(self, number: int, value: Any) -> Any:
        self._values[number] = self._claimed[id(value)] = value
        return value

    def _set(self, holder: Any, key: str, value: object) -> None:
        if is_class(holder) or is_module(holder):
            self._originals.setdefault((id(holder), key), _attribute(holder, key))
        base: Any = _built_in_metaclass(holder) if is_class(holder) else object
        if isinstance(holder, threading.local):
            base = threading.local
        if base is object and (key in namespace(holder) or is_module(holder)):
            namespace(holder).pop(key) if value is MISSING else namespace(holder).update(
                {key: value}
            )
        elif value is MISSING:
            base.__delattr__(holder, key)
        elif key != "maxlen" or not isinstance(holder, collections.deque):
            if base is object and hasattr(getattr(type(holder), key, None), "fget"):
                namespace(holder)[key] = value  # A property of the same name keeps it there.
            else:
                base.__setattr__(holder, key, value)

    def _make(self, number: int, node: n.Node, name: str, own: Any, is_doubtful: bool) -> Any:
        match node:
            case n.Named():
                return self.imported(node)
            case n.Pickled(class_id=str(class_id)):
                return self._tracked_class(node, class_id)
            case n.Pickled():
                found = own if _is_same(node, own) else _unpickled(node)
                return own if self.counterparts.keeps_own(found, own) else found
            case n.ProcessBound():
                return self._process_bound(node, name, own, is_doubtful)
            case n.Composite():
                return self._composite(number, node, name, own, is_doubtful)
            case n.Function():
                return self._function(number, node, name, own)
            case n.Class():
                return self._class(node, name)
            case n.Wrapper():
                return self._wrapper(number, node, name, own)
            case n.Variable():
                return self._variable(node, name, own)
        raise TypeError(f"{node!r} has no value by itself")

    def _tracked_class(self, node: n.Pickled, class_id: str) -> Any:
        if class_id in self._started:  # Its methods refer to one of its own instances.
            tracked = key_pickling.tracked_classes().items()
            return next(kind for kind, found in tracked if found == class_id)
        self._started.add(class_id)
        return _unpickled(node)

    def _process_bound(self, node: n.ProcessBound, name: str, own: Any, is_doubtful: bool) -> Any:
        is_alike = n.kind_of(own) == node.kind
        if is_alike and node.identity is not None:
            found = n.identity_of(own)
            is_alike = bool(found and self.counterparts.serves(node.identity, found, is_doubtful))
            is_doubtful = False
        if is_alike and not is_doubtful:
            self.update(own, node.attributes, name)
            return own
        return unsent(name, node.reason) if node.copy is None else self.value(node.copy, name)

    def _composite(
        self, number: int, node: n.Composite, name: str, own: Any, is_doubtful: bool
    ) -> Any:
        kind, base = self.value(node.kind, f"the class of {name}"), node.base
        if issubclass(type(kind), Unsent):
            return kind
        if number in self._values:  # Its class has led back to it.
            return self._values[number]
        if node.class_attributes:
            mock = self._keep(number, kind())
            self.update(mock, node.attributes, name)
            self.update(type(mock), node.class_attributes, name)
            return mock
        # A class that its module does not name is made anew by each import.
        is_twin = n.kind_of(own) == f"{kind.__module__}.{kind.__qualname__}"
        is_twin = is_twin and type(own) not in key_pickling.tracked_classes()  # It is the driver's.
        has_own = own is not MISSING and (type(own) is kind or is_twin)
        if node.copy is not None and (is_doubtful or not has_own):
            return self.value(node.copy, name)
        if base in n.FILLABLE:
            found = self._keep(number, own if has_own else self._empty(kind, node))
            if (contents := self._contents(number, name, found, is_doubtful)) is not None:
                _fill(found, base, contents)
        else:
            contents = self._contents(number, name, own if has_own else base(), is_doubtful)
            found = own if has_own and contents is None else base.__new__(kind, contents or ())
        self.update(found, node.attributes, name, is_doubtful)
        return found

    def _empty(self, kind: type, node: n.Composite) -> Any:
        empty = node.base.__new__(kind)
        if node.base is collections.deque:
            node.base.__init__(empty, (), self.value(node.attributes.values["maxlen"], ""))
        return empty

    def _contents(self, container: int, name: str, own: Any, is_doubtful: bool) -> Any:
        """What a container is to hold, or None if `own` holds that already."""
        node: Any = self._graph.nodes[container]
        base, is_table = node.base, container in self._graph.on_demand.tables
        if isinstance(node.items, n.Pickled):
            is_same = base.__len__(own) and _is_same(node.items, n.contents_of(own, base))
            return None if is_same else _unpickled(node.items)
        if issubclass(base, dict):
            contents = {}
            for key_number, number in zip(node.items[::2], node.items[1::2], strict=True):
                key = self.value(key_number, f"a key of {name}")
                place = f"{name}[{key!r}]" if type(key) in (str, int) else f"a value in {name}"
                doubt = is_doubtful or key in node.reassigned_keys
                found = dict.get(own, key, MISSING)
                if doubt or not (is_table and self._is_left_out(number, found)):
                    contents[key] = self.value(number, place, found, doubt)
                elif found is not MISSING:
                    contents[key] = found
            return contents
        held = n.items_of(own, base)
        padded = [] if issubclass(base, set | frozenset) else held
        padded = padded + [MISSING] * len(node.items)
        items = [
            self.value(number, f"{name}[{index}]", padded[index], is_doubtful)
            for index, number in enumerate(node.items)
            if not (is_table and self._is_left_out(number, padded[index]))
        ]
        return None if list(map(id, items)) == list(map(id, n.items_of(own, base))) else items

    def _function(self, number: int, node: n.Function, name: str, own: Any) -> Any:
        code = marshal.loads(node.code)
        if isinstance(node.scope, str):
            scope = vars(self.imported(n.Named(node.scope, "")))
            if number in self._values:  # By the import that this has set off.
                return self._values[number]
        else:
            scope = self._scopes.setdefault(node.scope, {"__builtins__": builtins})
        is_alike = type(own) is types.FunctionType and own.__code__.co_qualname == code.co_qualname
        is_alike = is_alike and (own.__globals__ is scope or isinstance(node.scope, int))
        is_alike = is_alike and own.__code__ == code
        own_cells = own.__closure__ if is_alike else None
        unfilled = [found for found in node.cells if found not in self._values]
        for index, found in enumerate(node.cells):
            if found in unfilled:
                is_free = own_cells and id(own_cells[index]) not in self._claimed
                self._keep(found, own_cells[index] if own_cells and is_free else types.CellType())
        cells = tuple(self._values[found] for found in node.cells)
        if not is_alike or list(map(id, cells)) != list(map(id, own_cells or ())):
            own = types.FunctionType(code, scope, closure=cells)
        self._keep(number, own)
        self._deferred.append(partial(self._fill_function, own, node, name, unfilled))
        return own

    def _fill_function(self, function: Any, node: n.Function, name: str, cells: list[int]) -> None:
        for number in cells:
            cell: Any = self._graph.nodes[number]
            self.update(self._values[number], cell.content, f"{cell.name} in {name}")
        self.update(function, node.attributes, name)
        for key, number in node.globals.items():
            if key not in function.__globals__:
                function.__globals__[key] = self.value(number, key)

    def _class(self, node: n.Class, name: str) -> Any:
        with suppress(AttributeError):
            if is_class(found := self.imported(node.name)):
                return found
        # The script has added it to the module. Its attributes follow.
        bases = tuple(self.value(base, f"a base of {name}") for base in node.bases)
        names = {"__module__": node.name.module, "__qualname__": node.name.qualname}
        return types.new_class(
            node.name.qualname.rpartition(".")[2],
            bases,
            {"metaclass": self.value(node.metaclass, name)},
            lambda scope: scope.update(names),
        )

    def _wrapper(self, number: int, node: n.Wrapper, name: str, own: Any) -> Any:
        recipe = WRAPPERS[node.kind]
        held = list(recipe.parts(own)) if recipe.applies(own) else [MISSING] * len(node.parts)
        parts = [
            self.value(part, name, found) for part, found in zip(node.parts, held, strict=True)
        ]
        if number in self._values:  # One of its parts has led back to it.
            return self._values[number]
        is_same = all(
            new is old or (type(new) is type(old) and type(new) in (int, str) and new == old)
            for new, old in zip(parts, held, strict=True)
        )
        found = self._keep(number, own if is_same else recipe.make(*parts))
        self.update(found, node.attributes, name)
        return found

    def _variable(self, node: n.Variable, name: str, own: Any) -> Any:
        if type(own) is not contextvars.ContextVar:
            default = {"default": self.value(node.default[0], name)} if node.default else {}
            own = contextvars.ContextVar(node.name, **default)
        for number in node.value:
            own.set(self.value(number, f"the value of {name}", own.get(MISSING)))
        return own


def _built_in_metaclass(kind: type) -> type:
    """`type`, or another metaclass written in C, which insists on its own `__setattr__`."""
    return next(found for found in type(kind).__mro__ if is_immutable(found))


def _attribute(holder: Any, key: str) -> Any:
    if key in namespace(holder) or is_class(holder) or is_module(holder):
        return namespace(holder).get(key, MISSING)
    if type(getattr(type(holder), key, None)) in _STORAGE:
        with suppress(AttributeError, ValueError):
            return object.__getattribute__(holder, key)
    return MISSING


_STORAGE = (types.MemberDescriptorType, types.GetSetDescriptorType)


def _is_same(node: n.Pickled, own: object) -> bool:
    # Classes are one object wherever they are unpickled. Generators must be seen being unpickled.
    if node.is_random or node.kind != n.kind_of(own) or is_class(own):
        return False
    with suppress(Exception):
        return pickling.dumps(own) == node.data
    return False


def _unpickled(node: n.Pickled) -> Any:
    with STREAMS.watching():
        return pickling.loads(node.data)


def _fill(container: Any, base: Any, contents: Any) -> None:
    base.clear(container)
    if base is collections.OrderedDict:
        for key, value in contents.items():
            base.__setitem__(container, key, value)
    elif isinstance(contents, Mapping) or base is set:
        base.update(container, contents)
    else:
        base.extend(container, contents)
