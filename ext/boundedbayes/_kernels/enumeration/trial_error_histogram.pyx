"""Beliefs of agents that saw the same examples, with label log odds that differ between trials.

With log odds s, a hypothesis whose error counts by trial are k (its error pattern) has the
likelihood e^(-s·k). So one histogram of prior mass by pattern and output serves all those agents.
"""
import numpy as np

from libc.stdint cimport int32_t, int64_t, uint64_t

from boundedbayes._kernels.common.simd cimport align_scratch, dispatched, compute_exp


cdef enum:
    BLOCK_SIZE = 16  # agents per block; a short block is padded, so all run the same instructions
    # A key has three bit fields. From the lowest: output, pattern index, table row.
    OUTPUT_BITS = 16
    MAX_PATTERNS = 1 << 20
    ROW_SHIFT = OUTPUT_BITS + 20


cdef struct Bin:
    double mass
    float coarse_fraction  # of `mass`, under a cut ten times coarser
    int32_t column  # the output; in a pattern's `total`, the error count on the last trial


cdef struct ErrorPattern:
    Bin total
    int32_t early_index, late_index  # mixed-radix error counts of each half of the trials
    Py_ssize_t bin_stop  # the end of its range in `bins`


BIN_DTYPE = np.dtype([("mass", "f8"), ("coarse_fraction", "f4"), ("column", "i4")])
PATTERN_DTYPE = np.dtype(
    [("total", BIN_DTYPE), ("early_index", "i4"), ("late_index", "i4"), ("bin_stop", np.intp)]
)


