"""Selection of the truth tables that have non-negligible weight before or after a trial.

Evidence is, for each stimulus type, the log-likelihood ratio that its label is positive. Tables are
sorted by descending prior mass, so each tile has a lower cost limit than the previous one. Exact
weights are computed only for the tables that pass the bit-sliced filter.
"""
import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.stdlib cimport calloc, free, malloc, realloc

from boundedbayes._kernels.common.simd cimport (
    dispatched, max_double, min_double, prefetch, compute_exp, compute_log,
)
from boundedbayes._kernels.enumeration.bitsliced_filter cimport (
    TILE_SIZE, TILE_WORDS, AdderGroup, CostFilter, CostTerm, PairScan, compute_outer_cost,
    filter_tile, get_max_group_count, get_min_log_weight, list_set_bits, reset_filter,
    select_inner_terms,
)
from boundedbayes._kernels.enumeration.byte_lookup cimport (
    BATCH_SIZE, Scores, build_lookup, look_up_scores,
)
from boundedbayes._kernels.enumeration.truth_tables import transpose_masks


cdef enum:
    MAX_TEST_SIZE = 16
    PAIR_MARGIN = 3  # nats added to the pruning threshold for pairs, because they are numerous

cdef uint64_t[TILE_WORDS] ZERO_COLUMN


cdef class SortedHypotheses:
    """Truth tables in descending order of `mass`. `table_ids` 0 and 1 are the constant tables."""

    def __cinit__(self, masks, table_ids, mass, coarse_mass):
        self.masks, self.table_ids = masks, table_ids
        log_mass = np.log(mass)
        self.masses = np.column_stack([mass, coarse_mass, log_mass])
        if not 1 << ROW_BITS > len(masks) == len(table_ids) == len(mass) > 0:
            raise ValueError(
                f"masks, table_ids and mass have lengths {len(masks)}, {len(table_ids)} and "
                f"{len(mass)}; expected one length from 1 to {(1 << ROW_BITS) - 1}"
            )
        self.tiles = transpose_masks(masks, TILE_WORDS)
        self.max_log_mass = log_mass[::64].copy()
        self.min_coarse_mass = np.minimum.reduceat(coarse_mass, np.arange(0, len(mass), TILE_SIZE))


cdef inline Py_ssize_t select_new_pairs(
    SortedHypotheses inner, const PairScan* scan, int32_t* rows, Py_ssize_t row_count
) noexcept nogil:
    """Compact `rows` to those whose pair with the outer table was cut, and return their count."""
    cdef Py_ssize_t i, row, selected_count = 0
    for i in range(row_count):
        rows[selected_count] = row = rows[i]
        # The outer table has the larger mass. Pairs with a constant table are never cut.
        selected_count += (
            (inner.masses[row, 0] <= scan.max_inner_mass) & (inner.table_ids[row] >= 2)
            & (inner.masses[row, 1] * scan.outer_coarse_mass < scan.cut)
        )
    return selected_count


cdef inline void append_batch(
    PrunedHypotheses self, SortedHypotheses inner, const PairScan* scan, int32_t* rows,
    Py_ssize_t row_count
) noexcept nogil:
    """Append the tables in `rows` that reach either threshold. `row_count` ≤ BATCH_SIZE."""
    cdef Scores[BATCH_SIZE] scores
    cdef Hypothesis* entry = self.entries + self.entry_count
    cdef CostFilter* previous = self.filters + PREVIOUS
    cdef CostFilter* updated = self.filters + UPDATED
    cdef const double* inner_masses = &inner.masses[0, 0]
    cdef const double* row_masses
    cdef double mass, coarse_mass, log_mass, tie_factor, previous_log_weight, updated_log_weight
    cdef double max_previous = previous.max_log_weight, max_updated = updated.max_log_weight
    cdef double min_previous = get_min_log_weight(previous)
    cdef double min_updated = get_min_log_weight(updated)
    cdef int64_t derivation_prefix = scan.derivation_prefix
    cdef Py_ssize_t i
    if derivation_prefix:
        row_count = select_new_pairs(inner, scan, rows, row_count)
    look_up_scores(
        &self.lookup, &inner.masks[0, 0], inner.masks.shape[1], scan, rows, row_count, scores
    )
    for i in range(row_count):
        row_masses = inner_masses + 3 * <Py_ssize_t>rows[i]
        mass, coarse_mass, log_mass = row_masses[0], row_masses[1], row_masses[2]
        if derivation_prefix:
            # A pair of equal masses is visited twice, once with each table as the outer.
            tie_factor = 0.5 if mass == scan.max_inner_mass else 1.0
            log_mass += scan.log_mass_offset - (0.6931471805599453 if tie_factor < 1.0 else 0.0)
            coarse_mass *= scan.outer_coarse_mass * tie_factor
            coarse_mass *= scan.mass_factor if coarse_mass >= 10.0 * scan.min_joint_mass else 0.0
            mass *= scan.outer_mass * tie_factor * scan.mass_factor
        entry.scores, entry.derivation = scores[i], derivation_prefix | rows[i]
        entry.mass, entry.coarse_mass, entry.log_mass = mass, coarse_mass, log_mass
        previous_log_weight = log_mass - scores[i].previous_cost
        updated_log_weight = log_mass - scores[i].updated_cost
        max_previous = max_double(previous_log_weight, max_previous)
        max_updated = max_double(updated_log_weight, max_updated)
        entry += (previous_log_weight >= min_previous) | (updated_log_weight >= min_updated)
    self.entry_count = entry - self.entries
    previous.max_log_weight, updated.max_log_weight = max_previous, max_updated


