"""What all tests share, the fixtures of those marked `ray`, and the rule that skips them."""

import json
import signal
import tempfile
from pathlib import Path

import pytest

from tests.support.isolation import NOT_ISOLATED, is_isolated
from tests.support.ray_cluster import OWN, Cluster
from tests.support.steadiness import (  # noqa: F401
    executors_start_together,
    sampling_without_chance,
    seeds_put_back,
)


def pytest_configure():
    """A shell's background job ignores Ctrl-C, and so would each script that a test starts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("ray") and not is_isolated():
            item.add_marker(pytest.mark.skip(reason=NOT_ISOLATED))
        if item.get_closest_marker("recipes") and not is_isolated():
            item.add_marker(pytest.mark.skip(reason="Run this test with scripts/test-recipes."))


@pytest.fixture(scope="session")
def cluster():
    """The Ray cluster, started once for all tests."""
    return Cluster()


@pytest.fixture
def spot(cluster):
    """A running spot node, in a cluster whose CPUs are all free."""
    node = cluster.spot()
    cluster.await_idle()
    return node


@pytest.fixture
def on_spot(spot, tmp_path):
    """Flags for a job whose one executor runs on the spot node, away from the driver."""
    file = tmp_path / "executors.json"
    file.write_text(json.dumps([{"type": "transient"}]))
    return ["--onyx_cluster=ray", f"--onyx_executors={file}"]


@pytest.fixture
def unshared():
    """A folder that only the driver's node has."""
    with tempfile.TemporaryDirectory(dir=OWN) as folder:
        yield Path(folder)
