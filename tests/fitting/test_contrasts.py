from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import boundedbayes as bb

TASK = {"kind": "bookbag", "blocks": 2, "trials": 6}
CURVE = {"intercept": {"free": 0.5}, "slope": {"free": -0.1}, "at_age": 8}


def build_groups(lam_by_cohort, size=12, **settings):
    cohorts = [
        {"cohort": name, "size": size, "lam": lam, "report_noise": 0.3} | settings
        for name, lam in lam_by_cohort.items()
    ]
    return {"seed": 1, "task": TASK, "population": cohorts}


def fit_simulation(scenario, **options):
    return bb.fit(scenario, bb.run(scenario), **options)


@cache
def fit_groups(level=None):
    lams = {"5-year-olds": {"free": 3}, "young adults": {"free": 1}, "v1.2": {"free": 1}}
    return fit_simulation(build_groups(lams), level=level)


@cache
def fit_curve():
    lam = {"log_linear": CURVE, "spread": {"free": 0.3}}
    return fit_simulation(build_groups({"a": lam}, size=30, age={"uniform": [4, 12]}))


def test_group_difference_is_the_t_test_of_precisely_measured_participants():
    lams = {
        name: {"value": {"free": x}, "spread": {"free": 0.4}} for name, x in [("a", 2), ("b", 1.5)]
    }
    scenario = build_groups(lams, report_noise=0.003)
    result = bb.run(scenario)
    groups = [np.log(rows["lam"]) for _, rows in result.agents.groupby("cohort")]
    expected = stats.ttest_ind(*groups)
    fit = bb.fit(scenario, result)
    contrast = fit.test_contrast("log(a.lam) - log(b.lam)")
    assert (contrast.low, contrast.high) == pytest.approx(expected.confidence_interval(), abs=0.005)
    assert contrast.p == pytest.approx(expected.pvalue, rel=0.05)
    for text in ("a.lam - b.lam", "a.lam / b.lam", "(a.lam - b.lam) / b.lam", "1/b.lam − 1/a.lam"):
        assert fit.test_contrast(text).p == pytest.approx(contrast.p, rel=1e-3)
    ratio = fit.test_contrast("a.lam/b.lam")
    assert np.log([ratio.low, ratio.high]) == pytest.approx([contrast.low, contrast.high], abs=1e-4)


def test_p_is_5_percent_at_each_end_of_the_interval():
    text = "5-year-olds.lam-young adults.lam"
    contrast = fit_groups().test_contrast(text)
    estimates = fit_groups().estimates
    assert contrast.estimate == pytest.approx(estimates["estimate"].iloc[:2] @ np.array([1, -1]))
    assert contrast.se == pytest.approx(np.hypot(*estimates["se"].iloc[:2]), rel=0.02)
    for limit in (contrast.low, contrast.high):
        assert fit_groups().test_contrast(f"{text} - {limit}").p == pytest.approx(0.05, rel=1e-3)


def test_operator_precedence_and_record_access():
    a, b, c = fit_groups().estimates["estimate"]
    text = "-5-year-olds.lam + 2 × (young adults.lam - .5e1) / v1.2.lam - exp(1) * 3 - 1"
    contrast = fit_groups().test_contrast(text)
    assert contrast["estimate"] == pytest.approx(-a + 2 * (b - 5) / c - np.e * 3 - 1)
    assert list(dict(contrast)) == ["estimate", "se", "low", "high", "p"]
    assert text in repr(contrast)
    with pytest.raises(KeyError, match="low"):
        contrast["lower"]


def test_values_of_a_curve():
    fit = fit_curve()
    intercept, slope = fit.estimates.loc["lam.intercept"], fit.estimates.loc["lam.slope"]
    difference = fit.test_contrast("lam(12) - lam(4)")
    expected = np.exp(intercept["estimate"] + np.array([4, -4]) * slope["estimate"]) @ [1, -1]
    assert difference.estimate == pytest.approx(expected)
    assert difference.p == pytest.approx(slope["p"], rel=1e-3)
    assert fit.test_contrast("lam.slope").p == slope["p"]
    level = fit.test_contrast("a.lam")
    assert np.log([level.low, level.high]) == pytest.approx([*intercept[["low", "high"]]], abs=1e-4)
    assert level.notes == ("a.lam is at age 8.",)
    assert "extrapolated" in repr(fit.test_contrast("lam(30) - lam(4)"))


def test_a_covariate_that_is_a_function_of_age_follows_the_age():
    ages = np.linspace(4, 12, 30)
    lam = {"log_linear": CURVE | {"covariates": {"squared": {"free": 0.05}}}}
    table = {"age": ages, "squared": (ages - 8) ** 2}
    fit = fit_simulation(build_groups({"a": lam}, size=30, table=table))
    coefficient = fit.estimates.loc["lam.squared"]
    contrast = fit.test_contrast("log(lam(12)) + log(lam(4)) - 2 * log(lam(8))")
    assert contrast.estimate == pytest.approx(32 * coefficient["estimate"], rel=1e-4)


def test_ratio_is_unbounded_if_its_denominator_may_be_zero():
    contrast = fit_groups().test_contrast("1 / (young adults.lam - v1.2.lam)")
    assert fit_groups().test_contrast("young adults.lam - v1.2.lam").p > 0.05
    assert (contrast.low, contrast.high) == (-np.inf, np.inf)


