import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp

from boundedbayes._kernels.common.tempering import compute_tempered_update
from support import twin


@pytest.mark.parametrize("evidence_scale", [0.01, 1, 30, 1000])
@pytest.mark.parametrize("hypothesis_count", [2, 7])
def test_the_budget_solver_agrees_with_bracketing(hypothesis_count, evidence_scale):
    rng = np.random.default_rng([hypothesis_count, int(100 * evidence_scale)])
    log_prior = rng.normal(size=(100, hypothesis_count)) * rng.choice([0.1, 3, 40], (100, 1))
    log_likelihood = rng.normal(size=(100, hypothesis_count)) * evidence_scale
    log_likelihood[:20, 0] = -np.inf
    budget = 10 ** rng.uniform(-5, 1, 100)
    alpha, kl, _ = compute_tempered_update(log_prior, log_likelihood, budget, True)
    for row, normalized_prior in enumerate(log_softmax(log_prior, axis=1)):
        expected = twin.solve_alpha(normalized_prior, log_likelihood[row], budget[row])
        assert alpha[row] == pytest.approx(expected, rel=1e-7, abs=1e-12)
        log_posterior = log_softmax(
            normalized_prior + twin.scale_log_values(log_likelihood[row], expected)
        )
        assert kl[row] == pytest.approx(
            twin.compute_kl(log_posterior, normalized_prior), rel=1e-7, abs=1e-11
        )


@pytest.mark.parametrize("hypothesis_count", [2, 7])
def test_the_budget_is_met_exactly_where_kl_saturates(hypothesis_count):
    # Strong evidence makes KL nearly constant in α, so a small error in KL is a large one in α.
    rng = np.random.default_rng(hypothesis_count)
    log_prior, log_likelihood = (
        rng.normal(size=(300, hypothesis_count)),
        rng.normal(size=(300, hypothesis_count)) * 30,
    )
    alpha = rng.uniform(0.02, 0.3, 300)
    log_posterior = log_softmax(log_prior + alpha[:, None] * log_likelihood, axis=1)
    budget = (np.exp(log_posterior) * (log_posterior - log_softmax(log_prior, axis=1))).sum(axis=1)
    is_well_conditioned = np.exp(log_posterior).max(axis=1) < 1 - 1e-5
    solved_alpha = compute_tempered_update(log_prior, log_likelihood, budget, True)[0]
    np.testing.assert_allclose(
        solved_alpha[is_well_conditioned], alpha[is_well_conditioned], rtol=1e-9
    )


@pytest.mark.parametrize("hypothesis_count", [2, 3, 4, 10])
def test_a_budget_equal_to_the_prior_entropy_gives_alpha_one(hypothesis_count):
    log_likelihood = np.outer(np.arange(1, 400), -np.linspace(0, 1, hypothesis_count))
    budget = np.full(len(log_likelihood), np.log(hypothesis_count))
    assert (
        compute_tempered_update(np.zeros_like(log_likelihood), log_likelihood, budget, True)[0] == 1
    ).all()


@pytest.mark.parametrize("is_budgeted", [False, True])
@pytest.mark.parametrize("hypothesis_count", [1, 2, 3])
def test_padding_with_eliminated_hypotheses_gives_identical_results(hypothesis_count, is_budgeted):
    rng = np.random.default_rng(hypothesis_count)
    log_prior, log_likelihood, alpha_or_budget = (
        *rng.normal(size=(2, 300, hypothesis_count)),
        rng.uniform(0.01, 1, 300),
    )
    padding = [(0, 0), (0, 3)]
    padded = np.pad(log_prior, padding, constant_values=-np.inf), np.pad(log_likelihood, padding)
    assert np.array_equal(
        compute_tempered_update(log_prior, log_likelihood, alpha_or_budget, is_budgeted),
        compute_tempered_update(*padded, alpha_or_budget, is_budgeted),
    )


def test_exp_and_log_are_accurate_over_their_range():
    log_ratios = np.linspace(-700, 700, 20_001)
    log_likelihood = np.column_stack([log_ratios, np.zeros_like(log_ratios)])
    *_, log_normalizer = compute_tempered_update(
        np.zeros_like(log_likelihood), log_likelihood, np.ones_like(log_ratios), False
    )
    np.testing.assert_allclose(
        log_normalizer, logsumexp(log_likelihood, axis=1) - np.log(2), 1e-15, 1e-15
    )


def test_a_zero_budget_gives_alpha_one_only_for_constant_likelihoods():
    log_prior = np.log([[0.2, 0.8]] * 2)
    alpha, kl, _ = compute_tempered_update(
        log_prior, np.array([[-3.0, -3.0], [-3.0, -2.0]]), np.zeros(2), True
    )
    assert alpha.tolist() == [1, 0]
    np.testing.assert_allclose(kl, 0, atol=1e-15)


def test_eliminating_every_hypothesis_gives_an_infinite_log_normalizer():
    log_prior, log_likelihood = np.array([[0, -np.inf]]), np.array([[-np.inf, 0]])
    for is_budgeted in (False, True):
        assert (
            compute_tempered_update(log_prior, log_likelihood, np.ones(1), is_budgeted)[2, 0]
            == -np.inf
        )


def test_shape_error_names_the_argument_and_both_shapes():
    with pytest.raises(ValueError, match=r"log_likelihood has shape \(4, 2\); expected \(4, 3\)"):
        compute_tempered_update(np.zeros((4, 3)), np.zeros((4, 2)), np.ones(4), False)
