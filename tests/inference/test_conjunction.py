from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq

import boundedbayes as bb
from boundedbayes import lot
from support import oracle

FEATURES = {"colour": ["red", "blue"], "shape": ["circle", "square"]}
DOMAIN = lot.Domain(FEATURES)
TRUTH_TABLES = np.arange(16)
MEASURE_COLUMNS = ["alpha", "kl", "max_probability", "entropy", "response_probability"]


class Update(NamedTuple):
    belief: np.ndarray
    kl: float


def parse_stimulus_types(text):
    return [int(stimulus_type) for stimulus_type in DOMAIN.group(text.split(", "))] if text else []


def count_errors(tables, row):
    labels = map(int, row.passed.split())
    mismatches = [
        (tables >> stimulus_type & 1) != label
        for stimulus_type, label in zip(parse_stimulus_types(row.show), labels, strict=True)
    ]
    return np.sum([np.zeros_like(tables), *mismatches], axis=0)


def apply_tempered_update(belief, likelihood, alpha):
    weights = belief * np.where(likelihood > 0, likelihood**alpha, 0)
    posterior = weights / weights.sum()
    return Update(
        posterior,
        posterior[posterior > 0] @ np.log(posterior[posterior > 0] / belief[posterior > 0]),
    )


def compute_exact_measures(rows, noise, lam=0, budget=None, forgetting=0):
    """The measures on the stacked trials, from all 16 × 16 pairs of truth tables."""

    def learn_block(prior, tables, block):
        evidence = np.ones(len(prior))
        for row in rows[rows.block == block].itertuples():
            likelihood = (noise / (1 - noise)) ** count_errors(tables, row)
            evidence **= 1 - forgetting
            before, alpha = apply_tempered_update(prior, evidence, 1).belief, 1 / (1 + lam)
            if budget and apply_tempered_update(before, likelihood, 1).kl > budget:
                alpha = brentq(
                    lambda a, b=before, lik=likelihood: (
                        apply_tempered_update(b, lik, a).kl - budget
                    ),
                    0,
                    1,
                )
            evidence = evidence * likelihood**alpha
            yield row, alpha, apply_tempered_update(before, likelihood, alpha)

    prior = oracle.compute_prior(lot.Grammar(DOMAIN), range(4))

    def compute_final_belief(block):
        *_, (_, _, update) = learn_block(prior, TRUTH_TABLES, block)
        return update.belief

    top, bottom = compute_final_belief(1), compute_final_belief(2)
    conjunction_tables = (TRUTH_TABLES[:, None] & TRUTH_TABLES).ravel()
    for row, alpha, (belief, kl) in learn_block(
        np.outer(top, bottom).ravel(), conjunction_tables, 3
    ):
        outputs = sum(
            (conjunction_tables >> stimulus_type & 1) << slot
            for slot, stimulus_type in enumerate(parse_stimulus_types(row.test))
        )
        predictive = np.bincount(outputs, belief, 4)
        yield (
            alpha,
            kl,
            predictive.max(),
            -predictive[predictive > 0] @ np.log(predictive[predictive > 0]),
            predictive[row.response],
        )


@pytest.mark.parametrize(
    ("noise", "rule"),
    [(0, {}), (0.1, {}), (0.1, {"lam": 1}), (0.1, {"budget": 0.05}), (0.1, {"forgetting": 0.6})],
)
def test_sampled_pairs_match_the_exact_joint_belief(noise, rule):
    task = {"kind": "concept", "features": FEATURES, "group_size": 2, "trials": 1, "noise": noise}
    task |= {"concepts": ["red", "(or blue circle)"], "stimuli": "own"}
    task |= {"stacked": True, "stacked_pairs": 20_000}
    result = bb.run({"task": task, "population": [{"size": 3, **rule}]}, seed=1)
    rows = result.stimuli.assign(response=result.trials.response)
    for agent, actual in result.trials[result.trials.block == 3].groupby("agent"):
        expected = list(compute_exact_measures(rows[rows.agent == agent], noise, **rule))
        # Four standard errors of an entropy from 20,000 weighted draws.
        np.testing.assert_allclose(actual[MEASURE_COLUMNS], expected, atol=0.03)


@pytest.mark.parametrize("stimuli", ["shared", "own"])
def test_single_blocks_are_unchanged(stimuli):
    overrides = {"population.0.size": 12, "task.stimuli": stimuli, "task.blocks": 5}
    overrides["population.0.rater"] = {"inference": {"particles": 5}}
    stacked = bb.run("mills", overrides=overrides)
    unstacked = bb.run("mills", overrides=overrides | {"task.stacked": False})
    is_single = stacked.trials.block_type == "single"
    assert stacked.trials.block[~is_single].unique().tolist() == [3, 6]
    for table in ("trials", "stimuli"):
        actual = getattr(stacked, table)[is_single].reset_index(drop=True)
        expected = getattr(unstacked, table).drop(columns="block")
        pd.testing.assert_frame_equal(
            actual[expected.columns].astype(object), expected.astype(object)
        )


def test_stacked_block_is_conjunction_of_previous_two_concepts():
    result = bb.run("mills", overrides={"population.0.size": 6})
    for _, rows in result.stimuli.groupby("agent"):
        concepts = rows.groupby("block").concept.first()
        for row in rows[rows.block % 3 == 0].itertuples():
            top, bottom = (
                lot.parse(concepts[row.block - offset], lot.FILTERS) for offset in (2, 1)
            )
            test = lot.FILTERS.group(row.test.split(", "))
            passes = (top.truth_table & bottom.truth_table)[test]
            assert row.truth == passes @ 2 ** np.arange(8)
            assert len(row.passed.split()) == (0, 8, 8)[row.trial - 1]


def test_output_is_independent_of_threads_and_other_agents():
    overrides = {
        "conditions": None,
        "task.stacked_pairs": 20_000,
        "task.blocks": 2,
        "task.trials": 1,
    }
    large_run = bb.run("mills", overrides=overrides | {"population.0.size": 30}, threads=2).trials
    small_run = bb.run("mills", overrides=overrides | {"population.0.size": 3}, threads=1).trials
    actual = large_run[large_run.agent < 3].reset_index(drop=True)
    pd.testing.assert_frame_equal(actual.astype(object), small_run.astype(object))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"task.protocol": "feedback"}, "predict"),
        ({"task.blocks": 1}, "two filters"),
        ({"conditions": None, "network": {"generator": "complete"}}, "network"),
        ({"events": [{"block": 3, "trial": 2, "concept": "red"}]}, "stacks two"),
    ],
)
def test_invalid_stacking_settings_are_rejected(overrides, message):
    with pytest.raises(bb.InputError, match=message):
        bb.load_scenario("mills", overrides=overrides)
