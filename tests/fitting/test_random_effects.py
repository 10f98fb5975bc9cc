"""Several random effects, random slopes, their defaults, and each participant's posterior."""

import io
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import logsumexp

import boundedbayes as bb
from boundedbayes.fitting.fit import prepare_dataset
from boundedbayes.fitting.marginal_likelihood import MarginalLikelihood
from boundedbayes.fitting.personal_effects import draw_random_effects
from support.two_bags import (
    compute_log_likelihood,
    create_likelihood,
    create_scenario,
    encode_specified_values,
    extract_choices,
)

FREE_LEVEL = {"value": "free", "spread": "free"}
THREE_EFFECTS = {
    name: {"value": {"free": median}, "spread": {"free": spread}}
    for name, median, spread in [
        ("lam", 1, 0.6),
        ("report_gain", 0.9, 0.3),
        ("report_noise", 0.4, 0.4),
    ]
}


def integrate_three_effects(rows, factor):
    """The log-likelihood of THREE_EFFECTS, with every spread times `factor`, on a dense grid."""
    z = np.linspace(-6, 6, 81)
    lam, gain, noise = (m * np.exp(factor * s * z) for m, s in [(1, 0.6), (0.9, 0.3), (0.4, 0.4)])
    evidence = rows.groupby("block")["llr"].cumsum().to_numpy()
    means = (gain / (1 + lam[:, None]))[..., None] * evidence
    squares = ((rows["report_log_odds"].to_numpy() - means) ** 2).sum(axis=2)[..., None]
    terms = -squares / (2 * noise**2) - len(rows) * np.log(noise * np.sqrt(2 * np.pi))
    weights = stats.norm.logpdf(z) + np.log(z[1] - z[0])
    return logsumexp(terms + weights[:, None, None] + weights[:, None] + weights)


def test_three_effects_match_dense_grid_within_reported_error():
    scenario = create_scenario(size=12, blocks=2, **THREE_EFFECTS)
    trials = bb.run(scenario).trials
    likelihood = MarginalLikelihood(
        *prepare_dataset(bb.load_scenario(scenario), trials, {}), validate_identifiability=False
    )
    coordinates = encode_specified_values(likelihood)
    error = likelihood.estimate_integration_error(coordinates)
    fixed = likelihood.fix_integration_region(coordinates)
    for factor in (1, 1.2):  # the second extrapolates the proposals
        point = [
            transform.encode(likelihood.specified_values[key] * (factor if "spread" in key else 1))
            for key, transform in likelihood.transforms.items()
        ]
        expected = [integrate_three_effects(rows, factor) for _, rows in trials.groupby("agent")]
        errors = fixed.compute_log_likelihood(np.array([[point]]))[:, 0] - expected
        assert error / 3 < np.linalg.norm(errors) < 3 * error < 0.3


def test_five_narrow_effects_match_closed_form():
    """With tiny SDs, `report_gain` is linear in its random effects, so the reports are normal."""
    rng, names = np.random.default_rng(0), list("abcd")
    design = np.column_stack([np.ones(8), rng.normal(size=(8, 4))])
    covariance = 0.002**2 * design @ design.T + 0.0002**2 * np.eye(8)
    reports = rng.multivariate_normal(np.ones(8), covariance, size=5)
    data = pd.DataFrame(np.tile(design[:, 1:], (5, 1)), columns=names).assign(
        participant=np.arange(40) // 8,
        block=np.arange(40) % 8,
        trial=1,
        prior=0.5,
        llr=1.0,
        report=1 / (1 + np.exp(-np.exp(reports.ravel() - 1))),
    )
    curve = {
        "intercept": 0,
        "covariates": dict.fromkeys(names, 0),
        "spreads": dict.fromkeys(names, 0.002),
    }
    scenario = create_scenario(
        blocks=1,
        covariates=dict.fromkeys(names, 0),
        report_gain={"log_linear": curve, "spread": 0.002},
        report_noise=0.0002,
    )
    expected = stats.multivariate_normal(np.ones(8), covariance).logpdf(reports)
    np.testing.assert_allclose(compute_log_likelihood(scenario, data), expected, atol=0.1)


