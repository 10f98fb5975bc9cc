"""Programs as flat prefix arrays of opcodes, evaluated to one bit per stimulus type.

Programs are short and of random length, so a loop over one ends in a mispredicted branch. They are
therefore sampled and evaluated in batches: concatenated, in one branch-free loop.
"""
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport realloc
from libc.string cimport memcpy

from boundedbayes._kernels.common.random_streams cimport draw_bits


cpdef enum Opcode:
    NOTHING = 0
    EVERYTHING = 1
    NOT = 2
    AND = 3
    OR = 4
    XOR = 5
    IMPLIES = 6
    IFF = 7
    VALUE = 8  # the domain's feature value with index v has opcode VALUE + v

cdef enum:
    OPCODE_COUNT = 256
    BLOCK_SIZE = 32  # opcodes are sampled and copied in blocks, so buffers need this much padding
    BATCH_PROGRAMS = 256  # the maximum number of programs from one `sample_batch`
    BATCH_NODES = 4096  # past this many nodes, `sample_batch` starts no further program
    MASK_WORDS = 2  # one vector register, so the second word has negligible cost
    MASK_BITS = 64 * MASK_WORDS


cdef struct Mask:
    uint64_t[MASK_WORDS] words


# A node in algebraic normal form: constant ^ (a & first) ^ (b & second) ^ (a & b & both), for
# arguments a and b. The constant of a feature value is its mask, so each segment of MASK_BITS
# stimulus types has a separate array of OPCODE_COUNT gates.
cdef struct Gate:
    Mask constant, first, second, both

cdef Gate[OPCODE_COUNT] GATES  # the constants of feature values are zero
cdef Py_ssize_t[OPCODE_COUNT] ARITIES


cdef struct GrammarTables:
    const uint32_t* alias_table  # [nonterminal, opcode]: a 24-bit threshold, then the alias opcode
    const uint8_t* children  # [nonterminal, opcode, 2]: nonterminals of the first and last argument
    Py_ssize_t nonterminal_count
    Py_ssize_t max_nodes


cdef struct ProgramBuffer:  # concatenated programs
    uint8_t* opcodes
    Py_ssize_t length, capacity


cdef struct RandomState:
    uint64_t key, stream, counter


cdef class ProgramSampler:
    cdef GrammarTables grammar
    cdef const double[::1] log_sizes  # ln n up to `grammar.max_nodes`, then inf
    cdef object constructor_arguments


cdef inline int get_arity(uint8_t opcode) noexcept nogil:
    return 2 * (<uint8_t>(opcode - NOT) < VALUE - NOT) - (opcode == NOT)


cdef inline void copy_blocks(
    uint8_t* destination, const uint8_t* source, Py_ssize_t length
) noexcept nogil:
    """Copy from `length` to `length` + BLOCK_SIZE bytes, which is nearly always one block."""
    cdef Py_ssize_t offset = BLOCK_SIZE
    memcpy(destination, source, BLOCK_SIZE)
    while offset < length:
        memcpy(destination + offset, source + offset, BLOCK_SIZE)
        offset += BLOCK_SIZE


cdef inline bint append_programs(
    ProgramBuffer* buffer, const uint8_t* opcodes, Py_ssize_t length
) noexcept nogil:
    """Append `opcodes`, which needs BLOCK_SIZE of padding. Return False if allocation fails."""
    cdef Py_ssize_t capacity = buffer.length + length + BLOCK_SIZE
    cdef void* reallocated
    if capacity > buffer.capacity:
        capacity += capacity // 4
        reallocated = realloc(buffer.opcodes, capacity)
        if reallocated == NULL:
            return False
        buffer.opcodes, buffer.capacity = <uint8_t*>reallocated, capacity
    copy_blocks(buffer.opcodes + buffer.length, opcodes, length)
    buffer.length += length
    return True


cdef inline void find_program_offsets(const ProgramBuffer* buffer, int64_t* offsets) noexcept nogil:
    cdef Py_ssize_t i, program_count = 0
    cdef Py_ssize_t leaf_excess = 0  # leaves minus binary nodes: each new maximum ends a program
    cdef const uint8_t* opcodes = buffer.opcodes
    cdef const Py_ssize_t* arities = ARITIES
    offsets[0] = 0
    for i in range(buffer.length):
        offsets[program_count + 1] = i + 1
        leaf_excess += 1 - arities[opcodes[i]]
        program_count = max(program_count, leaf_excess)


cdef inline Mask xor_masked(Mask base, Mask operand, Mask selector) noexcept nogil:
    """Return base ^ (operand & selector)."""
    cdef int word
    for word in range(MASK_WORDS):
        base.words[word] ^= operand.words[word] & selector.words[word]
    return base


