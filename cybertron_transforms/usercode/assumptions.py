"""Module globals that a plan relies on, for a worker to compare with its own."""

import importlib
import zlib
from collections.abc import Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple


class Assumption(NamedTuple):
    """That a module's global has the fingerprint that it had in the driver."""

    module: str
    name: str
    fingerprint: int

    def holds(self) -> bool:
        try:
            namespace = vars(importlib.import_module(self.module))
        except Exception:
            return False
        return fingerprint(namespace, self.name) == self.fingerprint


def fingerprint(namespace: Mapping[str, Any], name: str) -> int:
    return zlib.crc32(_described(namespace[name]).encode()) if name in namespace else 0


def _described(value: Any, depth: int = 6) -> str:
    """Describes code and immutable data by content, and anything else by its name or type."""
    kind = type(value)
    if value is None or kind in (str, bytes, float, bool):
        return ascii(value)
    if kind is int:
        return hex(value)
    if kind is slice:  # A constant in bytecode since Python 3.14.
        return _described((value.start, value.stop, value.step), 1)
    if depth and kind in (tuple, frozenset):
        items = [_described(item, depth - 1) for item in value]
        return str(items if kind is tuple else sorted(items))
    if depth and kind is FunctionType:
        cells = tuple(_contents(cell) for cell in value.__closure__ or ())
        keywords = tuple((value.__kwdefaults__ or {}).items())
        return _described((value.__code__, value.__defaults__, keywords, cells), depth - 1)
    if depth and kind is CodeType:
        return _described((value.co_code, value.co_names, value.co_consts), depth - 1)
    if depth and kind.__module__ == "operator":
        return ascii(value)
    if depth and kind.__module__ == "functools" and kind.__name__ == "partial":
        return _described((value.func, value.args, tuple(value.keywords.items())), depth - 1)
    if isinstance(value, type | ModuleType):
        return value.__name__
    return kind.__qualname__


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None
