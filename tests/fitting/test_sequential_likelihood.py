"""The sequential likelihood against closed forms, and the Kalman filter against it."""

import numpy as np
import pytest
from scipy.special import expit, softmax

import boundedbayes as bb
from boundedbayes.fitting import strata
from boundedbayes.fitting.binary_choice_likelihood import BinaryChoiceLikelihood
from boundedbayes.fitting.kalman_likelihood import KalmanLikelihood
from boundedbayes.fitting.sequential_likelihood import SequentialLikelihood
from support.two_bags import (
    compute_log_likelihood,
    create_likelihood,
    create_scenario,
    extract_choices,
    mark_free,
    round_to_percent,
)

COLORS = ["red", "blue", "green"]
SHARES = np.array([[0.6, 0.2, 0.2], [0.2, 0.6, 0.2], [0.1, 0.3, 0.6]])
BAGS = {
    name: dict(zip(COLORS, row, strict=True))
    for name, row in zip("ABC", SHARES.tolist(), strict=True)
}


class DenseTempering(bb.UpdateRule):
    """The built-in free exponents, written as a whole update."""

    parameters = (
        bb.ParameterSpec("evidence_weight", lower=0),
        bb.ParameterSpec("belief_weight", lower=0),
    )

    def update_beliefs(self, log_belief, log_likelihood, parameters):
        return (
            parameters["belief_weight"][:, None] * log_belief
            + parameters["evidence_weight"][:, None] * log_likelihood
        )


def create_three_bag_scenario(*, size=30, seed=1, task=None, **learner):
    task = {"kind": "bookbag", "bags": BAGS, "blocks": 4, "trials": 8} | (task or {})
    return {"seed": seed, "task": task, "population": [{"size": size, **learner}]}


def get_likelihood_class(scenario, data):
    return type(create_likelihood(scenario, data).strata[0].likelihood)


@pytest.mark.parametrize(
    "rule",
    [{"lam": 1.5}, {"lam": 0.5, "forgetting": 0.2}, {"budget": 0.02}, {"alpha": 0.7, "beta": 0.8}],
)
@pytest.mark.parametrize(
    "response",
    [
        {},
        {"lapse": 0.1, "temperature": 0.6, "perseveration": 0.2},
        {"response": "best", "samples": 3, "lapse": 0.05},
        {"response": "best", "samples": 2.4, "perseveration": 0.1},
        {"response": "best", "samples": {"free": 4.3}},
    ],
)
def test_choice_filter_agrees_on_choices(rule, response, monkeypatch):
    scenario = create_scenario(size=20, **mark_free(**rule), **response)
    choices = extract_choices(bb.run(scenario).trials)
    assert get_likelihood_class(scenario, choices) is BinaryChoiceLikelihood
    specialized = compute_log_likelihood(scenario, choices)
    monkeypatch.setattr(strata, "create_likelihood", SequentialLikelihood)
    np.testing.assert_allclose(specialized, compute_log_likelihood(scenario, choices), rtol=1e-9)


@pytest.mark.parametrize("is_rounded", [False, True])
@pytest.mark.parametrize(
    ("beta", "response"),
    [
        (0.9, {"update_noise": 0.3}),
        (0.9, {"report_noise": 0.3}),
        (0.9, {"update_noise": 0.2, "report_noise": 0.3, "report_gain": 0.7}),
        (1.0, {"update_noise": 0.2, "report_noise": 0.3, "forgetting": 0.1}),
    ],
)
def test_kalman_filter_agrees_on_reports(beta, response, is_rounded):
    built_in = create_scenario(size=20, **mark_free(alpha=0.6, beta=beta), **response)
    rule = DenseTempering(**mark_free(evidence_weight=0.6, belief_weight=beta))
    dense = create_scenario(size=20, rule=rule, **response)
    trials = bb.run(built_in).trials
    reports = round_to_percent(trials) if is_rounded else trials
    assert get_likelihood_class(built_in, reports) is KalmanLikelihood
    assert get_likelihood_class(dense, reports) is SequentialLikelihood
    np.testing.assert_allclose(
        compute_log_likelihood(built_in, reports), compute_log_likelihood(dense, reports), rtol=1e-6
    )


