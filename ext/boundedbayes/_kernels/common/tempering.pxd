"""The tempered update q ∝ prior · L^α (Zhu et al. 2023, Eq. 8) on tiles of agents.

Tiles are [hypothesis, LANES]. A log weight or log likelihood of -inf is an eliminated hypothesis.
"""
from libc.math cimport INFINITY, fabs

from boundedbayes._kernels.common.simd cimport (
    LANES, evaluate_exp_polynomial, evaluate_log_ratio, fill_row, max_double, reconstruct_exp,
    reduce_exp_argument, compute_log,
)


cdef inline double temper_log_weight(double log_weight, double exponent) noexcept nogil:
    """Return exponent · log_weight, where -inf remains -inf at exponent 0."""
    return exponent * log_weight if log_weight > -INFINITY else -INFINITY


cdef inline void find_maximum(
    const double* tile, Py_ssize_t row_count, double* maximum
) noexcept nogil:
    cdef Py_ssize_t row, i
    fill_row(maximum, -INFINITY)
    for row in range(row_count):
        for i in range(LANES):
            maximum[i] = max_double(tile[row * LANES + i], maximum[i])


cdef struct Softmax:
    # q = weights · scale, and ln q = log_weights − maximum − log_sum.
    double[LANES] maximum, scale, log_sum, entropy


cdef inline void finalize_softmax(
    Softmax* softmax, const double* total, const double* moment
) noexcept nogil:
    """Set `log_sum`, `scale` and `entropy` from `total` = Σ w and `moment` = Σ w·ln w."""
    cdef Py_ssize_t i
    for i in range(LANES):
        softmax.log_sum[i] = compute_log(total[i])
    for i in range(LANES):
        softmax.scale[i] = 1.0 / total[i]
        softmax.entropy[i] = softmax.log_sum[i] - moment[i] * softmax.scale[i]


cdef inline void compute_binary_softmax(
    const double* log_weights, double* weights, Softmax* softmax
) noexcept nogil:
    """Specialize `compute_softmax` for two hypotheses: one weight is 1, so the sum is in [1, 2]."""
    cdef double[LANES] log_odds, shifted, intermediate, total
    cdef double weight
    cdef Py_ssize_t i
    for i in range(LANES):
        log_odds[i] = log_weights[i] - log_weights[LANES + i]
        shifted[i] = max_double(-fabs(log_odds[i]), -708.0)
        intermediate[i] = reduce_exp_argument(shifted[i])
    for i in range(LANES):
        intermediate[i] = evaluate_exp_polynomial(intermediate[i])
    for i in range(LANES):
        weight = reconstruct_exp(shifted[i], intermediate[i])
        weights[i] = 1.0 if log_odds[i] >= 0.0 else weight
        weights[LANES + i] = weight if log_odds[i] >= 0.0 else 1.0
        intermediate[i], total[i] = weight / (2.0 + weight), 1.0 + weight
        shifted[i] *= weight
    for i in range(LANES):  # one division per loop, so that neither stalls on the divider
        softmax.scale[i] = 1.0 / total[i]
        softmax.log_sum[i] = evaluate_log_ratio(intermediate[i])
        softmax.entropy[i] = softmax.log_sum[i] - shifted[i] * softmax.scale[i]


cdef inline void compute_softmax(
    const double* log_weights, double* weights, Py_ssize_t hypothesis_count, Softmax* softmax
) noexcept nogil:
    """Given `softmax.maximum`, set its other fields, and write `weights` relative to the largest.

    `weights` may alias `log_weights`.
    """
    cdef double[LANES] maximum, total, moment, shifted, intermediate
    cdef double weight
    cdef Py_ssize_t h, i
    if hypothesis_count == 2:
        compute_binary_softmax(log_weights, weights, softmax)
        return
    for i in range(LANES):
        maximum[i] = softmax.maximum[i]
        total[i] = moment[i] = 0.0
    for h in range(hypothesis_count):
        for i in range(LANES):
            shifted[i] = max_double(log_weights[h * LANES + i] - maximum[i], -708.0)
            intermediate[i] = reduce_exp_argument(shifted[i])
        for i in range(LANES):
            intermediate[i] = evaluate_exp_polynomial(intermediate[i])
        for i in range(LANES):
            weights[h * LANES + i] = weight = reconstruct_exp(shifted[i], intermediate[i])
            total[i] += weight
            moment[i] += weight * shifted[i]
    finalize_softmax(softmax, total, moment)


cdef inline void compute_divergence(
    const double* weights, const double* log_weights, const Softmax* softmax,
    const double* log_prior, const Softmax* prior_softmax, Py_ssize_t hypothesis_count, double* kl,
) noexcept nogil:
    """Write KL(q ‖ prior), where `weights` and `softmax` are the results of `compute_softmax`."""
    cdef double[LANES] total
    cdef double term
    cdef Py_ssize_t h, i
    fill_row(total, 0.0)
    for h in range(hypothesis_count):
        for i in range(LANES):
            term = (log_weights[h * LANES + i] - softmax.maximum[i]) - softmax.log_sum[i]
            term -= (log_prior[h * LANES + i] - prior_softmax.maximum[i]) - prior_softmax.log_sum[i]
            total[i] += weights[h * LANES + i] * term if weights[h * LANES + i] > 0.0 else 0.0
    for i in range(LANES):
        kl[i] = max_double(total[i] * softmax.scale[i], 0.0)
