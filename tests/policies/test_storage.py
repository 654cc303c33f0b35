"""The built-in policies, and what happens when memory or the disk runs out."""

import os
from pathlib import Path

import apache_beam as beam
import pytest

from onyx_runtime.errors import OnyxError
from tests.policies.jobs import checksum, grouped_noise, noise, noise_checksums
from tests.support import read_shards, run, run_script
from tests.support.groups import is_lazy
from tests.support.job_records import attempts_of

pytestmark = pytest.mark.usefixtures("whole_tasks")
COMBINATIONS = ["", "pull,disk", "pull,memory", "push,memory", "push,disk", "push"]


@pytest.mark.long
@pytest.mark.parametrize("slots", [1, 3])
@pytest.mark.parametrize("policies", COMBINATIONS)
def test_every_combination_gives_the_same_files(policies, slots, tmp_path):
    def build(pipeline):
        sums = grouped_noise(pipeline)
        total = beam.pvalue.AsSingleton(sums | beam.Values() | beam.CombineGlobally(sum))
        shares = sums | beam.MapTuple(lambda key, own, total=0: (key, total - own), total)
        joined = (sums, shares) | beam.CoGroupByKey()
        _ = joined | beam.io.WriteToText(str(tmp_path / "out"))
        return joined

    done = run(build, f"--onyx_policy={policies}", f"--onyx_executors={slots}")
    total = sum(own for _, own in noise_checksums())
    expected = [(key, ([own], [total - own])) for key, own in noise_checksums()]
    assert sorted(done.elements) == expected
    assert sorted(read_shards(tmp_path / "out")) == sorted(map(str, expected))
    assert bool(done.totals["spilled_bytes"]) == ("disk" in policies)


def test_policies_that_conflict_are_refused():
    with pytest.raises(
        ValueError, match="cannot be disk, because store_in_memory set it to memory"
    ):
        run(grouped_noise, "--onyx_policy=memory,disk")


@pytest.mark.parametrize("policies", ["", "push"])
def test_the_default_spills_and_a_hot_group_can_be_read_twice(policies, tmp_path):
    def twice(key, values):
        first, second = checksum(key, values), checksum(key, values)
        assert first == second
        return *first, is_lazy(values)

    def build(pipeline):
        hot = pipeline | "Hot" >> beam.Create(range(8)) | beam.FlatMap(noise, keys=1)
        cold = pipeline | "Cold" >> beam.Create([(1, b"cold")])
        return (hot, cold) | beam.Flatten() | beam.GroupByKey() | beam.MapTuple(twice)

    spills = tmp_path / "spills"
    done = run(build, "--onyx_memory=1M", f"--onyx_temp_dir={spills}", f"--onyx_policy={policies}")
    [hot] = noise_checksums(8, keys=1)
    assert sorted(done.elements) == [(*hot, True), (*checksum(1, [b"cold"]), False)]
    assert done.totals["spilled_bytes"] > 6e6
    assert not list(spills.iterdir())


def test_a_side_input_that_does_not_fit_is_read_lazily():
    def build(pipeline):
        side = pipeline | beam.Create(range(4)) | beam.FlatMap(noise, keys=1) | beam.Values()
        use = beam.Map(
            lambda _, values: (*checksum(0, values), is_lazy(values)),
            beam.pvalue.AsIter(side),
        )
        return pipeline | "Main" >> beam.Create(range(3)) | use

    [expected] = noise_checksums(keys=1)
    assert run(build, "--onyx_memory=1M").elements == [(*expected, True)] * 3


def test_a_reshuffle_spreads_elements_that_each_fill_a_buffer():
    def build(pipeline):
        large = pipeline | beam.Impulse() | beam.FlatMap(lambda _: [bytes(200_000)] * 8)
        return large | beam.Reshuffle() | "Use" >> beam.Map(len)

    done = run(build, "--onyx_memory=1M", "--onyx_cybertron=off")
    assert done.elements == [200_000] * 8
    assert len(attempts_of(done, "Use")) == 8


@pytest.mark.parametrize("dataflow", ["pull", "push"])
def test_memory_only_fails_and_says_what_to_change(dataflow):
    with pytest.raises(OnyxError, match=r"does not fit.*Raise --onyx_memory.*--onyx_policy"):
        run(grouped_noise, "--onyx_memory=1M", f"--onyx_policy={dataflow},memory")


def test_memory_only_groups_without_the_disk():
    def build(pipeline):
        return grouped_noise(pipeline, keys=1)

    done = run(build, "--onyx_memory=8M", "--onyx_policy=memory")
    assert done.elements == noise_checksums(keys=1)
    assert done.totals["spilled_bytes"] == 0
    assert run(build, "--onyx_memory=8M").totals["spilled_bytes"] > 0


def test_pushed_to_disk_a_consumer_finds_one_file_of_every_producer(tmp_path):
    spills = tmp_path / "spills"

    def look(_):
        channels = [path for path in Path(spills).glob("*/*") if os.stat(path).st_size > 100_000]
        return sorted(path.parent.name for path in channels)

    def build(pipeline):
        return grouped_noise(pipeline, producers=8) | beam.Map(look)

    done = run(build, "--onyx_policy=push,disk", f"--onyx_temp_dir={spills}")
    assert len(attempts_of(done, "Noise")) == 8
    assert all(len(folders) == len(set(folders)) == 2 for folders in done.elements)


@pytest.mark.long
def test_a_full_disk_fails_the_job_and_leaves_nothing(tmp_path):
    source = """
        import os, resource, sys
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        import apache_beam as beam

        for flag in ("--onyx_policy=pull,disk", "--onyx_policy=push,disk", "--onyx_memory=16M"):
            try:
                with beam.Pipeline(argv=[*sys.argv[1:], flag]) as pipeline:
                    pairs = pipeline | beam.Create(range(60)) | beam.Map(
                        lambda _: (0, os.urandom(100_000))
                    )
                    pairs | beam.GroupByKey() | beam.MapTuple(lambda _, values: max(values))
            except RuntimeError as error:
                print(error, os.listdir("spills"))
    """
    done = run_script(tmp_path, source, "--onyx_executors=2", "--onyx_temp_dir=spills")
    lines = done.stdout.splitlines()
    assert len(lines) == 3, done.stderr
    for line in lines:
        assert line.startswith("The disk is full") and "--onyx_temp_dir" in line
        assert line.endswith(" []")
