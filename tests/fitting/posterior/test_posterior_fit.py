"""`fit(method="posterior")`: its tables, its files and its refusals."""

import arviz
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import boundedbayes as bb
from boundedbayes.fitting.posterior import chains, sampler
from support import two_bags
from support.command import run_command

FIXED_NUISANCES = {"lapse": 0, "forgetting": 0, "temperature": 1}


def fit_choices(size=10, options=None, **learner):
    scenario = two_bags.create_scenario(size=size, **FIXED_NUISANCES | learner)
    choices = two_bags.extract_choices(bb.run(scenario).trials)
    return bb.fit(scenario, choices, method="posterior", first="A", **options or {})


@pytest.fixture(scope="module")
def study():
    curve = two_bags.create_age_curve(0.3, -0.25, 0.4)
    scenario = two_bags.create_scenario(
        size=40, lam=curve, forgetting=0, report_noise={"free": 0.3}
    )
    return scenario, bb.run(scenario)


@pytest.fixture(scope="module")
def fit(study):
    return bb.fit(*study, method="posterior", priors={"lam.slope": {"normal": [0, 0.2]}})


def test_tables_agree_with_maximum_likelihood_on_informative_data(study, fit):
    expected = bb.fit(*study)
    for name in ("estimates", "participants", "curves", "rows"):
        table, expected_table = getattr(fit, name), getattr(expected, name)
        assert table.columns.tolist() == expected_table.columns.tolist()
        assert table.index.equals(expected_table.index)
    differences = fit.estimates["estimate"] - expected.estimates["estimate"]
    assert (differences.abs() < 0.5 * expected.estimates["se"]).all()
    np.testing.assert_allclose(fit.estimates["se"], expected.estimates["se"], rtol=0.2)
    np.testing.assert_allclose(fit.participants["lam"], expected.participants["lam"], rtol=0.05)
    band = ["estimate", "low", "high"]
    np.testing.assert_allclose(fit.curves[band], expected.curves[band], rtol=0.06)
    assert expected.log_likelihood - 1 < fit.log_likelihood < expected.log_likelihood + 0.05
    assert fit.estimates.loc["lam.slope", "p"] == pytest.approx(2 / 4001)
    assert not any("prior" in warning or "narrow" in warning for warning in fit.warnings)


def test_arviz_reads_the_draws(fit):
    summary = arviz.summary(fit.draws, round_to="none")
    assert len(summary) == len(fit.estimates) + 40
    summary = summary.loc[fit.estimates.index]
    np.testing.assert_allclose(summary["sd"], fit.estimates["se"], rtol=1e-3)
    names = ["r_hat", "ess_bulk"]
    np.testing.assert_allclose(summary[names], fit.diagnostics[names], rtol=1e-6)
    tail_ess = arviz.ess(fit.draws, var_names="lam.slope", method="tail", prob=(0.05, 0.95))
    assert float(tail_ess["lam.slope"]) == pytest.approx(fit.diagnostics["ess_tail"]["lam.slope"])


def test_contrasts_and_replicates_use_the_draws(fit):
    draws = fit.draws["posterior"]
    values = np.exp(draws["lam.intercept"] + 4 * draws["lam.slope"]) - np.exp(
        draws["lam.intercept"]
    )
    contrast = fit.test_contrast("lam(12) - lam(8)")
    expected = np.quantile(values, [0.5, 0.025, 0.975])
    np.testing.assert_allclose([contrast.estimate, contrast.low, contrast.high], expected, 2e-3)
    assert "4,000 posterior draws" in str(contrast)
    assert not fit.check_predictions()["failed"].any()


def test_printed_form_states_priors_and_diagnostics(fit):
    for text in (repr(fit), fit.html()):
        for phrase in ("Hierarchical posterior", "R-hat", "normal(0, 0.2)", "4,000 draws"):
            assert phrase in text


def test_saved_fit_loads_whole(fit, tmp_path):
    loaded = bb.load(fit.save(tmp_path / "posterior"))
    assert repr(loaded) == repr(fit)
    xr.testing.assert_identical(loaded.draws, fit.draws)
    for name in ("estimates", "priors", "diagnostics"):
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(fit, name))


