"""Beam's DoFns that turn Arrow tables into dicts for Parquet, and back."""

from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.io import parquetio

from cybertron_transforms.compat.probes import probe


def is_table_to_dicts(fn: beam.DoFn) -> bool:
    return type(fn) is parquetio._ArrowTableToRowDictionaries


def dicts_to_table_settings(fn: Any) -> tuple[pa.Schema, int, int] | None:
    """For the DoFn that gathers dicts: the schema, the bytes of a table and the rows of a batch."""
    is_it = type(fn) is parquetio._RowDictionariesToArrowTable
    return (fn._schema, fn._row_group_buffer_size, fn._buffer_size) if is_it else None


@probe("how Parquet rows are converted")
def parquet_steps() -> bool:
    table = pa.table({})
    writer = parquetio._RowDictionariesToArrowTable(table.schema, 2, 3)
    is_known = is_table_to_dicts(parquetio._ArrowTableToRowDictionaries())
    return is_known and dicts_to_table_settings(writer) == (table.schema, 2, 3)
