from onyx_beam_runner.engine.codegen.code import Code
from onyx_beam_runner.engine.steps.base import LiveStep, StepPlace
from onyx_ir.collection import Collector
from onyx_runtime.executor.engine import Task


class CollectStep(LiveStep):
    def __init__(self, place: StepPlace) -> None:
        super().__init__(place)
        self._collector: Collector = place.vertex.operator

    def start(self, task: Task) -> None:
        self.folded = self._collector.start()

    def write(self, code: Code, value: str, context: str) -> None:
        step = code.bind(self)
        code.enter(self)
        code.line(f"{step}.folded = {code.bind(self._collector.add)}({step}.folded, {value})")

    def finish(self, task: Task) -> None:
        task.collected[self._collector.metric] = self.folded
