"""The likelihood of concept responses whose learner or rater has a latent random state."""

from collections.abc import Collection
from copy import copy
from functools import cached_property
from itertools import pairwise
from typing import ClassVar, Self

import numpy as np

from boundedbayes._core.array_types import Array, Floats, Ints
from boundedbayes._core.errors import InputError
from boundedbayes.config.parameter_spec import ParameterSpec
from boundedbayes.config.parameter_values import ParameterValues
from boundedbayes.data import Dataset
from boundedbayes.data.sequence_preprocessing import IS_PREDICTABLE_COLUMN
from boundedbayes.fitting.choice_scoring import ChoiceScorer
from boundedbayes.fitting.concept.constraints import (
    create_task_parameter_error,
    validate_trial_count,
)
from boundedbayes.fitting.concept.likelihood import GroupLikelihood, ItemLikelihood
from boundedbayes.fitting.concept.simulated import design_effect, ratings
from boundedbayes.fitting.concept.simulated.axes import STRENGTH
from boundedbayes.fitting.concept.simulated.grid import (
    GROUP_COUNT,
)
from boundedbayes.fitting.concept.simulated.plan import SimulationPlan
from boundedbayes.fitting.concept.simulated.recorded_trials import group_recorded_trials
from boundedbayes.fitting.likelihood import (
    LearnerValues,
    Observations,
    Recentering,
    TaskValues,
    compute_tempering,
    get_batch_shape,
)
from boundedbayes.fitting.response_constraints import validate_free_parameters
from boundedbayes.inference.concepts.base import validate_prior_exponent
from boundedbayes.inference.concepts.parameters import (
    MAX_ESTIMATED_PARTICLES,
    PARTICLES,
    RATER_NOISE,
    RATER_TRUST,
)
from boundedbayes.learners.cohort import Cohort
from boundedbayes.responses.base import NO_RESPONSE
from boundedbayes.responses.choice import LAPSE, LAPSE_YES, PERSEVERATION
from boundedbayes.rules import FORGETTING
from boundedbayes.tasks import Concept
from boundedbayes.tasks.concept.recorded_sequences import batch_concept_sequences

_MIN_PROBABILITY = 1e-12


