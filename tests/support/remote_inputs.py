"""Files of each format, to measure how often a job downloads its input."""

import gzip
import io
import random

import apache_beam as beam
import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
from apache_beam.io.tfrecordio import _TFRecordUtil

from tests.support.pipelines import run

FORMATS = ["text", "delimited", "gzip", "parquet", "avro", "tfrecord"]


def make_input(kind, megabytes):
    """Returns the file's bytes, its count of records, and a function from its path to a reader."""
    rng, file = random.Random(0), io.BytesIO()
    lines = [rng.randbytes(500).hex() for _ in range(megabytes * 1000)]
    text = "\n".join(["header", *lines]).encode()
    match kind:
        case "text":
            return text, len(lines), lambda at: beam.io.ReadFromText(at, skip_header_lines=1)
        case "delimited":
            return text, len(lines) + 1, lambda at: beam.io.ReadFromText(at, delimiter=b"\n")
        case "gzip":
            data = gzip.compress(text, 1)
            return (
                data,
                len(lines) + 1,
                lambda at: beam.io.ReadFromText(at, compression_type="gzip"),
            )
        case "parquet":
            pq.write_table(pa.table({"line": lines}), file, row_group_size=len(lines) // 5)
            return file.getvalue(), len(lines), beam.io.ReadFromParquet
        case "avro":
            schema = {"type": "record", "name": "R", "fields": [{"name": "a", "type": "string"}]}
            fastavro.writer(file, schema, ({"a": line} for line in lines))
            return file.getvalue(), len(lines), beam.io.ReadFromAvro
    for line in lines[:1000]:  # Its checksums are slow.
        _TFRecordUtil.write_record(file, line.encode())
    return file.getvalue(), 1000, beam.io.ReadFromTFRecord


def count_records(reader, path, *flags):
    """The reader is made after the pipeline, whose flags say where the server is."""
    [count] = run(lambda p: p | reader(path) | beam.combiners.Count.Globally(), *flags).elements
    return count
