"""Responses and confidence measures from a tile of predictive distributions, [outcome, LANES]."""
from libc.stdint cimport int32_t, uint64_t

from boundedbayes._kernels.common.random_streams cimport draw_uniform, load_keys
from boundedbayes._kernels.common.simd cimport (
    LANES, RestrictRow, fill_row, load_row, max_double, min_double, store_row, compute_exp,
    compute_log,
)
from boundedbayes._kernels.common.tempering cimport Softmax


cdef enum:
    # Draw indices within the response stream.
    CHOICE_DRAW = 0
    FIRST_LAPSE_DRAW = 1  # two draws per response, or two per item
    PERSEVERATION_DRAW = 63
    FIRST_SAMPLE_DRAW = 64


cdef enum:
    OUTCOMES_PER_PASS = 4  # with one outcome per pass, the loop over a tile is bound by its stores


cdef class ResponseSampler:
    cdef readonly Py_ssize_t agent_count
    cdef const uint64_t[::1] keys
    cdef uint64_t stream
    cdef bint choose_mode
    cdef int item_count
    cdef const double[:] lapse, lapse_yes, samples, temperature, perseveration
    cdef const int32_t[::1] observed_responses, previous_responses
    cdef int32_t[::1] response
    cdef double[::1] response_probability, max_probability, difference, ratio, entropy
    cdef double[:, ::1] predictive

    cdef validate_predictive_shape(self, Py_ssize_t agent_count, Py_ssize_t outcome_count)


cdef inline void scan_outcomes(
    const double* weights, Py_ssize_t first_outcome, int outcome_count, const double* threshold,
    RestrictRow cumulative_weight, RestrictRow selected,
) noexcept nogil:
    cdef double weight, total, outcome
    cdef Py_ssize_t i, k
    for i in range(LANES):
        total, outcome = cumulative_weight[i], selected[i]
        for k in range(outcome_count):
            weight = weights[(first_outcome + k) * LANES + i]
            outcome = (
                <double>(first_outcome + k) if (total <= threshold[i]) & (weight > 0.0) else outcome
            )
            total += weight
        cumulative_weight[i], selected[i] = total, outcome


