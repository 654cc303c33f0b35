"""Doing something to a module as soon as a worker has imported it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class AfterImport(MetaPathFinder):
    """Holds its actions back while any watched module is half imported: they may import others."""

    def __init__(self, before: Callable[[ModuleType], None]) -> None:
        """`before` is called with each watched module, before its code runs."""
        self.before = before
        self._actions: dict[str, list[Callable[[], None]]] = {}
        self._depth = 0
        sys.meta_path.insert(0, self)

    def add(self, module: str, action: Callable[[], None]) -> None:
        """Call it inside `holding_back`, whose end runs the actions for loaded modules."""
        self._actions.setdefault(module, []).append(action)

    @contextmanager
    def holding_back(self) -> Iterator[None]:
        self._depth += 1
        try:
            yield
            while self._depth == 1 and (due := [n for n in self._actions if n in sys.modules]):
                for action in [action for name in due for action in self._actions.pop(name)]:
                    action()
        finally:
            self._depth -= 1

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._actions:
            return None
        finders = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader, self)  # type: ignore[assignment]
        return spec


class _Loader:
    """Stands in for a module's loader until the module is run."""

    def __init__(self, loader: Any, watcher: AfterImport) -> None:
        self._loader, self._watcher = loader, watcher

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._loader
        if module.__spec__:
            module.__spec__.loader = self._loader
        self._watcher.before(module)
        with self._watcher.holding_back():
            self._loader.exec_module(module)
