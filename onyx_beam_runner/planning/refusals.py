"""Finding everything in a pipeline that cannot run here, before any of it starts."""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.io.fileio import MatchContinuously
from apache_beam.io.iobase import BoundedSource, Read
from apache_beam.portability import common_urns, python_urns
from apache_beam.portability.api import beam_runner_api_pb2 as proto
from apache_beam.testing.test_stream import TestStream
from apache_beam.transforms.external import ExternalTransform
from apache_beam.transforms.periodicsequence import PeriodicImpulse
from apache_beam.utils.timestamp import MAX_TIMESTAMP

from cybertron_transforms.compat.dofns import dofn_marks
from cybertron_transforms.compat.probes import Probe
from onyx_beam_runner.compat.composites import is_unbounded_read
from onyx_beam_runner.compat.dofns import dofn_runner
from onyx_beam_runner.compat.key_pickling import enum_skeletons, key_classes
from onyx_beam_runner.compat.metrics import user_metrics
from onyx_beam_runner.compat.pickling import pickled_code
from onyx_beam_runner.planning.dofn_table import applied_transforms
from onyx_beam_runner.planning.translate import TRANSLATED_URNS

# Every job depends on what these check.
ESSENTIAL_PROBES = (
    dofn_marks,
    dofn_runner,
    pickled_code,
    key_classes,
    enum_skeletons,
    user_metrics,
)

_UNBOUNDED = "is an unbounded source, and only bounded pipelines are supported"
_REQUIREMENTS = {
    common_urns.requirements.REQUIRES_STATEFUL_PROCESSING.urn,
    common_urns.requirements.REQUIRES_BUNDLE_FINALIZATION.urn,
    common_urns.requirements.REQUIRES_SPLITTABLE_DOFN.urn,
}

Refusal = tuple[str, str]  # A step's name, and what is wrong with it.


def unsupported(step: str, probe: Probe) -> Refusal:
    return step, f"cannot run, because {probe}"


def refused_by_probes(*probes: Probe) -> list[Refusal]:
    return [unsupported("The pipeline", probe) for probe in probes if not probe]


def refused_transforms(pipeline: beam.Pipeline) -> Iterator[Refusal]:
    """The transforms that their class rules out. Some cannot even be turned into a proto."""
    for applied in applied_transforms(pipeline.transforms_stack[0]):
        if reason := _reason_against(applied.transform):
            yield applied.full_label, reason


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
        if not any(step.startswith(f"{outer}/") for outer in lines.values()):
            lines[f"  {step!r} {reason}."] = step
    if lines:
        raise NotImplementedError("\n".join(["OnyxRunner cannot run this pipeline:", *lines]))


def _is_foreign(environment: proto.Environment) -> bool:
    return bool(environment.urn != python_urns.EMBEDDED_PYTHON)


def _never_stops(transform: Any) -> bool:
    return bool(transform.stop_ts == MAX_TIMESTAMP)


def _reason_against(transform: beam.PTransform | None) -> str | None:
    if isinstance(transform, TestStream):
        return "is a TestStream, and only bounded pipelines are supported"
    if isinstance(transform, ExternalTransform):
        return "is a cross-language transform, and only Python transforms are supported"
    if is_unbounded_read(transform):
        return _UNBOUNDED
    if isinstance(transform, Read) and not isinstance(
        transform.source, BoundedSource | beam.PTransform
    ):
        return _UNBOUNDED
    if isinstance(transform, PeriodicImpulse | MatchContinuously) and _never_stops(transform):
        return _UNBOUNDED
    return None
