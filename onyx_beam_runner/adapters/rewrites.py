"""Mending those of Beam's composites that would act otherwise here than in a single bundle."""

import inspect
import re
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.io import fileio
from apache_beam.portability import common_urns
from apache_beam.portability.api import beam_runner_api_pb2 as proto
from apache_beam.typehints.typecheck import AbstractDoFnWrapper

from onyx_beam_runner.adapters.dofns import LoadedDoFn, payload_of
from onyx_beam_runner.adapters.file_writes import PublishFiles, tells_shards_apart

_FAN_OUT = b"apache_beam.transforms.core._CombinePerKeyWithHotKeyFanout"
_WRITE_TO_FILES_STEPS = (
    fileio._WriteUnshardedRecordsFn,
    fileio._AppendShardedDestination,
    fileio._MoveTempFilesIntoFinalDestinationFn,
)
_OWN_TEMPORARY_FOLDER = re.compile(r".*\.temp[0-9a-f-]{36}", re.DOTALL)


def mend_composites(components: proto.Components) -> None:
    file_writes = []
    for composite in components.transforms.values():
        if composite.annotations.get("python_type") == _FAN_OUT:
            _skip_fan_out_if_merging(components, composite)
        elif composite.spec.urn == common_urns.composites.RESHUFFLE.urn:
            _expand_reshuffle_if_special(components, composite)
        elif steps := _write_to_files_steps(components, composite):
            file_writes.append(steps)
    # One transform applied twice has one folder for both.
    users = Counter(str(_dofn(move).temporary_directory) for _, _, move in file_writes)
    for write, spill, move in file_writes:
        _mend_write_to_files(write, spill, move, users)


class _EveryKeyIsCold(beam.DoFn):
    def process(self, pair: Any) -> Iterator[Any]:
        key, value = pair
        yield key, (False, value)


def _skip_fan_out_if_merging(components: proto.Components, composite: Any) -> None:
    """Beam gives each bundle's partial result new windows, which then fail to merge. We combine
    within each task anyway."""
    [source] = composite.inputs.values()
    strategy = components.pcollections[source].windowing_strategy_id
    if components.windowing_strategies[strategy].merge_status != proto.MergeStatus.NON_MERGING:
        _first_leaf(components, composite).spec.payload = payload_of(_EveryKeyIsCold())


def _expand_reshuffle_if_special(components: proto.Components, composite: Any) -> None:
    """Our own shuffle knows of no `num_buckets`, and keeps the panes that Beam 2.64 dropped."""
    children = [components.transforms[child] for child in composite.subtransforms]
    if not (children and children[0].unique_name.endswith("/AddRandomKeys")):
        return
    add_keys, per_key = children[:2]
    is_old = _first_leaf(components, per_key).unique_name.endswith("Map(reify_timestamps)")
    found = LoadedDoFn(_dofn(add_keys), (), {}).wrapped
    for variable in ("fn", "self"):  # From Map's lambda, through Reshuffle's, to the transform.
        is_function = inspect.isfunction(found)
        found = inspect.getclosurevars(found).nonlocals.get(variable) if is_function else None
    if is_old or (found and found.num_buckets != beam.Reshuffle._DEFAULT_NUM_BUCKETS):
        composite.ClearField("spec")


def _write_to_files_steps(components: proto.Components, composite: Any) -> list[Any]:
    """By their labels, so that a subclass is found too."""
    children = [components.transforms[child] for child in composite.subtransforms]
    by_label = {child.unique_name.removeprefix(composite.unique_name): child for child in children}
    found = [by_label.get(f"/ParDo({kind.__name__})") for kind in _WRITE_TO_FILES_STEPS]
    return [] if None in found else [_first_leaf(components, step) for step in found]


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


def _first_leaf(components: proto.Components, transform: Any) -> Any:
    while transform.subtransforms:
        transform = components.transforms[transform.subtransforms[0]]
    return transform


def _dofn(leaf: Any) -> Any:
    fn = LoadedDoFn.from_payload(proto.ParDoPayload.FromString(leaf.spec.payload)).fn
    while isinstance(fn, AbstractDoFnWrapper):  # As `--runtime_type_check` adds.
        fn = fn.dofn
    return fn
