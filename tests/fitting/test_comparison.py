"""Model comparison selects the rule that generated the data."""

import numpy as np
import pytest

import boundedbayes as bb
from support.command import run_command
from support.two_bags import (
    compute_log_likelihood,
    create_age_curve,
    create_scenario,
    extract_choices,
)

FREE_NOISE = {"report_noise": {"free": 0.4}}


@pytest.mark.parametrize(
    ("model", "learner"),
    [
        ("bayes", {}),
        ("lam", {"lam": 1}),
        ("budget", {"budget": 0.02}),
        ("exponents", {"alpha": 0.6, "beta": 0.8}),
        ("slider", {"report_gain": 0.5}),
    ],
)
def test_generating_rule_has_lowest_bic(model, learner):
    comparison = bb.compare(
        create_scenario(**FREE_NOISE),
        bb.run(create_scenario(size=20, **learner, **FREE_NOISE)),
        folds=0,
    )
    assert comparison.best("bic") == model
    assert not comparison.no_lam_fits


def test_held_out_participants_are_scored_by_a_fit_to_the_others():
    scenario = create_scenario(size=10, lam=create_age_curve(0, -0.1, 0.5), **FREE_NOISE)
    trials, expected = bb.run(scenario).trials, 0
    for fold in range(2):
        is_held_out = trials["agent"] % 2 == fold
        expected += compute_log_likelihood(
            bb.fit(scenario, trials[~is_held_out]).scenario, trials[is_held_out]
        ).sum()
    table = bb.compare(scenario, trials, models=["bayes", "lam"], folds=2).table
    assert table.loc["lam", "held_out"] == pytest.approx(expected, abs=0.01)
    assert table.loc["bayes", "parameters"] == 1


def test_age_trend_in_report_gain_is_identified_only_with_unequal_priors():
    gain, fitted_scenario = (
        create_age_curve(-0.7, 0.1, 0.2),
        create_scenario(lam=create_age_curve(0, 0, 1), **FREE_NOISE),
    )
    unequal_priors, equal_priors = (
        bb.compare(fitted_scenario, bb.run(generating_scenario), models=["lam", "slider"], folds=0)
        for generating_scenario in (
            create_scenario(report_gain=gain, **FREE_NOISE),
            create_scenario(blocks=6, report_gain=gain, **FREE_NOISE),
        )
    )
    assert unequal_priors.table.loc["lam", "delta_bic"] > 100
    assert not unequal_priors.warnings
    assert equal_priors.fits["lam"].estimates.loc["lam.slope", "high"] < 0
    assert "cannot tell λ from slider use" in repr(equal_priors)


def test_every_model_excludes_participant_with_missing_age():
    trials = bb.run("cohort_study").trials
    trials_with_missing_age = trials.assign(age=trials["age"].mask(trials["agent"] == 0))
    actual, expected = (
        bb.compare("cohort_study", data, models=["bayes", "lam"], folds=2).table
        for data in (trials_with_missing_age, trials[trials["agent"] > 0])
    )
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_slider_model_is_omitted_for_choices():
    table = bb.compare(
        create_scenario(), extract_choices(bb.run(create_scenario(lam=3)).trials)
    ).table
    assert list(table.index) == ["bayes", "lam", "budget", "exponents"]
    assert np.isfinite(table).all(axis=None)
    assert table.loc["bayes", "delta_bic"] > 100


def test_compare_command_reports_over_inference(tmp_path):
    bb.run(create_scenario(size=10, alpha=1.4, **FREE_NOISE)).trials.to_parquet(
        tmp_path / "d.parquet"
    )
    output_directory = tmp_path / "out"
    outcome = run_command(
        "fit", "cohort_study", tmp_path / "d.parquet", "--compare", "--out", output_directory
    )
    assert outcome.stdout.startswith("No λ fits")
    assert repr(bb.load(output_directory)) in outcome.stdout
    assert "No λ fits" in bb.report(output_directory).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "message"), [({"models": ["lambda"]}, "'lam'"), ({"folds": 1}, "`folds`")]
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(bb.InputError, match=message):
        bb.compare(create_scenario(), "unread.csv", **options)


def simulate_heterogeneous_study(seed=1):
    learner = {"lam": {"value": 1, "spread": 1.15}, "report_noise": 0.5}
    return bb.run(create_scenario(seed=seed, **learner)).trials


def list_parameters(comparison, model):
    return set(comparison.estimates.loc[model].index)


