"""The bookbag in NumPy, a chunk of agents at a time so that every temporary stays in cache."""

import numpy as np

from benchmarks.peers.jobs import MEASURES, NEWTON_TOLERANCE, BookbagJob, build_trial_table


def run_job(job: BookbagJob):
    rng = np.random.Generator(np.random.SFC64(job.seed))
    parameters, red_probabilities = job.sample_population(rng)
    red_probabilities = red_probabilities.astype(np.float32)
    out = np.empty((len(MEASURES), job.trial_count, job.agent_count))
    learn, chunk_size = (_learn_two_bags, 8192) if job.bag_count == 2 else (_learn_many_bags, 512)
    for start in range(0, job.agent_count, chunk_size):
        rows = slice(start, start + chunk_size)
        if job.fixed_is_red is None:
            is_red = (
                rng.random((job.trial_count, len(red_probabilities[rows])), np.float32)
                < red_probabilities[rows]
            )
        else:
            is_red = job.fixed_is_red[:, rows]
        learn(job, parameters[rows], is_red, out[:, :, rows])
    return build_trial_table(MEASURES, out)


def _learn_two_bags(job, parameters, is_red_by_trial, out):
    blue_llr, red_llr = np.diff(job.log_likelihood).ravel()  # in favour of the second bag
    log_odds, scratch = np.zeros(len(parameters)), np.empty(len(parameters))
    softplus = np.full(len(parameters), np.log(2))
    for is_red, (belief, entropy, max_probability) in zip(
        is_red_by_trial, out.swapaxes(0, 1), strict=True
    ):
        llr = is_red * (red_llr - blue_llr)
        llr += blue_llr
        if job.rule == "lam":
            llr *= parameters
        else:
            llr *= _solve_alpha(_compute_two_bag_kl, parameters, log_odds, softplus, llr)
        log_odds += llr
        np.exp(log_odds, out=scratch)
        scratch += 1
        np.divide(1, scratch, out=belief)
        np.log(scratch, out=softplus)
        np.subtract(1, belief, out=scratch)
        np.maximum(belief, scratch, out=max_probability)
        scratch *= log_odds
        np.subtract(softplus, scratch, out=entropy)


def _compute_two_bag_kl(alpha, log_odds, softplus, llr):
    shift = alpha * llr
    total = 1 + np.exp(log_odds + shift)
    p_first = 1 / total
    p_second = 1 - p_first
    return p_second * shift - np.log(total) + softplus, p_first * p_second * llr * llr


def _learn_many_bags(job, parameters, is_red_by_trial, out):
    """The state is two α-weighted chip counts, and sums over bags are one matrix product."""
    log_likelihood = job.log_likelihood
    powers = np.vstack([np.ones(job.bag_count), log_likelihood, log_likelihood**2])
    counts, log_total = (
        np.zeros((2, len(parameters))),
        np.full(len(parameters), np.log(job.bag_count)),
    )

    def summarize_posterior(counts):
        weights = log_likelihood.T @ counts
        max_log_weight = weights.max(axis=0)
        weights -= max_log_weight
        sums = powers @ np.exp(weights, out=weights)
        return weights[0], sums[0], np.log(sums[0]) + max_log_weight, sums[1:] / sums[0]

    def compute_kl(alpha, counts, log_before, chips):
        *_, log_after, moments = summarize_posterior(counts + alpha * chips)
        mean, second_moment = np.where(chips[1], moments[1::2], moments[::2])
        return alpha * mean - log_after + log_before, second_moment - mean * mean

    for is_red, (belief, entropy, max_probability) in zip(
        is_red_by_trial, out.swapaxes(0, 1), strict=True
    ):
        chips = np.array([~is_red, is_red])
        has_lam = job.rule == "lam"
        counts += chips * (
            parameters
            if has_lam
            else _solve_alpha(compute_kl, parameters, counts, log_total, chips)
        )
        first_weight, total, log_total, moments = summarize_posterior(counts)
        np.divide(first_weight, total, out=belief)
        np.divide(1, total, out=max_probability)
        np.subtract(log_total, (moments[:2] * counts).sum(axis=0), out=entropy)


def _solve_alpha(compute_kl, budget, *state):
    """Safeguarded Newton steps on √KL, for the unconverged agents only."""
    solution = np.ones(len(budget))
    kl, variance = compute_kl(solution, *state)
    rows = np.flatnonzero(kl > budget)
    target, kl, variance = np.sqrt(budget[rows]), kl[rows], variance[rows]
    alpha, low, high = solution[rows], np.zeros(len(rows)), solution[rows]
    state = [array.take(rows, axis=-1) for array in state]
    while len(rows):
        sqrt_kl = np.sqrt(np.maximum(kl, 0))
        residual = target - sqrt_kl
        low, high = np.where(residual > 0, alpha, low), np.where(residual > 0, high, alpha)
        alpha = alpha + 2 * sqrt_kl * residual / (alpha * variance)
        outside_bracket = np.flatnonzero((alpha < low) | (alpha > high))
        alpha[outside_bracket] = (low[outside_bracket] + high[outside_bracket]) / 2
        unconverged = np.flatnonzero(abs(residual) > NEWTON_TOLERANCE * target)
        if len(unconverged) < len(rows):
            solution[rows] = alpha
            arrays = rows, target, alpha, low, high, *state
            rows, target, alpha, low, high, *state = (
                array.take(unconverged, axis=-1) for array in arrays
            )
        kl, variance = compute_kl(alpha, *state)
    return solution
