"""Runs the analysis a second time, cutting each visit that a record comes to.

A visit that is cut stands in for the record from there on. If nothing else then touches the record,
its actions can be sent in its place.
"""

import ast
import pickle
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from types import FunctionType

from cybertron_transforms.analysis.bindings import value_of
from cybertron_transforms.analysis.calls import Interpreter
from cybertron_transforms.analysis.conditions import NEVER
from cybertron_transforms.analysis.consumers import MAX_RUNS, Feeder
from cybertron_transforms.analysis.private_names import with_private_names
from cybertron_transforms.analysis.terms import Ref, Term
from cybertron_transforms.analysis.tracker import Place, RefusalError
from cybertron_transforms.analysis.values import (
    UNKNOWN,
    Closure,
    Const,
    Live,
    Partial,
    Value,
    const,
    is_tracked,
    options,
)
from cybertron_transforms.moving.cuts import CutCode, cut
from cybertron_transforms.moving.names import names_in
from cybertron_transforms.moving.rewriting import CutVisit, rewritten
from cybertron_transforms.moving.statements import SenderSource, indented
from cybertron_transforms.moving.visits import WHOLE_TARGET, Visit, targets_in, visit_after
from cybertron_transforms.plan import Moves, Rewrite
from cybertron_transforms.readers import Reader, Shuffle
from cybertron_transforms.usercode.origins import is_framework
from cybertron_transforms.usercode.resolver import Resolver
from cybertron_transforms.usercode.scopes import names_bound_in, parameters
from cybertron_transforms.usercode.source import source_file, syntax_of
from cybertron_transforms.wire.moved import Replay
from cybertron_transforms.wire.rewrites import compiled

MAX_VISITS = 8


@dataclass
class _Found:
    """A visit that is cut. It is given up if a record comes to it in another setting."""

    visit: Visit
    home: FunctionType
    cut: CutCode
    setting: Hashable
    records: set[Term] = field(default_factory=set)


def find_moves(
    readers: Sequence[Reader], grouped: bool, keyed: bool, resolver: Resolver
) -> tuple[Moves, list[Place], list[str]] | None:
    """Also gives the visits' places, and the steps whose outputs may hold moved records.

    It adds to the resolver's guards.
    """
    run = _Search(resolver)
    feeder = _Feeder(run, keyed)
    try:
        for _ in range(MAX_RUNS):
            run.tracker.start_run()
            records = feeder.feed_edge(readers, grouped)
            if run.tracker.settled:
                break
    except RefusalError:
        return None
    touched = {term for use in run.tracker.uses for term in use.term.lineage()}
    free = {record for record in records if record not in touched}
    visits = [one for key, one in run.found.items() if one and key not in run.tracker.leaks]
    visits = [one for one in visits if one.records & free]
    if not run.tracker.settled or not 0 < len(visits) <= MAX_VISITS:
        return None
    places = [Place(source_file(one.home), one.visit.line) for one in visits]
    try:
        return _moves(run, visits, records, free), places, list(feeder.carriers)
    except (SyntaxError, ValueError, RecursionError):  # It nests too deeply, say.
        return None


def _moves(run: "_Search", visits: list[_Found], records: list[Term], free: set[Term]) -> Moves:
    """Raises if a part does not compile, which is better found here than in a worker."""
    lines = [*run.source.lines]
    actions: list[tuple[int, int]] = []
    by_home: dict[FunctionType, list[CutVisit]] = {}
    calls: dict[Term, list[str]] = {record: [] for record in free}
    for number, found in enumerate(visits):
        lines += [f"def visit{number}({found.visit.subject}_, sent, first):"]
        lines += indented(found.cut.lines)
        for record in found.records & free:
            calls[record].append(f"(visit{number}, {len(actions)}), ")
        by_home.setdefault(found.home, []).append(
            CutVisit(found.visit, found.cut, number, len(actions))
        )
        actions += [(number, len(action.values)) for action in found.cut.actions]
    listed = (f"[{''.join(calls.get(record, ()))}]" for record in records)
    lines.append(f"VISITS = [{', '.join(listed)}]")
    rewrites = []
    for home, moves in by_home.items():
        syntax = syntax_of(home)
        assert syntax is not None
        function = rewritten(with_private_names(syntax, home.__code__), moves)
        rewrites.append(Rewrite(run.resolver.number_of(home), pickle.dumps(function)))
        compiled(rewrites[-1].syntax, home.__code__, Replay(actions))
    tags = tuple(record.args[0] for record in records if record.args)
    source = "\n".join(lines) + "\n"
    compile(source, "<moved code>", "exec")
    return Moves(source, tuple(actions), tags, tuple(rewrites))


