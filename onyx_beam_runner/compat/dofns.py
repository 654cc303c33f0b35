"""Loading a DoFn, and running it on Beam's own DoFn runner."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from apache_beam.internal import pickler
from apache_beam.portability.api import beam_runner_api_pb2 as proto
from apache_beam.runners import common
from apache_beam.runners.worker import opcounters
from apache_beam.transforms import core, sideinputs
from apache_beam.utils.counters import CounterFactory


@dataclass
class LoadedDoFn:
    fn: beam.DoFn
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    is_stateful: bool = False

    @classmethod
    def from_payload(cls, payload: proto.ParDoPayload) -> "LoadedDoFn":
        data = core.DoFnInfo.from_runner_api(payload.do_fn, None).serialized_dofn_data()
        fn, args, kwargs, _, _ = pickler.loads(data)
        return cls(fn, args, kwargs, bool(payload.state_specs or payload.timer_family_specs))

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


class NoLifeCycle:
    """Stands in for the runner of a compiled function, which takes milliseconds to build."""

    bundle_finalizer_param = beam.DoFn.BundleFinalizerParam()

    def start(self) -> None:
        pass

    finish = teardown = start


def payload_of(fn: beam.DoFn) -> bytes:
    """For a step of our own, with no arguments, side inputs or state."""
    info = core.DoFnInfo.create(fn, (), {})
    return bytes(proto.ParDoPayload(do_fn=info.to_runner_api(None)).SerializeToString())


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
