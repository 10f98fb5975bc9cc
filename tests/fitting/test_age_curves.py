"""Curves over age: invariance to the covariates' origins and units, plateaus, and splines."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from scipy.special import expit

import boundedbayes as bb
from boundedbayes.fitting.age_covariates import fit_age_function
from support.two_bags import create_scenario, extract_choices

STEEP_CHOICES = Path(__file__).with_name("choices-age-origin.csv")
STATED_NUISANCES = {"lapse": 0, "forgetting": 0, "temperature": 1}


def create_free_curve(at_age=8, **keys):
    return {"log_linear": {"intercept": "free", "slope": "free", "at_age": at_age, **keys}}


@pytest.mark.parametrize("nuisances", [STATED_NUISANCES, {}])
def test_maximum_does_not_depend_on_reference_age(nuisances):
    fits = [
        bb.fit(
            create_scenario(blocks=1, lam=create_free_curve(age), **nuisances),
            STEEP_CHOICES,
            first="left",
        )
        for age in (0, 5, 13, 22)
    ]
    slopes = pd.DataFrame([fit.estimates.loc["lam.slope"] for fit in fits])
    assert np.ptp([fit.log_likelihood for fit in fits]) < 1e-3
    assert np.ptp(slopes["estimate"]) < 1e-3
    assert (slopes["estimate"] < 0).all()


def test_interval_of_slope_at_bound_matches_profile_likelihood():
    scenario = create_scenario(blocks=1, lam=create_free_curve(), **STATED_NUISANCES)
    fit, data = bb.fit(scenario, STEEP_CHOICES, first="left"), pd.read_csv(STEEP_CHOICES)
    evidence = data.groupby(["participant", "block"])["llr"].cumsum()
    evidence *= np.where(data["response"] == "left", 1, -1)

    def compute_profile(slope):
        intercepts = -slope * np.linspace(5, 22, 500)[:, None]
        alpha = expit(-intercepts - slope * data["age"].to_numpy())
        return np.log(expit(alpha * evidence.to_numpy())).sum(axis=1).max()

    slope = fit.estimates.loc["lam.slope"]
    assert slope["at_bound"]
    assert slope["p"] < 0.001
    assert fit.log_likelihood == pytest.approx(compute_profile(slope["estimate"]), abs=0.01)
    # The interval is at least as wide as the likelihood's own, and wider by the design effect.
    limit = optimize.brentq(
        lambda b: compute_profile(b) - fit.log_likelihood + 1.92, slope["low"], -0.1
    )
    assert limit <= slope["high"] < 0.6 * limit


@pytest.mark.parametrize(("origin", "unit"), [(2000, 1), (-3, 1e-4), (1e5, 50)])
def test_fit_does_not_depend_on_origin_or_unit_of_covariate(origin, unit):
    curve = {
        "log_linear": {"intercept": 0, "slope": -0.1, "at_age": 8, "covariates": {"span": 0.4}}
    }
    learner = {"covariates": {"span": {"normal": [0, 1]}}, "report_noise": 0.4}
    result = bb.run(create_scenario(size=30, lam=curve | {"spread": 0.4}, **learner))
    spans = result.trials["agent"].map(result.agents.set_index("agent")["span"])
    lam = create_free_curve(covariates={"span": "free"}) | {"spread": "free"}
    expected, actual = (
        bb.fit(create_scenario(lam=lam, **learner), result.trials.assign(span=values))
        for values in (spans, origin + unit * spans)
    )
    assert actual.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-6)
    columns = ["estimate", "low", "high"]
    np.testing.assert_allclose(
        actual.estimates.loc["lam.span", columns].to_numpy(float) * unit,
        expected.estimates.loc["lam.span", columns].to_numpy(float),
        rtol=1e-4,
    )
    np.testing.assert_allclose(actual.curves[columns], expected.curves[columns], rtol=2e-3)


@pytest.mark.parametrize("spread", [{}, {"spread": "free"}])
def test_curve_at_zero_leaves_other_estimates_as_if_it_were_fixed(spread):
    # At a temperature below 1, choices are less random than a model with no lapses predicts.
    scenario = create_scenario(lam={"value": 1, "spread": 0.8}, temperature=0.8)
    choices = extract_choices(bb.run(scenario).trials)
    curve = create_free_curve()
    learner = STATED_NUISANCES | {"lam": curve | spread}
    expected = bb.fit(create_scenario(**learner), choices)
    fit = bb.fit(create_scenario(**learner | {"lapse": curve}), choices)
    assert fit.solution.optimum.has_converged.all()
    assert fit.estimates.loc["lapse.intercept", "at_bound"]
    assert fit.estimates.loc["lapse.slope", ["estimate", "se", "p"]].isna().all()
    assert fit.curves["parameter"].unique().tolist() == ["lam"]
    pd.testing.assert_frame_equal(
        fit.estimates.loc[expected.estimates.index], expected.estimates, rtol=0.03, atol=0.002
    )


def test_simulated_spline_is_natural_cubic_on_link_scale():
    scenario = create_scenario(
        size=200, blocks=1, trials=1, lapse={"spline": {5: 0.4, 7: 0.1, 11: 0.2}}
    )
    agents = bb.run(scenario).agents
    ages, knots = agents["age"].to_numpy(), np.array([5.0, 7, 11])

    def compute_basis(x):  # the truncated power basis of a natural spline
        cubes = np.maximum(x[:, None] - knots, 0) ** 3
        differences = (cubes[:, :2] - cubes[:, 2:]) / (knots[2] - knots[:2])
        return np.column_stack([np.ones(len(x)), x, differences[:, 0] - differences[:, 1]])

    coefficients = np.linalg.solve(compute_basis(knots), np.log([4 / 6, 1 / 9, 2 / 8]))
    np.testing.assert_allclose(agents["lapse"], expit(compute_basis(ages) @ coefficients))


def test_spline_recovers_nonmonotonic_curve(tmp_path):
    def compute_lam(age):
        return 0.5 * np.exp(0.1 * (age - 8) ** 2)

    trials = bb.run(
        create_scenario(lam={"function": compute_lam, "spread": 0.2}, report_noise=0.4)
    ).trials
    scenario = create_scenario(lam={"spline": "free", "spread": "free"}, report_noise="free")
    fit = bb.fit(scenario, trials, out=tmp_path / "fit")
    curves = fit.curves
    half_widths = np.log(curves["high"] / curves["estimate"])
    assert (abs(np.log(compute_lam(curves["age"]) / curves["estimate"])) < 2 * half_widths).all()
    assert half_widths.max() < 0.4
    assert fit.age_tests.loc["lam", "df"] == 3
    assert fit.age_tests.loc["lam", "p"] < 1e-6
    assert "Any change in lam with age" in repr(fit)
    loaded = bb.load(tmp_path / "fit")
    pd.testing.assert_frame_equal(loaded.age_tests, fit.age_tests)
    assert len(loaded.scenario.population[0].lam.spline) == 4


def test_two_knots_give_the_test_of_a_slope():
    trials = bb.run(create_scenario(lam={"value": 1, "spread": 0.4}, report_noise=0.4)).trials
    line, spline = (
        bb.fit(create_scenario(lam=form | {"spread": "free"}, report_noise="free"), trials)
        for form in (create_free_curve(), {"spline": {6: "free", 10: "free"}})
    )
    assert spline.log_likelihood == pytest.approx(line.log_likelihood, abs=1e-3)
    assert line.age_tests.loc["lam", "p"] == pytest.approx(line.estimates.loc["lam.slope", "p"])
    assert spline.age_tests.loc["lam", "f"] == pytest.approx(
        line.age_tests.loc["lam", "f"], rel=0.15
    )


def test_curve_follows_covariate_that_is_function_of_age():
    trials = bb.run(
        create_scenario(lam=lambda age: np.exp(0.1 * (age - 8) ** 2), report_noise=0.3)
    ).trials
    lam = create_free_curve(0, covariates={"square": "free"})
    scenario = create_scenario(covariates={"square": 0}, lam=lam, report_noise="free")
    fit = bb.fit(scenario, trials.assign(square=trials["age"] ** 2))
    intercept, slope, square = fit.estimates.loc[
        ["lam.intercept", "lam.slope", "lam.square"], "estimate"
    ]
    ages = fit.curves["age"]
    np.testing.assert_allclose(
        np.log(fit.curves["estimate"]), intercept + slope * ages + square * ages**2, atol=1e-8
    )
    assert square == pytest.approx(0.1, abs=0.02)
    assert fit.age_tests.loc["lam", "df"] == 2


@pytest.mark.parametrize(
    "function", [np.log, np.square, lambda ages: 1.0 * (ages > 7), lambda ages: np.maximum(ages, 8)]
)
@pytest.mark.parametrize("decimals", [0, 6])
def test_function_of_age_is_detected(function, decimals):
    ages = np.random.default_rng(0).uniform(4, 12, 60).round(decimals)
    values = function(ages)
    np.testing.assert_allclose(
        fit_age_function(ages, values)(ages), values, atol=0.02 * values.std()
    )


def test_covariate_that_only_correlates_with_age_is_no_function_of_it():
    rng = np.random.default_rng(0)
    ages = rng.uniform(4, 12, 60)
    for values in (ages + rng.normal(0, 0.5, 60), 1.0 * (rng.random(60) < 0.1), np.ones(60)):
        assert fit_age_function(ages, values) is None


@pytest.mark.parametrize(
    ("lam", "message"),
    [
        ({"spline": {4: 0, 8: 1}}, "cannot pass through 0"),
        ({"spline": {4: 1}}, "at least 2"),
        ({"spline": "free"}, "free"),
        ({"log_linear": {"intercept": 0, "spreads": {"load": 1}}}, "Unknown covariate 'load'"),
        ({"log_linear": {"intercept": 0, "spreads": {"age": -1}}}, "is an SD"),
        ({"value": 1, "deviations": {"load": -1}}, "is an SD"),
    ],
)
def test_invalid_forms_are_rejected(lam, message):
    with pytest.raises(bb.InputError, match=message):
        bb.run(create_scenario(lam=lam))
