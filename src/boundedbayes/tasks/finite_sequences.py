"""Recorded sequences of a task with a finite list of hypotheses."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from boundedbayes._core.agent_keys import AgentKeys
from boundedbayes._core.array_types import Array, Floats, Ints
from boundedbayes._core.errors import InputError
from boundedbayes._kernels.fitting.kalman_filter import InitialStateSource
from boundedbayes.data import Choices, Dataset
from boundedbayes.data.sequence_preprocessing import get_filter_inputs
from boundedbayes.data.tables import Table
from boundedbayes.inference.base import BeliefState
from boundedbayes.inference.finite.base import FiniteBeliefState, FiniteEvidence
from boundedbayes.inference.finite.space import FiniteHypothesisSpace
from boundedbayes.learners.settings import Learner
from boundedbayes.tasks.finite_reports import scale_log_likelihood
from boundedbayes.tasks.recorded_sequences import (
    NO_ROW,
    RecordedChoices,
    ResponseTally,
    SequenceBatch,
    arrange_sequences,
)

type EvidenceLookup = Callable[[Array], FiniteEvidence]
"""From row indices to the evidence of those rows."""

_ELEMENTS_PER_STATE = 1 << 16  # agents × hypotheses, so that a trial's arrays stay in cache
# A log-likelihood ratio is a real-valued count of one of these two observations.
_UNIT_LOG_LIKELIHOODS = np.array([[0.0, -1.0], [-1.0, 0.0]])


@dataclass(frozen=True)
class FiniteSequenceBatch(SequenceBatch[FiniteEvidence]):
    space: FiniteHypothesisSpace
    get_evidence: EvidenceLookup
    responses: Ints  # of every row of the data set

    @property
    def max_agent_count(self) -> int:
        return max(_ELEMENTS_PER_STATE // len(self.space.names), 64)

    def create_belief_state(self, learner: Learner, agent_count: int) -> FiniteBeliefState:
        agents = AgentKeys(0, (("", range(agent_count)),))
        return self.space.create_belief_state(agents, learner.update_rule)

    def present_trial(
        self, state: BeliefState[FiniteEvidence], position: int, sequences: Array
    ) -> tuple[FiniteEvidence, int]:
        return self.get_evidence(self.rows[sequences, position]), len(self.space.names)

    def scale_evidence(self, weights: Floats) -> Self:
        """This batch, for as many agents as `weights`, which multiply their log-likelihoods."""
        return replace(
            self, get_evidence=lambda rows: scale_log_likelihood(self.get_evidence(rows), weights)
        )

    def match_choices(self, position: int, sequences: Array, predictive: Floats) -> RecordedChoices:
        rows = self.rows[sequences, position]
        return RecordedChoices(rows, np.arange(len(rows)), predictive, self.responses[rows])

    def tally_responses(self) -> ResponseTally:
        rows = self.rows[self.rows != NO_ROW]
        return ResponseTally(rows, np.asarray(self.responses[rows] == 0, float), np.ones(len(rows)))


def select_counts(counts: Floats, rows: Array) -> FiniteEvidence:
    """An `EvidenceLookup` over counts of shape (categories, rows of the data set)."""
    return FiniteEvidence(counts.take(rows, axis=1))


def select_log_likelihoods(table: Floats, codes: Array, rows: Array) -> FiniteEvidence:
    """An `EvidenceLookup` over a table of shape (observations, hypotheses), and each row's code."""
    return FiniteEvidence(np.empty((0, len(rows))), table.take(codes.take(rows), axis=0).T)


def _select_log_odds_evidence(llr: Floats, rows: Array) -> FiniteEvidence:
    counts = np.maximum([llr[rows], -llr[rows]], 0.0)
    if not (is_decisive := np.isinf(counts)).any():
        return FiniteEvidence(counts)
    log_likelihood = np.where(is_decisive[::-1], -np.inf, 0.0)
    return FiniteEvidence(np.where(is_decisive, 0.0, counts), np.ascontiguousarray(log_likelihood))


def batch_log_odds_sequences(dataset: Dataset) -> Iterator[FiniteSequenceBatch]:
    """The sequences of reports or choices whose evidence is an ``llr``.

    Choices have a batch for each prior. Reports have one: their filter sets each starting belief.
    """
    inputs, are_choices = get_filter_inputs(dataset), isinstance(dataset, Choices)
    is_start = np.isin(
        inputs.state_source, [InitialStateSource.TASK_PRIOR, InitialStateSource.PRIOR_REPORT]
    )
    is_start |= np.diff(dataset.frame["sequence"].to_numpy(), prepend=-1) != 0
    priors = inputs.initial_log_odds[is_start][np.cumsum(is_start) - 1] * are_choices
    get_evidence = partial(_select_log_odds_evidence, inputs.llr)
    responses = (inputs.observed == 0).astype(np.int32)
    order = np.argsort(priors, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(priors[order])) + 1):
        log_odds = priors[rows[0]]
        prior = np.exp(-np.logaddexp(0, [-log_odds, log_odds]))
        space = FiniteHypothesisSpace(("first", "second"), prior, _UNIT_LOG_LIKELIHOODS)
        sequences = arrange_sequences(rows, is_start[rows])
        yield FiniteSequenceBatch(sequences, space, get_evidence, responses)


def compute_log_likelihoods(
    space: FiniteHypothesisSpace, get_evidence: EvidenceLookup, table: Table, rows: Array
) -> Floats:
    """`space.compute_log_likelihood` for the table's `rows`. An error names the first bad row."""
    try:
        return space.compute_log_likelihood(get_evidence(rows))
    except InputError:
        if len(rows) == 1:
            table.raise_row_error(
                int(rows[0]),
                "the observation has probability 0 under every hypothesis of its block. Correct "
                "it, or the scenario.",
            )
    halves = np.array_split(rows, 2)  # bisect to the row that raised
    return np.vstack([compute_log_likelihoods(space, get_evidence, table, x) for x in halves])


def reject_impossible_evidence(
    space: FiniteHypothesisSpace, get_evidence: EvidenceLookup, table: Table, rows: Array
) -> None:
    """Raise as `compute_log_likelihoods` does, without holding its result for all `rows`."""
    chunk_size = max(_ELEMENTS_PER_STATE // len(space.names), 64)
    for start in range(0, len(rows), chunk_size):
        chunk = rows[start : start + chunk_size]
        compute_log_likelihoods(space, get_evidence, table, chunk)


def select_table_rows(
    get_evidence: EvidenceLookup, table_rows: Array, rows: Array
) -> FiniteEvidence:
    """An `EvidenceLookup` by rows of a frame, from `get_evidence` by rows of its table."""
    return get_evidence(table_rows[rows])
