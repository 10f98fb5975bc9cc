"""The instrumental-variables estimate of Eq. 10."""

import json

import numpy as np
import pytest
import statsmodels.api as sm

import boundedbayes as bb

BLOCKS = [{"prior": {"A": weight, "B": 10 - weight}} for weight in (2, 5, 7)]


def simulate_reports(*, size=300, trials=6, **learner):
    task = {"kind": "bookbag", "trials": trials, "blocks": BLOCKS}
    return bb.run({"seed": 3, "task": task, "population": [{"size": size, **learner}]}).trials


@pytest.mark.parametrize("beta", [1, 0.7])
@pytest.mark.parametrize(("report_noise", "update_noise"), [(0.5, 0), (0, 0.5), (0.5, 0.5)])
def test_noise_does_not_bias_the_estimate(report_noise, update_noise, beta):
    trials = simulate_reports(
        size=2000, alpha=0.5, beta=beta, report_noise=report_noise, update_noise=update_noise
    )
    regression = bb.regress(trials)
    estimate = regression.instrumented
    assert abs(estimate.alpha - 0.5) < 4 * estimate.alpha_se < 0.03
    assert abs(estimate.beta - beta) < 4 * estimate.beta_se < 0.03
    assert (regression.beta < beta - 0.05) == (report_noise > 0)


@pytest.mark.parametrize("has_intercept", [False, True])
def test_estimate_matches_independent_two_stage_least_squares(has_intercept):
    trials = simulate_reports(size=40, lam=1, report_noise=0.5)
    blocks = trials.groupby(["agent", "block"])
    exogenous = trials[["llr"]].assign(**({"constant": 1.0} if has_intercept else {}))
    instruments = exogenous.assign(
        stated=blocks["prior_log_odds"].transform("first"),
        total=blocks["llr"].cumsum() - trials["llr"],
        previous=blocks["llr"].shift(fill_value=0),
    )
    options = {"cov_type": "cluster", "cov_kwds": {"groups": trials["agent"].to_numpy()}}
    first_stage = sm.OLS(trials["prior_log_odds"], instruments).fit(**options)
    projected = exogenous.assign(prior=first_stage.fittedvalues)
    coefficients = sm.OLS(trials["report_log_odds"], projected).fit().params
    # With this outcome, the second stage has the residuals of the structural equation.
    adjusted = trials["report_log_odds"] - coefficients["prior"] * first_stage.resid
    expected = sm.OLS(adjusted, projected).fit(**options)
    names = ["stated", "total", "previous"]
    residuals = np.array([sm.OLS(instruments[name], exogenous).fit().resid for name in names])
    gram, slopes = residuals @ residuals.T, first_stage.params[names].to_numpy()
    covariance = first_stage.cov_params().loc[names, names].to_numpy()

    actual = bb.regress(trials, intercept=has_intercept).instrumented
    assert [actual.alpha, actual.beta] == pytest.approx(list(expected.params[["llr", "prior"]]))
    assert [actual.alpha_se, actual.beta_se] == pytest.approx(list(expected.bse[["llr", "prior"]]))
    assert actual.first_stage_f == pytest.approx(
        slopes @ gram @ slopes / np.trace(covariance @ gram)
    )


def test_report_before_any_evidence_is_not_an_instrument():
    trials = simulate_reports(size=3000, trials=3, lam=1, report_noise=1)
    table = trials[["agent", "block", "trial", "llr", "report"]].assign(trial=trials["trial"] - 1)
    table.loc[table["trial"] == 0, "llr"] = 0
    estimate = bb.regress(table).instrumented
    assert abs(estimate.beta - 1) < 4 * estimate.beta_se < 0.2


def test_reports_at_the_ends_of_the_scale_do_not_bias_the_estimate():
    trials = simulate_reports(size=1000, trials=20, lam=1, report_noise=0.5)
    table = trials[["agent", "block", "trial", "llr", "report", "prior"]]
    estimate = bb.regress(table.round({"report": 2, "prior": 2})).instrumented
    assert estimate.beta == pytest.approx(1, abs=0.004)
    assert estimate.alpha == pytest.approx(0.5, abs=0.015)


def test_groups_appear_in_the_text_and_in_json():
    trials = simulate_reports(lam=1, report_noise=0.5)
    regression = bb.regress(trials, by="block")
    expected = bb.regress(trials[trials["block"] == 2]).instrumented
    assert regression.instrumented_groups.loc[2].dropna().to_dict() == pytest.approx(
        {name: value for name, value in vars(expected).items() if not np.isnan(value)}
    )
    summary = json.loads(json.dumps(regression.to_dict(), allow_nan=False))
    assert summary["instrumented"]["beta"] == regression.instrumented.beta
    assert summary["groups"][1]["instrumented"]["beta"] == pytest.approx(expected.beta)
    assert f"{expected.beta:.3f}" in str(regression).partition("Instrumental variables")[2]


def test_single_trial_blocks_have_no_instrument():
    regression = bb.regress(simulate_reports(trials=1, lam=1, report_noise=0.5))
    assert np.isnan([regression.instrumented.beta, regression.instrumented.first_stage_f]).all()
    assert "no instrument" in str(regression)


def test_weak_instruments_give_no_estimate():
    trials = simulate_reports(size=30, alpha=0.01, report_noise=1)
    regression = bb.regress(trials[trials["block"] == 2])
    assert regression.instrumented.first_stage_f < 10
    assert np.isnan(regression.instrumented.beta)
    assert "weak" in str(regression)
