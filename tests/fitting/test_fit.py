"""Fits recover the simulated parameters, and reject those that the data cannot identify."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit

import boundedbayes as bb
from support.command import run_command
from support.two_bags import (
    compute_log_likelihood,
    create_age_curve,
    create_scenario,
    extract_choices,
    mark_free,
    round_to_percent,
)

FREE_NOISE = mark_free(report_noise=0.4)
BLOCKS = [{"prior": {"A": p, "B": 1 - p}, "repeat": n} for p, n in [(0.5, 4), (0.75, 2), (0.25, 2)]]
NO_ERRORS = {"lapse": 0, "forgetting": 0, "temperature": 1}
AGE_SCENARIO = create_scenario(
    blocks=BLOCKS, trials=5, lam=create_age_curve(0.4, -0.1, 0.5), **mark_free(report_noise=0.5)
)


def assert_parameters_recovered(scenario, convert_trials=None, **options):
    """Within 1.75 half-widths of the interval, which is about 3.5 standard errors."""
    result = bb.run(scenario)
    fit = bb.fit(scenario, convert_trials(result.trials) if convert_trials else result, **options)
    assert fit.solution.optimum.has_converged.all()
    true_values = bb.load_scenario(scenario).free
    assert set(fit.values) == set(true_values)
    for row in fit.estimates.itertuples():
        lower_margin, upper_margin = row.estimate - row.low, row.high - row.estimate
        assert -1.75 * lower_margin <= true_values[row.key] - row.estimate <= 1.75 * upper_margin, (
            fit
        )
        assert row.high - row.low < max(1.5 * abs(true_values[row.key]), 0.25), fit
    return fit


@pytest.fixture(scope="module")
def trials():
    return bb.run(AGE_SCENARIO).trials


@pytest.fixture(scope="module")
def hierarchical_fit(trials):
    return bb.fit(AGE_SCENARIO, trials)


@pytest.mark.parametrize(
    "learner",
    [
        mark_free(alpha=0.6, beta=0.9, forgetting=0.1, update_noise=0.3, report_gain=0.8)
        | FREE_NOISE,
        mark_free(budget=0.02) | FREE_NOISE,
        mark_free(budget=0.02, update_noise=0.3) | FREE_NOISE,
        {"budget": {"value": {"free": 0.02}, "spread": {"free": 0.5}}} | FREE_NOISE,
        {"lam": {"by_age": {4: {"free": 3}, 12: {"free": 0.5}}, "spread": {"free": 0.3}}}
        | FREE_NOISE,
        {"lam": {"lognormal": [{"free": 0.5}, {"free": 0.4}]}} | FREE_NOISE,
    ],
)
def test_parameters_are_recovered_from_reports(learner):
    assert_parameters_recovered(create_scenario(**learner))


@pytest.mark.parametrize(
    "learner",
    [
        mark_free(lam=1, lapse=0.1),
        mark_free(lam=2, lapse=0.1) | {"response": "best", "samples": 5},
        {"lam": create_age_curve(0.5, -0.2, 0.8)},
    ],
)
def test_parameters_are_recovered_from_choices(learner):
    assert_parameters_recovered(create_scenario(size=200, **NO_ERRORS | learner), extract_choices)


@pytest.mark.parametrize("name", ["cohort_study", "longitudinal"])
def test_parameters_of_bundled_studies_are_recovered(name):
    assert_parameters_recovered(name)


def test_parameters_are_recovered_per_cohort_condition_and_block_type():
    curve = {"log_linear": {"intercept": {"free": 0.5}, "covariates": mark_free(span=-0.4)}}
    scenario = create_scenario(
        blocks=[{"name": "plain"}, {"name": "load", "set": mark_free(lam=6)}]
    )
    scenario["population"] = [
        {"cohort": "young", "size": 30, "covariates": {"span": {"normal": [0, 1]}}, "lam": curve},
        {"cohort": "old", "size": 30, "lam": {"free": 0.3}},
    ]
    scenario["conditions"] = {
        name: {"set": mark_free(report_noise=v)} for name, v in [("a", 0.2), ("b", 0.6)]
    }
    fit = assert_parameters_recovered(scenario)
    assert {"young.lam.span", "old.lam", "load.lam", "b.report_noise"} < set(fit.estimates.index)


@pytest.mark.parametrize("noise", ["update_noise", "report_noise"])
def test_censoring_removes_the_bias_of_clipping(noise):
    scenario = create_scenario(**mark_free(alpha=2, beta=1, **{noise: 0.5}))
    data = round_to_percent(bb.run(scenario).trials)
    assert data["report"].isin([0, 100]).mean() > 0.2
    estimates = bb.fit(scenario, data).estimates["estimate"]
    assert estimates[["alpha", "beta"]].tolist() == pytest.approx([2, 1], rel=0.03)
    assert bb.regress(data, clip=0.01).alpha < 1.7


@pytest.mark.parametrize("noise", ["update_noise", "report_noise"])
@pytest.mark.parametrize("step", [1, 5])
def test_rounding_near_the_ends_does_not_bias_lam(noise, step):
    scenario = create_scenario(size=400, **mark_free(lam=0.25, **{noise: 0.5}))
    scenario["task"]["bags"] = {"A": {"red": 9, "blue": 1}, "B": {"red": 1, "blue": 9}}

    def round_reports(trials):
        report = (100 * trials["report"] / step).round() * step
        return extract_choices(trials).drop(columns="response").assign(report=report)

    assert_parameters_recovered(scenario, round_reports, scale={"report": 100, "prior": 1})


def test_slope_is_undefined_when_lam_is_zero():
    trials = bb.run(create_scenario(report_noise=0.5, alpha=1.02)).trials
    fit = bb.fit(create_scenario(lam=create_age_curve(0, 0, 0.5), report_noise="free"), trials)
    assert fit.estimates.loc["lam.intercept", "at_bound"]
    assert fit.estimates.loc["lam.slope", ["estimate", "p"]].isna().all()
    assert "no trend" in repr(fit)
    with pytest.raises(bb.InputError, match="no estimates of lam by age"):
        fit.plot.by_age()


def test_over_inference_is_detected_under_budget():
    trials = bb.run(create_scenario(report_noise=0.5, alpha=1.5)).trials
    assert bb.fit(create_scenario(budget="free"), trials).no_lam_fits


def test_age_trend_in_report_gain_gives_warning(hierarchical_fit):
    gain = {"log_linear": {"intercept": -0.6, "slope": 0.08, "at_age": 8}}
    trials = bb.run(create_scenario(report_gain=gain, report_noise=0.5)).trials
    assert "Slider use fits these data better" in repr(bb.fit(AGE_SCENARIO, trials))
    assert not hierarchical_fit.warnings


def test_stated_priors_at_the_ends_are_censored():
    rng = np.random.default_rng(0)
    prior, llr = rng.normal(0, 4, 6000), rng.normal(0, 2, 6000)
    report = 0.9 * prior + 0.6 * llr + rng.normal(0, 0.7, 6000)
    data = pd.DataFrame({"participant": np.arange(6000) // 20, "llr": llr})
    data = data.assign(prior=(100 * expit(prior)).round(), report=(100 * expit(report)).round())
    estimates = bb.fit(create_scenario(alpha="free", beta="free"), data).estimates["estimate"]
    assert estimates.tolist() == pytest.approx([0.6, 0.9, 0.7], abs=0.025)


def test_free_exponents_with_update_noise_match_regression(trials):
    fit = bb.fit(create_scenario(alpha="free", beta="free", update_noise="free"), trials)
    regression, (alpha, beta, _) = bb.regress(trials), fit.estimates.itertuples()
    assert (alpha.estimate, beta.estimate) == pytest.approx(
        (regression.alpha, regression.beta), rel=1e-5
    )
    assert alpha.se == pytest.approx(regression.alpha_se, rel=0.01)


def test_optimum_and_hessian_match_scipy(trials, hierarchical_fit):
    likelihood = hierarchical_fit.solution.likelihood

    def compute_terms(values):
        pairs = zip(likelihood.transforms.values(), values, strict=True)
        point = [transform.encode(value) for transform, value in pairs]
        return likelihood.compute_log_likelihood(np.array(point)[None, None])[:, 0]

    def compute_loss(values):
        return -compute_terms(values).sum()

    optimum = optimize.minimize(compute_loss, [0.3, 0, 0.4, 0.6], method="Nelder-Mead", tol=1e-5)
    np.testing.assert_allclose(hierarchical_fit.estimates["estimate"], optimum.x, atol=1e-3)
    steps = 0.004 * np.eye(4)
    corners = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    hessian = [
        [sum(s * t * compute_loss(optimum.x + s * a + t * b) for s, t in corners) for a in steps]
        for b in steps
    ]
    solution = hierarchical_fit.solution
    derivatives = [
        (transform.decode(x + 1e-6) - transform.decode(x)) / 1e-6
        for transform, x in zip(
            likelihood.transforms.values(), solution.optimum.coordinates[0], strict=True
        )
    ]
    inverse = np.linalg.inv(np.array(hessian) / 0.008**2)
    np.testing.assert_allclose(
        np.diag(np.linalg.inv(solution.optimum.information[0])) ** 0.5 * derivatives,
        np.diag(inverse) ** 0.5,
        rtol=0.01,
    )
    scores = np.array(
        [(compute_terms(optimum.x + a) - compute_terms(optimum.x - a)) / 0.008 for a in steps]
    )
    variances = np.maximum(np.diag(inverse), np.diag(inverse @ scores @ scores.T @ inverse))
    np.testing.assert_allclose(
        hierarchical_fit.estimates["se"], np.sqrt(variances * 60 / 58), rtol=0.01
    )
    assert compute_log_likelihood(hierarchical_fit.scenario, trials).sum() == pytest.approx(
        hierarchical_fit.log_likelihood
    )
    assert hierarchical_fit.bic == pytest.approx(4 * np.log(2400) + 2 * optimum.fun)


def test_per_participant_fits_match_least_squares(trials):
    participants = bb.fit(AGE_SCENARIO, trials, level="participant").participants
    blocks = trials.groupby(["agent", "block"])
    evidence = blocks["llr"].cumsum()
    log_odds_change = trials["report_log_odds"] - blocks["prior_log_odds"].transform("first")
    sums = (
        pd.DataFrame({"xy": evidence * log_odds_change, "xx": evidence**2})
        .groupby(trials["agent"])
        .sum()
    )
    np.testing.assert_allclose(
        1 / (1 + participants["lam"]), (sums.xy / sums.xx).clip(0, 1), atol=1e-4
    )


def test_posterior_intervals_cover_true_values(hierarchical_fit):
    true_values, participants = bb.run(AGE_SCENARIO).agents["lam"], hierarchical_fit.participants
    assert true_values.between(participants["lam_low"], participants["lam_high"]).mean() > 0.85
    assert np.corrcoef(np.log(true_values), np.log(participants["lam"]))[0, 1] > 0.85


def test_band_at_reference_age_matches_intercept_interval(hierarchical_fit):
    curves, intercept = hierarchical_fit.curves, hierarchical_fit.estimates.loc["lam.intercept"]
    for name in ("estimate", "low", "high"):
        value_at_age_8 = np.interp(8, curves["age"], np.log(curves[name]))
        assert value_at_age_8 == pytest.approx(intercept[name], abs=1e-3)


def test_level_adds_or_removes_spread(trials):
    assert "lam.spread" not in bb.fit(AGE_SCENARIO, trials, level="pooled").estimates.index
    assert (
        "lam.spread"
        in bb.fit(create_scenario(lam="free"), trials, level="hierarchical").estimates.index
    )


@pytest.mark.parametrize("lam", [1.1, create_age_curve(0, -0.1, 0.5)])
def test_noise_free_reports_are_fitted_exactly(lam):
    result = bb.run(create_scenario(lam=lam))
    fit = bb.fit(create_scenario(lam="free" if lam == 1.1 else lam), result)
    np.testing.assert_allclose(fit.participants["lam"], result.agents["lam"], rtol=1e-4)
    assert "estimates update_noise and report_noise" in repr(fit)


def test_an_estimate_at_a_bound_has_a_one_sided_interval():
    data = pd.DataFrame({"participant": 1, "prior": 0.5, "llr": [1.0] * 25})
    data["report"] = expit(np.linspace(0.6, 1.6, 25))
    fit = bb.fit(create_scenario(lam="free", report_noise=0.5), data)
    lam = fit.estimates.loc["lam"]
    # The log-likelihood is −(α − 1.1)²/(2·0.1²), and falls by 1.92 from its value at α = 1.
    alpha = 1.1 - np.hypot(0.1, 0.1 * stats.norm.ppf(0.975))
    assert (lam["estimate"], lam["low"], lam["at_bound"]) == (0, 0, True)
    assert lam["high"] == pytest.approx(1 / alpha - 1, rel=0.01)
    assert "at bound" in repr(fit)
    assert not fit.no_lam_fits


def test_inactive_budget_is_at_bound():
    budget = bb.fit(
        create_scenario(budget="free", **FREE_NOISE),
        bb.run(create_scenario(alpha=1.1, **FREE_NOISE)),
    ).estimates.iloc[0]
    assert budget["at_bound"]
    assert 0.05 < budget["low"] < 0.1  # Bayes's largest update here costs 0.09 nats


@pytest.mark.parametrize("lam", ["free", create_age_curve(0, 0, 0.5)])
@pytest.mark.parametrize("beta", [1, 0.7])
def test_over_inference_sets_no_lam_fits(lam, beta):
    fit = bb.fit(
        create_scenario(lam=lam), bb.run(create_scenario(alpha=1.3, beta=beta, update_noise=0.3))
    )
    assert fit.no_lam_fits
    assert "No λ fits" in repr(fit)


def test_uniform_prior_gives_slider_confound_warning(hierarchical_fit):
    flat_prior_scenario = create_scenario(blocks=2, lam={"free": 1}, **FREE_NOISE)
    assert "cannot tell λ from slider use" in repr(
        bb.fit(flat_prior_scenario, bb.run(flat_prior_scenario))
    )
    assert not hierarchical_fit.warnings


def test_rows_without_age_or_report_are_counted(trials):
    data = trials.assign(age=trials["age"].mask(trials["agent"] == 3))
    data.loc[(data["agent"] == 5) & (data["trial"] == 2), "report"] = np.nan
    fit = bb.fit(AGE_SCENARIO, data.sample(frac=1, random_state=0))
    assert fit.usage == "Used 2,352 of 2,400 rows. Not used: 8 with no report; 40 with no age."
    assert fit.people == len(fit.participants) == 59


def test_rows_with_infinite_llr_are_excluded():
    scenario = create_scenario(blocks=4, **mark_free(lam=1), **FREE_NOISE)
    scenario["task"]["bags"] = {"A": {"red": 8, "blue": 1, "gold": 1}, "B": {"red": 3, "blue": 7}}
    assert "rules out a bag" in assert_parameters_recovered(scenario).usage


def select_first_trials(trials):
    return trials[trials["trial"] == 1]


@pytest.mark.parametrize(
    ("learner", "convert_trials", "message"),
    [
        ({"lam": 1}, None, "nothing to fit"),
        (
            {"lapse": "free"},
            lambda table: table.drop(columns="response"),
            "`lapse` has no effect on reports",
        ),
        ({"report_noise": "free"}, extract_choices, "`report_noise` has no effect on choices"),
        ({"lam": "free", "update_noise": 0.1}, extract_choices, "cannot include `update_noise`"),
        ({"lam": "free", "response": "best"}, extract_choices, "only which bag is more probable"),
        ({"samples": "free"}, extract_choices, "`samples` has no effect on choices"),
        ({"lam": "free", "stop_at": 90}, None, "`stop_at`"),
        ({"lam": {"uniform": ["free", 2]}}, None, "by `spread`, not by `uniform`"),
        ({"lam": "free", "update_noise": 0, "report_noise": 0}, None, "both kinds of noise at 0"),
        ({"lam": "free", "age": "free"}, None, "population.0.age is free"),
        (
            {"lam": "free", "report_gain": "free"},
            lambda table: table[table["block"] < 5],
            "only the product",
        ),
        (
            mark_free(update_noise=1, report_noise=1),
            select_first_trials,
            "`update_noise` and `report_noise`",
        ),
        (
            mark_free(alpha=1, beta=1, report_gain=1),
            select_first_trials,
            "`alpha`, `beta`, .* confounded",
        ),
        (
            mark_free(beta=1, forgetting=0),
            lambda table: table[table["block"] < 5],
            "`beta` and `forgetting`",
        ),
        (mark_free(forgetting=0.1), select_first_trials, "no information about `forgetting`"),
        (
            {"budget": create_age_curve(0, 0, 1)},
            lambda table: table.assign(age=5),
            "intercept` and `budget.slope",
        ),
        (
            {"lam": create_age_curve(0, 0, 1)},
            lambda table: table[table["agent"] < 2],
            "at least 3 participants",
        ),
        (
            {"lam": create_age_curve(0, 0, 1)},
            lambda table: table.assign(age=table["trial"]),
            "participant 0 has age",
        ),
        (
            {"lam": create_age_curve(0, 0, 1)},
            lambda table: table.drop(columns="age"),
            "no 'age' column",
        ),
        ({"lam": "free"}, lambda table: table.head(1), "too few responses"),
    ],
)
def test_unidentifiable_or_unsupported_parameters_are_rejected(
    trials, learner, convert_trials, message
):
    with pytest.raises(bb.InputError, match=message):
        bb.fit(create_scenario(**learner), convert_trials(trials) if convert_trials else trials)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"network": {"generator": "complete"}}, "`network`"),
        ({"events": [{"trial": 2, "set": {"lam": 3}}]}, "`events`"),
        (
            {"task": {"kind": "bookbag", "bags": {k: {"red": 1} for k in "ABC"}}},
            "no 'observation' column",
        ),
        ({"population": [{"cohort": c, "size": 1, "lam": "free"} for c in "ab"]}, "no cohort 'age"),
    ],
)
def test_unsupported_designs_are_rejected(trials, overrides, message):
    with pytest.raises(bb.InputError, match=message):
        bb.fit(create_scenario(lam="free") | overrides, trials)


def test_predictions_preserve_row_order_and_match_belief():
    scenario = create_scenario(size=5, **mark_free(lam=1), report_noise=1e-3)
    shuffled = bb.run(scenario).trials.sample(frac=1, random_state=0)
    predicted = bb.fit(scenario, shuffled).predict(shuffled)
    np.testing.assert_allclose(predicted["predicted_report"], shuffled["belief"], atol=1e-3)


@pytest.mark.parametrize(
    ("convert_trials", "column"), [(None, "predicted_report"), (extract_choices, "p_first")]
)
def test_a_table_with_no_responses_is_predicted(convert_trials, column):
    trials = bb.run(create_scenario(blocks=2, lam=1, report_noise=0.3)).trials
    fit = bb.fit(
        create_scenario(blocks=2, lam="free", **NO_ERRORS),
        convert_trials(trials) if convert_trials else trials,
    )
    predicted = fit.predict(trials[["agent", "block", "trial", "llr"]])[column]
    evidence = trials.groupby(["agent", "block"])["llr"].cumsum()
    np.testing.assert_allclose(predicted, expit(evidence / (1 + fit.values["population.0.lam"])))


@pytest.mark.parametrize("level", [None, "participant"])
def test_fit_round_trips_through_directory(tmp_path, trials, level):
    fit = bb.fit(AGE_SCENARIO, trials, level=level, predict=trials.head(200), out=tmp_path / "a")
    loaded = bb.load(tmp_path / "a")
    assert repr(loaded) == repr(fit)
    report_html = (tmp_path / "a" / "report.html").read_text(encoding="utf-8")
    assert bb.report(tmp_path / "a").read_text(encoding="utf-8") == report_html
    pd.testing.assert_frame_equal(loaded.predict(trials.head(200)), fit.predictions)
    assert len(bb.run(tmp_path / "a" / "scenario.yaml").trials) == 2400
    with pytest.raises(bb.InputError, match="not empty"):
        fit.save(tmp_path / "a")


def test_scenario_name_is_html_escaped(trials):
    fit = bb.fit(create_scenario(lam="free") | {"name": "<script>"}, trials)
    assert "<script>" not in fit.html() + fit._repr_html_()


def test_fit_command_writes_estimates_and_predictions(tmp_path, trials):
    round_to_percent(trials).rename(columns={"report": "Guess"}).to_csv(
        tmp_path / "d.csv", index=False
    )
    arguments = ("fit", "cohort_study", tmp_path / "d.csv", "--column", "report=Guess", "--out")
    outcome = run_command(*arguments, tmp_path / "fit", "--predict", tmp_path / "d.csv")
    assert (outcome.exit_status, outcome.stderr) == (0, "")
    assert "lam.slope" in outcome.stdout
    assert pd.read_csv(tmp_path / "fit" / "predictions.csv")["predicted_report"].notna().all()
    failure = run_command(*arguments, tmp_path / "bad", "--set", "population.0.lapse=free")
    assert failure.exit_status == 2
    assert not (tmp_path / "bad").exists()


def test_zero_spread_gives_participant_intervals():
    def create_scripted_scenario(lam):
        task = {"kind": "bookbag", "script": ["red", "red", "blue", "red"] * 3}
        return {
            "seed": 1,
            "task": task,
            "population": [{"size": 1, "lam": lam, "update_noise": 0.2}],
        }

    single_agent_trials = bb.run(create_scripted_scenario(1)).trials
    clones = pd.concat([single_agent_trials.assign(agent=index) for index in range(8)])
    fit = bb.fit(create_scripted_scenario({"value": "free", "spread": "free"}), clones)
    assert fit.estimates.at_bound.tolist() == [False, True]
    assert fit.participants.lam.notna().all()
    participants = fit.participants
    assert participants.lam.between(participants.lam_low, participants.lam_high, "neither").all()


@pytest.mark.parametrize("key", ["level", "own_points"])
def test_manifest_with_missing_key_is_rejected(tmp_path, hierarchical_fit, key):
    manifest_path = hierarchical_fit.save(tmp_path / "fit") / "run.json"
    manifest = json.loads(manifest_path.read_bytes())
    del manifest[key]
    manifest_path.write_text(json.dumps(manifest))
    with pytest.raises(bb.InputError, match=key):
        bb.load(tmp_path / "fit")
