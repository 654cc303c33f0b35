"""Inputs and outputs that the nodes do not share."""

import apache_beam as beam
import pytest
from apache_beam.io import fileio

from onyx_runtime.errors import OnyxError
from tests.support.held_jobs import Background, Gate
from tests.support.ray_cluster import OWN, run_on_ray

pytestmark = pytest.mark.ray


def copy_on(spot, folder):
    copy = spot.own / folder.relative_to(OWN)
    copy.mkdir()
    return copy


def test_a_match_that_differs_on_a_node_fails_the_job(on_spot, unshared):
    (unshared / "part-0").write_text("only the driver has this\n")

    with pytest.raises(OnyxError, match=r"do not share.*part-\*' matches other files"):
        run_on_ray(lambda p: p | fileio.MatchFiles(f"{unshared}/part-*"), *on_spot)


def test_files_that_only_another_node_has_are_noticed_wherever_the_task_runs(
    spot, unshared, tmp_path
):
    (unshared / "part-0").touch()
    (copy_on(spot, unshared) / "part-1").touch()
    gate = Gate(tmp_path)

    def build(pipeline):
        ready = pipeline | beam.Create(range(16)) | beam.ParDo(gate) | beam.combiners.ToList()
        patterns = ready | beam.Map(lambda _: f"{unshared}/part-*")
        return patterns | fileio.MatchAll() | beam.Map(lambda file: file.path)

    job = Background(run_on_ray, build, "--onyx_policy=pado")  # It matches on the driver's node.
    job.wait_until(lambda: gate.held_on("spot"))
    gate.open()

    with pytest.raises(OnyxError, match=f"matches other files on node {spot.ip}"):
        job.result()


def test_a_folder_can_be_declared_each_nodes_own(spot, on_spot, unshared):
    (copy_on(spot, unshared) / "part-1").touch()

    def build(pipeline):
        return pipeline | fileio.MatchFiles(f"{unshared}/*") | beam.Map(lambda file: file.path)

    found = run_on_ray(build, *on_spot, f"--onyx_node_paths={unshared}").elements

    assert found == [f"{unshared}/part-1"]


def test_output_that_would_stay_on_a_node_fails_the_job(spot, on_spot, unshared):
    copy = copy_on(spot, unshared)

    with pytest.raises(OnyxError, match="the driver cannot see what a node writes"):
        run_on_ray(lambda p: p | beam.Create([1]) | beam.io.WriteToText(f"{unshared}/o"), *on_spot)

    assert list(copy.iterdir()) == []


def test_equal_copies_can_be_read_but_not_ones_that_differ(spot, on_spot, unshared):
    copy = copy_on(spot, unshared)
    for folder in (unshared, copy):
        (folder / "part-0").write_text("a\nb\n")

    def build(pipeline):
        return pipeline | beam.io.ReadFromText(f"{unshared}/part-*")

    assert sorted(run_on_ray(build, *on_spot).elements) == ["a", "b"]
    (copy / "part-0").write_text("a\nc\n")
    with pytest.raises(OnyxError, match="differs from the driver's"):
        run_on_ray(build, *on_spot)


def test_a_remote_folder_that_a_node_cannot_see_fails_the_job(on_spot, unshared):
    flags = ["--onyx_policy=remote", f"--onyx_remote_dir={unshared}"]

    with pytest.raises(OnyxError, match="an executor cannot see"):
        run_on_ray(lambda p: p | beam.Create([1, 2]), *on_spot, *flags)

    assert list(unshared.iterdir()) == []
