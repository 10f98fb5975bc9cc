"""A truth table's costs and output, summed from one lookup table per byte of its mask."""
from libc.stdint cimport int32_t, uint8_t, uint64_t

from boundedbayes._kernels.common.simd cimport max_double
from boundedbayes._kernels.enumeration.bitsliced_filter cimport PairScan


cdef enum:
    BATCH_SIZE = 128  # the maximum `row_count` of `look_up_scores`


cdef struct Scores:
    # Negative log likelihoods, relative to a perfect fit: before the trial, on it, and after it.
    double previous_cost, current_cost, updated_cost
    double output  # bit i is the classification of test item i


cdef struct ByteLookup:
    Scores* tables  # [index into `byte_indices`, byte value]
    Py_ssize_t* byte_indices  # the mask bytes that affect the scores
    Py_ssize_t byte_count
    uint64_t* mask_buffer  # [word, BATCH_SIZE]


cdef inline void add_scores(Scores* total, const Scores* left, const Scores* right) noexcept nogil:
    total[0] = Scores(
        left.previous_cost + right.previous_cost, left.current_cost + right.current_cost,
        left.updated_cost + right.updated_cost, left.output + right.output,
    )


cdef inline void look_up_scores(
    const ByteLookup* self, const uint64_t* inner_masks, Py_ssize_t word_count,
    const PairScan* scan, const int32_t* rows, Py_ssize_t row_count, Scores* scores,
) noexcept nogil:
    """Write the `scores` of the tables in `rows`, reading three bytes of each mask per pass."""
    cdef Py_ssize_t i, word, first_byte, byte_index
    cdef uint64_t* masks = self.mask_buffer
    cdef const uint8_t* byte_values[3]
    cdef const Scores* table
    cdef Scores total
    cdef uint64_t and_mask, xor_mask
    for word in range(word_count):
        and_mask, xor_mask = scan.and_mask[word], scan.xor_mask[word]
        for i in range(row_count):
            masks[word * BATCH_SIZE + i] = (
                inner_masks[rows[i] * word_count + word] & and_mask ^ xor_mask
            )
    for first_byte in range(0, self.byte_count, 3):
        table = self.tables + 256 * first_byte
        for i in range(3):  # words are little-endian
            byte_index = self.byte_indices[first_byte + i]
            byte_values[i] = (
                <const uint8_t*>(masks + (byte_index >> 3) * BATCH_SIZE) + (byte_index & 7)
            )
        for i in range(row_count):
            add_scores(&total, table + byte_values[0][8 * i], table + 256 + byte_values[1][8 * i])
            add_scores(&total, &total, table + 512 + byte_values[2][8 * i])
            if first_byte:
                add_scores(&total, &total, scores + i)
            scores[i] = total


cdef inline void build_lookup(
    ByteLookup* self, const double* evidence, Py_ssize_t type_count, const int32_t* test_types,
    Py_ssize_t test_size,
) noexcept nogil:
    """Tabulate each mask byte's contribution to the scores. `evidence` is [3, type_count]."""
    cdef Scores[8] bit_scores
    cdef Scores increment, zero_mask_scores = Scores(0.0, 0.0, 0.0, 0.0)
    cdef Scores* table
    cdef Py_ssize_t byte_index, bit, i, stimulus_type
    cdef bint needs_table
    self.byte_count = 0
    for i in range(type_count):
        zero_mask_scores.previous_cost += max_double(evidence[i], 0.0)
        zero_mask_scores.current_cost += max_double(evidence[type_count + i], 0.0)
        zero_mask_scores.updated_cost += max_double(evidence[2 * type_count + i], 0.0)
    for byte_index in range((type_count + 7) // 8 + 3):
        # Tables of zeros pad `byte_count` to a positive multiple of 3.
        needs_table = 8 * byte_index >= type_count and (self.byte_count % 3 or not self.byte_count)
        for bit in range(8):
            stimulus_type, bit_scores[bit] = 8 * byte_index + bit, Scores(0.0, 0.0, 0.0, 0.0)
            if stimulus_type < type_count:
                increment = Scores(
                    -evidence[stimulus_type], -evidence[type_count + stimulus_type],
                    -evidence[2 * type_count + stimulus_type], 0.0,
                )
                needs_table |= (
                    (increment.previous_cost != 0.0) | (increment.current_cost != 0.0)
                    | (increment.updated_cost != 0.0)
                )
                bit_scores[bit] = increment
        for i in range(test_size):
            if test_types[i] >> 3 == byte_index and test_types[i] < type_count:
                bit_scores[test_types[i] & 7].output += 1 << i
                needs_table = True
        if needs_table:
            table = self.tables + 256 * self.byte_count
            table[0] = Scores(0.0, 0.0, 0.0, 0.0) if self.byte_count else zero_mask_scores
            self.byte_indices[self.byte_count] = byte_index if 8 * byte_index < type_count else 0
            self.byte_count += 1
            for bit in range(8):
                increment = bit_scores[bit]
                for i in range(1 << bit):
                    add_scores(table + (1 << bit) + i, table + i, &increment)
