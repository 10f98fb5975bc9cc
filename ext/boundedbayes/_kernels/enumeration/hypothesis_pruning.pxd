from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t, uint64_t

from boundedbayes._kernels.enumeration.bitsliced_filter cimport CostFilter, get_min_log_weight
from boundedbayes._kernels.enumeration.byte_lookup cimport ByteLookup, Scores


cdef enum:
    ROW_BITS = 28


cdef enum:
    # Indices into `filters`: the belief before the trial, and after it.
    PREVIOUS = 0
    UPDATED = 1


cdef struct Hypothesis:
    Scores scores
    double mass
    double coarse_mass  # the mass under a cut ten times coarser
    double log_mass
    int64_t derivation  # bit fields: pair search index (0 for a plain table), outer row, inner row


cdef class SortedHypotheses:
    cdef const uint64_t[:, ::1] masks
    cdef const int32_t[::1] table_ids
    cdef const uint64_t[:, :, ::1] tiles  # `masks`, bit-sliced
    cdef const double[:, ::1] masses  # columns: mass, coarse mass, log mass
    cdef const double[::1] max_log_mass  # per word of a tile, which is 64 tables
    cdef const double[::1] min_coarse_mass  # per tile


cdef class PrunedHypotheses:
    cdef Hypothesis* entries
    cdef Py_ssize_t entry_count, capacity, type_count
    cdef readonly Py_ssize_t test_size
    cdef CostFilter[2] filters
    cdef char* lookup_memory  # the unaligned allocation that contains `lookup.tables`
    cdef ByteLookup lookup
    cdef uint64_t* mask_buffer  # 2 masks for a `PairScan`, 2 per filter, then the lookup's batch
    cdef Py_ssize_t first_filter  # UPDATED if both filters have the same evidence, else PREVIOUS
    cdef bint is_out_of_memory

    cdef void select_tables(
        self, SortedHypotheses tables, const double* evidence, const int32_t* test_types
    ) noexcept nogil


cdef inline bint is_in_posterior(
    PrunedHypotheses hypotheses, const Hypothesis* entry
) noexcept nogil:
    """Whether the weight of `entry` after the trial reaches the pruning threshold."""
    return (
        entry.log_mass - entry.scores.updated_cost
        >= get_min_log_weight(&hypotheses.filters[UPDATED])
    )


cdef inline validate_evidence(const double* evidence, Py_ssize_t size):
    cdef Py_ssize_t i
    for i in range(size):
        if not fabs(evidence[i]) < 1e15:
            raise ValueError(
                f"evidence is {evidence[i]} at flat index {i}; expected a magnitude below 1e15"
            )
