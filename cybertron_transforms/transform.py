"""A PTransform that brings Cybertron to any Beam runner."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import apache_beam as beam
from apache_beam import pvalue
from apache_beam.pipeline import AppliedPTransform
from apache_beam.transforms import ptransform, userstate
from apache_beam.typehints import trivial_inference, typehints

from cybertron_transforms.codec import Codec
from cybertron_transforms.compat.parts import tagged_collections
from cybertron_transforms.plan import ShrinkPlan
from cybertron_transforms.planner import plan_edge
from cybertron_transforms.readers import OpaqueReader, Reader, Step
from cybertron_transforms.techniques import ALL_TECHNIQUES, Techniques
from cybertron_transforms.wire.marker import raise_if_touched

METRICS_NAMESPACE = "cybertron"


class GroupAndConsume(beam.PTransform):
    """`GroupByKey() | consumer`, shuffling only what the consumer can observe.

    The consumer is any transform. The ParDos at its start are analysed, and whatever comes after
    them, or leaves the consumer, counts as wholly used. Once applied, `plan` says what is kept.
    The counters `bytes_before` and `bytes_after` in the namespace "cybertron" give the saving.
    """

    def __init__(self, consumer: beam.PTransform, techniques: Techniques = ALL_TECHNIQUES) -> None:
        super().__init__()
        self.plan: ShrinkPlan | None = None
        self.coder: beam.coders.Coder | None = None
        self._consumer = consumer
        self._techniques = techniques

    def default_label(self) -> str:
        return f"GroupAndConsume({self._consumer.label})"

    def expand(self, pairs: beam.PCollection) -> Any:
        pair_type = typehints.coerce_to_kv_type(pairs.element_type, self.label)
        key_type, value_type = trivial_inference.key_value_types(pair_type)
        coder = self.coder = beam.coders.registry.get_coder(value_type)

        @functools.cache
        def final_plan() -> ShrinkPlan:
            # By the time the pipeline runs, it may have more readers and its globals new values.
            return make_plan(_Graph(pairs.pipeline, result))

        def make_plan(graph: _Graph) -> ShrinkPlan:
            self.plan = plan_edge(
                graph.readers_of(decoded),
                grouped=True,
                coder=coder,
                value_type=value_type,
                techniques=self._techniques,
            )
            return self.plan

        encode = _PlannedParDo(_Encode(coder), final_plan)
        encoded = pairs | "Encode" >> encode.with_output_types(typehints.Tuple[key_type, bytes])
        decoded = (
            encoded | beam.GroupByKey() | "Decode" >> _PlannedParDo(_Decode(coder), final_plan)
        )
        decoded.element_type = typehints.Tuple[key_type, typehints.Iterable[value_type]]
        result = decoded | self._consumer

        graph = _Graph(pairs.pipeline, result)
        if (plan := make_plan(graph)).shrinks:
            # Typed coders, which Beam uses to estimate sizes, would reject a dropped field.
            decoded.element_type = typehints.Tuple[key_type, typehints.Any]
            for collection in graph.outputs_of(plan.carriers):
                collection.element_type = typehints.Any
        return result


class _PlannedParDo(beam.ParDo):
    """Gives its DoFn the plan at the last moment, when the pipeline is serialised."""

    def __init__(self, dofn: _CodecDoFn, get_plan: Callable[[], ShrinkPlan]) -> None:
        super().__init__(dofn)
        self._get_plan = get_plan

    def to_runner_api_parameter(self, context: Any, **options: Any) -> Any:
        self.fn.plan = self._get_plan()
        return super().to_runner_api_parameter(context, **options)


class _CodecDoFn(beam.DoFn):
    def __init__(self, coder: beam.coders.Coder) -> None:
        super().__init__()
        self.plan = ShrinkPlan(())
        self._coder = coder

    def setup(self) -> None:
        self._codec = Codec(self.plan, self._coder)


class _Encode(_CodecDoFn):
    def start_bundle(self) -> None:
        self._before = self._after = 0

    def process(self, pair: Any) -> Iterator[Any]:
        key, value = pair
        whole = self._codec.encode_whole(value)
        shrunk = self._codec.shrink(value, whole)
        self._before += len(whole)
        self._after += len(shrunk)
        yield key, shrunk

    def finish_bundle(self) -> None:
        beam.metrics.Metrics.counter(METRICS_NAMESPACE, "bytes_before").inc(self._before)
        beam.metrics.Metrics.counter(METRICS_NAMESPACE, "bytes_after").inc(self._after)


class _Decode(_CodecDoFn):
    def process(self, group: Any) -> Iterator[Any]:
        key, records = group
        if isinstance(records, list):
            yield key, self._codec.decode_all(records)
        else:
            yield key, _LazyGroup(records, self._codec)

    def finish_bundle(self) -> None:
        raise_if_touched()


class _LazyGroup:
    """Decodes as it is iterated, for runners whose groups need not fit in memory."""

    def __init__(self, records: Iterable[bytes], codec: Codec) -> None:
        self._records = records
        self._decode = codec.decode

    def __iter__(self) -> Iterator[Any]:
        return map(self._decode, self._records)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Iterable) and list(self) == list(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class _Graph:
    """The steps of a pipeline under construction. `result` is what the consumer returned."""

    def __init__(self, pipeline: beam.Pipeline, result: Any) -> None:
        self._leaves = list(_leaves(pipeline.transforms_stack[0]))
        self._results: set[int] = set()
        for _, value in ptransform.get_named_nested_pvalues(result):
            is_tagged = isinstance(value, pvalue.DoOutputsTuple)
            self._results.update(map(id, tagged_collections(value) if is_tagged else [value]))

    def readers_of(self, collection: beam.PCollection) -> list[Reader]:
        readers: list[Reader] = []
        if id(collection) in self._results:
            readers.append(OpaqueReader("the consumer's output"))
        for leaf in self._leaves:
            if any(side.pvalue is collection for side in leaf.side_inputs):
                readers.append(OpaqueReader(f"a side input of {leaf.full_label}"))
            if any(one is collection for one in leaf.inputs):
                readers.append(self._reader(leaf))
        return readers

    def outputs_of(self, labels: Iterable[str]) -> Iterator[beam.PCollection]:
        """Those that only ParDos read. An opaque reader gets whole values, under its own coder."""
        for leaf in self._leaves:
            if leaf.full_label in labels:
                for collection in _outputs(leaf).values():
                    if {type(reader) for reader in self.readers_of(collection)} == {Step}:
                        yield collection

    def _reader(self, leaf: AppliedPTransform) -> Reader:
        pardo = leaf.transform
        if type(pardo) is not beam.ParDo or userstate.is_stateful_dofn(pardo.fn):
            return OpaqueReader(leaf.full_label)
        outputs = {tag: self.readers_of(out) for tag, out in _outputs(leaf).items()}
        return Step(leaf.full_label, pardo.fn, pardo.args, pardo.kwargs, outputs)


def _leaves(transform: AppliedPTransform) -> Iterator[AppliedPTransform]:
    for part in transform.parts:
        yield from _leaves(part) if part.parts else [part]


def _outputs(leaf: AppliedPTransform) -> Mapping[str | None, beam.PCollection]:
    return {tag: out for tag, out in leaf.outputs.items() if isinstance(out, pvalue.PCollection)}
