"""Solve for the largest α whose update is within a KL budget, on tiles (see `tempering.pxd`).

With κₙ the cumulants of ln L after an update by α, dKL/dα = α·κ₂ and dκₙ/dα = κₙ₊₁.
"""
from libc.math cimport INFINITY, fabs, sqrt

from boundedbayes._kernels.common.simd cimport (
    LANES, RestrictRow, evaluate_exp_polynomial, fill_row, max_double, min_double, reconstruct_exp,
    reduce_exp_argument, compute_exp, compute_log,
)
from boundedbayes._kernels.common.tempering cimport Softmax, compute_binary_softmax


cdef enum:
    MAX_SOLVER_ITERATIONS = 100


cdef struct Cumulants:
    double[LANES] log_normalizer, mean, second, third, fourth


cdef inline void add_moments(
    const double* log_weights, const double* log_likelihood, int row_count, const double* alpha,
    RestrictRow sums,
) noexcept nogil:
    """Add w·(ln L)^n to row n of `sums`, for `row_count` = 1 or 2 hypotheses."""
    cdef double[2 * LANES] exponent, intermediate
    cdef double[5] total
    cdef double term
    cdef Py_ssize_t h, i, n
    for h in range(row_count):
        for i in range(LANES):
            term = log_weights[h * LANES + i] + alpha[i] * log_likelihood[h * LANES + i]
            exponent[h * LANES + i], intermediate[h * LANES + i] = term, reduce_exp_argument(term)
    for i in range(row_count * LANES):
        intermediate[i] = evaluate_exp_polynomial(intermediate[i])
    for i in range(LANES):
        for n in range(5):
            total[n] = sums[n * LANES + i]
        for h in range(row_count):
            term = reconstruct_exp(exponent[h * LANES + i], intermediate[h * LANES + i])
            for n in range(5):
                total[n] += term
                term *= log_likelihood[h * LANES + i]
        for n in range(5):
            sums[n * LANES + i] = total[n]


cdef inline void compute_binary_cumulants(
    const double* log_weights, const double* log_likelihood, const double* alpha,
    Cumulants* cumulants,
) noexcept nogil:
    cdef double[2 * LANES] weights
    cdef Softmax softmax
    cdef double p0, p1, log_ratio
    cdef Py_ssize_t i
    for i in range(LANES):
        weights[i] = log_weights[i] + alpha[i] * log_likelihood[i]
        weights[LANES + i] = log_weights[LANES + i] + alpha[i] * log_likelihood[LANES + i]
        softmax.maximum[i] = max_double(weights[i], weights[LANES + i])
    compute_binary_softmax(weights, weights, &softmax)
    for i in range(LANES):
        p0, p1 = weights[i] * softmax.scale[i], weights[LANES + i] * softmax.scale[i]
        log_ratio = log_likelihood[LANES + i] - log_likelihood[i]
        cumulants.log_normalizer[i] = softmax.maximum[i] + softmax.log_sum[i]
        cumulants.mean[i] = p0 * log_likelihood[i] + p1 * log_likelihood[LANES + i]
        cumulants.second[i] = p0 * p1 * log_ratio * log_ratio
        cumulants.third[i] = cumulants.second[i] * log_ratio * (p0 - p1)
        cumulants.fourth[i] = cumulants.second[i] * log_ratio * log_ratio * (1.0 - 6.0 * p0 * p1)


