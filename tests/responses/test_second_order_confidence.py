from itertools import product

import numpy as np
import pytest

import boundedbayes as bb
from boundedbayes import lot
from support import oracle

FEATURES = {"colour": ["red", "blue"], "shape": ["circle", "square"]}
DOMAIN = lot.Domain(FEATURES)
SHOWN_ITEMS, TEST_ITEMS = (
    ["red circle", "blue circle", "blue square"],
    ["red square", "blue square"],
)
TASK = {"kind": "concept", "features": FEATURES, "concepts": ["red"], "noise": 0.05}


def compute_p_correct(labels, noise, trust, response):
    """P(the response is correct), by Bayes's rule over the oracle's truth tables."""
    trial = oracle.Trial(DOMAIN.group(SHOWN_ITEMS), labels, DOMAIN.group(TEST_ITEMS))
    (step,) = oracle.run_learner(lot.Grammar(DOMAIN), [trial], noise=noise)
    likelihood = [
        np.prod(
            [
                trust if (outcome >> slot & 1) == (response >> slot & 1) else 1 - trust
                for slot in range(2)
            ]
        )
        for outcome in range(4)
    ]
    return step.predictive[response] * trust**2 / (step.predictive @ likelihood)


def test_ratings_match_oracle_for_each_label_copy():
    flip_probability, trust, agent_count = 0.2, 0.8, 1500
    cohort = {"size": agent_count, "lam": 50, "rater": {"noise": flip_probability, "trust": trust}}
    task = TASK | {"script": [{"show": SHOWN_ITEMS, "test": TEST_ITEMS}]}
    trials = bb.run({"task": task, "population": [cohort]}, seed=1).trials
    noise = 0.05 * (1 - flip_probability) + flip_probability * 0.95
    label_copies = np.array(list(product([0, 1], repeat=3)))
    expected = 100 * np.array(
        [
            [compute_p_correct(labels, noise, trust, response) for labels in label_copies]
            for response in range(4)
        ]
    )
    absolute_errors = np.abs(expected[trials.response] - trials.confidence.to_numpy()[:, None])
    assert absolute_errors.min(axis=1).max() < 1e-3

    probabilities = np.where(
        label_copies == [1, 0, 0], 1 - flip_probability, flip_probability
    ).prod(axis=1)
    frequencies = np.bincount(absolute_errors.argmin(axis=1), minlength=8) / agent_count
    assert (
        np.abs(frequencies - probabilities)
        < 4 * np.sqrt(probabilities * (1 - probabilities) / agent_count)
    ).all()


@pytest.mark.parametrize("overrides", [{}, {"protocol": "feedback", "group_size": 1}])
def test_noiseless_rater_without_trust_gives_bayesian_response_probability(overrides):
    cohort = {"size": 20, "lam": 5, "rater": {"noise": 0, "trust": 0.5}}
    result = bb.run({"task": TASK | overrides, "population": [cohort]}, seed=1)
    bayes = bb.replay(result, {})
    np.testing.assert_allclose(result.trials.confidence, 100 * bayes.response_probability)
    assert not np.allclose(result.trials.response_probability, bayes.response_probability)


def test_rater_changes_only_confidence():
    overrides = {"population.0.size": 9, "population.0.rater": {"inference": {"particles": 9}}}
    rated = bb.run("mills", overrides=overrides).trials
    unrated = bb.run("mills", overrides={"population.0.size": 9}).trials
    assert rated.drop(columns="confidence").equals(unrated.drop(columns="confidence"))


@pytest.mark.parametrize(
    ("task_type", "cohort", "message"),
    [
        ("bookbag", {"rater": {}}, "concept task alone"),
        ("concept", {"rater": {}, "confidence": "entropy"}, "gives the rating"),
        ("concept", {"rater": {"noise": 0.5}}, "rater.noise"),
    ],
)
def test_invalid_rater_settings_are_rejected(task_type, cohort, message):
    with pytest.raises(bb.InputError, match=message):
        bb.load_scenario({"task": {"kind": task_type}, "population": [{"size": 1, **cohort}]})
