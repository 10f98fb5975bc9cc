"""The runs of a recovery: each simulates one study, and fits or compares models."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from boundedbayes.config.parameter_spec import ParameterSpec, ValueRange
from boundedbayes.execution.worker import TableData
from boundedbayes.fitting.model_variants import BAYES_MODEL
from boundedbayes.fitting.parameter_keys import parse_parameter_key
from boundedbayes.fitting.result import Fit
from boundedbayes.fitting.summary_tables import format_parameter_label
from boundedbayes.results.result import Result
from boundedbayes.rules import UpdateRule
from boundedbayes.scenario import Scenario
from boundedbayes.studies.generating_distributions import draw_true_values
from boundedbayes.studies.grid import seed_replicate
from boundedbayes.studies.simulated_fits import (
    FitFailure,
    ResponseType,
    compare_models,
    fit_model,
    is_paired,
    simulate_study,
    tabulate_estimates,
)

_VALUE_COLUMNS = ["true", "estimate", "low", "high"]


@dataclass(frozen=True, kw_only=True)
class RecoveryCell:
    """One generating scenario, the ranges of its bare `free` keys, and the model to fit."""

    generating_scenario: Scenario
    ranges: dict[str, ValueRange]
    model: Scenario
    response_type: ResponseType
    # By kind. Unpickling the classes registers them in the worker.
    candidate_rules: dict[str, type[UpdateRule]]

    def recover_parameters(self, replicate: int) -> dict[str, TableData]:
        """The `estimates` and `participants` tables of one study."""
        model, scenario = self.model, self._draw_scenario(replicate)
        result = simulate_study(scenario)
        fitted = fit_model(model, result, self.response_type)
        free_values = model.free | scenario.free
        true_values = [float(free_values[key]) for key in model.free]
        labels = [format_parameter_label(model, key) for key in model.free]
        estimates = tabulate_estimates(fitted, labels, true_values)
        if any(not key.startswith("population.") for key in model.free):
            # A parameter of the task or of a condition has no per-participant value.
            return {"estimates": estimates}

        tables, agents = [], result.agents
        if is_paired(scenario):  # a participant has the number of their first condition's agent
            agents = agents[agents["condition"] == next(iter(scenario.conditions))]
        if isinstance(fitted, Fit) and fitted.level == "hierarchical":
            tables.append(_tabulate_participants("hierarchical", fitted, model, agents))
        # Parameters change between waves, and the agents table has those of the first.
        first_wave = result
        if scenario.waves:
            is_first_wave = result.trials["wave"] == 1
            trials, stimuli = result.trials[is_first_wave], result.stimuli[is_first_wave]
            first_wave = Result(scenario, trials, result.agents, stimuli, {})
        separate_fit = fit_model(model, first_wave, self.response_type, level="participant")
        tables.append(_tabulate_participants("separate", separate_fit, model, agents))
        return {"estimates": estimates, "participants": pd.concat(tables, ignore_index=True)}

    def recover_model(self, replicate: int) -> dict[str, TableData]:
        """The `comparisons` table of one study."""
        result = simulate_study(self._draw_scenario(replicate))
        model_names = [BAYES_MODEL, *self.candidate_rules]
        comparison = compare_models(self.model, result, self.response_type, model_names)
        row: dict[str, Any] = {}
        for criterion in ("bic", "aic"):
            if isinstance(comparison, FitFailure):
                best_model, scores = "failed", dict.fromkeys(model_names, np.nan)
            else:
                best_model, scores = comparison.best(criterion), dict(comparison.table[criterion])
            row[f"best_{criterion}"] = best_model
            row |= {f"{criterion}_{name}": scores[name] for name in model_names}
        row["problem"] = comparison.message if isinstance(comparison, FitFailure) else ""
        return {"comparisons": {name: [value] for name, value in row.items()}}

    def _draw_scenario(self, replicate: int) -> Scenario:
        return draw_true_values(seed_replicate(self.generating_scenario, replicate), self.ranges)


def _tabulate_participants(
    method: str, fitted: Fit | FitFailure, model: Scenario, agents: pd.DataFrame
) -> pd.DataFrame:
    """A row for each participant and each parameter that the fit lets vary between them."""
    if isinstance(fitted, FitFailure):
        problem, estimates = fitted.message, pd.DataFrame()
    else:
        problem, estimates = "", fitted.participants
        estimates = estimates.set_index(estimates["participant"].astype(int))
    free_parameters = [parse_parameter_key(model, key) for key in model.free]
    tables = []
    for name in model.list_parameter_specs():
        specs_by_cohort = {
            parameter.cohort.cohort: parameter.spec
            for parameter in free_parameters
            if parameter and parameter.cohort and parameter.spec.name == name
        }
        if not specs_by_cohort or (method == "hierarchical" and f"{name}_low" not in estimates):
            continue
        table = _tabulate_parameter(name, specs_by_cohort, estimates, agents)
        tables.append(table.assign(parameter=name))
        cohorts = (cohort for cohort in model.population if cohort.cohort in specs_by_cohort)
        rule, *other_rules = {type(cohort.update_rule) for cohort in cohorts}
        if rule.alpha_label and not other_rules and rule.list_parameter_names() == [name]:
            tables.append(_convert_to_alpha(table, rule(), name))
    columns = ["agent", "parameter", "method", *_VALUE_COLUMNS, "at_bound", "problem"]
    return pd.concat(tables).assign(method=method, problem=problem)[columns]


def _convert_to_alpha(table: pd.DataFrame, rule: UpdateRule, name: str) -> pd.DataFrame:
    """The same rows, with each value of the rule's only parameter `name` replaced by its α."""
    true, estimate, *bounds = (
        np.asarray(rule.compute_exponents({name: table[column].to_numpy(float)}).alpha)
        for column in _VALUE_COLUMNS
    )
    low, high = np.minimum(*bounds), np.maximum(*bounds)
    return table.assign(
        parameter=rule.alpha_label, true=true, estimate=estimate, low=low, high=high
    )


def _tabulate_parameter(
    name: str,
    specs_by_cohort: dict[str, ParameterSpec],
    estimates: pd.DataFrame,
    agents: pd.DataFrame,
) -> pd.DataFrame:
    """The true and estimated values of parameter `name`, for each agent of those cohorts."""
    agents = agents[agents["cohort"].isin(specs_by_cohort)]
    column_names = {name: "estimate", f"{name}_low": "low", f"{name}_high": "high"}
    table = estimates.reindex(index=agents["agent"], columns=list(column_names))
    table = table.rename(columns=column_names)
    if name in agents:
        true_values = agents[name].to_numpy()
    else:
        true_values = np.array([specs_by_cohort[cohort].fill_value for cohort in agents["cohort"]])
    table.insert(0, "true", true_values)
    bound_flags = estimates.reindex(index=agents["agent"], columns=[f"{name}_at_bound"])
    return table.assign(at_bound=bound_flags.eq(True).any(axis="columns")).reset_index()
