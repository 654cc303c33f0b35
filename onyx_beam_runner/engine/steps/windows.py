from apache_beam.portability.api import beam_runner_api_pb2 as proto
from apache_beam.transforms.core import Windowing
from apache_beam.transforms.window import WindowFn
from apache_beam.utils import windowed_value
from apache_beam.utils.windowed_value import WindowedValue

from onyx_beam_runner.engine.codegen.code import Code
from onyx_beam_runner.engine.group_uses.steps import reads_after
from onyx_beam_runner.engine.group_uses.values import MANY, Value
from onyx_beam_runner.engine.steps.base import LiveStep, StepPlace


class AssignWindowsStep(LiveStep):
    is_dofn = True

    def __init__(self, place: StepPlace) -> None:
        super().__init__(place)
        strategy = proto.WindowingStrategy.FromString(place.vertex.operator.payload)
        self.windowfn = Windowing.from_runner_api(strategy, place.components.context).windowfn

    def write(self, code: Code, value: str, context: str) -> None:
        window = code.variable("window")
        with code.block(f"for {window} in {context}.windows:"):
            code.enter(self)
            assigned = code.assign(
                "context", f"{code.bind(self._assign)}({value}, {context}, {window})"
            )
            self.write_one_output(code, value, assigned)

    def group_reads(self, element: Value) -> int:
        if type(self.windowfn).__module__ != WindowFn.__module__:  # The user's may look at it.
            return super().group_reads(element)
        return MANY * reads_after(self.out, element)  # Once in each window.

    def _assign(self, value: object, context: WindowedValue, window: object) -> WindowedValue:
        windows = self.windowfn.assign(WindowFn.AssignContext(context.timestamp, value, window))
        return windowed_value.create(None, context.timestamp_micros, windows)
