"""The compiled likelihood of choices between two hypotheses."""

import numpy as np

from boundedbayes._core.array_types import Array, Floats
from boundedbayes._kernels.fitting.choice_filter import ChoiceFilter
from boundedbayes._kernels.fitting.kalman_filter import InitialStateSource
from boundedbayes.data import Choices, Dataset
from boundedbayes.data.confidence_ratings import get_rating_bounds, has_ratings
from boundedbayes.data.sequence_preprocessing import get_filter_inputs
from boundedbayes.fitting.choice_scoring import ChoiceScorer
from boundedbayes.fitting.likelihood import LearnerValues
from boundedbayes.fitting.log_odds_likelihood import LogOddsLikelihood
from boundedbayes.fitting.response_constraints import center_sample_counts, get_sample_spacing
from boundedbayes.learners.cohort import Cohort
from boundedbayes.responses.choice import SAMPLES, TEMPERATURE
from boundedbayes.rules.bound_rule import probe_tempering


class BinaryChoiceLikelihood(LogOddsLikelihood):
    """The equivalent of `ChoiceScorer`, where `is_applicable`."""

    prediction_column = ChoiceScorer.prediction_column
    _response_column = "response"

    def __init__(self, cohort: Cohort, dataset: Dataset, segment_offsets: Array) -> None:
        inputs = get_filter_inputs(dataset)
        no_ratings = np.full(len(inputs.llr), np.nan)
        rating_bounds = get_rating_bounds(dataset) or (no_ratings, no_ratings)
        columns = (inputs.initial_log_odds, inputs.llr, inputs.observed, *rating_bounds)
        kernel = ChoiceFilter(
            segment_offsets.astype(np.int64),
            (inputs.state_source != InitialStateSource.PREVIOUS_ROW).astype(np.int8),
            *map(np.ascontiguousarray, columns),
            is_budgeted=probe_tempering(cohort.update_rule, {}).is_budgeted,
            choose_mode=cohort.choice_model.chooses_mode,
            interpolate_samples=bool(get_sample_spacing(cohort, dataset, 2)),
        )
        super().__init__(cohort, dataset, kernel)

    @staticmethod
    def is_applicable(cohort: Cohort, dataset: Dataset) -> bool:
        model, specified = cohort.choice_model, cohort.specified_parameters
        if not (isinstance(dataset, Choices) and model.samples_in_kernel):
            return False
        if has_ratings(dataset):
            return cohort.measure == "response_probability" and SAMPLES.name not in specified
        return model.chooses_mode or not {SAMPLES.name, TEMPERATURE.name} <= specified.keys()

    def _run_filter(self, values: LearnerValues, predictions: Floats | None) -> Floats:
        centered = center_sample_counts(self._cohort, self._dataset, 2, values)
        return super()._run_filter(centered, predictions)
