"""The alternative rules match their closed forms, and their parameters are recovered."""

import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import norm

import boundedbayes as bb
from boundedbayes.rules.delta import DeltaRule
from support.two_bags import compute_log_likelihood, create_scenario, extract_choices, mark_free

PRIOR = 0.75
THREE_BAGS = {"A": {"red": 8, "blue": 2}, "B": {"red": 5, "blue": 5}, "C": {"red": 2, "blue": 8}}
RULE_VALUES = {
    "delta": {"learning_rate": 0.25},
    "win_stay_lose_shift": {"lose_shift": 0.6, "win_stay": 0.85},
    "last_observation": {"last_weight": -0.6, "alpha": 0.8},
    "confirmation_bias": {"alpha_confirming": 0.9, "alpha_disconfirming": 0.4},
    "base_rate_neglect": {"beta": 0.7},
    "bayesian_sampler": {"sample_size": 6},
}


def create_rule(kind):
    return {"kind": kind, **mark_free(**RULE_VALUES[kind])}


def create_short_scenario(kind, **learner):
    blocks = [{"prior": {"A": PRIOR, "B": 1 - PRIOR}}]
    return create_scenario(size=30, blocks=blocks, rule=create_rule(kind), **learner)


def compute_expected_reports(kind, llr):
    """The noise-free reports of two bags, from `llr` as (agents, trials)."""
    is_first, total = llr > 0, llr.cumsum(axis=1)
    if kind == "last_observation":
        return expit(logit(PRIOR) + 0.8 * total - 0.6 * llr)
    if kind == "bayesian_sampler":
        return (6 * expit(logit(PRIOR) + total) + 1) / 8
    reports, belief = np.empty_like(llr), np.full(len(llr), PRIOR)
    for index in range(llr.shape[1]):
        if kind == "delta":
            belief = belief + 0.25 * (is_first[:, index] - belief)
        elif kind == "base_rate_neglect":
            belief = expit(0.7 * logit(belief) + llr[:, index])
        elif kind == "win_stay_lose_shift":
            favored = np.where(is_first[:, index], belief, 1 - belief)
            favored = 0.85 * favored + 0.6 * (1 - favored)
            belief = np.where(is_first[:, index], favored, 1 - favored)
        else:
            lead = (logit(belief) * np.sign(llr[:, index]) / 0.4 + 0.5).clip(0, 1)
            belief = expit(logit(belief) + (0.4 + 0.5 * (3 - 2 * lead) * lead**2) * llr[:, index])
        reports[:, index] = belief
    return reports


def reshape_column(trials, name):
    return trials.sort_values(["agent", "trial"])[name].to_numpy().reshape(30, -1)


@pytest.mark.parametrize("kind", RULE_VALUES)
def test_simulated_reports_match_closed_form(kind):
    trials = bb.run(create_short_scenario(kind)).trials
    expected = compute_expected_reports(kind, reshape_column(trials, "llr"))
    np.testing.assert_allclose(reshape_column(trials, "report"), expected, atol=1e-9)


@pytest.mark.parametrize("kind", RULE_VALUES)
def test_report_likelihood_matches_closed_form(kind):
    scenario = create_short_scenario(kind, report_noise=0.4)
    trials = bb.run(scenario).trials
    means = logit(compute_expected_reports(kind, reshape_column(trials, "llr")))
    expected = norm.logpdf(reshape_column(trials, "report_log_odds"), means, 0.4).sum(axis=1)
    np.testing.assert_allclose(compute_log_likelihood(scenario, trials), expected, atol=1e-4)


@pytest.mark.parametrize("kind", RULE_VALUES)
def test_choice_likelihood_matches_closed_form(kind):
    scenario = create_short_scenario(kind)
    trials = bb.run(scenario).trials
    llr, is_first = reshape_column(trials, "llr"), reshape_column(trials, "response") == "A"
    p_first = compute_expected_reports(kind, llr)
    if kind == "win_stay_lose_shift":
        p_stay = np.where(is_first[:, :-1] == (llr[:, 1:] > 0), 0.85, 1 - 0.6)
        p_first[:, 1:] = np.where(is_first[:, :-1], p_stay, 1 - p_stay)
    expected = np.log(np.where(is_first, p_first, 1 - p_first)).sum(axis=1)
    actual = compute_log_likelihood(scenario, extract_choices(trials))
    np.testing.assert_allclose(actual, expected, atol=1e-8)


