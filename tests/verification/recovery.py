"""`fit` recovers the generating parameters, with calibrated standard errors."""

import numpy as np
from scipy import stats

import boundedbayes as bb
from boundedbayes import Free
from verification.ideal import FEATURES

BOOKBAG_TASK = {"kind": "bookbag", "blocks": 3, "trials": 4}


def check_exponent_recovery(rng, size):
    def sample_cohort():
        alpha, beta, noise = map(Free, rng.uniform([0.3, 0.5, 0.2], [1.5, 1.0, 0.8]))
        return {"size": 300, "alpha": alpha, "beta": beta, "update_noise": noise}

    return _check_recovery(rng, size, BOOKBAG_TASK, sample_cohort)


def check_age_curve_recovery(rng, size):
    def sample_cohort():
        intercept, slope, spread, noise = map(
            Free, rng.uniform([-0.5, -0.2, 0.3, 0.2], [1, 0, 0.8, 0.5])
        )
        lam = {
            "log_linear": {"intercept": intercept, "slope": slope, "at_age": 8},
            "spread": spread,
        }
        return {"size": 400, "age": {"uniform": [4, 12]}, "lam": lam, "report_noise": noise}

    return _check_recovery(rng, size, BOOKBAG_TASK, sample_cohort)


def check_concept_recovery(rng, size):
    task = {"kind": "concept", "protocol": "feedback", "features": FEATURES, "group_size": 3}
    task |= {"concepts": ["red", "(and big blue)", "(or small green)"], "trials": 6}

    def sample_cohort():
        return {"size": 500, "lam": Free(rng.uniform(1, 4)), "lapse": Free(rng.uniform(0.1, 0.3))}

    return _check_recovery(rng, size, task, sample_cohort)


def _check_recovery(rng, replicate_count, task, sample_cohort):
    """Errors in units of their standard errors should be standard normal."""
    standardized_errors = {}
    for _ in range(replicate_count):
        scenario = bb.load_scenario({"task": task, "population": [sample_cohort()]})
        data = bb.run(scenario, seed=int(rng.integers(2**32)))
        true_values = scenario.free
        # With a bare `free` the search cannot start from the true value.
        fit = bb.fit(bb.load_scenario(scenario, overrides=dict.fromkeys(true_values, "free")), data)
        for row in fit.estimates.itertuples():
            standardized_errors.setdefault(row.key, []).append(
                (row.estimate - true_values[row.key]) / row.se
            )
    for key in true_values:
        z_scores = np.array(standardized_errors[key])
        yield f"bias of {key}", 2 * stats.norm.sf(abs(z_scores.sum()) / replicate_count**0.5)
        lower_tail = stats.chi2.cdf(z_scores @ z_scores, replicate_count)
        yield f"standard error of {key}", 2 * np.minimum(lower_tail, 1 - lower_tail)
