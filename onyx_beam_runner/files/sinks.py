"""The steps of a file sink: prepare, write and publish.

A sink prepares a temporary folder, and its tasks write files there with Beam's own code. Once all
other work has succeeded, one task publishes those files. Each step here can be run again: the
publishing task gets the same files in the same order on every attempt.
"""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import apache_beam as beam
from apache_beam.io.fileio import FileNaming, FileResult
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.value_provider import ValueProvider
from apache_beam.transforms.window import GlobalWindows

from onyx_beam_runner.compat.sinks import final_name, is_stock, temporary_folder
from onyx_beam_runner.files import publishing
from onyx_beam_runner.files.earlier_shards import ANY_SHARD, EarlierShards, Namer

_MOST_FILES_IN_LINEAGE = 10


class Prepare(beam.DoFn):
    """Makes a `FileBasedSink`'s folder, under one name for all attempts so that none is left."""

    def __init__(self) -> None:
        self._token = uuid.uuid4().hex

    def process(self, _: None, sink: Any) -> Iterator[str]:
        publishing.make_folder(folder := temporary_folder(sink, self._token))
        yield folder


class Publish(beam.DoFn):
    """Names the written files, then deletes the shards of runs that ended before `replaces`."""

    def __init__(self, replaces: float) -> None:
        self._replaces = replaces

    def start_bundle(self) -> None:
        self._earlier = EarlierShards(self._replaces)
        self._settled: set[str] = set()  # Written or deleted, which a listing may not show.

    def publish(self, written: Sequence[str], paths: Sequence[str], path_of: Namer) -> None:
        publishing.move(written, paths)
        self.replace_earlier(paths, path_of)

    def replace_earlier(self, paths: Sequence[str], path_of: Namer) -> None:
        self._settled.update(paths)
        earlier = self._earlier.of(path_of, len(paths))
        publishing.delete(sorted(set(earlier) - self._settled))
        self._settled.update(earlier)


def publishes_as_beam_does(sink: object) -> bool:
    return is_stock(sink, "finalize_write", "finalize_windowed_write")


class PublishShards(Publish):
    """Publishes for a `FileBasedSink`. It takes the arguments of the step that it replaces."""

    def process(
        self, _: None, sink: Any, folder: str, files: Iterable[str], least: int, cleared: object
    ) -> Iterator[Any]:
        written, path_of = list(files), partial(final_name, sink)
        if written or not sink.skip_if_empty:
            empty = range(len(written), least)
            written += [sink.open_writer(folder, f"empty-{number}").close() for number in empty]
        paths = [path_of(shard, len(written)) for shard in range(len(written))]
        if publishes_as_beam_does(sink):
            self.publish(sorted(written), paths, path_of)
            publishing.delete_folder(folder)
            pattern = path_of(ANY_SHARD, len(paths)).replace(str(ANY_SHARD), "*")
            for path in paths if len(paths) <= _MOST_FILES_IN_LINEAGE else [pattern]:
                FileSystems.report_sink_lineage(path)
        else:
            results = list(sink.finalize_write(folder, written, cleared) or ())
            self.replace_earlier(paths, path_of)
            paths = results
        return map(GlobalWindows.windowed_value_at_end_of_window, paths)


class PublishDestinations(Publish):
    """Publishes for `fileio.WriteToFiles`, one destination and window at a time."""

    def __init__(
        self, replaces: float, folder: ValueProvider, naming: FileNaming, own_folder: str | None
    ) -> None:
        super().__init__(replaces)
        self._folder, self._naming, self._own_folder = folder, naming, own_folder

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
        sources = [file.file_name for file in written]
        self.publish(sources, paths, lambda *at: self._path(self._name(written[0], *at)))
        yield from results

    def finish_bundle(self) -> None:
        if self._own_folder:  # What is left there was written by attempts that did not count.
            publishing.delete_folder(self._own_folder)

    def _name(self, file: FileResult, shard: int, total: int) -> str:
        return str(self._naming(file.window, file.pane, shard, total, "", file.destination))

    def _path(self, name: str) -> str:
        return str(FileSystems.join(self._folder.get(), name))


class Skip(beam.DoFn):
    """Stands in for the step in which Beam deletes the files that it is about to replace."""

    def process(self, *_: object) -> None:
        pass
