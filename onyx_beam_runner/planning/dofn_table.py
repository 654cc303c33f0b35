"""The pipeline's DoFns as objects, for the driver to look at or replace."""

from collections.abc import Iterator, Mapping
from typing import Any

import apache_beam as beam
from apache_beam.pipeline import AppliedPTransform
from apache_beam.portability import common_urns
from apache_beam.portability.api import beam_runner_api_pb2 as proto
from apache_beam.typehints.typecheck import AbstractDoFnWrapper

from onyx_beam_runner.compat.dofns import LoadedDoFn

BuiltDoFns = Mapping[str, LoadedDoFn]


def applied_transforms(outer: AppliedPTransform) -> Iterator[AppliedPTransform]:
    """Every transform inside this one, each before its own parts."""
    for part in outer.parts:
        yield part
        yield from applied_transforms(part)


def built_dofns(pipeline: beam.Pipeline) -> BuiltDoFns:
    """The objects that the script made, by step name. A large one would be slow to unpickle."""
    return {
        applied.full_label: LoadedDoFn(pardo.fn, pardo.args, pardo.kwargs)
        for applied in applied_transforms(pipeline.transforms_stack[0])
        if type(pardo := applied.transform) is beam.ParDo
    }


class DoFnTable:
    def __init__(self, built: BuiltDoFns) -> None:
        self._known: dict[str, LoadedDoFn | None] = dict(built)

    def get(self, name: str, payload: bytes) -> LoadedDoFn | None:
        """None if it cannot be unpickled here. A worker may manage, or will report the error."""
        if name not in self._known:
            try:
                self._known[name] = LoadedDoFn.from_payload(proto.ParDoPayload.FromString(payload))
            except Exception:
                self._known[name] = None
        return self._known[name]

    def unchecked(self, step: Any) -> LoadedDoFn:
        """A transform's DoFn without the wrappers of `--runtime_type_check`, or an empty one."""
        is_pardo = step.spec.urn == common_urns.primitives.PAR_DO.urn
        dofn = is_pardo and self.get(step.unique_name, step.spec.payload)
        if not dofn:
            return LoadedDoFn(beam.DoFn())
        fn = dofn.fn
        while isinstance(fn, AbstractDoFnWrapper):
            fn = fn.dofn
        return LoadedDoFn(fn, dofn.args, dofn.kwargs)

    def replace(self, step: Any, fn: beam.DoFn) -> None:
        """Has a transform run `fn`, with the arguments and side inputs that it had."""
        old = self.unchecked(step)
        self.put(step, LoadedDoFn(fn, old.args, old.kwargs))

    def put(self, step: Any, new: LoadedDoFn) -> None:
        self._known[step.unique_name] = new
        step.spec.payload = new.to_payload(step.spec.payload)
