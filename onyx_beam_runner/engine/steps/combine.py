"""The two steps of a combine that follow its shuffle."""

from onyx_beam_runner.engine.codegen.code import Code
from onyx_beam_runner.engine.steps.base import LiveStep, StepPlace
from onyx_beam_runner.model.combiners import INLINE_COMBINERS


class CombineStep(LiveStep):
    def __init__(self, place: StepPlace) -> None:
        super().__init__(place)
        self.fn = place.components.combine_fn(self.operator.payload)
        self.inline = INLINE_COMBINERS.get(self.operator.inline)

    def setup(self) -> None:
        self.fn.setup()

    def teardown(self) -> None:
        self.fn.teardown()

    def write_per_key(self, code: Code, function: object, pair: str, context: str) -> None:
        code.enter(self)
        key, value = code.unpack_pair(pair)
        result = code.assign("result", f"{key}, {code.bind(function)}({value})")
        self.write_one_output(code, result, context)


class MergeStep(CombineStep):
    def write(self, code: Code, value: str, context: str) -> None:
        merge = self.inline and self.inline.merge
        self.write_per_key(code, merge or self.fn.merge_accumulators, value, context)


class ExtractStep(CombineStep):
    def write(self, code: Code, value: str, context: str) -> None:
        self.write_per_key(code, self.fn.extract_output, value, context)
