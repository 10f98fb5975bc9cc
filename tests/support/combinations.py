"""Every combination of task, rule, belief state and response, and which of them are refused.

tests/fitting/test_combinations.py runs each one, and docs/combinations.md is rendered from here.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

import boundedbayes as bb

SIGNAL_MEANS = np.array([-0.8, 0.0, 0.8])
THREE_BAGS = {
    "A": {"red": 6, "blue": 2, "green": 2},
    "B": {"red": 2, "blue": 6, "green": 2},
    "C": {"red": 2, "blue": 2, "green": 6},
}
CONCEPT_TASK = {
    "kind": "concept",
    "features": {"size": ["big", "small"], "colour": ["black", "white"]},
    "concepts": ["big", "(and white small)", "(or black big)", "white"],
    "stimuli": "shared",
    "noise": 0.1,
    "group_size": 2,
    "trials": 5,
}
TASKS = {
    "two bags": {
        "kind": "bookbag",
        "blocks": [{"prior": {"A": p, "B": 1 - p}, "repeat": 2} for p in (0.7, 0.3)],
        "trials": 6,
    },
    "three bags": {"kind": "bookbag", "bags": THREE_BAGS, "blocks": 4, "trials": 6},
    "custom": bb.CustomTask(
        hypotheses=["low", "middle", "high"],
        log_likelihood=lambda signal: -0.5 * (signal - SIGNAL_MEANS) ** 2,
        sample=lambda truth, rng: round(rng.normal(SIGNAL_MEANS[truth]), 1),
        blocks=4,
        trials=6,
    ),
    "concept, `predict`": CONCEPT_TASK | {"protocol": "predict"},
    "concept, `feedback`": CONCEPT_TASK | {"protocol": "feedback"},
}
# The true value of each free parameter. A rule that a cohort selects by its keys has no kind.
RULES = {
    "lam": (None, {"lam": 1.0}),
    "budget": (None, {"budget": 0.03}),
    "alpha": (None, {"alpha": 0.6}),
    "forgetting": (None, {"forgetting": 0.3}),
    "base_rate_neglect": ("base_rate_neglect", {"beta": 0.7}),
    "delta": ("delta", {"learning_rate": 0.25}),
    "win_stay_lose_shift": ("win_stay_lose_shift", {"lose_shift": 0.6, "win_stay": 0.85}),
    "last_observation": ("last_observation", {"last_weight": 0.8}),
    "confirmation_bias": (
        "confirmation_bias",
        {"alpha_confirming": 1.0, "alpha_disconfirming": 0.5},
    ),
    "bayesian_sampler": ("bayesian_sampler", {"sample_size": 5.0}),
}
BELIEF_STATES = {"exact": {}, "particles": {"inference": {"particles": 5, "moves": 2}}}
RESPONSES = {
    "choice": {},
    "choice and confidence": {"confidence_bias": -5.0, "confidence_noise": 15.0},
    "report": {"report_noise": 0.3},
}


class Refusal(NamedTuple):
    """A pattern in the error message, and the mathematical reason."""

    pattern: str
    reason: str


FINITE_PARTICLES = Refusal(
    "summed exactly",
    "Particles approximate a sum over infinitely many programs, by moves between programs. A "
    "finite list has no such moves, and its sum is exact. `samples` is the limit that applies.",
)
CONCEPT_REPORT = Refusal(
    "a report of each hypothesis's probability",
    "A report is a probability for each hypothesis, and a grammar has infinitely many.",
)
CONCEPT_BETA = Refusal(
    "may not normalise",
    "A power β < 1 of the prior over programs need not have a finite sum.",
)
CONCEPT_WHOLE_UPDATE = Refusal(
    "a grammar has infinitely many",
    "The rule maps a finite vector of probabilities to another, by a leading hypothesis, a uniform "
    "distribution or a read-out, and not by exponents on the accumulated evidence.",
)


class Combination(NamedTuple):
    task: str
    rule: str
    belief_state: str
    response: str

    @property
    def true_values(self):
        return RULES[self.rule][1] | RESPONSES[self.response]

    @property
    def refusals(self):
        """Every reason that applies. The error gives one of them."""
        is_concept, kind = self.task.startswith("concept"), RULES[self.rule][0]
        is_applicable = {
            FINITE_PARTICLES: not is_concept and self.belief_state == "particles",
            CONCEPT_REPORT: is_concept and self.response == "report",
            CONCEPT_BETA: is_concept and kind == "base_rate_neglect",
            CONCEPT_WHOLE_UPDATE: is_concept and kind not in (None, "base_rate_neglect"),
        }
        return [refusal for refusal, applies in is_applicable.items() if applies]

    def create_scenario(self, size, seed):
        kind, rule_values = RULES[self.rule]
        learner = {name: {"free": value} for name, value in self.true_values.items()}
        if kind:
            learner["rule"] = {"kind": kind} | {name: learner.pop(name) for name in rule_values}
        learner = {"lapse": 0, "forgetting": 0} | learner | BELIEF_STATES[self.belief_state]
        return {"seed": seed, "task": TASKS[self.task], "population": [{"size": size, **learner}]}


COMBINATIONS = [Combination(*keys) for keys in product(TASKS, RULES, BELIEF_STATES, RESPONSES)]


def render_combinations_page():
    reasons = list(dict.fromkeys(refusal for each in COMBINATIONS for refusal in each.refusals))
    recovered_count = sum(not combination.refusals for combination in COMBINATIONS)
    lines = [
        "# What can be fitted",
        "",
        "<!-- Generated by `make docs` from tests/support/combinations.py. -->",
        "",
        f"The tests run all {len(COMBINATIONS)} combinations of a task, a rule, a belief state and "
        f"a response. They simulate and fit {recovered_count}, and require the true values to be "
        "recovered. They require each of the others to be refused.",
        "",
        "A cell is ✓ if the combination is recovered, or else the number of a reason below.",
    ]
    for task in TASKS:
        columns = list(product(BELIEF_STATES, RESPONSES))
        headers = [f"{state.capitalize()}: {response}" for state, response in columns]
        lines += ["", f"## {task[0].upper()}{task[1:]}", "", f"| Rule | {' | '.join(headers)} |"]
        lines.append("|---" * (len(columns) + 1) + "|")
        for rule in RULES:
            refusals = (Combination(task, rule, *column).refusals for column in columns)
            cells = [str(reasons.index(each[0]) + 1) if each else "✓" for each in refusals]
            lines.append(f"| `{rule}` | {' | '.join(cells)} |")
    lines += ["", "## Reasons", ""]
    lines += [f"{number}. {refusal.reason}" for number, refusal in enumerate(reasons, 1)]
    return "\n".join([*lines, ""])
