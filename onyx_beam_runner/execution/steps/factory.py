"""Choosing the class that runs a vertex. It goes by what the step is, never by its name."""

from collections.abc import Callable, Mapping

from apache_beam.pvalue import SideInputData
from apache_beam.transforms.sideinputs import get_sideinput_index

from onyx_beam_runner.adapters.arrow import with_columnar_parquet
from onyx_beam_runner.adapters.calls import direct_call
from onyx_beam_runner.adapters.dofns import LoadedDoFn
from onyx_beam_runner.adapters.files import plain_text_sink, with_safe_finalisation
from onyx_beam_runner.execution.side_inputs import SideInput
from onyx_beam_runner.execution.steps import splittable
from onyx_beam_runner.execution.steps.base import Site, Step
from onyx_beam_runner.execution.steps.collect import CollectStep
from onyx_beam_runner.execution.steps.combine import ExtractStep, MergeStep
from onyx_beam_runner.execution.steps.compiled import CompiledDoStep
from onyx_beam_runner.execution.steps.par_do import BatchingDoStep, DoStep
from onyx_beam_runner.execution.steps.precombine import PrecombineStep
from onyx_beam_runner.execution.steps.read import ReadStep
from onyx_beam_runner.execution.steps.text_sink import TextSinkStep
from onyx_beam_runner.execution.steps.windows import AssignWindowsStep
from onyx_beam_runner.passes.compilation import COMPILATION
from onyx_beam_runner.translation import operators as op
from onyx_beam_runner.translation.operators import CombinePhase, DoPhase
from onyx_ir.collection import Collector

OpenSideInput = Callable[[str, SideInputData], SideInput]

_BY_OPERATOR: Mapping[type, type[Step]] = {
    op.Impulse: Step,
    op.Nothing: Step,
    op.Regroup: Step,
    op.Read: ReadStep,
    op.AssignWindows: AssignWindowsStep,
    Collector: CollectStep,
}
_BY_COMBINE_PHASE: Mapping[CombinePhase, type[Step]] = {
    CombinePhase.PRECOMBINE: PrecombineStep,
    CombinePhase.MERGE: MergeStep,
    CombinePhase.EXTRACT: ExtractStep,
}
_RESTRICTION_FNS = {
    DoPhase.PAIR_WITH_RESTRICTION: splittable.PairWithRestriction,
    DoPhase.SPLIT_RESTRICTION: splittable.SplitRestriction,
}


def make_step(site: Site, open_side_input: OpenSideInput) -> Step:
    operator = site.vertex.operator
    if isinstance(operator, op.ParDo):
        return _make_do_step(site, operator, open_side_input)
    if isinstance(operator, op.Combine):
        return _BY_COMBINE_PHASE[operator.phase](site)
    return _BY_OPERATOR[type(operator)](site)


def _make_do_step(site: Site, operator: op.ParDo, open_side_input: OpenSideInput) -> Step:
    payload = operator.parsed()
    dofn = with_safe_finalisation(LoadedDoFn.from_payload(payload), operator)
    if operator.phase in _RESTRICTION_FNS:
        return DoStep(site, LoadedDoFn(_RESTRICTION_FNS[operator.phase](dofn), (), {}), ())
    side_inputs = [
        open_side_input(tag, SideInputData.from_runner_api(payload.side_inputs[tag], None))
        for tag in sorted(payload.side_inputs, key=get_sideinput_index)
    ]
    if operator.phase is DoPhase.PROCESS_RESTRICTION:
        return splittable.SplittableDoStep(site, dofn, side_inputs)
    if dofn.takes_batches and not dofn.is_stateful:
        return BatchingDoStep(site, dofn, side_inputs)
    if site.vertex[COMPILATION] and all(side.is_global for side in side_inputs):
        if sink := plain_text_sink(dofn):
            return TextSinkStep(site, *sink, side_inputs)
        dofn = with_columnar_parquet(dofn)
        if call := direct_call(dofn):
            return CompiledDoStep(site, dofn, side_inputs, call)
    return DoStep(site, dofn, side_inputs)
