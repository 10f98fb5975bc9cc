import gc
import weakref

import mesa
import numpy as np
import pytest

import boundedbayes as bb
from support.scenarios import make_bookbag_scenario, make_concept_scenario

AGE_CURVE_SCENARIO = make_bookbag_scenario(
    {"trials": 3}, size=20, age={"uniform": [4, 8]}, lam={"by_age": {4: 3, 8: 1}}
)


def test_agents_work_with_mesa():
    model = bb.PopulationModel(AGE_CURVE_SCENARIO, rng=np.int64(3))
    collector = mesa.DataCollector(
        model_reporters={"mean": lambda current_model: current_model.agents.agg("belief", np.mean)},
        agent_reporters={"belief": "belief", "response": "response"},
    )
    while model.running:
        model.step()
        collector.collect(model)
    table = bb.run(AGE_CURVE_SCENARIO, seed=3).trials
    assert isinstance(model, mesa.Model)
    assert all(isinstance(agent, mesa.Agent) for agent in model.agents)
    assert model.agents.get("unique_id") == list(range(20))
    collected = collector.get_agent_vars_dataframe()
    assert collected.belief.tolist() == table.belief.tolist()
    assert collected.response.tolist() == table.response.tolist()
    means = collector.get_model_vars_dataframe()["mean"]
    np.testing.assert_allclose(means, table.groupby("trial").belief.mean())
    last_trial = table[table.trial == 3]
    young_agents = model.agents.select(lambda agent: agent.age < 6)
    assert young_agents.get("confidence") == last_trial.confidence[last_trial.age < 6].tolist()
    assert model.agents.sort("lam").get("age") == sorted(last_trial.age)
    assert model.agents.groupby("cohort").count() == {"all": 20}


def test_setting_a_parameter_affects_later_trials_of_that_agent():
    model = bb.PopulationModel(make_bookbag_scenario({"script": ["red"] * 2}, size=2))
    model.step()
    partial_result = model.result()
    model.agents[1].lam = 3
    model.step()
    assert model.result().trials.alpha.tolist() == [1, 1, 1, 0.25]
    assert model.agents[1].report_log_odds == pytest.approx(1.25 * np.log(7 / 3))
    assert (len(partial_result.trials), len(partial_result.stimuli)) == (2, 2)
    assert model.result().agents.lam.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("source", "name", "value", "message"),
    [
        (AGE_CURVE_SCENARIO, "lam", -1, "0 or more"),
        (AGE_CURVE_SCENARIO, "lam", np.nan, "finite"),
        (AGE_CURVE_SCENARIO, "budget", 0.1, "updates by `lam`"),
        (make_concept_scenario({"noise": 0}, inference={"particles": 2}), "lam", 1, "noise: 0"),
    ],
)
def test_invalid_value_is_rejected(source, name, value, message):
    with pytest.raises(bb.InputError, match=message):
        bb.PopulationModel(source).agents.set(name, value)


@pytest.mark.parametrize("name", ["inference", "ignores", "rater", "response"])
def test_fixed_setting_is_read_only(name):
    agent = bb.PopulationModel(make_bookbag_scenario(top={"record": ["kl"]})).agents[0]
    with pytest.raises(AttributeError, match="fixed for the run"):
        setattr(agent, name, "best")


def test_attribute_errors_include_hints():
    agent = bb.PopulationModel(AGE_CURVE_SCENARIO | {"record": ["belief"]}).agents[0]
    assert np.isnan(agent.belief)
    with pytest.raises(AttributeError, match="Add it to the scenario's `record`"):
        _ = agent.confidence
    with pytest.raises(AttributeError, match="Did you mean 'belief'"):
        _ = agent.beleif
    with pytest.raises(AttributeError, match="recorded result"):
        agent.belief = 0.5


@pytest.mark.parametrize("inference", ["enumerate", {"particles": 500}])
def test_agent_exposes_hypotheses_and_predictive(inference):
    model = bb.PopulationModel(
        make_concept_scenario({"concepts": ["(and big top)"]}, size=2, inference=inference)
    )
    assert set(model.agents[1].hypotheses(2).index) == {"everything", "nothing"}
    model.run_model()
    agent = model.agents[1]
    assert agent.hypotheses().index[0] in ("(and big top)", "(and top big)")
    predictive = agent.predictive()
    assert predictive.sum() == pytest.approx(1)
    assert predictive[agent.response] == agent.response_probability


