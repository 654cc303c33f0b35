"""Beam's own rewrites of a pipeline's proto."""

from typing import Any

from apache_beam.portability import common_urns
from apache_beam.portability.api import beam_runner_api_pb2 as proto
from apache_beam.runners.pipeline_utils import validate_pipeline_graph
from apache_beam.runners.portability.fn_api_runner.translations import (
    create_and_optimize_stages,
    expand_sdf,
    lift_combiners,
    pack_combiners,
)

_KEPT_WHOLE = frozenset(
    transform.urn
    for transform in (
        common_urns.primitives.FLATTEN,
        common_urns.primitives.GROUP_BY_KEY,
        common_urns.composites.RESHUFFLE,
        common_urns.deprecated_primitives.READ,
    )
)


def leaf_transforms(pipeline: proto.Pipeline) -> list[Any]:
    """The steps to run, with combiners lifted and splittable DoFns expanded. Changes `pipeline`."""
    validate_pipeline_graph(pipeline)
    phases = [pack_combiners, lift_combiners, expand_sdf]
    _, stages = create_and_optimize_stages(pipeline, phases, _KEPT_WHOLE)
    return [transform for stage in stages for transform in stage.transforms]


def read_metrics_step(read: str) -> str:
    """The name under which Beam's local runner files a source's metrics."""
    return f"{read}/SDFBoundedSourceReader/ParDo(SDFBoundedSourceDoFn)/Process"
