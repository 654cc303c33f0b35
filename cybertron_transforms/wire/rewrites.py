"""Compiles a rewritten function into code that can take the place of the original's."""

import __future__

import ast
import pickle
import warnings
from types import CodeType
from typing import Any

from cybertron_transforms.wire.moved import Replay

REPLAY = "<the replay of moved records>"  # A constant in the syntax, which stands for a `Replay`.

_NAME = "rewritten function"


def compiled(syntax: bytes, original: CodeType, replay: Replay) -> CodeType:
    """It is defined inside a function that has a variable for each of the original's cells."""
    node = pickle.loads(syntax)
    signature = node.args
    signature.defaults, signature.kw_defaults = [], [None] * len(signature.kwonlyargs)
    for parameter in ast.walk(signature):
        if isinstance(parameter, ast.arg):
            parameter.annotation = None
    if isinstance(node, ast.FunctionDef):
        node.name, node.decorator_list, node.returns = _NAME, [], None
    module = ast.parse(f"def outer({', '.join(original.co_freevars)}): pass")
    outer: Any = module.body[0]
    outer.body = [ast.copy_location(ast.Expr(node), node) if type(node) is ast.Lambda else node]
    flags = original.co_flags & __future__.annotations.compiler_flag
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The user has had them once.
        code = compile(module, original.co_filename, "exec", flags=flags, dont_inherit=True)
    for _ in range(2):
        [code] = (one for one in code.co_consts if type(one) is CodeType)
    if code.co_freevars != original.co_freevars:
        raise ValueError("the rewritten code has other cells")
    named = _finished(code, code.co_qualname, original.co_qualname, replay)
    return named.replace(co_name=original.co_name)


def _finished(code: CodeType, made_up: str, name: str, replay: Replay) -> CodeType:
    def constant(one: object) -> object:
        if type(one) is CodeType:
            return _finished(one, made_up, name, replay)
        return replay if type(one) is str and one == REPLAY else one

    qualified = code.co_qualname.replace(made_up, name, 1)
    return code.replace(co_consts=tuple(map(constant, code.co_consts)), co_qualname=qualified)
