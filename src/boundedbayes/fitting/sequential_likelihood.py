"""The likelihood of any task, rule and response model: the simulator, run on recorded stimuli."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from boundedbayes._core.array_types import Array, Floats
from boundedbayes._core.errors import InputError
from boundedbayes.config.parameter_spec import ParameterSpec
from boundedbayes.config.parameter_values import ParameterValues
from boundedbayes.data import Dataset, Reports
from boundedbayes.data.hypothesis_reports import HypothesisReports
from boundedbayes.data.sequence_preprocessing import IS_PREDICTABLE_COLUMN
from boundedbayes.fitting.choice_scoring import ChoiceScorer
from boundedbayes.fitting.distribution_scoring import DistributionScorer
from boundedbayes.fitting.likelihood import LearnerValues, Observations, TaskValues, get_batch_shape
from boundedbayes.fitting.report_scoring import ReportScorer
from boundedbayes.fitting.response_constraints import validate_free_parameters
from boundedbayes.fitting.response_scoring import RecordedTrial, ResponseScorer, RowScores
from boundedbayes.learners.cohort import Cohort
from boundedbayes.tasks import Task
from boundedbayes.tasks.recorded_sequences import NO_ROW, SequenceBatch

_REPORT_SCORERS: dict[type[Dataset], type[ResponseScorer]] = {
    Reports: ReportScorer,
    HypothesisReports: DistributionScorer,
}


class SequentialLikelihood:
    """See `likelihood.Likelihood`.

    An *agent* is one recorded sequence under one node's parameters. A belief state takes all
    agents through the trials, and the response model scores what each sequence's participant did.
    """

    def __init__(
        self, task: Task[Any], cohort: Cohort, dataset: Dataset, segment_offsets: Array
    ) -> None:
        self._cohort, self._dataset, self.is_expensive = cohort, dataset, task.is_expensive_to_fit
        self._batches = list(task.batch_sequences(dataset))
        segment_lengths = np.diff(segment_offsets)
        self._row_segments = np.repeat(np.arange(len(segment_lengths)), segment_lengths)
        self._scorer_class = _REPORT_SCORERS.get(type(dataset), ChoiceScorer)
        self.prediction_column = self._scorer_class.prediction_column

    def validate_free_parameters(self, free_names: Collection[str]) -> None:
        validate_free_parameters(self._cohort, self._dataset, free_names)

    def get_task_spec(self, key: str) -> ParameterSpec:
        raise InputError(f"{key} cannot be fitted to these responses. Give it a value.")

    def compute_log_likelihood(self, values: LearnerValues, task_values: TaskValues) -> Floats:
        segment_count, node_count = get_batch_shape(values)
        total = np.zeros(segment_count * node_count)
        for scores, nodes in self._iterate_scores(values):
            indices = self._row_segments[scores.rows] * node_count + nodes
            np.add.at(
                total,
                indices,
                np.where(self._dataset.usable[scores.rows], scores.log_probability, 0),
            )
        return total.reshape(segment_count, node_count)

    def predict_probabilities(self, values: LearnerValues, task_values: TaskValues) -> Floats:
        frame = self._dataset.frame
        predictions = np.full((len(frame), get_batch_shape(values)[1]), np.nan)
        for scores, nodes in self._iterate_scores(values):
            predictions[scores.rows, nodes] = scores.prediction
        if IS_PREDICTABLE_COLUMN in frame:
            predictions[~frame[IS_PREDICTABLE_COLUMN].to_numpy()] = np.nan
        return predictions

    def get_observations(self) -> Observations:
        return self._scorer_class.get_observations(self._dataset, self._batches)

    def _iterate_scores(self, values: LearnerValues) -> Iterator[tuple[RowScores, Array]]:
        """The scores of some rows, and the node of each."""
        _, node_count = get_batch_shape(values)
        for batch in self._batches:
            agent_count = len(batch.rows) * node_count
            for start in range(0, agent_count, batch.max_agent_count):
                agents = np.arange(start, min(start + batch.max_agent_count, agent_count))
                sequences, nodes = np.divmod(agents, node_count)
                segments = self._row_segments[batch.rows[sequences, 0]]
                specified = {name: array[segments, nodes] for name, array in values.items()}
                parameters = ParameterValues(len(agents), specified)
                for scores in self._run_sequences(batch, sequences, parameters):
                    yield scores, nodes[scores.agents]

    def _run_sequences(
        self, batch: SequenceBatch[Any], sequences: Array, parameters: ParameterValues
    ) -> Iterator[RowScores]:
        state = batch.create_belief_state(self._cohort, len(sequences))
        scorer = self._scorer_class(self._cohort, self._dataset, state, parameters)
        for position in range(batch.rows.shape[1]):
            # Longer sequences come first, so the agents that go on are the first ones.
            rows = batch.rows[sequences, position]
            if not (agent_count := int(np.count_nonzero(rows != NO_ROW))):
                return
            try:
                yield scorer.score_trial(RecordedTrial(batch, position, sequences[:agent_count]))
            except InputError as error:
                location = f"{self._dataset.table.name}, trial {position + 1} of a block"
                raise InputError(f"{location}: {error}") from error.__cause__
