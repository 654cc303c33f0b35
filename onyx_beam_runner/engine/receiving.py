"""The start of a stage: decoding its main input, and feeding it to the first step."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from cybertron_transforms.wire.marker import DROPPED
from cybertron_transforms.wire.moved import Moved, reduced
from onyx_beam_runner.engine.codegen.code import Port
from onyx_beam_runner.engine.edges.contexts import AFTER_GLOBAL_GROUPING, ContextCodec
from onyx_beam_runner.engine.edges.pair_classes import pairs_of
from onyx_beam_runner.engine.edges.wire import Windows, Wire
from onyx_beam_runner.engine.group_uses.steps import GroupForm, reads_after
from onyx_beam_runner.engine.group_uses.values import GROUP, OTHER, holding
from onyx_beam_runner.engine.keyed.panes import WindowedGrouping
from onyx_beam_runner.engine.pacing import FEWEST_ROWS, Pacer
from onyx_beam_runner.engine.residuals.input_station import InputStation
from onyx_beam_runner.model.encodings import Consumption
from onyx_runtime.data.frames import Records, to_list
from onyx_runtime.data.grouping import Grouper
from onyx_runtime.data.groups import LargeGroup, SmallGroups
from onyx_runtime.data.lazy_sequence import LazySequence
from onyx_runtime.data.snapshots import add_immutable_type, add_singleton
from onyx_runtime.executor.engine import Task

Group = tuple[bytes, Sequence[Any], Sequence[bytes]]  # Only the values are decoded.

add_singleton(DROPPED)  # Or else every record with a marker would seem to have been changed.
add_immutable_type(Moved, reduced)


def receive(
    task: Task,
    positions: Sequence[int],
    wire: Wire,
    inlet: Port,
    end_key: Callable[[], None],
    waiting: InputStation,
    pacer: Pacer | None,
) -> None:
    task.fraction = waiting.fraction if task.work.records else None
    frames = (records for position in positions for records in task.read(position))
    if wire.consumption is Consumption.ELEMENTS:
        for records in waiting.feed(frames, task.work.records):
            elements = wire.decode_all(to_list(records.values))
            by_rows = partial(_send_from, elements, records, wire, inlet, waiting)
            if pacer and len(records.contexts) == 1:
                context = wire.contexts.decode(*to_list(records.contexts))
                waiting.watch([])  # Later batches can be given away while this one is on columns.
                pacer.send(elements, len(elements) >= FEWEST_ROWS, context, by_rows)
            else:
                by_rows(0)
        return
    grouper = Grouper(task.pool, task.scratch, wire.decode_all, wire.expansion())
    groups = waiting.feed(grouped(frames, grouper).groups(), task.work.records)
    if wire.consumption is Consumption.BY_KEY:
        _send_by_key(each_group(groups, wire, waiting.watch), wire, inlet, end_key)
        return
    count_reads = partial(reads_after, inlet, holding(OTHER, GROUP))
    form = GroupForm(count_reads, task.scratch)
    if wire.windows is Windows.IGNORED:
        _send_global_groups(groups, wire, inlet, form, waiting)
    else:
        windowing = WindowedGrouping(wire, task.pool, task.scratch)
        for key, values, contexts in each_group(groups, wire, waiting.watch):
            for pair, context in windowing.panes(key, values, contexts):
                inlet.count += 1
                inlet.send(pair if type(pair[1]) is list else (pair[0], form.of(pair[1])), context)


def _send_from(
    values: list[Any], records: Records, wire: Wire, inlet: Port, waiting: InputStation, first: int
) -> None:
    send_elements(waiting.watch(values[first:], inlet), records, wire.contexts, inlet)


def grouped(frames: Iterable[Records], grouper: Grouper) -> Grouper:
    for records in frames:
        grouper.add(records)
    return grouper


def each_group(
    groups: Iterable[SmallGroups | LargeGroup],
    wire: Wire,
    watch: Callable[[list[bytes]], Iterable[bytes]] = iter,
) -> Iterator[Group]:
    for found in groups:
        if isinstance(found, LargeGroup):
            contexts = LazySequence(found.chunks, lambda records: to_list(records.contexts))
            yield found.key, _lazy_values(found, wire), contexts
        else:
            values = wire.decode_all(found.values)
            for key, (start, end) in zip(watch(found.keys), pairwise(found.cuts), strict=False):
                yield key, values[start:end], found.contexts[start:end]


def _lazy_values(group: LargeGroup, wire: Wire) -> LazySequence:
    return LazySequence(group.chunks, lambda records: wire.decode_all(to_list(records.values)))


def send_elements(
    values: Iterable[Any], records: Records, codec: ContextCodec, inlet: Port
) -> None:
    """Sends the records' decoded values, which end early if the rest are given away."""
    contexts = to_list(records.contexts)
    if len(contexts) == 1:
        inlet.send_all(values, codec.decode(contexts[0]))
        return
    send = inlet.send
    for value, context in zip(values, codec.decode_all(contexts), strict=False):
        send(value, context)


def _send_global_groups(
    groups: Iterable[SmallGroups | LargeGroup],
    wire: Wire,
    inlet: Port,
    form: GroupForm,
    waiting: InputStation,
) -> None:
    decode_key = wire.keys.decode
    for found in groups:
        pairs: Iterable[tuple[Any, Sequence[Any]]]
        if isinstance(found, LargeGroup):
            inlet.count += 1
            pairs = [(decode_key(found.key), form.of(_lazy_values(found, wire)))]
        else:
            keys = waiting.watch([decode_key(key) for key in found.keys], inlet)
            pairs = zip(keys, found.split(wire.decode_all(found.values)), strict=False)
        inlet.send_all(pairs, AFTER_GLOBAL_GROUPING)


def _send_by_key(
    groups: Iterable[Group], wire: Wire, inlet: Port, end_key: Callable[[], None]
) -> None:
    send, decode_context = inlet.send, wire.contexts.decode
    for encoded_key, values, contexts in groups:
        key = wire.keys.decode(encoded_key)
        inlet.count += len(values)
        for pair, context in zip(pairs_of(key, values, contexts), contexts, strict=True):
            send(pair, decode_context(context))
        end_key()
