"""The bookbag in Numba, with fast maths, an inlined generator and L^α computed once per agent."""

import numpy as np

from benchmarks.peers.jobs import MEASURES, NEWTON_TOLERANCE, BookbagJob, build_trial_table
from benchmarks.peers.numba_tools import generate_bits, jit, jit_inline

TILE_SIZE = 1024


def run_job(job: BookbagJob):
    parameters, red_probabilities = job.sample_population(
        np.random.Generator(np.random.SFC64(job.seed))
    )
    is_red = (
        _draw_chips(job.seed, red_probabilities, job.trial_count)
        if job.fixed_is_red is None
        else job.fixed_is_red
    )
    out = np.empty((len(MEASURES), job.trial_count, job.agent_count))
    if job.rule == "lam":
        kernel = _learn_many_bags_lam if job.bag_count > 2 else _learn_two_bags_lam
    else:
        kernel = _learn_many_bags_budget if job.bag_count > 2 else _learn_two_bags_budget
    kernel(job.log_likelihood, parameters, is_red.view(np.uint8), *out)
    return build_trial_table(MEASURES, out)


@jit
def _draw_chips(seed, red_probabilities, trial_count):
    is_red = np.empty((trial_count, len(red_probabilities)), np.bool_)
    for t in range(trial_count):
        start = (seed << 40) + t * len(red_probabilities)
        for i in range(len(red_probabilities)):
            is_red[t, i] = (
                np.int64(generate_bits(start + i) >> np.uint64(11)) < red_probabilities[i] * 2.0**53
            )
    return is_red


@jit
def _learn_two_bags_lam(log_likelihood, alpha, is_red, belief, entropy, max_probability):
    blue_llr, red_llr = (
        log_likelihood[0, 1] - log_likelihood[0, 0],
        log_likelihood[1, 1] - log_likelihood[1, 0],
    )
    for start in range(0, len(alpha), TILE_SIZE):
        rows = slice(start, start + TILE_SIZE)
        tile_alpha = alpha[rows]
        blue_ratio, red_ratio = np.exp(tile_alpha * blue_llr), np.exp(tile_alpha * red_llr)
        odds, log_odds = np.ones(len(tile_alpha)), np.zeros(len(tile_alpha))
        for t in range(len(is_red)):
            tile_is_red, tile_belief, tile_entropy, tile_max = (
                is_red[t, rows],
                belief[t, rows],
                entropy[t, rows],
                max_probability[t, rows],
            )
            for i in range(len(tile_alpha)):  # without a call to log, this loop is vectorised
                odds[i] *= red_ratio[i] * tile_is_red[i] + blue_ratio[i] * (1 - tile_is_red[i])
                log_odds[i] += tile_alpha[i] * (red_llr if tile_is_red[i] else blue_llr)
                tile_belief[i] = p = 1 / (1 + odds[i])
                tile_max[i] = max(p, 1 - p)
                tile_entropy[i] = (p - 1) * log_odds[i]
            for i in range(len(tile_alpha)):
                tile_entropy[i] -= np.log(tile_belief[i])


@jit_inline
def _take_newton_step(alpha, low, high, kl, variance, target):
    """One safeguarded step on √KL: the new α and bracket, and whether it has converged."""
    sqrt_kl = np.sqrt(max(kl, 0.0))
    low, high = (alpha, high) if sqrt_kl < target else (low, alpha)
    alpha += 2 * sqrt_kl * (target - sqrt_kl) / (alpha * variance)
    if not low <= alpha <= high:
        alpha = (low + high) / 2
    return alpha, low, high, abs(target - sqrt_kl) <= NEWTON_TOLERANCE * target


