"""Which names a function or comprehension binds, and which it takes from outside."""

import ast
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
ScopeNode = ast.FunctionDef | ast.Lambda | Comprehension

_UNSUPPORTED = (ast.ClassDef, ast.AsyncFunctionDef, ast.Await, ast.AsyncFor, ast.AsyncWith)


@dataclass(frozen=True)
class Scope:
    bound: frozenset[str]
    rebound: frozenset[str]  # Bound twice or in a loop, so a closure may see a later value.
    shared: frozenset[str]  # Another scope may assign to them, or read them unseen.
    mentioned: tuple[str, ...]
    deferred: frozenset[str]  # Mentioned by a lambda or generator inside, which may run later.
    is_generator: bool
    is_supported: bool


def parameters(arguments: ast.arguments) -> list[ast.arg]:
    starred = [arg for arg in (arguments.vararg, arguments.kwarg) if arg]
    return [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs, *starred]


def names_bound_in(nodes: Iterable[ast.AST]) -> list[str]:
    return [name for node in nodes for name in _names_bound_by(node)]


@lru_cache(maxsize=4096)
def _names_bound_by(node: ast.AST) -> tuple[str, ...]:
    return tuple(name for inner, _ in own_nodes([node], False) for name in _binds(inner))


@lru_cache(maxsize=1024)
def scope_of(node: ScopeNode) -> Scope:
    bindings: Counter[str] = Counter()
    is_generator = False
    if isinstance(node, Comprehension):
        bindings.update(2 * names_bound_in(clause.target for clause in node.generators))
    else:
        bindings.update(arg.arg for arg in parameters(node.args))
        body = node.body if isinstance(node.body, list) else [node.body]
        for inner, in_loop in own_nodes(body, False):
            bindings.update(_binds(inner) * (2 if in_loop else 1))
            is_generator |= isinstance(inner, ast.Yield | ast.YieldFrom)

    inside = list(ast.walk(node))
    shared = {name for inner in inside for name in _shared_by(inner)}
    if sys.version_info >= (3, 14):  # An inner function's annotations may be evaluated at any time.
        shared.update(name for inner in inside[1:] for name in _in_annotations(inner))
    lazy = (inner for inner in inside[1:] if isinstance(inner, ast.Lambda | ast.GeneratorExp))
    return Scope(
        bound=frozenset(bindings),
        rebound=frozenset(name for name, count in bindings.items() if count > 1),
        shared=frozenset(shared),
        mentioned=_mentioned(node),
        deferred=frozenset(name for inner in lazy for name in _mentioned(inner)),
        is_generator=is_generator,
        is_supported=all(map(_is_supported, inside)),
    )


def _mentioned(node: ScopeNode) -> tuple[str, ...]:
    """The names in the scope, but for a comprehension's first iterable, which runs outside it."""
    outside = set(ast.walk(node.generators[0].iter)) if isinstance(node, Comprehension) else ()
    names = (inner for inner in ast.walk(node) if isinstance(inner, ast.Name))
    return tuple(dict.fromkeys(name.id for name in names if name not in outside))


def _shared_by(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Global | ast.Nonlocal):
        return node.names
    if isinstance(node, Comprehension):
        return [inner.target.id for inner in ast.walk(node) if isinstance(inner, ast.NamedExpr)]
    return []


def _in_annotations(node: ast.AST) -> list[str]:
    if not isinstance(node, ast.FunctionDef):
        return []
    annotations = filter(None, [node.returns, *(arg.annotation for arg in parameters(node.args))])
    return [name.id for one in annotations for name in ast.walk(one) if isinstance(name, ast.Name)]


def _is_supported(node: ast.AST) -> bool:
    if isinstance(node, _UNSUPPORTED) or type(node).__name__ in ("TypeAlias", "TryStar"):
        return False
    if getattr(node, "is_async", False) or getattr(node, "type_params", None):
        return False
    # `__private` names are unsupported, since the compiler renames them inside a class.
    name = getattr(node, "attr", None) or getattr(node, "id", None) or getattr(node, "arg", None)
    return not (isinstance(name, str) and name.startswith("__") and not name.endswith("__"))


def own_nodes(nodes: Iterable[ast.AST], in_loop: bool) -> Iterator[tuple[ast.AST, bool]]:
    """The nodes that run in this scope, each with whether it may run repeatedly."""
    for node in nodes:
        yield node, in_loop
        children: Iterable[ast.AST] = ast.iter_child_nodes(node)
        if isinstance(node, ast.FunctionDef):
            children = [node.args, *node.decorator_list, *filter(None, [node.returns])]
        elif isinstance(node, ast.Lambda):
            children = [node.args]
        elif isinstance(node, ast.comprehension):
            children = [node.iter, *node.ifs]
        yield from own_nodes(children, in_loop or isinstance(node, ast.For | ast.While))


def _binds(node: ast.AST) -> list[str]:
    match node:
        case ast.Name(name, ast.Store() | ast.Del()) | ast.FunctionDef(name=name):
            return [name]
        case ast.alias(name, alias):
            return [alias or name.split(".")[0]]
        case ast.ExceptHandler(name=str(name)) | ast.MatchMapping(rest=str(name)):
            return [name]
        case ast.MatchAs(name=str(name)) | ast.MatchStar(name=str(name)):
            return [name]
    return []
