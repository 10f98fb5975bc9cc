"""Simulate the fitted model on the participants and stimuli of its data."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from boundedbayes._core.agent_keys import AgentKeys
from boundedbayes._core.array_types import Array, Floats
from boundedbayes._core.progress import show_progress
from boundedbayes._core.random_streams import derive_stream
from boundedbayes.config.parameter_values import ParameterValues
from boundedbayes.fitting.checks.choices import RecordedBinaryChoices, RecordedNamedChoices
from boundedbayes.fitting.checks.concept_responses import (
    IndependentJudgments,
    RecordedCounts,
    RecordedJudgments,
    RecordedPredictions,
)
from boundedbayes.fitting.checks.design import FittedDesign, StratumBatch
from boundedbayes.fitting.checks.distributions import RecordedDistributions
from boundedbayes.fitting.checks.responses import PrimaryResponses, RecordedResponses
from boundedbayes.fitting.checks.scaled_responses import RecordedRatings, RecordedReports
from boundedbayes.fitting.likelihood import LearnerValues
from boundedbayes.inference.base import TrialContext
from boundedbayes.rules.bound_rule import BoundRule
from boundedbayes.tasks.recorded_sequences import NO_ROW

type Replicate = list[Array]
"""The values of each of a `Replicator`'s `kinds`."""

PRIMARY_RESPONSE_CLASSES: tuple[type[PrimaryResponses], ...] = (  # the first that applies is used
    RecordedReports,
    RecordedDistributions,
    RecordedBinaryChoices,
    RecordedNamedChoices,
    RecordedCounts,
    IndependentJudgments,
    RecordedJudgments,
    RecordedPredictions,
)
_MAX_CHUNK_SIZE = 1 << 21  # rows × replicates that are held at once


class ParameterDraws(NamedTuple):
    """The parameters of each replicate. An axis of length 1 is shared.

    `points` are coordinates, as (1 or participants, 1 or replicates, free parameters). `effects`
    has each random effect's standard normal values, as (participants, replicates).
    """

    points: Floats
    effects: list[Floats]

    def select_participants(self, indices: Array | slice) -> ParameterDraws:
        points = self.points[indices] if len(self.points) > 1 else self.points
        return ParameterDraws(points, [effect[indices] for effect in self.effects])


