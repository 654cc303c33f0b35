"""Stops a step that reads what code in the row loop may change in the middle of a batch.

Guards are checked only now and then, and see neither the entries of a large table nor the inside
of what any table holds. So the syntax of that code is searched for what it may change.
Code that cannot be searched is taken to change whatever it can reach.
"""

from itertools import chain
from types import FunctionType
from typing import Any

from cybertron_transforms.usercode.lookups import NOTHING
from cybertron_transforms.usercode.wrappers import user_function
from onyx_beam_runner.compat.calls import Parameter
from onyx_beam_runner.engine.columns.interpreter.changes import Change, Effects, effects_of
from onyx_beam_runner.engine.columns.interpreter.libraries import Reachable, library_of
from onyx_beam_runner.engine.columns.interpreter.references import (
    FROM_A_LIBRARY,
    NONE,
    References,
    given,
    vaguely,
)
from onyx_beam_runner.engine.columns.runs.lowered import Lowered, StoppedError
from onyx_beam_runner.engine.columns.values.batch import Batch, Reason, SourceLine
from onyx_beam_runner.engine.steps.base import steps_after
from onyx_beam_runner.engine.steps.compiled import CompiledDoStep
from onyx_beam_runner.engine.steps.par_do import DoStep

_MAY_CHANGE = "it may change a table that it reads"
_LIBRARY_MAY_CHANGE = "a library, or code without source, may change a table that it reads"


def check_shared_state(lowered: Lowered) -> None:
    batch = lowered.context
    # The user's own package may be installed too.
    own = frozenset(library_of(_function(s)) for s in lowered.taken if isinstance(s, DoStep)) - {""}
    for step in steps_after(found.port for found in lowered.exits):
        effects = _effects(batch, step, NONE, own)
        for change in effects.changes:
            _check_name(batch, change)
            if change.target.is_sure and batch.has_read(change.target.live):
                raise StoppedError(batch.truster, Reason(change.place, _MAY_CHANGE))
        if batch.truster:
            _check_exposed(batch, effects.exposed)
    if batch.truster and batch.odd.any():
        if places := batch.unseen_changes - batch.seen_changes:
            raise StoppedError(batch.truster, Reason(min(places), _MAY_CHANGE))
        element = NONE
        for step in lowered.taken:
            effects = _effects(batch, step, element, own)
            element |= vaguely(effects.results)
            for change in effects.changes:
                _check_name(batch, change)
                if _may_reach_a_table(batch, change):
                    raise StoppedError(batch.truster, Reason(change.place, _MAY_CHANGE))
            _check_exposed(batch, effects.exposed)


def _check_exposed(batch: Batch, exposed: list[Change]) -> None:
    if not exposed:
        return
    for place, name, target in exposed:
        is_an_entry = batch.has_shared_objects and target.live is not NOTHING
        if not target.is_exact and (is_an_entry or name in batch.names_read):
            raise StoppedError(batch.truster, Reason(place, _LIBRARY_MAY_CHANGE))
    if (key := ("reachable", *exposed)) not in batch.learned:
        roots = [one.target.live for one in exposed]
        batch.learned[key] = Reachable(roots, any(map(_runs_a_library, exposed)))
    if batch.learned[key].may_include(read := batch.ids_read()):
        blamed = (one for one in exposed if Reachable([one.target.live]).may_include(read))
        place = next(chain(blamed, filter(_runs_a_library, exposed), exposed)).place
        raise StoppedError(batch.truster, Reason(place, _LIBRARY_MAY_CHANGE))


def _runs_a_library(exposed: Change) -> bool:
    return exposed.target == FROM_A_LIBRARY or library_of(exposed.target.live) != ""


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


def _function(step: DoStep) -> Any:
    callee = user_function(step.dofn.fn)
    return callee.function if callee else step.dofn.fn.process


def _effects(batch: Batch, step: Any, element: References, own: frozenset[str]) -> Effects:
    if not isinstance(step, DoStep):
        return Effects([], [], NONE)
    arguments = step.arguments if isinstance(step, CompiledDoStep) else None
    if (key := ("changes", step, element, own, arguments is None)) not in batch.learned:
        dofn, args, named = step.dofn.fn, [element], {}
        if isinstance(step, CompiledDoStep) and (arguments or not step.side_inputs):
            constants, keywords = arguments or step.bind_arguments()
            pairs = zip(step.call.positional, constants, strict=True)
            args = [element if kind is Parameter.ELEMENT else given(one) for kind, one in pairs]
            named = {name: given(one) for name, one in keywords.items()}
        callee, function = user_function(dofn), _function(step)
        if callee and callee.unpacks and type(function) is FunctionType:
            args[:1] *= max(function.__code__.co_argcount - len(args) - len(named) + 1, 1)
        try:
            batch.learned[key] = effects_of(function, dofn, args, named, own)
        except Exception as error:
            reason = Reason(SourceLine(), f"lowering it failed with {type(error).__name__}")
            raise StoppedError(batch.truster, reason) from error
    return batch.learned[key]  # type: ignore[no-any-return]
