"""Follows calls into the user's functions and methods. Any other callee uses all it is given."""

import ast
import functools
import operator
from collections.abc import Hashable, Iterable
from dataclasses import replace
from types import FunctionType, MethodType, ModuleType

from cybertron_transforms.analysis import containers, copies, models, operations, parsing, searches
from cybertron_transforms.analysis.bindings import lifted, value_of
from cybertron_transforms.analysis.conditions import NEVER
from cybertron_transforms.analysis.frames import Arguments, CallFrame
from cybertron_transforms.analysis.methods import call_on_record
from cybertron_transforms.analysis.private_names import with_private_names
from cybertron_transforms.analysis.record_classes import RecordClasses
from cybertron_transforms.analysis.statements import Statements
from cybertron_transforms.analysis.terms import Ref
from cybertron_transforms.analysis.tracker import Place, RefusalError
from cybertron_transforms.analysis.values import (
    NONE,
    UNKNOWN,
    Closure,
    Const,
    Copy,
    Live,
    Match,
    Partial,
    Seq,
    Table,
    Tuple,
    Value,
    const,
    doubted,
    is_tracked,
    live,
)
from cybertron_transforms.usercode.origins import is_class, is_standard_function, name_of
from cybertron_transforms.usercode.resolver import Resolver
from cybertron_transforms.usercode.scopes import parameters, scope_of
from cybertron_transforms.usercode.source import FunctionNode, source_file, syntax_of

MAX_CALL_DEPTH = 10
_PLACEHOLDER = getattr(functools, "Placeholder", object())  # New in Python 3.14.


