"""Cuts the statements that handle one record in two.

The sender runs those that depend on the record alone, with their branches and loops. Wherever it
comes to others, it notes an action: which statements the consumer is to run, and the values that
they need. A record that the consumer would skip so takes no actions at all.
"""

import ast
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from cybertron_transforms.analysis.values import UNKNOWN, Value
from cybertron_transforms.moving.expressions import ImpureError
from cybertron_transforms.moving.library import Result
from cybertron_transforms.moving.names import free_names, names_in, outer_parts
from cybertron_transforms.moving.statements import GIVE_UP, PureStatements, SenderSource, indented
from cybertron_transforms.usercode.scopes import Comprehension, ScopeNode, names_bound_in, scope_of
from cybertron_transforms.wire.moved import MAX_ITEMS

# These are larger than their parts, so the consumer builds them.
_BUILT_LATER = (ast.Tuple, ast.List, ast.Set, ast.Dict, ast.JoinedStr, ast.FormattedValue)
_KEEPING_ALL = ("decode", "encode", "lower", "upper", "strip", "lstrip", "rstrip")
_NO_VALUES = (ast.Starred, ast.Slice, ast.GeneratorExp, ast.Lambda)


class ValuePlace(NamedTuple):
    place: int  # Among the action's values.
    is_list: bool  # It is sent as a tuple.


@dataclass
class Action:
    """Statements that stay with the consumer.

    Attributes:
      values: The source of each value that the sender computes for them.
      slots: The expressions in them that those values stand for.
    """

    statements: list[ast.stmt]
    values: list[str] = field(default_factory=list)
    slots: dict[ast.AST, ValuePlace] = field(default_factory=dict)


class CutCode(NamedTuple):
    lines: list[
        str
    ]  # The body of a function of the record, `sent` and `first`, an action's number.
    actions: list[Action]


class _StuckError(Exception):
    """A statement that stays with the consumer leaves a loop that would be moved."""


def cut(
    source: SenderSource,
    outer: Callable[[str], Value],
    block: Sequence[ast.stmt],
    subject: str,
    staying: set[str],
    is_filter: bool,
) -> CutCode | None:
    """None if the consumer needs the record itself. It keeps the variables in `staying`."""
    bound = names_bound_in(block)
    own = {subject, *bound} - staying
    while subject in own:
        cutter = _FilterCutter if is_filter else _Cutter
        attempt = cutter(source, outer, own, subject, subject in bound)
        lines = attempt.block(block)
        if not attempt.kept:
            return None if _always_gives_up(lines) else CutCode(lines, attempt.actions)
        own = own - attempt.kept
    return None


