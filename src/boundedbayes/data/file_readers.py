"""Parse a file into records of cells, and extract the table from the records."""

import csv
import io
import logging
import re
from collections.abc import Collection, Iterable
from itertools import batched, chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
lazy from bs4 import UnicodeDammit
lazy from clevercsv.consistency import ConsistencyDetector
lazy from clevercsv.dialect import SimpleDialect
lazy from python_calamine import CalamineError, CalamineWorkbook, CellError

from boundedbayes._core.array_types import Array
from boundedbayes._core.errors import InputError
from boundedbayes.data.cells import MAX_EXACT_INTEGER
from boundedbayes.data.headers import normalize_header
from boundedbayes.storage.formula_escaping import unescape_formulas

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
SUPPORTED_SUFFIXES = (*TEXT_SUFFIXES, *WORKBOOK_SUFFIXES, ".parquet")
ENCODINGS = ("utf-8", "cp1252")  # UTF-16 is recognized by its byte order mark
DELIMITERS = ",;\t|"
SUMMARY_LABEL_PATTERN = r"(?:grand )?totals?:?|sum:?|mean:?|average:?"
MAX_FILE_BYTES = 2 * 1024**3
MAX_COLUMN_COUNT = 100_000
MAX_CELL_COUNT = 500_000_000
HEADER_SEARCH_ROWS = 50
DIALECT_PREFIX_CHARACTERS = 10_000
_BATCH_ROWS = 512  # small enough that rows are freed before the garbage collector scans them

# Beautiful Soup's warning about an undecodable file would precede our error.
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)


class Records(NamedTuple):
    """A list of cells for each row of a file, and the line on which each row starts."""

    rows: pa.LargeListArray
    line_numbers: Array


class HeaderMatch(NamedTuple):
    """The position of a file's header row, and the number of expected headers in it."""

    row_index: int
    match_count: int


def read_file(path: Path, expected_headers: Collection[str]) -> pd.DataFrame:
    """The table in `path`, indexed by line number. Cells are strings, except from Parquet.

    `expected_headers` are normalized, and distinguish the header row from a title above it.
    """
    byte_count = path.stat().st_size
    if byte_count > MAX_FILE_BYTES:
        raise InputError(
            f"{path} is over the limit of {MAX_FILE_BYTES // 1024**3} GB. "
            "Load the columns that you need with pandas, and pass the DataFrame."
        )
    if not byte_count:
        raise _create_empty_file_error(path)
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        return normalize_axes(_read_parquet(path))
    if suffix in WORKBOOK_SUFFIXES:
        records = _read_worksheet(path, expected_headers)
    else:
        records = _read_delimited_text(path, expected_headers)
    return _extract_table(records, expected_headers, path)


def normalize_axes(frame: pd.DataFrame) -> pd.DataFrame:
    """`frame` with named index levels as columns, string headers, and rows numbered from 1."""
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    frame = frame.reset_index(level=levels) if levels else frame
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
    return frame if frame.columns.dtype == "str" else frame.rename(columns=str)


def _create_empty_file_error(path: Path) -> InputError:
    return InputError(f"{path} is empty. It needs a header and at least one row.")


def _read_parquet(path: Path) -> pd.DataFrame:
    try:
        # By default a null converts an integer column to floats, which merges long IDs.
        options: dict[str, Any] = {"to_pandas_kwargs": {"integer_object_nulls": True}}
        return pd.read_parquet(path, **options)
    except pa.ArrowException as error:
        raise InputError(f"{path} is not a valid Parquet file ({error}).") from error


