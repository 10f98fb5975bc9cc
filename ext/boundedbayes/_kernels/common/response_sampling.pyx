"""Responses and confidence measures (Mills et al. 2023, Table 2), for any task and learner."""
import numpy as np

from boundedbayes._kernels.common.simd cimport align_scratch, dispatched, fill_row
from boundedbayes._kernels.common.validation cimport (
    validate_dimensions, validate_output_rows, validate_shape,
)

# A response has one bit per item, in an int32.
cdef int MAX_ITEM_COUNT = 30


cdef class ResponseSampler:
    """The response parameters of a chunk of agents, and the arrays to write results to.

    `outputs` maps any of response, response_probability, max_probability, difference, ratio,
    entropy and predictive to an array with a row per key. With `choose_mode`, the response is the
    most probable outcome. If `item_count` is not 0, an outcome has that many bits, each of which is
    chosen from its marginal and lapses independently. `observed_responses` are scored instead of
    the sampled ones. `perseveration` repeats those `previous_responses` that are not negative.
    """

    def __cinit__(
        self, keys not None, uint64_t stream, dict outputs not None, *, bint choose_mode=False,
        lapse=None, lapse_yes=None, samples=None, int item_count=0, observed_responses=None,
        temperature=None, perseveration=None, previous_responses=None,
    ):
        self.keys, self.stream = keys, stream
        self.choose_mode, self.item_count = choose_mode, item_count
        self.agent_count = self.keys.shape[0]
        self.lapse, self.lapse_yes, self.samples = lapse, lapse_yes, samples
        self.temperature, self.perseveration = temperature, perseveration
        self.observed_responses, self.previous_responses = observed_responses, previous_responses
        self.response = outputs.get("response")
        self.response_probability = outputs.get("response_probability")
        self.max_probability = outputs.get("max_probability")
        self.difference = outputs.get("difference")
        self.ratio = outputs.get("ratio")
        self.entropy = outputs.get("entropy")
        self.predictive = outputs.get("predictive")

        cdef tuple shape = (self.agent_count,)
        validate_shape("lapse", lapse, shape)
        validate_shape("lapse_yes", lapse_yes, shape)
        validate_shape("samples", samples, shape)
        validate_shape("temperature", temperature, shape)
        validate_shape("perseveration", perseveration, shape)
        validate_shape("previous_responses", previous_responses, shape)
        validate_shape("observed_responses", observed_responses, shape)
        validate_output_rows(outputs, self.agent_count)
        if not 0 <= item_count <= MAX_ITEM_COUNT:
            raise ValueError(f"item_count is {item_count}; expected 0 to {MAX_ITEM_COUNT}")
        if item_count and lapse is not None and lapse_yes is None:
            raise ValueError("lapse_yes is required if lapse is set and item_count is not 0")

    cdef validate_predictive_shape(self, Py_ssize_t agent_count, Py_ssize_t outcome_count):
        """Raise ValueError unless a predictive of shape (agent_count, outcome_count) is valid."""
        cdef Py_ssize_t i
        if agent_count != self.agent_count:
            raise ValueError(f"keys has shape ({self.agent_count},); expected ({agent_count},)")
        if outcome_count == 0:
            raise ValueError(f"predictive has shape ({agent_count}, 0); expected at least 1 column")
        if self.item_count and outcome_count != 1 << self.item_count:
            raise ValueError(
                f"predictive has shape {(agent_count, outcome_count)}; expected "
                f"{(agent_count, 1 << self.item_count)} for item_count={self.item_count}"
            )
        if self.predictive is not None:
            validate_dimensions(
                "outputs['predictive']", self.predictive.shape, (agent_count, outcome_count)
            )
        if self.observed_responses is not None:
            for i in range(agent_count):
                if not 0 <= self.observed_responses[i] < outcome_count:
                    raise ValueError(
                        f"observed_responses[{i}] is {self.observed_responses[i]}; "
                        f"expected 0 to {outcome_count - 1}"
                    )

    def sample_responses(self, const double[:, ::1] predictive not None):
        """Write the outputs for `predictive`, of shape (agents, outcomes)."""
        self.validate_predictive_shape(predictive.shape[0], predictive.shape[1])
        cdef double[::1] scratch = np.empty((2 * predictive.shape[1] + 1) * LANES)
        with nogil:
            process_tiles(self, predictive, align_scratch(&scratch[0]))


cdef inline void factorize_predictive(
    double* predictive, double* scratch, int item_count
) noexcept nogil:
    """Replace each predictive with the product of its items' marginals."""
    cdef double* no_marginals = scratch
    cdef double* yes_marginals = scratch + item_count * LANES
    cdef Py_ssize_t item, k, i, yes_offset
    for item in range(item_count - 1, -1, -1):  # take the highest bit's marginal, then sum it out
        yes_offset = LANES << item
        fill_row(no_marginals + item * LANES, 0.0)
        fill_row(yes_marginals + item * LANES, 0.0)
        for k in range(1 << item):
            for i in range(LANES):
                no_marginals[item * LANES + i] += predictive[k * LANES + i]
                yes_marginals[item * LANES + i] += predictive[yes_offset + k * LANES + i]
        for i in range(yes_offset):
            predictive[i] += predictive[yes_offset + i]
    fill_row(predictive, 1.0)
    for item in range(item_count):
        yes_offset = LANES << item
        for k in range(1 << item):
            for i in range(LANES):
                predictive[yes_offset + k * LANES + i] = (
                    predictive[k * LANES + i] * yes_marginals[item * LANES + i]
                )
            for i in range(LANES):
                predictive[k * LANES + i] *= no_marginals[item * LANES + i]


cdef dispatched process_tiles(
    ResponseSampler sampler, const double[:, ::1] predictive, double* tile
) noexcept nogil:
    cdef Py_ssize_t k, i, first_lane, width, outcome_count = predictive.shape[1], start = 0
    cdef double* scratch = tile + outcome_count * LANES
    cdef const double* rows[8]
    while start < sampler.agent_count:
        width = min(LANES, sampler.agent_count - start)
        # Transpose 8 rows at a time, because more would evict each other from the cache.
        for first_lane in range(0, LANES, 8):
            for i in range(8):
                rows[i] = &predictive[start + min(first_lane + i, width - 1), 0]
            for k in range(outcome_count):
                for i in range(8):
                    tile[k * LANES + first_lane + i] = rows[i][k]
        if sampler.item_count:
            factorize_predictive(tile, scratch, sampler.item_count)
        sample_response_tile(sampler, tile, NULL, scratch, outcome_count, start, width)
        start += LANES
