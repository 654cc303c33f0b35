from collections.abc import Callable
from typing import Any, NamedTuple

from apache_beam import coders
from apache_beam.portability.api import beam_runner_api_pb2 as proto
from apache_beam.runners.pipeline_context import PipelineContext
from apache_beam.transforms.core import Windowing


class CoderCalls(NamedTuple):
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

    def window_coder(self, pcollection: str) -> coders.Coder:
        return self.windowing(pcollection).windowfn.get_window_coder()
