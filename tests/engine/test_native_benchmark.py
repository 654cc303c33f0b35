"""The pipelines that are timed against DuckDB write what its SQL writes."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.support import ROOT
from tests.support.scripts import checkout_environment


# Importing DuckDB here would make later jobs in this process wary of what it may read.
@pytest.mark.skipif(not find_spec("duckdb"), reason="duckdb is not installed")
@pytest.mark.long
@pytest.mark.timeout(600)
def test_both_styles_of_every_job_agree_with_the_sql(tmp_path):
    options = ["--megabytes=1", "--repeats=1", f"--data={tmp_path}"]
    command = [sys.executable, "-m", "benchmarks.native", *options]
    env = checkout_environment()
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("| classes ") == done.stdout.count("| functions ") == 8
    assert "Geometric mean" in done.stdout
