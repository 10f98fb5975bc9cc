"""Posteriors over a fixed set of truth tables, under many rows of evidence, for fitting.

`packed_tables` is (bytes, tables), with stimulus type k as bit k % 8 of byte k // 8. A row of
`evidence` is the log-likelihood ratio that each stimulus type is positive. A row of `codes` maps
tables to outcomes: a table's outcome is the sum of the codes of its positive stimulus types, minus
the smallest possible sum. A table's cost is its negative log likelihood minus the minimum.
"""
import numpy as np

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memset

from boundedbayes._kernels.common.simd cimport dispatched, max_double, min_double, compute_exp
from boundedbayes._kernels.common.validation cimport validate_dimensions


cdef enum:
    BYTES_PER_PASS = 4
    # Enough independent sums to hide the latency of an addition, and few enough for the registers.
    NODES_PER_PASS = 28
    MAX_INDEX = 1 << 30  # outcome and bin indices are int32

cdef double MAX_EVIDENCE = 1e100


cdef class _TableScores:
    """Validated inputs, and the cost and outcome of each table under one row of evidence."""
    cdef const uint8_t[:, ::1] packed_tables
    cdef const double[:, ::1] evidence
    cdef const int32_t[:, ::1] codes
    cdef double[::1] costs
    cdef int32_t[::1] outcomes
    cdef Py_ssize_t table_count, row_count

    def __cinit__(
        self, packed_tables not None, evidence not None, codes not None, Py_ssize_t outcome_count
    ):
        self.packed_tables, self.evidence, self.codes = packed_tables, evidence, codes
        self.table_count, self.row_count = self.packed_tables.shape[1], self.evidence.shape[0]
        cdef Py_ssize_t row, stimulus_type, type_count = self.evidence.shape[1]
        cdef int64_t max_outcome
        if self.table_count == 0 or 8 * self.packed_tables.shape[0] < type_count:
            raise ValueError(
                f"packed_tables has shape {packed_tables.shape}; "
                f"expected at least {((type_count + 7) // 8, 1)}"
            )
        validate_dimensions("codes", self.codes.shape, (self.row_count, type_count))
        for row in range(self.row_count):
            max_outcome = 0
            for stimulus_type in range(type_count):
                max_outcome += abs(<int64_t>self.codes[row, stimulus_type])
                if not fabs(self.evidence[row, stimulus_type]) < MAX_EVIDENCE:
                    raise ValueError(
                        f"evidence[{row}, {stimulus_type}] is {self.evidence[row, stimulus_type]}; "
                        f"expected a finite value below {MAX_EVIDENCE} in magnitude"
                    )
            if not max_outcome < outcome_count < MAX_INDEX:
                raise ValueError(
                    f"outcome_count is {outcome_count}; "
                    f"expected {max_outcome + 1} to {MAX_INDEX - 1} for codes[{row}]"
                )
        self.costs = np.empty(self.table_count)
        self.outcomes = np.empty(self.table_count, np.int32)


cdef struct Score:
    double cost
    int32_t outcome


cdef inline bint build_byte_lookup(
    _TableScores scores, Py_ssize_t row, Py_ssize_t byte, Score* lookup
) noexcept nogil:
    """Write the score of each of a byte's 256 values. Return whether any is nonzero."""
    cdef Py_ssize_t bit, i, type_count = scores.evidence.shape[1]
    cdef double log_ratio
    cdef int32_t code
    cdef bint is_nonzero = False
    lookup[0] = Score(0.0, 0)
    for bit in range(8):
        log_ratio = scores.evidence[row, 8 * byte + bit] if 8 * byte + bit < type_count else 0.0
        code = scores.codes[row, 8 * byte + bit] if 8 * byte + bit < type_count else 0
        is_nonzero |= (log_ratio != 0.0) | (code != 0)
        for i in range(1 << bit):
            lookup[(1 << bit) + i].cost = lookup[i].cost + max_double(-log_ratio, 0.0)
            lookup[(1 << bit) + i].outcome = lookup[i].outcome + max(code, 0)
            lookup[i].cost += max_double(log_ratio, 0.0)
            lookup[i].outcome += max(-code, 0)
    return is_nonzero


