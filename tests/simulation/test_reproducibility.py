import pickle

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import boundedbayes as bb
from boundedbayes.inference.finite import base as finite_base
from boundedbayes.simulation import engine, partitioning
from support.scenarios import make_bookbag_scenario, make_concept_scenario, run_trials

NOISY_LEARNER = {"age": {"uniform": [4, 20]}, "lapse": 0.1, "confidence_noise": 3}
AGE_CURVE = {"by_age": {4: 3, 20: 0.2}, "spread": 0.4}
SMALL_TASK = {"concepts": ["red", "(and big circle)", "(or left blue)"], "blocks": 2, "trials": 3}
SCENARIOS = {
    "bookbag": make_bookbag_scenario(
        {"blocks": 2, "trials": 4}, size=300, lam=AGE_CURVE, report_noise=1, **NOISY_LEARNER
    ),
    "budget": make_bookbag_scenario(
        {"trials": 4}, size=300, budget={"uniform": [0, 0.1]}, stop_at=70
    ),
    "enumerate": make_concept_scenario(SMALL_TASK, size=150, lam=AGE_CURVE, **NOISY_LEARNER),
    "own": make_concept_scenario(
        SMALL_TASK | {"stimuli": "own"}, size=5, budget=1.5, forgetting=0.1
    ),
    "particles": make_concept_scenario(
        SMALL_TASK, size=150, lam=AGE_CURVE, inference={"particles": 9}, **NOISY_LEARNER
    ),
    "network": make_bookbag_scenario(
        size=300, top={"network": {"generator": "random", "degree": 4}}
    ),
}
parametrize_scenarios = pytest.mark.parametrize("source", SCENARIOS.values(), ids=SCENARIOS)


def step_to_completion(model):
    while model.running:
        model.step()
    return model.result().trials


def assert_identical(first, second):
    assert_frame_equal(first, second, check_exact=True)


@parametrize_scenarios
def test_all_execution_paths_give_identical_tables(source, tmp_path, monkeypatch):
    result = bb.run(source, threads=1)
    assert_identical(step_to_completion(bb.PopulationModel(source)), result.trials)
    result.save(tmp_path / "out")
    assert_identical(run_trials(tmp_path / "out" / "scenario.yaml"), result.trials)

    monkeypatch.setattr(engine, "BATCH_ROWS", 37)
    monkeypatch.setattr(finite_base, "_ELEMENTS_PER_CHUNK", 1)
    assert_identical(run_trials(source, threads=2), result.trials)
    simulation = engine.Simulation(bb.load_scenario(source), threads=2, keeps_tables=False)
    streamed = simulation.iterate_batches()
    tables, stimuli = (
        pd.concat(batches, ignore_index=True) for batches in zip(*streamed, strict=True)
    )
    assert_identical(tables, result.trials)
    assert_identical(stimuli.astype(str), result.stimuli.astype(str))


@parametrize_scenarios
def test_a_pickled_model_resumes_identically(source):
    model = bb.PopulationModel(source)
    model.step()
    model.step()
    ages = model.agents.get("age")
    restored = pickle.loads(pickle.dumps(model))
    assert restored.agents.get("age") == pytest.approx(ages, nan_ok=True)
    assert_identical(step_to_completion(restored), step_to_completion(model))


@pytest.mark.parametrize("name", [name for name in SCENARIOS if name != "network"])
def test_adding_agents_leaves_the_others_unchanged(name):
    source = SCENARIOS[name]
    (cohort,) = source["population"]
    population = [{"cohort": "new", "size": 3}, cohort | {"size": cohort["size"] + 7}]
    larger = run_trials(source | {"population": population})
    larger = larger[larger.agent.between(3, cohort["size"] + 2)].reset_index(drop=True)
    ignored_columns = ["agent", "cohort"]
    assert_identical(
        larger.drop(columns=ignored_columns), run_trials(source).drop(columns=ignored_columns)
    )


@pytest.mark.parametrize("make_source", [make_bookbag_scenario, make_concept_scenario])
def test_merged_cohorts_match_separate_cohorts(make_source, monkeypatch):
    ages = [5, {"uniform": [6, 9]}, 30]
    curves = [{"by_age": {4: 1, 40: final_lam}, "spread": 0.3} for final_lam in (0, 1, 2)]
    source = make_source({"blocks": 1, "trials": 3}) | {
        "population": [
            {"cohort": f"c{index}", "size": 5 + index, "age": age, "lam": lam, "lapse": index / 10}
            for index, (age, lam) in enumerate(zip(ages, curves, strict=True))
        ],
        "events": [{"trial": 2, "cohort": "c1", "multiply": {"lam": 2}}],
        "waves": {"years": [0, 2], "attrition": 0.2},
    }
    merged = bb.PopulationModel(source)
    monkeypatch.setattr(partitioning, "_MAX_MERGED_COHORT_SIZE", 0)
    separate = bb.PopulationModel(source)
    assert (len(merged.simulation.groups), len(separate.simulation.groups)) == (1, 3)
    assert_identical(step_to_completion(merged), step_to_completion(separate))
    assert_identical(merged.result().agents, separate.result().agents)
    assert merged.agents.get("cohort") == separate.agents.get("cohort")


def test_seed_zero_is_valid_and_generated_seed_is_recorded():
    assert_identical(
        run_trials(make_bookbag_scenario(seed=0)), run_trials(make_bookbag_scenario(seed=0))
    )
    assert not run_trials(make_bookbag_scenario(seed=0)).equals(
        run_trials(make_bookbag_scenario(seed=1))
    )
    first, second = (
        bb.run(make_bookbag_scenario(seed=None)),
        bb.run(make_bookbag_scenario(seed=None)),
    )
    assert first.scenario.seed != second.scenario.seed
    assert_identical(run_trials(first.scenario), first.trials)


def test_stimuli_are_independent_of_learner_parameters():
    assert_identical(
        bb.run(make_bookbag_scenario(lam=3)).stimuli,
        bb.run(make_bookbag_scenario(budget=0.1, lapse=0.5)).stimuli,
    )


def test_population_seed_changes_ages_but_not_stimuli():
    source = SCENARIOS["bookbag"]
    first, second = bb.run(source), bb.run(source | {"population_seed": 9})
    assert_identical(first.stimuli, second.stimuli)
    assert abs(first.agents.age.corr(second.agents.age)) < 0.3
