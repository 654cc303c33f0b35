"""Mending those of Beam's composites that would act otherwise here than in a single bundle."""

import uuid
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.portability import common_urns
from apache_beam.portability.api import beam_runner_api_pb2 as proto
from apache_beam.pvalue import TaggedOutput
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.timestamp import Timestamp

from onyx_beam_runner.compat import composites
from onyx_beam_runner.model.components import Components
from onyx_beam_runner.planning.dofn_table import DoFnTable
from onyx_beam_runner.planning.refusals import refuse, unsupported
from onyx_beam_runner.planning.translate import KEPT_WHOLE, main_input


def mend_composites(protos: proto.Components, dofns: DoFnTable, is_stream: bool) -> None:
    components = Components(protos)
    for transform in protos.transforms.values():
        steps = [_first_leaf(protos, protos.transforms[part]) for part in transform.subtransforms]
        fns = [dofns.unchecked(step).fn for step in steps[:2]]
        if transform.spec.urn == common_urns.composites.RESHUFFLE.urn:
            # Our own shuffle knows of no `num_buckets`, and keeps panes.
            if steps[1:] and not composites.is_plain_reshuffle(fns[0], steps[1].unique_name):
                transform.ClearField("spec")
                _keep_buckets_whole(protos, transform)
        elif transform.spec.urn == common_urns.composites.COMBINE_PER_KEY.urn:
            if _merges_windows(components, transform) and not composites.fan_out_steps:
                refuse([unsupported(transform.unique_name, composites.fan_out_steps)])
        elif fns and composites.splits_hot_keys(fns[0]):
            takes_late_data = (
                is_stream and components.strategy(main_input(steps[0])).allowed_lateness
            )
            if takes_late_data or _merges_windows(components, steps[0]):
                dofns.replace(steps[0], _EveryKeyIsCold())
            elif _is_triggered(components, steps[0]):
                dofns.replace(steps[0], _OneShardForEachKey(fns[0]))
        elif len(steps) == 2 and (size := composites.least_batch_size(*fns)) > 1:
            if components.is_global(main_input(steps[0])):
                coder = components.coder(*steps[0].outputs.values()).value_coder()
                dofns.replace(steps[0], _PoolRemainders(size, coder))


class _EveryKeyIsCold(beam.DoFn):
    """Turns fan-out off. Beam gives each bundle's partial result new windows, which then fail to
    merge and allow no lateness. We combine within each task anyway."""

    def process(self, pair: Any) -> Iterator[Any]:
        key, value = pair
        yield key, (False, value)


class _OneShardForEachKey(beam.DoFn):
    """Fans out as a single bundle does. Beam gives a hot key a shard for each bundle, and a trigger
    would count those, so that the panes would depend on the number of tasks."""

    def __init__(self, split: beam.DoFn) -> None:
        self._split = split

    def start_bundle(self) -> None:
        self._split.start_bundle()

    def process(self, pair: Any) -> Iterator[Any]:
        for output in self._split.process(pair):
            is_hot = isinstance(output, TaggedOutput)
            yield TaggedOutput(output.tag, ((0, pair[0]), pair[1])) if is_hot else output


class _PoolRemainders(beam.DoFn):
    """Keys whole batches by their bundle, and what is left of every bundle by one key. Stateful
    batching would key elements by their process, so each worker would leave a short batch."""

    def __init__(self, size: int, coder: beam.coders.Coder) -> None:
        self._size, self._coder = size, coder

    def start_bundle(self) -> None:
        self._key = uuid.uuid4().hex
        self._held: list[tuple[bytes, Timestamp]] = []

    def process(self, element: Any, timestamp: Any = beam.DoFn.TimestampParam) -> Iterator[Any]:
        self._held.append((self._coder.encode(element), timestamp))  # Its maker may change it.
        if len(self._held) == self._size:
            yield from self._release(self._key)

    def finish_bundle(self) -> Iterator[Any]:
        yield from self._release("")

    def _release(self, key: str) -> Iterator[Any]:
        held, self._held = self._held, []
        for encoded, timestamp in held:
            yield GlobalWindows.windowed_value((key, self._coder.decode(encoded)), timestamp)


def _merges_windows(components: Components, step: Any) -> bool:
    return bool(components.strategy(main_input(step)).merge_status != proto.MergeStatus.NON_MERGING)


def _is_triggered(components: Components, step: Any) -> bool:
    return not components.strategy(main_input(step)).trigger.HasField("default")


def _keep_buckets_whole(components: proto.Components, transform: Any) -> None:
    """Users give a Reshuffle few buckets to limit how many calls the next step makes at once."""
    transform.annotations[KEPT_WHOLE] = b""
    for part in transform.subtransforms:
        _keep_buckets_whole(components, components.transforms[part])


def _first_leaf(components: proto.Components, transform: Any) -> Any:
    while transform.subtransforms:
        transform = components.transforms[transform.subtransforms[0]]
    return transform
