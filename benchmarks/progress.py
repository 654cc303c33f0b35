"""What progress bars cost on the word count: `python -m benchmarks.progress [MEGABYTES [ROUNDS]]`.

Only the driver does anything different when progress is on, so the rise in its CPU time is the
whole cost. Wall time is shown too, but its noise is larger than the effect.
"""

import os
import sys
import tempfile
import termios
import threading
import time
from contextlib import redirect_stderr, suppress
from pathlib import Path
from statistics import median

from benchmarks.harness import print_table, timed_run
from benchmarks.suite.data import prepared
from onyx_runtime.processes.machine import usable_cores


def main(megabytes: float = 50, rounds: float = 7) -> None:
    ours, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (40, 120))
    drawn: list[bytes] = []
    threading.Thread(target=_drain, args=(ours, drawn), daemon=True).start()
    runs: dict[str, list[tuple[float, float]]] = {"off": [], "on": []}
    with tempfile.TemporaryDirectory() as folder:
        words = prepared(Path(folder), "words.txt", megabytes)
        for number in range(int(rounds)):
            for mode in sorted(runs, reverse=number % 2 == 1):
                job = ["word_count", Path(folder, "counts"), words, f"--onyx_progress={mode}"]
                command = [sys.executable, "-m", __spec__.name, "drive", os.ttyname(terminal), *job]
                found = timed_run([*command, "--runner=OnyxRunner"], env={"TERM": "xterm"})
                runs[mode].append((found.seconds, float(found.stdout)))
    assert b"records" in b"".join(drawn), "no bars were drawn"
    (wall_off, cpu_off), (wall_on, cpu_on) = (
        map(median, zip(*found, strict=True)) for found in runs.values()
    )
    share = (cpu_on - cpu_off) / (wall_off * usable_cores())
    print_table(
        ["Progress", "Wall seconds", "Driver's CPU, ms", "Share of the job's core time"],
        [
            ["off", wall_off, round(cpu_off * 1000), ""],
            ["on", wall_on, round(cpu_on * 1000), f"{share:.2%}"],
        ],
    )


def drive(terminal: str, *job: str) -> None:
    """Runs the job with that terminal as its stderr, and prints this process's CPU seconds."""
    from benchmarks.suite import on_beam

    with open(terminal, "w", buffering=1, encoding="utf-8") as stream, redirect_stderr(stream):
        started = time.process_time()
        on_beam.main(*job)
        print(time.process_time() - started)


def _drain(fd: int, drawn: list[bytes]) -> None:
    with suppress(OSError):
        while data := os.read(fd, 1 << 16):
            drawn.append(data)


if __name__ == "__main__":
    if sys.argv[1:2] == ["drive"]:
        drive(*sys.argv[2:])
    else:
        main(*map(float, sys.argv[1:]))
