"""The places at which a consumer takes up one record: a loop, a function or a comprehension."""

import ast
from dataclasses import dataclass
from functools import lru_cache

from cybertron_transforms.moving.names import names_in, outliving
from cybertron_transforms.usercode.scopes import (
    Comprehension,
    ScopeNode,
    names_bound_in,
    own_nodes,
    scope_of,
)

WHOLE_TARGET = "_cybertron_record"  # Holds a record that a loop's target would take apart.


@dataclass(frozen=True)
class Visit:
    """The statements that run once a variable holds a record.

    Attributes:
      scope: The function or comprehension that they are in.
      owner: The loop, function or comprehension that they end. For the last, and for a lambda, they
        are made up: an `If` or a `For` for each clause, and then a `Return` or a `Yield`.
      subject: That variable.
    """

    scope: ScopeNode
    owner: ast.For | ScopeNode
    block: tuple[ast.stmt, ...]
    subject: str

    @property
    def line(self) -> int:
        return self.block[0].lineno

    def staying(self) -> set[str]:
        """The variables that the consumer must assign itself."""
        body = self.scope.body if isinstance(self.scope, ast.FunctionDef) else self.block
        block, given = self.block, {self.subject}
        if self.subject == WHOLE_TARGET and isinstance(self.owner, ast.For):
            block, given = block[1:], {*names_bound_in([self.owner.target])}
        return outliving(body, block, given) | scope_of(self.scope).shared


@lru_cache(maxsize=512)
def targets_in(scope: ScopeNode) -> dict[ast.expr, ast.For | ast.Assign | Comprehension]:
    """The targets whose assignment may start a visit, each with what it is the target of."""
    if isinstance(scope, Comprehension):
        return {scope.generators[0].target: scope}
    if isinstance(scope, ast.Lambda):
        return {}
    loops = (node for node, _ in own_nodes(scope.body, False) if isinstance(node, ast.For))
    assignments = (node for node in scope.body[:-1] if isinstance(node, ast.Assign))
    return {loop.target: loop for loop in loops} | {
        node.targets[0]: node for node in assignments if len(node.targets) == 1
    }


def visit_after(scope: ScopeNode, start: ast.AST, subject: str) -> Visit | None:
    """`start` is the function whose parameter the subject is, or is one of `targets_in`."""
    owner: ast.For | ScopeNode = start if isinstance(start, ast.For) else scope
    block: list[ast.stmt]
    if isinstance(owner, Comprehension):
        if not _can_be_nested(owner):
            return None
        block = [_as_statement(owner)]
    elif isinstance(owner, ast.Lambda):
        if _needs_its_scope(owner):
            return None
        block = [ast.copy_location(ast.Return(owner.body), owner.body)]
    else:
        block = owner.body[owner.body.index(start) + 1 if isinstance(start, ast.Assign) else 0 :]
    if subject == WHOLE_TARGET:
        target = (owner.generators[0] if isinstance(owner, Comprehension) else owner).target  # type: ignore[union-attr]
        unpacking = ast.Assign([target], ast.copy_location(ast.Name(subject, ast.Load()), target))
        block = [ast.copy_location(unpacking, target), *block]
    if not all(_can_be_replayed(node) for statement in block for node in ast.walk(statement)):
        return None
    return Visit(scope, owner, tuple(block), subject)


def _can_be_replayed(node: ast.AST) -> bool:
    """A declaration cannot be made twice, and a `finally` or a `with` may undo a `break`."""
    if isinstance(node, ast.With) or (isinstance(node, ast.Try) and node.finalbody):
        return not any(isinstance(inner, ast.Break) for inner in ast.walk(node))
    return not isinstance(node, ast.Global | ast.Nonlocal)


def _needs_its_scope(node: ast.AST) -> bool:
    """Whether a part of it would do something else inside a comprehension."""
    binding = (ast.NamedExpr, ast.Yield, ast.YieldFrom)
    return "super" in names_in(node) or any(isinstance(one, binding) for one in ast.walk(node))


def _can_be_nested(node: Comprehension) -> bool:
    """Whether all but its first `for` would do the same in a comprehension of their own."""
    first, *rest = node.generators
    if _needs_its_scope(node):
        return False
    if not rest and isinstance(first.target, ast.Name):
        return True
    bound = {*names_bound_in([first.target])}
    for clause in rest:
        if not bound.isdisjoint(new := names_bound_in([clause.target])):
            return False
        bound.update(new)
    inside = (inner for inner in ast.walk(node) if inner is not node)
    return not any(isinstance(inner, ast.Lambda | ast.GeneratorExp) for inner in inside)


def _as_statement(node: Comprehension) -> ast.stmt:
    if isinstance(node, ast.DictComp):
        element: ast.expr = ast.copy_location(ast.Tuple([node.key, node.value], ast.Load()), node)
    else:
        element = node.elt
    statement: ast.stmt = ast.copy_location(ast.Expr(ast.Yield(element)), node)
    for clause in reversed(node.generators):
        for test in reversed(clause.ifs):
            statement = ast.copy_location(ast.If(test, [statement], []), test)
        if clause is not node.generators[0]:
            loop = ast.For(clause.target, clause.iter, [statement], [])
            statement = ast.copy_location(loop, clause.iter)
    return statement
