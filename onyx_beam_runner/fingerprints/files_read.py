"""In a worker: recording the files that a task's result may depend on."""

import functools
import importlib.util
import os
import sysconfig
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from apache_beam.io.filesystems import FileSystems

from onyx_beam_runner.files import file_uses
from onyx_beam_runner.files.storage import is_local
from onyx_beam_runner.fingerprints import questions, stamps
from onyx_beam_runner.fingerprints.callers import (
    LINE_READERS,
    asking_library,
    asking_user,
    function_called_by,
    is_for_source,
    is_globbing,
    module_of,
    nearest_caller,
    wanting_lines,
)
from onyx_beam_runner.fingerprints.file_records import LISTERS, FilesRead, listing, summed_up
from onyx_beam_runner.fingerprints.forks import ForkJournal
from onyx_beam_runner.fingerprints.lookups import LookupRecorder
from onyx_beam_runner.fingerprints.stamps import Stamp
from onyx_beam_runner.model.operators import Read
from onyx_ir.plan import Stage

# What code keeps in memory, it reads early. So each stage's first files count for all later tasks.
_MOST_KEPT = 256
_MOST_LINKS = 40  # On the way to one file. Links may form a loop.
_SYSTEM = ("/proc/", "/sys/", "/dev/", os.path.join(sysconfig.get_path("stdlib"), ""))
_UNSTAMPED = ("written", "linked", "absent", "optional", "present")
_ASKING = (
    *("exists", "lexists", "isfile", "isdir", "islink", "is_file", "is_dir", "is_symlink"),
    *("noting_question", "noting_access"),
)
_MEASURING = ("noting_stat", "stat", "lstat", "size", "getsize", "getmtime", "getctime")
_READING = ("read", "load", "parse")  # In the names of functions.
_SHARED_MEMORY = "/dev/shm/"  # An ordinary folder.
# These read the runner's files, or credentials.
_NOT_FOR_DATA = (
    *("onyx_runtime.", "tempfile.", "multiprocessing.", "zipimport."),
    *("importlib.metadata.", "botocore.", "google.auth.", "netrc."),
)
_NEVER_CACHING = ("apache_beam.io.", "apache_beam.dataframe.", "onyx_beam_runner.files.")
_IMPORTING = ("importlib._bootstrap", "_frozen_importlib")


class FilesToWatch(NamedTuple):
    named: Mapping[int, Sequence[str]]  # For each stage that may run native code.
    modules: frozenset[str]  # The user's modules that the fingerprints cover.
    preparing: frozenset[int]  # See `NamedFiles`.


