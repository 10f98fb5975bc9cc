"""The inner loops of boundedbayes.fitting.quadrature, which describes the integration bounds."""
import numpy as np

from libc.math cimport isnan, log

from boundedbayes._kernels.common.simd cimport dispatched, max_double, compute_exp
from boundedbayes._kernels.common.validation cimport validate_dimensions, validate_shape

# The bounds are set where the log integrand is this far below its maximum.
cdef double TRUNCATION_LOG_RATIO = 16.0
# They expand only if an endpoint is within this of the maximum. Hysteresis prevents oscillation.
cdef double EXPANSION_LOG_RATIO = 12.0
# The search has converged when the posterior spans this many grid intervals.
cdef Py_ssize_t MIN_INTERVAL_COUNT = 12
cdef double INVERSE_SQRT_TWO_PI = 0.3989422804014327
PRIOR_HALF_WIDTH = (2 * TRUNCATION_LOG_RATIO) ** 0.5


cdef dispatched fill_nodes(
    const double[:, :, :] centers, const double[:, :, :] half_widths, const double[:, ::1] grid,
    double unit_weight, double[:, :, :, ::1] nodes, double[:, :, ::1] log_weights,
) noexcept nogil:
    cdef Py_ssize_t dimension, participant, vector, i, node_count = grid.shape[1]
    cdef double center, half_width, log_interval_weight
    cdef const double* offsets
    cdef double* z
    cdef double* log_weight
    for dimension in range(grid.shape[0]):
        for participant in range(centers.shape[1]):
            for vector in range(centers.shape[2]):
                center = centers[dimension, participant, vector]
                half_width = half_widths[dimension, participant, vector]
                z = &nodes[dimension, participant, vector, 0]
                log_weight = &log_weights[participant, vector, 0]
                offsets, log_interval_weight = &grid[dimension, 0], log(half_width * unit_weight)
                for i in range(node_count):
                    z[i] = center + half_width * offsets[i]
                    log_weight[i] += log_interval_weight - 0.5 * z[i] * z[i]


def compute_nodes(centers not None, half_widths not None, grid not None, double spacing):
    """Return the nodes within the bounds, and their log weights under a standard normal density.

    `centers` and `half_widths` are (dimensions, participants, parameter vectors). `grid` is
    (dimensions, nodes), from -1 to 1 in steps of `spacing`.
    """
    validate_shape("half_widths", half_widths, centers.shape)
    validate_shape("grid", grid, (len(centers), grid.shape[1]))
    if grid.size == 0:
        raise ValueError(f"grid has shape {grid.shape}; expected at least (1, 1)")
    nodes = np.empty((*centers.shape, grid.shape[1]))
    log_weights = np.zeros(nodes.shape[1:])
    fill_nodes(centers, half_widths, grid, spacing * INVERSE_SQRT_TWO_PI, nodes, log_weights)
    return nodes, log_weights


def refine_bounds(
    const double[:, :, :] profiles not None, double[:, ::1] centers not None,
    double[:, ::1] half_widths not None, unsigned char[::1] has_converged not None,
):
    """Fit the bounds of each unconverged participant to the posterior, and set `has_converged`.

    `profiles` is (dimensions, participants, nodes): the log integrand at each node, maximized over
    the other dimensions. `centers` and `half_widths` are updated in place.
    """
    cdef Py_ssize_t dimension_count = profiles.shape[0], participant_count = profiles.shape[1]
    cdef Py_ssize_t participant, dimension, i, first, last, node_count = profiles.shape[2]
    cdef const double[:] profile
    cdef double maximum, spacing
    cdef bint expand_lower, expand_upper, is_resolved
    if node_count < 2:
        raise ValueError(f"profiles has {node_count} nodes per dimension; expected at least 2")
    validate_dimensions("centers", centers.shape, (dimension_count, participant_count))
    validate_dimensions("half_widths", half_widths.shape, (dimension_count, participant_count))
    validate_dimensions("has_converged", has_converged.shape, (participant_count,))
    for participant in range(participant_count):
        if has_converged[participant]:
            continue
        is_resolved = True
        for dimension in range(dimension_count):
            profile = profiles[dimension, participant]
            maximum = profile[0]
            for i in range(node_count):
                maximum = max_double(profile[i], maximum)
            first, last = 0, node_count - 1
            while first < last and maximum - profile[first] > TRUNCATION_LOG_RATIO:
                first += 1
            while first < last and maximum - profile[last] > TRUNCATION_LOG_RATIO:
                last -= 1
            expand_lower = maximum - profile[0] < EXPANSION_LOG_RATIO
            expand_upper = maximum - profile[node_count - 1] < EXPANSION_LOG_RATIO
            first = -node_count if expand_lower else first - 1
            last = 2 * node_count if expand_upper else last + 1
            spacing = 2 * half_widths[dimension, participant] / (node_count - 1)
            centers[dimension, participant] += (
                spacing * (first + last) / 2 - half_widths[dimension, participant]
            )
            half_widths[dimension, participant] = spacing * (last - first) / 2
            is_resolved &= not (expand_lower or expand_upper) and last - first >= MIN_INTERVAL_COUNT
        has_converged[participant] = is_resolved


cdef dispatched reduce_rows(double[:, ::1] log_terms, double[::1] output) noexcept nogil:
    cdef Py_ssize_t row, i, term_count = log_terms.shape[1]
    cdef double maximum, total
    cdef double* terms
    for row in range(log_terms.shape[0]):
        terms = &log_terms[row, 0]
        maximum = terms[0]
        for i in range(term_count):
            maximum = max_double(terms[i], maximum)
        for i in range(term_count):
            terms[i] -= maximum
        output[row] = maximum
    terms = &log_terms[0, 0]
    for i in range(log_terms.shape[0] * term_count):
        terms[i] = terms[i] if isnan(terms[i]) else compute_exp(terms[i])
    for row in range(log_terms.shape[0]):
        total = 0.0
        for i in range(term_count):
            total += terms[row * term_count + i]
        output[row] += log(total)


def compute_log_sum_exp(log_terms):
    """Return ln Σ exp over the last axis. `log_terms` may be overwritten."""
    if log_terms.size == 0:
        raise ValueError(f"log_terms has shape {log_terms.shape}; expected at least 1 element")
    *shape, term_count = log_terms.shape
    output = np.empty(shape)
    reduce_rows(np.ascontiguousarray(log_terms).reshape(-1, term_count), output.reshape(-1))
    return output
