"""The two kinds of file sink, as far as they differ: their names, empty files and results."""

import os
import shutil
import uuid
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from apache_beam.io.fileio import FileNaming, FileResult, TextSink
from apache_beam.io.filesystems import FileSystems
from apache_beam.transforms.window import GlobalWindow, GlobalWindows, IntervalWindow, WindowFn
from apache_beam.utils.windowed_value import WindowedValue

from onyx_beam_runner.compat.sinks import (
    final_name,
    is_stock,
    starts_with_csv_header,
    temporary_folder,
)
from onyx_beam_runner.compat.text_files import is_plain_text_sink
from onyx_beam_runner.files.earlier_shards import Namer
from onyx_beam_runner.files.set_aside import new_aside_folder

_MOST_FILES_IN_LINEAGE = 10
_LAST_WITH_A_DATE = IntervalWindow(253_402_300_798, 253_402_300_799)  # The end of the year 9999.


@dataclass
class ShardSet:
    """The files that are numbered together: those of one window and destination."""

    path_of: Namer
    files: list[str]  # Under their temporary names.
    least: int  # Empty files make up this number.
    origin: Any  # For the `FileOutput` that made the set.


class FileOutput(ABC):
    """A file sink. `prepared` is what its first step returned, if the sink has its own."""

    prefix: str  # All its paths begin with this.
    folder: str  # Its temporary folder.
    aside_folder: str  # For earlier results, while later steps run.
    has_fixed_count = True  # Whether it writes as many files as one bundle would.
    has_limit = False  # Whether the user has given the most files that it may write.
    names_files_itself = False
    is_resumable = False  # Whether the job has a checkpoint.
    kept_folder: str | None = None  # Its folder in that, if its file system can write there.
    keeps_shards = False  # Whether its tasks write there.

    @property
    def shard_folder(self) -> str:
        """Where its tasks write."""
        return f"{self.kept_folder}/shards" if self.keeps_shards else self.prepared_folder

    @property
    def prepared_folder(self) -> str:
        """What Beam's code takes for its temporary folder. A sink that names its files itself
        deletes that, so it must not hold the journal and the backups."""
        return f"{self.folder}/shards" if self.names_files_itself else self.folder

    @property
    def notes_folder(self) -> str:
        """Where tasks note which of its old files they have read."""
        return self.kept_folder or self.folder

    def resume_from(self, kept_folder: str | None) -> None:
        self.is_resumable, self.kept_folder = True, kept_folder
        self.keeps_shards = kept_folder is not None and self._can_write_to(kept_folder)

    def _can_write_to(self, folder: str) -> bool:
        return True

    @abstractmethod
    def mime_type(self, shards: ShardSet) -> str: ...

    @abstractmethod
    def plain_namer(self) -> Namer:
        """Its names in the global window, for records without a destination."""

    def made_up_namers(self) -> list[Namer]:
        """Its names for a few windows and destinations, which show what all its names share."""
        return [self.plain_namer()]

    @abstractmethod
    def shard_sets(self, written: Sequence[WindowedValue]) -> Iterator[ShardSet]: ...

    @abstractmethod
    def write_empty(self, shards: ShardSet, prepared: Any) -> str: ...

    def is_csv(self, shards: ShardSet) -> bool:
        return False

    @abstractmethod
    def name(self, shards: ShardSet, first: int = 0) -> list[tuple[str, WindowedValue]]:
        """Each file's final path, and the element that the sink emits for it.

        A later pane of a window numbers its shards from `first`.
        """

    @abstractmethod
    def join(self, shards: ShardSet, prepared: Any) -> None:
        """Replaces the files by one that holds all their records, if they are plain text."""

    def report_lineage(self, paths: Sequence[str]) -> None:
        """Only some sinks report it."""


