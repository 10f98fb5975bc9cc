"""The simulated likelihood of concept responses, against runs and exact likelihoods."""

import numpy as np
import pytest
from scipy import stats

import boundedbayes as bb
from boundedbayes.fitting.concept.selection import create_concept_likelihood
from boundedbayes.fitting.concept.sequential import SequentialConceptLikelihood
from boundedbayes.fitting.concept.simulated.grid import AxisSpec, GridAxis, SimulationGrid
from boundedbayes.fitting.concept.simulated.likelihood import SimulatedConceptLikelihood
from boundedbayes.fitting.datasets import read_dataset
from boundedbayes.fitting.monte_carlo_error import estimate_monte_carlo_error
from support.concept_studies import (
    assert_parameters_recovered,
    create_concept_scenario,
    create_particle_settings,
)

PROTOCOLS = ["predict", "feedback"]


def evaluate_likelihood(create_likelihood, document, data):
    """The likelihood, and its arguments at the scenario's values, with the data as one segment."""
    scenario = bb.load_scenario(document)
    dataset = read_dataset(scenario, data, {}, require_responses=True)
    cohort, offsets = scenario.population[0], np.array([0, len(dataset.frame)])
    values = {name: np.full((1, 1), value) for name, value in cohort.specified_parameters.items()}
    return create_likelihood(scenario.task, cohort, dataset, offsets), (values, {})


def test_grid_reproduces_a_linear_function_and_simulates_each_node_once():
    simulated_nodes = []

    def simulate_nodes(nodes, group):
        simulated_nodes.extend(tuple(node.values()) for node in nodes)
        return [{"table": np.array([node["c"] + 2 * node["x"] - node["y"]])} for node in nodes]

    axis = GridAxis.create_smoothing(AxisSpec(np.asarray, np.asarray, 0, 1, 0.1), 1.0)
    grid = SimulationGrid({"x": axis, "y": axis}, {"c": 5.0}, simulate_nodes)
    x, y = np.random.default_rng(0).uniform(-0.1, 1.1, (2, 3, 20))
    for _ in range(2):
        tables, weights = grid.locate_values({"x": x, "y": y}, x.shape)
        actual = [segment.interpolate_entries(tables["table"], [0])[0] for segment in weights]
        np.testing.assert_allclose(actual, 5 + 2 * x.clip(0, 1) - y.clip(0, 1))
    assert len(simulated_nodes) == len(set(simulated_nodes))


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(
    "learner",
    [
        {"inference": create_particle_settings(2.5), "lam": 1, "forgetting": 0.3, "lapse": 0.1},
        {"inference": create_particle_settings(4), "budget": 0.5, "temperature": 0.5},
        {"response": "best", "samples": 3, "lam": 1},
    ],
)
def test_predictions_match_the_frequencies_of_a_run(protocol, learner):
    size = 300
    document = create_concept_scenario(protocol, size=size, **learner)
    likelihood, arguments = evaluate_likelihood(
        SimulatedConceptLikelihood, document, bb.run(document)
    )
    predicted = likelihood.predict_probabilities(*arguments)[:, 0]
    # Rows with equal stimuli have one prediction, and their count of events is binomial.
    probabilities, groups = np.unique(predicted, return_inverse=True)
    totals = np.bincount(groups)
    counts = np.bincount(groups, likelihood.get_observations().probabilities)
    tails = np.minimum(
        stats.binom.cdf(counts, totals, probabilities),
        stats.binom.sf(counts - 1, totals, probabilities),
    )
    assert len(tails) >= 12
    assert 2 * tails.min() > 1e-3 / len(tails)


