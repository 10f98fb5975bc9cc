"""Multinomial observations that are sampled on demand."""
import numpy as np

from boundedbayes._kernels.common.simd cimport align_scratch, dispatched, store_row
from boundedbayes._kernels.common.validation cimport validate_shape


cdef class MultinomialDraws:
    """A lazy (categories, agents) array: the counts among each agent's `observation_count` draws.

    `cdf` is (categories, hypotheses): the cumulative probability of each category. An entry of
    `true_hypotheses` that is out of range selects the last hypothesis.
    """

    def __cinit__(
        self, keys not None, uint64_t stream, true_hypotheses not None, cdf not None,
        Py_ssize_t observation_count,
    ):
        self.keys, self.true_hypotheses, self.cdf = keys, true_hypotheses, cdf
        self.stream, self.observation_count = stream, observation_count
        self.shape = (len(cdf), len(keys))
        validate_shape("true_hypotheses", true_hypotheses, (len(keys),))
        if not cdf.size:
            raise ValueError(f"cdf has shape {cdf.shape}; expected at least (1, 1)")

    def __array__(self, dtype=None, copy=None):
        counts = np.empty(self.shape)
        cdef double[:, ::1] output = counts
        cdef double[::1] scratch = np.empty((2 * output.shape[0] + 1) * LANES)
        with nogil:
            write_counts(self, output, align_scratch(&scratch[0]))
        return np.asarray(counts, dtype)


cdef dispatched write_counts(
    MultinomialDraws draws, double[:, ::1] counts, double* tile
) noexcept nogil:
    cdef Py_ssize_t category, width, start = 0
    while start < counts.shape[1]:
        width = min(LANES, counts.shape[1] - start)
        draw_count_tile(draws, tile, tile + counts.shape[0] * LANES, start, width)
        for category in range(counts.shape[0]):
            store_row(&counts[category, start], tile + category * LANES, width)
        start += LANES
