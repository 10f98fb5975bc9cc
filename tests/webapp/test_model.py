from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import boundedbayes as bb
from boundedbayes.webapp import figures
from boundedbayes.webapp.controls import DashboardSettings
from boundedbayes.webapp.model import LiveModel
from support.rules import ScaledEvidence

AGES = {"uniform": [4, 12]}
CURVE = {"by_age": {4: 3.3, 12: 0.123}, "spread": 0.27}


def build_scenario(*cohorts, task=None, **scenario_keys):
    population = [
        {"cohort": f"c{index}", "size": 12} | cohort for index, cohort in enumerate(cohorts)
    ]
    task = task or {"kind": "bookbag", "trials": 3, "blocks": 2}
    return bb.load_scenario({"seed": 0, "task": task, "population": population} | scenario_keys)


def run_to_completion(source, changed_values=None):
    model = LiveModel(
        replace(DashboardSettings.from_scenario(source), changed_values=changed_values or {})
    )
    while model.running:
        model.step()
    return model


def get_initial_values(source):
    return {
        ", ".join(control.owner_labels): {
            slider.label: slider.initial_value for slider in control.sliders.values()
        }
        for control in DashboardSettings.from_scenario(source).controls
    }


SCENARIOS = {
    "rules": build_scenario({}, {"lam": 0.123}, {"budget": 0.02}, {"alpha": 1.4, "beta": 0.9}),
    "conditions": build_scenario(
        {"age": AGES, "lam": CURVE}, {}, conditions={"a": {}, "b.c": {"set": {"lam": 2}}}
    ),
    "stopping": build_scenario({"stop_at": 70}, {"lam": 9}, record=["entropy"]),
    "network": build_scenario({}, {"lam": 1}, network={"generator": "random", "degree": 3}),
    "concept": build_scenario(
        {"age": AGES, "lam": CURVE, "inference": {"particles": 5}},
        task={"kind": "concept", "blocks": 2, "trials": 2},
    ),
}


@pytest.mark.parametrize("source", SCENARIOS.values(), ids=SCENARIOS)
def test_default_settings_reproduce_scenario_run(source):
    model, expected = run_to_completion(source), bb.run(source).trials
    pd.testing.assert_frame_equal(model.result().trials[expected.columns], expected)

    trials = bb.run(source, overrides={"record": None}).trials
    belief = trials["max_probability"]
    if "belief" in trials:
        belief = trials["belief"].where(trials["truth"] == "A", 1 - trials["belief"])
    series_names = trials["cohort"].astype(str)
    if "condition" in trials:
        series_names += ", " + trials["condition"].astype(str)
    for measure_index, values in enumerate([belief, trials["correct"], trials["confidence"]]):
        means = values.groupby([trials["block"], trials["trial"], series_names]).mean().unstack()
        np.testing.assert_allclose(
            np.array(model.step_means)[:, measure_index], means[model.series_names]
        )
    assert model.list_top_hypotheses(11, 3) == list(list(model.agents)[11].hypotheses(3).items())


def test_listing_hypotheses_does_not_change_run():
    model = LiveModel(DashboardSettings.from_scenario(SCENARIOS["concept"]))
    while model.running:
        assert model.list_top_hypotheses(0, 3)
        model.step()
    pd.testing.assert_frame_equal(model.result().trials, bb.run(SCENARIOS["concept"]).trials)


def test_sliders_start_at_specified_values():
    assert get_initial_values(SCENARIOS["conditions"]) == {
        "c0": {"λ at age 4": 3.3, "λ at age 12": 0.123, "spread": 0.27},
        "c1": {"λ": 0},
        "Condition b.c": {"λ": 2},
    }
    shared = {"age": AGES, "lam": {"by_age": {4: 1}}}
    assert get_initial_values(build_scenario(shared, shared, {"budget": 0.02})) == {
        "c0, c1": {"λ at age 4": 1},
        "c2": {"budget": 0.02},
    }


def test_rule_overridden_by_every_condition_has_no_slider():
    conditions = {"a": {"set": {"lam": 1}}, "b": {"set": {"budget": 0.1}}}
    assert list(get_initial_values(build_scenario({"lam": 5}, conditions=conditions))) == [
        "Condition a",
        "Condition b",
    ]


