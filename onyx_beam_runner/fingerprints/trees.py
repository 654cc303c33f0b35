"""In the driver: finding changes among the files of a folder, or of a pattern.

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

from onyx_beam_runner.fingerprints.own_files import OwnFiles
from onyx_beam_runner.fingerprints.parts import joined
from onyx_beam_runner.fingerprints.stamps import SELDOM_DATA, is_in_checkpoint
from onyx_runtime.secret_patterns import shown

MOST_IN_A_SMALL_FOLDER = 200  # A model has few files.
_MOST_FILES = 200_000

Period = Sequence[float]  # When a run began, and when it last saved.


class _Kind(NamedTuple):
    paths: list[str]
    digest: str
    was_written_in_a_run: bool


class Trees:
    """A tree is the files that a glob pattern matches, and those in the folders that it matches."""

    def __init__(
        self,
        saved: Mapping[str, Mapping[str, str]],
        runs: Sequence[Period],
        is_accounted_for: Callable[[str], bool],
    ) -> None:
        """`is_accounted_for` is true of a file that tasks were seen to open or write."""
        self._saved, self._runs, self._is_accounted_for = saved, runs, is_accounted_for
        self._own = OwnFiles()
        self._kinds = cache(self._find_kinds)

    def digests(self, pattern: str) -> dict[str, str]:
        """By suffix. It leaves out what lies beside the data: a few logs, or a lone file."""
        kinds = self._kinds(pattern)
        counts = [len(kind.paths) for kind in kinds.values()]
        is_small_folder = pattern.endswith("/*") and sum(counts) <= MOST_IN_A_SMALL_FOLDER
        fewest = 1 if is_small_folder or not pattern.endswith("*") else 2
        most = None if is_small_folder else max(counts, default=0)
        return {
            suffix: kind.digest
            for suffix, kind in kinds.items()
            if len(kind.paths) >= fewest and (suffix not in SELDOM_DATA or len(kind.paths) == most)
        }

    def first_changed(self, patterns: Sequence[str]) -> str | None:
        """If all files of a suffix are gone, they are taken for earlier outputs."""
        for pattern in patterns:
            for suffix, digest in self._saved.get(pattern, {}).items():
                kind = self._kinds(pattern).get(suffix)
                if kind and kind.digest != digest and not kind.was_written_in_a_run:
                    if not any(map(self._is_accounted_for, kind.paths)):
                        return f"the files {shown(pattern.removesuffix(suffix) + suffix)!r} changed"
        return None

    def _find_kinds(self, pattern: str) -> dict[str, _Kind]:
        found: dict[str, dict[str, os.stat_result]] = defaultdict(dict)
        for path in islice(_files(pattern), _MOST_FILES):
            with suppress(OSError):
                status = os.stat(path)
                is_own = path.endswith(SELDOM_DATA) and (
                    self._own.is_log(path) or self._own.is_code(path)
                )
                if status.st_size and not is_own:
                    found[_suffix(path)][path] = status
        return {suffix: self._kind(files) for suffix, files in found.items()}

    def _kind(self, files: Mapping[str, os.stat_result]) -> _Kind:
        stamps = (f"{path!a} {one.st_size} {one.st_mtime_ns}" for path, one in files.items())
        times = (one.st_ctime for one in files.values())  # No copy or move keeps this one.
        was_written = any(began <= time <= ended for time in times for began, ended in self._runs)
        return _Kind(list(files), joined(stamps), was_written)


def _files(pattern: str) -> Iterator[str]:
    for top in sorted(glob.glob(pattern)):
        if not os.path.isdir(top):
            yield top
        for folder, inner, names in os.walk(top):
            inner.sort()
            if not is_in_checkpoint(folder):
                yield from (os.path.join(folder, name) for name in sorted(names))


def _suffix(path: str) -> str:
    suffix = os.path.splitext(path)[1]
    return "" if suffix[1:].isdigit() else suffix  # Zarr numbers its chunks so.
