"""The likelihood of choices between two hypotheses, and of their confidence ratings.

It is the compiled equivalent of `ChoiceModel.predict_responses` and of `ConfidenceRating`.
"""
from libc.math cimport exp, fabs, floor, isinf, isnan, lgamma, log1p, sqrt
from libc.stdint cimport int8_t, uint64_t

from boundedbayes._kernels.common.simd cimport (
    LANES, cast_to_bits, cast_to_double, compute_log, dispatched, load_row, max_double, min_double,
    store_row,
)
from boundedbayes._kernels.common.validation cimport validate_shape
from boundedbayes._kernels.fitting.normal_tails cimport (
    HALF_LOG_TWO_PI, compute_interval_mass, compute_log_mass, compute_upper_tail,
)
from boundedbayes._kernels.fitting.segment_filter cimport (
    MAX_STATE_VALUE, SegmentFilter, Tile, compute_logistic, decay_log_odds, solve_log_odds_budget,
    update_log_odds,
)

PARAMETER_NAMES = (
    "rule", "beta", "forgetting", "samples", "temperature", "perseveration", "lapse",
    "confidence_bias", "confidence_noise",
)


cdef enum:  # in the order of PARAMETER_NAMES
    ALPHA_OR_BUDGET, BETA, FORGETTING, SAMPLES, TEMPERATURE, PERSEVERATION, LAPSE
    CONFIDENCE_BIAS, CONFIDENCE_NOISE
    PARAMETER_COUNT


cdef double MIN_PROBABILITY = 1e-300  # as in responses/choice.py
cdef double MIN_RATING_VARIANCE = 1e-10  # as in responses/gaussian.py
cdef double MAX_RATING = 100.0


cdef struct ChoiceState:
    double[PARAMETER_COUNT][LANES] parameters
    double[LANES] log_odds, prior_log_odds, alpha, inverse_temperature, rating_precision
    double[LANES] previous_first  # the probability that the previous response was the first
    # The product of the choices' probabilities is mantissa · 2^exponent, which saves a logarithm
    # for each row.
    double[LANES] mantissa, rating_log_likelihood
    uint64_t[LANES] biased_exponent_sum


cdef class ChoiceFilter(SegmentFilter):
    """A row whose `is_reset` is not 0 starts a block, from `initial_log_odds`.

    An infinite `llr` makes the belief certain for the rest of its block. `choices` is 1 for the
    first hypothesis, 0 for the second, and NaN if the row is not scored. A rating lies between
    `rating_lower` and `rating_upper`, which are equal if it is exact and NaN if it is not scored;
    its mean is 100 times the chosen hypothesis's probability, plus the bias. With
    `interpolate_samples`, the majority of `samples` is interpolated between odd numbers.
    """

    cdef const int8_t[::1] is_reset
    cdef const double[::1] initial_log_odds, llr, choices, rating_lower, rating_upper
    cdef bint is_budgeted, choose_mode, interpolate_samples

    def __cinit__(
        self, segment_offsets not None, is_reset not None, initial_log_odds not None, llr not None,
        choices not None, rating_lower not None, rating_upper not None, *, bint is_budgeted,
        bint choose_mode, bint interpolate_samples,
    ):
        validate_shape("is_reset", is_reset, llr.shape)
        validate_shape("initial_log_odds", initial_log_odds, llr.shape)
        validate_shape("choices", choices, llr.shape)
        validate_shape("rating_lower", rating_lower, llr.shape)
        validate_shape("rating_upper", rating_upper, llr.shape)
        self.is_reset, self.initial_log_odds, self.llr = is_reset, initial_log_odds, llr
        self.choices, self.rating_lower, self.rating_upper = choices, rating_lower, rating_upper
        self.is_budgeted, self.choose_mode = is_budgeted, choose_mode
        self.interpolate_samples = interpolate_samples
        self.define_segments(segment_offsets, len(llr), PARAMETER_NAMES)

    cdef void evaluate_tile(self, const Tile* tile) noexcept nogil:
        filter_tile(self, tile)


