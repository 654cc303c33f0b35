"""Finding the shards that an earlier run of a sink left, whose count may differ from ours."""

import glob
import itertools
import os
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress

from apache_beam.io.filesystems import FileSystems

Namer = Callable[[int, int], str]  # A file's path, from its shard's number and the total.

# These stand for numbers, to find where a namer puts them.
ANY_SHARD, _ANY_TOTAL = 987_654_321, 998_877_665


class EarlierShards:
    """Finds files last changed before a time, under names that a namer gives, padding and all."""

    def __init__(self, before: float) -> None:
        self._before = before
        self._listings: dict[str, list[str]] = {}

    def of(self, path_of: Namer, total: int) -> list[str]:
        try:
            sample = path_of(ANY_SHARD, _ANY_TOTAL)
        except Exception:
            return []  # It allows only one shard.
        if str(ANY_SHARD) not in sample:
            return []
        start, *pieces = re.split(f"0*({ANY_SHARD}|{_ANY_TOTAL})", sample)
        numbers, texts = list(map(int, pieces[::2])), pieces[1::2]
        older = self._older(start, texts)
        if _ANY_TOTAL not in numbers:
            # Only an unbroken run: "sales-2024.csv" is unlikely to be shard 2024.
            later = (path_of(shard, shard + 1) for shard in itertools.count(total))
            return list(itertools.takewhile(set(older).__contains__, later))
        # Only their widths tell two numbers apart where nothing stands between them.
        shorter = len(path_of(0, _ANY_TOTAL)) - len(path_of(0, 1))
        width = len(str(_ANY_TOTAL)) - shorter // numbers.count(_ANY_TOTAL)
        groups = [rf"(\d{{{width if number == _ANY_TOTAL else 1},}})" for number in numbers]
        tails = map(str.__add__, groups, map(re.escape, texts))
        pattern = re.compile(re.escape(start) + "".join(tails), re.ASCII)
        found = []
        for match in filter(None, map(pattern.fullmatch, older)):
            values = dict(zip(numbers, map(int, match.groups()), strict=True))
            shard, count = values[ANY_SHARD], values[_ANY_TOTAL]
            if shard < count and match[0] == path_of(shard, count):
                found.append(match[0])
        return found

    def _older(self, start: str, texts: list[str]) -> list[str]:
        """The old files whose paths have these texts around their numbers, and perhaps others."""
        pattern = "*".join(map(glob.escape, [start, *texts]))
        if FileSystems.get_scheme(start):
            files = FileSystems.match([pattern])[0].metadata_list
            return [file.path for file in files if file.last_updated_in_seconds < self._before]
        if "/" in "".join(texts):
            return [path for path in glob.glob(pattern) if os.path.getmtime(path) < self._before]
        folder = start[: start.rfind("/") + 1]  # Listed once, for any number of destinations.
        if folder not in self._listings:
            self._listings[folder] = sorted(self._local_files(folder))
        paths = self._listings[folder]
        return paths[bisect_left(paths, start) : bisect_left(paths, start + "\U0010ffff")]

    def _local_files(self, folder: str) -> Iterator[str]:
        with suppress(FileNotFoundError), os.scandir(folder or os.curdir) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):  # Another sink may be renaming it.
                    if entry.is_file() and entry.stat().st_mtime < self._before:
                        yield folder + entry.name
