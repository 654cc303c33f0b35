"""Running one script on OnyxRunner and, in the long suite, on the reference."""

import subprocess
import sys
import textwrap

import pytest

from tests.support import ONYX, REFERENCE, write_script

HEAD = """
import logging, os, sys, time
import apache_beam as beam

def pipeline():
    return beam.Pipeline(argv=sys.argv[1:])

def each(elements, fn):
    with pipeline() as p:
        p | beam.Create(elements) | (beam.ParDo(fn) if isinstance(fn, beam.DoFn) else beam.Map(fn))
"""


class Script:
    def __init__(self, folder, flags):
        self.folder, self.flags = folder, flags

    def module(self, name, source):
        write_script(self.folder, source, f"{name}.py")

    def run(self, source, shell="", code=0, **options):
        """Runs `source` after HEAD. `shell` holds redirections. Output is bytes."""
        path = write_script(self.folder, HEAD + textwrap.dedent(source))
        command = ["bash", "-c", f'exec "$@" {shell}', "bash", sys.executable, path, *self.flags]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, timeout=150, **options)
        assert done.returncode == code, done.stderr.decode(errors="replace")
        return done

    def lines(self, source, **options):
        return sorted(self.run(source, **options).stdout.decode().splitlines())

    def lines_in(self, pattern):
        files = self.folder.glob(pattern)
        return sorted(line for file in files for line in file.read_text().splitlines())


@pytest.fixture
def onyx_script(tmp_path):
    return Script(tmp_path, [ONYX, "--onyx_executors=2"])


@pytest.fixture(
    params=[
        "onyx",
        pytest.param("reference", marks=pytest.mark.long),
        pytest.param("ray", marks=pytest.mark.ray),
    ]
)
def script(request, tmp_path, onyx_script):
    """For what must be the same on the reference, on this machine and on Ray."""
    if request.param == "ray":
        return Script(tmp_path, [ONYX, *request.getfixturevalue("on_spot")])
    return onyx_script if request.param == "onyx" else Script(tmp_path, [REFERENCE])
