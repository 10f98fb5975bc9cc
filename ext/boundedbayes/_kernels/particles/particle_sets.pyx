"""Each agent's particle set: scoring, prediction, resampling and Metropolis–Hastings moves.

An agent's particles have equal weights between trials, and are concatenated in one buffer. Evidence
is a list of stimulus types, each with the term added to ln L of a program that is true for it.
"""
import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

from boundedbayes._kernels.particles.metropolis_hastings cimport SubtreeSampler
from boundedbayes._kernels.particles.programs cimport (
    BATCH_PROGRAMS, BLOCK_SIZE, GATES, MASK_BITS, MASK_WORDS, NOTHING, OPCODE_COUNT, VALUE, Gate,
    GrammarTables, Mask, ProgramBuffer, ProgramSampler, RandomState, append_programs,
    evaluate_batch, find_program_offsets, get_batch_capacity, sample_batch,
)
from boundedbayes._kernels.common.simd cimport dispatched, max_double, compute_exp
from boundedbayes._kernels.common.random_streams cimport draw_uniform


cdef enum:
    MAX_SLOTS = 20

cdef enum Reduction:  # the quantity to compute from the particles' masks
    MASKS, SCORES, PREDICTIVE


cdef struct ParticleData:
    const GrammarTables* grammar
    const uint8_t* value_matrix  # [stimulus type, padded_value_count]: 1 if the type has the value
    Py_ssize_t padded_value_count, particle_count
    ProgramBuffer* programs  # one per agent, of length 0 until its particles are sampled
    const uint64_t* keys


