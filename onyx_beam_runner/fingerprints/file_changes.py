"""In the driver: finding whether the files that saved tasks used are still as they were."""

import os
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain

from apache_beam.io.filesystems import FileSystems

from onyx_beam_runner.fingerprints.file_records import FilesRead, listing, shape_of
from onyx_beam_runner.fingerprints.own_files import OwnFiles
from onyx_beam_runner.fingerprints.stamps import (
    FOLDER,
    LONGEST_MARKER,
    MISSING,
    SELDOM_DATA,
    Stamp,
    is_empty,
    is_in_checkpoint,
    size_in,
    stamp_of,
)
from onyx_runtime.secret_patterns import shown


class FileChanges:
    """It takes the records of the whole job: a file that any task wrote is no input of another."""

    def __init__(self, all_records: Iterable[FilesRead], reports: Iterable[str] = ()) -> None:
        records, self._reports = list(all_records), set(reports)
        self._named = {path for record in records for path in record.get("named", ())}
        self._written = {path for record in records for path in record.get("written", ())}
        self._read = {path for one in records for path in one.get("read", ())} - self._written
        handed = {path for record in records for path in record.get("handed_over", ())}
        inputs = self._read | (handed - self._written)
        # A task that was killed left no record, but named its files as the others did.
        self._written_shapes = set(map(shape_of, self._written)) - set(map(shape_of, inputs))
        # An input is prepared once. A database that tasks left in several states is an output.
        left = {pair for record in records for pair in record.get("left", {}).items()}
        self._settled = {path for path, n in Counter(path for path, _ in left).items() if n == 1}
        self._stamp, self._listing = cache(stamp_of), cache(listing)
        self._own = OwnFiles()
        self._kinds_read = set(map(_kind, self._read))
        self._folders_read = {folder for folder, _ in self._kinds_read}

    def first_changed(self, records: Iterable[FilesRead]) -> str | None:
        """A clause such as "the file '/data/rates.csv' changed", or None if nothing did."""
        return next((change for record in records for change in self._changes(record)), None)

    def affecting_all(
        self, records: Sequence[FilesRead], upstream: Iterable[FilesRead]
    ) -> str | None:
        """A change that may have touched any task of a stage, whatever that task's record says."""
        if any(one.get("has_gaps") for one in records):
            return self.first_changed(chain(records, upstream))
        for record in upstream if any(one.get("is_native") for one in records) else ():
            for path, old, new in self._unread(record, is_native=True):
                if path not in self._read and self._is_rewritten(path, old, new):
                    return _words(path, old, new)
        return None

    def accounts_for(self, in_strings: Container[str], path: str) -> bool:
        """Whether a task was seen to open or write the file, or to hand it over.

        A file that strings name is in every record, whether or not a task used it.
        """
        is_handed_over = path in self._named and path not in in_strings
        return path in self._read or path in self._written or is_handed_over

    def _changes(self, record: FilesRead) -> Iterator[str]:
        if "folder" in record and record["folder"] != os.getcwd():
            yield "the working folder changed"
        for path, old in record.get("read", {}).items():
            if path not in self._written and (new := self._stamp(path)) != old:
                yield _words(path, old, new)
        for path, old in record.get("left", {}).items():
            if path in self._settled and (new := self._stamp(path)) != old:
                yield _words(path, old, new)
        for path, old, new in self._unread(record, record.get("is_native", False)):
            if self._is_rewritten(path, old, new):
                yield _words(path, old, new)
        markers = dict.fromkeys(record.get("absent", ()), LONGEST_MARKER)
        for path, longest in (markers | dict.fromkeys(record.get("optional", ()), 0)).items():
            if _has_contents(path, self._stamp(path), longest) and not self._is_jobs_own(path):
                yield _words(path, MISSING, self._stamp(path))
        for path in record.get("present", ()):
            if not _exists(path) and not self._is_jobs_own(path):
                yield _words(path, "", MISSING)
        for key, found in record.get("listed", {}).items():
            for path in sorted(found.keys() ^ self._listing(key).keys()):
                if not self._is_jobs_own(path) and not path.endswith("/__pycache__"):
                    yield _words(
                        path, found.get(path, MISSING), self._listing(key).get(path, MISSING)
                    )

    def _unread(self, record: FilesRead, is_native: bool) -> Iterator[tuple[str, Stamp, Stamp]]:
        """The files that it named or listed, each with its stamp then and now."""
        for path, old in record.get("named", {}).items():
            yield path, old, self._stamp(path)
        for key, found in record.get("listed", {}).items():
            for path, old in found.items():
                if (new := self._listing(key).get(path, MISSING)) != old:
                    if not (key.startswith("list:") and self._is_bystander(path, is_native)):
                        yield path, old, new

    def _is_bystander(self, path: str, is_native: bool) -> bool:
        """For a folder's entry: loaded code, or a log or source where tasks chose other files."""
        if self._own.is_code(path):
            return True
        folder, suffix = kind = _kind(path)
        is_passed_over = folder in self._folders_read and kind not in self._kinds_read
        return suffix in SELDOM_DATA and is_passed_over and not is_native

    def _is_jobs_own(self, path: str) -> bool:
        if path in self._reports or is_in_checkpoint(path) or self._own.is_log(path):
            return True
        return path in self._written or shape_of(path) in self._written_shapes

    def _is_rewritten(self, path: str, old: Stamp, new: Stamp) -> bool:
        """For a file not seen being read. One that comes, goes or stays empty is a marker."""
        is_marker = MISSING in (old, new) or (is_empty(old) and is_empty(new))
        return old != new and not is_marker and not self._is_jobs_own(path)


def _has_contents(path: str, stamp: Stamp, longest_marker: int) -> bool:
    return bool(listing(f"list:{path}")) if stamp == FOLDER else size_in(stamp) > longest_marker


def _exists(path: str) -> bool:
    """Unlike a stamp, this knows devices and remote folders too."""
    with suppress(Exception):  # Each file system has errors of its own.
        return bool(FileSystems.exists(path))
    return False


def _kind(path: str) -> tuple[str, str]:
    return os.path.dirname(path), os.path.splitext(path)[1]


def _words(path: str, old: Stamp, new: Stamp) -> str:
    what = "is new" if old == MISSING else "is gone" if new == MISSING else "changed"
    return f"the file {shown(path)!r} {what}"
