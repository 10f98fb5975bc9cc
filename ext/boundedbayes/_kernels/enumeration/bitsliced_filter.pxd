"""A bit-sliced adder that finds the truth tables of a tile whose cost is within a limit.

A table's cost is its negative log likelihood, relative to a perfect fit. A tile has shape
[stimulus type, TILE_WORDS], with one bit per table.
"""
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t, int64_t, uint64_t

from boundedbayes._kernels.common.simd cimport max_double, min_double, popcount, prefetch


cdef enum:
    TILE_WORDS = 32  # GCC unrolls a shorter loop instead of vectorising it
    TILE_SIZE = 64 * TILE_WORDS
    LIMIT_DIGITS = 6  # binary digits of the cost limit; a larger limit gets a larger step size
    OVERFLOW_DIGIT = LIMIT_DIGITS  # marks a group in which a single error exceeds the limit


cdef struct CostTerm:
    Py_ssize_t stimulus_type
    double cost
    int32_t expected_bit, step_count


cdef struct AdderGroup:
    # Up to 8 columns. Each adds 1 to `digit` of the cost of every table that has an error in it.
    Py_ssize_t digit, column_count
    Py_ssize_t[8] column_offsets
    uint64_t[8] expected_bits


cdef struct CostFilter:
    CostTerm* terms  # one per stimulus type with nonzero evidence
    Py_ssize_t term_count
    uint64_t* label_masks  # two masks: the types with nonzero evidence, then with positive evidence
    double min_term_cost, min_step_size
    double max_log_weight  # of the tables scanned so far
    double log_threshold  # the smallest retained log weight, relative to `max_log_weight`
    CostTerm* inner_terms  # the terms that depend on the inner table of the current `PairScan`
    Py_ssize_t inner_term_count
    # The adder, which is valid while the cost limit is `max_steps` steps of `step_size`.
    AdderGroup* groups
    Py_ssize_t group_count, max_steps, digit_count
    double step_size


cdef struct PairScan:
    # The tables (inner & and_mask) ^ xor_mask of one outer table. The identity scans plain tables.
    const uint64_t* and_mask
    const uint64_t* xor_mask
    double outer_mass
    double outer_coarse_mass
    double max_inner_mass
    double mass_factor  # prior mass per unit of joint mass
    double cut
    double min_joint_mass
    double log_max_inner_mass
    double log_min_inner_mass  # ln(min_joint_mass / outer_mass)
    double log_mass_offset  # ln(mass_factor · outer_mass)
    int64_t derivation_prefix  # a hypothesis's `derivation` without the inner row; 0 if no pair


