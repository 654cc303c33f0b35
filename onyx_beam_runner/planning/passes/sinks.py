from onyx_beam_runner.model.properties import SINK_ROLE, SinkRole
from onyx_ir.dag import Dag
from onyx_ir.passes.declaration import annotates
from onyx_ir.passes.finalisation import kept_by_master
from onyx_ir.properties import DATA_STORE, DATAFLOW


@annotates(DATA_STORE, DATAFLOW)
def commit_sink_folders_to_master(dag: Dag) -> Dag:
    """Keeps each sink's folder name with the master: preparing it again might make another."""
    edges = [
        edge
        for vertex in dag.vertices
        if vertex.get(SINK_ROLE, None) is SinkRole.PREPARES
        for edge in dag.edges_from(vertex)
    ]
    return kept_by_master(dag, edges, "made only once")
