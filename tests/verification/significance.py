"""The p-values that the checks report."""

import numpy as np
from scipy import stats

MIN_EXPECTED_COUNT = 25  # per bin, for the χ² approximation to hold far into its tail


def compute_fit_p_value(outcomes, probabilities):
    """Pearson's test. Rare outcomes, and those past the end of `probabilities`, share one bin."""
    outcomes = np.asarray(outcomes).ravel()
    counts, expected = (
        np.bincount(outcomes, minlength=len(probabilities))[: len(probabilities)],
        probabilities * len(outcomes),
    )
    if counts[probabilities == 0].any():
        return 0.0
    has_own_bin = expected >= MIN_EXPECTED_COUNT
    if len(outcomes) - expected[has_own_bin].sum() < MIN_EXPECTED_COUNT:
        has_own_bin[np.where(has_own_bin, expected, np.inf).argmin()] = False
    if not has_own_bin.any():
        return stats.binomtest(int(counts.max()), len(outcomes), min(probabilities.max(), 1)).pvalue
    observed = [*counts[has_own_bin], len(outcomes) - counts[has_own_bin].sum()]
    return stats.chisquare(
        observed, [*expected[has_own_bin], len(outcomes) - expected[has_own_bin].sum()]
    ).pvalue


def compute_uniformity_p_value(uniform_draws, bin_count):
    return compute_fit_p_value(
        (uniform_draws * bin_count).astype(int), np.full(bin_count, 1 / bin_count)
    )


def compute_independence_p_value(bit_samples):
    """Exact tests that each row of `bit_samples` is Bernoulli(0.5), and that pairs are independent.

    Return the names of the most dependent pair, and its Bonferroni-corrected p-value.
    """
    names = ["a constant", *bit_samples]
    signs = np.where(list(bit_samples.values()), 1.0, -1.0)
    sample_count = signs.shape[1]
    signs = np.vstack([np.ones(sample_count), signs])
    excess = np.triu(abs(signs @ signs.T), 1)
    row, column = np.unravel_index(excess.argmax(), excess.shape)
    tail_probability = stats.binom.cdf((sample_count - excess[row, column]) / 2, sample_count, 0.5)
    return f"{names[row]} and {names[column]}", min(
        1, tail_probability * len(names) * (len(names) - 1)
    )


def compute_calibration_p_value(predicted, outcomes, *, variance_inflation=1.0):
    """Test that independent `outcomes` occur at the `predicted` rates, in equal-variance bins."""
    order = np.argsort(predicted)
    predicted, outcomes = np.asarray(predicted)[order], np.asarray(outcomes)[order]
    variance = predicted * (1 - predicted)
    bin_count = int(np.clip(variance.sum() // MIN_EXPECTED_COUNT, 1, 8))
    bin_indices = np.minimum(
        np.cumsum(variance) / variance.sum() * bin_count, bin_count - 1
    ).astype(int)
    scores = np.bincount(bin_indices, outcomes - predicted) ** 2 / np.bincount(
        bin_indices, variance
    )
    return stats.chi2.sf(scores.sum() / variance_inflation, bin_count)
