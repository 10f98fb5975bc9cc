"""What the likelihoods of reports and of choices between two hypotheses share.

With two hypotheses, the update in finite_update.pyx depends only on the log-odds x:

    x ← β·(prior + (1 − forgetting)·(x − prior)) + α·llr,    prior ← β·prior,

where `prior` is the remaining contribution of the block's prior log-odds.
"""
from libc.math cimport fabs
from libc.stdint cimport int64_t

from boundedbayes._kernels.common.budget cimport solve_budget_alpha
from boundedbayes._kernels.common.simd cimport LANES, compute_exp, max_double, min_double
from boundedbayes._kernels.common.tempering cimport Softmax, find_maximum


cdef extern from *:
    # A .pxd file has no floating-point constants of its own.
    """
    #define BB_MAX_STATE_VALUE 1e30
    """
    # With β > 1 the state grows exponentially. It is clamped here, so that a product of several
    # variances does not overflow.
    const double MAX_STATE_VALUE "BB_MAX_STATE_VALUE"


cdef enum:
    MAX_PARAMETER_COUNT = 16


cdef struct Tile:
    # One segment under `width` parameter vectors, each of which is a lane.
    const double* sources[MAX_PARAMETER_COUNT]  # each parameter's values, `strides` bytes apart
    Py_ssize_t[MAX_PARAMETER_COUNT] strides
    Py_ssize_t segment, width
    double* log_likelihood
    double* predictions  # NULL, or [row, node_count] from the tile's first node
    Py_ssize_t node_count


cdef class SegmentFilter:
    cdef const int64_t[::1] segment_offsets
    cdef Py_ssize_t row_count
    cdef tuple parameter_names

    cdef define_segments(self, segment_offsets, Py_ssize_t row_count, tuple parameter_names)
    cdef void evaluate_tile(self, const Tile* tile) noexcept nogil


cdef inline double compute_logistic(double x) noexcept nogil:
    cdef double smaller_odds = compute_exp(-fabs(x))
    return (1.0 if x >= 0.0 else smaller_odds) / (1.0 + smaller_odds)


cdef inline double clamp_state(double value) noexcept nogil:
    return max_double(min_double(value, MAX_STATE_VALUE), -MAX_STATE_VALUE)


cdef inline void decay_log_odds(
    double* log_odds, const double* prior_log_odds, const double* forgetting, int lane_count
) noexcept nogil:
    cdef int i
    for i in range(lane_count):
        log_odds[i] = (1.0 - forgetting[i]) * log_odds[i] + forgetting[i] * prior_log_odds[i]


cdef inline void update_log_odds(
    double* log_odds, double* prior_log_odds, const double* alpha, const double* beta, double llr,
    int lane_count,
) noexcept nogil:
    cdef int i
    for i in range(lane_count):
        log_odds[i] = clamp_state(beta[i] * log_odds[i] + alpha[i] * llr)
        prior_log_odds[i] = clamp_state(beta[i] * prior_log_odds[i])


cdef inline void solve_log_odds_budget(
    const double* log_odds, double llr, const double* budget, double* alpha
) noexcept nogil:
    """Write the α with which each of LANES beliefs moves by at most its `budget`."""
    cdef double[2 * LANES] log_prior, log_likelihood, scratch
    cdef Softmax softmax
    cdef int i
    for i in range(LANES):
        log_prior[i], log_prior[LANES + i] = log_odds[i], 0.0
        log_likelihood[i], log_likelihood[LANES + i] = llr, 0.0
    find_maximum(log_prior, 2, softmax.maximum)
    solve_budget_alpha(log_prior, &softmax, log_likelihood, scratch, 2, NULL, budget, alpha)
