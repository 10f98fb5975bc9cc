"""Parameter recovery and model recovery from simulated studies: `recover`."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from boundedbayes._core.errors import InputError
from boundedbayes._core.formatting import CaptionedTable
from boundedbayes._core.validation import validate_arguments
from boundedbayes.execution.worker import RunFunction
from boundedbayes.fitting import model_variants
from boundedbayes.responses.confidence import STOP_AT
from boundedbayes.scenario import Scenario, ScenarioSource, load_scenario
from boundedbayes.storage.directory import PathLike
from boundedbayes.storage.stored_result import DisplayBlock
from boundedbayes.studies.generating_distributions import (
    format_ranges,
    select_ranges,
    validate_range_overrides,
)
from boundedbayes.studies.grid import REPLICATE_COLUMN, Grid
from boundedbayes.studies.plan import MAX_RUNS, StudyPlan, validate_count
from boundedbayes.studies.recovery_runs import RecoveryCell
from boundedbayes.studies.runner import run_study
from boundedbayes.studies.simulated_fits import ResponseType, count_problems
from boundedbayes.studies.simulation_design import SimulationDesign, format_model_yaml
from boundedbayes.studies.study import Study, format_count
lazy from boundedbayes.plotting.html_report import HtmlReport
lazy from boundedbayes.plotting.recovery_plots import RecoveryPlots, add_recovery_sections
lazy from boundedbayes.plotting.study_plots import add_model_sections

_GENERATOR_COLUMN = "simulated"  # the grid's only key
_USER_SCENARIO_LABEL = "scenario"  # the cell of parameter recovery; the others are models
_CRITERIA: tuple[Literal["bic", "aic"], ...] = ("bic", "aic")
_COVERAGE_TOLERANCE = 1e-9


class Recovery(Study):
    """True against fitted values over simulated studies, and which model each study chose.

    Attributes
    ----------
    estimates : pandas.DataFrame
        A row for each study (`replicate`) and free number: `true`, `estimate`, the 95% interval
        from `low` to `high`, and the `problem` if there is no estimate.
    participants : pandas.DataFrame
        The same for each person's own parameters, by `method`: "separate" fits to each person, and
        the "hierarchical" fit if there is one.
    comparisons : pandas.DataFrame
        A row for each `simulated` model and study: every model's BIC and AIC, and the best by each.
    """

    KIND = "recovery"
    TABLE_NAMES = ("estimates", "participants", "comparisons")

    @cached_property
    def estimates(self) -> pd.DataFrame:
        return self._read_table("estimates").drop(columns=_GENERATOR_COLUMN)

    @cached_property
    def participants(self) -> pd.DataFrame:
        return self._read_table("participants").drop(columns=_GENERATOR_COLUMN)

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        return self._read_table("comparisons")

    @property
    def plot(self) -> RecoveryPlots:
        """Figures: `parameter`, `participants` and `confusion`."""
        confusion_matrices: dict[str, pd.DataFrame] = {
            criterion: self.confusion(criterion) for criterion in _CRITERIA
        }
        return RecoveryPlots(self.estimates, self.participants, confusion_matrices)

    def summary(self) -> pd.DataFrame:
        """For each free number: its bias, RMSE, correlation with the truth and coverage.

        They are over the studies that gave an estimate, and `failed` counts the others.
        """
        table = _tabulate_accuracy(self.estimates, ["parameter"])
        table["failed"] = self.metadata.replicate_count - table.pop("fitted")
        return table.drop(columns=["rank_correlation"])

    def participant_summary(self) -> pd.DataFrame:
        """The same for each person's own parameters, over all people of all studies."""
        if self.participants.empty:
            return pd.DataFrame()
        table = _tabulate_accuracy(self.participants, ["parameter", "method"])
        return table.drop(columns=["true", "estimate", "bias_se", "coverage_se", "fitted"])

    def confusion(self, criterion: Literal["bic", "aic"] = "bic") -> pd.DataFrame:
        """The share of each simulated model's studies in which each model fitted best.

        A study in which any of the fits failed counts under `failed`, so each row adds up to 1.
        """
        if criterion not in _CRITERIA:
            raise InputError(f'`criterion` must be "bic" or "aic", not {criterion!r}.')
        labels = self.metadata.cell_labels[_GENERATOR_COLUMN]
        models = [label for label in labels if label != _USER_SCENARIO_LABEL]
        table = pd.DataFrame(0, pd.Index(models, name=_GENERATOR_COLUMN), models)
        if not self.comparisons.empty:
            counts = pd.crosstab(
                self.comparisons[_GENERATOR_COLUMN], self.comparisons[f"best_{criterion}"]
            )
            table[:] = counts.reindex(index=models, columns=models, fill_value=0).to_numpy()
        table["failed"] = self.metadata.replicate_count - table.sum(axis="columns")
        return table / self.metadata.replicate_count

    def problems(self) -> pd.DataFrame:
        """Why fits gave no estimate, with how many each reason stopped."""
        fit_columns = [REPLICATE_COLUMN, "method", _GENERATOR_COLUMN, "problem"]
        problems = [
            table.filter(fit_columns).drop_duplicates()["problem"]
            for table in (self.estimates, self.participants, self.comparisons)
            if "problem" in table
        ]
        return count_problems(pd.concat(problems).astype(str))

    def _describe_study(self) -> str:
        return (
            f"recovery from the {self.metadata.settings['responses']} of "
            f"{format_count(self.metadata.replicate_count, 'simulated study')}, seed {self.seed}"
        )

    def _list_summary_blocks(self) -> list[DisplayBlock]:
        blocks: list[DisplayBlock] = [self.summary().dropna(axis="columns", how="all")]
        for caption, table in (
            ("Each participant's own parameters", self.participant_summary()),
            ("Share of studies in which each model had the lowest BIC", self.confusion()),
            ("Fits with no estimate", self.problems()),
        ):
            if not table.empty:
                blocks.append(CaptionedTable(caption, table))
        return blocks

    def _add_report_sections(self, report: HtmlReport) -> None:
        add_recovery_sections(report, self.summary(), self.participant_summary(), self.plot)
        add_model_sections(report, self.problems(), self.metadata.settings["model"])