@pytest.mark.parametrize("spread", [None, 0.3])
def test_estimate_at_a_bound(spread):
    lams = {name: {"value": {"free": x}, "spread": spread} for name, x in [("a", 1), ("b", 0)]}
    scenario = build_groups(lams)
    # A gain above 1 moves the estimate of a Bayesian's λ to its lower bound.
    result = bb.run(scenario, overrides={"population.1.report_gain": 1.05})
    fit = bb.fit(scenario, result)
    a, b = fit.estimates.loc["a.lam"], fit.estimates.loc["b.lam"]
    assert b["at_bound"]
    contrast = fit.test_contrast("a.lam - b.lam")
    assert contrast.p < 1e-6
    assert a["low"] - b["high"] <= contrast.low <= a["low"] + 1e-4
    assert contrast.high == pytest.approx(a["high"], abs=1e-3)
    assert 0 < contrast.se < 1
    assert fit.test_contrast("b.lam").high == pytest.approx(b["high"], rel=1e-3)


@pytest.mark.parametrize("section", ["conditions", "blocks"])
def test_level_without_an_override_has_the_value_of_its_cohort(section):
    scenario, changes = build_groups({"a": {"free": 1}}), {"set": {"lam": {"free": 3}}}
    if section == "conditions":
        scenario |= {"conditions": {"-load": {}, "+load": changes}, "assignment": "split"}
    else:
        scenario["task"] = TASK | {"blocks": [{"name": "-load"}, {"name": "+load"} | changes]}
    fit = fit_simulation(scenario)
    estimates = fit.estimates["estimate"]
    contrast = fit.test_contrast("+load.lam - -load.lam")
    assert contrast.estimate == pytest.approx(estimates["+load.lam"] - estimates["lam"])
    assert contrast.low < 2 < contrast.high


def test_separate_fits_are_compared_over_participants():
    fit = fit_groups("participant")
    contrast = fit.test_contrast("5-year-olds.lam - young adults.lam")
    lams = fit.participants.groupby("cohort")["lam"]
    groups = [lams.get_group(name).to_numpy() for name in ("5-year-olds", "young adults")]
    expected = stats.bootstrap(
        groups,
        lambda a, b, axis: np.median(a, axis) - np.median(b, axis),
        method="percentile",
        rng=1,
    )
    assert contrast.estimate == pytest.approx(np.median(groups[0]) - np.median(groups[1]))
    assert contrast.se == pytest.approx(expected.standard_error, rel=0.1)
    assert (contrast.low, contrast.high) == pytest.approx(expected.confidence_interval, rel=0.1)

    blocks = [{"name": "rest"}, {"name": "load", "set": {"lam": {"free": 1.3}}}]
    scenario = build_groups({"a": {"free": 1}}) | {"task": TASK | {"blocks": blocks}}
    fit = fit_simulation(scenario, level="participant")
    differences = fit.participants["load.lam"] - fit.participants["lam"]
    contrast = fit.test_contrast("load.lam - rest.lam")
    assert contrast.estimate == pytest.approx(differences.median())
    assert contrast.p == pytest.approx(stats.binomtest(int((differences > 0).sum()), 12).pvalue)


@pytest.mark.parametrize(
    ("create_fit", "text"),
    [
        (fit_curve, "lam(12) - lam(4)"),
        (fit_groups, "5-year-olds.lam / v1.2.lam"),
        (lambda: fit_groups("participant"), "5-year-olds.lam - v1.2.lam"),
    ],
)
def test_loaded_fit_gives_the_same_contrast(create_fit, text, tmp_path):
    loaded = bb.load(create_fit().save(tmp_path / "fit"))
    assert dict(loaded.test_contrast(text)) == pytest.approx(dict(create_fit().test_contrast(text)))


def test_fit_from_an_earlier_release_is_rejected():
    fit = bb.load(Path(__file__).parents[1] / "release" / "format-1" / "fit-hierarchical")
    with pytest.raises(bb.InputError, match="Run the fit again"):
        fit.test_contrast("lam.slope")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("v1.2.lamb", "unknown name 'v1.2.lamb'. Did you mean 'v1.2.lam'"),
        ("__import__('os')", "unknown name '__import__'"),
        ("lam", "ambiguous. Write one of: 5-year-olds.lam, young adults.lam, v1.2.lam"),
        ("", "a name or a number at character 1"),
        ("v1.2.lam ** 2", "a name or a number at character 11"),
        ("v1.2.lam 2", "needs +, -, * or /"),
        ("(v1.2.lam", "closing parenthesis"),
        ("v1.2.lam(x)", "an age in parentheses"),
        ("v1.2.lam * 1e999", "finite number"),
        ("1 + v1.2.report_noise", "no free parameter"),
        ("v1.2.lam(12) - v1.2.lam(4)", "is 0 for any estimates"),
        ("log(-v1.2.lam)", "undefined"),
        ("(" * 30 + "v1.2.lam" + ")" * 30, "20 levels"),
        ("-" * 500 + "v1.2.lam", "20 levels"),
        ("1+" * 300 + "v1.2.lam", "200 operands"),
        (" " * 3000, "limit is 2,000"),
        (5, "is text"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_invalid_contrast_is_rejected(text, message):
    with pytest.raises(bb.InputError) as error_info:
        fit_groups().test_contrast(text)
    assert message in str(error_info.value)


def test_posterior_contrast_summarizes_the_draws(tmp_path):
    scenario = build_groups({"a": {"free": 1}, "b": {"free": 1.2}}, size=4)
    fit = fit_simulation(scenario, method="posterior", seed=1)
    posterior = fit.draws["posterior"]
    draws = (posterior["a.lam"] - posterior["b.lam"]).to_numpy().ravel()
    contrast = bb.load(fit.save(tmp_path / "fit")).test_contrast("a.lam - b.lam")
    expected = np.quantile(draws, [0.025, 0.5, 0.975])
    assert (contrast.low, contrast.estimate, contrast.high) == pytest.approx(expected, abs=0.01)
    assert contrast.p == pytest.approx(2 * min((draws < 0).mean(), (draws > 0).mean()), abs=0.005)
