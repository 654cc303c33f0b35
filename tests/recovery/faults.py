"""Killing a job's own processes from inside it, at chosen points."""

import os
import signal
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import apache_beam as beam
import psutil
from apache_beam.io import fileio

from tests.support import wait_for

WORKER, EXECUTOR, OTHER_WORKER, OTHER_EXECUTOR, FORK_SERVER = (
    "worker",
    "executor",
    "other worker",
    "other executor",
    "fork server",
)
PUBLISHING = ("os.rename", "os.remove", "os.rmdir", "shutil.rmtree")


def count(path):
    """Adds one to a counter that all processes share through `path`, and returns its value."""
    with open(path, "ab", buffering=0) as file:
        file.write(b".")
        return file.tell()


def kill(victim, number=signal.SIGKILL):
    """Signals one of the job's processes, from inside a worker.

    A worker's parent is the fork server, and its supervisor leads its process group.
    """
    server = psutil.Process(os.getppid())
    assert "fork_server" in " ".join(server.cmdline())
    pids = {WORKER: os.getpid(), EXECUTOR: os.getpgid(0), FORK_SERVER: server.pid}
    for other in server.children():
        with suppress(ProcessLookupError):
            if (group := os.getpgid(other.pid)) != os.getpgid(0):
                pids[OTHER_EXECUTOR if group == other.pid else OTHER_WORKER] = other.pid
    with suppress(ProcessLookupError):
        os.kill(pids.get(victim, os.getpid()), number)
    if victim in (EXECUTOR, FORK_SERVER) and number == signal.SIGKILL:
        threading.Event().wait()  # This worker's end is on its way.


@dataclass
class Fault:
    """Kills `victim` once in a job: the `nth` time that any worker calls `reach`."""

    path: Path
    victim: str
    nth: int = 1
    delay: float = 0.0

    @property
    def has_struck(self):
        return self.path.exists() and self.path.stat().st_size >= self.nth

    def reach(self):
        if count(self.path) != self.nth:
            return None
        if not self.delay:
            return kill(self.victim)
        timer = threading.Timer(self.delay, kill, [self.victim])
        timer.start()
        return timer


@dataclass
class Meeting:
    """Holds whoever calls `reach` until two executors have, so that each does part of a stage.

    Tasks start as soon as one executor has joined, and it may finish a stage before the next has.
    """

    folder: Path

    def reach(self):
        (self.folder / f"met-{os.getpgid(0)}").touch()
        wait_for(lambda: len(list(self.folder.glob("met-*"))) >= 2)


class Passing(beam.DoFn):
    """Counts records, and reaches the faults given as `start`, `middle`, `finish` or `teardown`."""

    def __init__(self, name, **faults):
        self.counter, self.faults = beam.metrics.Metrics.counter("test", name), faults

    def setup(self):
        self.timers = []

    def start_bundle(self):
        self.seen = 0
        self._reach("start")

    def process(self, record):
        self.counter.inc()
        if self.seen % 50 == 0:
            self._reach("middle")
        self.seen += 1
        yield record

    def finish_bundle(self):
        self._reach("finish")

    def teardown(self):
        self._reach("teardown")
        for timer in filter(None, self.timers):
            timer.join()

    def _reach(self, point):
        if point in self.faults:
            self.timers.append(self.faults[point].reach())


class Tripwire:
    """Reaches a fault just before a worker renames or deletes something in `folder`.

    Unpickling it installs an audit hook. `faults` maps each audit event to its fault.
    """

    _armed = False

    def __init__(self, folder, faults):
        self.state = os.getpid(), str(folder), faults

    def __setstate__(self, attributes):
        vars(self).update(attributes)
        driver, folder, faults = self.state

        def audit(event, arguments):
            if event in faults:
                path = str(arguments[0])
                is_in_rmtree = event == "os.remove" and not os.path.isabs(path)
                if path.startswith(folder) or is_in_rmtree:
                    faults[event].reach()

        if os.getpid() != driver and not Tripwire._armed:
            Tripwire._armed = True
            sys.addaudithook(audit)


class WiredCoder(beam.coders.StrUtf8Coder):
    def __init__(self, tripwire):
        self.tripwire = tripwire


def write_text(folder, tripwire=None, **options):
    options |= {"coder": WiredCoder(tripwire)} if tripwire else {}
    return beam.io.WriteToText(str(folder / "part"), **options)


def write_files(folder, tripwire=None, **options):
    def naming(window, pane, shard, shards, compression, destination, tripwire=tripwire):
        return f"part-{destination}-{shard:05}-of-{shards:05}"

    return fileio.WriteToFiles(
        str(folder),
        naming,
        destination=lambda line: line[-1] < "8",
        sink=lambda _: fileio.TextSink(),
        **options,
    )


def job_processes():
    """The children of this process's fork servers."""
    found = set()
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):
            found.update(child.children(recursive=True))
    return found


def counters(result):
    return {
        found.key.metric.name: found.committed for found in result.metrics().query()["counters"]
    }


def attempts_of(record, step):
    [stage] = [s.id for s in record.plan.stages if step in (v.name for v in s.vertices)]
    return [found for name, found in record.attempts.items() if name.stage == stage]
