"""The files that a stage's strings name. A native library may read them where no hook sees it.

So may another Python process. A worker's own reads are all seen, so a job that reaches neither has
no file watched in this way. That keeps its logs and markers from counting as inputs.
"""

import bisect
import itertools
import os
import re
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from apache_beam.options.pipeline_options import PipelineOptions

from onyx_beam_runner.compat.options import flags_and_values
from onyx_beam_runner.fingerprints.own_files import OwnFiles
from onyx_beam_runner.fingerprints.parts import Part, strings_of
from onyx_beam_runner.fingerprints.surroundings import installed_libraries
from onyx_ir.plan import Plan

_NATIVE = {"ctypes", "_ctypes", "dbm", "shelve", "multiprocessing"}
_STARTING_PYTHON = {"ProcessPoolExecutor", "_SubprocessDoFn", "executable"}
_PYTHON = re.compile(r"(?:^|[\s/])python[\d.]*(?:\s|$)")
_LONGEST_PATH = 1024
_MOST_IN_A_FOLDER = 200  # A model has few files.
_PLACEHOLDER = re.compile(r"[{%].*", re.DOTALL)


class NamedFiles(NamedTuple):
    """By stage, for those that may run native code."""

    files: dict[int, list[str]]
    trees: dict[int, list[str]]  # How absolute paths start, for large folders and templates.


def named_files(
    plan: Plan, parts: Mapping[int, list[Part]], options: PipelineOptions
) -> NamedFiles:
    """A stage may emit a path, so the libraries of the stages after it count too."""
    values = flags_and_values(options)[1]
    ours = [value for name, value in values.items() if name.startswith("onyx_")]
    busy = [os.path.abspath(one) for one in (sys.argv[0], os.curdir, *ours) if type(one) is str]
    busy.append(tempfile.gettempdir())
    found: dict[int, list[str]] = {}
    trees: dict[int, list[str]] = {}
    others = OwnFiles()
    for stage in reversed(plan.stages):
        own = parts[stage.id]
        later = (number for n in stage.outputs for number in plan.channels[n].consumers)
        is_native = installed_libraries(own) or any(part.libraries & _NATIVE for part in own)
        if is_native or _starts_python(own) or any(number in found for number in later):
            files, trees[stage.id] = _files_and_trees(strings_of(own), busy)
            found[stage.id] = sorted(
                file
                for file in files
                if not (others.is_log(file) or others.is_code(os.path.abspath(file)))
            )
    return NamedFiles(found, trees)


def _starts_python(parts: list[Part]) -> bool:
    names = set().union(*(part.names for part in parts))
    runs_commands = names & {"system", "popen"} or any("subprocess" in p.libraries for p in parts)
    if runs_commands and any(map(_PYTHON.search, strings_of(parts))):
        return True
    return bool(names & _STARTING_PYTHON)


def _files_and_trees(strings: set[str], busy: list[str]) -> tuple[set[str], list[str]]:
    """It leaves out a folder that holds the script or the job's own files."""
    files, trees = set(), set()
    for path, is_whole in _existing(strings):
        if is_whole and not os.path.isdir(path):
            files.add(path)
            continue
        start = os.path.abspath(path) + ("/" if is_whole else "")
        if not any(f"{other}/".startswith(start) for other in busy):
            if is_whole and (few := _files_of_small_folder(path)) is not None:
                files.update(few)
            else:
                trees.add(start)
    return files, sorted(trees)


def _existing(strings: Iterable[str]) -> Iterator[tuple[str, bool]]:
    """Paths, and their starts as in "images/cat_{}.png", each with whether it is whole.

    It lists each folder once, since most strings are not paths.
    """
    names: dict[str, set[str]] = defaultdict(set)
    for text in strings:
        if len(text) < _LONGEST_PATH:
            for path in {text, _PLACEHOLDER.sub("", text)} if "/" in text else [text]:
                folder, slash, name = os.path.expanduser(path).rstrip("/").rpartition("/")
                names[folder + slash].add(name)
    for folder, wanted in names.items():
        with suppress(OSError, ValueError):
            entries = sorted(os.listdir(folder or os.curdir))
            whole = wanted.intersection(entries)
            yield from ((folder + name, True) for name in whole)
            for name in wanted - whole - {""} if folder.strip("/") else ():
                place = bisect.bisect(entries, name)
                if place < len(entries) and entries[place].startswith(name):
                    yield folder + name, False


def _files_of_small_folder(path: str) -> list[str] | None:
    inside = (os.path.join(folder, n) for folder, _, names in os.walk(path) for n in (*names, ""))
    files = list(itertools.islice(inside, _MOST_IN_A_FOLDER + 1))
    return None if len(files) > _MOST_IN_A_FOLDER else [one for one in files if one[-1] != "/"]