cdef double compute_majority_probability(double log_odds, int majority) noexcept nogil:
    """Return the probability that the first hypothesis wins most of 2·`majority` − 1 draws."""
    cdef int draw_count = 2 * majority - 1, success_count
    # Sum the binomial tail of the less probable hypothesis.
    cdef double smaller_log_odds = -fabs(log_odds), odds = exp(smaller_log_odds), tail = 0.0
    cdef double term = exp(
        lgamma(draw_count + 1) - lgamma(majority + 1) - lgamma(majority)
        + majority * smaller_log_odds - draw_count * log1p(odds)
    )
    for success_count in range(majority, draw_count + 1):
        tail += term
        term *= odds * (draw_count - success_count) / (success_count + 1)
        if term <= 1e-17 * tail:
            break
    return tail if log_odds < 0.0 else 1.0 - tail


cdef double compute_mode_probability(
    double log_odds, double samples, bint interpolate_samples
) noexcept nogil:
    """With ties broken at random, an even number of draws is equivalent to one draw fewer."""
    cdef double majority = (min_double(samples, 1e4) + 1.0) / 2.0, lower
    if samples < 0.5:  # the tolerance for ties is that of response_sampling.pxd
        return 0.5 if fabs(log_odds) <= 1e-9 else log_odds > 0.0
    if not interpolate_samples:
        return compute_majority_probability(log_odds, <int>(majority + 0.25))
    lower = compute_majority_probability(log_odds, <int>majority)
    return lower + (majority - floor(majority)) * (
        compute_majority_probability(log_odds, <int>majority + 1) - lower
    )


cdef inline void compute_choice_probability(
    ChoiceFilter model, const ChoiceState* state, bint has_previous, double sign,
    double* probability, int lane_count,
) noexcept nogil:
    """Write the probability of choosing the first hypothesis (`sign` 1) or the second (-1)."""
    cdef int i
    if model.choose_mode:
        for i in range(lane_count):
            probability[i] = compute_mode_probability(
                sign * state.log_odds[i], state.parameters[SAMPLES][i], model.interpolate_samples
            )
    else:
        for i in range(lane_count):
            probability[i] = compute_logistic(
                sign * state.log_odds[i] * state.inverse_temperature[i]
            )
    if has_previous:
        for i in range(lane_count):
            probability[i] += state.parameters[PERSEVERATION][i] * (
                0.5 + sign * (state.previous_first[i] - 0.5) - probability[i]
            )
    for i in range(lane_count):
        probability[i] += state.parameters[LAPSE][i] * (0.5 - probability[i])


cdef inline void multiply_likelihood(
    ChoiceState* state, const double* probability, int lane_count
) noexcept nogil:
    cdef uint64_t bits
    cdef int i
    for i in range(lane_count):
        bits = cast_to_bits(state.mantissa[i] * max_double(probability[i], MIN_PROBABILITY))
        state.biased_exponent_sum[i] += bits >> 52
        state.mantissa[i] = cast_to_double((bits & 0x000FFFFFFFFFFFFFULL) | 0x3FF0000000000000ULL)


cdef inline void observe_rating(
    ChoiceState* state, double sign, double lower, double upper, int lane_count
) noexcept nogil:
    cdef double[LANES] mean
    cdef double* total = state.rating_log_likelihood
    cdef const double* precision = state.rating_precision
    cdef double direction = 1.0 if isinf(upper) else -1.0, limit = lower if isinf(upper) else upper
    cdef int i
    for i in range(lane_count):
        mean[i] = (
            MAX_RATING * compute_logistic(sign * state.log_odds[i])
            + state.parameters[CONFIDENCE_BIAS][i]
        )
    if lower == upper:
        for i in range(lane_count):
            total[i] += (
                compute_log(precision[i]) - 0.5 * ((lower - mean[i]) * precision[i]) ** 2
                - HALF_LOG_TWO_PI
            )
    elif isinf(lower) or isinf(upper):
        for i in range(lane_count):
            total[i] += compute_log_mass(
                compute_upper_tail(direction * (limit - mean[i]) * precision[i])
            )
    else:
        for i in range(lane_count):
            total[i] += compute_log_mass(compute_interval_mass(
                fabs(0.5 * (lower + upper) - mean[i]) * precision[i],
                0.5 * (upper - lower) * precision[i],
            ))


