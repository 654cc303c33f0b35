"""Telling a path to something that a step has just made, and may remove or overwrite next."""

import ctypes
import os
import re
import stat
import struct
import tempfile
from contextlib import suppress

_LONGEST_PATH = 4096
_CLOCK_SLACK_SECONDS = 0.05  # File times come from a clock that may be some ticks behind.
_AT_FDCWD, _STATX_BTIME = -100, 0x800
_STATX = struct.Struct("=I76xqI164x")  # The fields that were filled, and the time of birth.


def is_fresh_file(text: str, since: float) -> bool:
    """Whether it names a local file that was changed since then, or a folder made since."""
    since -= _CLOCK_SLACK_SECONDS
    if len(text) < _LONGEST_PATH and ("/" in text or "." in text) and text.strip("./"):
        with suppress(OSError, ValueError):
            found = os.stat(path := text.removeprefix("file://"))
            if found.st_ctime > since:
                return not stat.S_ISDIR(found.st_mode) or _birth_time(path, found) > since
    return False


def mentions_fresh_file(data: bytes, since: float) -> bool:
    """Finds a temporary path wherever it is: in a pattern, a URL, a data frame or a lazy array."""
    pattern = re.escape(os.fsencode(tempfile.gettempdir())) + rb"/[\w.-]+"
    return any(is_fresh_file(os.fsdecode(path), since) for path in set(re.findall(pattern, data)))


def _birth_time(path: str, found: os.stat_result) -> float:
    """Where the file system does not record it, the time of the last change."""
    buffer = ctypes.create_string_buffer(_STATX.size)
    with suppress(AttributeError):  # Only Linux has this call, and only Linux needs it.
        ctypes.CDLL(None).statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, buffer)
    filled, seconds, nanoseconds = _STATX.unpack(buffer)
    if filled & _STATX_BTIME and seconds:
        return float(seconds + nanoseconds / 1e9)
    return getattr(found, "st_birthtime", found.st_ctime)