cdef inline void append_candidates(
    PrunedHypotheses self, SortedHypotheses inner, const PairScan* scan, int32_t* rows,
    Py_ssize_t row_count
) noexcept nogil:
    cdef Hypothesis* reallocated
    cdef Py_ssize_t start = 0, new_capacity = 2 * self.capacity + 4 * TILE_SIZE
    if self.entry_count + row_count > self.capacity:
        reallocated = <Hypothesis*>realloc(self.entries, new_capacity * sizeof(Hypothesis))
        if reallocated == NULL:
            self.is_out_of_memory = True
            return
        self.entries, self.capacity = reallocated, new_capacity
    while start < row_count:
        append_batch(self, inner, scan, rows + start, min(BATCH_SIZE, row_count - start))
        start += BATCH_SIZE


cdef inline void scan_inner_tables(
    PrunedHypotheses self, SortedHypotheses inner, const PairScan* scan
) noexcept nogil:
    cdef uint64_t[TILE_WORDS] candidates
    cdef int32_t[BATCH_SIZE + TILE_SIZE] pending_rows  # queued while their masks are prefetched
    cdef double[2] outer_cost, cost_limit
    cdef const uint64_t* masks = &inner.masks[0, 0]
    cdef const double* masses = &inner.masses[0, 0]
    cdef double max_log_mass = min_double(inner.max_log_mass[0], scan.log_max_inner_mass)
    cdef Py_ssize_t tile, i, new_count, prefetch_offset, start, stop = 0, pending_count = 0
    cdef Py_ssize_t word_count = inner.masks.shape[1], tile_count = inner.tiles.shape[0]
    cost_limit[0] = cost_limit[1] = -INFINITY
    for i in range(self.first_filter, 2):
        cost_limit[i] = scan.log_mass_offset + max_log_mass - get_min_log_weight(self.filters + i)
        outer_cost[i] = compute_outer_cost(self.filters + i, scan, word_count, cost_limit[i])
        cost_limit[i] = cost_limit[i] - outer_cost[i] if outer_cost[i] < INFINITY else -INFINITY
    if max_double(cost_limit[0], cost_limit[1]) < 0.0:
        return
    for i in range(self.first_filter, 2):
        select_inner_terms(self.filters + i, scan)
    while stop < inner.max_log_mass.shape[0]:
        # Mass decreases steeply in tile 0, so a plain scan takes it in word ranges that double.
        start, tile = stop, stop // TILE_WORDS
        stop = (tile + 1) * TILE_WORDS if scan.derivation_prefix or tile else max(2 * start, 1)
        max_log_mass = min_double(inner.max_log_mass[start], scan.log_max_inner_mass)
        for i in range(self.first_filter, 2):
            cost_limit[i] = (
                scan.log_mass_offset - outer_cost[i] + max_log_mass
                - get_min_log_weight(self.filters + i)
            )
        if max_double(cost_limit[0], cost_limit[1]) < 0.0 or max_log_mass < scan.log_min_inner_mass:
            break
        if inner.min_coarse_mass[tile] * scan.outer_coarse_mass >= scan.cut or (
            stop < inner.max_log_mass.shape[0]
            and inner.max_log_mass[stop] > scan.log_max_inner_mass + 1e-5
        ):
            continue
        for i in range(TILE_WORDS):
            candidates[i] = 0
        prefetch_offset = inner.tiles.shape[1] * TILE_WORDS if tile + 1 < tile_count else 0
        for i in range(2):
            filter_tile(
                self.filters + i, &inner.tiles[tile, 0, 0], ZERO_COLUMN, prefetch_offset,
                cost_limit[i], candidates,
            )
        new_count = pending_count + list_set_bits(
            &candidates[start % TILE_WORDS], stop - start, <int32_t>(64 * start),
            pending_rows + pending_count,
        )
        while new_count and pending_rows[new_count - 1] >= inner.masks.shape[0]:
            new_count -= 1  # padding of the last tile
        for i in range(pending_count, new_count):
            prefetch(masks + pending_rows[i] * word_count)
            prefetch(masses + 3 * <Py_ssize_t>pending_rows[i] + 1)
        pending_count = new_count
        if pending_count >= BATCH_SIZE // 2 or not tile:
            append_candidates(self, inner, scan, pending_rows, pending_count)
            pending_count = 0
    append_candidates(self, inner, scan, pending_rows, pending_count)


