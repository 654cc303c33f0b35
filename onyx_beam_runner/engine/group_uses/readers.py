"""The functions of Python and NumPy that treat a lazy group just as they treat a list."""

import bisect
import collections
import functools
import heapq
import itertools
import math
from collections.abc import Container, Sequence

import numpy as np

from onyx_beam_runner.engine.group_uses.values import (
    GROUP,
    MANY,
    Known,
    NeedsListError,
    Value,
    has_group,
    with_group,
)

_ALL = range(256)
_ITERATE_FIRST = (
    *(vars(itertools.chain)["from_iterable"], vars(dict)["fromkeys"]),
    *(sum, min, max, any, all, sorted, iter, reversed, enumerate, math.fsum, math.prod),
    *(list, tuple, set, frozenset, dict, collections.Counter, collections.deque, np.fromiter),
    *(itertools.islice, itertools.groupby, itertools.accumulate, itertools.pairwise),
    *(itertools.tee, itertools.cycle, itertools.combinations, getattr(itertools, "batched", iter)),
)
_ITERATE_SECOND = (
    *(filter, functools.reduce, itertools.starmap, itertools.filterfalse),
    *(itertools.takewhile, itertools.dropwhile),
    *(str.join, bytes.join, list.extend, set.update, collections.deque.extend),
    *(collections.Counter.update, collections.Counter.subtract, dict.update),
    *(set.union, set.intersection, set.difference, set.isdisjoint, set.issuperset),
    *(set.intersection_update, set.difference_update),
)
_ITERATE_ALL = (
    *(zip, itertools.chain, itertools.zip_longest, itertools.compress, heapq.merge),
    getattr(math, "sumprod", zip),
)
# The positions at which each takes a group, and how often it then reads it.
_READERS: dict[Known, tuple[Container[int], int]] = {
    **{Known(function): ([0], 0) for function in (len, bool, isinstance)},
    **{Known(function): ([0], 1) for function in _ITERATE_FIRST},
    **{Known(function): ([1], 1) for function in _ITERATE_SECOND},
    **{Known(function): (_ALL, 1) for function in _ITERATE_ALL},
    **{Known(function): ([0], MANY) for function in (bisect.bisect_left, bisect.bisect_right)},
    Known(map): (_ALL[1:], 1),
}
# Methods of files and CSV writers. Those are made as the code runs, so only the name is known.
WRITERS = frozenset({"writelines", "writerows"})
# With these, code could tell a record that was decoded twice, or reach a group unseen.
REVEALING = frozenset({"id", "locals", "eval", "exec"})


def reads_by(function: Known, arguments: Sequence[Value]) -> int | None:
    """How often a call reads the groups among its arguments. None if the function is not listed."""
    if function not in _READERS:
        return None
    allowed, reads = _READERS[function]
    given = [position for position, value in enumerate(arguments) if has_group(value)]
    compares_lists = function in (Known(min), Known(max)) and len(arguments) > 1
    for position in given:
        is_read = position in allowed and with_group(arguments[position]) == GROUP
        if compares_lists or (reads and not is_read):
            raise NeedsListError(f"it is passed to {function.target.__name__}")
    return reads * len(given)
