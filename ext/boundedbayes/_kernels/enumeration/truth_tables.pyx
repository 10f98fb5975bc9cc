"""Interning of truth tables, and propagation of prior mass from operand pairs to their results."""
import numpy as np

from libc.math cimport fabs
from libc.stdint cimport int32_t, uint32_t, uint64_t

from boundedbayes._kernels.common.simd cimport max_double, prefetch


cdef enum:
    BATCH_SIZE = 32  # tables whose cache misses overlap
    MAX_ROW_COUNT = (1 << 29) - 1


cdef inline uint64_t hash_mask(const uint64_t* mask, Py_ssize_t word_count) noexcept nogil:
    cdef uint64_t hash_value = 0
    cdef Py_ssize_t word
    for word in range(word_count):
        hash_value = (hash_value ^ mask[word]) * 0x9E3779B97F4A7C15ULL
        hash_value = (hash_value ^ (hash_value >> 32)) * 0xBF58476D1CE4E5B9ULL
        hash_value ^= hash_value >> 29
    return hash_value


cdef class TruthTableIndex:
    """Assigns each distinct truth table an ID, in order of first appearance.

    IDs 2i and 2i + 1 are complements, and 0 is `nothing`. `full_mask` is the mask of `everything`.
    """
    cdef const uint64_t[::1] full_mask
    cdef uint64_t[:, ::1] stored_masks  # the tables with even IDs, in which bit 0 is clear
    cdef uint32_t[::1] slots  # open addressing: 1 + a row of `stored_masks`, or 0 if empty
    cdef Py_ssize_t row_count, word_count

    def __cinit__(self, const uint64_t[::1] full_mask not None):
        if full_mask.shape[0] == 0 or not full_mask[0] & 1:
            raise ValueError("full_mask must have bit 0 set: at least one stimulus type is needed")
        self.full_mask, self.word_count = full_mask, full_mask.shape[0]
        self.stored_masks = np.zeros((1, self.word_count), np.uint64)
        self.slots = np.zeros(1, np.uint32)
        self.intern_masks(np.zeros((1, self.word_count), np.uint64))

    @property
    def even_masks(self):
        return np.asarray(self.stored_masks[:self.row_count])

    def shrink_to_fit(self):
        """Free the unused capacity and the hash table. The next insertion rebuilds them."""
        self.slots = np.zeros(1, np.uint32)
        self.stored_masks = self.even_masks.copy()

    cdef reserve_rows(self, Py_ssize_t added_count):
        cdef Py_ssize_t row, required_count = self.row_count + added_count
        if required_count > MAX_ROW_COUNT:
            raise MemoryError(
                f"{required_count} truth tables exceed the limit of {<int>MAX_ROW_COUNT}"
            )
        if required_count > self.stored_masks.shape[0]:
            resized_masks = np.empty((2 * required_count, self.word_count), np.uint64)
            resized_masks[:self.row_count] = self.even_masks
            self.stored_masks = resized_masks
        if 2 * required_count > self.slots.shape[0]:
            self.slots = np.zeros(4 << int(required_count).bit_length(), np.uint32)
            with nogil:
                for row in range(self.row_count):
                    self.find_slot(&self.stored_masks[row, 0])[0] = row + 1

    cdef inline uint32_t* find_slot(self, const uint64_t* mask) noexcept nogil:
        """The slot that refers to `mask`, or the empty slot at which to insert it."""
        cdef uint64_t index_mask = self.slots.shape[0] - 1, difference
        cdef uint64_t index = hash_mask(mask, self.word_count) & index_mask
        cdef Py_ssize_t word
        while self.slots[index]:
            difference = 0
            for word in range(self.word_count):
                difference |= self.stored_masks[self.slots[index] - 1, word] ^ mask[word]
            if not difference:
                break
            index = (index + 1) & index_mask
        return &self.slots[index]

    cdef void assign_ids(
        self, uint64_t* masks, Py_ssize_t mask_count, int32_t* table_ids
    ) noexcept nogil:
        """Write the ID of each mask to `table_ids`. Overwrites `masks`."""
        cdef uint64_t* mask
        cdef uint32_t* slot
        cdef uint64_t is_complement
        cdef Py_ssize_t i, word
        for i in range(mask_count):
            mask = masks + i * self.word_count
            table_ids[i] = is_complement = mask[0] & 1
            for word in range(self.word_count):
                mask[word] = (mask[word] ^ -is_complement) & self.full_mask[word]
            prefetch(&self.slots[hash_mask(mask, self.word_count) & (self.slots.shape[0] - 1)])
        for i in range(mask_count):
            mask = masks + i * self.word_count
            slot = self.find_slot(mask)
            if not slot[0]:
                for word in range(self.word_count):
                    self.stored_masks[self.row_count, word] = mask[word]
                self.row_count += 1
                slot[0] = self.row_count
            table_ids[i] += 2 * (slot[0] - 1)

    def intern_masks(self, const uint64_t[:, ::1] masks not None):
        """The IDs of `masks`, which has shape (tables, words)."""
        if masks.shape[1] != self.word_count or masks.shape[0] == 0:
            raise ValueError(
                f"masks has shape ({masks.shape[0]}, {masks.shape[1]}); "
                f"expected at least 1 row of {self.word_count} words"
            )
        cdef uint64_t[:, ::1] mask_copy = np.array(masks)
        cdef int32_t[::1] table_ids = np.empty(masks.shape[0], np.int32)
        self.reserve_rows(masks.shape[0])
        self.assign_ids(&mask_copy[0, 0], masks.shape[0], &table_ids[0])
        return np.asarray(table_ids)

    def combine_tables(
        self, int operator_bits, const int32_t[::1] left_ids not None,
        const int32_t[::1] right_ids not None,
    ):
        """The IDs of `left op right`, where bit 2x + y of `operator_bits` is `x op y`."""
        cdef Py_ssize_t left_id, right_id, i, word, start = 0, batch_size
        cdef Py_ssize_t pair_count = left_ids.shape[0], table_count = 2 * self.row_count
        if right_ids.shape[0] != pair_count or not (
            are_in_range(left_ids, table_count) and are_in_range(right_ids, table_count)
        ):
            raise ValueError(
                f"left_ids and right_ids must each index {pair_count} numbered tables, "
                f"from 0 to {table_count - 1}"
            )
        cdef int32_t[::1] result_ids = np.empty(pair_count, np.int32)
        cdef uint64_t[:, ::1] batch = np.empty((BATCH_SIZE, self.word_count), np.uint64)
        cdef uint64_t x, y
        cdef uint64_t[4] case_masks  # [2x + y]: all bits equal `x op y`
        for i in range(4):
            case_masks[i] = -<uint64_t>((operator_bits >> i) & 1)
        self.reserve_rows(pair_count)
        with nogil:
            while start < pair_count:
                batch_size = min(BATCH_SIZE, pair_count - start)
                for i in range(batch_size):
                    left_id, right_id = left_ids[start + i], right_ids[start + i]
                    for word in range(self.word_count):
                        x = self.stored_masks[left_id >> 1, word] ^ -<uint64_t>(left_id & 1)
                        y = self.stored_masks[right_id >> 1, word] ^ -<uint64_t>(right_id & 1)
                        batch[i, word] = (
                            ~x & (~y & case_masks[0] | y & case_masks[1])
                            | x & (~y & case_masks[2] | y & case_masks[3])
                        )
                self.assign_ids(&batch[0, 0], batch_size, &result_ids[start])
                start += BATCH_SIZE
        return np.asarray(result_ids)


