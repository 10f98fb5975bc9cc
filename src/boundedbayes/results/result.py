"""`Result`: the tables of a run, in memory or in a results directory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial
from os import PathLike as OsPathLike
from pathlib import Path
from typing import Any, override

import pandas as pd

from boundedbayes._core.errors import InputError, suggest_name
from boundedbayes._core.paths import resolve_user_path
from boundedbayes._core.validation import validate_arguments
from boundedbayes.results.metadata import (
    SCENARIO_FILE,
    TABLE_FILES,
    RunDimensions,
    RunMetadata,
    describe_failure,
    measure_run,
)
from boundedbayes.results.summary import (
    TRIAL_MEANS,
    CohortIndex,
    SummaryAccumulator,
    list_extension_means,
)
from boundedbayes.scenario import Scenario
from boundedbayes.storage.directory import (
    PathLike,
    StagingDirectory,
    read_manifest,
    resolve_results_directory,
    write_directory,
)
from boundedbayes.storage.incomplete import (
    INCOMPLETE_KIND,
    RunFailure,
    format_table_name,
    reject_incomplete_result,
)
from boundedbayes.storage.manifest import MANIFEST_FILE, Manifest
from boundedbayes.storage.parquet import iterate_batches
from boundedbayes.storage.stored_result import DisplayBlock, StoredResult
from boundedbayes.tasks.concept.task import require_concept_task
lazy from boundedbayes.plotting.run_plots import RunPlots
lazy from boundedbayes.results import run_report
lazy from boundedbayes.results.reading import RunReader
lazy from boundedbayes.results.report_data import compute_report_data, select_report_columns
lazy from boundedbayes.results.run_record import ResultRecord
lazy from boundedbayes.results.writing import write_run
lazy from boundedbayes.simulation.engine import Simulation
lazy from boundedbayes.storage.csv_export import write_csv_directory

type TableSource = pd.DataFrame | Callable[[], pd.DataFrame]


class Result(StoredResult):
    """A finished run. `run`, `load` and `PopulationModel.result` return one.

    Each of the three tables may be passed as a function, which is called on first access.

    Attributes
    ----------
    scenario : Scenario
        The scenario that was run, with its seed.
    trials : pandas.DataFrame
        One row per agent, block and trial.
    agents : pandas.DataFrame
        One row per agent: its cohort, age and parameters.
    stimuli : pandas.DataFrame
        The stimuli presented, with one row for each row of `trials`.
    diagnostics : dict
        The accuracy diagnostics of the inference methods.
    incomplete : RunFailure or None
        If an error stopped the run: its `cause`, `completed_steps` and `total_steps`.
    """

    KIND = "run"
    LOAD_OPTIONS = ("columns", "lazy")
    incomplete: RunFailure | None = None

    def __init__(
        self,
        scenario: Scenario,
        trials: TableSource,
        agents: TableSource,
        stimuli: TableSource,
        diagnostics: dict[str, Any],
    ) -> None:
        self._scenario = scenario
        self.diagnostics = diagnostics
        self._tables = {"trials": trials, "agents": agents, "stimuli": stimuli}

    @staticmethod
    def from_simulation(simulation: Simulation, error: BaseException | None = None) -> Result:
        """A snapshot of the completed trials of `simulation`. Later steps do not change it.

        It is marked as incomplete if `error`, which stopped the run, is given.
        """
        result = Result(
            simulation.scenario,
            agents=simulation.defer_agent_table(),
            trials=simulation.build_trial_table(),
            stimuli=simulation.defer_stimulus_table(),
            diagnostics=simulation.collect_diagnostics(),
        )
        result.incomplete = None if error is None else describe_failure(simulation, error)
        return result

    @property
    def scenario(self) -> Scenario:
        return self._scenario

    @property
    def trials(self) -> pd.DataFrame:
        return self._load_table("trials")

    @property
    def agents(self) -> pd.DataFrame:
        return self._load_table("agents")

    @property
    def stimuli(self) -> pd.DataFrame:
        return self._load_table("stimuli")

    @property
    def plot(self) -> RunPlots:
        """Figures: `learning_curves`, `belief`, `lam_by_age`, `confidence` and `calibration`."""
        participant_count = self._get_dimensions().participant_count
        return RunPlots(
            self.trials, self.agents, participant_count, is_incomplete=bool(self.incomplete)
        )

    def summary(self) -> pd.DataFrame:
        """Counts and means, with a row for each cohort and condition.

        `age`, `lam`, `budget` and the parameters of your own rules and choice models are means
        over agents, and the rest are means over trials. Unrecorded measures are omitted.
        """
        cohort_index = CohortIndex(self.pieces("agents", ["agent", "cohort"]))
        accumulator = SummaryAccumulator(cohort_index, self._list_extension_means())
        for batch in self.pieces("trials", ["agent", "condition", *TRIAL_MEANS]):
            accumulator.add_trials(batch)
        return accumulator.build_summary(self.pieces("agents"))

    def judgments(self) -> pd.DataFrame:
        """A concept run under `protocol: feedback` as data, with a row for each item judged."""
        scenario = self.scenario
        task = require_concept_task(scenario.task, "`judgments`")
        if not task.has_feedback:
            raise InputError("Items are judged one by one only under `protocol: feedback`.")
        covariates = frozenset(self.agents.keys()).difference(scenario.list_parameter_specs())
        record = ResultRecord(self, covariates, scenario.waves is not None, allow_incomplete=True)
        return task.tabulate_run(record)

    @validate_arguments
    def pieces(
        self, table: str = "trials", columns: Sequence[str] | None = None
    ) -> Iterator[pd.DataFrame]:
        """A table in consecutive batches, for runs too large to hold in memory at once.

        Parameters
        ----------
        table
            ``"trials"``, ``"agents"`` or ``"stimuli"``.
        columns
            The columns to select. Names that the table lacks are ignored.
        """
        if table not in TABLE_FILES:
            raise InputError(f"There is no table {table!r}. {suggest_name(table, TABLE_FILES)}")
        return self._iterate_batches(table, columns)

    @validate_arguments
    def to_csv(self, folder: PathLike, *, overwrite: bool = False) -> Path:
        """Write `trials.csv`, `agents.csv` and `stimuli.csv` to a directory; return its path."""
        tables = {
            format_table_name(name, is_incomplete=bool(self.incomplete)): self.pieces(name)
            for name in TABLE_FILES
        }
        return write_csv_directory(folder, tables, overwrite=overwrite, failure=self.incomplete)

    @override
    def html(self) -> str:
        """The report, as one self-contained page."""
        metadata = self._get_metadata()
        trial_batches = self.pieces("trials", select_report_columns(self._list_trial_columns()))
        report_data = compute_report_data(
            trial_batches,
            partial(self.pieces, "agents"),
            metadata.row_count,
            metadata.extension_means,
        )
        return run_report.render_report(metadata, report_data)

    @override
    def _stage_save(
        self, path: PathLike, *, overwrite: bool
    ) -> AbstractContextManager[StagingDirectory | None]:
        if self.incomplete:
            return write_directory(path, kind=INCOMPLETE_KIND, overwrite=overwrite)
        return super()._stage_save(path, overwrite=overwrite)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_tables": {name: self._load_table(name) for name in TABLE_FILES}}

    @classmethod
    @override
    def _list_file_names(cls) -> list[str]:
        return [*TABLE_FILES.values(), SCENARIO_FILE]

    @override
    def _write_files(self, staging: StagingDirectory) -> None:
        write_run(staging, self.pieces, self._get_metadata())

    @classmethod
    @override
    def _read_files(cls, directory: Path, manifest: Manifest, **options: Any) -> Result:
        columns = options.get("columns")
        result = SavedResult(RunReader(directory, manifest), columns=columns)
        if not options.get("lazy"):
            for name in TABLE_FILES if columns is None else ["agents"]:
                result._load_table(name)
        return result

    @override
    def _list_display_blocks(self) -> list[DisplayBlock]:
        notes = [self.incomplete.description] if self.incomplete else []
        return [self._get_dimensions().heading, *notes, self.summary()]

    def _load_table(self, name: str) -> pd.DataFrame:
        table = self._tables[name]
        if not isinstance(table, pd.DataFrame):
            table = self._tables[name] = table()
        # Analyses read this flag. Stimuli are exempt, since they may be shown to real participants.
        if name != "stimuli":
            table.attrs["simulated"] = True
        return table

    def _iterate_batches(self, name: str, columns: Sequence[str] | None) -> Iterator[pd.DataFrame]:
        table = self._load_table(name)
        return iterate_batches(table if columns is None else table.filter(items=list(columns)))

    def _list_trial_columns(self) -> list[str]:
        return list(self.trials.columns)

    def _list_extension_means(self) -> list[str]:
        return list_extension_means(self.scenario)

    def _get_dimensions(self) -> RunDimensions:
        return measure_run(self.scenario, len(self.agents), len(self.trials), self.incomplete)

    def _get_metadata(self) -> RunMetadata:
        return RunMetadata.from_scenario(
            self.scenario, len(self.agents), len(self.trials), self.diagnostics, self.incomplete
        )


class SavedResult(Result):
    """A result that reads each table from its directory on first access.

    `columns` restricts `trials`, which is then read immediately. `summary` is a precomputed
    return value for the method of that name.
    """

    def __init__(
        self,
        reader: RunReader,
        *,
        columns: Sequence[str] | None = None,
        summary: pd.DataFrame | None = None,
    ) -> None:
        self._reader = reader
        self._summary = summary
        self.diagnostics = reader.metadata.diagnostics
        self.incomplete = reader.metadata.incomplete
        self._tables = {name: partial(reader.read_table, name) for name in TABLE_FILES}
        if columns is not None:
            self._tables["trials"] = reader.read_trial_columns(columns)

    @cached_property
    @override
    def scenario(self) -> Scenario:
        return self._reader.read_scenario()

    @override
    def summary(self) -> pd.DataFrame:
        return super().summary() if self._summary is None else self._summary.copy()

    @override
    def _iterate_batches(self, name: str, columns: Sequence[str] | None) -> Iterator[pd.DataFrame]:
        if self._is_loaded(name):
            return super()._iterate_batches(name, columns)
        return self._reader.read_batches(name, columns)

    @override
    def _list_trial_columns(self) -> list[str]:
        if self._is_loaded("trials"):
            return super()._list_trial_columns()
        return self._reader.list_trial_columns()

    @override
    def _list_extension_means(self) -> list[str]:
        return self._reader.metadata.extension_means

    @override
    def _get_dimensions(self) -> RunDimensions:
        return self._reader.metadata

    @override
    def _get_metadata(self) -> RunMetadata:
        return self._reader.metadata

    def _is_loaded(self, name: str) -> bool:
        return isinstance(self._tables[name], pd.DataFrame)


def load_run_if_directory[T](source: T) -> T | Result:
    """The run that `source` names, if it is a results directory; otherwise `source`."""
    if not isinstance(source, str | OsPathLike):
        reject_incomplete_result(source)
        return source
    directory = resolve_results_directory(resolve_user_path(source))
    if not (directory / MANIFEST_FILE).exists():
        return source
    if (result_type := read_manifest(directory).kind) != Result.KIND:
        raise InputError(
            f"{directory} holds the output of {result_type!r}, not of one run. "
            "Name the directory of a run, or a data file."
        )
    return Result._load_directory(directory)
