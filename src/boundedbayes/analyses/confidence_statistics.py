"""The statistics of Mills et al. (2023), computed from a table of rated trials."""

from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
lazy from scipy.special import betainc

from boundedbayes._core.array_types import Array
from boundedbayes._core.errors import InputError, suggest_name
from boundedbayes._core.random_streams import derive_keys, derive_stream, draw_uniforms

type Level = Literal["concept", "participant", "trial"]

LEVEL_LABELS: dict[Level, str] = {
    "concept": "concept × trial",
    "participant": "participant",
    "trial": "single trial",
}
# In the order of the paper's Table 2.
PREDICTORS = (
    "avg_correct",
    "correct",
    "response_probability",
    "avg_response_probability",
    "difference",
    "max_probability",
    "entropy",
    "ratio",
    "log_ratio",
)
REGRESSION_MODELS = (("correct",), ("response_probability",), ("correct", "response_probability"))
DEFAULT_SPLIT_COUNT = 20
MAX_SPLIT_COUNT = 10_000
_RELATIVE_TOLERANCE = 1e-9  # values with a smaller relative range count as constant


class Correlation(NamedTuple):
    """Pearson's `r` over `n` complete pairs, and its two-sided `p`."""

    r: float
    r_squared: float
    p: float
    n: int


class RegressionFit(NamedTuple):
    """The goodness of fit of a least-squares regression on `n` points."""

    r_squared: float
    aic: float
    n: int


def list_level_labels(*, has_concepts: bool) -> dict[Level, str]:
    """What one point is at each level."""
    return LEVEL_LABELS if has_concepts else LEVEL_LABELS | {"concept": "evidence strength × trial"}


def aggregate_points(trials: pd.DataFrame, level: Level) -> pd.DataFrame:
    """The mean rating and predictors for each unit of `level`."""
    if level not in LEVEL_LABELS:
        raise InputError(f"Unknown level {level!r}. {suggest_name(level, LEVEL_LABELS)}")
    column_names = ["confidence", *PREDICTORS]
    if level == "trial":
        return trials[column_names]
    group_keys = ["concept", "trial"] if level == "concept" else ["participant"]
    return trials.groupby(group_keys)[column_names].mean()


def correlate_predictors(points: pd.DataFrame) -> pd.DataFrame:
    """A `Correlation` with confidence for each of `PREDICTORS`."""
    rows = [_compute_correlation(points[name], points["confidence"]) for name in PREDICTORS]
    return pd.DataFrame(rows, pd.Index(PREDICTORS, name="predictor"))


def fit_regression_models(points: pd.DataFrame) -> pd.DataFrame:
    """A `RegressionFit` of confidence for each of `REGRESSION_MODELS`."""
    rows = [
        _fit_regression(points[list(names)], points["confidence"]) for names in REGRESSION_MODELS
    ]
    labels = [" + ".join(names) for names in REGRESSION_MODELS]
    return pd.DataFrame(rows, pd.Index(labels, name="model"))


def format_wording_pair(first: object, second: object) -> str:
    return f"{first} and {second}"


def correlate_wordings(trials: pd.DataFrame) -> pd.DataFrame:
    """For each pair of wordings, the `Correlation` of mean ratings by concept and trial."""
    means = trials.groupby(["concept", "trial", "wording"])["confidence"].mean().unstack()
    pairs = list(combinations(means.columns, 2))
    rows = [_compute_correlation(means[first], means[second]) for first, second in pairs]
    index = pd.Index([format_wording_pair(*pair) for pair in pairs], name="wordings")
    return pd.DataFrame(rows, index, list(Correlation._fields))


