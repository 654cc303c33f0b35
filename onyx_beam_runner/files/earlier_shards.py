"""Finding the complete results that earlier runs of a sink left, whatever their shard count."""

import glob
import os
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Sequence

from onyx_beam_runner.files import storage

Namer = Callable[[int, int], str]  # A file's path, from its shard's number and the total.

# Shard numbers and totals whose names show which part of a name never changes.
_SAMPLES = ((0, 1), (0, 2), (1, 3), (876_543_210, 987_654_321))


def holds_count(path_of: Namer) -> bool:
    """Whether the names hold both the shard's number and the total."""
    try:
        return len({path_of(0, 2), path_of(1, 2), path_of(0, 3)}) == 3
    except Exception:
        return False  # It allows only one shard.


def earlier_results(namers: Sequence[Namer], known: Collection[str] = ()) -> Iterator[list[str]]:
    """Each set of files that a namer gives for some total, if none is missing. A file that is
    `known` to be the sink's own may be missing."""
    samples = [(one, _sample_names(one)) for one in namers if holds_count(one)]
    starts = [shared_ends(names)[0] for _, names in samples]
    found = storage.starting_with(starts)
    for (_, names), start in zip(samples, starts, strict=True):
        if storage.is_local(start) and (depth := names[0].count("/", len(start))):
            found.update(glob.glob(glob.escape(start) + "*" + "/*" * depth))
    listed = sorted({*found, *known})
    for (path_of, names), start in zip(samples, starts, strict=True):
        end = shared_ends(names)[1]
        near = listed[bisect_left(listed, start) : bisect_left(listed, start + "\U0010ffff")]
        for total in range(1, 1 + sum(path.endswith(end) for path in near)):
            paths = (path_of(shard, total) for shard in range(total))
            if all(path in found or path in known for path in paths):
                result = [path_of(shard, total) for shard in range(total)]
                if not any(map(os.path.isdir, result)):
                    yield result


def shared_ends(names: Sequence[str]) -> tuple[str, str]:
    """The longest texts that all the names begin and end with."""
    backwards = [name[::-1] for name in names]
    return os.path.commonprefix(names), os.path.commonprefix(backwards)[::-1]  # noqa: RUF071


def _sample_names(path_of: Namer) -> list[str]:
    try:
        return [path_of(*sample) for sample in _SAMPLES]
    except Exception:  # It may look the number up in a list.
        return [path_of(0, 2), path_of(1, 2), path_of(0, 3)]
