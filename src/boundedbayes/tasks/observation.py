"""The base of users' own tasks: a prior and a log-likelihood over any finite hypotheses."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BeforeValidator, Field, model_validator
lazy import pandas as pd

from boundedbayes._core.array_types import Array, Floats, Ints, Keys
from boundedbayes._core.errors import InputError, wrap_user_errors
from boundedbayes._core.random_streams import derive_stream, draw_uniforms
from boundedbayes._kernels.finite.multinomial import MultinomialDraws
from boundedbayes.config.base import Name, ScenarioValidationError, require_known_name
from boundedbayes.config.limits import MAX_HYPOTHESES
from boundedbayes.inference.finite.base import FiniteEvidence
from boundedbayes.inference.finite.space import FiniteHypothesisSpace
from boundedbayes.learners.settings import Learner
from boundedbayes.tasks.base import Block, Blocks, Count, MemoryEstimate, StimulusSharing
from boundedbayes.tasks.finite import DEFAULT_TRIAL_COUNT, FiniteTask
from boundedbayes.tasks.finite_stimuli import (
    FiniteStimulusSource,
    StimulusSourceFactory,
    accumulate_weights,
)
from boundedbayes.tasks.observation_text import format_observation, parse_like_example
from boundedbayes.tasks.trial_runner import CategoricalColumn, RunnerSetup
lazy from boundedbayes.data.labels import encode_names
lazy from boundedbayes.data.observations import OBSERVATION, RecordedObservations
lazy from boundedbayes.data.plausibility import reject_implausible_evidence
lazy from boundedbayes.tasks.finite_sequences import EvidenceLookup, select_log_likelihoods

# So few observations are counted like the colours of chips, which needs no weight per hypothesis.
MAX_COUNTED_OBSERVATIONS = 8
# Beyond this, the minimum weight that a counted observation keeps at α = 0 would move the belief.
_MAX_COUNTED_LOG_LIKELIHOOD = 1e50
_STIMULUS_COLUMNS = ("truth", "observation")

ArrayAsList = BeforeValidator(lambda value: value.tolist() if hasattr(value, "tolist") else value)
type Observations = Annotated[tuple[Any, ...], Field(min_length=1), ArrayAsList]


class CustomBlock(Block):
    """A block of a custom task."""

    truth: Name | None = None
    """As in the task."""
    script: Observations | None = None
    """As in the task."""


class ObservationTask(FiniteTask[CustomBlock]):
    """A task of your own, in which each trial shows one observation of the true hypothesis.

    Subclass it, declare its keys as annotated attributes, and implement `list_hypotheses`,
    `compute_log_likelihood`, and either `list_observations` or `sample_observation`. Scenario
    files then name it by its class's name in snake case, or by its default `kind`.
    """

    likelihood_name: ClassVar[str] = "compute_log_likelihood"  # in error messages
    sampler_name: ClassVar[str] = "sample_observation"
    listing_name: ClassVar[str] = "list_observations"

    script: Observations | None = None
    """Every agent's observation on each trial."""
    truth: Name | None = None
    """The true hypothesis. By default, each block draws one from the prior."""
    blocks: Blocks[CustomBlock] = 1
    """A number of blocks, or a list of them."""
    trials: Count | None = None
    """Trials per block: 20, or the length of the script."""
    stimuli: StimulusSharing = "own"
    """Whether each agent gets its own truth and observations."""

    @abstractmethod
    def list_hypotheses(self) -> Sequence[str]:
        """The hypotheses' names, which are also the responses."""

    @abstractmethod
    def compute_log_likelihood(self, observation: Any) -> ArrayLike:
        """ln P(observation | hypothesis) for all hypotheses; -inf rules one out."""

    def get_prior(self) -> ArrayLike | None:
        """A weight per hypothesis, or None for a uniform prior."""
        return None

    def list_observations(self) -> Sequence[Any] | None:
        """All that can be observed. Each trial draws one by its likelihood under the truth."""
        return None

    def sample_observation(self, truth: int, rng: np.random.Generator) -> Any:
        """One observation under the hypothesis with index `truth`, if they cannot be listed."""
        raise NotImplementedError

    def parse_observation(self, text: str) -> Any:
        """The observation that a data file writes as `text`, for a task that lists none.

        By default it has the type that the task generates: text, an array or a Python literal.
        """
        return parse_like_example(text, self._generate_example())

    def resolve_blocks(self) -> list[CustomBlock]:
        return self._inherit_keys(self.blocks, CustomBlock)

    def list_block_hypotheses(self, block: CustomBlock) -> Sequence[str]:
        return self.list_hypotheses()

    def list_stimulus_columns(self) -> Sequence[str]:
        return _STIMULUS_COLUMNS

    def estimate_memory(self, learner: Learner, has_network: bool) -> MemoryEstimate:
        return MemoryEstimate(16 * len(self.list_hypotheses()))

    def create_source_factory(self, setup: RunnerSetup) -> StimulusSourceFactory[CustomBlock]:
        observations = self._get_listed_observations()
        return partial(
            ObservationSource,
            task=self,
            setup=setup,
            observations=observations,
            log_likelihoods=self.tabulate_log_likelihoods(observations),
        )

    def create_block_space(self, block: CustomBlock) -> FiniteHypothesisSpace:
        return self.create_hypothesis_space()

    def list_observation_names(self) -> Sequence[str]:
        return [format_observation(observation) for observation in self._get_listed_observations()]

    def parse_evidence(
        self, block: CustomBlock, observations: RecordedObservations, rows: Array
    ) -> EvidenceLookup:
        table, labels = observations.table, observations.labels
        if listed := self._get_listed_observations():
            scripts = [script for b in self.resolve_blocks() for script in b.script or ()]
            by_name = {format_observation(value): value for value in (*listed, *scripts)}
            codes = np.zeros(len(table), np.int32)
            codes[rows] = encode_names(table, OBSERVATION, labels, rows, list(by_name))
            return partial(
                select_log_likelihoods, self.tabulate_log_likelihoods(list(by_name.values())), codes
            )
        parse_text, numbers = self._create_parser(), None
        if self._has_numeric_observations():
            numbers = table.parse_numbers(OBSERVATION)
            reject_implausible_evidence(table, OBSERVATION, numbers)
        log_likelihoods = np.zeros((len(labels.categories), len(self.list_hypotheses())))
        _, first_rows = np.unique(labels.codes[rows], return_index=True)
        for row in rows[first_rows].tolist():
            text = str(labels[row]) if numbers is None else str(numbers[row]).removesuffix(".0")
            with observations.attribute_errors_to_row(row):
                with wrap_user_errors(f"parse_observation({text!r:.60})"):
                    observation = parse_text(text)
                log_likelihoods[labels.codes[row]] = self.tabulate_log_likelihoods([observation])
        return partial(select_log_likelihoods, log_likelihoods, labels.codes)

    def get_likelihood_key(self, block: CustomBlock) -> Hashable:
        return repr([item for item in self if item[0] not in ObservationTask.model_fields])

    def create_hypothesis_space(self, counted: Floats | None = None) -> FiniteHypothesisSpace:
        """With the log-likelihoods of the `counted` observations, if there are any."""
        names, weights = list(self.list_hypotheses()), self.get_prior()
        prior = np.ones(len(names)) if weights is None else np.array(weights, float)
        table = np.empty((0, len(names))) if counted is None else counted
        return FiniteHypothesisSpace(names, prior / prior.sum(), table)

    def tabulate_log_likelihoods(self, observations: Sequence[Any]) -> Floats:
        """`compute_log_likelihood`, checked, as (observations, hypotheses)."""
        names = self.list_hypotheses()
        table = np.empty((len(observations), len(names)))
        for row, observation in zip(table, observations, strict=True):
            with wrap_user_errors(f"{self.likelihood_name}({observation!r})"):
                values = np.asarray(self.compute_log_likelihood(observation), float)
            if values.shape != row.shape:
                raise InputError(
                    f"{self.likelihood_name}({observation!r}) has shape {values.shape}. "
                    f"It needs one number per hypothesis: {row.shape}."
                )
            if not (values < np.inf).all():
                raise InputError(
                    f"{self.likelihood_name}({observation!r}) is NaN or +inf for hypothesis "
                    f"{names[int(np.argmin(values < np.inf))]!r}. Use -inf to rule one out."
                )
            row[:] = values
        return table

    def _get_listed_observations(self) -> Sequence[Any]:
        observations = self.list_observations()
        return () if observations is None else list(observations)

    def _generate_example(self) -> Any:
        """An observation from a script, or else a sampled one."""
        for script in (self.script, *(block.script for block in self.resolve_blocks())):
            if script:
                return script[0]
        with wrap_user_errors(f"The task's `{self.sampler_name}`"):
            return self.sample_observation(0, np.random.default_rng(0))

    def _has_numeric_observations(self) -> bool:
        """Whether the default parser would read each observation as one number."""
        if type(self).parse_observation is not ObservationTask.parse_observation:
            return False
        example = self._generate_example()
        return isinstance(example, int | float | np.number) and not isinstance(example, bool)

    def _create_parser(self) -> Callable[[str], Any]:
        """`parse_observation`, unless the default changes what the task's observations mean."""
        if type(self).parse_observation is not ObservationTask.parse_observation:
            return self.parse_observation
        example = self._generate_example()
        text, expected = format_observation(example), self.tabulate_log_likelihoods([example])
        with suppress(InputError):
            if np.allclose(self.tabulate_log_likelihoods([self.parse_observation(text)]), expected):
                return partial(parse_like_example, example=example)
        raise InputError(
            f"The observation {text:.60} cannot be read back from a table. Use numbers, text, "
            "tuples or arrays, or override `ObservationTask.parse_observation`."
        )

    def _can_sample(self) -> bool:
        return type(self).sample_observation is not ObservationTask.sample_observation

    @model_validator(mode="after")
    def _validate_task(self) -> Self:
        self._fill_defaults(trials=len(self.script) if self.script else DEFAULT_TRIAL_COUNT)
        with wrap_user_errors(f"The task {type(self).__name__}"):
            names, weights = list(self.list_hypotheses()), self.get_prior()
            prior = np.ones(len(names)) if weights is None else np.array(weights, float)
            can_generate = bool(self._get_listed_observations()) or self._can_sample()
        if not (2 <= len(names) <= MAX_HYPOTHESES and all(isinstance(n, str) for n in names)):
            raise ScenarioValidationError(
                f"`list_hypotheses` must give 2 to {MAX_HYPOTHESES:,} strings, not {names!r:.60}."
            )
        if len(set(names)) < len(names):
            raise ScenarioValidationError("Two hypotheses have the same name.", "hypotheses")
        if prior.shape != (len(names),) or not (prior.min() >= 0 and 0 < prior.sum() < np.inf):
            raise ScenarioValidationError(f"Give {len(names)} weights, not all 0.", "prior")
        for block in self.resolve_blocks():
            block.validate_script_length(block.script)
            if block.truth is not None:
                require_known_name("hypothesis", block.truth, names, "truth")
            if not (block.script or can_generate):
                raise ScenarioValidationError(
                    f"The task generates no evidence. Give it `{self.listing_name}`, "
                    f"`{self.sampler_name}` or `script`."
                )
        return self


