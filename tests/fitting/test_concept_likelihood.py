"""The concept likelihood against the simulator and the exact oracle, without the optimiser."""

import numpy as np
import pandas as pd
import pytest

import boundedbayes as bb
from boundedbayes._core.errors import InputError
from boundedbayes.fitting.concept.selection import create_histogram_likelihood
from boundedbayes.fitting.datasets import read_dataset
from boundedbayes.lot.domain import pack_bits
from boundedbayes.lot.rule_weights import ProductionWeighting
from boundedbayes.lot.tables import truth_tables
from support import oracle

FEATURES = {"size": ["big", "small"], "colour": ["black", "white"], "shape": ["square", "triangle"]}
SMALL_TASK = {
    "features": FEATURES,
    "concepts": ["(xor big black)", "(or white square)"],
    "group_size": 3,
}
LARGE_TASK = {
    "features": {"a": ["a1", "a2", "a3"], "b": ["b1", "b2", "b3"], "c": ["c1", "c2", "c3"]},
    "concepts": ["(or (and a1 b1) (and a2 c3))", "(and b2 (not c1))"],
    "group_size": 4,
}
WEIGHT_KEY_PREFIX = "task.grammar.weights."


def create_scenario(task=SMALL_TASK, size=3, grammar=None, **learner):
    task = {"kind": "concept", "protocol": "feedback", "trials": 7, "grammar": grammar or {}} | task
    return bb.load_scenario({"seed": 2, "task": task, "population": [{"size": size, **learner}]})


def create_likelihood(scenario, source):
    dataset = read_dataset(scenario, source, {}, require_responses=True)
    segment_offsets = np.searchsorted(
        dataset.frame["person"], np.arange(dataset.participant_count + 1)
    )
    cohort = scenario.population[0]
    return create_histogram_likelihood(scenario.task, cohort, dataset, segment_offsets), dataset


def get_learner_values(result):
    specified = result.scenario.population[0].specified_parameters
    return {name: result.agents[name].to_numpy(float)[:, None] for name in specified}


def compute_simulated_log_likelihood(result):
    trials = result.trials
    return np.log(trials["response_probability"].astype(float)).groupby(trials["agent"]).sum()


LEARNERS = [
    {"lam": 1.5},
    {"lam": {"value": 1.0, "spread": 1.0}},
    {"alpha": 1.3, "ignores": ["shape"]},
    {"budget": {"value": 0.3, "spread": 0.5}},
    {"lam": 0.5, "forgetting": {"value": 0.2, "spread": 0.5}},
    {"budget": 0.4, "forgetting": 0.3},
    {"lam": {"value": 1.0, "spread": 1.0}, "forgetting": 0.15},
]


@pytest.mark.parametrize("protocol", ["feedback", "predict"])
@pytest.mark.parametrize("learner", LEARNERS, ids=str)
def test_likelihood_matches_simulator(learner, protocol):
    scenario = create_scenario(SMALL_TASK | {"protocol": protocol}, **learner)
    result = bb.run(scenario)
    likelihood, _ = create_likelihood(scenario, result)
    actual = likelihood.compute_log_likelihood(get_learner_values(result), {})[:, 0]
    uses_histogram = isinstance(learner.get("lam"), dict) and "forgetting" in learner
    uses_spline = isinstance(learner.get("budget"), dict)
    tolerance = 0.02 if uses_spline else 2e-3 if uses_histogram else 1e-5
    assert actual == pytest.approx(compute_simulated_log_likelihood(result), abs=tolerance)


@pytest.mark.parametrize("rule", [{"alpha": 0.4}, {"budget": 0.25}], ids=str)
@pytest.mark.parametrize("forgetting", [0.0, 0.2])
def test_p_yes_matches_oracle(rule, forgetting):
    grammar = {"operators": ["and", "or", "not", "xor"], "weights": {"feature": 4, "big": 2}}
    scenario = create_scenario(
        size=1, grammar=grammar, forgetting=forgetting, lapse=0.2, lapse_yes=0.3, **rule
    )
    result = bb.run(scenario)
    likelihood, dataset = create_likelihood(scenario, result)
    expected = []
    for _, block in dataset.frame.groupby("sequence"):
        groups = [rows for _, rows in block.groupby("trial")]
        trials = [
            oracle.Trial(list(group["kind"]), list(group["label"]), list(group["kind"]))
            for group in groups
        ]
        for step in oracle.run_learner(
            scenario.task.create_grammar(), trials, forgetting=forgetting, **rule
        ):
            expected += [step.prior_predictive @ (np.arange(8) >> slot & 1) for slot in range(3)]
    actual = likelihood.predict_probabilities(get_learner_values(result), {})[:, 0]
    assert actual == pytest.approx(0.8 * np.array(expected) + 0.2 * 0.3, abs=1e-8)


