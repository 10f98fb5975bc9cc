"""The likelihood of probability reports about two hypotheses.

The log-odds follow segment_filter.pxd, plus update noise, and a report is gain·x + report noise.
The belief is latent, so a Kalman filter tracks its mean and variance.

With β = 1, no forgetting and one source of noise, a block of exact reports is a linear regression.
Such blocks are reduced once to sufficient statistics, whose size is independent of their length.
"""
import numpy as np

from libc.math cimport isnan
from libc.stdint cimport int8_t, int64_t

from boundedbayes._kernels.common.simd cimport LANES, compute_log, dispatched, load_row, store_row
from boundedbayes._kernels.common.validation cimport validate_shape
from boundedbayes._kernels.fitting.kalman_steps cimport (
    ALPHA_OR_BUDGET, BETA, FORGETTING, GAIN, PARAMETER_COUNT, REPORT_NOISE, UPDATE_NOISE,
    MIN_REPORT_VARIANCE, FilterState, advance_known_belief, observe_censored_report,
    observe_regression, observe_report, observe_rounded_report, reset_belief, update_belief,
)
from boundedbayes._kernels.fitting.normal_tails cimport HALF_LOG_TWO_PI
from boundedbayes._kernels.fitting.regression cimport Regression, add_row
from boundedbayes._kernels.fitting.segment_filter cimport SegmentFilter, Tile, compute_logistic


cpdef enum InitialStateSource:
    # The source of the belief before a row.
    PREVIOUS_ROW = 0  # the belief after the previous row
    TASK_PRIOR = 1  # a prior that the task specifies
    PRIOR_REPORT = 2  # a report made before any evidence
    LATER_REPORT = 3  # a report made after unknown evidence


# In the order of the parameter indices in kalman_steps.pxd.
PARAMETER_NAMES = ("rule", "beta", "forgetting", "update_noise", "report_noise", "report_gain")


cdef enum:
    VARIANCES_PER_LOGARITHM = 6  # so many of at most MAX_STATE_VALUE do not overflow


cdef enum:  # the only source of noise in a regression
    REPORT_NOISE_ONLY, UPDATE_NOISE_ONLY