cdef inline void compute_cumulants(
    const double* log_weights, const double* log_likelihood, Py_ssize_t hypothesis_count,
    const double* alpha, Cumulants* cumulants,
) noexcept nogil:
    cdef double[5 * LANES] sums
    cdef double scale, mean, second_moment, third, variance
    cdef Py_ssize_t h, i
    if hypothesis_count == 2:
        compute_binary_cumulants(log_weights, log_likelihood, alpha, cumulants)
        return
    for i in range(5 * LANES):
        sums[i] = 0.0
    for h in range(hypothesis_count // 2):
        add_moments(log_weights + 2 * h * LANES, log_likelihood + 2 * h * LANES, 2, alpha, sums)
    for h in range(hypothesis_count - hypothesis_count % 2, hypothesis_count):
        add_moments(log_weights + h * LANES, log_likelihood + h * LANES, 1, alpha, sums)
    for i in range(LANES):
        cumulants.log_normalizer[i] = compute_log(sums[i])
    for i in range(LANES):
        scale = 1.0 / sums[i]
        mean, second_moment = sums[LANES + i] * scale, sums[2 * LANES + i] * scale
        variance = second_moment - mean * mean
        third = sums[3 * LANES + i] * scale - mean * (second_moment + 2.0 * variance)
        cumulants.mean[i], cumulants.second[i], cumulants.third[i] = mean, variance, third
        cumulants.fourth[i] = (
            sums[4 * LANES + i] * scale - 3.0 * variance * variance
            - mean * (4.0 * third + mean * (second_moment + 5.0 * variance))
        )


cdef inline void recenter_log_weights(
    double* log_weights, const double* log_likelihood, Py_ssize_t hypothesis_count,
    const double* alpha, const double* may_underflow, double* initial_log_normalizer,
) noexcept nogil:
    """In lanes that `may_underflow`, shift the maximum log weight after an update by α to 0.

    `initial_log_normalizer` is shifted by the same amount.
    """
    cdef double[LANES] shift
    cdef Py_ssize_t h, i
    fill_row(shift, -INFINITY)
    for h in range(hypothesis_count):
        for i in range(LANES):
            shift[i] = max_double(
                log_weights[h * LANES + i] + alpha[i] * log_likelihood[h * LANES + i], shift[i]
            )
    for i in range(LANES):
        shift[i] = shift[i] if may_underflow[i] > 0.0 else 0.0
        initial_log_normalizer[i] -= shift[i]
    for h in range(hypothesis_count):
        for i in range(LANES):
            log_weights[h * LANES + i] -= shift[i]


cdef inline void estimate_initial_alpha(
    const Cumulants* cumulants, const double* target_root, RestrictRow alpha
) noexcept nogil:
    """Invert KL ≈ κ₂α²/2 + κ₃α³/3 + κ₄α⁴/8, which holds near α = 0, at √KL = `target_root`."""
    cdef double precision, first_order, skew, cubic_coefficient
    cdef Py_ssize_t i
    for i in range(LANES):
        precision = 1.0 / cumulants.second[i]
        first_order, skew = target_root[i] * sqrt(2.0 * precision), cumulants.third[i] * precision
        cubic_coefficient = skew * skew * (5.0 / 18.0) - 0.125 * cumulants.fourth[i] * precision
        alpha[i] = first_order * (
            1.0 + first_order * (cubic_coefficient * first_order - skew * (1.0 / 3.0))
        )
    for i in range(LANES):  # where the series diverges, the bracket still ensures convergence
        alpha[i] = min_double(alpha[i], 1.0) if alpha[i] > 0.0 else 1.0


cdef inline void compute_halley_step(
    const Cumulants* cumulants, const double* alpha, const double* kl, const double* target_root,
    RestrictRow proposal, RestrictRow relative_step,
) noexcept nogil:
    """Propose the next α by Halley's method on √KL, which is nearly linear in α; -1 on failure."""
    cdef double root, slope, curvature, cubic_coefficient, residual, correction
    cdef double newton_denominator, denominator, step, rate
    cdef Py_ssize_t i
    for i in range(LANES):
        root, slope = sqrt(fabs(kl[i])), alpha[i] * cumulants.second[i]
        residual = target_root[i] - root
        curvature = cumulants.second[i] + alpha[i] * cumulants.third[i]
        newton_denominator = 2.0 * root * slope * slope
        denominator = (
            newton_denominator + residual * (2.0 * root * root * curvature - slope * slope)
        )
        # Far from the solution Halley's correction would shrink the step too much, so clamp it.
        denominator = min_double(
            max_double(denominator, 0.25 * newton_denominator), 2.0 * newton_denominator
        )
        proposal[i] = 4.0 * root * root * slope * residual / denominator
    for i in range(LANES):  # near the solution, one more term of KL's series saves an iteration
        step, slope = proposal[i], alpha[i] * cumulants.second[i]
        curvature = cumulants.second[i] + alpha[i] * cumulants.third[i]
        cubic_coefficient = (
            (2.0 * cumulants.third[i] + alpha[i] * cumulants.fourth[i]) * (1.0 / 6.0)
        )
        residual = kl[i] - target_root[i] * target_root[i] + step * (
            slope + step * (0.5 * curvature + step * cubic_coefficient)
        )
        correction = residual / (slope + step * curvature)
        # The series is accurate for a step that is small relative to α and to the scale on which
        # κ₂ changes.
        rate = max_double(
            fabs(cumulants.third[i]), sqrt(fabs(cumulants.second[i] * cumulants.fourth[i]))
        )
        relative_step[i] = (
            fabs(step) * max_double(cumulants.second[i], alpha[i] * rate) / fabs(slope)
        )
        proposal[i] = (
            alpha[i] + step - (correction if fabs(correction) < 0.01 * fabs(step) else 0.0)
        )
    for i in range(LANES):
        proposal[i] = proposal[i] if fabs(kl[i]) * proposal[i] > 0.0 else -1.0


cdef inline void solve_budget_alpha(
    const double* log_prior, Softmax* prior_softmax, double* log_likelihood, double* log_weights,
    Py_ssize_t hypothesis_count, const double* finite_maximum, const double* budget, double* alpha,
) noexcept nogil:
    """Write the largest α in [0, 1] with KL(q ‖ prior) ≤ `budget`, or 0 if there is none.

    Given `prior_softmax.maximum`, this sets `prior_softmax.log_sum`. `log_likelihood` is
    overwritten, and `log_weights` is scratch memory. If neither input tile can contain -inf,
    `finite_maximum` may be the maximum of `log_likelihood`, which saves a pass; otherwise NULL.
    """
    cdef double[LANES] maximum, min_kl, centered_minimum, lower, upper, kl, initial_log_normalizer
    cdef double[LANES] target_root, is_searching, proposal, relative_step, may_underflow
    cdef Cumulants cumulants
    cdef double value, weight
    cdef bint is_possible, is_feasible, is_accepted, has_converged
    cdef Py_ssize_t h, i, _iteration, searching_count = 0, underflow_count = 0, eliminated_count = 0

    for i in range(LANES):
        maximum[i] = -INFINITY if finite_maximum == NULL else finite_maximum[i]
        centered_minimum[i] = min_kl[i] = lower[i] = prior_softmax.log_sum[i] = 0.0
        upper[i] = 2.0  # until α = 1 is known to exceed the budget
    for h in range(hypothesis_count if finite_maximum == NULL else 0):
        for i in range(LANES):
            value = log_likelihood[h * LANES + i]
            maximum[i] = max_double(
                value if log_prior[h * LANES + i] > -INFINITY else -INFINITY, maximum[i]
            )
            eliminated_count += value == -INFINITY
    # `min_kl` first accumulates the prior weight of the hypotheses that the evidence eliminates.
    for h in range(hypothesis_count if eliminated_count else 0):
        for i in range(LANES):
            weight = log_prior[h * LANES + i] - prior_softmax.maximum[i]
            min_kl[i] += compute_exp(
                weight if log_likelihood[h * LANES + i] == -INFINITY else -INFINITY
            )
    # Move eliminations into the weights, and center ln L so that constant evidence is exactly 0.
    for h in range(hypothesis_count):
        for i in range(LANES):
            value = log_likelihood[h * LANES + i]
            weight = log_prior[h * LANES + i] - prior_softmax.maximum[i]
            is_possible = min_double(value, weight) > -INFINITY
            log_weights[h * LANES + i] = weight if is_possible else -INFINITY
            log_likelihood[h * LANES + i] = value = value - maximum[i] if is_possible else 0.0
            centered_minimum[i] = min_double(value, centered_minimum[i])
    compute_cumulants(log_weights, log_likelihood, hypothesis_count, lower, &cumulants)
    for i in range(LANES if eliminated_count else 0):  # the KL of the eliminations alone
        weight = compute_exp(cumulants.log_normalizer[i])
        prior_softmax.log_sum[i] = compute_log(weight + min_kl[i])
        min_kl[i] = (
            prior_softmax.log_sum[i] - cumulants.log_normalizer[i] if min_kl[i] > 0.0 else 0.0
        )
    for i in range(LANES):
        initial_log_normalizer[i] = cumulants.log_normalizer[i]
        prior_softmax.log_sum[i] = (
            prior_softmax.log_sum[i] if min_kl[i] > 0.0 else initial_log_normalizer[i]
        )
        target_root[i] = sqrt(max_double(budget[i] - min_kl[i], 0.0))
    estimate_initial_alpha(&cumulants, target_root, proposal)
    for i in range(LANES):
        is_feasible = (
            (min_kl[i] < budget[i]) | ((min_kl[i] == budget[i]) & (centered_minimum[i] == 0.0))
        )
        alpha[i] = 1.0 if is_feasible else 0.0
        is_searching[i] = 1.0 if is_feasible & (centered_minimum[i] < 0.0) else 0.0
    for i in range(LANES):
        alpha[i] = proposal[i] if is_searching[i] > 0.0 else alpha[i]
    for i in range(LANES):  # in the other lanes, no significant weight can underflow
        may_underflow[i] = is_searching[i] if min_kl[i] - centered_minimum[i] > 8.0 else 0.0
        underflow_count += may_underflow[i] > 0.0
        searching_count += is_searching[i] > 0.0

    for _iteration in range(MAX_SOLVER_ITERATIONS):
        if searching_count == 0:
            break
        if underflow_count and hypothesis_count > 2:
            recenter_log_weights(
                log_weights, log_likelihood, hypothesis_count, alpha, may_underflow,
                initial_log_normalizer,
            )
        compute_cumulants(log_weights, log_likelihood, hypothesis_count, alpha, &cumulants)
        for i in range(LANES):
            kl[i] = alpha[i] * cumulants.mean[i] - (
                cumulants.log_normalizer[i] - initial_log_normalizer[i]
            )
        compute_halley_step(&cumulants, alpha, kl, target_root, proposal, relative_step)
        # Narrow the bracket [lower, upper], and bisect it if the proposal is outside.
        searching_count = 0
        for i in range(LANES):
            # The tolerance lets a budget of ln 2 admit α = 1 from even odds to certainty.
            is_feasible = kl[i] + min_kl[i] <= budget[i] * (1.0 + 1e-14 if alpha[i] == 1.0 else 1.0)
            lower[i] = max_double(lower[i], alpha[i] if is_feasible else 0.0)
            upper[i] = min_double(upper[i], 2.0 if is_feasible else alpha[i])
        for i in range(LANES):  # where KL has saturated, α = 1 may be feasible: evaluate it next
            is_accepted = (
                (upper[i] <= 1.0) | (alpha[i] * alpha[i] * cumulants.second[i] > 1e-3 * kl[i])
            )
            proposal[i] = proposal[i] if is_accepted else -1.0
        for i in range(LANES):
            is_accepted = (proposal[i] >= lower[i]) & (proposal[i] <= upper[i])
            value = min_double(proposal[i] if is_accepted else 0.5 * (lower[i] + upper[i]), 1.0)
            alpha[i] = value if is_searching[i] > 0.0 else alpha[i]
            # Convergence is quartic: an error of 2e-3 before a step is about 1e-12 after it.
            has_converged = (
                (is_accepted & (relative_step[i] < 2e-3))
                | (min_double(upper[i], 1.0) - lower[i] < 1e-14)
            )
            is_searching[i] = 0.0 if has_converged else is_searching[i]
            searching_count += is_searching[i] > 0.0