def test_seed_determines_the_draws_and_a_pooled_fit_loads(tmp_path):
    first, repeated, other = (
        fit_choices(lam={"free": 1}, options={"draws": 2000} | options).draws["posterior"]["lam"]
        for options in ({"seed": 5}, {"seed": 5, "out": tmp_path / "out"}, {"seed": 6})
    )
    assert first.size == 2000
    assert first.equals(repeated)
    assert not first.equals(other)
    assert bb.load(tmp_path / "out").draws["posterior"]["lam"].equals(first)


def test_three_random_effects_converge():
    medians = {"lam": 1, "forgetting": 0.1, "lapse": 0.05}
    learner = {name: two_bags.mark_free(value=value, spread=0.5) for name, value in medians.items()}
    fit = fit_choices(**learner)
    assert fit.converged
    assert "lapse.spread" in fit.prior_dominated
    assert "mostly prior" in repr(fit)
    assert (fit.participants["lapse_low"] < fit.participants["lapse_high"]).all()


def test_pooling_different_participants_gives_a_warning(study):
    fit = bb.fit(*study, method="posterior", level="pooled", draws=2000)
    assert any("lam.slope" in warning and "too narrow" in warning for warning in fit.warnings)


def test_sampling_continues_and_then_withholds_estimates(monkeypatch, tmp_path):
    # Short steps alone give a valid chain that mixes slowly.
    monkeypatch.setattr(chains, "_MAX_LOG_STEP_SIZE", -4.0)
    monkeypatch.setattr(sampler, "MAX_THINNING", 4)
    fit = fit_choices(lam={"free": 1}, options={"draws": 1000, "out": tmp_path / "out"})
    assert (fit.converged, fit.thinning) == (False, 4)
    assert fit.estimates["estimate"].isna().all()
    assert fit.participants["lam"].isna().all()
    with pytest.raises(bb.InputError):
        fit.test_contrast("lam - 1")
    assert repr(fit).startswith("NOT CONVERGED")
    assert "did not converge for lam" in fit.html()
    assert repr(bb.load(tmp_path / "out")) == repr(fit)


def test_interruption_leaves_no_output(monkeypatch, tmp_path):
    def interrupt_chains(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(chains.Chains, "advance_chains", interrupt_chains)
    with pytest.raises(KeyboardInterrupt):
        fit_choices(lam={"free": 1}, options={"out": tmp_path / "out"})
    assert not list(tmp_path.iterdir())


def test_invalid_options_are_refused(study):
    with pytest.raises(bb.InputError, match="fewer than 1000"):
        bb.fit(*study, method="posterior", draws=10)
    with pytest.raises(bb.InputError, match="fewer `draws`"):
        bb.fit(*study, method="posterior", draws=10**12)
    with pytest.raises(bb.InputError, match='need method="posterior"'):
        bb.fit(*study, priors={})


def test_command_line_passes_priors_draws_and_seed(tmp_path):
    scenario = two_bags.create_scenario(size=5, lam={"free": 1}, **FIXED_NUISANCES)
    two_bags.extract_choices(bb.run(scenario).trials).to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "study.yaml").write_text(bb.load_scenario(scenario).to_yaml(), "utf-8")
    arguments = ["fit", tmp_path / "study.yaml", tmp_path / "data.csv", "--first", "A"]
    arguments += ["--method", "posterior", "--prior", "lam={uniform: [5, 6]}"]
    result = run_command(*arguments, "--draws", 2000, "--seed", 7, "--out", tmp_path / "out")
    assert result.exit_status == 0
    assert "2,000 draws from 8 chains, with seed 7" in result.stdout
    assert 5 < bb.load(tmp_path / "out").estimates.loc["lam", "estimate"] < 6
    assert run_command(*arguments, "--compare").exit_status == 2


def test_concept_posterior_agrees_with_maximum_likelihood():
    task = {
        "kind": "concept",
        "protocol": "feedback",
        "features": {"size": ["big", "small"], "colour": ["black", "white"]},
        "concepts": ["big", "(xor big black)"],
        "group_size": 2,
        "trials": 8,
    }
    cohort = {"size": 20, "lam": {"free": 3}, "lapse": 0.1, "forgetting": 0}
    run = bb.run(scenario := {"seed": 1, "task": task, "population": [cohort]})
    estimate = bb.fit(scenario, run, method="posterior", draws=2000).estimates.loc["lam"]
    assert (
        abs(estimate["estimate"] - bb.fit(scenario, run).values[estimate["key"]])
        < estimate["se"] / 2
    )
