import numpy as np
import pandas as pd
import pytest

import boundedbayes as bb
from boundedbayes import lot
from boundedbayes.inference.enumeration.belief_state import EnumeratedBeliefState
from support import oracle

CONCEPT_TASK = {
    "kind": "concept",
    "concepts": ["red", "(or left small)", "(not circle)"],
    "trials": 3,
}
AGE_CURVE_COHORT = {
    "size": 12,
    "age": {"uniform": [4, 9]},
    "lam": {"by_age": {4: 3, 9: 1}, "spread": 0.3},
}
PARTICLE_COHORT = {"size": 12, "inference": {"particles": 8}, "lapse": 0.2, "confidence_noise": 5}
RING_NETWORK = {"generator": "ring", "degree": 2, "update": "sequential"}
BOOKBAG_BLOCKS = [
    {"name": "two"},
    {"bags": {"C": {"red": 1, "pink": 3}, "B": {"red": 1}, "A": {"pink": 1}}},
]
GAUSSIAN_TASK = bb.CustomTask(
    hypotheses=["low", "high"],
    log_likelihood=lambda x: -0.5 * (x - np.array([0.0, 1.0])) ** 2,
    sample=lambda truth, rng: rng.normal(truth),
    trials=4,
)
SCENARIOS = {
    "concepts": {"task": CONCEPT_TASK, "population": [AGE_CURVE_COHORT]},
    "own stimuli": {"task": CONCEPT_TASK | {"stimuli": "own"}, "population": [PARTICLE_COHORT]},
    "stacked": {
        "task": CONCEPT_TASK | {"stacked": True},
        "population": [PARTICLE_COHORT | {"rater": {}}],
    },
    "feedback": {"task": CONCEPT_TASK | {"protocol": "feedback"}, "population": [PARTICLE_COHORT]},
    "stopping": {"task": CONCEPT_TASK | {"noise": 0}, "population": [{"size": 12, "stop_at": 60}]},
    "concept network": {
        "task": CONCEPT_TASK,
        "population": [PARTICLE_COHORT],
        "network": RING_NETWORK,
    },
    "concept event": {
        "task": CONCEPT_TASK,
        "population": [AGE_CURVE_COHORT],
        "events": [{"trial": 2, "fraction": 0.5, "concept": "blue", "multiply": {"lam": 2}}],
    },
    "bags": {
        "task": {
            "kind": "bookbag",
            "blocks": BOOKBAG_BLOCKS,
            "counterbalance": True,
            "chips_per_trial": 2,
        },
        "population": [
            AGE_CURVE_COHORT,
            {"cohort": "limited", "size": 5, "budget": 0.1, "stop_at": 90},
        ],
        "conditions": {"a": {}, "b": {"set": {"samples": 3}}},
    },
    "waves": {
        "task": {"kind": "bookbag", "trials": 3},
        "population": [AGE_CURVE_COHORT | {"update_noise": 0.2, "report_noise": 0.2}],
        "waves": {"years": [0, 1, 2], "attrition": 0.3},
        "events": [{"trial": 2, "bag": "other"}],
    },
    "bag network": {
        "task": {"kind": "bookbag"},
        "population": [AGE_CURVE_COHORT],
        "network": RING_NETWORK,
    },
    "custom": {"task": GAUSSIAN_TASK, "population": [AGE_CURVE_COHORT], "network": RING_NETWORK},
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_replay_with_own_learner_reproduces_run(name):
    result = bb.run(SCENARIOS[name], seed=1)
    replayed = bb.replay(result, "own")
    expected = result.trials.assign(reported_confidence=result.trials.confidence)
    pd.testing.assert_frame_equal(replayed, expected, check_categorical=False, rtol=1e-9)
    ideal = bb.replay(result)
    replayed_columns = ["agent", "block", "trial", "truth", "response", "correct", "avg_correct"]
    pd.testing.assert_frame_equal(
        ideal[replayed_columns], result.trials[replayed_columns], check_categorical=False
    )
    assert (ideal.alpha == 1).all()


def test_the_ideal_bookbag_learner_is_bayes(tmp_path):
    trials = bb.run(SCENARIOS["bag network"], seed=1, out=tmp_path / "run").trials
    ideal = bb.replay(tmp_path / "run")
    belief = 1 / (1 + np.exp(-ideal.groupby("agent").llr.cumsum()))
    np.testing.assert_allclose(ideal.belief, belief)
    np.testing.assert_allclose(ideal.belief, trials.bayes_belief)
    response_probability = np.where(trials.response == "A", belief, 1 - belief)
    np.testing.assert_allclose(ideal.response_probability, response_probability)


@pytest.mark.parametrize(
    ("errors", "learner", "settings"),
    [
        (0, "ideal", {"noise": 0}),
        (0.2, "ideal", {"noise": 0.2}),
        (0, {"lam": 3}, {"noise": 0.01, "alpha": 0.25}),
    ],
)
def test_original_response_probabilities_match_oracle(errors, learner, settings):
    features = {"colour": ["red", "blue"], "shape": ["circle", "square"]}
    task = {"kind": "concept", "features": features, "concepts": ["(or red square)"]}
    task |= {"group_size": 3, "stimuli": "own", "label_errors": errors}
    result = bb.run({"task": task, "population": [{"size": 4, "lapse": 1}]}, seed=1)
    replayed, domain = bb.replay(result, learner), lot.Domain(features)
    for agent, rows in result.stimuli.groupby("agent"):
        trials = [
            oracle.Trial(
                domain.group(row.show.split(", ")),
                list(map(int, row.passed.split())),
                domain.group(row.test.split(", ")),
            )
            for row in rows.itertuples()
        ]
        steps = oracle.run_learner(lot.Grammar(domain), trials, **settings)
        responses = result.trials.response[rows.index]
        expected = [
            step.predictive[response] for step, response in zip(steps, responses, strict=True)
        ]
        actual = replayed.response_probability[replayed.agent == agent]
        np.testing.assert_allclose(actual, expected, atol=1e-6)
    assert (replayed.response_probability == 0).any()


def test_replay_equals_a_run_of_that_learner_on_the_same_seed():
    source = bb.run(SCENARIOS["concepts"], seed=1)
    direct = bb.run(
        {"task": CONCEPT_TASK, "population": [{"size": 12, "budget": 1}]}, seed=1
    ).trials
    replayed = bb.replay(source, {"budget": 1}, responses="new")
    pd.testing.assert_frame_equal(replayed[direct.columns].assign(age=np.nan), direct)


def test_shared_sequences_stay_shared(monkeypatch):
    result = bb.run({"task": CONCEPT_TASK, "population": [{"size": 200}]}, seed=1)
    sequence_counts, prepare_trial = set(), EnumeratedBeliefState.prepare_trial

    def record_sequence_count(self, trial, examples, test):
        sequence_counts.add(len(test))
        prepare_trial(self, trial, examples, test)

    monkeypatch.setattr(EnumeratedBeliefState, "prepare_trial", record_sequence_count)
    bb.replay(bb.participant_table(result))
    assert sequence_counts == {3}


def test_table_with_dropouts_and_missing_responses_matches_run():
    result = bb.run("mills", overrides={"population.0.size": 6})
    complete = bb.replay(result).sort_values("agent", kind="stable", ignore_index=True)
    table = bb.participant_table(result).astype({"response": float})
    is_dropped = (table.participant == 1) & (table.index >= 39 + 7)
    is_dropped |= (table.participant == 2) & (table.block <= 1)
    table.loc[0, "response"] = np.nan
    actual = bb.replay(table[~is_dropped].sample(frac=1, random_state=0))
    expected = complete[~is_dropped & ~((table.participant == 2) & (table.block == 3))]
    assert actual.block.tolist() == expected.block.tolist()
    is_single = (actual.block_type == "single").to_numpy()
    np.testing.assert_allclose(actual.entropy[is_single], expected.entropy[is_single])
    # Stacked blocks use a different sample of 500 random pairs.
    np.testing.assert_allclose(actual.max_probability, expected.max_probability, atol=0.13)
    assert actual.loc[0, ["response", "correct", "response_probability"]].isna().all()
    assert actual.avg_response_probability[2] == pytest.approx(
        complete.response_probability[1:3].mean()
    )


def test_reordered_trials_are_rejected():
    result = bb.run(SCENARIOS["concepts"], seed=1)
    trials = result.trials.sort_values("agent")
    with pytest.raises(bb.InputError, match="reordered"):
        bb.replay(bb.Result(result.scenario, trials, result.agents, result.stimuli, {}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learner": "perfect"}, "`learner` has the invalid value"),
        ({"learner": {"lamb": 1}}, "Did you mean 'lam'"),
        ({"learner": {"lam": 1}, "noise": 0}, "would do nothing"),
        ({"noise": 0.7}, "below 0.5"),
        ({"record": ["entrpy"]}, "entropy"),
        ({"responses": "mine"}, "`responses` has the invalid value"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(bb.InputError, match=message):
        bb.replay(bb.run(SCENARIOS["concepts"], seed=1), **options)
