"""In the driver: finding changes among files that are too many to record one by one.

Native code may read them by computed paths. A file's time of change tells whether that was since
the last run. Files of one suffix are taken to be all inputs or all outputs.
"""

import glob
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

_MOST_FILES = 1_000_000
_SHARD = re.compile(r"-\d{5}-of-\d{5}")  # A sink may publish after the last manifest.

Period = Sequence[float]  # When a run began, and when it last saved.


def changed_since(
    runs: Sequence[Period], prefix: str, seen: Collection[str], is_exempt: Callable[[str], bool]
) -> str | None:
    """A changed file whose path starts with `prefix`. Tasks were `seen` to open some files."""
    known = {_suffix(path) for path in seen if path.startswith(prefix)}
    changed: dict[str, str] = {}
    for path in islice(_files(glob.glob(f"{glob.escape(prefix)}*")), _MOST_FILES):
        if (suffix := _suffix(path)) not in known:
            with suppress(OSError):
                time = os.stat(path).st_ctime  # Unlike the other times, no copy or move keeps it.
                if time < runs[0][0] or is_exempt(path) or _SHARD.search(path):
                    continue
                if any(began <= time <= ended for began, ended in runs):
                    known.add(suffix)
                elif time > runs[-1][1]:
                    changed.setdefault(suffix, path)
    return next((path for suffix, path in changed.items() if suffix not in known), None)


def _files(tops: Iterable[str]) -> Iterator[str]:
    for top in tops:
        if not os.path.isdir(top):
            yield top
        for folder, _, names in os.walk(top):
            yield from (os.path.join(folder, name) for name in names)


def _suffix(path: str) -> str:
    suffix = os.path.splitext(path)[1]
    return ".0" if suffix[1:].isdigit() else suffix  # Zarr numbers its chunks so.
