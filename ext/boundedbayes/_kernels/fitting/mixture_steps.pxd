"""The measurement update of the Gaussian-sum filter in mixture_filter.pyx.

A *component* is one normal distribution of the belief and the intended report y. Conditioning it on
a row gives up to three *terms*, where π(y) is the probability of repeating the previous report:

    P(y is in the report's interval) − E[π(y); y is in the interval] + E[π(y)] if it is unchanged.

π(y) is proportional to a normal density, so each term is again a normal integral.
"""
from libc.math cimport INFINITY, sqrt

from boundedbayes._kernels.common.simd cimport (
    LANES, compute_exp, compute_log, fill_row, max_double, min_double,
)
from boundedbayes._kernels.fitting.kalman_steps cimport (
    GAIN, REPORT_NOISE, FilterState, observe_censored_report, observe_rounded_report,
)
from boundedbayes._kernels.fitting.normal_tails cimport INVERSE_SQRT_TWO_PI
from boundedbayes._kernels.fitting.segment_filter cimport MAX_STATE_VALUE


cdef enum:
    SLOT_COUNT = 2  # the normal distributions that are carried from one row to the next
    NODE_COUNT = 7  # of the approximation to the distribution of the evidence weight
    MAX_TERM_COUNT = 3 * SLOT_COUNT * 2 * NODE_COUNT


cdef struct Report:
    # The fields of a row, as `MixtureFilter` describes them.
    double observed, censoring, rounding_width, previous, repeat_density


cdef struct Perseveration:
    double[LANES] probability, decay
    double[LANES] change_probability  # 1 − π at the report, if that is exact or π is constant
    bint is_present, has_decay


cdef struct Term:
    # The weight is `factor`·exp(`log_scale`), and may be negative.
    double[LANES] factor, log_scale, mean, variance


cdef struct Component:
    Term belief
    double[LANES] report_mean, report_variance
    double[LANES] regression_slope  # of the belief on the intended report


cdef struct Terms:
    Term[MAX_TERM_COUNT] items
    int[MAX_TERM_COUNT] slots
    int count


cdef inline Term* append_term(Terms* terms, int slot) noexcept nogil:
    terms.slots[terms.count] = slot
    terms.count += 1
    return &terms.items[terms.count - 1]


cdef inline void append_exact_term(
    Terms* terms, int slot, const Term* belief, const double* gain, const double* noise_variance,
    double observed, const double* change_probability, int lane_count,
) noexcept nogil:
    """Condition on an intended report of exactly `observed`: the usual case, in a single loop."""
    cdef Term* term = append_term(terms, slot)
    cdef double scale, z
    cdef int i
    for i in range(lane_count):
        scale = 1.0 / sqrt(gain[i] * gain[i] * belief.variance[i] + noise_variance[i])
        z = (observed - gain[i] * belief.mean[i]) * scale
        term.factor[i] = INVERSE_SQRT_TWO_PI * scale * change_probability[i]
        term.log_scale[i] = belief.log_scale[i] - 0.5 * z * z
        term.mean[i] = belief.mean[i] + gain[i] * belief.variance[i] * scale * z
        term.variance[i] = belief.variance[i] * noise_variance[i] * scale * scale


cdef inline void append_conditioned_term(
    Terms* terms, int slot, const Component* component, const FilterState* intended,
    const double* factor, double multiplier, int lane_count,
) noexcept nogil:
    """Append the belief, given the moments and the log weight of the intended report."""
    cdef Term* term = append_term(terms, slot)
    cdef double slope
    cdef int i
    for i in range(lane_count):
        slope = component.regression_slope[i]
        term.factor[i] = multiplier * factor[i]
        term.log_scale[i] = component.belief.log_scale[i] + intended.log_likelihood[i]
        term.mean[i] = (
            component.belief.mean[i] + slope * (intended.mean[i] - component.report_mean[i])
        )
        term.variance[i] = component.belief.variance[i] + slope * slope * (
            intended.variance[i] - component.report_variance[i]
        )


cdef inline void observe_interval(
    FilterState* intended, const Report* report, int lane_count
) noexcept nogil:
    if report.censoring:
        observe_censored_report(intended, report.observed, report.censoring, lane_count)
    else:
        observe_rounded_report(intended, report.observed, report.rounding_width, lane_count)


