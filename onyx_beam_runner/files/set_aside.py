"""Earlier results that wait in a sink's temporary folder, since a later step may yet read them."""

import fnmatch
import glob
from collections.abc import Collection, Iterable, Sequence

from onyx_beam_runner.files import storage
from onyx_beam_runner.files.publishing import log_deletion
from onyx_beam_runner.files.storage import Move, real_prefix

_LIST = "aside.json"


def set_aside(folder: str, results: Sequence[Sequence[str]], new: Sequence[str]) -> None:
    """Moves these results out of sight. Calling it again continues where it stopped."""
    if storage.read_json(f"{folder}/{_LIST}") is None:
        storage.write_json(f"{folder}/{_LIST}", [results, new])
    moves = [move for result in SetAside(folder).results for move in result]
    there = storage.existing([path for path, _ in moves])
    storage.move([move for move in moves if move[0] in there])


class SetAside:
    def __init__(self, folder: str) -> None:
        results, new = storage.read_json(f"{folder}/{_LIST}") or ([], [])
        self.results: list[list[Move]] = [
            [(path, f"{folder}/aside-{number}-{shard}") for shard, path in enumerate(result)]
            for number, result in enumerate(results)
        ]
        self._new = storage.real_names(new)
        self._hidden = {
            name: number
            for number, result in enumerate(results)
            for name in storage.real_names(result)
        }

    def put_back_file(self, path: str) -> None:
        if self._hidden:
            self._put_back_sets_of([real_prefix(path), storage.identity(path)])

    def put_back_matches(self, pattern: str) -> None:
        """A pattern that also matches the new result, as `prefix*` does, means only that one."""
        self.put_back_file(pattern)
        if self._hidden and self._new and glob.escape(pattern) != pattern:
            pattern = real_prefix(pattern)
            if not any(fnmatch.fnmatch(name, pattern) for name in self._new):
                self._put_back_sets_of(fnmatch.filter(self._hidden, pattern))

    def put_back_all(self) -> None:
        self._put_back_sets_of(self._hidden)

    def log_as_deleted(self) -> None:
        moves = [move for result in self.results for move in result]
        log_deletion([path for path, _ in _still_aside(moves)])

    def _put_back_sets_of(self, names: Iterable[str]) -> None:
        for number in {self._hidden[name] for name in names if name in self._hidden}:
            while moves := _still_aside(self.results[number]):
                try:
                    storage.move([(aside, path) for path, aside in moves])
                except OSError:
                    if _still_aside(moves) == moves:  # Otherwise another task is at it too.
                        raise
            self._hidden = {name: one for name, one in self._hidden.items() if one != number}


def _still_aside(moves: Collection[Move]) -> list[Move]:
    there = storage.existing([aside for _, aside in moves])
    return [move for move in moves if move[1] in there]
