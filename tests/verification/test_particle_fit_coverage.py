"""Error rates of fits by the simulated composite likelihood: see docs/verification.md."""

from math import log

import numpy as np
from scipy import stats

import boundedbayes as bb
from support.concept_studies import create_concept_scenario, create_particle_settings
from support.verification_settings import SEED, SIZE

SIGNIFICANCE_LEVEL = 0.001  # of each binomial test
STUDY_COUNT = 10 * SIZE if SIZE > 1 else 3


def test_intervals_of_particle_count_and_age_slope_cover_the_truth():
    true_values = {"particles.intercept": log(4), "particles.slope": 0.2}
    curve = {"intercept": {"free": log(4)}, "slope": {"free": 0.2}, "at_age": 8}
    inference = create_particle_settings({"log_linear": curve})
    miss_counts = dict.fromkeys(true_values, 0)
    for seed in np.random.default_rng(SEED).integers(2**31, size=STUDY_COUNT).tolist():
        scenario = create_concept_scenario(
            size=40, seed=seed, age={"uniform": [4, 12]}, inference=inference, lam=0.5, lapse=0.05
        )
        estimates = bb.fit(scenario, bb.run(scenario)).estimates
        for name, value in true_values.items():
            miss_counts[name] += (
                not estimates.loc[name, "low"] < value < estimates.loc[name, "high"]
            )
    print(f"Intervals that miss, of {STUDY_COUNT}: {miss_counts}")
    for count in miss_counts.values():
        assert stats.binomtest(count, STUDY_COUNT, 0.05).pvalue > SIGNIFICANCE_LEVEL
