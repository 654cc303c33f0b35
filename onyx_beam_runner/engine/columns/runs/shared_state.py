"""Stops a step that reads what code in the row loop may change in the middle of a batch.

Guards are checked only now and then, and see neither the entries of a large table nor the inside
of what any table holds. So the syntax of that code is searched for what it may change.
"""

from types import FunctionType
from typing import Any

from cybertron_transforms.usercode.wrappers import user_function
from onyx_beam_runner.compat.calls import Parameter
from onyx_beam_runner.engine.columns.interpreter.changes import Change, Effects, effects_of
from onyx_beam_runner.engine.columns.interpreter.references import NONE, References, given, vaguely
from onyx_beam_runner.engine.columns.runs.lowered import Lowered, StoppedError
from onyx_beam_runner.engine.columns.values.batch import Batch, Reason, SourceLine
from onyx_beam_runner.engine.steps.base import steps_after
from onyx_beam_runner.engine.steps.compiled import CompiledDoStep
from onyx_beam_runner.engine.steps.par_do import DoStep

_MAY_CHANGE = "it may change a table that it reads"


def check_shared_state(lowered: Lowered) -> None:
    batch = lowered.context
    for step in steps_after(found.port for found in lowered.exits):
        for change in _effects(batch, step, NONE).changes:
            _check_name(batch, change)
            if change.target.is_sure and batch.has_read(change.target.live):
                raise StoppedError(batch.truster, Reason(change.place, _MAY_CHANGE))
    if batch.truster and batch.odd.any():
        if places := batch.unseen_changes - batch.seen_changes:
            raise StoppedError(batch.truster, Reason(min(places), _MAY_CHANGE))
        element = NONE
        for step in lowered.taken:
            effects = _effects(batch, step, element)
            element |= vaguely(effects.results)
            for change in effects.changes:
                _check_name(batch, change)
                if _may_reach_a_table(batch, change):
                    raise StoppedError(batch.truster, Reason(change.place, _MAY_CHANGE))


def _check_name(batch: Batch, change: Change) -> None:
    if change.target.is_sure and (reader := batch.names_read.get(change.name)):
        reason = Reason(change.place, f"it reads `{change.name}`, which changes here")
        raise StoppedError(reader, reason)


def _may_reach_a_table(batch: Batch, change: Change) -> bool:
    target = change.target
    if not target.is_sure and change.place in batch.seen_changes:
        return False  # On columns, that line changed something that the row had made.
    if batch.has_read(target.live):
        return True
    return not target.is_exact and (batch.has_shared_objects or change.name in batch.names_read)


def _effects(batch: Batch, step: Any, element: References) -> Effects:
    if not isinstance(step, DoStep):
        return Effects([], NONE)
    arguments = step.arguments if isinstance(step, CompiledDoStep) else None
    if (key := ("changes", step, element, arguments is None)) not in batch.learned:
        dofn, args, named = step.dofn.fn, [element], {}
        if isinstance(step, CompiledDoStep) and (arguments or not step.side_inputs):
            constants, keywords = arguments or step.bind_arguments()
            pairs = zip(step.call.positional, constants, strict=True)
            args = [element if kind is Parameter.ELEMENT else given(one) for kind, one in pairs]
            named = {name: given(one) for name, one in keywords.items()}
        callee = user_function(dofn)
        function = callee.function if callee else dofn.process
        if callee and callee.unpacks and type(function) is FunctionType:
            args[:1] *= max(function.__code__.co_argcount - len(args) - len(named) + 1, 1)
        try:
            batch.learned[key] = effects_of(function, dofn, args, named)
        except Exception as error:
            reason = Reason(SourceLine(), f"lowering it failed with {type(error).__name__}")
            raise StoppedError(batch.truster, reason) from error
    return batch.learned[key]  # type: ignore[no-any-return]
