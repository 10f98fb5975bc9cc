"""The state of a Kalman filter over the log-odds, and the steps that update it."""
from libc.math cimport fabs, sqrt

from boundedbayes._kernels.common.simd cimport LANES, compute_log, max_double, min_double
from boundedbayes._kernels.fitting.normal_tails cimport (
    HALF_LOG_TWO_PI, ScaledMass, compute_interval_mass, compute_log_mass, compute_upper_tail,
)
from boundedbayes._kernels.fitting.regression cimport Regression
from boundedbayes._kernels.fitting.segment_filter cimport (
    MAX_STATE_VALUE, compute_logistic, decay_log_odds, solve_log_odds_budget, update_log_odds,
)


cdef extern from *:
    # A .pxd file has no floating-point constants of its own.
    """
    #define BB_MIN_RELATIVE_NOISE 0.01
    #define BB_MIN_REPORT_VARIANCE 1e-10
    """
    # Added to the report variance, so that the density of a noiseless report is finite.
    const double MIN_REPORT_VARIANCE "BB_MIN_REPORT_VARIANCE"
    # The minimum SD of a rounded report's noise, as a fraction of its interval. Without it, the
    # likelihood would be discontinuous in the parameters.
    const double MIN_RELATIVE_NOISE "BB_MIN_RELATIVE_NOISE"


cdef enum:
    ALPHA_OR_BUDGET, BETA, FORGETTING, UPDATE_NOISE, REPORT_NOISE, GAIN
    PARAMETER_COUNT


cdef struct FilterState:
    # Each lane is one parameter vector. The two noises are loaded as SDs, then squared in place.
    double[PARAMETER_COUNT][LANES] parameters
    double[LANES] mean, variance, prior_log_odds, alpha, kalman_gain
    # Terms whose logarithm or division is deferred are accumulated apart from `log_likelihood`.
    double[LANES] log_likelihood, variance_product, squared_error


cdef inline void observe_report(FilterState* state, double report, int lane_count) noexcept nogil:
    """Apply the Kalman measurement update for an exact report."""
    cdef double gain, variance, precision, error
    cdef int i
    for i in range(lane_count):
        gain = state.parameters[GAIN][i]
        variance = gain * gain * state.variance[i] + state.parameters[REPORT_NOISE][i]
        precision = 1.0 / variance
        error = report - gain * state.mean[i]
        state.log_likelihood[i] -= 0.5 * error * error * precision + HALF_LOG_TWO_PI
        state.variance_product[i] *= variance
        state.mean[i] += gain * state.variance[i] * precision * error
        state.variance[i] *= state.parameters[REPORT_NOISE][i] * precision


cdef inline void observe_regression(
    FilterState* state, const Regression* regression, int lane_count
) noexcept nogil:
    """Set `squared_error` to that of all the reports that `regression` summarizes."""
    cdef double gain, slope
    cdef int i
    for i in range(lane_count):
        gain = state.parameters[GAIN][i]
        slope = gain * state.alpha[i]
        state.squared_error[i] = (
            regression.residual + regression.x_weight * (slope - regression.y_on_x) ** 2
            + regression.s_weight * (gain + slope * regression.x_on_s - regression.y_on_s) ** 2
        )


cdef inline void observe_censored_report(
    FilterState* state, double limit, double direction, int lane_count
) noexcept nogil:
    """Score a report beyond `limit`, and approximate the belief by moment matching."""
    cdef double gain, scale, z, hazard, covariance, variance_reduction
    cdef ScaledMass tail
    cdef int i
    for i in range(lane_count):
        gain = state.parameters[GAIN][i]
        scale = 1.0 / sqrt(gain * gain * state.variance[i] + state.parameters[REPORT_NOISE][i])
        z = direction * (gain * state.mean[i] - limit) * scale
        tail = compute_upper_tail(-z)
        state.log_likelihood[i] += compute_log_mass(tail)
        hazard = tail.density / tail.mass
        covariance = gain * state.variance[i] * scale  # of the belief and the standardized report
        state.mean[i] += direction * covariance * hazard
        variance_reduction = 1.0 if z < -1e4 else hazard * (hazard + z)
        state.variance[i] = max_double(
            state.variance[i] - covariance * covariance * variance_reduction, 0.0
        )