@validate_arguments
def recover(
    scenario: ScenarioSource,
    *,
    studies: int | None = None,
    models: bool = True,
    responses: ResponseType | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    out: PathLike | None = None,
    jobs: int | None = None,
    scheduler: Any = None,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Recovery:
    """Simulate a study many times, fit each, and compare the fits with the truth.

    Parameters
    ----------
    scenario
        A bundled name, a path, a dict or a `Scenario`. ``{free: 0.5}`` is simulated as 0.5, and a
        bare ``free`` as a new value in each study. With nothing free, the updating rule is fitted.
    studies
        How many to simulate: by default 50, or 5 of the concept task, whose fits take longer.
    models
        Also simulate as many under each built-in updating rule and each of the scenario's own,
        and see which rule fits them best.
    responses
        Fit the "reports" or the "choices". By default the reports, if they have noise.
    ranges
        The lowest and highest true value of a bare ``free``, by parameter name. By default the
        `typical_range` of its `ParameterSpec` or, without one, a range within its finite bounds.
    out, jobs, scheduler, seed, overrides, overwrite, progress
        As for `sweep`.
    """
    base_scenario = load_scenario(scenario, seed=seed, overrides=overrides)
    is_expensive = base_scenario.task.is_expensive_to_fit
    if studies is None:
        studies = 5 if is_expensive else 50
    study_count = validate_count("studies", studies, MAX_RUNS)
    design = SimulationDesign.from_scenario(base_scenario, responses)
    model = design.build_model()

    comparison_model, candidate_rules = model, model_variants.list_candidate_rules(model)
    if models and is_expensive:
        # Learners with individual budgets must be evaluated separately, which would take hours.
        comparison_model = model_variants.create_candidate_scenario(
            model, model.population[0].update_rule.get_kind(), use_scalar_parameters=True
        )
        design.notes.append("The rules are told apart with one value of each for each cohort.")
    generating_scenarios = {_USER_SCENARIO_LABEL: design.scenario}
    for name in (model_variants.BAYES_MODEL, *candidate_rules) if models else ():
        if comparison_model is model and _follows_rule(design.scenario, name):
            generating_scenarios[name] = design.scenario
        else:
            generating_scenarios[name] = _build_candidate(name, comparison_model, design.scenario)
    range_overrides = dict(sorted((ranges or {}).items()))
    validate_range_overrides(range_overrides, list(generating_scenarios.values()))
    cell_ranges = {
        name: select_ranges(generating_scenario, design, range_overrides)
        for name, generating_scenario in generating_scenarios.items()
    }
    completed_model = design.complete_model(model)
    for name, generating_scenario in generating_scenarios.items():
        is_user_cell = name == _USER_SCENARIO_LABEL
        if cell_ranges[name] and (is_user_cell or generating_scenario is not design.scenario):
            subject = "Each study" if is_user_cell else f"Each study of the {name} model"
            design.notes.append(
                f"{subject} draws {format_ranges(generating_scenario, cell_ranges[name])}."
            )

    def create_run_function(seeded_scenario: Scenario, cell_values: dict[str, Any]) -> RunFunction:
        name = cell_values[_GENERATOR_COLUMN]
        is_user_cell = name == _USER_SCENARIO_LABEL
        seed_update = {"seed": seeded_scenario.seed}
        cell = RecoveryCell(
            generating_scenario=generating_scenarios[name].model_copy(update=seed_update),
            ranges=cell_ranges[name],
            model=model if is_user_cell else comparison_model,
            response_type=design.response_type,
            candidate_rules=candidate_rules,
        )
        return cell.recover_parameters if is_user_cell else cell.recover_model

    settings = {"responses": design.response_type, "model": format_model_yaml(completed_model)}
    plan = StudyPlan(
        study_class=Recovery,
        scenario=base_scenario,
        grid=Grid({_GENERATOR_COLUMN: list(generating_scenarios)}),
        replicate_count=study_count,
        create_run_function=create_run_function,
        settings=settings | ({"ranges": range_overrides} if range_overrides else {}),
        notes=design.notes,
    )
    return run_study(
        plan, out=out, jobs=jobs, scheduler=scheduler, overwrite=overwrite, progress=progress
    )


def _follows_rule(scenario: Scenario, rule_name: str) -> bool:
    """Whether every cohort has this update rule, with a nonzero parameter."""
    return all(
        cohort.update_rule.get_kind() == rule_name
        and any(
            value != 0
            for name, value in cohort.specified_parameters.items()
            if name in cohort.update_rule.list_parameter_names()
        )
        for arm in scenario.list_arms()
        for cohort in arm.cohorts
    )


def _build_candidate(rule_name: str, model: Scenario, scenario: Scenario) -> Scenario:
    """`model` under another update rule, with the stopping thresholds of `scenario`."""
    overrides = {
        f"population.{index}.{STOP_AT.name}": cohort.specified_parameters.get(STOP_AT.name)
        for index, cohort in enumerate(scenario.population)
    }
    candidate = model_variants.create_candidate_scenario(model, rule_name)
    return load_scenario(candidate, overrides=overrides)


def _tabulate_accuracy(table: pd.DataFrame, group_columns: list[str]) -> pd.DataFrame:
    groups = table.groupby(group_columns, sort=False, observed=True)
    return pd.DataFrame([_compute_accuracy(rows) for _, rows in groups], groups.size().index)


def _compute_accuracy(rows: pd.DataFrame) -> dict[str, float]:
    fitted_rows = rows[rows["estimate"].notna()]
    true_values, estimates = fitted_rows["true"], fitted_rows["estimate"]
    errors = estimates - true_values
    is_covered = true_values.between(
        fitted_rows["low"] - _COVERAGE_TOLERANCE, fitted_rows["high"] + _COVERAGE_TOLERANCE
    )
    coverage = is_covered[true_values.notna()].astype(float)
    correlation = rank_correlation = np.nan
    if true_values.nunique() > 1 and estimates.nunique() > 1 and len(fitted_rows) > 2:
        correlation = true_values.corr(estimates)
        rank_correlation = true_values.rank().corr(estimates.rank())
    return {
        "true": rows["true"].mean(),
        "estimate": estimates.mean(),
        "bias": errors.mean(),
        "bias_se": errors.sem(),
        "rmse": np.sqrt((errors**2).mean()),
        "correlation": correlation,
        "rank_correlation": rank_correlation,
        "coverage": coverage.mean(),
        "coverage_se": coverage.sem(ddof=0),
        "at_bound": int(fitted_rows["at_bound"].sum()),
        "failed": len(rows) - len(fitted_rows),
        "fitted": len(fitted_rows),
    }
