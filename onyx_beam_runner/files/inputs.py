"""The files that a job reads, which no sink may delete."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.io.filesystem import BeamIOError
from apache_beam.io.filesystems import FileSystems
from apache_beam.transforms.window import GlobalWindows

from onyx_beam_runner.files import storage


class InputFiles(NamedTuple):
    identities: set[str]


class NoteInputs(beam.DoFn):
    """Follows a step that finds files, and reports those that a sink's names might include."""

    def __init__(self, prefixes: Sequence[str]) -> None:
        self._prefixes = tuple(prefixes)

    def start_bundle(self) -> None:
        self._found: set[str] = set()

    def process(self, found: Any) -> None:
        file = found[0] if isinstance(found, tuple) else getattr(found, "metadata", found)
        identity = storage.identity(file.path)
        names = identity, storage.absolute(file.path)
        if any(name.startswith(self._prefixes) for name in names):
            self._found.add(identity)

    def finish_bundle(self) -> Iterator[Any]:
        if self._found:
            yield GlobalWindows.windowed_value(InputFiles(self._found))


def matched_by(patterns: Iterable[str]) -> set[str]:
    """The identities of the files that these patterns match now."""
    found: set[str] = set()
    for pattern in patterns:
        with suppress(BeamIOError, ValueError):  # Then it was no input: reading it would fail.
            [matched] = FileSystems.match([pattern])
            found.update(storage.identity(file.path) for file in matched.metadata_list)
    return found
