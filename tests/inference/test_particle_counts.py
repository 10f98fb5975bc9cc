"""`particles` and the rater's settings as parameters that differ between agents."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import boundedbayes as bb

TASK = {"kind": "concept", "concepts": ["(and red big)", "(or blue square)"], "trials": 3}
COLUMNS = ["response", "max_probability", "kl", "confidence"]


def run_cohort(particles, *, size=60, task=None, network=None, threads=None, **settings):
    cohort = {"size": size, "inference": {"particles": particles, "moves": 2}, **settings}
    scenario = {"seed": 4, "task": TASK | (task or {}), "population": [cohort]}
    return bb.run(scenario | {"record": COLUMNS, "network": network}, threads=threads)


@pytest.mark.parametrize(
    "settings",
    [
        {"budget": 0.4, "forgetting": 0.2},
        {"lam": {"uniform": [0, 3]}, "task": {"stacked": True}},
        {"task": {"protocol": "feedback", "stimuli": "own", "group_size": 3}},
    ],
)
def test_each_agent_matches_the_run_with_its_constant_count(settings):
    result = run_cohort({"choice": [2, 5, 9]}, threads=2, **settings)
    assert set(result.agents["particles"]) == {2, 5, 9}
    for count, agents in result.agents.groupby("particles")["agent"]:
        expected = run_cohort(int(count), **settings).trials
        is_selected = expected["agent"].isin(agents)
        pd.testing.assert_frame_equal(result.trials[is_selected], expected[is_selected])


def test_free_count_matches_the_constant_on_a_network():
    settings = {"network": {"generator": "regular", "degree": 4}}
    expected = run_cohort(5, **settings)
    actual = run_cohort({"free": 5}, **settings)
    pd.testing.assert_frame_equal(actual.trials, expected.trials)
    assert actual.diagnostics == expected.diagnostics


def test_fractional_count_is_the_ceiling_in_proportion():
    agent_count, block_count = 2000, len(TASK["concepts"])
    result = run_cohort(2.3, size=agent_count)
    particle_count = result.diagnostics["moves"] // (2 * TASK["trials"])
    draw_count = agent_count * block_count
    assert stats.binomtest(particle_count - 2 * draw_count, draw_count, 0.3).pvalue > 1e-3


def test_count_follows_age_and_is_listed_for_constant_cohorts():
    curve = {"log_linear": {"intercept": 1, "slope": 0.2, "at_age": 8}}
    population = [
        {"size": 9, "age": {"uniform": [5, 12]}, "inference": {"particles": curve}},
        {"cohort": "adults", "size": 2, "age": 30, "inference": {"particles": 40}},
    ]
    agents = bb.run({"seed": 1, "task": TASK, "population": population}).agents
    expected = np.where(agents["age"] < 30, np.exp(1 + 0.2 * (agents["age"] - 8)), 40)
    np.testing.assert_allclose(agents["particles"], expected)


def test_each_rater_matches_the_run_with_its_constant_settings():
    task = {"features": {"size": ["big", "small"], "colour": ["red", "blue"]}, "group_size": 2}
    task["concepts"] = ["(and red big)"]
    rater = {"noise": {"choice": [0, 0.2]}, "trust": {"choice": [0.55, 0.9]}}
    result = run_cohort(3, task=task, rater=rater)
    groups = result.agents.groupby(["rater_noise", "rater_trust"])["agent"]
    assert len(groups) == 4
    for (noise, trust), agents in groups:
        expected = run_cohort(3, task=task, rater={"noise": noise, "trust": trust}).trials
        is_selected = expected["agent"].isin(agents)
        pd.testing.assert_frame_equal(result.trials[is_selected], expected[is_selected])


@pytest.mark.parametrize(
    ("particles", "settings", "message"),
    [
        (0.5, {}, "inference.particles.*from 1 to"),
        ({"by_age": {5: 2, 9: 8}}, {}, "needs an `age`"),
        (3, {"rater": {"inference": {"particles": "free"}}}, "constant whole number"),
        ({"value": 9e6, "spread": 0.1}, {"size": 5000}, "GB of memory"),
    ],
)
def test_invalid_count_is_refused(particles, settings, message):
    with pytest.raises(bb.InputError, match=message):
        run_cohort(particles, **settings)
