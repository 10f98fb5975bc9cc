"""The sequential likelihood, with the constraints and count data of the concept task."""

from collections.abc import Collection

import numpy as np

from boundedbayes._core.array_types import Array, Floats
from boundedbayes._core.errors import InputError
from boundedbayes.config.parameter_spec import ParameterSpec
from boundedbayes.data import Dataset, Judgments
from boundedbayes.data.confidence_ratings import has_ratings
from boundedbayes.fitting.concept.constraints import (
    create_task_parameter_error,
    validate_trial_count,
)
from boundedbayes.fitting.concept.likelihood import GroupLikelihood, ItemLikelihood
from boundedbayes.fitting.likelihood import LearnerValues, TaskValues
from boundedbayes.fitting.sequential_likelihood import SequentialLikelihood
from boundedbayes.learners.cohort import Cohort
from boundedbayes.responses.choice import MIN_PROBABILITY, SAMPLES
from boundedbayes.rules import FORGETTING
from boundedbayes.tasks import Concept


class SequentialConceptLikelihood(SequentialLikelihood):
    """Concept responses under any choice model. See `Likelihood` and `CountsLikelihood`."""

    def __init__(
        self, task: Concept, cohort: Cohort, dataset: Dataset, segment_offsets: Array
    ) -> None:
        self._has_feedback = isinstance(dataset, Judgments)
        super().__init__(task, cohort, dataset, segment_offsets)
        histogram_class = ItemLikelihood if self._has_feedback else GroupLikelihood
        self.prediction_column = histogram_class.prediction_column
        self._segment_starts = segment_offsets[:-1]

    def validate_free_parameters(self, free_names: Collection[str]) -> None:
        for name in free_names:
            if name.startswith("task."):
                raise create_task_parameter_error(name, self._cohort)
        rule_names = self._cohort.update_rule.list_parameter_names()
        if not has_ratings(self._dataset):
            _validate_differentiability(
                self._cohort, {*rule_names, FORGETTING.name} & set(free_names)
            )
        super().validate_free_parameters(free_names)
        max_length = max((batch.rows.shape[1] for batch in self._batches), default=0)
        validate_trial_count(free_names, rule_names, max_length - self._has_feedback)

    def get_task_spec(self, key: str) -> ParameterSpec:
        raise create_task_parameter_error(key, self._cohort)

    def compute_mixture_log_likelihood(
        self, values: LearnerValues, node_weights: Floats, task_values: TaskValues
    ) -> Floats:
        p_yes = self.predict_probabilities(values, task_values) @ node_weights
        log_p_yes, log_p_no = np.log(np.maximum([p_yes, 1 - p_yes], MIN_PROBABILITY))
        yes_shares, response_counts = self.get_observations()
        terms = response_counts * (yes_shares * log_p_yes + (1 - yes_shares) * log_p_no)
        terms[response_counts == 0] = 0.0
        return np.asarray(np.add.reduceat(terms, self._segment_starts))


def _validate_differentiability(cohort: Cohort, free_update_names: set[str]) -> None:
    has_samples = SAMPLES.name in cohort.specified_parameters
    if cohort.choice_model.chooses_mode and not has_samples and free_update_names:
        raise InputError(
            f"Under `response: {cohort.choice_model.get_kind()}` the likelihood is piecewise "
            f"constant in `{min(free_update_names)}`, so it cannot be fitted. Give it a value, or "
            "use `response: sample`."
        )
