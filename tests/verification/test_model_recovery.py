"""Error rates of comparisons, over 200 simulated studies each at a `VERIFY_SIZE` of 20."""

from collections import Counter

import numpy as np
import pytest
from scipy import stats

import boundedbayes as bb
from support.two_bags import create_scenario, extract_choices
from support.verification_settings import SEED, SIZE

STUDY_COUNT = 10 * SIZE if SIZE > 1 else 3
SIGNIFICANCE_LEVEL = 1e-4  # of each one-sided test
PRIOR_BLOCKS = [{"prior": {"A": p, "B": 1 - p}} for p in (0.5, 0.5, 0.75, 0.25)]


def iterate_seeds(name):
    return np.random.default_rng([SEED, *name.encode()]).integers(2**32, size=STUDY_COUNT).tolist()


def assert_error_rate_at_most(name, error_count, max_rate):
    print(f"{name}: {error_count} errors in {STUDY_COUNT} studies")
    test = stats.binomtest(error_count, STUDY_COUNT, max_rate, alternative="greater")
    assert test.pvalue > SIGNIFICANCE_LEVEL, name


@pytest.mark.parametrize("responses", ["reports", "choices"])
def test_pooled_scenario_recovers_lam_that_differs_between_people(responses):
    """The rival is `exponents`, whose β absorbs the differences in a pooled comparison."""
    design = {"blocks": PRIOR_BLOCKS, "trials": 6 if responses == "reports" else 12}
    noise = {"report_noise": "free"} if responses == "reports" else {}
    errors = Counter()
    for seed in iterate_seeds(responses):
        learner = {"lam": {"value": 1, "spread": 1.15}, "report_noise": 0.5}
        trials = bb.run(create_scenario(seed=seed, **design, **learner)).trials
        comparison = bb.compare(
            create_scenario(lam="free", **design, **noise),
            trials if responses == "reports" else extract_choices(trials),
            models=["exponents", "lam"],
        )
        for by in ("bic", "held_out"):
            is_wrong = comparison.best(by) != "lam"
            errors[f"{by} leader"] += is_wrong
            errors[f"{by} verdict"] += is_wrong and comparison.is_decided(by)
    for name, count in errors.items():
        assert_error_rate_at_most(f"{responses}, {name}", count, 0.1 if "leader" in name else 0.05)


def test_age_effects_control_familywise_error_under_unmodelled_differences():
    """Nothing varies with age, but `report_noise` has a spread that the fitted model lacks."""
    learner = {"lam": {"value": 1, "spread": 0.5}, "report_noise": {"value": 0.5, "spread": 0.4}}
    design, error_count = {"size": 40, "blocks": PRIOR_BLOCKS, "trials": 6}, 0
    for seed in iterate_seeds("age effects"):
        data = bb.run(create_scenario(seed=seed, **design, **learner))
        scenario = create_scenario(lam="free", report_noise="free", **design)
        error_count += bool(bb.compare_age_effects(scenario, data).varying_parameters)
    assert_error_rate_at_most("age effects", error_count, 0.05)
