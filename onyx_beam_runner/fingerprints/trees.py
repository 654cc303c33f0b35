"""In the driver: finding changes among files that are too many to record one by one.

Native code may read them by computed paths. Files of one suffix are taken to be all inputs or all
outputs, and have one digest.
"""

import glob
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import NamedTuple

from onyx_beam_runner.fingerprints.parts import joined
from onyx_beam_runner.fingerprints.stamps import SELDOM_DATA, is_in_checkpoint
from onyx_runtime.secret_patterns import shown

_MOST_FILES = 200_000

Period = Sequence[float]  # When a run began, and when it last saved.


class _Kind(NamedTuple):
    paths: list[str]
    digest: str
    was_written_in_a_run: bool


class Trees:
    """A tree is the files whose paths start with a prefix."""

    def __init__(
        self,
        saved: Mapping[str, Mapping[str, str]],
        runs: Sequence[Period],
        is_accounted_for: Callable[[str], bool],
    ) -> None:
        """`is_accounted_for` is true of a file that tasks were seen to open or write."""
        self._saved, self._runs, self._is_accounted_for = saved, runs, is_accounted_for
        self._kinds = cache(self._find_kinds)

    def digests(self, prefix: str) -> dict[str, str]:
        """By suffix. It leaves out what lies beside the data: a lone file, or a few logs."""
        kinds = self._kinds(prefix)
        most = max((len(kind.paths) for kind in kinds.values()), default=0)
        return {
            suffix: kind.digest
            for suffix, kind in kinds.items()
            if len(kind.paths) > 1 and (suffix not in SELDOM_DATA or len(kind.paths) == most)
        }

    def first_changed(self, prefixes: Sequence[str]) -> str | None:
        """If all files of a suffix are gone, they are taken for earlier outputs."""
        for prefix in prefixes:
            for suffix, digest in self._saved.get(prefix, {}).items():
                kind = self._kinds(prefix).get(suffix)
                if kind and kind.digest != digest and not kind.was_written_in_a_run:
                    if not any(map(self._is_accounted_for, kind.paths)):
                        return f"the files {shown(f'{prefix}*{suffix}')!r} changed"
        return None

    def _find_kinds(self, prefix: str) -> dict[str, _Kind]:
        found: dict[str, dict[str, os.stat_result]] = defaultdict(dict)
        for path in islice(_files(prefix), _MOST_FILES):
            with suppress(OSError):
                status = os.stat(path)
                found[_suffix(path)][path] = status
        return {suffix: self._kind(files) for suffix, files in found.items()}

    def _kind(self, files: Mapping[str, os.stat_result]) -> _Kind:
        stamps = (f"{path!a} {one.st_size} {one.st_mtime_ns}" for path, one in files.items())
        times = (one.st_ctime for one in files.values())  # No copy or move keeps this one.
        was_written = any(began <= time <= ended for time in times for began, ended in self._runs)
        return _Kind(list(files), joined(stamps), was_written)


def _files(prefix: str) -> Iterator[str]:
    for top in sorted(glob.glob(f"{glob.escape(prefix)}*")):
        if not os.path.isdir(top):
            yield top
        for folder, inner, names in os.walk(top):
            inner.sort()
            if not is_in_checkpoint(folder):
                yield from (os.path.join(folder, name) for name in sorted(names))


def _suffix(path: str) -> str:
    suffix = os.path.splitext(path)[1]
    return "" if suffix[1:].isdigit() else suffix  # Zarr numbers its chunks so.
