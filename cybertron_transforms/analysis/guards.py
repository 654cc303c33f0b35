"""Conditions on records that must hold for a piece of the consumer to run.

A guard is necessary, never sufficient, so weakening one is always sound. Nothing here negates a
guard or looks for contradictions, which are the steps that could strengthen one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from cybertron_transforms.analysis.terms import Ref

MAX_CLAUSES = 8
MAX_LITERALS = 12


class Literal(NamedTuple):
    ref: Ref
    holds: bool


Clause = tuple[Literal, ...]  # All of these, in the order that the consumer tests them.
Guard = tuple[Clause, ...]  # Any of these.

ALWAYS: Guard = ((),)
NEVER: Guard = ()


def when(ref: Ref, holds: bool) -> Guard:
    return ((Literal(ref, holds),),)


def both(first: Guard, second: Guard) -> Guard:
    if first in (ALWAYS, second):
        return second
    if second == ALWAYS:
        return first
    return _simplified(tuple(dict.fromkeys(a + b))[:MAX_LITERALS] for a in first for b in second)


def either(*guards: Guard) -> Guard:
    return _simplified(clause for guard in guards for clause in guard)


def rewritten(guard: Guard, change: Callable[[Literal], Literal | None]) -> Guard:
    """Maps each literal, and forgets those that map to None."""
    if guard == ALWAYS:
        return guard
    return _simplified(tuple(filter(None, map(change, clause))) for clause in guard)


def keeping(guard: Guard, wanted: Callable[[Literal], bool]) -> Guard:
    return rewritten(guard, lambda literal: literal if wanted(literal) else None)


def given(guard: Guard, known: Guard) -> Guard:
    """What is left to test of `guard` where `known` has been tested already."""
    if all(any(set(clause) <= set(fact) for clause in guard) for fact in known):
        return ALWAYS
    certain = _common(known)
    return keeping(guard, lambda literal: literal not in certain)


def _common(clauses: Guard) -> Clause:
    return tuple(literal for literal in clauses[0] if all(literal in other for other in clauses))


def _simplified(clauses: Iterable[Clause]) -> Guard:
    kept: dict[frozenset[Literal], Clause] = {}
    pending = list(clauses)[::-1]
    if len(pending) <= 1:
        return tuple(pending)
    while pending:
        clause = pending.pop()
        members = frozenset(clause)
        if any(other <= members for other in kept):
            continue
        for other in list(kept):
            difference = list(members ^ other)
            if members < other:
                del kept[other]
            elif len(difference) == 2 and difference[0].ref == difference[1].ref:
                del kept[other]
                pending.append(tuple(literal for literal in clause if literal in other))
                break
        else:
            kept[members] = clause
    guard = tuple(kept.values())
    return guard if len(guard) <= MAX_CLAUSES else (_common(guard),)