class ObservationSource(FiniteStimulusSource):
    """The truths and observations of one block. `log_likelihoods` goes with `observations`."""

    def __init__(
        self,
        block: CustomBlock,
        number: int,
        *,
        task: ObservationTask,
        setup: RunnerSetup,
        observations: Sequence[Any],
        log_likelihoods: Floats,
    ) -> None:
        self._task, self._is_scripted = task, bool(block.script)
        self.observations, self._log_likelihoods = observations, log_likelihoods
        counted, is_possible = None, np.array(True)
        if block.script:
            self.observations = block.script
            self._log_likelihoods = task.tabulate_log_likelihoods(block.script)
            is_possible = np.asarray((self._log_likelihoods > -np.inf).all(axis=0))
        elif observations:
            self._cumulative = _accumulate_likelihoods(log_likelihoods, task)
            counted = _tabulate_counted(log_likelihoods)
        space = task.create_hypothesis_space(counted)
        super().__init__(space, setup, number, is_shared=task.stimuli == "shared")
        self._is_counted = counted is not None
        self.draw_truth(block.truth, is_possible)

    def count_observations(self, trial_count: int) -> int:
        return trial_count if self._is_counted else 0

    def generate_stimuli(self, trial: int) -> CountedStimuli | IndexedStimuli:
        if self._is_counted:
            return CountedStimuli(self, trial, self.truth)
        indexed = partial(IndexedStimuli, self.space.names, self.truth)
        if self._is_scripted:
            indices = np.broadcast_to(trial - 1, len(self.truth))
            return indexed(self.observations, self._log_likelihoods, indices)
        keys = self.get_stimulus_keys(self.agents.get_keys())
        stream = derive_stream("observation", self.block_number, trial)
        if self.observations:
            uniform_draws, indices = draw_uniforms(keys, stream), np.zeros(len(keys), np.int32)
            for thresholds in self._cumulative[:-1]:
                indices += uniform_draws >= thresholds[self.truth]
            return indexed(self.observations, self._log_likelihoods, indices)
        pairs = np.column_stack([keys, self.truth.astype(np.uint64)])
        pairs, indices = np.unique(pairs, axis=0, return_inverse=True)
        with wrap_user_errors(f"On trial {trial}, the task's `{self._task.sampler_name}`"):
            sampled = [
                self._task.sample_observation(truth, np.random.default_rng([key, stream]))
                for key, truth in pairs.tolist()
            ]
        return indexed(sampled, self._task, indices.ravel())

    def draw_counts(self, trial: int, keys: Keys, truth: Ints) -> MultinomialDraws:
        stream = derive_stream("observation", self.block_number, trial)
        return MultinomialDraws(self.get_stimulus_keys(keys), stream, truth, self._cumulative, 1)


