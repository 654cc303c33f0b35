from onyx_beam_runner.translation.operators import Regroup
from onyx_ir.dag import Dag
from onyx_ir.errors import PlanError
from onyx_ir.passes.declaration import annotates
from onyx_ir.properties import ANYWHERE, PLACEMENT, TRANSIENT


@annotates(PLACEMENT)
def group_where_hinted(dag: Dag) -> Dag:
    """Groups are made where their readers run, rather than made elsewhere and sent again."""
    placed = {}
    for vertex in dag.vertices:
        readers = [dag.vertex(edge.dst) for edge in dag.edges_from(vertex)]
        wanted = {reader.get(PLACEMENT, ANYWHERE) for reader in readers}
        if isinstance(vertex.operator, Regroup) and len(wanted) == 1 and ANYWHERE not in wanted:
            placed[vertex] = wanted.pop()
    return dag.defaulted(PLACEMENT, placed, "its readers are there") if placed else dag


def check_placements(dag: Dag) -> None:
    known = {ANYWHERE, TRANSIENT, *dag.resources.slots}
    for vertex in sorted(dag.vertices, key=lambda v: not v.is_locked(PLACEMENT)):
        if vertex[PLACEMENT] not in known:
            raise PlanError(
                f"Step {vertex.name!r} needs an executor of type {vertex[PLACEMENT]!r}, but the "
                f"job has only: {', '.join(dag.resources.slots)}. See --onyx_executors."
            )
