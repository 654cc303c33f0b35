"""The variables of one call, and what can be told of a function from its syntax alone."""

import ast
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import FunctionType
from typing import Any, NamedTuple

from cybertron_transforms.usercode.lookups import NOTHING, LinkKind, follow
from onyx_beam_runner.engine.columns.lowering.context import Context
from onyx_beam_runner.engine.columns.lowering.dicts import required
from onyx_beam_runner.engine.columns.values.base import UNBOUND, NotLoweredError, Value, overwritten
from onyx_beam_runner.engine.columns.values.batch import SourceLine
from onyx_beam_runner.engine.columns.values.rows import Rows

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
CHANGING_METHODS = {"add", "append", "clear", "discard", "extend", "insert", "pop", "popitem"}
CHANGING_METHODS |= {"remove", "reverse", "setdefault", "sort", "update"}
CHANGING_METHODS |= {"appendleft", "extendleft", "move_to_end", "popleft", "rotate", "subtract"}
CHANGING_METHODS |= {"difference_update", "intersection_update", "symmetric_difference_update"}
CHANGING_METHODS |= {"__delitem__", "__setattr__", "__setitem__"}


class Outline(NamedTuple):
    """What some code does, leaving out the functions and classes that it defines."""

    assigned: frozenset[str]
    yields: bool
    leaves_early: bool
    changing_lines: frozenset[int]  # Those that may change a container.


@lru_cache(maxsize=1024)
def outline(*code: ast.AST) -> Outline:
    nodes = list(_own_nodes(code))
    names = {node.id for node in nodes if type(node) is ast.Name and type(node.ctx) is not ast.Load}
    names |= {getattr(node, field, None) or "" for node in nodes for field in ("name", "rest")}
    names |= {
        node.asname or node.name.partition(".")[0] for node in nodes if type(node) is ast.alias
    }
    shared = [node for node in nodes if type(node) in (ast.Global, ast.Nonlocal)]
    kinds = set(map(type, nodes))
    return Outline(
        frozenset(names).difference(*(node.names for node in shared)),
        bool(kinds & {ast.Yield, ast.YieldFrom}),
        bool(kinds & {ast.Break, ast.Return}),
        frozenset(node.lineno for node in nodes if _may_change(node)),
    )


def _own_nodes(code: Iterable[ast.AST]) -> Iterator[Any]:
    pending = list(code)
    while pending:
        yield (node := pending.pop())
        if isinstance(node, _COMPREHENSIONS):  # Only `:=` in one assigns outside it.
            pending += (found.target for found in ast.walk(node) if type(found) is ast.NamedExpr)
        elif not isinstance(node, _SCOPES):
            pending += ast.iter_child_nodes(node)


def _may_change(node: ast.AST) -> bool:
    if isinstance(node, ast.Subscript | ast.Attribute) and type(node.ctx) is not ast.Load:
        return type(node) is ast.Subscript or type(node.value) is not ast.Name
    return type(node) is ast.Attribute and node.attr in CHANGING_METHODS


class Variables:
    """`function` is the live one whose globals and cells it sees, beyond those of `outer`."""

    def __init__(
        self,
        context: Context,
        function: FunctionType,
        outer: "Variables | None",
        home: Rows,
        names: Iterable[str],
    ) -> None:
        self.context, self.function, self.outer, self.home = context, function, outer, home
        self.file: str = outer.file if outer else ""  # Empty if reasons are placed at the caller.
        self.variables: dict[str, Value] = dict.fromkeys(names, UNBOUND)
        self.captured: set[str] = set()  # The names that the scopes within it have read.

    def move_to(self, line: int) -> None:
        if self.file:
            self.context.place = SourceLine(self.file, line)

    def read(self, rows: Rows, name: str) -> Value:
        if name in self.variables:
            return required(self.context, rows, self.variables[name], "UnboundLocalError")
        if self.outer:
            self.outer.captured.add(name)
            return self.outer.read(rows, name)
        function = self.function
        found = follow(function, LinkKind.VARIABLE, name)
        if found is NOTHING or (name.startswith("__") and not name.endswith("__")):
            raise NotLoweredError(f"`{name}` is not defined")
        self.context.guard(
            (function, name), lambda: follow(function, LinkKind.VARIABLE, name) is found
        )
        return found

    def write(self, rows: Rows, name: str, value: Value) -> None:
        if name not in self.variables:
            raise NotLoweredError(f"it assigns to `{name}`, which is not its own")
        self.variables[name] = overwritten(self.variables[name], self.home, rows, value)

    def forget(self, names: Iterable[str]) -> None:
        """After a loop that took all items at once, its variables have no last value."""
        self.variables |= dict.fromkeys(self.variables.keys() & names, UNBOUND)
