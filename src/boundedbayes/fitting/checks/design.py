"""The participants and stimuli of a fit, on which its responses are replicated."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import softmax

from boundedbayes._core.array_types import Array, Bools, Floats
from boundedbayes.data import Dataset
from boundedbayes.fitting.likelihood import LearnerValues, TaskValues
from boundedbayes.fitting.marginal_likelihood import MarginalLikelihood
from boundedbayes.fitting.strata import Stratum, select_rows
from boundedbayes.responses.base import NO_RESPONSE
from boundedbayes.scenario import Scenario
from boundedbayes.tasks import Task
from boundedbayes.tasks.finite_sequences import FiniteSequenceBatch
from boundedbayes.tasks.recorded_sequences import NO_ROW, SequenceBatch

TIE_TOLERANCE = 1e-9
_MIN_PARTICIPANT_COUNT = 30  # of a subsample
_MIN_LOG_LIKELIHOOD = -1e3  # stands for an impossible observation


class StratumBatch(NamedTuple):
    """A batch, whose row numbers refer to `stratum.dataset`, and the fitted task of its rows."""

    stratum: Stratum
    task: Task[Any]
    batch: SequenceBatch[Any]


@dataclass(frozen=True)
class RowEvidence:
    """The evidence about a finite list of hypotheses, as probabilities: (rows, hypotheses).

    `likelihood` is normalized from the row's observation alone, and `posterior` is a Bayesian's.
    Rows outside every sequence, and hypotheses that a row's block lacks, have zeros.
    """

    prior: Floats
    likelihood: Floats
    posterior: Floats

    @cached_property
    def best_outcomes(self) -> Array:
        """Each row's better-supported hypothesis, or `NO_RESPONSE` in a tie."""
        is_best = self.posterior >= self.posterior.max(axis=1, keepdims=True) - TIE_TOLERANCE
        return np.where(is_best.sum(axis=1) == 1, is_best.argmax(axis=1), NO_RESPONSE)

    @cached_property
    def strengths(self) -> Floats:
        """The log-likelihood ratio of the hypotheses that each row favors most and least."""
        listed = np.where(self.prior > 0, self.likelihood, np.nan)
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = np.fmax.reduce(listed, axis=1) / np.fmin.reduce(listed, axis=1)
        return np.asarray(np.log(ratios))


@dataclass(frozen=True)
class FittedDesign:
    """A likelihood's rows, with the estimates as `coordinates` and filled into `scenario`."""

    likelihood: MarginalLikelihood
    coordinates: Floats
    scenario: Scenario

    @property
    def dataset(self) -> Dataset:
        return self.likelihood.dataset

    @cached_property
    def task_values(self) -> TaskValues:
        return self.likelihood.decode_task_values(self.coordinates)

    @cached_property
    def median_values(self) -> list[LearnerValues]:
        """Each stratum's parameters at the estimates, with every random effect at 0."""
        free_values = self.likelihood.decode_points(self.coordinates[:, None])
        return [
            self.likelihood.compute_learner_values(stratum, free_values, 1, None)
            for stratum in self.likelihood.strata
        ]

    @cached_property
    def tasks(self) -> list[Task[Any]]:
        """The fitted task of each stratum."""
        arms = self.scenario.list_arms()
        return [arms[stratum.arm_index].task for stratum in self.likelihood.strata]

    @cached_property
    def batches(self) -> list[StratumBatch]:
        return [
            StratumBatch(stratum, task, batch)
            for stratum, task in zip(self.likelihood.strata, self.tasks, strict=True)
            for batch in task.batch_sequences(stratum.dataset)
        ]

    @cached_property
    def table_rows(self) -> Array:
        """The index of each row of the dataset's frame in its table."""
        return self.dataset.frame["row"].to_numpy()

    @cached_property
    def base_table(self) -> pd.DataFrame:
        """The table as it was read, with numeric columns as numbers."""
        return self.dataset.table.convert_numeric_columns()

    @cached_property
    def has_predecessor(self) -> Bools:
        """The mask of rows that continue the sequence of the row before them."""
        mask = np.zeros(len(self.table_rows), bool)
        for stratum, _, batch in self.batches:
            later_rows = batch.rows[:, 1:]
            mask[stratum.row_indices[later_rows[later_rows != NO_ROW]]] = True
        return mask

    def subsample_participants(self, max_row_count: int) -> tuple[Self, Array | slice]:
        """A design with about `max_row_count` rows at most, and the indices of its participants.

        It is `self` if a random sample would lose a parameter, as that of a very small cohort.
        """
        likelihood, share = self.likelihood, max_row_count / len(self.table_rows)
        count = max(round(share * likelihood.participant_count), _MIN_PARTICIPANT_COUNT)
        if likelihood.is_anonymous or count >= likelihood.has_data.sum():
            return self, slice(None)
        rng = np.random.default_rng(0)
        indices = np.sort(rng.choice(np.flatnonzero(likelihood.has_data), count, replace=False))
        rows = np.flatnonzero(np.isin(likelihood.participant_indices, indices))
        sample = MarginalLikelihood(
            likelihood.scenario, select_rows(self.dataset, rows), validate_identifiability=False
        )
        if [*sample.transforms, *sample.random_effects] != [
            *likelihood.transforms,
            *likelihood.random_effects,
        ]:
            return self, slice(None)
        coordinates = self.coordinates[indices if len(self.coordinates) > 1 else slice(None)]
        return replace(self, likelihood=sample, coordinates=coordinates), indices

    def iterate_finite_batches(self) -> Iterator[tuple[Array, Array, FiniteSequenceBatch]]:
        """Each batch, after its rows' indices in the whole frame and in its stratum's."""
        for stratum, _, batch in self.batches:
            assert isinstance(batch, FiniteSequenceBatch)
            rows = batch.rows[batch.rows != NO_ROW]
            yield stratum.row_indices[rows], rows, batch

    @cached_property
    def evidence(self) -> RowEvidence:
        """For a task with a finite list of hypotheses."""
        batches = list(self.iterate_finite_batches())
        hypothesis_count = max(len(batch.space.names) for *_, batch in batches)
        prior, likelihood, posterior = np.zeros((3, len(self.table_rows), hypothesis_count))
        for frame_rows, rows, batch in batches:
            space, is_trial = batch.space, batch.rows != NO_ROW
            terms = space.compute_log_likelihood(batch.get_evidence(rows))
            terms = np.maximum(terms, _MIN_LOG_LIKELIHOOD)
            sequence_indices, _ = np.nonzero(is_trial)
            totals = pd.DataFrame(terms).groupby(sequence_indices).cumsum().to_numpy()
            cells = frame_rows, slice(len(space.names))
            prior[cells], likelihood[cells] = space.prior, softmax(terms, axis=1)
            posterior[cells] = softmax(totals + space.log_prior, axis=1)
        return RowEvidence(prior, likelihood, posterior)
