"""In the driver: the files that often lie among a job's inputs, and are its own logs or code."""

import logging
import os
import sys
from contextlib import suppress
from functools import cached_property

from onyx_beam_runner.shipping.state.ownership import namespace


class OwnFiles:
    """Paths are absolute. A file's name proves nothing: logs and sources can be inputs too."""

    def is_log(self, path: str) -> bool:
        """Whether the script's logging, stdout or stderr goes there."""
        return _identity(path) in self._logs

    def is_code(self, path: str) -> bool:
        """Whether it is of a loaded module, of which the fingerprints cover what is used."""
        return path in self._sources or "/__pycache__/" in path

    @cached_property
    def _logs(self) -> set[tuple[int, int] | None]:
        files = [1, 2, *(handler.baseFilename for handler in _file_handlers())]
        return set(map(_identity, files)) - {None}

    @cached_property
    def _sources(self) -> set[str]:
        files = (namespace(module).get("__file__") for module in sys.modules.copy().values())
        return {os.path.abspath(file) for file in files if type(file) is str}


def _file_handlers() -> list[logging.FileHandler]:
    """With those behind a queue or a buffer, which no logger lists."""
    handlers = (reference() for reference in getattr(logging, "_handlerList", ()))
    return [one for one in handlers if isinstance(one, logging.FileHandler) and _is_open(one)]


def _is_open(handler: logging.FileHandler) -> bool:
    return not getattr(handler, "_closed", False)


def _identity(file: str | int) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        status = os.stat(file)
        return status.st_dev, status.st_ino
    return None
