"""Makes the plan for one shuffle edge from the steps that read it."""

import inspect
import logging
import typing
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from apache_beam.coders import Coder
from apache_beam.typehints import row_type, typehints

from cybertron_transforms.analysis.conditions import NEVER
from cybertron_transforms.analysis.consumers import (
    Findings,
    UnanalysableError,
    find_uses,
    take_in_all,
)
from cybertron_transforms.compat import dofns, parts
from cybertron_transforms.moving.identity import may_tell_copies
from cybertron_transforms.moving.search import find_moves
from cybertron_transforms.plan import ShrinkPlan
from cybertron_transforms.readers import Reader
from cybertron_transforms.shadow.fitting import fits
from cybertron_transforms.shadow.later_uses import later_uses
from cybertron_transforms.shadow.program import can_shrink, generate, text_alphabets
from cybertron_transforms.shadow.summary import describe_place, summarize
from cybertron_transforms.shadow.usage import Layout, Usage, UsageTree, loaded_fields
from cybertron_transforms.techniques import ALL_TECHNIQUES, Techniques
from cybertron_transforms.usercode.origins import name_of
from cybertron_transforms.usercode.resolver import Resolver
from cybertron_transforms.usercode.wrappers import function_wrappers
from cybertron_transforms.wire.classes import Classes
from cybertron_transforms.wire.delivery import custom_coder_in, delivered_class, row_classes

_LOGGER = logging.getLogger(__name__)

MAX_CLASSES = 100
MAX_SHADOW_LINES = 3000


def plan_edge(
    readers: Sequence[Reader],
    *,
    grouped: bool,
    keyed: bool = False,
    coder: Coder | None = None,
    value_type: Any = None,
    techniques: Techniques = ALL_TECHNIQUES,
    may_move: bool = False,
) -> ShrinkPlan:
    """Analyses the readers of one edge. It never raises: in doubt, the plan keeps records whole.

    Args:
      readers: Everything that reads the edge's output.
      grouped: True if they receive (key, values), as after GroupByKey; false if they receive each
        value by itself, as after Reshuffle. For a CoGroupByKey, plan the GroupByKey inside it.
      keyed: With `grouped` false, true if they receive (key, value), as a stateful DoFn does.
      coder: The values' coder, if it is known yet.
      value_type: The values' type hint. It only helps to guess their classes, and to see in
        advance that they cannot be taken apart.
      may_move: Whether senders may run the readers' pure code. A `Watch` then rewrites the readers'
        functions for each bundle, so a process must run only one bundle at a time.
    """
    for probe in (dofns.dofn_marks, function_wrappers, dofns.co_group_steps, parts.nested_parts):
        if not probe:
            return ShrinkPlan((f"whole record: {probe}",))
    if coder is not None and (custom := custom_coder_in(coder)) is not None:
        return ShrinkPlan((f"whole record: it has a coder of its own, {type(custom).__name__}",))
    try:
        hinted = [*_classes_in(value_type), *(row_classes(coder) if coder is not None else ())]
        resolver = Resolver()
        findings = find_uses(readers, grouped, keyed, dict.fromkeys(hinted), resolver)
        plan = _shadow_plan(findings, coder, value_type, techniques)
        return _with_moves(plan, readers, grouped, keyed, findings, resolver) if may_move else plan
    except UnanalysableError as refusal:
        return ShrinkPlan((f"whole record: {describe_place(refusal.place)} ({refusal})",))
    except Exception as error:
        _LOGGER.debug("Cybertron could not analyse an edge", exc_info=True)
        return ShrinkPlan((f"whole record: the analysis failed with {error!r}",))


def _with_moves(
    plan: ShrinkPlan,
    readers: Sequence[Reader],
    grouped: bool,
    keyed: bool,
    findings: Findings,
    resolver: Resolver,
) -> ShrinkPlan:
    if not findings.uses or (found := find_moves(readers, grouped, keyed, resolver)) is None:
        return plan
    moves, places, carriers = found
    take_in_all(resolver, readers, findings.classes)
    if not resolver.answers_stand() or may_tell_copies(resolver.reach):
        return plan
    lines = (f"or, if that sends less, run the pure code from {describe_place(p)}" for p in places)
    return replace(
        plan,
        explanation=(*plan.explanation, *lines),
        classes=tuple(map(name_of, findings.classes[:MAX_CLASSES])),
        guards=resolver.guards(),
        carriers=tuple(dict.fromkeys([*plan.carriers, *carriers])),
        shrinks_text=True,
        moves=moves,
    )


def _shadow_plan(
    findings: Findings, coder: Coder | None, hint: Any, techniques: Techniques
) -> ShrinkPlan:
    tree = UsageTree(findings.records, findings.uses, techniques.conditional)
    explanation = tuple(line for record in tree.records for line in summarize(record, techniques))
    if findings.writer:
        explanation += (f"names are not followed, since {findings.writer} may rebind any",)
    if not any(can_shrink(record, techniques) for record in tree.records):
        return ShrinkPlan(explanation)
    if len(tree.records) == 1 and (cls := _misfit(tree.records[0], coder, hint, techniques)):
        return ShrinkPlan((f"whole record: a {cls.__name__} cannot be cut to what is read of it",))
    shadow, projections = generate(tree, techniques)
    if shadow.count("\n") > MAX_SHADOW_LINES:
        return ShrinkPlan(("whole record: the shadow would be too large",))
    compile(shadow, "<shadow>", "exec")  # If it nests too deeply, find out here, not in a worker.
    classes = tuple(map(name_of, findings.classes[:MAX_CLASSES]))
    fields = (usage for record in tree.records for usage in loaded_fields(record))
    # An object may prove to be a protocol buffer, which has no markers either.
    has_text = any(
        text_alphabets(usage, techniques) or usage.layout in (Layout.DOCUMENT, Layout.OBJECT)
        for usage in fields
    )
    return ShrinkPlan(
        explanation,
        shadow,
        classes,
        findings.guards,
        tuple(findings.carriers),
        has_text,
        projections,
        uses=later_uses(tree.records, coder),
        forwards=tuple(findings.forwards),
    )


def _misfit(record: Usage, coder: Coder | None, hint: Any, techniques: Techniques) -> type | None:
    """The records' class, if it is known and the shadow would send each of them whole."""
    if record.term.args or record.needed == NEVER:  # A join's coder is not that of one side.
        return None
    cls = None if coder is None else delivered_class(coder)
    if cls is None and hint in _classes_in(hint) and not inspect.isabstract(hint):
        cls = hint
    classes = Classes((), () if coder is None else row_classes(coder))
    return None if cls is None or fits(record, cls, classes, techniques) else cls


def _classes_in(hint: Any) -> Iterator[type]:
    if isinstance(hint, row_type.RowTypeConstraint):
        hint = hint.user_type
    if isinstance(hint, typehints.TypeConstraint):
        inner = parts.inner_hints(hint)
    else:
        inner = list(typing.get_args(hint))
    if isinstance(hint, type) and hint.__module__ not in ("builtins", "typing"):
        yield hint
    for part in inner:
        yield from _classes_in(part)