@jit
def _learn_two_bags_budget(log_likelihood, budget, is_red, belief, entropy, max_probability):
    """Each Newton round covers a tile's unconverged agents, so that their latencies overlap."""
    llr = log_likelihood[:, 1] - log_likelihood[:, 0]
    alpha, low, high, active_indices = (
        np.empty(TILE_SIZE),
        np.empty(TILE_SIZE),
        np.empty(TILE_SIZE),
        np.arange(TILE_SIZE),
    )
    for start in range(0, len(budget), TILE_SIZE):
        target = np.sqrt(budget[start : start + TILE_SIZE])
        tile_size = len(target)
        log_odds, softplus = np.zeros(tile_size), np.full(tile_size, np.log(2))
        for t in range(len(is_red)):
            evidence, active_count = llr[is_red[t, start : start + tile_size]], tile_size
            for i in range(tile_size):
                alpha[i], low[i], high[i], active_indices[i] = 1.0, 0.0, 1.0, i
            while active_count:
                unconverged, active_count = active_indices[:active_count], 0
                for i in unconverged:
                    shift = alpha[i] * evidence[i]
                    p_first = 1 / (1 + np.exp(log_odds[i] + shift))
                    kl = (1 - p_first) * shift + np.log(p_first) + softplus[i]
                    variance = p_first * (1 - p_first) * evidence[i] ** 2
                    step = _take_newton_step(alpha[i], low[i], high[i], kl, variance, target[i])
                    alpha[i], low[i], high[i], is_converged = step
                    active_indices[active_count] = i
                    active_count += not (is_converged | (low[i] == 1.0))
            for i in range(tile_size):
                log_odds[i] += alpha[i] * evidence[i]
                belief[t, start + i] = p = 1 / (1 + np.exp(log_odds[i]))
                softplus[i] = -np.log(p)
                entropy[t, start + i] = softplus[i] - (1 - p) * log_odds[i]
                max_probability[t, start + i] = max(p, 1 - p)


@jit_inline
def _find_maximum(weights):
    """Positive doubles sort as integers do, and that maximum is vectorised."""
    bits, max_bits = weights.view(np.int64), 0
    for h in range(len(bits)):
        max_bits = max(max_bits, bits[h])
    return np.int64(max_bits).view(np.float64)


@jit
def _learn_many_bags_lam(log_likelihood, alpha, is_red, belief, entropy, max_probability):
    bag_count = log_likelihood.shape[1]
    weights, log_weights, tempered = (
        np.empty(bag_count),
        np.empty(bag_count),
        np.empty((2, bag_count)),
    )
    for i in range(len(alpha)):
        for color in range(2):
            for h in range(bag_count):
                tempered[color, h] = np.exp(alpha[i] * log_likelihood[color, h])
        weights[:], log_weights[:] = 1.0, 0.0  # 20 chips cannot underflow these
        for t in range(len(is_red)):
            chip, total, mean = is_red[t, i], 0.0, 0.0
            for h in range(bag_count):
                weights[h] *= tempered[chip, h]
                log_weights[h] += log_likelihood[chip, h]
                total += weights[h]
                mean += weights[h] * log_weights[h]
            belief[t, i], max_probability[t, i] = weights[0] / total, _find_maximum(weights) / total
            entropy[t, i] = np.log(total) - alpha[i] * mean / total


@jit
def _learn_many_bags_budget(log_likelihood, budget, is_red, belief, entropy, max_probability):
    bag_count, likelihood = log_likelihood.shape[1], np.exp(log_likelihood)
    q, log_q, tempered = np.empty(bag_count), np.empty(bag_count), np.empty(bag_count)
    for i in range(len(budget)):
        q[:], log_q[:] = 1 / bag_count, -np.log(bag_count)
        for t in range(len(is_red)):
            chip, alpha, low, high, is_converged = is_red[t, i], 1.0, 0.0, 1.0, False
            tempered[:] = likelihood[chip]
            while not is_converged:
                total = mean = second_moment = 0.0
                for h in range(bag_count):
                    weight = q[h] * tempered[h]
                    total += weight
                    mean += weight * log_likelihood[chip, h]
                    second_moment += weight * log_likelihood[chip, h] ** 2
                mean /= total
                kl, variance = alpha * mean - np.log(total), second_moment / total - mean**2
                if alpha == 1.0 and kl <= budget[i]:
                    break
                previous_alpha = alpha
                alpha, low, high, is_converged = _take_newton_step(
                    alpha, low, high, kl, variance, np.sqrt(budget[i])
                )
                for h in range(bag_count):
                    if is_converged:  # the last step is so small that its exponential is linear
                        tempered[h] *= 1 + (alpha - previous_alpha) * log_likelihood[chip, h]
                    else:
                        tempered[h] = np.exp(alpha * log_likelihood[chip, h])
            total = mean = 0.0
            for h in range(bag_count):
                total += q[h] * tempered[h]
            log_total = np.log(total)
            for h in range(bag_count):
                q[h] *= tempered[h] / total
                log_q[h] += alpha * log_likelihood[chip, h] - log_total
                mean += q[h] * log_q[h]
            belief[t, i], entropy[t, i], max_probability[t, i] = q[0], -mean, _find_maximum(q)