def _read_delimited_text(path: Path, expected_headers: Collection[str]) -> Records:
    text = UnicodeDammit(path.read_bytes(), user_encodings=ENCODINGS).unicode_markup or ""
    if "\0" in text:
        raise InputError(
            f"{path} is not text in CSV format. Save it as CSV in UTF-8, or give it the "
            f"extension of its format: {', '.join(SUPPORTED_SUFFIXES)}."
        )
    csv.field_size_limit(MAX_FILE_BYTES - 1)  # the default rejects cells over 128 kB
    lines = chain(io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8"), ["\n"])
    delimiter = _select_delimiter(text, expected_headers)
    rows = _collect_rows(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    line_numbers = np.arange(1, len(rows) + 1)
    if '"' in text:  # only quoted cells can contain line breaks
        newline_counts = np.r_[0, pc.count_substring(rows.values, "\n").to_numpy().cumsum()]
        line_numbers += newline_counts[rows.offsets[:-1]]
    if rows[-1].as_py():  # a quoted cell consumed the terminating empty line
        raise InputError(
            f"{path}, line {line_numbers[-1]}: a quotation mark is never closed. "
            "Close or remove it."
        )
    return Records(rows, line_numbers)


def _select_delimiter(text: str, expected_headers: Collection[str]) -> str:
    """Of the delimiters that yield the most `expected_headers`, the best by CleverCSV's score.

    No reader that also selects the dialect reads all supported files: pandas and `csv.Sniffer`
    fail on a title, `clevercsv.read_table` on multiline cells, and DuckDB on ragged rows.
    """
    # Scoring is 20 times slower than parsing. The quotation mark closes a truncated cell.
    prefix = f'{text[:DIALECT_PREFIX_CHARACTERS]}"'
    match_counts = {}
    for delimiter in DELIMITERS:
        rows = csv.reader(io.StringIO(prefix, None), delimiter=delimiter, skipinitialspace=True)
        first_rows = _collect_rows(islice(rows, HEADER_SEARCH_ROWS))
        match_counts[delimiter] = _find_header_row(first_rows, expected_headers).match_count
    dialects = [
        SimpleDialect(delimiter, '"', "")
        for delimiter, match_count in match_counts.items()
        if match_count == max(match_counts.values())
    ]
    if len(dialects) == 1:
        return str(dialects[0].delimiter)
    scores = ConsistencyDetector().compute_consistency_scores(prefix, dialects)
    return str(max(dialects, key=lambda dialect: scores[dialect].Q or 0).delimiter)


def _collect_rows(rows: Iterable[list[str]]) -> pa.LargeListArray:
    batches = batched(rows, _BATCH_ROWS, strict=False)
    return pa.chunked_array(batches, pa.large_list(pa.large_string())).combine_chunks()


def _read_worksheet(path: Path, expected_headers: Collection[str]) -> Records:
    """The sheet that has the most `expected_headers`."""
    sheets = {}
    try:
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        for name in workbook.sheet_names:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
            if rows := sheet.to_python(skip_empty_area=False, preserve_errors=True):
                sheets[name] = _collect_rows(list(map(_format_cell, row)) for row in rows)
    except CalamineError as error:
        raise InputError(f"{path} is not a readable workbook ({error}).") from error
    match_counts = {
        name: _find_header_row(rows, expected_headers).match_count for name, rows in sheets.items()
    }
    if not match_counts:
        raise _create_empty_file_error(path)
    max_count = max(match_counts.values())
    sheet_names = [name for name, count in match_counts.items() if count == max_count]
    if len(sheet_names) > 1:
        raise InputError(
            f"{path} has several sheets that could contain the data: "
            f"{', '.join(map(repr, sheet_names))}. Save the one to use as its own file, or save "
            "each into one directory to use them all."
        )
    return Records(sheets[sheet_names[0]], np.arange(1, len(sheets[sheet_names[0]]) + 1))


def _format_cell(cell: object) -> str:
    """A workbook's cell as it would be in a CSV file. Workbooks store every number as a float."""
    if isinstance(cell, float) and abs(cell) < MAX_EXACT_INTEGER:
        return str(cell).removesuffix(".0")
    return cell.value if isinstance(cell, CellError) else str(cell)


def _find_header_row(rows: pa.LargeListArray, expected_headers: Collection[str]) -> HeaderMatch:
    """The first row with the most `expected_headers`.

    If no row has any, it is the first full row, with at least the median number of non-empty
    cells. Below that row, expected headers in a row of data are values, such as a chip's colour.
    """
    first_rows = rows[:HEADER_SEARCH_ROWS].to_pylist()
    # R and pandas leave the first header empty, so a row's first cell always counts.
    cell_counts = np.array([any(row) + sum(map(bool, row[1:])) for row in first_rows])
    median_count = np.median(cell_counts[cell_counts >= min(1, int(cell_counts.max()))])
    full_row_index = int(np.argmax(cell_counts >= median_count))
    match_counts = [
        0
        if index > full_row_index and _is_data_row(row)
        else len(set(map(normalize_header, row)).intersection(expected_headers))
        for index, row in enumerate(first_rows)
    ]
    max_count = max(match_counts)
    return HeaderMatch(match_counts.index(max_count) if max_count else full_row_index, max_count)


def _is_data_row(row: list[str]) -> bool:
    """Whether at least a quarter of the non-empty cells are numbers or duplicates."""
    cells = [cell for cell in row if cell]
    names = {cell for cell in set(cells) if not re.fullmatch(r"[\d\s.,%+-]+", cell)}
    return len(names) <= 0.75 * len(cells)


def _extract_table(records: Records, expected_headers: Collection[str], path: Path) -> pd.DataFrame:
    """The non-empty rows below the header row, in the columns that have a header."""
    rows, line_numbers = records
    offsets = rows.offsets.to_numpy()
    row_starts, row_lengths = offsets[:-1], np.diff(offsets)
    if not row_lengths.any():
        raise _create_empty_file_error(path)
    if (column_count := int(row_lengths.max())) > MAX_COLUMN_COUNT:
        raise InputError(
            f"{path} has {column_count:,} columns, over the limit of {MAX_COLUMN_COUNT:,}. "
            "Export only the columns that you need."
        )
    header_index = _find_header_row(rows, expected_headers).row_index
    unescaped_cells = unescape_formulas(pd.Series(pd.array(rows.values, "str"), copy=False))
    cells = pc.utf8_trim_whitespace(pa.array(unescaped_cells))
    headers = cells[offsets[header_index] : offsets[header_index + 1]].to_pylist()
    column_indices = [index for index, header in enumerate(headers) if header]
    header_width = column_indices[-1] + 1 if column_indices else column_count
    if len(rows) * len(column_indices) > MAX_CELL_COUNT:
        raise InputError(
            f"{path} is over the limit of {MAX_CELL_COUNT:,} cells. "
            "Export only the columns that you need."
        )

    is_filled = pc.not_equal(cells, "").to_numpy(zero_copy_only=False)
    filled_counts = np.r_[0, is_filled.cumsum()]
    is_data_row = np.diff(filled_counts[offsets]) > 0
    is_data_row[: header_index + 1] = False
    # Cells after the last header mean that a delimiter has split a value and shifted the rest.
    named_ends = row_starts + np.minimum(row_lengths, header_width)
    has_extra_cells = is_data_row & (filled_counts[offsets[1:]] > filled_counts[named_ends])
    if has_extra_cells.any():
        raise InputError(
            f"{path}, line {line_numbers[has_extra_cells][0]}: there are more cells than the "
            f"header on line {line_numbers[header_index]} names. Name every column, and quote "
            "values that contain the separator."
        )

    repeated_rows = np.flatnonzero(is_data_row & (row_lengths >= header_width))
    for index in column_indices:  # concatenated files repeat the header
        if not repeated_rows.size:
            break
        is_equal = pc.equal(cells.take(row_starts[repeated_rows] + index), headers[index])
        repeated_rows = repeated_rows[is_equal.to_numpy(zero_copy_only=False)]
    is_data_row[repeated_rows] = False

    row_starts, row_lengths = row_starts[is_data_row], row_lengths[is_data_row]
    columns, dtype = {}, pd.StringDtype(na_value=np.nan)
    for index in column_indices:
        cell_indices = row_starts + index
        is_missing = (row_lengths <= index) | ~is_filled.take(cell_indices, mode="clip")
        columns[index] = pd.array(cells.take(pa.array(cell_indices, mask=is_missing)), dtype)
    table = pd.DataFrame(columns, line_numbers[is_data_row], copy=False)
    if len(table):
        _reject_summary_row(table, cells[row_starts[-1] :][: row_lengths[-1]].to_pylist(), path)
    table.columns = pd.Index([headers[index] for index in column_indices], dtype=str)
    return table


def _reject_summary_row(table: pd.DataFrame, last_row: list[str], path: Path) -> None:
    """Raise if `last_row` contains totals, which would be read as one more participant."""
    for index, cell in enumerate(last_row):
        is_label = re.fullmatch(SUMMARY_LABEL_PATTERN, cell.lower())
        if is_label and (index not in table or table[index].eq(cell).sum() == 1):
            raise InputError(
                f"{path}, line {table.index[-1]}: {cell!r} marks a summary row. Remove the row."
            )
