"""What a stage's code depends on without holding it: versions, settings and the environment."""

import os
import platform
import re
import sys
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions

import cybertron_transforms
from onyx_beam_runner.compat import pickling
from onyx_beam_runner.compat.options import flags_and_values
from onyx_beam_runner.fingerprints.arguments import is_named, of_options, of_words
from onyx_beam_runner.fingerprints.libraries import requirements_of, version_of
from onyx_beam_runner.fingerprints.parts import Part, reached_from, strings_of
from onyx_beam_runner.fingerprints.user_code import PartFinder, is_drivers_id
from onyx_beam_runner.shipping.modules import PLATFORM
from onyx_beam_runner.shipping.state.library_settings import SETTINGS
from onyx_beam_runner.shipping.state.patches import changes_in_libraries, is_users_code
from onyx_beam_runner.shipping.state.random_streams import seeded_states
from onyx_beam_runner.shipping.state.script_code import ScriptCode
from onyx_beam_runner.shipping.state.script_state import read_settings
from onyx_beam_runner.shipping.state.subclasses import FINDER, Hierarchy

_PLACEHOLDER = re.compile(r"(?:[${]|%\()(\w+)")  # As in `$NAME`, `{NAME}` and `%(NAME)s`.
_READING_VARIABLES = {"environ", "environb", "getenv", "getenvb", "expandvars"}
_ALWAYS_USED = {"builtins", "sys", "copyreg", "codecs", "warnings", "apache_beam"}
_ENCODING_OPTIONS = ("pickle_library", "update_compatibility_version")


def installed_libraries(parts: Collection[Part]) -> set[str]:
    """The libraries that the parts reach, other than Python's, Beam and this package."""
    names = set().union(*(part.libraries for part in parts))
    return {name for name in names - sys.stdlib_module_names - PLATFORM if name.isidentifier()}


class Surroundings:
    def __init__(self, finder: PartFinder, options: PipelineOptions) -> None:
        self._finder, self._options = finder, options
        self._known: dict[str, Part] = {}
        script = ScriptCode(finder.ownership)
        script.add_modules(finder.ownership.modules)
        self._patches = changes_in_libraries(finder.ownership, script)
        self._settings = read_settings(finder.ownership, script)
        self._seeds = seeded_states()

    def of(self, roots: list[Part]) -> list[Part]:
        """All that the parts reach, with what surrounds it."""
        parts = reached_from(roots)
        while len(more := reached_from([*parts, *self._around(parts)])) > len(parts):
            parts = more  # A patch has code and libraries of its own.
        return parts

    def cybertron(self) -> Part:
        files = sorted(Path(cybertron_transforms.__file__).parent.rglob("*.py"))
        return self._part("the code of Cybertron", [file.read_bytes() for file in files])

    def _part(self, words: str, value: object, key: str = "") -> Part:
        if words + key not in self._known:
            part = self._known[words + key] = self._finder.part(words, (words, value))
            part.data.clear()  # Its strings are not the user's.
        return self._known[words + key]

    def _around(self, parts: list[Part]) -> Iterator[Part]:
        names = set().union(*(part.names for part in parts))
        installed = installed_libraries(parts)
        libraries = _ALWAYS_USED.union(*(part.libraries for part in parts))
        libraries |= {"numpy", "random"} if installed else set()  # Most libraries build on these.
        yield self._part("the version of Python", platform.python_version())
        required = (name for library in installed for name in requirements_of(library))
        for library in sorted({"apache_beam", *installed, *required, *libraries & {"numpy"}}):
            yield self._part(f"the version of {library}", version_of(library))
        values = flags_and_values(self._options)[1]
        yield self._part("the way of pickling", [values.get(name) for name in _ENCODING_OPTIONS])
        yield from self._changes_in(libraries, names)
        for library in sorted(self._seeds.keys() & libraries):
            yield self._part(f"the seed of {library}", self._seeds[library])
        yield from self._arguments(parts, names)
        yield from self._subclasses(parts, names)
        variables = _variables_in(strings_of(parts)) if names & _READING_VARIABLES else set()
        variables |= {"TZ"} if libraries & {"time", "datetime", "pandas"} else set()
        for name in sorted(variables & os.environ.keys()):
            value = "the driver" if is_drivers_id(name, os.environ[name]) else os.environ[name]
            yield self._part(f"the environment variable {name}", value)
        if "cybertron_transforms" in libraries:
            yield self.cybertron()
        for found in pickling.registrations() if "RowCoder" in names else ():
            if found.name.startswith("the logical type"):  # A schema names it only by its URN.
                yield self._part(found.name, found.code)

    def _arguments(self, parts: list[Part], names: set[str]) -> Iterator[Part]:
        held = {}
        if "get_pipeline_options" in names:
            held["the pipeline's options"] = of_options(self._options)
        if {"sys", "argv"} <= names or names & {"parse_args", "parse_known_args"}:
            held["the command line"] = of_words(sys.argv[1:])
        yield from (self._part(words, found.for_steps) for words, found in held.items())
        aside = [option for part in parts for option in part.runner_options]
        aside += [option for found in held.values() for option in found.for_runner]
        strings = strings_of(parts) if aside else set()
        for name in sorted({name for name, _ in aside}):
            if is_named(name, names, strings):
                values = [value for other, value in aside if other == name]
                yield self._part(f"the option {name}", values, repr(values))

    def _subclasses(self, parts: list[Part], names: set[str]) -> Iterator[Part]:
        if FINDER not in names:
            return
        # Every step holds Beam's classes, so one of those counts only beside the call.
        near = set().union(*(part.names for part in parts if FINDER in part.names))
        reached = set().union(*(part.classes for part in parts))
        for base in self._hierarchy.bases(reached, names):
            if base.__name__ in near or not str(base.__module__).startswith("apache_beam."):
                words, found = f"the subclasses of {base.__name__}", self._hierarchy.below(base)
                if (key := f"{words} {id(base)}") not in self._known:
                    self._known[key] = self._finder.part(words, (words, found))
                yield self._known[key]

    @cached_property
    def _hierarchy(self) -> Hierarchy:
        return Hierarchy(self._finder.ownership)

    def _changes_in(self, libraries: set[str], names: set[str]) -> Iterator[Part]:
        for site, value in self._patches.items():
            # Any library may call another that has been patched.
            is_code = is_users_code(value, self._finder.ownership)
            if is_code or site.module.partition(".")[0] in libraries:
                yield self._part(f"the value {'.'.join(filter(None, site))}", value)
        for words, found in self._settings.items():
            if SETTINGS[words].module.partition(".")[0] in libraries:
                if value := _deciding(words, found, names):
                    yield self._part(words, value, repr(sorted(value)) if "absl" in words else "")


def _deciding(words: str, setting: Any, names: set[str]) -> Any:
    """What can change a result. Importing a library adds warning filters and flags of its own."""
    if words == "warning filters":
        return [one for one in setting if one and one[0] == "error" and not one[3]]
    if words == "absl flags":
        return {name: value for name, (value, *_) in sorted(setting[0].items()) if name in names}
    return setting


def _variables_in(strings: set[str]) -> set[str]:
    """The environment variables that the strings name: whole, by a prefix, or in a placeholder."""
    prefixes = tuple(text for text in strings if text.endswith("_") and text.strip("_"))
    quoted = (name for text in strings for name in _PLACEHOLDER.findall(text))
    named = {name for name in os.environ if name in strings or name.startswith(prefixes)}
    return named.union(quoted)