class SinkOutput(FileOutput):
    """A `FileBasedSink`, such as that of `WriteToText`. `windows` is for an unbounded input."""

    def __init__(self, sink: Any, token: str, windows: WindowFn | None) -> None:
        self.sink, self._windows = sink, windows
        self._is_windowed = windows is not None
        self.prefix = sink.file_path_prefix.get()
        self.folder = temporary_folder(sink, token)
        self.aside_folder = new_aside_folder(self.prefix)
        self.has_fixed_count = self._is_windowed or sink.num_shards >= 1
        self.names_files_itself = not (
            self._is_windowed or is_stock(sink, "finalize_write", "finalize_windowed_write")
        )

    def _can_write_to(self, folder: str) -> bool:
        """The user's own `open` may know only the file system of its prefix."""
        is_alike = FileSystems.get_scheme(folder) == FileSystems.get_scheme(self.folder)
        opens_any = is_alike or self.sink.open.__module__.startswith("apache_beam.io.")
        is_plain = is_stock(self.sink, "initialize_write", "open_writer")
        return opens_any and is_plain and not self.names_files_itself

    def mime_type(self, shards: ShardSet) -> str:
        return str(self.sink.mime_type)

    def plain_namer(self) -> Namer:
        return partial(final_name, self.sink, None)

    def shard_sets(self, written: Sequence[WindowedValue]) -> Iterator[ShardSet]:
        by_window: dict[Any, list[str]] = defaultdict(list, {} if self._is_windowed else {None: []})
        for file in sorted(written, key=lambda file: (file.windows[0].end, file.value)):
            by_window[file.windows[0] if self._is_windowed else None].append(file.value)
        for window, files in by_window.items():
            least = max(self.sink.num_shards, 1) if files or not self.sink.skip_if_empty else 0
            yield ShardSet(partial(final_name, self.sink, _dated(window)), files, least, window)

    def write_empty(self, shards: ShardSet, prepared: Any) -> str:
        return str(self.sink.open_writer(prepared, f"empty-{uuid.uuid4()}").close())

    def join(self, shards: ShardSet, prepared: Any) -> None:
        if is_plain_text_sink(self.sink):
            joined = self.write_empty(shards, prepared)
            shards.files = [_join(shards.files, joined, self.sink.compression_type)]

    def name(self, shards: ShardSet, first: int = 0) -> list[tuple[str, WindowedValue]]:
        total, window = first + len(shards.files), shards.origin
        paths = [_told_apart(shards.path_of, shard, total, first) for shard in range(first, total)]
        if self._windows is None:
            return [(path, GlobalWindows.windowed_value_at_end_of_window(path)) for path in paths]
        # Beam stamps each name with the window's end, which puts it in the next window.
        windows = self._windows.assign(WindowFn.AssignContext(window.end))
        return [(path, WindowedValue(path, window.end, windows)) for path in paths]

    def report_lineage(self, paths: Sequence[str]) -> None:
        if len(paths) > _MOST_FILES_IN_LINEAGE:
            shard = 987_654_321
            paths = [self.plain_namer()(shard, len(paths)).replace(str(shard), "*")]
        for path in paths:
            FileSystems.report_sink_lineage(path)


