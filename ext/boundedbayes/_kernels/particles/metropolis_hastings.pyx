"""Metropolis–Hastings by subtree regeneration (Goodman et al. 2008).

A move selects one of a program's n nodes and resamples its subtree from the grammar. The prior
cancels against the proposal, which leaves the acceptance ratio (n / n') · (L' / L).

Most proposals are rejected, so their evaluation is optimized. Subtrees are sampled and evaluated
in advance, in batches. Each node stores the stimulus types on which its output determines the
program's, so the proposed program's mask takes three bit operations, and its likelihood one table
lookup per eight stimulus types.
"""
import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from boundedbayes._kernels.particles.programs cimport (
    ARITIES, GATES, MASK_BITS, MASK_WORDS, OPCODE_COUNT, ProgramSampler, append_programs,
    copy_blocks, evaluate_batch, evaluate_gate, get_batch_capacity, sample_batch, xor_masked,
)
from boundedbayes._kernels.common.simd cimport dispatched, cast_to_double, compute_log
from boundedbayes._kernels.common.random_streams cimport draw_bits
from boundedbayes._core.thread_pool import check_cancelled


cdef enum:
    NODES_PER_SIGNAL_CHECK = 1 << 24  # node evaluations: tens of milliseconds


cdef dispatched fill_score_table(
    Chain* chain, const double* evidence, Py_ssize_t type_count
) noexcept nogil:
    cdef Py_ssize_t byte, bit, i
    cdef double* scores
    cdef double weight
    chain.segment_count = max(1, (type_count + MASK_BITS - 1) // MASK_BITS)
    chain.mask_bytes = (type_count + 7) // 8
    for byte in range(chain.mask_bytes):
        scores = chain.score_table + 256 * byte
        scores[0] = 0.0
        for bit in range(8):
            weight = evidence[8 * byte + bit] if 8 * byte + bit < type_count else 0.0
            for i in range(1 << bit):
                scores[(1 << bit) + i] = scores[i] + weight


cdef inline double score_mask(const Chain* chain, Py_ssize_t segment, Mask mask) noexcept nogil:
    cdef const double* scores = chain.score_table + segment * 8 * MASK_WORDS * 256
    cdef Py_ssize_t byte, byte_count = chain.mask_bytes - 8 * MASK_WORDS * segment
    cdef double[2] totals = [0.0, 0.0]  # two accumulators halve the dependency chain
    for byte in range(8 * MASK_WORDS):
        if byte >= byte_count:
            break
        totals[byte & 1] += scores[256 * byte + (mask.words[byte >> 3] >> 8 * (byte & 7) & 255)]
    return totals[0] + totals[1]


cdef dispatched annotate_nodes(Chain* chain, Py_ssize_t stale_count) noexcept nogil:
    """Update the current program's nodes. Only the first `stale_count` have changed subtrees."""
    cdef const Py_ssize_t* arities = ARITIES
    cdef const Gate* gates
    cdef const Gate* gate
    cdef const uint8_t* opcodes = chain.opcodes
    cdef Node* nodes
    cdef Node* node
    cdef Node* right_child
    cdef Py_ssize_t i, word, segment, subtree_size, arity, production, parent, size = chain.size
    cdef Mask left_output, right_output, sensitivity
    for segment in range(chain.segment_count):
        gates = chain.gates + segment * OPCODE_COUNT
        nodes = chain.nodes_end + segment * chain.node_stride - size
        left_output, subtree_size = nodes[stale_count].output, nodes[stale_count].subtree_size
        # Every node is treated as binary, to avoid branches. A spurious write to a node that is
        # not its child is overwritten by the true parent, which has a lower index.
        for i in range(stale_count - 1, -1, -1):
            node, gate, arity = nodes + i, gates + opcodes[i], arities[opcodes[i]]
            right_child = node + 1 + subtree_size
            right_output = right_child.output
            right_child.parent_sensitivity = xor_masked(gate.second, left_output, gate.both)
            node[1].parent_sensitivity = xor_masked(gate.first, right_output, gate.both)
            right_child.parent = node[1].parent = node
            node.output = left_output = evaluate_gate(gate, left_output, right_output)
            node.subtree_size = subtree_size = (
                1 + (subtree_size & -(arity > 0)) + (right_child.subtree_size & -(arity >> 1))
            )
        for word in range(MASK_WORDS):
            nodes.root_sensitivity.words[word] = ~0ULL
        for i in range(1, size):
            sensitivity = nodes[i].parent.root_sensitivity
            for word in range(MASK_WORDS):
                sensitivity.words[word] &= nodes[i].parent_sensitivity.words[word]
            nodes[i].root_sensitivity = sensitivity
    if chain.grammar.nonterminal_count > 1:
        nodes = chain.nodes_end - size
        for i in range(1, size):
            parent = nodes[i].parent - nodes
            production = chain.nonterminals[parent] * OPCODE_COUNT + opcodes[parent]
            chain.nonterminals[i] = chain.grammar.children[2 * production + (i > parent + 1)]
    chain.evaluated_nodes += size * chain.segment_count


cdef dispatched draw_moves(Chain* chain) noexcept nogil:
    """Draw the next moves' nodes, as fractions of 2^32, and their ln(uniform) thresholds."""
    cdef RandomState random_state = chain.random_state
    cdef Py_ssize_t i, move_count = min(chain.undrawn_moves, BATCH_PROGRAMS)
    cdef uint64_t random_bits
    for i in range((move_count + 7) & ~7):
        random_bits = draw_bits(random_state.key, random_state.stream, random_state.counter + i)
        chain.node_draws[i] = <uint32_t>random_bits
        chain.log_uniforms[i] = compute_log(
            cast_to_double(0x3FF0000000080000ULL | (random_bits >> 32 << 20)) - 1.0
        )
    chain.random_state.counter += move_count
    chain.undrawn_moves -= move_count
    chain.drawn_moves, chain.used_moves = move_count, 0


cdef dispatched refill_pool(
    Chain* chain, uint8_t nonterminal, Py_ssize_t remaining_moves
) noexcept nogil:
    """Sample and evaluate subtrees for this nonterminal's share of `remaining_moves`."""
    cdef ProposalPool* pool = chain.pools + nonterminal
    cdef Py_ssize_t segment
    cdef Py_ssize_t max_count = min(
        (remaining_moves - 1) // chain.grammar.nonterminal_count + 1, BATCH_PROGRAMS
    )
    pool.used_count = 0
    pool.subtree_count = sample_batch(
        chain.grammar, nonterminal, max_count, &chain.random_state, pool.opcodes, pool.offsets,
        chain.nonterminal_stack,
    )
    # Descending order, because each segment's evaluation stack overwrites the preceding row.
    for segment in range(chain.segment_count - 1, -1, -1):
        evaluate_batch(
            pool.opcodes, pool.offsets[pool.subtree_count], pool.subtree_count,
            chain.gates + segment * OPCODE_COUNT, pool.masks + segment * POOL_STRIDE,
        )
    chain.evaluated_nodes += pool.offsets[pool.subtree_count] * chain.segment_count


cdef inline void apply_moves(
    Chain* chain, Py_ssize_t move_count, Py_ssize_t segment_count, bint is_typed,
    bint has_more_moves,
) noexcept nogil:
    """Apply the next `move_count` of the moves from `draw_moves`.

    Pass constants for `segment_count` and `is_typed` (several nonterminals) to get a specialized
    copy. Unless the particle `has_more_moves`, its nodes may be left stale.
    """
    cdef Py_ssize_t move, node, replaced_end, proposal, proposal_offset, proposal_size, new_size
    cdef Py_ssize_t segment, word, size = chain.size, first_move = chain.used_moves
    cdef Py_ssize_t size_limit = chain.grammar.max_nodes + 1, stride = chain.node_stride
    cdef const Node* nodes = chain.nodes_end - size
    cdef uint8_t nonterminal
    cdef ProposalPool* pool
    cdef Mask flipped_bits, proposed_output
    cdef double proposed_score, current_score = 0.0
    for segment in range(segment_count):
        current_score += score_mask(chain, segment, nodes[segment * stride].output)
    for move in range(first_move, first_move + move_count):
        node = (<uint64_t>chain.node_draws[move] * <uint64_t>size) >> 32
        nonterminal = chain.nonterminals[node] if is_typed else 0
        pool = chain.pools + nonterminal
        if pool.used_count == pool.subtree_count:
            refill_pool(chain, nonterminal, chain.undrawn_moves + chain.drawn_moves - move)
        proposal = pool.used_count
        pool.used_count += 1
        proposal_offset, replaced_end = pool.offsets[proposal], node + nodes[node].subtree_size
        proposal_size = pool.offsets[proposal + 1] - proposal_offset
        new_size = node + proposal_size + size - replaced_end
        proposed_score = 0.0
        for segment in range(segment_count):
            flipped_bits = pool.masks[segment * POOL_STRIDE + proposal]
            for word in range(MASK_WORDS):
                flipped_bits.words[word] ^= nodes[segment * stride + node].output.words[word]
            proposed_output = xor_masked(
                nodes[segment * stride].output, flipped_bits,
                nodes[segment * stride + node].root_sensitivity,
            )
            proposed_score += score_mask(chain, segment, proposed_output)
        if (
            chain.log_uniforms[move] + chain.log_sizes[min(new_size, size_limit)]
            - chain.log_sizes[size] < proposed_score - current_score
        ):
            chain.accepted_count += 1
            if (proposal_size == 1) & (pool.opcodes[proposal_offset] == chain.opcodes[node]):
                continue  # the proposal is the same leaf, so the program is unchanged
            copy_blocks(chain.scratch_opcodes, chain.opcodes, node)
            copy_blocks(chain.scratch_opcodes + node, pool.opcodes + proposal_offset, proposal_size)
            copy_blocks(
                chain.scratch_opcodes + node + proposal_size, chain.opcodes + replaced_end,
                size - replaced_end,
            )
            chain.opcodes, chain.scratch_opcodes = chain.scratch_opcodes, chain.opcodes
            chain.size = size = new_size
            current_score, nodes = proposed_score, chain.nodes_end - size
            if has_more_moves or move + 1 < first_move + move_count:
                annotate_nodes(chain, node + proposal_size)
    chain.used_moves += move_count


cdef dispatched run_chains(
    Chain* chain, const uint8_t* opcodes, const int64_t* offsets, const int64_t* ancestors,
    Py_ssize_t particle_count, Py_ssize_t move_count, ProgramBuffer* moved_programs,
) noexcept nogil:
    """Run a chain from each ancestor, and append its final state to `moved_programs`.

    Returns after NODES_PER_SIGNAL_CHECK node evaluations. The next call resumes.
    """
    cdef Py_ssize_t batch_moves, ancestor
    cdef bint has_more_moves, is_typed = chain.grammar.nonterminal_count > 1
    while chain.particle_index < particle_count and chain.evaluated_nodes < NODES_PER_SIGNAL_CHECK:
        if chain.completed_moves == 0:
            ancestor = ancestors[chain.particle_index]
            chain.size = offsets[ancestor + 1] - offsets[ancestor]
            copy_blocks(chain.opcodes, opcodes + offsets[ancestor], chain.size)
            if move_count:
                annotate_nodes(chain, chain.size)
        if move_count:
            if chain.used_moves == chain.drawn_moves:
                draw_moves(chain)
            batch_moves = min(
                move_count - chain.completed_moves, chain.drawn_moves - chain.used_moves
            )
            chain.completed_moves += batch_moves
            has_more_moves = chain.completed_moves < move_count
            if chain.segment_count == 1 and not is_typed:
                apply_moves(chain, batch_moves, 1, False, has_more_moves)
            else:
                apply_moves(chain, batch_moves, chain.segment_count, is_typed, has_more_moves)
        if chain.completed_moves == move_count:
            chain.is_out_of_memory |= not append_programs(moved_programs, chain.opcodes, chain.size)
            chain.particle_index, chain.completed_moves = chain.particle_index + 1, 0


cdef class SubtreeSampler:
    """One thread's workspace, for evidence on up to MASK_BITS · `segment_count` stimulus types."""

    def __cinit__(self, ProgramSampler sampler not None, Py_ssize_t segment_count):
        cdef const GrammarTables* grammar = &sampler.grammar
        cdef Chain* chain = &self.chain
        cdef Py_ssize_t i, node_capacity = grammar.max_nodes + BLOCK_SIZE
        self.buffers = [sampler]
        chain.grammar, chain.log_sizes = grammar, &sampler.log_sizes[0]
        chain.gates = <Gate*>self.allocate_buffer(sizeof(Gate) * OPCODE_COUNT * segment_count)
        chain.score_table = <double*>self.allocate_buffer(
            sizeof(double) * 256 * 8 * MASK_WORDS * segment_count
        )
        chain.opcodes = self.allocate_buffer(node_capacity)
        chain.scratch_opcodes = self.allocate_buffer(node_capacity)
        chain.node_stride = node_capacity
        chain.nodes_end = <Node*>self.allocate_buffer(sizeof(Node) * node_capacity * segment_count)
        chain.nodes_end += node_capacity - 1
        for i in range(segment_count):
            memcpy(chain.gates + i * OPCODE_COUNT, GATES, sizeof(Gate) * OPCODE_COUNT)
            chain.nodes_end[i * node_capacity].subtree_size = 0
        chain.nonterminals = self.allocate_buffer(node_capacity)
        chain.nonterminals[0] = 0
        chain.nonterminal_stack = self.allocate_buffer(get_batch_capacity(grammar))
        chain.pools = <ProposalPool*>self.allocate_buffer(
            sizeof(ProposalPool) * grammar.nonterminal_count
        )
        for i in range(grammar.nonterminal_count):
            chain.pools[i].opcodes = self.allocate_buffer(get_batch_capacity(grammar))
            chain.pools[i].masks = <Mask*>self.allocate_buffer(
                sizeof(Mask) * (node_capacity + POOL_STRIDE * segment_count)
            )
            chain.pools[i].masks += node_capacity

    def __dealloc__(self):
        free(self.moved_programs.opcodes)

    cdef uint8_t* allocate_buffer(self, Py_ssize_t size) except NULL:
        """Return `size` bytes that are aligned to a cache line and freed with this object."""
        cdef uint8_t[::1] buffer = np.empty(size + 63, np.uint8)
        self.buffers.append(buffer)
        return &buffer[-<size_t>&buffer[0] & 63]

    cdef void set_evidence(self, const double* evidence, Py_ssize_t type_count) noexcept nogil:
        """Set the target's likelihood. The caller must then set the gates' constants."""
        fill_score_table(&self.chain, evidence, type_count)

    cdef Py_ssize_t move_particles(
        self, ProgramBuffer* programs, const int64_t* offsets, const int64_t* ancestors,
        Py_ssize_t particle_count, Py_ssize_t move_count, RandomState random_state,
    ) except -1 nogil:
        """Replace `programs` by moved copies of `ancestors`. Return the number of accepted moves.

        Signals and cancellation are polled, so Ctrl-C interrupts a long chain in any thread.
        """
        cdef Chain* chain = &self.chain
        cdef Py_ssize_t i
        chain.random_state, chain.undrawn_moves = random_state, particle_count * move_count
        chain.drawn_moves = chain.used_moves = chain.particle_index = chain.completed_moves = 0
        chain.accepted_count = self.moved_programs.length = 0
        for i in range(chain.grammar.nonterminal_count):  # discard the previous agent's proposals
            chain.pools[i].used_count = chain.pools[i].subtree_count = 0
        while chain.particle_index < particle_count:
            run_chains(
                chain, programs.opcodes, offsets, ancestors, particle_count, move_count,
                &self.moved_programs,
            )
            if chain.is_out_of_memory:
                raise MemoryError
            if chain.evaluated_nodes >= NODES_PER_SIGNAL_CHECK:
                chain.evaluated_nodes = 0
                with gil:
                    PyErr_CheckSignals()
                    check_cancelled()
        programs.length = 0
        if not append_programs(programs, self.moved_programs.opcodes, self.moved_programs.length):
            raise MemoryError
        return chain.accepted_count
