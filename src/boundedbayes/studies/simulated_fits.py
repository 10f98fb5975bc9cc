"""Simulate one study and fit it. A failed fit is a `FitFailure`, which the study counts."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import isnan
from typing import Any, Literal

import numpy as np
import pandas as pd

from boundedbayes._core.errors import InputError
from boundedbayes._core.random_streams import derive_stream
from boundedbayes.config.column_spec import REPORT_COLUMN_PREFIX
from boundedbayes.execution.worker import format_error
from boundedbayes.fitting.comparison import compare
from boundedbayes.fitting.comparison_result import Comparison
from boundedbayes.fitting.contrasts.contrast import STATISTIC_NAMES
from boundedbayes.fitting.fit import create_default_likelihood, fit, prepare_dataset
from boundedbayes.fitting.marginal_likelihood import MarginalLikelihood
from boundedbayes.fitting.result import Fit
from boundedbayes.responses.choice import RESPONSE_COLUMN
from boundedbayes.responses.probability_report import REPORT_LOG_ODDS_COLUMN
from boundedbayes.results.result import Result
from boundedbayes.runs.run import run_replicate
from boundedbayes.scenario import Scenario
from boundedbayes.simulation.event_selection import validate_event_selections

type ResponseType = Literal["reports", "choices"]


@dataclass(frozen=True)
class FitFailure:
    """The reason that a fit gave no estimate."""

    message: str


def has_reports(scenario: Scenario) -> bool:
    """Whether the task of every condition has probability reports that can be fitted."""
    return bool(list_report_inputs(scenario))


def list_report_inputs(scenario: Scenario) -> list[str]:
    """The columns from which a fit reads the reports of a simulated study."""
    columns = scenario.list_recordable_columns()
    if REPORT_LOG_ODDS_COLUMN.name in columns:
        return [REPORT_LOG_ODDS_COLUMN.name]
    return [name for name in columns if name.startswith(REPORT_COLUMN_PREFIX)]


def is_paired(scenario: Scenario) -> bool:
    return len(scenario.conditions) > 1 and scenario.assignment == "paired"


def simulate_study(scenario: Scenario) -> Result:
    """One run or, under paired assignment, each condition from a run with its own seed.

    The copies of an agent in one run share their random numbers, which a person's sessions do not.
    """
    validate_event_selections(scenario, is_replicated=True)
    if not is_paired(scenario):
        return run_replicate(scenario)
    population_seed = (
        scenario.seed if scenario.population_seed is None else scenario.population_seed
    )
    trials, stimuli = [], []
    for name in scenario.conditions:
        seed = derive_stream("condition", name, scenario.seed or 0) >> 16
        seeds = {"seed": seed, "population_seed": population_seed or 0}
        result = run_replicate(scenario.model_copy(update=seeds))
        is_selected = result.trials["condition"] == name
        trials.append(result.trials[is_selected])
        stimuli.append(result.stimuli[is_selected])
    trial_table, stimulus_table = (pd.concat(x, ignore_index=True) for x in (trials, stimuli))
    return Result(scenario, trial_table, result.agents, stimulus_table, {})


def complete_model(model: Scenario, result: Result, response_type: ResponseType) -> Scenario:
    """`model` with the defaults of a fit to `result`. Raises `InputError` if there can be none."""
    scenario, dataset = prepare_dataset(model, result, _get_reader_options(model, response_type))
    likelihood = MarginalLikelihood(scenario, dataset)
    with suppress(InputError):  # the remaining errors may be due to the size of `result`
        likelihood, _ = create_default_likelihood(scenario, dataset, None)
    return likelihood.scenario


def fit_model(
    model: Scenario, result: Result, response_type: ResponseType, **fit_options: Any
) -> Fit | FitFailure:
    try:
        fitted = fit(model, result, **_get_reader_options(model, response_type), **fit_options)
        _ = fitted.estimates  # computed on first use, which may also fail
    except Exception as error:
        return FitFailure(format_error(error))
    if fitted.level == "participant" or _has_converged(fitted):
        return fitted
    return FitFailure("The optimiser did not converge.")


def compare_models(
    model: Scenario, result: Result, response_type: ResponseType, candidate_names: Sequence[str]
) -> Comparison | FitFailure:
    reader_options = _get_reader_options(model, response_type)
    try:
        comparison = compare(model, result, models=candidate_names, folds=0, **reader_options)
    except Exception as error:
        return FitFailure(format_error(error))
    for name, fitted in comparison.fits.items():
        if not _has_converged(fitted):
            return FitFailure(f"The optimiser did not converge for the {name} model.")
    return comparison


def tabulate_estimates(
    fitted: Fit | FitFailure, labels: list[str], true_values: list[float]
) -> dict[str, list[Any]]:
    """Columns with a row for each label. `problem` is empty, or says why there is no estimate."""
    row_count = len(labels)
    columns: dict[str, list[Any]] = {"parameter": labels, "true": true_values}
    if isinstance(fitted, FitFailure):
        columns |= {name: [np.nan] * row_count for name in STATISTIC_NAMES}
        return columns | {"at_bound": [False] * row_count, "problem": [fitted.message] * row_count}
    estimates = fitted.estimates
    rows = [list(estimates.index).index(label) for label in labels]
    columns |= {name: estimates[name].to_numpy(float)[rows].tolist() for name in STATISTIC_NAMES}
    columns["at_bound"] = estimates["at_bound"].to_numpy(bool)[rows].tolist()
    columns["problem"] = [
        "The data do not determine it." if isnan(estimate) else ""
        for estimate in columns["estimate"]
    ]
    return columns


def tabulate_contrasts(
    fitted: Fit | FitFailure, texts: list[str], true_values: list[float]
) -> dict[str, list[Any]]:
    """The columns of `tabulate_estimates`, with a row for each contrast."""
    rows = [_test_contrast(fitted, text) for text in texts]
    defaults = dict.fromkeys(STATISTIC_NAMES, np.nan) | {"at_bound": False, "problem": ""}
    columns = {name: [row.get(name, default) for row in rows] for name, default in defaults.items()}
    return {"parameter": texts, "true": true_values, **columns}


def _test_contrast(fitted: Fit | FitFailure, text: str) -> dict[str, Any]:
    if isinstance(fitted, FitFailure):
        return {"problem": fitted.message}
    if not isnan(fitted.estimates["p"].get(text, np.nan)):  # a coefficient has its test already
        columns = tabulate_estimates(fitted, [text], [np.nan])
        return {name: value for name, (value,) in columns.items()}
    try:
        contrast = fitted.test_contrast(text)
    except InputError as error:
        return {"problem": str(error)}
    problem = "The contrast cannot have its null value, so it has no test."
    return dict(contrast) | {"problem": problem if isnan(contrast.p) else ""}


def count_problems(problems: pd.Series[str]) -> pd.DataFrame:
    """The frequency of each non-empty value of a `problem` column."""
    counts = problems[problems != ""].value_counts()
    return pd.DataFrame({"fits": counts.to_numpy(), "reason": counts.index})


def _has_converged(fitted: Fit) -> bool:
    return bool(fitted.solution.optimum.has_converged.all())


def _get_reader_options(model: Scenario, response_type: ResponseType) -> dict[str, Any]:
    """Of a table with both reports and choices, the reader takes the reports by default."""
    if response_type == "choices" and has_reports(model):
        return {"columns": {RESPONSE_COLUMN.name: RESPONSE_COLUMN.name}}
    return {}
