"""The multinomial distribution of a few draws from each predictive."""

from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import combinations
from math import comb, lgamma
from typing import NamedTuple

import numpy as np
lazy from scipy.special import gammaln

from boundedbayes._core.array_types import Array, Floats
from boundedbayes._core.errors import InputError

MAX_COMPOSITIONS = 2000
MAX_FITTED_SAMPLES = 101
_MAX_CHUNK_ELEMENTS = 1 << 18


class SampledPredictives(NamedTuple):
    """Every way in which one number of draws can fall, for some distinct rows of a predictive."""

    rows: Array
    frequencies: Floats  # (rows × ways, outcomes)
    log_weights: Floats  # (rows, ways)

    @property
    def repeated_rows(self) -> Array:
        """The row of each of `frequencies`."""
        return np.repeat(self.rows, self.log_weights.shape[1])


def enumerate_sample_counts(
    predictive: Floats, samples: Floats, spacing: int = 0
) -> Iterator[SampledPredictives]:
    """The frequencies of `samples` draws from each row, whose weights sum to 1 over all yields.

    With a `spacing` of 0, `samples` is rounded as in a simulation. Otherwise it is a mixture of
    its two neighbours among 1, 1 + `spacing`, …, which makes a likelihood continuous in it.
    """
    outcome_count = predictive.shape[1]
    log_predictive = np.log(np.maximum(predictive, 1e-300))
    for sizes, shares in _split_sample_sizes(samples, spacing, outcome_count):
        for size in np.unique(sizes[shares > 0]).tolist():
            counts, log_coefficients = _list_compositions(size, outcome_count)
            all_rows = np.flatnonzero((sizes == size) & (shares > 0))
            chunk_size = max(_MAX_CHUNK_ELEMENTS // counts.size, 1)
            for start in range(0, len(all_rows), chunk_size):
                rows = all_rows[start : start + chunk_size]
                log_weights = log_predictive[rows] @ counts.T + log_coefficients
                log_weights += np.log(shares[rows, None])
                yield SampledPredictives(rows, np.tile(counts / size, (len(rows), 1)), log_weights)


def _split_sample_sizes(
    samples: Floats, spacing: int, outcome_count: int
) -> list[tuple[Array, Floats]]:
    """Each row's whole numbers of samples, and their probabilities."""
    if not spacing:
        return [((samples + 0.5).astype(int), np.ones(len(samples)))]
    steps, upper_share = np.divmod(
        np.minimum(samples, _find_max_fitted_size(outcome_count)) - 1, spacing
    )
    lower_sizes, upper_share = 1 + spacing * steps.astype(int), upper_share / spacing
    return [(lower_sizes, 1 - upper_share), (lower_sizes + spacing, upper_share)]


@cache
def _find_max_fitted_size(outcome_count: int) -> int:
    """At least 2, so that a task with too many outcomes is refused and not held at 1."""
    sizes = range(MAX_FITTED_SAMPLES, 2, -1)
    return next((n for n in sizes if comb(n + outcome_count - 1, n) <= MAX_COMPOSITIONS), 2)


@lru_cache(maxsize=256)
def _list_compositions(size: int, outcome_count: int) -> tuple[Floats, Floats]:
    """Every vector of counts that sums to `size`, and its log multinomial coefficient."""
    slot_count = size + outcome_count - 1
    if comb(slot_count, size) > MAX_COMPOSITIONS:
        raise InputError(
            f"{size} `samples` can fall on {outcome_count} outcomes in over "
            f"{MAX_COMPOSITIONS:,} ways, which is too many for a likelihood to sum. Use fewer."
        )
    dividers = np.array(list(combinations(range(slot_count), outcome_count - 1)))
    counts = np.diff(dividers, prepend=-1, append=slot_count) - 1.0
    return counts, lgamma(size + 1) - gammaln(counts + 1).sum(axis=1)
