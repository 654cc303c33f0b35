"""DoFns. Beam's runner drives each one's life cycle; a plain `process` is called directly."""

from collections.abc import Callable, Sequence
from typing import Any

from apache_beam.transforms.window import GlobalWindow
from apache_beam.utils.windowed_value import WindowedBatch, WindowedValue

from onyx_beam_runner.adapters.dofns import LoadedDoFn, PlainCall, Shape, take_finalizer
from onyx_beam_runner.execution.code import Code, Port
from onyx_beam_runner.execution.side_inputs import SideInput
from onyx_beam_runner.execution.steps.base import Site, Step
from onyx_beam_runner.execution.steps.receivers import Receivers
from onyx_beam_runner.translation.operators import ParDo
from onyx_runtime.executor.engine import Task

_LARGEST_BATCH = 4096


class DoStep(Step):
    is_dofn = True
    user_state: object = None

    def __init__(self, site: Site, dofn: LoadedDoFn, side_inputs: Sequence[SideInput]) -> None:
        super().__init__(site)
        operator: ParDo = site.vertex.operator
        self.dofn, self.side_inputs = dofn, side_inputs
        self.ports |= {tag: Port(self.cursor, self) for tag in operator.outputs if tag}
        if len(operator.outputs) == 1:  # Beam takes a sole output for the main one.
            self.ports |= dict.fromkeys(operator.outputs, self.out)
        self._windowing = site.components.windowing(operator.input)
        self.windowfn = self._windowing.windowfn

    def setup(self) -> None:
        receivers = Receivers(self, self.dofn)
        self.runner = self.dofn.runner(
            self.name, self.side_inputs, self._windowing, receivers, self.user_state
        )
        self.runner.setup()

    def start(self, task: Task) -> None:
        for side_input in self.side_inputs:
            side_input.start(task)
        self.runner.start()

    def write(self, code: Code, value: str, context: str) -> None:
        code.enter(self)
        code.line(f"{code.bind(self.runner.process)}({context}.with_value({value}))")

    def finish(self, task: Task) -> None:
        self.runner.finish()

    def finalizers(self) -> Sequence[Callable[[], None]]:
        return list(filter(None, [take_finalizer(self.runner)]))

    def teardown(self) -> None:
        self.runner.teardown()


class CompiledDoStep(DoStep):
    def __init__(
        self, site: Site, dofn: LoadedDoFn, side_inputs: Sequence[SideInput], call: PlainCall
    ) -> None:
        super().__init__(site, dofn, side_inputs)
        self.is_compiled = True
        self.arguments: tuple[list[Any], dict[str, Any]] | None = None
        self.is_first_result = True
        self._call = call

    def start(self, task: Task) -> None:
        self.arguments = None
        super().start(task)

    def bind_arguments(self) -> tuple[list[Any], dict[str, Any]]:
        """On the first element, as in Beam: a side input's faults show only if it is used."""
        self.arguments = self.dofn.arguments([side[GlobalWindow()] for side in self.side_inputs])
        return self.arguments

    def check_first_result(self, results: object) -> None:
        self.is_first_result = False
        if isinstance(results, str | bytes | dict):
            raise TypeError(
                f"Returning a {type(results).__name__} from a ParDo or FlatMap is not allowed. "
                f"Please use list({results!r}) if you really want this behavior."
            )

    def write(self, code: Code, value: str, context: str) -> None:
        code.enter(self)
        call = self._write_call(code, value)
        if self._call.shape is Shape.MAP:
            self.out.mirrors = self.inlet
            self.write_result(code, code.assign("result", call), context)
        elif self._call.shape is Shape.FILTER:
            with code.block(f"if {call}:"):
                code.line(f"{code.bind(self.out)}.count += 1")
                self.write_result(code, value, context)
        else:
            results = code.assign("results", call)
            if self._call.rejects_strings:
                with code.block(f"if {code.bind(self)}.is_first_result:"):
                    code.line(f"{code.bind(self.check_first_result)}({results})")
            with code.block(f"if {results} is not None:"):
                self.write_results(code, results, context)

    def _write_call(self, code: Code, value: str) -> str:
        passed = [f"*{value}" if self._call.unpacks else value]
        if self.dofn.args or self.dofn.kwargs:
            step = code.bind(self)
            args, kwargs = code.variable("args"), code.variable("kwargs")
            code.line(f"{args}, {kwargs} = {step}.arguments or {step}.bind_arguments()")
            passed += [f"{args}[{index}]" for index in range(len(self.dofn.args))]
            passed += [f"**{kwargs}"] if self.dofn.kwargs else []
        return f"{code.bind(self._call.function)}({', '.join(passed)})"


class BatchingDoStep(DoStep):
    """For a DoFn with `process_batch`. It gathers single elements if it cannot take them."""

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
