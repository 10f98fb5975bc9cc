"""The tempered update for belief states that store a log weight per hypothesis."""
import numpy as np

from libc.math cimport INFINITY

from boundedbayes._kernels.common.budget cimport solve_budget_alpha
from boundedbayes._kernels.common.simd cimport LANES, dispatched, fill_row, load_row, store_row
from boundedbayes._kernels.common.validation cimport validate_dimensions


cdef enum:
    # Callers pad each agent's hypotheses to the longest list in the chunk. The two-hypothesis
    # specializations round differently, so using them would make a result depend on the chunk.
    MIN_TILE_ROWS = 3


cdef dispatched temper_tiles(
    const double[:, :] log_prior, const double[:, :] log_likelihood,
    const double[:] alpha_or_budget, bint is_budgeted, double[:, ::1] output, double* memory,
) noexcept nogil:
    cdef Py_ssize_t agent_count = log_prior.shape[0], hypothesis_count = log_prior.shape[1]
    cdef Py_ssize_t row_count = max(hypothesis_count, <Py_ssize_t>MIN_TILE_ROWS)
    cdef double* prior_tile = memory
    cdef double* likelihood_tile = prior_tile + row_count * LANES
    cdef double* weights = likelihood_tile + row_count * LANES
    cdef double* posterior_tile = weights + row_count * LANES
    cdef double* scratch = posterior_tile + row_count * LANES
    cdef double[LANES] budget, alpha, kl, log_normalizer
    cdef Softmax prior_softmax, softmax
    cdef Py_ssize_t h, i, width, start = 0
    while start < agent_count:
        width = min(LANES, agent_count - start)
        for h in range(hypothesis_count, row_count):
            fill_row(prior_tile + h * LANES, -INFINITY)
            fill_row(likelihood_tile + h * LANES, 0.0)
        for h in range(hypothesis_count):
            load_row(prior_tile + h * LANES, &log_prior[start, h], log_prior.strides[0], width)
            load_row(
                likelihood_tile + h * LANES, &log_likelihood[start, h], log_likelihood.strides[0],
                width,
            )
        find_maximum(prior_tile, row_count, prior_softmax.maximum)
        load_row(alpha, &alpha_or_budget[start], alpha_or_budget.strides[0], width)
        if is_budgeted:
            load_row(budget, &alpha_or_budget[start], alpha_or_budget.strides[0], width)
            for i in range(row_count * LANES):
                scratch[i] = likelihood_tile[i]
            solve_budget_alpha(
                prior_tile, &prior_softmax, scratch, posterior_tile, row_count, NULL, budget, alpha
            )
        else:
            compute_softmax(prior_tile, weights, row_count, &prior_softmax)
        for h in range(row_count):
            for i in range(LANES):
                posterior_tile[h * LANES + i] = (
                    (prior_tile[h * LANES + i] - prior_softmax.maximum[i])
                    + temper_log_weight(likelihood_tile[h * LANES + i], alpha[i])
                )
        find_maximum(posterior_tile, row_count, softmax.maximum)
        compute_softmax(posterior_tile, weights, row_count, &softmax)
        compute_divergence(
            weights, posterior_tile, &softmax, prior_tile, &prior_softmax, row_count, kl
        )
        for i in range(LANES):
            log_normalizer[i] = softmax.maximum[i] + softmax.log_sum[i] - prior_softmax.log_sum[i]
        store_row(&output[0, start], alpha, width)
        store_row(&output[1, start], kl, width)
        store_row(&output[2, start], log_normalizer, width)
        start += LANES


def compute_tempered_update(
    const double[:, :] log_prior not None,
    const double[:, :] log_likelihood not None,
    const double[:] alpha_or_budget not None,
    bint is_budgeted,
):
    """Return α, KL(posterior ‖ prior) and ln Σ prior·L^α, as the rows of a (3, agents) array.

    `log_prior` (unnormalized) and `log_likelihood` are (agents, hypotheses), with any strides.
    `alpha_or_budget` is each agent's KL budget if `is_budgeted`, and otherwise its α. The last row
    is -inf where the evidence eliminates every hypothesis.
    """
    cdef Py_ssize_t agent_count = log_prior.shape[0], hypothesis_count = log_prior.shape[1]
    if hypothesis_count == 0:
        raise ValueError(f"log_prior has shape ({agent_count}, 0); expected at least 1 column")
    validate_dimensions("log_likelihood", log_likelihood.shape, (agent_count, hypothesis_count))
    validate_dimensions("alpha_or_budget", alpha_or_budget.shape, (agent_count,))
    result = np.empty((3, agent_count))
    cdef double[:, ::1] output = result
    cdef Py_ssize_t row_count = max(hypothesis_count, <Py_ssize_t>MIN_TILE_ROWS)
    cdef double[::1] scratch = np.empty(5 * row_count * LANES)
    with nogil:
        temper_tiles(log_prior, log_likelihood, alpha_or_budget, is_budgeted, output, &scratch[0])
    return result
