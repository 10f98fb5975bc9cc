"""`Fit.check_predictions`, and its place in the report and the saved directory."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import boundedbayes as bb
from boundedbayes.fitting.checks import checker
from support.scenarios import make_bookbag_scenario

SCENARIO = make_bookbag_scenario(lam="free")
AGAINST, UNCHANGED = "updates against the evidence", "unchanged answers"
SKILL = "skill over repeating the last answer"


def simulate_beads(rng):
    """Updates whose size varies a lot, but whose sign is nearly always that of the evidence."""
    shape = (20, 8, 6)
    strengths = np.where(np.arange(shape[1]) % 2, logit(0.9), logit(0.6))[:, None]
    llr = strengths * rng.choice([-1, 1], shape)
    weights = 0.3 * rng.lognormal(0, 0.8, shape) * rng.choice([1, -1], shape, p=[0.96, 0.04])
    participants, blocks, trials = np.indices(shape).reshape(3, -1)
    return pd.DataFrame(
        {
            "participant": participants,
            "age": 5 + participants / 2,
            "block": blocks,
            "trial": trials + 1,
            "llr": llr.ravel(),
            "report": expit((weights * llr).cumsum(axis=2)).ravel(),
        }
    )


def simulate_life_events(rng, row_count=1200):
    """One revision of each of a person's own estimates, of which 29% are unchanged."""
    priors, llr = rng.integers(5, 96, row_count), rng.normal(0, 1.2, row_count)
    reports = (100 * expit(logit(priors / 100) + 0.8 * llr + rng.normal(0, 0.5, row_count))).round()
    participants, blocks = np.divmod(np.arange(row_count), 20)
    reports = np.where(rng.random(row_count) < 0.29, priors, reports)
    return pd.DataFrame(
        {
            "participant": participants,
            "block": blocks,
            "prior": priors,
            "llr": llr,
            "report": reports,
        }
    )


@pytest.fixture(scope="module")
def beads():
    return simulate_beads(np.random.default_rng(1))


@pytest.fixture(scope="module")
def beads_fit(beads):
    return bb.fit(SCENARIO, beads)


def test_gaussian_noise_predicts_too_many_updates_against_weak_evidence(beads_fit):
    row = beads_fit.check_predictions().loc[f"{AGAINST}, |llr| 0.41"]
    assert row["observed"] < 0.07
    assert row["low"] > 0.3
    assert row["failed"]


def test_unchanged_answers_fail_without_perseveration_and_pass_with_it():
    table = simulate_life_events(np.random.default_rng(1))
    row = bb.fit(SCENARIO, table).check_predictions().loc[UNCHANGED]
    assert row["observed"] == pytest.approx((table["prior"] == table["report"]).mean())
    assert row["high"] < 0.1
    assert row["failed"]
    scenario = make_bookbag_scenario(lam="free", perseveration="free")
    assert not bb.fit(scenario, table).check_predictions()["failed"].any()


def test_observed_statistics_equal_a_direct_computation(beads, beads_fit):
    observed = beads_fit.check_predictions()["observed"]
    blocks = beads.groupby(["participant", "block"])
    changes = blocks["report"].diff().dropna()
    assert observed[AGAINST] == pytest.approx((changes * beads["llr"] < 0)[changes.index].mean())
    errors = (beads["report"] - beads_fit.predict(beads)["predicted_report"])[changes.index]
    assert observed[SKILL] == pytest.approx(1 - (errors**2).sum() / (changes**2).sum())
    totals = blocks["llr"].cumsum()
    beliefs = beads["report"].where(totals > 0, 1 - beads["report"])[totals.abs() > 1e-6]
    is_selected = (beads["trial"] == 2) & (beads["age"] <= 8)
    name = "belief in the better-supported hypothesis, ages 5–8, trial 2"
    assert observed[name] == pytest.approx(beliefs[is_selected].mean())


def test_choice_and_confidence_statistics_equal_a_direct_computation():
    scenario = make_bookbag_scenario(
        {"blocks": 3, "trials": 5}, lam={"free": 1}, confidence_noise={"free": 10}
    )
    table = bb.run(scenario).trials
    observed = bb.fit(scenario, table).check_predictions(39)["observed"]
    blocks, is_first = [table["agent"], table["block"]], table["response"] == "A"
    changes = is_first.astype(int).groupby(blocks).diff().dropna()
    assert observed[UNCHANGED] == pytest.approx((changes == 0).mean())
    assert observed[AGAINST] == pytest.approx((changes * table["llr"] < 0)[changes.index].mean())
    totals = table["llr"].groupby(blocks).cumsum()
    is_accurate = (is_first == (totals > 0))[totals.abs() > 1e-6]
    assert observed["accuracy"] == pytest.approx(is_accurate.mean())
    assert observed["confidence"] == pytest.approx(table["confidence"].mean())
    expected = table["confidence"].groupby(is_accurate).mean()
    assert observed["confidence when accurate"] == pytest.approx(expected[True])
    assert observed["confidence when inaccurate"] == pytest.approx(expected[False])


def test_learning_curves_expose_an_age_trend_that_the_model_lacks():
    curve = {"log_linear": {"intercept": 1, "slope": -0.4, "at_age": 8}}
    scenario = make_bookbag_scenario(
        {"blocks": 4, "trials": 6}, age={"uniform": [4, 12]}, lam=curve, report_noise=0.4
    )
    checks = bb.fit(SCENARIO, bb.run(scenario)).check_predictions()
    curves = checks[(checks["age_group"] != "") & (checks["trial"] == 5)]
    assert curves["observed"].iloc[0] < curves["low"].iloc[0]
    assert curves["observed"].iloc[-1] > curves["high"].iloc[-1]


def test_noise_free_data_pass():
    scenario = make_bookbag_scenario({"trials": 6}, size=5, lam={"free": 1})
    assert not bb.fit(scenario, bb.run(scenario)).check_predictions()["failed"].any()


def test_saved_fit_has_the_checks(beads_fit, tmp_path):
    directory = beads_fit.save(tmp_path / "fit")
    loaded = bb.load(directory)
    pd.testing.assert_frame_equal(loaded.check_predictions(), beads_fit.check_predictions())
    assert pd.read_csv(directory / "checks.csv")["failed"].any()
    report = (directory / "report.html").read_text()
    assert f"fails its predictive checks of: {AGAINST}" in report
    assert 'alt="Data against replicates"' in report
    assert 'alt="Learning curves"' in report
    assert loaded.html() == report
    with pytest.raises(bb.InputError, match="Fit the data again"):
        loaded.simulate_responses()


def test_checks_are_not_computed_until_they_are_requested(beads, monkeypatch):
    monkeypatch.delattr(checker.PredictiveChecker, "tabulate_checks")
    assert "lam" in str(bb.fit(SCENARIO, beads))


def test_too_few_replicates_are_rejected(beads_fit):
    with pytest.raises(bb.InputError, match="at least 39"):
        beads_fit.check_predictions(10)


@pytest.mark.parametrize("level", ["hierarchical", "participant"])
def test_default_checks_of_a_large_study_use_a_sample_of_participants(level, monkeypatch):
    monkeypatch.setattr(checker, "MAX_DEFAULT_ROW_COUNT", 800)
    lam = {"value": {"free": 1}, "spread": {"free": 1.5}}
    scenario = make_bookbag_scenario(size=80, lam=lam, report_noise=0.2)
    fit = bb.fit(scenario, bb.run(scenario), level=level)
    assert fit.describe_checks().startswith("On a random 50% of participants")
    assert not fit.check_predictions()["failed"].any()
    assert (fit.check_predictions(39)["sample_share"] == 1).all()
