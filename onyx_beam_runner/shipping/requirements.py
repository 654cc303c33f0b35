"""Sorting a requirements file into lines that any node can use, and packages on this disk."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlparse

from onyx_runtime.secret_patterns import is_secret_requirement, shown

_OPTION = re.compile(r"(-[rcef]|--(?:requirement|constraint|editable|find-links))[\s=]*(.+)")
_LOCATION = re.compile(r"(?:[\w.-]+\s*(\[.*\])?\s*@\s*)?([^\s;\[]+)(\[.*\])?\s*(?:;(.*))?")
_ARCHIVES = (".whl", ".tar.gz", ".tgz", ".tar", ".zip")


class LocalPackage(NamedTuple):
    path: Path
    extras: tuple[str, ...] = ()
    marker: str = ""


def read_requirements(file: Path, above: tuple[Path, ...] = ()) -> Iterator[str | LocalPackage]:
    if file.resolve() in above:
        return
    try:
        text = file.read_text(encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise ValueError(f"--requirements_file: cannot read {file}: {cause}.") from None
    for raw in text.replace("\\\n", " ").splitlines():
        if not (line := re.sub(r"(^|\s)#.*", "", raw).strip()):
            continue
        refuse_secrets(line)
        option = _OPTION.fullmatch(line)
        if option is None or ("://" in line and "file://" not in line):
            yield _local_package(line) or line
        elif option[1] in ("-r", "--requirement"):
            yield from read_requirements(file.parent / _path(option[2]), (*above, file.resolve()))
        elif option[1] in ("-e", "--editable"):
            yield _local_package(option[2]) or LocalPackage(Path(option[2]))
        else:
            yield f"{option[1]} {(file.parent / _path(option[2])).absolute()}"


def refuse_secrets(line: str) -> None:
    if is_secret_requirement(line):
        raise ValueError(
            f"The requirement {shown(line.partition('?')[0])!r} holds a password or token, which "
            "other users of the cluster could read. Write it as ${NAME}, and set NAME on the nodes."
        )


def _local_package(line: str) -> LocalPackage | None:
    found = _LOCATION.fullmatch(re.sub(r"\s--hash[\s=]\S+", "", line).strip())
    if found is None or line.startswith("-"):
        return None
    location = found[2]
    looks_local = location.startswith(".") or "/" in location or location.endswith(_ARCHIVES)
    if not location.startswith("file:") and ("://" in location or not looks_local):
        return None
    extras = re.findall(r"[\w.-]+", found[1] or found[3] or "")
    return LocalPackage(_path(location), tuple(extras), (found[4] or "").strip())


def _path(location: str) -> Path:
    return Path(unquote(urlparse(location).path) if location.startswith("file:") else location)
