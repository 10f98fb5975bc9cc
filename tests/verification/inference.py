"""Programs, learners and responses against the exact oracle, on random grammars and data."""

from typing import NamedTuple

import numpy as np

import boundedbayes as bb
from boundedbayes import lot
from boundedbayes.lot.opcodes import OPERATORS
from support import oracle
from support.priors import compute_size_pmf
from verification.significance import compute_fit_p_value

FEATURES = {"size": ["big", "small"], "colour": ["red", "green", "blue"], "shape": ["box", "ball"]}
DOMAIN = lot.Domain(FEATURES)
TOLERANCE = 0.005  # of `enumerate`: total variation, α, and KL in nats


def sample_grammar_settings(rng):
    """Settings of a grammar, whose leaves are heavy enough for a mean size under 10."""
    if rng.random() < 0.25:
        settings = {"form": "dnf", "operators": ["and", "or", "not"]}
    else:
        settings = {"operators": rng.permutation(list(OPERATORS))[: rng.integers(2, 6)].tolist()}
    names = [*settings["operators"], "everything", "nothing", "colour", "red", "big"]
    weights = {name: rng.uniform(0.2, 2) for name in names}
    weights["feature"] = sum(weights[name] for name in settings["operators"]) * rng.uniform(1.3, 2)
    return settings | {"weights": weights}


class OracleProblem(NamedTuple):
    """A scripted task in which the learner's rule changes on each trial, and the exact answer."""

    scenario: dict
    expected_steps: list[oracle.UpdateResult]

    def run_trials(self, **learner):
        overrides = {f"population.0.{key}": value for key, value in learner.items()}
        trials = bb.run(self.scenario, overrides=overrides).trials
        return zip((rows for _, rows in trials.groupby("trial")), self.expected_steps, strict=True)


def sample_problem(rng, *, noise, rule="alpha", is_varying=True, has_feedback=False, trial_count=3):
    grammar, stimulus_types = (
        sample_grammar_settings(rng),
        rng.choice(DOMAIN.stimulus_type_count, 6, replace=False),
    )
    trials, script = [], []
    for _ in range(trial_count):
        shown_types, labels = rng.choice(stimulus_types, 3), rng.integers(2, size=3)
        test_types = shown_types if has_feedback else rng.choice(stimulus_types, 4, replace=False)
        trials.append(oracle.Trial(shown_types, labels, test_types))
        script.append({"show": _get_item_names(shown_types), "passed": labels.tolist()})
        script[-1] |= {} if has_feedback else {"test": _get_item_names(test_types)}
    values = rng.permutation(rng.uniform([0.05, 0.4, 0.9], [0.2, 0.7, 1.2]))
    values = np.resize(values if is_varying else values[0], trial_count).tolist()
    forgetting = rng.choice([0, rng.uniform(0, 0.5)]) if is_varying else 0.0
    task = {"kind": "concept", "features": FEATURES, "grammar": grammar, "noise": noise}
    task |= {
        "concepts": "red",
        "script": script,
        "protocol": "feedback" if has_feedback else "predict",
    }
    scenario = {
        "seed": int(rng.integers(2**32)),
        "task": task,
        "population": [{"size": 1, rule: values[0], "forgetting": forgetting}],
        "events": [
            {"trial": index + 1, "set": {rule: values[index]}} for index in range(1, trial_count)
        ],
    }
    prior = lot.Grammar(DOMAIN, **grammar)
    exact = oracle.run_learner(prior, trials, noise=noise, forgetting=forgetting, **{rule: values})
    return OracleProblem(scenario, exact)


def _get_item_names(stimulus_types):
    return [DOMAIN.items[stimulus_type] for stimulus_type in stimulus_types]


def check_sampled_programs(rng, size):
    for replicate in range(2 * size):
        grammar = lot.Grammar(DOMAIN, **sample_grammar_settings(rng))
        stimulus_types = rng.choice(DOMAIN.stimulus_type_count, 6, replace=False)
        programs = grammar.sample(5000, seed=int(rng.integers(2**32)))
        tables = np.array([program.truth_table[stimulus_types] for program in programs]) @ (
            1 << np.arange(len(stimulus_types))
        )
        yield (
            f"truth tables {replicate}",
            compute_fit_p_value(tables, oracle.compute_prior(grammar, stimulus_types)),
        )
        yield (
            f"sizes {replicate}",
            compute_fit_p_value(list(map(len, programs)), compute_size_pmf(grammar, 200)),
        )


def check_enumeration(rng, size):
    """Nothing is sampled here, so the p-value is 1 within the tolerance and 0 outside it."""
    # A constant α, a varying one and a long block each use a different evaluation strategy.
    cases = [{"is_varying": False}, {"rule": "budget"}, {}, {"trial_count": 14}]
    for replicate, case in enumerate(cases * size):
        problem = sample_problem(rng, noise=10 ** rng.uniform(-3, -0.5), **case)
        model = bb.PopulationModel(problem.scenario)
        (agent,) = model.agents
        for exact in problem.expected_steps:
            model.step()
            row = model.result().trials.iloc[-1]
            distance = abs(agent.predictive() - exact.predictive).sum() / 2
            error = np.max([distance, abs(row.alpha - exact.alpha), abs(row.kl - exact.kl)])
            yield f"problem {replicate} has error {error:.2g}", float(error <= TOLERANCE)


def check_moves(rng, size):
    """A single particle is never reweighted, so it reaches the posterior by its moves alone."""
    for replicate in range(2 * size):
        problem = sample_problem(rng, noise=0.25)
        for rows, exact in problem.run_trials(size=8000, inference={"particles": 1, "moves": 300}):
            yield f"problem {replicate}", compute_fit_p_value(rows.response, exact.predictive)


def check_particles(rng, size):
    """The bias of SMC is of order 1/particles, which is too small for these samples to show."""
    for replicate in range(3 * size):
        rule, move_count = [("alpha", 0), ("alpha", 3), ("budget", 1)][replicate % 3]
        problem = sample_problem(rng, noise=0.25, rule=rule)
        for rows, exact in problem.run_trials(
            size=3000, inference={"particles": 400, "moves": move_count}
        ):
            yield f"problem {replicate}", compute_fit_p_value(rows.response, exact.predictive)


def check_responses(rng, size):
    for replicate in range(size):
        lapse, lapse_yes = rng.uniform(0.05, 0.5), rng.uniform(0.1, 0.9)
        problem = sample_problem(rng, noise=0.1, is_varying=False)
        for rows, exact in problem.run_trials(size=20_000, lapse=lapse):
            probabilities = (1 - lapse) * exact.predictive + lapse / len(exact.predictive)
            yield f"prediction {replicate}", compute_fit_p_value(rows.response, probabilities)

        problem = sample_problem(rng, noise=0.1, is_varying=False, has_feedback=True)
        response_bits = np.arange(8)[:, None] >> np.arange(3) & 1
        for rows, exact in problem.run_trials(size=20_000, lapse=lapse, lapse_yes=lapse_yes):
            p_yes = (1 - lapse) * exact.prior_predictive @ response_bits + lapse * lapse_yes
            probabilities = np.where(response_bits, p_yes, 1 - p_yes).prod(axis=1)
            yield f"judgment {replicate}", compute_fit_p_value(rows.response, probabilities)
