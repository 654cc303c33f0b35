"""Finding the user's own modules: code that the script can reach, and that no installer put there.

Each top-level name is looked up as the driver would import it, so one folder of the results
stands for all of its `sys.path`, in order. Nothing but modules is taken.
"""

import ast
import os
import pkgutil
import sys
import zipfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from importlib.resources.abc import Traversable
from importlib.util import find_spec
from pathlib import Path

_SUFFIXES = (".py", *EXTENSION_SUFFIXES)
_IMPORTING_CALLS = ("import_module", "__import__", "resolve_name")
_ANY = "*"  # An import of a name that is worked out at run time.
# Every node has these already, even if the driver's are checkouts.
PLATFORM = {"apache_beam", "ray", "cybertron_transforms", "onyx_beam_runner", "onyx_ir"}
PLATFORM |= {"onyx_runtime", "__main__", "__mp_main__", "sitecustomize", "usercustomize"}


def own_modules(provided: Collection[str], present: Collection[Path]) -> dict[str, bytes]:
    """The user's module files by path, without `provided` names or folders `present` on nodes."""
    installed = Installed(present)
    wanted = {name.partition(".")[0] for name in list(sys.modules)} | _imports_of_script()
    seen = {*PLATFORM, *provided}
    files: dict[str, bytes] = {}
    while wanted := wanted - seen:
        seen.add(name := wanted.pop())
        if name == _ANY:
            folders = [entry or os.curdir for entry in sys.path if not installed.holds(entry)]
            wanted.update(module.name for module in pkgutil.iter_modules(folders))
            continue
        for path, file in _files_of(name, installed):
            if path not in files:
                with suppress(OSError):  # The driver could not import it either.
                    files[path] = file.read_bytes()
                    wanted |= _imports(files[path]) if path.endswith(".py") else set()
    return files


class Installed:
    def __init__(self, present: Collection[Path]) -> None:
        self.standard_library = os.path.join(os.path.dirname(os.__file__), "")
        self._folders = [folder.resolve() for folder in (Path(os.__file__).parent, *present)]

    def holds(self, location: str) -> bool:
        path = Path(location).resolve()
        is_site = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
        return is_site or any(map(path.is_relative_to, self._folders))

    def holds_module(self, name: str, location: str) -> bool:
        """True if an installer put the module there, even with `pip install --target`."""
        if self.holds(location):
            return True
        records = (file.read_text() for file in Path(location).parent.glob("*.dist-info/RECORD"))
        return any(f"\n{name}{end}" in f"\n{text}" for text in records for end in "/.")


def _imports_of_script() -> set[str]:
    """The names that the script imports, or `_ANY` if it has no source, as in a notebook."""
    try:
        return _imports(Path(sys.modules["__main__"].__file__ or "").read_bytes())
    except (AttributeError, OSError):
        return {_ANY}


def _imports(source: bytes) -> set[str]:
    """The top-level names that the source imports, even in functions that the driver never runs."""
    names: list[str] = []
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            match node:
                case ast.Import(aliases):
                    names += [alias.name for alias in aliases]
                case ast.ImportFrom(str(module), level=0):
                    names.append(module)
                case ast.Call(ast.Name(called) | ast.Attribute(attr=called), arguments):
                    if called in _IMPORTING_CALLS:
                        names.append(_name_in(arguments))
    return {name.partition(".")[0].partition(":")[0] for name in names}


def _name_in(arguments: list[ast.expr]) -> str:
    match arguments:
        case [ast.Constant(str(name)), *_]:
            return name
        case [ast.JoinedStr([ast.Constant(str(start)), *_]), *_] if "." in start:
            return start
    return _ANY


def _files_of(name: str, installed: Installed) -> Iterator[tuple[str, Traversable]]:
    if (spec := _spec(name)) is None:
        return
    if spec.submodule_search_locations is not None:
        for folder in spec.submodule_search_locations:
            if not installed.holds_module(name, folder):
                yield from _walk(_opened(folder), name, ())
    elif spec.has_location and spec.origin and not installed.holds_module(name, spec.origin):
        file = _opened(spec.origin)
        for suffix in _SUFFIXES:
            if file.name.endswith(suffix):
                yield name + suffix, file
                return


def _spec(name: str) -> ModuleSpec | None:
    if name.isidentifier():
        with suppress(ImportError, ValueError, AttributeError):
            return find_spec(name)
    return None


def _opened(location: str) -> Traversable:
    """Opens a location on `sys.path`, which may be inside a zip file."""
    path = Path(location)
    archive = next((parent for parent in path.parents if parent.is_file()), None)
    if archive is None:
        return path
    return zipfile.Path(archive).joinpath(*path.relative_to(archive).parts)


def _walk(
    folder: Traversable, path: str, above: Iterable[str]
) -> Iterator[tuple[str, Traversable]]:
    real = os.path.realpath(str(folder))
    if real in above or not folder.is_dir() or folder.joinpath("pyvenv.cfg").is_file():
        return
    with suppress(PermissionError):
        for item in folder.iterdir():
            if item.is_dir():
                if item.name.isidentifier():
                    yield from _walk(item, f"{path}/{item.name}", (*above, real))
            elif item.name.endswith(_SUFFIXES) and not item.name.startswith("."):
                yield f"{path}/{item.name}", item
