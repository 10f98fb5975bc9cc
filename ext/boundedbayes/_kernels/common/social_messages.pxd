"""Evidence from the responses of an agent's neighbors, on tiles of agents."""
from libc.stdint cimport int32_t, int64_t, uint8_t

from boundedbayes._kernels.common.simd cimport LANES, load_row, compute_log


cdef class NeighborEvidence:
    cdef const int64_t[::1] offsets
    cdef const int32_t[::1] neighbors
    cdef const int32_t[::1] incoming_responses
    cdef int32_t[::1] outgoing_responses
    cdef const uint8_t[:] is_active
    cdef const double[:] trust
    cdef Py_ssize_t first_agent, agent_count
    cdef bint is_sequential

    cdef validate_range(self, Py_ssize_t start, Py_ssize_t count)


cdef inline Py_ssize_t count_independent_lanes(
    NeighborEvidence evidence, Py_ssize_t start, Py_ssize_t max_count
) noexcept nogil:
    """Count the agents from `start` up to the first that has an earlier one as a neighbor."""
    cdef Py_ssize_t i, edge, first = evidence.first_agent + start
    if evidence.is_sequential:
        for i in range(1, max_count):
            for edge in range(evidence.offsets[first + i], evidence.offsets[first + i + 1]):
                if first <= evidence.neighbors[edge] < first + i:
                    return i
    return max_count


cdef inline void store_outgoing_responses(
    NeighborEvidence evidence, const int32_t* responses, Py_ssize_t start, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(start, start + count):
        evidence.outgoing_responses[evidence.first_agent + i] = (
            responses[i] if evidence.is_active[i] else -1
        )


cdef inline void add_neighbor_log_likelihood(
    NeighborEvidence evidence, double* log_likelihood, Py_ssize_t hypothesis_count,
    Py_ssize_t start, Py_ssize_t width,
) noexcept nogil:
    """Add the log likelihood of the neighbors' responses to a tile, up to a constant per agent.

    A response is the true hypothesis with probability `trust`, and otherwise uniform on the others.
    """
    cdef double[LANES] log_ratio
    cdef Py_ssize_t i, edge, first = evidence.first_agent + start
    cdef int32_t response
    load_row(log_ratio, &evidence.trust[start], evidence.trust.strides[0], width)
    for i in range(LANES):
        log_ratio[i] = compute_log(log_ratio[i] * (hypothesis_count - 1) / (1.0 - log_ratio[i]))
    for i in range(width):
        for edge in range(evidence.offsets[first + i], evidence.offsets[first + i + 1]):
            response = evidence.incoming_responses[evidence.neighbors[edge]]
            if 0 <= response < hypothesis_count:
                log_likelihood[response * LANES + i] += log_ratio[i]
