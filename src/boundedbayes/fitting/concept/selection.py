"""Choose and create the likelihood of a stratum of concept data."""

from math import comb

import numpy as np

from boundedbayes._core.array_types import Array
from boundedbayes.data import Dataset, Judgments
from boundedbayes.data.confidence_ratings import has_ratings
from boundedbayes.fitting.concept.likelihood import GroupLikelihood, ItemLikelihood, ResponseCounts
from boundedbayes.fitting.concept.sequential import SequentialConceptLikelihood
from boundedbayes.fitting.concept.stimulus_sequences import (
    build_feedback_sequences,
    build_prediction_sequences,
)
from boundedbayes.inference.concepts.methods import resolve_method
from boundedbayes.learners.cohort import Cohort
from boundedbayes.responses.choice import PERSEVERATION, SAMPLES, TEMPERATURE
from boundedbayes.responses.sample_counts import MAX_COMPOSITIONS
from boundedbayes.tasks import Concept
lazy from boundedbayes.fitting.concept.simulated.likelihood import SimulatedConceptLikelihood


def create_concept_likelihood(
    task: Concept, cohort: Cohort, dataset: Dataset, segment_offsets: Array
) -> ItemLikelihood | SequentialConceptLikelihood | SimulatedConceptLikelihood:
    """The fastest likelihood that models every setting of `cohort`."""
    if _requires_simulation(task, cohort, dataset):
        return SimulatedConceptLikelihood(task, cohort, dataset, segment_offsets)
    model, specified = cohort.choice_model, cohort.specified_parameters
    is_matching = model.samples_in_kernel and not model.chooses_mode
    has_defaults = all(
        type(value := specified.get(spec.name, spec.default)) is float and value == spec.default
        for spec in (TEMPERATURE, PERSEVERATION)
    )
    if is_matching and has_defaults and not has_ratings(dataset):
        return create_histogram_likelihood(task, cohort, dataset, segment_offsets)
    return SequentialConceptLikelihood(task, cohort, dataset, segment_offsets)


def _requires_simulation(task: Concept, cohort: Cohort, dataset: Dataset) -> bool:
    """Whether there is a latent state, or a rating, that the exact likelihoods do not sum over."""
    if resolve_method(cohort.inference).is_stochastic:
        return True
    if has_ratings(dataset) and (cohort.rater or task.has_feedback):
        return True
    model, specified = cohort.choice_model, cohort.specified_parameters
    samples = specified.get(SAMPLES.name)
    if samples is None or not (has_ratings(dataset) or model.is_changed_by_samples(specified)):
        return False
    if task.has_feedback:  # only the sampling kernel applies `samples` to a whole group
        return model.samples_in_kernel
    if type(samples) is not float:
        return True
    outcome_count = 1 << int(dataset.frame["test"].str.count(", ").max() + 1)
    sample_count = int(samples + 0.5)
    return comb(sample_count + outcome_count - 1, sample_count) > MAX_COMPOSITIONS


def create_histogram_likelihood(
    task: Concept, cohort: Cohort, dataset: Dataset, segment_offsets: Array
) -> ItemLikelihood:
    frame = dataset.frame
    if isinstance(dataset, Judgments):
        yes_counts, no_counts = (np.where(dataset.usable, frame[c], 0.0) for c in ("yes", "no"))
        counts = ResponseCounts(yes_counts, no_counts, yes_counts, guess_probabilities=None)
        sequences = build_feedback_sequences(dataset, segment_offsets)
        return ItemLikelihood(task, cohort, sequences, counts, segment_offsets)
    response_counts = dataset.usable.astype(float)
    group_sizes = frame["test"].str.count(", ") + 1
    counts = ResponseCounts(
        event_counts=response_counts,
        non_event_counts=np.zeros_like(response_counts),
        target_counts=response_counts * (frame["response"] == frame["truth"]).to_numpy(),
        guess_probabilities=np.asarray(0.5**group_sizes, np.float64),
    )
    sequences = build_prediction_sequences(dataset, task.domain, segment_offsets)
    return GroupLikelihood(task, cohort, sequences, counts, segment_offsets)
