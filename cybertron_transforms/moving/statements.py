"""Writes pure statements, and the user's helpers that are pure throughout, as a sender's source.

Moved code has no handlers. If it raises, the record is sent as if nothing had been moved, and the
consumer meets the error where it always did.
"""

import ast
from collections.abc import Callable, Hashable, Iterable, Sequence
from types import FunctionType

from cybertron_transforms.analysis.bindings import value_of
from cybertron_transforms.analysis.calls import MAX_CALL_DEPTH, Interpreter, defaults_of
from cybertron_transforms.analysis.private_names import with_private_names
from cybertron_transforms.analysis.values import UNKNOWN, Closure, Live, Partial, Value
from cybertron_transforms.moving.expressions import ImpureError, PureExpressions
from cybertron_transforms.usercode.origins import is_standard_function
from cybertron_transforms.usercode.scopes import names_bound_in, scope_of
from cybertron_transforms.usercode.source import FunctionNode, syntax_of

GIVE_UP = "raise UnmovableError"

_CONTAINERS = (ast.List, ast.Dict, ast.ListComp, ast.DictComp)
_FILLING = ("append", "extend", "update")


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines] or ["    pass"]


class SenderSource:
    """The definitions that all of one edge's moved code shares."""

    def __init__(self, run: Interpreter) -> None:
        self.run = run
        self.lines: list[str] = []
        self._names: dict[Hashable, str | None] = {}
        self._depth = 0

    def shared(self, expression: str) -> str:
        if (name := self._names.get(expression)) is None:
            name = self._names[expression] = f"constant{len(self._names)}"
            self.lines.append(f"{name} = {expression}")
        return name

    def helper(self, callee: Value) -> str:
        if callee not in self._names and self._depth < MAX_CALL_DEPTH:
            name = f"helper{len(self._names)}"
            self._names[callee] = None  # So that one which calls itself is refused.
            self._depth += 1
            try:
                self.lines += self._definition(name, callee)
            finally:
                self._depth -= 1
            self._names[callee] = name
        if (found := self._names.get(callee)) is None:
            raise ImpureError
        return found

    def _definition(self, name: str, callee: Value) -> list[str]:
        node, home, known, defaults = self._opened(callee)
        signature, scope = node.args, scope_of(node)
        if signature.vararg or signature.kwarg or scope.is_generator or scope.shared:
            raise ImpureError
        if not scope.is_supported or scope.rebound & known.keys():
            raise ImpureError

        def outer(variable: str) -> Value:
            found = known.get(variable)
            return found or value_of(self.run.resolver.variable(home, variable))

        body = node.body if isinstance(node.body, list) else [ast.Return(node.body)]
        code = _Helper(self, outer, {*scope.bound} - known.keys(), _own_containers(node))

        def parameters(given: Sequence[ast.arg]) -> list[str]:
            return [
                f"{one.arg}_"
                + (f"={code.constant(defaults[one.arg])}" if one.arg in defaults else "")
                for one in given
                if one.arg not in known
            ]

        by_position, by_name = parameters(signature.posonlyargs), parameters(signature.kwonlyargs)
        listed = [*by_position, *"/" * bool(by_position), *parameters(signature.args)]
        listed += [*"*" * bool(by_name), *by_name]
        return [f"def {name}({', '.join(listed)}):", *indented(code.block(body))]

    def _opened(
        self, callee: Value
    ) -> tuple[FunctionNode, FunctionType, dict[str, Value], dict[str, Value]]:
        """Its syntax and its home, the variables that it is given for good, and its defaults."""
        match callee:
            case Closure(node, captured, home) if not node.args.defaults + node.args.kw_defaults:
                return node, home, dict(captured), {}
            case Partial(Live() as function, [Live() as owner]):
                node, home, _, defaults = self._opened(function)
                if first := [*node.args.posonlyargs, *node.args.args][:1]:
                    return node, home, {first[0].arg: owner}, defaults
            case Live(target) if type(target) is FunctionType and self._is_the_users(target):
                if (syntax := syntax_of(target)) and self.run.resolver.enter(target):
                    syntax = with_private_names(syntax, target.__code__)
                    return syntax, target, {}, defaults_of(syntax, target)
        raise ImpureError

    def _is_the_users(self, function: FunctionType) -> bool:
        module = function.__globals__.get("__name__")
        return not is_standard_function(function) and not self.run.resolver.reach.is_library(module)


