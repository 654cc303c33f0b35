"""Loading a DoFn, and telling which of Beam's wrappers it is."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from types import CodeType
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.internal import pickler
from apache_beam.internal.util import insert_values_in_args
from apache_beam.portability.api import beam_runner_api_pb2 as proto
from apache_beam.runners import common
from apache_beam.runners.worker import opcounters
from apache_beam.transforms import core, sideinputs
from apache_beam.utils.counters import CounterFactory


class Shape(Enum):
    """What a function's result means."""

    MAP = auto()
    FLAT_MAP = auto()
    FILTER = auto()


class PlainCall(NamedTuple):
    """A step that needs nothing of an element but its value."""

    function: Callable[..., Any]
    shape: Shape
    unpacks: bool  # The element is the function's first arguments.
    rejects_strings: bool  # Beam refuses a str, bytes or dict as this DoFn's first result.


@dataclass
class LoadedDoFn:
    fn: beam.DoFn
    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    @classmethod
    def from_payload(cls, payload: proto.ParDoPayload) -> "LoadedDoFn":
        data = core.DoFnInfo.from_runner_api(payload.do_fn, None).serialized_dofn_data()
        fn, args, kwargs, _, _ = pickler.loads(data)
        return cls(fn, args, kwargs)

    @property
    def wrapped(self) -> Any:
        """The function of a FlatMap, or Beam's lambda around that of a Map or Filter."""
        return self.fn._fn if type(self.fn) is core.CallableWrapperDoFn else None

    @property
    def takes_batches(self) -> bool:
        return bool(self.fn._process_batch_defined)

    @property
    def takes_elements(self) -> bool:
        return bool(self.fn._process_defined) or not self.takes_batches

    def plain_call(self) -> PlainCall | None:
        method = common.DoFnSignature(self.fn).process_method
        if (
            any(map(_is_special_parameter, method.defaults))
            or self.takes_batches
            or getattr(method.method_value, "_beam_yields_batches", False)
            or getattr(self.fn, "_runtime_output_constraints", None)
        ):
            return None
        if self.wrapped is None:
            is_generator = inspect.isgeneratorfunction(method.method_value)
            return PlainCall(method.method_value, Shape.FLAT_MAP, False, not is_generator)
        if wrapper := _wrappers().get(getattr(self.wrapped, "__code__", None)):
            cell = self.wrapped.__closure__[self.wrapped.__code__.co_freevars.index("fn")]
            return PlainCall(cell.cell_contents, *wrapper, False)
        return PlainCall(method.method_value, Shape.FLAT_MAP, False, False)

    def arguments(self, side_inputs: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        args, kwargs = insert_values_in_args(self.args, self.kwargs, side_inputs)
        return args, kwargs

    def runner(
        self,
        name: str,
        side_inputs: Sequence[Any],
        windowing: core.Windowing,
        receivers: Mapping[str | None, common.Receiver],
        user_state: object,
    ) -> common.DoFnRunner:
        return common.DoFnRunner(
            self.fn,
            self.args,
            self.kwargs,
            side_inputs,
            windowing,
            tagged_receivers=receivers,
            step_name=name,
            state=common.DoFnState(CounterFactory()),
            user_state_context=user_state,
        )

    def output_check(self, name: str) -> Callable[[Any], None] | None:
        """For `--performance_runtime_type_check`."""
        if hints := getattr(self.fn, "_runtime_output_constraints", None):
            counters = opcounters.OperationCounters(
                CounterFactory(), name, None, 0, producer_type_hints=hints
            )
            return counters.type_check  # type: ignore[no-any-return]
        return None

    def restriction_providers(self) -> tuple[Any, Any]:
        signature = common.DoFnSignature(self.fn)
        return signature.get_restriction_provider(), signature.get_watermark_estimator_provider()


def take_finalizer(runner: common.DoFnRunner) -> Callable[[], None] | None:
    """Moves out the callbacks of the bundle that has just ended."""
    registered = runner.bundle_finalizer_param
    if not registered.has_callbacks():
        return None
    taken = beam.DoFn.BundleFinalizerParam()
    taken._callbacks = list(registered._callbacks)
    registered.reset()
    return taken.finalize_bundle  # type: ignore[no-any-return]


def is_global_mapping(window_mapping_fn: object) -> bool:
    return window_mapping_fn is sideinputs._global_window_mapping_fn


def combine_callable(fn: beam.CombineFn) -> object:
    """The function that a CombineFn merely wraps, if it does."""
    wrappers = (core.CallableWrapperCombineFn, core.NoSideInputsCallableWrapperCombineFn)
    return fn._fn if type(fn) in wrappers else None


def is_blamed(error: BaseException) -> bool:
    return bool(getattr(error, "_tagged_with_step", False))


def mark_blamed(error: BaseException) -> None:
    """So that Beam, further up the stage, does not add its own step's name."""
    vars(error)["_tagged_with_step"] = True


def _is_special_parameter(default: object) -> bool:
    return isinstance(default, core._DoFnParam) or default is beam.DoFn.BundleFinalizerParam


@cache
def _wrappers() -> dict[CodeType | None, tuple[Shape, bool]]:
    """Beam's lambdas by their code, which stays equal through pickling."""
    makers = {
        beam.Map: (Shape.MAP, False),
        beam.MapTuple: (Shape.MAP, True),
        beam.FlatMapTuple: (Shape.FLAT_MAP, True),
        beam.Filter: (Shape.FILTER, False),
    }
    return {
        make(function).fn._fn.__code__: form
        for make, form in makers.items()
        for function in (lambda element: element, lambda element, extra=None: element)
    }
