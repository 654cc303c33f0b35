"""Writes the consumer's pure expressions again, as source that a sender can run by itself.

The user's variables get a trailing underscore, which no other name in that source has. Constants
are spelled out, so the source needs none of the user's modules.
"""

import ast
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from cybertron_transforms.analysis.calls import Interpreter
from cybertron_transforms.analysis.searches import may_run_in_sender, pattern_of
from cybertron_transforms.analysis.values import UNKNOWN, Const, Live, Value, const, live
from cybertron_transforms.moving.library import (
    ENCODINGS,
    METHODS,
    PureFunction,
    Result,
    function_for,
)
from cybertron_transforms.usercode.constants import spelled
from cybertron_transforms.usercode.scopes import Comprehension, names_bound_in

OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.RShift: ">>",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.In: "in",
    ast.NotIn: "not in",
    ast.Is: "is",
    ast.IsNot: "is not",
    ast.And: "and",
    ast.Or: "or",
    ast.Not: "not ",
    ast.USub: "-",
    ast.UAdd: "+",
}
_MAY_MAKE_SETS = (ast.Sub, ast.BitAnd, ast.BitOr, ast.BitXor)
_CHECKED: dict[type, str] = {ast.Mult: "times", ast.Mod: "modulo"}  # These could make huge text.
# A field of `str.format` that only picks an argument, with a width that is fixed and no locale.
_PLAIN_FIELD = re.compile(r"\{\w*(![rsa])?(:[^{}n]*)?\}")
_CONVERSIONS = {-1: "", ord("r"): "repr", ord("s"): "str", ord("a"): "ascii"}
_PLAIN_CLASSES = (str, bytes, int, float, bool, dict, list, tuple)
_LARGEST_EXPONENT = 16
# How many positional arguments these take before one that moved code must not give.
_BEFORE_FLAGS = {"re.compile": 1, "re.sub": 3}
_BEFORE_OPTIONS = {"iter": 1, "str": 1, "csv.reader": 1, "csv.DictReader": 2} | {
    f"urllib.parse.{name}": 1 for name in ("unquote", "parse_qs", "parse_qsl")
}


class ImpureError(Exception):
    """The code depends on more than the record, may have an effect, or is not understood."""


