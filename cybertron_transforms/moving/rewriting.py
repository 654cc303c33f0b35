"""Gives each visit of a function a second way: to replay the actions of a record that was moved.

The first way is the user's own code, which every other record still runs. All keeps its lines.
"""

import ast
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from cybertron_transforms.moving.cuts import Action, CutCode, jumps_in
from cybertron_transforms.moving.visits import WHOLE_TARGET, Visit
from cybertron_transforms.usercode.scopes import Comprehension
from cybertron_transforms.usercode.source import FunctionNode
from cybertron_transforms.wire.rewrites import REPLAY

Replacements = Mapping[ast.AST, Any]


class CutVisit(NamedTuple):
    visit: Visit
    cut: CutCode
    number: int
    first_action: int  # Actions are numbered across all the visits of an edge.


def rewritten(function: FunctionNode, moves: Iterable[CutVisit]) -> FunctionNode:
    copy: FunctionNode = _Rewriter(moves).copy(function, {})
    return ast.fix_missing_locations(copy)


class _Rewriter:
    def __init__(self, moves: Iterable[CutVisit]) -> None:
        self._moves: dict[ast.AST, CutVisit] = {move.visit.owner: move for move in moves}

    def copy(self, node: Any, replaced: Replacements) -> Any:
        if isinstance(node, list):
            return self._copy_all(node, replaced)
        if not isinstance(node, ast.AST):
            return node
        if node in replaced:
            return replaced[node]
        if (move := self._moves.get(node)) is None:
            return self._with(node, replaced)
        owner = move.visit.owner
        if isinstance(owner, ast.Lambda):
            return self._lambda(owner, move, replaced)
        if isinstance(owner, Comprehension):
            return self._comprehension(owner, move, replaced)
        return self._statements(owner, move, replaced)

    def _copy_all(self, nodes: Sequence[Any], replaced: Replacements) -> list[Any]:
        copies = [self.copy(node, replaced) for node in nodes]
        return [one for copy in copies for one in (copy if type(copy) is list else [copy])]

    def _with(self, node: ast.AST, replaced: Replacements, **fields: Any) -> Any:
        for name, value in ast.iter_fields(node):
            if name not in fields:
                fields[name] = self.copy(value, replaced)
        return ast.copy_location(type(node)(**fields), node)

    def _statements(
        self, node: ast.For | ast.FunctionDef, move: CutVisit, replaced: Replacements
    ) -> Any:
        visit, action, leaves = move.visit, _action_name(move), f"leaves {move.number}"
        jumps: dict[ast.AST, Any] = {}
        for jump in (one for statement in visit.block for one in jumps_in(statement)):
            mark = [_assign(leaves, ast.Constant(True))] * isinstance(jump, ast.Break)
            jumps[jump] = [ast.copy_location(one, jump) for one in (*mark, ast.Break())]
        choice: list[ast.stmt] = []
        for number, one in reversed(list(enumerate(move.cut.actions, move.first_action))):
            body = self.copy(one.statements, {**replaced, **jumps, **_slots(one, action)})
            is_due = ast.Compare(_item(action, 0), [ast.Eq()], [ast.Constant(number)])
            choice = [ast.If(is_due, body, choice)] if choice else body
        replay: list[ast.stmt] = [
            ast.For(_store(action), _actions(move), choice or [ast.Pass()], [])
        ]
        if any(isinstance(jump, ast.Break) for jump in jumps):
            leave = ast.If(_load(leaves), [ast.Break()], [])
            replay = [_assign(leaves, ast.Constant(False)), *replay, leave]
        either = ast.If(_is_moved(move), replay, self._copy_all(visit.block, replaced))
        before = node.body[: node.body.index(visit.block[0])] if visit.block[0] in node.body else []
        body = [*self.copy(before, replaced), ast.copy_location(either, visit.block[0])]
        target = {"target": _store(WHOLE_TARGET)} if visit.subject == WHOLE_TARGET else {}
        return self._with(node, replaced, body=body, **target)

    def _lambda(self, node: ast.Lambda, move: CutVisit, replaced: Replacements) -> Any:
        replay: ast.expr = ast.Constant(False)  # A filter's, which takes no actions.
        for one in move.cut.actions[:1]:
            action = _action_name(move)
            body = self.copy(node.body, {**replaced, **_slots(one, action)})
            each = ast.ListComp(body, [ast.comprehension(_store(action), _actions(move), [], 0)])
            replay = ast.Subscript(each, ast.Constant(0), ast.Load())
        either = ast.IfExp(_is_moved(move), replay, self.copy(node.body, replaced))
        return self._with(node, replaced, body=ast.copy_location(either, node.body))

    def _comprehension(self, node: Comprehension, move: CutVisit, replaced: Replacements) -> Any:
        """Each record's elements come from an inner comprehension, of one way or the other."""
        inner = ast.GeneratorExp if isinstance(node, ast.GeneratorExp) else ast.ListComp
        first, action, block = node.generators[0], _action_name(move), move.visit.block
        replay: ast.expr = ast.Tuple([], ast.Load())
        for one in move.cut.actions:
            start = ast.comprehension(_store(action), _actions(move), [], 0)
            copies = self.copy(one.statements, {**replaced, **_slots(one, action)})
            replay = inner(*_as_clauses(start, copies))
        once = ast.comprehension(
            _store(f"once {move.number}"), ast.Tuple([ast.Constant(None)], ast.Load()), [], 0
        )
        original = inner(*_as_clauses(once, self._copy_all(block, replaced)))
        is_whole = move.visit.subject == WHOLE_TARGET
        target = _store(WHOLE_TARGET) if is_whole else self.copy(first.target, replaced)
        names = [f"{part} {move.number}" for part in ("key", "value")]
        if isinstance(node, ast.DictComp):
            parts = {"key": _load(names[0]), "value": _load(names[1])}
            element: ast.expr = ast.Tuple([*map(_store, names)], ast.Store())
        else:
            parts, element = {"elt": _load(names[1])}, _store(names[1])
        clauses = [
            ast.comprehension(target, self.copy(first.iter, replaced), [], 0),
            ast.comprehension(element, ast.IfExp(_is_moved(move), replay, original), [], 0),
        ]
        return self._with(node, replaced, generators=clauses, **parts)