def _accumulate_likelihoods(log_likelihoods: Floats, task: ObservationTask) -> Floats:
    """The cumulative probabilities of the listed observations under each hypothesis."""
    if (log_likelihoods >= 0).all() and np.allclose(log_likelihoods.sum(axis=0), 1):
        raise InputError(f"`{task.likelihood_name}` gives probabilities. Return their logarithms.")
    largest = log_likelihoods.max(axis=0)
    if not (largest > -np.inf).all():
        name = task.list_hypotheses()[int(np.argmin(largest))]
        raise InputError(f"Hypothesis {name!r} can produce none of the `{task.listing_name}`.")
    return accumulate_weights(np.exp(log_likelihoods - largest))


def _tabulate_counted(log_likelihoods: Floats) -> Floats | None:
    """The table of a belief that counts these observations, or None if they do not suit one."""
    observation_count, hypothesis_count = log_likelihoods.shape
    magnitude = np.abs(log_likelihoods).max(initial=0, where=log_likelihoods > -np.inf)
    is_small = observation_count <= min(MAX_COUNTED_OBSERVATIONS, hypothesis_count)
    if not (is_small and magnitude < _MAX_COUNTED_LOG_LIKELIHOOD):
        return None
    largest = log_likelihoods.max(axis=1, keepdims=True)
    return np.asarray(log_likelihoods - np.where(largest > -np.inf, largest, 0))


