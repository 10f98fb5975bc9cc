"""Beliefs of agents for whom every label so far has had the same log odds s.

Such an agent gives a hypothesis with k errors the likelihood e^(-sk), so one histogram of prior
mass by k serves all agents that saw the same examples.
"""
import numpy as np

from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.math cimport INFINITY, fabs
from libc.stdlib cimport calloc, free

from boundedbayes._kernels.common.response_sampling cimport (
    ResponseSampler, compute_entropy, sample_response_tile,
)
from boundedbayes._kernels.common.simd cimport (
    LANES, RestrictRow, align_scratch, dispatched, load_row, max_double, min_double, store_row,
    compute_exp, compute_log,
)
from boundedbayes._kernels.enumeration.hypothesis_pruning cimport (
    Hypothesis, PrunedHypotheses, is_in_posterior,
)


cdef enum:
    BLOCK_SIZE = 32  # agents per block; a short block is padded, so all run the same instructions
    SERIES_LENGTH = 32

cdef double SERIES_RADIUS = 0.19  # the entropy series covers reference_log_odds · (1 ± this)
cdef const double[:, ::1] CHEBYSHEV_BASIS = np.cos(  # [node, degree]
    np.outer(np.arange(0.5, LANES) * np.pi / LANES, range(SERIES_LENGTH))
)


cdef class ErrorHistogram:
    """The prior mass of `hypotheses` by error count.

    Their evidence must be in multiples of `reference_log_odds`. If the coarse masses omit less than
    the fraction `tolerance` of the weight, no coarse predictive is computed.
    """
    # A row is an error count after the trial, minus `min_errors`.
    cdef double* output_mass  # [fine or coarse, row, output]
    cdef double* row_mass  # [fine or coarse, row]
    cdef int* row_ranges  # [output, 2]: the start and stop of the rows with nonzero mass
    cdef Py_ssize_t row_count, output_count, min_errors
    # A bin is an error count on the current trial, minus `min_current_errors`.
    cdef double* joint_mass  # [bin, errors before the trial − min_previous_errors[bin]]
    cdef double* min_previous_errors  # [bin]
    cdef Py_ssize_t bin_count, joint_width, min_current_errors
    cdef double reference_log_odds, tolerance
    cdef double[SERIES_LENGTH] entropy_series
    cdef bint is_series_accurate
    cdef bint has_coarse_outputs  # whether `output_mass` has its second half
    cdef readonly Py_ssize_t nbytes

    def __cinit__(
        self, PrunedHypotheses hypotheses not None, double reference_log_odds, double tolerance
    ):
        if not reference_log_odds > 0.0:
            raise ValueError(f"reference_log_odds is {reference_log_odds}; expected above 0")
        self.reference_log_odds, self.tolerance = reference_log_odds, tolerance
        self.output_count = 1 << hypotheses.test_size
        with nogil:
            fill_histogram(self, hypotheses, 1.0 / reference_log_odds)
        if not (self.output_mass and self.joint_mass and self.row_ranges):
            raise MemoryError
        cdef double[::1] scratch = allocate_scratch(self.output_count, self.row_count)
        with nogil:
            fit_entropy_series(self, align_scratch(&scratch[0]))
        self.nbytes = 8 * (get_output_mass_size(self) + self.joint_width * self.bin_count)

    def __dealloc__(self):
        free(self.output_mass)
        free(self.row_mass)
        free(self.joint_mass)
        free(self.min_previous_errors)
        free(self.row_ranges)


cdef inline Py_ssize_t get_output_mass_size(ErrorHistogram self) noexcept nogil:
    return (2 if self.has_coarse_outputs else 1) * self.row_count * self.output_count


cdef inline Py_ssize_t count_errors(double cost, double errors_per_nat) noexcept nogil:
    return <Py_ssize_t>(cost * errors_per_nat + 0.5)


