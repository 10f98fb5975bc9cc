"""A description of a code object that is independent of the layout of its source."""

import dis
import inspect
from bisect import bisect_left
from types import CodeType
from typing import Any

from boundedbayes.execution.code_references import list_instructions

_SIGNATURE_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_CLASS_METADATA_NAMES = ("__firstlineno__", "__doc__")


def normalize_code(code: CodeType) -> list[Any]:
    """The signature, operations and exception handlers, without line numbers or docstrings."""
    offsets: list[int] = []
    operations: list[tuple[str, Any]] = []
    for instruction in list_instructions(code):
        if instruction.opname == "STORE_NAME" and instruction.argval in _CLASS_METADATA_NAMES:
            del offsets[-1], operations[-1]  # the load of the constant
            continue
        for operation in _split_instruction(instruction):
            offsets.append(instruction.offset)
            operations.append(operation)
    operations = [
        (name, bisect_left(offsets, operand) if dis.opmap[name] in dis.hasjump else operand)
        for name, operand in operations
    ]
    handlers = {  # by operation index; `dis` has no public parser of the exception table
        index: (bisect_left(offsets, entry.target), entry.depth, entry.lasti)
        for entry in vars(dis.Bytecode(code))["exception_entries"]
        for index in range(bisect_left(offsets, entry.start), bisect_left(offsets, entry.end))
    }
    parameter_names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    signature = parameter_names, code.co_argcount, code.co_flags & _SIGNATURE_FLAGS
    return [signature, operations, handlers]


def _split_instruction(instruction: dis.Instruction) -> list[tuple[str, Any]]:
    """Names and operands. The compiler fuses two accesses to locals only within one line."""
    name = instruction.opname.replace("_BORROW", "")
    if name.count("_FAST") == 2:
        first_name, second_name, _ = name.split("_FAST")
        first_index, second_index = divmod(instruction.arg or 0, 16)
        return [(f"{first_name}_FAST", first_index), (f"{second_name[1:]}_FAST", second_index)]
    return [(name, instruction.arg if "_FAST" in name else instruction.argval)]
