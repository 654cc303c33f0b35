"""Which variables may outlive the handling of one record, and so must stay with the consumer."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from cybertron_transforms.usercode.scopes import (
    Comprehension,
    ScopeNode,
    names_bound_in,
    scope_of,
)

Fresh = frozenset[str] | None  # The names that are surely assigned. None where no path leads.


@lru_cache(maxsize=8192)
def names_in(node: ast.AST) -> frozenset[str]:
    if isinstance(node, ast.Name):
        return frozenset([node.id])
    return frozenset().union(*map(names_in, ast.iter_child_nodes(node)))


def free_names(node: ScopeNode) -> set[str]:
    """What an inner scope may read from the one around it."""
    scope = scope_of(node)
    return {*scope.mentioned} - (scope.bound - scope.shared)


def outer_parts(node: ScopeNode) -> Iterator[ast.AST]:
    """The parts of an inner scope's syntax that the one around it evaluates."""
    if isinstance(node, Comprehension):
        yield node.generators[0].iter
        return
    yield node.args
    if isinstance(node, ast.FunctionDef):
        yield from (*node.decorator_list, *filter(None, [node.returns]))


def outliving(body: Sequence[ast.stmt], block: Sequence[ast.stmt], given: set[str]) -> set[str]:
    """The names whose value from one run of `block` may be read in another, or after it.

    The block is the end of some list of statements in `body`. `given` are bound just before it.
    """
    reads = _Reads(block[0], frozenset(given))
    reads.run(body, frozenset([*names_bound_in(block), *given]))
    return reads.stale


class _Reads:
    """Follows which names have been assigned since the block last began or ended."""

    def __init__(self, first: ast.stmt, given: frozenset[str]) -> None:
        self.stale: set[str] = set()
        self._first, self._given = first, given
        self._is_in_block = False

    def run(self, body: Iterable[ast.stmt], fresh: Fresh) -> Fresh:
        has_block = False
        for statement in body:
            if statement is self._first:
                has_block = self._is_in_block = True
                fresh = self._given
            after = self._after(statement, fresh or frozenset())
            fresh = None if fresh is None else after
        if has_block:
            self._is_in_block = False
            return frozenset()
        return fresh

    def _after(self, node: ast.stmt, fresh: frozenset[str]) -> Fresh:
        match node:
            case ast.If(test, body, otherwise):
                is_and = isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And)
                if_true = self._in_order(test.values if is_and else [test], fresh)  # type: ignore[attr-defined]
                ends = [self.run(body, if_true), self.run(otherwise, self._read(test, fresh))]
                return _on_all(ends)
            case ast.For(target, iterable, body, otherwise):
                fresh = self._at_any_time(node, self._read(iterable, fresh))
                self.run(body, self._read(target, fresh))
                self.run(otherwise, fresh)
                return fresh
            case ast.While(test, body, otherwise):
                fresh = self._at_any_time(node, fresh)
                self.run(body, self._read(test, fresh))
                self.run(otherwise, fresh)
                return fresh
            case ast.Try(body, handlers, otherwise, final):
                ends = [self.run(otherwise, self.run(body, fresh))]
                fresh = self._at_any_time(node, fresh)
                for handler in handlers:
                    self._note_closures(handler)
                    self._read(handler.type, fresh)
                    ends.append(self.run(handler.body, fresh))
                self.run(final, fresh)
                return fresh if final else _on_all(ends)
            case ast.With(items, body):
                for item in items:
                    self._read(item, fresh)
                self.run(body, fresh)
                return self._at_any_time(node, fresh)
            case ast.Match(subject, cases):
                self._read(subject, fresh)
                for case in cases:
                    self._read(case.pattern, fresh)
                    self.run(case.body, self._read(case.guard, fresh))
                return self._at_any_time(node, fresh)
            case ast.Assign(targets, value):
                return self._in_order([value, *targets], fresh)
            case ast.AnnAssign(target, _, ast.expr() as value):
                return self._in_order([value, target], fresh)
            case ast.AugAssign(ast.Name(name), _, value):
                self.stale |= {name} - fresh
                return self._read(value, fresh)
            case ast.Raise() | ast.Assert():
                self._note_closures(node)
        self._read(node, fresh)
        return (
            None if isinstance(node, ast.Return | ast.Raise | ast.Break | ast.Continue) else fresh
        )

    def _at_any_time(self, node: ast.stmt, fresh: frozenset[str]) -> frozenset[str]:
        """What is fresh at an unknown point of a statement, in which the block may have run."""
        has_block = node is not self._first and self._first in ast.walk(node)
        return frozenset() if has_block else fresh

    def _in_order(self, nodes: Iterable[ast.AST], fresh: frozenset[str]) -> frozenset[str]:
        for node in nodes:
            fresh = self._read(node, fresh)
        return fresh

    def _read(self, node: ast.AST | None, fresh: frozenset[str]) -> frozenset[str]:
        """Notes what an expression or a target reads, and adds what it is sure to assign."""
        match node:
            case None:
                pass
            case ast.Name(name, ast.Store()):
                return fresh | {name}
            case ast.Name(name):
                self.stale |= {name} - fresh
            case ast.NamedExpr(target, value):
                return self._in_order([value, target], fresh)
            case ast.Tuple(parts, ast.Store()) | ast.List(parts, ast.Store()):
                return self._in_order(parts, fresh)
            case ast.Starred(inner) | ast.UnaryOp(_, inner):
                return self._read(inner, fresh)
            case ast.BoolOp(_, [first, *rest]) | ast.Compare(first, _, rest):
                fresh = self._read(first, fresh)
                self._in_order(rest, fresh)
            case _ if isinstance(node, ScopeNode):
                runs_now = isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp)
                self.stale |= free_names(node) - (fresh if runs_now or self._is_in_block else set())
                for part in outer_parts(node):
                    self._read(part, fresh)
                if runs_now and not self._is_in_block:
                    self._note_closures(node)
            case _:
                for child in ast.iter_child_nodes(node):
                    self._read(child, fresh)
        return fresh

    def _note_closures(self, node: ast.AST) -> None:
        """For code that is outside the block, or that only a record which is not moved runs."""
        for inner in ast.walk(node):
            if isinstance(inner, ast.Lambda | ast.GeneratorExp | ast.FunctionDef):
                self.stale |= free_names(inner)


def _on_all(ends: Iterable[Fresh]) -> Fresh:
    reached = [end for end in ends if end is not None]
    return frozenset.intersection(*reached) if reached else None
