"""In the driver: the files that often lie among a job's inputs, and are its own logs or code."""

import gc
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
        files: list[str | int] = [1, 2, *(handler.baseFilename for handler in _file_handlers())]
        return set(map(_identity, files)) - {None}

    @cached_property
    def _sources(self) -> set[str]:
        files = (namespace(module).get("__file__") for module in sys.modules.copy().values())
        return {os.path.abspath(file) for file in files if type(file) is str}


def _file_handlers() -> list[logging.FileHandler]:
    """With those behind a queue or a buffer, which no logger lists."""
    kinds = [logging.FileHandler]
    for kind in kinds:
        kinds += kind.__subclasses__()
    handlers = (one for one in gc.get_referrers(*kinds) if type(one) in kinds)
    return [one for one in handlers if vars(one).get("stream") or vars(one).get("delay")]


def _identity(file: str | int) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        status = os.stat(file)
        return status.st_dev, status.st_ino
    return None
