"""Putting Cybertron's encoder and decoder around each shuffle of whole records."""

import cybertron_transforms
from cybertron_transforms.plan import ShrinkPlan
from cybertron_transforms.readers import OpaqueReader
from onyx_beam_runner.model.components import Components
from onyx_beam_runner.model.encodings import Consumption, Encoding
from onyx_beam_runner.model.operators import (
    ParDo,
    Regroup,
)
from onyx_beam_runner.model.properties import CYBERTRON, KEEPS, CybertronMode, Keeps, Shrinking
from onyx_beam_runner.planning.passes.shuffle_readers import ShuffleReaders
from onyx_ir.dag import Dag, Edge, Vertex
from onyx_ir.passes.declaration import Pass, annotates
from onyx_ir.properties import (
    FINAL,
    IS_STREAM,
    LINK_KBIT,
    PATTERN,
    SHELTERED,
    STAGE,
    STREAMING,
    Pattern,
)

# What shuffling one more byte costs, in nanoseconds: copying, compressing and sending it.
_LOOPBACK_PRICE = 4.0
_NETWORK_PRICE = 15.0
_NANOSECONDS_AT_ONE_KBIT = 8e6
# The driver seldom knows the records' classes, and never their sizes.
_IF_PLAIN = "a record goes whole if it is of no plain type, or would not get smaller"
_AFTER_PUBLISHING = ShrinkPlan(("whole record: once files are published, it could not step back",))
_STORED = ShrinkPlan(("whole record: the stream stores it, and mended code may read more",))


def cybertron_pass(mode: CybertronMode, components: Components) -> Pass:
    @annotates(CYBERTRON, requires=[STAGE, SHELTERED])
    def ship_what_is_read(dag: Dag) -> Dag:
        """Plans each shuffle's encoding. All edges into a vertex get one plan and one decoder."""
        if mode is CybertronMode.OFF or (mode is CybertronMode.AUTO and _is_local_stream(dag)):
            return dag
        # If these run again and their digests differ, the job fails.
        sheltered = {vertex[STAGE] for vertex in dag.vertices if SHELTERED in vertex}
        plans = _plans(dag, components, sheltered)
        forwards = {
            (dag.vertex(number)[STAGE], label)
            for number, plan in plans.items()
            for label in plan.forwards
        }
        for number, plan in reversed(plans.items()):
            vertex = dag.vertex(number)
            edges = dag.main_inputs(vertex)
            price = max(_price(dag, edge) for edge in edges) if mode is CybertronMode.AUTO else None
            senders = {edge: dag.vertex(edge.src)[STAGE] for edge in edges}
            shrinkings = {
                edge: Shrinking(plan, price, (stage, vertex.name) in forwards, stage in sheltered)
                for edge, stage in senders.items()
            }
            reason = "\n  ".join([*plan.explanation, *[_IF_PLAIN] * plan.shrinks])
            dag = dag.annotated(CYBERTRON, shrinkings, reason)
        return dag

    return ship_what_is_read


def _plans(dag: Dag, components: Components, sheltered: set[int]) -> dict[int, ShrinkPlan]:
    """By the id of the vertex after each shuffle, from the last: a plan may rest on a later one."""
    plans: dict[int, ShrinkPlan] = {}
    after_publishing, is_stream = _after_publishing(dag), _is_stream(dag)
    for vertex in reversed(list(dag.topological())):
        edges = dag.main_inputs(vertex) if _follows_a_shuffle(vertex) else []
        if not edges or any(edge[PATTERN] is not Pattern.SHUFFLE for edge in edges):
            continue
        if vertex in after_publishing:
            plans[vertex.id] = _AFTER_PUBLISHING
        elif _stores_its_input(dag, vertex):
            plans[vertex.id] = _STORED
        else:
            # In a stream, a later reader could not tell in time which epochs hold shrunk records.
            may_forward = not is_stream and vertex[STAGE] not in sheltered
            readers = ShuffleReaders(dag, components, plans if may_forward else {})
            plans[vertex.id] = _plan(readers, vertex, edges[0].encoding, components)
    return plans


def _is_local_stream(dag: Dag) -> bool:
    """There, bytes cost little, and the guards would be checked in every epoch."""
    return not dag.resources.networked and _is_stream(dag)


def _is_stream(dag: Dag) -> bool:
    return any(STREAMING in vertex for vertex in dag.vertices)


def _stores_its_input(dag: Dag, vertex: Vertex) -> bool:
    """In a stream's windows, or while it waits for a side input."""
    has_streamed_sides = any(IS_STREAM in edge for edge in dag.edges_into(vertex))
    return has_streamed_sides or vertex.get(KEEPS, Keeps.STATE) is not Keeps.STATE


def _price(dag: Dag, edge: Edge) -> float:
    if LINK_KBIT in edge:
        return _LOOPBACK_PRICE + _NANOSECONDS_AT_ONE_KBIT / edge[LINK_KBIT]
    return _NETWORK_PRICE if dag.resources.networked else _LOOPBACK_PRICE


def _follows_a_shuffle(vertex: Vertex) -> bool:
    operator = vertex.operator
    return isinstance(operator, Regroup) or (isinstance(operator, ParDo) and operator.is_stateful)


def _after_publishing(dag: Dag) -> set[Vertex]:
    """The vertices that publish, or that wait for one which does."""
    found: set[Vertex] = set()
    for vertex in dag.topological():
        if vertex.get(FINAL, False) or any(
            dag.vertex(e.src) in found for e in dag.edges_into(vertex)
        ):
            found.add(vertex)
    stages = {vertex[STAGE] for vertex in found}
    return {vertex for vertex in dag.vertices if vertex[STAGE] in stages}


def _plan(
    found: ShuffleReaders, vertex: Vertex, encoding: object, components: Components
) -> ShrinkPlan:
    assert isinstance(encoding, Encoding)
    keyed = encoding.consumption is Consumption.BY_KEY
    readers = [found.step(vertex)] if keyed else found.after(vertex)[None]
    if opaque := [reader for reader in readers if isinstance(reader, OpaqueReader)]:
        return ShrinkPlan.taken_whole_by(opaque[0].label)  # Without loading the analysis.
    grouped = encoding.consumption is Consumption.GROUPS
    try:
        coder = components.coder(encoding.pcollection)
        coder = coder.value_coder() if grouped or keyed else coder
    except Exception:
        return ShrinkPlan.taken_whole_by("its coder")  # A worker will report what is wrong with it.
    return cybertron_transforms.plan_edge(
        readers, grouped=grouped, keyed=keyed, coder=coder, may_move=True
    )
