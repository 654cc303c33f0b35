import json
import os

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.io import fileio
from apache_beam.io.iobase import BoundedSource, SourceBundle
from apache_beam.io.range_trackers import OffsetRangeTracker, UnsplittableRangeTracker
from apache_beam.options.value_provider import StaticValueProvider

from onyx_ir.properties import FINAL
from tests.support import ONYX, read_shards, run

RECORDS = [{"n": n, "name": f"row {n}"} for n in range(50)]
LINES = [json.dumps(record) for record in RECORDS]
AVRO = {
    "type": "record",
    "name": "Row",
    "fields": [{"name": "n", "type": "long"}, {"name": "name", "type": "string"}],
}
ARROW = pa.schema([("n", pa.int64()), ("name", pa.string())])
FORMATS = {
    "text": (LINES, beam.io.WriteToText, beam.io.ReadFromText),
    "parquet": (RECORDS, lambda to: beam.io.WriteToParquet(to, ARROW), beam.io.ReadFromParquet),
    "avro": (RECORDS, lambda to: beam.io.WriteToAvro(to, AVRO), beam.io.ReadFromAvro),
    "tfrecord": ([s.encode() for s in LINES], beam.io.WriteToTFRecord, beam.io.ReadFromTFRecord),
}


def leave_old_files(folder, names):
    for name in names:
        (folder / name).write_text("old\n")


def write_lines(folder, lines=LINES, flags=(), **options):
    write = fileio.WriteToFiles(str(folder), **options)
    return run(lambda p: p | beam.Create(lines) | write, *flags)


@pytest.mark.parametrize("name", FORMATS)
def test_what_is_written_is_read_back_without_an_earlier_runs_shards(name, tmp_path):
    records, write, read = FORMATS[name]
    leave_old_files(tmp_path, [f"out-{n:05}-of-00017" for n in range(17)])
    written = run(lambda p: p | beam.Create(records) | write(str(tmp_path / "out"))).elements
    assert len(written) > 1
    assert sorted(written) == sorted(map(str, tmp_path.iterdir()))
    found = run(lambda p: p | read(str(tmp_path / "out*"))).elements
    assert sorted(found, key=str) == sorted(records, key=str)


def test_write_to_files_replaces_only_its_own_earlier_shards(tmp_path):
    others = ["out-00001-of-00017.bak", "out-1-of-17", "out-00020-of-00017", "b-00001-of-00017"]
    leave_old_files(tmp_path, [*(f"out-{n:05}-of-00017" for n in range(17)), *others])
    results = write_lines(tmp_path, file_naming=fileio.default_file_naming("out")).elements
    names = [result.file_name for result in results]
    assert len(names) > 1
    assert sorted(os.listdir(tmp_path)) == sorted(names + others)
    assert sorted(line for name in names for line in (tmp_path / name).open()) == sorted(
        f"{line}\n" for line in LINES
    )


@pytest.mark.parametrize("shards", [3, 5])
def test_write_to_files_writes_no_more_files_than_shards(tmp_path, shards):
    write_lines(tmp_path, shards=shards)
    assert len(os.listdir(tmp_path)) <= shards
    assert sorted(read_shards(tmp_path / "output")) == sorted(LINES)


def test_write_to_files_shuffles_no_record_unless_given_shards(tmp_path):
    write_lines(tmp_path)
    assert len(os.listdir(tmp_path)) > fileio.WriteToFiles.DEFAULT_SHARDING


def test_no_shard_is_empty_while_there_are_elements_for_all(tmp_path):
    def build(p):
        numbers = p | beam.Create(map(str, range(12)))
        sinks = [beam.io.WriteToText(f"{tmp_path}/{n}", num_shards=10) for n in range(3)]
        return [numbers | f"Write{n}" >> sink for n, sink in enumerate(sinks)] | beam.Flatten()

    assert len(run(build).elements) == 30
    assert all(file.stat().st_size for file in tmp_path.iterdir())
    assert sorted(map(int, read_shards(tmp_path / "0"))) == list(range(12))


def test_parquet_row_groups_without_rows_hide_no_others(tmp_path):
    layouts = [[[1, 2], [], [3]], [[], [4]], [[5], []], [[]], [[6] * 500, [], [], [7] * 500]]
    for number, groups in enumerate(layouts):
        schema = pa.schema([("n", pa.int64())])
        with pq.ParquetWriter(tmp_path / str(number), schema, use_dictionary=False) as writer:
            for values in groups:
                writer.write_table(pa.table({"n": values}, schema))
    pattern = f"{tmp_path}/*"
    reads = beam.io.ReadFromParquet(pattern), beam.Create([pattern]) | beam.io.ReadAllFromParquet()
    found = run(lambda p: [p | read for read in reads] | beam.Flatten()).elements
    assert sorted(row["n"] for row in found) == sorted([1, 2, 3, 4, 5, *[6, 7] * 500] * 2)


