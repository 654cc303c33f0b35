"""In a worker's hooks: finding in the stack which code uses a file, and what for."""

import sys
from collections.abc import Iterator
from types import FrameType

from cybertron_transforms.usercode.origins import is_framework, is_installed, is_standard
from onyx_beam_runner.files import file_uses
from onyx_runtime.executor.origins import is_users_file

LINE_READERS = ("linecache.", "tokenize.")
_SHOWING_SOURCE = ("traceback.", "inspect.", "warnings.", "_py_warnings.", "onyx_", "cybertron_")
_FILE_SYSTEMS = ("fsspec.", "upath.", "etils.epath.", "os.", "genericpath.", "pathlib.")
_POOLS = ("concurrent.futures.thread.", "threading.")
# Modules that pass a call on. The first caller outside them says why a file is used.
_GO_BETWEENS = (
    *("os.", "genericpath.", "posixpath.", "pathlib.", "glob.", "shutil.", "multiprocessing.pool."),
    *("onyx_beam_runner.fingerprints.", file_uses.__name__, "cybertron_transforms."),
    *("onyx_beam_runner.compat.", "onyx_runtime.executor.console."),
    *("apache_beam.io.filesystem", "apache_beam.io.localfilesystem."),
)


def module_of(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')}."


def is_users(frame: FrameType) -> bool:
    is_runners = module_of(frame).startswith(("onyx_", "cybertron_"))
    return not is_runners and is_users_file(frame.f_code.co_filename)


def function_called_by(caller: FrameType) -> str:
    return next(frame.f_code.co_name for frame in _frames() if frame.f_back is caller)


def asking_user() -> FrameType | None:
    """The user's code that asks about a file, or the pool's thread that was given the question."""
    frame = _asking()
    return frame if is_users(frame) or module_of(frame).startswith(_POOLS) else None


def asking_library() -> FrameType | None:
    module = (frame := _asking()).f_globals.get("__name__")
    is_library = is_installed(str(module)) and not (is_standard(module) or is_framework(module))
    return frame if is_library else None


def _asking() -> FrameType:
    for frame in frames_from(wanting_lines(nearest_caller())):
        if not module_of(frame).startswith(_FILE_SYSTEMS):
            break
    return frame


def _frames() -> Iterator[FrameType]:
    return frames_from(sys._getframe(1))  # noqa: SLF001 - Documented.


def frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def nearest_caller() -> FrameType:
    for frame in _frames():
        if not module_of(frame).startswith(_GO_BETWEENS):
            break
    return frame


def wanting_lines(frame: FrameType) -> FrameType:
    """The frame, or the one that called `linecache` or `tokenize` if it is theirs."""
    while frame.f_back and module_of(frame) in LINE_READERS:
        frame = frame.f_back
    return frame


def is_for_source(path: str, caller: FrameType) -> bool:
    """Whether lines are read only to show or analyse code, as for a traceback."""
    if module_of(caller).startswith(_SHOWING_SOURCE):
        return True
    return path.endswith(".py") and not is_users_file(caller.f_code.co_filename)


def is_globbing() -> bool:
    """Whether a folder is listed for a pattern, which is recorded itself, or to be deleted."""
    for frame in _frames():
        if not (module := module_of(frame)).startswith(_GO_BETWEENS):
            return False
        name = frame.f_code.co_name
        if module.startswith(("apache_beam.", "glob.")) or name in ("glob", "rglob", "rmtree"):
            return True
    return False
