"""The files that a stage's strings name. A native library may read them where no hook sees it.

So may another Python process. A worker's own reads are all seen, so a job that reaches neither has
no file watched in this way. That keeps its logs and markers from counting as inputs.
"""

import bisect
import glob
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
from onyx_beam_runner.fingerprints.trees import MOST_IN_A_SMALL_FOLDER
from onyx_ir.plan import Plan

_NATIVE = {"ctypes", "_ctypes", "dbm", "shelve", "multiprocessing"}
_STARTING_PYTHON = {"ProcessPoolExecutor", "_SubprocessDoFn", "executable"}
_PYTHON = re.compile(r"(?:^|[\s/])python[\d.]*(?:\s|$)")
_SQLITE, _ATTACHING = {"sqlite3", "_sqlite3"}, re.compile(r"\battach\s", re.IGNORECASE)
_PREPARING = re.compile(r"(?i)journal_mode|\b(?:index|view|analyze|vacuum)\b")
_WRITING = re.compile(r"(?is)\b(?:into|delete\s+from|update\s.{1,200}\sset)\s")
_LONGEST_PATH = 1024
_PLACEHOLDER = re.compile(r"[{%*?].*", re.DOTALL)
_PATTERN = re.compile(r"(?:[^*?{%:]+/)?[^/{%\s]*\.\w+")  # With wildcards only in the file's name.
_QUOTE = re.compile("['\"]")


class NamedFiles(NamedTuple):
    """By stage, for those that may run native code. One that runs commands has only `trees`."""

    files: dict[int, list[str]]
    trees: dict[int, list[str]]  # Absolute glob patterns, for folders, templates and patterns.
    preparing: frozenset[int]  # The stages whose SQL changes a database's file, but no row.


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
        later = {number for n in stage.outputs for number in plan.channels[n].consumers}
        is_native = _reads_unseen(own) or not later.isdisjoint(found)
        if is_native or _runs_commands(own) or not later.isdisjoint(trees):
            files, trees[stage.id] = _files_and_trees(strings_of(own), busy)
        if is_native:
            found[stage.id] = sorted(
                file
                for file in files
                if not (others.is_log(file) or others.is_code(os.path.abspath(file)))
            )
    return NamedFiles(found, trees, frozenset(filter(lambda n: _only_prepares(parts[n]), parts)))


def _only_prepares(parts: list[Part]) -> bool:
    if _SQLITE.isdisjoint(library for part in parts for library in part.libraries):
        return False
    strings = strings_of(parts)
    is_writing = any(map(_WRITING.search, strings)) or any("to_sql" in one.names for one in parts)
    return any(map(_PREPARING.search, strings)) and not is_writing


def _reads_unseen(parts: list[Part]) -> bool:
    libraries = set().union(*(part.libraries for part in parts))
    if installed_libraries(parts) or libraries & _NATIVE:
        return True
    if libraries & _SQLITE and any(map(_ATTACHING.search, strings_of(parts))):
        return True
    if _runs_commands(parts) and any(map(_PYTHON.search, strings_of(parts))):
        return True
    return any(part.names & _STARTING_PYTHON for part in parts)


def _runs_commands(parts: list[Part]) -> bool:
    return any(one.names & {"system", "popen"} or "subprocess" in one.libraries for one in parts)


def _files_and_trees(strings: set[str], busy: list[str]) -> tuple[set[str], list[str]]:
    """It leaves out a folder that holds the script or the job's own files."""
    texts = {text for text in _with_quoted_parts(strings) if len(text) < _LONGEST_PATH}
    patterns = {text for text in texts if "*" in text and _PATTERN.fullmatch(text)}
    files, trees = set(), set(_absolute_if_in_use(patterns))
    names = {text.rpartition("/")[2] for text in texts}
    for path, is_whole in _existing(texts - patterns):
        if is_whole and not os.path.isdir(path):
            files.add(path)
            continue
        start = os.path.abspath(path) + ("/" if is_whole else "")
        if not any(f"{other}/".startswith(start) for other in busy):
            trees.add(f"{glob.escape(start)}*")
            if is_whole:
                files.update(_files_of_small_folder(path) or _named_in(path, names))
    return files, sorted(trees)


def _with_quoted_parts(strings: Iterable[str]) -> Iterator[str]:
    """A query holds its paths in quotes."""
    for text in strings:
        yield text
        if "'" in text or '"' in text:
            yield from _QUOTE.split(text)


def _absolute_if_in_use(patterns: set[str]) -> Iterator[str]:
    """Those whose folder has a file with their suffix. Data may hold many, as "*.example.org"."""
    names: dict[str, list[str]] = defaultdict(list)
    for folder, name in map(os.path.split, patterns):
        names[os.path.abspath(os.path.expanduser(folder))].append(name)
    for folder, wanted in names.items():
        with suppress(OSError, ValueError):
            suffixes = {entry.rpartition(".")[2] for entry in os.listdir(folder)}
            in_use = (name for name in wanted if name.rpartition(".")[2] in suffixes)
            yield from (os.path.join(glob.escape(folder), name) for name in in_use)


def _named_in(folder: str, wanted: set[str]) -> list[str]:
    """Its files that a string names, as in f"{folder}/rates.db", unless they are many."""
    with suppress(OSError):
        names = wanted.intersection(os.listdir(folder))
        if len(names) <= MOST_IN_A_SMALL_FOLDER:
            return [os.path.join(folder, name) for name in names]
    return []


def _existing(strings: Iterable[str]) -> Iterator[tuple[str, bool]]:
    """Paths, and their starts as in "images/cat_{}.png", each with whether it is whole.

    It lists each folder once, since most strings are not paths.
    """
    names: dict[str, set[str]] = defaultdict(set)
    for text in strings:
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


def _files_of_small_folder(path: str) -> list[str]:
    inside = (os.path.join(folder, n) for folder, _, names in os.walk(path) for n in (*names, ""))
    files = list(itertools.islice(inside, MOST_IN_A_SMALL_FOLDER + 1))
    return [] if len(files) > MOST_IN_A_SMALL_FOLDER else [one for one in files if one[-1] != "/"]
