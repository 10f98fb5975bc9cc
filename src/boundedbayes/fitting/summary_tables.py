"""Tables of a maximum-likelihood estimate, on the scales that the scenario uses."""

import re
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtr

from boundedbayes._core.array_types import Array, Bools, Floats
from boundedbayes.fitting.marginal_likelihood import MarginalLikelihood
from boundedbayes.fitting.maximum_likelihood import MaximumLikelihoodEstimate
from boundedbayes.fitting.personal_effects import (
    compute_effect_medians,
    compute_first_visit_values,
    compute_personal_intervals,
)
from boundedbayes.scenario import Scenario


def format_parameter_label(scenario: Scenario, key: str) -> str:
    """A short name for the free parameter `key`: ``lam``, ``lam.slope`` or ``children.lam``."""
    key = re.sub(r"^(population\.\d+\.|.*\.set\.)(rule|response|inference)\.", r"\1", key)
    if match := re.match(r"population\.(?P<index>\d+)\.(?P<suffix>.*)", key):
        cohort_name = scenario.population[int(match["index"])].cohort
        key = match["suffix"]
        if len(scenario.population) > 1:
            key = f"{cohort_name}.{key}"
    elif match := re.match(r"task\.blocks\.(?P<index>\d+)\.(?P<suffix>set\..*)", key):
        key = f"{scenario.task.resolve_blocks()[int(match['index'])].name}.{match['suffix']}"
    key = re.sub(r"^(task|conditions)\.|(?<=\.)(log_linear|set|covariates)\.|\.value$", "", key)
    return re.sub(r"((?:by_age|spline)\.\d+)\.0$", r"\1", key)


def tabulate_estimates(solution: MaximumLikelihoodEstimate) -> pd.DataFrame:
    """One row per free parameter. For per-participant fits, the median over participants."""
    likelihood, rows = solution.likelihood, []
    for key, transform in likelihood.transforms.items():
        statistics = _decode_statistics(solution, key)
        if solution.is_per_participant:
            row = estimate_median(
                statistics["estimate"][find_dependent_participants(solution.likelihood, key)]
            )
            limits = transform.decode(np.array([transform.low, transform.high]))
            row["at_bound"] = row["estimate"] in limits
        else:
            row = {name: values[0] for name, values in statistics.items()}
        rows.append(row | {"key": key})
    columns = ["estimate", "se", "low", "high", "p", "at_bound", "key"]
    labels = [format_parameter_label(likelihood.scenario, key) for key in likelihood.transforms]
    return pd.DataFrame(
        {column: [row.get(column, np.nan) for row in rows] for column in columns},
        pd.Index(labels, name="parameter"),
    )


def format_estimates(estimates: pd.DataFrame) -> pd.DataFrame:
    """The table of estimates for display, without internal or empty columns."""
    table = estimates.drop(columns=["key", "at_bound", "status"], errors="ignore")
    table = table.dropna(axis="columns", how="all")
    if estimates["at_bound"].any():
        table["note"] = np.where(estimates["at_bound"], "at bound", "")
    return table.rename(columns={"low": "95% low", "high": "95% high"})


def count_parameters(solution: MaximumLikelihoodEstimate) -> int:
    keys = solution.likelihood.transforms
    if not solution.is_per_participant:
        return len(keys)
    return sum(int(find_dependent_participants(solution.likelihood, key).sum()) for key in keys)


def tabulate_identifiers(likelihood: MarginalLikelihood) -> dict[str, Any]:
    """The columns that describe each participant, including those without data."""
    frame, first_rows = likelihood.dataset.frame, likelihood.first_row_indices
    names = ["block"] if likelihood.is_anonymous else ["participant", "cohort", "condition", "age"]
    if _has_within_participant_conditions(likelihood):
        names = [name for name in names if name != "condition"]
    table: dict[str, Any] = {name: frame[name].array[first_rows] for name in names if name in frame}
    return table | {"n": likelihood.row_counts.astype(int)}


def tabulate_participants(
    solution: MaximumLikelihoodEstimate, *, with_intervals: bool = True
) -> pd.DataFrame:
    """One row per participant with data: identifiers, and parameter values at the first visit."""
    likelihood, has_data = solution.likelihood, solution.likelihood.has_data
    table = tabulate_identifiers(likelihood)
    if solution.is_per_participant:
        table["log_likelihood"] = solution.optimum.log_likelihood
        table |= _collect_separate_estimates(solution)
    else:
        points = solution.optimum.coordinates[:, None]
        table["log_likelihood"] = likelihood.compute_log_likelihood(points)[:, 0]
        table |= _collect_joint_estimates(solution, with_intervals=with_intervals)
    return pd.DataFrame({name: column[has_data] for name, column in table.items()}, copy=False)