cdef void fill_histogram(
    ErrorHistogram self, PrunedHypotheses hypotheses, double errors_per_nat
) noexcept nogil:
    """Allocate and fill the arrays. If an allocation fails, the later arrays stay NULL."""
    cdef double min_updated_cost = INFINITY, max_updated_cost = 0.0
    cdef double min_current_cost = INFINITY, max_current_cost = 0.0
    cdef double likelihood, total = 0.0, coarse_total = 0.0
    cdef const Hypothesis* entry
    cdef Py_ssize_t i, row, bin_index, previous_errors, output, width
    cdef double* mass
    cdef int* row_range
    cdef bint has_mass
    for i in range(hypotheses.entry_count):
        entry = hypotheses.entries + i
        min_current_cost = min_double(min_current_cost, entry.scores.current_cost)
        max_current_cost = max_double(max_current_cost, entry.scores.current_cost)
        if is_in_posterior(hypotheses, entry):
            min_updated_cost = min_double(min_updated_cost, entry.scores.updated_cost)
            max_updated_cost = max_double(max_updated_cost, entry.scores.updated_cost)
    self.min_errors = count_errors(min_updated_cost, errors_per_nat)
    self.min_current_errors = count_errors(min_current_cost, errors_per_nat)
    self.row_count = count_errors(max_updated_cost, errors_per_nat) - self.min_errors + 1
    self.bin_count = count_errors(max_current_cost, errors_per_nat) - self.min_current_errors + 1
    self.row_mass = <double*>calloc(2 * self.row_count, sizeof(double))
    self.min_previous_errors = <double*>calloc(2 * self.bin_count, sizeof(double))
    if not (self.row_mass and self.min_previous_errors):
        return

    # Each bin counts previous errors from its own minimum, so that no bin's weight underflows.
    cdef double* max_previous_errors = self.min_previous_errors + self.bin_count
    for i in range(self.bin_count):
        self.min_previous_errors[i] = INFINITY
    for i in range(hypotheses.entry_count):
        entry = hypotheses.entries + i
        bin_index = count_errors(entry.scores.current_cost, errors_per_nat)
        bin_index -= self.min_current_errors
        previous_errors = count_errors(entry.scores.previous_cost, errors_per_nat)
        if previous_errors < self.min_previous_errors[bin_index]:
            self.min_previous_errors[bin_index] = previous_errors
        if previous_errors > max_previous_errors[bin_index]:
            max_previous_errors[bin_index] = previous_errors
        if is_in_posterior(hypotheses, entry):
            row = count_errors(entry.scores.updated_cost, errors_per_nat) - self.min_errors
            self.row_mass[row] += entry.mass
            self.row_mass[self.row_count + row] += entry.coarse_mass
    for row in range(self.row_count):
        likelihood = compute_exp(-row / errors_per_nat)
        total += likelihood * self.row_mass[row]
        coarse_total += likelihood * self.row_mass[self.row_count + row]
    # The factor 0.5 is a margin, because agents' log odds differ from `reference_log_odds`.
    self.has_coarse_outputs = not 1.0 - coarse_total / total < 0.5 * self.tolerance
    self.output_mass = <double*>calloc(get_output_mass_size(self), sizeof(double))
    self.joint_width = 1
    for i in range(self.bin_count):
        if self.min_previous_errors[i] < INFINITY:
            width = <Py_ssize_t>(max_previous_errors[i] - self.min_previous_errors[i]) + 1
            self.joint_width = max(self.joint_width, width)
    self.joint_mass = <double*>calloc(self.joint_width * self.bin_count, sizeof(double))
    self.row_ranges = <int*>calloc(2 * self.output_count, sizeof(int))
    if not (self.output_mass and self.joint_mass and self.row_ranges):
        return

    for i in range(hypotheses.entry_count):
        entry = hypotheses.entries + i
        bin_index = count_errors(entry.scores.current_cost, errors_per_nat)
        bin_index -= self.min_current_errors
        previous_errors = count_errors(entry.scores.previous_cost, errors_per_nat)
        previous_errors -= <Py_ssize_t>self.min_previous_errors[bin_index]
        self.joint_mass[bin_index * self.joint_width + previous_errors] += entry.mass
        if is_in_posterior(hypotheses, entry):
            row = count_errors(entry.scores.updated_cost, errors_per_nat) - self.min_errors
            mass = self.output_mass + row * self.output_count + <Py_ssize_t>entry.scores.output
            mass[0] += entry.mass
            if self.has_coarse_outputs:
                mass[self.row_count * self.output_count] += entry.coarse_mass
    for row in range(self.row_count):
        for output in range(self.output_count):
            has_mass = self.output_mass[row * self.output_count + output] > 0.0
            row_range = self.row_ranges + 2 * output
            row_range[0] = row_range[0] if row_range[1] else <int>row
            row_range[1] = <int>row + 1 if has_mass else row_range[1]


cdef inline void evaluate_polynomial(
    const double* coefficients, Py_ssize_t coefficient_count, const double* x, double* values
) noexcept nogil:
    cdef Py_ssize_t degree, i
    for i in range(BLOCK_SIZE):
        values[i] = 0.0
    for degree in range(coefficient_count - 1, -1, -1):
        for i in range(BLOCK_SIZE):
            values[i] = values[i] * x[i] + coefficients[degree]