class _Feeder(Feeder):
    def forward(self, shuffle: Shuffle, element: Value) -> None:
        self.tracker.escape(element)  # Actions mean nothing to the readers of another edge.

    def check_for_wrappers(self, output: Ref) -> None:
        """A sender does not move a record that is one."""


class _Search(Interpreter):
    def __init__(self, resolver: Resolver) -> None:
        super().__init__((), resolver)
        self.source = SenderSource(self)
        self.found: dict[Hashable, _Found | None] = {}

    def run(self, body: Sequence[ast.stmt]) -> None:
        if body is getattr(self.frame.node, "body", None) and self._is_filtered_early():
            self.frame.returns.append((self.tracker.condition, const(False)))
            self.tracker.condition = NEVER
        super().run(body)

    def evaluate(self, node: ast.expr | None) -> Value:
        if node and node is getattr(self.frame.node, "body", None) and self._is_filtered_early():
            return const(False)
        return super().evaluate(node)

    def assign(self, target: ast.expr, value: Value) -> None:
        start = targets_in(self.frame.node).get(target)
        is_unpacked = isinstance(target, ast.Tuple | ast.List) and not isinstance(start, ast.Assign)
        if start and is_unpacked and self._cut(start, WHOLE_TARGET, value):
            value = UNKNOWN
        super().assign(target, value)
        if start:
            self._cut_for_one_of(start, names_bound_in([target]))

    def _is_filtered_early(self) -> bool:
        """Cuts the function that has just begun, if one of its parameters is a record."""
        node = self.frame.node
        assert isinstance(node, ast.FunctionDef | ast.Lambda)
        is_filter = self.frame.home is self.predicate and len(self._running) == 1
        names = [parameter.arg for parameter in parameters(node.args)]
        return self._cut_for_one_of(node, names, is_filter) and is_filter

    def _cut_for_one_of(self, start: ast.AST, names: list[str], is_filter: bool = False) -> bool:
        variables = self.frame.variables
        match [name for name in names if _records_in(variables.get(name, UNKNOWN))]:
            case []:
                return False
            case [subject] if self._cut(start, subject, variables[subject], is_filter):
                variables[subject] = UNKNOWN
                return True
        # If it were cut for another call, it would replay that call's actions here too.
        if self.found.get(key := self._key(start)):
            self.tracker.leak(key)
        else:
            self.found[key] = None
        return False

    def _key(self, start: ast.AST) -> tuple[FunctionType, ast.AST]:
        return self.frame.home, start if isinstance(start, ast.For) else self.frame.node

    def _cut(self, start: ast.AST, subject: str, value: Value, is_filter: bool = False) -> bool:
        frame, records, key = self.frame, _records_in(value), self._key(start)
        others = (one for _, one in options(value) if is_tracked(one) and not _records_in(one))
        if not records or any(others) or key in self.tracker.leaks:
            return False
        if self.found.get(key, True) is None:
            return False
        known = {name: self._constant(name) for name in names_in(key[1]) if frame.owns(name)}
        setting = (start, subject, is_filter, frozenset(known.items()))
        if key not in self.found:
            self.found[key] = self._cut_visit(start, subject, known, is_filter, setting)
        if (found := self.found[key]) is None:
            return False
        if found.setting != setting:
            self.tracker.leak(key)
        found.records |= records
        return True

    def _cut_visit(
        self,
        start: ast.AST,
        subject: str,
        known: dict[str, Value],
        is_filter: bool,
        setting: Hashable,
    ) -> _Found | None:
        home = self.frame.home
        visit = visit_after(self.frame.node, start, subject)
        if visit is None or is_framework(home.__globals__.get("__name__")):
            return None
        known = known | dict.fromkeys(names_bound_in(visit.block), UNKNOWN)

        def outer(name: str) -> Value:
            return known.get(name) or value_of(self.resolver.variable(home, name))

        found = cut(self.source, outer, visit.block, subject, visit.staying(), is_filter)
        return found and _Found(visit, home, found, setting)

    def _constant(self, name: str) -> Value:
        """What a variable of this frame surely holds, if that is the same for every record."""
        frame = self.frame
        if name not in frame.variables or name in frame.maybe_unbound:
            return UNKNOWN
        value = frame.variables[name]
        is_fixed = isinstance(value, Const | Live | Partial | Closure) and not is_tracked(value)
        return frame.load(name) if is_fixed else UNKNOWN


def _records_in(value: Value) -> set[Term]:
    """The records that the value may be."""
    refs = (option for _, option in options(value) if isinstance(option, Ref))
    return {ref.term for ref in refs if ref.term.op == "record"}
