"""A script with a checkpoint, whose driver is killed once while its sinks publish.

Its arguments: a folder, the job's shape, the file operation to die before, and flags.
A negative number counts only the deletions of old shards.
"""

import os
import signal
import sys
import threading
import time
from functools import cache
from pathlib import Path

import apache_beam as beam
from apache_beam.io import fileio
from apache_beam.io.filebasedsink import FileBasedSink

from tests.support import ONYX

RECORDS = [str(number) for number in range(24)]


def count(path):
    """Adds one to a counter that all processes and runs share, and returns its value."""
    with open(path, "ab", buffering=0) as file:
        file.write(b".")
        return file.tell()


@cache
def arm(folder, nth, driver):
    def audit(event, arguments):
        changes = event in ("os.rename", "os.remove", "os.link", "shutil.rmtree")
        paths = [str(path) for path in arguments[:2]] if changes else ()
        is_ours = any(path.startswith((f"{folder}/out", f"{folder}/.earlier")) for path in paths)
        if event == "shutil.rmtree" and not os.path.exists(f"{arguments[0]}/publication.json"):
            return  # A job that has given up its journal is finished.
        if nth < 0:
            is_ours = event == "os.remove" and paths[0].startswith(f"{folder}/out/part")
        if is_ours and count(f"{folder}/operations") == abs(nth):
            time.sleep(0.5)  # The manifest is written a little after a task ends.
            os.kill(driver, signal.SIGKILL)
            threading.Event().wait()  # This worker's end is on its way.

    sys.addaudithook(audit)


class ArmingCoder(beam.coders.StrUtf8Coder):
    """Arms each worker that loads a step of its sink."""

    def __init__(self, folder, nth):
        self.place = folder, nth

    def __setstate__(self, attributes):
        vars(self).update(attributes)
        # Once a task has appended to it, a change to it undoes no saved work.
        with (file := Path(self.place[0], "driver")).open("a") as end:
            end.write(" ")
        if (driver := int(file.read_text())) != os.getpid():
            arm(*self.place, driver)


class OwnFinalisation(FileBasedSink):
    def write_encoded_record(self, file, value):
        file.write(value + b"\n")

    def finalize_write(self, *arguments):
        yield from super().finalize_write(*arguments)


def slow(record, folder):
    count(f"{folder}/calls")
    return f"{record}+"


def main(folder, shape, nth, *flags):
    Path(folder, "driver").write_text(str(os.getpid()))
    coder, out = ArmingCoder(folder, int(nth)), f"{folder}/out"

    def naming(window, pane, shard, total, *_, armed=coder):
        return f"part-{shard:05}-of-{total:05}"

    create, read = beam.Create(RECORDS), beam.io.ReadFromText(f"{out}/part*")
    text = beam.io.WriteToText(f"{out}/part", coder=coder)
    three = beam.io.WriteToText(f"{out}/part", coder=coder, num_shards=3)
    source, sink = {
        "text": (create, text),
        "followed": (create, text | beam.Map(str)),
        "files": (create, fileio.WriteToFiles(out, naming)),
        "own finalisation": (create, beam.io.Write(OwnFinalisation(f"{out}/part", coder))),
        "overwrites its input": (read, three),
        "matches its result": (read, text),
    }[shape]
    with beam.Pipeline(argv=[ONYX, f"--onyx_checkpoint_dir={folder}/saved", *flags]) as pipeline:
        _ = pipeline | source | beam.Map(slow, folder) | sink


if __name__ == "__main__":
    from tests.checkpoints import killed_sink_job  # So that workers import its classes by name.

    killed_sink_job.main(*sys.argv[1:])
