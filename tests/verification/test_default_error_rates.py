"""Error rates of the default choice fit, and of contrasts between groups."""

import pytest
from scipy import stats

import boundedbayes as bb
from support.verification_settings import SEED, SIZE

LEVEL = 0.001  # of each binomial test
STUDY_COUNT = 10 * SIZE if SIZE > 1 else 5
PRIORS = (0.1, 0.25, 0.75, 0.9)
CHOICE_TASK = {
    "kind": "bookbag",
    "trials": 5,
    "blocks": [{"prior": {"A": prior, "B": 1 - prior}, "repeat": 3} for prior in PRIORS],
}


def build_curve(intercept, slope):
    return {"log_linear": {"intercept": intercept, "slope": slope, "at_age": 8}}


def build_choice_study(**settings):
    cohort = {"cohort": "children", "size": 80, "age": {"uniform": [4, 12]}, "lam": 1} | settings
    return {
        "task": CHOICE_TASK,
        "population": [cohort],
        "record": ["age", "llr", "prior", "response"],
    }


def simulate_choices(seed, **settings):
    """A study as an experiment records it: the prior is known only at the start of a block."""
    trials = bb.run(build_choice_study(**settings), seed=seed).trials
    return trials.assign(prior=trials["prior"].where(trials["trial"] == 1))


def count_significant_slopes(study_count, **settings):
    """The number of studies with a significant slope of λ. A refused fit fails the test."""
    model, count = build_choice_study(lam=build_curve("free", "free")), 0
    for index in range(study_count):
        count += (
            bb.fit(model, simulate_choices(SEED * 10**6 + index, **settings)).estimates.loc[
                "lam.slope", "p"
            ]
            < 0.05
        )
    return int(count)


def assert_rate(description, count, study_count, expected, alternative="two-sided"):
    print(f"{description}: {count} of {study_count}")
    assert stats.binomtest(count, study_count, expected, alternative=alternative).pvalue > LEVEL


@pytest.mark.parametrize(
    ("name", "curve"),
    [
        ("lapse", build_curve(-1.5, -0.4)),
        ("forgetting", build_curve(-1.5, -0.4)),
        ("temperature", build_curve(0.3, -0.15)),
    ],
    ids=["lapse", "forgetting", "temperature"],
)
def test_change_in_a_nuisance_parameter_is_not_attributed_to_lambda(name, curve):
    count = count_significant_slopes(STUDY_COUNT, **{name: curve})
    assert_rate(f"False slopes when {name} changes", count, STUDY_COUNT, 0.05)


def test_real_slope_of_lambda_is_detected():
    count = count_significant_slopes(STUDY_COUNT, lam=build_curve(0, -0.3))
    assert_rate("Real slopes detected", count, STUDY_COUNT, 0.8, alternative="less")


@pytest.mark.parametrize("spread", [None, 0.5], ids=["pooled", "hierarchical"])
def test_false_positives_and_coverage_of_a_group_contrast(spread):
    cohorts = [
        {"cohort": name, "size": size, "lam": {"value": lam, "spread": spread}, "report_noise": 0.5}
        for name, size, lam in [("control", 18, 0.5), ("clinical", 12, 2.5)]
    ]
    scenario = {"task": {"kind": "bookbag", "blocks": 2, "trials": 6}, "population": cohorts}
    power = bb.power(scenario, participants=30, studies=STUDY_COUNT, seed=SEED, jobs=1)
    assert power.studies["p"].notna().all()
    row = power.summary().iloc[0]
    for column, expected in [("false_positives", 0.05), ("coverage", 0.95)]:
        assert_rate(column, round(row[column] * STUDY_COUNT), STUDY_COUNT, expected)
