import math

from onyx_beam_runner.model.properties import SINK_ROLE, SinkRole
from onyx_ir.dag import Dag, Vertex
from onyx_ir.passes.declaration import annotates
from onyx_ir.passes.finalisation import kept_by_master
from onyx_ir.properties import DATA_STORE, DATAFLOW, FINAL, MUST_FINISH, SCHEDULE_GROUP, SHELTERED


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


@annotates(SCHEDULE_GROUP, MUST_FINISH, requires=[SCHEDULE_GROUP])
def publish_in_turn(dag: Dag) -> Dag:
    """Splits each schedule group: first the checks, then one sink's publication at a time, then
    the steps that read their results. So no failure can interrupt a publication. A source's
    clean-up comes after everything, when no loss can make it read again."""
    if not any(SINK_ROLE in vertex for vertex in dag.vertices):
        return dag
    places: dict[Vertex, tuple[float, float]] = {}  # The old group, and the turn within it.
    turns: dict[str, int] = {}
    publishing = []
    for vertex in dag.topological():
        role, group = vertex.get(SINK_ROLE, None), vertex[SCHEDULE_GROUP]
        producers = [places[dag.vertex(edge.src)] for edge in dag.edges_into(vertex)]
        place = max([(group, 0), *producers])
        if role in (SinkRole.PUBLISHES, SinkRole.FINALIZES):
            sink = vertex.name.rpartition("/")[0]
            place = max(place, (group, turns.setdefault(sink, len(turns) + 1)))
            publishing.append(vertex)
        elif role is SinkRole.CLEANS_UP:
            place = math.inf, 0
        elif place[1]:
            place = place[0], math.inf
        places[vertex] = place
    ranks = {place: rank for rank, place in enumerate(sorted(set(places.values())))}
    moved = {v: ranks[place] for v, place in places.items() if ranks[place] != v[SCHEDULE_GROUP]}
    dag = dag.overridden(SCHEDULE_GROUP, moved, "sinks publish in turn")
    return dag.annotated(MUST_FINISH, dict.fromkeys(publishing, True))


@annotates(SHELTERED, requires=[SCHEDULE_GROUP])
def shelter_what_outlasts_a_publication(dag: Dag) -> Dag:
    """Marks data that is made before a sink publishes and read after it. If it had to be rebuilt,
    random code would give other values than the files hold."""
    turns = {vertex[SCHEDULE_GROUP] for vertex in dag.vertices if MUST_FINISH in vertex}
    ends = ((dag.vertex(edge.src), dag.vertex(edge.dst)) for edge in dag.edges if turns)
    early = [
        producer
        for producer, reader in ends
        if not (producer.get(FINAL, False) or reader.get(FINAL, False))
        and any(producer[SCHEDULE_GROUP] < turn < reader[SCHEDULE_GROUP] for turn in turns)
    ]
    return dag.annotated(SHELTERED, dict.fromkeys(early, True), "it is read after a sink publishes")
