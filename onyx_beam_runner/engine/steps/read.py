"""Bounded sources. The step's input is the parts that its task was given."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from apache_beam.coders import BytesCoder, StrUtf8Coder
from apache_beam.io.iobase import SourceBundle
from apache_beam.io.range_trackers import OffsetRangeTracker

from onyx_beam_runner.compat.files import TextRange, plain_text_range
from onyx_beam_runner.compat.phases import read_metrics_step
from onyx_beam_runner.engine.codegen.code import Code
from onyx_beam_runner.engine.edges.contexts import INITIAL
from onyx_beam_runner.engine.steps.base import LiveStep, StepPlace
from onyx_beam_runner.shipping import session as pickling
from onyx_runtime.executor.engine import Task

_BLOCK_BYTES = 1 << 18


class ReadStep(LiveStep):
    def __init__(self, place: StepPlace) -> None:
        super().__init__(place)
        self.metrics_step = read_metrics_step(self.name)

    def read(self, task: Task) -> None:
        parts: list[SourceBundle] = pickling.loads(task.work.split or b"")
        for done, part in enumerate(parts):
            self.cursor.step = self
            text = plain_text_range(part) if self.may_compile else None
            if text is None:
                tracker = part.source.get_range_tracker(part.start_position, part.stop_position)
                task.fraction = partial(_fraction_read, tracker, done, len(parts))
                self.inlet.send(part.source.read(tracker), INITIAL)
                continue
            self.is_compiled = True
            reached, extent = done / len(parts), len(parts) * max(text.stop - text.start, 1)
            for block in text_blocks(text):
                start, reached = reached, min(reached + len(block) / extent, 1)
                task.fraction = self.out.gauge(start, reached)
                self._send_lines(block, text)
                self.cursor.step = self

    def write(self, code: Code, value: str, context: str) -> None:
        self.write_results(code, value, context)

    def records(self) -> int:
        return self.out.total()

    def _send_lines(self, block: bytes, text: TextRange) -> None:
        lines = _plain_lines(block, text)
        if lines is None:
            self.inlet.send(_decoded(block.split(b"\n"), text), INITIAL)
        else:
            self.out.send_all(self.out.counting(lines), INITIAL)


def text_blocks(text: TextRange, block_bytes: int = _BLOCK_BYTES) -> Iterator[bytes]:
    """Runs of whole lines, joined by plain newlines. A line belongs to the range it starts in."""
    with _naming_the_file(text), text.source.open_file(text.path) as file:
        position = sum(len(file.readline()) for _ in range(text.header_lines))
        if text.start > position:
            file.seek(text.start - 1)
            position = text.start - 1 + len(file.readline())
        while position < text.stop:
            block = file.read(int(min(block_bytes, text.stop - position)))
            if not block:
                return
            if not block.endswith(b"\n"):
                block += file.readline()
            position += len(block)
            if b"\r" in block:
                block = block.replace(b"\r\n", b"\n")
            yield block.removesuffix(b"\n")


@contextmanager
def _naming_the_file(text: TextRange) -> Iterator[None]:
    """A decompressor does not say which of a pattern's files is damaged."""
    try:
        yield
    except Exception as error:
        error.add_note(f"in {text.path!r}")
        raise


def _fraction_read(tracker: Any, parts_done: int, parts: int) -> float:
    """Called from another thread, which a user's own tracker may not expect."""
    within = tracker.fraction_consumed() if type(tracker) is OffsetRangeTracker else 0.0
    return (parts_done + float(within)) / parts


def _plain_lines(block: bytes, text: TextRange) -> list[Any] | None:
    """None if they must be decoded one by one: by a custom coder, or to find the bad one."""
    if type(text.coder) is BytesCoder:
        return block.split(b"\n")
    try:
        return block.decode().split("\n") if type(text.coder) is StrUtf8Coder else None
    except UnicodeDecodeError:
        return None


def _decoded(lines: Iterable[bytes], text: TextRange) -> Iterator[Any]:
    for line in lines:
        try:
            yield text.coder.decode(line)
        except UnicodeDecodeError as error:
            error.add_note(f"in a line of {text.path!r}")
            raise
