from onyx_beam_runner.execution.code import Code
from onyx_beam_runner.execution.steps.base import Site, Step
from onyx_ir.collection import Collector
from onyx_runtime.executor.engine import Task


class CollectStep(Step):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._collector: Collector = site.vertex.operator

    def start(self, task: Task) -> None:
        self.folded = self._collector.start()

    def write(self, code: Code, value: str, context: str) -> None:
        step = code.bind(self)
        code.enter(self)
        code.line(f"{step}.folded = {code.bind(self._collector.add)}({step}.folded, {value})")

    def finish(self, task: Task) -> None:
        task.collected[self._collector.metric] = self.folded
