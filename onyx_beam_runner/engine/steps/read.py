"""Bounded sources. The step's input is the parts that its task was given."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from apache_beam.io.iobase import SourceBundle
from apache_beam.io.range_trackers import OffsetRangeTracker

from onyx_beam_runner.compat import pickling
from onyx_beam_runner.compat.file_sources import file_of
from onyx_beam_runner.compat.phases import read_metrics_step
from onyx_beam_runner.compat.text_files import TextRange, plain_text_range
from onyx_beam_runner.engine.codegen.code import Code
from onyx_beam_runner.engine.edges.contexts import INITIAL
from onyx_beam_runner.engine.steps.base import LiveStep, StepPlace
from onyx_beam_runner.files.remote_reads import for_part
from onyx_beam_runner.files.storage import is_local
from onyx_beam_runner.files.text import decoded_lines, plain_lines, text_blocks
from onyx_runtime.executor.engine import Task


class ReadStep(LiveStep):
    def __init__(self, place: StepPlace) -> None:
        super().__init__(place)
        self.metrics_step = read_metrics_step(self.name)

    def read(self, task: Task) -> None:
        parts: list[SourceBundle] = pickling.loads(task.work.split or b"")
        for done, part in enumerate(parts):
            self.cursor.step = self
            with _downloading_only(part):
                self._read_part(part, task, done, len(parts))

    def _read_part(self, part: SourceBundle, task: Task, done: int, parts: int) -> None:
        tracker = part.source.get_range_tracker(part.start_position, part.stop_position)
        task.fraction = partial(_fraction_read, tracker, done, parts)
        self.inlet.send(part.source.read(tracker), INITIAL)

    def write(self, code: Code, value: str, context: str) -> None:
        self.write_results(code, value, context)

    def records(self) -> int:
        return self.out.total()


class ReadTextStep(ReadStep):
    def _read_part(self, part: SourceBundle, task: Task, done: int, parts: int) -> None:
        text = plain_text_range(part)
        assert text is not None
        reached, extent = done / parts, parts * max(text.stop - text.start, 1)
        for block in text_blocks(text):
            start, reached = reached, min(reached + len(block) / extent, 1)
            task.fraction = self.out.gauge(start, reached)
            self._send_lines(block, text)
            self.cursor.step = self

    def _send_lines(self, block: bytes, text: TextRange) -> None:
        lines = plain_lines(block, text)
        if lines is None:
            self.inlet.send(decoded_lines(block.split(b"\n"), text), INITIAL)
        else:
            self.out.send_all(self.out.counting(lines), INITIAL)


@contextmanager
def _downloading_only(part: SourceBundle) -> Iterator[None]:
    """Has the source of a remote file read ahead only within this part."""
    file = file_of(part)
    if file is None or is_local(file.path):
        yield
        return
    open_file, extent = file.source.open_file, (part.start_position, part.stop_position)
    file.source.open_file = lambda path: for_part(open_file(path), *extent)
    try:
        yield
    finally:
        file.source.open_file = open_file


def _fraction_read(tracker: Any, parts_done: int, parts: int) -> float:
    """How far a task has read. Another thread asks, which a user's tracker may not expect."""
    within = tracker.fraction_consumed() if type(tracker) is OffsetRangeTracker else 0.0
    return (parts_done + float(within)) / parts