@pytest.mark.parametrize("learner", [{"lam": 0.5}, {"lam": 1.0, "forgetting": 0.05}], ids=str)
def test_truncated_and_thinned_tables_follow_the_simulator(learner):
    scenario = create_scenario(LARGE_TASK | {"trials": 20}, size=1, **learner)
    result = bb.run(scenario)
    likelihood, dataset = create_likelihood(scenario, result)
    values, expected = (
        get_learner_values(result),
        result.trials["response_probability"].to_numpy(float),
    )
    p_yes = likelihood.predict_probabilities(values, {})[:, 0]
    response_probabilities = pd.Series(np.where(dataset.frame["yes"], p_yes, 1 - p_yes))
    assert response_probabilities.groupby(
        dataset.frame["group"]
    ).prod().to_numpy() == pytest.approx(expected, abs=0.01)
    likelihood = likelihood.recenter_approximation(values, {}).approximation
    assert likelihood.compute_log_likelihood(values, {})[0, 0] == pytest.approx(
        np.log(expected).sum(), abs=0.15
    )


def test_a_concept_beyond_the_standard_tables_is_found():
    deep_concept = "(or (and a1 (and b1 c1)) (or (and a2 b2) (and a3 c3)))"
    task = LARGE_TASK | {
        "concepts": [deep_concept],
        "trials": 18,
        "group_size": 9,
        "sampling": "shuffled",
    }
    scenario = create_scenario(task, size=1, lam=0.0)
    table = pack_bits(bb.lot.parse(deep_concept, scenario.task.domain).truth_table)
    assert table[0] not in truth_tables(scenario.task.create_grammar()).masks[:, 0]
    result = bb.run(scenario)
    likelihood, dataset = create_likelihood(scenario, result)
    p_yes = likelihood.predict_probabilities(get_learner_values(result), {})[:, 0]
    assert p_yes[-27:] == pytest.approx(dataset.frame["label"][-27:].to_numpy(float), abs=0.01)
    early_judgments = result.judgments().query("trial <= 3")
    early_p_yes = create_likelihood(scenario, early_judgments)[0].predict_probabilities(
        get_learner_values(result), {}
    )[:, 0]
    assert early_p_yes == pytest.approx(p_yes[:27], abs=1e-13), (
        "later labels chose the early tables"
    )


def test_labels_that_no_enumerable_concept_explains_are_rejected():
    scenario = create_scenario(LARGE_TASK, size=1, lam=0.0)
    items = pd.DataFrame([item.split() for item in scenario.task.domain.items], columns=list("abc"))
    items["label"] = np.random.default_rng(1).integers(2, size=27)
    table = pd.concat(items.assign(block=1, trial=t, yes=1, no=1) for t in range(1, 6))
    likelihood, _ = create_likelihood(scenario, table)
    with pytest.raises(InputError, match=r"too complex.*particles: 100"):
        likelihood.predict_probabilities({"lam": np.zeros((1, 1))}, {})


@pytest.mark.parametrize("form", ["free", "dnf"])
def test_gradient_in_the_weights_is_that_of_the_true_prior(form):
    start = {"and": 0.7, "not": 0.5, "size": 2.0, "white": 0.6}
    free_grammar = {
        "form": form,
        "weights": {name: {"free": value} for name, value in start.items()},
    }
    scenario = create_scenario(grammar=free_grammar, lam=2.0)
    result = bb.run(scenario)
    likelihood, _ = create_likelihood(scenario, result)
    values = get_learner_values(result)
    likelihood = likelihood.initialize_approximation(values, {})
    for name, weight in start.items():
        endpoints = [weight * 0.99, weight * 1.01]
        expanded = [
            likelihood.compute_log_likelihood(values, {WEIGHT_KEY_PREFIX + name: value}).sum()
            for value in endpoints
        ]
        fixed_scenarios = [
            create_scenario(grammar=free_grammar | {"weights": start | {name: value}}, lam=2.0)
            for value in endpoints
        ]
        exact = [
            create_likelihood(variant, result)[0].compute_log_likelihood(values, {}).sum()
            for variant in fixed_scenarios
        ]
        assert np.diff(expanded) / 0.02 == pytest.approx(np.diff(exact) / 0.02, rel=0.03, abs=0.02)