def test_steps_after_the_end_change_nothing():
    model = bb.PopulationModel(AGE_CURVE_SCENARIO)
    for _ in range(5):
        model.step()
    assert (len(model.result().trials), model.running, model.next_trial) == (60, False, None)


def test_model_is_garbage_collected():
    model = bb.PopulationModel(AGE_CURVE_SCENARIO)
    assert len(model.agents) == 20
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


def test_removed_agent_runs_no_further_trials():
    model = bb.PopulationModel(make_bookbag_scenario({"blocks": 2, "trials": 2}, size=2))
    model.step()
    model.agents[0].remove()
    model.run_model()
    assert model.result().trials.agent.tolist() == [0, 1, 1, 1, 1]


class EarlyStoppingAgent(bb.LearnerAgent):
    def step(self):
        self.lam += 1
        if self.trial == self.agent + 1:
            self.stop()


def test_subclass_step_runs_after_each_trial():
    table = bb.run(make_bookbag_scenario(size=3, agent_class=EarlyStoppingAgent)).trials
    assert table.agent.tolist() == [0, 1, 2, 1, 2, 2]
    np.testing.assert_allclose(table.alpha, 1 / table.trial)


def test_hooks_run_around_each_trial():
    calls = []
    hooks = {
        "before_trial": lambda model: calls.append(model.next_trial),
        "after_trial": lambda model: calls.append(model.agents[0].trial),
    }
    bb.run(make_bookbag_scenario({"blocks": 2, "trials": 1}, top={"hooks": hooks}))
    assert calls == [(1, 1), 1, (2, 1), 1]


def test_a_hook_can_end_the_run():
    hooks = {"after_trial": lambda model: setattr(model, "running", model.steps < 2)}
    assert bb.run(make_bookbag_scenario(top={"hooks": hooks})).trials.trial.max() == 2


def test_hook_error_names_step_and_preserves_completed_trials():
    hooks = {"before_trial": lambda model: 1 / (3 - model.steps)}
    with pytest.raises(bb.InputError, match="Before step 3, the hook raised ZeroDiv") as caught:
        bb.run(make_bookbag_scenario(top={"hooks": hooks}))
    assert caught.value.result.trials.trial.max() == 2
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize(
    "source",
    [
        make_bookbag_scenario(
            {"blocks": [{"name": "a"}, {}], "trials": 3}, size=9, lam=1, stop_at=60
        ),
        make_concept_scenario({"trials": 2}, size=3, age=5, top={"waves": {"years": [0, 1]}}),
    ],
)
def test_agents_expose_every_column_of_last_row(source):
    model = bb.PopulationModel(source)
    assert model.agents[0].cohort == "all"
    assert np.isnan(model.agents.get("trial")).all()
    while model.running:
        model.step()
        rows = model.result().trials.drop_duplicates("agent", keep="last").sort_values("agent")
        for name, column in rows.items():
            expected = column.astype(object).where(column.notna(), None).tolist()
            actual = [None if value != value else value for value in model.agents.get(name)]
            assert actual == expected
            assert list(map(type, actual)) == list(map(type, expected))


def test_unrecorded_column_name_is_assignable():
    source = make_bookbag_scenario(size=2, covariates={"wave": 7}, top={"record": ["kl"]})
    first, second = bb.PopulationModel(source).agents
    first.prior = "mine"
    assert (first.prior, first.wave, hasattr(second, "prior")) == ("mine", 7, False)


def test_invalid_value_is_rejected_after_valid_values():
    agent = bb.PopulationModel(make_concept_scenario(inference={"particles": 20}, budget=1)).agents[
        0
    ]
    for name, valid_values, invalid_values in [
        ("budget", [0.1, 2, 1], [-1, 4, np.nan]),
        ("trust", [0.7], [0.6]),
    ]:
        for value in valid_values:
            setattr(agent, name, value)
        for value in invalid_values * 2:
            with pytest.raises(bb.InputError):
                setattr(agent, name, value)
        assert getattr(agent, name) == valid_values[-1]


def test_class_default_does_not_shadow_parameter_assignment():
    class ClassDefaultAgent(bb.LearnerAgent):
        lam = 3.0

        def step(self):
            self.lam = 9.0

    trials = bb.run(
        make_bookbag_scenario({"trials": 2}, size=1, lam=1, agent_class=ClassDefaultAgent)
    ).trials
    assert trials["alpha"].tolist() == [1 / 2, 1 / 10]
