"""Finding the globals that a worker's import built with `hash`.

A string hashes differently in the driver, so the driver's copy of such a table or Bloom filter
would not find what the worker looks up.
"""

import ast
import linecache
import sys
from collections import defaultdict
from collections.abc import Iterator
from types import FrameType, ModuleType

_BLOCKS = (ast.If, ast.With, ast.Try, ast.Module)


class HashedGlobals:
    def __init__(self) -> None:
        self._lines: dict[str, set[int]] = defaultdict(set)  # By module.
        self._watched: list[ModuleType] = []

    def watch(self, module: ModuleType) -> None:
        """Gives a module that is about to run a `hash` of its own, which notes its callers."""
        vars(module)["hash"] = self._hash
        self._watched.append(module)

    def take(self) -> Iterator[tuple[ModuleType, set[str]]]:
        """Once the imports are over: removes that `hash`, and yields each module's such globals."""
        watched, self._watched = self._watched, []
        for module in watched:
            if getattr(vars(module).get("hash"), "__self__", None) is self:
                del vars(module)["hash"]
        for module in watched:
            if lines := self._lines.pop(module.__name__, None):
                source = "".join(linecache.getlines(module.__file__ or "", vars(module)))
                spans = (
                    (s, range(s.lineno, (s.end_lineno or 0) + 1))
                    for s in _statements(ast.parse(source))
                )
                hashing = (statement for statement, span in spans if not lines.isdisjoint(span))
                yield module, {name for statement in hashing for name in _filled_by(statement)}

    def _hash(self, value: object, /) -> int:
        frame: FrameType | None = sys._getframe(1)  # noqa: SLF001 - Documented.
        if self._watched and not isinstance(value, int | float):
            # A dict or set hashes its keys again when it is rebuilt.
            while frame and frame.f_code.co_name not in ("<module>", "__hash__"):
                frame = frame.f_back
            if frame and frame.f_code.co_name == "<module>":
                self._lines[frame.f_globals.get("__name__", "")].add(frame.f_lineno)
        return hash(value)


def _statements(block: ast.AST) -> Iterator[ast.stmt]:
    """The module's assignments, calls and loops."""
    for node in ast.iter_child_nodes(block):
        if isinstance(node, _BLOCKS):
            yield from _statements(node)
        elif isinstance(node, ast.Assign | ast.AnnAssign | ast.Expr | ast.For | ast.While):
            yield node


def _filled_by(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        match node:
            case (
                ast.Name(name, ast.Store())
                | ast.Subscript(ast.Name(name), ctx=ast.Store())
                | ast.Expr(ast.Call(ast.Attribute(ast.Name(name))))
            ):
                yield name