cdef inline void observe_rounded_report(
    FilterState* state, double center, double width, int lane_count
) noexcept nogil:
    """Like `observe_censored_report`, for an interval. Its probability is divided by `width`."""
    cdef double gain, scale, error, half_width, near_z, far_z, density, density_ratio
    cdef double hazard, covariance, variance_reduction
    cdef ScaledMass interval
    cdef double min_variance = (MIN_RELATIVE_NOISE * width) ** 2, log_width = compute_log(width)
    cdef int i
    for i in range(lane_count):
        gain = state.parameters[GAIN][i]
        scale = 1.0 / sqrt(
            gain * gain * state.variance[i] + state.parameters[REPORT_NOISE][i] + min_variance
        )
        error, half_width = center - gain * state.mean[i], 0.5 * width * scale
        near_z, far_z = fabs(error) * scale - half_width, fabs(error) * scale + half_width
        interval = compute_interval_mass(fabs(error) * scale, half_width)
        state.log_likelihood[i] += compute_log_mass(interval) - log_width
        density, density_ratio = interval.density / interval.mass, interval.density_ratio
        hazard = density * (1.0 - density_ratio)
        covariance = gain * state.variance[i] * scale
        state.mean[i] += covariance * (hazard if error > 0.0 else -hazard)
        variance_reduction = (
            1.0 if near_z > 1e4 else hazard * hazard - density * (near_z - far_z * density_ratio)
        )
        state.variance[i] = max_double(
            state.variance[i] - covariance * covariance * variance_reduction, 0.0
        )


cdef inline void apply_budget(FilterState* state, double llr) noexcept nogil:
    """Solve for α at the mean belief, and propagate the variance by the delta method."""
    cdef double step, sign, prior, posterior, slope
    cdef Py_ssize_t i, uncertain_count = 0
    solve_log_odds_budget(state.mean, llr, state.parameters[ALPHA_OR_BUDGET], state.alpha)
    for i in range(LANES):
        uncertain_count += state.variance[i] > 0.0
    if not uncertain_count:
        return
    for i in range(LANES):
        # Differentiate KL = budget implicitly, using the smaller probability to avoid cancellation.
        step = state.alpha[i] * llr
        sign = -1.0 if state.mean[i] > 0.0 else 1.0
        prior = compute_logistic(sign * state.mean[i])
        posterior = compute_logistic(sign * (state.mean[i] + step))
        slope = (posterior - prior) / (sign * step * posterior * (1.0 - posterior))
        slope = slope if (fabs(step) > 1e-7) & (slope < 1e9) else 1.0
        # The slope jumps to 1 where the budget stops binding. Averaging over an uncertain belief
        # smooths that discontinuity, so it is interpolated near α = 1.
        state.variance[i] *= (
            1.0 + (slope - 1.0) * min_double(3.0 * (1.0 - state.alpha[i]), 1.0)
        ) ** 2


cdef inline void reset_belief(
    FilterState* state, double mean, double variance, bint is_report, bint is_prior, int lane_count
) noexcept nogil:
    """Start from a belief with these moments or, if `is_report`, from a report that has them."""
    cdef double scale
    cdef int i
    for i in range(lane_count):
        scale = 1.0 / state.parameters[GAIN][i] if is_report else 1.0
        state.mean[i] = mean * scale
        state.variance[i] = (
            variance + (state.parameters[REPORT_NOISE][i] if is_report else 0.0)
        ) * scale**2
        state.prior_log_odds[i] = state.mean[i] if is_prior else state.prior_log_odds[i]


cdef inline void update_belief(
    FilterState* state, double llr, bint has_earlier_evidence, bint is_budgeted, int lane_count
) noexcept nogil:
    """Apply the Kalman prediction step: the agent's update on the evidence `llr`."""
    cdef const double* beta = state.parameters[BETA]
    cdef int i
    if has_earlier_evidence:
        decay_log_odds(state.mean, state.prior_log_odds, state.parameters[FORGETTING], lane_count)
        for i in range(lane_count):
            state.variance[i] *= (1.0 - state.parameters[FORGETTING][i]) ** 2
    if is_budgeted:
        apply_budget(state, llr)
    update_log_odds(state.mean, state.prior_log_odds, state.alpha, beta, llr, lane_count)
    for i in range(lane_count):
        state.variance[i] = min_double(
            beta[i] ** 2 * state.variance[i] + state.parameters[UPDATE_NOISE][i], MAX_STATE_VALUE
        )


cdef inline void advance_known_belief(
    FilterState* state, double llr, double report, int lane_count
) noexcept nogil:
    """Fuse `update_belief` and `observe_report`, for zero variance and one source of noise."""
    cdef double mean, error
    cdef int i
    for i in range(lane_count):
        mean = state.mean[i] + state.alpha[i] * llr
        error = report - state.parameters[GAIN][i] * mean
        state.mean[i] = mean + state.kalman_gain[i] * error
        state.squared_error[i] += error * error
