"""The likelihood of reports about two hypotheses, with perseveration, outliers or evidence noise.

Each of these makes the belief a mixture of normal distributions, so this is a Gaussian-sum filter
(mixture_steps.pxd) built from the steps of kalman_filter.pyx. It carries two distributions, called
slots. Slot 1 is the belief if the latest trial was an outlier or, within a run of missing and
unchanged reports, if any trial of that run was.
"""
from libc.math cimport INFINITY, isnan
from libc.stdint cimport int8_t

from boundedbayes._kernels.common.simd cimport (
    LANES, compute_exp, compute_log, dispatched, fill_row, load_row, min_double, store_row,
)
from boundedbayes._kernels.common.validation cimport validate_shape
from boundedbayes._kernels.fitting.kalman_steps cimport (
    ALPHA_OR_BUDGET, GAIN, MIN_REPORT_VARIANCE, PARAMETER_COUNT, REPORT_NOISE, UPDATE_NOISE,
    FilterState, reset_belief, update_belief,
)
from boundedbayes._kernels.fitting.mixture_steps cimport (
    NODE_COUNT, SLOT_COUNT, Component, Perseveration, Report, Term, Terms, append_term,
    append_terms, merge_terms,
)
from boundedbayes._kernels.fitting.segment_filter cimport SegmentFilter, Tile, compute_logistic

from boundedbayes._kernels.fitting import kalman_filter

PARAMETER_NAMES = (
    *kalman_filter.PARAMETER_NAMES,
    "perseveration", "perseveration_decay", "outlier_rate", "outlier_scale", "evidence_noise",
)

cdef int PREVIOUS_ROW = kalman_filter.InitialStateSource.PREVIOUS_ROW
cdef int TASK_PRIOR = kalman_filter.InitialStateSource.TASK_PRIOR
cdef int LATER_REPORT = kalman_filter.InitialStateSource.LATER_REPORT
cdef double MAX_PERSEVERATION = 1.0 - 1e-9  # keeps the likelihood of a changed report finite
cdef double MAX_EVIDENCE_WEIGHT = 1e3  # above the last edge at the largest `evidence_noise`


cdef enum:  # counted from PARAMETER_COUNT
    PERSEVERATION, PERSEVERATION_DECAY, OUTLIER_RATE, OUTLIER_SCALE, EVIDENCE_NOISE


cdef struct Mixture:
    FilterState[SLOT_COUNT] filters  # each slot's, with no update noise
    Term[SLOT_COUNT] slots
    Perseveration perseveration
    # Indexed by whether the trial is an outlier.
    double[2][LANES] log_rates, update_variances, report_variances
    double[NODE_COUNT + 1][LANES] edge_weights
    double[LANES] log_likelihood, prediction
    int slot_count, node_count
    bint has_report_noise


cdef class MixtureFilter(SegmentFilter):
    """The arguments up to `rounding_width` are those of `KalmanFilter`.

    `previous` is the log-odds of the report that perseveration would repeat; where it is NaN, the
    previous row's prediction stands for it. `repeat_density` is 0 for a changed report. For an
    unchanged one it is the factor that converts a probability to the units of the row's likelihood.
    The standardized log weight of the evidence lies between consecutive `node_edges` with the
    probabilities exp(`node_log_weights`).
    """

    cdef const int8_t[::1] state_source, censoring
    cdef const double[::1] initial_mean, initial_variance, llr, observed, rounding_width
    cdef const double[::1] previous, repeat_density, node_edges, node_log_weights
    cdef bint is_budgeted

    def __cinit__(
        self, segment_offsets not None, state_source not None, initial_mean not None,
        initial_variance not None, llr not None, observed not None, censoring not None,
        rounding_width not None, previous not None, repeat_density not None, *,
        node_edges not None, node_log_weights not None, bint is_budgeted,
    ):
        self.state_source = state_source
        self.initial_mean, self.initial_variance = initial_mean, initial_variance
        self.llr, self.observed = llr, observed
        self.censoring, self.rounding_width = censoring, rounding_width
        self.previous, self.repeat_density = previous, repeat_density
        self.node_edges, self.node_log_weights = node_edges, node_log_weights
        self.is_budgeted = is_budgeted
        for name, column in {
            "state_source": state_source, "initial_mean": initial_mean,
            "initial_variance": initial_variance, "observed": observed, "censoring": censoring,
            "rounding_width": rounding_width, "previous": previous,
            "repeat_density": repeat_density,
        }.items():
            validate_shape(name, column, (len(llr),))
        validate_shape("node_edges", node_edges, (NODE_COUNT + 1,))
        validate_shape("node_log_weights", node_log_weights, (NODE_COUNT,))
        self.define_segments(segment_offsets, len(llr), PARAMETER_NAMES)

    cdef void evaluate_tile(self, const Tile* tile) noexcept nogil:
        filter_tile(self, tile)


