"""Particle learners whose number of particles is a parameter."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from boundedbayes._core.array_types import Array, Floats, Ints, Keys, Masks
from boundedbayes._core.memory import require_memory
from boundedbayes._core.random_streams import derive_stream, draw_uniforms
from boundedbayes.config.parameter_values import ParameterValues
from boundedbayes.inference.concepts.base import ConceptBeliefState, Examples
from boundedbayes.inference.concepts.parameters import PARTICLE_BYTES, PARTICLES
from boundedbayes.inference.particles import ParticleBeliefState
from boundedbayes.lot import Grammar
from boundedbayes.rules.bound_rule import Tempering


class _Partition(NamedTuple):
    """The agents who have one particle count in this block, in ascending order."""

    agents: Array
    state: ParticleBeliefState


class VariableParticleBeliefState(ConceptBeliefState):
    """One `ParticleBeliefState` for each distinct particle count among the agents.

    In each block, an agent whose `particles` is n + f, with 0 ≤ f < 1, has n + 1 particles with
    probability f, and otherwise n. Response probabilities are thus continuous in `particles`.
    """

    def __init__(self, grammar: Grammar, noise: float, keys: Keys, moves: int) -> None:
        self._grammar, self._noise, self._keys, self._move_count = grammar, noise, keys, moves
        self._partitions: list[_Partition] = []
        self._past_diagnostics: Mapping[str, float] = {}

    def set_parameters(self, parameters: ParameterValues) -> None:
        self._mean_counts = parameters.get_values(PARTICLES)

    def begin_block(self, block: int) -> None:
        self._past_diagnostics, self._partitions = self.get_diagnostics(), []
        uniforms = draw_uniforms(self._keys, derive_stream("particle count", block))
        whole_counts = self._mean_counts.astype(np.int64)
        counts = whole_counts + (uniforms < self._mean_counts - whole_counts)
        require_memory(
            PARTICLE_BYTES * float(counts.sum()),
            f"The state of {counts.sum():,} particles",
            "Use fewer agents, or lower `particles` or its `spread`.",
        )
        order = np.argsort(counts, kind="stable")
        for agents in np.split(order, np.flatnonzero(np.diff(counts[order])) + 1):
            state = ParticleBeliefState(
                self._grammar,
                self._noise,
                self._keys[agents],
                int(counts[agents[0]]),
                self._move_count,
            )
            state.begin_block(block)
            self._partitions.append(_Partition(agents, state))
        chunk_count = sum(len(agents) / state.chunk_size for agents, state in self._partitions)
        self.chunk_size = max(round(len(counts) / chunk_count), 1)

    def prepare_trial(self, trial: int, examples: Examples, test: Ints) -> None:
        self._outcome_count, self._testimony_llr = 1 << test.shape[1], examples.testimony_llr
        self._partition_examples = []
        for agents, state in self._partitions:
            llr = None if self._testimony_llr is None else self._testimony_llr[agents]
            selected = replace(examples, sequence=examples.sequence[agents], testimony_llr=llr)
            state.prepare_trial(trial, selected, test)
            self._partition_examples.append(selected)

    def update_beliefs(
        self, rows: slice, tempering: Tempering, compute_kl: bool = True
    ) -> tuple[Floats, Floats]:
        alpha, kl = np.empty((2, len(self._keys[rows])))
        for index, state_rows, offsets in self._split_rows(rows):
            llr = self._partition_examples[index].testimony_llr
            if llr is not None and self._testimony_llr is not None:
                llr[state_rows] = self._testimony_llr[rows][offsets]  # written after prepare_trial
            selected = Tempering(
                tempering.alpha_or_budget[offsets],
                tempering.is_budgeted,
                None if tempering.forgetting is None else tempering.forgetting[offsets],
            )
            state = self._partitions[index].state
            alpha[offsets], kl[offsets] = state.update_beliefs(state_rows, selected, compute_kl)
        return alpha, kl

    def compute_predictive(self, rows: slice) -> Floats:
        predictive = np.empty((len(self._keys[rows]), self._outcome_count))
        for index, state_rows, offsets in self._split_rows(rows):
            predictive[offsets] = self._partitions[index].state.compute_predictive(state_rows)
        return predictive

    def list_top_hypotheses(self, agent: int, count: int) -> list[tuple[str, float]]:
        ((index, state_rows, _),) = self._split_rows(slice(agent, agent + 1))
        return self._partitions[index].state.list_top_hypotheses(state_rows.start, count)

    def sample_truth_tables(self, rows: slice, keys: Keys, stream: int, count: int) -> Masks:
        word_count = -(-self._grammar.domain.stimulus_type_count // 64)
        tables = np.empty((len(keys), count, word_count), np.uint64)
        for index, state_rows, offsets in self._split_rows(rows):
            state = self._partitions[index].state
            tables[offsets] = state.sample_truth_tables(state_rows, keys[offsets], stream, count)
        return tables

    def get_diagnostics(self) -> Mapping[str, float]:
        totals = dict(self._past_diagnostics)
        for partition in self._partitions:
            for name, value in partition.state.get_diagnostics().items():
                totals[name] = value if name.startswith("max_") else totals.get(name, 0) + value
        return totals

    def _split_rows(self, rows: slice) -> Iterator[tuple[int, slice, Array]]:
        """For each partition with agents in `rows`: its index, its rows, and their offsets."""
        start, stop, _ = rows.indices(len(self._keys))
        for index, (agents, _state) in enumerate(self._partitions):
            first, last = agents.searchsorted((start, stop)).tolist()
            if first < last:
                yield index, slice(first, last), agents[first:last] - start