class _Cutter(PureStatements):
    """One attempt. It holds only if the consumer turns out to need none of the `own` variables."""

    def __init__(
        self,
        source: SenderSource,
        outer: Callable[[str], Value],
        own: set[str],
        subject: str,
        is_reassigned: bool,
    ) -> None:
        super().__init__(source, outer, own)
        self.actions: list[Action] = []
        self.kept: set[str] = set()
        self._record = None if is_reassigned else f"{subject}_"
        self._results: dict[str, Result] = {}  # Of the variables that hold nothing to send.
        self._loops = 0

    def block(self, body: Sequence[ast.stmt]) -> list[str]:
        lines: list[str] = []
        staying: list[ast.stmt] = []
        for statement in body:
            if isinstance(statement, ast.Try) or self._is_movable(statement):
                lines += self._action(staying)
                staying = []
                lines += self._moved(statement)
            else:
                staying.append(statement)
                if isinstance(statement, ast.Return | ast.Break):
                    return [*lines, *self._action(staying), "return"]
        return lines + self._action(staying)

    def _is_movable(self, node: ast.stmt) -> bool:
        """For a branch or a loop, this asks only about its head."""
        try:
            match node:
                case ast.If(test):
                    self.assigning(test)
                case ast.For(target, iterable, _, []):
                    self.target(target), self.iterable(iterable)
                case ast.Assign([ast.Name()], value) if isinstance(value, ast.List | ast.Dict):
                    return False  # It is most likely there to be filled or handed on.
                case ast.Return() | ast.For():
                    return False
                case ast.Break():
                    return self._loops > 0
                case _:
                    super().statement(node)
        except ImpureError:
            return False
        return True

    def _moved(self, node: ast.stmt) -> list[str]:
        self._note_results(node)
        match node:
            case ast.Continue() if not self._loops:
                return ["return"]
            case ast.For():
                return self._loop(node)
            case ast.Try():
                return self._try(node)
        return super().statement(node)

    def _loop(self, node: ast.For) -> list[str]:
        count, kept = len(self.actions), {*self.kept}
        self._loops += 1
        try:
            return super().statement(node)
        except _StuckError:
            del self.actions[count:]
            self.kept = kept
        finally:
            self._loops -= 1
        return self._action([node])

    def _try(self, node: ast.Try) -> list[str]:
        """Moves the statements at its start for as long as they take no actions."""
        lines: list[str] = []
        for index, statement in enumerate([] if node.finalbody else node.body):
            count, kept = len(self.actions), {*self.kept}
            found = self.block([statement])
            if len(self.actions) > count:
                del self.actions[count:]
                self.kept = kept
                rest = ast.Try(node.body[index:], node.handlers, node.orelse, [])
                return lines + self._action([ast.copy_location(rest, node)])
            lines += found
        return self._action([node]) if node.finalbody else lines + self.block(node.orelse)

    def _action(self, statements: list[ast.stmt]) -> list[str]:
        if not statements:
            return []
        if self._loops and any(True for one in statements for _ in jumps_in(one)):
            raise _StuckError
        action = Action(statements)
        self.kept |= self.own.intersection(names_bound_in(statements))
        for statement in statements:
            self._find_values(statement, action)
        if self._record in action.values:
            return [GIVE_UP]
        self.actions.append(action)
        lines = [f"sent += first + {len(self.actions) - 1}, {', '.join(action.values)}"]
        limit = [f"if len(sent) > {MAX_ITEMS}:", *indented([GIVE_UP])]
        return lines + limit if self._loops else lines

    def _find_values(self, node: ast.AST, action: Action) -> None:
        """Finds the largest expressions that are worth computing in the sender."""
        if self.own.isdisjoint(names_in(node)):
            return
        if isinstance(node, ast.expr) and (found := self._value(node)):
            source, is_list = found
            action.values += [source] * (source not in action.values)
            action.slots[node] = ValuePlace(action.values.index(source), is_list)
            return
        parts: Iterator[ast.AST] = ast.iter_child_nodes(node)
        match node:
            case ast.Name() | ast.pattern():
                self.kept |= self.own & names_in(node)
            case ast.Call(ast.Attribute(owner), arguments, keywords):
                parts = iter([owner, *arguments, *keywords])
            case ast.ListComp() | ast.SetComp() | ast.DictComp():
                self._find_values(node.generators[0].iter, action)
                self._find_values_inside(node, action)
                return
            case _ if isinstance(node, ScopeNode):  # It may run when the action's values are gone.
                self.kept |= self.own & free_names(node)
                parts = outer_parts(node)
        for part in parts:
            self._find_values(part, action)

    def _find_values_inside(self, node: Comprehension, action: Action) -> None:
        """The comprehension's variables hide all others of their names."""
        own, outer, hidden = self.own, self.outer, scope_of(node).bound
        self.own = own - hidden
        self.outer = lambda name: UNKNOWN if name in hidden else outer(name)
        for part in ast.iter_child_nodes(node):
            first = node.generators[0]
            for inner in [first.target, *first.ifs] if part is first else [part]:
                self._find_values(inner, action)
        self.own, self.outer = own, outer

    def _value(self, node: ast.expr) -> tuple[str, bool] | None:
        is_read = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        if not is_read or isinstance(node, _BUILT_LATER + _NO_VALUES) or _adds_text(node):
            return None
        if isinstance(node, ast.Call) and self._is_all_of_the_record(node):
            return None
        result = self._result(node)
        is_split = isinstance(node, ast.Call) and "split" in getattr(node.func, "attr", "")
        is_list = result is Result.LIST and not isinstance(node, ast.Name) and not is_split
        if result is not Result.VALUE and not is_list:
            return None
        try:
            source = self.expression(node)
        except ImpureError:
            return None
        return (f"as_tuple({source})" if is_list else source), is_list

    def _is_all_of_the_record(self, node: ast.expr) -> bool:
        match node:
            case ast.Call(ast.Attribute(text, method)) if method in _KEEPING_ALL:
                return self._is_all_of_the_record(text)
        return isinstance(node, ast.Name) and f"{node.id}_" == self._record

    def _result(self, node: ast.expr) -> Result:
        """A guess. The sender checks that what it sends is immutable."""
        match node:
            case ast.Name(name):
                return self._results.get(name, Result.VALUE)
            case ast.Subscript(container, ast.Slice()):
                return self._result(container)
            case ast.Call():
                return self.result_of(node)
            case ast.ListComp():
                return Result.LIST
            case ast.SetComp() | ast.DictComp() | ast.Set():
                return Result.OBJECT
        return Result.VALUE

    def _note_results(self, node: ast.stmt) -> None:
        for inner in ast.walk(node.test if isinstance(node, ast.If) else node):
            match inner:
                case ast.Assign([ast.Name(name)], value) | ast.NamedExpr(ast.Name(name), value):
                    self._results[name] = self._result(value)
                case ast.Starred(ast.Name(name), ast.Store()):
                    self._results[name] = Result.LIST


class _FilterCutter(_Cutter):
    """A record that passes a `Filter` goes on to other code, so only those that fail are moved."""

    def _is_movable(self, node: ast.stmt) -> bool:
        return isinstance(node, ast.Return) or super()._is_movable(node)

    def _moved(self, node: ast.stmt) -> list[str]:
        if not isinstance(node, ast.Return):
            return super()._moved(node)
        try:
            passes = self.assigning(node.value) if node.value else "None"
        except ImpureError:
            return [GIVE_UP]
        return [f"if {passes}:", *indented([GIVE_UP]), "return"]

    def _action(self, statements: list[ast.stmt]) -> list[str]:
        return [GIVE_UP] * bool(statements)


def jumps_in(node: ast.AST) -> Iterator[ast.Break | ast.Continue]:
    """The statements in it that belong to a loop around it."""
    if isinstance(node, ast.Break | ast.Continue):
        yield node
    parts = node.orelse if isinstance(node, ast.For | ast.While) else ast.iter_child_nodes(node)
    for part in parts:
        if not isinstance(part, ast.expr):
            yield from jumps_in(part)


def _always_gives_up(lines: list[str]) -> bool:
    before = lines[: lines.index(GIVE_UP)] if GIVE_UP in lines else ["return"]
    return "return" not in map(str.strip, before)


def _adds_text(node: ast.expr) -> bool:
    sides = (node.left, node.right) if isinstance(node, ast.BinOp) else ()
    return any(isinstance(one, ast.Constant) and isinstance(one.value, str) for one in sides)
