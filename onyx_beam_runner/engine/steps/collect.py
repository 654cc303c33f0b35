from onyx_beam_runner.engine.codegen.code import Code
from onyx_beam_runner.engine.steps.base import LiveStep
from onyx_ir.collection import Collector
from onyx_runtime.executor.engine import Task


class CollectStep(LiveStep):
    """Folds a task's records into one value, for a run-time pass."""

    operator: Collector

    def start(self, task: Task) -> None:
        self.folded = self.operator.start()

    def write(self, code: Code, value: str, context: str) -> None:
        step = code.bind(self)
        code.enter(self)
        code.line(f"{step}.folded = {code.bind(self.operator.add)}({step}.folded, {value})")

    def finish(self, task: Task) -> None:
        task.collected[self.operator.metric] = self.folded