class SimulatedConceptLikelihood:
    """See `Likelihood`, `CountsLikelihood`, `LocalLikelihood` and `MonteCarloLikelihood`.

    A response is scored by its marginal probability, without conditioning the latent state on
    earlier responses. A coarse simulation starts a search, and the full one ends it.
    """

    is_expensive: ClassVar[bool] = True

    def __init__(
        self, task: Concept, cohort: Cohort, dataset: Dataset, segment_offsets: Array
    ) -> None:
        self._task, self._cohort, self._dataset = task, cohort, dataset
        self._segment_offsets = segment_offsets
        self._row_segments = np.repeat(
            np.arange(len(segment_offsets) - 1), np.diff(segment_offsets)
        )
        self._batches = list(
            batch_concept_sequences(dataset, task.domain, task.create_hypothesis_space)
        )
        self._data = group_recorded_trials(dataset, self._batches)
        if self._data.rated is not None and "participant" not in dataset.frame:
            raise InputError(
                f"{dataset.table.name} has counts, which do not say what response a `confidence` "
                "rating was for. Give each participant's rows, or fix the confidence parameters."
            )
        self._observations = ChoiceScorer.get_observations(dataset, self._batches)
        histogram_class = ItemLikelihood if task.has_feedback else GroupLikelihood
        self.prediction_column = histogram_class.prediction_column
        response_count = self._observations.response_counts.sum()
        self._plan = SimulationPlan(task, cohort, self._data, response_count)
        self._is_initialized = self._is_coarse = self._exceeds_particle_limit = False
        needs_correction = self.is_composite and "participant" in dataset.frame
        self._corrected_specs = (
            design_effect.list_random_effect_specs(cohort) if needs_correction else []
        )
        self._correction: design_effect.DependenceCorrection | None = None
        self._full_grids = self._grids = self._plan.create_grids(is_coarse=False)

    @property
    def is_composite(self) -> bool:
        """Whether a latent state persists between trials, which makes their responses dependent."""
        return self._plan.has_persistent_state

    @property
    def replicate_group_count(self) -> int:
        is_exact = self._plan.learner_replicate_count == self._plan.rater_replicate_count == 1
        return 1 if is_exact else GROUP_COUNT

    def omit_replicate_group(self, group: int) -> Self:
        reduced = copy(self)
        reduced._grids = [grid.omit_group(group) for grid in self._grids]
        return reduced

    def validate_free_parameters(self, free_names: Collection[str]) -> None:
        for name in free_names:
            if name.startswith("task."):
                raise create_task_parameter_error(name, self._cohort)
        rule_names = self._cohort.update_rule.list_parameter_names()
        simulated_names = {*rule_names, FORGETTING.name, PARTICLES.name}
        if self._plan.is_rater_scored:
            simulated_names |= {RATER_NOISE.name, RATER_TRUST.name}
        other_names = [name for name in free_names if name not in simulated_names]
        validate_free_parameters(self._cohort, self._dataset, other_names)
        if self._corrected_specs:
            design_effect.validate_block_counts(self._dataset, self._corrected_specs)
        max_length = max((len(sequence.trials) for sequence in self._data.sequences), default=0)
        update_names = [*rule_names, PARTICLES.name]
        validate_trial_count(free_names, update_names, max_length - self._task.has_feedback)

    def get_task_spec(self, key: str) -> ParameterSpec:
        raise create_task_parameter_error(key, self._cohort)

    def initialize_approximation(self, values: LearnerValues, task_values: TaskValues) -> Self:
        if self._is_initialized:
            return self
        coarse = copy(self)
        coarse._is_initialized = coarse._is_coarse = True
        coarse._grids = self._plan.create_grids(is_coarse=True)
        return coarse

    def recenter_approximation(
        self, values: LearnerValues, task_values: TaskValues
    ) -> Recentering[Self]:
        full = copy(self)
        full._is_initialized, full._is_coarse, full._grids = True, False, self._full_grids
        if PARTICLES.name in values and type(self._cohort.nested_settings[PARTICLES]) is not float:
            largest_median = float(np.median(values[PARTICLES.name], axis=1).max())
            full._exceeds_particle_limit = largest_median > 0.99 * MAX_ESTIMATED_PARTICLES
        if self._corrected_specs:
            correction = design_effect.estimate_correction(
                self._dataset,
                self._segment_offsets,
                self._corrected_specs,
                values,
                full._score_rows,
            )
            if not (self._correction and self._correction.is_close(correction)):
                full._correction = correction
        return Recentering(full, self._is_coarse or full._correction is not self._correction)

    def list_warnings(self, task_values: TaskValues) -> list[str]:
        warning = (
            f"`particles` reaches {MAX_ESTIMATED_PARTICLES}, and the fit treats every larger count "
            "as that. Compare the fit with `inference: enumerate`, its limit."
        )
        return [warning] if self._exceeds_particle_limit else []

    def compute_log_likelihood(self, values: LearnerValues, task_values: TaskValues) -> Floats:
        totals = np.add.reduceat(self._score_rows(values), self._segment_offsets[:-1], axis=0)
        return self._correction.correct_log_likelihood(totals) if self._correction else totals

    def compute_mixture_log_likelihood(
        self, values: LearnerValues, node_weights: Floats, task_values: TaskValues
    ) -> Floats:
        probabilities = self._compute_event_probabilities(values) @ node_weights[:, None]
        return np.add.reduceat(self._score_events(probabilities)[:, 0], self._segment_offsets[:-1])

    def predict_probabilities(self, values: LearnerValues, task_values: TaskValues) -> Floats:
        intended = self._interpolate_rows("target", values)
        probabilities = self._apply_errors(intended, slice(None), self._data.true_outputs, values)
        if IS_PREDICTABLE_COLUMN in self._dataset.frame:
            probabilities[~self._dataset.frame[IS_PREDICTABLE_COLUMN].to_numpy()] = np.nan
        return probabilities

    def get_observations(self) -> Observations:
        return self._observations

    def _add_strength(self, values: LearnerValues) -> LearnerValues:
        tempering = compute_tempering(self._cohort.update_rule, values)
        validate_prior_exponent(tempering)
        return {**values, STRENGTH: tempering.alpha_or_budget}

    def _compute_prior_weights(self, event_counts: Array) -> Floats:
        """The weight of a uniform distribution over `event_counts` events: √count / 2 replicates.

        It stands for the responses that are possible but that no replicate gives.
        """
        if (replicate_count := self._plan.learner_replicate_count) == 1:
            return np.full(event_counts.shape, _MIN_PROBABILITY)
        prior_counts = np.sqrt(event_counts) / 2
        return np.asarray(prior_counts / (prior_counts + replicate_count))

    @cached_property
    def _event_counts(self) -> Array:
        """The number of possible responses in each row."""
        outcome_counts = self._data.outcome_counts
        return np.full_like(outcome_counts, 2) if self._task.has_feedback else outcome_counts

    def _interpolate_rows(self, table_name: str, values: LearnerValues) -> Floats:
        """The probability of intending each row's event, as (rows, points)."""
        shape = get_batch_shape(values)
        tables, segment_weights = self._grids[0].locate_values(self._add_strength(values), shape)
        segments = zip(pairwise(self._segment_offsets), segment_weights, strict=True)
        means = np.concatenate(
            [
                weights.interpolate_entries(tables[table_name], np.arange(start, stop))
                for (start, stop), weights in segments
            ]
        ).clip(0, 1)
        prior_weights = self._compute_prior_weights(self._event_counts)[:, None]
        return np.asarray(means + prior_weights * (1 / self._event_counts[:, None] - means))

    def _compute_event_probabilities(self, values: LearnerValues) -> Floats:
        """Of "yes" under `feedback`, and of the recorded output under `predict`."""
        intended = self._interpolate_rows(
            "target" if self._task.has_feedback else "response", values
        )
        return self._apply_errors(intended, slice(None), self._data.responses, values)

    def _apply_errors(
        self, intended: Floats, rows: Array | slice, outputs: Ints, values: LearnerValues
    ) -> Floats:
        """Apply perseveration and lapses to the probabilities of the events of `rows`.

        Under `predict` the event is one of `outputs`, which a lapse gives at the rate of a guess.
        """
        if self._plan.simulates_errors:
            return intended
        segments, point_count = self._row_segments[rows], intended.shape[1]
        specs = (PERSEVERATION, LAPSE, LAPSE_YES)
        specified = {s.name: values[s.name][segments].ravel() for s in specs if s.name in values}
        if not self._task.has_feedback:
            specified[LAPSE_YES.name] = np.repeat(1 / self._event_counts[rows], point_count)
        previous = None
        if PERSEVERATION.name in values:
            previous_outputs = self._data.previous_responses[rows, None]
            is_repeat = previous_outputs == outputs[rows, None]
            previous = _add_complement(
                np.where(previous_outputs == NO_RESPONSE, intended, is_repeat)
            )
        probabilities = self._cohort.choice_model.apply_errors(
            _add_complement(intended),
            ParameterValues(intended.size, specified),
            previous,
            is_item=True,
        )
        return probabilities[:, 1].reshape(intended.shape)

    def _score_rows(self, values: LearnerValues) -> Floats:
        """Each row's log probability, as (rows, points). A trial's rating is on its first row."""
        terms = self._score_events(self._compute_event_probabilities(values))
        if self._data.rated is not None:
            terms[self._data.rated.first_rows] += self._score_ratings(values)
        return terms

    def _score_events(self, probabilities: Floats) -> Floats:
        shares, counts = (column[:, None] for column in self._observations)
        terms = np.log(probabilities + _MIN_PROBABILITY)
        if self._task.has_feedback:
            terms = shares * terms + (1 - shares) * np.log(1 - probabilities + _MIN_PROBABILITY)
        return np.where(counts > 0, counts * terms, 0.0)

    def _score_ratings(self, values: LearnerValues) -> Floats:
        rated, shape = self._data.rated, get_batch_shape(values)
        assert rated is not None
        ones = np.ones((len(rated.first_rows), shape[1]))
        if self._plan.is_rater_scored:
            class_likelihoods, replicate_count = ones[:, None], self._plan.rater_replicate_count
            prior_mass = ones[:, 0] * (0.5 / replicate_count if replicate_count > 1 else 1e-12)
        else:
            if_intended, if_not_intended = (
                self._apply_errors(intended, rated.first_rows, self._data.responses, values)
                for intended in (ones, 0 * ones)
            )
            class_likelihoods = ratings.compute_class_likelihoods(
                rated, if_intended, if_not_intended, has_feedback=self._task.has_feedback
            )
            outcome_counts = self._data.outcome_counts[rated.first_rows]
            prior_mass = self._compute_prior_weights(outcome_counts) / outcome_counts
        tables, segment_weights = self._grids[-1].locate_values(self._add_strength(values), shape)
        return ratings.score_ratings(
            rated,
            rated.first_rows.searchsorted(self._segment_offsets),
            tables["certainty"],
            segment_weights,
            class_likelihoods=class_likelihoods,
            prior_mass=prior_mass,
            values=values,
        )


def _add_complement(probabilities: Floats) -> Floats:
    """Flattened, as the probabilities of "no" and of "yes"."""
    flat = probabilities.ravel()
    return np.column_stack([1 - flat, flat])