cdef class KalmanFilter(SegmentFilter):
    """Unless its `state_source` is PREVIOUS_ROW, a row starts from `initial_mean` and its variance.

    `observed` is a report's log-odds, or NaN if the row is not scored.
    `censoring` is 1 or -1 for a report known only to be above or below `observed`.
    A rounded report is in an interval of `rounding_width` centered on `observed`; any other report
    has a `rounding_width` of 0.
    """

    cdef const int8_t[::1] state_source, censoring
    cdef const double[::1] initial_mean, initial_variance, llr, observed, rounding_width
    cdef bint is_budgeted
    cdef double[:, :, ::1] regressions  # [noise source, segment, field of Regression]
    # [noise source, row]: the number of consecutive rows from this one that the regression covers.
    cdef int64_t[:, ::1] skip_counts

    def __cinit__(
        self, segment_offsets not None, state_source not None, initial_mean not None,
        initial_variance not None, llr not None, observed not None, censoring not None,
        rounding_width not None, *, bint is_budgeted,
    ):
        self.state_source = state_source
        self.initial_mean, self.initial_variance = initial_mean, initial_variance
        self.llr, self.observed = llr, observed
        self.censoring, self.rounding_width = censoring, rounding_width
        self.is_budgeted = is_budgeted

        cdef Py_ssize_t segment, segment_count = len(segment_offsets) - 1, row_count = len(llr)
        validate_shape("state_source", state_source, (row_count,))
        validate_shape("initial_mean", initial_mean, (row_count,))
        validate_shape("initial_variance", initial_variance, (row_count,))
        validate_shape("observed", observed, (row_count,))
        validate_shape("censoring", censoring, (row_count,))
        validate_shape("rounding_width", rounding_width, (row_count,))
        self.define_segments(segment_offsets, row_count, PARAMETER_NAMES)

        self.regressions = np.zeros((2, segment_count + 1, sizeof(Regression) // sizeof(double)))
        self.skip_counts = np.zeros((2, row_count + 1), np.int64)
        if not self.is_budgeted:
            for segment in range(segment_count):
                build_regression(self, segment, REPORT_NOISE_ONLY)
                build_regression(self, segment, UPDATE_NOISE_ONLY)

    cdef void evaluate_tile(self, const Tile* tile) noexcept nogil:
        filter_tile(self, tile)


cdef inline bint is_exact_report(KalmanFilter model, Py_ssize_t row) noexcept nogil:
    return not (isnan(model.observed[row]) or model.censoring[row] or model.rounding_width[row])


cdef void build_regression(KalmanFilter model, Py_ssize_t segment, int noise_source) noexcept nogil:
    """Add a segment's linear blocks to its regression, whose coefficients are gain and gain·α."""
    cdef Regression* regression = <Regression*>&model.regressions[noise_source, segment, 0]
    cdef Py_ssize_t row, block_start, scored_stop, segment_stop = model.segment_offsets[segment + 1]
    cdef Py_ssize_t block_stop = model.segment_offsets[segment], skip_start = block_stop
    cdef double previous_report, prior_log_odds, evidence
    cdef bint is_linear
    while block_stop < segment_stop:
        block_start = scored_stop = block_stop
        is_linear = model.initial_variance[block_start] == 0.0 and (
            model.state_source[block_start] == TASK_PRIOR
            or (model.state_source[block_start] == PRIOR_REPORT
                and noise_source == UPDATE_NOISE_ONLY)
        )
        while block_stop == block_start or (
            block_stop < segment_stop
            and model.state_source[block_stop] not in (TASK_PRIOR, PRIOR_REPORT)
        ):
            if not isnan(model.observed[block_stop]):
                is_linear &= (
                    scored_stop == block_stop and is_exact_report(model, block_stop)
                    and model.state_source[block_stop] != LATER_REPORT
                )
                scored_stop = block_stop + 1
            block_stop += 1
        if not is_linear and scored_stop > block_start:
            skip_start = block_stop
            continue
        model.skip_counts[noise_source, skip_start] = block_stop - skip_start
        prior_log_odds = (
            model.initial_mean[block_start] if model.state_source[block_start] == TASK_PRIOR
            else 0.0
        )
        previous_report, evidence = model.initial_mean[block_start] - prior_log_odds, 0.0
        for row in range(block_start, scored_stop):
            evidence += model.llr[row]
            add_row(regression, model.observed[row] - previous_report, prior_log_odds, evidence)
            if noise_source == UPDATE_NOISE_ONLY:  # the report determines the belief
                previous_report, prior_log_odds, evidence = model.observed[row], 0.0, 0.0


cdef inline void filter_segment(
    KalmanFilter model, FilterState* state, const Tile* tile, int lane_count
) noexcept nogil:
    cdef Py_ssize_t segment = tile.segment
    cdef double[LANES] probability, innovation_variance
    cdef double observed, gain, linear_report_count = 0.0
    cdef Py_ssize_t row, next_row = model.segment_offsets[segment]
    cdef Py_ssize_t segment_stop = model.segment_offsets[segment + 1]
    cdef const int64_t* skip_counts = NULL
    cdef const Regression* regression
    cdef int i, noise_source, variance_count = 0
    cdef bint is_linear = not model.is_budgeted and tile.predictions == NULL
    cdef bint is_exact, is_belief_known = True, no_update_noise = True, no_report_noise = True
    cdef bint is_min_variance_negligible = True
    for i in range(lane_count):
        is_linear &= (state.parameters[BETA][i] == 1.0) & (state.parameters[FORGETTING][i] == 0.0)
        no_update_noise &= state.parameters[UPDATE_NOISE][i] == 0.0
        no_report_noise &= state.parameters[REPORT_NOISE][i] == 0.0
        state.parameters[UPDATE_NOISE][i] = state.parameters[UPDATE_NOISE][i] ** 2
        state.parameters[REPORT_NOISE][i] = (
            state.parameters[REPORT_NOISE][i] ** 2 + MIN_REPORT_VARIANCE
        )
        gain = state.parameters[GAIN][i]
        innovation_variance[i] = (
            gain ** 2 * state.parameters[UPDATE_NOISE][i] + state.parameters[REPORT_NOISE][i]
        )
        state.kalman_gain[i] = gain * state.parameters[UPDATE_NOISE][i] / innovation_variance[i]
        is_min_variance_negligible &= innovation_variance[i] > 1e6 * MIN_REPORT_VARIANCE
        state.alpha[i], state.variance_product[i] = state.parameters[ALPHA_OR_BUDGET][i], 1.0
        state.mean[i] = state.variance[i] = state.prior_log_odds[i] = 0.0
        state.log_likelihood[i] = state.squared_error[i] = 0.0
    is_linear &= no_update_noise | no_report_noise
    if is_linear and (no_update_noise or is_min_variance_negligible):
        noise_source = REPORT_NOISE_ONLY if no_update_noise else UPDATE_NOISE_ONLY
        regression = <Regression*>&model.regressions[noise_source, segment, 0]
        skip_counts = &model.skip_counts[noise_source, 0]
        observe_regression(state, regression, lane_count)
        linear_report_count = regression.row_count
    while next_row < segment_stop:
        row = next_row + (skip_counts[next_row] if skip_counts != NULL else 0)
        if row == segment_stop:
            break
        next_row = row + 1
        if model.state_source[row] != PREVIOUS_ROW:
            reset_belief(
                state, model.initial_mean[row], model.initial_variance[row],
                model.state_source[row] != TASK_PRIOR, model.state_source[row] != LATER_REPORT,
                lane_count,
            )
            is_belief_known = (
                (no_report_noise or model.state_source[row] == TASK_PRIOR)
                and model.initial_variance[row] == 0.0
            )
        observed = model.observed[row]
        is_exact = is_exact_report(model, row)
        if is_linear and is_belief_known and is_exact:
            advance_known_belief(state, model.llr[row], observed, lane_count)
            linear_report_count += 1
            continue

        update_belief(
            state, model.llr[row], model.state_source[row] in (PREVIOUS_ROW, LATER_REPORT),
            model.is_budgeted, lane_count,
        )
        is_belief_known = is_belief_known if no_update_noise else is_exact
        if tile.predictions != NULL:
            for i in range(lane_count):
                probability[i] = compute_logistic(state.parameters[GAIN][i] * state.mean[i])
            store_row(tile.predictions + row * tile.node_count, probability, tile.width)
        if isnan(observed):
            pass
        elif model.censoring[row]:
            observe_censored_report(state, observed, model.censoring[row], lane_count)
        elif model.rounding_width[row]:
            observe_rounded_report(state, observed, model.rounding_width[row], lane_count)
        else:
            observe_report(state, observed, lane_count)
            variance_count += 1
        if variance_count == VARIANCES_PER_LOGARITHM:
            variance_count = 0
            for i in range(lane_count):
                state.log_likelihood[i] -= 0.5 * compute_log(state.variance_product[i])
                state.variance_product[i] = 1.0
    for i in range(lane_count):
        state.log_likelihood[i] -= 0.5 * (
            compute_log(state.variance_product[i]) + state.squared_error[i] / innovation_variance[i]
        )
        state.log_likelihood[i] -= linear_report_count * (
            0.5 * compute_log(innovation_variance[i]) + HALF_LOG_TWO_PI
        )


cdef dispatched filter_tile(KalmanFilter model, const Tile* tile) noexcept nogil:
    cdef FilterState state
    cdef int index
    for index in range(PARAMETER_COUNT):
        load_row(state.parameters[index], tile.sources[index], tile.strides[index], tile.width)
    # A constant `lane_count` lets the compiler unroll. The budget solver needs all LANES.
    if tile.width <= 16 and not model.is_budgeted:
        filter_segment(model, &state, tile, 16)
    elif tile.width <= 32 and not model.is_budgeted:
        filter_segment(model, &state, tile, 32)
    else:
        filter_segment(model, &state, tile, LANES)
    store_row(tile.log_likelihood, state.log_likelihood, tile.width)
