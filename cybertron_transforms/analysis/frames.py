"""The local variables of one call in the consumer."""

import ast
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from types import FunctionType

from cybertron_transforms.analysis.conditions import Condition
from cybertron_transforms.analysis.tracker import Tracker
from cybertron_transforms.analysis.values import UNKNOWN, Carried, Seq, Table, Value, options
from cybertron_transforms.usercode.scopes import ScopeNode, scope_of

Variables = dict[str, Value]


@dataclass
class Arguments:
    """A call's arguments. With `is_open`, there may be more, all untracked, as from `*args`."""

    positional: list[Value]
    keywords: dict[str, Value] = field(default_factory=dict)
    is_open: bool = False

    def values(self) -> list[Value]:
        return [*self.positional, *self.keywords.values()]


class CallFrame:
    def __init__(
        self,
        tracker: Tracker,
        node: ScopeNode,
        home: FunctionType,
        path: tuple[Hashable, ...],
        captured: Iterable[tuple[str, Value]] = (),
    ) -> None:
        self.node = node
        self.scope = scope_of(node)
        self.home = home
        self.path = path  # The calls that led here, so that two calls do not share a pool.
        self.variables: Variables = dict(captured)
        self.returns: list[tuple[Condition, Value]] = []
        self.repeating = 0  # How many loops, `try` and `with` blocks are open.
        self.maybe_unbound: set[str] = set()  # Assigned on only some of the paths so far.
        self._tracker = tracker

    def site(self, *what: Hashable) -> Hashable:
        return (self.path, self.node, *what)

    def owns(self, name: str) -> bool:
        return name in self.scope.bound or name in self.variables

    def assign(self, name: str, value: Value) -> None:
        if self._is_unsafe(name):
            value = self._tracker.escape(value)
        elif self.repeating:
            self._tracker.put(self.site(name), value)
        self.variables[name] = value

    def load(self, name: str) -> Value:
        if name not in self.variables:
            self._tracker.leak((self.node, name))
        if self._is_unsafe(name):
            return UNKNOWN
        value = self.variables[name]
        if any(isinstance(option, Carried) for _, option in options(value)):
            value = self.variables[name] = self._tracker.each_option(value, self._recalled)
        return value

    def carry(self, before: Variables, names: Iterable[str]) -> None:
        """Resets the variables to `before`, but `names` may also hold anything assigned since."""
        self.variables = dict(before)
        for name in names:
            earlier = [before[name]] if name in before else []
            self.variables[name] = self._tracker.any_of([*earlier, Carried(self.site(name))])

    def capture(self, inner: ScopeNode, runs_at_once: bool) -> tuple[tuple[str, Value], ...]:
        """The variables that an inner scope reads. Leaks those that may change before it runs."""
        scope = scope_of(inner)
        names = [name for name in scope.mentioned if name not in scope.bound and self.owns(name)]
        for name in names:
            if name in self.scope.rebound and (name in scope.deferred or not runs_at_once):
                self._tracker.leak((self.node, name))
        return tuple((name, self.load(name)) for name in names)

    def first_parameter(self) -> Value:
        """The value of the function's first parameter, which a bare `super()` receives."""
        if isinstance(self.node, ast.FunctionDef | ast.Lambda):
            for parameter in (*self.node.args.posonlyargs, *self.node.args.args):
                return self.load(parameter.arg)
        return UNKNOWN

    def _is_unsafe(self, name: str) -> bool:
        return name in self.scope.shared or (self.node, name) in self._tracker.leaks

    def _recalled(self, value: Value) -> Value:
        if not isinstance(value, Carried):
            return value
        found = self._tracker.take(value.pool)
        if all(isinstance(option, Seq | Table) for _, option in options(found)):
            if not self._tracker.may_be_untracked(value.pool):  # As in `batch = []`, in a loop.
                return found
        return self._tracker.any_of([found, UNKNOWN])
