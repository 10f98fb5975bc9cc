"""Choose a stratum's likelihood: the sequential one, unless a faster equivalent applies."""

from typing import Any

from boundedbayes._core.array_types import Array
from boundedbayes.data import Dataset, Judgments, Ratings, Reports
from boundedbayes.fitting.binary_choice_likelihood import BinaryChoiceLikelihood
from boundedbayes.fitting.kalman_likelihood import KalmanLikelihood
from boundedbayes.fitting.likelihood import Likelihood
from boundedbayes.fitting.sequential_likelihood import SequentialLikelihood
from boundedbayes.learners.cohort import Cohort
lazy from boundedbayes.fitting.concept.selection import create_concept_likelihood


def create_likelihood(
    task: Any, cohort: Cohort, dataset: Dataset, segment_offsets: Array
) -> Likelihood:
    """Segment ``s`` is rows ``segment_offsets[s]:segment_offsets[s + 1]`` of `dataset.frame`."""
    if isinstance(dataset, Judgments | Ratings):
        return create_concept_likelihood(task, cohort, dataset, segment_offsets)
    if cohort.update_rule.has_exponents():
        if isinstance(dataset, Reports):
            return KalmanLikelihood(cohort, dataset, segment_offsets)
        if BinaryChoiceLikelihood.is_applicable(cohort, dataset):
            return BinaryChoiceLikelihood(cohort, dataset, segment_offsets)
    return SequentialLikelihood(task, cohort, dataset, segment_offsets)
