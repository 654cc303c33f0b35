"""Finds the syntax tree of a live function, and accepts it only if it compiles to the same code."""

import __future__

import ast
import linecache
import re
import warnings
from functools import lru_cache
from types import CodeType, FunctionType

from cybertron_transforms.usercode.bytecode import nested_code

FunctionNode = ast.FunctionDef | ast.Lambda

_IMPORTED = re.compile(r"\n(?:from +\S+ +)?import +(\([^)]*\)|.*)")
_STARTS_DEFINITION = ("def ", "class ", "async def ", "@")


def source_text(file: str) -> str:
    return "".join(linecache.getlines(file))


def source_file(function: FunctionType) -> str:
    """The code's file, or its module's if that is unreadable: pickling can make it relative."""
    file = function.__code__.co_filename
    if linecache.getlines(file, function.__globals__):
        return file
    return str(function.__globals__.get("__file__", file))


def syntax_of(function: FunctionType) -> FunctionNode | None:
    return _syntax_of(function.__code__, source_text(source_file(function)))


@lru_cache(maxsize=512)
def _syntax_of(code: CodeType, text: str) -> FunctionNode | None:
    flags = code.co_flags & __future__.annotations.compiler_flag
    for candidate in (_enclosing_definition(code, text), text):
        tree, compiled = _compiled(candidate, flags)
        if tree is not None and code in compiled:
            return _node_for(code, tree)
    return None


def _enclosing_definition(code: CodeType, text: str) -> str:
    """The top-level definition around the code, since compiling a whole file takes too long."""
    lines = text.split("\n")
    first = min(code.co_firstlineno, len(lines)) - 1
    while first > 0 and not lines[first].startswith(_STARTS_DEFINITION):
        first -= 1
    last = max(line or 0 for inner in nested_code(code) for _, _, line in inner.co_lines())
    while last < len(lines) and not lines[last].startswith(_STARTS_DEFINITION):
        last += 1
    body = "\n".join(lines[first:last])
    # Repeats the module's imports, since a method call on an imported name compiles differently.
    names = {
        clause.split()[-1].split(".")[0]
        for statement in _IMPORTED.findall("\n" + text)
        for clause in re.sub(r"#.*|[()]", "", statement).split(",")
        if clause.strip()
    }
    imports = "".join(f"\nimport {name}" for name in sorted(names) if name.isidentifier())
    return "\n" * first + body + imports


@lru_cache(maxsize=32)
def _compiled(text: str, flags: int) -> tuple[ast.Module | None, list[CodeType]]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text)
            module = compile(text, "<consumer>", "exec", flags=flags, dont_inherit=True)
    except (SyntaxError, ValueError):
        return None, []
    return tree, list(nested_code(module))


def _node_for(code: CodeType, tree: ast.Module) -> FunctionNode | None:
    line = code.co_firstlineno
    found: list[FunctionNode] = []
    pending: list[ast.AST] = [tree]
    while pending:
        node = pending.pop()
        decorators = getattr(node, "decorator_list", None)
        first = decorators[0].lineno if decorators else getattr(node, "lineno", line)
        if not first <= line <= getattr(node, "end_lineno", line):
            continue
        pending.extend(ast.iter_child_nodes(node))
        is_match = first == line and getattr(node, "name", "<lambda>") == code.co_name
        if is_match and isinstance(node, FunctionNode):
            found.append(node)
    if len(found) > 1:
        found = [node for node in found if isinstance(node, ast.Lambda) and _spans(node, code)]
        # Takes the innermost: those that remain enclose one another, and the walk met it last.
        found = found[-1:]
    return found[0] if found else None


def _spans(node: ast.Lambda, code: CodeType) -> bool:
    """Whether the code's instructions all lie in this lambda, and some in its body."""
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line and end_line and column is not None and end_column
    ]

    def inside(outer: ast.expr) -> list[bool]:
        start, end = (outer.lineno, outer.col_offset), (outer.end_lineno, outer.end_col_offset)
        return [start <= first and last <= end for first, last in spans]

    return all(inside(node)) and any(inside(node.body))
