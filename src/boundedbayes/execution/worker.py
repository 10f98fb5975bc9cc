"""Execute a batch of runs in a worker, which is a local process or a Dask worker."""

import pickle
import time
from collections.abc import Callable, Mapping
from io import BytesIO
from types import FunctionType, LazyImportType
from typing import Any, NamedTuple, Self

import cloudpickle
import pandas as pd
import pyarrow as pa

from boundedbayes._core.errors import InputError
from boundedbayes._core.version import __version__
from boundedbayes.execution.code_references import (
    is_user_module,
    resolve_global_references,
    resolve_lazy_import,
)
from boundedbayes.storage.parquet import BATCH_ROWS

# A worker returns its outcomes once it exceeds either limit, which bounds both its memory and
# the work that a crash loses.
MAX_BATCH_SECONDS = 0.5
MAX_BATCH_BYTES = 16_000_000
FAILURES_TABLE = "failures"
_MAX_UNCOMPRESSED_ROWS = 1000

type TableData = pd.DataFrame | Mapping[str, Any]
type RunFunction = Callable[[int], Mapping[str, TableData]]
"""Maps a replicate number to the tables of that run, by name."""


class Run(NamedTuple):
    """One replicate of one cell, with its pickled `RunFunction`."""

    cell_index: int
    replicate: int
    pickled_function: bytes


class SerializedTable(NamedTuple):
    """An Arrow schema, and an Arrow IPC stream for each record batch."""

    schema: bytes
    streams: list[bytes]


class RunOutcome(NamedTuple):
    """The tables of a run. A failed run has only `FAILURES_TABLE`."""

    cell_index: int
    replicate: int
    tables: dict[str, SerializedTable]

    @classmethod
    def from_tables(cls, run: Run, tables: Mapping[str, TableData]) -> Self:
        serialized_tables = {name: _serialize_table(table) for name, table in tables.items()}
        return cls(run.cell_index, run.replicate, serialized_tables)

    @classmethod
    def from_error(cls, run: Run, message: str) -> Self:
        return cls.from_tables(run, {FAILURES_TABLE: {"error": [message]}})

    @property
    def is_failure(self) -> bool:
        return FAILURES_TABLE in self.tables

    @property
    def byte_count(self) -> int:
        return sum(len(stream) for table in self.tables.values() for stream in table.streams)


def pickle_run_function(function: RunFunction) -> bytes:
    """Serialize `function`, including by value the functions and classes of the user's script."""
    buffer = BytesIO()
    try:
        _LazyImportPickler(buffer).dump(function)
        return buffer.getvalue()
    except Exception as error:
        raise InputError(
            f"The scenario's Python objects cannot be sent to a worker ({format_error(error)}). "
            "Create open files, locks and connections inside the function that uses them."
        ) from error


def execute_batch(runs: list[Run], client_version: str) -> list[RunOutcome]:
    """Execute `runs` in order until a batch limit is exceeded. At least one is executed."""
    if client_version != __version__:
        raise InputError(
            f"A worker has boundedbayes {__version__}, but the client has {client_version}."
        )
    outcomes = []
    byte_count = 0
    deadline = time.monotonic() + MAX_BATCH_SECONDS
    for run in runs:
        try:
            # Unpickled for each run, so that the state of a user's hook cannot cross runs.
            function = pickle.loads(run.pickled_function)
            outcome = RunOutcome.from_tables(run, function(run.replicate))
        except (Exception, SystemExit) as error:
            outcome = RunOutcome.from_error(run, format_error(error))
        outcomes.append(outcome)
        byte_count += outcome.byte_count
        if byte_count > MAX_BATCH_BYTES or time.monotonic() > deadline:
            break
    return outcomes


def format_error(error: BaseException) -> str:
    """The error's message, preceded by its type unless it is an `InputError`."""
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


class _LazyImportPickler(pickle.Pickler):
    """cloudpickle, which by itself neither resolves lazy imports nor finds their submodules."""

    dispatch_table = cloudpickle.Pickler.dispatch_table

    def __init__(self, file: BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._reduce_by_value = cloudpickle.Pickler(file).reducer_override

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, LazyImportType):
            return _return_argument, (resolve_lazy_import(value),)
        if isinstance(value, FunctionType) and is_user_module(value.__module__):
            resolve_global_references(value)
        return self._reduce_by_value(value)


def _return_argument[T](value: T) -> T:
    return value


def _serialize_table(data: TableData) -> SerializedTable:
    table = pa.table({name: _convert_column(values) for name, values in data.items()})
    compression = "lz4" if len(table) > _MAX_UNCOMPRESSED_ROWS else None
    options = pa.ipc.IpcWriteOptions(compression=compression)
    streams = []
    for batch in table.to_batches(BATCH_ROWS):
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
            writer.write_batch(batch)
        streams.append(sink.getvalue().to_pybytes())
    return SerializedTable(table.schema.serialize().to_pybytes(), streams)


def _convert_column(values: Any) -> pa.Array:
    """Convert a column to Arrow, at a quarter of the fixed cost of `Table.from_pandas`."""
    values = values.values if isinstance(values, pd.Series) else values
    if isinstance(values, pd.Categorical):
        codes = pa.array(values.codes.astype("int32"), mask=values.codes < 0)
        return pa.DictionaryArray.from_arrays(codes, pa.array(values.categories.array), safe=False)
    return pa.array(values)
