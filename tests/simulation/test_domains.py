"""User-defined Boolean domains, through `run`, against the exact oracle."""

import numpy as np
import pytest

import boundedbayes as bb
from support import oracle

PARITY = "(xor big (xor black square))"
GRAMMARS = [
    {},
    {"form": "dnf"},
    {"operators": ["and", "or", "not", "xor"], "weights": {"feature": 4}},
]


def run_shepard_task(learner, **task):
    features = bb.load_scenario("shepard").task.features
    task = {"kind": "concept", "protocol": "feedback", "features": features} | task
    task = {"concepts": [PARITY], "sampling": "shuffled", "stimuli": "own"} | task
    return bb.run({"seed": 1, "task": task, "population": [{"size": 1, **learner}]})


def compute_oracle_probabilities(result, **learner):
    """The probability of each trial's response, with the items judged independently."""
    task, groups = result.scenario.task, [rows for _, rows in result.judgments().groupby("trial")]
    stimulus_types = [
        task.domain.group([" ".join(item) for item in rows[list(task.features)].values])
        for rows in groups
    ]
    trials = [
        oracle.Trial(group_types, list(rows["label"]), group_types)
        for group_types, rows in zip(stimulus_types, groups, strict=True)
    ]
    for step, group in zip(
        oracle.run_learner(task.create_grammar(), trials, **learner), groups, strict=True
    ):
        outputs = np.arange(len(step.prior_predictive))
        yield np.prod(
            [
                step.prior_predictive[outputs >> slot & 1 == response].sum()
                for slot, response in enumerate(group["response"])
            ]
        )


@pytest.mark.parametrize("grammar", GRAMMARS, ids=str)
def test_parity_learning_matches_oracle(grammar):
    result = run_shepard_task({"lam": 2.0}, grammar=grammar, group_size=1, trials=200)
    expected = list(compute_oracle_probabilities(result, alpha=1 / 3))
    assert result.trials["response_probability"].to_numpy() == pytest.approx(expected, abs=1e-6)
    assert result.trials["correct"].tail(16).all()


def test_hundreds_of_labelled_items_with_errors_and_forgetting():
    learner = {"budget": 0.2, "forgetting": 0.02}
    result = run_shepard_task(learner, group_size=8, trials=80, label_errors=0.1)
    expected = list(compute_oracle_probabilities(result, **learner))
    assert result.trials["response_probability"].to_numpy() == pytest.approx(expected, abs=1e-5)


def test_bundled_concepts_match_shepard_types():
    task = bb.load_scenario("shepard").task
    members = {
        block.name: " ".join(
            f"{item:03b}"
            for item in np.flatnonzero(bb.lot.parse(block.concept, task.domain).truth_table)
        )
        for block in task.blocks
    }
    assert members == {
        "I": "000 001 010 011",
        "II": "000 001 110 111",
        "III": "000 001 010 101",
        "IV": "000 001 010 100",
        "V": "000 001 010 111",
        "VI": "000 011 101 110",
    }
