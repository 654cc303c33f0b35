"""Evaluates the consumer's expressions over abstract values."""

import ast
import operator
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence

from cybertron_transforms.analysis import copies, operations
from cybertron_transforms.analysis.bindings import value_of
from cybertron_transforms.analysis.conditions import ALWAYS, NEVER, Condition, both, either
from cybertron_transforms.analysis.frames import Arguments, CallFrame
from cybertron_transforms.analysis.tracker import Place, RefusalError, Tracker
from cybertron_transforms.analysis.values import (
    NONE,
    UNKNOWN,
    Closure,
    Const,
    Live,
    Table,
    Tuple,
    Value,
    const,
)
from cybertron_transforms.usercode.resolver import Resolver
from cybertron_transforms.usercode.scopes import Comprehension, parameters

# Expressions that use their operands wholly. By name, since Python 3.14 added template strings.
_STRINGS = {"FormattedValue", "TemplateStr", "Interpolation"}
_OPAQUE = {"Set", "Starred", "UnaryOp", "Slice", *_STRINGS}


class Expressions(ABC):
    """The base of the interpreter. `Statements` adds statements, and `Interpreter` adds calls."""

    frame: CallFrame

    def __init__(self, resolver: Resolver) -> None:
        self.tracker = Tracker()
        self.resolver = resolver
        self._skippable = 0  # Above zero inside an operand that short-circuiting may skip.

    @abstractmethod
    def evaluate_call(self, node: ast.Call) -> Value: ...

    @abstractmethod
    def call(self, callee: Value, arguments: Arguments, site: Hashable) -> Value: ...

    @abstractmethod
    def attribute(self, owner: Value, name: str) -> Value: ...

    @abstractmethod
    def assign(self, target: ast.expr, value: Value) -> None: ...

    def evaluate(self, node: ast.expr | None) -> Value:
        if node is None:
            return NONE
        tracker = self.tracker
        tracker.spend()
        outer = tracker.place
        tracker.place = Place(outer.file, node.lineno)
        value = self._evaluate(node)
        tracker.place = outer
        return value

    def _evaluate(self, node: ast.expr) -> Value:
        tracker = self.tracker
        match node:
            case ast.Constant(value):
                return const(value)
            case ast.Name(name):
                return self._name(name)
            case ast.Attribute(owner, name):
                return self.attribute(self.evaluate(owner), name)
            case ast.Subscript(container, ast.Slice(low, high, step)):
                subject, *bounds = map(self.evaluate, (container, low, high, step))
                return operations.sliced(tracker, subject, bounds)
            case ast.Subscript(container, key):
                return operations.item(tracker, self.evaluate(container), self.evaluate(key))
            case ast.Call():
                return self.evaluate_call(node)
            case ast.BinOp(left, op, right):
                return operations.binary(tracker, type(op), *map(self.evaluate, (left, right)))
            case ast.Compare(left, [op], [right]):
                return self._comparison(left, op, right)
            case ast.Compare():
                self.test(node)
                return UNKNOWN
            case ast.UnaryOp(ast.Not()):
                true, false = self.test(node)
                return tracker.join([(true, const(True)), (false, const(False))])
            case ast.UnaryOp(ast.USub(), operand):
                number = self.evaluate(operand)
                if isinstance(number, Const):
                    return operations.folded(operator.neg, number.value)
                return operations.calc(tracker, "-{}", number)
            case ast.BoolOp(op, operands):
                return self._first_decisive(operands, stops_on=isinstance(op, ast.Or))
            case ast.IfExp(test, body, otherwise):
                true, false = self.test(test)
                branches = [(true, body), (false, otherwise)]
                return tracker.join([(c, self.evaluate_if(c, branch)) for c, branch in branches])
            case ast.NamedExpr(ast.Name(name), source):
                return self._walrus(name, self.evaluate(source))
            case ast.Tuple(elements) | ast.List(elements):
                return self._display(node, elements)
            case ast.Dict():
                return self._dict(node)
            case ast.JoinedStr(pieces):
                text: Value = const("")
                for piece in pieces:
                    text = self._appended(text, piece)
                return text
            case ast.DictComp() if (selection := copies.selection(self, node)) is not None:
                return selection
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                return self.comprehension(node, not isinstance(node, ast.GeneratorExp))
            case ast.Lambda():
                return self.closure(node, runs_at_once=False)
            case ast.Yield(yielded):
                tracker.put(self.frame.site("<yield>"), self.evaluate(yielded))
                return UNKNOWN
            case ast.YieldFrom(source):
                element = operations.iterate(tracker, self.evaluate(source))
                tracker.put(self.frame.site("<yield>"), element)
                return UNKNOWN
            case _ if type(node).__name__ in _OPAQUE:
                return self._escape_operands(node)
        raise RefusalError(f"{type(node).__name__} expressions are not understood")

    def evaluate_if(self, condition: Condition, node: ast.expr | None) -> Value:
        if condition == NEVER:
            return UNKNOWN
        self._skippable += 1
        with self.tracker.assuming(condition):
            value = self.evaluate(node)
        self._skippable -= 1
        return value

    def test(self, node: ast.expr) -> tuple[Condition, Condition]:
        """The conditions under which an expression may be true, and may be false."""
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                true, false = self.test(operand)
                return false, true
            case ast.BoolOp(op, [first, *rest]):
                stop = 0 if isinstance(op, ast.Or) else 1
                outcome = self.test(first)
                stopped, going = outcome[stop], outcome[1 - stop]
                self._skippable += 1
                for operand in rest:
                    with self.tracker.assuming(going):
                        outcome = self.test(operand)
                    stopped = either(stopped, both(going, outcome[stop]))
                    going = both(going, outcome[1 - stop])
                self._skippable -= 1
                return (going, stopped) if stop else (stopped, going)
            case ast.Compare(left, ops, rights) if len(ops) > 1:
                true, false, value = ALWAYS, NEVER, self.evaluate(left)
                for comparison, right in zip(ops, rights, strict=True):
                    previous, value = value, self.evaluate_if(true, right)
                    with self.tracker.assuming(true):
                        result = operations.binary(self.tracker, type(comparison), previous, value)
                        yes, no = operations.truth(self.tracker, result)
                    true, false = both(true, yes), either(false, both(true, no))
                return true, false
        return operations.truth(self.tracker, self.evaluate(node))

    def closure(self, node: ast.Lambda | ast.FunctionDef, runs_at_once: bool) -> Value:
        annotations = [parameter.annotation for parameter in parameters(node.args)]
        for part in (*node.args.defaults, *node.args.kw_defaults, *annotations):
            self.tracker.escape(self.evaluate(part))
        return Closure(node, self.frame.capture(node, runs_at_once), self.frame.home)

    def comprehension(self, node: Comprehension, runs_at_once: bool) -> Value:
        tracker, outer, condition = self.tracker, self.frame, self.tracker.condition
        iterable = self.evaluate(node.generators[0].iter)
        captured = outer.capture(node, runs_at_once)
        self.frame = CallFrame(tracker, node, outer.home, outer.path, captured)
        for clause in node.generators:
            if clause is not node.generators[0]:
                iterable = self.evaluate(clause.iter)
            self.assign(clause.target, operations.iterate(tracker, iterable))
            for test in clause.ifs:
                true, _ = self.test(test)
                tracker.condition = both(tracker.condition, true)
        if isinstance(node, ast.DictComp):
            result: Value = Table((), outer.site(node))
            operations.store(tracker, result, self.evaluate(node.key), self.evaluate(node.value))
        elif isinstance(node, ast.SetComp):
            result = tracker.escape(self.evaluate(node.elt))
        else:
            result = operations.collect(tracker, outer.site(node), self.evaluate(node.elt))
        self.frame, tracker.condition = outer, condition
        return result

    def _name(self, name: str) -> Value:
        if self.frame.owns(name):
            return self.frame.load(name)
        if name == "super":
            self.tracker.escape(self.frame.first_parameter())
        value = value_of(self.resolver.variable(self.frame.home, name))
        if name in ("locals", "eval", "exec", "vars") and not isinstance(value, Live | Const):
            raise RefusalError("it can read any local variable")
        return value

    def _walrus(self, name: str, value: Value) -> Value:
        self.frame.maybe_unbound.add(name)
        may_keep_earlier = self._skippable and name in self.frame.variables
        earlier = [self.frame.load(name)] if may_keep_earlier else []
        self.frame.assign(name, self.tracker.any_of([value, *earlier]))
        return value

    def _comparison(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Value:
        first = self.evaluate(left)
        if isinstance(op, ast.In | ast.NotIn) and isinstance(right, ast.List | ast.Set):
            # Treats the literal as a tuple, since no other code can reach it to change it.
            second = self._display(ast.Tuple([], ast.Load()), right.elts)
            if not isinstance(second, Const):
                second = self.tracker.escape(second)
        else:
            second = self.evaluate(right)
        return operations.binary(self.tracker, type(op), first, second)

    def _first_decisive(self, operands: Sequence[ast.expr], stops_on: bool) -> Value:
        results, reached = [], ALWAYS
        for operand in operands[:-1]:
            value = self.evaluate_if(reached, operand)
            with self.tracker.assuming(reached):
                true, false = operations.truth(self.tracker, value)
            results.append((both(reached, true if stops_on else false), value))
            reached = both(reached, false if stops_on else true)
        return self.tracker.join([*results, (reached, self.evaluate_if(reached, operands[-1]))])

    def _display(self, node: ast.expr, elements: Sequence[ast.expr]) -> Value:
        items: list[Value] = []
        is_counted = True
        for element in elements:
            if not isinstance(element, ast.Starred):
                items.append(self.evaluate(element))
                continue
            source = self.evaluate(element.value)
            spread = operations.spread(self.tracker, source)
            is_counted &= spread is not None
            items += [operations.iterate(self.tracker, source)] if spread is None else spread
        if isinstance(node, ast.List) or not is_counted:
            return operations.collect(self.tracker, self.frame.site(node), *items)
        constants = [item.value for item in items if isinstance(item, Const)]
        return const(tuple(constants)) if len(constants) == len(items) else Tuple(tuple(items))

    def _dict(self, node: ast.Dict) -> Value:
        pairs = [
            (self.evaluate(key) if key else UNKNOWN, self.evaluate(value))
            for key, value in zip(node.keys, node.values, strict=True)
        ]
        if None in node.keys:
            keys = (
                key if given else None for given, (key, _) in zip(node.keys, pairs, strict=True)
            )
            return copies.merged(self.tracker, [*zip(keys, (v for _, v in pairs), strict=True)])
        pools = {}
        for key, value in pairs:
            if not isinstance(key, Const):
                return self.tracker.escape(*(part for pair in pairs for part in pair))
            pools[key.value] = self.frame.site(node, key.value)
            self.tracker.put(pools[key.value], value)
        return Table(tuple(pools.items()), self.frame.site(node))

    def _appended(self, start: Value, piece: ast.expr) -> Value:
        """The start of an f-string with one more piece, which is known if both are constants."""
        is_plain = isinstance(piece, ast.FormattedValue) and piece.conversion < 0
        if isinstance(piece, ast.FormattedValue) and is_plain and piece.format_spec is None:
            piece = piece.value

        def joined(left: Value, right: Value) -> Value:
            if isinstance(left, Const) and isinstance(right, Const):
                if type(right.value) in (str, int):
                    return const(f"{left.value}{right.value}")
            return self.tracker.escape(right)

        return self.tracker.each_combination(joined, start, self.evaluate(piece))

    def _escape_operands(self, node: ast.expr) -> Value:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self.tracker.escape(self.evaluate(child))
        return UNKNOWN
