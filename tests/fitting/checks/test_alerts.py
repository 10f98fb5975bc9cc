"""What leads a fit's output: no λ fits, no convergence, and impossible responses."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import boundedbayes as bb
from boundedbayes.fitting import convergence
from support.concept_studies import create_concept_scenario
from support.scenarios import make_bookbag_scenario

TASK = {"blocks": 4, "trials": 6}
THREE_BAGS = {"A": {"red": 8, "blue": 2}, "B": {"red": 5, "blue": 5}, "C": {"red": 2, "blue": 8}}
NO_DEFAULTS = {"lapse": 0, "forgetting": 0, "temperature": 1}
SCENARIO = make_bookbag_scenario(TASK, lam="free")
RELEASED_FIT = Path(__file__).parents[2] / "release" / "format-1" / "fit-hierarchical"


def simulate_table(column, task=TASK, size=30, **learner):
    trials = bb.run(make_bookbag_scenario(task, size=size, **learner)).trials
    return trials[["agent", "block", "trial", "llr", column]]


def shuffle_column(table, column):
    return table.assign(**{column: np.random.default_rng(1).permutation(table[column])})


def assert_no_lam_fits(fit, finding):
    first_line = str(fit).splitlines()[0]
    assert first_line.startswith("No λ fits")
    assert finding in first_line
    assert all(cause in first_line for cause in ("guessed", "shuffled"))
    assert fit.no_lam_fits
    assert "95% low" not in str(fit).partition("Priors")[0]


@pytest.mark.parametrize("level", ["pooled", "hierarchical", "participant"])
def test_reports_about_the_other_hypothesis(level):
    table = simulate_table("report", lam=1, report_noise=0.4)
    fit = bb.fit(SCENARIO, table.assign(report=1 - table["report"]), level=level)
    assert_no_lam_fits(fit, "against the evidence")
    assert "about the other hypothesis" in fit.alerts[0]


@pytest.mark.parametrize(
    "rule", [{"alpha": "free"}, {"rule": {"kind": "delta", "learning_rate": "free"}}]
)
def test_shuffled_reports_under_other_rules(rule):
    table = shuffle_column(simulate_table("report", lam=1, report_noise=0.4), "report")
    assert_no_lam_fits(bb.fit(make_bookbag_scenario(**rule), table), "no better than chance")


def test_reports_that_follow_the_prior_alone():
    blocks = [{"prior": {"A": prior, "B": 1 - prior}, "trials": 6} for prior in (0.1, 0.5, 0.9)]
    scenario = make_bookbag_scenario({"blocks": blocks}, lam=1e6, report_noise=0.3)
    assert_no_lam_fits(bb.fit(SCENARIO, bb.run(scenario)), "no better than chance")


def test_reversed_and_guessed_choices():
    table = simulate_table("response", lam=0.5)
    assert_no_lam_fits(bb.fit(SCENARIO, table, first="B"), "against the evidence")
    assert_no_lam_fits(bb.fit(SCENARIO, simulate_table("response", lapse=1)), "than chance")


def test_guessed_choices_among_three_hypotheses():
    task = TASK | {"bags": THREE_BAGS}
    result = bb.run(make_bookbag_scenario(task, lapse=1))
    assert_no_lam_fits(bb.fit(make_bookbag_scenario(task, lam="free"), result), "than chance")


@pytest.mark.parametrize(
    ("protocol", "guessing"), [("feedback", {"lapse_yes": 0.1}), ("predict", {})]
)
def test_guessed_concept_responses(protocol, guessing):
    result = bb.run(create_concept_scenario(protocol, size=20, lapse=1, **guessing))
    scenario = create_concept_scenario(protocol, lam="free", lapse=0.1)
    assert_no_lam_fits(bb.fit(scenario, result), "than chance")


@pytest.mark.parametrize(
    ("column", "learner"),
    [("report", {"lam": 30, "report_noise": 0.5}), ("response", {"lam": 6, "lapse": 0.2})],
)
def test_weak_learners_are_not_at_chance(column, learner):
    assert not bb.fit(SCENARIO, simulate_table(column, size=100, **learner)).no_lam_fits


def test_rule_that_opposes_the_evidence_is_not_at_chance():
    rule = {"kind": "last_observation", "alpha": 0.01, "last_weight": {"free": -0.5}}
    scenario = make_bookbag_scenario(TASK, rule=rule, report_noise=0.3)
    assert not bb.fit(scenario, bb.run(scenario)).no_lam_fits


def test_over_inference_leads_the_output():
    fit = bb.fit(SCENARIO, simulate_table("report", alpha=1.6, report_noise=0.3))
    assert str(fit).startswith("No λ fits these data. With free exponents")


def test_fit_that_did_not_converge_shows_no_intervals(monkeypatch, tmp_path):
    monkeypatch.setattr(convergence, "count_failures", lambda solution: 1)
    table = simulate_table("report", size=10, lam=1, report_noise=0.4)
    for fit in (bb.fit(SCENARIO, table, out=tmp_path / "fit"), bb.load(tmp_path / "fit")):
        assert not fit.converged
        assert set(fit.estimates["status"]) == {"not converged"}
        assert str(fit).startswith("NOT CONVERGED")
        assert "<strong>NOT CONVERGED" in fit._repr_html_()
        assert "95% low" not in str(fit) + fit._repr_html_()
        with pytest.raises(bb.InputError, match="did not converge"):
            fit.test_contrast("lam - 1")
    report = (tmp_path / "fit" / "report.html").read_text()
    assert 'role="alert">NOT CONVERGED' in report
    assert "95% low" not in report.partition("Predictive checks")[0]


def test_absent_lapses_and_forgetting_give_no_warning():
    curve = {"log_linear": {"intercept": {"free": 0}, "slope": {"free": -0.1}, "at_age": 8}}
    scenario = make_bookbag_scenario(TASK, size=60, age={"uniform": [4, 12]}, lam=curve)
    fits = [
        bb.fit(fitted, bb.run(scenario, seed=seed), columns={"response": "response"})
        for fitted in (SCENARIO, scenario)
        for seed in (1, 2)
    ]
    assert any(fit.estimates["at_bound"].any() for fit in fits)
    assert [warning for fit in fits for warning in fit.warnings] == []


def test_impossible_choice_has_its_own_warning(tmp_path):
    table = simulate_table("response", {"blocks": 20, "trials": 1}, size=10, lam=1)
    table = table.assign(llr=table["llr"].mask(table["block"] == 1, np.inf))
    table.loc[table["block"] == 1, "response"] = "A"
    scenario = make_bookbag_scenario(lam="free", **NO_DEFAULTS)
    assert "impossible" not in str(bb.fit(scenario, table))
    table.loc[table.index[table["block"] == 1][0], "response"] = "B"
    table.to_csv(tmp_path / "choices.csv", index=False)
    (warning,) = bb.fit(scenario, tmp_path / "choices.csv").warnings
    assert "1 response is impossible" in warning
    assert "choices.csv, line 2" in warning
    assert "impossible" not in str(bb.fit(SCENARIO, table))


def test_impossible_choice_among_three_hypotheses():
    task = TASK | {"bags": THREE_BAGS | {"C": {"red": 0, "blue": 10}}}
    scenario = make_bookbag_scenario(task, size=10, lam={"free": 1}, **NO_DEFAULTS)
    result = bb.run(scenario)
    table = result.stimuli.join(result.trials["response"])
    assert not bb.fit(scenario, table).warnings
    table.loc[table["red"].idxmax(), "response"] = "C"
    assert "1 response is impossible" in bb.fit(scenario, table).warnings[0]


def test_released_fit_opens_without_checks():
    fit = bb.load(RELEASED_FIT)
    assert fit.converged
    assert "saved without them" in fit.html()
    with pytest.raises(bb.InputError, match="Fit the data again"):
        fit.check_predictions()


def test_prediction_plot_has_every_trial():
    table = simulate_table("report", {"blocks": 5, "trials": 8}, size=280, lam=1, report_noise=0.4)
    fit = bb.fit(make_bookbag_scenario(lam="free", report_noise=0.4), table)
    points = fit.plot.predictions().axes[0].collections[0].get_offsets()
    rows = fit.rows[fit.rows["observed"].isin(np.asarray(points[:, 1]))]
    assert set(rows["trial"]) == set(range(1, 9))


def test_age_plot_follows_a_quadratic_covariate():
    table = bb.run(
        make_bookbag_scenario(
            TASK, age={"uniform": [4, 16]}, lam={"by_age": {4: 4, 10: 0.4, 16: 4}}, report_noise=0.2
        )
    ).trials
    curve = {"intercept": "free", "slope": "free", "at_age": 10, "covariates": {"square": "free"}}
    scenario = make_bookbag_scenario(age=10, covariates={"square": 1}, lam={"log_linear": curve})
    fit = bb.fit(scenario, table.assign(square=(table["age"] - 10) ** 2))
    line = pd.Series(fit.plot.by_age().axes[0].lines[0].get_ydata())
    assert min(line.iloc[0], line.iloc[-1]) > 3 * line.min()
