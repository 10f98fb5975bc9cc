"""The bookbag task: chips drawn with replacement from the true bag."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from boundedbayes._core.array_types import Array, Floats, Ints, Keys
from boundedbayes._core.errors import InputError
from boundedbayes._core.random_streams import derive_stream
from boundedbayes._kernels.finite.multinomial import MultinomialDraws
from boundedbayes.config.base import (
    CaseInsensitive,
    Name,
    Names,
    ScenarioValidationError,
    StrictInteger,
    locate_errors,
    require_known_name,
)
from boundedbayes.config.limits import MAX_CHIPS, MAX_HYPOTHESES, MAX_STEPS
from boundedbayes.inference.finite.base import UPDATE_NOISE, FiniteEvidence
from boundedbayes.inference.finite.space import FiniteHypothesisSpace
from boundedbayes.learners.settings import Learner
from boundedbayes.tasks.base import Block, Blocks, Count, MemoryEstimate, StimulusSharing
from boundedbayes.tasks.finite import DEFAULT_TRIAL_COUNT, FiniteTask, Weight
from boundedbayes.tasks.finite_stimuli import (
    FiniteStimulusSource,
    StimulusSourceFactory,
    accumulate_weights,
)
from boundedbayes.tasks.recorded_stimuli import ABSENT, ReplayCursor
from boundedbayes.tasks.trial_runner import CategoricalColumn, RunnerSetup
lazy from boundedbayes.data.labels import NO_MATCH, describe_mismatch, match_names
lazy from boundedbayes.data.observations import RecordedObservations
lazy from boundedbayes.tasks.finite_sequences import EvidenceLookup, select_counts

type Bags = Annotated[
    dict[Name, dict[Name, Weight]], Field(min_length=2, max_length=MAX_HYPOTHESES)
]
type ChipCount = Annotated[int, Field(ge=1, le=MAX_CHIPS), StrictInteger]
type ChipScript = Annotated[
    tuple[Annotated[Names, Field(max_length=MAX_CHIPS)], ...],
    Field(min_length=1, max_length=MAX_STEPS),
]


class BookbagBlock(Block):
    """A block with its own bags or evidence."""

    bags: Bags | None = None
    """As in the task."""
    prior: dict[Name, Weight] | None = None
    """As in the task."""
    truth: Name | None = None
    """As in the task."""
    chips_per_trial: ChipCount | None = None
    """As in the task."""
    script: ChipScript | None = None
    """As in the task."""

    @property
    def bag_names(self) -> list[str]:
        return list(self.bags or ())

    @property
    def colors(self) -> list[str]:
        return list(dict.fromkeys(color for bag in (self.bags or {}).values() for color in bag))

    def tabulate_contents(self) -> Floats:
        """The weight of each colour in each bag, as (colours, bags)."""
        bags = (self.bags or {}).values()
        return np.array([[bag.get(color, 0.0) for bag in bags] for color in self.colors])

    def create_hypothesis_space(self) -> FiniteHypothesisSpace:
        prior = np.array([self.prior[name] if self.prior else 1.0 for name in self.bag_names])
        shares = self.tabulate_contents()
        shares /= shares.sum(axis=0)
        with np.errstate(divide="ignore"):
            table = np.log(shares / np.maximum(shares.max(axis=1, keepdims=True), 1e-300))
        return FiniteHypothesisSpace(self.bag_names, prior / prior.sum(), table)

    def validate_resolved(self) -> None:
        bag_names, colors = self.bag_names, self.colors
        for name, bag in (self.bags or {}).items():
            _validate_total(bag, "bags", name)
        for color in {"agent", "block", "trial", "truth"}.intersection(colors):
            raise ScenarioValidationError(
                f"{color!r} names a column of the stimuli. Rename the colour.", "bags"
            )
        if self.prior is not None:
            for name in self.prior:
                require_known_name("bag", name, self.bags or {}, "prior", name)
            if missing := [name for name in bag_names if name not in self.prior]:
                raise ScenarioValidationError(f"The prior leaves out bag {missing[0]!r}.", "prior")
            _validate_total(self.prior, "prior")
        if self.truth is not None:
            require_known_name("bag", self.truth, bag_names, "truth")
        self.validate_script_length(self.script)
        for index, chips in enumerate(self.script or ()):
            for chip in chips:
                require_known_name("colour", chip, colors, "script", index)


def _validate_total(weights: Mapping[str, float], *location: str) -> None:
    total = sum(weights.values())
    # Fractions that miss 1 are more often a mistake than a ratio; 0.33 three times is rounding.
    are_fractions = all(weight < 1 for weight in weights.values())
    if total == 0 or (are_fractions and abs(total - 1) > 0.005 * len(weights) + 1e-9):
        raise ScenarioValidationError(
            f"These add up to {total:g}. Give probabilities that add up to 1, or counts.", *location
        )


class Bookbag(FiniteTask[BookbagBlock]):
    """Chips are drawn with replacement from one of several bags. Which bag is it?"""

    hypothesis_noun: ClassVar[str] = "bag"

    kind: Annotated[Literal["bookbag"], CaseInsensitive] = "bookbag"
    """Selects this task."""
    bags: Bags = Field(default={"A": {"red": 0.7, "blue": 0.3}, "B": {"red": 0.3, "blue": 0.7}})
    """Each bag's colours, as probabilities or counts."""
    prior: dict[Name, Weight] | None = None
    """The chance of each bag. Uniform by default."""
    truth: Name | None = None
    """The true bag. By default, each block draws one from the prior."""
    blocks: Blocks[BookbagBlock] = 1
    """A number of blocks, or a list of them. Each starts again from the prior."""
    trials: Count | None = None
    """Trials per block: 20, or the length of the script."""
    chips_per_trial: ChipCount = 1
    """Chips in each update."""
    stimuli: StimulusSharing = "own"
    """Whether each agent gets its own true bag and chips."""
    script: ChipScript | None = None
    """Every agent's chips, as a list per trial."""

    def resolve_blocks(self) -> list[BookbagBlock]:
        return self._inherit_keys(self.blocks, BookbagBlock)

    def list_block_hypotheses(self, block: BookbagBlock) -> Sequence[str]:
        return block.bag_names

    def list_stimulus_columns(self) -> Sequence[str]:
        return ["truth", *(color for block in self.resolve_blocks() for color in block.colors)]

    def estimate_memory(self, learner: Learner, has_network: bool) -> MemoryEstimate:
        is_dense = has_network or UPDATE_NOISE.name in learner.specified_parameters
        is_dense |= not learner.update_rule.has_exponents()
        blocks = self.resolve_blocks()
        return MemoryEstimate(
            max(9 * len(b.colors) + 8 * len(b.bag_names) * is_dense for b in blocks)
        )

    def create_source_factory(self, setup: RunnerSetup) -> StimulusSourceFactory[BookbagBlock]:
        return partial(ChipSource, setup=setup, is_shared=self.stimuli == "shared")

    def create_block_space(self, block: BookbagBlock) -> FiniteHypothesisSpace:
        return block.create_hypothesis_space()

    def list_count_columns(self) -> Sequence[str]:
        return list(dict.fromkeys(c for block in self.resolve_blocks() for c in block.colors))

    def parse_evidence(
        self, block: BookbagBlock, observations: RecordedObservations, rows: Array
    ) -> EvidenceLookup:
        colors, labels = block.colors, observations.labels
        counts = np.zeros((len(colors), len(observations.table)))
        if not observations.counts:
            codes, first_rows, inverse = np.unique(
                labels.codes[rows], return_index=True, return_inverse=True
            )
            by_text = np.zeros((len(colors), len(codes)))
            for index, row in enumerate(rows[first_rows].tolist()):
                with observations.attribute_errors_to_row(row):
                    by_text[:, index] = _count_chips(str(labels[row]), colors)
            counts[:, rows] = by_text[:, inverse]
        for color, color_counts in observations.counts.items():
            values = color_counts[rows]
            if color in colors:
                counts[colors.index(color), rows] = values
            elif values.any():
                with observations.attribute_errors_to_row(int(rows[values.argmax()])):
                    raise InputError(f"{color} was drawn, but is in none of the block's bags.")
        return partial(select_counts, counts)

    def get_likelihood_key(self, block: BookbagBlock) -> Hashable:
        return repr(block.bags)

    @property
    def specifies_likelihoods(self) -> bool:
        blocks = () if isinstance(self.blocks, int) else self.blocks
        return "bags" in self.model_fields_set or any(block.bags for block in blocks)

    def _have_same_model(self, first: BookbagBlock, second: BookbagBlock) -> bool:
        return (first.bags, first.prior) == (second.bags, second.prior)

    @model_validator(mode="after")
    def _validate_blocks(self) -> Self:
        self._fill_defaults(trials=len(self.script) if self.script else DEFAULT_TRIAL_COUNT)
        for index, block in enumerate(self.resolve_blocks()):
            with locate_errors(*(() if isinstance(self.blocks, int) else ("blocks", index))):
                block.validate_resolved()
        return self


