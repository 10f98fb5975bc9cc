"""On-demand reads of the scenario and tables in a run directory."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import pandas as pd

from boundedbayes._core.errors import InputError, suggest_name
from boundedbayes.config import yaml_parser
from boundedbayes.results.metadata import SCENARIO_FILE, RunMetadata, get_table_file
from boundedbayes.scenario import Scenario, load_scenario
from boundedbayes.scenario.columns import INDEX_COLUMNS, PARTICIPANT_COLUMN
from boundedbayes.storage import parquet
from boundedbayes.storage.directory import read_manifest
from boundedbayes.storage.manifest import MANIFEST_FILE, Manifest
from boundedbayes.storage.paired_runs import create_trials_upgrade
from boundedbayes.storage.stored_result import parse_metadata


class RunReader:
    """Reads the run that `manifest` describes. Raises `InputError` once it is overwritten."""

    def __init__(self, directory: Path, manifest: Manifest) -> None:
        self.metadata = parse_metadata(RunMetadata, directory, manifest)
        self._directory = directory.absolute()
        self._manifest_id = manifest.id

    def read_scenario(self) -> Scenario:
        if keys := self.metadata.python_only_keys:
            raise InputError(
                f"The scenario of {self._directory} had values defined in Python, which cannot be "
                f"stored: {', '.join(keys)}. {SCENARIO_FILE} has the other values."
            )
        source_name = str(self._directory / MANIFEST_FILE)
        return load_scenario(dict(yaml_parser.parse_yaml(self.metadata.scenario_yaml, source_name)))

    def read_table(self, table_name: str) -> pd.DataFrame:
        path = self._resolve_path(table_name)
        return create_trials_upgrade(path)(parquet.read_table(path))

    def read_batches(
        self, table_name: str, columns: Sequence[str] | None
    ) -> Iterator[pd.DataFrame]:
        path = self._resolve_path(table_name)
        batches = parquet.read_batches(path, columns)
        return map(create_trials_upgrade(path), batches) if columns is None else batches

    def list_trial_columns(self) -> list[str]:
        return parquet.read_column_names(self._resolve_path("trials"))

    def read_trial_columns(self, requested_columns: Collection[str]) -> pd.DataFrame:
        """Read `requested_columns` and the index columns of `trials`, in stored order."""
        stored_columns = self.list_trial_columns()
        for name in requested_columns:
            if name not in stored_columns:
                hint = suggest_name(name, stored_columns)
                raise InputError(f"{self._directory} has no column {name!r}. {hint}")
        names = {*requested_columns, *INDEX_COLUMNS, PARTICIPANT_COLUMN.name}
        path = self._resolve_path("trials")
        trials = parquet.read_table(path, [name for name in stored_columns if name in names])
        return create_trials_upgrade(path)(trials)

    def _resolve_path(self, table_name: str) -> Path:
        if read_manifest(self._directory, allow_incomplete=True).id != self._manifest_id:
            raise InputError(f"{self._directory} now holds another run. Load it again.")
        is_incomplete = self.metadata.incomplete is not None
        return self._directory / get_table_file(table_name, is_incomplete=is_incomplete)
