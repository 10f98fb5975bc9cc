"""Log weights over a finite list of hypotheses, as a weighted sum of fixed terms.

ln q = prior_weight·ln prior + Σ_category category_weight·ln P(category | hypothesis)
       + dense_log_weight.
"""
from libc.math cimport INFINITY

from boundedbayes._kernels.common.simd cimport LANES, RestrictRow, fill_row, max_double


cdef extern from *:
    # A .pxd file has no floating-point constants of its own.
    """
    #define BB_MIN_WEIGHT 1e-100
    #define BB_LOG_ZERO (-1e308)
    """
    # The lower bound on the weight of an observed category, so that the hypotheses that give it
    # probability 0 remain eliminated at α = 0.
    const double MIN_WEIGHT "BB_MIN_WEIGHT"
    # A finite sentinel for ln 0: unlike -inf, its product with a weight of 0 is 0.
    const double LOG_ZERO "BB_LOG_ZERO"


cdef class LogWeightTerms:
    # [hypothesis, term]: the prior, then each category, padded with zeros to a multiple of 3.
    cdef const double[:, ::1] table
    cdef Py_ssize_t category_count
    cdef bint has_zero_probability


cdef struct TermWeights:
    double* prior
    double* categories  # a row per category, `stride` elements apart
    Py_ssize_t stride


cdef inline double* get_weight_row(
    LogWeightTerms terms, const TermWeights* weights, Py_ssize_t term_index
) noexcept nogil:
    """Return the weights of a column of `terms.table`. A padding column can take any weights."""
    if 0 < term_index <= terms.category_count:
        return weights.categories + (term_index - 1) * weights.stride
    return weights.prior


cdef inline void sum_binary_terms(
    const double* table, const double* prior, const double* first, const double* second,
    RestrictRow log_weights, RestrictRow maximum,
) noexcept nogil:
    """Specialize `sum_terms` for two hypotheses and the categories `first` and `second`."""
    cdef Py_ssize_t i
    for i in range(LANES):
        log_weights[i] = prior[i] * table[0] + (first[i] * table[1] + second[i] * table[2])
        log_weights[LANES + i] = prior[i] * table[3] + (first[i] * table[4] + second[i] * table[5])
        maximum[i] = max_double(log_weights[i], log_weights[LANES + i])


cdef inline void sum_terms(
    LogWeightTerms terms, const TermWeights* weights, const double* dense_log_weights,
    double* log_weights, double* maximum,
) noexcept nogil:
    """Sum three terms per pass, so that a prior and two categories need one pass."""
    cdef Py_ssize_t h, i, k, first_term, hypothesis_count = terms.table.shape[0]
    cdef double[3 * LANES] factors
    cdef double[LANES] running_maximum
    cdef const double* row
    cdef const double* partial_sums
    cdef double a, b, c, total
    for first_term in range(0, terms.table.shape[1], 3):
        partial_sums = <const double*>log_weights if first_term else dense_log_weights
        for k in range(3):
            row = get_weight_row(terms, weights, first_term + k)
            for i in range(LANES):
                factors[k * LANES + i] = row[i]
        fill_row(running_maximum, -INFINITY)
        for h in range(hypothesis_count):
            row = &terms.table[h, first_term]
            a, b, c = row[0], row[1], row[2]
            if partial_sums == NULL:
                for i in range(LANES):
                    total = factors[i] * a + (factors[LANES + i] * b + factors[2 * LANES + i] * c)
                    log_weights[h * LANES + i] = total
                    running_maximum[i] = max_double(total, running_maximum[i])
            else:
                for i in range(LANES):
                    total = factors[i] * a + (factors[LANES + i] * b + factors[2 * LANES + i] * c)
                    total += partial_sums[h * LANES + i]
                    log_weights[h * LANES + i] = total
                    running_maximum[i] = max_double(total, running_maximum[i])
    for i in range(LANES):
        maximum[i] = running_maximum[i]


cdef inline void mark_eliminated(
    LogWeightTerms terms, double* tile, Py_ssize_t row_count
) noexcept nogil:
    """Replace multiples of LOG_ZERO with -inf. `compute_softmax` gives weight 0 to either."""
    cdef Py_ssize_t i
    for i in range(row_count * LANES if terms.has_zero_probability else 0):
        tile[i] = tile[i] if tile[i] > 0.1 * MIN_WEIGHT * LOG_ZERO else -INFINITY


cdef inline void compute_log_weights(
    LogWeightTerms terms, const TermWeights* weights, const double* dense_log_weights,
    double* log_weights, double* maximum,
) noexcept nogil:
    """Write ln q and its maximum over hypotheses. `dense_log_weights` may be NULL."""
    if terms.table.shape[0] == terms.category_count == 2 and dense_log_weights == NULL:
        sum_binary_terms(
            &terms.table[0, 0], weights.prior, weights.categories,
            weights.categories + weights.stride, log_weights, maximum,
        )
    else:
        sum_terms(terms, weights, dense_log_weights, log_weights, maximum)
    mark_eliminated(terms, maximum, 1)