def _count_chips(text: str, colors: Sequence[str]) -> Array:
    """The chips of each colour in an observation such as "red red blue" or "dark red, blue"."""
    chips: list[int] = []
    for phrase in [text] if text in colors else re.split(r"\s*[,;]\s*", text.strip()):
        words = phrase.split() if match_names([phrase], colors)[0] == NO_MATCH else [phrase]
        indices = match_names(words, colors).tolist()
        if NO_MATCH in indices:
            chip = words[indices.index(NO_MATCH)]
            raise InputError(
                f"observation has the colour {chip!r}, which is in none of the block's bags. "
                f"{describe_mismatch(chip, colors)}"
            )
        chips += indices
    return np.bincount(chips, minlength=len(colors))


class ChipSource(FiniteStimulusSource):
    """The true bags and the chips of one block."""

    def __init__(
        self, block: BookbagBlock, number: int, *, setup: RunnerSetup, is_shared: bool
    ) -> None:
        super().__init__(block.create_hypothesis_space(), setup, number, is_shared=is_shared)
        self.colors, self._chips_per_trial = block.colors, block.chips_per_trial or 1
        contents = block.tabulate_contents()
        self._cumulative_shares = accumulate_weights(contents)
        self._script: Floats | None = None  # (trials, colours)
        is_scripted = np.zeros(len(self.colors), bool)
        if block.script is not None:
            counts = [[chips.count(color) for color in self.colors] for chips in block.script]
            self._script = np.array(counts, float)
            is_scripted = self._script.any(axis=0)
        self.draw_truth(block.truth, (contents[is_scripted] > 0).all(axis=0))

    def count_observations(self, trial_count: int) -> int:
        if self._script is None:
            return self._chips_per_trial * trial_count
        return int(self._script[:trial_count].sum())

    def generate_stimuli(self, trial: int) -> ChipStimuli:
        if self._script is None:
            return ChipStimuli(self, trial, self.truth)
        shape = len(self.colors), len(self.truth)
        counts = np.broadcast_to(self._script[trial - 1, :, None], shape)
        return ChipStimuli(self, trial, self.truth, counts)

    def read_stimuli(self, trial: int, replay: ReplayCursor) -> ChipStimuli:
        counts = [replay.stimuli.table[color].to_numpy()[replay.rows] for color in self.colors]
        present_counts = np.multiply(counts, replay.rows != ABSENT, dtype=float)
        return ChipStimuli(self, trial, self.truth, present_counts)

    def draw_chips(self, trial: int, keys: Keys, truth: Ints) -> MultinomialDraws:
        stream = derive_stream("chips", self.block_number, trial)
        keys = self.get_stimulus_keys(keys)
        return MultinomialDraws(keys, stream, truth, self._cumulative_shares, self._chips_per_trial)


@dataclass(frozen=True, slots=True)
class ChipStimuli:
    """One trial's chips. Unless `counts` fixes them, they are drawn again whenever needed."""

    source: ChipSource
    trial: int
    truth: Ints
    counts: Floats | None = None  # (colours, agents)

    def get_evidence(self, rows: slice, keys: Keys) -> FiniteEvidence:
        if self.counts is not None:
            return FiniteEvidence(self.counts[:, rows])
        return FiniteEvidence(self.source.draw_chips(self.trial, keys, self.truth[rows]))

    def get_columns(self, rows: slice) -> dict[str, Array | CategoricalColumn]:
        evidence = self.get_evidence(rows, self.source.agents.get_keys(rows))
        counts = np.asarray(evidence.counts, np.int16)
        truth = CategoricalColumn(self.truth[rows], self.source.space.names)
        return {"truth": truth, **dict(zip(self.source.colors, counts, strict=True))}