cdef inline void select_outcomes(
    const double* weights, Py_ssize_t outcome_count, const double* threshold, double* selected
) noexcept nogil:
    """Invert the cumulative weight at `threshold`. An outcome of weight 0 is never selected."""
    cdef double[LANES] cumulative_weight
    cdef Py_ssize_t k
    fill_row(cumulative_weight, 0.0)
    fill_row(selected, 0.0)
    for k in range(outcome_count // OUTCOMES_PER_PASS):
        scan_outcomes(
            weights, k * OUTCOMES_PER_PASS, OUTCOMES_PER_PASS, threshold, cumulative_weight,
            selected,
        )
    for k in range(outcome_count - outcome_count % OUTCOMES_PER_PASS, outcome_count):
        scan_outcomes(weights, k, 1, threshold, cumulative_weight, selected)


cdef inline void resample_predictive(
    double* predictive, double* counts, Py_ssize_t outcome_count, const double* samples,
    const uint64_t* keys, uint64_t stream,
) noexcept nogil:
    """Replace each predictive with the frequencies of `samples` draws. `counts` is scratch."""
    cdef double[LANES] uniforms, selected, sample_count
    cdef double max_sample_count = 0.0
    cdef Py_ssize_t k, i, draw
    for i in range(LANES):
        sample_count[i] = <int>(samples[i] + 0.5)
        max_sample_count = max_double(max_sample_count, sample_count[i])
    for i in range(outcome_count * LANES):
        counts[i] = 0.0
    for draw in range(<Py_ssize_t>max_sample_count):
        for i in range(LANES):
            uniforms[i] = draw_uniform(keys[i], stream, FIRST_SAMPLE_DRAW + draw)
        select_outcomes(predictive, outcome_count, uniforms, selected)
        for i in range(LANES):
            counts[<Py_ssize_t>selected[i] * LANES + i] += draw < sample_count[i]
    for k in range(outcome_count):
        for i in range(LANES):  # a sample count of 0 leaves the predictive unchanged
            predictive[k * LANES + i] = (
                counts[k * LANES + i] / sample_count[i] if sample_count[i]
                else predictive[k * LANES + i]
            )


cdef inline void update_two_largest(
    const double* predictive, int outcome_count, RestrictRow largest, RestrictRow second_largest
) noexcept nogil:
    cdef double first, second
    cdef Py_ssize_t i, k
    for i in range(LANES):
        first, second = largest[i], second_largest[i]
        for k in range(outcome_count):
            second = max_double(second, min_double(first, predictive[k * LANES + i]))
            first = max_double(first, predictive[k * LANES + i])
        largest[i], second_largest[i] = first, second


cdef inline void find_two_largest(
    const double* predictive, Py_ssize_t outcome_count, double* largest, double* second_largest
) noexcept nogil:
    cdef Py_ssize_t k
    fill_row(largest, 0.0)
    fill_row(second_largest, 0.0)
    for k in range(outcome_count // OUTCOMES_PER_PASS):
        update_two_largest(
            predictive + k * OUTCOMES_PER_PASS * LANES, OUTCOMES_PER_PASS, largest, second_largest
        )
    for k in range(outcome_count - outcome_count % OUTCOMES_PER_PASS, outcome_count):
        update_two_largest(predictive + k * LANES, 1, largest, second_largest)


cdef inline void compute_entropy(
    const double* predictive, Py_ssize_t outcome_count, double* entropy
) noexcept nogil:
    cdef Py_ssize_t k, i
    fill_row(entropy, 0.0)
    for k in range(outcome_count):
        for i in range(LANES):
            entropy[i] -= predictive[k * LANES + i] * max_double(
                compute_log(predictive[k * LANES + i]), -1e3
            )
    for i in range(LANES):
        entropy[i] = max_double(entropy[i], 0.0)


cdef inline void apply_temperature(
    const double* predictive, Py_ssize_t outcome_count, const double* max_probability,
    const double* temperature, double* weights, double* total,
) noexcept nogil:
    """Write weights in proportion to `predictive` ** (1 / `temperature`), and their total."""
    cdef Py_ssize_t k, i
    fill_row(total, 0.0)
    for k in range(outcome_count):
        for i in range(LANES):
            weights[k * LANES + i] = compute_exp(
                compute_log(min_double(predictive[k * LANES + i] / max_probability[i], 1.0))
                / temperature[i]
            )
            total[i] += weights[k * LANES + i]


cdef inline void apply_perseveration(
    ResponseSampler sampler, int32_t* responses, Py_ssize_t outcome_count, const uint64_t* keys,
    Py_ssize_t start, Py_ssize_t width,
) noexcept nogil:
    cdef int32_t previous
    cdef Py_ssize_t i
    for i in range(width):
        previous = sampler.previous_responses[start + i]
        if 0 <= previous < outcome_count and (
            draw_uniform(keys[i], sampler.stream, PERSEVERATION_DRAW)
            < sampler.perseveration[start + i]
        ):
            responses[i] = previous


cdef inline void apply_lapses(
    ResponseSampler sampler, int32_t* responses, Py_ssize_t outcome_count, const uint64_t* keys,
    Py_ssize_t start, Py_ssize_t width,
) noexcept nogil:
    cdef double[LANES] lapse, lapse_yes
    cdef uint64_t stream = sampler.stream
    cdef int32_t random_response
    cdef bint is_lapse
    cdef int item
    cdef Py_ssize_t i
    load_row(lapse, &sampler.lapse[start], sampler.lapse.strides[0], width)
    if sampler.item_count == 0:
        for i in range(LANES):
            random_response = <int32_t>(
                draw_uniform(keys[i], stream, FIRST_LAPSE_DRAW + 1) * outcome_count
            )
            is_lapse = draw_uniform(keys[i], stream, FIRST_LAPSE_DRAW) < lapse[i]
            responses[i] = random_response if is_lapse else responses[i]
        return
    load_row(lapse_yes, &sampler.lapse_yes[start], sampler.lapse_yes.strides[0], width)
    for item in range(sampler.item_count):
        for i in range(LANES):
            random_response = (
                draw_uniform(keys[i], stream, FIRST_LAPSE_DRAW + 2 * item + 1) < lapse_yes[i]
            )
            random_response = (responses[i] & ~(1 << item)) | (random_response << item)
            if draw_uniform(keys[i], stream, FIRST_LAPSE_DRAW + 2 * item) < lapse[i]:
                responses[i] = random_response


cdef inline bint needs_probabilities(ResponseSampler sampler) noexcept nogil:
    """Return whether the sampler needs more than the entropy and the maximum probability."""
    return (
        sampler.response is not None or sampler.response_probability is not None
        or sampler.difference is not None or sampler.ratio is not None
        or sampler.samples is not None or sampler.predictive is not None
    )


cdef inline void sample_response_tile(
    ResponseSampler sampler, double* predictive, const Softmax* softmax, double* scratch,
    Py_ssize_t outcome_count, Py_ssize_t start, Py_ssize_t width,
) noexcept nogil:
    """Write the sampler's outputs for the agents from `start` to `start + width`.

    `predictive` holds probabilities if `softmax` is NULL, and otherwise the unnormalized weights
    from `compute_softmax`.
    """
    cdef uint64_t[LANES] keys
    cdef int32_t[LANES] responses
    cdef double[LANES] largest, second_largest, values, selected
    cdef const double* max_probability = largest
    cdef uint64_t stream = sampler.stream
    cdef bint needs_response = (
        sampler.response is not None or sampler.response_probability is not None
    )
    cdef bint needs_second_largest = sampler.difference is not None or sampler.ratio is not None
    cdef const double* weights = predictive
    cdef Py_ssize_t k, i

    if needs_probabilities(sampler):
        load_keys(keys, &sampler.keys[start], width)
        for k in range(outcome_count if softmax != NULL else 0):
            for i in range(LANES):
                predictive[k * LANES + i] *= softmax.scale[i]
    if sampler.samples is not None:
        load_row(values, &sampler.samples[start], sampler.samples.strides[0], width)
        resample_predictive(predictive, scratch, outcome_count, values, keys, stream)
        softmax = NULL
    if sampler.predictive is not None:
        for i in range(width):
            for k in range(outcome_count):
                sampler.predictive[start + i, k] = predictive[k * LANES + i]
    if sampler.entropy is not None and softmax != NULL:
        store_row(&sampler.entropy[start], softmax.entropy, width)
    elif sampler.entropy is not None:
        compute_entropy(predictive, outcome_count, values)
        store_row(&sampler.entropy[start], values, width)
    if softmax != NULL and not needs_second_largest:
        max_probability = &softmax.scale[0]  # the largest weight is 1
    elif (
        needs_second_largest or sampler.choose_mode or sampler.max_probability is not None
        or sampler.temperature is not None
    ):
        find_two_largest(predictive, outcome_count, largest, second_largest)
    if sampler.max_probability is not None:
        store_row(&sampler.max_probability[start], max_probability, width)
    if sampler.difference is not None:
        for i in range(LANES):
            values[i] = max_probability[i] - second_largest[i]
        store_row(&sampler.difference[start], values, width)
    if sampler.ratio is not None:
        for i in range(LANES):
            values[i] = min_double(max_probability[i] / second_largest[i], 1e6)
        store_row(&sampler.ratio[start], values, width)
    if not needs_response:
        return

    # `values` holds the total of `weights`, and then a uniform draw below that total.
    fill_row(values, 0.0 if sampler.choose_mode else 1.0)
    if sampler.choose_mode:
        # Outcomes that differ from the mode only by rounding error are tied with it.
        for k in range(outcome_count):
            for i in range(LANES):
                scratch[k * LANES + i] = (
                    1.0 if predictive[k * LANES + i] >= max_probability[i] * (1 - 1e-9) else 0.0
                )
                values[i] += scratch[k * LANES + i]
        weights = scratch
    elif sampler.temperature is not None:
        load_row(selected, &sampler.temperature[start], sampler.temperature.strides[0], width)
        apply_temperature(predictive, outcome_count, max_probability, selected, scratch, values)
        weights = scratch
    for i in range(LANES):
        values[i] *= draw_uniform(keys[i], stream, CHOICE_DRAW)
    select_outcomes(weights, outcome_count, values, selected)
    for i in range(LANES):
        responses[i] = <int32_t>selected[i]
    if sampler.perseveration is not None and sampler.previous_responses is not None:
        apply_perseveration(sampler, responses, outcome_count, keys, start, width)
    if sampler.lapse is not None:
        apply_lapses(sampler, responses, outcome_count, keys, start, width)
    if sampler.observed_responses is not None:
        for i in range(width):
            responses[i] = sampler.observed_responses[start + i]
    if sampler.response is not None:
        for i in range(width):
            sampler.response[start + i] = responses[i]
    if sampler.response_probability is not None:
        for i in range(width):
            sampler.response_probability[start + i] = predictive[responses[i] * LANES + i]