def tabulate_fitted_rows(solution: MaximumLikelihoodEstimate) -> pd.DataFrame:
    """The usable rows, with the observation and the prediction for that participant."""
    likelihood, effect_medians = solution.likelihood, None
    if likelihood.has_participant_effects:
        effect_medians = compute_effect_medians(solution)
    frame = likelihood.dataset.frame
    observed, weights = np.zeros((2, len(frame)))
    for stratum in likelihood.strata:
        rows = stratum.row_indices
        observed[rows], weights[rows] = stratum.likelihood.get_observations()
    columns = ["participant", "wave", "block", "trial", "age", "llr"]
    if _has_within_participant_conditions(likelihood):
        columns.insert(1, "condition")
    if "report_log_odds" in frame:
        columns.append("prior")
    predicted = likelihood.predict_probabilities(solution.optimum.coordinates, effect_medians)
    table = frame[[column for column in columns if column in frame]]
    table = table.assign(observed=observed, predicted=predicted, weight=weights)
    return table[likelihood.dataset.usable].reset_index(drop=True)


def _has_within_participant_conditions(likelihood: MarginalLikelihood) -> bool:
    if "condition" not in likelihood.dataset.frame:
        return False
    codes, _ = pd.factorize(likelihood.dataset.frame["condition"])
    return bool(
        (codes != codes[likelihood.first_row_indices][likelihood.participant_indices]).any()
    )


def _decode_statistics(solution: MaximumLikelihoodEstimate, key: str) -> dict[str, Array]:
    """The estimate and uncertainty of the free parameter `key` in each problem, by column name."""
    transforms, intervals = solution.likelihood.transforms, solution.intervals
    transform, index = transforms[key], list(transforms).index(key)
    coordinate = solution.optimum.coordinates[:, index]
    neighbors = np.clip([coordinate - 1e-7, coordinate + 1e-7], transform.low, transform.high)
    derivative = np.diff(transform.decode(neighbors), axis=0)[0] / np.diff(neighbors, axis=0)[0]
    is_unidentified = (intervals.is_unidentified | intervals.is_inactive)[:, index]
    return {
        "estimate": np.where(is_unidentified, np.nan, transform.decode(coordinate)),
        "se": intervals.standard_errors[:, index] * derivative,
        "low": transform.decode(intervals.low[:, index]),
        "high": transform.decode(intervals.high[:, index]),
        "p": intervals.p_values[:, index],
        "at_bound": intervals.is_at_bound[:, index] & ~is_unidentified,
    }


def estimate_median(values: Floats) -> dict[str, Any]:
    """The median, with the distribution-free interval from order statistics (six values needed)."""
    values = np.sort(values[~np.isnan(values)])
    rank = int(np.sum(bdtr(np.arange(len(values)), len(values), 0.5) <= 0.025))
    low, high = (values[rank - 1], values[-rank]) if rank else (np.nan, np.nan)
    return {"estimate": np.median(values) if len(values) else np.nan, "low": low, "high": high}


def find_dependent_participants(likelihood: MarginalLikelihood, key: str) -> Bools:
    """The mask of participants whose usable rows depend on the free parameter `key`."""
    mask = np.zeros(likelihood.participant_count, bool)
    for stratum in likelihood.strata:
        if any(key in predictor.transforms for predictor in stratum.predictors.values()):
            mask[stratum.participant_indices] = True
    return mask & likelihood.has_data


def _collect_separate_estimates(solution: MaximumLikelihoodEstimate) -> dict[str, Array]:
    scenario, table = solution.likelihood.scenario, dict[str, Array]()
    for key in solution.likelihood.transforms:
        name = format_parameter_label(scenario, key) if "blocks." in key else key.split(".")[-1]
        statistics, mask = (
            _decode_statistics(solution, key),
            find_dependent_participants(solution.likelihood, key),
        )
        for statistic in ("estimate", "low", "high", "at_bound"):
            column = name if statistic == "estimate" else f"{name}_{statistic}"
            fill_value = False if statistic == "at_bound" else np.nan
            table[column] = np.where(mask, statistics[statistic], table.get(column, fill_value))
    return table


def _collect_joint_estimates(
    solution: MaximumLikelihoodEstimate, *, with_intervals: bool
) -> dict[str, Array]:
    likelihood, nodes, intervals = solution.likelihood, None, {}
    if likelihood.has_participant_effects:
        nodes = [medians[:, None, None] for medians in compute_effect_medians(solution)]
        intervals = compute_personal_intervals(solution) if with_intervals else {}
    table = {}
    points = solution.optimum.coordinates[:, None]
    for name, values in compute_first_visit_values(likelihood, points, nodes).items():
        table[name] = values[:, 0]
        if name in intervals:
            table[f"{name}_low"] = np.minimum(intervals[name][:, 0], table[name])
            table[f"{name}_high"] = np.maximum(intervals[name][:, 1], table[name])
    return table
