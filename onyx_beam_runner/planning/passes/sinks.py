from onyx_beam_runner.model.operators import ParDo
from onyx_ir.dag import Dag
from onyx_ir.passes.declaration import annotates
from onyx_ir.passes.finalisation import kept_by_master
from onyx_ir.properties import DATA_STORE, DATAFLOW


@annotates(DATA_STORE, DATAFLOW)
def commit_sink_folders_to_master(dag: Dag) -> Dag:
    """Preparing a sink again would make another folder, and void all that was written."""
    edges = [
        edge
        for vertex in dag.vertices
        if isinstance(vertex.operator, ParDo) and vertex.operator.prepares_sink
        for edge in dag.edges_from(vertex)
    ]
    return kept_by_master(dag, edges, "made only once")
