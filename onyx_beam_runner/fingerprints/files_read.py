"""In a worker: recording the files that a task's result may depend on."""

import functools
import importlib.util
import os
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any, NamedTuple, TypedDict

from apache_beam.io.filesystems import FileSystems

from onyx_beam_runner.files import file_uses
from onyx_beam_runner.files.storage import is_local
from onyx_beam_runner.fingerprints import stamps
from onyx_beam_runner.fingerprints.forks import ForkJournal
from onyx_beam_runner.fingerprints.stamps import FOLDER, MISSING, Stamp
from onyx_beam_runner.model.operators import Read
from onyx_ir.plan import Stage
from onyx_runtime.executor.origins import is_users_file

# What code keeps in memory, it reads early. So each stage's first files count for all later tasks.
_MOST_KEPT = 256
_SYSTEM = ("/proc/", "/sys/", "/dev/", os.path.join(sysconfig.get_path("stdlib"), ""))
_UNSTAMPED = ("written", "absent", "optional")
_READING = ("read", "load", "parse")  # In the names of functions.
_SHARED_MEMORY = "/dev/shm/"  # An ordinary folder.
_LINE_READERS = ("linecache.", "tokenize.")
_SHOWING_SOURCE = ("traceback.", "inspect.", "warnings.", "_py_warnings.", "onyx_", "cybertron_")
# Modules that pass a call on. The first caller outside them says why a file is used.
_GO_BETWEENS = (
    *("os.", "genericpath.", "pathlib.", "glob.", "shutil.", "multiprocessing.pool."),
    *(__name__, file_uses.__name__, "cybertron_transforms."),
    *("onyx_beam_runner.compat.", "onyx_runtime.executor.console."),
    *("apache_beam.io.filesystem", "apache_beam.io.localfilesystem."),
)
# These read the runner's files, or credentials.
_NOT_FOR_DATA = (
    *("onyx_runtime.", "tempfile.", "multiprocessing.", "zipimport."),
    *("importlib.metadata.", "botocore.", "google.auth.", "netrc."),
)
_NEVER_CACHING = ("apache_beam.io.", "apache_beam.dataframe.", "onyx_beam_runner.files.")
_IMPORTING = ("importlib._bootstrap", "_frozen_importlib")

LISTERS: Mapping[str, Callable[[str], dict[str, Stamp]]] = {
    "match": stamps.matched_by_beam,
    "glob": stamps.matched_by_glob,
    "list": stamps.listed_in,
}


class FilesRead(TypedDict, total=False):
    """One task's record, as JSON. Local paths are absolute."""

    read: dict[str, Stamp]
    named: dict[str, Stamp]  # Native code may have read these.
    listed: dict[str, dict[str, Stamp]]  # By a key of `LISTERS`, a colon, and a pattern or folder.
    written: list[str]
    absent: list[str]  # The user's code looked for these, and they were not there.
    optional: list[str]  # Likewise, in a function that reads files.
    folder: str  # The working folder, if it named an input relative to that.
    is_native: bool  # It may have read, unseen, a file that an earlier stage named or listed.
    has_gaps: bool  # It may have found in memory a file that only another task's record has.


class FilesToWatch(NamedTuple):
    named: Mapping[int, Sequence[str]]  # For each stage that may run native code.
    modules: frozenset[str]  # The user's modules that the fingerprints cover.


def listing(key: str) -> dict[str, Stamp]:
    how, _, where = key.partition(":")
    with suppress(Exception):  # As for a missing folder.
        return {
            os.path.normpath(p) if is_local(p) else p: s for p, s in LISTERS[how](where).items()
        }
    return {}