cdef inline bint load_parameter(double* lanes, const Tile* tile, int index) noexcept nogil:
    """Load a parameter's row, and return whether it is positive in any lane."""
    cdef int i, positive_count = 0
    load_row(lanes, tile.sources[index], tile.strides[index], tile.width)
    for i in range(LANES):
        positive_count += lanes[i] > 0.0
    return positive_count > 0


cdef inline void initialize_mixture(
    MixtureFilter model, Mixture* mixture, const Tile* tile
) noexcept nogil:
    cdef FilterState* first = &mixture.filters[0]
    cdef Perseveration* perseveration = &mixture.perseveration
    cdef double[LANES] rate, scale, evidence_noise
    cdef double update_variance, report_variance
    cdef int i, index
    for index in range(PARAMETER_COUNT):
        load_parameter(first.parameters[index], tile, index)
    mixture.has_report_noise = load_parameter(first.parameters[REPORT_NOISE], tile, REPORT_NOISE)
    index = PARAMETER_COUNT
    perseveration.is_present = load_parameter(
        perseveration.probability, tile, index + PERSEVERATION
    )
    perseveration.has_decay = perseveration.is_present & load_parameter(
        perseveration.decay, tile, index + PERSEVERATION_DECAY
    )
    mixture.slot_count = SLOT_COUNT if load_parameter(rate, tile, index + OUTLIER_RATE) else 1
    load_parameter(scale, tile, index + OUTLIER_SCALE)
    mixture.node_count = (
        NODE_COUNT if load_parameter(evidence_noise, tile, index + EVIDENCE_NOISE) else 1
    )
    for index in range(NODE_COUNT + 1):
        for i in range(LANES):
            mixture.edge_weights[index][i] = compute_exp(
                evidence_noise[i] * model.node_edges[index]
            )
    for i in range(LANES):
        perseveration.probability[i] = min_double(perseveration.probability[i], MAX_PERSEVERATION)
        mixture.log_rates[0][i] = compute_log(1.0 - rate[i])
        mixture.log_rates[1][i] = compute_log(rate[i])
        update_variance = first.parameters[UPDATE_NOISE][i] ** 2
        report_variance = first.parameters[REPORT_NOISE][i] ** 2
        mixture.update_variances[0][i] = update_variance
        mixture.update_variances[1][i] = update_variance * scale[i] ** 2
        mixture.report_variances[0][i] = report_variance + MIN_REPORT_VARIANCE
        mixture.report_variances[1][i] = report_variance * scale[i] ** 2 + MIN_REPORT_VARIANCE
        first.parameters[UPDATE_NOISE][i] = 0.0
        first.parameters[REPORT_NOISE][i] = mixture.report_variances[0][i]
        first.alpha[i] = first.parameters[ALPHA_OR_BUDGET][i]
        first.mean[i] = first.variance[i] = first.prior_log_odds[i] = 0.0
        mixture.log_likelihood[i] = mixture.slots[0].log_scale[i] = 0.0
        mixture.prediction[i] = 0.5
    mixture.filters[1] = first[0]
    store_row(mixture.filters[1].parameters[REPORT_NOISE], mixture.report_variances[1], LANES)