class Replicator:
    """Draws the responses of `design` again. `kinds` has `primary`, and then any `ratings`."""

    def __init__(self, design: FittedDesign) -> None:
        self.design, dataset = design, design.dataset
        self.primary = next(c for c in PRIMARY_RESPONSE_CLASSES if c.is_applicable(dataset))(design)
        self.ratings = RecordedRatings(design) if RecordedRatings.is_applicable(dataset) else None
        self.kinds: list[RecordedResponses] = [self.primary, *filter(None, [self.ratings])]

    @property
    def observed(self) -> Replicate:
        return [kind.observed for kind in self.kinds]

    def iterate_replicates(
        self, draws: ParameterDraws, count: int, seed: int
    ) -> Iterator[Replicate]:
        chunk_size = max(_MAX_CHUNK_SIZE // len(self.design.table_rows), 1)
        with show_progress("Replicating the data", count, unit="replicates") as advance_progress:
            for start in range(0, count, chunk_size):
                indices = range(start, min(start + chunk_size, count))
                chunk = self._simulate_chunk(
                    draws, indices, derive_stream(seed, "replicate", start)
                )
                for replicate in zip(*chunk, strict=True):
                    yield [
                        np.where(kind.is_replicated, kind.round_values(values).T, kind.observed.T).T
                        for kind, values in zip(self.kinds, replicate, strict=True)
                    ]
                    if advance_progress:
                        advance_progress(1)

    def tabulate_replicate(self, replicate: Replicate) -> pd.DataFrame:
        """The data's table, with the responses of `replicate`."""
        table = self.design.base_table.copy(deep=False)
        for kind, values in zip(self.kinds, replicate, strict=True):
            for header, cells in kind.format_cells(values).items():
                table[header] = cells
        table.attrs = {"simulated": True}
        return table

    def _simulate_chunk(self, draws: ParameterDraws, indices: range, seed: int) -> list[Array]:
        """The unrounded values of each kind, as (replicates, rows)."""
        learner_values, count = self._compute_learner_values(draws, indices), len(indices)
        rng = np.random.default_rng(seed)
        if (values := self.primary.draw_replicates(learner_values, count, rng)) is not None:
            return [values]
        chunk = [kind.observed[None].repeat(count, axis=0) for kind in self.kinds]
        values_by_stratum = dict(
            zip(map(id, self.design.likelihood.strata), learner_values, strict=True)
        )
        for batch_index, item in enumerate(self.design.batches):
            values_by_name, batch = values_by_stratum[id(item.stratum)], item.batch
            all_agents = range(len(batch.rows) * count)
            for start in all_agents[:: batch.max_agent_count]:
                agents = all_agents[start : start + batch.max_agent_count]
                keys = AgentKeys(seed, ((str(batch_index), agents),))
                sequences, replicates = np.divmod(np.arange(agents.start, agents.stop), count)
                offsets = item.stratum.segment_offsets
                segments = offsets.searchsorted(batch.rows[sequences, 0], "right") - 1
                specified = {name: v[segments, replicates] for name, v in values_by_name.items()}
                parameters = ParameterValues(len(agents), specified)
                self._run_sequences(item, keys, parameters, sequences, replicates, chunk)
        return chunk

    def _compute_learner_values(self, draws: ParameterDraws, indices: range) -> list[LearnerValues]:
        """Each stratum's parameters, as (segments, replicates)."""
        likelihood, points = self.design.likelihood, draws.points
        selection, count = slice(indices.start, indices.stop), len(indices)
        points = points.repeat(count, axis=1) if points.shape[1] == 1 else points[:, selection]
        nodes = [effect[:, selection, None] for effect in draws.effects] or None
        free_values = likelihood.decode_points(points)
        return [
            likelihood.compute_learner_values(stratum, free_values, count, nodes)
            for stratum in likelihood.strata
        ]

    def _run_sequences(
        self,
        item: StratumBatch,
        agents: AgentKeys,
        parameters: ParameterValues,
        sequences: Array,
        replicates: Array,
        chunk: list[Array],
    ) -> None:
        """Take each agent through its sequence, and write its responses to its replicate."""
        stratum, task, batch = item
        cohort, keys = stratum.cohort, agents.get_keys()
        runner = task.create_sequence_runner(batch, cohort, agents, parameters)
        samplers = [kind.sampler_class(stratum, runner) for kind in self.kinds]
        rule = BoundRule(cohort.update_rule, parameters)
        for position in range(batch.rows.shape[1]):
            # Longer sequences come first, so the agents that go on are the first ones.
            rows = batch.rows[sequences, position]
            active = slice(0, int(np.count_nonzero(rows != NO_ROW)))
            if not active.stop:
                return
            if active.stop < rule.parameters.agent_count:
                rule = BoundRule(rule.rule, parameters.select_agents(active))
            context = TrialContext(
                block=1,
                trial=position + 1,
                keys=keys[active],
                parameters=rule.parameters,
                outputs={},
                rows=active,
                rule=rule,
                choice_model=cohort.choice_model,
            )
            outcome_count = runner.begin_trial(position, sequences[active])
            for sampler in samplers:
                sampler.prepare_trial(context, rows[active], outcome_count)
            samplers[0].advance_beliefs(context)
            for kind, sampler, target in zip(self.kinds, samplers, chunk, strict=True):
                samples = sampler.sample_responses(context)
                trial_rows, values = kind.assign_rows(batch, position, sequences[active], samples)
                target[replicates[active, None], stratum.row_indices[trial_rows]] = values