class FileRecorder(file_uses.FileObserver):
    """Make it before the user's modules are imported, since an import may read files too."""

    def __init__(self, watched: FilesToWatch) -> None:
        self._watched = watched
        self._uses: dict[tuple[str, str], Any] = {}  # By kind and path, with what was first seen.
        self._kept: dict[tuple[str, str], Any] = {}  # Those that this worker may still hold.
        self._named: dict[int | None, dict[tuple[str, str], Stamp]] = {}
        self._room: dict[int | None, int] = {}
        self._stage: int | None = None
        self._folders: dict[str, str] = {}  # The working folder, for each path that was relative.
        self._is_source = self._has_gaps = self._had_gaps = False
        self._thread = threading.local()
        self._forks = ForkJournal()
        os.register_at_fork(before=self._before_fork, after_in_child=self._in_child)
        _hide_checkpoints()
        _observe_misses(self.misses)
        file_uses.observe_beam(self)
        file_uses.observe_python(self)
        if watched.named:
            file_uses.observe_libraries(self)

    def start_task(self, stage: Stage) -> None:
        self._stage, self._uses = stage.id, {}
        self._had_gaps = self._has_gaps
        self._is_source = isinstance(stage.vertices[0].operator, Read)
        if stage.id not in self._named:
            paths = map(self._absolute, self._watched.named.get(stage.id, ()))
            self._named[stage.id] = {("named", path): stamps.stamp_of(path) for path in paths}

    def record(self) -> FilesRead:
        """What the latest task has used so far, with what it may have found in memory."""
        with self._unobserved():
            self._hear_from_forks()
            record = _record(self._uses | self._kept | self._named[self._stage])
        record["is_native"], record["has_gaps"] = self._stage in self._watched.named, self._had_gaps
        inputs = [
            *record["read"],
            *record["named"],
            *record["absent"],
            *record["optional"],
            *(key.partition(":")[2] for key in record["listed"]),
        ]
        record["folder"] = next(filter(None, map(self._folders.get, inputs)), "")
        return {name: found for name, found in record.items() if found}  # type: ignore[return-value]

    def reads(self, path: str) -> None:
        caller = _caller()
        if _module(caller) in _LINE_READERS:
            if not _is_for_source(path, caller := _wanting_lines(caller)):
                self._note("read", path, _module(caller))
        elif not (caller.f_globals.get("__name__") or "").startswith(_IMPORTING):
            self._note("read", path, _module(caller))
        elif not path.endswith((".py", ".pyc")):  # As for `pkgutil.get_data`.
            self._note("read", path, "")
        elif getattr(caller.f_locals.get("self"), "name", None) not in self._watched.modules:
            with suppress(ValueError):
                path = importlib.util.source_from_cache(path)
            if os.path.exists(path) and not _is_runners(caller.f_locals.get("self")):
                self._note("read", path, "")

    def hands_over(self, path: str) -> None:
        if not (module := _module(_caller())).startswith(_NEVER_CACHING):  # Their match has it.
            self._note("named", path, module)

    def writes(self, path: str) -> None:
        if not (module := _module(_caller())).startswith(_IMPORTING):
            self._note("written", path, "" if module == "tempfile." else module)

    def misses(self, path: str) -> None:
        module = _module(caller := _wanting_lines(_caller()))
        if is_users_file(caller.f_code.co_filename) and not module.startswith("onyx_"):
            reads = any(word in name for name in caller.f_code.co_names for word in _READING)
            self._note("optional" if reads else "absent", path, module)

    def matches(self, pattern: str) -> None:
        self._note("match", pattern, _module(_caller()))

    def globs(self, pattern: str) -> None:
        self._note("glob", pattern, _module(_caller()))

    def lists(self, folder: str) -> None:
        module = _module(_caller())
        if not module.startswith((*_IMPORTING, *_NEVER_CACHING)) and not _is_globbing():
            self._note("list", folder, module)

    def _note(self, kind: str, path: str, module: str) -> None:
        if getattr(self._thread, "is_busy", False) or module.startswith(_NOT_FOR_DATA):
            return
        is_passing = module.startswith(_NEVER_CACHING)
        if is_passing and self._is_source and kind != "written" and _is_source_reader(module):
            return  # The stage's fingerprint has the source's files.
        with self._unobserved(), suppress(OSError, ValueError):
            key = kind, (path := self._absolute(path))
            if key in self._uses or key in self._kept or _is_installed(path):
                return
            self._add(kind, path, seen := _first_sight(kind, path), is_passing)
            self._forks.tell(kind, path, seen, self._folders.get(path))

    def _add(self, kind: str, path: str, seen: object, is_passing: bool) -> None:
        self._uses[kind, path] = seen
        room = self._room.setdefault(self._stage, _MOST_KEPT)
        least_room = _MOST_KEPT // 2 if kind in _UNSTAMPED else 0  # Reads matter more.
        if self._stage is None or (room > least_room and not is_passing):
            self._kept[kind, path], self._room[self._stage] = seen, room - 1
        elif kind not in _UNSTAMPED and not is_passing:
            self._has_gaps = True

    def _before_fork(self) -> None:
        with self._unobserved():
            self._forks.prepare()

    def _in_child(self) -> None:
        self._uses = {}

    def _hear_from_forks(self) -> None:
        """A child tells of each file once, and may serve later tasks too."""
        for kind, path, seen, folder in self._forks.take():
            if folder:
                self._folders[path] = folder
            if (kind, path) not in self._kept:
                self._add(kind, path, self._uses.get((kind, path), seen), is_passing=False)

    def _absolute(self, path: str) -> str:
        if not is_local(path):
            return path
        if not os.path.isabs(path):
            self._folders[os.path.abspath(path)] = os.getcwd()
        return os.path.abspath(path)

    @contextmanager
    def _unobserved(self) -> Iterator[None]:
        self._thread.is_busy = True
        try:
            yield
        finally:
            self._thread.is_busy = False


