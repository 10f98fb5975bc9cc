"""The sequential likelihood, compiled for two hypotheses and rules that give exponents."""

from collections.abc import Collection
from typing import ClassVar

import numpy as np

from boundedbayes._core.array_types import Floats
from boundedbayes._core.errors import InputError
from boundedbayes._kernels.fitting.segment_filter import SegmentFilter
from boundedbayes.config.parameter_spec import ParameterSpec
from boundedbayes.data import Dataset
from boundedbayes.data.sequence_preprocessing import IS_PREDICTABLE_COLUMN
from boundedbayes.fitting.likelihood import (
    LearnerValues,
    Observations,
    TaskValues,
    compute_tempering,
    get_batch_shape,
)
from boundedbayes.fitting.response_constraints import validate_free_parameters
from boundedbayes.learners.cohort import Cohort
from boundedbayes.learners.settings import COMMON_PARAMETERS

_DEFAULT_VALUES = {spec.name: spec.fill_value for spec in COMMON_PARAMETERS}


class LogOddsLikelihood:
    """The likelihood of a compiled filter over the log-odds. See `likelihood.Likelihood`."""

    is_expensive = False
    prediction_column: str
    _response_column: ClassVar[str]

    def __init__(self, cohort: Cohort, dataset: Dataset, kernel: SegmentFilter) -> None:
        self._cohort, self._rule, self._dataset = cohort, cohort.update_rule, dataset
        self._filter = kernel

    def validate_free_parameters(self, free_names: Collection[str]) -> None:
        validate_free_parameters(self._cohort, self._dataset, free_names)

    def get_task_spec(self, key: str) -> ParameterSpec:
        raise InputError(f"{key} cannot be fitted to reports or choices. Give it a value.")

    def compute_log_likelihood(self, values: LearnerValues, task_values: TaskValues) -> Floats:
        return self._run_filter(values, None)

    def predict_probabilities(self, values: LearnerValues, task_values: TaskValues) -> Floats:
        _, node_count = get_batch_shape(values)
        predictions = np.empty((len(self._dataset.frame), node_count))
        self._run_filter(values, predictions)
        predictions[~self._dataset.frame[IS_PREDICTABLE_COLUMN].to_numpy()] = np.nan
        return predictions

    def get_observations(self) -> Observations:
        responses = self._dataset.frame[self._response_column].to_numpy()
        return Observations(responses, self._dataset.usable.astype(float))

    def _run_filter(self, values: LearnerValues, predictions: Floats | None) -> Floats:
        """Return the log-likelihoods, and fill `predictions` unless it is None."""
        tempering = compute_tempering(self._rule, values)
        beta = 1.0 if tempering.beta is None else tempering.beta
        arguments = {**_DEFAULT_VALUES, **values, "rule": tempering.alpha_or_budget, "beta": beta}
        log_likelihood = np.empty(get_batch_shape(values))
        self._filter.write_log_likelihood(arguments, log_likelihood, predictions)
        return log_likelihood
