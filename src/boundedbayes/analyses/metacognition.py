"""Calibration and the type-2 ROC area of confidence ratings, by participant, group and age.

Where `correct` is unknown, a response counts as correct with the ideal learner's
`response_probability`, which gives the expected counts of correct and wrong responses.
"""

import numpy as np
import pandas as pd
lazy from scipy.special import stdtr, stdtrit

from boundedbayes._core.array_types import Array, Floats
from boundedbayes._core.errors import InputError, suggest_name
from boundedbayes.analyses.least_squares import find_cluster_starts, fit_linear_model
lazy from boundedbayes.plotting.aggregation import average_over_agents, bin_ages

STATISTICS = ("accuracy", "confidence", "overconfidence", "brier", "roc_area")
OVERALL = "all"
_OVERALL_BINS, _BINS_PER_GROUP = 10, 5
_UPPER_QUANTILE = 0.975
_RATING_DECIMALS = 9  # ratings that differ only by floating-point error are ties


def list_groupings(trials: pd.DataFrame) -> dict[str, pd.Categorical[str]]:
    """Each row's group: overall, and by each of age, cohort and condition that varies."""
    groupings = {
        OVERALL: pd.Categorical.from_codes(np.zeros(len(trials), int), pd.Index([OVERALL]))
    }
    for name, column in {"age": "age", "cohort": "cohort", "condition": "wording"}.items():
        if column in trials and (values := trials[column]).nunique() > 1:
            groups = bin_ages(values.to_numpy()) if name == "age" else pd.Categorical(values)
            groupings[name] = groups.remove_unused_categories().rename_categories(str)
    return groupings


def select_grouping(trials: pd.DataFrame, by: str | None) -> pd.Categorical[str]:
    groupings = list_groupings(trials)
    if (by := by or OVERALL) not in groupings:
        raise InputError(f"The ratings have no groups by {by!r}. {suggest_name(by, groupings)}")
    return groupings[by]


def score_participants(trials: pd.DataFrame) -> pd.DataFrame:
    """`STATISTICS` for each participant and wave, with the number of ratings and the age."""
    grouped = trials.groupby([name for name in ("participant", "wave") if name in trials])
    table = grouped.size().to_frame("n")
    if "age" in trials:
        table["age"] = grouped["age"].mean()
    return table.assign(**_score_units(trials, grouped.ngroup().to_numpy()))


