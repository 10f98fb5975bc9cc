"""Multinomial sampling on tiles of agents."""
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

from boundedbayes._kernels.common.random_streams cimport (
    compute_mantissa_threshold, draw_mantissa, draw_uniform, load_keys,
)
from boundedbayes._kernels.common.simd cimport LANES, fill_row, prefetch_row


cdef class MultinomialDraws:
    cdef const uint64_t[::1] keys
    cdef const int32_t[::1] true_hypotheses
    cdef const double[:, ::1] cdf
    cdef uint64_t stream
    cdef Py_ssize_t observation_count
    cdef readonly tuple shape


cdef inline void draw_count_tile(
    MultinomialDraws draws, double* counts, double* thresholds, Py_ssize_t start, Py_ssize_t width
) noexcept nogil:
    """Fill `counts`, [category, LANES]. `thresholds` is scratch memory of the same size."""
    cdef Py_ssize_t category, observation, i, last_category = draws.cdf.shape[0] - 1
    cdef const int32_t* hypotheses = &draws.true_hypotheses[start]
    cdef uint32_t last_hypothesis = <uint32_t>(draws.cdf.shape[1] - 1)
    cdef const double* cdf_row
    cdef uint64_t stream = draws.stream
    cdef uint64_t[LANES] tile_keys
    cdef double[LANES] uniforms
    cdef const uint64_t* keys = &draws.keys[start]
    cdef int64_t first_threshold, second_threshold
    cdef bint is_first_category
    if width == LANES and draws.observation_count == last_category == 1 and draws.cdf.shape[1] == 2:
        # Fast path: one binary observation, under one of two hypotheses.
        prefetch_row(keys)
        first_threshold = compute_mantissa_threshold(draws.cdf[0, 0])
        second_threshold = compute_mantissa_threshold(draws.cdf[0, 1])
        for i in range(LANES):
            is_first_category = draw_mantissa(keys[i], stream, 0) < (
                second_threshold if hypotheses[i] else first_threshold
            )
            counts[i] = 1.0 if is_first_category else 0.0
            counts[LANES + i] = 0.0 if is_first_category else 1.0
        return
    load_keys(tile_keys, keys, width)
    for category in range(last_category):
        cdf_row = &draws.cdf[category, 0]
        for i in range(width):
            thresholds[category * LANES + i] = (
                cdf_row[min(<uint32_t>hypotheses[i], last_hypothesis)]
            )
        for i in range(width, LANES):
            thresholds[category * LANES + i] = 0.0
        fill_row(counts + category * LANES, 0.0)
    # Count the draws below each threshold, then difference these cumulative counts.
    for observation in range(draws.observation_count):
        for i in range(LANES):
            uniforms[i] = draw_uniform(tile_keys[i], stream, observation)
        for category in range(last_category):
            for i in range(LANES):
                counts[category * LANES + i] += (
                    1.0 if uniforms[i] < thresholds[category * LANES + i] else 0.0
                )
    fill_row(counts + last_category * LANES, draws.observation_count)
    for category in range(last_category, 0, -1):
        for i in range(LANES):
            counts[category * LANES + i] -= counts[(category - 1) * LANES + i]
