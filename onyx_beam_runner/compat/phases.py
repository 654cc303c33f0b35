"""Beam's own rewrites of a pipeline, and how its composite transforms are built."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import Any

from apache_beam.portability import common_urns
from apache_beam.portability.api import beam_runner_api_pb2 as proto
from apache_beam.runners.pipeline_utils import validate_pipeline_graph
from apache_beam.runners.portability.fn_api_runner import translations

from onyx_beam_runner.planning.rewrites import mend_composites

_KEPT_WHOLE = frozenset(
    transform.urn
    for transform in (
        common_urns.primitives.FLATTEN,
        common_urns.primitives.GROUP_BY_KEY,
        common_urns.composites.RESHUFFLE,
        common_urns.deprecated_primitives.READ,
    )
)


class SinkRole(Enum):
    PREPARES = auto()  # Makes the temporary folder.
    GATHERS = auto()  # Brings all the written files to one task.
    PUBLISHES = auto()


def leaf_transforms(pipeline: proto.Pipeline) -> list[Any]:
    """In order, with combiners lifted and splittable DoFns expanded. Changes `pipeline`."""
    validate_pipeline_graph(pipeline)
    mend_composites(pipeline.components)
    phases = [translations.pack_combiners, translations.lift_combiners, translations.expand_sdf]
    _, stages = translations.create_and_optimize_stages(pipeline, phases, _KEPT_WHOLE)
    return [transform for stage in stages for transform in stage.transforms]


def sink_roles(components: proto.Components) -> dict[str, SinkRole]:
    """By unique name: the steps of file sinks that recovery must treat with care."""
    return dict(role for t in components.transforms.values() for role in _roles(components, t))


def _roles(components: proto.Components, composite: Any) -> Iterator[tuple[str, SinkRole]]:
    names = [components.transforms[child].unique_name for child in composite.subtransforms]
    labels = [name.removeprefix(f"{composite.unique_name}/") for name in names]
    # By labels: a pipeline that was rebuilt from its proto, as in tests, has lost its classes.
    if {"InitializeWrite", "FinalizeWrite"} <= set(labels) and "WriteImpl" in composite.unique_name:
        roles = {
            "InitializeWrite": SinkRole.PREPARES,
            "PreFinalize": SinkRole.PUBLISHES,
            "FinalizeWrite": SinkRole.PUBLISHES,
        }
        if "Extract" in labels:  # Otherwise its GroupByKey carries the records themselves.
            roles |= {"GroupByKey": SinkRole.GATHERS, "Extract": SinkRole.PUBLISHES}
        pairs = zip(names, labels, strict=True)
        yield from ((name, roles[label]) for name, label in pairs if label in roles)
    elif "GroupTempFilesByDestination" in labels:  # `fileio.WriteToFiles`, or a subclass.
        first = labels.index("GroupTempFilesByDestination")
        yield names[first], SinkRole.GATHERS
        yield names[first + 1], SinkRole.PUBLISHES


def read_metrics_step(read: str) -> str:
    """Beam's local runner files a source's metrics under the DoFn that it expands to."""
    return f"{read}/SDFBoundedSourceReader/ParDo(SDFBoundedSourceDoFn)/Process"
