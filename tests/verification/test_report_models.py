"""The coverage of λ's interval where the likelihood of reports is approximate."""

import pytest
from scipy import stats

import boundedbayes as bb
from support.two_bags import mark_free
from support.verification_settings import SEED, SIZE

SIGNIFICANCE_LEVEL = 0.001
THREE_BAGS = {"A": {"red": 8, "blue": 2}, "B": {"red": 5, "blue": 5}, "C": {"red": 2, "blue": 8}}
DESIGNS = {
    "two bags with repeats, outliers and evidence noise": (
        {},
        ["report"],
        mark_free(lam=1, update_noise=0.2, evidence_noise=0.4, perseveration=0.3)
        | {"outlier_rate": 0.05},
    ),
    "three bags with reports of 0": (
        {"bags": THREE_BAGS},
        ["report_A", "report_B", "report_C"],
        mark_free(lam=0.3, report_noise=0.5),
    ),
}


@pytest.mark.parametrize("design", DESIGNS)
def test_interval_of_lam_has_nominal_coverage_on_whole_percentages(design):
    task, columns, learner = DESIGNS[design]
    scenario = {
        "task": {"kind": "bookbag", "blocks": 2, "trials": 6, **task},
        "population": [{"size": 25, **learner}],
    }
    study_count, miss_count = 10 * SIZE, 0
    for index in range(study_count):
        result = bb.run(scenario, seed=SEED * study_count + index)
        table = result.stimuli.join((100 * result.trials[columns]).round())
        low, high = bb.fit(scenario, table, scale=(0, 100, 101)).estimates.loc[
            "lam", ["low", "high"]
        ]
        miss_count += not low <= learner["lam"]["free"] <= high
    print(f"{design}: {miss_count} of {study_count} intervals miss λ")
    assert stats.binomtest(miss_count, study_count, 0.05, "greater").pvalue > SIGNIFICANCE_LEVEL