cdef inline void predict_slot(
    MixtureFilter model, Mixture* mixture, FilterState* state, Py_ssize_t row,
    double[NODE_COUNT + 1][LANES] edge_shifts, int lane_count,
) noexcept nogil:
    """Update a slot's belief, and write how far each edge's evidence weight would move it."""
    cdef FilterState unbounded
    cdef double[LANES] slope, max_weight
    cdef double llr = model.llr[row]
    cdef bint has_earlier_evidence = model.state_source[row] in (PREVIOUS_ROW, LATER_REPORT)
    cdef bint is_capped = model.is_budgeted and mixture.node_count > 1
    cdef int i, edge
    if is_capped:  # a budget limits the size of the step, whatever the weight
        unbounded = state[0]
        update_belief(&unbounded, MAX_EVIDENCE_WEIGHT * llr, has_earlier_evidence, True, lane_count)
    update_belief(state, llr, has_earlier_evidence, model.is_budgeted, lane_count)
    if mixture.node_count == 1:
        return
    for i in range(lane_count):
        slope[i] = 1.0 if is_capped else state.alpha[i]
        max_weight[i] = MAX_EVIDENCE_WEIGHT * unbounded.alpha[i] if is_capped else INFINITY
    for edge in range(NODE_COUNT + 1):
        for i in range(lane_count):
            edge_shifts[edge][i] = llr * (
                slope[i] * min_double(mixture.edge_weights[edge][i], max_weight[i]) - state.alpha[i]
            )


cdef inline void write_prediction(
    Mixture* mixture, int active_slot_count, double previous, int lane_count
) noexcept nogil:
    cdef double[LANES] mean
    cdef double repeat_probability, repeated
    cdef int i, slot
    fill_row(mean, 0.0)
    for slot in range(active_slot_count):
        for i in range(lane_count):
            mean[i] += (
                compute_exp(mixture.slots[slot].log_scale[i]) * mixture.filters[slot].mean[i]
                * mixture.filters[slot].parameters[GAIN][i]
            )
    for i in range(lane_count):
        repeated = mixture.prediction[i] if isnan(previous) else compute_logistic(previous)
        repeated = min_double(repeated, 1.0 - 1e-16) + 1e-300
        repeat_probability = mixture.perseveration.probability[i] * compute_exp(
            -mixture.perseveration.decay[i]
            * (mean[i] - compute_log(repeated / (1.0 - repeated))) ** 2
        )
        mixture.prediction[i] = (
            repeat_probability * repeated + (1.0 - repeat_probability) * compute_logistic(mean[i])
        )


cdef inline void compute_change_probability(
    Perseveration* perseveration, const Report* report, int lane_count
) noexcept nogil:
    cdef double squared_change = (report.observed - report.previous) ** 2
    cdef int i
    if perseveration.has_decay and (report.censoring or report.rounding_width):
        fill_row(perseveration.change_probability, 1.0)  # a separate term is subtracted
        return
    for i in range(lane_count):
        perseveration.change_probability[i] = 1.0 - perseveration.probability[i] * compute_exp(
            -perseveration.decay[i] * squared_change
        )


