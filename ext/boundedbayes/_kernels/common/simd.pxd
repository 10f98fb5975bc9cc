"""Building blocks for loops that the C compiler vectorizes.

A `cdef dispatched f(...)` is compiled once per instruction set. Every function it calls must be
`cdef inline`, which forces it into each clone; a call that is not inlined runs baseline code.
"""
from libc.math cimport INFINITY
from libc.stdint cimport uint64_t


cdef extern from "simd.h" nogil:
    ctypedef void dispatched "BB_DISPATCH void"
    # A pointer that aliases no other argument, which the compiler needs to vectorize longer loops.
    ctypedef double* RestrictRow "bb_row"
    int popcount "bb_popcount"(uint64_t bits)
    void prefetch "bb_prefetch"(const void* address)
    double cast_to_double "bb_from_bits"(uint64_t bits)
    uint64_t cast_to_bits "bb_to_bits"(double value)


cdef enum:
    # Agents are processed in tiles, stored as [row, LANES], with a lane `i` per agent. A partial
    # tile is padded, so every agent runs the same instructions at any index in a chunk.
    LANES = 64


cdef inline double max_double(double a, double b) noexcept nogil:
    return a if a > b else b


cdef inline double min_double(double a, double b) noexcept nogil:
    return a if a < b else b


cdef inline double round_exp_exponent(double x) noexcept nogil:
    """Return 1.5·2^52 + round(x / ln 2), whose low bits hold that integer."""
    return x * 1.4426950408889634 + 6755399441055744.0


cdef inline double reduce_exp_argument(double x) noexcept nogil:
    """Return r = x − k·ln 2, where k = round(x / ln 2)."""
    cdef double k = round_exp_exponent(x) - 6755399441055744.0
    return (x - k * 0.6931471803691238) - k * 1.9082149292705877e-10


cdef inline double evaluate_exp_polynomial(double r) noexcept nogil:
    """Return exp(r) for |r| ≤ ln 2 / 2."""
    # Odd and even powers form two short dependency chains, which execute in parallel.
    cdef double square = r * r
    cdef double odd = 2.5100375832561234e-08 * square + 2.7557268480310024e-06
    cdef double even = 2.7620075879983367e-07 * square + 2.4801521322368692e-05
    odd = odd * square + 0.00019841269863040545
    even = even * square + 0.0013888888917196719
    odd = odd * square + 0.008333333333330065
    even = even * square + 0.041666666666624164
    odd = odd * square + 0.16666666666666669
    even = even * square + 0.5000000000000001
    return (odd * r + even) * square + (r + 1.0)


cdef inline double reconstruct_exp(double x, double reduced_exp) noexcept nogil:
    """Return exp(x) = 2^k·exp(r), given `reduced_exp` = exp(r)."""
    cdef uint64_t exponent_bits = cast_to_bits(round_exp_exponent(x)) << 52
    return cast_to_double(cast_to_bits(reduced_exp) + exponent_bits) if x > -708.0 else 0.0


cdef inline double compute_exp(double x) noexcept nogil:
    """Return exp(x) for x < 709, to 2 ulp. It is exactly 0 below -708, to avoid denormals."""
    return reconstruct_exp(x, evaluate_exp_polynomial(reduce_exp_argument(x)))


cdef inline void compute_exp_row(const double* x, double* output) noexcept nogil:
    """Apply `compute_exp` to a row. A single loop would be limited by its long dependency chain."""
    cdef int i
    for i in range(LANES):
        output[i] = reduce_exp_argument(x[i])
    for i in range(LANES):
        output[i] = evaluate_exp_polynomial(output[i])
    for i in range(LANES):
        output[i] = reconstruct_exp(x[i], output[i])


cdef inline double compute_log(double x) noexcept nogil:
    """Return ln(x) for finite x ≥ 0, to 2 ulp. Denormals are treated as 0."""
    # Write x as 2^k·m with m in [√½, √2); then ln m = 2·atanh((m-1)/(m+1)).
    cdef uint64_t exponent = (cast_to_bits(x) + 0x00095F619980C433ULL) >> 52
    cdef double m = cast_to_double(cast_to_bits(x) - ((exponent - 1023) << 52))
    cdef double k = cast_to_double(exponent | 0x4330000000000000ULL) - 4503599627371519.0
    cdef double s = (m - 1.0) / (m + 1.0)
    cdef double z = s * s
    cdef double series = 0.14616449685043406
    series = series * z + 0.15331721600556042
    series = series * z + 0.18182889125261723
    series = series * z + 0.2222221113479508
    series = series * z + 0.28571428625975487
    series = series * z + 0.39999999999899505
    series = series * z + 0.666666666666667
    series = k * 0.6931471805599453 + s * (series * z + 2.0)
    return series if x >= 2.2250738585072014e-308 else -INFINITY


cdef inline double evaluate_log_ratio(double s) noexcept nogil:
    """Return ln((1 + s) / (1 − s)) for s in [0, 1/3], to 2 ulp."""
    cdef double z = s * s, square = z * z
    cdef double even = 0.17749474017181663 * square + 0.13587314507261072
    cdef double odd = 0.09897987646341234 * square + 0.15364184182467486
    even = even * square + 0.18182821265354707
    odd = odd * square + 0.22222192633762583
    even = even * square + 0.28571429063640846
    odd = odd * square + 0.39999999995992974
    return s * ((odd * square + 2.0) + (even * square + 0.6666666666667789) * z)


cdef inline void fill_row(double* lanes, double value) noexcept nogil:
    cdef int i
    for i in range(LANES):
        lanes[i] = value


cdef inline void prefetch_row(const void* row) noexcept nogil:
    """Prefetch the same row two tiles ahead. An out-of-bounds address does not fault."""
    cdef int cache_line
    for cache_line in range(LANES // 8):
        prefetch(<const void*>(<size_t>row + 2 * LANES * sizeof(double) + 64 * cache_line))


cdef inline void load_row(
    double* lanes, const double* source, Py_ssize_t stride, Py_ssize_t count
) noexcept nogil:
    """Copy `count` values, `stride` bytes apart, into a tile's row. Stride 0 broadcasts."""
    cdef Py_ssize_t i
    if stride == sizeof(double) and count == LANES:
        prefetch_row(source)
        for i in range(LANES):
            lanes[i] = source[i]
        return
    fill_row(lanes, source[0])
    if stride != 0:
        for i in range(count):
            lanes[i] = (<const double*>(<const char*>source + i * stride))[0]


cdef inline double* view_row(
    double* buffer, const double* source, Py_ssize_t stride, Py_ssize_t count
) noexcept nogil:
    """Return `source` if it is a full contiguous row, and otherwise a copy in `buffer`."""
    if stride == sizeof(double) and count == LANES:
        prefetch_row(source)
        return <double*>source
    load_row(buffer, source, stride, count)
    return buffer


cdef inline void store_row(
    double* destination, const double* lanes, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i
    if count == LANES:
        prefetch_row(destination)
        for i in range(LANES):
            destination[i] = lanes[i]
    else:
        for i in range(count):
            destination[i] = lanes[i]


cdef inline double* align_scratch(double* memory) noexcept nogil:
    """Return the first cache-line boundary in `memory`, which must include a row of padding."""
    return <double*>((<size_t>memory + 63) & ~<size_t>63)
