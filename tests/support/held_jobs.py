"""A job that a test can hold at a known point, while it does something to the cluster."""

import os
import signal
import subprocess
import sys
import time
import uuid
from concurrent.futures import Future
from contextlib import contextmanager
from threading import Thread

import apache_beam as beam

from tests.support import ONYX, wait_for, write_script
from tests.support.scripts import checkout_environment

NODE_VARIABLE = "TEST_NODE"  # Set on each node of a cluster, and never in the driver.
RECORDS = 64
EXPECTED = [(key, list(range(key, RECORDS, 4))) for key in range(4)]


class Gate(beam.DoFn):
    """Once `free` records have passed, each waits until the gate is opened."""

    def __init__(self, folder, free=0):
        self.folder, self.free = folder, free
        (folder / "passed").mkdir(parents=True)

    def process(self, element):
        node = os.environ.get(NODE_VARIABLE, "local")
        if len(os.listdir(self.folder / "passed")) >= self.free:
            (self.folder / f"held-{node}-{uuid.uuid4().hex}-{os.getpgid(0)}").touch()
            while not any((self.folder / f"open-{name}").exists() for name in (node, "all")):
                time.sleep(0.05)
        (self.folder / "passed" / f"{node}-{uuid.uuid4()}").touch()
        yield element

    def held_on(self, node):
        return len(list(self.folder.glob(f"held-{node}-*")))

    def passed_on(self, node):
        return len(list(self.folder.glob(f"passed/{node}-*")))

    def kill_executors(self):
        """Kills each executor of a local job that has a record waiting at this gate."""
        for group in {int(file.name.split("-")[-1]) for file in self.folder.glob("held-local-*")}:
            os.killpg(group, signal.SIGKILL)

    def open(self, node="all"):
        (self.folder / f"open-{node}").touch()


def grouping(before, after=None):
    """Returns a job that groups records, with a gate before the shuffle and optionally one after.

    Records are padded so that blocks stay on the executors: the master holds tiny ones itself.
    """

    def build(pipeline):
        groups = (
            pipeline
            | beam.Create(range(RECORDS))
            | "Before" >> beam.ParDo(before)
            | beam.Map(lambda n: (n % 4, (n, os.urandom(40_000))))
            | beam.GroupByKey()
            | beam.MapTuple(lambda key, rows: (key, sorted(n for n, _ in rows)))
        )
        return groups | "After" >> beam.ParDo(after) if after else groups

    return build


@contextmanager
def start_held_script(folder, node, *flags):
    """Yields the driver once it has written blocks, and a later task is held on `node`."""
    script = """
        import sys
        from pathlib import Path

        import apache_beam as beam

        from tests.support.held_jobs import Gate, grouping

        with beam.Pipeline(argv=sys.argv[1:]) as pipeline:
            grouping(Gate(Path(__file__).parent, free=48))(pipeline)
    """
    command = [sys.executable, write_script(folder, script), ONYX, "--onyx_cybertron=off", *flags]
    with subprocess.Popen(command, env=checkout_environment()) as driver:
        try:
            wait_for(lambda: driver.poll() is not None or list(folder.glob(f"held-{node}-*")), 180)
            assert driver.poll() is None
            yield driver
        finally:
            driver.kill()


class Background:
    """Runs a job on a thread, so that the test can act while it is held."""

    def __init__(self, run, build, *flags):
        self._outcome = Future()
        Thread(target=self._run, args=(run, build, flags), daemon=True).start()

    def _run(self, run, build, flags):
        try:
            self._outcome.set_result(run(build, "--onyx_cybertron=off", *flags))
        except BaseException as error:
            self._outcome.set_exception(error)

    def wait_until(self, condition):
        wait_for(lambda: self._outcome.done() or condition(), 180)
        assert not self._outcome.done(), self._outcome.result()

    def result(self):
        return self._outcome.result(180)
