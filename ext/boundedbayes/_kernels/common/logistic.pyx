"""The logistic function, with the same rounding as the softmax of two hypotheses."""
from libc.math cimport fabs

from boundedbayes._kernels.common.simd cimport LANES, dispatched, load_row, store_row, compute_exp
from boundedbayes._kernels.common.validation cimport validate_dimensions


cdef dispatched apply_logistic(
    const double* log_odds, double* output, Py_ssize_t count
) noexcept nogil:
    cdef double[LANES] values
    cdef double smaller_odds
    cdef Py_ssize_t i, width, start = 0
    while start < count:
        width = min(LANES, count - start)
        load_row(values, log_odds + start, sizeof(double), width)
        for i in range(LANES):
            # The operations of `compute_softmax`, so a noiseless report equals the belief exactly.
            smaller_odds = compute_exp(-fabs(values[i]))
            values[i] = (1.0 if values[i] >= 0.0 else smaller_odds) * (1.0 / (1.0 + smaller_odds))
        store_row(output + start, values, width)
        start += LANES


def write_logistic(const double[::1] log_odds not None, double[::1] output not None):
    """Write 1 / (1 + exp(−log_odds)) to `output`."""
    validate_dimensions("output", output.shape, (log_odds.shape[0],))
    if output.shape[0]:
        with nogil:
            apply_logistic(&log_odds[0], &output[0], output.shape[0])