def test_pooled_scenario_gets_spreads_by_default():
    scenario, trials = create_scenario(lam="free", **FREE_NOISE), simulate_heterogeneous_study()
    comparison = bb.compare(scenario, trials, models=["bayes", "lam", "exponents"])
    assert comparison.best("bic") == comparison.best("held_out") == "lam"
    assert list_parameters(comparison, "bayes") == {"report_noise"}
    assert "alpha.spread" in list_parameters(comparison, "exponents")
    row = comparison.table.loc["lam"]
    assert row["bic"] == pytest.approx(2 * np.log(60) + np.log(2880) - 2 * row["log_likelihood"])
    pooled = bb.compare(scenario, trials, models=["lam"], level="pooled")
    assert list_parameters(pooled, "lam") == {"lam", "report_noise"}


def test_single_participant_is_compared_without_spreads():
    trials = simulate_heterogeneous_study().query("agent == 0")
    comparison = bb.compare(create_scenario(**FREE_NOISE), trials, models=["bayes", "lam"])
    assert list_parameters(comparison, "lam") == {"lam", "report_noise"}
    assert "Best by BIC" in comparison.html()


def test_standard_error_is_that_of_the_participants_differences():
    scenarios = {
        name: create_scenario(lam=lam, report_noise=0.5) for name, lam in [("a", 0.8), ("b", 1.0)]
    }
    trials = simulate_heterogeneous_study()
    first, second = (compute_log_likelihood(scenario, trials) for scenario in scenarios.values())
    lead, error = abs((first - second).sum()), np.std(first - second, ddof=1) * np.sqrt(60)
    comparison = bb.compare(create_scenario(), trials, models=scenarios)
    assert comparison.table["delta_bic_se"].max() == pytest.approx(2 * error)
    assert comparison.table["delta_held_out"].max() == pytest.approx(lead)
    assert comparison.is_decided() == (lead > error)


@pytest.mark.parametrize(("lead", "expected"), [(2.9, False), (3.1, True)])
def test_lead_within_its_standard_error_is_undecided(lead, expected):
    trials = simulate_heterogeneous_study()
    comparison = bb.compare(create_scenario(**FREE_NOISE), trials, models=["bayes", "lam"], folds=0)
    comparison.table.loc["bayes", ["delta_bic", "delta_bic_se"]] = lead, 3
    assert comparison.best() == "lam"
    assert comparison.is_decided() is expected
    for text in (comparison.verdict, repr(comparison), comparison.html()):
        assert ("undecided between lam and bayes" in text) is not expected


@pytest.mark.parametrize(
    ("model", "learner"),
    [
        ("forgetting", {"forgetting": 0.3}),
        ("base_rate_neglect", {"beta": 0.7}),
        ("delta", {"rule": {"kind": "delta", "learning_rate": 0.2}}),
        ("bayesian_sampler", {"rule": {"kind": "bayesian_sampler", "sample_size": 5}}),
    ],
)
def test_alternative_model_is_selected_by_name(model, learner):
    data = bb.run(create_scenario(size=12, **learner, **FREE_NOISE))
    models = ["lam", "forgetting", "base_rate_neglect", "delta", "bayesian_sampler"]
    scenario = create_scenario(**FREE_NOISE)
    comparison = bb.compare(scenario, data, models=models, level="pooled", folds=0)
    assert comparison.list_contenders() == [model]
    assert (comparison.table["parameters"] == 2).all()


def test_choice_models_share_the_identified_nuisance_parameters():
    choices = extract_choices(bb.run(create_scenario(lam=1, lapse=0.2, forgetting=0.2)).trials)
    models = ["bayes", "lam", "exponents", "bayesian_sampler", "win_stay_lose_shift"]
    comparison = bb.compare(create_scenario(), choices, models=models, level="pooled", folds=0)
    assert [list_parameters(comparison, model) for model in models] == [
        {"lapse", "forgetting"},
        {"lam", "lapse", "forgetting"},
        {"alpha", "beta", "lapse", "forgetting"},
        {"sample_size", "forgetting"},
        {"lose_shift", "win_stay"},
    ]


@pytest.mark.parametrize("rival", ["forgetting", "exponents"])
def test_forgetting_is_no_default_beside_a_model_that_it_defines(rival):
    choices = extract_choices(bb.run(create_scenario(blocks=4, lam=1, lapse=0.1)).trials)
    comparison = bb.compare(
        create_scenario(blocks=4), choices, models=["bayes", rival], level="pooled", folds=0
    )
    assert list_parameters(comparison, "bayes") == {"lapse"}


