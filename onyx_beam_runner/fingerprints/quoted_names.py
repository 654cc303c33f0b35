"""The globals that code names only inside strings, for a library to look up."""

import re
import typing
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType
from typing import Any

from cybertron_transforms.usercode.bytecode import nested_code, strings_in
from onyx_beam_runner.shipping.state.code_names import names_in
from onyx_beam_runner.shipping.state.ownership import is_module, namespace

_DOTTED_NAME = re.compile(r"[^\W\d]\w*(?:\.\w+)*")
_NO_NAMES = re.compile(r"Literal\[[^]]*]|'[\w.]+ [^']*'")  # Literals, and descriptions.
_QUERYING = {"eval", "evaluate", "execute", "query", "sql"}
_TABLE_LIBRARIES = ("duckdb", "_duckdb", "numpy", "pandas", "polars", "pyarrow")


def in_annotations(annotations: Iterable[object], scope: Mapping[str, Any]) -> dict[str, Any]:
    """The values that they name, by dotted name."""
    found = {}
    for text in _texts_of(annotations):
        for dotted in _DOTTED_NAME.findall(_NO_NAMES.sub("", text)):
            name, *attributes = dotted.split(".")
            if name in scope:
                value = scope[name]
                while attributes and is_module(value) and attributes[0] in namespace(value):
                    name += f".{attributes[0]}"
                    value = namespace(value)[attributes.pop(0)]
                found[name] = value
    return dict(sorted(found.items(), key=lambda pair: pair[0]))


def in_queries(code: CodeType, scope: Mapping[str, Any]) -> set[str]:
    """Such as `LIMIT` in pandas' "a > @LIMIT", and the table `rates` in DuckDB's "from rates"."""
    names = names_in(code).names
    if names.isdisjoint(_QUERYING):
        return set()
    texts = [text for part in nested_code(code) for text in strings_in(part.co_consts)]
    texts += [scope[name] for name in names if type(scope.get(name)) is str]
    words = re.findall(r"(@?)(\w+)", " ".join(texts))
    named = {word for at, word in words if word in scope and (at or _is_table(scope[word]))}
    return named.difference(code.co_varnames, code.co_cellvars, code.co_freevars)


def _is_table(value: object) -> bool:
    return str(type(value).__module__).partition(".")[0] in _TABLE_LIBRARIES


def _texts_of(annotations: Iterable[object]) -> Iterator[str]:
    for annotation in annotations:
        if type(annotation) is str:
            yield annotation
        elif type(annotation) is typing.ForwardRef:
            yield annotation.__forward_arg__
        elif (origin := typing.get_origin(annotation)) is not typing.Literal:
            parts = typing.get_args(annotation)
            yield from _texts_of(parts[:1] if origin is typing.Annotated else parts)
