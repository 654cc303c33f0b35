import json
import os
import tempfile
from pathlib import Path

import pytest

from tests.support import ONYX

if not os.environ.get("ONYX_TESTS_ISOLATED"):
    raise pytest.UsageError("These tests start servers. Run them as tests/ray/run.")


@pytest.fixture(scope="session")
def cluster():
    from tests.ray.cluster import Cluster

    return Cluster()


@pytest.fixture
def spot(cluster):
    node = cluster.spot()
    cluster.await_idle()
    return node


@pytest.fixture
def beam_args(spot):
    return [ONYX, "--onyx_cluster=ray"]


@pytest.fixture
def on_spot(spot, tmp_path):
    """Flags for a job whose one executor is away from the driver."""
    file = tmp_path / "executors.json"
    file.write_text(json.dumps([{"type": "transient"}]))
    return ["--onyx_cluster=ray", f"--onyx_executors={file}"]


@pytest.fixture
def unshared():
    """A folder that only the driver's node has."""
    with tempfile.TemporaryDirectory(dir=Path.home() / "own") as folder:
        yield Path(folder)
