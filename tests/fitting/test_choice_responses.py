"""Temperature, perseveration and samples: closed forms, the simulator, and recovery."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logit

import boundedbayes as bb
from extensions.power_choice import PowerChoice
from support.recovery import assert_recovered
from support.two_bags import compute_log_likelihood, create_scenario, extract_choices, mark_free

THREE_BAGS = {"A": {"red": 8, "blue": 2}, "B": {"red": 5, "blue": 5}, "C": {"red": 2, "blue": 8}}
ERRORS = {"temperature": 1.7, "perseveration": 0.3, "lapse": 0.1}


def compute_first_probability(trials, temperature, perseveration, lapse):
    """The closed form for two bags, given each row's belief and the previous response."""
    intended = expit(logit(trials["belief"]) / temperature)
    previous = (trials["response"] == "A").astype(float).shift().where(trials["trial"] > 1)
    repeated = ((1 - perseveration) * intended + perseveration * previous).fillna(intended)
    return (1 - lapse) * repeated + lapse / 2


def run_sorted(scenario):
    return bb.run(scenario).trials.sort_values(["agent", "block", "trial"], ignore_index=True)


@pytest.mark.parametrize("response", ["sample", PowerChoice(**{PowerChoice.parameters[0].name: 1})])
def test_simulated_choices_follow_the_closed_form(response):
    trials = run_sorted(create_scenario(size=3000, lam=0.5, response=response, **ERRORS))
    probability = compute_first_probability(trials, **ERRORS)
    residuals = (trials["response"] == "A") - probability
    bins = (probability * 10).astype(int)
    variances = (probability * (1 - probability)).groupby(bins).sum()
    statistic = (residuals.groupby(bins).sum() ** 2 / variances).sum()
    assert stats.chi2.sf(statistic, len(variances)) > 1e-4


def test_likelihood_matches_the_closed_form():
    scenario = create_scenario(size=10, forgetting=0.1, **mark_free(lam=0.5), **ERRORS)
    trials = run_sorted(scenario)
    probability = compute_first_probability(trials, **ERRORS)
    terms = np.log(probability.where(trials["response"] == "A", 1 - probability))
    np.testing.assert_allclose(
        compute_log_likelihood(scenario, extract_choices(trials)),
        terms.groupby(trials["agent"]).sum(),
    )


def test_an_unrecorded_previous_response_is_summed_over():
    scenario = create_scenario(
        size=3, blocks=1, trials=3, forgetting=0, **mark_free(lam=1), **ERRORS
    )
    choices = extract_choices(run_sorted(scenario))

    def compute_with_second_response(response):
        responses = choices["response"].where(choices["trial"] != 2, response)
        return compute_log_likelihood(scenario, choices.assign(response=responses))

    expected = np.logaddexp(*map(compute_with_second_response, "AB"))
    np.testing.assert_allclose(compute_with_second_response(np.nan), expected)


def test_perseveration_that_an_event_starts_repeats_the_trial_before():
    scenario = create_scenario(size=50, blocks=1, trials=6)
    scenario["events"] = [{"trial": 4, "set": {"perseveration": 1}}]
    responses = run_sorted(scenario).pivot(index="agent", columns="trial", values="response")
    assert (responses[6] == responses[3]).all()
    assert (responses[3] != responses[2]).any()


def test_temperature_and_perseveration_are_recovered_from_three_bags():
    true_values = {"lam": 0.5, "temperature": 0.6, "perseveration": 0.25}
    blocks = [{"prior": dict(zip("ABC", p, strict=True))} for p in ([6, 3, 1], [1, 2, 7])]
    scenario = create_scenario(size=300, lapse=0, forgetting=0, **mark_free(**true_values))
    scenario["task"] |= {"bags": THREE_BAGS, "blocks": blocks}
    assert_recovered(bb.fit(scenario, bb.run(scenario)), **true_values)


def test_samples_are_recovered_from_best_responses():
    scenario = create_scenario(
        size=200, response="best", lapse=0, forgetting=0, **mark_free(lam=1, samples=5)
    )
    assert_recovered(bb.fit(scenario, extract_choices(bb.run(scenario).trials)), lam=1, samples=5)
