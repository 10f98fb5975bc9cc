import numpy as np
import pytest

from boundedbayes._kernels.enumeration.trial_error_histogram import TrialErrorHistogram
from boundedbayes.lot import Grammar
from boundedbayes.lot.tables import PRUNING_THRESHOLD, truth_tables


@pytest.mark.parametrize(
    ("threshold", "pruning_tolerance"), [(0.0, 1e-12), (PRUNING_THRESHOLD, 1e-3)]
)
def test_weights_match_a_direct_sum_over_all_tables(threshold, pruning_tolerance):
    rng, tables = np.random.default_rng(0), truth_tables(Grammar())
    table_bits = np.unpackbits(tables.masks.view(np.uint8), axis=1, count=72, bitorder="little")
    example_types, test_types = rng.permutation(72)[:40].reshape(5, 8), rng.integers(72, size=8)
    labels, net_labels = table_bits[300, example_types], np.zeros((5, 72), int)
    np.put_along_axis(net_labels, example_types, 2 * labels.astype(int) - 1, axis=1)
    error_counts = (table_bits[:, example_types] != labels).sum(axis=2)
    outputs = table_bits[:, test_types] @ (1 << np.arange(8))
    log_odds = rng.random((5, 5)) * [[0], [0.1], [0.5], [2], [8]]

    histogram = TrialErrorHistogram(
        tables.masks, tables.mass, tables.coarse_mass, net_labels, test_types, threshold
    )
    for use_coarse, mass in [(False, tables.mass), (True, tables.coarse_mass)]:
        tolerance = pruning_tolerance + (1e-7 if use_coarse else 0.0)
        error_weights = histogram.compute_error_weights(log_odds, use_coarse)
        predictives = histogram.compute_predictives(log_odds, use_coarse)
        for agent, agent_log_odds in enumerate(log_odds):
            weights = mass * np.exp(-error_counts @ agent_log_odds)
            total = weights.sum()
            expected_weights = np.bincount(error_counts[:, -1], weights, 9)
            expected_predictive = np.bincount(outputs, weights, 256) / total
            assert abs(error_weights[agent] - expected_weights).sum() < tolerance * total
            assert abs(predictives[agent] - expected_predictive).sum() / 2 < tolerance


@pytest.mark.parametrize("shape", [(1, 65), (21, 1), (0, 3)])
def test_invalid_net_labels_are_rejected(shape):
    masks, mass = np.zeros((1, 1), np.uint64), np.ones(1)
    with pytest.raises(ValueError, match="net_labels has"):
        TrialErrorHistogram(masks, mass, mass, np.ones(shape), [0], 0.0)


def test_log_odds_with_the_wrong_trial_count_are_rejected():
    masks, mass = np.zeros((1, 1), np.uint64), np.ones(1)
    histogram = TrialErrorHistogram(masks, mass, mass, np.ones((2, 1)), [0], 0.0)
    with pytest.raises(ValueError, match="log_odds has 3 columns; expected 2"):
        histogram.compute_predictives(np.ones((1, 3)))
