"""Progress for a pipe or a log file: a plain line now and then."""

from typing import TextIO

from onyx_beam_runner.reports.progress.status import Display, JobStatus

_SHORTEST_PAUSE, _LONGEST_PAUSE = 2.0, 60.0
_MOST_STAGES = 3


class LineDisplay(Display):
    quiet_seconds = 10.0

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def show(self, status: JobStatus) -> float:
        running = [
            f"{stage.label(lambda text: len(text) <= 100)}: {', '.join(stage.cells().values())}"
            for stage in status.stages
            if stage.running
        ]
        self._say(" | ".join([status.headline(), *running[:_MOST_STAGES]]))
        return min(max(status.seconds, _SHORTEST_PAUSE), _LONGEST_PAUSE)

    def close(self, status: JobStatus, state: str) -> None:
        self._say(status.last_words(state))

    def _say(self, text: str) -> None:
        self._stream.write(f"Onyx: {text}\n".replace("→", "->").replace("…", "..."))
        self._stream.flush()
