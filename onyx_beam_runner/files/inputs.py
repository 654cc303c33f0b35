"""The files that a job reads, which no sink may delete.

Any step may open any file, so workers watch those under a sink's prefix. Before the sink's check,
they note them in its temporary folder. After its publication, they put back what it has set aside.
"""

import os
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property

from apache_beam.io.filesystem import BeamIOError
from apache_beam.io.filesystems import FileSystems

from onyx_beam_runner.files import file_uses, storage
from onyx_beam_runner.files.set_aside import SetAside

_NOTES = "inputs-"


@dataclass(frozen=True)
class WatchedSink:
    prefixes: tuple[str, ...]  # Its prefix, as given and with links resolved.
    folder: str  # Its temporary folder.
    aside_folder: str
    has_published: bool  # By the time of the stage that watches it.


class InputWatch:
    """A worker's watch over the files that its tasks use."""

    def __init__(self) -> None:
        self._sinks: Sequence[WatchedSink] = ()
        self._found: set[tuple[str, str]] = set()  # A sink's folder, and a file's identity.
        self._noted: set[tuple[str, str]] = set()
        self._aside: dict[str, SetAside] = {}
        self._observing: set[object] = set()
        self._thread = threading.local()

    @contextmanager
    def during_task(self, sinks: Sequence[WatchedSink]) -> Iterator[None]:
        for sink in sinks:
            self._observe(file_uses.observe_beam)
            if storage.is_local(sink.prefixes[0]):
                self._observe(file_uses.observe_python)
            if sink.has_published and sink.folder not in self._aside:
                self._aside[sink.folder] = aside = SetAside(sink.aside_folder)
                if aside.moves:
                    self._observe(file_uses.observe_stat)
        self._sinks = sinks
        try:
            yield
        finally:
            self._sinks = ()
        self._write_notes()

    def reads(self, path: str) -> None:
        self.looks_for(path)
        self._unobserved(self._note, path)

    def looks_for(self, path: str) -> None:
        for aside in self._aside.values():
            self._unobserved(aside.put_back_file, path)

    def matches(self, pattern: str) -> None:
        for aside in self._aside.values():
            self._unobserved(aside.put_back_matches, pattern)

    def _observe(self, begin: Callable[[file_uses.FileObserver], None]) -> None:
        if begin not in self._observing:
            self._observing.add(begin)
            begin(self)

    def _unobserved(self, action: Callable[[str], None], path: str) -> None:
        """Runs it only during a watched task, and ignores the files that it uses itself."""
        if self._sinks and "\0" not in path and not getattr(self._thread, "is_busy", False):
            self._thread.is_busy = True
            try:
                action(path)
            finally:
                self._thread.is_busy = False

    def _note(self, path: str) -> None:
        names = storage.identity(path), storage.absolute(path)
        for sink in self._sinks:
            if not sink.has_published and any(name.startswith(sink.prefixes) for name in names):
                self._found.add((sink.folder, names[0]))

    def _write_notes(self) -> None:
        new, self._found = self._found - self._noted, set()
        for folder in {folder for folder, _ in new}:
            identities = [identity for its_folder, identity in new if its_folder == folder]
            storage.write_json(f"{folder}/{_NOTES}{uuid.uuid4()}", identities)
        self._noted |= new


class JobInputs:
    """What a sink's check knows of them. It looks only if there is an old file to ask about."""

    def __init__(self, patterns: Sequence[str], folder: str) -> None:
        self._patterns, self._notes = patterns, os.path.join(folder, _NOTES)

    def include_any(self, paths: Iterable[str]) -> bool:
        return any(storage.identity(path) in self._identities for path in paths)

    @cached_property
    def _identities(self) -> set[str]:
        notes = [one for one in storage.starting_with([self._notes]) if one.startswith(self._notes)]
        # Half a note is that of a killed attempt, which another has replaced.
        return matched_by(self._patterns).union(*(storage.read_json(one) or () for one in notes))


def matched_by(patterns: Iterable[str]) -> set[str]:
    """The identities of the files that these patterns match now."""
    found: set[str] = set()
    for pattern in patterns:
        with suppress(BeamIOError, ValueError):  # Then it was no input: reading it would fail.
            [matched] = FileSystems.match([pattern])
            found.update(storage.identity(file.path) for file in matched.metadata_list)
    return found
