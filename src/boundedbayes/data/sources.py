"""Read the rows of a source: a file, a directory, a DataFrame or a result."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Array
from boundedbayes._core.errors import InputError, suggest_name
from boundedbayes._core.paths import resolve_user_path
from boundedbayes.data.file_readers import SUPPORTED_SUFFIXES, normalize_axes, read_file
from boundedbayes.data.headers import PARTICIPANT, HeaderIndex, normalize_header
from boundedbayes.data.wide_tables import reshape_to_long
from boundedbayes.storage.incomplete import reject_incomplete_result
from boundedbayes.storage.paired_runs import create_trials_upgrade
from boundedbayes.storage.stored_trials import resolve_data_path


@runtime_checkable
class HasTrials(Protocol):
    @property
    def trials(self) -> pd.DataFrame: ...


type Source = str | PathLike[str] | pd.DataFrame | HasTrials


class MissingHeaderError(InputError):
    """The table lacks the header that the caller mapped to `column_name`."""

    def __init__(self, message: str, column_name: str = "") -> None:
        super().__init__(message)
        self.column_name = column_name


@dataclass(frozen=True)
class SourceContents:
    """The unvalidated rows of a source.

    Attributes
    ----------
    name : str
        The source's name in messages.
    frame : DataFrame
        The rows, indexed by line number.
    original_headers : sequence of str
        The headers before a wide table was reshaped.
    cell_headers : mapping
        For each pattern of a wide table, the original header of each row's cell.
    is_simulated : bool
        Whether the rows come from a simulation.
    row_paths : ndarray or None
        For a directory, the file of each row.
    headers_by_path : mapping
        For a directory, the headers of each file.
    """

    name: str
    frame: pd.DataFrame
    original_headers: Sequence[str]
    cell_headers: Mapping[str, Array]
    is_simulated: bool = False
    row_paths: Array | None = None
    headers_by_path: Mapping[str, Collection[str]] = field(default_factory=dict)

    def resolve_headers(self, columns: Mapping[str, str], purpose: str = "") -> dict[str, str]:
        """The header that each value of `columns` matches, by lower-case name."""
        index, header_mapping = HeaderIndex(self.frame.columns.tolist(), self.name), {}
        for name, requested_header in columns.items():
            if (header := index.find_requested_header(requested_header)) is None:
                raise MissingHeaderError(
                    f"{self.name} has no column {requested_header!r} to use "
                    f"{purpose or f'as {name!r}'}. "
                    f"{suggest_name(requested_header, self.original_headers)}",
                    name,
                )
            header_mapping[name.lower()] = header
        return header_mapping


def read_source(
    source: Source, expected_headers: Collection[str], columns: Mapping[str, str]
) -> SourceContents:
    """Read `source`, with a row for each trial if a header in `columns` is a pattern."""
    if not isinstance(source, str | PathLike):
        is_frame = isinstance(source, pd.DataFrame)
        frame = source if is_frame else getattr(source, "trials", None)
        if not isinstance(frame, pd.DataFrame):
            raise InputError(f"Expected a path, a DataFrame or a result, not {type(source)}.")
        reject_incomplete_result(source)
        name = "the table" if is_frame else "the result"
        contents = _create_contents(name, normalize_axes(frame), expected_headers, columns)
        return replace(contents, is_simulated=bool(frame.attrs.get("simulated")))
    path = resolve_user_path(source)
    try:
        path, is_simulated = resolve_data_path(path)
        if path.is_dir() and path.suffix != ".parquet":
            return _read_directory(path, expected_headers, columns)
        frame = read_file(path, expected_headers)
        if is_simulated:
            frame = create_trials_upgrade(path)(frame)
        contents = _create_contents(str(path), frame, expected_headers, columns)
        return replace(contents, is_simulated=is_simulated)
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"Cannot read {error.filename or path}: {cause}.") from error


def _create_contents(
    name: str, frame: pd.DataFrame, expected_headers: Collection[str], columns: Mapping[str, str]
) -> SourceContents:
    long_frame, cell_headers = reshape_to_long(frame, columns, expected_headers, name)
    return SourceContents(name, long_frame, frame.columns.tolist(), cell_headers)


def _read_directory(
    directory: Path, expected_headers: Collection[str], columns: Mapping[str, str]
) -> SourceContents:
    """Concatenate every table in `directory`, with one spelling for each header."""
    paths = [
        path
        for path in sorted(directory.iterdir())
        if path.suffix.lower() in SUPPORTED_SUFFIXES
        and not path.name.startswith((".", "~$"))
        and path.stem.lower() != "readme"
    ]
    if not paths:
        raise InputError(
            f"{directory} contains no tables. Files must end in {', '.join(SUPPORTED_SUFFIXES)}."
        )
    id_header = columns.get(PARTICIPANT, PARTICIPANT)
    header_by_key = {normalize_header(id_header): id_header}
    files = [
        _create_contents(str(path), read_file(path, expected_headers), expected_headers, columns)
        for path in paths
    ]
    frames = {}
    for path, file in zip(paths, files, strict=True):
        frame, headers = file.frame, file.frame.columns.tolist()
        index = HeaderIndex(headers, file.name)
        for header in frame.columns[frame.columns.duplicated()]:
            index.find_header(header)  # raises, since duplicate headers cannot be concatenated
        file_id_header = index.find_header(id_header)
        for position, header in enumerate(headers):
            if header == file_id_header:
                headers[position] = id_header
            elif len(index.list_matches(header)) == 1:
                headers[position] = header_by_key.setdefault(normalize_header(header), header)
        frames[file.name] = frame = frame.set_axis(headers, axis=1)
        if file_id_header is None and PARTICIPANT not in columns:
            ids = pd.Series(path.stem, frame.index, name=id_header)
            frames[file.name] = pd.concat([ids, frame], axis=1)
    return SourceContents(
        str(directory),
        pd.concat(frames.values()),
        list(dict.fromkeys(header for file in files for header in file.original_headers)),
        {
            pattern: np.concatenate([file.cell_headers[pattern] for file in files])
            for pattern in files[0].cell_headers
            if all(pattern in file.cell_headers for file in files)
        },
        row_paths=np.repeat(np.array(list(frames), object), list(map(len, frames.values()))),
        headers_by_path={path: set(frame.columns) for path, frame in frames.items()},
    )
