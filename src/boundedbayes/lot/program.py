"""Programs: Boolean formulas over an item's feature values."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, log, log1p

import numpy as np

from boundedbayes._core.array_types import Bools
from boundedbayes._core.errors import InputError
from boundedbayes._core.validation import validate_arguments
from boundedbayes._kernels.particles.programs import evaluate_program
from boundedbayes.lot.domain import FILTERS, Domain, pack_bits
from boundedbayes.lot.label_noise import validate_label_noise
from boundedbayes.lot.opcodes import ARITY_TABLE, Opcode

MAX_NODES = 1_000_000
_KEYWORDS = [opcode.name.lower() for opcode in Opcode if opcode < Opcode.VALUE]


@dataclass(frozen=True, repr=False)
class Program:
    """A concept in the language of thought. Make one with `parse` or `Grammar.sample`.

    ``str(program)`` is its text and ``len(program)`` its node count. Equality is syntactic;
    compare `truth_table` to test logical equivalence.

    Parameters
    ----------
    opcodes
        One `Opcode` per node, in prefix order.
    domain
        The domain whose feature values the opcodes index.
    """

    opcodes: bytes
    domain: Domain = FILTERS

    def __post_init__(self) -> None:
        if not isinstance(self.opcodes, bytes) or not isinstance(self.domain, Domain):
            raise InputError(
                "Program expects bytecode of type bytes and a Domain. For text, use `parse`."
            )
        if not 0 < len(self) <= MAX_NODES:
            raise InputError(f"A program has 1 to {MAX_NODES:,} nodes, not {len(self):,}.")
        if max(self.opcodes) >= Opcode.VALUE + len(self.domain.values):
            raise InputError(f"Opcode {max(self.opcodes)} is not a value of this domain.")
        arities = np.frombuffer(self.opcodes.translate(ARITY_TABLE), np.int8)
        missing_operands = 1 + np.cumsum(arities - 1)
        if missing_operands[-1] != 0 or not missing_operands[:-1].all():
            raise InputError("`opcodes` must be exactly one complete program in prefix order.")

    def __len__(self) -> int:
        return len(self.opcodes)

    def __repr__(self) -> str:
        return f"<Program {self}>"

    def __str__(self) -> str:
        names = [*_KEYWORDS, *self.domain.values]
        tokens: list[str] = []
        missing_operands: list[int] = []  # one count per open parenthesis
        for opcode in self.opcodes:
            if arity := ARITY_TABLE[opcode]:
                tokens.append(f"({names[opcode]}")
                missing_operands.append(arity)
                continue
            depth = len(missing_operands)
            while missing_operands and missing_operands[-1] == 1:
                missing_operands.pop()
            if missing_operands:
                missing_operands[-1] -= 1
            tokens.append(names[opcode] + ")" * (depth - len(missing_operands)))
        return " ".join(tokens)

    @property
    def truth_table(self) -> Bools:
        """Whether each of the domain's kinds passes."""
        mask = evaluate_program(self.opcodes, pack_bits(self.domain.value_matrix))
        mask_bytes = mask.astype("<u8").view(np.uint8)
        bits = np.unpackbits(mask_bytes, count=self.domain.stimulus_type_count, bitorder="little")
        return bits.astype(bool)

    @validate_arguments
    def __call__(self, items: Sequence[str]) -> Bools:
        """Whether each item passes. Items are phrases such as "big red circle", in slot order."""
        return self.truth_table[self.domain.group(items)]

    @validate_arguments
    def log_likelihood(
        self, items: Sequence[str], labels: Sequence[bool | float], *, noise: float = 0.01
    ) -> float:
        """The log probability of the items' labels, if this program is the concept.

        Parameters
        ----------
        items
            Phrases such as "big red circle", in slot order: one or more complete groups.
        labels
            Whether each item passed.
        noise
            The probability that a label is wrong. At 0, any error gives -inf.
        """
        validate_label_noise(noise)
        predictions = self(items)
        item_count = len(predictions)
        if np.shape(labels) != predictions.shape or not np.isin(labels, (0, 1)).all():
            raise InputError(f"Give one label, true or false, for each of the {item_count} items.")
        error_count = int(np.sum(predictions != np.asarray(labels)))
        if noise == 0:
            return -inf if error_count else 0.0
        return error_count * log(noise) + (item_count - error_count) * log1p(-noise)
