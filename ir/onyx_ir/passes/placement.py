"""The default placement."""

from onyx_ir.collection import Collector
from onyx_ir.dag import Dag
from onyx_ir.passes.declaration import annotates
from onyx_ir.properties import ANYWHERE, PLACEMENT


@annotates(PLACEMENT)
def place_anywhere(dag: Dag) -> Dag:
    """Lets unplaced vertices run on any executor, and puts a collector with its parent."""
    placed = dict.fromkeys(dag.vertices, ANYWHERE)
    for vertex in dag.vertices:
        if isinstance(vertex.operator, Collector) and (parent := dag.parent(vertex)):
            placed[vertex] = parent.get(PLACEMENT, ANYWHERE)
    return dag.defaulted(PLACEMENT, placed)