cdef dispatched set_gate_constants(
    const ParticleData* data, const int32_t* stimulus_types, Py_ssize_t type_count, Gate* gates
) noexcept nogil:
    """Set each feature value's mask for the first MASK_BITS or fewer of `stimulus_types`."""
    cdef Py_ssize_t value_block, first_bit, bit, i, row_offset
    cdef uint64_t value_flags, transposed
    cdef uint8_t[8] value_bytes  # for each of a block's 8 values, its bits on 8 stimulus types
    cdef Gate* value_gates
    type_count = min(type_count, <Py_ssize_t>MASK_BITS)
    for value_block in range(data.padded_value_count // 8):
        value_gates = gates + <Py_ssize_t>VALUE + 8 * value_block
        for i in range(8):
            value_gates[i].constant = GATES[<Py_ssize_t>NOTHING].constant
        for first_bit in range(0, type_count, 8):
            transposed = 0
            for bit in range(min(type_count - first_bit, 8)):
                row_offset = stimulus_types[first_bit + bit] * data.padded_value_count
                memcpy(&value_flags, data.value_matrix + row_offset + 8 * value_block, 8)
                transposed |= value_flags << bit
            memcpy(value_bytes, &transposed, 8)
            for i in range(8):
                value_gates[i].constant.words[first_bit >> 6] |= (
                    <uint64_t>value_bytes[i] << (first_bit & 63)
                )


cdef dispatched sample_particles(
    const ParticleData* data, Py_ssize_t first_agent, Py_ssize_t stop_agent, uint64_t stream,
    uint8_t* scratch, bint* is_out_of_memory,
) noexcept nogil:
    cdef int32_t[BATCH_PROGRAMS + BLOCK_SIZE + 1] offsets
    cdef uint8_t* nonterminal_stack = scratch + get_batch_capacity(data.grammar)
    cdef Py_ssize_t agent, remaining_count, program_count
    cdef RandomState random_state
    for agent in range(first_agent, stop_agent):
        random_state = RandomState(data.keys[agent], stream, 0)
        remaining_count = 0 if data.programs[agent].length else data.particle_count
        while remaining_count:
            program_count = sample_batch(
                data.grammar, 0, min(remaining_count, BATCH_PROGRAMS), &random_state, scratch,
                offsets, nonterminal_stack,
            )
            remaining_count -= program_count
            if not append_programs(data.programs + agent, scratch, offsets[program_count]):
                data.programs[agent].length = 0
                is_out_of_memory[0] = True
                return


cdef dispatched reduce_masks(
    const ParticleData* data, Py_ssize_t first_agent, Reduction reduction,
    const int32_t[:, ::1] stimulus_types, const double[:, ::1] evidence, Mask* masks, void* output,
) noexcept nogil:
    cdef Py_ssize_t particle_count = data.particle_count, type_count = stimulus_types.shape[1]
    cdef Py_ssize_t word_count = (type_count + 63) // 64
    cdef Gate[OPCODE_COUNT] gates = GATES
    cdef Py_ssize_t row, word, mask_word, bit_count, bit, i, output_index
    cdef const ProgramBuffer* programs
    cdef uint64_t valid_bits
    cdef double weight
    cdef double* sums
    for row in range(stimulus_types.shape[0]):
        programs = data.programs + first_agent + row
        for word in range(word_count):
            mask_word, bit_count = word % MASK_WORDS, min(type_count - 64 * word, 64)
            valid_bits = ~0ULL >> (64 - bit_count)
            if mask_word == 0:
                set_gate_constants(
                    data, &stimulus_types[row, 64 * word], type_count - 64 * word, gates
                )
                evaluate_batch(programs.opcodes, programs.length, particle_count, gates, masks)
            if reduction == MASKS:
                for i in range(particle_count):
                    output_index = (row * particle_count + i) * word_count + word
                    (<uint64_t*>output)[output_index] = masks[i].words[mask_word] & valid_bits
            elif reduction == SCORES:
                sums = <double*>output + row * particle_count
                for bit in range(bit_count):
                    weight = evidence[row, 64 * word + bit]
                    for i in range(particle_count):
                        sums[i] += weight if masks[i].words[mask_word] >> bit & 1 else 0.0
            else:
                sums = <double*>output + (row << type_count)
                for i in range(particle_count):
                    sums[masks[i].words[0] & valid_bits] += 1.0
                for i in range(1 << type_count):
                    sums[i] *= 1.0 / particle_count


cdef dispatched sample_ancestors(
    const double* log_weights, Py_ssize_t particle_count, double uniform_draw, double* weights,
    int64_t* ancestors,
) noexcept nogil:
    """Resample systematically. With equal weights, each particle is selected once."""
    cdef double max_log_weight = -INFINITY, total = 0.0, scale
    cdef Py_ssize_t i, last_positive = 0
    for i in range(particle_count):
        max_log_weight = max_double(log_weights[i], max_log_weight)
    for i in range(particle_count):
        weights[i] = compute_exp(log_weights[i] - max_log_weight)
        ancestors[i] = 0
    for i in range(particle_count):
        total += weights[i]
        last_positive = i if weights[i] > 0.0 else last_positive
    # Mark the index of each particle's first copy. The next particle overwrites the mark of a
    # particle with no copies.
    scale, total = particle_count / total, 0.0
    for i in range(last_positive):
        total += weights[i]
        ancestors[min(<size_t>(total * scale + uniform_draw), <size_t>particle_count)] = i + 1
    for i in range(1, particle_count):
        ancestors[i] = max(ancestors[i], ancestors[i - 1])


cdef class ParticleSets:
    """The particles of many agents. Threads may operate on disjoint agents concurrently.

    `value_matrix` has shape (stimulus types, feature values). Each method operates on consecutive
    agents from `first_agent`, one per row of its arguments, after `sample_prior` has covered them.
    """

    cdef ParticleData data
    cdef ProgramSampler sampler
    cdef const uint64_t[::1] keys
    cdef const uint8_t[:, ::1] value_matrix

    def __cinit__(
        self, ProgramSampler sampler not None, value_matrix, keys, int32_t particle_count
    ):
        cdef Py_ssize_t max_values = OPCODE_COUNT - <Py_ssize_t>VALUE
        if particle_count < 1 or len(keys) < 1:
            raise ValueError(
                f"particle_count is {particle_count} and keys has length {len(keys)}; "
                "expected at least 1 of each"
            )
        if min(value_matrix.shape) < 1 or value_matrix.shape[1] > max_values:
            raise ValueError(
                f"value_matrix has shape {value_matrix.shape}; "
                f"expected at least 1 row, and 1 to {max_values} columns"
            )
        self.sampler = sampler
        self.keys = np.array(keys, np.uint64)
        self.value_matrix = np.pad(
            np.ascontiguousarray(value_matrix, np.uint8), [(0, 0), (0, -value_matrix.shape[1] % 8)]
        )
        self.data.grammar, self.data.particle_count = &sampler.grammar, particle_count
        self.data.value_matrix = &self.value_matrix[0, 0]
        self.data.padded_value_count = self.value_matrix.shape[1]
        self.data.keys = &self.keys[0]
        self.data.programs = <ProgramBuffer*>calloc(len(keys), sizeof(ProgramBuffer))
        if self.data.programs == NULL:
            raise MemoryError

    def __dealloc__(self):
        cdef Py_ssize_t agent
        if self.data.programs != NULL:
            for agent in range(self.keys.shape[0]):
                free(self.data.programs[agent].opcodes)
            free(self.data.programs)

    def __reduce__(self):
        cdef ProgramBuffer* programs = self.data.programs
        arguments = (
            self.sampler, np.asarray(self.value_matrix), np.asarray(self.keys),
            self.data.particle_count,
        )
        state = [programs[i].opcodes[:programs[i].length] for i in range(self.keys.shape[0])]
        return ParticleSets, arguments, state

    def __setstate__(self, list state):
        self.clear_particles()
        for agent, opcodes in zip(range(self.keys.shape[0]), state):
            padded_opcodes = opcodes + bytes(BLOCK_SIZE)
            if not append_programs(
                self.data.programs + <Py_ssize_t>agent, padded_opcodes, len(opcodes)
            ):
                raise MemoryError

    cdef validate_agent_range(self, Py_ssize_t first_agent, Py_ssize_t agent_count):
        cdef Py_ssize_t total_count = self.keys.shape[0]
        if not (0 <= first_agent <= total_count and 0 <= agent_count <= total_count - first_agent):
            raise IndexError(
                f"first_agent {first_agent} and agent_count {agent_count} are out of range "
                f"for {total_count} agents"
            )

    cdef validate_sampled_agents(self, Py_ssize_t first_agent, Py_ssize_t agent_count):
        cdef Py_ssize_t agent
        self.validate_agent_range(first_agent, agent_count)
        for agent in range(first_agent, first_agent + agent_count):
            if self.data.programs[agent].length == 0:
                raise ValueError(f"agent {agent} has no particles; call sample_prior first")

    cdef validate_stimulus_types(self, const int32_t[:, ::1] stimulus_types):
        cdef Py_ssize_t type_count = self.value_matrix.shape[0]
        if np.asarray(stimulus_types).view(np.uint32).max(initial=0) >= type_count:
            raise IndexError(
                f"stimulus_types ranges from {np.min(stimulus_types)} to {np.max(stimulus_types)}; "
                f"expected 0 to {type_count - 1}"
            )

    def clear_particles(self):
        """Discard every agent's particles."""
        cdef Py_ssize_t agent
        for agent in range(self.keys.shape[0]):
            self.data.programs[agent].length = 0

    def sample_prior(self, Py_ssize_t first_agent, Py_ssize_t agent_count, uint64_t stream):
        """Sample particles from the prior for each agent in the range that has none."""
        self.validate_agent_range(first_agent, agent_count)
        cdef uint8_t[::1] scratch = np.empty(2 * get_batch_capacity(self.data.grammar), np.uint8)
        cdef bint is_out_of_memory = False
        with nogil:
            sample_particles(
                &self.data, first_agent, first_agent + agent_count, stream, &scratch[0],
                &is_out_of_memory,
            )
        if is_out_of_memory:
            raise MemoryError

    def get_programs(self, Py_ssize_t agent):
        """Return an agent's opcodes, and the `particle_count` + 1 offsets of its programs."""
        self.validate_sampled_agents(agent, 1)
        cdef const ProgramBuffer* programs = self.data.programs + agent
        cdef int64_t[::1] offsets = np.empty(self.data.particle_count + 1, np.int64)
        find_program_offsets(programs, &offsets[0])
        return programs.opcodes[:programs.length], np.asarray(offsets)

    cdef evaluate_particles(
        self, Py_ssize_t first_agent, Reduction reduction, const int32_t[:, ::1] stimulus_types,
        const double[:, ::1] evidence, output,
    ):
        self.validate_sampled_agents(first_agent, stimulus_types.shape[0])
        self.validate_stimulus_types(stimulus_types)
        cdef Py_ssize_t max_nodes = self.data.grammar.max_nodes
        cdef uint64_t[::1] stack = np.empty(
            MASK_WORDS * (max_nodes + self.data.particle_count + 2), np.uint64
        )
        cdef Mask* masks = <Mask*>&stack[0] + max_nodes
        cdef uint8_t[::1] output_bytes = output.reshape(-1).view(np.uint8)
        if output_bytes.shape[0]:
            with nogil:
                reduce_masks(
                    &self.data, first_agent, reduction, stimulus_types, evidence, masks,
                    &output_bytes[0],
                )
        return output

    def compute_masks(self, Py_ssize_t first_agent, const int32_t[:, ::1] stimulus_types not None):
        """Return each particle's output bits on `stimulus_types`, as (agents, particles, words)."""
        word_count = (stimulus_types.shape[1] + 63) // 64
        output = np.empty(
            (stimulus_types.shape[0], self.data.particle_count, word_count), np.uint64
        )
        return self.evaluate_particles(first_agent, MASKS, stimulus_types, None, output)

    def compute_scores(
        self, Py_ssize_t first_agent, const int32_t[:, ::1] stimulus_types not None,
        const double[:, ::1] evidence not None,
    ):
        """Sum `evidence` over the types for which each particle is true, as (agents, particles)."""
        if (
            stimulus_types.shape[0] != evidence.shape[0]
            or stimulus_types.shape[1] != evidence.shape[1]
        ):
            raise ValueError(
                f"evidence has shape {np.shape(evidence)}; expected {np.shape(stimulus_types)}"
            )
        output = np.zeros((stimulus_types.shape[0], self.data.particle_count))
        return self.evaluate_particles(first_agent, SCORES, stimulus_types, evidence, output)

    def compute_predictive(
        self, Py_ssize_t first_agent, const int32_t[:, ::1] stimulus_types not None
    ):
        """Return the fraction of particles with each output pattern, as (agents, 2**slots)."""
        cdef Py_ssize_t slot_count = stimulus_types.shape[1]
        if not 0 < slot_count <= MAX_SLOTS:
            raise ValueError(f"stimulus_types has {slot_count} slots; expected 1 to {MAX_SLOTS}")
        output = np.zeros((stimulus_types.shape[0], 1 << slot_count))
        return self.evaluate_particles(first_agent, PREDICTIVE, stimulus_types, None, output)

    def resample_and_move(
        self, Py_ssize_t first_agent, const double[:, ::1] log_weights not None,
        const int32_t[:, ::1] stimulus_types not None, const double[:, ::1] evidence not None,
        const int32_t[::1] type_counts not None, int64_t move_count, uint64_t stream,
    ):
        """Resample by `log_weights`, then move each particle. Return accepted moves per agent.

        An agent's target is the prior times the likelihood defined by the first `type_counts`
        entries of its rows of `stimulus_types` and `evidence`.
        """
        cdef Py_ssize_t row, agent_count = type_counts.shape[0]
        cdef Py_ssize_t particle_count = self.data.particle_count
        cdef Py_ssize_t capacity = stimulus_types.shape[1]
        self.validate_sampled_agents(first_agent, agent_count)
        self.validate_stimulus_types(stimulus_types)
        if log_weights.shape[0] != agent_count or log_weights.shape[1] != particle_count:
            raise ValueError(
                f"log_weights has shape {np.shape(log_weights)}; "
                f"expected {(agent_count, particle_count)}"
            )
        if (
            stimulus_types.shape[0] != agent_count or evidence.shape[0] != agent_count
            or evidence.shape[1] != capacity or capacity == 0
        ):
            raise ValueError(
                f"stimulus_types has shape {np.shape(stimulus_types)} and evidence "
                f"{np.shape(evidence)}; expected one shape of {agent_count} non-empty rows"
            )
        if np.asarray(type_counts).view(np.uint32).max(initial=0) > capacity:
            raise ValueError(
                f"type_counts ranges from {np.min(type_counts)} to {np.max(type_counts)}; "
                f"expected 0 to {capacity}"
            )
        if not 0 <= move_count < 2**62 // particle_count:
            raise ValueError(
                f"move_count is {move_count}; expected 0 to {2**62 // particle_count - 1}"
            )
        cdef SubtreeSampler sampler = SubtreeSampler(
            self.sampler, (capacity + MASK_BITS - 1) // MASK_BITS
        )
        cdef int64_t* offsets = <int64_t*>sampler.allocate_buffer(8 * (particle_count + 1))
        cdef int64_t* ancestors = <int64_t*>sampler.allocate_buffer(8 * (particle_count + 1))
        cdef double* weights = <double*>sampler.allocate_buffer(8 * particle_count)
        cdef int64_t[::1] accepted_counts = np.zeros(agent_count, np.int64)
        cdef ProgramBuffer* programs
        cdef Py_ssize_t segment
        cdef uint64_t key
        with nogil:
            for row in range(agent_count):
                programs, key = self.data.programs + first_agent + row, self.keys[first_agent + row]
                find_program_offsets(programs, offsets)
                sample_ancestors(
                    &log_weights[row, 0], particle_count, draw_uniform(key, stream, 0), weights,
                    ancestors,
                )
                if move_count:
                    sampler.set_evidence(&evidence[row, 0], type_counts[row])
                    for segment in range(sampler.chain.segment_count):
                        set_gate_constants(
                            &self.data, &stimulus_types[row, MASK_BITS * segment],
                            type_counts[row] - MASK_BITS * segment,
                            sampler.chain.gates + segment * OPCODE_COUNT,
                        )
                accepted_counts[row] = sampler.move_particles(
                    programs, offsets, ancestors, particle_count, move_count,
                    RandomState(key, stream, 1),
                )
        return np.asarray(accepted_counts)
