"""Parse a contrast into a tree of array operations. No part of its text is executed.

sum      = product (("+" | "-") product)*
product  = operand (("*" | "/") operand)*
operand  = name ["(" age ")"] | number | ("+" | "-") operand | ["log" | "exp"] "(" sum ")"
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from math import isfinite
from typing import NoReturn

import numpy as np

from boundedbayes._core.array_types import Floats
from boundedbayes._core.errors import InputError, suggest_name
from boundedbayes.fitting.contrasts.terms import Term, TermResolver, Values

MAX_LENGTH = 2000
MAX_OPERANDS = 200
MAX_DEPTH = 20

_SUM_OPERATORS: dict[str, np.ufunc] = {"+": np.add} | dict.fromkeys("-−–", np.subtract)
_PRODUCT_OPERATORS: dict[str, np.ufunc] = dict.fromkeys("*×", np.multiply)
_PRODUCT_OPERATORS |= dict.fromkeys("/÷", np.divide)
_FUNCTIONS: dict[str, np.ufunc] = {"log": np.log, "ln": np.log, "exp": np.exp}
_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_NUMBER_PATTERN = re.compile(rf"{_NUMBER}(?![\w.])")
_AGE_PATTERN = re.compile(rf"\(\s*({_NUMBER})\s*\)")
_FUNCTION_PATTERN = re.compile(rf"({'|'.join(_FUNCTIONS)})\s*\(")
_WORD_PATTERN = re.compile(r"[^\s()+*/×÷−]{1,80}")


@dataclass(frozen=True)
class Expression:
    """A number, a `Term`, or a function of `operands`."""

    content: float | Term | np.ufunc
    operands: tuple[Expression, ...] = ()

    @property
    def terms(self) -> list[Term]:
        return [node.content for node in self._iterate_nodes() if isinstance(node.content, Term)]

    @property
    def keys(self) -> list[str]:
        """The dotted keys of the free parameters that it depends on."""
        return list(dict.fromkeys(key for term in self.terms for key in term.keys))

    @property
    def denominators(self) -> list[Expression]:
        return [node.operands[1] for node in self._iterate_nodes() if node.content is np.divide]

    @property
    def null_value(self) -> float:
        """1 for an `exp`, or for a ratio of two values of one parameter, and otherwise 0."""
        terms = [node.content for node in self.operands if isinstance(node.content, Term)]
        names = [term.name.rpartition(".")[2] for term in terms]
        is_ratio = self.content is np.divide and len(names) == 2 and names[0] == names[1]
        return float(is_ratio or self.content is np.exp)

    def compute_values(self, values: Values) -> Floats:
        """The value at each point. It is NaN or infinite where an operation is undefined."""
        if isinstance(self.content, Term):
            return self.content.compute_values(values)
        if isinstance(self.content, float):
            return np.array([self.content])
        arguments = [operand.compute_values(values) for operand in self.operands]
        with np.errstate(all="ignore"):
            return np.asarray(self.content(*arguments))

    def compute_scalar(self, values: Mapping[str, float]) -> float:
        return float(self.compute_values({key: np.array([values[key]]) for key in self.keys})[0])

    def _iterate_nodes(self) -> Iterator[Expression]:
        yield self
        for operand in self.operands:
            yield from operand._iterate_nodes()


def parse_expression(text: str, resolver: TermResolver) -> Expression:
    """Raise InputError if `text` is malformed, exceeds a limit or has an unknown name."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"The contrast has {len(text):,} characters. The limit is {MAX_LENGTH:,}.")
    return _Parser(text, resolver).parse_text()


class _Parser:
    def __init__(self, text: str, resolver: TermResolver) -> None:
        self._text, self._resolver = text.rstrip(), resolver
        self._remainder, self._operand_count = text.strip(), 0

    def parse_text(self) -> Expression:
        expression = self._parse_sum(0)
        if self._remainder:
            self._raise_syntax_error("+, -, * or /")
        return expression

    def _parse_sum(self, depth: int) -> Expression:
        return self._parse_chain(_SUM_OPERATORS, self._parse_product, depth)

    def _parse_product(self, depth: int) -> Expression:
        return self._parse_chain(_PRODUCT_OPERATORS, self._parse_operand, depth)

    def _parse_chain(
        self, operators: dict[str, np.ufunc], parse_part: Callable[[int], Expression], depth: int
    ) -> Expression:
        expression = parse_part(depth)
        while operator := operators.get(self._remainder[:1]):
            self._consume_characters(1)
            expression = Expression(operator, (expression, parse_part(depth)))
        return expression

    def _parse_operand(self, depth: int) -> Expression:
        self._operand_count += 1
        if depth > MAX_DEPTH:
            raise InputError(f"The contrast is nested more than {MAX_DEPTH} levels deep.")
        if self._operand_count > MAX_OPERANDS:
            raise InputError(f"The contrast has more than {MAX_OPERANDS} operands.")
        # Names come first, since a cohort's or a condition's may start with a digit or a sign.
        if name := self._resolver.match_name(self._remainder):
            self._consume_characters(len(name))
            return Expression(self._resolver.create_term(name, self._parse_age()))
        if match := _NUMBER_PATTERN.match(self._remainder):
            return Expression(self._parse_number(match[0], match.end()))
        if operator := _SUM_OPERATORS.get(self._remainder[:1]):
            self._consume_characters(1)
            return Expression(operator, (Expression(0.0), self._parse_operand(depth + 1)))
        if match := _FUNCTION_PATTERN.match(self._remainder):
            self._consume_characters(match.end() - 1)
            return Expression(_FUNCTIONS[match[1]], (self._parse_group(depth),))
        if self._remainder.startswith("("):
            return self._parse_group(depth)
        if not (match := _WORD_PATTERN.match(self._remainder)):
            self._raise_syntax_error("a name or a number")
        hint = suggest_name(match[0], self._resolver.labels)
        raise InputError(f"The contrast has the unknown name {match[0]!r}. {hint}")

    def _parse_group(self, depth: int) -> Expression:
        self._consume_characters(1)
        expression = self._parse_sum(depth + 1)
        if not self._remainder.startswith(")"):
            self._raise_syntax_error("a closing parenthesis")
        self._consume_characters(1)
        return expression

    def _parse_age(self) -> float | None:
        if not self._remainder.startswith("("):
            return None
        if not (match := _AGE_PATTERN.match(self._remainder)):
            self._raise_syntax_error("an age in parentheses, as in lam(8),")
        return self._parse_number(match[1], match.end())

    def _parse_number(self, digits: str, length: int) -> float:
        if not isfinite(number := float(digits)):
            self._raise_syntax_error("a finite number")
        self._consume_characters(length)
        return number

    def _consume_characters(self, count: int) -> None:
        self._remainder = self._remainder[count:].lstrip()

    def _raise_syntax_error(self, expected: str) -> NoReturn:
        position = len(self._text) - len(self._remainder) + 1
        found = repr(self._remainder[:20]) if self._remainder else "the end"
        raise InputError(
            f"The contrast needs {expected} at character {position}, but has {found}. "
            "An example is 'clinical.lam - control.lam'."
        )
