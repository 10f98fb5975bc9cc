"""Run a scenario over a grid of values, with replicates: `sweep`."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, partial
from hashlib import file_digest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Array
from boundedbayes._core.errors import InputError, suggest_name
from boundedbayes._core.validation import validate_arguments
from boundedbayes.config import serialization
from boundedbayes.config.base import normalize_key
from boundedbayes.execution.worker import RunFunction, TableData
from boundedbayes.results.summary import AGENT_MEANS, TRIAL_MEANS, list_extension_means
from boundedbayes.runs.run import run_replicate
from boundedbayes.scenario import Scenario, ScenarioSource, load_scenario
from boundedbayes.scenario.columns import INDEX_COLUMNS
from boundedbayes.simulation.event_selection import validate_event_selections
from boundedbayes.storage import parquet
from boundedbayes.storage.directory import PathLike
from boundedbayes.storage.stored_result import DisplayBlock
from boundedbayes.studies.grid import REPLICATE_COLUMN, Grid, seed_replicate
from boundedbayes.studies.plan import MAX_RUNS, StudyPlan, validate_count
from boundedbayes.studies.runner import run_study
from boundedbayes.studies.study import Study, format_count
lazy from boundedbayes.plotting.html_report import HtmlReport
lazy from boundedbayes.plotting.study_plots import add_sweep_sections

_GROUP_COLUMNS = ("cohort", "condition")
_SEED_COLUMNS = ("run_seed", "run_population_seed")


class Sweep(Study):
    """The runs of a sweep. Every table starts with a column per varied key, and `replicate`.

    Rows are in the order of the cells, then of the replicates, and then as in a single run.

    Attributes
    ----------
    trials, agents : pandas.DataFrame
        As for a single run, read when first used.
    runs : pandas.DataFrame
        The seed, counts and means of each run, by cohort and condition.
    failures : pandas.DataFrame
        A row for each run that failed, with its `error`.
    """

    KIND = "sweep"
    LOAD_OPTIONS = ("columns", "cells", "lazy")
    TABLE_NAMES = ("trials", "agents", "runs")
    _trial_columns: list[str] | None = None

    @cached_property
    def trials(self) -> pd.DataFrame:
        trials = self._read_table("trials", self._trial_columns)
        trials.attrs["simulated"] = True
        return trials

    @cached_property
    def agents(self) -> pd.DataFrame:
        return self._read_table("agents")

    @cached_property
    def runs(self) -> pd.DataFrame:
        return self._read_table("runs")

    def summary(self) -> pd.DataFrame:
        """The mean over replicates of each run's summary, by cell, cohort and condition."""
        keys = [*self.metadata.cell_labels, *(key for key in _GROUP_COLUMNS if key in self.runs)]
        groups = self.runs.groupby(keys, sort=False, observed=True, dropna=False)
        counts = groups.agg(
            replicates=(REPLICATE_COLUMN, "size"),
            agents=("agents", "first"),
            trials=("trials", "mean"),
        )
        if (counts["trials"] % 1 == 0).all():
            counts["trials"] = counts["trials"].astype(int)
        known_names = [*keys, REPLICATE_COLUMN, *_SEED_COLUMNS, *counts, *AGENT_MEANS, *TRIAL_MEANS]
        names = (*AGENT_MEANS, *self.runs.columns.difference(known_names, sort=False), *TRIAL_MEANS)
        means = groups[[name for name in names if name in self.runs]].mean()
        return pd.concat([counts, means.dropna(axis=1, how="all")], axis=1)

    def pieces(
        self, table: str = "trials", columns: Iterable[str] | None = None
    ) -> Iterator[pd.DataFrame]:
        """A table in consecutive pieces of bounded size, with those of `columns` that it has."""
        if columns is None and table == "trials":
            columns = self._trial_columns
        return super().pieces(table, columns)

    def _apply_load_options(
        self,
        *,
        columns: list[str] | None = None,
        cells: Mapping[str, Any] | None = None,
        lazy: bool = True,
    ) -> None:
        self._select_cells(cells or {})
        if columns is not None:
            self._select_trial_columns(columns)
        if not lazy:
            for table_name in self.TABLE_NAMES:
                getattr(self, table_name)  # fills the cached property

    def _select_trial_columns(self, columns: list[str]) -> None:
        stored_columns = parquet.read_column_names(self._get_table_path("trials"))
        for name in columns:
            if name not in stored_columns:
                hint = suggest_name(name, stored_columns)
                raise InputError(f"The sweep has no column {name!r}. {hint}")
        selected_columns = {*self.metadata.cell_labels, REPLICATE_COLUMN, *INDEX_COLUMNS, *columns}
        self._trial_columns = [name for name in stored_columns if name in selected_columns]

    def _describe_study(self) -> str:
        metadata = self.metadata
        return (
            f"a sweep of {format_count(metadata.run_count // metadata.replicate_count, 'cell')} × "
            f"{format_count(metadata.replicate_count, 'replicate')}, "
            f"{format_count(metadata.row_counts['trials'], 'simulated trial')}, seed {self.seed}"
        )

    def _list_summary_blocks(self) -> list[DisplayBlock]:
        return [self.summary()]

    def _add_report_sections(self, report: HtmlReport) -> None:
        add_sweep_sections(report, self.summary(), self.runs, self.metadata.cell_labels)


