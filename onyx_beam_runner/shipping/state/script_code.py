"""What the script's own code says that it assigns. No record is kept of what it really did."""

import re
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import SourceFileLoader
from types import CodeType, FrameType, FunctionType
from typing import Any

from onyx_beam_runner.shipping.state.code_names import names_in
from onyx_beam_runner.shipping.state.ownership import MAIN, Ownership, is_module, namespace

_MOST_UNREAD = 8  # Modules. Reading more would cost more than a search for patches.


class ScriptCode:
    """The code that led to `run()`, and the modules of the user's that it imports."""

    def __init__(self, ownership: Ownership) -> None:
        self.names: set[str] = set()
        self.strings: set[str] = set()
        self.assigned: set[str] = set()
        self.scopes: list[dict[str, Any]] = []
        self._ownership = ownership
        self._keys: set[str] = set()
        self._read: set[str] = set()
        main = namespace(sys.modules[MAIN])
        running = self._add_running()
        for source in main.get("_ih", ()):  # A notebook's cells.
            self._add(_compiled(source))
        self._called, self._replaced = set(self.names), self.assigned | self._keys
        self.add_modules(
            running | {name for name in ownership.modules if name.endswith("conftest")}
        )
        self.add_modules(self.names | self.strings)

    def add_modules(self, names: Collection[str]) -> None:
        for name in self._ownership.modules.keys() & set(names) - self._read - {MAIN}:
            self._read.add(name)
            self.scopes.append(scope := namespace(self._ownership.modules[name]))
            if type(file := scope.get("__file__")) is str and file.endswith(".py"):
                self._add(_code_of(name, file))
            inner = [namespace(v).get("__name__") for v in list(scope.values()) if is_module(v)]
            self.add_modules([found for found in inner if found in self.names])

    def may_patch_by_any_name(self) -> bool:
        """False if every attribute that the user's code sets is spelt out, with its owner."""
        if len(self._ownership.modules) > len(self._read) + _MOST_UNREAD:
            return True
        self.add_modules(self._ownership.modules)
        if self.assigned and self.names & {"type", "__class__", "modules", "import_module"}:
            return True
        return bool(re.search("setattr|patch|wrap_|_accessor|__dict__", " ".join(self.names)))

    def replaced(self, holders: Iterable[object], used_by_steps: Collection[str]) -> set[str]:
        """The names and keys that may no longer hold what an import gave them.

        Those are what the running code assigns, itself or by calling a function of the `holders`.
        """
        found, called = set(self._replaced), self._called.difference(used_by_steps)
        for scope in map(namespace, holders):
            for name in called & scope.keys():
                function = scope[name]
                if type(function) in (classmethod, staticmethod):
                    function = function.__func__
                if type(function) is FunctionType:
                    said = names_in(function.__code__)
                    found |= said.assigned | said.rebound | said.keys
        return found

    def _add_running(self) -> set[str]:
        """Returns the modules whose code is running."""
        running = set()
        frame: FrameType | None
        for frame in sys._current_frames().values():  # noqa: SLF001 - Documented.
            while frame:
                if (module := frame.f_globals.get("__name__")) in self._ownership.modules:
                    self._add(frame.f_code)
                    self.scopes.append(frame.f_globals)
                    running.add(module)
                frame = frame.f_back
        return running

    def _add(self, code: CodeType | None) -> None:
        if code:
            said = names_in(code)
            self.names |= said.names
            self.strings |= said.strings
            self.assigned |= said.assigned
            self._keys |= said.keys

    def mentions(self) -> Iterator[object]:
        """The modules and global values that it names."""
        loaded = self._ownership.loaded
        for text in self.names | self.strings:
            while text:
                if text in loaded:
                    yield loaded[text]
                text = text.rpartition(".")[0]
        for scope in self.scopes:
            yield from map(scope.get, self.names & scope.keys())


@cache
def _code_of(name: str, file: str) -> CodeType | None:
    with suppress(OSError, SyntaxError, ValueError, ImportError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        loader = SourceFileLoader(name, file)
        loader.set_data = lambda *_, **__: None  # type: ignore[method-assign]  # Write no `.pyc`.
        return loader.get_code(name)
    return None


def _compiled(source: str) -> CodeType | None:
    with suppress(SyntaxError, ValueError, TypeError):
        return compile(source, "<cell>", "exec")
    return None
