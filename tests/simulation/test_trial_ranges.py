"""A range of trials gives the same results as the same trials in single Mesa steps."""

import pytest
from pandas.testing import assert_frame_equal

import boundedbayes as bb
from boundedbayes.inference.finite import base as finite_base
from boundedbayes.simulation.engine import Simulation
from support.rules import ScaledEvidence
from support.scenarios import make_bookbag_scenario

TASK = {"blocks": 3, "trials": 9}
THREE_BAGS = {"A": {"red": 3, "blue": 1}, "B": {"red": 1, "blue": 3}, "C": {"red": 1, "blue": 1}}
LEARNER = {"size": 200, "age": {"uniform": [4, 12]}, "lapse": 0.1, "confidence_noise": 5}
EVENTS = [
    {"trial": 4, "fraction": 0.5, "set": {"forgetting": 0.3}},
    {"trial": 5, "age": [4, 8], "multiply": {"lapse": 3}},
    {"block": 2, "trial": 7, "fraction": 0.5, "bag": "other"},
]
UNEQUAL_CONDITIONS = {"long": {}, "short": {"task": {"trials": 4}}}
SCENARIOS = {
    "noise": make_bookbag_scenario(TASK, lam=1, update_noise=0.3, report_noise=0.3, **LEARNER),
    "events": make_bookbag_scenario(TASK, budget=0.05, top={"events": EVENTS}, **LEARNER),
    "stopping": make_bookbag_scenario(TASK, stop_at=80, **LEARNER),
    "stopping and events": make_bookbag_scenario(
        TASK, stop_at=80, top={"events": EVENTS}, **LEARNER
    ),
    "stopping set by event": make_bookbag_scenario(
        TASK, top={"events": [{"trial": 3, "fraction": 0.5, "set": {"stop_at": 75}}]}, **LEARNER
    ),
    "all agents stop": make_bookbag_scenario(TASK, stop_at=0, **LEARNER),
    "attrition": make_bookbag_scenario(
        TASK,
        lam={"by_age": {4: 3, 14: 0}},
        top={"waves": {"years": [0, 2], "attrition": 0.3}},
        **LEARNER,
    ),
    "unequal blocks": make_bookbag_scenario(
        TASK, stop_at=85, top={"conditions": UNEQUAL_CONDITIONS}, **LEARNER
    ),
    "three bags": make_bookbag_scenario(
        TASK | {"bags": THREE_BAGS}, alpha=0.8, beta=0.9, top={"events": EVENTS[:2]}, **LEARNER
    ),
    "user rule": make_bookbag_scenario(
        TASK,
        rule=ScaledEvidence(evidence_weight={"uniform": [0, 1]}),
        top={"events": [{"trial": 4, "multiply": {"evidence_weight": 0.5}}]},
        **LEARNER,
    ),
}


def list_range_lengths(simulation):
    """Run `simulation` to completion, and return the step count of each range."""
    range_lengths = []
    while simulation.is_running:
        simulation.advance_steps()
        range_lengths.append(simulation.completed_steps - sum(range_lengths))
    return range_lengths


@pytest.mark.parametrize("thread_count", [1, 2])
@pytest.mark.parametrize("source", SCENARIOS.values(), ids=SCENARIOS)
def test_ranges_match_single_steps(source, thread_count, monkeypatch):
    model = bb.PopulationModel(source, threads=1)
    while model.running:
        model.step()
    assert model.steps == model.simulation.completed_steps

    monkeypatch.setattr(finite_base, "_ELEMENTS_PER_CHUNK", 1)  # several chunks per group
    simulation = Simulation(bb.load_scenario(source), threads=thread_count)
    assert max(list_range_lengths(simulation)) > 1
    actual, expected = bb.Result.from_simulation(simulation), model.result()
    for table_name in ("trials", "stimuli", "agents"):
        assert_frame_equal(
            getattr(actual, table_name), getattr(expected, table_name), check_exact=True
        )


def test_range_ends_before_each_event_and_block():
    simulation = Simulation(bb.load_scenario(SCENARIOS["events"]))
    assert list_range_lengths(simulation) == [3, 1, 5, 6, 3, 9]


def test_network_limits_range_to_one_trial():
    source = make_bookbag_scenario({"trials": 4}, top={"network": {"generator": "complete"}})
    assert list_range_lengths(Simulation(bb.load_scenario(source))) == [1] * 4
