"""What a function's bytecode names and assigns to, with the functions that it defines."""

import inspect
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from dis import opmap
from functools import lru_cache
from types import CodeType

_IN_PLACE_OR = 20  # The argument of BINARY_OP for `|=`.
_ATTRIBUTE_FLAG_BITS = int(sys.version_info >= (3, 12))  # In the argument of LOAD_ATTR.
_GLOBAL_STORES = (opmap["STORE_GLOBAL"], opmap["DELETE_GLOBAL"])
_CELL_STORES = (opmap["STORE_DEREF"], opmap["DELETE_DEREF"])
_ATTRIBUTE_STORES = (opmap["STORE_ATTR"], opmap["DELETE_ATTR"])
_ATTRIBUTE_USES = (*_ATTRIBUTE_STORES, opmap["LOAD_ATTR"], opmap.get("LOAD_METHOD"))
_ITEM_STORES = (opmap["STORE_SUBSCR"], opmap["DELETE_SUBSCR"])
_DICT_CHANGERS = frozenset({"update", "setdefault", "pop", "clear", "__setitem__", "setitem"})


@dataclass
class CodeFacts:
    """What some code may do, whichever branches it takes."""

    names: set[str] = field(default_factory=set)  # Of globals, attributes and imports.
    loaded: set[str] = field(default_factory=set)  # The globals and built-ins that it reads.
    passed: set[str] = field(default_factory=set)  # Globals, and `self`, that it may hand on.
    strings: set[str] = field(default_factory=set)  # Its literals, and its calls' keywords.
    variables: set[str] = field(default_factory=set)  # Globals and cells that it assigns to.
    own_attributes: set[str] = field(default_factory=set)  # Assigned on `self`.
    attributes: set[str] = field(default_factory=set)  # Assigned on anything else.
    imports: set[str] = field(default_factory=set)
    changes_dicts: bool = False


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


@lru_cache(maxsize=4096)
def facts_of(outer: CodeType) -> CodeFacts:
    facts = CodeFacts()
    for code in nested_code(outer):
        facts.names.update(code.co_names)
        facts.strings.update(strings_in(code.co_consts))
        cells = (name for name in code.co_cellvars if name not in code.co_varnames)
        slots = (*code.co_varnames, *cells, *code.co_freevars)
        on_self, on_top = False, ""
        for operation, argument in _instructions(code):
            if (operation, argument) == (opmap["COPY"], 1):  # As in `self.count += 1`.
                continue
            if on_top and operation not in _ATTRIBUTE_USES:
                facts.passed.add(on_top)
            on_top = ""
            if operation == opmap["LOAD_GLOBAL"]:
                facts.loaded.add(name := code.co_names[argument >> 1])
                on_top = "" if argument & 1 else name  # The bit says that a call follows.
            elif operation == opmap["LOAD_NAME"]:
                facts.loaded.add(on_top := code.co_names[argument])
            elif operation in _GLOBAL_STORES:
                facts.variables.add(code.co_names[argument])
            elif operation in _CELL_STORES:
                # A call's own cells are new, but a generator lives on beside its closures.
                if slots[argument] in code.co_freevars or code.co_flags & inspect.CO_GENERATOR:
                    facts.variables.add(slots[argument])
            elif operation in _ATTRIBUTE_STORES:
                stored = facts.own_attributes if on_self else facts.attributes
                stored.add(code.co_names[argument])
            elif operation == opmap["IMPORT_NAME"]:
                facts.imports.add(code.co_names[argument])
            elif operation in _ITEM_STORES or (
                operation == opmap["BINARY_OP"] and argument == _IN_PLACE_OR
            ):
                facts.changes_dicts = True
            elif operation in _LOADS:
                if slots[argument & _LOADS[operation]] == "self":
                    on_top = "self"
                if _LOADS[operation] > 0 and slots[argument >> 4] == "self":
                    facts.passed.add("self")
            on_self = on_top == "self"
    facts.changes_dicts |= not _DICT_CHANGERS.isdisjoint(facts.names)
    return facts


def compared_by_identity(code: CodeType) -> Iterator[tuple[str, ...]]:
    """What stands to the right of each `is`, unless that is None or a bool: the names of a global
    and its attributes, or no names for any other expression."""
    if opmap["IS_OP"] not in code.co_code[::2]:
        return
    path: tuple[str, ...] = ()
    is_singleton = False
    for operation, argument in _instructions(code):
        if operation == opmap["IS_OP"] and not is_singleton:
            yield path
        is_constant = operation == opmap["LOAD_CONST"]
        is_singleton = is_constant and type(code.co_consts[argument]) in (bool, type(None))
        if operation == opmap["LOAD_GLOBAL"]:
            path = (code.co_names[argument >> 1],)
        elif path and operation == opmap["LOAD_ATTR"]:
            path += (code.co_names[argument >> _ATTRIBUTE_FLAG_BITS],)
        else:
            path = ()


# The instructions that load a local, with the bits of the argument that say which comes last.
_LOADS = {
    operation: 15 if name.count("LOAD") == 2 else -1
    for name, operation in opmap.items()
    if name.startswith(("LOAD_FAST", "LOAD_DEREF"))
}


def _instructions(code: CodeType) -> Iterator[tuple[int, int]]:
    """Each operation and its argument. `dis` would take twenty times as long."""
    data, extended = code.co_code, 0
    for operation, argument in zip(data[::2], data[1::2], strict=True):
        if operation == opmap["EXTENDED_ARG"]:
            extended = (extended | argument) << 8
        elif operation:  # Zero is the space for an inline cache.
            yield operation, extended | argument
            extended = 0


def strings_in(constants: tuple[object, ...] | frozenset[object]) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, tuple | frozenset):
            yield from strings_in(constant)
