"""What a node needs in order to run the user's code: a `runtime_env`, and how to use it."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from onyx_runtime.processes.settings import ProcessSettings

_PACKAGE_FOLDERS = ("working_dir_files", "py_modules_files")


@dataclass(frozen=True)
class UserCode:
    """Anyone on the cluster can read this."""

    archive: bytes  # A zip file to put first on `sys.path`.
    requirements: Sequence[str]  # Lines for pip.


def runtime_env(inherited: Mapping[str, Any], uri: str, code: UserCode) -> dict[str, Any]:
    """An actor's fields replace those of a submitted job, so they must repeat them."""
    environment: dict[str, Any] = {
        "py_modules": [*inherited.get("py_modules", ()), uri],
        # The fork server must outlive the actor for a moment, to remove the executor's folder.
        "env_vars": {"RAY_kill_child_processes_on_worker_exit": "false"},
    }
    if code.requirements:
        pip = inherited.get("pip") or {"packages": []}
        environment["pip"] = {**pip, "packages": [*pip["packages"], *code.requirements]}
    return environment


def unpacked_packages() -> list[Path]:
    """Where, on this node, Ray has put the files of this process's `runtime_env`."""
    return [Path(entry) for entry in sys.path if Path(entry).parent.name in _PACKAGE_FOLDERS]


@dataclass(frozen=True)
class DriverSettings:
    """The part of the driver's state that a node takes on. Its environment is no part of it."""

    code_uri: str
    packages: Sequence[Path]  # A submitted job's. Each node has a copy, maybe somewhere else.
    process: ProcessSettings

    @classmethod
    def of_this_process(cls, code_uri: str) -> "DriverSettings":
        process = replace(ProcessSettings.of_this_process(), environment={})
        return cls(code_uri, unpacked_packages(), process)

    def on_this_node(self) -> ProcessSettings:
        own, driver = ProcessSettings.of_this_process(), self.process
        # Ray adds these by name, and what a node has there may be anything.
        script = os.path.realpath(
            os.path.join(driver.folder, driver.argv[0] if driver.argv else "")
        )
        guessed = {driver.folder, os.path.dirname(script)}
        path = [
            *filter(None, [_unpacked(Path(self.code_uri).stem)]),
            *self._copies(os.path.join(driver.folder, entry) for entry in driver.path),
            *(entry for entry in own.path if entry not in guessed),
        ]
        folders = [*self._copies([driver.folder]), driver.folder, own.folder]
        return replace(
            driver,
            path=list(dict.fromkeys(map(str, path))),
            folder=str(next(folder for folder in folders if os.access(folder, os.X_OK))),
            environment=own.environment,
        )

    def _copies(self, paths: Iterable[str]) -> list[Path]:
        """This node's copies of those of the driver's paths that are in a package."""
        copies = []
        for path in paths:
            for package in self.packages:
                with suppress(ValueError):
                    inside = Path(os.path.normpath(path)).relative_to(package)
                    copies.append((_unpacked(package.name) or package) / inside)
        return copies


def _unpacked(name: str) -> Path | None:
    return next((folder for folder in unpacked_packages() if folder.name == name), None)
