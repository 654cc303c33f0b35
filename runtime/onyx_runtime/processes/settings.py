import importlib
import os
import sys
import tempfile
import time
from dataclasses import dataclass, field

from onyx_runtime.processes.launcher import hash_seed


@dataclass(frozen=True)
class ProcessSettings:
    """What a script may have changed since the fork server started."""

    path: list[str]
    argv: list[str]
    folder: str
    umask: int
    recursion_limit: int
    environment: dict[str, str] = field(repr=False)

    @classmethod
    def of_this_process(cls) -> "ProcessSettings":
        umask = os.umask(0o077)
        os.umask(umask)
        environment = {**os.environ, "PYTHONHASHSEED": hash_seed()}
        limit = sys.getrecursionlimit()
        return cls(list(sys.path), list(sys.argv), os.getcwd(), umask, limit, environment)

    def apply(self) -> None:
        sys.path[:], sys.argv[:] = self.path, self.argv
        os.chdir(self.folder)
        os.umask(self.umask)
        sys.setrecursionlimit(self.recursion_limit)
        os.environ.clear()
        os.environ.update(self.environment)
        time.tzset()
        tempfile.tempdir = None
        importlib.invalidate_caches()
