"""The two-bag likelihood against the simulator, closed forms and numerical integration."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, stats
from scipy.special import expit, logit, logsumexp, rel_entr

import boundedbayes as bb
from boundedbayes._kernels.fitting.kalman_filter import PARAMETER_NAMES, KalmanFilter
from support.two_bags import (
    compute_log_likelihood,
    create_age_curve,
    create_likelihood,
    create_scenario,
    encode_specified_values,
    extract_choices,
    round_to_percent,
)

RULES = [
    {},
    {"lam": 1.5, "forgetting": 0.2},
    {"budget": 0.02},
    {"budget": 0.03, "forgetting": 0.3},
    {"alpha": 1.3, "beta": 0.8, "forgetting": 0.1},
]


def create_block(llr, report, prior=0.5):
    rows = {"participant": 1, "trial": np.arange(1, len(llr) + 1), "llr": llr, "report": report}
    return pd.DataFrame(rows).assign(prior=[prior] + [np.nan] * (len(llr) - 1))


def compute_joint_normal(
    llr, prior, *, alpha, beta, forgetting, update_noise, report_noise, report_gain
):
    """The mean and covariance of a block's reports, written out with no filter."""
    lag = np.subtract.outer(np.arange(len(llr)), np.arange(len(llr)))
    propagation = np.tril((beta * (1 - forgetting)) ** np.maximum(lag, 0))
    mean = beta ** np.arange(1, len(llr) + 1) * logit(prior) + alpha * propagation @ llr
    covariance = (report_gain * update_noise) ** 2 * propagation @ propagation.T
    return report_gain * mean, covariance + report_noise**2 * np.eye(len(llr))


@pytest.mark.parametrize("rule", RULES)
def test_report_density_is_centered_on_simulated_belief(rule):
    scenario = create_scenario(size=5, report_noise=0.4, report_gain=0.7, **rule)
    trials = bb.run(scenario).trials
    density = stats.norm.logpdf(trials["report_log_odds"], 0.7 * logit(trials["belief"]), 0.4)
    expected = pd.Series(density).groupby(trials["agent"]).sum()
    np.testing.assert_allclose(compute_log_likelihood(scenario, trials), expected, rtol=1e-7)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("samples", [None, 1, 4, 7])
def test_choice_probability_matches_simulated_belief(rule, samples):
    response_settings = {"response": "best", "samples": samples} if samples else {}
    scenario = create_scenario(size=5, lapse=0.1, **response_settings, **rule)
    trials = bb.run(scenario).trials
    first_probability = trials["belief"]
    if samples:
        vote_distribution = stats.binom(samples, first_probability)
        first_probability = (
            vote_distribution.sf(samples / 2) + vote_distribution.pmf(samples / 2) / 2
        )
    probability = (
        0.9 * np.where(trials["response"] == "A", first_probability, 1 - first_probability) + 0.05
    )
    expected = pd.Series(np.log(probability)).groupby(trials["agent"]).sum()
    np.testing.assert_allclose(
        compute_log_likelihood(scenario, extract_choices(trials)), expected, rtol=1e-9
    )


def test_best_choices_break_ties_at_random():
    data = (
        create_block([1.0, -1.0, -1.0], np.nan).drop(columns="report").assign(response=list("AAA"))
    )
    actual = compute_log_likelihood(create_scenario(response="best", lapse=0.2), data)
    assert actual == pytest.approx(np.log(0.9 * 0.5 * 0.1))


def test_budget_with_update_noise_starts_from_the_last_report():
    scenario = create_scenario(size=1, budget=0.02, update_noise=0.5)
    trials = bb.run(scenario).trials

    def compute_increment(prior_log_odds, llr):
        def compute_kl_excess(alpha):
            posterior_log_odds = prior_log_odds + alpha * llr
            return (
                rel_entr(
                    expit([posterior_log_odds, -posterior_log_odds]),
                    expit([prior_log_odds, -prior_log_odds]),
                ).sum()
                - 0.02
            )

        return llr * (
            1 if compute_kl_excess(1) < 0 else optimize.brentq(compute_kl_excess, 0, 1, xtol=1e-14)
        )

    mean = [
        x + compute_increment(x, llr)
        for x, llr in zip(trials["prior_log_odds"], trials["llr"], strict=True)
    ]
    expected = stats.norm.logpdf(trials["report_log_odds"], mean, 0.5).sum()
    assert compute_log_likelihood(scenario, trials) == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("seed", range(5))
