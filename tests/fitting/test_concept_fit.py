"""Fitting concept responses, from a scenario to estimates and predictions."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

import boundedbayes as bb
from boundedbayes._core.errors import InputError
from support import oracle

FEATURES = {"size": ["big", "small"], "colour": ["black", "white"], "shape": ["square", "triangle"]}
CONCEPTS = ["big", "(and white square)", "(or black triangle)", "(xor big black)"]


def create_scenario(size=60, *, task=None, **learner):
    task_settings = {
        "kind": "concept",
        "protocol": "feedback",
        "features": FEATURES,
        "concepts": CONCEPTS,
    }
    task_settings |= {"group_size": 3, "trials": 10} | (task or {})
    return {"seed": 1, "task": task_settings, "population": [{"size": size, **learner}]}


def assert_parameters_recovered(fit, scenario):
    true_values = bb.load_scenario(scenario).free
    errors = (fit.estimates["estimate"] - fit.estimates["key"].map(true_values)) / fit.estimates[
        "se"
    ]
    assert (errors.abs() < 3.5).all(), fit
    assert not fit.warnings


def count_responses(result):
    table = result.judgments().assign(block=lambda rows: rows["concept"].astype(str))
    keys = ["block", "trial", "slot", *FEATURES, "label"]
    counts = table.groupby(keys, observed=True)["response"].agg(yes="sum", no="size")
    return counts.assign(no=counts["no"] - counts["yes"]).reset_index()


@pytest.mark.parametrize(
    "learner",
    [
        {"lam": {"free": 2.0}, "lapse": {"free": 0.2}, "lapse_yes": {"free": 0.3}},
        {"budget": {"free": 0.3}},
        {"alpha": {"free": 0.6}, "forgetting": {"free": 0.25}},
    ],
    ids=str,
)
def test_pooled_parameters_are_recovered_from_a_run(learner):
    scenario = create_scenario(**{"lapse": 0} | learner)
    assert_parameters_recovered(bb.fit(scenario, bb.run(scenario)), scenario)


@pytest.mark.parametrize("protocol", ["feedback", "predict"])
def test_age_slope_is_recovered_from_output_directory(protocol, tmp_path):
    curve = {"intercept": {"free": 1.0}, "slope": {"free": -0.3}, "at_age": 8}
    lam = {"log_linear": curve, "spread": {"free": 0.5}}
    scenario = create_scenario(
        40,
        task={"protocol": protocol, "trials": 6},
        age={"uniform": [4, 12]},
        lam=lam,
        lapse=0,
        forgetting=0,
    )
    fit = bb.fit(scenario, bb.run(scenario).save(tmp_path / "run"))
    assert_parameters_recovered(fit, scenario)
    assert fit.estimates.loc["lam.slope", "high"] < 0


def test_weights_and_a_spread_are_recovered_from_counts():
    grammar = {"form": "dnf", "weights": {"or": {"free": 0.4}, "size": {"free": 3.0}}}
    lam = {"value": {"free": 2.0}, "spread": {"free": 1.0}}
    scenario = create_scenario(1000, task={"grammar": grammar}, lam=lam)
    counts = count_responses(bb.run(scenario))
    scenario_without_values = create_scenario(
        task={"grammar": grammar | {"weights": {"or": "free", "size": "free"}}},
        lam={"value": "free", "spread": "free"},
        lapse=0,
    )
    assert_parameters_recovered(bb.fit(scenario_without_values, counts), scenario)


def test_estimate_maximizes_oracle_likelihood():
    scenario = create_scenario(40, task={"concepts": CONCEPTS[1:2], "noise": {"free": 0.2}})
    counts = count_responses(bb.run(scenario))
    task = bb.load_scenario(scenario).task
    counts["kind"] = [
        task.domain.item_number(" ".join(values)) for values in counts[list(FEATURES)].values
    ]
    groups = [rows for _, rows in counts.groupby("trial")]
    trials = [
        oracle.Trial(list(group["kind"]), list(group["label"]), list(group["kind"]))
        for group in groups
    ]
    slot_masks = np.arange(8)[:, None] >> np.arange(3) & 1

    def compute_loss(noise):
        steps = oracle.run_learner(task.create_grammar(), trials, noise=noise)
        p = np.concatenate([step.prior_predictive @ slot_masks for step in steps])
        return -(counts["yes"] @ np.log(p) + counts["no"] @ np.log1p(-p))

    optimum, fit = minimize_scalar(compute_loss, bounds=(0.05, 0.45)), bb.fit(scenario, counts)
    assert fit.values["task.noise"] == pytest.approx(optimum.x, abs=1e-4)
    assert fit.log_likelihood == pytest.approx(-optimum.fun, abs=1e-4)


def test_predictions_keep_the_order_and_use_no_response_or_later_label():
    scenario = create_scenario(lam={"free": 2.0})
    counts = count_responses(bb.run(scenario))
    fit = bb.fit(scenario, counts)
    expected = fit.predict(counts)["p_yes"]
    stimuli = counts.drop(columns=["yes", "no"]).sample(frac=1, random_state=0)
    stimuli.loc[stimuli["trial"] >= 6, "label"] ^= 1
    actual = fit.predict(stimuli)
    assert list(actual["block"]) == list(stimuli["block"])
    is_unchanged = np.isclose(actual["p_yes"], expected[stimuli.index], rtol=0, atol=1e-12)
    assert is_unchanged[stimuli["trial"] <= 6].all()
    assert not is_unchanged[stimuli["trial"] == 7].any()


def test_per_participant_estimates_correlate_with_true_lam():
    result = bb.run(create_scenario(12, lam={"value": 3.0, "spread": 1.5}))
    participants = bb.fit(create_scenario(lam="free"), result, level="participant").participants
    assert participants["lam"].corr(result.agents["lam"], method="spearman") > 0.7


def test_expected_program_size_is_bounded():
    generating_task, fitted_task = (
        {"grammar": {"weights": {"feature": weight}}} for weight in (0.06, "free")
    )
    fit = bb.fit(
        create_scenario(task=fitted_task, lam=3.0),
        count_responses(bb.run(create_scenario(300, task=generating_task, lam=3.0))),
    )
    assert fit.scenario.task.create_grammar().expected_size == pytest.approx(15, rel=0.1)
    assert "weights are at a bound" in " ".join(fit.warnings)


@pytest.mark.parametrize(
    ("task", "learner", "message"),
    [
        ({"noise": "free"}, {"lam": "free"}, "cannot both be free"),
        ({"grammar": {"weights": {"big": "free", "small": "free"}}}, {}, "big, small cannot be"),
        ({"noise": "free"}, {"inference": {"particles": 5}}, "only under .*`inference: enumerate`"),
        ({}, {"lam": "free", "perseveration": 0.2}, "an item has no previous response"),
        ({}, {"lam": "free", "response": "best"}, "response: best"),
        ({}, {"samples": "free"}, "no information about `samples`"),
        ({"protocol": "predict"}, {"lam": "free"}, "protocol: feedback"),
    ],
)
def test_unidentifiable_or_unsupported_settings_are_rejected(task, learner, message):
    with pytest.raises(InputError, match=message):
        bb.fit(create_scenario(task=task, **learner), bb.run(create_scenario(1)))


def test_set_concepts_simulates():
    result = bb.run(bb.load_scenario("set_concepts", overrides={"population.0.size": 2}))
    assert {"shape", "color", "size", "label", "response"} <= set(result.judgments())
    assert len(result.trials) == 2 * 6 * 25


def test_directory_of_another_result_type_is_rejected(tmp_path):
    scenario = create_scenario(5, lam={"free": 2.0})
    bb.fit(scenario, bb.run(scenario), out=tmp_path / "fit")
    with pytest.raises(InputError, match="holds the output of 'fit'"):
        bb.fit(scenario, tmp_path / "fit")
