"""The sampler against posteriors that are integrated on a grid, from a separate likelihood."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import special, stats

import boundedbayes as bb
from boundedbayes.fitting.posterior import chains
from boundedbayes.fitting.posterior.importance import EffectProposal, draw_variates
from support import two_bags

BLOCK_COUNT, TRIAL_COUNT = 6, 5
MAX_STANDARD_ERRORS = 4.5  # a correct sampler fails one of about 100 comparisons once in 1,000


def simulate_choices(size, **learner):
    learner = {"lapse": 0, "forgetting": 0, "temperature": 1} | learner
    scenario = two_bags.create_scenario(size=size, trials=TRIAL_COUNT, **learner)
    trials = bb.run(scenario).trials.sort_values(["agent", "block", "trial"])
    return scenario, two_bags.extract_choices(trials)


def compute_log_likelihood(choices, lam, lapse=0.0):
    """As (participants, *the broadcast shape of `lam` and `lapse`)."""
    shape = (-1, BLOCK_COUNT, TRIAL_COUNT)
    evidence = choices["llr"].to_numpy().reshape(shape).cumsum(axis=2)
    prior = special.logit(choices["prior"].to_numpy().reshape(shape)[..., :1])
    signs = np.where(choices["response"] == "A", 1, -1).reshape(shape)
    lam, lapse = (array[..., None, None, None] for array in np.broadcast_arrays(lam, lapse))
    probabilities = special.expit(signs * (prior + evidence / (1 + lam)))
    return np.moveaxis(np.log(lapse / 2 + (1 - lapse) * probabilities).sum(axis=(-2, -1)), -1, 0)


def assert_draws_match_grid(draws, grid, masses):
    """`masses` are proportional to the probability of the cell around each point of `grid`."""
    cdf = (masses.cumsum() - masses / 2) / masses.sum()
    for probability in (0.025, 0.25, 0.5, 0.75, 0.975):
        is_below = (np.asarray(draws) < np.interp(probability, cdf, grid)).astype(float)
        ess = array_stats.ess(is_below, method="mean")
        assert ess > 400
        standard_error = np.sqrt(probability * (1 - probability) / ess)
        assert abs(is_below.mean() - probability) < MAX_STANDARD_ERRORS * standard_error


def test_pooled_posterior_matches_grid_under_default_and_user_priors():
    scenario, choices = simulate_choices(6, **two_bags.mark_free(lam=1, lapse=0.1))
    priors = {"lapse": {"beta": [2, 10]}}
    fit = bb.fit(scenario, choices, method="posterior", priors=priors, first="A")
    log_lam, lapse = np.linspace(-9, 9, 240), (np.arange(200) + 0.5) / 200
    log_likelihood = compute_log_likelihood(choices, np.exp(log_lam)[:, None], lapse).sum(axis=0)
    masses = np.exp(log_likelihood - log_likelihood.max())
    masses *= stats.norm.pdf(log_lam, 0, 1.8)[:, None] * stats.beta.pdf(lapse, 2, 10)
    draws = fit.draws["posterior"]
    assert_draws_match_grid(np.log(draws["lam"]), log_lam, masses.sum(axis=1))
    assert_draws_match_grid(draws["lapse"], lapse, masses.sum(axis=0))


def test_per_participant_posteriors_match_grid():
    scenario, choices = simulate_choices(4, lam={"value": {"free": 1}, "spread": 1.5})
    fit = bb.fit(scenario, choices, method="posterior", level="participant", first="A")
    log_lam = np.linspace(-10, 10, 800)
    masses = np.exp(compute_log_likelihood(choices, np.exp(log_lam)))
    draws = fit.draws["posterior"]["participants.lam"].to_numpy()
    for index, row in enumerate(masses * stats.norm.pdf(log_lam, 0, 1.8)):
        assert_draws_match_grid(np.log(draws[..., index]), log_lam, row)
    expected = np.quantile(draws, [0.5, 0.025, 0.975], axis=(0, 1)).T
    np.testing.assert_allclose(fit.participants[["lam", "lam_low", "lam_high"]], expected, 1e-3)


def test_hierarchical_posterior_matches_grid_even_with_one_node(monkeypatch):
    # With the default nodes, the integrals are too accurate to expose an inexact sampler.
    monkeypatch.setattr(chains, "draw_variates", lambda rng, shape, _: draw_variates(rng, shape, 1))
    scenario, choices = simulate_choices(15, lam=two_bags.mark_free(value=1, spread=1.2))
    fit = bb.fit(scenario, choices, method="posterior", first="A")
    locations, spreads = np.linspace(-5, 5, 140), (np.arange(100) + 0.5) / 20
    log_lam = np.linspace(-25, 25, 1500)
    likelihoods = np.exp(compute_log_likelihood(choices, np.exp(log_lam)))
    kernel = np.exp(-0.5 * ((log_lam - locations[:, None, None]) / spreads[:, None]) ** 2)
    kernel /= kernel.sum(axis=-1, keepdims=True)
    marginals = kernel @ likelihoods.T
    masses = marginals.prod(axis=-1)
    masses *= stats.norm.pdf(locations, 0, 1.8)[:, None] * stats.halfnorm.pdf(spreads)
    draws = fit.draws["posterior"]
    assert_draws_match_grid(np.log(draws["lam"]), locations, masses.sum(axis=1))
    assert_draws_match_grid(draws["lam.spread"], spreads, masses.sum(axis=0))
    for index in range(5):
        personal_masses = np.tensordot(masses / marginals[..., index], kernel) * likelihoods[index]
        personal_draws = np.log(draws["participants.lam"][..., index])
        assert_draws_match_grid(personal_draws, log_lam, personal_masses)


@pytest.mark.parametrize("is_adapted", [False, True])
def test_importance_sampling_is_unbiased_with_two_effects(is_adapted):
    learner = {"lam": {"value": {"free": 1}, "spread": 1}, "lapse": {"value": 0.1, "spread": 1}}
    scenario, choices = simulate_choices(5, **learner)
    likelihood = two_bags.create_likelihood(scenario, choices, first="A")
    point, rng = two_bags.encode_specified_values(likelihood)[:, None], np.random.default_rng(0)
    proposal = EffectProposal.create_flat(2, 5)
    if is_adapted:  # away from `point`, so that the proposal must extrapolate
        proposal = proposal.adapt_nodes(likelihood, point + 1, rng)
    variates = draw_variates(rng, (2, 5, 4000), node_count=3)
    effects = proposal.weigh_effects(likelihood, point.repeat(4000, axis=1), variates)
    estimates = np.exp(effects.compute_log_likelihood())

    z = np.linspace(-6, 6, 61)
    weights = stats.norm.pdf(z) * (z[1] - z[0])
    lam, lapse = np.exp(z)[:, None], special.expit(special.logit(0.1) + z)
    expected = np.exp(compute_log_likelihood(choices, lam, lapse)) @ weights @ weights
    standard_errors = stats.sem(estimates, axis=1)
    assert (standard_errors < 0.01 * expected).all()
    assert (abs(estimates.mean(axis=1) - expected) < MAX_STANDARD_ERRORS * standard_errors).all()