@dataclass(frozen=True, slots=True)
class CountedStimuli:
    """One trial's observations, as counts. They are drawn again whenever needed."""

    source: ObservationSource
    trial: int
    truth: Ints

    def get_evidence(self, rows: slice, keys: Keys) -> FiniteEvidence:
        return FiniteEvidence(self.source.draw_counts(self.trial, keys, self.truth[rows]))

    def get_columns(self, rows: slice) -> dict[str, Array | CategoricalColumn]:
        source = self.source
        counts = np.asarray(self.get_evidence(rows, source.agents.get_keys(rows)).counts)
        indices = (np.arange(len(counts)) @ counts).astype(np.intp)
        return _build_columns(source.space.names, self.truth[rows], source.observations, indices)


@dataclass(frozen=True, slots=True)
class IndexedStimuli:
    """One trial's observations, by index. Sampled ones keep the task, not their likelihoods."""

    hypothesis_names: Sequence[str]
    truth: Ints
    observations: Sequence[Any]
    log_likelihoods: Floats | ObservationTask
    indices: Array

    def get_evidence(self, rows: slice, keys: Keys) -> FiniteEvidence:
        table, indices = self.log_likelihoods, self.indices[rows]
        if not isinstance(table, np.ndarray):
            distinct, indices = np.unique(indices, return_inverse=True)
            table = table.tabulate_log_likelihoods([self.observations[i] for i in distinct])
        return FiniteEvidence(np.empty((0, len(keys))), table[indices].T)

    def get_columns(self, rows: slice) -> dict[str, Array | CategoricalColumn]:
        truth, indices = self.truth[rows], self.indices[rows]
        return _build_columns(self.hypothesis_names, truth, self.observations, indices)


def _build_columns(
    names: Sequence[str], truth: Ints, observations: Sequence[Any], indices: Array
) -> dict[str, Array | CategoricalColumn]:
    codes, distinct = pd.factorize(indices, sort=True)
    texts = [format_observation(observations[index]) for index in distinct]
    columns = CategoricalColumn(truth, names), CategoricalColumn(codes, texts)
    return dict(zip(_STIMULUS_COLUMNS, columns, strict=True))
