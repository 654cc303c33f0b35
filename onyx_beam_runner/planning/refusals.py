"""Finding everything in a pipeline that cannot run here, before any of it starts."""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.io.fileio import MatchContinuously
from apache_beam.io.iobase import BoundedSource, Read
from apache_beam.io.unbounded_source import ReadFromUnboundedSource
from apache_beam.pipeline import AppliedPTransform, PipelineVisitor
from apache_beam.portability import common_urns, python_urns
from apache_beam.portability.api import beam_runner_api_pb2 as proto
from apache_beam.testing.test_stream import TestStream
from apache_beam.transforms.external import ExternalTransform
from apache_beam.transforms.periodicsequence import PeriodicImpulse
from apache_beam.utils.timestamp import MAX_TIMESTAMP

from onyx_beam_runner.planning.translate import TRANSLATED_URNS

_UNBOUNDED = "is an unbounded source, and only bounded pipelines are supported"
_REQUIREMENTS = {
    common_urns.requirements.REQUIRES_STATEFUL_PROCESSING.urn,
    common_urns.requirements.REQUIRES_BUNDLE_FINALIZATION.urn,
    common_urns.requirements.REQUIRES_SPLITTABLE_DOFN.urn,
}

Refusal = tuple[str, str]  # A step's name, and what is wrong with it.


class _Finder(PipelineVisitor):
    def __init__(self) -> None:
        self.found: list[Refusal] = []

    def enter_composite_transform(self, node: AppliedPTransform) -> None:
        self.visit_transform(node)

    def visit_transform(self, node: AppliedPTransform) -> None:
        if reason := _reason_against(node.transform):
            self.found.append((node.full_label, reason))


def refused_transforms(pipeline: beam.Pipeline) -> list[Refusal]:
    """Those that are known by their class. Some cannot even be turned into a proto."""
    finder = _Finder()
    pipeline.visit(finder)
    return finder.found


def refused_leaves(pipeline: proto.Pipeline, leaves: Iterable[Any]) -> Iterator[Refusal]:
    environments = pipeline.components.environments
    for leaf in leaves:
        if leaf.spec.urn not in TRANSLATED_URNS:
            yield (
                leaf.unique_name,
                f"is a kind of transform that is not supported ({leaf.spec.urn})",
            )
        elif leaf.environment_id and _is_foreign(environments[leaf.environment_id]):
            yield leaf.unique_name, "needs another language's environment"
    for urn in set(pipeline.requirements) - _REQUIREMENTS:
        yield "The pipeline", f"requires {urn}, which is not supported"


def refuse(refusals: Iterable[Refusal]) -> None:
    """Raises if there are any, naming only the outermost of nested steps."""
    lines: dict[str, str] = {}
    for step, reason in refusals:
        if not any(step.startswith(f"{outer}/") for outer in lines):
            lines.setdefault(step, f"  {step!r} {reason}.")
    if lines:
        raise NotImplementedError(
            "\n".join(["OnyxRunner cannot run this pipeline:", *lines.values()])
        )


def _is_foreign(environment: proto.Environment) -> bool:
    return bool(environment.urn != python_urns.EMBEDDED_PYTHON)


def _never_stops(transform: Any) -> bool:
    return bool(transform.stop_ts == MAX_TIMESTAMP)


def _reason_against(transform: beam.PTransform | None) -> str | None:
    if isinstance(transform, TestStream):
        return "is a TestStream, and only bounded pipelines are supported"
    if isinstance(transform, ExternalTransform):
        return "is a cross-language transform, and only Python transforms are supported"
    if isinstance(transform, ReadFromUnboundedSource):
        return _UNBOUNDED
    if isinstance(transform, Read) and not isinstance(
        transform.source, BoundedSource | beam.PTransform
    ):
        return _UNBOUNDED
    if isinstance(transform, PeriodicImpulse | MatchContinuously) and _never_stops(transform):
        return _UNBOUNDED
    return None