class PureStatements(PureExpressions):
    def __init__(self, source: SenderSource, outer: Callable[[str], Value], own: set[str]) -> None:
        super().__init__(source.run, outer, own)
        self._source = source

    def shared(self, expression: str) -> str:
        return self._source.shared(expression)

    def helper(self, callee: Value) -> str:
        if callee == UNKNOWN:
            raise ImpureError
        return self._source.helper(callee)

    def block(self, body: Sequence[ast.stmt]) -> list[str]:
        return [line for statement in body for line in self.statement(statement)]

    def statement(self, node: ast.stmt) -> list[str]:
        match node:
            case ast.Pass() | ast.Expr(ast.Constant()):
                return []
            case ast.Expr(value):
                return [self.assigning(value)]
            case ast.Assign([ast.Tuple() | ast.List() as target], value):
                return [f"{self.target(target)} = {self.iterable(value)}"]
            case ast.Assign(targets, value):
                return [" = ".join([*map(self.target, targets), self.assigning(value)])]
            case ast.AnnAssign(ast.Name() as target, _, ast.expr() as value):
                return [f"{self.target(target)} = {self.assigning(value)}"]
            case ast.AugAssign(ast.Name() as target, op, value):
                return [self.augmented(self.target(target), op, value)]
            case ast.If(test, body, otherwise):
                lines = [f"if {self.assigning(test)}:", *indented(self.block(body))]
                return [*lines, "else:", *indented(self.block(otherwise))] if otherwise else lines
            case ast.For(target, iterable, body, []):
                head = f"for {self.target(target)} in {self.iterable(iterable)}:"
                return [head, *indented(self.block(body))]
            case ast.Try(body, _, otherwise, []):
                return self.block([*body, *otherwise])
            case ast.Assert(test):
                return [f"if not {self.expression(test)}:", *indented([GIVE_UP])]
            case ast.Raise():
                return [GIVE_UP]
            case ast.Continue() | ast.Break():
                return [type(node).__name__.lower()]
            case ast.Return(value):
                return [f"return {self.assigning(value) if value else None}"]
        raise ImpureError

    def augmented(self, place: str, op: ast.operator, value: ast.expr) -> str:
        """`+=` would change a list where it is, and that could be part of the record."""
        return f"{place} = {self.arithmetic(f'immutable({place})', op, value)}"


class _Helper(PureStatements):
    """May also fill the lists and dicts that it has made itself."""

    def __init__(
        self, source: SenderSource, outer: Callable[[str], Value], own: set[str], made: set[str]
    ) -> None:
        super().__init__(source, outer, own)
        self._made = made

    def statement(self, node: ast.stmt) -> list[str]:
        match node:
            case ast.Assign([ast.Subscript(ast.Name(name)) as place], value) if name in self._made:
                return [f"{self.expression(place)} = {self.expression(value)}"]
            case ast.AugAssign(ast.Subscript(ast.Name(name)) as place, op, value):
                if name in self._made:
                    return [self.augmented(self.expression(place), op, value)]
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), method), [given], [])):
                if name in self._made and method in _FILLING:
                    write = self.expression if method == "append" else self.iterable
                    return [f"{name}_.{method}({write(given)})"]
        return super().statement(node)


def _own_containers(function: FunctionNode) -> set[str]:
    """The variables that are given a new list or dict, and nothing else."""
    if not isinstance(function.body, list):
        return set()
    bindings = names_bound_in(function.body)
    made = []
    for node in function.body:
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                made += [name] * isinstance(value, _CONTAINERS)
    given = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    return {name for name in made if made.count(name) == bindings.count(name)} - given
