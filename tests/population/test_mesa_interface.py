"""Mesa's public methods, with lazily created agents and with `running` false."""

import math

import mesa
import pytest

import boundedbayes as bb
from support.scenarios import make_bookbag_scenario

DESIGNS = {
    "plain": {},
    "paired": {"conditions": ["control", "load"]},
    "split": {"conditions": ["control", "load"], "assignment": "split"},
    "waves": {"waves": {"years": [0, 1], "attrition": 0.3}},
    "network": {"conditions": ["control", "load"], "network": {"generator": "ring", "degree": 2}},
}


class CollectingModel(bb.PopulationModel):
    def __init__(self, design="plain", rng=None):
        lam = {"value": 1, "spread": 0.5}
        scenario = make_bookbag_scenario({"trials": 2}, size=6, age=5, lam=lam, top=DESIGNS[design])
        super().__init__(scenario, rng=rng)
        self.datacollector = mesa.DataCollector(agent_reporters={"belief": "belief"})

    def step(self):
        super().step()
        self.datacollector.collect(self)


def create_model(**top):
    return bb.PopulationModel(make_bookbag_scenario({"trials": 6}, size=3, top=top))


def stop_at_second_step(model):
    model.running = model.steps != 2


@pytest.mark.parametrize("design", DESIGNS)
def test_agent_id_merges_with_agent_column(design):
    model = CollectingModel(design)
    model.run_model()
    collected = model.datacollector.get_agent_vars_dataframe().loc[model.steps].belief
    expected = model.result().trials.drop_duplicates("agent", keep="last").set_index("agent").belief
    assert collected.to_dict() == expected.to_dict()
    if model.space:
        assert all(agent.cell.coordinate == agent.unique_id for agent in model.agents)


def test_batch_run_reports_agent_column():
    rows = mesa.batch_run(CollectingModel, {"design": "paired"}, rng=[4], display_progress=False)
    model = CollectingModel("paired", rng=4)
    model.run_model()
    expected = model.result().trials.query("trial == 2").set_index("agent").belief
    assert {row["AgentID"]: row["belief"] for row in rows} == expected.to_dict()


def test_added_agents_are_numbered_after_learners():
    class TutoredAgent(bb.LearnerAgent):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.tutor = mesa.Agent(self.model)

    model = bb.PopulationModel(make_bookbag_scenario(size=3, agent_class=TutoredAgent))
    assert mesa.Agent.create_agents(model, 2).get("unique_id") == [6, 7]
    learners = model.agents_by_type[TutoredAgent]
    assert learners.get("unique_id") == learners.get("agent") == [0, 1, 2]
    assert [learner.tutor.unique_id for learner in learners] == [3, 4, 5]


def test_agent_types_are_available_before_agents_is_read():
    assert create_model().agent_types == [bb.LearnerAgent]
    assert len(create_model().agents_by_type[bb.LearnerAgent]) == 3


@pytest.mark.parametrize("step_count", [0, 2])
@pytest.mark.parametrize("design", ["plain", "network"])
def test_remove_all_agents_before_agents_is_read(step_count, design):
    model = create_model(**DESIGNS[design])
    model.run_for(step_count)
    model.remove_all_agents()
    model.run_model()
    assert len(model.agents) == 0
    assert len(model.result().trials) == model.simulation.agent_count * step_count


def test_deregistered_learner_runs_no_further_trials():
    model = create_model()
    model.deregister_agent(agent := model.agents[1])
    model.step()
    assert model.result().trials.agent.tolist() == [0, 2]
    with pytest.raises(bb.InputError, match="Agent 1 was removed"):
        model.register_agent(agent)


def test_learner_removed_by_another_is_not_stepped():
    stepped_ids = []

    class RemovingAgent(bb.LearnerAgent):
        def step(self):
            stepped_ids.append(self.unique_id)
            self.model.agents.select(lambda agent: agent.unique_id == 1).do("remove")

    bb.run(make_bookbag_scenario({"trials": 1}, size=3, agent_class=RemovingAgent))
    assert stepped_ids == [0, 2]


def test_learners_cannot_be_added():
    model = create_model()
    with pytest.raises(bb.InputError, match="cannot be added"):
        bb.LearnerAgent.create_agents(model, 2)
    with pytest.raises(bb.InputError, match="cannot be added"):
        bb.LearnerAgent.from_dataframe(model, model.result().agents)


@pytest.mark.parametrize("hook_name", ["before_trial", "after_trial"])
@pytest.mark.parametrize("call", [("run_for", 5), ("run_until", 5), ("run_model",)])
def test_run_methods_stop_when_hook_clears_running(hook_name, call):
    model = create_model(hooks={hook_name: stop_at_second_step})
    method_name, *arguments = call
    for _ in range(2):
        getattr(model, method_name)(*arguments)
        assert (model.steps, model.time, len(model.result().trials)) == (2, 2, 6)
    model.step()
    assert len(model.result().trials) == 6
    model.running = True
    model.run_until(math.inf)
    assert model.result().trials.equals(run_without_hooks().trials)


def run_without_hooks():
    return bb.run(create_model().simulation.scenario)


def test_scheduled_event_can_stop_run_between_steps():
    model = create_model()

    def stop_model():
        model.running = False

    model.schedule_event(stop_model, at=3.5)
    model.run_for(1.25)
    assert (model.steps, model.time) == (1, 1.25)
    model.run_for(4)
    assert (model.steps, model.time, len(model.result().trials)) == (3, 3.5, 9)


def test_reset_rng_affects_only_mesa_generator():
    model = create_model()
    first_draw = model.rng.random()
    model.reset_rng()
    assert model.rng.random() == first_draw
    model.reset_rng(99)
    model.run_model()
    assert model.result().trials.equals(run_without_hooks().trials)
