"""Score recorded choices, and the confidence ratings that go with them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from boundedbayes._core.array_types import Bools, Floats
from boundedbayes._kernels.fitting.quadrature import compute_log_sum_exp
from boundedbayes.config.parameter_values import ParameterValues
from boundedbayes.data import Dataset
from boundedbayes.data.confidence_ratings import get_rating_bounds
from boundedbayes.fitting.likelihood import Observations
from boundedbayes.fitting.response_constraints import center_sample_counts, get_sample_spacing
from boundedbayes.fitting.response_scoring import RecordedTrial, ResponseScorer, RowScores
from boundedbayes.responses.choice import PERSEVERATION, SAMPLES
from boundedbayes.responses.confidence import ConfidenceRating
from boundedbayes.responses.gaussian import ResponseInterval
from boundedbayes.responses.measures import RUNNING_MEANS, compute_certainty, compute_measures
from boundedbayes.responses.sample_counts import enumerate_sample_counts
from boundedbayes.tasks.recorded_sequences import RecordedChoices, SequenceBatch

_CONFIDENCE_MODEL = ConfidenceRating()


class ChoiceScorer(ResponseScorer):
    """Choices under the learner's choice model, jointly with any ratings in the data set."""

    prediction_column = "p_first"
    # The distribution of each agent's previous response, which is certain if it was recorded.
    _previous: Floats | None = None

    def score_trial(self, trial: RecordedTrial) -> RowScores:
        predictive = self._advance_beliefs(trial, "predictive")
        choices = trial.batch.match_choices(trial.position, trial.sequences, predictive)
        model, parameters = (
            self._learner.choice_model,
            self._parameters.select_agents(choices.agents),
        )
        previous = self._select_previous(choices)
        outcome_count = choices.predictive.shape[1]
        spacing = get_sample_spacing(self._learner, self._dataset, outcome_count)
        parameters = ParameterValues(
            parameters.agent_count,
            center_sample_counts(self._learner, self._dataset, outcome_count, parameters.specified),
        )
        probabilities = model.predict_responses(
            choices.predictive, parameters, previous, is_item=choices.is_item, spacing=spacing
        )
        log_probability = choices.counts * model.score_responses(probabilities, choices.responses)
        if self._rating_bounds is not None:
            ratings = ResponseInterval(*(bound[choices.rows] for bound in self._rating_bounds))
            is_rated = ~np.isnan(ratings.lower)
            ratings = ResponseInterval(*(np.where(is_rated, bound, 0.0) for bound in ratings))
            if parameters.get_specified(SAMPLES) is None:
                certainty = self._compute_certainty(trial, choices)
                joint = log_probability + _CONFIDENCE_MODEL.compute_log_probability(
                    certainty, ratings, parameters
                )
            else:
                joint = self._score_sampled_ratings(choices, ratings, parameters, previous, spacing)
            log_probability = np.where(is_rated, joint, log_probability)
        is_chained = self._learner.update_rule.chooses_from_previous_choice
        is_repeated = parameters.get_specified(PERSEVERATION) is not None and not choices.is_item
        if is_chained or is_repeated:
            is_chosen = choices.responses[:, None] == np.arange(probabilities.shape[1])
            self._previous = np.where(
                self._find_recorded(choices)[:, None], is_chosen, probabilities
            )
            if is_chained:
                self._state.record_choices(choices.agents, self._previous)
        prediction = probabilities[np.arange(len(probabilities)), choices.targets]
        return RowScores(choices.rows, choices.agents, log_probability, prediction)

    @staticmethod
    def get_observations(dataset: Dataset, batches: Sequence[SequenceBatch[Any]]) -> Observations:
        target_counts, total_counts = np.zeros((2, len(dataset.frame)))
        for tally in (batch.tally_responses() for batch in batches):
            target_counts[tally.rows] = tally.target_counts
            total_counts[tally.rows] = tally.total_counts * dataset.usable[tally.rows]
        return Observations(
            target_counts / np.where(total_counts, total_counts, np.nan), total_counts
        )

    def _select_previous(self, choices: RecordedChoices) -> Floats | None:
        if self._previous is None or self._previous.shape[1] != choices.predictive.shape[1]:
            return None
        return self._previous[choices.agents]

    def _find_recorded(self, choices: RecordedChoices) -> Bools:
        return self._dataset.usable[choices.rows]

    def _compute_certainty(self, trial: RecordedTrial, choices: RecordedChoices) -> Floats:
        """The learner's measure of each recorded choice, from 0 to 1. Called once per trial."""
        measure, predictive = self._learner.measure, choices.predictive
        if not (isinstance(measure, str) and measure in RUNNING_MEANS):
            columns = compute_measures(predictive, choices.responses)
            return compute_certainty(measure, columns, predictive.shape[1])
        is_recorded, (sums, counts) = self._find_recorded(choices), self._running_totals
        sums[choices.agents] += (
            is_recorded * predictive[np.arange(len(predictive)), choices.responses]
        )
        counts[choices.agents] += is_recorded
        return np.asarray(sums[choices.agents] / np.maximum(counts[choices.agents], 1))

    def _score_sampled_ratings(
        self,
        choices: RecordedChoices,
        ratings: ResponseInterval,
        parameters: ParameterValues,
        previous: Floats | None,
        spacing: int,
    ) -> Floats:
        """The joint log probability of a choice and a rating that come from the same samples."""
        model, total = self._learner.choice_model, np.full(len(choices.rows), -np.inf)
        samples, outcome_count = parameters.get_values(SAMPLES), choices.predictive.shape[1]
        for sampled in enumerate_sample_counts(choices.predictive, samples, spacing):
            rows = sampled.repeated_rows
            responses, selected = choices.responses[rows], parameters.select_agents(rows)
            probabilities = model.apply_errors(
                model.choose_from_frequencies(sampled.frequencies, selected),
                selected,
                None if previous is None else previous[rows],
                is_item=choices.is_item,
            )
            columns = compute_measures(sampled.frequencies, responses)
            terms = model.score_responses(probabilities, responses)
            terms += _CONFIDENCE_MODEL.compute_log_probability(
                compute_certainty(self._learner.measure, columns, outcome_count),
                ResponseInterval(ratings.lower[rows], ratings.upper[rows]),
                selected,
            )
            terms = terms.reshape(len(sampled.rows), -1) + sampled.log_weights
            total[sampled.rows] = np.logaddexp(total[sampled.rows], compute_log_sum_exp(terms))
        return total

    @cached_property
    def _rating_bounds(self) -> tuple[Floats, Floats] | None:
        return get_rating_bounds(self._dataset)

    @cached_property
    def _running_totals(self) -> Floats:
        """Each agent's sum of response probabilities, and its number of recorded responses."""
        return np.zeros((2, self._parameters.agent_count))
