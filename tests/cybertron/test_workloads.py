"""The benchmark's workloads, with Cybertron on, across two Ray nodes."""

import apache_beam as beam
import pytest

from benchmarks.cybertron.paper import WORKLOADS
from onyx_beam_runner.reports.cybertron import edge_savings
from tests.support import REFERENCE, run
from tests.support.ray_cluster import run_on_ray

pytestmark = pytest.mark.ray


def test_the_cybertron_workloads_give_beams_results(spot):
    def build(pipeline):
        return [
            pipeline
            | f"{name}/Create" >> beam.Create(list(workload.records(600, 0)))
            | f"{name}/Group" >> beam.GroupByKey()
            | f"{name}/Consume" >> workload.consumer()
            | f"{name}/Show" >> beam.Map(lambda out, name: (name, repr(out)), name)
            for name, workload in WORKLOADS.items()
        ] | beam.Flatten()

    expected = sorted(run(build, runner=REFERENCE).elements)
    found = run_on_ray(build, "--onyx_cybertron=on")

    assert {name for name, _ in expected} == set(WORKLOADS)
    assert sorted(found.elements) == expected
    assert any(edge.records_shrunk for edge in edge_savings(found.result.record).values())
