"""DoFns on Beam's own runner, which drives the life cycle of compiled ones too."""

from collections.abc import Callable, Sequence
from functools import partial

from apache_beam import DoFn
from apache_beam.pvalue import SideInputData
from apache_beam.transforms.sideinputs import get_sideinput_index
from apache_beam.utils.windowed_value import WindowedBatch, WindowedValue

from onyx_beam_runner.compat.dofns import LoadedDoFn, take_finalizer
from onyx_beam_runner.engine.codegen.code import Code, Port
from onyx_beam_runner.engine.group_uses.set_states import needs_real_sets
from onyx_beam_runner.engine.group_uses.steps import reads_by_dofn
from onyx_beam_runner.engine.group_uses.values import OTHER, Value
from onyx_beam_runner.engine.keyed.firing import TimerFiring
from onyx_beam_runner.engine.keyed.timers import DueTimer
from onyx_beam_runner.engine.keyed.user_state import KeyState, OneKey
from onyx_beam_runner.engine.steps.base import LiveStep, StepPlace
from onyx_beam_runner.engine.steps.receivers import Receivers
from onyx_beam_runner.model.operators import CompiledDoFn, DoPhase, ParDo
from onyx_runtime.executor.engine import Task

_LARGEST_BATCH = 4096


class NoLifeCycle:
    """Stands in for Beam's runner where there is no life cycle. That one is slow to build."""

    bundle_finalizer_param = DoFn.BundleFinalizerParam()

    def start(self) -> None:
        pass

    finish = teardown = start


class DoStep(LiveStep):
    is_dofn = True

    def __init__(self, place: StepPlace) -> None:
        super().__init__(place)
        operator: ParDo = self.operator
        payload = operator.parsed()
        self.dofn = LoadedDoFn.from_payload(payload)
        tags = sorted(payload.side_inputs, key=get_sideinput_index)
        self.side_inputs = [
            place.open_side_input(
                tag, SideInputData.from_runner_api(payload.side_inputs[tag], None)
            )
            for tag in tags
            if operator.phase in (DoPhase.PROCESS, DoPhase.PROCESS_RESTRICTION)
        ]
        for number, side_input in enumerate(self.side_inputs):
            side_input.count_reads = partial(self._view_reads, number)
            side_input.view_kind = payload.side_inputs[tags[number]].view_fn.payload
        self.ports |= {tag: Port(self.cursor, self) for tag in operator.outputs if tag}
        if len(operator.outputs) == 1:  # Beam takes a sole output for the main one.
            self.ports |= dict.fromkeys(operator.outputs, self.out)
        self._windowing = place.components.windowing(operator.input)
        self.windowfn = self._windowing.windowfn
        if operator.is_stateful or not isinstance(operator, CompiledDoFn):  # Timers emit singly.
            self.fan_out(always_generates=True)
        self.user_state = KeyState(self._needs_real_sets) if operator.is_stateful else None

    def setup(self) -> None:
        receivers = Receivers(self, self.dofn)
        self.runner = self.dofn.runner(
            self.name, self.side_inputs, self._windowing, receivers, self.user_state
        )
        self.runner.setup()
        if self.user_state:
            self._firing = TimerFiring(
                self.name,
                self.user_state,
                self.runner.process_user_timer,
                set(self.ports.values()),
                self._windowing.allowed_lateness.micros,
                self.operator.polls,
            )

    def start(self, task: Task) -> None:
        for side_input in self.side_inputs:
            side_input.start(task)
        if self.user_state:
            self.user_state.memory.start(task.pool, task.scratch)
        self.runner.start()

    def write(self, code: Code, value: str, context: str) -> None:
        code.enter(self)
        code.line(f"{code.bind(self.runner.process)}({context}.with_value({value}))")

    def enter_key(self, key: OneKey) -> None:
        """In a stream, where a key comes back: gives the DoFn its state and timers."""
        assert self.user_state is not None
        self.user_state.current = key

    def fire(self, due: DueTimer) -> None:
        assert self.user_state is not None
        self.cursor.step = self
        self._firing.fire(self.user_state.current, due)

    def end_key(self) -> None:
        """Fires the key's timers: with all of its input seen, its watermark is at infinity."""
        self.cursor.step = self
        self._firing.end_key()

    def expire_key(self) -> None:
        self.cursor.step = self
        self._firing.expire_key()

    def finish(self, task: Task) -> None:
        if self.user_state:
            self._firing.finish()
        self.out.has_generated = True  # What `finish_bundle` emits can move to other tasks.
        self.runner.finish()
        self.out.has_generated = False

    def group_reads(self, element: Value) -> int:
        return self._reads(element, [OTHER] * len(self.side_inputs))

    def _needs_real_sets(self) -> bool:
        return needs_real_sets(self.dofn.fn, self.ports)

    def _view_reads(self, number: int, view: Value) -> int:
        views = [view if found == number else OTHER for found in range(len(self.side_inputs))]
        return self._reads(OTHER, views)

    def _reads(self, element: Value, views: list[Value]) -> int:
        if self.operator.phase is not DoPhase.PROCESS or self.dofn.takes_batches:
            return super().group_reads(element)
        return reads_by_dofn(self.dofn, element, views, self.ports)

    def finalizers(self) -> Sequence[Callable[[], None]]:
        return list(filter(None, [take_finalizer(self.runner)]))

    def teardown(self) -> None:
        self.runner.teardown()
        if self.user_state:
            self.user_state.teardown()


class BatchingDoStep(DoStep):
    """Runs a DoFn with `process_batch`. It gathers single elements if it cannot take them."""

    def start(self, task: Task) -> None:
        self._gathered: list[WindowedValue] = []
        super().start(task)

    def write(self, code: Code, value: str, context: str) -> None:
        if self.dofn.takes_elements:
            super().write(code, value, context)
        else:
            code.line(f"{code.bind(self._gather)}({context}.with_value({value}))")

    def process_batch(self, batch: WindowedBatch) -> None:
        self.cursor.step = self
        self.runner.process_batch(batch)

    def finish(self, task: Task) -> None:
        self._flush()
        super().finish(task)

    def _gather(self, element: WindowedValue) -> None:
        self._gathered.append(element)
        if len(self._gathered) >= _LARGEST_BATCH:
            self._flush()

    def _flush(self) -> None:
        elements, self._gathered = self._gathered, []
        if elements:
            self.cursor.step = self
            produce = self.dofn.fn.input_batch_converter.produce_batch
            for batch in WindowedBatch.from_windowed_values(elements, produce_fn=produce):
                self.process_batch(batch)