def correlate_split_halves(
    trials: pd.DataFrame, split_count: int = DEFAULT_SPLIT_COUNT, seed: int = 0
) -> pd.DataFrame:
    """The mean and standard deviation, over random splits, of correlations between halves."""
    if not 1 <= split_count <= MAX_SPLIT_COUNT:
        raise InputError(f"`splits` must be from 1 to {MAX_SPLIT_COUNT:,}, not {split_count}.")
    point_indices = trials.groupby(["concept", "trial"]).ngroup().to_numpy()
    participant_indices = trials.groupby(["wording", "participant"]).ngroup().to_numpy()
    wording_indices = pd.Series(trials.groupby("wording").ngroup().to_numpy())
    participant_wordings = wording_indices.groupby(participant_indices).first()
    half_count, point_count = 2 * (participant_wordings.max() + 1), point_indices.max() + 1
    # Halves 2w and 2w + 1 belong to wording w.
    first_halves, second_halves = np.triu_indices(half_count, 1)
    pair_types = pd.Series(np.where(first_halves // 2 == second_halves // 2, "within", "between"))
    participant_keys = derive_keys(seed, "halves", range(len(participant_wordings)))
    split_means = []
    for split_index in range(split_count):
        uniform_draws = pd.Series(draw_uniforms(participant_keys, derive_stream(split_index)))
        ranks = uniform_draws.groupby(participant_wordings).rank().astype(int)
        half_indices = (2 * participant_wordings + ranks % 2).to_numpy()[participant_indices]
        bin_indices = half_indices * point_count + point_indices
        counts = np.bincount(bin_indices, minlength=half_count * point_count)
        sums = np.bincount(bin_indices, trials["confidence"], half_count * point_count)
        means = (sums / np.where(counts, counts, np.nan)).reshape(half_count, point_count)
        correlations = [
            _compute_correlation(means[first], means[second]).r
            for first, second in zip(first_halves, second_halves, strict=True)
        ]
        split_means.append(pd.Series(correlations).groupby(pair_types, sort=False).mean())
    splits = pd.DataFrame(split_means)
    return pd.DataFrame({"r": splits.mean(), "sd": splits.std()}).rename_axis("halves")


def format_statistics(table: pd.DataFrame) -> pd.DataFrame:
    """`table` for display, with "undefined" for NaN and "< 0.001" for a smaller ``p``."""
    formatted = table.astype(object).where(table.notna(), "undefined")
    if "p" in table:
        formatted["p"] = formatted["p"].mask(table["p"] < 0.001, "< 0.001")
    return formatted


def _is_constant(values: Array) -> bool:
    return bool(np.ptp(values) <= _RELATIVE_TOLERANCE * max(np.abs(values).max(), 1))


def _compute_correlation(first: ArrayLike, second: ArrayLike) -> Correlation:
    x, y = np.asarray(first, float), np.asarray(second, float)
    is_complete = ~np.isnan(x + y)
    x, y = x[is_complete], y[is_complete]
    pair_count = len(x)
    if pair_count < 3 or _is_constant(x) or _is_constant(y):
        return Correlation(np.nan, np.nan, np.nan, pair_count)
    r = float(np.corrcoef(x, y)[0, 1])
    return Correlation(r, r * r, float(betainc(pair_count / 2 - 1, 0.5, 1 - r * r)), pair_count)


def _fit_regression(predictors: pd.DataFrame, ratings: pd.Series[float]) -> RegressionFit:
    x, y = predictors.to_numpy(), ratings.to_numpy()
    is_complete = ~np.isnan(x).any(axis=1)
    x, y = x[is_complete], y[is_complete]
    point_count, predictor_count = x.shape
    if point_count <= predictor_count + 1 or any(map(_is_constant, [y, *x.T])):
        return RegressionFit(np.nan, np.nan, point_count)
    x, y = x - x.mean(axis=0), y - y.mean()
    slopes, _, rank, _ = np.linalg.lstsq(x, y, rcond=_RELATIVE_TOLERANCE)
    residual_variance = float(np.mean((y - x @ slopes) ** 2))
    aic = np.nan  # a perfect fit has an unbounded likelihood
    if residual_variance > _RELATIVE_TOLERANCE**2 * y.var():
        parameter_count = int(rank) + 2  # with the intercept and the residual variance
        aic = point_count * (np.log(2 * np.pi * residual_variance) + 1) + 2 * parameter_count
    return RegressionFit(float(1 - residual_variance / y.var()), aic, point_count)
