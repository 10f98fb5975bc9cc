"""Reports with a column for each hypothesis: simulation, reading, the likelihood and recovery."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax

import boundedbayes as bb
from support.recovery import assert_recovered
from support.two_bags import compute_log_likelihood, mark_free

COLORS = ["red", "blue", "green"]
SHARES = np.array([[0.6, 0.2, 0.2], [0.2, 0.6, 0.2], [0.1, 0.3, 0.6]])
BAGS = {
    name: dict(zip(COLORS, row, strict=True))
    for name, row in zip("ABC", SHARES.tolist(), strict=True)
}
PRIOR = {"A": 0.6, "B": 0.3, "C": 0.1}
COLUMNS = ["report_A", "report_B", "report_C"]


def create_scenario(*, size=40, task=None, **learner):
    task = {"kind": "bookbag", "bags": BAGS, "blocks": 4, "trials": 10} | (task or {})
    return {"seed": 1, "task": task, "population": [{"size": size, **learner}]}


def simulate_table(scenario, unit=1, decimals=None):
    """A table as a lab would save it, with an `observation` column."""
    result = bb.run(scenario)
    colors = result.stimuli.columns.difference(["agent", "block", "trial", "truth"])
    reports = unit * result.trials.filter(regex="^report_[A-Z]$")
    table = result.trials[["agent", "block", "trial"]]
    table = table.assign(observation=result.stimuli[colors].idxmax(axis=1))
    return table.join(reports if decimals is None else reports.round(decimals))


def get_estimates(scenario, table, **options):
    return bb.fit(scenario, table, **options).estimates["estimate"]


def test_columns_are_recorded_under_report_noise_or_on_request():
    assert "report_A" not in bb.run(create_scenario(lam=1)).trials
    trials = bb.run(create_scenario(lam=1) | {"record": [*COLUMNS, "belief"]}).trials
    np.testing.assert_allclose(trials["report_A"], trials["belief"])
    trials = bb.run(create_scenario(lam=1, report_noise=0.5)).trials
    np.testing.assert_allclose(trials[COLUMNS].sum(axis=1), 1)
    assert trials["report"].equals(trials["report_A"])


def test_likelihood_is_the_normal_density_of_the_simulated_log_ratios():
    settings = {"lam": 1, "report_noise": 0.4, "report_gain": 0.7, "task": {"prior": PRIOR}}
    result = bb.run(scenario := create_scenario(size=100, **settings))
    counts = result.stimuli.groupby(["agent", "block"])[COLORS].cumsum().to_numpy()
    mean = 0.7 * (np.log(list(PRIOR.values())) + counts @ np.log(SHARES).T / 2)
    residuals = np.log(result.trials[COLUMNS].to_numpy()) - mean
    ratios, covariance = residuals[:, 1:] - residuals[:, :1], 0.16 * np.array([[1, 0.5], [0.5, 1]])
    np.testing.assert_allclose(np.cov(ratios.T), covariance, atol=0.012)
    densities = stats.multivariate_normal(cov=covariance).logpdf(ratios)
    expected = np.bincount(result.trials["agent"], densities)
    np.testing.assert_allclose(compute_log_likelihood(scenario, result), expected, rtol=1e-7)


@pytest.mark.parametrize("settings", [{}, {"outlier_rate": 0.2}, {"perseveration": 0.3}])
def test_likelihood_ratios_of_whole_percentages_match_simulated_frequencies(settings):
    task = {"blocks": 1, "trials": 1, "script": [["red"] * 5], "prior": PRIOR}
    scenarios = [
        create_scenario(size=200_000, task=task, lam=lam, report_noise=0.6, **settings)
        for lam in (0, 0.2)
    ]
    counts = [
        (100 * bb.run(each | {"record": COLUMNS}).trials[COLUMNS]).round().value_counts()
        for each in scenarios
    ]
    counts = pd.concat(counts, axis=1).dropna().loc[lambda frame: frame.min(axis=1) > 2000]
    table = counts.index.to_frame(index=False).assign(trial=1, observation="red " * 5)
    table["participant"] = range(len(table))
    assert (table["report_C"] == 0).any()
    first, second = (compute_log_likelihood(s, table, scale=(0, 100, 101)) for s in scenarios)
    np.testing.assert_allclose(
        first - second, np.log(counts.iloc[:, 0] / counts.iloc[:, 1]), atol=0.12
    )


@pytest.mark.parametrize(
    ("unit", "decimals", "options"),
    [(1, None, {}), (100, 0, {}), (1, 3, {}), (10, 0, {"scale": 10})],
)
def test_parameters_are_recovered_on_any_scale(unit, decimals, options):
    truth = {"lam": 0.1, "report_noise": 0.5}
    table = simulate_table(create_scenario(size=50, **truth), unit, decimals)
    fit = bb.fit(create_scenario(lam="free"), table, **options)
    assert_recovered(fit, **truth)


@pytest.mark.parametrize(
    "truth",
    [
        {"lam": 1.0, "report_gain": 0.7, "forgetting": 0.1},
        {"budget": 0.05, "perseveration": 0.3},
        {"alpha": 0.8, "outlier_rate": 0.1, "outlier_scale": 4.0},
    ],
)
@pytest.mark.parametrize("decimals", [None, 0])
def test_response_parameters_are_recovered(truth, decimals):
    truth = truth | {"report_noise": 0.4}
    scenario = create_scenario(task={"prior": PRIOR}, **mark_free(**truth))
    assert_recovered(bb.fit(scenario, simulate_table(scenario, 100, decimals)), **truth)


def test_a_whole_update_rule_is_recovered_in_a_custom_task():
    biases = np.array([0.2, 0.4, 0.6, 0.8])
    task = bb.CustomTask(
        hypotheses=[str(bias) for bias in biases],
        observations=["heads", "tails"],
        log_likelihood=lambda side: np.log(biases if side == "heads" else 1 - biases),
    )
    rule = {"kind": "delta", "learning_rate": {"free": 0.2}}
    scenario = {"task": task, "population": [{"size": 50, "rule": rule, "report_noise": 0.3}]}
    assert_recovered(bb.fit(scenario, bb.run(scenario, seed=1)), learning_rate=0.2)


def test_reports_do_not_depend_on_the_previous_choice():
    truth = {"lose_shift": 0.6, "win_stay": 0.85}
    rule = {"kind": "win_stay_lose_shift", **mark_free(**truth)}
    scenario = create_scenario(size=20, rule=rule, report_noise={"free": 0.3}, samples=2)
    assert_recovered(bb.fit(scenario, bb.run(scenario)), report_noise=0.3, **truth)


def test_eliminated_hypotheses_do_not_bias_the_estimates():
    bags = BAGS | {"C": {"blue": 0.4, "green": 0.6}, "D": {"red": 0.9, "blue": 0.1}}
    truth = {"lam": 1.0, "report_noise": 0.4, "perseveration": 0.3}
    scenario = create_scenario(size=60, task={"bags": bags}, **mark_free(**truth))
    assert_recovered(bb.fit(scenario, simulate_table(scenario, 100, 0)), **truth)


def test_rows_near_the_total_are_normalized_and_others_are_refused():
    scenario = create_scenario(size=10, **mark_free(lam=1.0, report_noise=0.4))
    table = simulate_table(scenario, 100)
    scaled = table.copy()
    scaled.loc[table[COLUMNS].max(axis=1) < 60, COLUMNS] *= 1.04
    np.testing.assert_allclose(
        get_estimates(scenario, scaled), get_estimates(scenario, table), 1e-5
    )
    table.loc[5, COLUMNS] = [50, 20, 10]
    with pytest.raises(
        bb.InputError, match="report_A to report_C sum to 80, but must sum to about"
    ):
        bb.fit(scenario, table)


def test_ratings_need_their_scale():
    scenario = create_scenario(size=60, **mark_free(lam=2.0, report_noise=0.5))
    table = simulate_table(scenario, 6, 0)
    table[COLUMNS] += 1
    with pytest.raises(bb.InputError, match=r"typically sum to 9, .* --scale"):
        bb.fit(scenario, table)
    assert_recovered(bb.fit(scenario, table, scale=(1, 7)), lam=2.0, report_noise=0.5)


def test_missing_columns_and_rows():
    scenario = create_scenario(size=5, lam={"free": 1.0}, report_noise=0.4)
    table = simulate_table(scenario)
    with pytest.raises(bb.InputError, match="report_C"):
        bb.fit(scenario, table.drop(columns="report_C"))
    table.loc[:6, COLUMNS] = np.nan
    assert "7 with no report" in bb.fit(scenario, table).usage


def test_blocks_may_have_different_hypotheses():
    blocks = [{"bags": BAGS}, {"bags": {"B": BAGS["B"], "D": {"red": 0.9, "blue": 0.1}}}]
    blocks[1]["bags"]["B"] = {"red": 0.3, "blue": 0.7}
    scenario = create_scenario(task={"blocks": blocks}, **mark_free(lam=1.0, report_noise=0.4))
    table = simulate_table(scenario)
    assert table["report_D"].isna().equals(table["block"] == 1)
    assert_recovered(bb.fit(scenario, table), lam=1.0, report_noise=0.4)
    table.loc[0, [*COLUMNS, "report_D"]] = 0.25
    with pytest.raises(bb.InputError, match=r"report_D is '0\.25', but the row's block does not"):
        bb.fit(scenario, table)


@pytest.mark.parametrize("decimals", [None, 0])
def test_two_hypotheses_give_the_fit_of_a_single_column(decimals):
    bags = {"A": {"red": 0.7, "blue": 0.3}, "B": {"red": 0.3, "blue": 0.7}}
    scenario = create_scenario(size=10, task={"bags": bags}, **mark_free(lam=1, update_noise=0.3))
    assert "report_A" not in bb.run(scenario).trials
    table = simulate_table(scenario | {"record": COLUMNS[:2]}, 100, decimals)
    single = table.drop(columns="report_B").rename(columns={"report_A": "report"})
    np.testing.assert_allclose(
        get_estimates(scenario, table), get_estimates(scenario, single), 1e-6
    )
    with pytest.raises(bb.InputError, match="the columns disagree"):
        bb.fit(scenario, table.assign(report=table["report_B"]))


def test_a_table_without_reports_is_predicted():
    scenario = create_scenario(size=10, lam={"free": 1.0}, report_noise=0.4)
    fit = bb.fit(scenario, simulate_table(scenario))
    table = pd.DataFrame({"participant": 1, "trial": [1, 2], "observation": ["red", "green"]})
    log_likelihood = np.log(SHARES[:, [0, 2]]).T.cumsum(axis=0)
    expected = softmax(log_likelihood / (1 + fit.estimates.loc["lam", "estimate"]), axis=1)
    predictions = fit.predict(table).filter(regex="^predicted_report")
    np.testing.assert_allclose(predictions, expected[:, [0, 0, 1, 2]])
    assert "cannot tell λ from slider use" in fit.html()


def test_choices_are_fitted_on_request():
    scenario = create_scenario(size=5, lam={"free": 1.0}, report_noise=0.4, lapse=0, forgetting=0)
    fit = bb.fit(scenario, result := bb.run(scenario), columns={"response": "response"})
    assert "p_first" in fit.predict(result)


def test_two_bag_parameters_are_refused():
    with pytest.raises(bb.InputError, match="exactly two bags"):
        bb.run(create_scenario(update_noise=0.3))


def test_rules_are_compared():
    table = simulate_table(create_scenario(size=15, budget=0.05, report_noise=0.3), 100, 0)
    comparison = bb.compare(
        create_scenario(), table, models=["lam", "budget"], folds=0, level="pooled"
    )
    assert comparison.best("bic") == "budget"
