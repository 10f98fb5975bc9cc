"""Error rates of hierarchical fits, over 200 simulated studies each at a `VERIFY_SIZE` of 20."""

import numpy as np
import pytest
from scipy import stats

import boundedbayes as bb
from support.two_bags import create_age_curve, create_scenario, extract_choices
from support.verification_settings import SEED, SIZE

STUDY_COUNT = 10 * SIZE if SIZE > 1 else 3
SIGNIFICANCE_LEVEL = 1e-4  # of each test
PRIOR_BLOCKS = [{"prior": {"A": p, "B": 1 - p}} for p in (0.5, 0.8, 0.2)]
FREE_LEVEL = {"value": "free", "spread": "free"}
# The effect of load on ln λ has a mean of 0, and an SD of 0.8 between participants.
BASELINE_LAM = {"value": 1, "spread": 0.5}
LOADED_LAM = BASELINE_LAM | {"deviations": {"load": 0.8}}


def iterate_seeds(name):
    return np.random.default_rng([SEED, *name.encode()]).integers(2**32, size=STUDY_COUNT).tolist()


def assert_error_rate_is_nominal(name, errors):
    count = int(np.sum(errors))
    print(f"{name}: {count} errors in {len(errors)} studies")
    assert stats.binomtest(count, len(errors), 0.05).pvalue > SIGNIFICANCE_LEVEL, name


def create_load_scenario(design, lam, loaded_lam, noise, seed=1):
    blocks = [{"name": "plain"}, {"name": "load", "set": {"lam": loaded_lam}}]
    scenario = create_scenario(
        size=30,
        blocks=1 if design == "conditions" else blocks,
        trials=10,
        seed=seed,
        lam=lam,
        report_noise=noise,
    )
    if design == "conditions":
        scenario["conditions"] = {"plain": {}, "load": {"set": {"lam": loaded_lam}}}
    return scenario


def compute_load_p_value(design, seed):
    result = bb.run(create_load_scenario(design, BASELINE_LAM, LOADED_LAM, 0.3, seed))
    if design == "covariate":
        curve = {"intercept": "free", "covariates": {"load": "free"}}
        lam = {"log_linear": curve, "spread": "free"}
        scenario = create_scenario(blocks=1, covariates={"load": 0}, lam=lam, report_noise="free")
        data = result.trials.assign(load=lambda trials: 1.0 * (trials["block_type"] == "load"))
        return bb.fit(scenario, data).estimates.loc["lam.load", "p"]
    fit = bb.fit(create_load_scenario(design, FREE_LEVEL, FREE_LEVEL, "free"), result)
    # The coordinate of each median is its logarithm.
    contrast = 1.0 * (fit.estimates.index == "load.lam") - (fit.estimates.index == "lam")
    intervals = fit.solution.intervals
    standard_error = np.sqrt(contrast @ intervals.covariance[0] @ contrast)
    statistic = contrast @ fit.solution.optimum.coordinates[0] / standard_error
    return 2 * stats.t.sf(abs(statistic), intervals.degrees_of_freedom)


@pytest.mark.parametrize("design", ["covariate", "block_types", "conditions"])
def test_heterogeneous_within_person_effect_has_nominal_false_positive_rate(design):
    p_values = np.array([compute_load_p_value(design, seed) for seed in iterate_seeds(design)])
    assert np.isfinite(p_values).all()
    assert_error_rate_is_nominal(design, p_values < 0.05)


@pytest.mark.parametrize(("spread", "trial_count"), [(0.5, 8), (1.0, 16)])
def test_personal_intervals_from_choices_have_nominal_coverage(spread, trial_count):
    coverages = []
    for seed in iterate_seeds(f"personal {spread}"):
        lam = create_age_curve(0.5, -0.1, spread)
        scenario = create_scenario(
            blocks=PRIOR_BLOCKS,
            trials=trial_count,
            seed=seed,
            lam=lam,
            lapse=0,
            forgetting=0,
            temperature=1,
        )
        result = bb.run(scenario)
        table = bb.fit(scenario, extract_choices(result.trials)).participants
        assert table[["lam_low", "lam_high"]].notna().all(axis=None)
        coverages.append(result.agents["lam"].between(table["lam_low"], table["lam_high"]).mean())
    # Participants share their study's estimates, so the study is the independent unit.
    mean, standard_error = np.mean(coverages), stats.sem(coverages)
    print(f"Coverage {mean:.3f}, with a standard error of {standard_error:.3f}")
    margin = stats.t.isf(SIGNIFICANCE_LEVEL, STUDY_COUNT - 1) * standard_error
    assert 0.92 - margin < mean < 0.98 + margin


def test_intervals_with_three_random_effects_have_nominal_coverage():
    true_values = {"lam": (1, 0.6), "report_gain": (0.9, 0.3), "report_noise": (0.3, 0.4)}
    learner = {
        name: {"value": {"free": median}, "spread": {"free": spread}}
        for name, (median, spread) in true_values.items()
    }
    errors = []
    for seed in iterate_seeds("three effects"):
        scenario = create_scenario(size=40, blocks=PRIOR_BLOCKS, trials=4, seed=seed, **learner)
        estimates = bb.fit(scenario, bb.run(scenario)).estimates
        truth = estimates["key"].map(bb.load_scenario(scenario).free)
        errors.append(~truth.between(estimates["low"], estimates["high"]))
    for label, column in zip(estimates.index, np.transpose(errors), strict=True):
        assert_error_rate_is_nominal(label, column)


def test_joint_test_of_spline_has_nominal_false_positive_rate():
    lam, p_values = {"spline": "free", "spread": "free"}, []
    model = create_scenario(blocks=PRIOR_BLOCKS, lam=lam, report_noise="free")
    for seed in iterate_seeds("spline"):
        scenario = create_scenario(
            blocks=PRIOR_BLOCKS, trials=4, seed=seed, lam=BASELINE_LAM, report_noise=0.4
        )
        p_values.append(bb.fit(model, bb.run(scenario)).age_tests.loc["lam", "p"])
    assert_error_rate_is_nominal("spline", np.array(p_values) < 0.05)