@pytest.mark.parametrize(
    ("beta", "settings"),
    [(0.9, {"update_noise": 0.3, "stop_at": 90}), (1.0, {"forgetting": 0.2, "update_noise": 0.3})],
)
def test_a_whole_update_simulates_as_its_exponents_do(beta, settings):
    rule = DenseTempering(evidence_weight=0.6, belief_weight=beta)
    built_in = bb.run(create_scenario(alpha=0.6, beta=beta, **settings)).trials
    dense = bb.run(create_scenario(rule=rule, **settings)).trials
    assert dense["response"].equals(built_in["response"])
    for column in ("belief", "kl", "confidence", "llr"):
        np.testing.assert_allclose(dense[column], built_in[column], rtol=1e-9, atol=1e-12)


def test_forgetting_moves_a_whole_update_towards_the_prior():
    rule = DenseTempering(evidence_weight=0.6, belief_weight=0.9)
    blocks = [{"prior": {"A": 0.8, "B": 0.2}}]
    trials = bb.run(create_scenario(size=1, blocks=blocks, rule=rule, forgetting=0.2)).trials
    log_odds = prior_log_odds = np.log(4)
    for llr, belief in zip(trials["llr"], trials["belief"], strict=True):
        log_odds = 0.9 * (0.8 * log_odds + 0.2 * prior_log_odds) + 0.6 * llr
        assert belief == pytest.approx(expit(log_odds))


def test_three_bag_likelihood_has_its_closed_form():
    prior = {"A": 0.5, "B": 0.3, "C": 0.2}
    scenario = create_three_bag_scenario(task={"prior": prior}, lam={"free": 1.5}, lapse=0.1)
    result = bb.run(scenario)
    counts = result.stimuli.groupby(["agent", "block"])[COLORS].cumsum().to_numpy()
    beliefs = softmax(np.log(list(prior.values())) + counts @ np.log(SHARES).T / 2.5, axis=1)
    chosen = beliefs[np.arange(len(beliefs)), result.trials["response"].map("ABC".index).to_numpy()]
    expected = np.bincount(result.trials["agent"], np.log(0.9 * chosen + 0.1 / 3))
    np.testing.assert_allclose(compute_log_likelihood(scenario, result), expected, rtol=1e-10)


@pytest.mark.parametrize("lam", [0.3, 1.5, 4])
def test_lam_is_recovered_from_choices_among_three_bags(lam):
    result = bb.run(create_three_bag_scenario(size=300, lam=lam))
    estimate = bb.fit(create_three_bag_scenario(lam="free"), result).estimates.loc["lam"]
    assert abs(estimate["estimate"] - lam) < 4 * estimate["se"] < 0.25 * (1 + lam)


def test_three_bag_fit_detects_over_inference():
    result = bb.run(create_three_bag_scenario(size=200, alpha=1.8))
    assert bb.fit(create_three_bag_scenario(lam="free"), result).no_lam_fits


def test_blocks_of_unequal_length_are_scored_as_simulated():
    scenario = create_three_bag_scenario(lam={"free": 1.0}, stop_at=60)
    result = bb.run(scenario)
    assert result.trials.groupby(["agent", "block"]).size().nunique() > 3
    expected = np.log(result.trials["response_probability"]).groupby(result.trials["agent"]).sum()
    fitted = create_three_bag_scenario(lam={"free": 1.0})
    np.testing.assert_allclose(compute_log_likelihood(fitted, result), expected, rtol=1e-10)


def test_a_custom_task_is_scored_as_simulated():
    biases = np.array([0.2, 0.4, 0.6, 0.8])
    task = bb.CustomTask(
        hypotheses=[str(bias) for bias in biases],
        observations=["heads", "tails"],
        log_likelihood=lambda side: np.log(biases if side == "heads" else 1 - biases),
    )
    scenario = {"task": task, "population": [{"size": 20, "budget": {"free": 0.03}}]}
    trials = (result := bb.run(scenario, seed=1)).trials
    expected = np.log(trials["response_probability"]).groupby(trials["agent"]).sum()
    np.testing.assert_allclose(compute_log_likelihood(scenario, result), expected, rtol=1e-8)


def test_a_budget_that_never_binds_has_the_bayesian_likelihood():
    result = bb.run(create_three_bag_scenario(size=200, alpha=1))
    scenario = create_three_bag_scenario(budget={"free": 50})
    plateau = compute_log_likelihood(scenario, result).sum()
    bayes = bb.compare(scenario, result, models=["bayes"], folds=0).table["log_likelihood"]
    assert plateau == pytest.approx(bayes.item())
