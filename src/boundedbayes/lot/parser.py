"""The parser for programs written as S-expressions."""

import re
from dataclasses import dataclass, field
from itertools import islice

from boundedbayes._core.errors import InputError, suggest_name
from boundedbayes._core.validation import validate_arguments
from boundedbayes.lot.domain import FILTERS, Domain
from boundedbayes.lot.opcodes import ARITY_TABLE, CONSTANTS, OPERATORS, Opcode
from boundedbayes.lot.program import MAX_NODES, Program

MAX_DEPTH = 10_000
_EXCERPT_LENGTH = 60  # characters quoted on each side of a syntax error
_ASSOCIATIVE_OPCODES = (Opcode.AND, Opcode.OR, Opcode.XOR)
_TOKEN_PATTERN = re.compile(r"[(),]|[^\s(),]+")
_SYNTAX_HINT = "Programs are written like (or (and red triangle) (not left))."


@dataclass
class _OpenExpression:
    """An expression whose closing parenthesis has not been read."""

    text_offset: int
    opcode: Opcode
    argument_starts: list[int] = field(default_factory=list)  # each argument's first leaf index


@validate_arguments
def parse(text: str, domain: Domain = FILTERS) -> Program:
    """Read a program such as ``"(or (and red triangle) (not left))"``.

    Parsing is case-insensitive. ``and``, ``or`` and ``xor`` take two or more arguments, and are
    right-associative. The limits are 1,000,000 nodes and a nesting depth of 10,000.

    Raises
    ------
    InputError
        With the cause and the character position of the syntax error.
    """

    def build_error(offset: int, cause: str, hint: str = _SYNTAX_HINT) -> InputError:
        excerpt = _extract_excerpt(text, offset)
        return InputError(f"{cause} at character {offset + 1} of {excerpt!r}. {hint}")

    if next(islice(re.finditer(r"[^\s()]+", text), MAX_NODES, None), None):
        raise InputError(f"The program is longer than the limit of {MAX_NODES:,} nodes.")
    leaf_opcodes: dict[str, int] = {
        value.lower(): Opcode.VALUE + index for index, value in enumerate(domain.values)
    }
    leaf_opcodes |= CONSTANTS
    # Per leaf: its opcode, then the operators that directly precede it in prefix order, reversed.
    leaves: list[list[int]] = []
    open_expressions: list[_OpenExpression] = []
    tokens = _TOKEN_PATTERN.finditer(text)
    for token in tokens:
        symbol, offset = token[0].lower(), token.start()
        if symbol == ",":
            hint = f"Separate arguments with spaces. {_SYNTAX_HINT}"
            raise build_error(offset, "Unexpected comma", hint)
        if symbol == ")":
            if not open_expressions:
                raise build_error(offset, "Unmatched closing parenthesis")
            expression = open_expressions.pop()
            argument_starts = expression.argument_starts
            if cause := _describe_arity_error(expression.opcode, len(argument_starts)):
                raise build_error(expression.text_offset, cause)
            # (op a b c) is (op a (op b c)): the operator precedes each argument but the last.
            for leaf_index in argument_starts[:-1] or argument_starts:
                leaves[leaf_index].append(expression.opcode)
            continue
        if symbol in OPERATORS:
            cause = f"The operator {token[0]!r} must follow an opening parenthesis"
            raise build_error(offset, cause)
        if open_expressions:
            open_expressions[-1].argument_starts.append(len(leaves))
        elif leaves:
            raise build_error(offset, "Unexpected text after the end of the program")
        if symbol == "(":
            if len(open_expressions) == MAX_DEPTH:
                raise build_error(offset, "The nesting is too deep", f"The limit is {MAX_DEPTH:,}.")
            operator_token = next(tokens, token)
            operator = operator_token[0].lower()
            if operator in leaf_opcodes or operator in ("(", ")", ","):
                raise build_error(offset, "An operator must follow the opening parenthesis")
            if operator not in OPERATORS:
                cause = f"Unknown operator {operator_token[0][:_EXCERPT_LENGTH]!r}"
                raise build_error(operator_token.start(), cause, suggest_name(operator, OPERATORS))
            open_expressions.append(_OpenExpression(offset, OPERATORS[operator]))
        elif symbol in leaf_opcodes:
            leaves.append([leaf_opcodes[symbol]])
        else:
            cause = f"Unknown feature value {token[0][:_EXCERPT_LENGTH]!r}"
            raise build_error(offset, cause, suggest_name(symbol, [*domain.values, *CONSTANTS]))
    if open_expressions:
        raise build_error(open_expressions[-1].text_offset, "Unclosed parenthesis")
    if not leaves:
        raise InputError(f"The program is empty. {_SYNTAX_HINT}")
    return Program(bytes(opcode for leaf in leaves for opcode in reversed(leaf)), domain)


def _extract_excerpt(text: str, offset: int) -> str:
    start, stop = max(0, offset - _EXCERPT_LENGTH), offset + _EXCERPT_LENGTH
    prefix = "…" if start > 0 else ""
    suffix = "…" if stop < len(text) else ""
    return prefix + text[start:stop] + suffix


def _describe_arity_error(opcode: Opcode, argument_count: int) -> str | None:
    is_variadic = opcode in _ASSOCIATIVE_OPCODES
    if argument_count == ARITY_TABLE[opcode] or (is_variadic and argument_count > 2):
        return None
    expected = "1 argument" if opcode == Opcode.NOT else "2 arguments"
    if is_variadic:
        expected += " or more"
    return f"{opcode.name.lower()!r} takes {expected} but has {argument_count}"
