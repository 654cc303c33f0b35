"""Following a group from step to step, and choosing the form in which they get it."""

import inspect
import logging
from collections.abc import Callable, Container, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from apache_beam.pvalue import TaggedOutput
from apache_beam.transforms.window import TimestampedValue

from cybertron_transforms.compat.dofns import output_constraints
from cybertron_transforms.usercode.wrappers import (
    CallStyle,
    UserFunction,
    function_wrappers,
    user_function,
)
from onyx_beam_runner.compat.calls import CallLayout, Parameter, call_layouts
from onyx_beam_runner.compat.dofns import LoadedDoFn
from onyx_beam_runner.engine.codegen.code import Port
from onyx_beam_runner.engine.edges.sending import Sender
from onyx_beam_runner.engine.group_uses.bytecode import CallEffects, follow_call
from onyx_beam_runner.engine.group_uses.iteration import is_container, items_of
from onyx_beam_runner.engine.group_uses.values import (
    MANY,
    NO_VALUE,
    OTHER,
    Holder,
    InstanceOf,
    NeedsListError,
    Plain,
    Value,
    constant_of,
    forbid_groups,
    has_group,
    is_shared,
    known,
    unpacked,
    with_group,
)
from onyx_ir.dag import MAIN
from onyx_runtime.data.lazy_sequence import LazySequence
from onyx_runtime.data.record_cache import RecordCache
from onyx_runtime.data.spill import Scratch

_LOGGER = logging.getLogger(__name__)


def reads_after(port: Port, element: Value) -> int:
    """How often the steps that take this element from a port read the group in it."""
    if not has_group(element):
        return 0
    reads = 0
    for consumer in port.consumers:
        if count_reads := getattr(consumer, "group_reads", None):
            reads += count_reads(element)
        elif not (isinstance(consumer, Sender) and is_shared(element)):
            raise NeedsListError("it is sent on whole")
    return reads


def _reads_of_result(ports: Mapping[str, Port], result: Value, tag: str = MAIN) -> int:
    """Like `reads_after`, for a result of user code, which may carry a tag or a timestamp."""
    wrappers = {found for found in with_group(result) if isinstance(found, InstanceOf)}
    reads = 0
    for wrapper in wrappers:
        fields = dict(wrapper.fields)
        if wrapper.kind is TaggedOutput:
            own = constant_of(fields.get("tag", OTHER))
            tags = [own] if own in ports else ports
            reads += sum(_reads_of_result(ports, fields["value"], found) for found in tags)
        elif wrapper.kind is TimestampedValue:  # It may be put in several windows.
            reads += MANY * reads_after(ports[tag], fields["value"])
        elif issubclass(wrapper.kind, TaggedOutput | TimestampedValue):
            raise NeedsListError(f"it is passed to {wrapper.kind.__name__}")
        else:
            reads += reads_after(ports[tag], frozenset([wrapper]) | OTHER)
    return reads + reads_after(ports[tag], result - wrappers | (OTHER if wrappers else NO_VALUE))


def reads_by_dofn(
    dofn: LoadedDoFn, element: Value, views: Sequence[Value], ports: Mapping[str, Port]
) -> int:
    """How often a DoFn, and the steps after it, read the group in its element or in a view."""
    if not (call_layouts and function_wrappers) or output_constraints(dofn.fn):
        raise NeedsListError("Beam's own code handles it")
    layout, callee = CallLayout.of(dofn), user_function(dofn.fn) or UserFunction(dofn.fn.process)
    args, kwargs = layout.arguments([_View(view) for view in views])
    arguments = [
        element if meaning is Parameter.ELEMENT else _value_of(given, meaning)
        for meaning, given in zip(layout.positional, args, strict=True)
    ]
    if callee.unpacks:
        arguments[:1] = _spread(callee.function, arguments, kwargs)
    called = follow_call(callee.function, arguments, {k: _value_of(a) for k, a in kwargs.items()})
    if callee.style is CallStyle.FILTER:
        return called.reads + reads_after(ports[MAIN], element)
    if callee.style is CallStyle.MAP:
        forbid_groups([called.yielded], "it is yielded by a Map")
        return called.reads + _reads_of_result(ports, called.returned)
    return called.reads + reads_of_outputs(called, ports)


def reads_of_outputs(called: CallEffects, ports: Mapping[str, Port]) -> int:
    """How often the groups that a DoFn's method returns or yields are read."""
    reads, outputs = 0, [(called.yielded, called.outputs)]
    for results in with_group(called.returned):
        if results is Plain.GROUP:
            reads += 1
        elif isinstance(results, Holder) and results.keys is None:
            outputs += [(item, 1) for item in results.items]
        elif is_container(frozenset([results])) and not isinstance(results, Holder):
            outputs.append((items_of(frozenset([results])), MANY))
        else:
            raise NeedsListError("it is returned in a dict or an object")
    return reads + sum(times * _reads_of_result(ports, output) for output, times in outputs)


class _View(NamedTuple):
    value: Value


def _value_of(argument: Any, meaning: object = Parameter.GIVEN) -> Value:
    if type(argument) is _View:
        return argument.value
    return known(argument) if meaning is Parameter.GIVEN else OTHER


def _spread(function: Any, arguments: list[Value], named: Container[str]) -> list[Value]:
    """The items of the element that a MapTuple unpacks."""
    if has_group(arguments[0]):
        return unpacked(arguments[0])
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name not in named]
    if not any(map(has_group, arguments)):  # The view goes by keyword.
        return [OTHER] * len(parameters)
    if any(p.kind is not p.POSITIONAL_OR_KEYWORD or p.default is not p.empty for p in parameters):
        raise NeedsListError("its place among the arguments is not known")
    return [OTHER] * (len(parameters) - len(arguments) + 1)


class GroupForm:
    """Gives large groups the cheapest form that their readers cannot tell from a list."""

    def __init__(
        self,
        count_reads: Callable[[], int],
        scratch: Scratch,
        shared_cache: RecordCache | None = None,
    ) -> None:
        """`shared_cache` is for side inputs, whose groups serve many elements."""
        self._count_reads, self._scratch = count_reads, scratch
        self._shared_cache = shared_cache

    def of(self, values: Sequence[Any]) -> Sequence[Any]:
        if type(values) is not LazySequence:
            return values
        if self._reads is None:
            return list(values)
        if self._shared_cache or self._reads > 1:  # A change shows only in a later read.
            values.remember_in(self._shared_cache or RecordCache(self._scratch))
        return values

    @cached_property
    def _reads(self) -> int | None:
        return reads_if_lazy(self._count_reads, "group")


def reads_if_lazy(count_reads: Callable[[], int], what: str) -> int | None:
    """None if the code must be given a real collection."""
    try:
        return count_reads()
    except Exception as reason:  # Whatever went wrong, a real one is right.
        _LOGGER.info("A large %s is loaded whole: %s.", what, reason)
        return None
