"""The seeded simulations that `record.py` records and `test_seeded_outputs.py` repeats."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import boundedbayes as bb


@dataclass(frozen=True)
class SeededCase:
    """`compute_tables` returns tables by name. `is_truncated` marks truncated enumeration.

    Enumeration over at most 10 kinds of item is exact, so it is not marked.
    """

    compute_tables: Callable
    is_truncated: bool = False


def get_tables(result):
    return {"trials": result.trials, "agents": result.agents, "stimuli": result.stimuli}


def run_scenario(scenario, overrides=None):
    return bb.run(scenario, overrides=overrides, threads=1, progress=False)


def build_scenario(task, population, **keys):
    return {"seed": 7, "task": task, "population": population, **keys}


def build_cohorts(size=3, **settings_by_cohort):
    return [{"cohort": name, "size": size, **keys} for name, keys in settings_by_cohort.items()]


def build_bookbag(**keys):
    return {"kind": "bookbag", "trials": 5, **keys}


def build_concept(**keys):
    concepts = ["(and red triangle)", "(or left small)", "(not circle)"]
    return {"kind": "concept", "concepts": concepts, "blocks": 2, "trials": 3, **keys}


def build_small_concept(**keys):
    """A concept task with 8 kinds of item, on which enumeration is exact."""
    features = {"size": ["big", "small"], "colour": ["black", "white"], "shape": ["cube", "cone"]}
    concepts = ["big", "(and small white)", "(or black cone)"]
    return build_concept(**{"features": features, "concepts": concepts, "group_size": 3, **keys})


def build_graded_bags(count):
    return {
        f"bag{index}": {"red": index + 1, "blue": count - index, "green": 1 + index % 3}
        for index in range(count)
    }


def define_case(task, population, *, is_truncated=False, **keys):
    scenario = build_scenario(task, population, **keys)
    return SeededCase(lambda: get_tables(run_scenario(scenario)), is_truncated)


def define_bundled_case(name, size, overrides=None, *, is_truncated=False):
    overrides = ({"population.*.size": size} if size else {}) | (overrides or {})
    return SeededCase(lambda: get_tables(run_scenario(name, overrides)), is_truncated)


def define_replay_case(task, population, learner, *, is_truncated=False):
    def compute_tables():
        result = run_scenario(build_scenario(task, population))
        return get_tables(result) | {
            "replay_ideal": bb.replay(result, threads=1),
            "replay_own": bb.replay(result, "own", threads=1),
            "replay_learner": bb.replay(result, learner, threads=1),
            "replay_true_responses": bb.replay(result, responses="true", threads=1),
            "replay_new_responses": bb.replay(result, learner, responses="new", threads=1),
        }

    return SeededCase(compute_tables, is_truncated)


class TiringLearner(bb.LearnerAgent):
    effort = 0.0

    def step(self):
        self.effort += self.kl
        self.lam = 10 * self.effort
        if self.effort > 0.3:
            self.remove()
        elif self.confidence > 80:
            self.stop()


def halve_lam_after_error(model):
    for agent in model.agents:
        if not agent.correct:
            agent.lam /= 2


def enable_lapses(model):
    if model.next_trial == (2, 2):
        model.agents.set("lapse", 0.5)


def compute_agreement(predictive, response):
    return (predictive**2).sum(axis=1)


COIN_BIASES = np.array([0.15, 0.4, 0.55, 0.9])
GAUSSIAN_MEANS = np.linspace(-2, 2, 9)


def build_coin_task(**keys):
    return bb.CustomTask(
        hypotheses=[f"bias {bias}" for bias in COIN_BIASES],
        log_likelihood=lambda side: np.log(COIN_BIASES if side == "heads" else 1 - COIN_BIASES),
        **keys,
    )


RULES = {
    "bayes": {},
    "lam": {"lam": {"value": 1.5, "spread": 0.4}},
    "budget": {"budget": {"value": 0.03, "spread": 0.4}},
    "exponents": {"alpha": 0.6, "beta": 0.8},
    "forgetting": {"lam": 0.5, "forgetting": 0.25},
    "budget_forgetting": {"budget": 0.05, "forgetting": 0.1},
}
CONCEPT_RULES = {
    "bayes": {},
    "lam": {"lam": {"value": 2, "spread": 0.4}},
    "alpha": {"alpha": 0.6},
    "budget": {"budget": 0.8},
    "forgetting": {"lam": 1, "forgetting": 0.3},
}
RESPONSE_RULES = {
    "samples": {"lam": 1, "samples": 3},
    "best": {"lam": 1, "response": "best"},
    "best_of_samples": {"response": "best", "samples": 4},
    "lapse": {"lapse": 0.4},
}
MEASURES = [
    *("max_probability", "difference", "ratio", "entropy", "response_probability"),
    *("avg_response_probability", "correct", "avg_correct"),
]
MEASURE_COHORTS = build_cohorts(2, **{name: {"lam": 1, "confidence": name} for name in MEASURES})
UNEVEN_BAGS = {"A": {"red": 0.8, "blue": 0.2}, "B": {"red": 0.35, "blue": 0.65}}
UNEVEN_TASK = build_bookbag(bags=UNEVEN_BAGS, prior={"A": 0.4, "B": 0.6})
THREE_BAGS = build_graded_bags(3)
PARTICLES = {"inference": {"particles": 12, "moves": 4}}
LISTENERS = build_cohorts(4, lam={"lam": 1, "trust": 0.65}, budget={"budget": 0.1, "trust": 0.8})
AGED_CHILDREN = {"age": {"uniform": [4, 12]}, "lam": {"by_age": {4: 3, 12: 0.5}, "spread": 0.3}}

BUNDLED_CASES = {
    "bookbag": define_bundled_case("bookbag", 2, {"task.trials": 8}),
    "cascade": define_bundled_case("cascade", 8, {"task.blocks": 5, "network.degree": 7}),
    "classroom": define_bundled_case(
        "classroom", 6, {"task.blocks": 1, "task.trials": 3}, is_truncated=True
    ),
    "cognitive_load": define_bundled_case("cognitive_load", 3, {"task.trials": 12}),
    "cohort_study": define_bundled_case("cohort_study", 3),
    "development": define_bundled_case("development", 2, {"task.blocks": 2}, is_truncated=True),
    "filters": define_bundled_case("filters", 3, {"task.blocks": 3}),
    "longitudinal": define_bundled_case("longitudinal", 4, {"task.trials": 2}),
    "mills": define_bundled_case("mills", 6, {"task.blocks": 2}),
    "reversal": define_bundled_case("reversal", 2, {"task.trials": 24}),
    "set_concepts": define_bundled_case(
        "set_concepts", 3, {"task.blocks": 2, "task.trials": 6}, is_truncated=True
    ),
    "shepard": define_bundled_case("shepard", 2, {"task.trials": 10}),
    "unreliable_teacher": define_bundled_case(
        "unreliable_teacher", 2, {"task.trials": 6}, is_truncated=True
    ),
    "within_subjects": define_bundled_case("within_subjects", None, {"task.trials": 2}),
}

BOOKBAG_CASES = {
    "two_bags_rules": define_case(UNEVEN_TASK | {"blocks": 2}, build_cohorts(2, **RULES)),
    "two_bags_shared_chips": define_case(
        UNEVEN_TASK | {"stimuli": "shared", "chips_per_trial": 4}, build_cohorts(2, **RULES)
    ),
    "two_bags_noise": define_case(
        UNEVEN_TASK,
        build_cohorts(
            update={"lam": 1, "update_noise": 0.4},
            report={"lam": 1, "report_noise": 0.4},
            gain={"report_gain": 0.6},
            combined={"budget": 0.05, "update_noise": 0.2, "report_noise": 0.3, "report_gain": 1.3},
        ),
    ),
    "two_bags_zeros": define_case(
        build_bookbag(bags={"A": {"red": 3, "blue": 1, "green": 0}, "B": {"red": 2, "green": 1}}),
        build_cohorts(**RULES),
    ),
    "two_bags_script": define_case(
        {"kind": "bookbag", "truth": "B", "script": [["red"], ["blue", "blue"], ["red"] * 5]},
        build_cohorts(2, **RULES),
    ),
    "two_bags_responses": define_case(UNEVEN_TASK, build_cohorts(4, **RESPONSE_RULES)),
    "two_bags_confidence_measures": define_case(UNEVEN_TASK, MEASURE_COHORTS),
    "confidence_distortion_and_stopping": define_case(
        UNEVEN_TASK | {"blocks": 2, "trials": 6},
        build_cohorts(
            bias={"confidence_bias": -15},
            noise={"confidence_noise": 20},
            stopping={"stop_at": 85, "response": "best"},
            noisy_stopping={"lam": 1, "stop_at": 80, "confidence_noise": 10},
        ),
    ),
    "three_bags_rules": define_case(
        build_bookbag(
            bags=THREE_BAGS, prior={"bag0": 0.5, "bag1": 0.3, "bag2": 0.2}, chips_per_trial=3
        ),
        build_cohorts(2, **RULES, **RESPONSE_RULES),
    ),
    "three_bags_zeros": define_case(
        build_bookbag(bags=THREE_BAGS | {"bag1": {"red": 2, "blue": 5}, "bag2": {"green": 1}}),
        build_cohorts(**RULES),
    ),
    "three_bags_confidence_measures": define_case(build_bookbag(bags=THREE_BAGS), MEASURE_COHORTS),
    "many_bags_flat_prior": define_case(
        build_bookbag(bags=build_graded_bags(24)), build_cohorts(2, **RULES)
    ),
    "many_bags_belief_and_entropy_only": define_case(
        build_bookbag(bags=build_graded_bags(24), trials=10),
        build_cohorts(**RULES),
        record=["belief", "entropy"],
    ),
    "many_bags_uneven_prior_shared": define_case(
        build_bookbag(
            bags=build_graded_bags(37),
            prior={f"bag{index}": (index + 1) / 703 for index in range(37)},
            chips_per_trial=6,
            stimuli="shared",
        ),
        build_cohorts(2, **RULES, **RESPONSE_RULES),
    ),
    "replay_bookbag": define_replay_case(
        UNEVEN_TASK, build_cohorts(children=AGED_CHILDREN), {"lam": 3, "forgetting": 0.2}
    ),
}

DESIGN_CASES = {
    **{
        f"conditions_{assignment}": define_case(
            UNEVEN_TASK | {"trials": 3, "blocks": 2},
            build_cohorts(size, children=AGED_CHILDREN),
            assignment=assignment,
            conditions={
                "control": {},
                "tired": {"set": {"lam": 4, "lapse": 0.2}},
                "brief": {"task": {"trials": 2, "blocks": 3}},
                "long": {"task": {"trials": 5, "chips_per_trial": 2}},
            },
        )
        for assignment, size in (("paired", 3), ("split", 9))
    },
    "counterbalanced_blocks": define_case(
        build_bookbag(
            trials=2,
            counterbalance=True,
            blocks=[
                {"name": "plain", "repeat": 2},
                {"name": "load", "set": {"lam": 4, "report_noise": 0.3}, "trials": 3},
                {"name": "strong", "bags": UNEVEN_BAGS, "truth": "A", "chips_per_trial": 2},
            ],
        ),
        build_cohorts(7, children=AGED_CHILDREN),
    ),
    "bookbag_events": define_case(
        build_bookbag(trials=4, blocks=2),
        build_cohorts(children=AGED_CHILDREN, adults={"age": 30, "budget": 0.05}),
        conditions=["control", "load"],
        events=[
            {
                "trial": 2,
                "condition": "load",
                "cohort": "children",
                "age": [4, 9],
                "multiply": {"lam": 3},
            },
            {"trial": 3, "cohort": "adults", "set": {"budget": 0.01, "forgetting": 0.2}},
            {"trial": 3, "fraction": 0.5, "bag": "other"},
            {"block": 2, "trial": 2, "bag": "B"},
        ],
    ),
    "waves_with_attrition": define_case(
        build_bookbag(trials=2, blocks=2),
        build_cohorts(8, children=AGED_CHILDREN),
        waves={"years": [0, 1.5, 3], "attrition": 0.3},
        events=[{"block": 3, "trial": 2, "multiply": {"lam": 2}}],
    ),
    "parameter_forms": define_case(
        build_bookbag(trials=2),
        [
            *build_cohorts(
                uniform={"lam": {"uniform": [0, 2]}, "lapse": {"beta": [2, 8]}},
                normal={"lam": {"normal": [0.3, 1]}, "lapse": {"value": 0.1, "spread": 0.5}},
                lognormal={"lam": {"lognormal": [0, 0.5]}},
                gamma={"lam": {"gamma": [2, 0.5]}},
                choice={"lam": {"choice": [0, 1, 4]}},
                function={"age": {"normal": [8, 2]}, "lam": lambda age: 8 / (1 + age)},
                covariates={
                    "age": {"uniform": [4, 12]},
                    "covariates": {"span": {"normal": [0, 1]}},
                    "lam": {
                        "log_linear": {"intercept": 1, "slope": -0.1, "covariates": {"span": 0.3}}
                    },
                },
            ),
            {
                "cohort": "table",
                "table": {"age": [5, 7.5, 9], "score": [0.5, 2, 1]},
                "lam": {"column": "score", "spread": 0.2},
            },
        ],
        population_seed=3,
    ),
    "hooks": define_case(
        UNEVEN_TASK | {"blocks": 2},
        build_cohorts(5, tutored={"lam": 4, "confidence": compute_agreement}),
        hooks=bb.Hooks(before_trial=enable_lapses, after_trial=halve_lam_after_error),
    ),
    "agent_class": define_case(
        UNEVEN_TASK | {"blocks": 3},
        build_cohorts(4, tiring={"agent_class": TiringLearner}, plain={"lam": 1}),
    ),
}

NETWORK_CASES = {
    **{
        f"network_{name}": define_case(UNEVEN_TASK | {"trials": 3}, LISTENERS, network=network)
        for name, network in {
            "complete": {"generator": "complete"},
            "random": {"generator": "random", "degree": 3},
            "regular": {"generator": "regular", "degree": 3},
            "scale_free_sequential": {
                "generator": "scale_free",
                "degree": 2,
                "update": "sequential",
            },
            "directed_edges": {"edges": [[0, 1], [1, 2], [7, 2], [4, 0]], "directed": True},
        }.items()
    },
    "network_three_bags_stopping": define_case(
        build_bookbag(bags=THREE_BAGS, blocks=2),
        build_cohorts(6, listeners={"lam": 0.5, "trust": 0.6, "stop_at": 75}),
        network={"generator": "small_world", "degree": 2, "rewiring": 0.3},
    ),
    **{
        f"network_concept_{update}": define_case(
            build_small_concept(),
            build_cohorts(enumerating={"lam": 1, "trust": 0.8}, particles=PARTICLES),
            network={"generator": "ring", "degree": 2, "update": update},
        )
        for update in ("simultaneous", "sequential")
    },
}

CUSTOM_CASES = {
    "custom_observations": define_case(
        build_coin_task(observations=["heads", "tails"], prior=[1, 2, 3, 5], trials=5),
        build_cohorts(2, **RULES),
        events=[{"trial": 4, "fraction": 0.5, "bag": "other"}],
    ),
    "custom_script": define_case(
        build_coin_task(script=["heads", "heads", "tails", "heads"], truth="bias 0.9"),
        build_cohorts(2, **RULES),
    ),
    "custom_sample": define_case(
        bb.CustomTask(
            hypotheses=[f"{mean:.1f}" for mean in GAUSSIAN_MEANS],
            prior=np.exp(-(GAUSSIAN_MEANS**2) / 2),
            log_likelihood=lambda value: -((value - GAUSSIAN_MEANS) ** 2) / 2,
            # Rounded, because `stimuli` holds the observation as text that is compared exactly.
            sample=lambda truth, rng: round(rng.normal(GAUSSIAN_MEANS[truth]), 3),
            trials=3,
            blocks=2,
        ),
        build_cohorts(2, **RULES),
    ),
}

CONCEPT_CASES = {
    **{
        f"enumerate_{stimuli}": define_case(
            build_concept(stimuli=stimuli), build_cohorts(2, **CONCEPT_RULES), is_truncated=True
        )
        for stimuli in ("shared", "own")
    },
    **{
        f"enumerate_exact_{stimuli}": define_case(
            build_small_concept(stimuli=stimuli, label_errors=0.1, noise=0.1),
            build_cohorts(2, **CONCEPT_RULES, **RESPONSE_RULES),
        )
        for stimuli in ("shared", "own")
    },
    "concept_confidence_measures": define_case(build_small_concept(blocks=1), MEASURE_COHORTS),
    "particles_rules": define_case(
        build_concept(stimuli="own", label_errors=0.05),
        build_cohorts(2, **{name: PARTICLES | keys for name, keys in CONCEPT_RULES.items()}),
    ),
    "particles_without_noise": define_case(
        build_concept(noise=0),
        build_cohorts(
            single={"inference": {"particles": 1, "moves": 5}},
            static={"inference": {"particles": 30, "moves": 0}},
            ignoring=PARTICLES | {"ignores": ["position"], "stop_at": 90},
        ),
    ),
    "concept_feedback": define_case(
        build_small_concept(protocol="feedback", sampling="shuffled", trials=4),
        build_cohorts(
            2, **CONCEPT_RULES, lapse={"lapse": 0.4, "lapse_yes": 0.8}, particles=PARTICLES
        ),
    ),
    "concept_rater": define_case(
        build_small_concept(),
        build_cohorts(
            noisy=PARTICLES | {"rater": {"noise": 0.1, "trust": 0.7}},
            noiseless={"lam": 2, "rater": {"noise": 0, "trust": 0.5}},
            particles={"lam": 2, "rater": {"inference": {"particles": 20}}},
        ),
    ),
    "concept_stacked": define_case(
        build_small_concept(stacked=True, stacked_pairs=40),
        build_cohorts(2, **CONCEPT_RULES, particles=PARTICLES),
    ),
    "concept_events_and_blocks": define_case(
        build_small_concept(
            noise=0.1,
            examples_per_trial=5,
            grammar={"operators": ["and", "or", "not", "xor"], "weights": {"feature": 4}},
            blocks=[
                {"name": "parity", "concept": "(xor big black)", "trials": 4},
                {"name": "load", "set": {"lam": 5}, "label_errors": 0.2},
            ],
        ),
        build_cohorts(2, enumerating={"lam": 1}, particles=PARTICLES),
        conditions=["control", "changed"],
        events=[
            {"trial": 2, "condition": "changed", "label_errors": 0.3},
            {"trial": 3, "condition": "changed", "concept": "cone"},
            {"trial": 3, "cohort": "enumerating", "multiply": {"lam": 2}},
        ],
    ),
    "concept_script_and_layout": define_case(
        {
            "kind": "concept",
            "features": {"fill": ["solid", "striped"], "form": ["star", "moon"]},
            "items": ["solid star", "solid moon", "striped moon"],
            "layout": {"rows": 1, "columns": 2},
            "concepts": ["(and left moon)"],
            "grammar": {"form": "dnf"},
            "script": [
                {"show": ["solid moon", "striped moon"], "test": ["striped moon", "solid star"]},
                {
                    "show": ["solid star", "solid moon"],
                    "passed": [0, 1],
                    "test": ["solid star", "solid moon"],
                },
            ],
        },
        build_cohorts(2, **CONCEPT_RULES, ignoring={"ignores": ["fill"]}),
    ),
    "replay_concept": define_replay_case(
        build_small_concept(), build_cohorts(particles=PARTICLES), {"lam": 3, "forgetting": 0.2}
    ),
}

SEEDED_CASES = {
    **{f"bundled_{name}": case for name, case in BUNDLED_CASES.items()},
    **BOOKBAG_CASES,
    **DESIGN_CASES,
    **NETWORK_CASES,
    **CUSTOM_CASES,
    **CONCEPT_CASES,
}