class PureExpressions(ABC):
    def __init__(self, run: Interpreter, outer: Callable[[str], Value], own: set[str]) -> None:
        """`own` has the variables that the moved code assigns, and `outer` resolves the rest."""
        self.run, self.outer, self.own = run, outer, own
        self._may_assign = False

    @abstractmethod
    def shared(self, expression: str) -> str:
        """The name of an object that is made once."""

    @abstractmethod
    def helper(self, callee: Value) -> str:
        """The name of a copy of one of the user's functions."""

    def known(self, node: ast.expr) -> Value:
        """What a name or a dotted name refers to, unless that is up to the record."""
        match node:
            case ast.Name(name) if name not in self.own:
                return self.outer(name)
            case ast.Attribute(owner, name) if isinstance(found := self.known(owner), Live):
                return self.run.attribute(found, name)
        return UNKNOWN

    def result_of(self, node: ast.Call) -> Result:
        callee = self.known(node.func)
        if isinstance(callee, Live) and (function := function_for(callee.target)):
            return function.result
        method = self._method_of(node)
        return METHODS.get(method.attr, Result.VALUE) if method else Result.VALUE

    def assigning(self, node: ast.expr) -> str:
        """For an expression that runs just when it did in the consumer, and so may hold `:=`."""
        self._may_assign = True
        try:
            return self.expression(node)
        finally:
            self._may_assign = False

    def expression(self, node: ast.expr) -> str:
        write = self.expression
        match node:
            case ast.Constant(value) if value is None or isinstance(value, str | bytes | int):
                return f"({value!r})"
            case ast.Constant(float(value)):
                return f"({ast.unparse(node)})" if value > 1e308 else f"({value!r})"
            case ast.Name(name) if name in self.own:
                return f"{name}_"
            case ast.Name() | ast.Attribute() if (found := self.known(node)) != UNKNOWN:
                return self.constant(found)
            case ast.Attribute(owner, name) if not name.startswith("_"):
                return f"field({write(owner)}, {name!r})"
            case ast.Subscript(container, ast.Slice(low, high, step)):
                bounds = (write(bound) if bound else "" for bound in (low, high, step))
                return f"{write(container)}[{':'.join(bounds)}]"
            case ast.Subscript(container, key):
                return f"{write(container)}[{write(key)}]"
            case ast.BinOp(left, ast.Pow(), ast.Constant(int(exponent) | float(exponent))):
                if exponent <= _LARGEST_EXPONENT:
                    return f"({write(left)} ** {exponent!r})"
            case ast.BinOp(left, op, right):
                return self.arithmetic(write(left), op, right)
            case ast.UnaryOp(op, operand) if type(op) in OPERATORS:
                return f"({OPERATORS[type(op)]}{write(operand)})"
            case ast.BoolOp(op, operands):
                return f"({f' {OPERATORS[type(op)]} '.join(map(write, operands))})"
            case ast.Compare(left, ops, rights):
                rest = (self._compared(*pair, len(ops)) for pair in zip(ops, rights, strict=True))
                return f"({write(left)} {' '.join(rest)})"
            case ast.IfExp(test, body, otherwise):
                return f"({write(body)} if {write(test)} else {write(otherwise)})"
            case ast.NamedExpr(target, value) if self._may_assign:
                return f"({self.target(target)} := {write(value)})"
            case ast.JoinedStr(pieces):
                return f"''.join([{self._items(pieces)}])"
            case ast.FormattedValue(value, conversion, spec) if _is_fixed_format(spec):
                converted = f"{_CONVERSIONS[conversion]}({write(value)})"
                return f"format({converted}, {write(spec) if spec else repr('')})"
            case ast.Tuple(items):
                return f"({self._items(items)})"
            case ast.List(items):
                return f"[{self._items(items)}]"
            case ast.Set(items):
                return f"sealed({{{self._items(items)}}})"
            case ast.Dict(keys, values):
                pairs = zip(keys, map(write, values), strict=True)
                entries = (
                    f"{write(key)}: {value}" if key else f"**{value}" for key, value in pairs
                )
                return f"{{{', '.join(entries)}}}"
            case ast.ListComp() | ast.DictComp() | ast.SetComp():
                return self._comprehension(node)
            case ast.Call() if self.result_of(node) is not Result.ITERATOR:
                return self._call(node)
        raise ImpureError

    def arithmetic(self, left: str, op: ast.operator, right: ast.expr) -> str:
        if type(op) not in OPERATORS:
            raise ImpureError
        if checked := _CHECKED.get(type(op)):
            return f"{checked}({left}, {self.expression(right)})"
        source = f"({left} {OPERATORS[type(op)]} {self.expression(right)})"
        return f"sealed{source}" if isinstance(op, _MAY_MAKE_SETS) else source

    def iterable(self, node: ast.expr) -> str:
        """For a value that is iterated over at once and then forgotten, as an iterator may be."""
        if isinstance(node, ast.GeneratorExp):
            return self._comprehension(node)
        return self._call(node) if isinstance(node, ast.Call) else self.expression(node)

    def target(self, node: ast.expr) -> str:
        match node:
            case ast.Name(name) if name in self.own:
                return f"{name}_"
            case ast.Starred(inner):
                return f"*{self.target(inner)}"
            case ast.Tuple(parts) | ast.List(parts):
                return f"[{', '.join(map(self.target, parts))}]"
        raise ImpureError

    def constant(self, value: Value) -> str:
        match value:
            case Const(frozenset()):
                return self.shared(f"sealed({value.spelling})")
            case Const(data) if not _holds_a_set(data):
                return self.shared(value.spelling)
            case Live(re.Pattern() as pattern) if may_run_in_sender(pattern):
                return self.shared(f"re.compile({pattern.pattern!r}, {pattern.flags})")
        raise ImpureError

    @contextmanager
    def _inner_scope(self, names: Sequence[str]) -> Iterator[None]:
        outer = self.own, self._may_assign
        self.own, self._may_assign = self.own | {*names}, False
        try:
            yield
        finally:
            self.own, self._may_assign = outer

    def _items(self, nodes: Sequence[ast.expr]) -> str:
        return "".join(
            f"*{self.iterable(node.value)}, "
            if isinstance(node, ast.Starred)
            else f"{self.expression(node)}, "
            for node in nodes
        )

    def _compared(self, op: ast.cmpop, right: ast.expr, comparisons: int) -> str:
        if isinstance(op, ast.Is | ast.IsNot):  # Other objects are copied by a shuffle.
            if not (isinstance(right, ast.Constant) and type(right.value) in (bool, type(None))):
                raise ImpureError
        elif isinstance(op, ast.In | ast.NotIn) and comparisons == 1:
            if isinstance(right, ast.Set):
                return f"{OPERATORS[type(op)]} {{{self._items(right.elts)}}}"
            if isinstance(found := self.known(right), Const):
                return f"{OPERATORS[type(op)]} {self.shared(spelled(found.value))}"
        return f"{OPERATORS[type(op)]} {self.expression(right)}"

    def _comprehension(self, node: Comprehension) -> str:
        with self._inner_scope([]):
            iterables = [self.iterable(node.generators[0].iter)]
        with self._inner_scope(names_bound_in(clause.target for clause in node.generators)):
            iterables += [self.iterable(clause.iter) for clause in node.generators[1:]]
            clauses = "".join(
                f" for {self.target(clause.target)} in {iterable}"
                + "".join(f" if {self.expression(test)}" for test in clause.ifs)
                for clause, iterable in zip(node.generators, iterables, strict=True)
            )
            if isinstance(node, ast.DictComp):
                return f"{{{self.expression(node.key)}: {self.expression(node.value)}{clauses}}}"
            inside = self.expression(node.elt) + clauses
        if isinstance(node, ast.SetComp):
            return f"sealed({{{inside}}})"
        return f"[{inside}]" if isinstance(node, ast.ListComp) else f"({inside})"

    def _call(self, node: ast.Call) -> str:
        if any(keyword.arg is None for keyword in node.keywords):
            raise ImpureError
        if method := self._method_of(node):
            return self._method_call(method, node)
        callee = self.known(node.func)
        if callee == live(isinstance) and len(node.args) == 2 and not node.keywords:
            return f"is_instance({self.expression(node.args[0])}, {self._classes(node.args[1])})"
        if isinstance(callee, Live) and (function := function_for(callee.target)):
            return self._library_call(function, node)
        keywords = "".join(f"{one.arg}_={self.expression(one.value)}, " for one in node.keywords)
        return f"{self.helper(callee)}({self._items(node.args)}{keywords})"

    def _method_of(self, node: ast.Call) -> ast.Attribute | None:
        """None unless it is a method of some data or of a pattern."""
        if not isinstance(node.func, ast.Attribute):
            return None
        owner = self.known(node.func.value)
        return None if isinstance(owner, Live) and not pattern_of(owner) else node.func

    def _method_call(self, method: ast.Attribute, node: ast.Call) -> str:
        if method.attr not in METHODS:
            raise ImpureError
        if method.attr in ("encode", "decode"):
            for given in (*node.args, *(keyword.value for keyword in node.keywords)):
                if not (isinstance(given, ast.Constant) and given.value in ENCODINGS):
                    raise ImpureError
        if method.attr == "format":
            template = method.value.value if isinstance(method.value, ast.Constant) else None
            if not isinstance(template, str) or "{" in _PLAIN_FIELD.sub("", template):
                raise ImpureError
        is_join = method.attr == "join" and len(node.args) == 1
        arguments = f"{self.iterable(node.args[0])}, " if is_join else self._items(node.args)
        return f"{self.expression(method.value)}.{method.attr}({arguments}{self._keywords(node)})"

    def _library_call(self, function: PureFunction, node: ast.Call) -> str:
        name, given = function.source, node.args
        if not self._is_plain_call(name, node):
            raise ImpureError
        if not function.reads_iterators or not given or isinstance(given[0], ast.Starred):
            arguments = self._items(given)
        elif name in ("map", "filter") and len(given) == 2:
            arguments = f"{self._function(given[0])}, {self.iterable(given[1])}, "
        elif name == "zip":
            arguments = "".join(f"{self.iterable(one)}, " for one in given)
        elif name == "sorted" and not any(keyword.arg == "key" for keyword in node.keywords):
            arguments = f"unsealed({self.iterable(given[0])}), {self._items(given[1:])}"
        else:
            arguments = f"{self.iterable(given[0])}, {self._items(given[1:])}"
        source = f"{name}({arguments}{self._keywords(node)})"
        if function.result is Result.INSTANCE:
            return f"view({source})"
        return f"sealed({source})" if function.result is Result.SET else source

    def _is_plain_call(self, name: str, node: ast.Call) -> bool:
        """False if an argument could name a codec or a dialect, or be a slow pattern."""
        given, keywords = node.args, {keyword.arg for keyword in node.keywords}
        if name.startswith("re."):
            first = given[0] if given else ast.Constant(None)
            known = const(first.value) if isinstance(first, ast.Constant) else self.known(first)
            pattern, most = pattern_of(known), _BEFORE_FLAGS.get(name, 2)
            return (
                bool(pattern and may_run_in_sender(pattern)) and len(given) <= most and not keywords
            )
        if name not in _BEFORE_OPTIONS:
            return True
        is_counted = not any(isinstance(one, ast.Starred) for one in given)
        is_short = is_counted and len(given) <= _BEFORE_OPTIONS[name]
        return is_short and keywords.isdisjoint(["dialect", "encoding", "errors"])

    def _keywords(self, node: ast.Call) -> str:
        def value(keyword: ast.keyword) -> str:
            return (self._function if keyword.arg == "key" else self.expression)(keyword.value)

        return "".join(f"{keyword.arg}={value(keyword)}, " for keyword in node.keywords)

    def _function(self, node: ast.expr) -> str:
        """One that is given to `map` or as a sort key, and is called with one argument."""
        match node:
            case ast.Constant(None):
                return "None"
            case ast.Lambda(ast.arguments([], [ast.arg(name)], None, [], _, None, []), body):
                with self._inner_scope([name]):
                    return f"(lambda {name}_: {self.expression(body)})"
            case ast.Attribute(owner, name) if self.known(owner) == live(str):
                if METHODS.get(name) is Result.VALUE and name != "format":
                    return f"str.{name}"
        callee = self.known(node)
        if isinstance(callee, Live) and (function := function_for(callee.target)):
            if function.result is not Result.VALUE or function.source.startswith("re."):
                raise ImpureError
            return function.source
        return self.helper(callee)

    def _classes(self, node: ast.expr) -> str:
        parts = node.elts if isinstance(node, ast.Tuple) else [node]
        names = {live(cls): cls.__name__ for cls in _PLAIN_CLASSES}
        found = [self.known(part) for part in parts]
        if not all(isinstance(one, Live) and one in names for one in found):
            raise ImpureError
        return f"({''.join(f'{names[one]}, ' for one in found if isinstance(one, Live))})"


def _is_fixed_format(spec: ast.expr | None) -> bool:
    """Whether its width is a constant, and it does not ask for the locale."""
    pieces = spec.values if isinstance(spec, ast.JoinedStr) else [spec] if spec else []
    return all(isinstance(one, ast.Constant) and "n" not in str(one.value) for one in pieces)


def _holds_a_set(data: object) -> bool:
    return type(data) is frozenset or (type(data) is tuple and any(map(_holds_a_set, data)))
