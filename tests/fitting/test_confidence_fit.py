"""Choices and confidence ratings, scored jointly."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

import boundedbayes as bb
from boundedbayes.fitting import strata
from boundedbayes.fitting.sequential_likelihood import SequentialLikelihood
from support.recovery import assert_recovered
from support.two_bags import compute_log_likelihood, create_scenario, extract_choices, mark_free

THREE_BAGS = {"A": {"red": 8, "blue": 2}, "B": {"red": 5, "blue": 5}, "C": {"red": 2, "blue": 8}}
RATING = {"confidence_bias": -8, "confidence_noise": 25}


def extract_ratings(trials, point_count=None):
    ratings = trials["confidence"]
    if point_count:
        ratings = 1 + (ratings / 100 * (point_count - 1)).round()
    return extract_choices(trials).assign(confidence=ratings)


@pytest.mark.parametrize("is_compiled", [True, False])
@pytest.mark.parametrize("point_count", [None, 5])
def test_joint_likelihood_matches_the_closed_form(point_count, is_compiled, monkeypatch):
    scenario = create_scenario(size=12, lapse=0.1, **mark_free(lam=0.5, **RATING))
    trials = bb.run(scenario).trials
    table = extract_ratings(trials, point_count)
    table.loc[::7, "confidence"] = np.nan
    chosen = expit(trials["report_log_odds"] * np.where(trials["response"] == "A", 1, -1))
    rating, normal = table["confidence"], stats.norm(100 * chosen - 8, 25)
    if point_count:
        edges = np.array([-np.inf, 12.5, 37.5, 62.5, 87.5, np.inf])
        point = rating.fillna(1).astype(int)
        density = normal.cdf(edges[point]) - normal.cdf(edges[point - 1])
    else:
        ends = [rating == 0, rating == 100]
        density = np.select(ends, [normal.cdf(0), normal.sf(100)], normal.pdf(rating))
    terms = np.log((0.9 * chosen + 0.05) * np.where(rating.isna(), 1, density))
    if not is_compiled:
        monkeypatch.setattr(strata, "create_likelihood", SequentialLikelihood)
    options = {"scale": {"confidence": (1, 5)}} if point_count else {}
    np.testing.assert_allclose(
        compute_log_likelihood(scenario, table, **options),
        terms.groupby(trials["agent"]).sum(),
        rtol=1e-7 if point_count else 1e-3,  # a slider's ends take in half of its resolution
    )


def test_a_choice_and_its_rating_come_from_the_same_samples():
    scenario = create_scenario(size=5, samples=3, response="best", **mark_free(lam=1, **RATING))
    trials = bb.run(scenario).trials
    chosen = expit(trials["report_log_odds"] * np.where(trials["response"] == "A", 1, -1))
    point = extract_ratings(trials, 5)["confidence"].astype(int)
    edges = np.array([-np.inf, 12.5, 37.5, 62.5, 87.5, np.inf])
    probability = 0
    for count in (2, 3):
        normal = stats.norm(100 * count / 3 - 8, 25)
        mass = normal.cdf(edges[point]) - normal.cdf(edges[point - 1])
        probability += stats.binom.pmf(count, 3, chosen) * mass
    np.testing.assert_allclose(
        compute_log_likelihood(scenario, extract_ratings(trials, 5), scale=(1, 5)),
        np.bincount(trials["agent"], np.log(probability)),
    )


@pytest.mark.parametrize("point_count", [None, 4])
def test_parameters_are_recovered_from_two_bags(point_count):
    scenario = create_scenario(**mark_free(lam=1, **RATING))
    table = extract_ratings(bb.run(scenario).trials, point_count)
    fit = bb.fit(scenario, table, scale=(1, point_count) if point_count else None)
    assert_recovered(fit, lam=1, **RATING)
    assert "scored jointly" in str(fit)


@pytest.mark.parametrize("measure", ["entropy", "avg_response_probability"])
def test_parameters_are_recovered_from_three_bags(measure):
    learner = {"confidence": measure, "lapse": 0, "forgetting": 0} | mark_free(lam=1, **RATING)
    scenario = create_scenario(blocks=3, size=40, **learner)
    scenario["task"]["bags"] = THREE_BAGS
    assert_recovered(bb.fit(scenario, bb.run(scenario)), lam=1, **RATING)


def test_a_run_with_reports_is_fitted_by_its_choices_and_unstated_noise_is_estimated():
    result = bb.run(create_scenario(lam=1, **RATING))
    fit = bb.fit(create_scenario(lam="free", confidence_bias="free"), result)
    assert_recovered(fit, lam=1, **RATING)


@pytest.mark.parametrize("is_compiled", [True, False])
def test_choices_after_decisive_evidence_are_scored(is_compiled, monkeypatch):
    table = bb.run(create_scenario(size=1, blocks=1, trials=5)).trials[["agent", "trial"]]
    table = table.assign(llr=[1, -np.inf, 3, np.inf, 1], response=list("ABAAA"))
    if not is_compiled:
        monkeypatch.setattr(strata, "create_likelihood", SequentialLikelihood)
    scenario = create_scenario(blocks=1, lam=1, forgetting=0.5, lapse={"free": 0.2})
    expected = np.log((0.8 * expit(0.5) + 0.1) * 0.9 * 0.1)  # then both bags are ruled out
    assert compute_log_likelihood(scenario, table) == pytest.approx([expected])
