"""Describing the steps after a shuffle to Cybertron's analysis."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache

from apache_beam.portability import common_urns
from apache_beam.portability.api import beam_runner_api_pb2 as proto

from cybertron_transforms.plan import ShrinkPlan
from cybertron_transforms.readers import Combiner, OpaqueReader, Reader, Shuffle, Step
from onyx_beam_runner.compat.dofns import LoadedDoFn
from onyx_beam_runner.model.components import Components
from onyx_beam_runner.model.encodings import Consumption, Encoding
from onyx_beam_runner.model.operators import AssignWindows, Combine, CombinePhase, DoPhase, ParDo
from onyx_ir.dag import MAIN, Dag, Edge, Vertex
from onyx_ir.properties import STAGE

# These WindowFns look at an element's timestamp, and never at its value.
_BY_TIME = {
    common_urns.global_windows.urn,
    common_urns.fixed_windows.urn,
    common_urns.sliding_windows.urn,
    common_urns.session_windows.urn,
}


class ShuffleReaders:
    def __init__(
        self, dag: Dag, components: Components, later_plans: Mapping[int, ShrinkPlan]
    ) -> None:
        """`later_plans` has, by their vertices' ids, the shuffles that records may go on to."""
        self._dag, self._components, self._later_plans = dag, components, later_plans

    def step(self, vertex: Vertex) -> Reader:
        operator, components = vertex.operator, self._components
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
        is_custom = components.strategy(operator.input).window_fn.urn not in _BY_TIME
        return Step(vertex.name, dofn.fn, dofn.args, dofn.kwargs, self.after(vertex), is_custom)

    def after(self, vertex: Vertex) -> Mapping[str | None, Sequence[Reader]]:
        return _ReadersByTag(self._dag, vertex, self._at_the_end_of)

    def _at_the_end_of(self, edge: Edge) -> Sequence[Reader]:
        vertex = self._dag.vertex(edge.dst)
        if edge.port != MAIN:
            return [OpaqueReader(f"a side input of {vertex.name}")]
        if vertex[STAGE] != self._dag.vertex(edge.src)[STAGE]:
            return [self._shuffle(edge, vertex)]
        if isinstance(vertex.operator, AssignWindows):
            windowing = proto.WindowingStrategy.FromString(vertex.operator.payload)
            if windowing.window_fn.urn in _BY_TIME:  # It hands each element on, unread.
                return self.after(vertex)[None]
        return [self.step(vertex)]

    def _shuffle(self, edge: Edge, vertex: Vertex) -> Reader:
        plan = self._later_plans.get(vertex.id)
        if plan is None or not plan.uses:  # Then a record passes whole through its coder.
            return OpaqueReader(vertex.name)
        assert isinstance(edge.encoding, Encoding)
        has_keys = edge.encoding.consumption is not Consumption.ELEMENTS
        return Shuffle(vertex.name, plan.uses, has_keys)


class _ReadersByTag(Mapping[str | None, Sequence[Reader]]):
    """A vertex's readers by tag. A DoFn is unpickled only if records may reach it."""

    def __init__(self, dag: Dag, vertex: Vertex, load: Callable[[Edge], Sequence[Reader]]) -> None:
        self._dag, self._vertex, self._readers = dag, vertex, cache(load)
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
