"""The error rates of predictive checks and of the test against chance, over simulated studies."""

import pytest
from scipy import stats

import boundedbayes as bb
from boundedbayes.fitting.checks.statistics import FAMILYWISE_LEVEL
from support.scenarios import make_bookbag_scenario
from support.verification_settings import SEED, SIZE

FALSE_POSITIVE_RATE = 0.001  # of each assertion
STUDY_COUNT = 10 * SIZE
TASK = {"blocks": 4, "trials": 5}
CHOICE_SETTINGS = {"lapse": 0.05, "forgetting": 0, "temperature": 1}
SPREAD = {"value": {"free": 1}, "spread": {"free": 0.7}}


def fit_study(learner, column, index, fitted_learner=None):
    """30 participants × 20 responses. Reports are on a scale of 21 points."""
    settings = {"size": 30, "age": {"uniform": [4, 12]}, "seed": 1000 * SEED + index}
    trials = bb.run(make_bookbag_scenario(TASK, **settings, **learner)).trials
    table = trials.assign(report=5 * (20 * trials["report"]).round())
    table = table[["agent", "age", "block", "trial", "llr", column]]
    scenario = make_bookbag_scenario(TASK, **settings, **(fitted_learner or learner))
    return bb.fit(scenario, table, scale=(0, 100, 21) if column == "report" else None)


def assert_rate_is_at_most(count, rate, label):
    print(f"{label}: {count} of {STUDY_COUNT}")
    p_value = stats.binomtest(count, STUDY_COUNT, rate, alternative="greater").pvalue
    assert p_value >= FALSE_POSITIVE_RATE, f"{label}: {count} of {STUDY_COUNT}; {SEED=}"


@pytest.mark.parametrize(
    ("column", "learner"),
    [
        ("report", {"lam": SPREAD, "report_noise": {"free": 0.5}}),
        ("response", {"lam": {"free": 0.5}, "perseveration": {"free": 0.2}, **CHOICE_SETTINGS}),
    ],
)
def test_true_model_passes_its_checks(column, learner):
    """The fit absorbs some of each discrepancy, so the nominal rates are upper bounds."""
    tables = [
        fit_study(learner, column, index).check_predictions(39) for index in range(STUDY_COUNT)
    ]
    failure_count = sum(bool(table["failed"].any()) for table in tables)
    assert_rate_is_at_most(failure_count, FAMILYWISE_LEVEL, "Studies with a failed check")
    for measure in tables[0]["measure"].unique():
        rows = [table.loc[measure] for table in tables if measure in table.index]
        outside_count = sum(not row["low"] <= row["observed"] <= row["high"] for row in rows)
        assert_rate_is_at_most(outside_count, 0.05, f"Outside the range of {measure}")


@pytest.mark.parametrize(
    ("column", "guesser", "weak_learner", "fitted_learner"),
    [
        (
            "report",
            {"lam": 1e6, "update_noise": 0.3, "report_noise": 0.3},
            {"lam": 12, "report_noise": 0.5},
            {"lam": "free", "report_noise": "free"},
        ),
        (
            "response",
            {"lam": 1e6, "perseveration": 0.4},
            {"lam": 2.5},
            {"lam": "free", **CHOICE_SETTINGS},
        ),
    ],
)
def test_chance_is_distinguished_from_weak_learning(column, guesser, weak_learner, fitted_learner):
    def count_chance_warnings(learner):
        fits = (fit_study(learner, column, index, fitted_learner) for index in range(STUDY_COUNT))
        return sum(fit.chance_warning is not None for fit in fits)

    assert_rate_is_at_most(STUDY_COUNT - count_chance_warnings(guesser), 0.012, "Missed guessers")
    assert_rate_is_at_most(count_chance_warnings(weak_learner), 0.01, "Weak learners at chance")
