"""A task's record of the files that it used, with its own outputs and scratch files told apart."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypedDict

from onyx_beam_runner.files.file_uses import WRITE_AHEAD_LOG
from onyx_beam_runner.files.storage import is_local
from onyx_beam_runner.fingerprints import stamps
from onyx_beam_runner.fingerprints.stamps import FOLDER, LONGEST_MARKER, MISSING, Stamp, size_in

_NUMBER = r"[0-9a-f-]*[0-9][0-9a-f.-]*|[a-f]{8,}"  # A count, a time or a random name.
LISTERS: Mapping[str, Callable[[str], dict[str, Stamp]]] = {
    "match": stamps.matched_by_beam,
    "glob": stamps.matched_by_glob,
    "list": stamps.listed_in,
    "link": stamps.target_of,
}


class FilesRead(TypedDict, total=False):
    """One task's record, as JSON. Local paths are absolute."""

    read: dict[str, Stamp]
    named: dict[str, Stamp]  # Native code may have read these.
    handed_over: list[str]  # Of those that were, rather than only in a string, one of each shape.
    listed: dict[str, dict[str, Stamp]]  # By a key of `LISTERS`, a colon, and a pattern or path.
    written: list[str]
    left: dict[str, Stamp]  # The databases that it wrote only to prepare them, as they are now.
    absent: list[str]  # The user's code looked for these, and they were not there.
    optional: list[str]  # Likewise, in a function that reads files.
    present: list[str]  # It found these, and they were longer than a marker.
    looked_up: dict[str, str]  # By a `LookupRecorder`'s key. The driver adds the digests.
    folder: str  # The working folder, if it named an input relative to that.
    is_native: bool  # It may have read, unseen, a file that an earlier stage named or listed.
    has_gaps: bool  # It may have found in memory a file that only another task's record has.


def listing(key: str) -> dict[str, Stamp]:
    how, _, where = key.partition(":")
    with suppress(Exception):  # As for a missing folder.
        return {
            os.path.normpath(p) if is_local(p) else p: s for p, s in LISTERS[how](where).items()
        }
    return {}


def summed_up(uses: Mapping[tuple[str, str], Any], in_strings: Mapping[str, Stamp]) -> FilesRead:
    """`uses` is by kind and path, with what was first seen. The stage's strings name the others."""

    def of(wanted: str) -> dict[str, Any]:
        return {path: seen for (kind, path), seen in uses.items() if kind == wanted}

    read, handed, before = of("read"), of("named"), of("written")
    written = {path for path, seen in before.items() if not _is_only_read(path, seen, read)}
    named = handed | dict(in_strings)
    # If such a file changes while the job runs, it is taken for one that native code writes.
    unread = filter(is_local, named.keys() - read.keys())
    written.update(path for path in unread if stamps.stamp_of(path) != named[path])
    written.update(p for p, seen in read.items() if handed.get(p) == MISSING != seen)
    linked = of("linked").keys()
    removed = {path for path in written | linked if not _exists(path)}

    def is_input(path: str) -> bool:
        return path not in written and not _lies_in(path, removed)

    absent = {*of("absent"), *(p for p, seen in handed.items() if seen == MISSING and _is_path(p))}
    present = {*of("present"), *(p for p, seen in handed.items() if size_in(seen) > LONGEST_MARKER)}
    named = {
        path: seen
        for path, seen in named.items()
        if is_input(path) and path not in read and seen not in (MISSING, FOLDER)
    }
    return FilesRead(
        read={path: seen for path, seen in read.items() if is_input(path)},
        named=named,
        handed_over=sorted({shape_of(path): path for path in handed if path in named}.values()),
        listed={
            f"{kind}:{path}": seen
            for (kind, path), seen in uses.items()
            if kind in LISTERS and not _lies_in(path, removed)
        },
        absent=sorted(filter(is_input, absent - linked)),
        optional=sorted(filter(is_input, of("optional").keys() - linked)),
        present=sorted(p for p in present - read.keys() if is_input(p) and _exists(p)),
        written=sorted(written - removed),
        left={
            path: stamps.stamp_of(path)
            for path in sorted(handed.keys() & (written - removed - before.keys()))
            if size_in(handed[path]) > 0 and os.path.realpath(path) + WRITE_AHEAD_LOG in handed
        },
    )


def shape_of(path: str) -> tuple[str, str]:
    """Files have one shape if their names differ only in numbers."""
    folder, name = os.path.split(path)
    return folder, re.sub(_NUMBER, "#", name)


def _is_only_read(path: str, before: Stamp, read: Mapping[str, Stamp]) -> bool:
    """For a file that was opened for writing, as code does to make sure that it exists."""
    return path in read and read[path] == before == stamps.stamp_of(path) and size_in(before) > 0


def _exists(path: str) -> bool:
    return not is_local(path) or os.path.lexists(path)


def _is_path(word: str) -> bool:
    """Of a command's words, most name no file."""
    if not is_local(word):
        return False
    folder, name = os.path.split(word)
    return "." in name or (folder != os.getcwd() and os.path.isdir(folder))


def _lies_in(path: str, folders: set[str]) -> bool:
    while folders and path not in folders and path != (parent := os.path.dirname(path)):
        path = parent
    return path in folders
