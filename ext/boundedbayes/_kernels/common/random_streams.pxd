"""Counter-based random numbers: a draw is a pure function of an agent's key and a stream."""
from libc.math cimport ceil, sqrt
from libc.stdint cimport int64_t, uint64_t

from boundedbayes._kernels.common.simd cimport LANES, cast_to_double, compute_log


cdef inline uint64_t draw_bits(uint64_t key, uint64_t stream, uint64_t draw) noexcept nogil:
    """Return output `draw` of SplitMix64 (Steele, Lea & Flood 2014), seeded with key + stream."""
    cdef uint64_t z = key + stream + (draw + 1) * 0x9E3779B97F4A7C15ULL
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL
    return z ^ (z >> 31)


cdef inline int64_t draw_mantissa(uint64_t key, uint64_t stream, uint64_t draw) noexcept nogil:
    return draw_bits(key, stream, draw) >> 12


cdef inline int64_t compute_mantissa_threshold(double probability) noexcept nogil:
    """Return the integer t for which `draw_mantissa` < t iff `draw_uniform` < `probability`."""
    return <int64_t>ceil(probability * 4503599627370496.0 - 0.5)


cdef inline double draw_uniform(uint64_t key, uint64_t stream, uint64_t draw) noexcept nogil:
    """Draw uniformly on the open interval (0, 1), from the midpoints of 2^52 equal bins."""
    cdef uint64_t bits = 0x3FF0000000000000ULL | draw_mantissa(key, stream, draw)
    return cast_to_double(bits) - 0.9999999999999999


cdef inline void draw_normal_row(
    const uint64_t* keys, uint64_t stream, uint64_t draw, double* output
) noexcept nogil:
    """Draw a row of standard normal variates by the Box–Muller transform."""
    cdef double[LANES] angle
    cdef double square, series
    cdef Py_ssize_t i
    cdef int term
    for i in range(LANES):
        output[i] = draw_uniform(keys[i], stream, 2 * draw)
    for i in range(LANES):
        angle[i] = (draw_uniform(keys[i], stream, 2 * draw + 1) - 0.5) * 3.141592653589793
    for i in range(LANES):
        output[i] = compute_log(output[i])
    for i in range(LANES):
        # sin on (-π/2, π/2) is distributed as cos on (0, 2π). This Taylor series is exact to
        # double precision there.
        square, series = angle[i] * angle[i], 1.0
        for term in range(10):
            series = 1.0 - series * (square * (1.0 / ((20 - 2 * term) * (21 - 2 * term))))
        output[i] = sqrt(-2.0 * output[i]) * angle[i] * series


cdef inline void load_keys(
    uint64_t* lanes, const uint64_t* source, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i
    if count == LANES:
        for i in range(LANES):
            lanes[i] = source[i]
    else:
        for i in range(LANES):
            lanes[i] = source[i if i < count else 0]
