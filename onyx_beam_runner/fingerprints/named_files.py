"""The files that a stage's strings name. A native library may read them where no hook sees it.

So may another Python process. A worker's own reads are all seen, so a job that reaches neither has
no file watched in this way. That keeps its logs and markers from counting as inputs.
"""

import itertools
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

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
_MOST_IN_A_FOLDER = 200  # A model has few files. A larger folder is listed, which a hook sees.


def named_files(
    plan: Plan, parts: Mapping[int, list[Part]], options: PipelineOptions
) -> dict[int, list[str]]:
    """By stage. A stage may emit a path, so the libraries of the stages after it count too."""
    values = flags_and_values(options)[1]
    ours = [value for name, value in values.items() if name.startswith("onyx_")]
    busy = [os.path.abspath(one) for one in (sys.argv[0], os.curdir, *ours) if type(one) is str]
    found: dict[int, list[str]] = {}
    others = OwnFiles()
    for stage in reversed(plan.stages):
        own = parts[stage.id]
        later = (number for n in stage.outputs for number in plan.channels[n].consumers)
        is_native = installed_libraries(own) or any(part.libraries & _NATIVE for part in own)
        if is_native or _starts_python(own) or any(number in found for number in later):
            paths = _existing(strings_of(own))
            files = {file for path in paths for file in _files_at(path, busy)}
            found[stage.id] = sorted(
                file
                for file in files
                if not (others.is_log(file) or others.is_code(os.path.abspath(file)))
            )
    return found


def _starts_python(parts: list[Part]) -> bool:
    names = set().union(*(part.names for part in parts))
    runs_commands = names & {"system", "popen"} or any("subprocess" in p.libraries for p in parts)
    if runs_commands and any(map(_PYTHON.search, strings_of(parts))):
        return True
    return bool(names & _STARTING_PYTHON)


def _existing(strings: Iterable[str]) -> Iterator[str]:
    """It lists each folder once, since most strings are not paths."""
    names: dict[str, set[str]] = defaultdict(set)
    for text in strings:
        if len(text) < _LONGEST_PATH:
            folder, slash, name = os.path.expanduser(text).rstrip("/").rpartition("/")
            names[folder + slash].add(name)
    for folder, wanted in names.items():
        with suppress(OSError, ValueError):
            for name in wanted.intersection(os.listdir(folder or os.curdir)):
                yield folder + name


def _files_at(path: str, busy: list[str]) -> list[str]:
    """The file, or those of a small folder that holds neither the script nor the job's files."""
    if not os.path.isdir(path):
        return [path]
    if any(f"{other}/".startswith(os.path.join(os.path.abspath(path), "")) for other in busy):
        return []
    inside = (os.path.join(folder, n) for folder, _, names in os.walk(path) for n in (*names, ""))
    files = list(itertools.islice(inside, _MOST_IN_A_FOLDER + 1))
    return [] if len(files) > _MOST_IN_A_FOLDER else [one for one in files if one[-1] != "/"]
