"""The scripting examples and the bundled scenarios run, and show the effects that they describe."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import boundedbayes as bb

SCRIPT_DIRECTORY = Path(__file__).parents[1] / "scenarios" / "scripting"
SCRIPT_CHECKS = {
    "constructors": lambda namespace: namespace["alpha_by_decade"].idxmax() in (20, 30),
    "hooks": lambda namespace: namespace["mean_lam"][:2] == [4, pytest.approx(4 - 2 * 5 / 30)],
    "draws_to_decision": lambda namespace: (np.diff(namespace["outcome"].draws) > 5).all(),
    "custom_agent": lambda namespace: (
        (namespace["trials"].groupby("agent").kl.sum() > 0.25)[namespace["trial_counts"] < 40]
        .agg(["all", "any"])
        .all()
    ),
    "custom_confidence": lambda namespace: (
        namespace["trials"].confidence >= 100 * namespace["trials"].max_probability ** 2 - 1e-9
    ).all(),
    # Only the sets that hold all four examples count, each as prior × size^(-4α).
    "number_game": lambda namespace: (
        namespace["agent"].predictive()["powers of 2"]
        / namespace["agent"].predictive()["multiples of 2"]
        == pytest.approx((50 / 6) ** 0.4)
    ),
}


@pytest.mark.parametrize(
    "script", sorted(SCRIPT_DIRECTORY.glob("*.py")), ids=lambda path: path.stem
)
def test_scripting_example(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert SCRIPT_CHECKS[script.stem](runpy.run_path(str(script)))


def compute_group_means(name, group_column, column="correct", query="trial > 0"):
    return bb.run(name).trials.query(query).groupby(group_column)[column].mean()


def test_development_accuracy_increases_with_age():
    accuracy = compute_group_means("development", "cohort")
    assert accuracy["children"] + 0.1 < accuracy["adolescents"] < accuracy["adults"]


def test_bookbag_accuracy_is_ordered_by_cohort():
    accuracy = compute_group_means("bookbag", "cohort")
    assert accuracy["children"] < accuracy["adults"] < accuracy["bayesians"]


def test_particle_learners_improve():
    accuracy = compute_group_means("filters", "trial")
    assert accuracy[1] < accuracy[2:].min()


def test_load_slows_learning():
    max_probability = compute_group_means(
        "cognitive_load", "condition", "max_probability", "trial == 20"
    )
    assert max_probability["load"] < max_probability["control"] - 0.05


def test_forgetting_improves_accuracy_after_reversal():
    accuracy = compute_group_means("reversal", "cohort", query="trial > 30")
    assert accuracy["remembers"] < 0.5 < accuracy["forgets"]


def test_unreliable_teacher_reduces_accuracy():
    assert (
        compute_group_means("unreliable_teacher", "condition", query="trial >= 5").idxmax()
        == "control"
    )


def test_a_budget_discounts_strong_evidence_more():
    alpha = compute_group_means("within_subjects", "block_type", "alpha")
    assert alpha["strong"] < alpha["weak"] / 2


def test_cascade_error_rate_matches_theory():
    # A cascade starts when one response leads by two. Ties are broken at random, so each pair of
    # agents starts a correct cascade with probability p(1+p)/2 and an incorrect one with q(1+q)/2.
    trials = bb.run("cascade", overrides={"task.blocks": 1500}).trials
    last_agent_trials = trials[trials.agent == 29]
    p_correct_cascade, p_incorrect_cascade = 0.7 * 1.7 / 2, 0.3 * 1.3 / 2
    assert last_agent_trials.correct.mean() == pytest.approx(
        p_correct_cascade / (p_correct_cascade + p_incorrect_cascade), abs=0.045
    )
    assert last_agent_trials.confidence.min() > 99


def test_classroom_alone_condition_matches_run_without_network():
    trials = bb.run("classroom").trials
    alone, together = (
        trials.entropy[trials.condition == condition] for condition in ("alone", "together")
    )
    # Without the network, each child would draw its own order of concepts.
    order = trials.groupby("block").concept.first().tolist()
    overrides = {
        "network": None,
        "conditions": None,
        "task.concepts": order,
        "task.order": "listed",
    }
    np.testing.assert_allclose(
        alone, bb.run("classroom", overrides=overrides).trials.entropy, 0, 0.02
    )
    assert np.abs(together.to_numpy() - alone).max() > 0.5
