"""How many tasks a vertex starts out with. Run-time passes revise it after a shuffle."""

from onyx_ir.dag import Dag, Vertex
from onyx_ir.passes.declaration import annotates
from onyx_ir.properties import MIN_TASKS, PARALLELISM, PATTERN, PLACEMENT, Pattern

# More tasks than slots even out the end of a stage, but each task adds pre-combined output to
# the shuffle. So use few, except after a Reshuffle, which users put before slow, uneven work.
_TASKS_PER_SLOT = 2
_TASKS_PER_SLOT_AFTER_SPREADING = 4


@annotates(MIN_TASKS, requires=[PLACEMENT, PATTERN])
def fill_the_slots(dag: Dag) -> Dag:
    wanted: dict[Vertex, int] = {}
    for vertex in dag.vertices:
        if dag.parent(vertex) is None:
            spread = any(not edge.keyed for edge in dag.main_inputs(vertex))
            per_slot = _TASKS_PER_SLOT_AFTER_SPREADING if spread else _TASKS_PER_SLOT
            wanted[vertex] = per_slot * _slots_downstream(dag, vertex)
    return dag.defaulted(MIN_TASKS, wanted)


@annotates(PARALLELISM, PATTERN, requires=[MIN_TASKS])
def propagate_parallelism(dag: Dag) -> Dag:
    """Carries task counts along one-to-one edges; where a count changes, the edge shuffles."""
    counts: dict[Vertex, int] = {}
    shuffled = []
    for vertex in dag.topological():
        inputs, parent = dag.main_inputs(vertex), dag.parent(vertex)
        if parent is not None:
            default = counts[parent]
        elif inputs and inputs[0][PATTERN] is Pattern.SHUFFLE:
            default = vertex[MIN_TASKS]
        else:
            default = 1
        counts[vertex] = vertex.get(PARALLELISM, default)
        is_fixed_alone = vertex.is_locked(PARALLELISM) and not _is_fixed(dag, parent)
        if parent is not None and (counts[vertex] != default or is_fixed_alone):
            shuffled.append(inputs[0])
    dag = dag.annotated(PATTERN, dict.fromkeys(shuffled, Pattern.SHUFFLE), "the task count changes")
    return dag.defaulted(PARALLELISM, counts)


def _is_fixed(dag: Dag, vertex: Vertex | None) -> bool:
    """Whether no run-time pass can change the vertex's task count."""
    while vertex is not None and not vertex.is_locked(PARALLELISM):
        if dag.parent(vertex) is None:
            return all(edge[PATTERN] is not Pattern.SHUFFLE for edge in dag.main_inputs(vertex))
        vertex = dag.parent(vertex)
    return vertex is not None


def _slots_downstream(dag: Dag, first: Vertex) -> int:
    """The most slots open to any vertex that will inherit this one's task count."""
    most, todo = 0, [first]
    while todo:
        vertex = todo.pop()
        most = max(most, dag.resources.slots_for(vertex[PLACEMENT]))
        edges = dag.edges_from(vertex)
        todo += [dag.vertex(edge.dst) for edge in edges if edge[PATTERN] is Pattern.ONE_TO_ONE]
    return most