@validate_arguments
def sweep(
    scenario: ScenarioSource,
    vary: Mapping[str, Iterable[Any]] | None = None,
    *,
    replicates: int = 1,
    out: PathLike | None = None,
    jobs: int | None = None,
    scheduler: Any = None,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Sweep:
    """Run a scenario at every combination of some values, several times each.

    A run that fails does not stop the others. It is listed in `Sweep.failures`, with a warning.

    Parameters
    ----------
    scenario
        A bundled name, a path, a dict or a `Scenario`.
    vary
        A list of values for each dotted key, such as ``{"task.trials": [5, 10]}``.
    replicates
        Runs per cell. Each replicate has its own seed, which is the same in every cell.
    out
        The results directory. The same call resumes in it, and retries failed runs. By default
        the results last as long as the returned object.
    jobs
        Worker processes; by default, one for each core. The results do not depend on it.
    scheduler
        The address of a Dask scheduler, or a `distributed.Client`, to run on instead.
    seed
        Replaces the scenario's seed.
    overrides
        Values by dotted key that hold in every cell.
    overwrite
        Replace a different or finished sweep in `out`.
    progress
        Show a progress bar, if there is a terminal or notebook to show it in.
    """
    grid = Grid(vary or {})
    _validate_key_order(list(grid.values))
    plan = StudyPlan(
        study_class=Sweep,
        scenario=load_scenario(scenario, seed=seed, overrides=overrides),
        grid=grid,
        replicate_count=validate_count("replicates", replicates, MAX_RUNS),
        create_run_function=_create_run_function,
        input_digests=list(_iterate_file_digests(grid.values)),
    )
    return run_study(
        plan, out=out, jobs=jobs, scheduler=scheduler, overwrite=overwrite, progress=progress
    )


def _validate_key_order(keys: list[str]) -> None:
    """Reject a key that a later key equals or contains, since the later one would override it."""
    key_paths = [[normalize_key(segment) for segment in key.split(".")] for key in keys]
    for index, (key, key_path) in enumerate(zip(keys, key_paths, strict=True)):
        if any(later_path == key_path[: len(later_path)] for later_path in key_paths[index + 1 :]):
            raise InputError(f"A later varied key would replace {key}. Put {key} last, or drop it.")


def _iterate_file_digests(values: Any) -> Iterator[str]:
    """A varied value may name a file of participants or edges, which is an input of the sweep."""
    for _, value in serialization.iterate_leaves(values):
        if isinstance(value, str | Path) and Path(value).is_file():
            with Path(value).open("rb") as file:
                yield file_digest(file, "sha256").hexdigest()


def _create_run_function(scenario: Scenario, cell_values: dict[str, Any]) -> RunFunction:
    cell_scenario = load_scenario(scenario, overrides=cell_values)
    if cell_scenario.seed is None:
        raise InputError("Every cell needs a seed, so `seed` cannot be varied to null.")
    validate_event_selections(cell_scenario, is_replicated=True)
    return partial(_run_replicate, cell_scenario)


def _run_replicate(scenario: Scenario, replicate: int) -> dict[str, TableData]:
    scenario = seed_replicate(scenario, replicate)
    result = run_replicate(scenario)
    trials, agents = (
        {str(name): column.values for name, column in table.items()}
        for table in (result.trials, result.agents)
    )
    summary = _summarize_run(trials, agents, list_extension_means(scenario))
    seeds = dict(zip(_SEED_COLUMNS, (scenario.seed, scenario.population_seed), strict=True))
    group_count = len(summary["cohort"])
    seed_columns = {name: [seed] * group_count for name, seed in seeds.items() if seed is not None}
    return {"trials": trials, "agents": agents, "runs": seed_columns | summary}


def _summarize_run(
    trials: Mapping[str, Any], agents: Mapping[str, Any], extension_means: list[str]
) -> dict[str, Any]:
    """The columns of `Result.summary`, without its fixed cost, which is ten times a small run's."""
    labels = {name: agents[name] for name in _GROUP_COLUMNS if name in agents}
    category_counts = [len(column.categories) for column in labels.values()]
    codes = np.ravel_multi_index([column.codes for column in labels.values()], category_counts)
    _, first_agents, agent_groups = np.unique(codes, return_index=True, return_inverse=True)
    trial_groups = agent_groups[trials["agent"]]
    group_count = len(first_agents)
    columns: dict[str, Any] = {name: column[first_agents] for name, column in labels.items()}
    columns["agents"] = np.bincount(agent_groups)
    columns["trials"] = np.bincount(trial_groups, minlength=group_count)
    for table, row_groups, names in (
        (agents, agent_groups, (*AGENT_MEANS, *extension_means)),
        (trials, trial_groups, TRIAL_MEANS),
    ):
        for name in names:
            if name in table:
                columns[name] = _compute_group_means(table[name], row_groups, group_count)
    return columns


def _compute_group_means(values: Array, row_groups: Array, group_count: int) -> Array:
    """The mean of each group's values that are not NaN, or NaN if it has none."""
    is_present = ~np.isnan(values)
    sums = np.bincount(row_groups, np.where(is_present, values, 0), group_count)
    counts = np.bincount(row_groups, is_present, group_count)
    return sums / np.where(counts, counts, np.nan)
