"""Giving written files their final names, in place of an earlier run's."""

import glob
import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from apache_beam.io.filesystem import BeamIOError
from apache_beam.io.filesystems import FileSystems

_OVERWRITING_SCHEMES = ("s3", "gs", "azfs")
_MOST_THREADS = 64


def make_folder(folder: str) -> None:
    try:
        FileSystems.mkdirs(folder)
    except OSError:
        if not FileSystems.exists(folder):
            raise


def move(sources: Sequence[str], targets: Sequence[str]) -> None:
    """Renames files over whatever has their names. A second attempt skips those that are gone."""
    for target in filter(os.path.isdir, targets):
        raise IsADirectoryError(f"A file would get the name of a folder, {target!r}.")
    for folder in {os.path.dirname(target) for target in targets} - {""}:
        with suppress(OSError):
            FileSystems.mkdirs(folder)
    each: Callable[..., Iterable[None]] = map
    with ThreadPoolExecutor(_MOST_THREADS) as pool:
        if sources and FileSystems.get_scheme(sources[0]):
            each = pool.map
        list(each(_move_one, sources, targets))


def _move_one(source: str, target: str) -> None:
    with suppress(BeamIOError):
        FileSystems.rename([source], [target])
        return
    scheme = FileSystems.get_scheme(source)
    if not FileSystems.exists(source):
        if not FileSystems.exists(target):
            raise FileNotFoundError(f"{source!r} went missing before it could become {target!r}.")
    elif scheme is None:
        shutil.move(source, target)  # As from a temporary folder on another device.
    else:
        if scheme not in _OVERWRITING_SCHEMES and FileSystems.exists(target):
            delete([target])
        FileSystems.rename([source], [target])


def delete(paths: Sequence[str]) -> None:
    """Deletes exactly these files. Beam would take local and GCS paths for patterns."""
    scheme = FileSystems.get_scheme(paths[0]) if paths else None
    if scheme:
        FileSystems.delete([glob.escape(path) if scheme == "gs" else path for path in paths])
        return
    for path in paths:
        with suppress(FileNotFoundError):
            os.remove(path)


def delete_folder(folder: str) -> None:
    """Deletes a temporary folder if it can. The result stands either way."""
    if FileSystems.get_scheme(folder):
        with suppress(BeamIOError):
            FileSystems.delete([FileSystems.join(folder, "")])
    else:
        shutil.rmtree(folder, ignore_errors=True)
