"""Keyed random numbers for arrays of agents."""
import numpy as np

from libc.stdint cimport int32_t, uint64_t

from boundedbayes._kernels.common.simd cimport (
    LANES, dispatched, compute_exp_row, min_double, store_row,
)


cdef enum Distribution:
    UNIFORM, NORMAL, LOG_NORMAL


cdef dispatched fill_keys(
    uint64_t* keys, Py_ssize_t count, uint64_t parent_key, uint64_t first_index, uint64_t step
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        keys[i] = draw_bits(parent_key, 0, first_index + i * step)


cdef dispatched fill_draws(
    double* output, const uint64_t* keys, Py_ssize_t count, uint64_t stream, uint64_t draw,
    Distribution distribution, double sd,
) noexcept nogil:
    cdef uint64_t[LANES] tile_keys
    cdef double[LANES] variates, exponents
    cdef Py_ssize_t i, width, start = 0
    while start < count:
        width = min(LANES, count - start)
        load_keys(tile_keys, keys + start, width)
        if distribution == UNIFORM:
            for i in range(LANES):
                variates[i] = draw_uniform(tile_keys[i], stream, draw)
        else:
            draw_normal_row(tile_keys, stream, draw, variates)
        if distribution == LOG_NORMAL:
            for i in range(LANES):
                exponents[i] = min_double(sd * variates[i], 700.0)
            compute_exp_row(exponents, variates)
        store_row(output + start, variates, width)
        start += LANES


cdef draw_variates(
    const uint64_t[::1] keys, uint64_t stream, uint64_t draw, Distribution distribution,
    double sd=1.0,
):
    values = np.empty(keys.shape[0])
    cdef double[::1] output = values
    if keys.shape[0]:
        with nogil:
            fill_draws(&output[0], &keys[0], keys.shape[0], stream, draw, distribution, sd)
    return values


def derive_member_keys(uint64_t parent_key, indices):
    """Return the key of each index in the range `indices`, under a parent such as a cohort."""
    keys = np.empty(len(indices), np.uint64)
    cdef uint64_t[::1] output = keys
    cdef uint64_t first_index = indices.start, step = indices.step
    if output.shape[0]:
        with nogil:
            fill_keys(&output[0], output.shape[0], parent_key, first_index, step)
    return keys


def draw_uniforms(keys, stream, draw=0):
    """Draw one uniform variate on (0, 1) per key."""
    return draw_variates(keys, stream, draw, UNIFORM)


def draw_normals(keys, stream, draw=0):
    """Draw one standard normal variate per key."""
    return draw_variates(keys, stream, draw, NORMAL)


def draw_log_normals(keys, stream, sd):
    """Return exp(sd · draw_normals(keys, stream))."""
    return draw_variates(keys, stream, 0, LOG_NORMAL, sd)


cdef dispatched fill_categories(
    int32_t* output, const uint64_t* keys, Py_ssize_t count, uint64_t stream,
    const double[::1] cdf,
) noexcept nogil:
    cdef double[LANES] uniforms
    cdef int32_t* categories
    cdef Py_ssize_t i, width, range_length, half_length, start = 0
    while start < count:
        width, range_length, categories = min(LANES, count - start), cdf.shape[0], output + start
        for i in range(width):
            uniforms[i], categories[i] = draw_uniform(keys[start + i], stream, 0), 0
        while range_length > 1:  # a branchless binary search
            half_length = range_length >> 1
            for i in range(width):
                categories[i] += <int32_t>half_length * (
                    cdf[categories[i] + half_length - 1] <= uniforms[i]
                )
            range_length -= half_length
        start += LANES


def draw_categories(
    const uint64_t[::1] keys not None, uint64_t stream, const double[::1] cdf not None
):
    """Draw one category per key, by inverting the cumulative probabilities `cdf`."""
    if not cdf.shape[0]:
        raise ValueError("cdf has shape (0,); expected at least 1 category")
    categories = np.empty(keys.shape[0], np.int32)
    cdef int32_t[::1] output = categories
    if keys.shape[0]:
        with nogil:
            fill_categories(&output[0], &keys[0], keys.shape[0], stream, cdf)
    return categories


def draw_uniform_rows(const uint64_t[::1] keys not None, uint64_t stream, Py_ssize_t count):
    """Return the first `count` uniform variates of each key's stream, as (keys, count)."""
    values = np.empty((keys.shape[0], count))
    cdef double[:, ::1] output = values
    cdef Py_ssize_t row, draw
    with nogil:
        for row in range(keys.shape[0]):
            for draw in range(count):
                output[row, draw] = draw_uniform(keys[row], stream, draw)
    return values