cdef dispatched score_tables(_TableScores scores, Py_ssize_t row) noexcept nogil:
    """Set `scores.costs` and `scores.outcomes` for one row of evidence."""
    cdef Score[BYTES_PER_PASS][256] lookups
    cdef const uint8_t* byte_rows[BYTES_PER_PASS]
    cdef double[8] minima
    cdef double* costs = &scores.costs[0]
    cdef int32_t* outcomes = &scores.outcomes[0]
    cdef double min_cost
    cdef Score total
    cdef Py_ssize_t byte, h, i, pending_count = 0
    cdef Py_ssize_t table_count = scores.table_count, byte_count = scores.packed_tables.shape[0]
    for h in range(table_count):
        costs[h], outcomes[h] = 0.0, 0
    for byte in range(byte_count):
        byte_rows[pending_count] = &scores.packed_tables[byte, 0]
        pending_count += build_byte_lookup(scores, row, byte, lookups[pending_count])
        if pending_count == BYTES_PER_PASS or (pending_count and byte == byte_count - 1):
            for i in range(pending_count, BYTES_PER_PASS):
                byte_rows[i] = byte_rows[0]
                memset(lookups[i], 0, sizeof(lookups[i]))
            for h in range(table_count):
                total = lookups[0][byte_rows[0][h]]
                for i in range(1, BYTES_PER_PASS):
                    total.cost += lookups[i][byte_rows[i][h]].cost
                    total.outcome += lookups[i][byte_rows[i][h]].outcome
                costs[h] += total.cost
                outcomes[h] += total.outcome
            pending_count = 0
    for i in range(8):
        minima[i] = INFINITY
    for h in range(table_count // 8):
        for i in range(8):
            minima[i] = min_double(minima[i], costs[8 * h + i])
    for h in range(table_count - table_count % 8, table_count):
        minima[0] = min_double(minima[0], costs[h])
    for i in range(8):
        minima[0] = min_double(minima[0], minima[i])
    min_cost = minima[0]
    for h in range(table_count):
        costs[h] -= min_cost


cdef inline double compute_likelihood(double cost) noexcept nogil:
    """Return exp(−cost), bounded below so that its product with a mass is not denormal."""
    return compute_exp(-min_double(cost, 500.0))


cdef dispatched add_outcome_weights(
    _TableScores scores, const double* mass, double* output
) noexcept nogil:
    cdef double* weights = &scores.costs[0]  # overwrites the costs
    cdef const int32_t* outcomes = &scores.outcomes[0]
    cdef Py_ssize_t h
    for h in range(scores.table_count):
        weights[h] = mass[h] * compute_likelihood(weights[h])
    for h in range(scores.table_count):
        output[outcomes[h]] += weights[h]


def compute_outcome_weights(
    packed_tables, const double[::1] mass not None, evidence, codes, Py_ssize_t outcome_count
):
    """Return the unnormalized posterior weight of each outcome, as (rows, outcomes)."""
    cdef _TableScores scores = _TableScores(packed_tables, evidence, codes, outcome_count)
    validate_dimensions("mass", mass.shape, (scores.table_count,))
    cdef double[:, ::1] output = np.zeros((scores.row_count, outcome_count))
    cdef Py_ssize_t row
    with nogil:
        for row in range(scores.row_count):
            score_tables(scores, row)
            add_outcome_weights(scores, &mass[0], &output[row, 0])
    return np.asarray(output)


cdef dispatched write_extrapolated_mass(
    const double[::1] mass, const double[:, ::1] slopes, const double[::1] shift, double* output
) noexcept nogil:
    cdef const double* slope_row
    cdef Py_ssize_t h, coordinate, table_count = mass.shape[0]
    for coordinate in range(shift.shape[0]):
        slope_row = &slopes[coordinate, 0]
        for h in range(table_count):
            output[h] += slope_row[h] * shift[coordinate]
    for h in range(table_count):
        output[h] = mass[h] * compute_exp(max_double(min_double(output[h], 100.0), -100.0))


def extrapolate_mass(
    const double[::1] mass not None, const double[:, ::1] slopes not None,
    const double[::1] shift not None,
):
    """Return mass·exp(shift @ slopes), where `slopes` is the (coordinates, tables) log gradient."""
    if mass.shape[0] == 0:
        raise ValueError("mass has shape (0,); expected at least 1 table")
    validate_dimensions("slopes", slopes.shape, (shift.shape[0], mass.shape[0]))
    result = np.zeros(mass.shape[0])
    cdef double[::1] output = result
    write_extrapolated_mass(mass, slopes, shift, &output[0])
    return result


def compute_smoothed_histogram(
    packed_tables, const double[::1] mass not None, evidence, codes, Py_ssize_t outcome_count,
    Py_ssize_t bin_count,
):
    """Return a histogram of prior mass by cost, as (rows, outcomes, bins). Costs are clamped.

    A quadratic B-spline distributes each table's mass over three bins, which multiplies every
    Σ mass·exp(−s·bin) by the same factor, to within s³/100.
    """
    cdef _TableScores scores = _TableScores(packed_tables, evidence, codes, outcome_count)
    validate_dimensions("mass", mass.shape, (scores.table_count,))
    if bin_count < 3:
        raise ValueError(f"bin_count is {bin_count}; expected at least 3")
    cdef double[:, :, ::1] histogram = np.zeros((scores.row_count, outcome_count, bin_count))
    cdef double* bins
    cdef double position, fraction
    cdef Py_ssize_t row, h, first_bin
    with nogil:
        for row in range(scores.row_count):
            score_tables(scores, row)
            for h in range(scores.table_count):
                position = min_double(scores.costs[h], bin_count - 3) + 0.5
                first_bin = <Py_ssize_t>position
                bins = &histogram[row, scores.outcomes[h], first_bin]
                fraction = position - first_bin
                bins[0] += mass[h] * 0.5 * (1.0 - fraction) * (1.0 - fraction)
                bins[1] += mass[h] * (0.5 + fraction * (1.0 - fraction))
                bins[2] += mass[h] * 0.5 * fraction * fraction
    return np.asarray(histogram)


cdef dispatched write_bin_indices(
    _TableScores scores, int32_t bin_count, int32_t* indices
) noexcept nogil:
    cdef const double* costs = &scores.costs[0]
    cdef const int32_t* outcomes = &scores.outcomes[0]
    cdef Py_ssize_t h
    for h in range(scores.table_count):
        indices[h] = outcomes[h] * bin_count + <int32_t>(min_double(costs[h], bin_count - 1) + 0.5)


cdef class HistogramIndex:
    """The index of each table in each row of a histogram of rounded costs, independent of mass.

    The histogram is (rows, outcomes, bins). The last bin includes all larger costs.
    """
    cdef int32_t[:, ::1] indices  # [row, table]
    cdef Py_ssize_t row_count, table_count, outcome_count, bin_count
    cdef readonly Py_ssize_t nbytes

    def __cinit__(self, packed_tables, evidence, codes, int32_t outcome_count, int32_t bin_count):
        cdef _TableScores scores = _TableScores(packed_tables, evidence, codes, outcome_count)
        cdef Py_ssize_t row
        self.row_count, self.table_count = scores.row_count, scores.table_count
        self.outcome_count, self.bin_count = outcome_count, bin_count
        self.nbytes = sizeof(int32_t) * self.row_count * self.table_count
        if not 0 < self.outcome_count * self.bin_count < MAX_INDEX:
            raise ValueError(
                f"outcome_count × bin_count is {outcome_count} × {bin_count}; "
                f"expected 1 to {MAX_INDEX - 1}"
            )
        self.indices = np.empty((self.row_count, self.table_count), np.int32)
        with nogil:
            for row in range(self.row_count):
                score_tables(scores, row)
                write_bin_indices(scores, bin_count, &self.indices[row, 0])

    def compute_histogram(self, const double[::1] mass not None):
        """Return the histogram: the total `mass` of the tables in each bin."""
        validate_dimensions("mass", mass.shape, (self.table_count,))
        cdef double[:, :, ::1] histogram = np.zeros(
            (self.row_count, self.outcome_count, self.bin_count)
        )
        cdef const int32_t* indices
        cdef double* sums
        cdef Py_ssize_t row, h
        with nogil:
            for row in range(self.row_count):
                indices, sums = &self.indices[row, 0], &histogram[row, 0, 0]
                for h in range(self.table_count):
                    sums[indices[h]] += mass[h]
        return np.asarray(histogram)

    def compute_table_maxima(self, const double[:, :, ::1] bin_values not None):
        """Return each table's maximum of `bin_values` over rows, and at least 0."""
        validate_dimensions(
            "bin_values", bin_values.shape, (self.row_count, self.outcome_count, self.bin_count)
        )
        cdef double[::1] maxima = np.zeros(self.table_count)
        cdef const int32_t* indices
        cdef const double* row_values
        cdef Py_ssize_t row, h
        with nogil:
            for row in range(self.row_count):
                indices, row_values = &self.indices[row, 0], &bin_values[row, 0, 0]
                for h in range(self.table_count):
                    maxima[h] = max_double(maxima[h], row_values[indices[h]])
        return np.asarray(maxima)


cdef inline void sum_posterior_mass(
    const double* mass, Py_ssize_t bin_count, const double* likelihood, double* output
) noexcept nogil:
    cdef double[NODES_PER_PASS] sums
    cdef Py_ssize_t bin_index, i
    for i in range(NODES_PER_PASS):
        sums[i] = 0.0
    for bin_index in range(bin_count):
        for i in range(NODES_PER_PASS):
            sums[i] += mass[bin_index] * likelihood[bin_index * NODES_PER_PASS + i]
    for i in range(NODES_PER_PASS):
        output[i] = sums[i]


cdef dispatched write_event_probabilities(
    const double[:, :, ::1] event_mass, const double[:, ::1] total_mass,
    const int64_t[:] query_steps, const int64_t[:, :] query_events, const double[:, :] bin_costs,
    double[:, :, ::1] output, const int64_t* used_bin_counts, double* likelihood,
) noexcept nogil:
    cdef double[NODES_PER_PASS] costs, numerator, normalizer
    cdef Py_ssize_t sequence, pass_index, first_node, width, bin_index, query, step, i
    cdef Py_ssize_t node_count = bin_costs.shape[1]
    for sequence in range(bin_costs.shape[0]):
        for pass_index in range((node_count + NODES_PER_PASS - 1) // NODES_PER_PASS):
            first_node = pass_index * NODES_PER_PASS
            width, step = min(node_count - first_node, <Py_ssize_t>NODES_PER_PASS), -1
            for i in range(NODES_PER_PASS):
                costs[i] = bin_costs[sequence, first_node + min(i, width - 1)]
            for bin_index in range(total_mass.shape[1]):
                for i in range(NODES_PER_PASS):
                    likelihood[bin_index * NODES_PER_PASS + i] = compute_likelihood(
                        bin_index * costs[i]
                    )
            for query in range(query_steps.shape[0]):
                if query_steps[query] != step:
                    step = query_steps[query]
                    sum_posterior_mass(
                        &total_mass[step, 0], used_bin_counts[step], likelihood, normalizer
                    )
                sum_posterior_mass(
                    &event_mass[step, query_events[sequence, query], 0], used_bin_counts[step],
                    likelihood, numerator,
                )
                for i in range(width):
                    output[sequence, query, first_node + i] = numerator[i] / normalizer[i]


def compute_event_probabilities(
    const double[:, :, ::1] event_mass not None, const double[:, ::1] total_mass not None,
    const int64_t[:] query_steps not None, const int64_t[:, :] query_events not None,
    const double[:, :] bin_costs not None,
):
    """Return the posterior probability of each queried event, as (sequences, queries, nodes).

    `event_mass` (steps, events, bins) and `total_mass` (steps, bins) are histograms of prior mass.
    `query_steps` (queries) and `query_events` (sequences, queries) index them. `bin_costs`
    (sequences, nodes) is the width of a bin, in nats.
    """
    cdef Py_ssize_t step_count = total_mass.shape[0], bin_count = total_mass.shape[1]
    cdef Py_ssize_t sequence_count = bin_costs.shape[0], query_count = query_steps.shape[0]
    cdef Py_ssize_t sequence, query, step, event_count = event_mass.shape[1]
    if bin_count == 0:
        raise ValueError(f"total_mass has shape ({step_count}, 0); expected at least 1 column")
    validate_dimensions("event_mass", event_mass.shape, (step_count, event_count, bin_count))
    validate_dimensions("query_events", query_events.shape, (sequence_count, query_count))
    for query in range(query_count):
        if not 0 <= query_steps[query] < step_count:
            raise IndexError(
                f"query_steps[{query}] is {query_steps[query]}; expected 0 to {step_count - 1}"
            )
        for sequence in range(sequence_count):
            if not 0 <= query_events[sequence, query] < event_count:
                raise IndexError(
                    f"query_events[{sequence}, {query}] is {query_events[sequence, query]}; "
                    f"expected 0 to {event_count - 1}"
                )
    probabilities = np.empty((sequence_count, query_count, bin_costs.shape[1]))
    cdef double[:, :, ::1] output = probabilities
    cdef double[::1] likelihood = np.empty(bin_count * NODES_PER_PASS)
    # The number of bins in each step, without the trailing empty ones.
    cdef int64_t[::1] used_bin_counts = np.empty(step_count + 1, np.int64)
    with nogil:
        for step in range(step_count):
            used_bin_counts[step] = bin_count
            while used_bin_counts[step] and total_mass[step, used_bin_counts[step] - 1] == 0.0:
                used_bin_counts[step] -= 1
        write_event_probabilities(
            event_mass, total_mass, query_steps, query_events, bin_costs, output,
            &used_bin_counts[0], &likelihood[0],
        )
    return probabilities
