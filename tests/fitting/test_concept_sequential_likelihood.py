"""The sequential likelihood on concept data, against the histogram likelihood and the simulator."""

import pickle

import numpy as np
import pandas as pd
import pytest

import boundedbayes as bb
from boundedbayes._core.errors import InputError
from boundedbayes.fitting.concept.selection import create_histogram_likelihood
from boundedbayes.fitting.concept.sequential import SequentialConceptLikelihood
from boundedbayes.fitting.datasets import read_dataset
from boundedbayes.fitting.likelihood_selection import create_likelihood

FEATURES = {"size": ["big", "small"], "colour": ["black", "white"], "shape": ["square", "triangle"]}
EXACT_TASK = {
    "features": FEATURES,
    "concepts": ["(xor big black)", "(or white square)", "(and big triangle)"],
    "group_size": 3,
    "trials": 6,
}
TRUNCATED_TASK = {
    "features": {"a": ["a1", "a2", "a3"], "b": ["b1", "b2", "b3"], "c": ["c1", "c2", "c3"]},
    "concepts": ["(or (and a1 b1) (and a2 c3))", "(and b2 (not c1))"],
    "group_size": 4,
    "trials": 8,
}
PROTOCOLS = ["feedback", "predict"]
MAX_TRUNCATION_ERROR = 0.01  # in a probability: `max_distance` of refinement level 0


class ExponentialDiscount(bb.UpdateRule):
    parameters = (bb.ParameterSpec("discount_rate", lower=0, upper=10, typical_range=(0.2, 2)),)

    def compute_exponents(self, parameters):
        return bb.Exponents(alpha=np.exp(-parameters["discount_rate"]))


class SharpenedMatching(bb.ChoiceModel):
    parameters = (bb.ParameterSpec("exponent", lower=0.1, upper=20, typical_range=(0.5, 4)),)

    def compute_choice_probabilities(self, predictive, parameters):
        return predictive ** parameters["exponent"][:, None]


def create_scenario(protocol, task=EXACT_TASK, size=3, **learner):
    task = {"kind": "concept", "protocol": protocol} | task
    return bb.load_scenario({"seed": 2, "task": task, "population": [{"size": size, **learner}]})


def create_response_settings(exponent):
    return {"kind": "sharpened_matching", "exponent": exponent}


def build_likelihood(factory, scenario, source):
    """A likelihood with one segment per participant."""
    dataset = read_dataset(scenario, source, {}, require_responses=True)
    offsets = np.searchsorted(dataset.frame["person"], np.arange(dataset.participant_count + 1))
    return factory(scenario.task, scenario.population[0], dataset, offsets)


def build_both_likelihoods(scenario, source):
    factories = SequentialConceptLikelihood, create_histogram_likelihood
    return [build_likelihood(factory, scenario, source) for factory in factories]


def broadcast_nodes(segment_count, **node_values):
    """`LearnerValues` that are equal in all segments."""
    arrays = np.broadcast_arrays(*node_values.values())
    return {
        name: np.tile(array.astype(float), (segment_count, 1))
        for name, array in zip(node_values, arrays, strict=True)
    }


def assert_likelihoods_equal(sequential, histogram, values):
    assert sequential.prediction_column == histogram.prediction_column
    np.testing.assert_array_equal(sequential.get_observations(), histogram.get_observations())
    np.testing.assert_allclose(
        sequential.predict_probabilities(values, {}),
        histogram.predict_probabilities(values, {}),
        atol=1e-10,
    )
    np.testing.assert_allclose(
        sequential.compute_log_likelihood(values, {}),
        histogram.compute_log_likelihood(values, {}),
        rtol=1e-8,
    )


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("stimuli", ["shared", "own"])
@pytest.mark.parametrize(
    "node_values",
    [
        {"lam": [0.0, 0.4, 3.0, 30.0]},
        {"alpha": [0.1, 1.0, 1.5]},
        {"lam": [0.5], "forgetting": [0.3]},
        {"budget": [0.3]},
        {"budget": [1.0], "forgetting": [0.1]},
    ],
    ids=str,
)
def test_likelihoods_are_equal_in_an_exact_domain(protocol, stimuli, node_values):
    learner = {name: values[0] for name, values in node_values.items()}
    lapses = {"lapse": 0.1} | ({"lapse_yes": 0.3} if protocol == "feedback" else {})
    scenario = create_scenario(protocol, EXACT_TASK | {"stimuli": stimuli}, **learner, **lapses)
    likelihoods = build_both_likelihoods(scenario, bb.run(scenario))
    assert_likelihoods_equal(*likelihoods, broadcast_nodes(3, **node_values, **lapses))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_likelihoods_agree_within_the_truncation_error(protocol):
    scenario = create_scenario(protocol, TRUNCATED_TASK, size=1, lam=1.0)
    values = broadcast_nodes(1, lam=[0.2, 1.0, 5.0])
    actual, expected = (
        likelihood.predict_probabilities(values, {})
        for likelihood in build_both_likelihoods(scenario, bb.run(scenario))
    )
    np.testing.assert_allclose(actual, expected, atol=MAX_TRUNCATION_ERROR)


def test_missing_responses_and_ragged_blocks_match_the_histogram_likelihood():
    scenario = create_scenario("feedback", lam=1.0, lapse=0.1)
    table = bb.run(scenario).judgments().astype({"response": float})
    table.loc[::7, "response"] = np.nan
    table = table.query("trial <= 3 + participant + block and not (slot == 2 and trial == block)")
    values = {"lam": np.array([[0.1, 2], [0.5, 3], [1, 9]]), "lapse": np.full((3, 2), 0.1)}
    assert_likelihoods_equal(*build_both_likelihoods(scenario, table), values)


