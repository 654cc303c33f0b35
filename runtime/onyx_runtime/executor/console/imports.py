"""Telling when a worker imports a module that the driver has imported already."""

import importlib._bootstrap
import multiprocessing.process
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any
from weakref import WeakSet

from onyx_runtime.executor.console.context import Place, context_places

# Threads and processes that such imports started. The driver has the same, and stops only its own.
STARTED_BY_IMPORTS: WeakSet[object] = WeakSet()


def imported_modules() -> str:
    """The names of this process's modules. One string is much quicker to send than thousands."""
    return f" {' '.join(list(sys.modules))} "


class RepeatedImports:
    """Runs each such import inside `guards`. A script runs it once, not once a worker."""

    def __init__(self, drivers_modules: str) -> None:
        self.guards: list[Callable[[], AbstractContextManager[None]]] = [_noting_what_starts]
        self.context_places: list[Place] = []  # In the modules imported so far.
        self._drivers_modules = drivers_modules
        self._importing_threads: set[int] = set()

    @property
    def is_repeating(self) -> bool:
        return threading.get_ident() in self._importing_threads

    def install(self) -> None:
        # Every import passes through here, whichever finder and loader it uses.
        machinery: Any = importlib._bootstrap
        machinery._load_unlocked = partial(self._load, machinery._load_unlocked)

    def _load(self, load: Callable[[ModuleSpec], object], spec: ModuleSpec) -> object:
        is_standard = spec.name.partition(".")[0] in sys.stdlib_module_names
        if is_standard or f" {spec.name} " not in self._drivers_modules:
            return load(spec)
        with ExitStack() as stack:
            if not self.is_repeating:
                for guard in self.guards:
                    stack.enter_context(guard())
                self._importing_threads.add(threading.get_ident())
                stack.callback(self._importing_threads.discard, threading.get_ident())
            module = load(spec)
        if type(module) is ModuleType:
            self.context_places += context_places(module)
        return module


@contextmanager
def _noting_what_starts() -> Iterator[None]:
    def running() -> set[object]:
        return {*threading.enumerate(), *multiprocessing.process._children}  # type: ignore[attr-defined]

    before = running()
    yield
    STARTED_BY_IMPORTS.update(running() - before)
