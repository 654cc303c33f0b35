"""Finding the values that the steps' own code makes if they are missing, such as a lazy client.

If the script has already had such a value made, and it cannot be sent, a worker goes without it
and so makes its own.
"""

import dis
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from types import CodeType, FunctionType

from onyx_beam_runner.shipping.state import plain_data
from onyx_beam_runner.shipping.state.code_names import Assignment, stores_in
from onyx_beam_runner.shipping.state.nodes import OnDemand
from onyx_beam_runner.shipping.state.ownership import Ownership, is_module, module_of, namespace

_ADDERS = ("setdefault", "append", "appendleft", "add")
_NAMED_STORES = ("STORE_GLOBAL", "STORE_ATTR", "STORE_DEREF")
_NAMED_LOADS = ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_DEREF")


def find_on_demand(
    code: Collection[CodeType], classes: Iterable[type], unsendable: Mapping[str, Collection[int]]
) -> OnDemand:
    """`code` is what the steps call. `unsendable` has the nodes that cannot be sent, by name."""
    if not unsendable:
        return OnDemand({}, frozenset())
    made: dict[str, set[str]] = {
        name: set()
        for scope in map(namespace, classes)
        for name in scope.keys() & unsendable.keys()
        if type(scope[name]) is cached_property
    }
    tables: set[str] = set()
    for part in code:
        if not unsendable.keys().isdisjoint(part.co_names + part.co_freevars):
            writes = _Writes(part)
            tables |= writes.tables
            for name in writes.made if part.co_name != "__init__" else ():
                made.setdefault(name, set()).update(writes.made | writes.flags)
    flags = set().union(*(_Writes(part).flags for part in code if made and _has_true(part)))
    return OnDemand(
        {n: frozenset(made[name] | flags) for name in made for n in unsendable.get(name, ())},
        frozenset(number for name in tables for number in unsendable.get(name, ())),
    )


def flags_of_libraries(
    functions: Iterable[FunctionType], ownership: Ownership
) -> set[tuple[str | None, str]]:
    """The globals, with their modules, that only record that a library has been set up.

    That is `_done` in `if not _done: library.init(); _done = True`. A worker must do it again.
    """
    found = set()
    for function in functions:
        code, scope = function.__code__, function.__globals__
        if _has_true(code) and len(stores := set(stores_in(code))) == 1:
            used = [scope[name] for name in scope.keys() & code.co_names]
            others = [value for value in used if not plain_data.is_scalar(value)]
            if (others or _imports(code)) and all(_is_librarys(v, ownership) for v in others):
                flags = (
                    name for name in _Writes(code).flags if Assignment(name, "global") in stores
                )
                found |= {(module_of(function), name) for name in flags}
    return found


def _has_true(code: CodeType) -> bool:
    return any(constant is True for constant in code.co_consts)


def _imports(code: CodeType) -> bool:
    return dis.opmap["IMPORT_NAME"] in code.co_code[::2]


def _is_librarys(value: object, ownership: Ownership) -> bool:
    if is_module(value):
        return not ownership.owns_name(namespace(value).get("__name__"))
    if type(value) is FunctionType:
        return not ownership.owns_function(value)
    return type(value).__module__ == "logging"


class _Writes:
    """What one function stores that it has made itself, and was not given as an argument."""

    def __init__(self, code: CodeType) -> None:
        self.made: set[str] = set()
        self.flags: set[str] = set()  # Read, and then set to True.
        self.tables: set[str] = set()  # Containers that it adds to.
        self._parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        self._steps = list(dis.get_instructions(code))
        read: set[str] = set()
        for index, step in enumerate(self._steps):
            if step.opname in _NAMED_STORES:
                source = self._source(index)
                if source.opname == "LOAD_CONST":
                    self.flags.update({step.argval} & read if source.argval is True else ())
                elif not self._is_parameter(source):
                    self.made.add(step.argval)
            elif step.opname == "STORE_SUBSCR" and not self._is_parameter(self._source(index)):
                self.tables.update(self._container(index))
            elif step.argval in _ADDERS and step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                if not self._is_parameter(self._steps[index + 1]) or step.argval == "setdefault":
                    self.tables.update(self._container(index))
            elif step.opname in (*_NAMED_LOADS, "LOAD_CONST") and type(step.argval) is str:
                read.add(step.argval)

    def _target(self, index: int) -> list[dis.Instruction]:
        """The instructions just before this one that lie within its text, as `a.b` in `a.b[c]`."""
        start, end = _span(self._steps[index])
        first = index
        while first > 1 and start <= (span := _span(self._steps[first - 1]))[0] and span[1] <= end:
            first -= 1
        return self._steps[first:index]

    def _source(self, index: int) -> dis.Instruction:
        """The last instruction of the value that is stored."""
        return self._steps[index - len(self._target(index)) - 1]

    def _container(self, index: int) -> list[str]:
        start = _span(self._steps[index])[0]
        loads = [step for step in self._target(index) if step.opname in _NAMED_LOADS]
        return [step.argval for step in loads if _span(step)[0] == start][-1:]

    def _is_parameter(self, step: dis.Instruction) -> bool:
        name = step.argval[0] if type(step.argval) is tuple and step.argval else step.argval
        return step.opname.startswith("LOAD_FAST") and name in self._parameters


def _span(step: dis.Instruction) -> tuple[tuple[int, int], tuple[int, int]]:
    line, last_line, column, last_column = (n or 0 for n in step.positions or (0, 0, 0, 0))
    return (line, column), (last_line, last_column)
