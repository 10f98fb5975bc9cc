"""Conditions, blocks, events, waves and stopping."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

import boundedbayes as bb
from boundedbayes.tasks.base import build_latin_square
from support.scenarios import (
    assert_frequency,
    make_bookbag_scenario,
    make_concept_scenario,
    run_trials,
)

FEW_PARTICLES = {"particles": 5, "moves": 2}
DIAGNOSTIC_BAGS = {"A": {"red": 99, "blue": 1}, "B": {"red": 1, "blue": 99}}


def select_condition(table, condition):
    rows = table[table.condition == condition]
    return rows.drop(columns=["agent", "condition"]).reset_index(drop=True)


@pytest.mark.parametrize(
    ("source", "change"),
    [
        (make_bookbag_scenario({"trials": 6}, lam=1), {"multiply": {"lam": 3}}),
        (make_bookbag_scenario({"trials": 6}), {"bag": "other"}),
        (make_concept_scenario({"blocks": 1}, lam=1), {"set": {"lam": 5}}),
        (
            make_concept_scenario({"blocks": 1, "concepts": ["red", "big"]}),
            {"concept": "top", "fraction": 0.5},
        ),
        (make_concept_scenario({"blocks": 1}, inference=FEW_PARTICLES), {"label_errors": 0.4}),
    ],
)
def test_arms_are_identical_until_the_event(source, change):
    event = {"trial": 4, "condition": "treated", **change}
    table = run_trials(source | {"conditions": ["control", "treated"], "events": [event]})
    control, treated = select_condition(table, "control"), select_condition(table, "treated")
    assert control[control.trial < 4].astype(str).equals(treated[treated.trial < 4].astype(str))
    assert (control.kl != treated.kl)[control.trial == 4].any()


def test_event_persists_and_affects_only_selected_agents():
    source = make_bookbag_scenario(
        {"blocks": 2, "trials": 3}, size=4000, age={"uniform": [4, 8]}, lam=1
    )
    source["population"].append({"cohort": "rest", "size": 20, "age": 5, "lam": 1})
    event = {"trial": 2, "cohort": "all", "age": [4, 6], "fraction": 0.25, "set": {"λ": 3}}
    result = bb.run(source | {"events": [event]})
    alpha = result.trials.pivot(index="agent", columns=["block", "trial"], values="alpha")
    is_affected, is_eligible = (
        alpha[1, 2] == 0.25,
        (result.agents.age < 6) & (result.agents.cohort == "all"),
    )
    assert_frequency(is_affected[is_eligible], 0.25)
    assert not is_affected[~is_eligible].any()
    assert alpha[is_affected].drop_duplicates().to_numpy().tolist() == [[0.5] + [0.25] * 5]
    assert (alpha[~is_affected] == 0.5).all(axis=None)
    assert (result.agents.lam == 1).all()


def test_bag_event_applies_until_end_of_block():
    task = {"bags": DIAGNOSTIC_BAGS, "truth": "A", "blocks": 2, "trials": 4, "chips_per_trial": 50}
    stimuli = bb.run(
        make_bookbag_scenario(task, top={"events": [{"trial": 3, "bag": "B"}]})
    ).stimuli
    is_switched = (stimuli.block == 1) & (stimuli.trial >= 3)
    assert ((stimuli.truth == "B") == is_switched).all()
    assert ((stimuli.blue > 25) == is_switched).all()


def test_conditions_change_learners_and_tasks():
    conditions = {"short": {"task": {"trials": 2}}, "bounded": {"set": {"budget": 0.01}}}
    result = bb.run(
        make_bookbag_scenario({"trials": 3}, size=5, lam=1, top={"conditions": conditions})
    )
    short, bounded = (
        select_condition(result.trials, "short"),
        select_condition(result.trials, "bounded"),
    )
    assert (len(short), len(bounded)) == (10, 15)
    assert (short.alpha == 0.5).all()
    np.testing.assert_allclose(bounded.kl, 0.01)
    assert (short.llr == bounded.llr[:10]).all()
    assert result.agents.lam.isna().tolist() == [False] * 5 + [True] * 5


def test_split_conditions_partition_agents():
    source = make_bookbag_scenario(size=7, age={"uniform": [0, 9]})
    unsplit_ages = bb.run(source).agents.age
    agents = bb.run(source | {"conditions": ["x", "y"], "assignment": "split"}).agents
    assert agents.age.tolist() == [*unsplit_ages[::2], *unsplit_ages[1::2]]
    assert agents.condition.tolist() == ["x"] * 4 + ["y"] * 3


def test_within_subject_blocks_are_counterbalanced():
    three_bags = {"X": {"green": 1}, "Y": {"green": 1, "red": 1}, "Z": {"red": 1}}
    blocks = [
        {"name": "plain", "repeat": 2},
        {"name": "load", "set": {"lam": 4}, "trials": 1, "bags": three_bags},
    ]
    result = bb.run(
        make_bookbag_scenario(
            {"blocks": blocks, "counterbalance": True, "trials": 2}, size=6, lam=1
        )
    )
    table = result.trials
    orders = (
        table[table.trial == 1]
        .groupby("agent")
        .block_type.agg(lambda block_types: " ".join(block_types))
    )
    assert orders.tolist() == ["plain plain load"] * 3 + ["load plain plain"] * 3
    assert result.agents.order.tolist() == [1, 1, 1, 2, 2, 2]
    is_load_block = table.block_type == "load"
    assert (table.alpha == np.where(is_load_block, 0.2, 0.5)).all()
    assert (table.response.isin(list(three_bags)) == is_load_block).all()
    assert (table.truth.astype(str) == result.stimuli.truth.astype(str)).all()
    assert (result.stimuli.green[~is_load_block] == 0).all()


@pytest.mark.parametrize("size", range(1, 7))
def test_the_latin_square_balances_position_and_succession(size):
    square = build_latin_square(size)
    positions = Counter(pair for row in square for pair in enumerate(row))
    successions = Counter(pair for row in square for pair in pairwise(row))
    assert (len(positions), len(successions)) == (size**2, size * (size - 1))
    assert len({*positions.values(), *successions.values()}) == 1


def test_waves_advance_age_and_apply_attrition():
    lam = {"log_linear": {"intercept": 1, "slope": -0.2, "at_age": 5}, "spread": 0.5}
    waves = {"years": [0, 1, 3], "attrition": 0.2}
    source = make_bookbag_scenario({"trials": 1}, size=5000, age={"uniform": [4, 8]}, lam=lam)
    result = bb.run(source | {"waves": waves})
    by_wave = result.trials.pivot(index="agent", columns="wave", values=["age", "alpha"])
    is_present = by_wave.age.notna()
    assert_frequency(is_present[2], 0.8)
    assert_frequency(is_present[3][is_present[2]], 0.8)
    assert not is_present[3][~is_present[2]].any()
    retained = by_wave[is_present[3]]
    np.testing.assert_allclose(retained.age[3] - retained.age[1], 3)
    log_lam = np.log(1 / retained.alpha - 1)
    np.testing.assert_allclose(log_lam[3] - log_lam[1], -0.6)
    assert result.stimuli[["agent", "block"]].equals(result.trials[["agent", "block"]])


@pytest.mark.parametrize(
    ("event", "expected_lams"),
    [
        ({"multiply": {"lam": 0.5}}, [4, 2, 1.5, 1.5]),
        ({"set": {"lam": 9}}, [4, 9, 9, 9]),
        ({"set": {"lam": 9}, "age": [0, 4]}, [4, 4, 3, 3]),
    ],
)
def test_event_persists_across_waves_on_age_curve(event, expected_lams):
    source = make_bookbag_scenario({"trials": 2}, size=1, age=4, lam={"by_age": {4: 4, 8: 0}})
    source["population"].append({"cohort": "toddler", "size": 1, "age": 2, "lam": 1})
    table = run_trials(source | {"waves": {"years": [0, 1]}, "events": [{"trial": 2} | event]})
    table = table[table.agent == 0]
    assert (1 / table.alpha - 1).tolist() == pytest.approx(expected_lams)


def test_draws_to_decision_match_the_gamblers_ruin():
    # Confidence passes 90 when one colour leads by three.
    task = {"trials": 300, "blocks": 2}
    table = run_trials(
        make_bookbag_scenario(task, size=3000, stop_at=90, confidence="max_probability")
    )
    final_rows = table.groupby(["agent", "block"]).tail(1)
    assert (final_rows.confidence > 90).all()
    assert (table.drop(final_rows.index).confidence < 90).all()
    p_correct = 0.7**3 / (0.7**3 + 0.3**3)
    assert final_rows.trial.mean() == pytest.approx(
        3 * (2 * p_correct - 1) / 0.4, abs=4.5 * final_rows.trial.sem()
    )


def test_a_stopped_agent_keeps_its_belief():
    model = bb.PopulationModel(
        make_bookbag_scenario(stop_at=80, confidence="max_probability", forgetting=0.1)
    )
    model.run_model()
    assert model.agents.select(lambda agent: agent.trial < model.steps)
    for agent in model.agents:
        assert agent.predictive()["A"] == pytest.approx(agent.belief)
