"""The base class of the results of a sweep, a recovery and a power analysis."""

import os
import shutil
import warnings
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import pandas as pd
from pydantic import BaseModel, ConfigDict, Field

from boundedbayes._core.errors import InputError, suggest_name
from boundedbayes._core.formatting import flatten_index
from boundedbayes.execution.worker import FAILURES_TABLE
from boundedbayes.storage import parquet
from boundedbayes.storage.csv_export import write_csv, write_csv_directory
from boundedbayes.storage.directory import (
    CHECKPOINT_FILE,
    PathLike,
    StagingDirectory,
    read_manifest,
)
from boundedbayes.storage.manifest import Manifest
from boundedbayes.storage.stored_result import DisplayBlock, StoredResult, parse_metadata
from boundedbayes.studies.grid import REPLICATE_COLUMN, format_value
lazy from boundedbayes.plotting.html_report import HtmlReport

SCENARIO_FILE = "scenario.yaml"
SUMMARY_FILE = "summary.csv"
_MAX_LISTED_CELLS = 10
_PACKAGE_PREFIXES = (f"{Path(__file__).parents[1]}{os.sep}",)  # warnings point outside these


def format_count(count: int, noun: str) -> str:
    """`count` and `noun`, in the plural unless `count` is 1."""
    plural = noun.removesuffix("y") + "ies" if noun.endswith("y") else noun + "s"
    return f"{count:,} {noun if count == 1 else plural}"


class FailedRunsWarning(UserWarning):
    """Some runs of a study failed, so its tables lack their rows."""