def test_three_effects_are_recovered_and_their_error_is_reported():
    scenario = create_scenario(size=40, trials=4, **THREE_EFFECTS)
    fit = bb.fit(scenario, bb.run(scenario))
    errors = fit.estimates["estimate"] - fit.estimates["key"].map(bb.load_scenario(scenario).free)
    assert fit.solution.optimum.has_converged.all()
    assert (abs(errors) < 3.5 * fit.estimates["se"]).all()
    assert "3 random effects are integrated by quasi-random sampling" in repr(fit)
    assert fit.participants.filter(regex="_(low|high)$").notna().sum().tolist() == [40] * 6
    assert fit.rows["predicted"].notna().all()


def test_random_slopes_are_simulated_without_changing_other_draws():
    curve = {"intercept": 0, "at_age": 8, "covariates": {"load": 0.3}}
    learner = {"size": 4000, "blocks": 1, "trials": 1, "covariates": {"load": {"choice": [1, 3]}}}
    slopes = {"spreads": {"age": 0.1, "load": 0.4}, "spread_origins": {"load": 1}}
    plain, sloped = (
        bb.run(create_scenario(lam={"log_linear": form, "spread": 0.5}, **learner)).agents
        for form in (curve, curve | slopes)
    )
    sd = np.hypot(0.1 * (sloped["age"] - 8), 0.4 * (sloped["load"] - 1))
    assert stats.kstest(np.log(sloped["lam"] / plain["lam"]) / sd, "norm").pvalue > 1e-3


def create_block_scenario(level_count, lam, create_level, noise):
    blocks = [{"name": f"load{i}", "set": {"lam": create_level(i)}} for i in range(1, level_count)]
    return create_scenario(
        size=30, blocks=[{"name": "plain"}, *blocks], lam=lam, report_noise=noise
    )


def simulate_loads(level_count, sd):
    lam = {"value": 1, "spread": 0.5}
    scenario = create_block_scenario(
        level_count, lam, lambda i: lam | {"deviations": {f"load{i}": sd}}, 0.2
    )
    return bb.run(scenario).trials.assign(
        load=lambda trials: 1.0 * (trials["block_type"] != "plain")
    )


def create_covariate_scenario(**keys):
    curve = {"intercept": "free", "covariates": {"load": "free"}, **keys}
    lam = {"log_linear": curve, "spread": "free"}
    return create_scenario(blocks=1, covariates={"load": 0}, lam=lam, report_noise="free")


def test_within_person_covariate_gets_random_slope_at_any_origin():
    trials = simulate_loads(2, 0.8)
    fit, shifted = (
        bb.fit(create_covariate_scenario(), data)
        for data in (trials, trials.assign(load=10 * trials["load"] + 7))
    )
    assert fit.estimates.loc["lam.spreads.load", "estimate"] == pytest.approx(0.8, abs=0.3)
    assert "the fit adds `lam.spreads.load`" in repr(fit)
    assert shifted.log_likelihood == pytest.approx(fit.log_likelihood, abs=1e-3)
    assert shifted.estimates.loc["lam.load", "p"] == pytest.approx(
        fit.estimates.loc["lam.load", "p"], rel=0.01
    )
    assert compute_log_likelihood(fit.scenario, trials).sum() == pytest.approx(
        fit.log_likelihood, abs=1e-3
    )


def test_random_slope_is_added_only_where_it_applies():
    trials, scenario = simulate_loads(2, 0.8), create_covariate_scenario()
    between = trials.assign(load=trials["agent"].astype(int) % 2)
    assert create_likelihood(scenario, between).random_effects == ["lam"]
    assert create_likelihood(
        create_covariate_scenario(spreads={"load": 0}), trials
    ).random_effects == ["lam"]
    pooled = bb.fit(create_covariate_scenario(spreads={"load": "free"}), trials, level="pooled")
    assert pooled.level == "pooled"


