"""Mending those of Beam's composites that would act otherwise here than in a single bundle."""

import inspect
import re
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import apache_beam as beam
from apache_beam.portability import common_urns
from apache_beam.portability.api import beam_runner_api_pb2 as proto
from apache_beam.runners.pipeline_context import PipelineContext
from apache_beam.transforms.window import GlobalWindows
from apache_beam.typehints.typecheck import AbstractDoFnWrapper
from apache_beam.utils.timestamp import Timestamp

from onyx_beam_runner.compat.dofns import LoadedDoFn, payload_of
from onyx_beam_runner.compat.files import spare_each_others_shards
from onyx_beam_runner.files.publishing import PublishFiles, tells_shards_apart

_WRITE_TO_FILES_STEPS = (
    "ParDo(_WriteUnshardedRecordsFn)",
    "ParDo(_AppendShardedDestination)",
    "ParDo(_MoveTempFilesIntoFinalDestinationFn)",
)
_OWN_TEMPORARY_FOLDER = re.compile(r".*\.temp[0-9a-f-]{36}", re.DOTALL)


def mend_composites(components: proto.Components) -> None:
    """They are known by their steps' labels, which subclasses and rebuilt pipelines keep."""
    file_writes, pre_finalize_steps = [], []
    for composite in components.transforms.values():
        children = [components.transforms[child] for child in composite.subtransforms]
        labels = [child.unique_name.removeprefix(f"{composite.unique_name}/") for child in children]
        steps = [_first_leaf(components, child) for child in children]
        if labels[:1] == ["ParDo(SplitHotCold)"]:
            _skip_fan_out_if_merging(components, steps[0])
        elif labels == ["ParDo(WithSharedKey)", "ParDo(_StatefulBatchElementsDoFn)"]:
            _pool_short_batches(components, *steps)
        elif labels[:2] == ["AddRandomKeys", "ReshufflePerKey"]:
            _expand_reshuffle_if_special(composite, *steps[:2])
        elif set(labels).issuperset(_WRITE_TO_FILES_STEPS):
            file_writes.append([steps[labels.index(label)] for label in _WRITE_TO_FILES_STEPS])
        elif "PreFinalize" in labels and composite.unique_name.endswith("/WriteImpl"):
            pre_finalize_steps.append(steps[labels.index("PreFinalize")])
    spare_each_others_shards(pre_finalize_steps)
    # One transform applied twice has one folder for both.
    users = Counter(str(_dofn(move).temporary_directory) for _, _, move in file_writes)
    for write, spill, move in file_writes:
        _mend_write_to_files(write, spill, move, users)


class _EveryKeyIsCold(beam.DoFn):
    def process(self, pair: Any) -> Iterator[Any]:
        key, value = pair
        yield key, (False, value)


def _skip_fan_out_if_merging(components: proto.Components, split: Any) -> None:
    """Beam gives each bundle's partial result new windows, which then fail to merge. We combine
    within each task anyway."""
    if _windowing(components, split).merge_status != proto.MergeStatus.NON_MERGING:
        split.spec.payload = payload_of(_EveryKeyIsCold())


class _PoolRemainders(beam.DoFn):
    """Keys whole batches by their bundle, and what is left of every bundle by one key."""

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


def _pool_short_batches(components: proto.Components, add_key: Any, batch: Any) -> None:
    """Stateful batching keys elements by their process, so each worker would leave a short one."""
    fn = _dofn(batch)
    counts_elements = type(fn).__name__ == "_StatefulBatchElementsDoFn"
    is_global = _windowing(components, add_key).window_fn.urn == common_urns.global_windows.urn
    if counts_elements and is_global:
        size = _closure(fn.process)["batch_size_estimator"]._min_batch_size
        [keyed] = add_key.outputs.values()
        coder = PipelineContext(components).coders[components.pcollections[keyed].coder_id]
        if size > 1:
            add_key.spec.payload = payload_of(_PoolRemainders(size, coder.value_coder()))


def _expand_reshuffle_if_special(composite: Any, add_keys: Any, reify: Any) -> None:
    """Our own shuffle knows of no `num_buckets`, and keeps the panes that Beam 2.64 dropped."""
    choose_key = _closure(LoadedDoFn(_dofn(add_keys), (), {}).wrapped).get("fn")
    reshuffle = _closure(choose_key).get("self")
    has_buckets = reshuffle and reshuffle.num_buckets != beam.Reshuffle._DEFAULT_NUM_BUCKETS
    if has_buckets or reify.unique_name.endswith("Map(reify_timestamps)"):
        composite.ClearField("spec")


def _mend_write_to_files(write: Any, spill: Any, move: Any, users: Counter[str]) -> None:
    mover, writer, spiller = _dofn(move), _dofn(write), _dofn(spill)
    folder = mover.temporary_directory
    is_own = users[str(folder)] == 1 and _OWN_TEMPORARY_FOLDER.fullmatch(str(folder))
    own_folder = folder.get() if is_own else None
    publish = PublishFiles(mover.path, mover.file_naming_fn, own_folder, time.time())
    move.spec.payload = payload_of(publish)
    if spiller.shards == 1 or not tells_shards_apart(mover.file_naming_fn):
        # Each task would write a file of its own, so send a destination's records to one writer.
        writer.max_num_writers_per_bundle, spiller.shards = 0, 1
        write.spec.payload, spill.spec.payload = payload_of(writer), payload_of(spiller)


def _closure(function: Any) -> Mapping[str, Any]:
    return inspect.getclosurevars(function).nonlocals if inspect.isroutine(function) else {}


def _windowing(components: proto.Components, leaf: Any) -> Any:
    [source] = leaf.inputs.values()
    return components.windowing_strategies[components.pcollections[source].windowing_strategy_id]


def _first_leaf(components: proto.Components, transform: Any) -> Any:
    while transform.subtransforms:
        transform = components.transforms[transform.subtransforms[0]]
    return transform


def _dofn(leaf: Any) -> Any:
    fn = LoadedDoFn.from_payload(proto.ParDoPayload.FromString(leaf.spec.payload)).fn
    while isinstance(fn, AbstractDoFnWrapper):  # As `--runtime_type_check` adds.
        fn = fn.dofn
    return fn
