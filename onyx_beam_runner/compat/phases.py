"""Beam's own rewrites of a pipeline's proto."""

from collections.abc import Iterable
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
    phases = [_pack_untriggered_combiners, lift_combiners, expand_sdf]
    _, stages = create_and_optimize_stages(pipeline, phases, _KEPT_WHOLE)
    return [transform for stage in stages for transform in stage.transforms]


def _pack_untriggered_combiners(stages: Iterable[Any], context: Any) -> list[Any]:
    """Beam loses a packed combiner whose trigger keeps it from being lifted."""
    components, plain, triggered = context.components, [], []
    for stage in stages:
        inputs = (components.pcollections[name] for name in stage.transforms[0].inputs.values())
        strategies = (components.windowing_strategies[p.windowing_strategy_id] for p in inputs)
        if all(strategy.trigger.HasField("default") for strategy in strategies):
            plain.append(stage)
        else:
            triggered.append(stage)
    return [*pack_combiners(plain, context), *triggered]


def read_metrics_step(read: str) -> str:
    """The name under which Beam's local runner files a source's metrics."""
    return f"{read}/SDFBoundedSourceReader/ParDo(SDFBoundedSourceDoFn)/Process"
