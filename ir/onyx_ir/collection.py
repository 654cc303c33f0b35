"""Collectors: vertices that measure an edge's records for a run-time pass."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from onyx_ir.dag import Dag, Edge, Vertex, with_pattern
from onyx_ir.properties import Pattern


@dataclass(frozen=True)
class Collector:
    """Folds each task's records into one small value, which goes to the master."""

    metric: str
    start: Callable[[], Any]
    add: Callable[[Any, Any], Any]


def with_collector(dag: Dag, edge: Edge, collector: Collector) -> Dag:
    """Adds a vertex beside `edge`, in the producer's stage, that sees the same records."""
    vertex_id = dag.unused_id()
    name = f"{dag.vertex(edge.dst).name}/Collect({collector.metric})"
    tap = Edge(id=vertex_id + 1, src=edge.src, dst=vertex_id, output=edge.output)
    vertex = Vertex(id=vertex_id, name=name, operator=collector)
    return dag.reshaped(put=[vertex, with_pattern(tap, Pattern.ONE_TO_ONE)])
