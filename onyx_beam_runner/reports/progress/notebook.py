"""Progress in a notebook: one display that updates."""

from html import escape

from IPython.display import DisplayHandle

from onyx_beam_runner.reports.progress.status import COLUMNS, Display, JobStatus, StageStatus

_MOST_STAGES = 20


class NotebookDisplay(Display):
    def __init__(self) -> None:
        self._handle = DisplayHandle()
        self._publish = self._handle.display

    def show(self, status: JobStatus) -> float:
        self._draw(status.headline(), status)
        return 0.5

    def close(self, status: JobStatus, state: str) -> None:
        self._draw(status.last_words(state), status)

    def _draw(self, headline: str, status: JobStatus) -> None:
        rows = "".join(map(_row, status.most_telling(_MOST_STAGES)))
        page = f"<div><b>Onyx:</b> {escape(headline)}<table>{rows}</table></div>"
        self._publish({"text/html": page, "text/plain": f"Onyx: {headline}"}, raw=True)
        self._publish = self._handle.update


def _row(stage: StageStatus) -> str:
    cells = stage.cells()
    # These classes keep MathJax from reading a name's dollar signs as a formula.
    label = '<td class="tex2jax_ignore mathjax_ignore" style="text-align:left">'
    bar = f'<td><progress max="1" value="{stage.fraction:.3f}"></progress></td>'
    figures = "".join(f"<td>{escape(cells.get(column, ''))}</td>" for column in COLUMNS)
    name = escape(stage.label(lambda text: len(text) <= 100))
    return f"<tr>{label}{name}</td>{bar}{figures}</tr>"
