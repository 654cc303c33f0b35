"""Pado: compute on evictable executors, and keep what is costly to lose on reserved ones."""

from onyx_ir import properties as p
from onyx_ir.collection import Collector
from onyx_ir.dag import MAIN, Dag, Vertex
from onyx_ir.passes.declaration import annotates
from onyx_ir.properties import RESERVED, TRANSIENT, Dataflow, Pattern

# Transient slots get many short tasks, since an eviction loses the one that is running.
_TASKS_PER_TRANSIENT_SLOT = 16
_TASKS_PER_SLOT_WHEN_CACHED = 4


@annotates(p.PLACEMENT, requires=[p.PATTERN])
def place_by_eviction_cost(dag: Dag) -> Dag:
    """Places on reserved executors the vertices whose loss would rerun many parents."""
    # Prefer the reserved type, but take any that is not transient.
    safe = min(
        dag.resources.slots.keys() - {TRANSIENT}, key=lambda t: (t != RESERVED, t), default=""
    )
    if not safe:
        everywhere = dict.fromkeys(dag.vertices, p.ANYWHERE)
        return dag.defaulted(p.PLACEMENT, everywhere, "there are no reserved executors")
    placed: dict[Vertex, str] = {}
    for vertex in dag.topological():
        parent = dag.parent(vertex)
        if parent is not None and isinstance(vertex.operator, Collector):
            placed[vertex] = placed[parent]
            continue
        gathers = any(edge.keyed for edge in dag.edges_into(vertex))
        follows_reserved = parent is not None and placed[parent] == safe
        costly = gathers or (follows_reserved and not _reads_computed_side_input(dag, vertex))
        best = safe if costly or vertex.get(p.FINAL, False) else TRANSIENT
        placed[vertex] = vertex.get(p.PLACEMENT, best)
    has_transient = TRANSIENT in dag.resources.slots
    reason = "" if has_transient else "there are no transient executors: reserved ones stand in"
    return dag.defaulted(p.PLACEMENT, placed, reason)


@annotates(p.DATAFLOW, requires=[p.PLACEMENT])
def push_off_transient(dag: Dag) -> Dag:
    """Pushes the output of transient vertices, so that it survives their eviction."""
    edges = [edge for edge in dag.edges if dag.vertex(edge.src)[p.PLACEMENT] == TRANSIENT]
    return dag.annotated(p.DATAFLOW, dict.fromkeys(edges, Dataflow.PUSH), "escapes evictions")


@annotates(p.CACHING, requires=[p.PLACEMENT])
def cache_transient_inputs(dag: Dag) -> Dag:
    """Caches output that several transient vertices read, as an iterative job's rounds do."""
    edges = []
    for vertex in dag.vertices:
        readers = [
            edge
            for edge in dag.edges_from(vertex)
            if edge[p.PATTERN] is Pattern.ONE_TO_ONE
            and dag.vertex(edge.dst)[p.PLACEMENT] == TRANSIENT
        ]
        if len(readers) > 1:
            edges += readers
    return dag.defaulted(p.CACHING, dict.fromkeys(edges, True), "read again in later stages")


@annotates(p.MIN_TASKS, requires=[p.PLACEMENT])
def shorten_transient_tasks(dag: Dag) -> Dag:
    slots = dag.resources.slots.get(TRANSIENT, 0)
    wanted: dict[Vertex, int] = {}
    for vertex in dag.vertices:
        if slots and vertex[p.PLACEMENT] == TRANSIENT:
            first = _first_of_chain(dag, vertex)
            is_transient = first[p.PLACEMENT] == TRANSIENT
            per_slot = _TASKS_PER_TRANSIENT_SLOT if is_transient else _TASKS_PER_SLOT_WHEN_CACHED
            wanted[first] = slots * per_slot
    return dag.defaulted(p.MIN_TASKS, wanted, "an eviction loses little")


def _reads_computed_side_input(dag: Dag, vertex: Vertex) -> bool:
    """True if a side input comes from beyond a source's chain, which marks a new round of work."""
    return any(
        dag.main_inputs(_first_of_chain(dag, dag.vertex(edge.src)))
        for edge in dag.edges_into(vertex)
        if edge.port != MAIN
    )


def _first_of_chain(dag: Dag, vertex: Vertex) -> Vertex:
    while (parent := dag.parent(vertex)) is not None:
        vertex = parent
    return vertex
