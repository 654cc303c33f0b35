"""Finding which files a pipeline reads, so that its sinks can spare them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from apache_beam.io.iobase import BoundedSource
from apache_beam.portability import common_urns
from apache_beam.portability.api import beam_runner_api_pb2 as proto

from onyx_beam_runner.compat.file_sources import created_values, finds_files, patterns_of
from onyx_beam_runner.compat.internals import PipelineContext
from onyx_beam_runner.files import storage
from onyx_beam_runner.files.earlier_shards import earlier_results
from onyx_beam_runner.files.inputs import matched_by
from onyx_beam_runner.files.outputs import Output, real_prefix
from onyx_beam_runner.planning.step_graph import StepGraph

_MOST_PATTERNS_TRIED = 100


class PipelineInputs:
    def __init__(self, graph: StepGraph) -> None:
        self._graph = graph
        self.patterns = sorted(set(self._source_patterns()))
        # These steps find their files only as they run.
        self.finding_steps = [step for step in graph.steps if finds_files(graph.fn(step))]
        self._foreseen = [*self.patterns, *(p for s in self.finding_steps for p in self._given(s))]

    def include_result_of(self, output: Output) -> bool:
        """Whether the job is already known to read an earlier result of this sink."""
        prefix = real_prefix(output.prefix)
        near = [one for one in self._foreseen if _may_match_under(one, prefix)]
        earlier = near and [
            path for paths in earlier_results([output.plain_namer()]) for path in paths
        ]
        return bool(earlier) and not matched_by(near).isdisjoint(map(storage.identity, earlier))

    def _source_patterns(self) -> Iterator[str]:
        components = self._graph.components
        for transform in components.transforms.values():
            if transform.spec.urn == common_urns.deprecated_primitives.READ.urn:
                payload = proto.ReadPayload.FromString(transform.spec.payload)
                with suppress(Exception):  # A source that cannot be loaded is reported later.
                    context = PipelineContext(components)
                    yield from patterns_of(BoundedSource.from_runner_api(payload.source, context))

    def _given(self, step: Any) -> list[str]:
        """The patterns that a step gets straight from a `Create`."""
        values = created_values(self._graph.parent(self._graph.before(step)))
        return [value for value in values[:_MOST_PATTERNS_TRIED] if isinstance(value, str)]


def _may_match_under(pattern: str, prefix: str) -> bool:
    literal = re.split(r"[*?[]", pattern)[0]
    start = storage.identity(pattern) if literal == pattern else real_prefix(literal)
    return prefix.startswith(start) or start.startswith(prefix)
