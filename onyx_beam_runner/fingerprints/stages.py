"""The fingerprint of each stage of a plan, and the files that its workers should watch."""

import gc
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from apache_beam.options.pipeline_options import PipelineOptions

from onyx_beam_runner.fingerprints.files_read import FilesToWatch
from onyx_beam_runner.fingerprints.fingerprint import Fingerprint
from onyx_beam_runner.fingerprints.named_files import named_files
from onyx_beam_runner.fingerprints.parts import (
    Part,
    digests_by_words,
    graph_digest,
    joined,
    strings_of,
)
from onyx_beam_runner.fingerprints.steps import StepParts
from onyx_beam_runner.fingerprints.surroundings import Surroundings
from onyx_beam_runner.fingerprints.user_code import PartFinder
from onyx_beam_runner.model.components import Components
from onyx_beam_runner.model.encodings import Encoding
from onyx_beam_runner.model.properties import CYBERTRON
from onyx_beam_runner.shipping.state.ownership import Ownership
from onyx_ir.dag import Edge
from onyx_ir.plan import Plan, Stage
from onyx_ir.properties import PATTERN, STANDBY


class JobFingerprints(NamedTuple):
    stages: Mapping[int, Fingerprint]
    files_to_watch: FilesToWatch  # For the engine.
    trees: Mapping[int, list[str]]  # See `NamedFiles`.


def stage_fingerprints(
    plan: Plan, components: Components, options: PipelineOptions
) -> JobFingerprints:
    """Call it inside `run()`, once the pipeline is pickled."""
    was_collecting = gc.isenabled()
    gc.disable()  # The walks make many containers and no garbage.
    try:
        return _of_job(plan, components, options)
    finally:
        if was_collecting:
            gc.enable()


def _of_job(plan: Plan, components: Components, options: PipelineOptions) -> JobFingerprints:
    finder = PartFinder(Ownership())
    steps = StepParts(plan, components, finder)
    stages = _StageParts(plan, components, finder, steps, Surroundings(finder, options))
    parts = {stage.id: stages.of(stage) for stage in plan.stages}
    modules = frozenset({*finder.ownership.modules, *finder.lazy_modules})
    named = named_files(plan, parts, options)
    fingerprints = {n: _fingerprint(found) for n, found in parts.items()}
    watched = FilesToWatch(named.files, modules, named.preparing)
    return JobFingerprints(fingerprints, watched, named.trees)


def _fingerprint(parts: list[Part]) -> Fingerprint:
    doubt = next((part.doubt for part in parts if part.doubt), None)
    return Fingerprint(digests_by_words(parts), graph_digest(parts), doubt)


class _StageParts:
    def __init__(
        self,
        plan: Plan,
        components: Components,
        finder: PartFinder,
        steps: StepParts,
        surroundings: Surroundings,
    ) -> None:
        self._plan, self._components, self._finder = plan, components, finder
        self._steps, self._surroundings = steps, surroundings
        self._vertices = {v.id: v for stage in plan.stages for v in stage.vertices}

    def of(self, stage: Stage) -> list[Part]:
        wiring = self._finder.part("the order of its steps", _wiring(stage, self._plan))
        vertices = [vertex for vertex in stage.vertices if STANDBY not in vertex]
        wiring.refers_to += [part for vertex in vertices for part in self._steps.of(vertex)]
        for found in stage.inputs:
            wiring.refers_to += self._encoding(found.edge)
        for channel in map(self._plan.channels.__getitem__, stage.outputs):
            words = f"the partitions of {self._vertices[channel.edge.src].name!r}"
            layout = channel.pattern.name, channel.partitioner, channel.partitions
            wiring.refers_to += [*self._encoding(channel.edge), self._finder.part(words, layout)]
            wiring.refers_to += self._shrinking(channel.edge, channel.consumers)
            wiring.doubt = wiring.doubt or self._sends_aliases(channel.edge)
        parts = self._surroundings.of([wiring])
        is_keyed = any(self._plan.channels[number].edge.keyed for number in stage.outputs)
        places = sorted({repr(place) for part in parts for place in part.class_places})
        if is_keyed and places:  # A key holds such a class as a pickle, with its lines.
            parts.append(Part("the lines of a class that a step defines", digest=joined(places)))
        return parts

    def _encoding(self, edge: Edge) -> Iterator[Part]:
        assert isinstance(edge.encoding, Encoding)
        pcollection, name = edge.encoding.pcollection, self._vertices[edge.src].name
        try:
            coder = self._components.coder(pcollection)
            windowing = self._components.windowing(pcollection)
        except Exception:  # A worker will report it.
            yield Part("the coders", doubt=f"the coder of {name!r} could not be loaded")
            return
        yield self._finder.part(f"the coder of {name!r}", (edge.encoding.consumption.name, coder))
        yield self._finder.part(f"the windows of {name!r}", windowing)

    def _sends_aliases(self, edge: Edge) -> str | None:
        """Between a data frame's own steps, records hold names that the next run will not know."""
        aliases, vertex = self._finder.aliases.strings, self._vertices[edge.src]
        if aliases and edge.output not in aliases and aliases & strings_of(self._steps.of(vertex)):
            return f"the records of step {vertex.name!r} hold names that Beam makes up in each run"
        return None

    def _shrinking(self, edge: Edge, consumers: tuple[int, ...]) -> Iterator[Part]:
        """Cybertron keeps only what the reading steps use, in a form that its plan decides."""
        if CYBERTRON in edge and (plan := edge[CYBERTRON].plan).shrinks:
            yield self._surroundings.cybertron()
            moves = plan.moves and plan.moves._replace(rewrites=())
            layout = ascii((plan.shadow, plan.classes, moves))
            yield Part("what Cybertron keeps of its records", digest=joined([layout]))
            for number in consumers:
                for vertex in self._plan.stages[number].vertices:
                    yield from self._steps.of(vertex)


def _wiring(stage: Stage, plan: Plan) -> object:
    """By position, since ids change when a step is added elsewhere, and a port holds a label."""
    place = {vertex.id: number for number, vertex in enumerate(stage.vertices)}
    inner = sorted((place[edge.dst], place[edge.src], edge.output) for edge in stage.edges)
    edges = [found.edge for found in stage.inputs]
    inputs = [(place[e.dst], e.port.partition("-")[0], e[PATTERN].name, e.keyed) for e in edges]
    sent = [plan.channels[number].edge for number in stage.outputs]
    return inner, inputs, [(place[edge.src], edge.output) for edge in sent]
