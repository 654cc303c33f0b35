"""Choosing the class that runs a vertex. It goes by what the step is, never by its name."""

from collections.abc import Callable, Mapping

from apache_beam.pvalue import SideInputData
from apache_beam.transforms.sideinputs import get_sideinput_index

from onyx_beam_runner.compat.arrow import with_columnar_parquet
from onyx_beam_runner.compat.calls import direct_call
from onyx_beam_runner.compat.dofns import LoadedDoFn
from onyx_beam_runner.compat.files import plain_text_sink, with_safe_finalisation
from onyx_beam_runner.engine.side_inputs import SideInput
from onyx_beam_runner.engine.steps import splittable
from onyx_beam_runner.engine.steps.base import LiveStep, StepPlace
from onyx_beam_runner.engine.steps.collect import CollectStep
from onyx_beam_runner.engine.steps.combine import ExtractStep, MergeStep
from onyx_beam_runner.engine.steps.compiled import CompiledDoStep
from onyx_beam_runner.engine.steps.par_do import BatchingDoStep, DoStep
from onyx_beam_runner.engine.steps.precombine import PrecombineStep
from onyx_beam_runner.engine.steps.read import ReadStep
from onyx_beam_runner.engine.steps.text_sink import TextSinkStep
from onyx_beam_runner.engine.steps.windows import AssignWindowsStep
from onyx_beam_runner.model import operators as op
from onyx_beam_runner.model.operators import CombinePhase, DoPhase
from onyx_beam_runner.planning.passes.implementations import COMPILATION
from onyx_ir.collection import Collector

OpenSideInput = Callable[[str, SideInputData], SideInput]

_BY_OPERATOR: Mapping[type, type[LiveStep]] = {
    op.Impulse: LiveStep,
    op.Nothing: LiveStep,
    op.Regroup: LiveStep,
    op.Read: ReadStep,
    op.AssignWindows: AssignWindowsStep,
    Collector: CollectStep,
}
_BY_COMBINE_PHASE: Mapping[CombinePhase, type[LiveStep]] = {
    CombinePhase.PRECOMBINE: PrecombineStep,
    CombinePhase.MERGE: MergeStep,
    CombinePhase.EXTRACT: ExtractStep,
}
_RESTRICTION_FNS = {
    DoPhase.PAIR_WITH_RESTRICTION: splittable.PairWithRestriction,
    DoPhase.SPLIT_RESTRICTION: splittable.SplitRestriction,
}


def make_step(place: StepPlace, open_side_input: OpenSideInput) -> LiveStep:
    operator = place.vertex.operator
    if isinstance(operator, op.ParDo):
        return _make_do_step(place, operator, open_side_input)
    if isinstance(operator, op.Combine):
        return _BY_COMBINE_PHASE[operator.phase](place)
    return _BY_OPERATOR[type(operator)](place)


def _make_do_step(place: StepPlace, operator: op.ParDo, open_side_input: OpenSideInput) -> LiveStep:
    payload = operator.parsed()
    dofn = with_safe_finalisation(LoadedDoFn.from_payload(payload), operator)
    if operator.phase in _RESTRICTION_FNS:
        return DoStep(place, LoadedDoFn(_RESTRICTION_FNS[operator.phase](dofn), (), {}), ())
    side_inputs = [
        open_side_input(tag, SideInputData.from_runner_api(payload.side_inputs[tag], None))
        for tag in sorted(payload.side_inputs, key=get_sideinput_index)
    ]
    if operator.phase is DoPhase.PROCESS_RESTRICTION:
        return splittable.SplittableDoStep(place, dofn, side_inputs)
    if dofn.takes_batches and not dofn.is_stateful:
        return BatchingDoStep(place, dofn, side_inputs)
    if place.vertex[COMPILATION] and all(side.is_global for side in side_inputs):
        if sink := plain_text_sink(dofn):
            return TextSinkStep(place, *sink, side_inputs)
        dofn = with_columnar_parquet(dofn)
        if call := direct_call(dofn):
            return CompiledDoStep(place, dofn, side_inputs, call)
    return DoStep(place, dofn, side_inputs)