cdef class TrialErrorHistogram:
    """The mass of truth tables by error pattern on `net_labels` and by output on `test_types`.

    `net_labels` is (trials, stimulus types): positive minus negative labels. `coarse_mass` is the
    mass under a coarser cut. A table is omitted only if its posterior probability is below
    `threshold` for all log odds.
    """
    cdef Bin[::1] bins
    cdef ErrorPattern[::1] patterns
    cdef int64_t[::1] radices  # [trial]: the number of possible error counts
    cdef Py_ssize_t early_trial_count, early_pattern_count, late_pattern_count, output_count
    cdef readonly Py_ssize_t nbytes

    def __cinit__(
        self, const uint64_t[:, ::1] masks not None, const double[::1] mass not None,
        const double[::1] coarse_mass not None, net_labels not None, test_types not None,
        double threshold,
    ):
        cdef Py_ssize_t table_count = masks.shape[0], word_count = masks.shape[1]
        cdef Py_ssize_t test_size = len(test_types)
        cdef int64_t max_table_count = (<int64_t>1 << 63 - ROW_SHIFT) - 1
        net_labels = np.asarray(net_labels, np.int64)
        trial_count, type_count = net_labels.shape
        self.radices = radices = abs(net_labels).sum(axis=1) + 1
        if not 0 < table_count == mass.shape[0] == coarse_mass.shape[0] <= max_table_count:
            raise ValueError(
                f"masks, mass and coarse_mass have lengths {table_count}, {mass.shape[0]} and "
                f"{coarse_mass.shape[0]}; expected one length from 1 to {max_table_count}"
            )
        if not net_labels.size or type_count > 64 * word_count:
            raise ValueError(
                f"net_labels has shape {net_labels.shape}; expected at least 1 trial and "
                f"1 to {64 * word_count} stimulus types"
            )
        if radices.prod(dtype=float) > MAX_PATTERNS:
            raise ValueError(
                f"net_labels has {radices.prod(dtype=float):.0f} error patterns; "
                f"expected at most {<int>MAX_PATTERNS}"
            )
        if test_size > OUTPUT_BITS:
            raise ValueError(
                f"test_types has length {test_size}; expected at most {<int>OUTPUT_BITS}"
            )
        if not threshold >= 0.0:
            raise ValueError(f"threshold is {threshold}; expected at least 0")
        self.early_trial_count, self.output_count = trial_count // 2, 1 << test_size
        self.early_pattern_count = radices[:self.early_trial_count].prod()
        self.late_pattern_count = radices[self.early_trial_count:].prod()

        # A table's key is linear in the bits of its mask, so it is a sum over byte lookups.
        trial_strides = radices.prod() // radices.cumprod() << OUTPUT_BITS
        bit_increments = np.zeros(64 * word_count, np.int64)
        bit_increments[:type_count] = -trial_strides @ net_labels
        np.add.at(bit_increments[:type_count], test_types, 1 << np.arange(test_size))
        lookup = bit_increments.reshape(-1, 8) @ (np.arange(256) >> np.arange(8)[:, None] & 1)
        lookup[0] += (trial_strides @ np.maximum(net_labels, 0)).sum()
        keys, pattern_mass = np.empty(table_count, np.int64), np.zeros(radices)
        compute_keys(masks, mass, lookup[:(type_count + 7) // 8], keys, pattern_mass.ravel())
        # Tables with no more errors than a pattern on any trial have at least its likelihood.
        for trial in range(trial_count):
            pattern_mass.cumsum(axis=trial, out=pattern_mass)
        self.fill_bins(keys, mass, coarse_mass, threshold * pattern_mass.ravel())
        self.nbytes = self.bins.nbytes + self.patterns.nbytes

    cdef fill_bins(
        self, int64_t[::1] keys, const double[::1] mass, const double[::1] coarse_mass,
        const double[::1] min_mass_by_pattern,
    ):
        cdef Py_ssize_t row, key_count = 0, pattern_limit = min_mass_by_pattern.shape[0]
        with nogil:
            for row in range(keys.shape[0]):
                keys[key_count] = row << ROW_SHIFT | keys[row]
                key_count += mass[row] > min_mass_by_pattern[get_pattern_index(keys[key_count])]
        if not key_count:
            raise ValueError("mass has no value above the threshold")
        cdef int64_t[::1] sorted_keys = np.empty(key_count, np.int64)
        cdef int32_t[::1] key_offsets = np.zeros(pattern_limit + 1, np.int32)
        cdef int32_t[::1] last_bin_by_output = np.full(self.output_count, -1, np.int32)
        cdef Bin[::1] bins = np.empty(key_count, BIN_DTYPE)
        cdef ErrorPattern[::1] patterns = np.empty(min(key_count, pattern_limit), PATTERN_DTYPE)
        cdef Py_ssize_t i, pattern_index, first_bin, bin_index
        cdef Py_ssize_t start = 0, bin_count = 0, pattern_count = 0
        cdef Py_ssize_t last_radix = self.radices[self.radices.shape[0] - 1]
        cdef int32_t output
        cdef double total, coarse_total
        cdef double[::1] coarse_sums = np.empty(self.output_count)
        with nogil:
            for i in range(key_count):
                key_offsets[get_pattern_index(keys[i]) + 1] += 1
            for pattern_index in range(pattern_limit):
                key_offsets[pattern_index + 1] += key_offsets[pattern_index]
            for i in range(key_count):  # a counting sort by pattern
                pattern_index = get_pattern_index(keys[i])
                sorted_keys[key_offsets[pattern_index]] = keys[i]
                key_offsets[pattern_index] += 1
            for pattern_index in range(pattern_limit):
                if key_offsets[pattern_index] == start:
                    continue
                first_bin, total, coarse_total = bin_count, 0.0, 0.0
                for i in range(start, key_offsets[pattern_index]):
                    row = sorted_keys[i] >> ROW_SHIFT
                    output = sorted_keys[i] & (1 << OUTPUT_BITS) - 1
                    if last_bin_by_output[output] < first_bin:
                        last_bin_by_output[output] = bin_count
                        coarse_sums[bin_count - first_bin] = 0.0
                        bins[bin_count] = Bin(0.0, 0.0, output)
                        bin_count += 1
                    bin_index = last_bin_by_output[output]
                    bins[bin_index].mass += mass[row]
                    coarse_sums[bin_index - first_bin] += coarse_mass[row]
                for i in range(first_bin, bin_count):
                    bins[i].coarse_fraction = coarse_sums[i - first_bin] / bins[i].mass
                    total += bins[i].mass
                    coarse_total += coarse_sums[i - first_bin]
                patterns[pattern_count] = ErrorPattern(
                    Bin(total, coarse_total / total, pattern_index % last_radix),
                    pattern_index // self.late_pattern_count,
                    pattern_index % self.late_pattern_count, bin_count,
                )
                start, pattern_count = key_offsets[pattern_index], pattern_count + 1
        self.bins, self.patterns = bins[:bin_count].copy(), patterns[:pattern_count].copy()

    def compute_error_weights(self, const double[:, ::1] log_odds not None, bint use_coarse=False):
        """Each agent's weight by error count on the last trial. `log_odds` is (agents, trials)."""
        cdef Py_ssize_t last_radix = self.radices[self.radices.shape[0] - 1]
        return self.compute_weights(log_odds, use_coarse, True, last_radix)

    def compute_predictives(self, const double[:, ::1] log_odds not None, bint use_coarse=False):
        """Each agent's probability of each output; all 0 if its total weight is 0."""
        return self.compute_weights(log_odds, use_coarse, False, self.output_count)

    cdef compute_weights(
        self, const double[:, ::1] log_odds, bint use_coarse, bint by_error_count,
        Py_ssize_t column_count,
    ):
        if log_odds.shape[1] != self.radices.shape[0]:
            raise ValueError(
                f"log_odds has {log_odds.shape[1]} columns; "
                f"expected {self.radices.shape[0]}, one for each trial"
            )
        weights = np.empty((log_odds.shape[0], column_count))
        cdef double[:, ::1] weight_view = weights
        cdef double[::1] scratch = np.empty(
            (self.early_pattern_count + self.late_pattern_count + column_count + 1) * BLOCK_SIZE
        )
        with nogil:
            accumulate_weights(
                self, log_odds, use_coarse, by_error_count, weight_view, align_scratch(&scratch[0])
            )
        return weights


cdef inline int64_t get_pattern_index(int64_t key) noexcept nogil:
    return key >> OUTPUT_BITS & MAX_PATTERNS - 1


cdef compute_keys(
    const uint64_t[:, ::1] masks, const double[::1] mass, const int64_t[:, ::1] lookup,
    int64_t[::1] keys, double[::1] pattern_mass,
):
    """Write each table's pattern and output to `keys`, and add its mass to `pattern_mass`."""
    cdef Py_ssize_t row, word, byte, full_word_count = lookup.shape[0] // 8
    cdef const int64_t* increments
    cdef int64_t key
    with nogil:
        for row in range(masks.shape[0]):
            key, increments = 0, &lookup[0, 0]
            for word in range(full_word_count):
                for byte in range(8):
                    key += increments[256 * byte + (masks[row, word] >> 8 * byte & 255)]
                increments += 8 * 256
            for byte in range(lookup.shape[0] & 7):
                key += increments[256 * byte + (masks[row, full_word_count] >> 8 * byte & 255)]
            keys[row] = key
            pattern_mass[key >> OUTPUT_BITS] += mass[row]


cdef inline void tabulate_likelihoods(
    TrialErrorHistogram self, const double[:, ::1] log_odds, Py_ssize_t first_agent,
    Py_ssize_t start_trial, Py_ssize_t stop_trial, double* likelihoods,
) noexcept nogil:
    """Write e^(-s·k) for every pattern k on a range of trials, as [pattern, BLOCK_SIZE]."""
    cdef double[BLOCK_SIZE] error_odds
    cdef Py_ssize_t trial, pattern, i, pattern_count = 1
    for i in range(BLOCK_SIZE):
        likelihoods[i] = 1.0
    for trial in range(stop_trial - 1, start_trial - 1, -1):
        for i in range(BLOCK_SIZE):
            error_odds[i] = log_odds[min(first_agent + i, log_odds.shape[0] - 1), trial]
        for i in range(BLOCK_SIZE):
            error_odds[i] = compute_exp(-error_odds[i])
        for pattern in range(pattern_count, pattern_count * self.radices[trial]):
            for i in range(BLOCK_SIZE):
                likelihoods[pattern * BLOCK_SIZE + i] = (
                    likelihoods[(pattern - pattern_count) * BLOCK_SIZE + i] * error_odds[i]
                )
        pattern_count *= self.radices[trial]


cdef dispatched accumulate_weights(
    TrialErrorHistogram self, const double[:, ::1] log_odds, bint use_coarse, bint by_error_count,
    double[:, ::1] weights, double* sums,
) noexcept nogil:
    cdef Py_ssize_t pattern_index, column, i, start = 0, column_count = weights.shape[1]
    cdef double* early_likelihoods = sums + column_count * BLOCK_SIZE
    cdef double* late_likelihoods = early_likelihoods + self.early_pattern_count * BLOCK_SIZE
    cdef double[BLOCK_SIZE] likelihood, new_sums, total
    cdef const ErrorPattern* pattern
    cdef const Bin* current_bin
    cdef const Bin* stop_bin
    cdef double* column_sums
    cdef double mass, scale
    while start < log_odds.shape[0]:
        tabulate_likelihoods(self, log_odds, start, 0, self.early_trial_count, early_likelihoods)
        tabulate_likelihoods(
            self, log_odds, start, self.early_trial_count, log_odds.shape[1], late_likelihoods
        )
        for i in range(column_count * BLOCK_SIZE):
            sums[i] = 0.0
        current_bin = &self.bins[0]
        for pattern_index in range(self.patterns.shape[0]):
            pattern = &self.patterns[pattern_index]
            for i in range(BLOCK_SIZE):
                likelihood[i] = (
                    early_likelihoods[pattern.early_index * BLOCK_SIZE + i]
                    * late_likelihoods[pattern.late_index * BLOCK_SIZE + i]
                )
            current_bin = &pattern.total if by_error_count else current_bin
            stop_bin = current_bin + 1 if by_error_count else &self.bins[0] + pattern.bin_stop
            while current_bin < stop_bin:
                mass = current_bin.mass
                mass = mass * current_bin.coarse_fraction if use_coarse else mass
                column_sums = sums + current_bin.column * BLOCK_SIZE
                for i in range(BLOCK_SIZE):  # GCC vectorises this only as two loops
                    new_sums[i] = column_sums[i] + mass * likelihood[i]
                for i in range(BLOCK_SIZE):
                    column_sums[i] = new_sums[i]
                current_bin += 1
        for i in range(BLOCK_SIZE):
            total[i] = 0.0
        for column in range(column_count):
            for i in range(BLOCK_SIZE):
                total[i] += sums[column * BLOCK_SIZE + i]
        for i in range(min(BLOCK_SIZE, log_odds.shape[0] - start)):
            scale = 1.0 if by_error_count or total[i] == 0.0 else 1.0 / total[i]
            for column in range(column_count):
                weights[start + i, column] = sums[column * BLOCK_SIZE + i] * scale
        start += BLOCK_SIZE