@pytest.mark.parametrize(
    ("lam", "changed_values", "compute_expected"),
    [
        (1, {"level": 2}, lambda age, original_lam: 2 + 0 * age),
        (
            2,
            {"slope": -0.1},
            lambda age, original_lam: 2 * np.exp(-0.1 * (age - np.median(age).round())),
        ),
        (0, {"slope": -0.1}, lambda age, original_lam: 0 * age),
        ({"by_age": {4: 3, 12: 1}}, {12: 7}, lambda age, original_lam: 3 + (age - 4) / 2),
        (
            {"value": 2, "spread": 0.5},
            {"spread": 1},
            lambda age, original_lam: 2 * (original_lam / 2) ** 2,
        ),
        (
            {"log_linear": {"intercept": 1, "slope": -0.2, "at_age": 5}},
            {"level": 3},
            lambda age, original_lam: 3 * np.exp(-0.2 * (age - 5)),
        ),
        *[
            (lam, {"factor": 3}, lambda age, original_lam: 3 * original_lam)
            for lam in [
                {"uniform": [1, 2]},
                {"normal": [1, 1]},
                {"lognormal": [0, 1]},
                {"gamma": [2, 1]},
                {"choice": [1, 2]},
                {"by_age": {age: age / 2 for age in range(20)}},
                lambda age: 1 / age,
            ]
        ],
    ],
)
def test_slider_changes_lambda_as_labeled(lam, changed_values, compute_expected):
    source = build_scenario({"age": AGES, "lam": lam})
    before = bb.run(source).agents
    after = (
        run_to_completion(source, {(0, role): value for role, value in changed_values.items()})
        .result()
        .agents
    )
    np.testing.assert_allclose(after["lam"], compute_expected(before["age"], before["lam"]))


def test_condition_slider_affects_only_that_condition():
    before = bb.run(SCENARIOS["conditions"]).agents
    after = run_to_completion(SCENARIOS["conditions"], {(2, "level"): 7}).result().agents
    np.testing.assert_allclose(after["lam"], before["lam"].where(before["condition"] == "a", 7))


@pytest.mark.parametrize(
    ("name", "expected_range"),
    [("lam", (0, 100)), ("budget", (0, 10)), ("alpha", (0, 2)), ("beta", (0, 2))],
)
def test_slider_range_of_built_in_parameter(name, expected_range):
    (control,) = DashboardSettings.from_scenario(build_scenario({name: 1})).controls
    ticks = control.sliders["level"].ticks
    assert (ticks[0], ticks[-1]) == expected_range
    assert np.diff(ticks).min() >= 0.0004  # the initial value does not duplicate a tick


def test_user_rule_has_slider_for_each_parameter():
    source = build_scenario({"age": AGES, "rule": ScaledEvidence(evidence_weight=0.5)})
    weight_control, gain_control = DashboardSettings.from_scenario(source).controls
    weight_slider = weight_control.sliders["level"]
    assert weight_slider.label.startswith("w at age")
    assert (weight_slider.ticks[0], weight_slider.ticks[-1]) == (0, 1)
    assert gain_control.sliders["level"].initial_value == 1

    changed_values = {(0, "level"): 0.2, (0, "slope"): 0.1, (1, "level"): 3}
    agents = run_to_completion(source, changed_values).result().agents
    log_odds = logit(0.2) + 0.1 * (agents["age"] - agents["age"].median().round())
    np.testing.assert_allclose(agents["evidence_weight"], expit(log_odds))
    assert (agents["evidence_gain"] == 3).all()


@pytest.mark.parametrize(
    "override", [{"evidence_weight": 0.9}, {"rule": ScaledEvidence(evidence_weight=0.9)}]
)
def test_condition_slider_changes_user_rule_parameter(override):
    source = build_scenario(
        {"rule": ScaledEvidence(evidence_weight=0.5)}, conditions={"a": {}, "b": {"set": override}}
    )
    agents = run_to_completion(source, {(2, "level"): 0.1}).result().agents
    assert agents.groupby("condition")["evidence_weight"].max().tolist() == [0.5, 0.1]


def test_reset_reproduces_unseeded_run():
    settings = DashboardSettings.from_scenario(build_scenario({}, seed=None))
    first, second = LiveModel(settings), LiveModel(settings)
    first.step()
    first.step()
    second.advance_to_match(first)
    pd.testing.assert_frame_equal(first.result().trials, second.result().trials)


def test_failing_step_stops_model_and_records_message():
    def fail_on_second_step(model):
        return 1 / (2 - model.simulation.completed_steps)

    model = run_to_completion(build_scenario({}, hooks={"after_trial": fail_on_second_step}))
    assert "ZeroDivisionError" in model.error_message
    assert len(model.step_means) == 2


def test_large_network_shows_nodes_nearest_selected_agent():
    model = run_to_completion(
        build_scenario({"size": 5000}, network={"generator": "ring", "degree": 2})
    )
    graph = model.find_group(0).network.buffer.graph
    layout = figures.compute_layout(graph, 1000, is_circular=True)
    assert layout.nodes.tolist() == list(range(925, 1075))
    assert layout.edges.tolist() == [[node, node + 1] for node in range(149)]

    nodes = figures.plot_network(model, layout, graph, 1000).axes[0].collections[2]
    is_hollow = (nodes.get_facecolors() == 1).all(axis=1)
    assert (~is_hollow).tolist() == model.result().trials["correct"][-5000:][925:1075].tolist()


def test_lam_sample_assigns_each_agent_to_its_cohort():
    source = build_scenario({"age": AGES, "lam": 1}, {"age": AGES, "lam": 2})
    sample = figures.sample_lam_by_age(LiveModel(DashboardSettings.from_scenario(source)))
    assert sample.series_indices.tolist() == [0] * 12 + [1] * 12
    assert sample.lams.tolist() == [1] * 12 + [2] * 12