def test_gradients_of_added_pairs_match_rebuilt_tables():
    grammar = create_scenario(LARGE_TASK, lam=0.0).task.create_grammar()
    weighting, tables = ProductionWeighting(grammar, ["or"]), truth_tables(grammar, cutoff=1e-6)
    truth = bb.lot.parse(LARGE_TASK["concepts"][0], grammar.domain).truth_table
    hypotheses = tables.prune_hypotheses(
        np.tile(np.where(truth, 30.0, -30), (3, 1)), np.zeros(1, np.int32)
    )
    tables.add_pairs(hypotheses)
    weights, _, derivations = hypotheses.get_entries()
    assert derivations[weights.argmax(), 0] > 0
    shift = weighting.compute_coordinates([0.8]) - weighting.compute_coordinates([1.0])
    change = np.log(
        weights
        @ np.exp(weighting.compute_log_mass_gradients(tables, derivations) @ shift)
        / weights.sum()
    )
    exact_tables = [truth_tables(weighting.build_grammar([value])) for value in (1.0, 0.8)]
    before, after = (t.mass[t.masks[:, 0] == pack_bits(truth)[0]] for t in exact_tables)
    assert change == pytest.approx(np.log(after / before)[0], abs=0.03)


def test_counts_score_the_population_mixture():
    scenario = create_scenario(size=1, lam={"value": 1.0, "spread": 1.0})
    table = (
        bb.run(scenario).judgments().drop(columns=["participant", "response"]).assign(yes=3, no=2)
    )
    likelihood, _ = create_likelihood(scenario, table)
    values = {"lam": np.array([[0.1, 9.0]])}
    p = likelihood.predict_probabilities(values, {}) @ [0.25, 0.75]
    assert likelihood.compute_mixture_log_likelihood(
        values, np.array([0.25, 0.75]), {}
    ) == pytest.approx([np.sum(3 * np.log(p) + 2 * np.log(1 - p))])


def test_zero_noise_eliminates_inconsistent_hypotheses():
    scenario = create_scenario(SMALL_TASK | {"noise": 0}, lapse=0.0)
    result = bb.run(scenario)
    actual = create_likelihood(scenario, result)[0].compute_log_likelihood(
        get_learner_values(result), {}
    )
    assert actual[:, 0] == pytest.approx(compute_simulated_log_likelihood(result), abs=1e-5)


def test_judgments_match_run_items_and_responses():
    result = bb.run(create_scenario(age=7, covariates={"iq": 3}, lam=1.0))
    table = result.judgments()
    assert len(table) == 3 * len(result.trials)
    assert set(table["iq"]) == {3}
    table = table.assign(bits=table["response"] * 2 ** table["slot"])
    rebuilt = table.groupby(["participant", "block", "trial"])["bits"].sum()
    assert list(rebuilt) == list(result.trials.sort_values(["agent", "block", "trial"])["response"])
    xor = table[table["concept"] == "(xor big black)"]
    assert list(xor["label"]) == list((xor["size"] == "big") != (xor["colour"] == "black"))
    with pytest.raises(InputError, match="protocol: feedback"):
        bb.run(create_scenario(SMALL_TASK | {"protocol": "predict"})).judgments()


def test_likelihood_does_not_depend_on_earlier_calls():
    scenario = create_scenario(grammar={"weights": {"and": {"free": 0.7}}}, lam=2.0)
    result = bb.run(scenario)
    likelihood, _ = create_likelihood(scenario, result)
    values = get_learner_values(result)
    near, far = ({WEIGHT_KEY_PREFIX + "and": weight} for weight in (0.7, 0.2))
    expanded = likelihood.initialize_approximation(values, near)
    expected = [version.compute_log_likelihood(values, far) for version in (likelihood, expanded)]
    assert not np.array_equal(*expected)

    likelihood.compute_log_likelihood(values, near)
    recentered, requires_new_search = expanded.recenter_approximation(values, far)
    assert requires_new_search
    assert recentered.recenter_approximation(values, far) == (recentered, False)
    actual = [version.compute_log_likelihood(values, far) for version in (likelihood, expanded)]
    np.testing.assert_array_equal(actual, expected)