cdef dispatched scan_plain_tables(
    PrunedHypotheses self, SortedHypotheses tables, const double* evidence,
    const int32_t* test_types
) noexcept nogil:
    cdef Py_ssize_t word, word_count = tables.masks.shape[1]
    cdef PairScan identity = PairScan(
        and_mask=self.mask_buffer, xor_mask=self.mask_buffer + word_count, outer_mass=1.0,
        outer_coarse_mass=0.0, max_inner_mass=1.0, mass_factor=1.0, cut=1.0, min_joint_mass=0.0,
        log_max_inner_mass=0.0, log_min_inner_mass=-INFINITY, log_mass_offset=0.0,
        derivation_prefix=0,
    )
    for word in range(word_count):
        self.mask_buffer[word], self.mask_buffer[word_count + word] = ~0ULL, 0
    build_lookup(&self.lookup, evidence, self.type_count, test_types, self.test_size)
    scan_inner_tables(self, tables, &identity)


cdef dispatched scan_pairs(
    PrunedHypotheses self, SortedHypotheses outer, SortedHypotheses inner, PairScan* scan,
    int operator_bits,
    bint heavier_only,
) noexcept nogil:
    cdef Py_ssize_t row, i, word, word_count = inner.masks.shape[1]
    cdef int64_t search_prefix = scan.derivation_prefix
    cdef uint64_t[4] case_masks  # [2x + y]: all bits equal `x op y`
    cdef uint64_t x, xor_mask
    cdef double log_outer_mass, log_mass_factor = compute_log(scan.mass_factor)
    cdef double log_min_joint_mass = compute_log(scan.min_joint_mass)
    cdef double min_weight = compute_exp(
        min_double(
            get_min_log_weight(self.filters + PREVIOUS), get_min_log_weight(self.filters + UPDATED)
        )
    )
    cdef double joint_mass_limit = max_double(scan.min_joint_mass, min_weight / scan.mass_factor)
    for i in range(4):
        case_masks[i] = -<uint64_t>((operator_bits >> i) & 1)
    for row in range(outer.masks.shape[0]):
        scan.outer_mass, scan.outer_coarse_mass = outer.masses[row, 0], outer.masses[row, 1]
        scan.max_inner_mass = scan.outer_mass if heavier_only else 1.0
        log_outer_mass = outer.masses[row, 2]
        if scan.outer_mass * scan.max_inner_mass < joint_mass_limit:
            break
        if outer.table_ids[row] >= 2:
            for word in range(word_count):
                x = outer.masks[row, word]
                xor_mask = ~x & case_masks[0] | x & case_masks[2]
                self.mask_buffer[word_count + word] = xor_mask
                self.mask_buffer[word] = xor_mask ^ (~x & case_masks[1] | x & case_masks[3])
            scan.log_max_inner_mass = log_outer_mass if heavier_only else 0.0
            scan.log_min_inner_mass = log_min_joint_mass - log_outer_mass
            scan.log_mass_offset = log_mass_factor + log_outer_mass
            scan.derivation_prefix = search_prefix | <int64_t>row << ROW_BITS
            scan_inner_tables(self, inner, scan)


