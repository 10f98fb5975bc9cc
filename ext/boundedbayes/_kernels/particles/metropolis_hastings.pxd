"""The Metropolis–Hastings declarations that particle_sets.pyx uses."""
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t

from boundedbayes._kernels.particles.programs cimport (
    BATCH_PROGRAMS, BLOCK_SIZE, Gate, GrammarTables, Mask, ProgramBuffer, RandomState,
)


cdef enum:
    POOL_STRIDE = BATCH_PROGRAMS + 2  # `evaluate_batch` reads two elements past its masks


cdef struct ProposalPool:  # presampled subtrees of one nonterminal
    Py_ssize_t used_count, subtree_count
    uint8_t* opcodes
    Mask* masks  # [segment, POOL_STRIDE], preceded by padding of one program's length
    int32_t[BATCH_PROGRAMS + BLOCK_SIZE + 1] offsets


cdef struct Node:
    Mask output
    # The bits at which flipping `output` flips the parent's output, and the root's.
    Mask parent_sensitivity, root_sensitivity
    Py_ssize_t subtree_size
    Node* parent


cdef struct Chain:
    # The target distribution. Bit k of a mask is the k-th distinct stimulus type in the agent's
    # evidence. Each segment of MASK_BITS stimulus types has separate masks.
    const GrammarTables* grammar
    const double* log_sizes  # ln n up to `grammar.max_nodes`, then inf
    Gate* gates  # [segment, opcode]
    double* score_table  # [byte index in a mask, byte value]: the set bits' contribution to ln L
    Py_ssize_t segment_count, mask_bytes
    # The current program.
    uint8_t* opcodes
    uint8_t* scratch_opcodes
    Py_ssize_t size
    # [segment, -node_stride to 0]. Nodes are right-aligned, so that replacing a subtree does not
    # shift the nodes after it.
    Node* nodes_end
    Py_ssize_t node_stride
    uint8_t* nonterminals
    # Random numbers for this agent's trial.
    RandomState random_state
    ProposalPool* pools
    uint8_t* nonterminal_stack
    Py_ssize_t undrawn_moves, drawn_moves, used_moves
    uint32_t[BATCH_PROGRAMS] node_draws
    double[BATCH_PROGRAMS] log_uniforms
    # Progress.
    Py_ssize_t particle_index, completed_moves  # the current particle, and its moves so far
    bint is_out_of_memory
    Py_ssize_t accepted_count, evaluated_nodes


cdef class SubtreeSampler:
    cdef Chain chain
    cdef ProgramBuffer moved_programs
    cdef list buffers

    cdef uint8_t* allocate_buffer(self, Py_ssize_t size) except NULL
    cdef void set_evidence(self, const double* evidence, Py_ssize_t type_count) noexcept nogil
    cdef Py_ssize_t move_particles(
        self, ProgramBuffer* programs, const int64_t* offsets, const int64_t* ancestors,
        Py_ssize_t particle_count, Py_ssize_t move_count, RandomState random_state,
    ) except -1 nogil
