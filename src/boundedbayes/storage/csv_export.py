"""Tables as CSV files, for R and spreadsheets."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import csv

from boundedbayes._core.paths import resolve_user_path
from boundedbayes._core.thread_pool import get_cpu_count
from boundedbayes._core.validation import validate_arguments
from boundedbayes.storage.directory import (
    PathLike,
    read_manifest,
    resolve_results_directory,
    write_directory,
)
from boundedbayes.storage.formula_escaping import escape_formulas
from boundedbayes.storage.incomplete import INCOMPLETE_KEY, RunFailure, parse_failure
from boundedbayes.storage.paired_runs import create_trials_upgrade
from boundedbayes.storage.parquet import read_batches

_ROWS_PER_TASK = 1 << 13


@validate_arguments
def export(
    path: PathLike,
    *,
    out: PathLike | None = None,
    overwrite: bool = False,
    allow_incomplete: bool = False,
) -> Path:
    """Write each table of a results directory as a CSV file, in bounded memory.

    Parameters
    ----------
    path
        The results directory.
    out
        The directory for the CSV files. By default, `path` with the suffix ``-csv``.
    overwrite
        Replace an earlier export in `out`.
    allow_incomplete
        Export the finished trials of a failed run, to files whose names start with ``incomplete-``.

    Returns
    -------
    pathlib.Path
        The directory that was written.
    """
    directory = resolve_user_path(path)
    results_directory = resolve_results_directory(directory)
    manifest = read_manifest(results_directory, allow_incomplete=allow_incomplete)
    tables = {
        Path(name).stem: map(
            create_trials_upgrade(results_directory / name), read_batches(results_directory / name)
        )
        for name in manifest.files
        if name.endswith(".parquet")
    }
    return write_csv_directory(
        out or f"{directory.resolve()}-csv",
        tables,
        overwrite=overwrite,
        failure=parse_failure(results_directory, manifest),
    )


def write_csv_directory(
    path: PathLike,
    tables: Mapping[str, Iterable[pd.DataFrame]],
    *,
    overwrite: bool,
    failure: RunFailure | None = None,
) -> Path:
    """Atomically write a directory with one CSV file for each table's batches."""
    file_names = [f"{name}.csv" for name in tables]
    with write_directory(
        path, kind="export", file_names=file_names, overwrite=overwrite
    ) as staging:
        for file_name, batches in zip(file_names, tables.values(), strict=True):
            write_csv(staging / file_name, batches)
        if failure:
            staging.metadata[INCOMPLETE_KEY] = failure.model_dump()
    return staging.destination


def write_csv(path: Path, batches: Iterable[pd.DataFrame]) -> None:
    """Write a table's batches to one UTF-8 file, escaping text that could run as a formula."""
    # Shortest round-trip formatting of floats dominates the time, so it runs in a thread pool.
    with path.open("wb") as file, ThreadPoolExecutor(get_cpu_count()) as pool:
        for batch_index, batch in enumerate(batches):
            table = pa.Table.from_pandas(batch, preserve_index=False)
            header = escape_formulas(pa.array(table.column_names)).to_pylist()
            columns = [escape_formulas(column.combine_chunks()) for column in table.columns]
            table = pa.table(columns, header)
            if batch_index == 0:
                csv.write_csv(table.schema.empty_table(), file)
            file.writelines(pool.map(_encode_rows, table.to_batches(_ROWS_PER_TASK)))


def _encode_rows(rows: pa.RecordBatch) -> pa.Buffer:
    stream = pa.BufferOutputStream()
    csv.write_csv(rows, stream, csv.WriteOptions(include_header=False))
    return stream.getvalue()