cdef inline void filter_segment(
    MixtureFilter model, Mixture* mixture, const Tile* tile, int lane_count
) noexcept nogil:
    cdef Terms terms
    cdef Component component
    cdef Term* belief = &component.belief
    cdef FilterState* state
    cdef Report report
    cdef double[NODE_COUNT + 1][LANES] edge_shifts
    cdef double[LANES] unscored_log_likelihood
    cdef double log_weight
    cdef Py_ssize_t row
    cdef int i, source, slot, target, node, is_outlier, active_slot_count = 1
    cdef bint is_scored, continues_run, is_changed = True
    fill_row(edge_shifts[0], 0.0)
    fill_row(edge_shifts[1], 0.0)
    fill_row(unscored_log_likelihood, 0.0)
    for row in range(model.segment_offsets[tile.segment], model.segment_offsets[tile.segment + 1]):
        source = model.state_source[row]
        if source != PREVIOUS_ROW:
            # A report that the belief starts from may itself have been an outlier.
            active_slot_count = (
                mixture.slot_count if source != TASK_PRIOR and mixture.has_report_noise else 1
            )
            for slot in range(active_slot_count):
                reset_belief(
                    &mixture.filters[slot], model.initial_mean[row], model.initial_variance[row],
                    source != TASK_PRIOR, source != LATER_REPORT, lane_count,
                )
                for i in range(lane_count):
                    mixture.slots[slot].log_scale[i] = (
                        mixture.log_rates[slot][i] if active_slot_count > 1 else 0.0
                    )
        report = Report(
            model.observed[row], model.censoring[row], model.rounding_width[row],
            model.previous[row], model.repeat_density[row],
        )
        is_scored = not isnan(report.observed)
        continues_run = source == PREVIOUS_ROW and not is_changed
        is_changed = is_scored and report.repeat_density == 0.0
        continues_run &= not is_changed
        if is_scored:
            compute_change_probability(&mixture.perseveration, &report, lane_count)

        terms.count = 0
        for slot in range(active_slot_count):
            state = &mixture.filters[slot]
            predict_slot(model, mixture, state, row, edge_shifts, lane_count)
            for is_outlier in range(mixture.slot_count):
                target = is_outlier | slot if continues_run else is_outlier
                for node in range(mixture.node_count):
                    log_weight = model.node_log_weights[node] if mixture.node_count > 1 else 0.0
                    for i in range(lane_count):
                        belief.factor[i] = 1.0
                        belief.log_scale[i] = (
                            mixture.slots[slot].log_scale[i] + mixture.log_rates[is_outlier][i]
                            + log_weight
                        )
                        belief.mean[i] = (
                            state.mean[i] + 0.5 * (edge_shifts[node + 1][i] + edge_shifts[node][i])
                        )
                        belief.variance[i] = (
                            state.variance[i] + mixture.update_variances[is_outlier][i]
                            + 0.25 * (edge_shifts[node + 1][i] - edge_shifts[node][i]) ** 2
                        )
                    if is_scored:
                        append_terms(
                            &terms, target, &component, state.parameters[GAIN],
                            mixture.report_variances[is_outlier], &report, &mixture.perseveration,
                            lane_count,
                        )
                    else:
                        append_term(&terms, target)[0] = belief[0]
        if tile.predictions != NULL:
            write_prediction(mixture, active_slot_count, report.previous, lane_count)
            store_row(tile.predictions + row * tile.node_count, mixture.prediction, tile.width)

        # Without report noise, an exact report that changed determines the belief.
        active_slot_count = mixture.slot_count
        if is_changed and not (
            mixture.has_report_noise or report.censoring or report.rounding_width
        ):
            active_slot_count = 1
            for i in range(terms.count):
                terms.slots[i] = 0
        merge_terms(
            &terms, mixture.slots, active_slot_count,
            &mixture.log_likelihood[0] if is_scored else &unscored_log_likelihood[0], lane_count,
        )
        for slot in range(active_slot_count):
            state = &mixture.filters[slot]
            for i in range(lane_count):
                state.mean[i] = mixture.slots[slot].mean[i]
                state.variance[i] = mixture.slots[slot].variance[i]
                state.prior_log_odds[i] = mixture.filters[0].prior_log_odds[i]


cdef dispatched filter_tile(MixtureFilter model, const Tile* tile) noexcept nogil:
    cdef Mixture mixture
    initialize_mixture(model, &mixture, tile)
    # The budget solver needs all LANES. Otherwise, whole vectors of 8 lanes are enough.
    filter_segment(model, &mixture, tile, LANES if model.is_budgeted else (tile.width + 7) & ~7)
    store_row(tile.log_likelihood, mixture.log_likelihood, tile.width)