cdef inline void compute_powers(
    ErrorHistogram self, const double* scale, const double* error_odds, double* powers
) noexcept nogil:
    """Write scale · error_odds^row to `powers`, which is [row, BLOCK_SIZE]."""
    cdef double[BLOCK_SIZE] power
    cdef Py_ssize_t row, i
    for i in range(BLOCK_SIZE):
        power[i] = scale[i]
    for row in range(self.row_count):
        for i in range(BLOCK_SIZE):
            powers[row * BLOCK_SIZE + i] = power[i]
            power[i] *= error_odds[i]


cdef inline void compute_output_weight(
    ErrorHistogram self, bint use_coarse, Py_ssize_t output, const double* powers,
    RestrictRow weight,
) noexcept nogil:
    cdef Py_ssize_t offset = self.row_count * self.output_count if use_coarse else 0
    cdef const double* mass = self.output_mass + offset + output
    cdef double[BLOCK_SIZE] total
    cdef Py_ssize_t row, i
    for i in range(BLOCK_SIZE):
        total[i] = 0.0
    for row in range(self.row_ranges[2 * output], self.row_ranges[2 * output + 1]):
        for i in range(BLOCK_SIZE):
            total[i] += mass[row * self.output_count] * powers[row * BLOCK_SIZE + i]
    for i in range(BLOCK_SIZE):
        weight[i] = total[i]


cdef inline void compute_total_variation(
    ErrorHistogram self, const double* error_odds, const double* total, const double* coarse_total,
    double* powers, double* distance,
) noexcept nogil:
    """Write the total variation between the fine and coarse predictives to `distance`."""
    cdef double[BLOCK_SIZE] scale, coarse_scale, fine_weight, coarse_weight
    cdef Py_ssize_t output, i
    for i in range(BLOCK_SIZE):
        scale[i], coarse_scale[i], distance[i] = 0.5 / total[i], total[i] / coarse_total[i], 0.0
    compute_powers(self, scale, error_odds, powers)
    for output in range(self.output_count):
        if self.row_ranges[2 * output + 1]:
            compute_output_weight(self, False, output, powers, fine_weight)
            compute_output_weight(self, True, output, powers, coarse_weight)
            for i in range(BLOCK_SIZE):
                distance[i] += fabs(fine_weight[i] - coarse_weight[i] * coarse_scale[i])


cdef dispatched evaluate_agent_range(
    ErrorHistogram self, const double[::1] label_log_odds, Py_ssize_t start, Py_ssize_t stop,
    double[:, ::1] previous_log_weights, double[:, ::1] diagnostics, double* powers,
) noexcept nogil:
    cdef double[BLOCK_SIZE] log_odds, error_odds, total, coarse_total, bin_weight, log_weight
    cdef double[BLOCK_SIZE] omitted_fraction, distance, exact_distance
    cdef Py_ssize_t i, agent_count, bin_index, exceeding_count
    while start < stop:
        agent_count, exceeding_count = min(BLOCK_SIZE, stop - start), 0
        for i in range(BLOCK_SIZE):
            log_odds[i] = label_log_odds[start + min(i, agent_count - 1)]
        for i in range(BLOCK_SIZE):
            error_odds[i] = compute_exp(-log_odds[i])
        for bin_index in range(self.bin_count if previous_log_weights.shape[1] else 0):
            evaluate_polynomial(
                self.joint_mass + bin_index * self.joint_width, self.joint_width, error_odds,
                bin_weight,
            )
            for i in range(BLOCK_SIZE):
                log_weight[i] = (
                    compute_log(bin_weight[i]) - log_odds[i] * self.min_previous_errors[bin_index]
                )
            for i in range(agent_count):
                previous_log_weights[start + i, self.min_current_errors + bin_index] = log_weight[i]

        evaluate_polynomial(self.row_mass, self.row_count, error_odds, total)
        evaluate_polynomial(
            self.row_mass + self.row_count, self.row_count, error_odds, coarse_total
        )
        for i in range(BLOCK_SIZE):
            log_weight[i] = compute_log(total[i]) - log_odds[i] * self.min_errors
            distance[i] = omitted_fraction[i] = max_double(1.0 - coarse_total[i] / total[i], 0.0)
            exceeding_count += omitted_fraction[i] > self.tolerance
        if exceeding_count and self.has_coarse_outputs:
            compute_total_variation(self, error_odds, total, coarse_total, powers, exact_distance)
            for i in range(BLOCK_SIZE):
                if (omitted_fraction[i] > self.tolerance) & (coarse_total[i] > 0.0):
                    distance[i] = exact_distance[i]
        for i in range(agent_count):
            diagnostics[0, start + i] = omitted_fraction[i]
            diagnostics[1, start + i] = distance[i]
            diagnostics[2, start + i] = log_weight[i]
        start += BLOCK_SIZE