def test_response_distortion_is_not_carried_forward_under_update_noise():
    """With exact reports, the distortion can be subtracted, leaving a Gaussian random walk."""
    scenario = create_short_scenario("last_observation", update_noise=0.3)
    trials = bb.run(scenario).trials
    llr = reshape_column(trials, "llr")
    beliefs = reshape_column(trials, "report_log_odds") + 0.6 * llr
    np.testing.assert_allclose(expit(beliefs), reshape_column(trials, "belief"), atol=1e-9)
    expected = norm.logpdf(np.diff(beliefs, prepend=logit(PRIOR)), 0.8 * llr, 0.3).sum(axis=1)
    np.testing.assert_allclose(compute_log_likelihood(scenario, trials), expected, atol=1e-3)


def test_sampler_adds_one_pseudo_count_for_each_of_three_hypotheses():
    rule = {"kind": "bayesian_sampler", "sample_size": 5, "prior_count": 0.5}
    task = {"kind": "bookbag", "bags": THREE_BAGS, "trials": 6}
    trials = bb.run({"seed": 1, "task": task, "population": [{"size": 9, "rule": rule}]}).trials
    np.testing.assert_allclose(trials["belief"], trials["bayes_belief"])
    np.testing.assert_allclose(trials["report"], (5 * trials["bayes_belief"] + 0.5) / 6.5)


@pytest.mark.parametrize("kind", RULE_VALUES)
@pytest.mark.parametrize("responses", ["reports", "noisy_beliefs", "choices", "three_bags"])
def test_parameters_are_recovered(kind, responses):
    learner = {
        "reports": mark_free(report_noise=0.4),
        "noisy_beliefs": mark_free(report_noise=0.3, update_noise=0.2),
    }.get(responses, {"lapse": 0, "forgetting": 0})
    scenario = create_scenario(size=60, rule=create_rule(kind), **learner)
    if responses == "three_bags":
        scenario["task"] = {"kind": "bookbag", "bags": THREE_BAGS, "blocks": 6, "trials": 8}
    data = bb.run(scenario)
    if responses == "choices":
        data = extract_choices(data.trials)
    fit = bb.fit(scenario, data)
    assert fit.solution.optimum.has_converged.all()
    for name, expected in RULE_VALUES[kind].items():
        estimate, standard_error = fit.estimates.loc[name, ["estimate", "se"]]
        assert abs(estimate - expected) < 3.5 * standard_error
        assert standard_error < 0.3 * abs(expected)


def test_chained_choices_do_not_depend_on_recorded_columns():
    scenario = create_short_scenario("win_stay_lose_shift")
    expected = bb.run(scenario | {"record": ["response", "entropy"]}).trials["entropy"]
    actual = bb.run(scenario | {"record": ["entropy"]}).trials["entropy"]
    np.testing.assert_array_equal(actual, expected)


def test_user_rule_takes_precedence_over_built_in_kind(request):
    class Delta(bb.UpdateRule):
        parameters = (bb.ParameterSpec("learning_rate", lower=0, upper=5),)

        def compute_exponents(self, parameters):
            return bb.Exponents(alpha=parameters["learning_rate"])

    request.addfinalizer(lambda: setattr(Delta, "kind", "user_delta"))  # the class stays registered
    rules = [Delta(learning_rate=2), {"kind": "delta", "learning_rate": 2}]
    for rule in rules:
        assert (bb.run(create_scenario(size=2, rule=rule)).trials["alpha"] == 2).all()
    built_in = bb.load_scenario(create_scenario(rule=DeltaRule(learning_rate=0.5)))
    assert type(bb.load_scenario(built_in.to_dict()).population[0].rule) is DeltaRule


def test_response_beliefs_with_exponents_are_rejected():
    class DistortedExponents(bb.UpdateRule):
        def compute_exponents(self, parameters):
            return bb.Exponents()

        def compute_response_beliefs(self, log_belief, log_likelihood, parameters):
            return log_belief

    with pytest.raises(bb.InputError, match="must override `update_beliefs`"):
        DistortedExponents()
