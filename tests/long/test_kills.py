"""Set ONYX_KILL_RUNS for more or fewer runs."""

import os

import pytest

from tests.recovery.kill_run import kill_run


@pytest.mark.parametrize("seed", range(int(os.environ.get("ONYX_KILL_RUNS", 200))))
def test_each_record_counts_once_whatever_is_killed(tmp_path, seed):
    kill_run(tmp_path, seed)