class DestinationsOutput(FileOutput):
    """A `fileio.WriteToFiles`, whose files arrive grouped by destination and window."""

    def __init__(self, path: str, folder: str, naming: FileNaming, make_sink: Any) -> None:
        self.prefix, self.folder = os.path.join(path, ""), folder
        self.aside_folder = new_aside_folder(self.prefix)
        self.least_shards = 1
        self._path, self._naming, self._make_sink = path, naming, make_sink

    def mime_type(self, shards: ShardSet) -> str:
        destination = shards.origin.value[0]
        metadata = self._make_sink(destination).create_metadata(destination, shards.files[0])
        return str(metadata.mime_type)

    def is_csv(self, shards: ShardSet) -> bool:
        return starts_with_csv_header(self._make_sink(shards.origin.value[0]))

    def plain_namer(self) -> Namer:
        return partial(self._path_of, FileResult("", 0, 0, GlobalWindow(), None, None))

    def made_up_namers(self) -> list[Namer]:
        places = (GlobalWindow(), "a"), (GlobalWindow(), "b"), (IntervalWindow(0, 1), "a")
        return [partial(self._path_of, FileResult("", 0, 0, w, None, to)) for w, to in places]

    def shard_sets(self, written: Sequence[WindowedValue]) -> Iterator[ShardSet]:
        for group in written:
            files = group.value[1]
            names = [file.file_name for file in files]
            yield ShardSet(partial(self._path_of, files[0]), names, self.least_shards, group)

    def write_empty(self, shards: ShardSet, prepared: Any) -> str:
        destination, path = shards.origin.value[0], f"{self.folder}/empty-{uuid.uuid4()}"
        sink = self._make_sink(destination)
        mime_type, compression = sink.create_metadata(destination, path)
        with closing(FileSystems.create(path, mime_type, compression)) as file:
            if shards.files and starts_with_csv_header(sink):
                file.write(_csv_header(shards.files[0], compression))
            sink.open(file)
            sink.flush()
        return path

    def join(self, shards: ShardSet, prepared: Any) -> None:
        if type(self._make_sink(shards.origin.value[0])) is TextSink or self.is_csv(shards):
            shards.files = [_join(shards.files, self.write_empty(shards, prepared), "auto")]

    def name(self, shards: ShardSet, first: int = 0) -> list[tuple[str, WindowedValue]]:
        (destination, files), total, named = shards.origin.value, first + len(shards.files), []
        for shard in range(first, total):
            file = files[min(shard - first, len(files) - 1)]
            name = _told_apart(partial(self._name_of, file), shard, total, first)
            result = FileResult(name, shard, total, file.window, file.pane, destination)
            named.append((FileSystems.join(self._path, name), shards.origin.with_value(result)))
        if len({path for path, _ in named}) < len(named):
            raise ValueError(
                f"file_naming gives several shards one name, as in {named[0][0]!r}. Put the "
                "shard's number in the name, or pass shards=1."
            )
        return named

    def _name_of(self, file: FileResult, shard: int, total: int) -> str:
        return str(self._naming(_dated(file.window), file.pane, shard, total, "", file.destination))

    def _path_of(self, file: FileResult, shard: int, total: int) -> str:
        return str(FileSystems.join(self._path, self._name_of(file, shard, total)))


def _dated(window: Any) -> Any:
    """What the global window gives as it closes lies at the end of time, which has no date."""
    is_beyond = isinstance(window, IntervalWindow) and window.end > _LAST_WITH_A_DATE.end
    return _LAST_WITH_A_DATE if is_beyond else window


def _told_apart(name_of: Namer, shard: int, total: int, first: int) -> str:
    """A later pane's name gets its shard's number, if the user's naming leaves that out."""
    name = name_of(shard, total)
    if not first or name != name_of(0, total):
        return name
    stem, extension = os.path.splitext(name)
    return f"{stem}-{shard}{extension}"


def _csv_header(path: str, compression: str) -> bytes:
    with closing(FileSystems.open(path, compression_type=compression)) as file:
        header: bytes = file.readline()
        while header.count(b'"') % 2 and (more := file.readline()):
            header += more
    return header


def _join(files: Sequence[str], empty: str, compression: str) -> str:
    """Adds the files' lines to an empty shard, which holds just the header that they all have."""
    with closing(FileSystems.open(empty, compression_type=compression)) as file:
        header = b"".join(iter(file.readline, b""))
    with closing(FileSystems.create(empty, compression_type=compression)) as joined:
        joined.write(header)
        for path in files:
            with closing(FileSystems.open(path, compression_type=compression)) as file:
                if header:
                    file.read(len(header))
                shutil.copyfileobj(file, joined)
    return empty