class Interpreter(Statements):
    def __init__(self, hinted_classes: Iterable[type], resolver: Resolver) -> None:
        super().__init__(resolver)
        self.predicate: object = None  # The function of the `Filter` that is being run, if any.
        self.classes = RecordClasses(hinted_classes, self.resolver)
        self._running: list[FunctionNode] = []

    def attribute(self, owner: Value, name: str) -> Value:
        def of(value: Value) -> Value:
            if isinstance(value, Live):
                if method := searches.method_of(value, name):
                    return method
                return value_of(self.resolver.attribute(value.target, name))
            if not isinstance(value, Ref) or not value.term.is_field or name.startswith("__"):
                return self.tracker.escape(value)
            result = self._call_member(value, name, None, self.tracker.place)
            return self.tracker.derive(value, "attr", name) if result is None else result

        return self.tracker.each_option(owner, of)

    def evaluate_call(self, node: ast.Call) -> Value:
        site = self.frame.site(node)
        if not isinstance(node.func, ast.Attribute):
            return self._call_written(self.evaluate(node.func), node, site)
        owner, name = self.evaluate(node.func.value), node.func.attr
        if isinstance(owner, Live):
            return self._call_written(self.attribute(owner, name), node, site)
        is_sort = isinstance(owner, Seq) and not owner.doubtful and name == "sort"
        is_join = isinstance(owner, Const) and name == "join"
        arguments = self._arguments(node, is_sort or is_join)
        return self.tracker.each_option(
            owner, lambda receiver: self._call_method(receiver, name, arguments, site)
        )

    def call(self, callee: Value, arguments: Arguments, site: Hashable) -> Value:
        def call_one(function: Value) -> Value:
            result = self._call(function, arguments, site)
            return self.tracker.escape(function, *arguments.values()) if result is None else result

        return self.tracker.each_option(callee, call_one)

    def _call_written(self, callee: Value, node: ast.Call, site: Hashable) -> Value:
        """Makes a call, some of which are understood only by how their arguments are written."""
        if (parsed := parsing.written_call(self, callee, node, site)) is not None:
            return parsed
        match node:
            case ast.Call(args=[ast.Call(ast.Name() as inner) as pairs], keywords=[]):
                if callee == live(dict) and self.evaluate(inner) == live(zip):
                    given = self._arguments(pairs, runs_at_once=False)
                    if table := containers.named_cells(self.tracker, given, site):
                        return table
                    zipped = self.call(live(zip), given, self.frame.site(pairs))
                    return self.call(callee, Arguments([zipped]), site)
        return self.call(callee, self._arguments(node, models.runs_at_once(callee, node)), site)

    def _arguments(self, node: ast.Call, runs_at_once: bool) -> Arguments:
        arguments = Arguments([])
        for argument in node.args:
            if isinstance(argument, ast.GeneratorExp) and argument is node.args[0]:
                is_drained = runs_at_once and all(map(_is_inert, [*node.args[1:], *node.keywords]))
                arguments.positional.append(self.comprehension(argument, is_drained))
                continue
            if isinstance(argument, ast.Starred):
                value = self.evaluate(argument.value)
                values = operations.spread(self.tracker, value)
            else:
                values = [value := self.evaluate(argument)]
            if values is None or arguments.is_open:
                arguments.is_open = True
                self.tracker.escape(value)
            else:
                arguments.positional += values
        for keyword in node.keywords:
            if keyword.arg is None:
                arguments.is_open = True
                self.tracker.escape(self.evaluate(keyword.value))
            elif keyword.arg == "key" and isinstance(keyword.value, ast.Lambda):
                arguments.keywords["key"] = self.closure(keyword.value, runs_at_once)
            else:
                arguments.keywords[keyword.arg] = self.evaluate(keyword.value)
        return arguments

    def _call_method(self, owner: Value, name: str, arguments: Arguments, site: Hashable) -> Value:
        result = None
        if isinstance(owner, Live):
            result = self.call(self.attribute(owner, name), arguments, site)
        elif isinstance(owner, Seq | Table) and not arguments.is_open:
            result = containers.call_on_collection(self, owner, name, arguments, site)
        elif isinstance(owner, Copy) and not arguments.is_open:
            result = copies.call_on_copy(self.tracker, owner, name, arguments)
        elif isinstance(owner, Match) and not arguments.is_open:
            result = searches.call_on_match(self.tracker, owner, name, arguments, site)
        elif operations.is_data(owner) and not arguments.is_open:
            result = call_on_record(self.tracker, owner, name, arguments)
            if result is None and owner.term.is_field:
                result = self._call_member(owner, name, arguments, site)
            if result is None and owner.term.is_field:
                result = copies.call_on_dict(self.tracker, owner, name, arguments)
        return self.tracker.escape(owner, *arguments.values()) if result is None else result

    def _call_member(
        self, record: Ref, name: str, arguments: Arguments | None, site: Hashable
    ) -> Value | None:
        """Follows a method, or with no arguments a property, of the class the record likely has.

        The arguments escape and the result is blurred, because the guess may be wrong. Such a
        record goes whole, but its own method then gets the arguments and makes the result.
        """
        found = self.classes.member(name, is_property=arguments is None)
        if found is None:
            return None
        cls, function = found
        self.tracker.derive(record, "class", name_of(cls), name)
        self.tracker.escape(*(arguments.values() if arguments else ()))
        result = self.call(live(function), Arguments([record], is_open=True), (site, name))
        return doubted(self.tracker.blur(result))

    def _call(self, callee: Value, arguments: Arguments, site: Hashable) -> Value | None:
        match callee:
            case Partial(function, leading):
                positional = [*leading, *arguments.positional]
                return self.call(function, replace(arguments, positional=positional), site)
            case Closure(node, captured, home) if is_tracked(Tuple((callee, *arguments.values()))):
                return self._follow(node, home, captured, arguments, {}, site)
            case Live(target):
                return self._call_live(target, arguments, site)
        return None

    def _call_live(self, target: object, arguments: Arguments, site: Hashable) -> Value | None:
        if target is vars and not arguments.positional:
            raise RefusalError("it can read any local variable")
        if (model := models.model_of(target)) is not None:
            return None if arguments.is_open else model(self, arguments, site)
        if type(target) in (operator.itemgetter, operator.attrgetter):
            return models.call_getter(self, target, arguments)
        if type(target) is MethodType:
            function, owner = (
                live(self.resolver.part(target, n)) for n in ("__func__", "__self__")
            )
            return self.call(Partial(function, (owner,)), arguments, site)
        if type(target) is functools.partial:
            if any(one is _PLACEHOLDER for one in target.args) or not self.resolver.enter(target):
                return None
            keywords = {name: const(value) for name, value in target.keywords.items()}
            given = replace(arguments, keywords=keywords | arguments.keywords)
            inner = lifted(self.resolver.part(target, "func"))
            return self.call(Partial(inner, (*map(const, target.args),)), given, site)
        if type(target) is not FunctionType:  # Not `isinstance`, which a proxy would pass.
            if is_class(target) or type(target) is ModuleType:
                return None
            return self.call(value_of(self.resolver.attribute(target, "__call__")), arguments, site)
        if is_standard_function(target) or not any(map(is_tracked, arguments.values())):
            return None
        node = syntax_of(target)
        if node is None:
            if not self._running:
                self.tracker.place = Place(f"the source of {target.__name__} is missing or stale")
            return None
        if not self.resolver.enter(target):
            raise RefusalError("its code may replace a function's code or defaults")
        node = with_private_names(node, target.__code__)
        return self._follow(node, target, (), arguments, defaults_of(node, target), site)

    def _follow(
        self,
        node: FunctionNode,
        home: FunctionType,
        captured: Iterable[tuple[str, Value]],
        arguments: Arguments,
        defaults: dict[str, Value],
        site: Hashable,
    ) -> Value | None:
        tracker = self.tracker
        is_too_deep = node in self._running or len(self._running) >= MAX_CALL_DEPTH
        if is_too_deep or not scope_of(node).is_supported:
            if not self._running:
                tracker.place = Place(source_file(home), node.lineno)
            return None
        given = self._match_parameters(node.args, arguments)
        if given is None:
            return None
        outer, condition, place = getattr(self, "frame", None), tracker.condition, tracker.place
        frame = self.frame = CallFrame(tracker, node, home, (site,), captured)
        tracker.place = Place(source_file(home), node.lineno)
        self._running.append(node)
        for name in (parameter.arg for parameter in parameters(node.args)):
            default = UNKNOWN if arguments.is_open else defaults.get(name, UNKNOWN)
            frame.assign(name, given.get(name, default))
        if isinstance(node, ast.Lambda):
            frame.returns.append((condition, self.evaluate(node.body)))
        else:
            self.run(node.body)
            if tracker.condition != NEVER:
                frame.returns.append((tracker.condition, NONE))
        tracker.condition = condition
        result = tracker.join(frame.returns)
        if frame.scope.is_generator:
            tracker.escape(result)
            result = Seq(frame.site("<yield>"))
        self._running.pop()
        if outer is not None:
            self.frame = outer
        tracker.place = place
        return result

    def _match_parameters(
        self, signature: ast.arguments, arguments: Arguments
    ) -> dict[str, Value] | None:
        names = [parameter.arg for parameter in (*signature.posonlyargs, *signature.args)]
        given = dict(zip(names, arguments.positional, strict=False))
        extra = tuple(arguments.positional[len(names) :])
        if signature.vararg:
            rest = Tuple(extra)
            given[signature.vararg.arg] = self.tracker.escape(rest) if arguments.is_open else rest
        elif extra:
            return None
        by_keyword = {parameter.arg for parameter in (*signature.args, *signature.kwonlyargs)}
        for name, value in arguments.keywords.items():
            if name in by_keyword and name not in given:
                given[name] = value
            else:
                self.tracker.escape(value)
        return given


def _is_inert(argument: ast.AST) -> bool:
    """Whether evaluating it neither assigns to a variable nor lets other code of ours run."""
    return not any(
        isinstance(n, ast.NamedExpr | ast.Yield | ast.YieldFrom) for n in ast.walk(argument)
    )


def defaults_of(node: FunctionNode, function: FunctionType) -> dict[str, Value]:
    names = [parameter.arg for parameter in (*node.args.posonlyargs, *node.args.args)]
    found = dict(zip(reversed(names), reversed(function.__defaults__ or ()), strict=False))
    return {name: const(value) for name, value in (found | (function.__kwdefaults__ or {})).items()}
