"""A rule, a task and a choice model from outside the package work wherever built-in ones do."""

import numpy as np
import pytest
from scipy.stats import poisson

import boundedbayes as bb
from extensions.bus_arrivals import BusArrivals
from extensions.partial_adjustment import PartialAdjustment
from extensions.power_choice import PowerChoice

RATES = np.array([2.0, 3.0, 4.5])


def create_scenario(adjustment, *, size=120, **settings):
    cohort = {"size": size, "rule": PartialAdjustment(adjustment=adjustment), **settings}
    return {"seed": 1, "task": BusArrivals(blocks=4, trials=8), "population": [cohort]}


def compute_expected_beliefs(result, adjustment):
    """Each row's belief, by plain loops over the run's stimuli."""
    beliefs = []
    stimuli = result.stimuli.sort_values(["agent", "block", "trial"])
    for _, block in stimuli.groupby(["agent", "block"]):
        belief = np.full(3, 1 / 3)
        for observation in block["observation"]:
            joint = belief * poisson.pmf(int(observation), RATES)
            belief = belief + adjustment * (joint / joint.sum() - belief)
            beliefs.append(belief)
    return np.array(beliefs)


def sort_trials(result):
    return result.trials.sort_values(["agent", "block", "trial"], ignore_index=True)


@pytest.fixture(scope="module")
def result():
    return bb.run(create_scenario(0.4))


def test_simulation_matches_plain_loops(result):
    expected = compute_expected_beliefs(result, 0.4).max(axis=1)
    np.testing.assert_allclose(sort_trials(result)["max_probability"], expected, rtol=1e-12)


def test_mesa_steps_match_the_run(result):
    model = bb.PopulationModel(create_scenario(0.4))
    assert model.agents[0].adjustment == 0.4
    while model.running:
        model.step()
    assert sort_trials(model.result()).equals(sort_trials(result))


def test_a_mesa_agent_can_change_its_rule_parameter():
    model = bb.PopulationModel(create_scenario(0.4, size=2))
    model.agents[0].adjustment = 0
    model.step()
    probabilities = sort_trials(model.result())["max_probability"]
    assert probabilities[0] == pytest.approx(1 / 3)
    assert probabilities[1] > 1 / 3 + 1e-3


def test_fit_maximizes_the_likelihood_of_plain_loops(result):
    fit = bb.fit(create_scenario("free"), result)
    estimate = fit.estimates.loc["adjustment"]
    assert abs(estimate["estimate"] - 0.4) < 4 * estimate["se"] < 0.1

    names = BusArrivals().list_hypotheses()
    responses = [names.index(response) for response in sort_trials(result)["response"]]

    def compute_log_likelihood(adjustment):
        beliefs = compute_expected_beliefs(result, adjustment)
        return np.log(beliefs[np.arange(len(beliefs)), responses]).sum()

    assert fit.log_likelihood == pytest.approx(compute_log_likelihood(estimate["estimate"]))
    for offset in (-0.01, 0.01):
        assert compute_log_likelihood(estimate["estimate"] + offset) < fit.log_likelihood


def test_compare_ranks_the_generating_rule_first(result):
    comparison = bb.compare(create_scenario("free"), result, level="pooled")
    assert {"bayes", "lam", "budget", "exponents"} < set(comparison.table.index)
    assert comparison.table["bic"].idxmin() == "partial_adjustment"


def test_compare_takes_a_rule_by_its_kind(result):
    scenario = create_scenario(0.4) | {"population": [{"size": 1, "lam": "free"}]}
    comparison = bb.compare(
        scenario, result, models=["lam", "partial_adjustment"], level="pooled", folds=0
    )
    expected = bb.fit(create_scenario("free"), result).log_likelihood
    assert comparison.table.loc["partial_adjustment", "log_likelihood"] == pytest.approx(expected)


def test_sweep_varies_the_rule_parameter():
    key = "population.0.rule.adjustment"
    sweep = bb.sweep(create_scenario(0.4, size=20), {key: [0, 1]}, jobs=1, progress=False)
    divergences = sweep.summary()["kl"]
    assert divergences.iloc[0] == pytest.approx(0, abs=1e-12)
    assert divergences.iloc[1] > 0.05


def test_a_rule_parameter_varies_with_age():
    curve = {"by_age": {4: {"free": 0.2}, 12: {"free": 0.7}}}
    scenario = create_scenario(curve, size=200, age={"uniform": [4, 12]})
    fit = bb.fit(scenario, bb.run(scenario))
    estimates = fit.estimates.loc[["adjustment.by_age.4", "adjustment.by_age.12"]]
    assert (abs(estimates["estimate"] - [0.2, 0.7]) < 4 * estimates["se"]).all()
    assert fit.plot.by_age().axes[0].get_ylabel() == "adjustment"


def test_a_condition_changes_the_rule_parameter():
    conditions = {"control": {}, "tired": {"set": {"adjustment": {"free": 0.15}}}}
    scenario = create_scenario({"free": 0.6}) | {"conditions": conditions, "assignment": "split"}
    result = bb.run(scenario)
    estimates = bb.fit(scenario, result).estimates.loc[["adjustment", "tired.adjustment"]]
    assert (abs(estimates["estimate"] - [0.6, 0.15]) < 4 * estimates["se"]).all()
    comparison = bb.compare(
        scenario, result, models=["lam", "partial_adjustment"], level="pooled", folds=0
    )
    assert comparison.table["parameters"].tolist() == [6, 6]  # with lapse and forgetting


def test_a_file_names_the_classes_by_kind(tmp_path, result):
    path = tmp_path / "scenario.yaml"
    path.write_text(
        "seed: 1\n"
        "task: {kind: bus_arrivals, blocks: 4, trials: 8}\n"
        "population: [{size: 120, rule: {kind: partial_adjustment, adjustment: 0.4}}]\n"
    )
    assert bb.run(path).trials.equals(result.trials)


def test_saved_results_load_and_fit(tmp_path, result):
    result.save(tmp_path / "run")
    fit = bb.fit(create_scenario("free"), tmp_path / "run", out=tmp_path / "fit")
    assert fit.values == pytest.approx(bb.fit(create_scenario("free"), result).values)
    assert bb.load(tmp_path / "fit").values == fit.values


def test_a_choice_model_parameter_is_recovered():
    scenario = create_scenario(0.4, response=PowerChoice(sharpness={"free": 2.5}), lapse=0.1)
    estimate = bb.fit(scenario, bb.run(scenario)).estimates.loc["sharpness"]
    assert abs(estimate["estimate"] - 2.5) < 4 * estimate["se"] < 1
