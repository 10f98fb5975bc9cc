"""One reader for every table, and validated access to its columns."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa

from boundedbayes._core.array_types import Array, Bools, Floats
from boundedbayes._core.errors import InputError
from boundedbayes.data import cells as cell_formats
from boundedbayes.data import jspsych
from boundedbayes.data.file_readers import TEXT_SUFFIXES
from boundedbayes.data.headers import (
    HEADER_SYNONYMS,
    PARTICIPANT,
    HeaderIndex,
    format_headers,
    normalize_header,
)
from boundedbayes.data.row_filters import RowFilter, match_rows
from boundedbayes.data.sources import Source, SourceContents, read_source
from boundedbayes.data.wide_tables import PLACEHOLDER_PATTERN, suggest_patterns

MISSING_MARKERS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", ".", "-", "–", "—")
BOOLEAN_VALUES = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "t", "yes", "y"), 1.0),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "f", "no", "n"), 0.0),
}
SIMULATED_DATA_NOTE = "The data are simulated."


class ParsedNumbers(NamedTuple):
    """A column as floats, and a mask of the cells that are neither numbers nor missing."""

    values: Floats
    is_invalid: Bools


@dataclass(frozen=True)
class Table:
    """A table as it was saved, whose columns are looked up by name and validated on access.

    Names match headers in any case, with or without spaces and underscores.

    Attributes
    ----------
    name : str
        The file or directory, for messages.
    frame : DataFrame
        The non-empty rows, in their original order and with their original headers. Cells of CSV
        and Excel files are strings.
    header_mapping : mapping
        The header that the caller's `columns` assigned to each name.
    notes : tuple of str
        Statements about the table's provenance.
    filtered_row_count : int
        The number of rows that the caller's `where` excluded from `frame`.
    """

    name: str
    frame: pd.DataFrame = field(repr=False)
    header_mapping: Mapping[str, str]
    _contents: SourceContents = field(repr=False)
    _source_rows: Array = field(repr=False)  # each row's index in `_contents`
    notes: tuple[str, ...] = ()
    filtered_row_count: int = 0

    def __len__(self) -> int:
        return len(self.frame)

    def __contains__(self, name: str) -> bool:
        return self.find_header(name) is not None

    def find_header(self, name: str) -> str | None:
        """The header of the column for `name`, if there is one."""
        mapped_header = self._mapped_headers.get(normalize_header(name))
        return mapped_header or self._header_index.find_header(name)

    @cached_property
    def _mapped_headers(self) -> dict[str, str]:
        return {normalize_header(name): header for name, header in self.header_mapping.items()}

    @cached_property
    def _header_index(self) -> HeaderIndex:
        return HeaderIndex(self.frame.columns.tolist(), self.name)

    def require_columns(self, *requirements: str | tuple[str, ...]) -> None:
        """Raise one `InputError` that lists every requirement that the table does not meet.

        A requirement is a column name, or a tuple of names of which any one suffices.
        """
        groups = [(names,) if isinstance(names, str) else names for names in requirements]
        headers = [next(filter(None, map(self.find_header, names)), None) for names in groups]
        if missing := [names for names, header in zip(groups, headers, strict=True) if not header]:
            raise MissingColumnError(self, missing)
        if (row_paths := self._contents.row_paths) is None:
            return
        saved_headers = [header for header in headers if header in self._contents.frame]
        for path in pd.unique(row_paths[self._source_rows]):
            file_headers = self._contents.headers_by_path[path]
            if absent := [header for header in saved_headers if header not in file_headers]:
                raise InputError(
                    f"{path} has no {' or '.join(map(repr, absent))} column, unlike other "
                    "files in its directory. Add the column, or move the file out."
                )

    def select_rows(self, is_selected: Bools) -> Table:
        """The rows in `is_selected`, with their line numbers. The others count as filtered."""
        return replace(
            self,
            frame=self.frame[is_selected].reset_index(drop=True),
            _source_rows=self._source_rows[is_selected],
            filtered_row_count=self.filtered_row_count + int((~is_selected).sum()),
        )

    def format_location(self, row_index: int) -> str:
        """The file and line of the row at the zero-based `row_index`."""
        source_row, row_paths = self._source_rows[row_index], self._contents.row_paths
        path = self.name if row_paths is None else row_paths[source_row]
        is_text = Path(path).suffix.lower() in TEXT_SUFFIXES
        return f"{path}, {'line' if is_text else 'row'} {self._contents.frame.index[source_row]}"

    def reject_rows(self, is_invalid: Bools, name: str, reason: str) -> None:
        """Raise `InputError` for the first row in `is_invalid`, quoting its cell in `name`."""
        if is_invalid.any():
            row_index, other_count = int(is_invalid.argmax()), int(is_invalid.sum()) - 1
            cell = self._get_column(name).iloc[row_index]
            cell_text = "empty" if pd.isna(cell) else repr(str(cell)[:60])
            suffix = f" ({other_count:,} more like it.)" if other_count else ""
            header = str(self.find_header(name))
            if header in self._contents.cell_headers:
                header = self._contents.cell_headers[header][self._source_rows[row_index]]
            self.raise_row_error(row_index, f"{header} is {cell_text}, {reason}{suffix}")

    def raise_row_error(self, row_index: int, message: str) -> NoReturn:
        """Raise `InputError` with `message`, prefixed by the location of `row_index`."""
        raise InputError(f"{self.format_location(row_index)}: {message}")

    def parse_labels(self, name: str) -> pd.Categorical[str]:
        """A column of labels, such as IDs: 006 and 6 differ, and 9 sorts before 10."""
        self.reject_spreadsheet_errors(name)
        labels = self._create_labels(name)
        if name == PARTICIPANT:
            is_rounded = np.r_[
                labels.categories.str.fullmatch(cell_formats.ROUNDED_ID_PATTERN), False
            ]
            reason = "a rounded number, which can merge participants. Store the IDs as text."
            self.reject_rows(is_rounded[labels.codes], name, reason)
        return labels

    def reject_spreadsheet_errors(self, name: str) -> None:
        """Raise `InputError` if a column has an error value such as ``#REF!``."""
        is_error = self._match_pattern(name, cell_formats.SPREADSHEET_ERROR_PATTERN)
        self.reject_rows(is_error, name, "a spreadsheet error. Correct it, or leave it empty.")

    def _create_labels(self, name: str) -> pd.Categorical[str]:
        column = self._get_column(name)
        if column.dtype in (np.int32, np.int64):  # as in simulated tables
            codes, integers = pd.factorize(column.to_numpy(), sort=True)
            categories = pd.Index(pa.array(integers).cast(pa.large_string()), dtype=str)
            return pd.Categorical.from_codes(codes, categories)
        codes, cells = self._factorize_column(name)
        labels = pd.Categorical(cells.mask(cells.isin(("", "#N/A"))))
        order = np.argsort(pd.to_numeric(labels.categories.tolist(), errors="coerce"), stable=True)
        return labels.reorder_categories(labels.categories[order]).take(codes)

    def parse_numbers(
        self,
        name: str,
        *,
        minimum: float = -np.inf,
        maximum: float = np.inf,
        allow_percent: bool = False,
    ) -> Floats:
        """A column of numbers from `minimum` to `maximum`, with NaN for missing cells.

        With `allow_percent`, a trailing percent sign is ignored; see `find_percent_signs`.
        """
        values, is_invalid = self._parse_floats(name, allow_percent=allow_percent)
        self.reject_rows(is_invalid, name, "which is not a number. Correct it, or leave it empty.")
        hint = "Correct it, or leave it empty if it is a code for a missing value."
        self.reject_rows(values < minimum, name, f"but cannot be below {minimum:g}. {hint}")
        self.reject_rows(values > maximum, name, f"but cannot be above {maximum:g}. {hint}")
        return values

    def parse_integers(self, name: str) -> Floats:
        """A column of non-negative integers, as floats with NaN for missing cells."""
        values = self.parse_numbers(name, minimum=0, maximum=2**31 - 1)
        is_grouped = self._match_pattern(name, r"[1-9]\d{0,2}[.,]000")
        self.reject_rows(is_grouped, name, "which could be in thousands. Write it in digits alone.")
        self.reject_rows(
            np.floor(values) < values, name, "but must be a whole number, in digits alone."
        )
        return values

    def find_percent_signs(self, name: str) -> Bools:
        """A mask of the cells of a column that end in a percent sign."""
        return self._match_pattern(name, ".*%")

    def find_filled_cells(self, name: str) -> Bools:
        """A mask of the cells of a column that are not missing."""
        codes, cells = self._factorize_column(name)
        is_filled: Bools = ~cells.str.lower().isin(MISSING_MARKERS).to_numpy()[codes]
        return is_filled

    def parse_booleans(self, name: str) -> Floats:
        """A column of 1/0, yes/no or true/false, as floats with NaN for missing cells."""
        codes, cells = self._factorize_column(name)
        tokens = cells.str.lower()
        values: Array = tokens.map(BOOLEAN_VALUES).to_numpy(np.float64)
        is_invalid = np.isnan(values) & ~tokens.isin(MISSING_MARKERS).to_numpy()
        self.reject_rows(
            is_invalid[codes], name, "but must be 1 or 0, yes or no, or true or false."
        )
        return values[codes]

    def infer_values(self, name: str) -> pd.Series[Any]:
        """A column as numbers if all its cells convert without loss, and otherwise as labels."""
        self.reject_spreadsheet_errors(name)
        return self._convert_column(name)

    def _convert_column(self, name: str) -> pd.Series[Any]:
        column = self._get_column(name)
        if pd.api.types.is_numeric_dtype(column) or isinstance(column.dtype, pd.CategoricalDtype):
            return column
        values, is_invalid = self._parse_floats(name, reject_ambiguous=False)
        if is_invalid.any() or self._match_pattern(name, r"0\d+|\d{16,}").any():
            labels = self._create_labels(name)
            missing_labels = [
                label for label in labels.categories if label.lower() in ("na", "n/a", "#n/a")
            ]
            return pd.Series(labels.remove_categories(pd.Index(missing_labels)))
        is_integral = (np.abs(values) < cell_formats.MAX_EXACT_INTEGER).all() and (
            values % 1 == 0
        ).all()
        return pd.Series(values.astype(np.int64) if is_integral else values)

    def parse_other_columns(self, excluded_names: Iterable[str]) -> dict[str, pd.Series[Any]]:
        """`infer_values` of each column not in `excluded_names`, by lower-case or mapped name."""
        excluded_names = list(excluded_names)
        excluded_headers = {self.find_header(name) for name in excluded_names}
        name_by_header = {header: name for name, header in self.header_mapping.items()}
        excluded_keys = set(map(normalize_header, excluded_names))
        names = [
            name_by_header.get(header, header)
            for header in self.frame.columns.tolist()
            if header not in excluded_headers
        ]
        # An error value in a column that the caller did not map may never be used.
        return {
            name.lower(): (
                self.infer_values if name in self.header_mapping else self._convert_column
            )(name)
            for name in names
            if normalize_header(name) not in excluded_keys
            and len(self._header_index.list_matches(name)) < 2
        }

    def convert_numeric_columns(self) -> pd.DataFrame:
        """`frame`, with each column of text that converts without loss as numbers."""
        frame, unmapped = self.frame.copy(deep=False), replace(self, header_mapping={})
        text_headers: list[str] = list(frame.select_dtypes("str").columns)
        for header in text_headers:
            is_unique = len(self._header_index.list_matches(header)) == 1
            if is_unique and (column := unmapped._convert_column(header)).dtype.kind in "if":
                frame[header] = column
        return frame

    def _get_column(self, name: str) -> pd.Series[Any]:
        if (header := self.find_header(name)) is None:
            self.require_columns(name)
        if header not in self._columns:
            self._columns[header] = self.frame[str(header)]
        return self._columns[header]

    @cached_property
    def _columns(self) -> dict[str | None, pd.Series[Any]]:
        """The columns selected so far, by header. pandas builds a new series on each selection."""
        return {}

    def _factorize_column(self, name: str) -> tuple[Array, pd.Series[str]]:
        codes, cells = cell_formats.factorize_cells(self._get_column(name))
        is_mapped = normalize_header(name) in self._mapped_headers
        return codes, cell_formats.unwrap_word_lists(cells) if is_mapped else cells

    def _match_pattern(self, name: str, pattern: str) -> Bools:
        if pd.api.types.is_numeric_dtype(column := self._get_column(name)):
            return np.zeros(len(self), bool)
        if isinstance(column.dtype, pd.CategoricalDtype):
            codes, cells = self._factorize_column(name)
            is_match: Bools = cells.str.fullmatch(pattern).to_numpy(bool)[codes]
            return is_match
        if column.dtype != "str":
            column = column.astype(str).str.strip()
        return column.str.fullmatch(pattern).to_numpy(bool, na_value=False)

    def _parse_floats(
        self, name: str, *, allow_percent: bool = False, reject_ambiguous: bool = True
    ) -> ParsedNumbers:
        if pd.api.types.is_numeric_dtype(column := self._get_column(name)):
            return ParsedNumbers(column.to_numpy(float, na_value=np.nan), np.zeros(len(self), bool))
        codes, cells = self._factorize_column(name)
        tokens = cell_formats.unwrap_singletons(cells).str.lower()
        tokens = tokens.str.replace("−", "-").str.replace("∞", "inf")
        if allow_percent:
            tokens = tokens.str.removesuffix("%").str.rstrip()
        is_ambiguous = tokens.str.fullmatch(cell_formats.AMBIGUOUS_COMMA_PATTERN).to_numpy(bool)
        if is_ambiguous.any() and not self._has_decimal_commas:
            if not reject_ambiguous:
                return ParsedNumbers(np.full(len(self), np.nan), is_ambiguous[codes])
            reason = "where the comma could mark decimals or thousands. Use a point or no mark."
            self.reject_rows(is_ambiguous[codes], name, reason)
        literals = tokens.str.replace(",", ".")
        is_number = literals.str.fullmatch(cell_formats.NUMBER_PATTERN)
        values: Array = (
            literals.where(is_number, "nan")
            .astype("double[pyarrow]")
            .to_numpy(np.float64, na_value=np.nan)
        )
        is_invalid = (~is_number & ~tokens.isin(MISSING_MARKERS)).to_numpy(bool)
        return ParsedNumbers(values[codes], is_invalid[codes])

    @cached_property
    def _has_decimal_commas(self) -> bool:
        """Whether any cell has a comma that cannot be a thousands separator."""
        columns = (column for _, column in self._contents.frame.items() if column.dtype == "str")
        return any(
            column.str.fullmatch(cell_formats.DECIMAL_COMMA_PATTERN).any() for column in columns
        )


