"""Beam's own combiners as expressions, for the values on which they are known to agree."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any

import apache_beam as beam
from apache_beam.transforms.combiners import CountCombineFn, MeanCombineFn

from onyx_beam_runner.compat.dofns import combine_callable


@dataclass(frozen=True)
class InlineCombiner:
    """Expressions that start and extend a partial result of fixed size, which is never None."""

    first: str
    add: str
    needs_numbers: bool = True  # Exactly `int` or `float`; other values go to Beam's own code.
    compares: bool = False
    to_accumulator: Callable[[Any], Any] = lambda partial: partial
    merge: Callable[[Iterable[Any]], Any] | None = None


def _over_lists(function: Callable[[Iterable[Any]], Any], add: str) -> InlineCombiner:
    """For a plain function, whose accumulator in Beam is a list of partial results."""
    return InlineCombiner(
        "{value}",
        add,
        compares=function is not sum,
        to_accumulator=lambda partial: [partial],
        merge=lambda accumulators: [function(chain.from_iterable(accumulators))],
    )


INLINE_COMBINERS = {
    "sum": _over_lists(sum, "{partial} + {value}"),
    "min": _over_lists(min, "{value} if {value} < {partial} else {partial}"),
    "max": _over_lists(max, "{value} if {value} > {partial} else {partial}"),
    "count": InlineCombiner("1", "{partial} + 1", needs_numbers=False),
    "mean": InlineCombiner("0 + {value}, 1", "{partial}[0] + {value}, {partial}[1] + 1"),
}
_NAMES = (
    (sum, "sum"),
    (min, "min"),
    (max, "max"),
    (CountCombineFn, "count"),
    (MeanCombineFn, "mean"),
)


def inline_name(fn: beam.CombineFn) -> str | None:
    """Its key in `INLINE_COMBINERS`, if it has one."""
    kind = type(fn) if (function := combine_callable(fn)) is None else function
    return next((name for known, name in _NAMES if kind is known), None)