cdef inline void compute_predictive_tile(
    ErrorHistogram self, const double* log_odds, double* tile
) noexcept nogil:
    """Write predictives, as [output, LANES], to a `tile` from `allocate_scratch`."""
    cdef double* powers = tile + 2 * self.output_count * LANES
    cdef double[BLOCK_SIZE] error_odds, scale
    cdef Py_ssize_t i, block, output
    for block in range(LANES // BLOCK_SIZE):
        for i in range(BLOCK_SIZE):
            error_odds[i] = compute_exp(-log_odds[block * BLOCK_SIZE + i])
        evaluate_polynomial(self.row_mass, self.row_count, error_odds, scale)
        for i in range(BLOCK_SIZE):
            scale[i] = 1.0 / scale[i]
        compute_powers(self, scale, error_odds, powers)
        for output in range(self.output_count):
            compute_output_weight(
                self, False, output, powers, tile + output * LANES + block * BLOCK_SIZE
            )


cdef double[::1] allocate_scratch(Py_ssize_t output_count, Py_ssize_t row_count):
    return np.empty((2 * output_count + row_count + 1) * LANES)


cdef inline void evaluate_entropy_series(
    ErrorHistogram self, const double* log_odds, double* entropy
) noexcept nogil:
    """Sum the Chebyshev series by Clenshaw's recurrence, where b1 and b2 are b[k+1] and b[k+2]."""
    cdef double[LANES] x, b1, b2
    cdef Py_ssize_t i, k
    for i in range(LANES):
        x[i], b1[i], b2[i] = (log_odds[i] / self.reference_log_odds - 1.0) / SERIES_RADIUS, 0.0, 0.0
    for k in range(SERIES_LENGTH - 1, 0, -1):
        for i in range(LANES):
            b1[i], b2[i] = 2.0 * x[i] * b1[i] + (self.entropy_series[k] - b2[i]), b1[i]
    for i in range(LANES):
        entropy[i] = max_double(x[i] * b1[i] - b2[i] + 0.5 * self.entropy_series[0], 0.0)


cdef dispatched fit_entropy_series(ErrorHistogram self, double* tile) noexcept nogil:
    """Exact entropy needs a logarithm per output, but is a smooth function of the log odds."""
    cdef double[LANES] log_odds, exact_entropy, series_entropy
    cdef Py_ssize_t i, k
    for i in range(LANES):
        log_odds[i] = self.reference_log_odds * (1.0 + SERIES_RADIUS * CHEBYSHEV_BASIS[i, 1])
    compute_predictive_tile(self, log_odds, tile)
    compute_entropy(tile, self.output_count, exact_entropy)
    for i in range(LANES):
        for k in range(SERIES_LENGTH):
            self.entropy_series[k] += exact_entropy[i] * (2.0 / LANES) * CHEBYSHEV_BASIS[i, k]
    evaluate_entropy_series(self, log_odds, series_entropy)
    self.is_series_accurate = True
    for i in range(LANES):
        self.is_series_accurate &= fabs(series_entropy[i] - exact_entropy[i]) < 1e-12


cdef dispatched sample_agent_range(
    ErrorHistogram self, ResponseSampler sampler, const double[::1] label_log_odds,
    Py_ssize_t start, Py_ssize_t stop, double* entropy_column, double* tile,
) noexcept nogil:
    cdef double[LANES] log_odds, entropy, exact_entropy, needs_exact
    cdef double max_deviation = SERIES_RADIUS * self.reference_log_odds
    cdef double* scratch = tile + self.output_count * LANES
    cdef Py_ssize_t i, agent_count, exact_count
    while start < stop:
        agent_count, exact_count = min(LANES, stop - start), 0
        load_row(log_odds, &label_log_odds[start], sizeof(double), agent_count)
        compute_predictive_tile(self, log_odds, tile)
        if entropy_column != NULL:
            for i in range(LANES):
                needs_exact[i] = (
                    1.0 if fabs(log_odds[i] - self.reference_log_odds) > max_deviation
                    else not self.is_series_accurate
                )
                exact_count += needs_exact[i] > 0.0
            evaluate_entropy_series(self, log_odds, entropy)
            if exact_count:
                compute_entropy(tile, self.output_count, exact_entropy)
                for i in range(LANES):
                    entropy[i] = exact_entropy[i] if needs_exact[i] > 0.0 else entropy[i]
            store_row(entropy_column + start, entropy, agent_count)
        sample_response_tile(sampler, tile, NULL, scratch, self.output_count, start, agent_count)
        start += LANES


cdef tuple validate_groups(list histograms, const Py_ssize_t[::1] offsets, Py_ssize_t agent_count):
    """Return `histograms` as a tuple, which can be read without the GIL."""
    cdef Py_ssize_t i, min_offset
    if not offsets.shape[0] == len(histograms) + 1 > 1:
        raise ValueError(
            f"offsets has length {offsets.shape[0]} for {len(histograms)} histograms; "
            "expected at least one histogram, and one more offset"
        )
    for i in range(offsets.shape[0]):
        min_offset = offsets[i - 1] + 1 if i else 0
        if not min_offset <= offsets[i] <= agent_count:
            raise ValueError(
                f"offsets[{i}] is {offsets[i]}; expected {min_offset} to {agent_count}"
            )
    for histogram in histograms:
        if type(histogram) is not ErrorHistogram:
            raise ValueError(f"histograms contains {histogram!r}; expected an ErrorHistogram")
    return tuple(histograms)


def evaluate_posteriors(
    list histograms not None, const Py_ssize_t[::1] offsets not None,
    const double[::1] label_log_odds not None, bint compute_bins,
):
    """Evaluate histogram i for the agents `offsets[i]` to `offsets[i + 1]`.

    Returns the log weights before the trial, as (agents, errors on the trial), with no columns
    unless `compute_bins`; and the fields of `TruncationDiagnostics`, as (3, agents). Where the
    omitted fraction is within `tolerance`, it replaces the total variation, which it bounds.
    """
    cdef Py_ssize_t i, agent_count = label_log_odds.shape[0], group_count = len(histograms)
    cdef Py_ssize_t bin_count = 1, row_count = 0
    cdef tuple histogram_tuple = validate_groups(histograms, offsets, agent_count)
    cdef PyObject** pointers = PySequence_Fast_ITEMS(histogram_tuple)
    cdef ErrorHistogram histogram
    for histogram in histogram_tuple:
        bin_count = max(bin_count, histogram.min_current_errors + histogram.bin_count)
        row_count = max(row_count, histogram.row_count)
    cdef double[::1] scratch = allocate_scratch(0, row_count)
    previous_log_weights = np.full((agent_count, bin_count if compute_bins else 0), -np.inf)
    diagnostics = np.zeros((3, agent_count))
    cdef double[:, ::1] log_weight_view = previous_log_weights, diagnostic_view = diagnostics
    with nogil:
        for i in range(group_count):
            evaluate_agent_range(
                <ErrorHistogram>pointers[i], label_log_odds, offsets[i], offsets[i + 1],
                log_weight_view, diagnostic_view, align_scratch(&scratch[0]),
            )
    return previous_log_weights, diagnostics


def sample_responses(
    list histograms not None, const Py_ssize_t[::1] offsets not None,
    const double[::1] label_log_odds not None, ResponseSampler sampler not None,
):
    """Pass predictives to `sampler` by tile. Agents are grouped as in `evaluate_posteriors`."""
    cdef Py_ssize_t i, row_count = 0, group_count = len(histograms)
    cdef tuple histogram_tuple = validate_groups(histograms, offsets, label_log_odds.shape[0])
    cdef PyObject** pointers = PySequence_Fast_ITEMS(histogram_tuple)
    cdef ErrorHistogram histogram = histogram_tuple[0]
    cdef Py_ssize_t output_count = histogram.output_count
    sampler.validate_predictive_shape(label_log_odds.shape[0], output_count)
    for histogram in histogram_tuple:
        if histogram.output_count != output_count:
            raise ValueError(
                f"a histogram has {histogram.output_count} outputs; expected {output_count}"
            )
        row_count = max(row_count, histogram.row_count)
    cdef double[::1] scratch = allocate_scratch(output_count, row_count)
    cdef double[::1] entropy = sampler.entropy
    cdef double* entropy_column = NULL
    # The series replaces the sampler's entropy, unless the sampler resamples the predictive.
    if entropy is not None and sampler.samples is None:
        entropy_column, sampler.entropy = &entropy[0], None
    with nogil:
        for i in range(group_count):
            sample_agent_range(
                <ErrorHistogram>pointers[i], sampler, label_log_odds, offsets[i], offsets[i + 1],
                entropy_column, align_scratch(&scratch[0]),
            )
    sampler.entropy = entropy
