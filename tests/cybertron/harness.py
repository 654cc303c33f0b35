"""Runs consumers on records with and without encoding, with no pipeline around them."""

import contextlib
import dataclasses
import pickle

import apache_beam as beam
from apache_beam.transforms.core import CallableWrapperDoFn

from cybertron_transforms import (
    Codec,
    Combiner,
    OpaqueReader,
    ShrinkPlan,
    Step,
    Techniques,
    plan_edge,
)
from cybertron_transforms.readers import steps_among
from cybertron_transforms.watch import Watch
from cybertron_transforms.wire.marker import Alarm
from cybertron_transforms.wire.moved import Moved

GENERIC_CODER = beam.coders.FastPrimitivesCoder()


@dataclasses.dataclass
class Comparison:
    plan: ShrinkPlan
    decoded: list
    sizes_before: list
    sizes_after: list
    moved: list  # For each record, whether the consumer's pure code could be run in the sender.

    @property
    def ratio(self):
        return sum(self.sizes_before) / sum(self.sizes_after)

    @property
    def shrunk(self):
        return [a < b for a, b in zip(self.sizes_after, self.sizes_before, strict=True)]


def as_dofn(consumer):
    if isinstance(consumer, beam.ParDo):
        return consumer.fn
    return consumer if isinstance(consumer, beam.DoFn) else CallableWrapperDoFn(consumer)


def chain(*consumers):
    """Fused steps, from ParDos, DoFns or FlatMap functions, whose last output is wholly used.

    The last may be a CombineFn.
    """
    readers = [OpaqueReader("the sink")]
    for index, consumer in reversed(list(enumerate(consumers))):
        if isinstance(consumer, beam.CombineFn):
            readers = [Combiner(f"step {index}", consumer)]
            continue
        args, kwargs = getattr(consumer, "args", ()), getattr(consumer, "kwargs", {})
        readers = [Step(f"step {index}", as_dofn(consumer), args, kwargs, {None: readers})]
    return readers


def outcome(readers, elements):
    """The reprs of the outputs, taken as they are emitted, and then the error if there is one."""
    seen, accumulators = [], {}

    def feed(reader, element):
        if isinstance(reader, OpaqueReader):
            seen.append(repr(element))
            return
        if isinstance(reader, Combiner):
            key, value = element
            fn, key = reader.dofn, repr(key)
            for window in range(2):  # Sliding windows add one object several times.
                found = accumulators.get((key, window), fn.create_accumulator())
                accumulators[key, window] = fn.add_input(found, value)
            return
        for output in reader.dofn.process(element, *reader.args, **reader.kwargs) or ():
            feed(reader.outputs[None][0], output)

    try:
        for element in elements:
            feed(readers[0], element)
    except Exception as error:
        seen.append(repr(error))
    return [*seen, *map(repr, accumulators.items())]


def in_batches(codec, sent):
    """Small batches, so that some are all shrunk, some all whole and some mixed."""
    return [
        v for start in range(0, len(sent), 3) for v in codec.decode_all(sent[start : start + 3])
    ]


def compare(
    consumers, records, *, grouped=True, coder=GENERIC_CODER, techniques=None, value_type=None
):
    """Asserts that encoding changes nothing. The consumers get (key, records), or each record."""
    readers = chain(*consumers) if isinstance(consumers, list) else chain(consumers)
    plan, moving = (
        plan_edge(
            readers,
            grouped=grouped,
            coder=coder,
            value_type=value_type,
            techniques=techniques or Techniques(),
            may_move=may_move,
        )
        for may_move in (False, True)
    )
    assert "the analysis failed" not in f"{plan}{moving}", f"{plan}\n{moving}"
    sender, receiver = Codec(plan, coder), Codec(pickle.loads(pickle.dumps(plan)), coder)
    whole = [coder.encode(record) for record in records]
    sent = [sender.encode(record) for record in records]
    assert receiver.legend.learn(sender.legend.entries) is None
    assert [coder.encode(record) for record in records] == whole, "the shadow changed a record"

    def elements(values):
        return [("key", values)] if grouped else values

    alarm = Alarm()
    expected = outcome(readers, elements([coder.decode(data) for data in whole]))
    actual = outcome(readers, elements(in_batches(receiver, sent)))
    assert alarm.reason() is None
    assert actual == expected, f"{plan}\n\n{plan.shadow}"
    decoded, moved = receiver.decode_all(sent), [False] * len(records)
    if moving.moves:
        sender, receiver = Codec(moving, coder), Codec(pickle.loads(pickle.dumps(moving)), coder)
        assert sender.announce_moving()
        steps = list(map(sender.ways[1], records, whole))
        assert receiver.legend.learn(sender.legend.entries) is None
        assert [coder.encode(record) for record in records] == whole, "moved code changed a record"
        with watching(receiver, readers):
            actual = outcome(readers, elements(in_batches(receiver, steps)))
        assert actual == expected, f"{moving}\n\n{moving.moves.source}"
        moved = [type(one) is Moved for one in receiver.decode_all(steps)]
    return Comparison(plan, decoded, [*map(len, whole)], [*map(len, sent)], moved)


@contextlib.contextmanager
def watching(codec, readers):
    """The readers are rewritten inside it, if the plan moves code."""
    watch = Watch(codec, {step.label: step.objects for step in steps_among(readers)})
    watch.begin()
    try:
        assert watch.check() is None
        yield
    finally:
        alarm = watch.end()
    assert alarm is None
