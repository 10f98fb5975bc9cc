"""Reduction of pruned hypotheses to a predictive, truncation diagnostics and likelihood bins.

The diagnostics are the fraction of the weight that the coarse masses omit, the total variation
between the fine and coarse predictives, and the log total weight. A likelihood bin merges the
hypotheses that have the same likelihood on the current trial, which suffices to compute α and KL.
"""
import numpy as np

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t

from boundedbayes._kernels.common.simd cimport (
    LANES, dispatched, compute_exp_row, fill_row, max_double, min_double, compute_log,
)
from boundedbayes._kernels.enumeration.hypothesis_pruning cimport (
    UPDATED, Hypothesis, SortedHypotheses, PrunedHypotheses, is_in_posterior, validate_evidence,
)


cdef enum:
    BIN_COUNT = 4096  # equal bins over the range of costs; bin BIN_COUNT is for likelihood 0


cdef struct BinAccumulator:
    double log_scale  # the sums use weights relative to exp(log_scale)
    double weight_sum, weighted_cost_sum


cdef class PosteriorSummaryBuffer:
    """A buffer for `capacity` posterior summaries.

    Summary i has the rows `bin_offsets[i]` to `bin_offsets[i + 1]` of `likelihood_bins`, which is
    empty unless `compute_bins`. Its columns are the log weight before the trial and the trial's log
    likelihood. A cost of at least `elimination_cost` means likelihood 0.
    """
    cdef readonly object predictives, diagnostics, bin_offsets
    cdef double[:, ::1] _predictives, _diagnostics, _likelihood_bins
    cdef Py_ssize_t[::1] _bin_offsets
    cdef double[:, ::1] output_weights  # [output, fine or coarse]
    cdef int32_t[::1] accumulator_by_bin  # 1 + an index into `accumulators`, or 0 for an empty bin
    cdef int32_t[::1] bin_by_accumulator
    cdef double[:, ::1] accumulators  # a `BinAccumulator` per row
    cdef Py_ssize_t summary_count
    cdef double elimination_cost
    cdef bint compute_bins

    def __cinit__(
        self, Py_ssize_t capacity, int test_size, double elimination_cost, bint compute_bins
    ):
        self._predictives = self.predictives = np.empty((capacity, 1 << test_size))
        self._diagnostics = self.diagnostics = np.empty((capacity, 3))
        self._bin_offsets = self.bin_offsets = np.zeros(capacity + 1, np.intp)
        self.output_weights = np.empty((1 << test_size, 2))
        self.elimination_cost, self.compute_bins = elimination_cost, compute_bins
        self._likelihood_bins = np.empty((capacity * (BIN_COUNT + 1) if compute_bins else 0, 2))
        if compute_bins:
            self.accumulator_by_bin = np.zeros(BIN_COUNT + 1, np.int32)
            self.bin_by_accumulator = np.zeros(BIN_COUNT + 1, np.int32)
            self.accumulators = np.empty((BIN_COUNT + 1, 3))

    @property
    def likelihood_bins(self):
        return np.array(self._likelihood_bins[:self._bin_offsets[self.summary_count]])

    cdef validate_capacity(self, Py_ssize_t added_count, Py_ssize_t test_size):
        if self.summary_count + added_count > self._diagnostics.shape[0]:
            raise ValueError(
                f"{self.summary_count + added_count} summaries exceed the capacity of "
                f"{self._diagnostics.shape[0]}"
            )
        if 1 << test_size != self.output_weights.shape[0]:
            raise ValueError(
                f"test_size {test_size} gives {1 << test_size} outputs; "
                f"expected {self.output_weights.shape[0]}"
            )

    def append_summary(self, PrunedHypotheses hypotheses not None):
        self.validate_capacity(1, hypotheses.test_size)
        with nogil:
            write_summary(self, hypotheses)

    def prune_and_summarize(
        self, SortedHypotheses tables not None, const double[:, :, ::1] evidence not None,
        const int32_t[:, ::1] test_types not None, double threshold,
    ):
        """Prune `tables` for each row of `evidence` and `test_types`, and append the summaries."""
        cdef Py_ssize_t i, row_count = evidence.shape[0]
        if not 0 < row_count == test_types.shape[0] or not test_types.shape[1]:
            raise ValueError(
                f"test_types has shape ({test_types.shape[0]}, {test_types.shape[1]}) and evidence "
                f"has {row_count} rows; expected equal row counts and no empty axis"
            )
        self.validate_capacity(row_count, test_types.shape[1])
        cdef PrunedHypotheses hypotheses = PrunedHypotheses(
            tables, evidence[0], test_types[0], threshold
        )
        validate_evidence(&evidence[0, 0, 0], row_count * 3 * hypotheses.type_count)
        with nogil:
            for i in range(row_count):
                if i:
                    hypotheses.select_tables(tables, &evidence[i, 0, 0], &test_types[i, 0])
                write_summary(self, hypotheses)
        if hypotheses.is_out_of_memory:
            raise MemoryError


