"""Telling the user's code from that of Python, of installed packages and of the runner."""

import inspect
import sys
import traceback
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from itertools import dropwhile
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from onyx_beam_runner.hook import HEAVY_LIBRARIES
from onyx_beam_runner.shipping.modules import PLATFORM, Installed
from onyx_beam_runner.shipping.state.nodes import Named

MAIN = "__main__"
MOCK_MODULES = ("unittest.mock", "mock.mock")
_RUNNING_PIPELINES = ("apache_beam.pipeline", "apache_beam.testing.test_pipeline")
_LARGEST_APPLICATION = 150  # Loaded modules. A larger package is taken for a framework.
_IMMUTABLE_TYPE = 1 << 8
_installed = Installed(())


def namespace(holder: object) -> Any:
    """An object's `__dict__`, or an empty one. It runs no code of a proxy or a lazy module."""
    try:
        getter: Any = type if issubclass(type(holder), type) else object
        return getter.__getattribute__(holder, "__dict__")
    except Exception:  # A proxy may compute even this.
        return {}


def is_class(value: object) -> bool:
    return issubclass(type(value), type)  # `isinstance` would believe a mock's `__class__`.


def is_immutable(kind: Any) -> bool:
    return bool(kind.__flags__ & _IMMUTABLE_TYPE)


def has_method(kind: type, name: str) -> bool:
    """Like `hasattr`, but runs no code of a metaclass."""
    return any(name in namespace(base) for base in kind.__mro__)


def is_module(value: object) -> bool:
    return issubclass(type(value), ModuleType)


def is_dunder(name: str) -> bool:
    return type(name) is str and name[:2] == name[-2:] == "__"


def is_mock_class(kind: type) -> bool:
    return any(
        b.__name__ == "NonCallableMock" and b.__module__ in MOCK_MODULES for b in kind.__mro__
    )


def find(module: object, qualname: str) -> object:
    """What a loaded module has under a dotted name, or None."""
    found: object = sys.modules.get(module) if isinstance(module, str) else None
    for name in qualname.split("."):
        found = namespace(found).get(name)
    return found.__func__ if type(found) is staticmethod else found


def own_name(value: Any) -> Named | None:
    """The name that a function or class gives for itself, if that leads to it."""
    with suppress(Exception):
        name = Named(value.__module__, value.__qualname__)
        return name if find(*name) is value else None
    return None


def annotations_of(function: FunctionType) -> dict[str, Any]:
    with suppress(Exception):  # Python may work them out only now.
        return function.__annotations__
    return {}


def module_of(function: FunctionType) -> str | None:
    """The module whose globals the function uses. None for a copy, or one that `exec` made."""
    name = function.__globals__.get("__name__")
    is_live = type(name) is str and namespace(sys.modules.get(name)) is function.__globals__
    return name if is_live else None


class Ownership:
    """Which of the modules loaded at this moment are the user's."""

    def __init__(self) -> None:
        self.loaded = {
            name: module for name, module in sys.modules.copy().items() if is_module(module)
        }
        self._verdicts: dict[str, bool] = {}
        self._application = _calling_package(self.loaded)
        self.modules = {name: m for name, m in self.loaded.items() if self._is_users(name)}

    def owns_name(self, module: object) -> bool:
        """Whether a `__module__` is the user's. That of a file which `runpy` ran is not loaded."""
        if type(module) is not str:
            return False
        return module in self.modules or module.partition(".")[0] not in self.loaded

    def owns_class(self, kind: type) -> bool:
        names = namespace(kind)
        is_built_in = is_immutable(kind) or type(names.get("__new__")) is BuiltinFunctionType
        if is_built_in or not self.owns_name(module := names.get("__module__")):
            return False
        # Generated classes, such as protobuf's, may name a module that does not exist.
        return module in self.modules or FunctionType in map(type, names.values())

    def owns_function(self, function: FunctionType) -> bool:
        return self.owns_name(function.__globals__.get("__name__", MAIN))

    def unloaded_file(self, name: str) -> str | None:
        """The source of a module of the user's that has not been imported."""
        top, path, file = name.partition(".")[0], None, None
        if name in self.loaded or not top or (top in self.loaded and top not in self.modules):
            return None
        for part in name.split("."):
            if not (spec := PathFinder.find_spec(part, path)):
                return None
            path, file = list(spec.submodule_search_locations or ()), spec.origin
        is_users = (
            file and file.endswith(".py") and (top in self.modules or not _is_installed(top, file))
        )
        return file if is_users else None

    def is_built_at_run_time(self, name: str) -> bool:
        """True for a module of the user's that no import would make."""
        return name in self.modules and _location(self.modules[name]) is None

    def _is_users(self, name: str) -> bool:
        top, module = name.partition(".")[0], self.loaded[name]
        if name == MAIN:
            return True
        # Under this name, a driver that `multiprocessing` spawned has imported the script.
        if (top in PLATFORM and top != "__mp_main__") or (
            top not in (name, self._application) and self._is_library(top)
        ):
            return False
        if namespace(module).get("__name__") != name:
            return False
        if location := _location(module):
            return top == self._application or not _is_installed(top, location)
        # Extension modules make such modules too, but put no Python code or plain values in them.
        is_made_up = type(module) is ModuleType and namespace(module).get("__spec__") is None
        is_made_up |= getattr(namespace(module).get("__spec__"), "origin", "") is None
        is_made_up &= "_IS_TENSORFLOW_PLUGIN" not in namespace(module)  # It wraps native ops.
        return is_made_up and not top.startswith(("_", "cython", "swig", "pyexpat", "pybind"))

    def _is_library(self, top: str) -> bool:
        """True for an installed package, unless it is a namespace that the user may add to."""
        if top not in self._verdicts:
            file = namespace(self.loaded.get(top)).get("__file__")
            is_installed = type(file) is str and _is_installed(top, file)
            self._verdicts[top] = is_installed or top in sys.builtin_module_names
        return self._verdicts[top]


def _calling_package(loaded: Collection[str]) -> str | None:
    """The package that runs the pipeline. It is the user's even if installed, unless it is vast."""
    frames = traceback.walk_stack(inspect.currentframe())
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in frames)
    outside = dropwhile(lambda name: name not in _RUNNING_PIPELINES, modules)
    caller = next((name for name in outside if name not in _RUNNING_PIPELINES), "")
    if caller == MAIN:  # As under `python -m`.
        caller = namespace(sys.modules[MAIN]).get("__package__") or ""
    top = caller.partition(".")[0]
    if not top or top in sys.stdlib_module_names or top in HEAVY_LIBRARIES:
        return None
    size = sum(name.startswith(f"{top}.") for name in loaded)
    return top if size <= _LARGEST_APPLICATION else None


def _location(module: ModuleType) -> str | None:
    names = namespace(module)
    if type(file := names.get("__file__")) is str and not file.startswith("<"):
        return file
    return next(iter(names.get("__path__") or ()), None)


@cache
def _is_installed(top: str, location: str) -> bool:
    if "/site-packages/" in location or location.startswith(_installed.standard_library):
        return True
    above, found, _ = location.rpartition(f"/{top}/")
    return _installed.holds_module(top, f"{above}/{top}" if found else location)