cdef inline void append_terms(
    Terms* terms, int slot, Component* component, const double* gain, const double* noise_variance,
    const Report* report, const Perseveration* perseveration, int lane_count,
) noexcept nogil:
    """Condition `component.belief` on a scored row."""
    cdef FilterState intended  # a filter whose state is the intended report, observed without noise
    cdef double[LANES] repeat_factor
    cdef double shrinkage, distance
    cdef bint is_interval = report.censoring != 0.0 or report.rounding_width != 0.0
    cdef bint is_repeat = perseveration.is_present and report.repeat_density > 0.0
    cdef int i
    if not is_interval:
        append_exact_term(
            terms, slot, &component.belief, gain, noise_variance, report.observed,
            perseveration.change_probability, lane_count,
        )
        if not is_repeat:
            return
    for i in range(lane_count):
        intended.parameters[GAIN][i], intended.parameters[REPORT_NOISE][i] = 1.0, 0.0
        intended.log_likelihood[i] = 0.0
        intended.mean[i] = component.report_mean[i] = gain[i] * component.belief.mean[i]
        intended.variance[i] = component.report_variance[i] = (
            gain[i] * gain[i] * component.belief.variance[i] + noise_variance[i]
        )
        component.regression_slope[i] = (
            gain[i] * component.belief.variance[i] / intended.variance[i]
        )
    if is_interval:
        observe_interval(&intended, report, lane_count)
        append_conditioned_term(
            terms, slot, component, &intended, perseveration.change_probability, 1.0, lane_count
        )
    if not (is_repeat or perseveration.has_decay):
        return
    for i in range(lane_count):  # multiply the normal density of y by π(y)
        shrinkage = 1.0 / (1.0 + 2.0 * perseveration.decay[i] * component.report_variance[i])
        distance = component.report_mean[i] - report.previous
        repeat_factor[i] = perseveration.probability[i] * sqrt(shrinkage)
        intended.log_likelihood[i] = -perseveration.decay[i] * shrinkage * distance * distance
        intended.mean[i] = report.previous + shrinkage * distance
        intended.variance[i] = shrinkage * component.report_variance[i]
    if is_repeat:
        append_conditioned_term(
            terms, slot, component, &intended, repeat_factor, report.repeat_density, lane_count
        )
    if is_interval and perseveration.has_decay:
        observe_interval(&intended, report, lane_count)
        append_conditioned_term(terms, slot, component, &intended, repeat_factor, -1.0, lane_count)


cdef inline void merge_terms(
    Terms* terms, Term* slots, int slot_count, double* log_likelihood, int lane_count
) noexcept nogil:
    """Match the moments of each slot's terms, and add the log of the total weight.

    Each slot's `log_scale` becomes its normalized log weight.
    """
    cdef double[LANES] maximum, total
    cdef double[SLOT_COUNT][LANES] weights, first, second
    cdef Term* term
    cdef double weight, reciprocal
    cdef int i, index, slot
    fill_row(maximum, -INFINITY)
    fill_row(total, 0.0)
    for slot in range(slot_count):
        for i in range(lane_count):
            weights[slot][i] = first[slot][i] = second[slot][i] = 0.0
    for index in range(terms.count):
        term = &terms.items[index]
        for i in range(lane_count):
            maximum[i] = max_double(
                term.log_scale[i] if term.factor[i] > 0.0 else -INFINITY, maximum[i]
            )
    for index in range(terms.count):
        term, slot = &terms.items[index], terms.slots[index]
        for i in range(lane_count):
            weight = term.factor[i] * compute_exp(min_double(term.log_scale[i] - maximum[i], 600.0))
            weights[slot][i] += weight
            first[slot][i] += weight * term.mean[i]
            second[slot][i] += weight * (term.variance[i] + term.mean[i] * term.mean[i])
    for slot in range(slot_count):
        for i in range(lane_count):  # the floor absorbs cancellation between terms
            weights[slot][i] = max_double(weights[slot][i], 1e-250 if slot == 0 else 0.0)
            total[i] += weights[slot][i]
    for i in range(lane_count):
        log_likelihood[i] += compute_log(total[i]) + maximum[i]
    for slot in range(slot_count):
        for i in range(lane_count):
            reciprocal = 1.0 / weights[slot][i] if weights[slot][i] > 1e-250 else 0.0
            slots[slot].mean[i] = first[slot][i] * reciprocal
            slots[slot].variance[i] = min_double(
                max_double(second[slot][i] * reciprocal - slots[slot].mean[i] ** 2, 0.0),
                MAX_STATE_VALUE,
            )
            slots[slot].log_scale[i] = compute_log(weights[slot][i] / total[i])