cdef inline void compute_predictive(
    PosteriorSummaryBuffer self, PrunedHypotheses hypotheses, double* predictive,
    double* diagnostics
) noexcept nogil:
    cdef double[LANES] log_likelihood, likelihood
    cdef double[2] new_weights
    cdef double* weights = &self.output_weights[0, 0]
    cdef double* weight_pair
    cdef double max_log_weight = hypotheses.filters[UPDATED].max_log_weight
    cdef double total = 0.0, coarse_total = 0.0, l1_distance = 0.0
    cdef const Hypothesis* entry
    cdef const Hypothesis* retained[LANES]
    cdef Py_ssize_t i, retained_count, start = 0, output_count = self.output_weights.shape[0]
    for i in range(2 * output_count):
        weights[i] = 0.0
    fill_row(log_likelihood, 0.0)
    while start < hypotheses.entry_count:
        retained_count = 0
        for i in range(start, min(start + LANES, hypotheses.entry_count)):
            retained[retained_count] = entry = hypotheses.entries + i
            log_likelihood[retained_count] = -entry.scores.updated_cost - max_log_weight
            retained_count += is_in_posterior(hypotheses, entry)
        compute_exp_row(log_likelihood, likelihood)
        for i in range(retained_count):
            weight_pair = weights + 2 * <Py_ssize_t>retained[i].scores.output
            new_weights[0] = weight_pair[0] + retained[i].mass * likelihood[i]
            new_weights[1] = weight_pair[1] + retained[i].coarse_mass * likelihood[i]
            weight_pair[0], weight_pair[1] = new_weights[0], new_weights[1]
        start += LANES
    for i in range(output_count):
        total += weights[2 * i]
        coarse_total += weights[2 * i + 1]
    for i in range(output_count):
        predictive[i] = weights[2 * i] * (1.0 / total)
        l1_distance += fabs(predictive[i] - weights[2 * i + 1] * (1.0 / coarse_total))
    diagnostics[0] = 1.0 - coarse_total / total
    diagnostics[1] = 0.5 * l1_distance if coarse_total else 1.0
    diagnostics[2] = max_log_weight + compute_log(total)


cdef inline Py_ssize_t compute_likelihood_bins(
    PosteriorSummaryBuffer self, PrunedHypotheses hypotheses, double* likelihood_bins
) noexcept nogil:
    """Write the nonempty bins to `likelihood_bins`, and return their count."""
    cdef double[LANES] log_weight, weight
    cdef BinAccumulator* lane_accumulators[LANES]
    cdef BinAccumulator* accumulators = <BinAccumulator*>&self.accumulators[0, 0]
    cdef BinAccumulator* accumulator
    cdef const Hypothesis* entries = hypotheses.entries
    cdef double cost, bins_per_nat, min_cost = INFINITY, max_cost = 0.0
    cdef double elimination_cost = self.elimination_cost
    cdef Py_ssize_t i, bin_index, lane_count, start = 0, used_count = 0
    for i in range(hypotheses.entry_count):
        cost = entries[i].scores.current_cost
        min_cost = min_double(min_cost, cost)
        max_cost = max_double(max_cost, cost * (cost < elimination_cost))
    bins_per_nat = (BIN_COUNT - 1) / max_double(max_cost - min_cost, 1e-6)
    while start < hypotheses.entry_count:
        lane_count, entries = min(LANES, hypotheses.entry_count - start), hypotheses.entries + start
        for i in range(lane_count):
            cost, bin_index = entries[i].scores.current_cost, BIN_COUNT
            if cost < elimination_cost:
                bin_index = <Py_ssize_t>((cost - min_cost) * bins_per_nat + 0.5)
            log_weight[i] = entries[i].log_mass - entries[i].scores.previous_cost
            if not self.accumulator_by_bin[bin_index]:
                accumulators[used_count] = BinAccumulator(-INFINITY, 0.0, 0.0)
                self.bin_by_accumulator[used_count] = <int32_t>bin_index
                used_count += 1
                self.accumulator_by_bin[bin_index] = <int32_t>used_count
            accumulator = accumulators + self.accumulator_by_bin[bin_index] - 1
            lane_accumulators[i] = accumulator
            if log_weight[i] > accumulator.log_scale + 300.0:  # the sums so far are negligible
                accumulator[0] = BinAccumulator(log_weight[i], 0.0, 0.0)
        for i in range(lane_count):
            log_weight[i] -= lane_accumulators[i].log_scale
        for i in range(lane_count, LANES):
            log_weight[i] = 0.0
        compute_exp_row(log_weight, weight)
        for i in range(lane_count):
            lane_accumulators[i].weight_sum += weight[i]
            lane_accumulators[i].weighted_cost_sum += weight[i] * entries[i].scores.current_cost
        start += LANES
    for i in range(used_count):
        accumulator, bin_index = accumulators + i, self.bin_by_accumulator[i]
        likelihood_bins[2 * i] = accumulator.log_scale + compute_log(accumulator.weight_sum)
        likelihood_bins[2 * i + 1] = (
            -accumulator.weighted_cost_sum / accumulator.weight_sum
            if bin_index < BIN_COUNT else -INFINITY
        )
        self.accumulator_by_bin[bin_index] = 0
    return used_count


cdef dispatched write_summary(
    PosteriorSummaryBuffer self, PrunedHypotheses hypotheses
) noexcept nogil:
    cdef Py_ssize_t row = self.summary_count, bin_offset = self._bin_offsets[self.summary_count]
    compute_predictive(self, hypotheses, &self._predictives[row, 0], &self._diagnostics[row, 0])
    if self.compute_bins:
        bin_offset += compute_likelihood_bins(
            self, hypotheses, &self._likelihood_bins[bin_offset, 0]
        )
    self._bin_offsets[row + 1] = bin_offset
    self.summary_count += 1