def summarize_groups(trials: pd.DataFrame) -> pd.DataFrame:
    """The mean over participants of each of `STATISTICS`, and its 95% t interval, by group."""
    participant_indices, participants = pd.factorize(trials["participant"])
    tables = {}
    for name, groups in list_groupings(trials).items():
        keys = groups.codes.astype(np.int64) * len(participants) + participant_indices
        unit_indices, unit_keys = pd.factorize(keys)
        scores = pd.DataFrame(_score_units(trials, unit_indices))
        labels = pd.Categorical.from_codes(unit_keys // len(participants), groups.categories)
        grouped = scores.groupby(pd.Series(labels))
        means, counts = grouped.mean(), grouped.count()
        margins = grouped.sem() * stdtrit(counts - 1, _UPPER_QUANTILE)
        columns = {"people": grouped.size(), "roc_people": counts["roc_area"]}
        for statistic in STATISTICS:
            mean, minimum = means[statistic], -1 if statistic == "overconfidence" else 0
            columns[statistic] = mean
            columns[f"{statistic}_low"] = (mean - margins[statistic]).clip(lower=minimum)
            columns[f"{statistic}_high"] = (mean + margins[statistic]).clip(upper=1)
        tables[name] = pd.DataFrame(columns).rename(index=str)
    return pd.concat(tables, names=["by", "group"])


def tabulate_calibration(trials: pd.DataFrame, groups: pd.Categorical[str]) -> pd.DataFrame:
    """Mean confidence and accuracy in each bin of confidence, with a 95% interval of accuracy.

    The interval is Wilson's, with the effective sample size under clustering by participant.
    """
    ratings, outcomes = _get_ratings(trials), _get_outcomes(trials)
    bin_count = _OVERALL_BINS if len(groups.categories) == 1 else _BINS_PER_GROUP
    bin_indices = np.minimum(ratings * bin_count, bin_count - 1).astype(int)
    bin_ids = groups.codes.astype(np.int64) * bin_count + bin_indices
    outcomes = np.where(groups.codes >= 0, outcomes, np.nan)
    means = average_over_agents(bin_ids, pd.factorize(trials["participant"])[0], ratings, outcomes)
    counts, accuracy = pd.Series(bin_ids).value_counts()[means.index], means["y"].clip(0, 1)
    effective_counts = np.fmin(accuracy * (1 - accuracy) / means["error"] ** 2, counts)
    weight = stdtrit(means["agents"] - 1, _UPPER_QUANTILE) ** 2 / effective_counts
    center = (accuracy + weight / 2) / (1 + weight)
    margin = np.sqrt(weight * accuracy * (1 - accuracy) + weight**2 / 4) / (1 + weight)
    group_codes, lower_edges = np.divmod(means.index.to_numpy(), bin_count)
    table = pd.DataFrame(
        {
            "group": groups.categories[group_codes],
            "bin": lower_edges / bin_count,
            "n": counts,
            "people": means["agents"],
            "confidence": means["x"],
            "accuracy": accuracy,
            "low": center - margin,
            "high": center + margin,
        },
        index=means.index,
    )
    return table.set_index(["group", "bin"])


def fit_age_trends(participants: pd.DataFrame) -> pd.DataFrame:
    """The slope per year of each of `STATISTICS` over the rows of `score_participants`.

    Standard errors are clustered by participant. The table is empty unless ages vary.
    """
    rows = {}
    for name in STATISTICS if "age" in participants and participants["age"].nunique() > 1 else ():
        points = participants.dropna(subset=["age", name])
        starts = find_cluster_starts(pd.factorize(points.index.get_level_values(0))[0])
        design = np.array([points["age"] - points["age"].mean(), np.ones(len(points))])
        fit = fit_linear_model(design, points[name].to_numpy(), starts) if len(starts) > 2 else None
        slope, error = (fit.coefficients[0], fit.standard_errors[0]) if fit else (np.nan, np.nan)
        margin = error * stdtrit(len(starts) - 2, _UPPER_QUANTILE)
        is_testable = error > 0 and np.ptp(points[name]) > 10.0**-_RATING_DECIMALS
        p_value = 2 * stdtr(len(starts) - 2, -abs(slope) / error) if is_testable else np.nan
        rows[name] = (slope, slope - margin, slope + margin, p_value, len(starts))
    index = pd.Index(list(rows), name="statistic", dtype=str)
    return pd.DataFrame(list(rows.values()), index, ["slope", "low", "high", "p", "people"])


def format_group_summary(summary: pd.DataFrame) -> pd.DataFrame:
    """The result of `summarize_groups` for display, with each interval beside its mean."""

    def format_estimates(name: str) -> list[str]:
        columns = summary[[name, f"{name}_low", f"{name}_high"]]
        return [
            "undefined"
            if np.isnan(mean)
            else f"{mean:.3f}" + ("" if np.isnan(low) else f" [{low:.3f}, {high:.3f}]")
            for mean, low, high in columns.to_numpy()
        ]

    estimates = {name: format_estimates(name) for name in ("overconfidence", "brier", "roc_area")}
    return summary[["people", "accuracy", "confidence"]].assign(**estimates)


def _get_ratings(trials: pd.DataFrame) -> Floats:
    return (np.asarray(trials["confidence"], np.float64) / 100).round(_RATING_DECIMALS)


def _get_outcomes(trials: pd.DataFrame) -> Floats:
    return np.asarray(trials["correct"].fillna(trials["response_probability"]), float)


def _score_units(trials: pd.DataFrame, unit_indices: Array) -> dict[str, Floats]:
    """`STATISTICS` of the rows that share each index, from 0 on."""
    ratings, outcomes = _get_ratings(trials), _get_outcomes(trials)
    squared_errors = outcomes * (1 - ratings) ** 2 + (1 - outcomes) * ratings**2
    row_values = (outcomes, ratings, ratings - outcomes, squared_errors)
    means = [np.bincount(unit_indices, x) / np.bincount(unit_indices) for x in row_values]
    areas = _compute_roc_areas(ratings, outcomes, unit_indices)
    return dict(zip(STATISTICS, [*means, areas], strict=True))


def _compute_roc_areas(ratings: Floats, outcomes: Floats, unit_indices: Array) -> Floats:
    """The probability that a correct response is rated above a wrong one, where a tie counts 1/2.

    It is NaN for a unit whose responses are all correct or all wrong.
    """
    weights = pd.DataFrame({"correct": outcomes, "wrong": 1 - outcomes})
    by_rating = weights.groupby([unit_indices, ratings]).sum()
    wrong_below = by_rating["wrong"].groupby(level=0).cumsum() - by_rating["wrong"] / 2
    ordered_pairs = (by_rating["correct"] * wrong_below).groupby(level=0).sum()
    pairs = by_rating.groupby(level=0).sum().prod(axis=1)
    self_pairs = np.bincount(unit_indices, outcomes * (1 - outcomes))  # 0 if outcomes are known
    pairs -= self_pairs
    return np.asarray((ordered_pairs - self_pairs / 2) / pairs.where(pairs > 1e-9))
