"""Reports with perseveration, outliers and evidence noise: the simulator and both filters."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from scipy.special import expit, logit

import boundedbayes as bb
from support.report_filters import integrate_log_likelihood
from support.two_bags import (
    compute_log_likelihood,
    create_likelihood,
    create_scenario,
    encode_specified_values,
    mark_free,
    round_to_percent,
)

NOISE = {"update_noise": 0.2, "report_noise": 0.25}
MIXTURES = [
    {"perseveration": 0.3},
    {"perseveration": 0.7, "perseveration_decay": 1.5},
    {"outlier_rate": 0.15, "outlier_scale": 4},
    {"evidence_noise": 0.5},
    {"perseveration": 0.5, "perseveration_decay": 1, "outlier_rate": 0.1, "evidence_noise": 0.4},
]


class WholeUpdate(bb.UpdateRule):
    """Free α with β = 0.9, which only the sequential likelihood can score."""

    parameters = (bb.ParameterSpec("update_exponent", lower=0),)

    def update_beliefs(self, log_belief, log_likelihood, parameters):
        return 0.9 * log_belief + parameters["update_exponent"][:, None] * log_likelihood


def simulate_trials(**settings):
    return bb.run(create_scenario(**settings)).trials


def compute_predictions(scenario, data):
    likelihood = create_likelihood(scenario, data)
    return likelihood.predict_probabilities(encode_specified_values(likelihood))


def test_repeats_follow_the_intended_change_and_leave_the_belief_unchanged():
    settings = {"size": 300, "lam": 1, "report_noise": 0.4}
    intended = simulate_trials(**settings)
    trials = simulate_trials(**settings, perseveration=0.8, perseveration_decay=2)
    is_repeat = trials["report_log_odds"] == trials["prior_log_odds"]
    change = intended["report_log_odds"] - trials["prior_log_odds"]
    probability = 0.8 * np.exp(-2 * change**2)
    for rows in (probability < 0.4, probability >= 0.4, trials["trial"] == 1):
        deviation = np.sqrt((probability * (1 - probability))[rows].sum())
        assert abs((is_repeat - probability)[rows].sum()) < 4 * deviation
    assert trials["report"][~is_repeat].equals(intended["report"][~is_repeat])
    np.testing.assert_allclose(trials["belief"], intended["belief"])


def test_an_event_starts_perseveration_from_the_previous_report():
    scenario = create_scenario(blocks=1, report_noise=0.4) | {"record": ["report"]}
    scenario["events"] = [{"trial": 4, "set": {"perseveration": 1}}]
    reports = bb.run(scenario).trials.pivot(index="agent", columns="trial", values="report")
    assert (reports[2] != reports[3]).all()
    assert (reports[8] == reports[3]).all()


@pytest.mark.parametrize("noise_name", NOISE)
def test_outliers_scale_the_noise(noise_name):
    settings = {"size": 2000, "trials": 1, noise_name: 0.3}
    trials = simulate_trials(**settings, outlier_rate=0.2, outlier_scale=6)
    residuals = trials["report_log_odds"] - trials["prior_log_odds"] - trials["llr"]
    mixture = stats.Mixture([stats.Normal(sigma=0.3), stats.Normal(sigma=1.8)], weights=[0.8, 0.2])
    assert stats.kstest(residuals, mixture.cdf).pvalue > 1e-3


def test_evidence_noise_is_a_lognormal_weight_and_keeps_the_recorded_evidence():
    trials, noiseless = simulate_trials(lam=1, evidence_noise=0.6), simulate_trials(lam=1)
    weights = 2 * (trials["report_log_odds"] - trials["prior_log_odds"]) / trials["llr"]
    assert stats.kstest(np.log(weights), stats.Normal(sigma=0.6).cdf).pvalue > 1e-3
    for column in ("llr", "bayes_belief"):
        np.testing.assert_allclose(trials[column], noiseless[column])


@pytest.mark.parametrize("is_rounded", [False, True])
@pytest.mark.parametrize("noise", [NOISE | {"report_gain": 0.8}, {"update_noise": 0.3}])
@pytest.mark.parametrize("mixture", MIXTURES)
def test_kernel_agrees_with_the_sequential_likelihood(mixture, noise, is_rounded):
    settings = {"size": 6, **noise, **mixture}
    built_in = create_scenario(alpha={"free": 1.4}, beta=0.9, **settings)
    dense = create_scenario(rule=WholeUpdate(update_exponent={"free": 1.4}), **settings)
    trials = bb.run(built_in).trials
    reports = round_to_percent(trials) if is_rounded else trials.copy()
    reports.loc[3::11, "report"] = np.nan
    for compute in (compute_log_likelihood, compute_predictions):
        np.testing.assert_allclose(compute(built_in, reports), compute(dense, reports), rtol=2e-6)


@pytest.mark.parametrize("step", [None, 0.05])
@pytest.mark.parametrize("mixture", MIXTURES)
def test_kernel_agrees_with_integration_on_a_grid(mixture, step):
    parameters = {"alpha": 0.9, **NOISE, **mixture}
    scenario = create_scenario(size=5, blocks=[{"prior": {"A": 0.75, "B": 0.25}}], **parameters)
    table = bb.run(scenario).trials[["agent", "trial", "llr", "report"]]
    options, widths = {}, np.ones(len(table))
    if step:
        table["report"] = ((table["report"] / step).round() * step).round(2)
        bounds = logit(
            np.clip(np.add.outer([-step / 2, step / 2], table["report"].to_numpy()), 0, 1)
        )
        options, widths = {"scale": (0, 1, 21)}, np.nan_to_num(bounds[1] - bounds[0], posinf=1)
    else:
        table["report"] = table["report"].round(12)
        is_repeat = table["report"] == table.groupby("agent")["report"].shift(fill_value=0.75)
        resolution = np.diff(np.unique(table["report"])).min()
        widths = np.where(is_repeat, resolution / (table["report"] * (1 - table["report"])), 1)
    expected = [
        integrate_log_likelihood(rows["llr"], rows["report"], 0.75, step=step, **parameters)
        for _, rows in table.groupby("agent")
    ]
    actual = compute_log_likelihood(scenario, table, **options)
    actual += np.bincount(table["agent"], np.log(widths))
    np.testing.assert_allclose(actual, expected, atol=0.25)
    assert abs(np.mean(actual - expected)) < 0.1


@pytest.mark.parametrize("prior", [0, 0.3, 1])
@pytest.mark.parametrize("rule", [{"lam": 1}, {"budget": 0.05}])
@pytest.mark.parametrize("mixture", MIXTURES)
def test_probabilities_of_all_points_of_a_scale_sum_to_one(mixture, rule, prior):
    points = np.arange(11) / 10
    table = pd.DataFrame({"participant": range(11), "prior": prior, "llr": 1.2, "report": points})
    scenario = create_scenario(update_noise=0.6, **rule, **mixture)
    widths = np.diff(logit(np.clip(np.arange(-0.05, 1.1, 0.1), 0, 1)))
    densities = np.exp(compute_log_likelihood(scenario, table, scale=(0, 1, 11)))
    assert densities @ np.nan_to_num(widths, posinf=1) == pytest.approx(1, abs=1e-4)


def test_an_unchanged_report_on_a_continuous_scale_has_a_mass_beside_the_density():
    table = pd.DataFrame({"participant": [1, 2], "prior": 0.6, "llr": 1.0, "report": [0.6, 0.601]})
    scenario = create_scenario(lam=1, update_noise=0.5, perseveration=0.4, perseveration_decay=2)
    intended = stats.norm(logit(0.6) + 0.5, 0.5)

    def compute_repeat_probability(log_odds):
        return 0.4 * np.exp(-2 * (log_odds - logit(0.6)) ** 2)

    mass, _ = integrate.quad(lambda y: intended.pdf(y) * compute_repeat_probability(y), -6, 8)
    log_odds = logit(table["report"])
    expected = intended.pdf(log_odds) * (1 - compute_repeat_probability(log_odds))
    expected[0] += mass / (0.001 / (0.6 * 0.4))
    np.testing.assert_allclose(compute_log_likelihood(scenario, table), np.log(expected))


@pytest.mark.parametrize("is_rounded", [False, True])
@pytest.mark.parametrize("rule", [{"lam": 0.2, "forgetting": 0.1}, {"budget": 0.05}])
def test_disabled_mixture_parameters_give_the_gaussian_likelihood(rule, is_rounded):
    trials = simulate_trials(size=10, perseveration=0.3, **rule, **NOISE)
    reports = round_to_percent(trials) if is_rounded else trials
    disabled = {"perseveration": 0, "outlier_rate": 1e-300, "evidence_noise": 1e-9}
    np.testing.assert_allclose(
        compute_log_likelihood(create_scenario(**rule, **NOISE, **disabled), reports),
        compute_log_likelihood(create_scenario(**rule, **NOISE), reports),
        rtol=1e-7,
    )


def test_the_first_trial_repeats_the_report_of_trial_zero():
    table = pd.DataFrame({"trial": [0, 1, 2], "llr": [np.nan, 1, 1], "report": [0.4, 0.4, np.nan]})
    scenario = create_scenario(lam=1, update_noise=0.5, perseveration=0.25)
    predictions = compute_predictions(scenario, table.assign(participant=1))
    assert predictions[1] == pytest.approx(0.25 * 0.4 + 0.75 * expit(logit(0.4) + 0.5))


def test_predictions_of_a_block_without_reports_are_the_simulated_means():
    scenario = create_scenario(size=4000, blocks=1, lam=1, report_noise=1e-3, perseveration=0.5)
    scenario["task"] |= {"script": [["red"], ["red"], ["blue"], ["red"]], "trials": 4}
    trials = bb.run(scenario).trials
    table = trials.loc[trials["agent"] < 2, ["agent", "trial", "llr", "report"]]
    table.loc[table["agent"] == 0, "report"] = np.nan
    expected = trials.groupby("trial")["report"].mean()
    np.testing.assert_allclose(compute_predictions(scenario, table)[:4], expected, atol=0.006)


@pytest.mark.parametrize("is_rounded", [False, True])
@pytest.mark.parametrize(
    "truth",
    [
        {"report_noise": 0.3, "perseveration": 0.6, "perseveration_decay": 1.0},
        {"update_noise": 0.2, "report_noise": 0.2, "outlier_rate": 0.1, "outlier_scale": 5.0},
        {"update_noise": 0.15, "evidence_noise": 0.5, "perseveration": 0.2},
    ],
)
def test_parameters_are_recovered(truth, is_rounded):
    truth = {"lam": 1.5} | truth
    scenario = create_scenario(size=80, **mark_free(**truth))
    trials = bb.run(scenario).trials
    estimates = bb.fit(scenario, round_to_percent(trials) if is_rounded else trials).estimates
    for name, value in truth.items():
        estimate, error = estimates.loc[name, ["estimate", "se"]]
        assert abs(estimate - value) < 4 * error < 0.6 * value, name


def test_evidence_noise_is_recovered_under_a_budget():
    scenario = create_scenario(size=60, **mark_free(budget=0.05, evidence_noise=0.6), **NOISE)
    estimates = bb.fit(scenario, bb.run(scenario)).estimates
    assert (abs(estimates["estimate"] - [0.05, 0.6]) < 4 * estimates["se"]).all()


@pytest.mark.parametrize("name", ["outlier_scale", "perseveration_decay"])
def test_a_parameter_without_its_prerequisite_is_refused(name):
    with pytest.raises(bb.InputError, match=f"`{name}` has no effect while"):
        bb.fit(create_scenario(**{name: "free"}), simulate_trials(report_noise=0.3))


def test_choices_refuse_evidence_noise():
    scenario = create_scenario(lam={"free": 1}, evidence_noise=0.3)
    with pytest.raises(bb.InputError, match="cannot include `evidence_noise`"):
        bb.fit(scenario, bb.run(scenario), columns={"response": "response"})
