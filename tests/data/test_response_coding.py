"""The coding of binary responses is inferred only if all groups agree on it."""

import numpy as np
import pandas as pd
import pytest

import boundedbayes as bb
from boundedbayes.data import read_choices


def simulate_choices(compute_slope, *, seed=0, repeat_probability=0.0):
    """60 people in 4 blocks of 10, whose log-odds of "left" is a slope times the evidence."""
    rng = np.random.default_rng(seed)
    levels = {"participant": range(60), "block": range(1, 5), "trial": range(1, 11)}
    table = pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False)
    table["age"] = 5 + table["participant"] / 3
    table["cohort"] = np.array(["a", "b", "c"])[table["participant"] % 3]
    table["block_type"] = np.where(table["block"] == 4, "mirrored", "plain")
    llr = rng.choice([-0.85, 0.85], (240, 1)) * rng.choice([1, -1], (240, 10), p=[0.7, 0.3])
    log_odds = np.asarray(compute_slope(table)) * llr.cumsum(axis=1).ravel()
    responses = pd.Series(np.where(rng.logistic(size=2400) < log_odds, "left", "right"))
    is_repeat = (rng.random(2400) < repeat_probability) & (table["trial"] > 1)
    return table.assign(llr=llr.ravel(), response=responses.mask(is_repeat).ffill())


@pytest.mark.parametrize(
    ("query", "expected_message"),
    [
        ("age < 9", "participants aged 5 to 8.67 favour 'right'"),
        ("cohort == 'b'", "cohort 'b'"),
        ("block == 4", "block_type 'mirrored'"),
        ("participant % 5 == 0", r"of 60 participants \(0, "),
        ("participant % 2 == 0", "of 60 participants"),
    ],
)
def test_groups_that_disagree_are_named(query, expected_message):
    table = simulate_choices(lambda rows: np.where(rows.eval(query), -1, 1))
    with pytest.raises(bb.InputError, match=f"disagree on the coding.*{expected_message}.*`first`"):
        read_choices(table)
    choices = read_choices(table, first="left")
    np.testing.assert_array_equal(choices.frame["response"], table["response"] == "left")


@pytest.mark.parametrize(
    ("compute_slope", "repeat_probability"),
    [
        (lambda rows: 0.15, 0.0),
        (lambda rows: np.where(rows["age"] < 15, 0, 1), 0.0),
        (lambda rows: np.where(rows["age"] < 15, 0, 1), 0.8),
        (lambda rows: np.where(rows["participant"] % 20 == 0, -1, 1), 0.0),
    ],
    ids=["weak learners", "guessers", "repeating guessers", "three reversed"],
)
def test_weak_learners_and_guessers_are_accepted(compute_slope, repeat_probability):
    for seed in range(15):
        table = simulate_choices(compute_slope, seed=seed, repeat_probability=repeat_probability)
        assert "response of 'left'" in read_choices(table).notes[-1]
