"""Who can call an executor, and what other users of the cluster can read."""

import io
import json
import zipfile

import pytest

from onyx_runtime.master import fleet
from tests.clusters.strangers import STRANGERS, is_refused
from tests.support.held_jobs import EXPECTED, Background, Gate, grouping
from tests.support.ray_cluster import actors, run_on_ray

pytestmark = pytest.mark.ray


@pytest.fixture
def joined(monkeypatch):
    """The address of each executor that joins, with the master's credentials."""
    found, link = [], fleet.Link

    def noting(network, address, *rest):
        found.append((address, network.credentials))
        return link(network, address, *rest)

    monkeypatch.setattr(fleet, "Link", noting)
    return found


def test_a_running_job_lets_nobody_in_and_publishes_only_code(
    spot, on_spot, joined, tmp_path, monkeypatch
):
    from ray.experimental.internal_kv import _internal_kv_get
    from ray.util.state import get_actor

    monkeypatch.setenv("DRIVERS_SECRET", "hunter2")
    gate = Gate(tmp_path)
    job = Background(run_on_ray, grouping(gate), *on_spot)
    job.wait_until(lambda: gate.held_on("spot"))
    [(address, credentials)] = joined

    refused = {name: is_refused(name, address, credentials) for name in STRANGERS}
    assert not is_refused("member", address, credentials)
    [actor] = actors("ALIVE")
    published = get_actor(actor.actor_id).serialized_runtime_env
    [uri] = json.loads(published)["py_modules"]
    archive = zipfile.ZipFile(io.BytesIO(_internal_kv_get(uri)))
    gate.open()

    assert sorted(job.result().elements) == EXPECTED
    assert address.location.startswith(f"{spot.ip}:")
    assert refused == dict.fromkeys(STRANGERS, True)
    assert "hunter2" not in published
    assert "tests/support/held_jobs.py" in archive.namelist()
    assert [name for name in archive.namelist() if not name.endswith(".py")] == []
    logs = b"".join(log.read_bytes() for log in spot.own.glob("ray/*/logs/*") if log.is_file())
    assert logs
    assert b"PRIVATE KEY" not in logs
    assert credentials.secret.hex().encode() not in logs
