"""Random numbers are uniform and independent, at their source and in what runs record."""

from itertools import product

import numpy as np
from scipy.special import logit, ndtr

import boundedbayes as bb
from boundedbayes._core.random_streams import (
    derive_keys,
    derive_stream,
    draw_normals,
    draw_uniform_rows,
)
from verification.significance import compute_independence_p_value, compute_uniformity_p_value

BLOCK_TRIAL_PAIRS = list(product([1, 2], [1, 2]))


def check_streams(rng, size):
    first_seed, agent_count = int(rng.integers(2**32)), 100_000 * size

    def draw_variates(seed=0, cohort="a", agent=0, purpose="chips", block=1, trial=1, draw=0):
        agent_keys = derive_keys(first_seed + seed, cohort, range(agent, 2 * agent_count, 2))
        stream = derive_stream(purpose, block, trial)
        return {
            "uniform": draw_uniform_rows(agent_keys, stream, draw + 1)[:, draw],
            "normal": ndtr(draw_normals(agent_keys, stream, draw)),
        }

    next_values = {
        "seed": 1,
        "cohort": "b",
        "agent": 1,
        "purpose": "response",
        "block": 2,
        "trial": 2,
    }
    base_draws = draw_variates()
    for distribution, uniform_draws in base_draws.items():
        yield distribution, compute_uniformity_p_value(uniform_draws, 1024)
        yield (
            f"low bits of {distribution}",
            compute_uniformity_p_value(uniform_draws * 2**30 % 1, 1024),
        )
    for label, value in (next_values | {"draw": 1}).items():
        for distribution, uniform_draws in draw_variates(**{label: value}).items():
            pairs = (np.floor(base_draws[distribution] * 32) + uniform_draws) / 32
            yield f"{distribution}, with the next {label}", compute_uniformity_p_value(pairs, 1024)


def check_bookbag_draws(rng, size):
    """With two identical bags, every recorded draw reduces to Bernoulli(0.5) bits."""
    equal_counts, spread = {"red": 1, "blue": 1}, {"value": 1, "spread": 1}
    task = {
        "kind": "bookbag",
        "bags": {"A": equal_counts, "B": equal_counts},
        "blocks": 2,
        "trials": 2,
    }
    learner = {"age": {"uniform": [0, 2]}, "covariates": {"x": {"uniform": [0, 2]}}, "lam": spread}
    learner |= {"update_noise": 1e-6, "report_noise": 1, "confidence_noise": 1}
    learner |= {"forgetting": 1, "lapse": {"value": 0.5, "spread": 0.1}}

    def extract_bits(agents, rows):
        yield from [("age", agents.age > 1), ("covariate", agents.x > 1)]
        yield from _extract_normal_bits("λ", np.log(agents.lam))
        yield from _extract_normal_bits("lapse", logit(agents.lapse) / 0.1)
        for block_trial, row in rows.items():
            _, trial = block_trial
            if trial == 1:
                yield f"bag {block_trial}", row.truth == "A"
            yield from [
                (f"chip {block_trial}", row.red == 1),
                (f"response {block_trial}", row.response == "A"),
            ]
            yield from _extract_normal_bits(f"update noise {block_trial}", logit(row.belief) / 1e-6)
            yield from _extract_normal_bits(
                f"report noise {block_trial}", row.report_log_odds - logit(row.belief)
            )
            yield from _extract_normal_bits(f"confidence noise {block_trial}", row.confidence - 50)

    yield _check_independence(rng, 2000 * size, task, learner, extract_bits)


def check_concept_draws(rng, size):
    """With two items and no learning, every recorded draw is Bernoulli(0.5)."""
    task = {"kind": "concept", "features": {"colour": ["red", "blue"]}, "group_size": 1}
    task |= {"concepts": ["red", "blue"], "trials": 2, "stimuli": "own", "label_errors": 0.5}

    def extract_bits(_, rows):
        yield "concept", rows[1, 1].concept == "red"
        for block_trial, row in rows.items():
            is_red_shown, is_red_concept = row.show == "red", row.concept == "red"
            yield from [
                (f"shown item {block_trial}", is_red_shown),
                (f"test item {block_trial}", row.test == "red"),
            ]
            yield (
                f"wrong label {block_trial}",
                (row.passed == "1") ^ (is_red_shown == is_red_concept),
            )
            _, trial = block_trial
            if trial == 1:  # the particle is constant for the rest of the block
                yield f"particle {block_trial}", row.response == 1

    learner = {"alpha": 0, "inference": {"particles": 1, "moves": 0}}
    yield _check_independence(rng, 2000 * size, task, learner, extract_bits)


def _extract_normal_bits(name, values):
    return [(f"sign of {name}", values > 0), (f"size of {name}", ndtr(abs(values)) > 0.75)]


def _check_independence(rng, sample_count, task, learner, extract_bits):
    population = [{"cohort": name, "size": 2 * sample_count, **learner} for name in "ab"]
    first_seed, bit_samples = int(rng.integers(2**32)), {}
    for seed in (first_seed, first_seed + 1):
        result = bb.run({"task": task, "population": population}, seed=seed)
        table = result.trials.combine_first(result.stimuli).set_index("agent")
        rows = {
            (block, trial): table[(table.block == block) & (table.trial == trial)]
            for block, trial in BLOCK_TRIAL_PAIRS
        }
        for name, values in extract_bits(result.agents, rows):
            bits = values.sort_index().to_numpy().reshape(2, sample_count, 2)
            for cohort, parity in product(range(2), range(2)):
                location = f"seed {seed}, cohort {cohort}, {['even', 'odd'][parity]} agents"
                bit_samples[f"{name} in {location}"] = bits[cohort, :, parity]
    return compute_independence_p_value(bit_samples)
