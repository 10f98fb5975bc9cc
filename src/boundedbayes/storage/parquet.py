"""Tables in Parquet files, written and read in batches."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from threading import Lock
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from boundedbayes._core import memory
from boundedbayes._core.array_types import Array
from boundedbayes.storage.manifest import create_corruption_error

BATCH_ROWS = 1 << 18
# Parquet does not preserve numeric categories, or the categories of an empty table.
_CATEGORIES_KEY = b"boundedbayes.categories"
# With more categories, as for per-agent stimuli, each row group stores only those that it uses.
_MAX_METADATA_CATEGORIES = 10_000
_ENCODING_SAMPLE_ROWS = 2048

type RowFilter = Mapping[str, list[Any]] | None
"""A row filter: the allowed values of each column. A row must match in every column."""


class TableWriter:
    """Appends DataFrames to one file, encoding each while the caller computes the next.

    Categories may differ between frames; column names and other dtypes may not.
    If `nullable` is given, other numeric columns are stored without a validity bitmap, which halves
    the time to write floats. A NaN in such a column is read back as NaN.
    """

    def __init__(self, path: Path, *, nullable: Collection[str] | None = None) -> None:
        self._path = path
        self._nullable = nullable
        self._writer: pq.ParquetWriter | None = None
        self._executor = ThreadPoolExecutor(1)
        # After Ctrl-C during thread start-up, `shutdown` does not join the thread, which may write.
        self._writer_lock = Lock()
        self._pending_write: Future[None] | None = None
        # None for a column that exceeds _MAX_METADATA_CATEGORIES.
        self._categories: dict[str, pd.Index[Any] | None] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        try:
            if exception_type is None:
                self._wait_for_write()
        finally:
            self._executor.shutdown()
            if self._writer is not None:
                # After an exception, too, the file is a valid table of the batches written so far.
                with self._writer_lock, closing(self._writer):
                    self._writer.add_key_value_metadata({_CATEGORIES_KEY: self._dump_categories()})

    def write(self, frame: pd.DataFrame) -> None:
        for batch in map(self._record_categories, iterate_batches(frame)):
            if self._writer is None:
                self._writer = self._open_file(batch)
            schema = self._writer.schema
            columns = [pa.array(batch[field.name], from_pandas=field.nullable) for field in schema]
            table = pa.Table.from_arrays(columns, schema=schema)
            self._wait_for_write()
            self._pending_write = self._executor.submit(self._append_table, self._writer, table)

    def _open_file(self, first_batch: pd.DataFrame) -> pq.ParquetWriter:
        schema = pa.Schema.from_pandas(first_batch, preserve_index=False)
        stride = max(len(first_batch) // _ENCODING_SAMPLE_ROWS, 1)
        numeric_samples = {
            name: column.to_numpy()[::stride]
            for name, (_, column) in zip(schema.names, first_batch.items(), strict=True)
            if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf"
        }
        non_nullable = () if self._nullable is None else numeric_samples.keys() - self._nullable
        fields = [field.with_nullable(field.name not in non_nullable) for field in schema]
        return open_writer(self._path, pa.schema(fields, schema.metadata), numeric_samples)

    def _append_table(self, writer: pq.ParquetWriter, table: pa.Table) -> None:
        with self._writer_lock:
            writer.write_table(table)

    def _record_categories(self, batch: pd.DataFrame) -> pd.DataFrame:
        """Add the batch's categories to the metadata, or drop unused ones if there are too many."""
        for name, dtype in batch.dtypes.items():
            if not isinstance(dtype, pd.CategoricalDtype):
                continue
            recorded = self._categories.setdefault(str(name), dtype.categories[:0])
            if (
                recorded is not None
                and max(len(recorded), len(dtype.categories)) <= _MAX_METADATA_CATEGORIES
            ):
                self._categories[str(name)] = recorded.union(dtype.categories, sort=False)
            else:
                self._categories[str(name)] = None
                batch[name] = batch[name].cat.remove_unused_categories()
        return batch

    def _dump_categories(self) -> str:
        return json.dumps(
            {
                name: [categories.tolist(), str(categories.dtype)]
                for name, categories in self._categories.items()
                if categories is not None
            }
        )

    def _wait_for_write(self) -> None:
        if self._pending_write is not None:
            self._pending_write.result()


