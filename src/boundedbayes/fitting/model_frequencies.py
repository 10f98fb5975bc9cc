"""Random-effects model selection (Stephan et al. 2009; Rigoux et al. 2014).

Each participant follows one model, drawn with frequencies that have a flat Dirichlet prior. The
posterior is integrated by importance sampling: the usual variational approximation gives intervals
that are too narrow when models are hard to distinguish within a participant.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import lgamma, log
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import digamma, expit, log_softmax, logsumexp, softmax

from boundedbayes._core.array_types import Floats
from boundedbayes._core.errors import InputError

_DRAW_COUNTS = (2_000, 4_000, 4_000, 40_000)  # of each round; all but the last adapt the proposal
_DEGREES_OF_FREEDOM = 6  # of the Student's t proposal
_CHUNK_SIZE = 1 << 20  # participants × draws


class FrequencyPosterior(NamedTuple):
    """Weighted draws of the models' frequencies."""

    draws: Floats  # (draws, models)
    weights: Floats  # sum to 1
    log_marginal_likelihood: float


def sample_frequencies(log_evidence: Floats) -> FrequencyPosterior:
    """From `log_evidence` as (participants, models). The random numbers are fixed."""
    model_count, ratios = log_evidence.shape[1], softmax(log_evidence, axis=1)
    log_constant = float(logsumexp(log_evidence, axis=1).sum()) + lgamma(model_count)
    if model_count == 1:
        return FrequencyPosterior(np.ones((1, 1)), np.ones(1), log_constant)
    generator = np.random.default_rng(0)
    mean, covariance = _approximate_posterior(ratios)
    for draw_count in _DRAW_COUNTS:
        points, log_proposal = _draw_student_t(generator, mean, covariance, draw_count)
        log_draws = log_softmax(np.column_stack([points, np.zeros(draw_count)]), axis=1)
        draws = np.exp(log_draws)
        log_likelihoods = [
            np.log(chunk @ ratios.T).sum(axis=1) for chunk in _iterate_chunks(draws, ratios)
        ]
        # The sum of the log frequencies is the Jacobian of the log-ratio coordinates.
        log_weights = np.concatenate(log_likelihoods) + log_draws.sum(axis=1) - log_proposal
        weights = softmax(log_weights)
        mean = weights @ points
        # The previous covariance stabilises a round that has few effective draws.
        share = 1 / (1 + 2 * model_count * (weights**2).sum())
        covariance = (1 - share) * covariance + share * ((points - mean).T * weights) @ (
            points - mean
        )
    log_mean_weight = float(logsumexp(log_weights)) - log(draw_count)
    return FrequencyPosterior(draws, weights, log_constant + log_mean_weight)


def compute_model_probabilities(log_evidence: Floats) -> Floats:
    """Each participant's posterior probability of each model, with the frequencies integrated."""
    posterior, ratios = sample_frequencies(log_evidence), softmax(log_evidence, axis=1)
    chunks = zip(
        _iterate_chunks(posterior.draws, ratios),
        _iterate_chunks(posterior.weights, ratios),
        strict=True,
    )
    return np.asarray(
        ratios * sum((weights / (ratios @ draws.T)) @ draws for draws, weights in chunks)
    )


def tabulate_frequencies(log_evidence: pd.DataFrame) -> pd.DataFrame:
    """One row for each column of `log_evidence`. See `Comparison.frequencies`."""
    values = log_evidence.to_numpy()
    return _summarize_posterior(log_evidence, sample_frequencies(values))


def tabulate_group_frequencies(log_evidence: pd.DataFrame, groups: pd.Series[Any]) -> pd.DataFrame:
    """The same within each of `groups`. Participants without a group are omitted."""
    tables, log_ratio = {}, 0.0
    for label, rows in log_evidence.groupby(groups, observed=True):
        posterior = sample_frequencies(rows.to_numpy())
        tables[label] = _summarize_posterior(rows, posterior)
        log_ratio += posterior.log_marginal_likelihood
    if not tables:
        raise InputError(f"No participant has a value of `{groups.name}`.")
    log_ratio -= sample_frequencies(log_evidence[groups.notna()].to_numpy()).log_marginal_likelihood
    table: pd.DataFrame = pd.concat(tables, names=[groups.name])
    return table.assign(difference_probability=expit(log_ratio) if len(tables) > 1 else np.nan)


