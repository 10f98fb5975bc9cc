"""Evidence summed by stimulus type, so that its size does not grow with the number of trials."""
import numpy as np

from libc.stdint cimport int32_t


def accumulate_evidence(
    int32_t[:, ::1] stimulus_types not None, double[:, ::1] evidence not None,
    int32_t[::1] type_counts not None, const int32_t[:, ::1] new_types not None,
    const double[:, ::1] new_evidence not None, Py_ssize_t domain_size,
):
    """Add `new_evidence` to each agent's row of `evidence`, in place.

    The first `type_counts` entries of a row have distinct stimulus types, below `domain_size`.
    """
    cdef Py_ssize_t row, i, index, type_count
    cdef Py_ssize_t agent_count = type_counts.shape[0], capacity = stimulus_types.shape[1]
    cdef int32_t stimulus_type
    if (
        stimulus_types.shape[0] != agent_count or evidence.shape[0] != agent_count
        or evidence.shape[1] != capacity
    ):
        raise ValueError(
            f"stimulus_types has shape {np.shape(stimulus_types)} and evidence "
            f"{np.shape(evidence)}; expected {(agent_count, capacity)}"
        )
    if (
        new_types.shape[0] != agent_count or new_evidence.shape[0] != agent_count
        or new_evidence.shape[1] != new_types.shape[1]
    ):
        raise ValueError(
            f"new_types has shape {np.shape(new_types)} and new_evidence "
            f"{np.shape(new_evidence)}; expected {(agent_count, new_types.shape[1])}"
        )
    # A sparse set (Briggs & Torczon 1993): a stale index fails the membership test below, so
    # `indices` is not cleared between rows.
    cdef int32_t[::1] indices = np.zeros(domain_size, np.int32)
    with nogil:
        for row in range(agent_count):
            type_count = type_counts[row]
            if not 0 <= type_count <= capacity:
                with gil:
                    raise IndexError(f"type_counts[{row}] is {type_count}; capacity is {capacity}")
            for i in range(type_count):
                stimulus_type = stimulus_types[row, i]
                validate_stimulus_type(stimulus_type, domain_size)
                indices[stimulus_type] = <int32_t>i
            for i in range(new_types.shape[1]):
                stimulus_type = new_types[row, i]
                validate_stimulus_type(stimulus_type, domain_size)
                index = indices[stimulus_type]
                if index >= type_count or stimulus_types[row, index] != stimulus_type:
                    if type_count == capacity:
                        with gil:
                            raise IndexError(f"row {row} exceeds its capacity of {capacity} types")
                    index, type_count = type_count, type_count + 1
                    indices[stimulus_type] = index
                    stimulus_types[row, index], evidence[row, index] = stimulus_type, 0.0
                evidence[row, index] += new_evidence[row, i]
            type_counts[row] = <int32_t>type_count


cdef inline int validate_stimulus_type(int32_t value, Py_ssize_t domain_size) except -1 nogil:
    if not 0 <= value < domain_size:
        raise_stimulus_type_error(value, domain_size)
    return 0


cdef int raise_stimulus_type_error(int32_t value, Py_ssize_t domain_size) except -1 with gil:
    raise IndexError(f"stimulus type is {value}; expected 0 to {domain_size - 1}")