cdef inline Mask evaluate_gate(const Gate* gate, Mask left, Mask right) noexcept nogil:
    return xor_masked(
        xor_masked(gate.constant, right, gate.second),
        left,
        xor_masked(gate.first, right, gate.both),
    )


cdef inline void evaluate_batch(
    const uint8_t* opcodes, Py_ssize_t length, Py_ssize_t program_count, const Gate* gates,
    Mask* masks,
) noexcept nogil:
    """Write the output masks of `program_count` concatenated programs to `masks`.

    A stack machine run from right to left ends with one mask per program on its stack. The stack
    is `masks` itself, which needs two elements of padding after it and a program's length before.
    """
    cdef const Py_ssize_t* arities = ARITIES
    cdef Mask* stack_top = masks + program_count
    cdef Mask output = stack_top[0]
    cdef Py_ssize_t i
    for i in range(length - 1, -1, -1):
        output = evaluate_gate(gates + opcodes[i], output, stack_top[1])
        stack_top += arities[opcodes[i]] - 1
        stack_top[0] = output


cdef inline uint8_t sample_opcode(const uint32_t* alias_table, uint32_t random_bits) noexcept nogil:
    """Sample by Walker's alias method."""
    cdef uint32_t entry = alias_table[random_bits & 255]
    return <uint8_t>(random_bits if (random_bits | 255) < (entry & ~255U) else entry)


cdef inline Py_ssize_t get_batch_capacity(const GrammarTables* grammar) noexcept nogil:
    return BATCH_NODES + grammar.max_nodes + 2 * BLOCK_SIZE


cdef inline Py_ssize_t sample_batch(
    const GrammarTables* grammar, uint8_t root, Py_ssize_t max_count, RandomState* random_state,
    uint8_t* opcodes, int32_t* offsets, uint8_t* nonterminal_stack,
) noexcept nogil:
    """Sample 1 to `max_count` ≤ BATCH_PROGRAMS programs from nonterminal `root`; return the count.

    Program i is opcodes[offsets[i]:offsets[i + 1]]. `opcodes` and the scratch `nonterminal_stack`
    need `get_batch_capacity` elements, and `offsets` needs BATCH_PROGRAMS + BLOCK_SIZE + 1.
    """
    cdef const uint32_t* alias_table = grammar.alias_table
    cdef const uint8_t* children = grammar.children
    cdef uint32_t[BLOCK_SIZE] random_words
    cdef uint8_t[BLOCK_SIZE] block
    cdef const uint8_t* child_nonterminals
    cdef const Py_ssize_t* arities = ARITIES
    cdef uint64_t random_bits
    cdef Py_ssize_t i, half, depth, length = 0, program_count = 0
    cdef Py_ssize_t leaf_excess = 0  # leaves minus binary nodes: each new maximum ends a program
    offsets[0] = 0
    nonterminal_stack[0] = root
    while program_count < max_count:
        if length - offsets[program_count] + BLOCK_SIZE > grammar.max_nodes:
            # The unfinished program could exceed `max_nodes`: reject it and sample another.
            length, leaf_excess = offsets[program_count], program_count
            nonterminal_stack[0] = root
        if length >= BATCH_NODES:
            # Discarding the unfinished program would bias the sample toward short programs.
            max_count = program_count + 1
        for i in range(BLOCK_SIZE // 2):
            random_bits = draw_bits(random_state.key, random_state.stream, random_state.counter + i)
            random_words[i] = <uint32_t>random_bits
            random_words[BLOCK_SIZE // 2 + i] = <uint32_t>(random_bits >> 32)
        random_state.counter += BLOCK_SIZE // 2
        if grammar.nonterminal_count == 1:
            for i in range(BLOCK_SIZE):
                block[i] = sample_opcode(alias_table, random_words[i])
        else:
            depth = program_count - leaf_excess
            for i in range(BLOCK_SIZE):
                block[i] = sample_opcode(
                    alias_table + nonterminal_stack[depth] * OPCODE_COUNT, random_words[i]
                )
                child_nonterminals = (
                    children + 2 * (nonterminal_stack[depth] * OPCODE_COUNT + block[i])
                )
                nonterminal_stack[depth + 1] = child_nonterminals[0]
                nonterminal_stack[depth] = child_nonterminals[1] if arities[block[i]] else root
                depth = max(depth + arities[block[i]] - 1, 0)
        memcpy(opcodes + length, block, BLOCK_SIZE)
        for half in range(2):  # two loops, each short enough for the compiler to unroll
            for i in range(BLOCK_SIZE // 2):
                length += 1
                offsets[program_count + 1] = <int32_t>length
                leaf_excess += 1 - arities[block[half * (BLOCK_SIZE // 2) + i]]
                program_count = max(program_count, leaf_excess)
    return max_count
