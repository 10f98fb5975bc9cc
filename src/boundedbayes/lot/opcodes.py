"""The keywords of the program syntax, and their opcodes, which the kernels declare."""

from boundedbayes._kernels.particles.programs import ARITY_TABLE, Opcode

__all__ = ["ARITY_TABLE", "CONSTANTS", "MAX_VALUES", "OPCODE_COUNT", "OPERATORS", "Opcode"]


CONSTANTS = {"nothing": Opcode.NOTHING, "everything": Opcode.EVERYTHING}
OPERATORS = {
    "and": Opcode.AND,
    "or": Opcode.OR,
    "not": Opcode.NOT,
    "xor": Opcode.XOR,
    "implies": Opcode.IMPLIES,
    "iff": Opcode.IFF,
}
OPCODE_COUNT = len(ARITY_TABLE)
MAX_VALUES = OPCODE_COUNT - Opcode.VALUE  # the feature value with index v is Opcode.VALUE + v
