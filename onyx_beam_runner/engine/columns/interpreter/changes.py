"""Finds which shared objects a step's code may change, on any branch, without running it.

It follows each shared object through variables, containers, parameters and results. Where
it cannot follow, as into an installed library, it notes what that code gets hold of.
"""

import ast
from collections.abc import Collection, Iterable
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from cybertron_transforms.usercode.lookups import NOTHING, LinkKind, defined_in, follow
from cybertron_transforms.usercode.origins import is_class, package_of
from cybertron_transforms.usercode.source import source_file, syntax_of
from onyx_beam_runner.engine.columns.interpreter.references import (
    FROM_A_LIBRARY,
    NONE,
    Reference,
    References,
    Tie,
    attribute_of,
    given,
    held,
    items_of,
    method,
    named,
    vaguely,
)
from onyx_beam_runner.engine.columns.interpreter.scopes import CHANGING_METHODS, outline
from onyx_beam_runner.engine.columns.interpreter.unsearched import (
    USUAL_METHODS,
    Arguments,
    Keywords,
    UsersCode,
    guess_by_name,
    imported,
)
from onyx_beam_runner.engine.columns.kernels.table import name_of
from onyx_beam_runner.engine.columns.values.batch import SourceLine

_MOST_CALLS, _DEEPEST_CALL = 1000, 24


class Change(NamedTuple):
    """`name` is the variable or attribute that is assigned to, or whose container changes."""

    place: SourceLine
    name: str
    target: Reference


class Effects(NamedTuple):
    """`exposed` has what is passed to code that was not searched, and that code's own objects."""

    changes: list[Change]
    exposed: list[Change]
    results: References


class _Inner(NamedTuple):
    node: ast.FunctionDef | ast.Lambda
    outer: "_Body"


def effects_of(
    function: Any, dofn: Any, args: Arguments, keywords: Keywords, own: Collection[str] = ()
) -> Effects:
    """Leaves out assignments to the DoFn's own attributes, which guards see.

    `own` names the installed packages that are searched as the user's code.
    """
    search = _Search(dofn, own)
    for _ in range(2):  # The second time, it knows what is stored where.
        search.results.clear()
        results = search.call(given(function), args, keywords) or NONE
        if not search.stored:
            break
    changes, exposed = (
        sorted(found, key=lambda change: change[:2]) for found in (search.changes, search.exposed)
    )
    return Effects(changes, exposed, results)


class _Search:
    def __init__(self, dofn: Any, own: Collection[str]) -> None:
        self.dofn, self.users = dofn, UsersCode(own)
        self.changes: set[Change] = set()
        self.exposed: set[Change] = set()
        self.place = SourceLine()
        self.stored: Keywords = {}  # What the code puts under each shared name.
        self.results: dict[Any, References] = {}
        self._depth = 0

    def expose(self, references: Iterable[Reference]) -> None:
        self.exposed.update(Change(self.place, one.name, one) for one in references)

    def call(self, callees: References, args: Arguments, keywords: Keywords) -> References | None:
        """None if none of them is the user's code."""
        for callee in filter(self.users.is_unsearchable, callees):
            self.expose(NONE.union([callee], callee.bound or NONE, *args, *keywords.values()))
        results = [self._call(callee, args, keywords) for callee in callees]
        known = [result for result in results if result is not None]
        return NONE.union(*known) if known else None

    def _call(self, callee: Reference, args: Arguments, keywords: Keywords) -> References | None:
        live, kind = callee.live, type(callee.live)
        args = args if callee.bound is None else [callee.bound, *args]
        if kind is MethodType:
            return self.call(given(live.__func__), [given(live.__self__), *args], keywords)
        if kind is partial:
            keywords = {name: given(one) for name, one in live.keywords.items()} | keywords
            return self.call(given(live.func), [*map(given, live.args), *args], keywords)
        if kind is _Inner:
            return self._enter(live.node, live.outer.function, live.outer, args, keywords)
        if kind is FunctionType:
            node = self.users.includes(live.__globals__.get("__name__")) and syntax_of(live)
            return self._enter(node, live, None, args, keywords) if node else None
        if is_class(live):
            if not self.users.includes(live.__module__):
                return None
            self.call(given(defined_in(live, "__init__")), [NONE, *args], keywords)
            return held(NONE.union(*args, *keywords.values()))
        if type(function := defined_in(kind, "__call__")) is FunctionType:
            return self.call(given(function), [frozenset([callee]), *args], keywords)
        return None

    def _enter(
        self, node: Any, function: Any, outer: "_Body | None", args: Arguments, keywords: Keywords
    ) -> References:
        key = node if outer else function, *args, *keywords.items()
        if key in self.results:
            return self.results[key]
        if len(self.results) > _MOST_CALLS or self._depth > _DEEPEST_CALL:
            raise RecursionError("The code that is left might change anything.")
        self.results[key] = NONE
        body, place = _Body(self, function, outer), self.place
        self._depth += 1
        self.results[key] = body.run(node, args, keywords)
        self._depth -= 1
        self.place = place
        return self.results[key]


