"""The immutable graph that passes read and rewrite."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any, Self, TypeVar, cast

from onyx_ir.errors import PlanError
from onyx_ir.properties import PATTERN, Pattern, Property, Setting
from onyx_ir.resources import Resources

T = TypeVar("T")
D = TypeVar("D")

MAIN = ""


@dataclass(frozen=True, eq=False, kw_only=True)
class Node:
    """A vertex or an edge. Nodes are equal by id, whatever properties they carry."""

    id: int
    settings: Mapping[Property[Any], Setting] = field(default_factory=dict)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.id == other.id

    def __hash__(self) -> int:
        return self.id

    def __getitem__(self, prop: Property[T]) -> T:
        return cast(T, self.settings[prop].value)

    def __contains__(self, prop: Property[Any]) -> bool:
        return prop in self.settings

    def get(self, prop: Property[T], default: D) -> T | D:
        return self[prop] if prop in self.settings else default

    def is_locked(self, prop: Property[Any]) -> bool:
        return prop in self.settings and self.settings[prop].locked

    def with_setting(self, prop: Property[Any], setting: Setting) -> Self:
        return replace(self, settings={**self.settings, prop: setting})


@dataclass(frozen=True, eq=False, kw_only=True)
class Vertex(Node):
    """One step: an operator, and the properties that say how it runs."""

    name: str
    operator: Any = None  # What to compute: only the engine that built the graph looks inside.


@dataclass(frozen=True, eq=False, kw_only=True)
class Edge(Node):
    """Records flowing from one vertex's output to another's port."""

    src: int
    dst: int
    output: str = MAIN
    port: str = MAIN  # Any other port is a side input.
    keyed: bool = False  # Records with equal keys must reach one task.
    encoding: Hashable = None  # How records become bytes. Only the engine looks inside.


@dataclass(frozen=True)
class Dag:
    """The whole graph. Every method that changes it returns a new one."""

    vertices: tuple[Vertex, ...]
    edges: tuple[Edge, ...]
    resources: Resources

    def vertex(self, vertex_id: int) -> Vertex:
        return self._vertex_by_id[vertex_id]

    def edges_into(self, vertex: Vertex) -> list[Edge]:
        return list(self._edges_by_end[vertex.id][0])

    def edges_from(self, vertex: Vertex) -> list[Edge]:
        return list(self._edges_by_end[vertex.id][1])

    def main_inputs(self, vertex: Vertex) -> list[Edge]:
        return [edge for edge in self.edges_into(vertex) if edge.port == MAIN]

    def parent(self, vertex: Vertex) -> Vertex | None:
        """The vertex whose tasks feed this one's one to one, if there is one."""
        inputs = self.main_inputs(vertex)
        if len(inputs) == 1 and inputs[0][PATTERN] is Pattern.ONE_TO_ONE:
            return self.vertex(inputs[0].src)
        return None

    def shuffles(self) -> list[Edge]:
        return [edge for edge in self.edges if edge[PATTERN] is Pattern.SHUFFLE]

    def topological(self) -> list[Vertex]:
        sources = {v.id: [edge.src for edge in self.edges_into(v)] for v in self.vertices}
        try:
            return [self.vertex(found) for found in TopologicalSorter(sources).static_order()]
        except CycleError as error:
            names = " -> ".join(repr(self.vertex(found).name) for found in error.args[1])
            raise PlanError(f"the graph has a cycle: {names}") from None

    def describe(self, node: Node) -> str:
        if isinstance(node, Edge):
            return f"the edge {self.vertex(node.src).name!r} -> {self.vertex(node.dst).name!r}"
        return repr(self.vertex(node.id).name)

    def annotated(self, prop: Property[T], values: Mapping[Any, T], reason: str = "") -> "Dag":
        """Sets and locks values. It is an error if another value is already locked."""
        for node in (*self.vertices, *self.edges):
            if node in values and node.is_locked(prop) and node[prop] != prop.checked(values[node]):
                raise PlanError(
                    f"the {prop} of {self.describe(node)} cannot be {values[node]}, because "
                    f"{node.settings[prop].origin} set it to {node[prop]}"
                )
        return self.overridden(prop, values, reason)

    def defaulted(self, prop: Property[T], values: Mapping[Any, T], reason: str = "") -> "Dag":
        """Sets values where there are none yet, and leaves them open to change."""
        has_value = {node for node in (*self.vertices, *self.edges) if prop in node}
        unset = {node: value for node, value in values.items() if node not in has_value}
        return self._with_values(prop, unset, reason, locked=False)

    def overridden(self, prop: Property[T], values: Mapping[Any, T], reason: str = "") -> "Dag":
        """Sets and locks values, even over locked ones. Use it only for correctness."""
        return self._with_values(prop, values, reason, locked=True)

    def reshaped(self, put: Iterable[Node] = (), remove: Iterable[Node] = ()) -> "Dag":
        """Adds nodes, or replaces those with the same id, and removes others."""
        nodes = {node: node for node in (*self.vertices, *self.edges, *put)}
        for node in remove:
            nodes.pop(node, None)
        return Dag(
            tuple(node for node in nodes.values() if isinstance(node, Vertex)),
            tuple(node for node in nodes.values() if isinstance(node, Edge)),
            self.resources,
        )

    def unused_id(self) -> int:
        """The id after the highest in use. Vertices and edges share one numbering."""
        return 1 + max((node.id for node in (*self.vertices, *self.edges)), default=-1)

    def _with_values(
        self, prop: Property[Any], values: Mapping[Any, Any], reason: str, locked: bool
    ) -> "Dag":
        if not values:
            return self
        nodes = {node: node for node in (self.edges if prop.on == "edge" else self.vertices)}
        for node in values.keys() - nodes.keys():
            is_known = node in (*self.vertices, *self.edges)
            found = self.describe(node) if is_known else f"{node!r}, which is not in the graph"
            raise PlanError(f"{prop} is set on each {prop.on}, not on {found}")
        return self.reshaped(
            nodes[node].with_setting(prop, Setting(prop.checked(value), locked, reason))
            for node, value in values.items()
        )

    @cached_property
    def _vertex_by_id(self) -> dict[int, Vertex]:
        return {vertex.id: vertex for vertex in self.vertices}

    @cached_property
    def _edges_by_end(self) -> dict[int, tuple[list[Edge], list[Edge]]]:
        ends: dict[int, tuple[list[Edge], list[Edge]]] = {v.id: ([], []) for v in self.vertices}
        for edge in self.edges:
            ends[edge.dst][0].append(edge)
            ends[edge.src][1].append(edge)
        return ends


def with_pattern(edge: Edge, pattern: Pattern, reason: str = "") -> Edge:
    """A copy of the edge with its pattern set, as every new edge needs."""
    return edge.with_setting(PATTERN, Setting(pattern, False, reason))
