"""Merge the runs of a checkpoint store into one Parquet file per table, in bounded memory."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from boundedbayes.execution.checkpoint_store import CheckpointStore, StoredBatch
from boundedbayes.storage.parquet import BATCH_ROWS, open_writer
from boundedbayes.studies.grid import REPLICATE_COLUMN, Grid

_MAX_BUFFERED_BATCHES = 500  # each costs some kilobytes, however few rows it has
_TEXT_TYPE = pa.dictionary(pa.int32(), pa.large_string())


def merge_table(store: CheckpointStore, table_name: str, grid: Grid, path: Path) -> int:
    """Write one table, preceded by its cell labels and `replicate`, and return its row count."""
    run_schema = _unify_schemas(store.read_schemas(table_name))
    key_columns = _build_key_columns(grid, [])
    # A covariate may have any name, but the key columns must identify the run of each row.
    run_column_names = [f"{name}_own" if name in key_columns else name for name in run_schema.names]
    column_types = [column.type for column in key_columns.values()] + run_schema.types
    schema = pa.schema(zip([*key_columns, *run_column_names], column_types, strict=True))
    row_count = 0
    with open_writer(path, schema) as writer:
        for batches in _buffer_batches(store.read_batches(table_name)):
            key_columns = _build_key_columns(grid, batches)
            table = pa.Table.from_batches(
                [_cast_batch(batch.rows, run_schema) for batch in batches]
            )
            columns = [*key_columns.values(), *table.unify_dictionaries().combine_chunks().columns]
            writer.write_table(pa.table(columns, schema.names).cast(writer.schema))
            row_count += len(table)
    return row_count


def _build_key_columns(grid: Grid, batches: list[StoredBatch]) -> dict[str, pa.Array]:
    """The cell labels and the replicate of each row of `batches`."""
    row_counts = [len(batch.rows) for batch in batches]
    cell_indices = np.array([batch.cell_index for batch in batches], np.int32).repeat(row_counts)
    replicates = np.array([batch.replicate for batch in batches], np.int32).repeat(row_counts)
    return grid.get_label_columns(cell_indices) | {REPLICATE_COLUMN: pa.array(replicates)}


def _buffer_batches(batches: Iterator[StoredBatch]) -> Iterator[list[StoredBatch]]:
    buffer, row_count = [], 0
    for batch in batches:
        buffer.append(batch)
        row_count += len(batch.rows)
        if row_count >= BATCH_ROWS // 2 or len(buffer) == _MAX_BUFFERED_BATCHES:
            yield buffer
            buffer, row_count = [], 0
    if buffer:
        yield buffer


def _unify_schemas(schemas: list[pa.Schema]) -> pa.Schema:
    """The union of the fields. One that is numeric in some cells and text in others is text."""
    fields: dict[str, pa.Field] = {}
    for field in (field for schema in schemas for field in schema):
        schema_pair = [pa.schema([fields.get(field.name, field)]), pa.schema([field])]
        try:
            unified_schema = pa.unify_schemas(schema_pair, promote_options="permissive")
            fields[field.name] = unified_schema.field(0)
        except pa.ArrowException:
            fields[field.name] = field.with_type(_TEXT_TYPE)
    return pa.schema(fields.values())


def _cast_batch(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    if batch.schema == schema:
        return batch
    columns = []
    for field in schema:
        if field.name not in batch.schema.names:
            columns.append(pa.nulls(len(batch), field.type))
        elif field.type == _TEXT_TYPE and batch[field.name].type != _TEXT_TYPE:
            columns.append(batch[field.name].cast(_TEXT_TYPE.value_type).dictionary_encode())
        else:
            columns.append(batch[field.name].cast(field.type))
    return pa.RecordBatch.from_arrays(columns, schema=schema)
