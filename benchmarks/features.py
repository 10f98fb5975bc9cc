"""The survey's scenarios: one for each feature, as a function of the number of agents."""

from collections.abc import Callable
from functools import partial

import numpy as np

import boundedbayes as bb

type ScenarioFactory = Callable[[int], dict]

TRIAL_COUNT = 5
LAM = {"value": 2, "spread": 0.4}
PARTICLES = {"particles": 20, "moves": 10}
TWELVE_BAGS = {f"bag {k}": {"red": k + 1, "green": 12 - k, "blue": 1 + k % 3} for k in range(12)}
MANY_BAGS = {f"{red}% red": {"red": red, "blue": 100 - red} for red in range(101)}
NONUNIFORM_PRIOR = {name: 1 + index % 7 for index, name in enumerate(MANY_BAGS)}
CUSTOM_DOMAIN_TASK = {
    "features": {name: [f"{name}0", f"{name}1"] for name in "abcd"},
    "concepts": ["(xor a0 b1)", "(and a1 (or c0 d0))", "d1"],
    "grammar": {"operators": ["and", "or", "not", "xor"], "weights": {"feature": 4}},
}
COIN_BIASES = np.linspace(0.02, 0.98, 49)


def compute_coin_log_likelihood(heads: int) -> np.ndarray:
    return np.log(COIN_BIASES if heads else 1 - COIN_BIASES)


def make_scenario(
    task_type: str, agent_count: int, *, task=None, learner=None, cohort_count=1, **top_level
) -> dict:
    """By default: one block of TRIAL_COUNT trials, every column, and a λ per agent."""
    learner = learner or {}
    rule = {} if learner.keys() & {"budget", "alpha"} else {"lam": LAM}
    cohort_count = min(cohort_count, agent_count)
    cohort = {"size": agent_count // cohort_count, **rule, **learner}
    return {
        "task": {"kind": task_type, "blocks": 1, "trials": TRIAL_COUNT, **(task or {})},
        "population": [{"cohort": f"cohort {index}", **cohort} for index in range(cohort_count)],
        **top_level,
    }


def _vary_bookbag(**overrides) -> ScenarioFactory:
    return partial(make_scenario, "bookbag", **overrides)


def _vary_concept(**overrides) -> ScenarioFactory:
    return partial(make_scenario, "concept", **overrides)


def sample_coin(truth: int, rng: np.random.Generator) -> int:
    return int(rng.random() < COIN_BIASES[truth])


def make_custom_scenario(agent_count: int, **observation_source) -> dict:
    names = [f"{bias:.2f}" for bias in COIN_BIASES]
    task = bb.CustomTask(
        hypotheses=names,
        log_likelihood=compute_coin_log_likelihood,
        trials=TRIAL_COUNT,
        **observation_source,
    )
    return _vary_bookbag()(agent_count) | {"task": task}


FEATURES: dict[str, ScenarioFactory] = {
    "Bookbag": _vary_bookbag(),
    "Bookbag: one column": _vary_bookbag(record=["belief"]),
    "Bookbag: `budget`": _vary_bookbag(learner={"budget": {"uniform": [0.005, 0.1]}}),
    "Bookbag: `alpha`, `beta` and both noises": _vary_bookbag(
        learner={"alpha": 0.6, "beta": 0.9, "update_noise": 0.3, "report_noise": 0.2}
    ),
    "Bookbag: forgetting and lapses, shared stimuli": _vary_bookbag(
        task={"stimuli": "shared"}, learner={"forgetting": 0.1, "lapse": 0.05}
    ),
    "Bookbag: 12 bags, 10 chips a trial": _vary_bookbag(
        task={"bags": TWELVE_BAGS, "chips_per_trial": 10}
    ),
    "Bookbag: 101 bags": _vary_bookbag(task={"bags": MANY_BAGS}),
    "Bookbag: 101 bags, one column": _vary_bookbag(task={"bags": MANY_BAGS}, record=["entropy"]),
    "Bookbag: 101 bags, one column, uneven prior": _vary_bookbag(
        task={"bags": MANY_BAGS, "prior": NONUNIFORM_PRIOR}, record=["entropy"]
    ),
    "Bookbag: 500 trials": _vary_bookbag(task={"trials": 500}),
    "Bookbag: 100 cohorts": _vary_bookbag(cohort_count=100),
    "Bookbag: an event": _vary_bookbag(
        events=[{"trial": 3, "fraction": 0.5, "multiply": {"lam": 4}}]
    ),
    "Bookbag: small-world network": _vary_bookbag(
        network={"generator": "small_world", "degree": 6}
    ),
    "Custom task, 49 hypotheses": partial(make_custom_scenario, observations=[0, 1]),
    "Custom task: a Python `sample`": partial(make_custom_scenario, sample=sample_coin),
    "`enumerate`": _vary_concept(),
    "`enumerate`: one column": _vary_concept(record=["confidence"]),
    "`enumerate`: own stimuli": _vary_concept(task={"stimuli": "own"}),
    "`enumerate`: `budget`": _vary_concept(learner={"budget": {"uniform": [0.5, 3]}}),
    "`enumerate`: own forgetting": _vary_concept(learner={"forgetting": {"uniform": [0.05, 0.3]}}),
    "`enumerate`: 5% wrong labels": _vary_concept(task={"label_errors": 0.05, "noise": 0.05}),
    "`enumerate`: a rater": _vary_concept(learner={"rater": {}}),
    "`enumerate`: 3 samples": _vary_concept(learner={"samples": 3}),
    "`enumerate`: 50 trials with feedback": _vary_concept(
        task={"trials": 50, "protocol": "feedback"}
    ),
    "`enumerate`: own domain and grammar": _vary_concept(task=CUSTOM_DOMAIN_TASK),
    "`enumerate`: stacked filters": _vary_concept(task={"blocks": 2, "stacked": True}),
    "`enumerate`: 100 cohorts": _vary_concept(cohort_count=100),
    "`enumerate`: ring network": _vary_concept(network={"generator": "ring", "degree": 4}),
    "Particles": _vary_concept(learner={"inference": PARTICLES}),
    "Particles: own stimuli, `budget`, forgetting": _vary_concept(
        task={"stimuli": "own"}, learner={"inference": PARTICLES, "budget": 1, "forgetting": 0.1}
    ),
    "Particles: 50 trials": _vary_concept(task={"trials": 50}, learner={"inference": PARTICLES}),
    "Particles: stacked filters": _vary_concept(
        task={"blocks": 2, "stacked": True}, learner={"inference": PARTICLES}
    ),
}
