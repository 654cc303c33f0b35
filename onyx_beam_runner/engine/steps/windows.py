from typing import Any

from apache_beam.portability.api import beam_runner_api_pb2 as proto
from apache_beam.transforms.core import Windowing
from apache_beam.transforms.window import FixedWindows, Sessions, SlidingWindows, WindowFn
from apache_beam.utils import windowed_value
from apache_beam.utils.timestamp import MAX_TIMESTAMP
from apache_beam.utils.windowed_value import WindowedValue

from onyx_beam_runner.compat.intervals import interval
from onyx_beam_runner.engine.codegen.code import Code
from onyx_beam_runner.engine.group_uses.steps import reads_after
from onyx_beam_runner.engine.group_uses.values import MANY, Value
from onyx_beam_runner.engine.steps.base import LiveStep, StepPlace
from onyx_beam_runner.model.properties import COMPILATION

_MOST_KEPT = 4096


class AssignWindowsStep(LiveStep):
    is_dofn = True

    def __init__(self, place: StepPlace) -> None:
        super().__init__(place)
        strategy = proto.WindowingStrategy.FromString(place.vertex.operator.payload)
        self.windowfn = Windowing.from_runner_api(strategy, place.components.context).windowfn
        self._is_compiled = place.vertex.get(COMPILATION, True)
        self._by_period: dict[int, tuple[Any, ...]] = {}

    def write(self, code: Code, value: str, context: str) -> None:
        window = code.variable("window")
        with code.block(f"for {window} in {context}.windows:"):
            code.enter(self)
            assigned = f"{code.bind(self._assign)}({value}, {context}, {window})"
            if self._is_compiled and (period := _period_of(self.windowfn)):
                assigned = self._write_periodic(code, context, period)
            elif self._is_compiled and type(self.windowfn) is Sessions:
                assigned = self._write_session(code, context, assigned)
            self.write_one_output(code, value, code.assign("context", assigned))

    def group_reads(self, element: Value) -> int:
        if type(self.windowfn).__module__ != WindowFn.__module__:  # The user's may look at it.
            return super().group_reads(element)
        return MANY * reads_after(self.out, element)  # Once in each window.

    def _write_periodic(self, code: Code, context: str, period: int) -> str:
        """Beam's arithmetic on timestamps is slow, so it is asked only once for each period."""
        offset, size = code.bind(self.windowfn.offset.micros), code.bind(period)
        micros = code.assign("micros", f"{context}.timestamp_micros")
        number = code.assign("number", f"({micros} - {offset}) // {size}")
        known, new = f"{code.bind(self._by_period)}.get({number})", code.bind(self._new_period)
        windows = f"{known} or {new}({number}, {context})"
        return f"{code.bind(windowed_value.create)}(None, {micros}, {windows})"

    def _write_session(self, code: Code, context: str, by_beam: str) -> str:
        start = code.assign("start", f"{context}.timestamp_micros")
        end = code.assign("end", f"{start} + {code.bind(self.windowfn.gap_size.micros)}")
        windows = f"({code.bind(interval)}({start}, {end}),)"
        own = f"{code.bind(windowed_value.create)}(None, {start}, {windows})"
        return f"{own} if {end} <= {MAX_TIMESTAMP.micros} else {by_beam}"

    def _new_period(self, number: int, context: WindowedValue) -> tuple[Any, ...]:
        if len(self._by_period) > _MOST_KEPT:
            self._by_period.clear()
        self._by_period[number] = tuple(
            self.windowfn.assign(WindowFn.AssignContext(context.timestamp))
        )
        return self._by_period[number]

    def _assign(self, value: object, context: WindowedValue, window: object) -> WindowedValue:
        windows = self.windowfn.assign(WindowFn.AssignContext(context.timestamp, value, window))
        return windowed_value.create(None, context.timestamp_micros, windows)


def _period_of(windowfn: Any) -> int:
    """The microseconds for which all timestamps get the same windows, or 0 if that varies."""
    if type(windowfn) is FixedWindows:
        return int(windowfn.size.micros)
    if type(windowfn) is SlidingWindows and not windowfn.size.micros % windowfn.period.micros:
        return int(windowfn.period.micros)
    return 0
