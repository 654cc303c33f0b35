"""Converting between Arrow tables and rows a column at a time, where Beam goes cell by cell."""

from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.transforms.window import GlobalWindows

_ROWS_AT_ONCE = 4096


def rows_of(table: pa.Table) -> Iterator[tuple[Any, ...]]:
    return chain.from_iterable(
        zip(*(column.to_pylist() for column in batch.columns), strict=True)
        for batch in table.to_batches(_ROWS_AT_ONCE)
    )


class TableToDicts(beam.DoFn):
    def process(self, table: pa.Table) -> Iterable[dict[str, Any]]:
        rows = rows_of(table) if table.num_columns else repeat((), table.num_rows)
        return map(dict, map(zip, repeat(table.column_names), rows))


class DictsToTables(beam.DoFn):
    """Gathers the dicts of the global window into tables, each of which becomes a row group."""

    def __init__(self, schema: pa.Schema, table_bytes: int, batch_rows: int) -> None:
        self._schema, self._table_bytes, self._batch_rows = schema, table_bytes, batch_rows

    def start_bundle(self) -> None:
        self._columns: list[Any] = [(field.name, field.nullable, []) for field in self._schema]
        self._batches: list[pa.RecordBatch] = []
        self._bytes = 0

    def process(self, row: Any) -> Iterable[Any]:
        for name, nullable, cells in self._columns:
            cells.append(None if nullable and name not in row else row[name])
        return self._tables(self._table_bytes) if len(cells) >= self._batch_rows else ()

    def finish_bundle(self) -> Iterable[Any]:
        return self._tables(least_bytes=0)

    def _tables(self, least_bytes: int) -> list[Any]:
        columns = [cells for _, _, cells in self._columns]
        if columns[0]:
            arrays = list(map(pa.array, columns, self._schema.types))
            self._batches.append(pa.RecordBatch.from_arrays(arrays, schema=self._schema))
            self._bytes += self._batches[-1].get_total_buffer_size()
        for cells in columns:
            cells.clear()
        if not self._batches or self._bytes < least_bytes:
            return []
        table, self._batches, self._bytes = pa.Table.from_batches(self._batches), [], 0
        return [GlobalWindows.windowed_value_at_end_of_window(table)]
