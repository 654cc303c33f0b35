"""Inputs and outputs that the nodes do not share."""

import apache_beam as beam
import pytest
from apache_beam.io import fileio

from onyx_runtime.errors import OnyxError
from tests.ray.cluster import OWN, run_on_ray


def copy_on(spot, folder):
    copy = spot.own / folder.relative_to(OWN)
    copy.mkdir()
    return copy


def test_a_match_that_differs_on_a_node_fails_the_job(on_spot, unshared):
    (unshared / "part-0").write_text("only the driver has this\n")

    with pytest.raises(OnyxError, match=r"do not share.*part-\*' matches other files"):
        run_on_ray(lambda p: p | fileio.MatchFiles(f"{unshared}/part-*"), *on_spot)


def test_output_that_would_stay_on_a_node_fails_the_job(spot, on_spot, unshared):
    copy = copy_on(spot, unshared)

    with pytest.raises(OnyxError, match="the driver cannot see what a node writes"):
        run_on_ray(lambda p: p | beam.Create([1]) | beam.io.WriteToText(f"{unshared}/o"), *on_spot)

    assert list(copy.iterdir()) == []


def test_equal_copies_can_be_read_but_not_files_that_the_driver_lacks(spot, on_spot, unshared):
    copy = copy_on(spot, unshared)
    for folder in (unshared, copy):
        (folder / "part-0").write_text("a\nb\n")

    def build(pipeline):
        return pipeline | beam.io.ReadFromText(f"{unshared}/part-*")

    assert sorted(run_on_ray(build, *on_spot).elements) == ["a", "b"]
    (copy / "part-1").write_text("c\n")
    with pytest.raises(OnyxError, match="matches other files on a node"):
        run_on_ray(build, *on_spot)


def test_a_remote_folder_that_a_node_cannot_see_fails_the_job(on_spot, unshared):
    flags = ["--onyx_policy=remote", f"--onyx_remote_dir={unshared}"]

    with pytest.raises(OnyxError, match="an executor cannot see"):
        run_on_ray(lambda p: p | beam.Create([1, 2]), *on_spot, *flags)

    assert list(unshared.iterdir()) == []
