"""Writing a user's script and running it in a process of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

from tests.support.files import ROOT
from tests.support.pipelines import ONYX


def write_script(folder, source, name="job.py"):
    path = Path(folder, name)
    path.write_text(textwrap.dedent(source))
    return path


def run_script(folder, source, *arguments, timeout=120, **options):
    """Runs `source` in `folder` with OnyxRunner's flag, and returns the completed process."""
    command = [sys.executable, str(write_script(folder, source)), ONYX, *arguments]
    return subprocess.run(
        command, cwd=folder, capture_output=True, text=True, timeout=timeout, **options
    )


def checkout_environment():
    """This process's environment, with the checkout first on PYTHONPATH."""
    path = filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])
    return {**os.environ, "PYTHONPATH": os.pathsep.join(path)}
