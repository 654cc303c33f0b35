"""A job's private folder under `--onyx_remote_dir`, which goes when the job or its driver does."""

import logging
import os
import secrets
import select
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from onyx_runtime.errors import OnyxError
from onyx_runtime.processes.launcher import OWNER_CHECK_SECONDS, python_calling
from onyx_runtime.secret_patterns import shown, without_keys_of

MARKER = "job"  # An empty file: whoever sees it shares the folder with the driver.

# Sweep a bucket again later: executors outlive a killed driver, and a write revives a folder.
_SECONDS_BEFORE_EACH_SWEEP = (0.0, 1.0, 10.0)


def is_url(location: str) -> bool:
    return "://" in location


def open_folder(location: str) -> tuple[Any, str]:
    """A pyarrow file system, and the folder's path in it."""
    from pyarrow import fs  # Late, so that the sweeper stays small while it waits.

    if is_url(location):
        files, path = fs.FileSystem.from_uri(location)
        return files, path
    return fs.LocalFileSystem(), location


@contextmanager
def explaining(action: str, location: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, NotImplementedError) as error:
        cause = without_keys_of(location, str(getattr(error, "strerror", None) or error))
        raise OnyxError(f"--onyx_remote_dir: cannot {action} {shown(location)}: {cause}") from None


class RemoteFolder:
    def __init__(self, parent: str) -> None:
        path, mark, query = parent.partition("?") if is_url(parent) else (parent, "", "")
        self.location = f"{path.rstrip('/')}/onyx-{secrets.token_hex(16)}{mark}{query}"
        self._sweeper = subprocess.Popen(
            python_calling(f"{__name__}:sweep_after", [os.getpid()]),
            stdin=subprocess.PIPE,  # The location may hold keys, so it is no argument.
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        try:
            assert self._sweeper.stdin
            self._sweeper.stdin.write(os.fsencode(self.location).hex().encode() + b"\n")
            with explaining("write to", parent):
                _make(self.location)
        except BaseException:
            self._dismiss_sweeper()
            raise

    def remove(self) -> None:
        try:
            with explaining("delete", self.location):
                _remove(self.location)
        except OnyxError as error:  # No reason to fail a job. The sweeper will try again.
            logging.getLogger(__name__).warning("%s", error)
        else:
            self._dismiss_sweeper()

    def _dismiss_sweeper(self) -> None:
        with self._sweeper:
            self._sweeper.kill()


def sweep_after(driver: int) -> None:
    """The sweeper process: it waits for the driver to die, then removes the job's folder."""
    if not (line := sys.stdin.readline()).endswith("\n"):
        return
    location = os.fsdecode(bytes.fromhex(line))
    while os.getppid() == driver:
        if select.select([sys.stdin], [], [], OWNER_CHECK_SECONDS)[0]:
            break
    for seconds in _SECONDS_BEFORE_EACH_SWEEP:
        time.sleep(seconds)
        with suppress(OSError):
            _remove(location)
            if not is_url(location):
                return


def _make(location: str) -> None:
    files, path = open_folder(location)
    if files.type_name == "local":
        os.makedirs(path, mode=0o700)
    files.open_output_stream(f"{path}/{MARKER}").close()


def _remove(location: str) -> None:
    files, path = open_folder(location)
    if files.get_file_info(path).type.name != "NotFound":
        files.delete_dir(path)
