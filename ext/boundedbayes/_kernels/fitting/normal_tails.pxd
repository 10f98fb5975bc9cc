"""Probabilities under a standard normal distribution, in loops that the C compiler vectorizes."""
from libc.math cimport fabs

from boundedbayes._kernels.common.simd cimport compute_exp, compute_log, max_double, min_double


cdef extern from *:
    # A .pxd file has no floating-point constants of its own.
    """
    #define BB_HALF_LOG_TWO_PI 0.9189385332046727
    #define BB_INVERSE_SQRT_TWO 0.7071067811865476
    #define BB_INVERSE_SQRT_TWO_PI 0.3989422804014327
    """
    const double HALF_LOG_TWO_PI "BB_HALF_LOG_TWO_PI"
    const double INVERSE_SQRT_TWO "BB_INVERSE_SQRT_TWO"
    const double INVERSE_SQRT_TWO_PI "BB_INVERSE_SQRT_TWO_PI"


cdef inline double compute_scaled_erfc(double x) noexcept nogil:
    """Return exp(x²)·erfc(x) for x ≥ 0, to 1e-14, from a Chebyshev fit of (1 + 2x) times it."""
    cdef double s = (x - 3.75) / (x + 3.75)
    cdef double series = 8.987262845039368e-09
    series = series * s - 1.2630152923520654e-07
    series = series * s - 2.994784153997899e-08
    series = series * s + 1.5084104234119878e-06
    series = series * s - 1.0039289918495343e-06
    series = series * s - 1.1178290947100317e-05
    series = series * s + 2.240516491838206e-05
    series = series * s + 5.14680034768844e-05
    series = series * s - 0.0002901631255667781
    series = series * s + 0.0002937912391658415
    series = series * s + 0.0017556282551680629
    series = series * s - 0.009746599976479153
    series = series * s + 0.028362277049717475
    series = series * s - 0.05869339548436907
    series = series * s + 0.0923043211893653
    series = series * s - 0.1088039303825364
    series = series * s + 0.08227673848927239
    series = series * s + 0.0035854154927288245
    series = series * s - 0.1402405985855445
    series = series * s + 1.2375126308377913
    return series / (1.0 + 2.0 * x)


cdef struct ScaledMass:
    # A probability and the density at its nearest bound. Both are divided by exp(`log_scale`),
    # which keeps them from underflowing far from the mean.
    double mass, density, log_scale
    double density_ratio  # of the far bound to the near one


cdef inline ScaledMass compute_upper_tail(double z) noexcept nogil:
    """Return the probability above `z`."""
    cdef ScaledMass tail
    cdef double density = compute_exp(-0.5 * min_double(z, 0.0) ** 2)
    cdef double scaled_tail = 0.5 * compute_scaled_erfc(fabs(z) * INVERSE_SQRT_TWO)
    tail.mass = scaled_tail if z > 0.0 else 1.0 - scaled_tail * density
    tail.density, tail.density_ratio = INVERSE_SQRT_TWO_PI * density, 0.0
    tail.log_scale = -0.5 * max_double(z, 0.0) ** 2
    return tail


cdef inline ScaledMass compute_interval_mass(double distance, double half_width) noexcept nogil:
    """Return the probability within `half_width` of `distance`, which is not negative."""
    cdef ScaledMass interval = compute_upper_tail(distance - half_width)
    cdef double far_density
    interval.density_ratio = compute_exp(-2.0 * half_width * distance)
    far_density = interval.density_ratio * interval.density
    interval.mass -= (0.5 / INVERSE_SQRT_TWO_PI) * far_density * compute_scaled_erfc(
        (distance + half_width) * INVERSE_SQRT_TWO
    )
    # A lower bound, in case the difference is lost to cancellation.
    interval.mass = max_double(interval.mass, 2.0 * half_width * far_density)
    return interval


cdef inline double compute_log_mass(ScaledMass scaled) noexcept nogil:
    return compute_log(scaled.mass) + scaled.log_scale