cdef inline Py_ssize_t get_max_group_count(Py_ssize_t type_count) noexcept nogil:
    return (LIMIT_DIGITS + 1) * (type_count // 8 + 3)


cdef inline double get_min_log_weight(const CostFilter* self) noexcept nogil:
    """The smallest log weight that is retained."""
    return self.max_log_weight + self.log_threshold


cdef inline uint64_t get_bit(const uint64_t* mask, Py_ssize_t index) noexcept nogil:
    return (mask[index >> 6] >> (index & 63)) & 1


cdef inline double compute_outer_cost(
    const CostFilter* self, const PairScan* scan, Py_ssize_t word_count, double cost_limit
) noexcept nogil:
    """The cost on the types that the outer table determines, or any value above `cost_limit`."""
    cdef double cost = 0.0
    cdef const CostTerm* term
    cdef Py_ssize_t i, error_count = 0
    for i in range(word_count):
        error_count += popcount(
            ~scan.and_mask[i] & self.label_masks[i]
            & (scan.xor_mask[i] ^ self.label_masks[word_count + i])
        )
    if not error_count or error_count * self.min_term_cost > cost_limit:
        return INFINITY if error_count else 0.0
    for i in range(self.term_count):
        term = self.terms + i
        cost += term.cost * (
            ~get_bit(scan.and_mask, term.stimulus_type)
            & (get_bit(scan.xor_mask, term.stimulus_type) ^ term.expected_bit)
        )
    return cost


cdef inline void select_inner_terms(CostFilter* self, const PairScan* scan) noexcept nogil:
    """Set `inner_terms` for `scan`, and invalidate the adder."""
    cdef const CostTerm* term
    cdef Py_ssize_t i, selected_count = 0
    for i in range(self.term_count):
        term = self.terms + i
        self.inner_terms[selected_count] = CostTerm(
            term.stimulus_type, term.cost,
            get_bit(scan.xor_mask, term.stimulus_type) ^ term.expected_bit, 0,
        )
        selected_count += get_bit(scan.and_mask, term.stimulus_type)
    self.inner_term_count, self.max_steps = selected_count, -1


cdef inline void append_column(
    CostFilter* self, Py_ssize_t digit, Py_ssize_t column_offset, uint64_t expected_bits
) noexcept nogil:
    cdef AdderGroup* group = self.groups + self.group_count - 1
    if not self.group_count or group.digit != digit or group.column_count == 8:
        group += 1
        group.digit, group.column_count = digit, 0
        self.group_count += 1
    group.column_offsets[group.column_count] = column_offset
    group.expected_bits[group.column_count] = expected_bits
    group.column_count += 1


cdef inline void build_adder(CostFilter* self) noexcept nogil:
    """Assign `inner_terms` to groups. Costs are rounded down, so there are no false rejections."""
    cdef Py_ssize_t i, k, digit, step_count, limit_digits = 0, total_steps = 0, used_digits = 0
    cdef double steps_per_nat = 1.0 / self.step_size
    cdef CostTerm* term
    cdef AdderGroup remainder
    while self.max_steps >> limit_digits:
        limit_digits += 1
    for i in range(self.inner_term_count):
        term = self.inner_terms + i
        step_count = <Py_ssize_t>min_double(term.cost * steps_per_nat + 1e-6, 1 << LIMIT_DIGITS)
        if step_count > self.max_steps:
            step_count = 1 << limit_digits
        term.step_count = step_count
        used_digits |= step_count
    self.group_count = self.digit_count = 0
    for digit in range(limit_digits, -1, -1):
        # A remainder of up to 4 columns is added twice to the next lower digit, to save a group.
        remainder.column_count = 0
        if self.group_count and self.groups[self.group_count - 1].digit != OVERFLOW_DIGIT:
            if self.groups[self.group_count - 1].column_count <= 4:
                self.group_count -= 1
                remainder = self.groups[self.group_count]
        for k in range(2 * remainder.column_count):
            append_column(
                self, digit, remainder.column_offsets[k >> 1], remainder.expected_bits[k >> 1]
            )
        if not used_digits >> digit & 1:
            continue
        for i in range(self.inner_term_count):
            term = self.inner_terms + i
            if term.step_count >> digit & 1:
                total_steps += 1 << digit
                append_column(
                    self, OVERFLOW_DIGIT if digit == limit_digits else digit,
                    term.stimulus_type * TILE_WORDS, -<uint64_t>term.expected_bit,
                )
    if total_steps <= self.max_steps:
        self.group_count = 0
    for i in range(self.group_count):
        if self.groups[i].digit != OVERFLOW_DIGIT:
            self.digit_count = max(self.digit_count, limit_digits, self.groups[i].digit + 3)


cdef inline uint64_t add_two_bits(uint64_t* digit, uint64_t x, uint64_t y) noexcept nogil:
    """A full adder: add `x` and `y` to `digit`, and return the carry."""
    cdef uint64_t half_sum = x ^ y, carry = (x & y) | (digit[0] & half_sum)
    digit[0] ^= half_sum
    return carry


cdef inline uint64_t add_eight_bits(uint64_t* digits, const uint64_t* bits) noexcept nogil:
    """Add 8 `bits` to 3 `digits`, TILE_WORDS apart, and return the carry (Harley and Seal)."""
    cdef uint64_t ones = digits[0], twos = digits[TILE_WORDS], fours = digits[2 * TILE_WORDS]
    cdef uint64_t twos_a = add_two_bits(&ones, bits[0], bits[1])
    cdef uint64_t twos_b = add_two_bits(&ones, bits[2], bits[3])
    cdef uint64_t fours_a = add_two_bits(&twos, twos_a, twos_b)
    twos_a = add_two_bits(&ones, bits[4], bits[5])
    twos_b = add_two_bits(&ones, bits[6], bits[7])
    cdef uint64_t fours_b = add_two_bits(&twos, twos_a, twos_b)
    cdef uint64_t eights = add_two_bits(&fours, fours_a, fours_b)
    digits[0], digits[TILE_WORDS], digits[2 * TILE_WORDS] = ones, twos, fours
    return eights


cdef inline void filter_tile(
    CostFilter* self, const uint64_t* tile, const uint64_t* zero_column,
    Py_ssize_t prefetch_offset, double cost_limit, uint64_t* candidates,
) noexcept nogil:
    """Set the bit in `candidates` of each table in `tile` whose cost may be within `cost_limit`."""
    cdef uint64_t[LIMIT_DIGITS + 3][TILE_WORDS] digits
    cdef uint64_t[TILE_WORDS] rejected, carry
    cdef uint64_t[8] expected_bits, errors
    cdef const uint64_t* columns[8]
    cdef const AdderGroup* group
    cdef uint64_t all_rejected, rejected_word
    cdef double step_size = self.min_step_size
    cdef Py_ssize_t group_index, k, digit, word, max_steps
    if cost_limit < 0.0:
        return
    cost_limit = min_double(cost_limit, 1e20)
    while cost_limit >= step_size * (1 << LIMIT_DIGITS):
        step_size *= 2.0
    max_steps = <Py_ssize_t>(cost_limit / step_size)
    if max_steps != self.max_steps or step_size != self.step_size:
        self.max_steps, self.step_size = max_steps, step_size
        build_adder(self)
    for word in range(TILE_WORDS):
        rejected[word] = 0
    # Counters start at 2^digit_count - 1 - max_steps, so a cost above the limit overflows.
    for digit in range(self.digit_count):
        for word in range(TILE_WORDS):
            digits[digit][word] = ((max_steps >> digit) & 1) - 1
    for group_index in range(self.group_count):
        group, all_rejected = self.groups + group_index, ~0ULL
        for k in range(8):
            columns[k], expected_bits[k] = zero_column, 0
            if k < group.column_count:
                columns[k] = tile + group.column_offsets[k]
                expected_bits[k] = group.expected_bits[k]
                for word in range(0, TILE_WORDS, 8):
                    prefetch(columns[k] + prefetch_offset + word)
        if group.digit == OVERFLOW_DIGIT:
            for word in range(TILE_WORDS):
                rejected_word = rejected[word]
                for k in range(8):
                    rejected_word |= columns[k][word] ^ expected_bits[k]
                rejected[word] = rejected_word
                all_rejected &= rejected_word
        else:
            digit = group.digit
            for word in range(TILE_WORDS):
                for k in range(8):
                    errors[k] = columns[k][word] ^ expected_bits[k]
                carry[word] = add_eight_bits(&digits[digit][word], errors)
            for digit in range(group.digit + 3, self.digit_count):
                for word in range(TILE_WORDS):
                    digits[digit][word], carry[word] = (
                        digits[digit][word] ^ carry[word], digits[digit][word] & carry[word]
                    )
            for word in range(TILE_WORDS):
                rejected[word] |= carry[word]
                all_rejected &= rejected[word]
        if not ~all_rejected:
            return
    for word in range(TILE_WORDS):
        candidates[word] |= ~rejected[word]


cdef inline int32_t count_trailing_zeros(uint64_t bits) noexcept nogil:
    return popcount(~bits & (bits - 1))


cdef inline Py_ssize_t list_set_bits(
    const uint64_t* words, Py_ssize_t word_count, int32_t first_index, int32_t* indices
) noexcept nogil:
    """Write `first_index` + the index of each set bit to `indices`, and return their count.

    `indices` needs capacity for one more element, which may be overwritten.
    """
    cdef int32_t[TILE_WORDS] nonzero_words
    cdef Py_ssize_t i, k, word, nonzero_count = 0, index_count = 0, stop
    cdef uint64_t bits
    for word in range(word_count):
        nonzero_words[nonzero_count] = <int32_t>word
        nonzero_count += words[word] != 0
    for i in range(nonzero_count):
        bits = words[nonzero_words[i]]
        stop = index_count + popcount(bits)
        while index_count < stop:  # most words need one iteration, so this branch is predictable
            for k in range(2):
                indices[index_count + k] = (
                    first_index + 64 * nonzero_words[i] + count_trailing_zeros(bits)
                )
                bits &= bits - 1
            index_count += 2
        index_count = stop
    return index_count


cdef inline void reset_filter(
    CostFilter* self, const double* evidence, Py_ssize_t type_count
) noexcept nogil:
    """Start a new scan with `evidence`, a log-likelihood ratio per stimulus type."""
    cdef Py_ssize_t i, word_count = (type_count + 63) // 64
    cdef double cost_ratio, min_cost = INFINITY, max_cost = 0.0
    self.max_log_weight, self.term_count = -INFINITY, 0
    for i in range(2 * word_count):
        self.label_masks[i] = 0
    for i in range(type_count):
        self.label_masks[i >> 6] |= <uint64_t>(evidence[i] != 0.0) << (i & 63)
        self.label_masks[word_count + (i >> 6)] |= <uint64_t>(evidence[i] > 0.0) << (i & 63)
        self.terms[self.term_count] = CostTerm(i, fabs(evidence[i]), evidence[i] > 0.0, 0)
        self.term_count += evidence[i] != 0.0
    for i in range(self.term_count):
        min_cost = min_double(min_cost, self.terms[i].cost)
        max_cost = max_double(max_cost, self.terms[i].cost)
    # Integer multiples of `min_cost` are counted exactly; other costs need a smaller step.
    self.min_step_size = self.min_term_cost = min_cost if self.term_count else 1.0
    for i in range(self.term_count):
        cost_ratio = min_double(self.terms[i].cost / min_cost + 1e-6, 1e15)
        if cost_ratio - <Py_ssize_t>cost_ratio > 2e-6:
            self.min_step_size = min_double(max_cost / 7.0, 0.5)
    self.min_step_size = max_double(self.min_step_size, 1e-6)
