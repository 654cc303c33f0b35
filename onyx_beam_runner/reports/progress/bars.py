"""Progress on a terminal: a bar for each stage."""

import os
import unicodedata
from collections.abc import Iterator
from itertools import accumulate
from typing import TextIO

from onyx_beam_runner.reports.progress.footer import FOOTER, is_in_foreground
from onyx_beam_runner.reports.progress.lines import LineDisplay
from onyx_beam_runner.reports.progress.status import COLUMNS, Display, JobStatus, StageStatus

_BOLD, _DIM, _GREEN, _YELLOW, _CYAN = "1", "2", "32", "33", "36"
_MOST_STAGES = 12
_LEAST_LABEL, _LEAST_BAR, _MOST_BAR = 28, 10, 30
_GAP = "  "
_IN_ASCII = str.maketrans({"━": "#", "─": "-", "→": ">", "…": "~"})


class BarDisplay(Display):
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._is_unicode = (stream.encoding or "").lower().startswith("utf")
        self._next_line = LineDisplay.quiet_seconds

    def show(self, status: JobStatus) -> float:
        if not is_in_foreground(self._stream.fileno()) and status.seconds >= self._next_line:
            self._next_line = status.seconds + LineDisplay(self._stream).show(status)
        columns, rows = os.get_terminal_size(self._stream.fileno())
        lines = frame(status, (columns or 80) - 1, (rows or 24) // 2)
        if not self._is_unicode:
            lines = [row.translate(_IN_ASCII).encode("ascii", "replace").decode() for row in lines]
        FOOTER.put(self, self._stream, lines)
        return 0.25

    def close(self, status: JobStatus, state: str) -> None:
        FOOTER.remove(self)
        self._stream.write(f"{_styled('Onyx:', _BOLD)} {status.last_words(state)}\n")
        self._stream.flush()


def frame(status: JobStatus, width: int, height: int) -> list[str]:
    """The lines to draw: one for each stage, or two where its figures do not fit by the bar."""
    headline = f"{_styled('Onyx:', _BOLD)} {_fitted(status.headline(), width - 6)}"
    stages = status.most_telling(min(height - 1, _MOST_STAGES))
    cells = [stage.cells() for stage in stages]
    widths = {name: max((len(row.get(name, "")) for row in cells), default=0) for name in COLUMNS}
    widths = {name: most for name, most in widths.items() if most}
    longest_label = max((_width(stage.label(bool)) for stage in stages), default=0)
    room = width - sum(most + len(_GAP) for most in widths.values()) - len(_GAP)
    if room < min(longest_label, _LEAST_LABEL) + _LEAST_BAR:
        return [headline, *list(_narrow_rows(status, width, height - 1))[: height - 1]]
    label = min(longest_label, room - _LEAST_BAR)
    rows = [
        [_label(stage, label), _bar(stage, min(room - label, _MOST_BAR))]
        + [_cell(name, row.get(name, "").rjust(most)) for name, most in widths.items()]
        for stage, row in zip(stages, cells, strict=True)
    ]
    return [headline, *map(_GAP.join, rows)]


def _narrow_rows(status: JobStatus, width: int, height: int) -> Iterator[str]:
    running = sum(bool(stage.running) for stage in status.stages)
    for stage in status.most_telling(min(max(height - running, height // 2, 1), _MOST_STAGES)):
        cells, bar = stage.cells(), width // 5
        head = f"{cells.pop('percent', ''):>4}"
        if width >= 2 * _LEAST_LABEL:
            head += f"{cells.pop('time', ''):>18}"
        label = _label(stage, width - bar - len(head) - 2 * len(_GAP))
        yield _GAP.join([label, _bar(stage, bar), head])
        if stage.running:
            ends = accumulate(len(_GAP + text) for text in cells.values())
            fitting = {name for name, end in zip(cells, ends, strict=True) if end <= width}
            yield "".join(_GAP + _cell(name, cells[name]) for name in COLUMNS if name in fitting)


def _label(stage: StageStatus, width: int) -> str:
    text = _fitted(stage.label(lambda text: _width(text) <= width), width)
    text += " " * (width - _width(text))
    return text if stage.running else _styled(text, _DIM)


def _bar(stage: StageStatus, width: int) -> str:
    filled = int(stage.fraction * width)
    colour = _GREEN if stage.is_done else _CYAN
    return _styled("━" * filled, colour) + _styled("─" * (width - filled), _DIM)


def _cell(name: str, text: str) -> str:
    return _styled(text, _YELLOW) if name in ("spills", "retries") else text


def _styled(text: str, style: str) -> str:
    return text if os.environ.get("NO_COLOR") else f"\x1b[{style}m{text}\x1b[0m"


def _fitted(text: str, width: int) -> str:
    """Cuts text to a width by dropping its middle, since steps' names often differ at the end."""
    if _width(text) <= width:
        return text
    head = _within(text, width // 2)
    return f"{head}…{_within(text[::-1], width - 1 - _width(head))[::-1]}"


def _within(text: str, width: int) -> str:
    return text[: sum(end <= width for end in accumulate(map(_width, text[: 2 * width])))]


def _width(text: str) -> int:
    wide = sum(unicodedata.east_asian_width(character) in "WF" for character in text)
    return len(text) + wide - sum(map(bool, map(unicodedata.combining, text)))
