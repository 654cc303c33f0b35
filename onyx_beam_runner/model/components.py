"""The coders, windowing and combiners that a plan's ids and payloads refer to."""

from collections.abc import Callable
from typing import Any, NamedTuple

from apache_beam import CombineFn, coders
from apache_beam.portability import common_urns
from apache_beam.portability.api import beam_runner_api_pb2 as proto
from apache_beam.transforms.core import Windowing

from onyx_beam_runner.compat.internals import PipelineContext


class CoderCalls(NamedTuple):
    """The fastest way to call a coder on one value."""

    encode: Callable[[Any], bytes]
    decode: Callable[[bytes], Any]

    @classmethod
    def of(cls, coder: coders.Coder) -> "CoderCalls":
        impl = coder.get_impl()
        if type(coder) is coders.BytesCoder:
            # Unnested, this coder refuses NumPy's bytes, which it takes inside a pair.
            return cls(
                lambda v: v if type(v) is bytes else impl.decode_nested(impl.encode_nested(v)),
                impl.decode,
            )
        return cls(impl.encode, impl.decode)


class Components:
    """A pipeline's coders and windowing, by the id of a PCollection."""

    def __init__(self, components: proto.Components) -> None:
        self.context = PipelineContext(components)
        self._components = components

    def coder(self, pcollection: str) -> coders.Coder:
        return self.context.coders.get_by_id(self._components.pcollections[pcollection].coder_id)

    def windowing(self, pcollection: str) -> Windowing:
        strategy = self._components.pcollections[pcollection].windowing_strategy_id
        return self.context.windowing_strategies.get_by_id(strategy)

    def strategy(self, pcollection: str) -> proto.WindowingStrategy:
        """Its windowing as a proto, which needs none of the user's code."""
        strategy = self._components.pcollections[pcollection].windowing_strategy_id
        return self._components.windowing_strategies[strategy]

    def is_global(self, pcollection: str) -> bool:
        return bool(self.strategy(pcollection).window_fn.urn == common_urns.global_windows.urn)

    def combine_fn(self, payload: bytes) -> CombineFn:
        spec = proto.CombinePayload.FromString(payload).combine_fn
        return CombineFn.from_runner_api(spec, self.context)

    def window_coder(self, pcollection: str) -> coders.Coder:
        return self.windowing(pcollection).windowfn.get_window_coder()
