"""A script with sinks of every kind, which meets a fault at a chosen moment of publishing.

Its arguments: the output folder, the fault, and how many file operations come before it.
"""

import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import apache_beam as beam
from apache_beam.io import fileio
from apache_beam.io.filebasedsink import FileBasedSink

from tests.recovery import faults as f
from tests.support import ONYX

NEW = [f"new {n}" for n in range(40)]
# Each sink's prefix, and the number of shards in its old result.
OLD_SHARDS = {"text": 3, "same": 4, "files": 2, "three": 3, "marked": 2, "cleared": 1}


class Marked(FileBasedSink):
    """Has a finalisation of its own."""

    def write_encoded_record(self, file, value):
        file.write(value + b"\n")

    def finalize_write(self, *arguments):
        yield from super().finalize_write(*arguments)


class Cleared(Marked):
    def pre_finalize(self, *arguments):
        super().pre_finalize(*arguments)


class Signal(f.Fault):
    """Signals the driver's process group, as a terminal does. `victim` lists the signals."""

    def reach(self):
        if f.count(self.path) == self.nth:
            for name in self.victim.split():
                os.killpg(self.driver, getattr(signal, name))
                time.sleep(0.15)  # Long enough for a driver that does not wait to stop us.


def main(folder, fault_name, nth):
    folder = Path(folder)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if fault_name == "handled SIGTERM":
        signal.signal(signal.SIGTERM, lambda *_: os._exit(7))
    kind = Signal if "SIG" in fault_name else f.Fault
    fault = kind(
        folder.parent / "fault",
        fault_name.removeprefix("handled ").removeprefix("threaded "),
        int(nth),
    )
    fault.driver = os.getpid()
    coder = f.WiredCoder(f.Tripwire(folder, dict.fromkeys([*f.PUBLISHING, "os.link"], fault)))

    def naming(prefix):
        return lambda w, p, shard, total, *_, wired=coder: f"{prefix}-{shard:05}-of-{total:05}"

    sinks = [
        beam.io.WriteToText(f"{folder}/text", coder=coder) | beam.Map(str),
        beam.io.WriteToText(f"{folder}/same", coder=coder, num_shards=4),
        beam.io.WriteToText(f"{folder}/unique", coder=coder, shard_name_template="-SS-NN-UU"),
        fileio.WriteToFiles(str(folder), naming("files")),
        fileio.WriteToFiles(str(folder), naming("three"), shards=3),
        beam.io.Write(Marked(f"{folder}/marked", coder)),
        beam.io.Write(Cleared(f"{folder}/cleared", coder)),
    ]
    if fault_name.startswith("threaded"):
        ThreadPoolExecutor().submit(write_to, sinks).result()
    else:
        write_to(sinks)


def write_to(sinks):
    with beam.Pipeline(argv=[ONYX, "--onyx_executors=2"]) as pipeline:
        lines = pipeline | beam.Create(NEW)
        for number, sink in enumerate(sinks):
            _ = lines | f"Write{number}" >> sink


if __name__ == "__main__":
    from tests.recovery import publishing_job  # So that workers import its classes by name.

    publishing_job.main(*sys.argv[1:])
