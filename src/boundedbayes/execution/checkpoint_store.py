"""The finished runs of an unfinished study, in one SQLite file.

A batch is one transaction, so after any crash each run is stored once and completely, or not at
all.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import pyarrow as pa

from boundedbayes._core.errors import InputError
from boundedbayes.execution.worker import FAILURES_TABLE, RunOutcome
from boundedbayes.storage.manifest import create_corruption_error

# These names are part of directory format 1. `facts` is the study's metadata as JSON, a `layout`
# is an Arrow schema, and a `piece` is the index of a record batch within its run.
_SETUP_SCRIPT = """
    PRAGMA locking_mode = EXCLUSIVE;
    CREATE TABLE IF NOT EXISTS study (facts TEXT);
    CREATE TABLE IF NOT EXISTS runs (cell, replicate, failed, PRIMARY KEY (cell, replicate));
    CREATE TABLE IF NOT EXISTS layouts (name, layout BLOB, cell, PRIMARY KEY (name, layout));
    CREATE TABLE IF NOT EXISTS pieces (name, cell, replicate, piece, stream BLOB,
        PRIMARY KEY (name, cell, replicate, piece));
"""


class StoredBatch(NamedTuple):
    """Consecutive rows of one table of one run."""

    cell_index: int
    replicate: int
    rows: pa.RecordBatch


class CheckpointStore:
    """The metadata of a study, and the outcomes of its finished runs."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def read_metadata(self) -> str | None:
        """The JSON that was passed to `start_study`, if it was called."""
        row = self._connection.execute("SELECT facts FROM study").fetchone()
        return str(row[0]) if row else None

    def start_study(self, metadata_json: str) -> None:
        """Delete all content, and store the metadata of a new study."""
        with self._connection as connection:
            for table_name in ("study", "runs", "layouts", "pieces"):
                connection.execute(f"DELETE FROM {table_name}")
            connection.execute("INSERT INTO study VALUES (?)", [metadata_json])

    def delete_failures(self) -> None:
        with self._connection as connection:
            connection.execute("DELETE FROM runs WHERE failed")
            connection.execute("DELETE FROM pieces WHERE name = ?", [FAILURES_TABLE])

    def count_runs(self, *, failed: bool) -> int:
        query = "SELECT count(*) FROM runs WHERE failed = ?"
        return int(self._connection.execute(query, [failed]).fetchone()[0])

    def read_finished_replicates(self, cell_index: int) -> set[int]:
        rows = self._connection.execute("SELECT replicate FROM runs WHERE cell = ?", [cell_index])
        return {replicate for (replicate,) in rows}

    def add_outcomes(self, outcomes: Iterable[RunOutcome]) -> None:
        with self._connection as connection:
            for outcome in outcomes:
                run_key = outcome.cell_index, outcome.replicate
                connection.execute(
                    "INSERT INTO runs VALUES (?, ?, ?)", [*run_key, outcome.is_failure]
                )
                for table_name, table in outcome.tables.items():
                    connection.execute(
                        "INSERT INTO layouts VALUES (?, ?, ?) ON CONFLICT (name, layout) "
                        "DO UPDATE SET cell = excluded.cell WHERE excluded.cell < cell",
                        [table_name, table.schema, outcome.cell_index],
                    )
                    connection.executemany(
                        "INSERT INTO pieces VALUES (?, ?, ?, ?, ?)",
                        [
                            (table_name, *run_key, batch_index, stream)
                            for batch_index, stream in enumerate(table.streams)
                        ],
                    )

    def read_schemas(self, table_name: str) -> list[pa.Schema]:
        """The distinct schemas of a table, ordered by the first cell that has each."""
        query = "SELECT layout FROM layouts WHERE name = ? ORDER BY cell, layout"
        rows = self._connection.execute(query, [table_name])
        return [pa.ipc.read_schema(pa.py_buffer(schema)) for (schema,) in rows]

    def read_batches(self, table_name: str) -> Iterator[StoredBatch]:
        """The rows of a table, ordered by cell and then by replicate."""
        query = "SELECT cell, replicate, stream FROM pieces WHERE name = ? ORDER BY 1, 2, piece"
        for cell_index, replicate, stream in self._connection.execute(query, [table_name]):
            yield StoredBatch(cell_index, replicate, pa.ipc.open_stream(stream).read_next_batch())


@contextmanager
def open_checkpoint_store(path: Path) -> Iterator[CheckpointStore]:
    """Open or create a store in a locked directory. It is deleted if no run has succeeded."""
    try:
        # The directory lock excludes other writers, and SQLite's own fails on some network mounts.
        uri = f"file:{quote(bytes(path), safe='')}?nolock=1"
        with closing(sqlite3.connect(uri, uri=True)) as connection:
            connection.executescript(_SETUP_SCRIPT)
            store = CheckpointStore(connection)
            try:
                yield store
            finally:
                if not store.count_runs(failed=False):
                    connection.close()
                    path.unlink()
    except sqlite3.OperationalError as error:
        raise InputError(
            f"Cannot write to {path} ({error}). Free some disk space, and run the same command "
            "to resume."
        ) from None
    except sqlite3.DatabaseError as error:
        raise create_corruption_error(
            path.parent, f"{path.name} cannot be read ({error})"
        ) from None
