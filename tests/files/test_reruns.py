"""After a run, the files under a sink's prefix are that run's result and nothing else."""

import apache_beam as beam
import pytest

from tests.support import ONYX, read_shards


def write(prefix, values, executors, **options):
    with beam.Pipeline(argv=[ONYX, f"--onyx_executors={executors}"]) as pipeline:
        _ = pipeline | beam.Create(values) | beam.io.WriteToText(str(prefix), **options)


@pytest.mark.parametrize(
    "options",
    [{}, {"file_name_suffix": ".txt"}, {"shard_name_template": "_SSNN"}, {"num_shards": 3}],
)
def test_a_rerun_replaces_shards_of_any_count(tmp_path, options):
    write(tmp_path / "o[u]t", range(40), 2, **{**options, "num_shards": 0})
    write(tmp_path / "o[u]t", ["new", "too"], 1, **options)
    assert sorted(line for path in tmp_path.iterdir() for line in path.read_text().split()) == [
        "new",
        "too",
    ]


def test_a_relative_prefix_is_replaced_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for prefix in ("out", "./out", "sub/../out", ".//out"):
        (tmp_path / "sub").mkdir(exist_ok=True)
        write(prefix, range(40), 2)
        write(prefix, ["new"], 1)
        assert read_shards(tmp_path / "out") == ["new"]


def test_fixed_shards_of_the_same_size_are_not_taken_for_the_new_ones(tmp_path):
    write(tmp_path / "out", ["old"], 1, num_shards=3)
    write(tmp_path / "out", ["new"], 1, num_shards=3)
    assert read_shards(tmp_path / "out") == ["new"]


def test_an_empty_result_replaces_the_earlier_one(tmp_path):
    write(tmp_path / "out", range(40), 2)
    write(tmp_path / "out", [], 2, skip_if_empty=True)
    assert list(tmp_path.glob("out*")) == []


def test_files_that_the_sink_could_not_have_written_are_kept(tmp_path):
    others = ["out-notes", "out-1-of-2", "out-00000-of-00002.bak", "out-x-00000-of-00002"]
    others += ["out-00007-of-00002", "output-00000-of-00002"]
    for name in others:
        (tmp_path / name).write_text("mine")
    write(tmp_path / "out", ["new"], 1)
    assert {path.name for path in tmp_path.iterdir()} == {*others, "out-00000-of-00001"}


def test_two_sinks_with_one_prefix_keep_each_others_shards(tmp_path):
    write(tmp_path / "other", ["old"], 1, num_shards=2)
    with beam.Pipeline(argv=[ONYX, "--onyx_executors=2"]) as pipeline:
        lines = pipeline | beam.Create(["a", "b"])
        shards = lines | "Three" >> beam.io.WriteToText(f"{tmp_path}/out", num_shards=3)
        count = shards | beam.combiners.Count.Globally()
        _ = count | "One" >> beam.io.WriteToText(f"{tmp_path}/./out", num_shards=1)
        _ = lines | "Other" >> beam.io.WriteToText(f"{tmp_path}/other", num_shards=1)
    assert sorted(read_shards(tmp_path / "out")) == ["3", "a", "b"]
    assert sorted(read_shards(tmp_path / "other")) == ["a", "b"]


def test_shards_keep_the_order_of_the_input(tmp_path):
    write(tmp_path / "out", range(100), 2)
    assert read_shards(tmp_path / "out") == list(map(str, range(100)))