def test_a_file_of_this_job_is_never_taken_for_an_earlier_one(tmp_path):
    def build(p):
        one = p | "One" >> beam.Create(["x"]) | "Few" >> fileio.WriteToFiles(str(tmp_path))
        many = p | "Many" >> beam.Create(LINES) | "More" >> fileio.WriteToFiles(str(tmp_path))
        return (one, many) | beam.Flatten()

    run(build)
    assert sorted(read_shards(tmp_path / "output")) == sorted(["x", *LINES])


def test_destinations_with_one_naming_delete_an_earlier_shard_once(tmp_path):
    leave_old_files(tmp_path, ["output-00000-of-00002", "output-00001-of-00002"])
    write_lines(tmp_path, ["a", "b"], destination=lambda line: line)
    assert os.listdir(tmp_path) == ["output-00000-of-00001"]


@pytest.mark.parametrize("name", ["logs", ""])
def test_a_folder_with_a_files_name_is_not_deleted(name, tmp_path):
    (tmp_path / "logs").mkdir()
    leave_old_files(tmp_path, ["logs/mine"])
    with pytest.raises(Exception, match="the name of a folder"):
        write_lines(tmp_path, file_naming=lambda *_: name)
    assert (tmp_path / "logs" / "mine").read_text() == "old\n"


@pytest.mark.parametrize(
    "options",
    [
        {"file_naming": fileio.single_file_naming("all")},
        {"file_naming": lambda *_: "all"},
        {"file_naming": lambda *_: "all", "flags": ["--runtime_type_check"]},
        {"file_naming": fileio.default_file_naming("all"), "shards": 1},
    ],
)
def test_a_sink_that_wants_one_file_gets_every_line_in_it(options, tmp_path):
    write_lines(tmp_path, **options)
    [file] = tmp_path.iterdir()
    assert file.read_text().splitlines() == LINES


def test_each_destination_gets_its_one_file(tmp_path):
    lines = [f"{n % 30} {n}" for n in range(90)]
    options = {"destination": lambda line: line.split()[0], "file_naming": lambda *at: at[-1]}
    write_lines(tmp_path, lines, **options)
    assert {file.name: file.read_text().splitlines() for file in tmp_path.iterdir()} == {
        str(n): lines[n::30] for n in range(30)
    }


@pytest.mark.parametrize("has_own_folder", [False, True])
def test_a_failed_attempt_leaves_no_file_behind(tmp_path, has_own_folder):
    temporary = StaticValueProvider(str, str(tmp_path / "out")) if has_own_folder else None

    def fail_once(line):
        if line == LINES[-1] and not (tmp_path / "failed").exists():
            (tmp_path / "failed").touch()
            raise OSError("once")
        return line

    def build(p):
        lines = p | beam.Create(LINES) | beam.Map(fail_once)
        return lines | fileio.WriteToFiles(str(tmp_path / "out"), temp_directory=temporary)

    results = run(build, "--onyx_max_attempts=2").elements
    assert (tmp_path / "failed").exists()
    assert sorted(os.listdir(tmp_path / "out")) == sorted(result.file_name for result in results)
    assert sorted(read_shards(tmp_path / "out" / "output")) == sorted(LINES)


def test_a_temporary_folder_of_the_users_is_left_alone(tmp_path):
    leave_old_files(tmp_path, ["notes"])
    write_lines(tmp_path / "out", temp_directory=StaticValueProvider(str, str(tmp_path)))
    assert sorted(os.listdir(tmp_path)) == ["notes", "out"]


class Unmeasured(BoundedSource):
    def __init__(self, size, parts):
        self.size, self.parts = size, parts

    def estimate_size(self):
        if self.size is NotImplemented:
            raise NotImplementedError
        return self.size

    def split(self, desired_bundle_size, start_position=None, stop_position=None):
        return [
            SourceBundle(None if self.size is None else 0.5, self, n, n + 1)
            for n in range(self.parts)
        ]

    def get_range_tracker(self, start, stop):
        return UnsplittableRangeTracker(OffsetRangeTracker(start, stop))

    def read(self, tracker):
        if tracker.try_claim(tracker.start_position()):
            yield tracker.start_position()


@pytest.mark.parametrize(("size", "parts"), [(None, 1), (NotImplemented, 9), (10**15, 3), (0, 0)])
def test_a_source_need_not_know_its_size(size, parts):
    found = run(lambda p: p | beam.io.Read(Unmeasured(size, parts))).elements
    assert sorted(found) == list(range(parts))


def test_a_sink_is_known_in_a_pipeline_rebuilt_from_its_proto(tmp_path):
    p = beam.Pipeline(argv=[ONYX])
    _ = p | beam.Create(LINES) | beam.io.WriteToText(str(tmp_path / "out"))
    stages = p.run(test_runner_api=True).record.plan.stages
    final = [v.name for stage in stages for v in stage.vertices if v.get(FINAL, False)]
    assert "WriteToText/Write/WriteImpl/FinalizeWrite" in final
