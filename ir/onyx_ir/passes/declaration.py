"""Declaring what a pass needs and writes, and checking that it keeps to that."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from onyx_ir.dag import Dag, Node
from onyx_ir.errors import PlanError
from onyx_ir.integrity import check_integrity
from onyx_ir.properties import Property

Rewrite = Callable[[Dag], Dag]


@dataclass(frozen=True)
class Pass:
    """A rewrite of the graph. Calling it also checks the result against its declaration."""

    name: str
    rewrite: Rewrite
    writes: frozenset[Property[Any]]
    requires: frozenset[Property[Any]]
    may_reshape: bool

    def __call__(self, dag: Dag) -> Dag:
        try:
            rewritten = self.rewrite(dag)
            if not isinstance(rewritten, Dag):
                raise PlanError(f"it returned {rewritten!r}, not a graph")
            if rewritten is dag:
                return dag
            if not self.may_reshape and _shape(rewritten) != _shape(dag):
                raise PlanError("it changed the graph's shape, but is an annotating pass")
            rewritten = self._signed(dag, rewritten)
            check_integrity(rewritten)
        except PlanError as error:
            raise PlanError(f"Pass {self.name}: {error}.") from None
        except Exception as error:
            error.add_note(f"in pass {self.name}")
            raise
        return rewritten

    def _signed(self, before: Dag, after: Dag) -> Dag:
        """Records this pass's name on each setting that it wrote, and refuses undeclared ones."""
        earlier = {node: node.settings for node in (*before.vertices, *before.edges)}
        signed: list[Node] = []
        for node in (*after.vertices, *after.edges):
            old = earlier.get(node, {})
            if node.settings is old:
                continue
            written = {k for k in (*old, *node.settings) if old.get(k) is not node.settings.get(k)}
            if node in earlier and (undeclared := written - self.writes):
                raise PlanError(f"it wrote {_names(undeclared)} without declaring so")
            settings = {
                prop: replace(setting, set_by=self.name) if prop in written else setting
                for prop, setting in node.settings.items()
            }
            signed.append(replace(node, settings=settings))
        return after.reshaped(signed)


def annotates(
    *writes: Property[Any], requires: Iterable[Property[Any]] = ()
) -> Callable[[Rewrite], Pass]:
    """Declares a pass that only sets properties."""
    check_declared("annotates", writes)
    return lambda fn: Pass(fn.__name__, fn, frozenset(writes), frozenset(requires), False)


def reshapes(
    *writes: Property[Any], requires: Iterable[Property[Any]] = ()
) -> Callable[[Rewrite], Pass]:
    """Declares a pass that may also add, remove or replace vertices and edges."""
    check_declared("reshapes", writes)
    return lambda fn: Pass(fn.__name__, fn, frozenset(writes), frozenset(requires), True)


def check_declared(decorator: str, writes: Iterable[object]) -> None:
    for found in writes:
        if not isinstance(found, Property):
            raise PlanError(f"@{decorator}(...) takes the properties it writes, not {found!r}.")


def check_order(passes: Iterable[Pass], given: Iterable[Property[Any]]) -> None:
    available = set(given)
    for step in passes:
        if missing := step.requires - available:
            raise PlanError(f"Pass {step.name} needs {_names(missing)}, set by no earlier pass.")
        available |= step.writes


def _shape(dag: Dag) -> object:
    return (
        [(vertex.id, vertex.name, id(vertex.operator)) for vertex in dag.vertices],
        [(e.id, e.src, e.dst, e.output, e.port, e.keyed, id(e.encoding)) for e in dag.edges],
    )


def _names(props: Iterable[Property[Any]]) -> str:
    return ", ".join(sorted(prop.name for prop in props))