class FileRecorder(file_uses.FileObserver):
    """Make it before the user's modules are imported, since an import may read files too."""

    def __init__(self, watched: FilesToWatch) -> None:
        self._watched = watched
        self._uses: dict[tuple[str, str], Any] = {}  # By kind and path, with what was first seen.
        self._kept: dict[tuple[str, str], Any] = {}  # Those that this worker may still hold.
        self._named: dict[int | None, dict[str, Stamp]] = {}
        self._room: dict[int | None, int] = {}
        self._stage: int | None = None
        self._folders: dict[str, str] = {}  # The working folder, for each path that was relative.
        self._is_source = self._has_gaps = self._had_gaps = self._has_links = False
        self._thread = threading.local()
        self._forks = ForkJournal()
        self._lookups = LookupRecorder(watched.modules)
        os.register_at_fork(before=self._before_fork, after_in_child=self._in_child)
        _hide_checkpoints()
        questions.observe_os(self.misses, self.finds)
        questions.observe_links(self.follows)
        file_uses.observe_beam(self)
        questions.observe_beam(self.misses, self.finds, self.hands_over)  # As the outermost hook.
        file_uses.observe_python(self)
        if watched.named:
            file_uses.observe_libraries(self)

    def start_task(self, stage: Stage) -> None:
        if self._stage is None:  # The fingerprints have the values that imports made.
            self._lookups.forget_variables()
        self._stage, self._uses = stage.id, {}
        self._had_gaps = self._has_gaps
        self._is_source = isinstance(stage.vertices[0].operator, Read)
        if stage.id not in self._named:
            paths = map(self._absolute, self._watched.named.get(stage.id, ()))
            self._named[stage.id] = {path: stamps.stamp_of(path) for path in paths}

    def record(self) -> FilesRead:
        """What the latest task has used so far, with what it may have found in memory."""
        with self._unobserved():
            self._hear_from_forks()
            record = summed_up(self._uses | self._kept, self._named[self._stage])
        record["is_native"], record["has_gaps"] = self._stage in self._watched.named, self._had_gaps
        if self._stage not in self._watched.preparing:
            del record["left"]
        record["looked_up"] = dict.fromkeys(self._lookups.keys(), "")
        inputs = [
            *record["read"],
            *record["named"],
            *record["absent"],
            *record["optional"],
            *record["present"],
            *(key.partition(":")[2] for key in record["listed"]),
        ]
        record["folder"] = next(filter(None, map(self._folders.get, inputs)), "")
        return {name: found for name, found in record.items() if found}  # type: ignore[return-value]

    def reads(self, path: str) -> None:
        caller = nearest_caller()
        if module_of(caller) in LINE_READERS:
            if not is_for_source(path, caller := wanting_lines(caller)):
                self._note("read", path, module_of(caller))
        elif not (caller.f_globals.get("__name__") or "").startswith(_IMPORTING):
            self._note("read", path, module_of(caller))
        elif not path.endswith((".py", ".pyc")):  # As for `pkgutil.get_data`.
            self._note("read", path, "")
        elif getattr(caller.f_locals.get("self"), "name", None) not in self._watched.modules:
            with suppress(ValueError):
                path = importlib.util.source_from_cache(path)
            if os.path.exists(path) and not _is_runners(caller.f_locals.get("self")):
                self._note("read", path, "")

    def hands_over(self, path: str) -> None:
        module = module_of(nearest_caller())
        if not module.startswith(_NEVER_CACHING):  # Their match has it.
            self._note("named", path, module)

    def writes(self, path: str) -> None:
        if not (module := module_of(nearest_caller())).startswith(_IMPORTING):
            self._note("written", path, "" if module == "tempfile." else module)

    def links(self, link: str) -> None:
        self._has_links = True
        self._note("linked", link, module_of(nearest_caller()))

    def misses(self, path: str) -> None:
        if caller := asking_user():
            self._note("optional" if _reads(caller) else "absent", path, module_of(caller))
        elif (caller := asking_library()) and _reads(caller) and not _is_hidden(path):
            self._note("absent", path, module_of(caller))  # As in a search for a template.

    def finds(self, path: str, size: int | None) -> None:
        """`size` is None for a folder, and for a remote file."""
        if caller := asking_user():
            question = function_called_by(caller)
            if question in _MEASURING:
                self._note("named", path, module_of(caller))
            elif question in _ASKING and (size is None or size > stamps.LONGEST_MARKER):
                self._note("present", path, module_of(caller))

    def follows(self, link: str) -> None:
        self._note("link", link, module_of(nearest_caller()))

    def matches(self, pattern: str) -> None:
        self._note("match", pattern, module_of(nearest_caller()))

    def globs(self, pattern: str) -> None:
        self._note("glob", pattern, module_of(nearest_caller()))

    def lists(self, folder: str) -> None:
        module = module_of(nearest_caller())
        if not module.startswith((*_IMPORTING, *_NEVER_CACHING)) and not is_globbing():
            self._note("list", folder, module)

    def _note(self, kind: str, path: str, module: str) -> None:
        if getattr(self._thread, "is_busy", False) or module.startswith(_NOT_FOR_DATA):
            return
        is_passing = module.startswith(_NEVER_CACHING)
        if is_passing and self._is_source and kind != "written" and _is_source_reader(module):
            return  # The stage's fingerprint has the source's files.
        with self._unobserved(), suppress(OSError, ValueError):
            for name in self._names_of(self._absolute(path), kind):
                self._note_once(kind, name, is_passing)

    def _note_once(self, kind: str, path: str, is_passing: bool) -> None:
        if not self._has_noted(kind, path) and not _is_installed(path):
            self._add(kind, path, seen := _first_sight(kind, path), is_passing)
            self._forks.tell(kind, path, seen, self._folders.get(path))
            if kind == "read" and seen == stamps.FOLDER and _may_open_files_in_folder():
                self._note_once("list", path, is_passing)

    def _has_noted(self, kind: str, path: str) -> bool:
        return (kind, path) in self._uses or (kind, path) in self._kept

    def _names_of(self, path: str, kind: str) -> list[str]:
        """With those behind the symbolic links that this worker made, and may remove again."""
        names = [path]
        for name in names if self._has_links and kind not in ("linked", "link") else ():
            for link in map(str, (Path(name), *Path(name).parents)):
                if self._has_noted("linked", link) and os.path.islink(link):
                    target = os.path.join(os.path.dirname(link), os.readlink(link))
                    if len(names) < _MOST_LINKS:
                        names.append(os.path.normpath(target + name.removeprefix(link)))
        return names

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


def _first_sight(kind: str, path: str) -> object:
    if kind in LISTERS:
        return listing(f"{kind}:{path}")
    if kind == "written" and is_local(path):
        return stamps.stamp_of(path)  # It may be opened for writing, and yet be left as it is.
    return None if kind in _UNSTAMPED else stamps.stamp_of(path)


def _may_open_files_in_folder() -> bool:
    """For code that has opened a folder. No hook sees what it then opens by `dir_fd`."""
    return not is_globbing() and "fsync" not in nearest_caller().f_code.co_names


def _reads(frame: FrameType) -> bool:
    return any(word in name for name in frame.f_code.co_names for word in _READING)


def _is_hidden(path: str) -> bool:
    """As libraries' caches are."""
    return "/." in os.path.abspath(path)


def _is_installed(path: str) -> bool:
    is_systems = path.startswith(_SYSTEM) and not f"{path}/".startswith(_SHARED_MEMORY)
    return is_systems or "/site-packages/" in path or "/dist-packages/" in path


def _is_runners(loader: object) -> bool:
    return str(getattr(loader, "name", "")).startswith(("onyx_", "cybertron_", "apache_beam"))


def _is_source_reader(module: str) -> bool:
    return module.startswith(("apache_beam.io.filebasedsource.", "onyx_beam_runner.files."))