def test_stacked_blocks_are_excluded_as_in_the_histogram_likelihood():
    task = EXACT_TASK | {"stacked": True, "blocks": 2}
    scenario = create_scenario("predict", task, lam=1.0, lapse=0.1)
    likelihoods = build_both_likelihoods(scenario, bb.run(scenario))
    values = broadcast_nodes(3, lam=[0.5, 2.0], lapse=0.1)
    assert np.isnan(likelihoods[0].predict_probabilities(values, {})).sum() == 3 * 3 * 2
    assert_likelihoods_equal(*likelihoods, values)


def test_counts_and_their_mixture_match_the_histogram_likelihood():
    scenario = create_scenario("feedback", size=1, lam={"value": 1.0, "spread": 1.0})
    table = bb.run(scenario).judgments().drop(columns=["participant", "response"])
    table = table.assign(yes=np.arange(len(table)) % 3, no=np.arange(len(table)) % 4)
    likelihoods = build_both_likelihoods(scenario, table)
    values, weights = broadcast_nodes(1, lam=[1.0, 9.0]), np.array([0.25, 0.75])
    assert_likelihoods_equal(*likelihoods, values)
    actual, expected = (
        likelihood.compute_mixture_log_likelihood(values, weights, {}) for likelihood in likelihoods
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-8)


def test_results_depend_on_neither_chunking_nor_pickling():
    scenario = create_scenario("predict", EXACT_TASK | {"group_size": 12, "trials": 2}, lam=1.0)
    likelihood = build_likelihood(SequentialConceptLikelihood, scenario, bb.run(scenario))
    lam = np.linspace(0, 5, 20)  # 9 sequences × 20 nodes exceed the 128 agents of one chunk
    expected = likelihood.compute_log_likelihood(broadcast_nodes(3, lam=lam), {})
    restored = pickle.loads(pickle.dumps(likelihood))
    actual = restored.compute_log_likelihood(broadcast_nodes(3, lam=lam[::9]), {})
    np.testing.assert_allclose(actual, expected[:, ::9], rtol=1e-12)


@pytest.mark.parametrize(
    ("protocol", "learner"),
    [
        (protocol, learner)
        for protocol in PROTOCOLS
        for learner in [
            {"response": create_response_settings(2.0), "lapse": 0.1},
            {"response": create_response_settings(2.0), "samples": 3},
            {"response": "best", "lapse": 0.2},
            {"response": "sample", "samples": 2},
        ]
    ]
    + [("predict", {"response": "best", "samples": 3})],
    ids=str,
)
def test_predictions_match_simulated_response_frequencies(protocol, learner):
    agent_count = 4000
    task = EXACT_TASK | {"concepts": ["(or white square)"], "trials": 4}
    scenario = create_scenario(protocol, task, size=agent_count, lam=2.0, **learner)
    likelihood = build_likelihood(create_likelihood, scenario, bb.run(scenario))
    specified = scenario.population[0].specified_parameters
    values = broadcast_nodes(agent_count, **{name: [value] for name, value in specified.items()})
    expected = likelihood.predict_probabilities(values, {}).reshape(agent_count, -1)[0]
    actual = likelihood.get_observations().probabilities.reshape(agent_count, -1).mean(axis=0)
    standard_errors = np.sqrt(expected * (1 - expected) / agent_count)
    assert (abs(actual - expected) <= 4.5 * standard_errors + 1 / agent_count).all()


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("response", ["sample", create_response_settings({"free": 2.0})], ids=str)
def test_user_rule_and_choice_model_parameters_are_recovered(protocol, response):
    rule = {"kind": "exponential_discount", "discount_rate": {"free": 1.2}}
    scenario = create_scenario(protocol, size=100, rule=rule, response=response, lapse=0)
    result = bb.run(scenario)
    fit = bb.fit(scenario, result)
    errors = fit.estimates["estimate"] - fit.estimates["key"].map(scenario.free)
    assert len(errors) == len(scenario.free)
    assert (errors.abs() < 3.5 * fit.estimates["se"]).all(), fit
    assert (fit.estimates["se"] < 0.3).all(), fit
    column = "p_yes" if protocol == "feedback" else "p_correct"
    assert fit.predict(result)[column].between(0, 1).all()


@pytest.mark.parametrize(
    ("task", "learner", "message"),
    [
        ({"noise": "free"}, {}, "`task.noise` can be free only under `response: sample`"),
        ({"grammar": {"weights": {"and": "free"}}}, {}, "weights.and` can be free only"),
        ({"trials": 2}, {"forgetting": "free"}, "no response comes after 2 or more"),
    ],
)
def test_unsupported_settings_are_rejected(task, learner, message):
    result = bb.run(create_scenario("feedback", EXACT_TASK | {"trials": 2}))
    response = create_response_settings(2.0)
    with pytest.raises(InputError, match=message):
        bb.fit(create_scenario("feedback", EXACT_TASK | task, response=response, **learner), result)


def test_trial_above_the_maximum_group_size_is_rejected():
    scenario = create_scenario("feedback", response=create_response_settings("free"))
    items = {"size": "big", "colour": "black", "shape": "square", "label": 1, "slot": range(13)}
    table = pd.DataFrame(items).assign(participant=1, block=1, trial=1, response=1)
    with pytest.raises(InputError, match=r"13 items.*at most 12"):
        bb.fit(scenario, table)