def assign_age_bands(ages: pd.Series[float], bins: int | Sequence[float]) -> pd.Series[Any]:
    """`bins` is the number of equally large bands, or their edges. A band includes its start."""
    if isinstance(bins, int):
        if ages.nunique() <= bins:
            return ages
        edges = np.unique(np.nanquantile(ages, np.linspace(0, 1, bins + 1)))
    else:
        edges = np.array(bins, float)
    if len(edges) < 2 or not (np.diff(edges) > 0).all():
        raise InputError(
            f"`bins` must be a positive integer, or at least two increasing ages, not {bins!r}."
        )
    indices = np.searchsorted(edges[1:-1], ages, side="right")
    codes = np.where(ages.between(edges[0], edges[-1]), indices, -1)
    digits = next(n for n in range(1, 18) if len(np.unique(edges.round(n))) == len(edges))
    texts = [f"{edge:.15g}" for edge in edges.round(digits)]
    labels = pd.Index([f"{start}–{end}" for start, end in pairwise(texts)])
    return pd.Series(pd.Categorical.from_codes(codes, labels, ordered=True), ages.index, name="age")


def _summarize_posterior(log_evidence: pd.DataFrame, posterior: FrequencyPosterior) -> pd.DataFrame:
    draws, weights, log_marginal_likelihood = posterior
    model_count = draws.shape[1]
    low, high = np.quantile(draws, [0.025, 0.975], 0, weights=weights, method="inverted_cdf")
    exceedance = np.bincount(draws.argmax(axis=1), weights, model_count)
    null_log_likelihood = (logsumexp(log_evidence.to_numpy(), axis=1) - log(model_count)).sum()
    omnibus_risk = expit(null_log_likelihood - log_marginal_likelihood)
    columns = {
        "participants": len(log_evidence),
        "frequency": weights @ draws,
        "low": low,
        "high": high,
        "exceedance": exceedance,
        "protected_exceedance": (1 - omnibus_risk) * exceedance + omnibus_risk / model_count,
    }
    return pd.DataFrame(columns, pd.Index(log_evidence.columns, name="model"))


def _approximate_posterior(ratios: Floats) -> tuple[Floats, Floats]:
    """The Laplace approximation over the log of each frequency's ratio to the last one."""
    participant_count, model_count = ratios.shape
    frequencies = np.full(model_count, 1 / model_count)
    for _ in range(500):
        counts = 1 + frequencies * (ratios.T @ (1 / (ratios @ frequencies)))
        frequencies = counts / counts.sum()
    responsibilities = ratios * frequencies / (ratios @ frequencies)[:, None]
    information = responsibilities.T @ responsibilities + np.eye(model_count)
    information -= (participant_count + model_count) * np.outer(frequencies, frequencies)
    log_frequencies = digamma(counts)
    return log_frequencies[:-1] - log_frequencies[-1], np.linalg.inv(information[:-1, :-1])


def _draw_student_t(
    generator: np.random.Generator, mean: Floats, scale: Floats, draw_count: int
) -> tuple[Floats, Floats]:
    """Draws as (draws, dimensions), and their log densities."""
    freedom, dimension, factor = _DEGREES_OF_FREEDOM, len(mean), np.linalg.cholesky(scale)
    standard = generator.standard_normal((draw_count, dimension))
    standard /= np.sqrt(generator.chisquare(freedom, (draw_count, 1)) / freedom)
    exponent = (freedom + dimension) / 2
    log_constant = lgamma(exponent) - lgamma(freedom / 2) - dimension / 2 * log(freedom * np.pi)
    log_constant -= np.log(factor.diagonal()).sum()
    log_kernel = -exponent * np.log1p((standard**2).sum(axis=1) / freedom)
    return mean + standard @ factor.T, log_constant + log_kernel


def _iterate_chunks(draws: Floats, ratios: Floats) -> Iterator[Floats]:
    """Chunks of `draws` that are small enough to evaluate for every participant at once."""
    size = max(_CHUNK_SIZE // len(ratios), 1)
    return (draws[start : start + size] for start in range(0, len(draws), size))
