"""The last step of `fileio.WriteToFiles`, for a shard count that changes from run to run."""

import itertools
import os
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import apache_beam as beam
from apache_beam.io import filebasedsink
from apache_beam.io.fileio import FileNaming, FileResult
from apache_beam.io.filesystem import BeamIOError
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.value_provider import ValueProvider
from apache_beam.transforms.window import GlobalWindow, IntervalWindow

# These stand for numbers, to find where a naming function puts them.
_ANY_SHARD, _ANY_TOTAL = 987_654_321, 998_877_665

_Namer = Callable[[int, int], str]  # From a shard's number and the total.


def tells_shards_apart(naming: FileNaming) -> bool:
    """A function that cannot be tried on a made-up destination is taken not to."""
    for window in (GlobalWindow(), IntervalWindow(0, 1)):
        with suppress(Exception):
            return len({naming(window, None, shard, 2, "", "destination") for shard in (0, 1)}) == 2
    return False


class PublishFiles(beam.DoFn):
    """Runs as one task, which gets the same files in the same order on every attempt."""

    def __init__(
        self, folder: ValueProvider, naming: FileNaming, own_folder: str | None, job_start: float
    ) -> None:
        self._folder, self._naming = folder, naming
        self._own_folder, self._job_start = own_folder, job_start

    def start_bundle(self) -> None:
        self._listings: dict[str, list[str]] = {}
        self._settled: set[str] = set()  # Written or deleted, which a listing may not show.

    def process(self, group: tuple[Any, Sequence[FileResult]]) -> Iterator[FileResult]:
        destination, written = group
        total = len(written)
        results = [
            FileResult(self._name(file, n, total), n, total, file.window, file.pane, destination)
            for n, file in enumerate(written)
        ]
        paths = [self._path(result.file_name) for result in results]
        if len(set(paths)) < total:
            raise ValueError(
                f"file_naming gives several shards one name, as in {paths[0]!r}. Put the shard's "
                "number in the name, or pass shards=1."
            )
        _move([file.file_name for file in written], paths)
        earlier = self._earlier_shards(lambda *at: self._path(self._name(written[0], *at)), total)
        self._settled.update(paths)
        filebasedsink._delete_literal(sorted(set(earlier) - self._settled))
        self._settled.update(earlier)
        yield from results

    def finish_bundle(self) -> None:
        """All that is left in the temporary folder was written by attempts that did not count."""
        if folder := self._own_folder:
            # An object store knows only the contents, and a local disk also the folder itself.
            for path in (FileSystems.join(folder, ""), folder):
                with suppress(BeamIOError):
                    filebasedsink._delete_literal([path])

    def _name(self, file: FileResult, shard: int, total: int) -> str:
        return str(self._naming(file.window, file.pane, shard, total, "", file.destination))

    def _path(self, name: str) -> str:
        return str(FileSystems.join(self._folder.get(), name))

    def _earlier_shards(self, path_of: _Namer, total: int) -> list[str]:
        """Only names that the naming function itself gives, padding and all."""
        try:
            sample = path_of(_ANY_SHARD, _ANY_TOTAL)
        except Exception:
            return []  # It allows only one shard.
        if str(_ANY_SHARD) not in sample:
            return []
        if str(_ANY_TOTAL) not in sample:
            # Only an unbroken run: "sales-2024.csv" is unlikely to be shard 2024.
            older = set(self._older(sample))
            later = (path_of(shard, shard + 1) for shard in itertools.count(total))
            return list(itertools.takewhile(older.__contains__, later))
        start, *pieces = re.split(f"0*({_ANY_SHARD}|{_ANY_TOTAL})", sample)
        pattern = re.compile(r"(\d+)".join(map(re.escape, [start, *pieces[1::2]])), re.ASCII)
        found = []
        for path in self._older(sample):
            if match := pattern.fullmatch(path):
                numbers = dict(zip(map(int, pieces[::2]), map(int, match.groups()), strict=True))
                shard, count = numbers[_ANY_SHARD], numbers[_ANY_TOTAL]
                if shard < count and path == path_of(shard, count):
                    found.append(path)
        return found

    def _older(self, sample: str) -> list[str]:
        """The files from before this job that begin as the sample does, up to its first number."""
        start = re.split(f"0*(?:{_ANY_SHARD}|{_ANY_TOTAL})", sample)[0]
        if FileSystems.get_scheme(start):
            [found] = FileSystems.match([filebasedsink._escape_glob(start) + "*"])
            files = found.metadata_list
            return [file.path for file in files if file.last_updated_in_seconds < self._job_start]
        # Beam's local match walks the whole tree, and would do so for each destination.
        folder = start[: start.rfind("/") + 1]
        if folder not in self._listings:
            self._listings[folder] = sorted(_local_files(folder, before=self._job_start))
        paths = self._listings[folder]
        return paths[bisect_left(paths, start) : bisect_left(paths, start + "\U0010ffff")]


def _local_files(folder: str, before: float) -> Iterator[str]:
    with os.scandir(folder or os.curdir) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):  # Another sink may be renaming it.
                if entry.is_file() and entry.stat().st_mtime < before:
                    yield folder + entry.name


def _move(sources: list[str], targets: list[str]) -> None:
    """Beam ignores every failure here, since a second attempt finds the files gone."""
    for target in filter(os.path.isdir, targets):  # Beam's copy would delete all that is in it.
        raise IsADirectoryError(f"file_naming gives the name of a folder, {target!r}.")
    for folder in {os.path.dirname(target) for target in targets} - {""}:
        with suppress(OSError):
            FileSystems.mkdirs(folder)
    with suppress(BeamIOError):
        FileSystems.rename(sources, targets)
        return
    for source, target in zip(sources, targets, strict=True):
        if FileSystems.exists(source):  # As from a temporary folder on another device.
            FileSystems.copy([source], [target])
            filebasedsink._delete_literal([source])
        elif not FileSystems.exists(target):
            raise FileNotFoundError(f"{source!r} went missing before it could become {target!r}.")
