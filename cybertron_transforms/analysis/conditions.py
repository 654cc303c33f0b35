"""Conditions on records that must hold for a piece of the consumer to run.

A condition may hold although the code does not run, so making it hold more often is always safe.
Nothing here negates one or looks for contradictions, since that could make it hold less often.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from cybertron_transforms.analysis.terms import Ref

MAX_CLAUSES = 8
MAX_LITERALS = 12


class Literal(NamedTuple):
    ref: Ref
    holds: bool  # Whether the value must be true, or false.


Clause = tuple[Literal, ...]  # All of these, in the order that the consumer tests them.
Condition = tuple[Clause, ...]  # Any of these.

ALWAYS: Condition = ((),)
NEVER: Condition = ()


def when(ref: Ref, holds: bool) -> Condition:
    return ((Literal(ref, holds),),)


def both(first: Condition, second: Condition) -> Condition:
    if first in (ALWAYS, second):
        return second
    if second == ALWAYS:
        return first
    return _simplified(tuple(dict.fromkeys(a + b))[:MAX_LITERALS] for a in first for b in second)


def either(*conditions: Condition) -> Condition:
    return _simplified(clause for condition in conditions for clause in condition)


def rewritten(condition: Condition, change: Callable[[Literal], Literal | None]) -> Condition:
    """Maps each literal, and forgets those that map to None."""
    if condition == ALWAYS:
        return condition
    return _simplified(tuple(filter(None, map(change, clause))) for clause in condition)


def keeping(condition: Condition, wanted: Callable[[Literal], bool]) -> Condition:
    return rewritten(condition, lambda literal: literal if wanted(literal) else None)


def given(condition: Condition, known: Condition) -> Condition:
    """What is left to test of `condition` where `known` has been tested already."""
    if all(any(set(clause) <= set(fact) for clause in condition) for fact in known):
        return ALWAYS
    certain = _common(known)
    return keeping(condition, lambda literal: literal not in certain)


def _common(clauses: Condition) -> Clause:
    return tuple(literal for literal in clauses[0] if all(literal in other for other in clauses))


def _simplified(clauses: Iterable[Clause]) -> Condition:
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
    condition = tuple(kept.values())
    return condition if len(condition) <= MAX_CLAUSES else (_common(condition),)