def iterate_batches(frame: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Yield at least one slice. `BATCH_ROWS` rows fit in cache and keep Ctrl-C responsive."""
    for start in range(0, max(len(frame), 1), BATCH_ROWS):
        yield frame.iloc[start : start + BATCH_ROWS]


def open_writer(
    path: Path, schema: pa.Schema, numeric_samples: Mapping[str, Array] | None = None
) -> pq.ParquetWriter:
    """Open a file, choosing each numeric column's encoding and compression from its sample."""
    numeric_samples = numeric_samples or {}
    distinct_counts = {name: len(np.unique(sample)) for name, sample in numeric_samples.items()}
    # By default Parquet tries dictionary encoding on every column. For numbers that takes 2–5
    # times as long as these encodings, and for `agent` far more space.
    categorical_columns = [field.name for field in schema if pa.types.is_dictionary(field.type)]
    integer_columns = [field.name for field in schema if pa.types.is_integer(field.type)]
    delta_columns = [name for name in integer_columns if distinct_counts.get(name) != 1]
    # Compression doubles the time to write floats that rarely repeat, and saves little space.
    uncompressed_columns = {
        name
        for name, sample in numeric_samples.items()
        if name not in integer_columns and distinct_counts[name] > 0.9 * len(sample)
    }
    fields = [
        field.with_type(pa.dictionary(pa.int32(), field.type.value_type, field.type.ordered))
        if field.name in categorical_columns
        else field
        for field in schema
    ]
    return pq.ParquetWriter(
        path,
        pa.schema(fields, schema.metadata),
        use_dictionary=categorical_columns,
        column_encoding=dict.fromkeys(delta_columns, "DELTA_BINARY_PACKED"),
        compression={
            name: "none" if name in uncompressed_columns else "snappy" for name in schema.names
        },
        write_batch_size=1 << 14,
        write_statistics=False,
        write_page_checksum=True,
    )


def write_table(path: Path, frame: pd.DataFrame) -> None:
    """Write `frame` as one file."""
    with TableWriter(path) as writer:
        writer.write(frame)


def read_row_count(path: Path) -> int:
    with _open_reader(path) as file:
        return int(file.metadata.num_rows)


def read_column_names(path: Path) -> list[str]:
    with _open_reader(path) as file:
        return list(file.schema_arrow.names)


def read_table(
    path: Path, columns: Iterable[str] | None = None, *, row_filter: RowFilter = None
) -> pd.DataFrame:
    """Read a table into memory, optionally selecting columns and filtering rows."""
    with _open_reader(path) as file:
        if row_filter:
            return _convert_to_frame(
                pa.concat_tables(_read_row_groups(file, columns, row_filter)), file
            )
        names = file.schema_arrow.names if columns is None else list(columns)
        hint = "Load it with `columns=[…]`, or with `lazy=True` and read it in `pieces()`."
        memory.require_memory(8 * file.metadata.num_rows * len(names), f"Loading {path}", hint)
        if file.metadata.num_rows <= BATCH_ROWS:
            return _convert_to_frame(file.read(names), file)
        # Converting one column at a time avoids holding both the Arrow and the pandas copy.
        return pd.DataFrame(
            {name: _convert_to_frame(file.read([name]), file)[name] for name in names}, copy=False
        )


def read_batches(
    path: Path, columns: Iterable[str] | None = None, *, row_filter: RowFilter = None
) -> Iterator[pd.DataFrame]:
    """Read a table in batches of bounded size. Names in `columns` that it lacks are ignored."""
    with _open_reader(path) as file:
        for table in _read_row_groups(file, columns, row_filter):
            yield _convert_to_frame(table, file)


def _read_row_groups(
    file: pq.ParquetFile, columns: Iterable[str] | None, row_filter: RowFilter
) -> Iterator[pa.Table]:
    """Yield at least one table, which is empty if no row matches `row_filter`."""
    requested_columns = set(file.schema_arrow.names if columns is None else columns)
    names = [name for name in file.schema_arrow.names if name in requested_columns]
    has_match = False
    for group_index in range(file.num_row_groups):
        row_mask = None
        for name, allowed_values in (row_filter or {}).items():
            column = file.read_row_group(group_index, [name]).column(0)
            column_mask = pc.is_in(column, pa.array(allowed_values))
            row_mask = column_mask if row_mask is None else pc.and_(row_mask, column_mask)
        if row_mask is None or pc.any(row_mask).as_py():
            has_match = True
            table = file.read_row_group(group_index, names)
            yield table if row_mask is None else table.filter(row_mask)
    if not has_match:
        yield file.schema_arrow.empty_table().select(names)


def _convert_to_frame(table: pa.Table, file: pq.ParquetFile) -> pd.DataFrame:
    """Convert to pandas, restoring the categories recorded in the metadata of `file`."""
    frame: pd.DataFrame = table.to_pandas()
    stored_categories = json.loads((file.metadata.metadata or {}).get(_CATEGORIES_KEY, "{}"))
    for name in stored_categories.keys() & set(frame):
        categories, dtype = stored_categories[name]
        frame[name] = frame[name].astype("category").cat.set_categories(pd.Index(categories, dtype))
    return frame


@contextmanager
def _open_reader(path: Path) -> Iterator[pq.ParquetFile]:
    """Open `path` with checksum verification, and report read errors as corruption."""
    with pa.OSFile(str(path)) as source:
        try:
            yield pq.ParquetFile(source, page_checksum_verification=True)
        except MemoryError:
            raise
        except (OSError, ValueError, KeyError, pa.ArrowException) as error:
            raise create_corruption_error(
                path.parent, f"{path.name} cannot be read ({error})"
            ) from None
