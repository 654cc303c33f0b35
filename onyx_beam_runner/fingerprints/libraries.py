"""What identifies an installed library: its version, its files and what it requires."""

import importlib.metadata
import re
import sys
from functools import cache
from typing import NamedTuple

from onyx_beam_runner.fingerprints.parts import joined
from onyx_beam_runner.shipping.modules import PLATFORM

_TOP_LEVEL = re.compile(r"^\w+(?=[/.]|$)", re.MULTILINE)


class _Distribution(NamedTuple):
    version: str
    files: str  # A digest. A team's own package may be installed anew at the same version.
    requirements: list[str]


@cache
def version_of(library: str) -> object:
    if library == "apache_beam":
        return importlib.metadata.version(library)
    if found := [_distribution(name) for name in _distribution_names(library)]:
        return [one[:2] for one in found if one]
    return str(getattr(sys.modules.get(library), "__version__", None))


@cache
def requirements_of(library: str) -> list[str]:
    """Direct or not. It leaves out extras, and what only Beam needs."""
    names = _distribution_names(library)
    own = len(names)
    for distribution in filter(None, map(_distribution, names)):
        for name in distribution.requirements:
            if name not in {*names, *PLATFORM} and _distribution(name):
                names.append(name)
    return names[own:]


def _distribution_names(library: str) -> list[str]:
    if _distribution(library):
        return [library]
    return sorted({found.name for found, packages in _installed() if library in packages})


@cache
def _installed() -> list[tuple[importlib.metadata.Distribution, set[str]]]:
    """Each with its top-level packages. `packages_distributions` would add 0.1 s to each job."""
    found = []
    for one in importlib.metadata.distributions():
        files = one.read_text("top_level.txt") or one.read_text("RECORD") or ""
        found.append((one, set(_TOP_LEVEL.findall(files))))
    return found


@cache
def _distribution(name: str) -> _Distribution | None:
    try:
        found = importlib.metadata.distribution(name)
    except importlib.metadata.PackageNotFoundError:
        return None
    metadata, record = found.metadata, found.read_text("RECORD") or ""
    files = joined(sorted(filter(_is_from_the_wheel, record.splitlines())))
    needs = [line for line in metadata.get_all("Requires-Dist") or () if "extra ==" not in line]
    # Only the names are read, since old packages state versions in ways that parsers refuse.
    names = (re.sub(r"[-_.]+", "_", re.split(r"[^\w.-]", line)[0]).lower() for line in needs)
    return _Distribution(metadata["Version"], files, list(filter(None, names)))


def _is_from_the_wheel(record: str) -> bool:
    """The installer adds scripts, bytecode and notes, which differ between machines."""
    return not record.startswith("..") and ".dist-info/" not in record and ".pyc," not in record
