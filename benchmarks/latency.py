"""The waits that a person notices: Python's start-up, a further small pipeline, and Ctrl-C."""

import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import apache_beam as beam

from benchmarks.harness import print_table
from benchmarks.suite.data import prepared
from benchmarks.suite.on_beam import word_count

_ONYX = "--runner=OnyxRunner"
_REFERENCE = "--runner=apache_beam.runners.portability.fn_api_runner.FnApiRunner"
_REPEATS = 11


def hook_seconds() -> float:
    command = [sys.executable, "-X", "importtime", "-c", "pass"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    [microseconds] = re.findall(r"(\d+) \| +onyx_beam_runner\.hook$", log, re.MULTILINE)
    return int(microseconds) / 1e6


def pipeline_seconds(folder: Path, runner: str) -> float:
    """To build and run the word count of 12 lines."""
    text = str(prepared(folder, "words.txt", 0.001))
    started = time.perf_counter()
    with beam.Pipeline(argv=[runner]) as pipeline:
        _ = word_count(pipeline, text) | beam.io.WriteToText(tempfile.mkdtemp(dir=folder) + "/out")
    return time.perf_counter() - started


def ctrl_c_seconds(folder: Path, delay: float) -> float:
    """From the signal until the driver has exited."""
    job = ["word_count", folder / "out", prepared(folder, "words.txt", 100), _ONYX]
    command = [sys.executable, "-m", "benchmarks.suite.on_beam", *map(str, job)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as driver:
        time.sleep(delay)
        if driver.poll() is not None:
            raise SystemExit("The job ended before it could be interrupted.")
        started = time.perf_counter()
        driver.send_signal(signal.SIGINT)
    return time.perf_counter() - started


def main() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Children inherit an ignored one.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ours, beams = (
            median(pipeline_seconds(folder, runner) for _ in range(_REPEATS))
            for runner in (_ONYX, _REFERENCE)
        )
        rows = [
            ("The start-up hook", median(hook_seconds() for _ in range(_REPEATS))),
            ("A further small pipeline", ours),
            ("The same on FnApiRunner, in one process", beams),
            ("Ctrl-C, at worst", max(ctrl_c_seconds(folder, n / 5) for n in range(2, 10))),
        ]
    print_table(["Wait", "Milliseconds"], [(what, 1000 * seconds) for what, seconds in rows])


if __name__ == "__main__":
    main()