cdef dispatched prune_entries(PrunedHypotheses self) noexcept nogil:
    """Remove the entries that are below both thresholds, which rise during a scan."""
    cdef const Hypothesis* entries = self.entries
    cdef Hypothesis* destination = self.entries
    cdef double min_previous = get_min_log_weight(self.filters + PREVIOUS)
    cdef double min_updated = get_min_log_weight(self.filters + UPDATED)
    cdef Py_ssize_t i
    cdef bint is_retained
    for i in range(self.entry_count):
        is_retained = (
            (entries[i].log_mass - entries[i].scores.previous_cost >= min_previous)
            | (entries[i].log_mass - entries[i].scores.updated_cost >= min_updated)
        )
        destination[0] = entries[i]
        destination += is_retained
    self.entry_count = destination - self.entries


cdef class PrunedHypotheses:
    """The `tables` whose weight, before or after a trial, is at least `threshold` × the largest.

    `evidence` has shape (3, stimulus types): before the trial, on it (untempered), and after it.
    `test_types` holds the stimulus types to predict.
    """

    def __cinit__(
        self, SortedHypotheses tables not None, const double[:, ::1] evidence not None,
        const int32_t[::1] test_types not None, double threshold,
    ):
        cdef Py_ssize_t i, word_count = tables.masks.shape[1]
        cdef Py_ssize_t max_byte_count = 8 * word_count + 2
        cdef CostFilter* cost_filter
        self.type_count, self.test_size = evidence.shape[1], test_types.shape[0]
        if evidence.shape[0] != 3 or (self.type_count + 63) // 64 != word_count:
            raise ValueError(
                f"evidence has shape ({evidence.shape[0]}, {self.type_count}); expected 3 rows "
                f"of {64 * word_count - 63} to {64 * word_count} stimulus types"
            )
        if self.test_size > MAX_TEST_SIZE:
            raise ValueError(
                f"test_types has length {self.test_size}; expected at most {<int>MAX_TEST_SIZE}"
            )
        if not 0.0 < threshold <= 0.1:
            raise ValueError(f"threshold is {threshold}; expected a value in (0, 0.1]")
        validate_evidence(&evidence[0, 0], 3 * self.type_count)
        # The previous belief is used only for the KL divergence, which needs less of its tail.
        self.filters[PREVIOUS].log_threshold = compute_log(10.0 * threshold)
        self.filters[UPDATED].log_threshold = compute_log(threshold)
        self.lookup_memory = <char*>malloc((max_byte_count * 256 + 1) * sizeof(Scores))
        self.lookup.tables = <Scores*>(
            self.lookup_memory + (-<size_t>self.lookup_memory & (sizeof(Scores) - 1))
        )
        self.lookup.byte_indices = <Py_ssize_t*>malloc(max_byte_count * sizeof(Py_ssize_t))
        self.mask_buffer = <uint64_t*>calloc((6 + BATCH_SIZE) * word_count, sizeof(uint64_t))
        self.lookup.mask_buffer = self.mask_buffer + 6 * word_count
        self.is_out_of_memory = not (
            self.lookup_memory and self.lookup.byte_indices and self.mask_buffer
        )
        for i in range(2):
            cost_filter = self.filters + i
            cost_filter.terms = <CostTerm*>malloc(2 * (self.type_count + 1) * sizeof(CostTerm))
            cost_filter.inner_terms = cost_filter.terms + self.type_count + 1
            cost_filter.label_masks = self.mask_buffer + 2 * (1 + i) * word_count
            cost_filter.groups = <AdderGroup*>malloc(
                get_max_group_count(self.type_count) * sizeof(AdderGroup)
            )
            self.is_out_of_memory |= not (cost_filter.terms and cost_filter.groups)
        if not self.is_out_of_memory:
            with nogil:
                self.select_tables(
                    tables, &evidence[0, 0], &test_types[0] if self.test_size else NULL
                )
                prune_entries(self)
        if self.is_out_of_memory:
            raise MemoryError

    def __dealloc__(self):
        cdef Py_ssize_t i
        free(self.entries)
        free(self.lookup_memory)
        free(self.lookup.byte_indices)
        free(self.mask_buffer)
        for i in range(2):
            free(self.filters[i].terms)
            free(self.filters[i].groups)

    cdef void select_tables(
        self, SortedHypotheses tables, const double* evidence, const int32_t* test_types
    ) noexcept nogil:
        """Replace the entries, for `evidence` of the same shape. Does not call `prune_entries`."""
        cdef Py_ssize_t i
        cdef bint is_unchanged = True
        for i in range(self.type_count):
            is_unchanged &= evidence[i] == evidence[2 * self.type_count + i]
        self.entry_count = 0
        self.first_filter = UPDATED if is_unchanged else PREVIOUS
        reset_filter(self.filters + PREVIOUS, evidence, self.type_count)
        reset_filter(self.filters + UPDATED, evidence + 2 * self.type_count, self.type_count)
        scan_plain_tables(self, tables, evidence, test_types)

    def __len__(self):
        return self.entry_count

    def add_pairs(
        self, int search_index, SortedHypotheses outer not None, SortedHypotheses inner not None,
        int operator_bits,
        double mass_factor, double cut, double min_joint_mass, bint heavier_only=True,
    ):
        """Add `outer op inner` for the pairs with a joint mass from `min_joint_mass` to `cut`.

        Bit 2x + y of `operator_bits` is `x op y`. `mass_factor` converts joint mass to prior mass.
        `search_index` (from 1) is stored in the derivations. With `heavier_only`, the outer table
        must have the larger mass.
        """
        cdef Py_ssize_t i, word_count = (self.type_count + 63) // 64
        cdef int search_limit = 1 << 63 - 2 * ROW_BITS
        if not outer.masks.shape[1] == inner.masks.shape[1] == word_count:
            raise ValueError(
                f"outer and inner have {outer.masks.shape[1]} and {inner.masks.shape[1]} words "
                f"per mask; expected {word_count}"
            )
        if not 0 < search_index < search_limit:
            raise ValueError(f"search_index is {search_index}; expected 1 to {search_limit - 1}")
        cdef PairScan scan  # `scan_pairs` sets the fields that depend on the outer table
        scan.and_mask, scan.xor_mask = self.mask_buffer, self.mask_buffer + word_count
        scan.mass_factor, scan.cut, scan.min_joint_mass = mass_factor, cut, min_joint_mass
        scan.derivation_prefix = <int64_t>search_index << 2 * ROW_BITS
        cdef double[2] saved_thresholds
        with nogil:
            for i in range(self.entry_count):
                # With its own pairs added, the coarser cut would give plain tables their full mass.
                if not self.entries[i].derivation >> ROW_BITS:
                    self.entries[i].coarse_mass = self.entries[i].mass
            for i in range(2):
                saved_thresholds[i] = self.filters[i].log_threshold
                if heavier_only:
                    self.filters[i].log_threshold += PAIR_MARGIN
            scan_pairs(self, outer, inner, &scan, operator_bits, heavier_only)
            for i in range(2):
                self.filters[i].log_threshold = saved_thresholds[i]
            prune_entries(self)
        if self.is_out_of_memory:
            raise MemoryError

    @property
    def max_log_weight(self):
        """The largest log weight after the trial."""
        return self.filters[UPDATED].max_log_weight

    def clear_coarse_mass(self):
        """Set every coarse mass to 0, so that the truncation check fails."""
        cdef Py_ssize_t i
        for i in range(self.entry_count):
            self.entries[i].coarse_mass = 0.0

    def get_entries(self):
        """Each entry's relative weight after the trial, prior mass, and derivation.

        A derivation is a row of (search index, outer row, inner row).
        """
        cdef double[::1] weights = np.empty(self.entry_count), mass = np.empty(self.entry_count)
        cdef int32_t[:, ::1] derivations = np.empty((self.entry_count, 3), np.int32)
        cdef double max_log_weight = self.filters[UPDATED].max_log_weight
        cdef const Hypothesis* entry
        cdef Py_ssize_t i, field
        for i in range(self.entry_count):
            entry = self.entries + i
            weights[i] = compute_exp(entry.log_mass - entry.scores.updated_cost - max_log_weight)
            mass[i] = entry.mass
            for field in range(3):
                derivations[i, 2 - field] = (
                    entry.derivation >> field * ROW_BITS & (1 << ROW_BITS) - 1
                )
        return np.asarray(weights), np.asarray(mass), np.asarray(derivations)

    def get_coarse_mass(self):
        """Each entry's mass under a cut ten times coarser."""
        cdef double[::1] coarse_mass = np.empty(self.entry_count)
        cdef Py_ssize_t i
        for i in range(self.entry_count):
            coarse_mass[i] = self.entries[i].coarse_mass
        return np.asarray(coarse_mass)
