"""Measuring values that are made only of numbers, strings and the built-in containers."""

import gc

SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
SCALAR_IDS = frozenset(map(id, SCALARS))  # A metaclass can make a class unhashable.
_PLAIN = SCALARS | {dict, list, tuple, set, frozenset}
_DEEPEST = 8
SMALL = 256  # Parts. A small value is looked at part by part, and a larger one as a whole.


def is_scalar(value: object) -> bool:
    return id(type(value)) in SCALAR_IDS


def count_parts(value: object, limit: float = float("inf")) -> int | None:
    """The number of values in it. None if one is not plain, or if there are more than `limit`."""
    level, count = [value], 0
    for _ in range(_DEEPEST):
        try:
            kinds = set(map(type, level))
        except TypeError:
            return None
        count += len(level)
        if count > limit or not kinds <= _PLAIN:
            return None
        if kinds <= SCALARS:
            return count
        level = [part for part in level if type(part) not in SCALARS]
        if count + sum(map(len, level)) > limit:  # type: ignore[arg-type]
            return None
        if len(level) > SMALL and len(set(map(id, level[:SMALL]))) < SMALL:
            level = list({id(part): part for part in level}.values())  # It may hold itself.
        # The collector does not list the keys of a dict that has only strings for keys.
        level = gc.get_referents(*level)
    return None


def is_small(value: object) -> bool:
    if type(value) is str or type(value) is bytes:
        return len(value) < 1 << 16
    if type(value) in (dict, list, tuple, set, frozenset):
        return len(value) < SMALL and count_parts(value, SMALL) is not None  # type: ignore[arg-type]
    return is_scalar(value)
