"""Advance a belief state by one recorded trial, and have a response model score the responses."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from boundedbayes._core.array_types import Array, Floats
from boundedbayes.config.parameter_values import ParameterValues
from boundedbayes.data import Dataset
from boundedbayes.fitting.likelihood import Observations
from boundedbayes.inference.base import BeliefState
from boundedbayes.learners.settings import Learner
from boundedbayes.rules import FORGETTING
from boundedbayes.rules.bound_rule import BoundRule
from boundedbayes.tasks.recorded_sequences import SequenceBatch


class RecordedTrial(NamedTuple):
    """One position in some sequences of a batch, each of which one agent follows."""

    batch: SequenceBatch[Any]
    position: int
    sequences: Array


class RowScores(NamedTuple):
    """Rows of the data set, each under the parameters of one of the trial's agents."""

    rows: Array
    agents: Array
    log_probability: Floats
    prediction: Floats


class ResponseScorer(ABC):
    """Scores the trials of one belief state's agents, in order."""

    prediction_column: ClassVar[str]

    def __init__(
        self,
        learner: Learner,
        dataset: Dataset,
        state: BeliefState[Any],
        parameters: ParameterValues,
    ) -> None:
        self._learner, self._dataset = learner, dataset
        self._state, self._parameters = state, parameters
        # Noise and limited samples are integrated out by the scorer, so the belief state has none.
        names = [*learner.update_rule.list_parameter_names(), FORGETTING.name]
        specified = {
            name: parameters.specified[name] for name in names if name in parameters.specified
        }
        self._rule = BoundRule(
            learner.update_rule, ParameterValues(parameters.agent_count, specified)
        )

    @abstractmethod
    def score_trial(self, trial: RecordedTrial) -> RowScores: ...

    @staticmethod
    @abstractmethod
    def get_observations(dataset: Dataset, batches: Sequence[SequenceBatch[Any]]) -> Observations:
        """What each row's prediction is compared with."""

    def _advance_beliefs(self, trial: RecordedTrial, column: str) -> Floats:
        """Update the trial's agents, and return their "predictive" or "log_odds"."""
        agent_count, rows = len(trial.sequences), slice(0, len(trial.sequences))
        if agent_count != self._rule.parameters.agent_count:
            self._rule = BoundRule(self._rule.rule, self._rule.parameters.select_agents(rows))
            self._parameters = self._parameters.select_agents(rows)
        return trial.batch.advance_beliefs(
            self._state, trial.position, trial.sequences, self._rule, column
        )
