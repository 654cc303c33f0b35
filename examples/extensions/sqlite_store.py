"""A data store: each executor keeps its shuffle data in an SQLite database.

--onyx_policy=examples.extensions.sqlite_store:POLICY
"""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from onyx_beam_runner.extend import (
    Dag,
    DataStore,
    Frame,
    PieceId,
    Policy,
    StorageFullError,
    StoreContext,
    annotates,
    properties,
)

_SCHEMA = """
    PRAGMA synchronous = OFF;  -- What a crash loses is computed again.
    CREATE TABLE frames (channel, task, attempt, lane, part, data);
    CREATE INDEX by_key ON frames (channel, task, attempt, lane, part);
"""
_FIND = """
    SELECT rowid FROM frames WHERE (channel, task, attempt, lane, part) = (?, ?, ?, ?, ?)
    ORDER BY rowid
"""


class SqliteStore(DataStore):
    name = "sqlite"

    def __init__(self, context: StoreContext) -> None:
        super().__init__(context)
        self._path = context.scratch.made() / "frames.sqlite"
        self._database = sqlite3.connect(self._path, check_same_thread=False)
        self._database.executescript(_SCHEMA)
        self._lock = threading.Lock()

    def append(self, piece: PieceId, frames: Sequence[Frame]) -> None:
        rows = [(*piece, *frame) for frame in frames]
        try:
            with self._lock, self._database:
                self._database.executemany("INSERT INTO frames VALUES (?, ?, ?, ?, ?, ?)", rows)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_FULL:
                raise StorageFullError(f"The disk that holds {self._path} is full.") from None
            raise

    def read(self, piece: PieceId, partitions: Sequence[int], receipt: bytes) -> Iterator[Frame]:
        """A frame at a time, so that neither the lock nor a whole partition is held."""
        for partition in partitions:
            for row in self._query(_FIND, *piece, partition):
                for data in self._query("SELECT data FROM frames WHERE rowid = ?", row):
                    yield Frame(partition, data)

    def drop(self, channel: int) -> None:
        self._query("DELETE FROM frames WHERE channel = ?", channel)

    def _query(self, sql: str, *arguments: object) -> list[Any]:
        with self._lock, self._database:
            return [value for (value,) in self._database.execute(sql, arguments)]


@annotates(properties.DATA_STORE)
def shuffle_through_sqlite(dag: Dag) -> Dag:
    return dag.annotated(properties.DATA_STORE, dict.fromkeys(dag.shuffles(), SqliteStore.name))


POLICY = Policy(
    "sqlite", "Keep shuffles in SQLite.", [shuffle_through_sqlite], plugins=[SqliteStore]
)