@pytest.mark.parametrize(
    ("ages", "expected"), [([4, 12], ["lam"]), ([5, 5.5], ["lam.spreads.age", "lam"])]
)
def test_age_gets_random_slope_if_it_varies_mostly_within_people(ages, expected):
    scenario = bb.load_scenario("longitudinal", overrides={"population.0.age": {"uniform": ages}})
    assert create_likelihood(scenario, bb.run(scenario)).random_effects == expected


@pytest.mark.parametrize("level_count", [2, 3])
@pytest.mark.parametrize("sd", [0, 0.8])
def test_block_types_get_deviations(level_count, sd):
    scenario = create_block_scenario(level_count, FREE_LEVEL, lambda _: "free", "free")
    fit = bb.fit(scenario, simulate_loads(level_count, sd))
    assert fit.solution.optimum.has_converged.all()
    # The division between a spread and a deviation is weakly determined; the effect's SD is not.
    values = fit.estimates["estimate"].fillna(0)
    effect_sd = np.linalg.norm(
        [
            values["load1.lam.spread"] - values["lam.spread"],
            values["load1.lam.deviations.load1"],
            values.get("lam.deviations.baseline", 0),
        ]
    )
    assert effect_sd == pytest.approx(sd, abs=0.35)
    assert len(fit.solution.likelihood.random_effects) == {2: 2, 3: 4}[level_count]


def test_hierarchical_budget_fit_reaches_maximum_of_accurate_likelihood():
    budget = {"value": {"free": 0.05}, "spread": {"free": 1}}
    scenario = create_scenario(size=20, blocks=2, budget=budget, report_noise=0.15)
    trials = bb.run(scenario).trials
    estimates = bb.fit(scenario, trials).estimates
    pooled = create_likelihood(create_scenario(blocks=2, budget="free", report_noise=0.15), trials)
    log_budgets, (transform,) = np.linspace(-10, 4, 3000), pooled.transforms.values()
    terms = pooled.compute_log_likelihood(transform.encode(np.exp(log_budgets))[None, :, None])

    def compute_loss(values):
        return -logsumexp(terms + stats.norm.logpdf(log_budgets, *values), axis=1).sum()

    log_median, spread = optimize.minimize(compute_loss, [-3, 1], method="Nelder-Mead").x
    assert (
        abs(estimates["estimate"] - [np.exp(log_median), spread]) < 0.05 * estimates["se"]
    ).all()


def test_random_effects_are_drawn_from_posterior_or_population():
    scenario = create_scenario(size=10, lam={"value": {"free": 1}, "spread": 0.6}, report_noise=0.8)
    solution, rng = bb.fit(scenario, bb.run(scenario)).solution, np.random.default_rng(0)
    z = np.linspace(-7, 7, 701)
    terms = solution.likelihood.compute_conditional_log_likelihood(
        solution.optimum.coordinates[:, None], [np.broadcast_to(z, (10, 1, 701))]
    )[:, 0] + stats.norm.logpdf(z)
    weights = np.exp(terms - logsumexp(terms, axis=1, keepdims=True))
    mean, sd = weights @ z, np.sqrt(weights @ z**2 - (weights @ z) ** 2)
    (draws,) = draw_random_effects(solution, 4000, rng, conditional=True)
    assert (abs(draws[:, 0].mean(axis=1) - mean) < 4 * sd / 4000**0.5).all()
    np.testing.assert_allclose(draws[:, 0].std(axis=1), sd, rtol=0.06)
    (draws,) = draw_random_effects(solution, 400, rng, conditional=False)
    assert stats.kstest(draws.ravel(), "norm").pvalue > 1e-3


