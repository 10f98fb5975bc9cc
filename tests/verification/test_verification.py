"""Statistical verification: see docs/verification.md.

A check takes a generator and a size, and yields a name and a p-value for each of its comparisons.
"""

import numpy as np
import pytest
from scipy import stats

from support.verification_settings import SEED, SIZE
from verification import ideal, inference, randomness, recovery, significance

FALSE_POSITIVE_RATE = 0.001  # the probability that a correct implementation fails any check
# A check's name seeds its generator, and identifies it in faults.py and docs/verification.md.
CHECKS = {
    "streams": randomness.check_streams,
    "bookbag_draws": randomness.check_bookbag_draws,
    "concept_draws": randomness.check_concept_draws,
    "sampled_programs": inference.check_sampled_programs,
    "enumeration": inference.check_enumeration,
    "moves": inference.check_moves,
    "particles": inference.check_particles,
    "responses": inference.check_responses,
    "bookbag_calibration": ideal.check_bookbag_calibration,
    "concept_calibration": ideal.check_concept_calibration,
    "fit_of_exponents": recovery.check_exponent_recovery,
    "fit_of_an_age_curve": recovery.check_age_curve_recovery,
    "fit_of_concepts": recovery.check_concept_recovery,
}


@pytest.mark.parametrize("check_name", CHECKS)
def test_check(check_name):
    rng = np.random.default_rng([SEED, *check_name.encode()])
    names, p_values = zip(*CHECKS[check_name](rng, SIZE), strict=True)
    significance_level = FALSE_POSITIVE_RATE / len(CHECKS) / len(p_values)  # Bonferroni
    min_index = np.argmin(p_values)  # a NaN comes first, and fails
    print(f"Minimum of {len(p_values)} p-values: {p_values[min_index]:.2g}")
    print(f"Significance level: {significance_level:.1g}")
    assert p_values[min_index] >= significance_level, (
        f"Rejected: {names[min_index]}, with SEED={SEED} SIZE={SIZE}"
    )


def test_p_values_are_uniform_under_null_hypothesis():
    rng, probabilities = np.random.default_rng(0), np.array([0.6, 0.3, 0.09, 0.009, 0.001])
    predicted = rng.random(1000)
    fit_p_values = [
        significance.compute_fit_p_value(rng.choice(5, 1000, p=probabilities), probabilities)
        for _ in range(300)
    ]
    calibration_p_values = [
        significance.compute_calibration_p_value(predicted, rng.random(1000) < predicted)
        for _ in range(300)
    ]
    assert stats.kstest(fit_p_values, "uniform").pvalue > 1e-4
    assert stats.kstest(calibration_p_values, "uniform").pvalue > 1e-4