def test_both_noises_and_missing_reports_give_the_joint_normal(seed):
    rng = np.random.default_rng(seed)
    names = ("alpha", "beta", "forgetting", "update_noise", "report_noise", "report_gain")
    learner = dict(zip(names, rng.uniform(0.2, 0.95, 6).tolist(), strict=True))
    llr, log_odds, is_observed = rng.normal(size=15), rng.normal(size=15), rng.random(15) < 0.7
    mean, covariance = compute_joint_normal(llr, 0.3, **learner)
    expected = stats.multivariate_normal(
        mean[is_observed], covariance[is_observed][:, is_observed]
    ).logpdf(log_odds[is_observed])
    data = create_block(llr, np.where(is_observed, expit(log_odds), np.nan), 0.3)
    assert compute_log_likelihood(create_scenario(**learner), data) == pytest.approx(
        expected, rel=1e-8
    )


@pytest.mark.parametrize("noise", ["update_noise", "report_noise"])
def test_complete_and_incomplete_blocks_with_one_noise_match_joint_normal(noise):
    """Complete blocks are reduced to a regression, and the others are filtered."""
    rng = np.random.default_rng(0)
    learner = {"alpha": 0.6, "report_gain": 0.8, noise: 0.7}
    defaults = {"beta": 1, "forgetting": 0, "update_noise": 0, "report_noise": 0}
    blocks, expected = [], np.zeros(3)
    for block_index in range(36):
        llr, log_odds, is_observed = rng.normal(size=5), rng.normal(size=5), rng.random(5) < 0.85
        prior = rng.choice([0.5, 0.2, 0.9])
        mean, covariance = compute_joint_normal(llr, prior, **defaults | learner)
        distribution = stats.multivariate_normal(
            mean[is_observed], covariance[is_observed][:, is_observed]
        )
        expected[block_index % 3] += distribution.logpdf(log_odds[is_observed])
        block = create_block(llr, np.where(is_observed, expit(log_odds), np.nan), prior)
        blocks.append(block.assign(participant=block_index % 3, block=block_index))
    actual = compute_log_likelihood(create_scenario(**learner), pd.concat(blocks))
    np.testing.assert_allclose(actual, expected, rtol=1e-8)


def test_noise_free_fit_keeps_precision():
    """Without noise, a rounding error in a sum of squares is multiplied by 1e10."""
    trials = bb.run(create_scenario(size=3, trials=200, lam=30)).trials
    expected = 6 * 200 * stats.norm.logpdf(0, scale=np.hypot(1e-5, 1e-6))
    actual = compute_log_likelihood(create_scenario(lam=30, report_noise=1e-6), trials)
    np.testing.assert_allclose(actual, expected, rtol=1e-12)


@pytest.mark.parametrize("llr", [-300, -30, -3, 0, 4, 5.3, 8, 40])
def test_a_report_at_the_end_is_a_tail_probability(llr):
    data = create_block([llr, -llr], [1.0, 0.99])
    expected = stats.norm.logsf(logit(0.995), llr, 1.5) + stats.norm.logpdf(logit(0.99), 0, 1.5)
    assert compute_log_likelihood(create_scenario(report_noise=1.5), data) == pytest.approx(
        expected, rel=1e-9
    )
    mirrored = create_block([-llr, llr], [0.0, 0.01])
    assert compute_log_likelihood(create_scenario(report_noise=1.5), mirrored) == pytest.approx(
        expected, rel=1e-9
    )