class StudyMetadata(BaseModel):
    """The keys that a study adds to `run.json`."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    name: str
    seed: int
    cell_labels: dict[str, list[Any]] = Field(alias="cells")  # by varied key
    replicate_count: int = Field(alias="replicates")
    run_count: int = Field(alias="runs")
    failure_count: int = Field(default=0, alias="failed")
    row_counts: dict[str, int] = Field(default={}, alias="rows")  # by table name
    settings: dict[str, Any]
    notes: list[str]  # the assumptions that were made for the user
    fingerprints: dict[str, str]  # by the description that error messages use
    python_only_keys: list[str] = Field(alias="needs_python")
    scenario_yaml: str = Field(alias="scenario")


class Study(StoredResult):
    """A finished study. Its tables stay on disk until they are used."""

    TABLE_NAMES: ClassVar[tuple[str, ...]]
    """The tables that its runs produce."""

    def __init__(
        self, directory: Path, metadata: StudyMetadata, manifest_id: str | None = None
    ) -> None:
        self._directory = directory.absolute()
        self.metadata = metadata
        self._manifest_id = manifest_id
        self._row_filter: dict[str, list[Any]] = {}

    @property
    def seed(self) -> int:
        """The seed from which every replicate's is derived."""
        return self.metadata.seed

    @cached_property
    def failures(self) -> pd.DataFrame:
        """A row for each run that failed: its cell, `replicate` and `error`."""
        columns = [*self.metadata.cell_labels, REPLICATE_COLUMN, "error"]
        return self._read_table(FAILURES_TABLE).reindex(columns=columns)

    @abstractmethod
    def summary(self) -> pd.DataFrame:
        """The table that `summary.csv` holds."""

    def pieces(self, table: str, columns: Iterable[str] | None = None) -> Iterator[pd.DataFrame]:
        """A table in consecutive pieces of bounded size, with those of `columns` that it has."""
        return parquet.read_batches(
            self._get_table_path(table), columns, row_filter=self._row_filter
        )

    def to_csv(self, folder: PathLike, *, overwrite: bool = False) -> Path:
        """Write each table as a CSV file, in bounded memory, and return the directory's path."""
        tables = {name: self.pieces(name) for name in self._list_table_names()}
        return write_csv_directory(folder, tables, overwrite=overwrite)

    def html(self) -> str:
        """The report of the whole study, as one self-contained page."""
        metadata, study = self.metadata, self._drop_selection()
        description = self._describe_study()
        report = HtmlReport(
            metadata.name, subtitle=description[0].upper() + description[1:], badge="Simulated data"
        )
        if metadata.failure_count:
            report.add_note(self._format_failure_count())
        for note in metadata.notes:
            report.add_note(note)
        study._add_report_sections(report)
        if metadata.failure_count:
            report.add_section("Failed runs").add_table(study._summarize_failures())
        report.add_section("Scenario")
        if metadata.python_only_keys:
            keys = ", ".join(metadata.python_only_keys)
            report.add_note(f"Written in Python, and not shown: {keys}.")
        return report.add_code(metadata.scenario_yaml).render_html()

    def format_failures(self) -> str:
        """The number of failed runs, and the first error of each of the first failed cells."""
        failed_cells = self._summarize_failures()
        lines = [self._format_failure_count()]
        for row in failed_cells.head(_MAX_LISTED_CELLS).to_dict("records"):
            cell = "".join(f"{key}={row[key]}, " for key in self.metadata.cell_labels)
            count = f"{row['failed']} of {self.metadata.replicate_count}"
            lines.append(f"  {cell}{count}: {row['error']}")
        if (omitted_count := len(failed_cells) - _MAX_LISTED_CELLS) > 0:
            lines.append(f"  and {omitted_count:,} more cells, listed in failures.parquet")
        return "\n".join(lines)

    @abstractmethod
    def _describe_study(self) -> str:
        """A phrase that gives the type, size and seed of the study."""

    @abstractmethod
    def _add_report_sections(self, report: HtmlReport) -> None:
        """Append the sections that are specific to the type of study."""

    @abstractmethod
    def _list_summary_blocks(self) -> list[DisplayBlock]:
        """The tables of the printed form, with their captions."""

    @classmethod
    def _list_table_names(cls) -> list[str]:
        return [*cls.TABLE_NAMES, FAILURES_TABLE]

    @classmethod
    def _list_file_names(cls) -> list[str]:
        table_files = [f"{name}.parquet" for name in cls._list_table_names()]
        return [*table_files, SCENARIO_FILE, SUMMARY_FILE]

    def _write_files(self, staging: StagingDirectory) -> None:
        if self._directory != staging.path.absolute():  # the runner merges its tables in place
            for name in self._list_table_names():
                shutil.copyfile(self._get_table_path(name), staging / f"{name}.parquet")
        staging.write_text(SCENARIO_FILE, self.metadata.scenario_yaml)
        write_csv(staging / SUMMARY_FILE, [flatten_index(self._drop_selection().summary())])
        staging.metadata = self.metadata.model_dump()

    @classmethod
    def _read_files(cls, directory: Path, manifest: Manifest, **options: Any) -> Self:
        study = cls._from_manifest(directory, manifest)
        study._apply_load_options(**options)
        if (directory / CHECKPOINT_FILE).exists() and not study.metadata.failure_count:
            warnings.warn(
                f"A new {cls.KIND} in {directory} is unfinished. These are the earlier results.",
                skip_file_prefixes=_PACKAGE_PREFIXES,
                stacklevel=2,
            )
        study._warn_about_failures()
        return study

    @classmethod
    def _rebuild_report(cls, directory: Path) -> str:
        # The report lists the failures, so it is built without the warnings of `_read_files`.
        return cls._from_manifest(directory, read_manifest(directory)).html()

    @classmethod
    def _from_manifest(cls, directory: Path, manifest: Manifest) -> Self:
        return cls(directory, parse_metadata(StudyMetadata, directory, manifest), manifest.id)

    def _list_display_blocks(self) -> list[DisplayBlock]:
        heading = f"{self.metadata.name}: {self._describe_study()}"
        if self.metadata.failure_count:
            heading += f"; {format_count(self.metadata.failure_count, 'run')} FAILED"
        return [heading, *self._list_summary_blocks(), *self.metadata.notes]

    def _apply_load_options(self) -> None:
        """Apply the `LOAD_OPTIONS`, which an override takes as keyword arguments."""

    def _select_cells(self, cells: Mapping[str, Any]) -> None:
        """Restrict the tables to the runs that have one of the requested values of each key."""
        self._row_filter = {key: self._resolve_labels(key, value) for key, value in cells.items()}

    def _drop_selection(self) -> Self:
        """This study with all of its cells."""
        if not self._row_filter:
            return self
        return type(self)(self._directory, self.metadata, self._manifest_id)

    def _warn_about_failures(self) -> None:
        if self.metadata.failure_count and len(self.failures):
            warnings.warn(
                self.format_failures(),
                FailedRunsWarning,
                skip_file_prefixes=_PACKAGE_PREFIXES,
                stacklevel=2,
            )

    def _format_failure_count(self) -> str:
        failure_count, run_count = self.metadata.failure_count, self.metadata.run_count
        return f"{failure_count:,} of {run_count:,} runs failed, and have no rows."

    def _summarize_failures(self) -> pd.DataFrame:
        """The number of failed runs in each cell, and the error of the first."""
        keys = list(self.metadata.cell_labels)
        errors = self.failures.groupby(keys or (lambda _: 0), sort=False, observed=True)["error"]
        return flatten_index(pd.DataFrame({"failed": errors.size(), "error": errors.first()}))

    def _get_table_path(self, table_name: str) -> Path:
        if table_name not in self._list_table_names():
            hint = suggest_name(table_name, self._list_table_names())
            raise InputError(f"A {self.KIND} has no table {table_name!r}. {hint}")
        if self._manifest_id and read_manifest(self._directory).id != self._manifest_id:
            raise InputError(f"{self._directory} now holds another {self.KIND}. Load it again.")
        return self._directory / f"{table_name}.parquet"

    def _read_table(self, table_name: str, columns: list[str] | None = None) -> pd.DataFrame:
        path = self._get_table_path(table_name)
        return parquet.read_table(path, columns, row_filter=self._row_filter)

    def _resolve_labels(self, key: str, selection: Any) -> list[Any]:
        """The labels of `key` that match `selection`, which is one value or a list of them."""
        labels_by_key: dict[str, Sequence[Any]] = {
            **self.metadata.cell_labels,
            REPLICATE_COLUMN: range(1, self.metadata.replicate_count + 1),
        }
        if key not in labels_by_key:
            raise InputError(f"{key!r} was not varied. {suggest_name(key, labels_by_key)}")
        labels = labels_by_key[key]
        is_text = isinstance(labels[0], str)
        is_collection = pd.api.types.is_list_like(selection) and not isinstance(selection, Mapping)
        is_list_value = (
            is_text and isinstance(selection, list) and format_value(selection) in labels
        )
        values = selection if is_collection and not is_list_value else [selection]
        requested_labels = [format_value(value) if is_text else value for value in values]
        for label in requested_labels:
            if label not in labels:
                hint = suggest_name("", map(str, labels))
                raise InputError(f"No run has {key} = {label!r}. {hint}")
        return [labels[labels.index(label)] for label in requested_labels]
