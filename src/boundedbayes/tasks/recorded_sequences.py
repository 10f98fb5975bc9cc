"""A data set as sequences of evidence that a belief state can be run over."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
lazy import pandas as pd

from boundedbayes._core.array_types import Array, Floats, Ints
from boundedbayes.inference.base import BeliefState, TrialContext
from boundedbayes.learners.settings import Learner
from boundedbayes.responses import ProbabilityMatching
from boundedbayes.rules.bound_rule import BoundRule

NO_ROW = -1
_PASS_THROUGH_MODEL = ProbabilityMatching()


class RunRecord(Protocol):
    """A simulated run, as data."""

    @property
    def trials(self) -> pd.DataFrame:
        """Its trials table, with each agent's covariates."""

    @property
    def stimuli(self) -> pd.DataFrame:
        """What was shown, with a row for each row of `trials`."""

    def tabulate_design(self) -> pd.DataFrame:
        """The columns of `trials` that say whose trial each row is, and when."""

    def list_tasks(self) -> Sequence[Any]:
        """The task of each condition."""


class DataRequest(NamedTuple):
    """How a fit wants its data read."""

    options: Mapping[str, Any]  # the reader's options that the user gave
    require_responses: bool  # False for a table that is only predicted
    has_free_task_parameters: bool
    conditions: Sequence[str] = ()  # the name of each arm
    prefers_choices: bool = False  # to reports, if the table has both and `columns` maps neither


class RecordedChoices(NamedTuple):
    """The rows of a data set that respond to one trial's predictives.

    A row that counts several different responses is listed once for each.
    """

    rows: Array
    agents: Array  # of each row, an index into the trial's agents
    predictive: Floats  # (rows, outcomes)
    responses: Ints  # any outcome where the row is not usable
    counts: Floats | float = 1.0  # how many times each response was given
    targets: Ints | int = 0  # the outcome whose probability is the row's prediction
    is_item: bool = False  # whether the outcomes are "no" and "yes" about one item


class ResponseTally(NamedTuple):
    """Rows of a data set, and their numbers of responses: for the target outcome, and in total."""

    rows: Array
    target_counts: Floats
    total_counts: Floats


@dataclass(frozen=True)
class SequenceBatch[Evidence](ABC):
    """Sequences of trials that share a hypothesis space, each of which starts from its prior.

    `rows` holds each trial's first row in the data set, as (sequences, trials), padded with
    `NO_ROW`. Longer sequences come first.
    """

    rows: Array

    @property
    @abstractmethod
    def max_agent_count(self) -> int:
        """A good number of agents for one belief state."""

    @abstractmethod
    def create_belief_state(self, learner: Learner, agent_count: int) -> BeliefState[Evidence]: ...

    @abstractmethod
    def present_trial(
        self, state: BeliefState[Evidence], position: int, sequences: Array
    ) -> tuple[Evidence, int]:
        """The evidence of agents who follow these sequences, and the trial's number of outcomes."""

    def advance_beliefs(
        self,
        state: BeliefState[Evidence],
        position: int,
        sequences: Array,
        rule: BoundRule,
        column: str,
    ) -> Floats:
        """Update the first agents of `state`, and return their "predictive" or "log_odds"."""
        agent_count = len(sequences)
        evidence, outcome_count = self.present_trial(state, position, sequences)
        values = np.empty((agent_count, outcome_count) if column == "predictive" else agent_count)
        context = TrialContext(
            block=0,
            trial=position + 1,
            keys=np.zeros(agent_count, np.uint64),
            parameters=rule.parameters,
            outputs={column: values},
            rows=slice(0, agent_count),
            rule=rule,
            choice_model=_PASS_THROUGH_MODEL,
        )
        state.advance_trial(context, evidence)
        return values

    def list_trial_rows(self, position: int, sequences: Array | slice) -> Array:
        """The data set's rows for one trial, as (sequences, rows per trial)."""
        return self.rows[sequences, position, None]

    @abstractmethod
    def match_choices(self, position: int, sequences: Array, predictive: Floats) -> RecordedChoices:
        """The recorded responses to those agents' predictives."""

    @abstractmethod
    def tally_responses(self) -> ResponseTally:
        """The responses in all rows of these sequences, usable or not."""


def arrange_sequences(rows: Array, is_start: Array) -> Array:
    """`SequenceBatch.rows`, from rows in order and the mask of those that start a sequence."""
    starts = np.flatnonzero(is_start)
    lengths = np.diff(starts, append=len(rows))
    order = np.argsort(-lengths, kind="stable")
    positions = np.arange(lengths.max())
    indices = np.minimum(starts[order, None] + positions, len(rows) - 1)
    return np.where(positions < lengths[order, None], rows[indices], NO_ROW)