def test_simulation_of_an_exact_learner_matches_the_sequential_likelihood():
    learner = {"lam": {"free": 1}, "temperature": {"free": 0.7}, "perseveration": 0.2, "lapse": 0.1}
    document = create_concept_scenario(size=20, **learner)
    result = bb.run(document)
    simulated, arguments = evaluate_likelihood(SimulatedConceptLikelihood, document, result)
    exact, _ = evaluate_likelihood(create_concept_likelihood, document, result)
    assert isinstance(exact, SequentialConceptLikelihood)
    for method in ("compute_log_likelihood", "predict_probabilities"):
        expected = getattr(exact, method)(*arguments)
        np.testing.assert_allclose(
            getattr(simulated, method)(*arguments), expected, atol=0.05 if "log" in method else 2e-3
        )


def test_response_that_no_particle_gives_has_a_finite_penalty():
    document = create_concept_scenario(size=2, inference=create_particle_settings(3))
    table = bb.participant_table(bb.run(document))
    # Two equal items cannot differ under any program, and there are no lapses.
    table = table.assign(
        test="big red ball, big red ball", response="1 0", concept="name", truth="1 1"
    )
    likelihood, _ = evaluate_likelihood(create_concept_likelihood, document, table)
    total = likelihood.compute_log_likelihood({"forgetting": np.zeros((1, 1))}, {})
    assert -12 < total[0, 0] / len(table) < -6


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_particle_learner_is_recovered(protocol):
    inference = create_particle_settings({"free": 4})
    scenario = create_concept_scenario(
        protocol, size=120, inference=inference, lam={"free": 1}, lapse={"free": 0.15}
    )
    fit = assert_parameters_recovered(scenario)
    assert "particles" in fit.estimates.index
    error = estimate_monte_carlo_error(fit.solution)
    assert 0 < error.log_likelihood < 10
    assert 0 < max(error.relative_errors.values()) < 0.5


def test_age_slope_of_particles_is_recovered():
    curve = {"intercept": {"free": 1.4}, "slope": {"free": 0.25}, "at_age": 8}
    inference = create_particle_settings({"log_linear": curve})
    scenario = create_concept_scenario(size=120, age={"uniform": [4, 12]}, inference=inference)
    fit = assert_parameters_recovered(scenario)
    assert fit.estimates.loc["particles.slope", "p"] < 0.001


def test_dependence_within_blocks_is_not_reported_as_a_spread():
    # Without the design effect, the interval of this spread starts near 0.5.
    study_count, false_positive_count = 4, 0
    for seed in range(1, study_count + 1):
        scenario = create_concept_scenario(
            seed=seed, inference=create_particle_settings({"free": 3})
        )
        fit = bb.fit(scenario, bb.run(scenario), level="hierarchical")
        false_positive_count += int(fit.estimates.loc["particles.spread", "low"] > 0)
    assert stats.binomtest(false_positive_count, study_count, 0.05, "greater").pvalue > 0.001


def test_spread_of_particles_is_recovered():
    inference = create_particle_settings({"value": {"free": 4}, "spread": {"free": 1}})
    assert_parameters_recovered(create_concept_scenario(size=100, inference=inference))


def test_spread_with_one_block_per_participant_is_refused():
    inference = create_particle_settings({"value": 4, "spread": {"free": 1}})
    scenario = create_concept_scenario(size=10, task={"concepts": ["red"]}, inference=inference)
    with pytest.raises(bb.InputError, match="at least two blocks"):
        bb.fit(scenario, bb.run(scenario))


@pytest.mark.parametrize(
    ("protocol", "learner"),
    [
        ("predict", {"temperature": {"free": 0.6}, "perseveration": {"free": 0.2}}),
        ("feedback", {"temperature": {"free": 2}}),
        ("predict", {"response": "best", "samples": {"free": 4}}),
        ("feedback", {"response": "best", "samples": {"free": 4}}),
    ],
)
@pytest.mark.parametrize("inference", ["enumerate", create_particle_settings(8)])
def test_choice_parameters_are_recovered(protocol, learner, inference):
    assert_parameters_recovered(
        create_concept_scenario(protocol, size=100, lam=1, inference=inference, **learner)
    )