def test_a_censored_belief_is_carried_forward_by_its_moments():
    limit, last_report = logit(0.995), logit(0.99)
    exact, _ = integrate.quad(
        lambda x: stats.norm.pdf(x, 5, 0.8) * stats.norm.pdf(last_report, x - 1, 0.8), limit, 20
    )
    actual = compute_log_likelihood(
        create_scenario(update_noise=0.8), create_block([5, -1], [1.0, 0.99])
    )
    mean, variance = stats.truncnorm.stats((limit - 5) / 0.8, np.inf, 5, 0.8)
    matched = stats.norm.sf(limit, 5, 0.8) * stats.norm.pdf(
        last_report, mean - 1, np.sqrt(variance + 0.64)
    )
    assert np.exp(actual) == pytest.approx(matched, rel=1e-8)
    assert matched == pytest.approx(exact, rel=0.03)  # the size of the approximation


def test_ends_option_widens_censored_range():
    actual = compute_log_likelihood(
        create_scenario(report_noise=1.0), create_block([4.0], [0.99]), ends=0.01
    )
    assert actual == pytest.approx(stats.norm.logsf(logit(0.99), 4))


def test_a_gap_resumes_from_the_next_report():
    log_odds = np.array([0.3, 1.0, 1.4, 2.0])
    data = create_block([1.0] * 4, expit(log_odds)).assign(trial=[1, 2, 5, 6]).drop(columns="prior")
    expected = stats.norm.logpdf([0.3, 0.7, 0.6], 0.5, 0.4).sum()
    assert compute_log_likelihood(
        create_scenario(blocks=1, lam=1, update_noise=0.4), data
    ) == pytest.approx(expected)


def test_baseline_report_is_prior_scaled_by_report_gain():
    data = create_block([np.nan, 1.0], expit([0.6, 1.0])).assign(trial=[0, 1]).drop(columns="prior")
    expected = stats.norm.logpdf(1.0, 0.6 + 0.5 * 1.0, np.sqrt(2) * 0.3)
    actual = compute_log_likelihood(create_scenario(report_gain=0.5, report_noise=0.3), data)
    assert actual == pytest.approx(expected)


def test_specified_priors_reset_belief():
    data = create_block([1.0, 1.0, -1.0], [0.6, 0.5, 0.7]).assign(prior=[0.5, 0.2, 0.9])
    mean = logit(data["prior"]) + data["llr"] / 2
    expected = stats.norm.logpdf(logit(data["report"]), mean, 0.3).sum()
    assert compute_log_likelihood(create_scenario(lam=1, report_noise=0.3), data) == pytest.approx(
        expected
    )


def test_rounded_priors_are_treated_as_previous_reports():
    scenario = create_scenario(size=3, lam=3, report_noise=0.3)
    data = round_to_percent(bb.run(scenario).trials)
    first_prior_only = data.assign(prior=data["prior"].where(data["trial"] == 1))
    np.testing.assert_allclose(
        compute_log_likelihood(scenario, data), compute_log_likelihood(scenario, first_prior_only)
    )


@pytest.mark.parametrize(
    ("intercept", "spread", "noise"), [(0.4, 0.5, 0.5), (-3, 1.5, 0.3), (4, 1.5, 0.3), (0, 1, 0.01)]
)
def test_marginal_over_visits_matches_numerical_integral(intercept, spread, noise):
    scenario = create_scenario(
        size=4, trials=4, lam=create_age_curve(intercept, -0.2, spread), report_noise=noise
    )
    scenario["waves"] = {"years": [0, 2]}
    trials = bb.run(scenario).trials
    z, expected = np.linspace(-9, 9, 40_001), []
    for _, rows in trials.groupby("agent"):
        blocks = rows.groupby(["wave", "block"])
        start, total = blocks["prior_log_odds"].transform("first"), blocks["llr"].cumsum()
        lam = np.exp(intercept - 0.2 * (rows["age"].to_numpy() - 8) + spread * z[:, None])
        errors = (rows["report_log_odds"] - start).to_numpy() - total.to_numpy() / (1 + lam)
        log_density = -0.5 * (errors**2).sum(axis=1) / noise**2 + stats.norm.logpdf(z)
        area = integrate.trapezoid(np.exp(log_density - log_density.max()), z)
        expected.append(
            log_density.max() + np.log(area) + len(rows) * stats.norm.logpdf(0, 0, noise)
        )
    np.testing.assert_allclose(compute_log_likelihood(scenario, trials), expected, atol=1e-3)


