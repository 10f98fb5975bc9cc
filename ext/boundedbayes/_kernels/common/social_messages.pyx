"""Evidence from the responses of an agent's neighbors in a social network."""
import numpy as np

from libc.math cimport log

from boundedbayes._kernels.common.simd cimport align_scratch, dispatched, fill_row, store_row
from boundedbayes._kernels.common.validation cimport validate_shape


cdef class NeighborEvidence:
    """The response buffers of a network on one trial, for a chunk that begins at `first_agent`.

    The neighbors of agent i are `neighbors[offsets[i]:offsets[i + 1]]`, which the caller has
    validated. Responses are read from `incoming_responses` and written to `outgoing_responses`,
    with -1 for no response. If those are the same array, agents update sequentially. `trust` and
    `is_active` have an entry per agent of the chunk, and each method's `start` indexes the chunk.
    """

    def __cinit__(
        self, offsets not None, neighbors not None, incoming_responses not None,
        outgoing_responses not None, Py_ssize_t first_agent, trust not None, is_active not None,
    ):
        self.offsets, self.neighbors = offsets, neighbors
        self.incoming_responses, self.outgoing_responses = incoming_responses, outgoing_responses
        self.trust, self.is_active = trust, is_active
        self.first_agent, self.agent_count = first_agent, len(trust)
        self.is_sequential = incoming_responses is outgoing_responses

        cdef Py_ssize_t network_size = len(offsets) - 1
        validate_shape("incoming_responses", incoming_responses, (network_size,))
        validate_shape("outgoing_responses", outgoing_responses, (network_size,))
        validate_shape("is_active", is_active, (self.agent_count,))
        if not 0 <= first_agent <= network_size - self.agent_count:
            raise ValueError(
                f"first_agent is {first_agent}; {self.agent_count} agents from that index "
                f"are not within a network of {network_size}"
            )

    cdef validate_range(self, Py_ssize_t start, Py_ssize_t count):
        if count < 0 or not 0 <= start <= self.agent_count - count:
            raise IndexError(
                f"start={start} and count={count} are out of range for {self.agent_count} agents"
            )

    def count_independent_agents(self, Py_ssize_t start):
        """Count the consecutive agents from `start` that can be updated together."""
        self.validate_range(start, 1)
        return count_independent_lanes(self, start, self.agent_count - start)

    def publish_responses(self, responses not None, Py_ssize_t start, Py_ssize_t count):
        """Write `responses[start:start + count]` to `outgoing_responses`."""
        cdef const int32_t[::1] response_view = responses
        validate_shape("responses", responses, (self.agent_count,))
        self.validate_range(start, count)
        if count:
            store_outgoing_responses(self, &response_view[0], start, count)

    def compute_log_likelihood(
        self, Py_ssize_t start, Py_ssize_t count, Py_ssize_t hypothesis_count
    ):
        """Return the log likelihood of the neighbors' responses, as (hypothesis_count, count).

        Each column is defined up to a constant: a hypothesis that no neighbor chose has 0.
        """
        self.validate_range(start, count)
        if hypothesis_count < 2:
            raise ValueError(f"hypothesis_count is {hypothesis_count}; expected at least 2")
        log_likelihood = np.empty((hypothesis_count, count))
        cdef double[:, ::1] output = log_likelihood
        cdef double[::1] scratch = np.empty((hypothesis_count + 1) * LANES)
        with nogil:
            write_log_likelihood(self, start, output, align_scratch(&scratch[0]))
        return log_likelihood

    def sum_label_evidence(
        self, const int32_t[:, ::1] slot_columns not None, double[:, ::1] label_log_odds not None,
        Py_ssize_t start,
    ):
        """Write the evidence of the neighbors' labels, for the agents from `start`.

        `label_log_odds` is the output, of shape (agents, stimulus types). Each bit of a response
        labels one slot of a test group. `slot_columns` is (agents in the network, slots): the
        column of `label_log_odds` for the item in each slot, or -1.
        """
        cdef Py_ssize_t i, edge, slot, neighbor, column, first = self.first_agent + start
        cdef Py_ssize_t slot_count = slot_columns.shape[1], column_count = label_log_odds.shape[1]
        cdef int32_t response
        cdef double trust_log_odds
        if slot_columns.shape[0] != self.incoming_responses.shape[0]:
            raise ValueError(
                f"slot_columns has shape {(slot_columns.shape[0], slot_count)}; "
                f"expected {(self.incoming_responses.shape[0], slot_count)}"
            )
        self.validate_range(start, label_log_odds.shape[0])
        with nogil:
            for i in range(label_log_odds.shape[0]):
                label_log_odds[i, :] = 0.0
                for edge in range(self.offsets[first + i], self.offsets[first + i + 1]):
                    neighbor = self.neighbors[edge]
                    response = self.incoming_responses[neighbor]
                    for slot in range(slot_count if response >= 0 else 0):
                        column = slot_columns[neighbor, slot]
                        if 0 <= column < column_count:
                            label_log_odds[i, column] += 2 * ((response >> slot) & 1) - 1
                trust_log_odds = log(self.trust[start + i] / (1.0 - self.trust[start + i]))
                for column in range(column_count):
                    label_log_odds[i, column] *= trust_log_odds


cdef dispatched write_log_likelihood(
    NeighborEvidence evidence, Py_ssize_t start, double[:, ::1] output, double* tile
) noexcept nogil:
    cdef Py_ssize_t hypothesis, width, offset = 0, hypothesis_count = output.shape[0]
    while offset < output.shape[1]:
        width = min(LANES, output.shape[1] - offset)
        for hypothesis in range(hypothesis_count):
            fill_row(tile + hypothesis * LANES, 0.0)
        add_neighbor_log_likelihood(evidence, tile, hypothesis_count, start + offset, width)
        for hypothesis in range(hypothesis_count):
            store_row(&output[hypothesis, offset], tile + hypothesis * LANES, width)
        offset += LANES
