"""The names that a piece of compiled code mentions, and those that it assigns."""

import dis
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

_STORES = {
    dis.opmap[name] for name in ("STORE_ATTR", "DELETE_ATTR", "STORE_GLOBAL", "STORE_SUBSCR")
}
_SETTERS = {"setattr", "patch", "__setattr__"}
_LONGEST_NAME = 200


class CodeNames(NamedTuple):
    """What a function or a file says, with the functions and classes inside it."""

    names: frozenset[str]  # Globals, attributes and imports.
    imports: frozenset[str]  # Inside functions. Relative ones lack their dots.
    strings: frozenset[str]  # Constants that could be dotted names.
    assigned: frozenset[str]  # Attributes of anything but `self`, also through `setattr`.
    rebound: frozenset[str]  # Globals and attributes of `self` that it assigns.
    keys: frozenset[str]  # Constant keys that it assigns, as in `table['key'] = ...`.
    made_on_demand: frozenset[str]  # Read and then assigned, as in `if x is None: x = ...`.


@lru_cache(4096)
def names_in(code: CodeType) -> CodeNames:
    strings = {text for text in _strings(code.co_consts) if " " not in text}
    assigned, rebound, keys, on_demand = _assignments(code)
    if not _SETTERS.isdisjoint(code.co_names):
        assigned |= {text.rpartition(".")[2] for text in strings}
    own = (set(code.co_names), _imports(code), strings, assigned, rebound, keys, on_demand)
    inner = [names_in(constant) for constant in code.co_consts if type(constant) is CodeType]
    return CodeNames(*(frozenset().union(*sets) for sets in zip(own, *inner, strict=True)))


def _imports(code: CodeType) -> set[str]:
    if dis.opmap["IMPORT_NAME"] not in code.co_code[::2] or code.co_name == "<module>":
        return set()
    return {found.argval for found in dis.get_instructions(code) if found.opname == "IMPORT_NAME"}


def _strings(constants: tuple[object, ...] | frozenset[object]) -> Iterator[str]:
    for constant in constants:
        if type(constant) is str and len(constant) < _LONGEST_NAME:
            yield constant
        elif isinstance(constant, tuple | frozenset):
            yield from _strings(constant)


def _assignments(code: CodeType) -> tuple[set[str], ...]:
    assigned: set[str] = set()
    rebound: set[str] = set()
    keys: set[str] = set()
    on_demand: set[str] = set()
    if _STORES.isdisjoint(code.co_code[::2]) or code.co_name == "__init__":
        return assigned, rebound, keys, on_demand
    read: set[str] = set()
    previous: object = None
    for instruction in dis.get_instructions(code):
        name = instruction.argval
        if instruction.opname == "STORE_SUBSCR":
            keys.update([previous] if type(previous) is str else ())
        elif instruction.opcode in _STORES:
            if name in read:
                on_demand.add(name)
            if instruction.opname == "STORE_GLOBAL" or previous == "self":
                rebound.add(name)
            else:
                assigned.add(name)
        elif instruction.opname in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_CONST") and type(name) is str:
            read.add(name)
        previous = name[-1] if type(name) is tuple and name else name
    return assigned, rebound, keys, on_demand
