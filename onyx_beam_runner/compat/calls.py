"""The arguments with which Beam would call a DoFn's `process`."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeAlias

import apache_beam as beam
from apache_beam.internal import util
from apache_beam.runners import common
from apache_beam.transforms.core import CallableWrapperDoFn
from apache_beam.transforms.userstate import StateSpec, TimerSpec

from cybertron_transforms.compat.probes import probe
from onyx_beam_runner.compat.dofns import LoadedDoFn


class Parameter(Enum):
    ELEMENT = auto()
    KEY = auto()
    TIMESTAMP = auto()
    WINDOW = auto()
    PANE = auto()
    GIVEN = auto()  # A constant or a side input.
    OTHER = auto()  # One that only Beam's runner can supply.


_PARAMETERS = (
    (beam.DoFn.ElementParam, Parameter.ELEMENT),
    (beam.DoFn.KeyParam, Parameter.KEY),
    (beam.DoFn.TimestampParam, Parameter.TIMESTAMP),
    (beam.DoFn.WindowParam, Parameter.WINDOW),
    (beam.DoFn.PaneInfoParam, Parameter.PANE),
)

Positional: TypeAlias = Parameter | StateSpec | TimerSpec


@dataclass(frozen=True)
class CallLayout:
    """What goes in each position of the call, and the values of those that are given."""

    positional: Sequence[Positional]
    args: Sequence[Any]
    kwargs: dict[str, Any]

    @classmethod
    def of(cls, dofn: LoadedDoFn) -> "CallLayout":
        method = common.MethodWrapper(dofn.fn, "process")
        places, args, kwargs = common._get_arg_placeholders(method, [*dofn.args], {**dofn.kwargs})
        filled = {index: meaning_of(parameter) for index, parameter in places}
        return cls([filled.get(index, Parameter.GIVEN) for index in range(len(args))], args, kwargs)

    @property
    def takes_only_element(self) -> bool:
        return self.positional == [Parameter.ELEMENT] and not self.kwargs

    def arguments(self, side_inputs: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        """The given arguments, with the side inputs in their places."""
        args, kwargs = util.insert_values_in_args(self.args, self.kwargs, side_inputs)
        return args, kwargs


def meaning_of(default: Any) -> Positional:
    if isinstance(default, beam.DoFn.StateParam):
        return default.state_spec
    if isinstance(default, beam.DoFn.TimerParam):
        return default.timer_spec
    return next((ours for theirs, ours in _PARAMETERS if theirs == default), Parameter.OTHER)


@probe("how it arranges a DoFn's arguments")
def call_layouts() -> bool:
    dofn = CallableWrapperDoFn(lambda element, side, window=beam.DoFn.WindowParam: None)
    layout = CallLayout.of(LoadedDoFn(dofn, [util.ArgumentPlaceholder()]))
    expected = [Parameter.ELEMENT, Parameter.GIVEN, Parameter.WINDOW]
    return layout.positional == expected and layout.arguments(["view"])[0][1] == "view"