def test_marginal_over_two_random_effects_matches_numerical_integral():
    learner = {"lam": {"value": 1, "spread": 0.6}, "report_noise": {"value": 0.5, "spread": 0.4}}
    scenario = create_scenario(size=1, blocks=2, **learner)
    trials = bb.run(scenario).trials
    z = np.linspace(-8, 8, 301)
    mean = trials.groupby("block")["llr"].cumsum().to_numpy() / (1 + np.exp(0.6 * z[:, None, None]))
    density = stats.norm.pdf(trials["report_log_odds"], mean, 0.5 * np.exp(0.4 * z[:, None]))
    weights = stats.norm.pdf(z) * (z[1] - z[0])
    expected = np.log(weights @ density.prod(axis=2) @ weights)
    assert compute_log_likelihood(scenario, trials) == pytest.approx(expected, abs=1e-4)


def test_kernel_rejects_mismatched_shapes():
    int8_column, float_column = np.zeros(2, np.int8), np.zeros(2)
    columns = (
        int8_column,
        float_column,
        float_column,
        float_column,
        float_column,
        int8_column,
        float_column,
    )
    with pytest.raises(ValueError, match="do not match"):
        KalmanFilter(np.array([0, 3]), *columns, is_budgeted=False)
    rows = KalmanFilter(np.array([0, 2]), *columns, is_budgeted=False)
    with pytest.raises(ValueError, match="do not match"):
        rows.write_log_likelihood(
            dict.fromkeys(PARAMETER_NAMES, np.ones((1, 2))), np.empty((1, 3)), None
        )


@pytest.mark.parametrize("steps", [6, 10, 100])
def test_a_rounded_report_is_the_probability_of_its_range(steps):
    rng = np.random.default_rng(steps)
    llr, report = rng.normal(0, 3, 60), rng.integers(1, steps, 60) / steps
    data = pd.DataFrame({"participant": np.arange(60), "prior": 0.5, "llr": llr, "report": report})
    low, high = logit(report - 0.5 / steps), logit(report + 0.5 / steps)
    sd = np.hypot(0.7, 0.01 * (high - low))
    midpoint = (low + high) / 2
    expected = stats.norm.logpdf(midpoint, llr, sd) - np.log(high - low)
    expected -= stats.truncnorm.logpdf(midpoint, (low - llr) / sd, (high - llr) / sd, llr, sd)
    np.testing.assert_allclose(
        compute_log_likelihood(create_scenario(report_noise=0.7), data), expected, rtol=1e-7
    )


def test_a_wide_spread_of_budgets_is_integrated_finely():
    noise = {"report_noise": 0.2, "size": 40, "blocks": 3}
    scenario = create_scenario(budget={"value": {"free": 0.03}, "spread": {"free": 3}}, **noise)
    trials = bb.run(scenario).trials
    fit = bb.fit(scenario, trials)
    median, spread = fit.estimates["estimate"]
    likelihood = create_likelihood(create_scenario(budget="free", **noise), trials)
    z, (transform,) = np.linspace(-7, 7, 2001), likelihood.transforms.values()
    budgets = np.minimum(median * np.exp(spread * z), 100)
    points = transform.encode(budgets)[None, :, None]
    log_densities = likelihood.compute_log_likelihood(points) + stats.norm.logpdf(z)
    expected = logsumexp(log_densities, axis=1, b=z[1] - z[0]).sum()
    assert fit.log_likelihood == pytest.approx(expected, abs=0.1)


def test_refining_quadrature_leaves_original_likelihood_unchanged():
    budget = {"value": {"free": 0.03}, "spread": {"free": 3}}
    scenario = create_scenario(budget=budget, report_noise=0.2, size=40, blocks=3)
    likelihood = create_likelihood(scenario, bb.run(scenario).trials)
    coordinates = encode_specified_values(likelihood)
    points = coordinates[:, None]
    expected = likelihood.compute_log_likelihood(points)
    refined = likelihood.refine_quadrature(coordinates, is_smooth=False)
    assert not np.array_equal(refined.compute_log_likelihood(points), expected)
    assert refined.refine_quadrature(coordinates, is_smooth=False) is refined
    likelihood.compute_log_likelihood(points - 0.1)
    np.testing.assert_array_equal(likelihood.compute_log_likelihood(points), expected)
