"""The fused update kernel: accuracy with many hypotheses, and argument validation."""

import re

import numpy as np
import pytest
from scipy.special import softmax, xlogy
from scipy.stats import entropy

import boundedbayes as bb
from boundedbayes._kernels.common.response_sampling import ResponseSampler
from boundedbayes._kernels.finite.finite_update import FiniteUpdate
from boundedbayes._kernels.finite.log_weights import LogWeightTerms
from support.scenarios import make_bookbag_scenario

MEASURES = ["belief", "entropy", "max_probability"]
RED_PROBABILITIES = {
    "0 to 1": np.linspace(0, 1, 101),
    "few, with ties": np.repeat([0.2, 0.5, 0.7, 0.9], 4),
    "extreme": np.random.default_rng(1).beta(0.1, 0.3, 200).clip(1e-40, 1 - 1e-9),
    "all equal": np.full(20, 0.3),
}


def create_scenario(red_probabilities, agent_count=300, *, task=(), **overrides):
    bags = {
        f"b{index}": {"red": red, "blue": 1 - red}
        for index, red in enumerate(red_probabilities.tolist())
    }
    scenario = make_bookbag_scenario({"bags": bags, "trials": 30, **dict(task)}, size=agent_count)
    scenario["population"][0]["lam"] = {"value": 1, "spread": 3}
    return scenario | {"record": [*MEASURES, "alpha", "bayes_belief"], **overrides}


def compute_expected_beliefs(result, red_probabilities, alpha):
    weighted_counts = result.stimuli[["red", "blue"]].mul(alpha, axis=0)
    red, blue = weighted_counts.groupby(result.trials.agent).cumsum().to_numpy().T[:, :, None]
    return softmax(xlogy(red, red_probabilities) + xlogy(blue, 1 - red_probabilities), axis=1)


@pytest.mark.parametrize("red_probabilities", RED_PROBABILITIES.values(), ids=RED_PROBABILITIES)
@pytest.mark.parametrize("chips_per_trial", [1, 5])
@pytest.mark.parametrize("events", [[], [{"trial": 4, "fraction": 0.3, "multiply": {"lam": 3}}]])
def test_measures_match_a_direct_sum(red_probabilities, chips_per_trial, events):
    result = bb.run(
        create_scenario(red_probabilities, task={"chips_per_trial": chips_per_trial}, events=events)
    )
    belief = compute_expected_beliefs(result, red_probabilities, result.trials.alpha)
    expected = {
        "belief": belief[:, 0],
        "bayes_belief": compute_expected_beliefs(result, red_probabilities, 1.0)[:, 0],
        "entropy": entropy(belief, axis=1),
        "max_probability": belief.max(axis=1),
    }
    for column, values in expected.items():
        np.testing.assert_allclose(result.trials[column], values, 0, 1e-12, err_msg=column)
    assert (result.trials.entropy >= 0).all()


def test_an_agent_does_not_depend_on_its_tile():
    events = [{"trial": 4, "fraction": 0.02, "multiply": {"lam": 3}}]
    small, large = (
        bb.run(create_scenario(RED_PROBABILITIES["0 to 1"], agent_count, events=events)).trials
        for agent_count in (7, 500)
    )
    assert large[large.agent < 7].reset_index(drop=True).equals(small)


def test_impossible_evidence_raises_input_error():
    task = {"script": ["red", "blue"], "trials": 2}
    with pytest.raises(bb.InputError, match="trial 2: The evidence is impossible"):
        bb.run(create_scenario(np.tile([0.0, 1.0], 10), task=task))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"counts": np.zeros((2, 5))}, "counts has shape (2, 5); expected (2, 4)"),
        ({"category_weights": np.zeros((3, 4))}, "weights has shape (3, 4); expected (2, 4)"),
        ({"dense_log_weights": np.zeros((2, 4))}, "weights has shape (2, 4); expected (3, 4)"),
        ({"forgetting": np.zeros(1)}, "forgetting has shape (1,); expected (4,)"),
        ({"outputs": {"kl": np.zeros(3)}}, "outputs['kl'] has shape (3,); expected (4,)"),
        ({"sampler": ResponseSampler(np.zeros(2, np.uint64), 0, {})}, "keys has shape (2,)"),
        ({"beta": np.ones(4)}, "beta requires prior_weight"),
        ({"log_odds_noise": np.ones(4)}, "require dense_log_weights"),
    ],
)
def test_invalid_arguments_are_named_in_the_error(overrides, message):
    arguments = {
        "terms": LogWeightTerms(np.zeros(3), np.full((2, 3), np.log(0.5))),
        "category_weights": np.zeros((2, 4)),
        "counts": np.ones((2, 4)),
        "alpha_or_budget": np.ones(4),
        "sampler": ResponseSampler(np.zeros(4, np.uint64), 0, {}),
        "outputs": {},
    }
    assert FiniteUpdate(**arguments).update_beliefs() == -1
    with pytest.raises(ValueError, match=re.escape(message)):
        FiniteUpdate(**arguments | overrides)
