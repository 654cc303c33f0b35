"""Putting Cybertron's encoder and decoder around each shuffle of whole records."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from apache_beam.portability import common_urns
from apache_beam.portability.api import beam_runner_api_pb2 as proto

import cybertron_transforms
from cybertron_transforms.plan import ShrinkPlan
from cybertron_transforms.readers import Combiner, OpaqueReader, Reader, Step
from onyx_beam_runner.compat.dofns import LoadedDoFn
from onyx_beam_runner.model.components import Components
from onyx_beam_runner.model.encodings import Consumption, Encoding
from onyx_beam_runner.model.operators import (
    AssignWindows,
    Combine,
    CombinePhase,
    DoPhase,
    ParDo,
    Regroup,
)
from onyx_beam_runner.model.properties import CYBERTRON, KEEPS, CybertronMode, Keeps, Shrinking
from onyx_ir.dag import MAIN, Dag, Edge, Vertex
from onyx_ir.passes.declaration import Pass, annotates
from onyx_ir.properties import FINAL, IS_STREAM, LINK_KBIT, PATTERN, STAGE, STREAMING, Pattern

# What shuffling one more byte costs, in nanoseconds: copying, compressing and sending it.
_LOOPBACK_PRICE = 4.0
_NETWORK_PRICE = 15.0
_NANOSECONDS_AT_ONE_KBIT = 8e6
# These WindowFns look at an element's timestamp, and never at its value.
_BY_TIME = {
    common_urns.global_windows.urn,
    common_urns.fixed_windows.urn,
    common_urns.sliding_windows.urn,
    common_urns.session_windows.urn,
}
# The driver seldom knows the records' classes, and never their sizes.
_IF_PLAIN = "a record goes whole if it is of no plain type, or would not get smaller"
_AFTER_PUBLISHING = ShrinkPlan(("whole record: once files are published, it could not step back",))
_STORED = ShrinkPlan(("whole record: the stream stores it, and mended code may read more",))


def cybertron_pass(mode: CybertronMode, components: Components) -> Pass:
    @annotates(CYBERTRON, requires=[STAGE])
    def ship_what_is_read(dag: Dag) -> Dag:
        """Plans each shuffle's encoding. All edges into a vertex get one plan and one decoder."""
        if mode is CybertronMode.OFF or (mode is CybertronMode.AUTO and _is_local_stream(dag)):
            return dag
        after_publishing = _after_publishing(dag)
        for vertex in dag.vertices:
            edges = dag.main_inputs(vertex) if _follows_a_shuffle(vertex) else []
            if edges and all(edge[PATTERN] is Pattern.SHUFFLE for edge in edges):
                if vertex in after_publishing:
                    plan = _AFTER_PUBLISHING
                elif _stores_its_input(dag, vertex):
                    plan = _STORED
                else:
                    plan = _plan(dag, vertex, edges[0].encoding, components)
                price = max(_price(dag, edge) for edge in edges)
                shrinking = Shrinking(plan, price if mode is CybertronMode.AUTO else None)
                reason = "\n  ".join([*plan.explanation, *[_IF_PLAIN] * plan.shrinks])
                dag = dag.annotated(CYBERTRON, dict.fromkeys(edges, shrinking), reason)
        return dag

    return ship_what_is_read


def _is_local_stream(dag: Dag) -> bool:
    """There, checking the guards in every epoch would cost more than the bytes do."""
    return not dag.resources.networked and any(STREAMING in vertex for vertex in dag.vertices)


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


def _plan(dag: Dag, vertex: Vertex, encoding: object, components: Components) -> ShrinkPlan:
    assert isinstance(encoding, Encoding)
    keyed = encoding.consumption is Consumption.BY_KEY
    readers: Sequence[Reader]
    if keyed:
        readers = [_step(dag, vertex, components)]
    else:
        readers = _ReadersByTag(dag, vertex, components)[None]
    if opaque := [reader for reader in readers if isinstance(reader, OpaqueReader)]:
        return ShrinkPlan.taken_whole_by(opaque[0].label)  # Without loading the analysis.
    grouped = encoding.consumption is Consumption.GROUPS
    try:
        coder = components.coder(encoding.pcollection)
        coder = coder.value_coder() if grouped or keyed else coder
    except Exception:
        return ShrinkPlan.taken_whole_by("its coder")  # A worker will report what is wrong with it.
    return cybertron_transforms.plan_edge(readers, grouped=grouped, keyed=keyed, coder=coder)


def _step(dag: Dag, vertex: Vertex, components: Components) -> Reader:
    operator = vertex.operator
    if isinstance(operator, Combine) and operator.phase is CombinePhase.PRECOMBINE:
        try:
            return Combiner(vertex.name, components.combine_fn(operator.payload))
        except Exception:
            return OpaqueReader(vertex.name)
    if not isinstance(operator, ParDo) or operator.phase is not DoPhase.PROCESS:
        return OpaqueReader(vertex.name)
    try:
        dofn = LoadedDoFn.from_payload(operator.parsed())
    except Exception:
        return OpaqueReader(vertex.name)
    outputs = _ReadersByTag(dag, vertex, components)
    is_custom = components.strategy(operator.input).window_fn.urn not in _BY_TIME
    return Step(vertex.name, dofn.fn, dofn.args, dofn.kwargs, outputs, is_custom)


class _ReadersByTag(Mapping[str | None, Sequence[Reader]]):
    """A vertex's readers by tag. A DoFn is unpickled only if records may reach it."""

    def __init__(self, dag: Dag, vertex: Vertex, components: Components) -> None:
        self._dag, self._vertex, self._components = dag, vertex, components
        self._readers = cache(self._load)
        tags = vertex.operator.outputs if isinstance(vertex.operator, ParDo) else [MAIN]
        # Beam takes a sole output for the main one.
        self._tags = {tag if tag != MAIN and len(tags) > 1 else None: tag for tag in tags}

    def __getitem__(self, tag: str | None) -> Sequence[Reader]:
        output = self._tags[tag]
        edges = (edge for edge in self._dag.edges_from(self._vertex) if edge.output == output)
        return [reader for edge in edges for reader in self._readers(edge)]

    def __iter__(self) -> Iterator[str | None]:
        return iter(self._tags)

    def __len__(self) -> int:
        return len(self._tags)

    def _load(self, edge: Edge) -> Sequence[Reader]:
        vertex = self._dag.vertex(edge.dst)
        if edge.port != MAIN:
            return [OpaqueReader(f"a side input of {vertex.name}")]
        if vertex[STAGE] != self._vertex[STAGE]:  # There, a record passes through its coder.
            return [OpaqueReader(vertex.name)]
        if isinstance(vertex.operator, AssignWindows):
            windowing = proto.WindowingStrategy.FromString(vertex.operator.payload)
            if windowing.window_fn.urn in _BY_TIME:  # It hands each element on, unread.
                return _ReadersByTag(self._dag, vertex, self._components)[None]
        return [_step(self._dag, vertex, self._components)]