def _hide_checkpoints() -> None:
    """Keeps a pattern such as `data/**` from matching a checkpoint that lies among the input."""
    match, is_hidden = FileSystems.match, stamps.is_in_checkpoint

    @functools.wraps(match)
    def match_others(patterns: Any, limits: Any = None) -> Any:
        results = match(patterns, limits)
        for one in (result for result in results if not is_hidden(result.pattern)):
            one.metadata_list = [file for file in one.metadata_list if not is_hidden(file.path)]
        return results

    FileSystems.match = staticmethod(match_others)


def _observe_misses(note: Callable[[str], None]) -> None:
    """Every way to ask whether a file exists ends in `os.stat`, which has no audit event."""
    stat = os.stat

    @functools.wraps(stat)
    def noting_stat(path: Any, **options: Any) -> os.stat_result:
        try:
            return stat(path, **options)
        except FileNotFoundError as error:
            if options.get("dir_fd") is None:
                note(os.fsdecode(error.filename))
            raise

    for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if stat in supported:
            supported.add(noting_stat)
    os.stat = noting_stat


def _first_sight(kind: str, path: str) -> object:
    if kind in LISTERS:
        return listing(f"{kind}:{path}")
    return None if kind in _UNSTAMPED else stamps.stamp_of(path)


def _record(uses: Mapping[tuple[str, str], Any]) -> FilesRead:
    written = {path for kind, path in uses if kind == "written"}
    named = {path: seen for (kind, path), seen in uses.items() if kind == "named"}
    read = {path: seen for (kind, path), seen in uses.items() if kind == "read"}
    # If such a file changes while the job runs, it is taken for one that native code writes.
    unread = filter(is_local, named.keys() - read.keys())
    written.update(path for path in unread if stamps.stamp_of(path) != named[path])
    return FilesRead(
        read={path: seen for path, seen in read.items() if path not in written},
        named={
            path: seen
            for path, seen in named.items()
            if path not in written and path not in read and seen not in (MISSING, FOLDER)
        },
        listed={f"{kind}:{path}": seen for (kind, path), seen in uses.items() if kind in LISTERS},
        absent=sorted({path for kind, path in uses if kind == "absent"} - written),
        optional=sorted({path for kind, path in uses if kind == "optional"} - written),
        written=sorted(path for path in written if not is_local(path) or os.path.lexists(path)),
    )


def _is_installed(path: str) -> bool:
    is_systems = path.startswith(_SYSTEM) and not f"{path}/".startswith(_SHARED_MEMORY)
    return is_systems or "/site-packages/" in path or "/dist-packages/" in path


def _is_runners(loader: object) -> bool:
    return str(getattr(loader, "name", "")).startswith(("onyx_", "cybertron_", "apache_beam"))


def _is_source_reader(module: str) -> bool:
    return module.startswith(("apache_beam.io.filebasedsource.", "onyx_beam_runner.files."))


def _module(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')}."


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)  # noqa: SLF001 - Documented.
    while frame:
        yield frame
        frame = frame.f_back


def _caller() -> FrameType:
    for frame in _frames():
        if not _module(frame).startswith(_GO_BETWEENS):
            break
    return frame


def _wanting_lines(frame: FrameType) -> FrameType:
    """The frame, or the one that called `linecache` or `tokenize` if it is theirs."""
    while frame.f_back and _module(frame) in _LINE_READERS:
        frame = frame.f_back
    return frame


def _is_for_source(path: str, caller: FrameType) -> bool:
    """Whether lines are read only to show or analyse code, as for a traceback."""
    if _module(caller).startswith(_SHOWING_SOURCE):
        return True
    return path.endswith(".py") and not is_users_file(caller.f_code.co_filename)


def _is_globbing() -> bool:
    """Whether a folder is listed for a pattern, which is recorded itself, or to be deleted."""
    for frame in _frames():
        if not (module := _module(frame)).startswith(_GO_BETWEENS):
            return False
        name = frame.f_code.co_name
        if module.startswith(("apache_beam.", "glob.")) or name in ("glob", "rglob", "rmtree"):
            return True
    return False