class _Body:
    """One call of a function."""

    def __init__(self, search: _Search, function: FunctionType, outer: "_Body | None") -> None:
        self.search, self.function, self._outer = search, function, outer
        self._variables: Keywords = {}
        self._results = self._first = NONE
        self._file = source_file(function)

    def run(self, node: Any, args: Arguments, keywords: Keywords) -> References:
        code = [node.body] if type(node) is ast.Lambda else node.body
        self._variables = dict.fromkeys(outline(*code).assigned, NONE)
        self._bind(node.args, args, keywords)
        self._block([ast.Return(node.body)] if type(node) is ast.Lambda else code)
        return self._results

    def _bind(self, declared: ast.arguments, args: Arguments, keywords: Keywords) -> None:
        names = [one.arg for one in declared.posonlyargs + declared.args]
        values = dict.fromkeys([*names, *(one.arg for one in declared.kwonlyargs)], NONE)
        if outer := self._outer:
            defaults = map(outer.value_of, declared.defaults[::-1])
        else:
            defaults = map(given, (self.function.__defaults__ or ())[::-1])
            values |= {
                name: given(one) for name, one in (self.function.__kwdefaults__ or {}).items()
            }
        values |= dict(zip(names[::-1], defaults, strict=False))
        values |= dict(zip(names, args, strict=False))
        values |= {name: one for name, one in keywords.items() if name in values}
        if unpacked := keywords.get("*"):
            values = {name: one | unpacked for name, one in values.items()}
        for rest in filter(None, (declared.vararg, declared.kwarg)):
            values[rest.arg] = held(NONE.union(*args[len(names) :], *keywords.values()))
        self._variables |= values
        self._first = args[0] if args else NONE

    def _block(self, code: Iterable[ast.AST]) -> None:
        for node in code:
            self._statement(node)

    def _perhaps(self, code: Iterable[ast.AST]) -> None:
        """For code that may be left at any point, or never entered."""
        ever = dict(self._variables)
        for node in code:
            self._statement(node)
            ever = {name: one | ever.get(name, NONE) for name, one in self._variables.items()}
        self._variables = ever

    def _statement(self, node: ast.AST) -> None:
        match node:
            case ast.Assign(targets, value):
                found = self.value_of(value)
                for target in targets:
                    self._assign(target, found)
            case ast.AnnAssign(target, _, value) if value:
                self._assign(target, self.value_of(value))
            case ast.AugAssign(target, _, value):
                old = self.value_of(target)
                containers = (one for one in old if issubclass(type(one.live), list | set | dict))
                self._change(node, containers)
                self._assign(target, old | held(self.value_of(value)))
            case ast.Delete(targets):
                for target in targets:
                    self._assign(target, NONE)
            case ast.Return(value) if value:
                self._results |= self.value_of(value)
            case ast.Global(names) | ast.Nonlocal(names):
                for name in names:
                    self._change(node, named(name, self.function), name)
            case ast.Import(aliases):
                for alias in aliases:
                    first = package_of(alias.name)
                    module = alias.name if alias.asname else first
                    self._variables[alias.asname or first] = imported(module)
            case ast.ImportFrom(module, aliases, level):
                found = imported("." * level + (module or ""))
                for alias in aliases:
                    self._variables[alias.asname or alias.name] = attribute_of(found, alias.name)
            case ast.FunctionDef(name):
                self._variables[name] = self._inner(node)
            case ast.For(target, items, body, orelse):
                self._assign(target, items_of(self.value_of(items)))
                self._perhaps([*body, *body, *orelse])
            case ast.While(test, body, orelse):
                self._perhaps([test, *body, test, *body, *orelse])
            case ast.If(test, body, orelse):
                self.value_of(test)
                before = dict(self._variables)
                self._block(body)
                after, self._variables = self._variables, before
                self._block(orelse)
                for name, found in after.items():
                    self._variables[name] = self._variables.get(name, NONE) | found
            case ast.withitem(value, target) if target:
                self._assign(target, vaguely(self.value_of(value)))
            case ast.expr():
                self.value_of(node)
            case _:
                self._perhaps(ast.iter_child_nodes(node))

    def _assign(self, target: ast.expr, value: References) -> None:
        match target:
            case ast.Name(name) if name in self._variables:
                self._variables[name] = value
            case ast.Name(name):
                self._store(name, value)
            case ast.Tuple(parts) | ast.List(parts):
                for part in parts:
                    self._assign(part, items_of(value))
            case ast.Starred(part):
                self._assign(part, held(value))
            case ast.Attribute(holder, name):
                owners = self.value_of(holder)
                self._change(target, (o for o in owners if o.live is not self.search.dofn), name)
                if any(one.is_sure for one in owners):
                    self._store(name, value)
                for one in attribute_of(owners, name):
                    if type(one.live) is property:
                        self.search.call(given(one.live.fset), [owners, value], {})
                self._put_in(holder, value)
            case ast.Subscript(holder, key):
                self._change(target, owners := self.value_of(holder))
                self.search.call(
                    attribute_of(owners, "__setitem__"), [self.value_of(key), value], {}
                )
                self._put_in(holder, value)

    def _store(self, name: str, value: References) -> None:
        if value:
            self.search.stored[name] = self.search.stored.get(name, NONE) | value

    def _put_in(self, holder: ast.expr, value: References) -> None:
        while isinstance(holder, ast.Attribute | ast.Subscript):
            holder = holder.value
        if type(holder) is ast.Name and holder.id in self._variables:
            if not any(one.is_sure for one in self._variables[holder.id]):
                self._variables[holder.id] |= held(value)

    def _change(self, node: Any, targets: Iterable[Reference], name: str = "") -> None:
        place = SourceLine(self._file, node.lineno)
        self.search.changes.update(
            Change(place, name or one.name, one)
            for one in targets
            if one.tie is not Tie.HOLDS and not _is_metric(one.live)
        )

    def _inner(self, node: ast.FunctionDef | ast.Lambda) -> References:
        inner = _Inner(node, self)
        return self._mentioned(frozenset([Reference("", inner, id(node), True)]))

    def _mentioned(self, found: References) -> References:
        """A function may be called by code that is not followed. A property is called now."""
        values = set(found)
        for one in found:
            if type(one.live) is property:
                values.remove(one)
                values |= self.search.call(given(one.live.fget), [one.bound or NONE], {}) or NONE
            elif type(one.live) in (FunctionType, MethodType, partial, _Inner):
                self.search.call(frozenset([one]), [], {})
        return frozenset(values)

    def read(self, name: str) -> References:
        if name in self._variables:
            return self._variables[name]
        if self._outer:
            return self._outer.read(name)
        found = named(name, follow(self.function, LinkKind.VARIABLE, name))
        return self._mentioned(found) | self.search.stored.get(name, NONE)

    def value_of(self, node: ast.AST) -> References:
        """Any use of a library's object may run its code: a subscript, an operator, a loop."""
        self.search.place = SourceLine(self._file, getattr(node, "lineno", 0))
        found = self._evaluate(node)
        self.search.expose(filter(self.search.users.is_from_a_library, found))
        return found

    def _evaluate(self, node: ast.AST) -> References:
        match node:
            case ast.Name(name):
                return self.read(name)
            case ast.Attribute(holder, name):
                return self._attribute(node, self.value_of(holder))
            case ast.Subscript(holder, key):
                self.value_of(key)
                found = self.value_of(holder)
                return held(items_of(found)) if type(key) is ast.Slice else items_of(found)
            case ast.Call():
                return self._call(node)
            case ast.Lambda():
                return self._inner(node)
            case ast.NamedExpr(target, value):
                self._assign(target, found := self.value_of(value))
                return found
            case ast.IfExp(test, body, orelse):
                self.value_of(test)
                return self.value_of(body) | self.value_of(orelse)
            case ast.BoolOp(_, values):
                return NONE.union(*map(self.value_of, values))
            case ast.Starred(value):
                return items_of(self.value_of(value))
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                for loop in node.generators:
                    self._variables = (
                        dict.fromkeys(outline(loop.target).assigned, NONE) | self._variables
                    )
                    self._assign(loop.target, items_of(self.value_of(loop.iter)))
                    self._block(loop.ifs)
        inner = (one for one in ast.iter_child_nodes(node) if isinstance(one, ast.expr))
        found = held(NONE.union(*map(self.value_of, inner)))
        if isinstance(node, ast.Yield | ast.YieldFrom):
            self._results |= found
        return NONE if isinstance(node, ast.Compare | ast.JoinedStr | ast.UnaryOp) else found

    def _attribute(self, node: ast.Attribute, owners: References) -> References:
        if node.attr in CHANGING_METHODS:
            self._change(
                node, (one for one in owners if not self._has_own_method(one.live, node.attr))
            )
        stored = self.search.stored.get(node.attr, NONE) if owners else NONE
        return self._mentioned(attribute_of(owners, node.attr)) | stored

    def _call(self, node: ast.Call) -> References:
        args = [self.value_of(one) for one in node.args]
        keywords = {one.arg or "*": self.value_of(one.value) for one in node.keywords}
        keywords |= {"*": items_of(keywords["*"])} if "*" in keywords else {}
        passed, owners, name = NONE.union(*args, *keywords.values()), NONE, ""
        if any(type(one) is ast.Starred for one in node.args):
            keywords["*"] = vaguely(passed)
        if type(function := node.func) is ast.Attribute:
            owners, name = self.value_of(function.value), function.attr
            callees = self._attribute(function, owners) | self._other_methods(function, owners)
            if name in CHANGING_METHODS:
                self._put_in(function.value, passed)
                if args and any(is_class(one.live) for one in owners):  # As `dict.update(a, b)`.
                    self._change(node, args[0])
        else:
            callees = self.value_of(function)
            name = next((name_of(one.live).rpartition(".")[2] for one in callees), "")
        if (result := self.search.call(callees, args, keywords)) is not None:
            return result
        is_unknown = all(not one.is_sure or one.live is NOTHING for one in callees)
        if is_unknown and name not in USUAL_METHODS:
            self.search.expose(passed)
        owners = frozenset(one for one in owners if type(one.live) is not ModuleType)
        guess = guess_by_name(name, type(function) is ast.Name, owners, args, keywords)
        self._change(node, guess.changed)
        is_unsearchable = self.search.users.is_unsearchable
        is_unseen = any(map(is_unsearchable, callees))
        if guess.callback_argument is not None:
            self.search.call(passed, [guess.callback_argument], {})
            if any(callable(one.live) and is_unsearchable(one) for one in passed):
                self.search.expose(passed)
        return guess.result | {FROM_A_LIBRARY} if is_unseen else guess.result

    def _has_own_method(self, live: Any, name: str) -> bool:
        member = defined_in(type(live), name)
        return type(live) is ModuleType or (
            type(member) is FunctionType and self.search.users.includes(member.__module__)
        )

    def _other_methods(self, node: ast.Attribute, owners: References) -> References:
        """Those that a call may mean, if it is of `super()` or of an object of unknown class."""
        match node.value:
            case ast.Call(ast.Name("super")):
                owners = self._first
                kinds = [base for one in owners for base in type(one.live).__mro__]
            case _ if not owners or any(not one.is_sure or one.live is NOTHING for one in owners):
                known = node.attr in CHANGING_METHODS or hasattr(dict, node.attr)
                kinds = [] if known else list(filter(is_class, self.function.__globals__.values()))
            case _:
                return NONE
        members = (defined_in(kind, node.attr) for kind in kinds)
        return NONE.union(
            *(method(one, node.attr, owners) for one in members if type(one) is FunctionType)
        )


def _is_metric(live: Any) -> bool:
    return str(type(live).__module__).startswith("apache_beam.metrics.")
