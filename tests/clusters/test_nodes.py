"""Nodes that come, go and fill up."""

import time

import apache_beam as beam
import psutil
import pytest

from onyx_runtime.errors import OnyxError
from tests.support import wait_for
from tests.support.held_jobs import EXPECTED, RECORDS, Background, Gate, grouping, start_held_script
from tests.support.ray_cluster import actor_processes, actors, run_on_ray

pytestmark = pytest.mark.ray


def executors(outcome):
    return [found for found in outcome.result.record.executors.values() if found.joined]


def executor_processes():
    return [p for actor in actor_processes() for p in (actor, *actor.children(recursive=True))]


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_node_that_is_briefly_away_costs_nothing(spot, tmp_path):
    gate = Gate(tmp_path, free=8)
    job = Background(run_on_ray, grouping(gate), "--onyx_policy=pado")
    job.wait_until(lambda: gate.held_on("spot"))

    spot.set_link("down")
    gate.open()
    time.sleep(5)
    spot.set_link("up")

    outcome = job.result()
    assert sorted(outcome.elements) == EXPECTED
    assert outcome.totals["executors_lost"] == 0
    assert {(e.spec.type, e.spec.slots) for e in executors(outcome)} == {
        ("reserved", 2),
        ("transient", 2),
    }


def test_killing_the_spot_node_under_pado_gives_each_record_once(spot, tmp_path):
    gate = Gate(tmp_path, free=8)
    job = Background(run_on_ray, grouping(gate), "--onyx_policy=pado")
    job.wait_until(lambda: gate.held_on("spot") and gate.passed_on("spot"))

    spot.kill()
    gate.open()

    outcome = job.result()
    assert sorted(outcome.elements) == EXPECTED
    assert outcome.totals["executors_lost"] == 1
    assert gate.passed_on("head") > 0


def test_a_node_that_arrives_is_used_and_one_that_drains_hands_over(cluster, tmp_path):
    cluster.remove_spot()
    cluster.await_idle()
    gate = Gate(tmp_path)
    job = Background(run_on_ray, grouping(gate))
    job.wait_until(lambda: gate.held_on("head"))

    spot = cluster.spot()
    job.wait_until(lambda: gate.held_on("spot"))
    spot.drain()
    gate.open("spot")
    job.wait_until(lambda: len(actor_processes()) == 1)
    spot.kill()
    gate.open()

    outcome = job.result()
    assert sorted(outcome.elements) == EXPECTED
    assert [e.cause for e in executors(outcome)] == ["", "was evicted"]
    assert outcome.totals["tasks_recomputed"] == 0


def test_a_spot_executor_without_room_is_stood_in_for_and_joins_later(cluster, tmp_path):
    cluster.remove_spot()
    cluster.await_idle()
    file = tmp_path / "executors.json"
    file.write_text('[{"type": "reserved"}, {"type": "transient"}]')
    gate = Gate(tmp_path)
    job = Background(run_on_ray, grouping(gate), "--onyx_policy=pado", f"--onyx_executors={file}")
    job.wait_until(lambda: gate.held_on("head"))

    cluster.spot()
    job.wait_until(lambda: gate.held_on("spot"))
    gate.open()

    assert sorted(job.result().elements) == EXPECTED


def test_an_executor_larger_than_any_node_is_refused_at_once(spot):
    with pytest.raises(OnyxError, match="no Ray node is that large"):
        run_on_ray(lambda p: p | beam.Create([1]), "--onyx_memory=1T")


def test_a_full_cluster_is_waited_for_but_not_for_ever(spot):
    import ray

    @ray.remote(num_cpus=2)
    class Tenant:
        pass

    tenants = [Tenant.remote() for _ in range(2)]
    ray.get([tenant.__ray_ready__.remote() for tenant in tenants])
    wait_for(lambda: "CPU" not in ray.available_resources())

    with pytest.raises(OnyxError, match=r"started no executor in 2 s\. One needs 1 CPU"):
        run_on_ray(lambda p: p | beam.Create([1]), "--onyx_ray_wait=2")

    wait_for(lambda: not actors("PENDING_CREATION"))
    job = Background(run_on_ray, lambda p: p | beam.Create([1]))
    job.wait_until(lambda: len(actors("PENDING_CREATION")) == 2)
    ray.kill(tenants[0])
    assert job.result().elements == [1]
    ray.kill(tenants[1])


def test_losing_every_executor_loses_no_work_with_the_remote_store(spot, tmp_path):
    before, after = Gate(tmp_path / "before"), Gate(tmp_path / "after")
    before.open()
    remote = tmp_path / "remote"
    job = Background(
        run_on_ray, grouping(before, after), "--onyx_policy=remote", f"--onyx_remote_dir={remote}"
    )
    job.wait_until(lambda: after.held_on("head") + after.held_on("spot"))

    processes = executor_processes()
    for actor in actor_processes():
        actor.kill()
    wait_for(lambda: not any(map(is_running, processes)))
    after.open()

    outcome = job.result()
    assert sorted(outcome.elements) == EXPECTED
    assert before.passed_on("head") + before.passed_on("spot") == RECORDS
    assert outcome.totals["tasks_recomputed"] == 0
    assert list(remote.iterdir()) == []


def test_a_killed_driver_leaves_no_actor_process_or_file(spot, on_spot, tmp_path):
    with start_held_script(tmp_path, "spot", *on_spot, "--onyx_policy=disk") as driver:
        processes = executor_processes()
        assert len(processes) == 4  # The actor, the fork server, the supervisor and a worker.
        assert list(spot.own.glob("onyx-*"))
        driver.kill()

    wait_for(lambda: not any(map(is_running, processes)))
    assert list(spot.own.glob("onyx-*")) == []
    wait_for(lambda: not actors("ALIVE"))
