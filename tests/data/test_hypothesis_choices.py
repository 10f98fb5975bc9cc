"""Choices among three bags, read from tables as users write them."""

import numpy as np
import pandas as pd
import pytest

import boundedbayes as bb
from support.two_bags import compute_log_likelihood

BAGS = {
    "A": {"red": 6, "blue": 2, "green": 2},
    "B": {"red": 2, "blue": 6, "green": 2},
    "none": {"red": 2, "blue": 2, "green": 6},
}
SCENARIO = {
    "task": {"kind": "bookbag", "bags": BAGS},
    "population": [{"size": 1, "lam": {"free": 1.0}}],
}
TABLE = pd.DataFrame(
    {
        "participant": "p1",
        "trial": [1, 2, 3],
        "observation": ["red", "red blue", "green green"],
        "response": ["A", "B", "none"],
    }
)
# At α = 1/2, each chip multiplies the weight of the bag of its colour by √3.
WEIGHTS = np.sqrt(3) ** np.array([[1, 0, 0], [2, 1, 0], [2, 1, 2]])
TERMS = np.log(WEIGHTS.diagonal() / WEIGHTS.sum(axis=1))


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        TABLE.iloc[::-1],
        TABLE.rename(columns=str.upper),
        TABLE.assign(
            observation=["RED", "Red, blue", " green;green "], response=["a", "b", "None"]
        ),
        TABLE.drop(columns="observation").assign(red=[1, 1, 0], blue=[0, 1, 0], green=[0, 0, 2]),
        pd.concat([pd.DataFrame({"participant": ["p1"], "trial": 0, "response": "A"}), TABLE]),
    ],
    ids=["plain", "reversed", "upper-case headers", "typed", "counts", "baseline row"],
)
def test_each_layout_gives_the_closed_form(table, tmp_path):
    table.to_csv(path := tmp_path / "choices.csv", index=False)
    assert compute_log_likelihood(SCENARIO, path) == pytest.approx(TERMS.sum())


def test_a_missing_response_keeps_its_evidence():
    table = TABLE.assign(response=["A", None, "none"])
    assert compute_log_likelihood(SCENARIO, table) == pytest.approx(TERMS[[0, 2]].sum())


@pytest.mark.parametrize(
    "table", [TABLE.assign(observation=["red", None, "green"]), TABLE.assign(trial=[1, 3, 4])]
)
def test_unknown_evidence_excludes_the_rest_of_its_block(table):
    assert compute_log_likelihood(SCENARIO, table) == pytest.approx(TERMS[0])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.assign(observation=["red", "bleu", "red"]), "row 2.*'bleu'.*'blue'"),
        (TABLE.assign(response=["A", "B", "D"]), "row 3.*response is 'D'"),
        (TABLE.drop(columns="observation"), "no 'observation' column"),
        (TABLE.assign(trial=[1, 2, 2]), "trial"),
        (TABLE.drop(columns="observation").assign(red=[1, -1, 0], blue=0, green=1), "red"),
    ],
)
def test_invalid_tables_are_rejected(table, message):
    with pytest.raises(bb.InputError, match=message):
        bb.fit(SCENARIO, table)


def test_a_table_without_responses_is_predicted():
    result = bb.run(SCENARIO, overrides={"population.0.size": 50}, seed=1)
    fit = bb.fit(SCENARIO, result)
    weights = WEIGHTS ** (2 / (1 + fit.estimates.loc["lam", "estimate"]))
    predictions = fit.predict(TABLE.drop(columns="response"))
    np.testing.assert_allclose(predictions["p_first"], weights[:, 0] / weights.sum(axis=1))
