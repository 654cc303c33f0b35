"""The sending side of an edge on which Cybertron may shrink the values."""

from contextlib import ExitStack
from typing import Any

from cybertron_transforms.codec import MAGIC, Codec, escaped
from cybertron_transforms.gate import SAMPLE_RECORDS, Gate
from onyx_beam_runner.engine.codegen.code import Code
from onyx_beam_runner.engine.task_results import Saving
from onyx_beam_runner.model.properties import Shrinking
from onyx_runtime.data.writer import BlockWriter

SOME_SHRUNK = b""  # The entry of a legend which says that the readers must check their guards.
_NANOSECONDS_SAVED_BY_COLUMNS = 500
_NANOSECONDS_SAVED_BY_PROJECTING = 1000
_MEASURED_ONE_IN = 32  # Of the values that need not be encoded whole, these are, for the report.
_NOT_ENCODED = bytes(4096)  # Stands in for such a value's encoding. A longer message is not sent.


class Shrinker:
    def __init__(self, codec: Codec, shrinking: Shrinking) -> None:
        self.gate = Gate(codec, shrinking.nanoseconds_per_byte)
        self.codec, self.is_forwarded = codec, shrinking.is_forwarded
        self.has_markers = False
        check = codec.encodability_check(self.is_forwarded)
        self._may_skip_coder = check is not None and not shrinking.must_repeat
        if self.is_forwarded:
            codec.let_markers_pass()

    def start(self, writer: BlockWriter, is_plain: bool, reads_shrunk: bool) -> None:
        """`is_plain` is true once the edge has stepped back."""
        if is_plain:
            self.gate.close()
        self._writer, self._offered, self._skipped = writer, 0, 0
        self.has_markers = self.is_forwarded and reads_shrunk
        if self._may_skip_coder:
            self.gate.is_sure_to_encode = self.codec.encodability_check(self.has_markers)
        self.gate.start_task()

    def encode_once(self, value: Any) -> bytes | None:
        """Shrinks a value without Beam's coder, if that can be done.

        Those that it leaves to the coder have fixed places in a task, so that a retry has the same
        digest unless its gate decides otherwise.
        """
        way, check = self.gate.way, self.gate.is_sure_to_encode
        place = self._offered = self._offered + 1
        if not (way and check and place % _MEASURED_ONE_IN and place > SAMPLE_RECORDS):
            return None
        if check(value) and (sent := way(value, _NOT_ENCODED)) is not _NOT_ENCODED:
            self._skipped += 1
            return sent
        return None

    @property
    def saves_much(self) -> bool:
        """Whether shrinking is worth more than encoding whole records a column at a time."""
        return self.gate.is_forced or self.gate.worth_each > _NANOSECONDS_SAVED_BY_COLUMNS

    def is_small_enough(self, size: float) -> bool:
        """Whether projections of this size cost less than the shadow's smaller messages."""
        return self.gate.price_of(size - self.gate.sent_each) < _NANOSECONDS_SAVED_BY_PROJECTING

    def count_shrunk(self, count: int, size: int) -> None:
        """For records that were never encoded whole. The gate's sample gives their saving."""
        self._writer.replaced += count
        whole = count * (self.gate.saved_each + self.gate.sent_each)
        self._writer.saved_bytes += max(round(whole) - size, 0)

    def saving(self) -> Saving:
        self._writer.flush()
        saved, measured = self._writer.saved_bytes, self._writer.replaced
        estimate = saved * self._skipped // max(measured, 1)
        return Saving(saved + estimate, measured + self._skipped, self.gate.switches)

    def legend(self) -> list[bytes]:
        """What this task's readers need to know. Nothing, if it has sent every record whole."""
        is_shrunk = self.saving().records or self.has_markers
        return [SOME_SHRUNK, *self.codec.legend.entries] if is_shrunk else []

    def write_encode(self, code: Code, value: str, encode: str) -> tuple[str, str]:
        """Returns the variables of the bytes that are sent, and of those that they stand for.

        These are the same if the value was never encoded whole, which is what `encode` does.
        """
        sent, whole = code.variable("sent"), code.variable("encoded")
        with ExitStack() as blocks:
            if self._may_skip_coder:
                is_off = f"{code.bind(self.gate)}.shrink is None"
                once = f"{code.bind(self.encode_once)}({value})"
                code.line(f"{sent} = {whole} = None if {is_off} else {once}")
                blocks.enter_context(code.block(f"if {sent} is None:"))
            code.line(f"{sent} = {whole} = {encode}({value})")
            self._write_shrink(code, value, sent, whole)
        return sent, whole

    def _write_shrink(self, code: Code, value: str, sent: str, whole: str) -> None:
        shrink = code.assign("shrink", f"{code.bind(self.gate)}.shrink")
        with code.block(f"if {shrink} is not None:"):
            code.line(f"{sent} = {shrink}({value}, {whole})")
        if self.codec.needs_escapes:
            with code.block(f"elif {whole}[:1] == {MAGIC!r}:"):
                code.line(f"{sent} = {code.bind(escaped)}({whole})")
