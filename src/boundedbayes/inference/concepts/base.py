"""The evidence about a concept, and the interface of beliefs about one."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from operator import methodcaller

import numpy as np

from boundedbayes._core.array_types import Array, Bools, Floats, Ints, Keys, Masks
from boundedbayes._core.errors import InputError
from boundedbayes.config.parameter_values import ParameterValues
from boundedbayes.inference.base import BeliefState, TrialContext
from boundedbayes.responses.choice import PredictiveSource
from boundedbayes.responses.measures import MEASURES, RUNNING_MEANS
from boundedbayes.rules.bound_rule import Tempering

BETA_REFUSAL = "β ≠ 1 would turn the prior over programs into one that may not normalise."
_SAMPLER_COLUMNS = frozenset({"response", "predictive", *MEASURES} - {"correct", *RUNNING_MEANS})


def validate_prior_exponent(tempering: Tempering) -> None:
    if tempering.beta is not None and (tempering.beta != 1).any():
        raise InputError(BETA_REFUSAL)


@dataclass(frozen=True)
class Examples:
    """One trial's labelled items, for all of a belief state's agents.

    Agents with the same `sequence` have been shown the same items and labels all through the
    block. Indices may change between trials, as when an event splits a sequence in two.
    """

    sequence: Ints  # (agents,): each agent's row of the arrays below
    stimulus_types: Ints  # (sequences, items)
    labels: Bools  # (sequences, items)
    # Neighbours' testimony: stimulus types, and each agent's log-likelihood ratio that they pass.
    testimony_types: Ints | None = None  # (sequences, items)
    testimony_llr: Floats | None = None  # (agents, items); filled in just before the update


@dataclass(frozen=True)
class ConceptEvidence:
    """A trial's examples, and the items to predict, as stimulus types: (sequences, slots)."""

    examples: Examples
    test: Ints
    responds_first: bool  # the items are judged one by one, before their labels are seen


class ConceptBeliefState(BeliefState[ConceptEvidence]):
    """Beliefs about the concept of the current block, whose outputs on the test items are chosen.

    Chunks share work on each trial, so `prepare_trial` comes before any of them advances.
    """

    def set_parameters(self, parameters: ParameterValues) -> None:
        """Receive every agent's parameters, before `begin_block`. Most states read none."""

    @abstractmethod
    def begin_block(self, block: int) -> None:
        """Return every agent to the prior."""

    @abstractmethod
    def prepare_trial(self, trial: int, examples: Examples, test: Ints) -> None:
        """Take in a trial's stimuli, before threads start."""

    @abstractmethod
    def update_beliefs(
        self, rows: slice, tempering: Tempering, compute_kl: bool = True
    ) -> tuple[Floats, Floats]:
        """Learn from the examples. Returns each agent's α, and its KL if `compute_kl`."""

    @abstractmethod
    def sample_truth_tables(self, rows: slice, keys: Keys, stream: int, count: int) -> Masks:
        """Draws from each belief, over all stimulus types: (agents, count, words)."""

    @property
    def streaming_chunk_size(self) -> int:
        """A good number of agents for one call that stores no predictives."""
        return self.chunk_size

    def iterate_predictive_sources(
        self, rows: slice
    ) -> Iterator[tuple[Array | None, PredictiveSource]]:
        """Some indices into `rows`, or None for all, and the source of their predictives."""
        yield None, methodcaller("sample_responses", self.compute_predictive(rows))

    def advance_trial(self, context: TrialContext, evidence: ConceptEvidence) -> None:
        tempering = context.rule.tempering.freeze_inactive(context.active)
        validate_prior_exponent(tempering)
        outputs, slot_count = context.outputs, evidence.test.shape[1]
        if evidence.responds_first:
            source = methodcaller("sample_responses", self.compute_predictive(context.rows))
            context.choice_model.sample_from_source(source, context, 1 << slot_count, slot_count)
        alpha, kl = self.update_beliefs(context.rows, tempering, "kl" in outputs)
        for name, values in [("alpha", alpha), ("kl", kl)]:
            if name in outputs:
                outputs[name][:] = values
        if not evidence.responds_first:
            self._sample_responses(context, 1 << slot_count)

    def _sample_responses(self, context: TrialContext, outcome_count: int) -> None:
        columns = {
            name: context.outputs[name] for name in context.outputs.keys() & _SAMPLER_COLUMNS
        }
        for indices, source in self.iterate_predictive_sources(context.rows):
            if indices is None:
                context.choice_model.sample_from_source(source, context, outcome_count)
                continue
            buffers = {
                name: np.empty((len(indices), *column.shape[1:]), column.dtype)
                for name, column in columns.items()
            }
            subset = context.select_agents(indices, buffers)
            context.choice_model.sample_from_source(source, subset, outcome_count)
            for name, column in columns.items():
                column[indices] = buffers[name]
