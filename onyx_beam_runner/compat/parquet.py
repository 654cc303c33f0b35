"""Beam's DoFns that turn Arrow tables into dicts for Parquet, and back."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
from apache_beam.io import parquetio

from cybertron_transforms.compat.probes import probe


def is_table_to_dicts(fn: beam.DoFn) -> bool:
    return type(fn) is parquetio._ArrowTableToRowDictionaries


def dicts_to_table_settings(fn: Any) -> tuple[pa.Schema, int, int] | None:
    """For the DoFn that gathers dicts: the schema, the bytes of a table and the rows of a batch."""
    is_it = type(fn) is parquetio._RowDictionariesToArrowTable
    return (fn._schema, fn._row_group_buffer_size, fn._buffer_size) if is_it else None


def read_past_empty_row_groups() -> None:
    """Mends Beam's Parquet source in this process, for `ReadFromParquet` and `ReadAllFrom...`."""
    if parquet_row_groups:
        parquetio._ParquetSource.read_records = _row_groups


def _row_groups(source: Any, path: str, tracker: Any) -> Iterator[pa.Table]:
    """The row groups that start in the tracker's range. An empty one may give 0 as its start, at
    which Beam's reader stops or fails, so it goes with the one before it."""
    with source.open_file(path) as file:
        table, start = pq.ParquetFile(file), 0
        for index in range(table.num_row_groups):
            if has_rows := table.metadata.row_group(index).num_rows:
                start = parquetio._ParquetUtils.get_offset(table, index)
            if tracker.start_position() <= start < tracker.stop_position():
                if has_rows:
                    tracker.try_claim(start)  # For the progress bar.
                yield table.read_row_group(index, source._columns)


@probe("how Parquet files are read")
def parquet_row_groups() -> bool:
    source = parquetio._ParquetSource("a", validate=False, columns=["b"])
    code = parquetio._ParquetSource.__init__.__code__
    is_plain = code.co_argcount == 5  # Another option might change what is read.
    return is_plain and source._columns == ["b"] and callable(parquetio._ParquetUtils.get_offset)


@probe("how Parquet rows are converted")
def parquet_steps() -> bool:
    table = pa.table({})
    writer = parquetio._RowDictionariesToArrowTable(table.schema, 2, 3)
    is_known = is_table_to_dicts(parquetio._ArrowTableToRowDictionaries())
    return is_known and dicts_to_table_settings(writer) == (table.schema, 2, 3)
