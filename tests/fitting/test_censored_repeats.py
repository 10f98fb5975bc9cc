"""Repeats of a prior at an end of the scale, under `perseveration_decay`."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import boundedbayes as bb

LLR, UPDATE_NOISE, DECAY = 1.5, 0.3, 1.0


def compute_report_probabilities(perseveration):
    """The probability of each whole percentage after a prior of 0, by integration on a grid."""
    limit = logit(0.005)
    # If every prior is censored, its log-odds are imputed as N(limit − 1, 1).
    mean, variance = limit - 1 + LLR, 1 + UPDATE_NOISE**2
    intended = limit + np.arange(-10, 10, 1e-4) + 5e-5
    weights = np.exp(-((intended - mean) ** 2) / (2 * variance))
    repeat_weights = weights * perseveration * np.exp(-DECAY * (intended - limit) ** 2)
    percentages = np.rint(100 * expit(intended)).astype(int)
    totals = np.bincount(percentages, weights - repeat_weights)
    totals[0] += repeat_weights.sum()
    return totals / weights.sum()


@pytest.mark.parametrize("prior", [0, 100])
def test_intended_change_is_measured_from_the_censoring_limit(prior):
    direction = 1 if prior == 0 else -1
    changes = np.resize([0, 0, 0, 0, 0, 1, 2, 3], 40)
    reports = pd.DataFrame({"participant": range(len(changes)), "prior": prior})
    reports = reports.assign(llr=direction * LLR, report=prior + direction * changes)
    learner = {"size": 1, "lam": 0, "report_noise": 0, "update_noise": UPDATE_NOISE}
    learner |= {"perseveration": "free", "perseveration_decay": DECAY}

    fit = bb.fit({"task": {"kind": "bookbag"}, "population": [learner]}, reports, scale=(0, 100))
    expected = compute_report_probabilities(fit.estimates.loc["perseveration", "estimate"])
    # An uncensored report is scored as its probability divided by its bin's width in log-odds.
    bin_widths = np.append(1, np.diff(logit(np.arange(0.5, 4) / 100)))
    log_densities = np.log(expected[changes] / bin_widths[changes])
    assert fit.log_likelihood == pytest.approx(log_densities.sum(), abs=0.01)

    is_unchanged = pd.concat(fit.simulate_responses(100, seed=1))["report"] == prior
    standard_error = np.sqrt(expected[0] * (1 - expected[0]) / len(is_unchanged))
    assert is_unchanged.mean() == pytest.approx(expected[0], abs=4 * standard_error)
