"""Probabilistic context-free grammars: the prior over programs."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from itertools import islice
from math import inf, isfinite, log
from secrets import randbits
from typing import Literal

from boundedbayes._core.errors import InputError, suggest_name
from boundedbayes._core.random_streams import derive_stream
from boundedbayes._core.validation import validate_arguments
from boundedbayes._kernels.particles.programs import ProgramSampler
from boundedbayes.lot.domain import FILTERS, Domain
from boundedbayes.lot.opcodes import ARITY_TABLE, CONSTANTS, OPERATORS, Opcode
from boundedbayes.lot.parser import parse
from boundedbayes.lot.productions import (
    Production,
    SizeCap,
    build_sampler,
    compute_expected_sizes,
    compute_size_cap,
)
from boundedbayes.lot.program import Program

MAX_EXPECTED_SIZE = 100
MAX_SAMPLES = 10_000_000

type ProductionDistribution = tuple[Production, ...]  # the probabilities sum to 1


class Grammar:
    """A prior over programs. The default is Table 1 of Mills et al. (2023).

    Parameters
    ----------
    domain
        The features that programs can refer to.
    operators
        Any of and, or, not, xor, implies and iff.
    weights
        Relative weights, 1 by default, of the operators, ``everything``, ``nothing``, ``feature``
        (a reference to any feature), each feature, and each value within its feature.
    form
        ``"free"`` nests operators without restriction. ``"dnf"`` allows only a disjunction of
        conjunctions of values and their negations; there ``feature`` is the weight of ending a
        list, and of leaving a value unnegated.
    ignores
        Features that programs never refer to. The remaining features are renormalized.

    Attributes
    ----------
    productions : tuple of tuple of Production
        The productions of each nonterminal, at most one per opcode. The start symbol is 0.
    expected_size : float
        The expected number of nodes in a program.
    """

    @validate_arguments
    def __init__(
        self,
        domain: Domain = FILTERS,
        *,
        operators: Sequence[str] = ("and", "or", "not"),
        weights: Mapping[str, float] | None = None,
        form: Literal["free", "dnf"] = "free",
        ignores: Sequence[str] = (),
    ) -> None:
        self.domain = domain
        self.operators = tuple(dict.fromkeys(operators))
        self.weights = dict(weights or {})
        self.form = form
        self.ignores = tuple(ignores)
        self._validate_options()
        self.productions = (
            self._build_dnf_productions() if form == "dnf" else self._build_free_productions()
        )
        self._validate_expected_size()

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Grammar)
            and self.domain == other.domain
            and self.productions == other.productions
        )

    def __hash__(self) -> int:
        return hash((self.domain, self.productions))

    def __repr__(self) -> str:
        return f"Grammar(operators={self.operators}, weights={self.weights}, form={self.form!r})"

    @cached_property
    def expected_size(self) -> float:
        return float(compute_expected_sizes(self.productions)[0])

    @cached_property
    def size_cap(self) -> SizeCap:
        """The size past which programs are not drawn, and a bound on the prior mass beyond it."""
        return compute_size_cap(self.productions)

    @cached_property
    def sampler(self) -> ProgramSampler:
        """The rules in the form that kernels draw from."""
        return build_sampler(self.productions, self.size_cap.nodes)

    @validate_arguments
    def sample(self, count: int, *, seed: int | None = None) -> list[Program]:
        """Draw programs from the prior, independently.

        Parameters
        ----------
        count
            The number of programs. With the same seed, a shorter sample is a prefix of a longer.
        seed
            By default, each call uses a new random seed.
        """
        if not 0 <= count <= MAX_SAMPLES:
            raise InputError(f"`count` must be from 0 to {MAX_SAMPLES:,}, not {count}.")
        key = randbits(64) if seed is None else 0
        samples = list(islice(self.sampler.sample(key, derive_stream(str(seed), "lot")), count))
        programs = {opcodes: Program(opcodes, self.domain) for opcodes in set(samples)}
        return [programs[opcodes] for opcodes in samples]

    def log_prior(self, program: Program | str) -> float:
        """The log probability of drawing a program as written, or -inf if no rule allows it."""
        if not isinstance(program, Program):
            program = parse(program, self.domain)
        if program.domain != self.domain:
            raise InputError("The program is of another domain. Parse it with `grammar.domain`.")
        productions_by_opcode = [
            {production.opcode: production for production in productions}
            for productions in self.productions
        ]
        log_probability, nonterminal_stack = 0.0, [0]
        for opcode in program.opcodes:
            production = productions_by_opcode[nonterminal_stack.pop()].get(opcode)
            if production is None or production.probability == 0:
                return -inf
            log_probability += log(production.probability)
            nonterminal_stack.extend(reversed(production.children))
        return log_probability

    def _validate_options(self) -> None:
        if self.form not in ("free", "dnf"):
            raise InputError(f"Unknown form {self.form!r}. Choose from: free, dnf.")
        features = self.domain.values_by_feature
        weight_names = [*CONSTANTS, *self.operators, "feature", *features, *self.domain.values]
        _validate_names("operator", self.operators, OPERATORS)
        _validate_names("feature", self.ignores, features)
        _validate_names("weight name", self.weights, weight_names)
        for name, weight in self.weights.items():
            if not (isfinite(weight) and weight >= 0):
                raise InputError(f"The weight of {name!r} must be 0 or more, not {weight}.")
        if self.form == "dnf" and not set(self.operators) <= {"and", "or", "not"}:
            raise InputError("A DNF grammar has only and, or and not. Use `form: free` for more.")

    def _validate_expected_size(self) -> None:
        if self.expected_size > MAX_EXPECTED_SIZE:
            size = self.expected_size
            size_text = f"{size:,.0f} nodes" if isfinite(size) else "infinite"
            raise InputError(
                f"The expected size of a program is {size_text}, and the "
                f"limit is {MAX_EXPECTED_SIZE}. Give `feature` more weight, or the operators less, "
                f"as in `weights: {{feature: {2 * len(self.operators)}}}`."
            )

    def _build_mixture(
        self, components: Mapping[str, ProductionDistribution]
    ) -> ProductionDistribution:
        """Mix `components` by the weights of their names, omitting disabled operators."""
        weights = {
            name: self.weights.get(name, 1.0)
            for name in components
            if name in self.operators or name not in OPERATORS
        }
        total_weight = sum(weights.values())
        if total_weight == 0:
            raise InputError(f"At least one of {', '.join(weights)} needs a weight above 0.")
        return tuple(
            production._replace(probability=production.probability * weight / total_weight)
            for name, weight in weights.items()
            for production in components[name]
            if weight > 0
        )

    def _build_value_productions(self) -> ProductionDistribution:
        opcodes = {value: Opcode.VALUE + index for index, value in enumerate(self.domain.values)}
        productions_by_feature = {
            name: self._build_mixture({value: _build_singleton(opcodes[value]) for value in values})
            for name, values in self.domain.values_by_feature.items()
            if name not in self.ignores
        }
        if not productions_by_feature:
            raise InputError("`ignores` names every feature. Leave at least one for programs.")
        return self._build_mixture(productions_by_feature)

    def _build_free_productions(self) -> tuple[ProductionDistribution, ...]:
        start_symbol = 0
        components = {
            name: _build_singleton(opcode, (start_symbol,) * ARITY_TABLE[opcode])
            for name, opcode in (CONSTANTS | OPERATORS).items()
        }
        components["feature"] = self._build_value_productions()
        return (self._build_mixture(components),)

    def _build_dnf_productions(self) -> tuple[ProductionDistribution, ...]:
        disjunction, conjunction, literal, value = range(4)  # the nonterminals
        values = self._build_value_productions()
        literals = self._build_mixture(
            {"feature": values, "not": _build_singleton(Opcode.NOT, (value,))}
        )
        conjunctions = self._build_mixture(
            {
                "feature": literals,
                "and": _build_singleton(Opcode.AND, (literal, conjunction)),
                "everything": _build_singleton(Opcode.EVERYTHING),
            }
        )
        disjunctions = self._build_mixture(
            {
                "feature": conjunctions,
                "or": _build_singleton(Opcode.OR, (conjunction, disjunction)),
                "nothing": _build_singleton(Opcode.NOTHING),
            }
        )
        return disjunctions, conjunctions, literals, values


def _build_singleton(opcode: int, children: tuple[int, ...] = ()) -> ProductionDistribution:
    return (Production(int(opcode), children, 1.0),)


def _validate_names(description: str, names: Collection[str], valid_names: Collection[str]) -> None:
    for name in names:
        if name not in valid_names:
            raise InputError(f"Unknown {description} {name!r}. {suggest_name(name, valid_names)}")
