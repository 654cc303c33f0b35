"""Following what a DoFn reads from its set state. A large set may do what a lazy group may."""

import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

from apache_beam import DoFn
from apache_beam.transforms.core import get_function_arguments
from apache_beam.transforms.userstate import SetStateSpec

from cybertron_transforms.compat.dofns import output_constraints
from onyx_beam_runner.engine.codegen.code import Port
from onyx_beam_runner.engine.group_uses.bytecode import follow_call
from onyx_beam_runner.engine.group_uses.steps import reads_if_lazy, reads_of_outputs
from onyx_beam_runner.engine.group_uses.values import GROUP, InstanceOf, NeedsListError


class _SetState:
    """Followed in place of the real state."""

    values: Any

    def read(self) -> Any:
        return self.values

    def add(self, value: Any) -> None:
        pass

    def clear(self) -> None:
        pass


_STATE = frozenset([InstanceOf(_SetState, (("values", GROUP),))])


def needs_real_sets(dofn: DoFn, ports: Mapping[str, Port]) -> bool:
    """Whether `process`, a timer's callback or a later step could tell a snapshot from a set."""
    return reads_if_lazy(partial(_count_reads, dofn, ports), "set state") is None


def _count_reads(dofn: DoFn, ports: Mapping[str, Port]) -> int:
    if output_constraints(dofn):
        raise NeedsListError("Beam's own code handles it")
    reads = 0
    for name, method in inspect.getmembers(dofn, inspect.ismethod):
        parameters, defaults = get_function_arguments(dofn, name)
        pairs = zip(reversed(parameters), reversed(defaults), strict=False)
        if states := {parameter: _STATE for parameter, default in pairs if _is_set(default)}:
            reads += reads_of_outputs(follow_call(method, [], states), ports)
    return reads


def _is_set(default: Any) -> bool:
    return isinstance(default, DoFn.StateParam) and isinstance(default.state_spec, SetStateSpec)