cdef bint are_in_range(const int32_t[::1] table_ids, Py_ssize_t table_count) noexcept nogil:
    cdef uint32_t is_out_of_range = 0, limit = table_count
    cdef Py_ssize_t i
    for i in range(table_ids.shape[0]):
        is_out_of_range |= <uint32_t>table_ids[i] >= limit
    return not is_out_of_range


def accumulate_pair_mass(
    double[::1] result_mass not None,
    const double[::1] left_mass not None,
    const double[::1] right_mass not None,
    const int32_t[::1] left_ids not None,
    const int32_t[::1] right_ids not None,
    const int32_t[::1] result_ids not None,
    double probability,
    bint mirrored,
):
    """Add `probability` × each pair's joint mass to `result_mass`.

    If `mirrored`, the pair (a, b) also represents (b, a).
    """
    cdef Py_ssize_t i, pair_count = result_ids.shape[0]
    cdef double off_diagonal_probability = 2.0 * probability if mirrored else probability
    if (left_ids.shape[0], right_ids.shape[0]) != (pair_count, pair_count) or not (
        are_in_range(left_ids, left_mass.shape[0])
        and are_in_range(right_ids, right_mass.shape[0])
        and are_in_range(result_ids, result_mass.shape[0])
    ):
        raise ValueError(
            f"left_ids, right_ids and result_ids must each index {pair_count} numbered tables, "
            f"below {left_mass.shape[0]}, {right_mass.shape[0]} and {result_mass.shape[0]}"
        )
    with nogil:
        for i in range(pair_count):
            result_mass[result_ids[i]] += (
                (probability if left_ids[i] == right_ids[i] else off_diagonal_probability)
                * left_mass[left_ids[i]] * right_mass[right_ids[i]]
            )