def _as_clauses(
    first: ast.comprehension, statements: list[ast.stmt]
) -> tuple[ast.expr, list[ast.comprehension]]:
    """Turns the statements that were made up for a comprehension into its parts again."""
    clauses = [first]
    while True:
        match statements:
            case [ast.Assign([target], value), *statements]:
                clauses.append(ast.comprehension(target, ast.Tuple([value], ast.Load()), [], 0))
            case [ast.If(test, statements)]:
                clauses[-1].ifs.append(test)
            case [ast.For(target, iterable, statements)]:
                clauses.append(ast.comprehension(target, iterable, [], 0))
            case [ast.Expr(ast.Yield(ast.expr() as element))]:
                return element, clauses
            case _:
                raise ValueError("these statements did not come from a comprehension")


def _slots(action: Action, name: str) -> Replacements:
    found: dict[ast.AST, ast.expr] = {}
    for node, slot in action.slots.items():
        value = _item(name, slot.place + 1)
        if slot.is_list:
            value = ast.List([ast.Starred(value, ast.Load())], ast.Load())
        found[node] = ast.copy_location(value, node)
    return found


def _action_name(move: CutVisit) -> str:
    return f"action {move.number}"  # With a space, so that it is none of the user's.


def _is_moved(move: CutVisit) -> ast.expr:
    return _ask("is_moved", _load(move.visit.subject))


def _actions(move: CutVisit) -> ast.expr:
    return _ask("actions", _load(move.visit.subject), ast.Constant(move.number))


def _ask(method: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Attribute(ast.Constant(REPLAY), method, ast.Load()), [*arguments], [])


def _item(name: str, index: int) -> ast.expr:
    return ast.Subscript(_load(name), ast.Constant(index), ast.Load())


def _assign(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([_store(name)], value)


def _load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _store(name: str) -> ast.Name:
    return ast.Name(name, ast.Store())
