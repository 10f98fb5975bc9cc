"""The loop over segments and parameter vectors of the likelihoods for two hypotheses."""
import numpy as np

from cpython.exc cimport PyErr_CheckSignals

from boundedbayes._kernels.common.validation cimport validate_dimensions


cdef class SegmentFilter:
    """Observations in time order, grouped in segments that each have their own parameter values.

    Segment s is the rows `segment_offsets[s]:segment_offsets[s + 1]`.
    """

    cdef define_segments(self, segment_offsets, Py_ssize_t row_count, tuple parameter_names):
        if not len(segment_offsets) or (np.diff(segment_offsets) < 0).any():
            raise ValueError(
                f"segment_offsets is {segment_offsets}; expected a non-decreasing sequence"
            )
        first, last = segment_offsets[0], segment_offsets[len(segment_offsets) - 1]
        if first != 0 or last != row_count:
            raise ValueError(
                f"segment_offsets spans rows {first} to {last} and llr has rows 0 to {row_count}, "
                "which do not match"
            )
        assert len(parameter_names) <= MAX_PARAMETER_COUNT
        self.segment_offsets, self.row_count = segment_offsets.copy(), row_count
        self.parameter_names = parameter_names

    cdef void evaluate_tile(self, const Tile* tile) noexcept nogil:
        """Write the tile's log likelihoods and predictions. Each subclass overrides this."""

    def write_log_likelihood(
        self, dict parameters not None, double[:, ::1] output not None, double[:, ::1] predictions
    ):
        """Write log likelihoods to `output`, (segments, nodes), and optionally `predictions`.

        `parameters` maps each of the module's PARAMETER_NAMES to a float or a (segments, nodes)
        array; "rule" is α or a KL budget. `predictions` is (rows, nodes).
        """
        cdef Py_ssize_t segment_count = self.segment_offsets.shape[0] - 1
        cdef Py_ssize_t segment, first_node, index, node_count = output.shape[1]
        cdef Py_ssize_t parameter_count = len(self.parameter_names)
        cdef const double[:, :] array
        cdef const char* addresses[MAX_PARAMETER_COUNT]
        cdef Py_ssize_t[MAX_PARAMETER_COUNT] segment_strides
        cdef double[MAX_PARAMETER_COUNT] scalars
        cdef Tile tile
        validate_dimensions("output", output.shape, (segment_count, node_count))
        if predictions is not None:
            validate_dimensions("predictions", predictions.shape, (self.row_count, node_count))
        # This list keeps the arrays alive while the GIL is released.
        values = [parameters[name] for name in self.parameter_names]
        for index in range(parameter_count):
            if isinstance(values[index], float):
                scalars[index] = values[index]
                addresses[index] = <const char*>&scalars[index]
                segment_strides[index] = tile.strides[index] = 0
                continue
            array = values[index]
            if array is None or array.shape[0] != segment_count or array.shape[1] != node_count:
                raise ValueError(
                    f"parameters[{self.parameter_names[index]!r}] has shape "
                    f"{np.shape(values[index])} and output has shape "
                    f"{(segment_count, node_count)}, which do not match"
                )
            addresses[index] = <const char*>&array[0, 0] if segment_count and node_count else NULL
            segment_strides[index], tile.strides[index] = array.strides[0], array.strides[1]

        tile.node_count = node_count
        for segment in range(segment_count):
            for first_node in range(0, node_count, LANES):
                tile.segment, tile.width = segment, min(LANES, node_count - first_node)
                tile.log_likelihood = &output[segment, first_node]
                tile.predictions = NULL if predictions is None else &predictions[0, first_node]
                for index in range(parameter_count):
                    tile.sources[index] = <const double*>(
                        addresses[index] + segment * segment_strides[index]
                        + first_node * tile.strides[index]
                    )
                with nogil:
                    self.evaluate_tile(&tile)
                PyErr_CheckSignals()