class MissingColumnError(InputError):
    """`table` has no column for any name of each tuple in `missing`.

    `names` holds all of those names, and `name` is the first.
    """

    def __init__(self, table: Table, missing: Sequence[tuple[str, ...]]) -> None:
        self.table, self.names = table, tuple(name for names in missing for name in names)
        self.name, self.missing = self.names[0], tuple(missing)
        *others, last = (f"no {' or '.join(map(repr, names))} column" for names in missing)
        options = " ".join(f"--column {names[0]}=HEADER" for names in missing)
        headers = table._contents.original_headers
        super().__init__(
            f"{table.name} has {', '.join(others)}{' and ' if others else ''}{last}. "
            f"Its columns are: {format_headers(headers)}. "
            f"If the values are under another header, map it with {options}."
            f"{suggest_patterns(headers, missing)}"
        )

    def __reduce__(self) -> tuple[type[InputError], tuple[str]]:
        return InputError, (str(self),)  # from a worker process, without the table


def read_table(
    source: Source,
    *,
    columns: Mapping[str, str] | None = None,
    expect: Collection[str] = (),
    where: RowFilter | None = None,
) -> Table:
    """Read a table from any supported source.

    Parameters
    ----------
    source
        A CSV, TSV, Excel or Parquet file; a directory of them, where a file without a
        ``participant`` column belongs to the participant that it is named after; a results
        directory; a DataFrame; or a result.
    columns
        The header for each name, such as ``{"report": "ProbEstimate"}``. A header with
        ``{trial}``, ``{block}`` or ``{wave}`` is a pattern, such as ``"guess_{trial}"``, and
        reshapes a row for each participant into a row for each trial.
    expect
        Column names that the table may have. They distinguish the header from a title above it,
        and the data sheet from other sheets.
    where
        The value, or the list of values, that a row must have in each column to be kept, such as
        ``{"trial_type": "html-slider-response"}``. ``"*"`` matches any value that is not missing.
    """
    columns = {name.lower(): header for name, header in (columns or {}).items()}
    where = where or {}
    filter_patterns = {header: header for header in where if PLACEHOLDER_PATTERN.search(header)}
    synonyms = [synonym for name in expect for synonym in HEADER_SYNONYMS.get(name, ())]
    expected_headers = set(map(normalize_header, (*expect, *synonyms, *columns.values(), *where)))
    contents = read_source(source, expected_headers, columns | filter_patterns)
    frame = contents.frame
    if frame.empty:
        raise InputError(
            f"{contents.name} has no rows of data. It needs a header and at least one row."
        )
    header_mapping = contents.resolve_headers(columns)
    table = Table(
        name=contents.name,
        frame=frame.reset_index(drop=True),
        header_mapping=header_mapping,
        _contents=contents,
        _source_rows=np.arange(len(frame)),
        notes=(SIMULATED_DATA_NOTE,) if contents.is_simulated else (),
    )
    is_selected = np.ones(len(table), bool)
    if where:
        # A filter names a header, or else a name that `columns` maps.
        filter_headers = {
            name: name if name in frame else header_mapping.get(name.lower(), name)
            for name in where
        }
        filter_table = replace(
            table, header_mapping=contents.resolve_headers(filter_headers, "in --where")
        )
        is_selected = match_rows(filter_table, where)
    if jspsych.has_screen_index(table):
        trials = {header_mapping["trial"]: jspsych.number_trials(table, is_selected)}
        notes = (*table.notes, jspsych.RENUMBERING_NOTE)
        table = replace(table, frame=table.frame.assign(**trials), notes=notes)
    return table.select_rows(is_selected) if where else table
