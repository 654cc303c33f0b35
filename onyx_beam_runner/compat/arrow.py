"""Beam's conversions between Arrow tables and rows, done a column at a time."""

from collections.abc import Iterable, Iterator
from itertools import chain, repeat, starmap
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.io import parquetio
from apache_beam.typehints.arrow_type_compatibility import PyarrowBatchConverter

from onyx_beam_runner.compat.dofns import LoadedDoFn

_ROWS_AT_ONCE = 4096


def exploded(converter: Any, batch: Any) -> Iterable[Any]:
    """A batch's elements. Beam's converter would make an Arrow scalar of each cell."""
    if type(converter) is PyarrowBatchConverter:
        row_type = converter._element_type.user_type
        names = tuple(converter._arrow_schema.names)
        if getattr(row_type, "_fields", None) == names and batch.num_columns == len(names):
            return starmap(row_type, _rows(batch))
    return converter.explode_batch(batch)  # type: ignore[no-any-return]


def with_columnar_parquet(dofn: LoadedDoFn) -> LoadedDoFn:
    fn = dofn.fn
    if type(fn) is parquetio._ArrowTableToRowDictionaries and not (dofn.args or dofn.kwargs):
        return LoadedDoFn(_TableToDictionaries(), (), {})
    if type(fn) is parquetio._RowDictionariesToArrowTable:
        faster = _DictionariesToTable(fn._schema, fn._row_group_buffer_size, fn._buffer_size)
        return LoadedDoFn(faster, dofn.args, dofn.kwargs)
    return dofn


def _rows(table: pa.Table) -> Iterator[tuple[Any, ...]]:
    return chain.from_iterable(
        zip(*(column.to_pylist() for column in batch.columns), strict=True)
        for batch in table.to_batches(_ROWS_AT_ONCE)
    )


class _TableToDictionaries(beam.DoFn):
    def process(self, table: pa.Table) -> Iterable[dict[str, Any]]:
        rows = _rows(table) if table.num_columns else repeat((), table.num_rows)
        return map(dict, map(zip, repeat(table.column_names), rows))


class _DictionariesToTable(parquetio._RowDictionariesToArrowTable):
    """Beam's own asks Arrow for the schema's fields again for each cell."""

    def setup(self) -> None:
        self._fields = [(field.name, field.nullable) for field in self._schema]

    def process(self, row: Any, window: Any = beam.DoFn.WindowParam) -> list[Any]:
        columns, tables = self._buffer_for_window(window), []
        if len(columns[0]) >= self._buffer_size:
            self._flush_buffer(window)
            if self._record_batches_byte_size[window] >= self._row_group_buffer_size:
                tables.append(self._windowed_table(self._create_table(window), window))
        for column, (name, nullable) in zip(columns, self._fields, strict=True):
            column.append(None if nullable and name not in row else row[name])
        return tables
