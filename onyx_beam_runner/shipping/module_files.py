"""Modules that the driver loaded from files which its `sys.path` does not lead to, or no longer
does. Test runners and workflow tools load code in that way."""

import importlib.util
import os
import sys
from collections.abc import Mapping
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType


def module_files() -> dict[str, str]:
    """Each loaded module's file, except in the standard library and installed packages."""
    installed = tuple(
        os.path.join(prefix, "lib", "python") for prefix in (sys.prefix, sys.base_prefix)
    )
    files = {}
    for name, module in list(sys.modules.items()):
        # An exact type, since looking at a lazy module would load it.
        if type(module) is ModuleType and vars(module).get("__name__") == name != "__main__":
            file = vars(module).get("__file__")
            if isinstance(file, str) and not file.startswith(installed):
                files[name] = file
    return files


class ModuleFinder(MetaPathFinder):
    """Finds a module at the driver's file, if no other finder of the worker's does."""

    def __init__(self, files: Mapping[str, str]) -> None:
        self._files = files

    def install(self) -> None:
        # A driver that `multiprocessing` spawned has imported its script under this name.
        if "__mp_main__" in self._files:
            sys.modules.pop("__mp_main__", None)
        sys.meta_path.append(self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if os.path.exists(self._files.get(name, "")):
            return importlib.util.spec_from_file_location(name, self._files[name])
        if any(known.startswith(f"{name}.") for known in self._files) and name not in self._files:
            return ModuleSpec(name, None, is_package=True)
        return None
