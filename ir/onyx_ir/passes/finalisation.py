"""Passes that make final vertices, which publish results, safe to retry under any policy."""

from collections.abc import Sequence

from onyx_ir import properties as p
from onyx_ir.dag import Dag, Edge, Vertex
from onyx_ir.passes.declaration import annotates
from onyx_ir.properties import Dataflow, Store


@annotates(p.DATA_STORE, p.DATAFLOW)
def commit_finalisation_to_master(dag: Dag) -> Dag:
    """Stores a final vertex's edges on the master, so that every attempt sees the same input."""
    edges = [
        edge
        for edge in dag.edges
        if any(dag.vertex(end).get(p.FINAL, False) for end in (edge.src, edge.dst))
    ]
    return kept_by_master(dag, edges, "never rolled back")


def kept_by_master(dag: Dag, edges: Sequence[Edge], reason: str) -> Dag:
    dag = dag.overridden(p.DATA_STORE, dict.fromkeys(edges, Store.MASTER), reason)
    return dag.overridden(p.DATAFLOW, dict.fromkeys(edges, Dataflow.PULL), reason)


@annotates(p.SCHEDULE_GROUP)
def finalise_last(dag: Dag) -> Dag:
    """Puts final vertices in later schedule groups, so they publish after other work is done."""
    groups: dict[Vertex, int] = {}
    for vertex in dag.topological():
        is_final = vertex.get(p.FINAL, False)
        producers = [dag.vertex(edge.src) for edge in dag.edges_into(vertex)]
        after = [groups[src] + (is_final and not src.get(p.FINAL, False)) for src in producers]
        if is_final:
            after.append(1 + _last_chosen_group(dag))
        groups[vertex] = vertex.get(p.SCHEDULE_GROUP, max(after, default=0))
    return dag.defaulted(p.SCHEDULE_GROUP, groups)


def _last_chosen_group(dag: Dag) -> int:
    return max(vertex.get(p.SCHEDULE_GROUP, 0) for vertex in dag.vertices)
