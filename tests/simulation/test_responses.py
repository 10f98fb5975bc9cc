import numpy as np
import pytest
from scipy.stats import binom, entropy

import boundedbayes as bb
from support.scenarios import (
    assert_frequency,
    make_bookbag_scenario,
    make_concept_scenario,
    run_trials,
)

THREE_BAGS = {"A": {"red": 6, "blue": 4}, "B": {"red": 3, "blue": 7}, "C": {"red": 1, "blue": 9}}
ONE_RED_CHIP = {"bags": THREE_BAGS, "script": ["red"]}  # the belief is 0.6, 0.3, 0.1
AGENT_COUNT = 30_000


@pytest.mark.parametrize(
    ("learner", "expected"),
    [
        ({}, [0.6, 0.3, 0.1]),
        ({"response": "best"}, [1, 0, 0]),
        ({"lapse": 0.3}, [0.52, 0.31, 0.17]),
        ({"response": "best", "lapse": 0.3}, [0.8, 0.1, 0.1]),
        ({"response": "best", "samples": 1}, [0.6, 0.3, 0.1]),
    ],
)
def test_responses_follow_the_predictive(learner, expected):
    response = run_trials(make_bookbag_scenario(ONE_RED_CHIP, size=AGENT_COUNT, **learner)).response
    for bag, probability in zip("ABC", expected, strict=True):
        assert_frequency(response == bag, probability)


def test_ties_are_broken_at_random():
    script = [["red"], ["red"], ["red"], ["blue", "blue", "blue"]]
    table = run_trials(
        make_bookbag_scenario({"script": script}, size=AGENT_COUNT, lam=0.3, response="best")
    )
    assert_frequency(table.response[table.trial == 4] == "A", 0.5)


def test_few_samples_give_a_majority_vote():
    table = run_trials(
        make_bookbag_scenario({"script": ["red"]}, size=AGENT_COUNT, samples=3, response="best")
    )
    assert_frequency(table.response == "A", binom.sf(1, 3, 0.7))
    assert_frequency(table.confidence == 100, 0.7**3 + 0.3**3)
    np.testing.assert_allclose(table.belief, 0.7)


@pytest.mark.parametrize(
    ("measure", "expected"),
    [
        ("max_probability", 60),
        ("difference", 30),
        ("ratio", 50),
        ("entropy", 100 * (1 - entropy([0.6, 0.3, 0.1], base=3))),
        (lambda predictive, response: (predictive**2).sum(axis=1), 46),
    ],
)
def test_confidence_maps_the_chosen_measure(measure, expected):
    np.testing.assert_allclose(
        run_trials(make_bookbag_scenario(ONE_RED_CHIP, confidence=measure)).confidence, expected
    )


def test_confidence_bias_and_noise_are_in_points():
    source = make_bookbag_scenario(
        ONE_RED_CHIP, size=AGENT_COUNT, response="best", confidence_bias=-10, confidence_noise=5
    )
    rating = run_trials(source).confidence
    assert rating.mean() == pytest.approx(50, abs=0.15)
    assert rating.std() == pytest.approx(5, rel=0.02)
    assert (
        run_trials(make_bookbag_scenario(ONE_RED_CHIP, confidence_bias=95)).confidence == 100
    ).all()


@pytest.mark.parametrize(
    ("measure", "message"),
    [
        (lambda predictive, response: predictive, "one number per row"),
        (lambda predictive, response: response * np.nan, "from 0 to 1"),
        (lambda predictive, response: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_invalid_measure_error_names_cause(measure, message):
    with pytest.raises(bb.InputError, match=message):
        bb.run(make_bookbag_scenario(confidence=measure))


def test_feedback_responses_precede_labels_and_lapse_independently():
    task = {
        "features": {"colour": ["red", "blue"], "size": ["big", "small"]},
        "concepts": ["red"],
        "protocol": "feedback",
        "script": [{"show": ["big red", "small blue"]}] * 12,
    }
    table = run_trials(make_concept_scenario(task, size=AGENT_COUNT // 3, lapse=0.4, lapse_yes=0.9))
    first_responses, last_responses = (
        table.response[table.trial == 1],
        table.response[table.trial == 12],
    )
    assert_frequency(first_responses & 1, 0.6 * 0.5 + 0.4 * 0.9)  # the prior is symmetric
    assert_frequency(last_responses & 1, 0.6 + 0.4 * 0.9)
    assert_frequency(last_responses // 2, 0.4 * 0.9)
    assert_frequency(last_responses == 2, (0.4 * 0.1) * (0.4 * 0.9))