cdef inline void filter_segment(
    ChoiceFilter model, ChoiceState* state, const Tile* tile, int lane_count
) noexcept nogil:
    cdef double[LANES] probability, log_likelihood
    cdef double llr, choice, certain_sign = 0.0
    cdef uint64_t choice_count = 0
    cdef bint has_perseveration = False, has_previous = False
    cdef Py_ssize_t row
    cdef int i
    for i in range(lane_count):
        has_perseveration |= state.parameters[PERSEVERATION][i] != 0.0
        state.alpha[i] = state.parameters[ALPHA_OR_BUDGET][i]
        state.inverse_temperature[i] = 1.0 / state.parameters[TEMPERATURE][i]
        state.rating_precision[i] = 1.0 / sqrt(
            state.parameters[CONFIDENCE_NOISE][i] ** 2 + MIN_RATING_VARIANCE
        )
        state.log_odds[i] = state.prior_log_odds[i] = state.rating_log_likelihood[i] = 0.0
        state.mantissa[i], state.biased_exponent_sum[i] = 1.0, 0
    for row in range(model.segment_offsets[tile.segment], model.segment_offsets[tile.segment + 1]):
        llr, choice = model.llr[row], model.choices[row]
        if model.is_reset[row]:
            has_previous, certain_sign = False, 0.0
            for i in range(lane_count):
                state.log_odds[i] = state.prior_log_odds[i] = model.initial_log_odds[row]
        else:
            decay_log_odds(
                state.log_odds, state.prior_log_odds, state.parameters[FORGETTING], lane_count
            )
        if isinf(llr):
            certain_sign = 1.0 if llr > 0.0 else -1.0
        if certain_sign:
            for i in range(lane_count):
                state.log_odds[i] = certain_sign * MAX_STATE_VALUE
        else:
            if model.is_budgeted:
                solve_log_odds_budget(
                    state.log_odds, llr, state.parameters[ALPHA_OR_BUDGET], state.alpha
                )
            update_log_odds(
                state.log_odds, state.prior_log_odds, state.alpha, state.parameters[BETA], llr,
                lane_count,
            )

        if tile.predictions != NULL:
            compute_choice_probability(model, state, has_previous, 1.0, probability, lane_count)
            store_row(tile.predictions + row * tile.node_count, probability, tile.width)
        if not isnan(choice):
            compute_choice_probability(
                model, state, has_previous, 2.0 * choice - 1.0, probability, lane_count
            )
            multiply_likelihood(state, probability, lane_count)
            choice_count += 1
            if not isnan(model.rating_lower[row]):
                observe_rating(
                    state, 2.0 * choice - 1.0, model.rating_lower[row], model.rating_upper[row],
                    lane_count,
                )
        if has_perseveration:
            if isnan(choice):
                compute_choice_probability(model, state, has_previous, 1.0, probability, lane_count)
            for i in range(lane_count):
                state.previous_first[i] = probability[i] if isnan(choice) else choice
            has_previous = True
    for i in range(lane_count):
        log_likelihood[i] = (
            compute_log(state.mantissa[i]) + state.rating_log_likelihood[i]
            + 0.6931471805599453 * (<double>state.biased_exponent_sum[i] - 1023.0 * choice_count)
        )
    store_row(tile.log_likelihood, log_likelihood, tile.width)


cdef dispatched filter_tile(ChoiceFilter model, const Tile* tile) noexcept nogil:
    cdef ChoiceState state
    cdef int index
    for index in range(PARAMETER_COUNT):
        load_row(state.parameters[index], tile.sources[index], tile.strides[index], tile.width)
    # Whole vectors of 8 lanes. The budget solver needs all LANES.
    filter_segment(model, &state, tile, LANES if model.is_budgeted else (tile.width + 7) // 8 * 8)