@pytest.mark.parametrize("spread", [0, 0.5])
def test_personal_intervals_match_posterior_on_dense_grid(spread):
    trials = bb.run(
        create_scenario(size=10, blocks=1, lam={"value": 1, "spread": spread}, report_noise=1)
    ).trials
    table = bb.fit(create_scenario(blocks=1, lam=FREE_LEVEL, report_noise=1), trials).participants
    pooled = create_likelihood(create_scenario(blocks=1, lam="free", report_noise=1), trials)
    log_lams, (transform,) = np.linspace(-12, 12, 961), pooled.transforms.values()
    terms = np.exp(pooled.compute_log_likelihood(transform.encode(np.exp(log_lams))[None, :, None]))
    means, sds = (
        grid.reshape(-1, 1)
        for grid in np.meshgrid(np.linspace(-3, 3, 61), np.arange(0.025, 4, 0.05))
    )
    population = stats.norm.pdf(log_lams, means, sds)
    marginals = population @ terms.T
    weights = marginals.prod(axis=1, keepdims=True) * stats.logistic.pdf(means) / (1 + sds**2)
    cdfs = (terms * ((weights / marginals).T @ population)).cumsum(axis=1)
    limits = np.log(table[["lam_low", "lam_high"]].to_numpy())
    levels = np.array(
        [np.interp(row, log_lams, cdf / cdf[-1]) for row, cdf in zip(limits, cdfs, strict=True)]
    )
    np.testing.assert_allclose(levels, np.tile([0.025, 0.975], (10, 1)), atol=0.015)


def test_fit_shows_progress_on_terminal_and_stops_on_interrupt(monkeypatch):
    scenario = create_scenario(size=10, **THREE_EFFECTS)
    trials, terminal = bb.run(scenario).trials, io.StringIO()
    terminal.isatty = lambda: True
    clock = iter(range(10**6))
    compute = MarginalLikelihood.compute_log_likelihood

    def interrupt_after_progress(*arguments, **options):
        if "evaluations" in terminal.getvalue():
            raise KeyboardInterrupt
        return compute(*arguments, **options)

    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr("tqdm.std.time", lambda: next(clock))
    monkeypatch.setattr(MarginalLikelihood, "compute_log_likelihood", interrupt_after_progress)
    with pytest.raises(KeyboardInterrupt):
        bb.fit(scenario, trials)


def test_counts_under_three_effects_match_mixture_on_dense_grid():
    task = {
        "kind": "concept",
        "protocol": "feedback",
        "features": {"color": ["red", "blue"], "size": ["big", "small"]},
    }
    task |= {"concepts": ["(and red big)"], "group_size": 2, "trials": 4}
    learner = {"lam": (1, 0.8), "lapse": (0.2, 0.7), "lapse_yes": (0.4, 0.5)}
    forms = {name: {"value": {"free": m}, "spread": s} for name, (m, s) in learner.items()}
    scenario = {"seed": 1, "task": task, "population": [{"size": 50, **forms}]}
    judgments = bb.run(scenario).judgments().assign(block=1)
    groups = judgments.groupby(["block", "trial", "slot", "color", "size", "label"], observed=True)
    counts = (
        groups["response"].agg(yes="sum").assign(no=lambda rows: 50 - rows["yes"]).reset_index()
    )
    likelihood = create_likelihood(scenario, counts)
    coordinates, (stratum,) = encode_specified_values(likelihood), likelihood.strata
    z, weights = np.polynomial.hermite_e.hermegauss(12)
    grid = np.indices((12, 12, 12)).reshape(3, 1, 1, -1)
    values = likelihood.compute_learner_values(
        stratum, likelihood.decode_points(coordinates[:, None]), 1, list(z[grid])
    )
    p_yes = (
        stratum.likelihood.predict_probabilities(values, {})
        @ (weights / weights.sum())[grid].prod(axis=0).ravel()
    )
    expected = counts["yes"] @ np.log(p_yes) + counts["no"] @ np.log1p(-p_yes)
    error = likelihood.estimate_integration_error(coordinates)
    assert (
        abs(likelihood.compute_log_likelihood(coordinates[:, None]).sum() - expected)
        < 4 * error
        < 0.1
    )


def test_spread_under_identity_link_is_searched_on_scale_of_parameter():
    bias = {"value": {"free": -15}, "spread": {"free": 16}}
    scenario = create_scenario(size=40, trials=4, lam=1, confidence_bias=bias, confidence_noise=5)
    trials = bb.run(scenario).trials
    data = extract_choices(trials).assign(confidence=trials["confidence"])
    estimates = bb.fit(scenario, data, scale={"confidence": 100, "prior": 1}).estimates
    assert (abs(estimates["estimate"] - [-15, 16]) < 3.5 * estimates["se"]).all()
