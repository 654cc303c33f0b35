"""Turning a package on the driver's disk into files that a node can put on `sys.path`.

Built here, it needs no compiler or index on the nodes, and replaces any copy that they have.
"""

import os
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from email import message_from_bytes
from pathlib import Path

from packaging.requirements import Requirement

from onyx_beam_runner.shipping.requirements import LocalPackage
from onyx_runtime.secret_patterns import is_secret_file

_LINES_OF_A_BUILD_ERROR = 15


@dataclass(frozen=True)
class Wheel:
    name: str
    files: dict[str, bytes]
    requirements: list[str]

    @classmethod
    def of(cls, package: LocalPackage) -> "Wheel":
        path = package.path
        if not path.exists():
            raise ValueError(f"The package {path} does not exist.")
        if path.suffix == ".whl":
            files = _unpacked(path)
        else:
            with tempfile.TemporaryDirectory() as folder:
                files = _unpacked(_built(path, Path(folder)))
        if path.is_dir():
            _refuse_secrets(path, files)
        found = (data for name, data in files.items() if name.endswith(".dist-info/METADATA"))
        about = message_from_bytes(next(found, b""))
        needs = _needs(about.get_all("Requires-Dist", []), package.extras)
        return cls(about.get("Name", path.name), files, list(needs))


def _built(source: Path, folder: Path) -> Path:
    """Builds a wheel: with the installed tools, which needs no index, or else in isolation."""
    command = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--disable-pip-version-check"]
    for isolation in (["--no-build-isolation"], []):
        done = subprocess.run(
            [*command, *isolation, "--wheel-dir", str(folder), os.path.abspath(source)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        if done.returncode == 0:
            return next(folder.glob("*.whl"))
    output = done.stdout.strip().splitlines()[-_LINES_OF_A_BUILD_ERROR:]
    raise ValueError("\n".join([f"The package {source} cannot be built:", *output]))


def _unpacked(wheel: Path) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(wheel) as archive:
            names = [name for name in archive.namelist() if not name.endswith("/")]
            return {re.sub(r"^[^/]+\.data/p(ure|lat)lib/", "", n): archive.read(n) for n in names}
    except zipfile.BadZipFile:
        raise ValueError(f"The package {wheel} is not a wheel.") from None


def _needs(declared: list[str], extras: tuple[str, ...]) -> Iterator[str]:
    for requirement in map(Requirement, declared):
        marker, requirement.marker = requirement.marker, None
        if marker is None or any(marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            yield str(requirement)


def _refuse_secrets(source: Path, files: dict[str, bytes]) -> None:
    for name, data in files.items():
        if is_secret_file(name, data):
            raise ValueError(
                f"The package {source} includes {name}, which other users of the cluster could "
                "read. Leave it out of the package, and give the nodes their secrets another way."
            )