def test_nuisance_parameters_follow_conditions():
    conditions = {"control": {}, "load": {"set": {"lam": {"free": 3}}}}
    scenario = create_scenario(lam={"free": 0.5}, temperature=1) | {"conditions": conditions}
    trials = bb.run(scenario).trials
    choices = extract_choices(trials).assign(condition=trials["condition"])
    comparison = bb.compare(scenario, choices, models=["bayes", "lam"], level="pooled", folds=0)
    assert {"lapse", "load.lapse"} <= list_parameters(comparison, "bayes")
    assert list_parameters(comparison, "lam") - list_parameters(comparison, "bayes") == {
        "lam",
        "load.lam",
    }


def test_scenarios_share_rows_and_nuisance_curves():
    choices = extract_choices(bb.run(create_scenario(lam=1, lapse=0.2)).trials)
    choices["age"] = choices["age"].mask(choices["agent"] == 0)
    curve, stated = {"by_age": {4: "free", 12: "free"}}, {"forgetting": 0, "temperature": 1}
    models = {
        "constant": create_scenario(lam="free", **stated),
        "by age": create_scenario(lam=curve, **stated),
        "attentive": create_scenario(lam="free", lapse=0, **stated),
    }
    comparison = bb.compare(create_scenario(), choices, models=models, level="pooled", folds=0)
    assert [fit.people for fit in comparison.fits.values()] == [59, 59, 59]
    assert list(comparison.table["parameters"]) == [3, 4, 1]


def test_scenarios_with_a_stated_spread_are_fitted_as_written():
    models = {
        "equal": create_scenario(lam="free", **FREE_NOISE),
        "varying": create_scenario(lam={"value": "free", "spread": "free"}, **FREE_NOISE),
    }
    trials = simulate_heterogeneous_study()
    comparison = bb.compare(create_scenario(), trials, models=models, folds=0)
    assert list(comparison.table["parameters"]) == [2, 3]


def test_scenarios_that_score_different_responses_are_rejected():
    rated = create_scenario(size=5, lam={"free": 1}, confidence_noise={"free": 10})
    trials = bb.run(rated).trials
    data = extract_choices(trials).assign(confidence=trials["confidence"])
    models = {"rated": rated, "unrated": create_scenario(lam="free")}
    with pytest.raises(bb.InputError, match="'rated' scores choices and confidence ratings"):
        bb.compare(rated, data, models=models)


def test_nothing_is_decided_if_choices_are_at_chance():
    choices = extract_choices(bb.run(create_scenario(size=20, lapse=1)).trials)
    comparison = bb.compare(
        create_scenario(), choices, models=["bayes", "lam"], level="pooled", folds=0, first="A"
    )
    assert not comparison.is_decided()
    assert repr(comparison).startswith(comparison.chance_warning)
    assert "Best by" not in comparison.html()


def test_model_option_takes_names_and_files(tmp_path):
    simulate_heterogeneous_study().to_parquet(tmp_path / "d.parquet")
    own_model = bb.load_scenario(create_scenario(alpha="free", **FREE_NOISE))
    (tmp_path / "own.yaml").write_text(own_model.to_yaml(), encoding="utf-8")
    outcome = run_command(
        *("fit", "cohort_study", tmp_path / "d.parquet", "--out", tmp_path / "out"),
        *("--model", "bayes", "--model", f"own={tmp_path / 'own.yaml'}"),
    )
    assert "Best by BIC: own" in outcome.stdout
    assert "Model frequencies" in outcome.stdout
    assert list(bb.load(tmp_path / "out").table.index) == ["bayes", "own"]


def test_free_forgetting_replaces_beta_under_uniform_priors():
    learner = {"lam": {"free": 1}, "forgetting": {"free": 0.2}, "report_noise": {"free": 0.3}}
    scenario = {
        "seed": 1,
        "task": {"kind": "bookbag", "trials": 8},
        "population": [{"size": 15, **learner}],
    }
    comparison = bb.compare(scenario, bb.run(scenario), level="pooled", folds=0)
    assert set(comparison.estimates.loc["exponents"].index) == {
        "alpha",
        "forgetting",
        "report_noise",
    }
    log_likelihoods = comparison.table["log_likelihood"]
    assert log_likelihoods["exponents"] == pytest.approx(log_likelihoods["lam"], abs=1e-3)