def apply_closure(
    const double[:, ::1] source_mass not None,
    const double[:, :, ::1] closure not None,
    double[:, ::1] mass not None,
):
    """Set `mass` to `closure` applied to `source_mass`, except for the two constant tables.

    Both masses are (nonterminals, tables). `closure[head, child, is_negated]` maps a table's mass
    to that table or to its complement. Returns the largest relative change in `mass`.
    """
    cdef Py_ssize_t head, child, table, head_count = mass.shape[0], table_count = mass.shape[1]
    source_shape = source_mass.shape[0], source_mass.shape[1]
    closure_shape = closure.shape[0], closure.shape[1], closure.shape[2]
    if table_count % 2:
        raise ValueError(f"mass has {table_count} columns; expected an even number")
    if source_shape != (head_count, table_count) or closure_shape != (head_count, head_count, 2):
        raise ValueError(
            f"source_mass and closure have shapes {source_shape} and {closure_shape}; "
            f"expected ({head_count}, {table_count}) and ({head_count}, {head_count}, 2)"
        )
    cdef double old_mass, new_mass, max_change = 0.0
    with nogil:
        for head in range(head_count):
            for table in range(2, table_count):
                old_mass, new_mass = mass[head, table], 0.0
                for child in range(head_count):
                    new_mass += closure[head, child, 0] * source_mass[child, table]
                    new_mass += closure[head, child, 1] * source_mass[child, table ^ 1]
                if fabs(new_mass - old_mass) > max_change * new_mass:
                    max_change = fabs(new_mass - old_mass) / max_double(new_mass, old_mass)
                mass[head, table] = new_mass
    return max_change


def transpose_masks(const uint64_t[:, ::1] masks not None, Py_ssize_t tile_words):
    """Bit-slice `masks` into an array of shape (tiles, 64 · words per mask, tile_words)."""
    if tile_words < 1:
        raise ValueError(f"tile_words is {tile_words}; expected at least 1")
    cdef Py_ssize_t table_count = masks.shape[0], word_count = masks.shape[1]
    cdef Py_ssize_t block, word, i, shift
    shape = (table_count + 64 * tile_words - 1) // (64 * tile_words), 64 * word_count, tile_words
    memory = np.zeros(np.prod(shape) + 8, np.uint64)  # padded for alignment to a cache line
    cdef uint64_t[:, :, ::1] tiles = np.ndarray(shape, np.uint64, memory, -memory.ctypes.data % 64)
    cdef uint64_t[64] bit_matrix
    cdef uint64_t low_mask, difference
    with nogil:
        for block in range((table_count + 63) // 64):
            for word in range(word_count):
                for i in range(64):
                    bit_matrix[i] = (
                        masks[64 * block + i, word] if 64 * block + i < table_count else 0
                    )
                shift, low_mask = 32, 0xFFFFFFFFULL
                while shift:  # swap the off-diagonal submatrices of size `shift`
                    i = 0
                    while i < 64:
                        difference = ((bit_matrix[i] >> shift) ^ bit_matrix[i + shift]) & low_mask
                        bit_matrix[i] ^= difference << shift
                        bit_matrix[i + shift] ^= difference
                        i = (i + shift + 1) & ~shift
                    shift >>= 1
                    low_mask ^= low_mask << shift
                for i in range(64):
                    tiles[block // tile_words, 64 * word + i, block % tile_words] = bit_matrix[i]
    return np.asarray(tiles)
