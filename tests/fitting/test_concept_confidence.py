"""Confidence ratings in the concept task, fitted jointly with the responses."""

import numpy as np
import pytest

import boundedbayes as bb
from support.concept_studies import (
    assert_parameters_recovered,
    create_concept_scenario,
    create_particle_settings,
)

PROTOCOLS = ["predict", "feedback"]
RATING = {"confidence_bias": {"free": -10}, "confidence_noise": {"free": 8}}


def compute_largest_probability(predictive, response):
    return predictive.max(axis=1)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(
    "learner",
    [
        {"lam": {"free": 1}},
        {"lam": 1, "samples": {"free": 3}},
        {"lam": 1, "inference": create_particle_settings({"free": 3})},
    ],
    ids=["enumerate", "samples", "particles"],
)
def test_learner_is_recovered_with_its_ratings(protocol, learner):
    scenario = create_concept_scenario(protocol, size=25, lapse=0.15, **RATING, **learner)
    assert_parameters_recovered(scenario, max_relative_error=0.25)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(
    "measure",
    [
        "max_probability",
        "difference",
        "ratio",
        "entropy",
        "avg_response_probability",
        compute_largest_probability,
    ],
)
def test_rating_parameters_are_recovered_under_each_measure(protocol, measure):
    learner = {"lam": 1, "lapse": 0.1, "inference": create_particle_settings(6)}
    scenario = create_concept_scenario(protocol, size=25, confidence=measure, **RATING, **learner)
    assert_parameters_recovered(scenario, max_relative_error=0.25)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_rater_is_recovered(protocol):
    rater = {"noise": {"free": 0.15}, "trust": {"free": 0.75}}
    scenario = create_concept_scenario(protocol, size=30, lam=2, rater=rater, confidence_noise=8)
    assert list(assert_parameters_recovered(scenario).estimates.index) == [
        "rater.noise",
        "rater.trust",
    ]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_ratings_on_a_seven_point_scale_are_intervals(protocol):
    learner = {"lam": {"free": 1}, "lapse": 0.1, "inference": create_particle_settings(4)}
    scenario = create_concept_scenario(protocol, size=25, **RATING, **learner)
    result = bb.run(scenario)
    table = result.judgments() if protocol == "feedback" else bb.participant_table(result)
    table["confidence"] = 1 + np.rint(table["confidence"] * 6 / 100)
    estimates = bb.fit(scenario, table, scale=(1, 7)).estimates
    errors = abs(estimates["estimate"] - [*map(float, bb.load_scenario(scenario).free.values())])
    assert (errors < 3.3 * estimates["se"]).all()
    assert estimates.loc["confidence_noise", "se"] < 1.5


def test_feedback_trial_has_one_rating_on_any_of_its_rows():
    scenario = create_concept_scenario("feedback", size=5, lam=1, **RATING)
    table = bb.run(scenario).judgments()
    last_row_only = table.assign(confidence=table["confidence"].where(table["slot"] == 2))
    assert bb.fit(scenario, last_row_only).values == bb.fit(scenario, table).values
    table.loc[0, "confidence"] = 100 - table.loc[1, "confidence"] / 2
    with pytest.raises(bb.InputError, match="one rating per trial"):
        bb.fit(scenario, table)


def test_rater_parameter_of_a_run_without_ratings_is_refused():
    scenario = create_concept_scenario(size=5, rater={"trust": {"free": 0.7}})
    result = bb.run(scenario | {"record": ["response"]})
    with pytest.raises(bb.InputError, match="confidence"):
        bb.fit(scenario, result)
