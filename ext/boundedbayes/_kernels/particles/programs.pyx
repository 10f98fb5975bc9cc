"""Program evaluation, and sampling of programs from a grammar."""
import numpy as np


cdef void initialize_gates() noexcept:
    cdef int opcode, word
    cdef Gate* gate
    for opcode in range(OPCODE_COUNT):
        gate, ARITIES[opcode] = GATES + opcode, get_arity(opcode)
        for word in range(MASK_WORDS):
            gate.constant.words[word] = -<uint64_t>(opcode in (EVERYTHING, NOT, IMPLIES, IFF))
            gate.first.words[word] = -<uint64_t>(opcode in (NOT, OR, XOR, IMPLIES, IFF))
            gate.second.words[word] = -<uint64_t>(opcode in (OR, XOR, IFF))
            gate.both.words[word] = -<uint64_t>(opcode in (AND, OR, IMPLIES))


initialize_gates()

ARITY_TABLE = bytes([ARITIES[opcode] for opcode in range(OPCODE_COUNT)])


def evaluate_program(
    const uint8_t[::1] opcodes not None, const uint64_t[:, ::1] value_masks not None
):
    """Return a program's output mask. `value_masks` has shape (feature values, words)."""
    cdef Py_ssize_t i, word, length = opcodes.shape[0], missing_operands = 1
    cdef Py_ssize_t value_count = value_masks.shape[0]
    for i in range(length):
        if missing_operands == 0:
            raise ValueError(f"the program ends at index {i}, but opcodes has length {length}")
        if opcodes[i] >= VALUE + value_count:
            raise ValueError(f"opcodes[{i}] is {opcodes[i]}; expected below {VALUE + value_count}")
        missing_operands += get_arity(opcodes[i]) - 1
    if missing_operands:
        raise ValueError(f"opcodes is an incomplete program: {missing_operands} operands missing")
    cdef uint64_t[::1] output = np.empty(value_masks.shape[1], np.uint64)
    cdef uint64_t[::1] stack = np.zeros(MASK_WORDS * (length + 3), np.uint64)
    cdef Mask* mask = <Mask*>&stack[0] + length
    cdef Gate[OPCODE_COUNT] gates = GATES
    for word in range(value_masks.shape[1]):
        for i in range(min(value_count, OPCODE_COUNT - <Py_ssize_t>VALUE)):
            gates[VALUE + i].constant.words[0] = value_masks[i, word]
        evaluate_batch(&opcodes[0], length, 1, gates, mask)
        output[word] = mask.words[0]
    return output.base


cdef class ProgramSampler:
    """A grammar's sampling tables, whose layout `GrammarTables` describes.

    Every program of up to `size_cap` nodes can be sampled, and none over `size_cap` + BLOCK_SIZE.
    """

    def __cinit__(
        self, const uint32_t[:, ::1] alias_table not None,
        const uint8_t[:, :, ::1] children not None, int32_t size_cap,
    ):
        cdef Py_ssize_t nonterminal_count = alias_table.shape[0]
        self.constructor_arguments = (np.asarray(alias_table), np.asarray(children), size_cap)
        if (
            np.shape(children) != (nonterminal_count, OPCODE_COUNT, 2)
            or alias_table.shape[1] != OPCODE_COUNT
        ):
            raise ValueError(
                f"alias_table has shape {np.shape(alias_table)} and children {np.shape(children)}; "
                "expected (nonterminals, 256) and (nonterminals, 256, 2)"
            )
        if not np.max(children) < nonterminal_count <= 256:
            raise ValueError(
                f"children refers to nonterminal {np.max(children)} of {nonterminal_count}; "
                "expected an index below the nonterminal count, and a count of at most 256"
            )
        if not 0 < size_cap < 2**30:
            raise ValueError(f"size_cap is {size_cap}; expected 1 to 2**30 - 1")
        self.grammar = GrammarTables(
            &alias_table[0, 0], &children[0, 0, 0], nonterminal_count, size_cap + BLOCK_SIZE
        )
        self.log_sizes = np.log(np.r_[1, 1:self.grammar.max_nodes + 1, np.inf])

    def __reduce__(self):
        return ProgramSampler, self.constructor_arguments

    def sample(self, uint64_t key, uint64_t stream):
        """Yield the opcodes of an infinite sequence of independent programs."""
        cdef RandomState random_state = RandomState(key, stream, 0)
        cdef uint8_t[:, ::1] scratch = np.empty((2, get_batch_capacity(&self.grammar)), np.uint8)
        cdef int32_t[BATCH_PROGRAMS + BLOCK_SIZE + 1] offsets
        cdef uint8_t* opcodes = &scratch[0, 0]
        cdef Py_ssize_t i, program_count
        while True:
            program_count = sample_batch(
                &self.grammar, 0, BATCH_PROGRAMS, &random_state, opcodes, offsets, &scratch[1, 0]
            )
            for i in range(program_count):
                yield opcodes[offsets[i]:offsets[i + 1]]
