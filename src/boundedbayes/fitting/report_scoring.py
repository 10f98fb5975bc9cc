"""Score recorded probability reports about two hypotheses, under any rule."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from boundedbayes._core.array_types import Array, Bools, Floats
from boundedbayes._kernels.fitting.kalman_filter import InitialStateSource
from boundedbayes.config.parameter_values import ParameterValues
from boundedbayes.data import Dataset, Reports
from boundedbayes.data.repeated_reports import RepeatInputs
from boundedbayes.data.sequence_preprocessing import FilterInputs, get_filter_inputs
from boundedbayes.fitting.likelihood import Observations
from boundedbayes.fitting.report_constraints import has_mixture_parameters
from boundedbayes.fitting.report_mixtures import (
    IntendedReport,
    RecordedReports,
    WeightedNormal,
    condition_on_reports,
    merge_terms,
)
from boundedbayes.fitting.response_scoring import RecordedTrial, ResponseScorer, RowScores
from boundedbayes.inference.finite.base import UPDATE_NOISE
from boundedbayes.inference.finite.dense import DenseBeliefState
from boundedbayes.responses.choice import PERSEVERATION
from boundedbayes.responses.gaussian import MIN_VARIANCE, ResponseInterval
from boundedbayes.responses.probability_report import (
    REPORT_GAIN,
    REPORT_NOISE,
    compute_repeat_probability,
)
from boundedbayes.responses.report_noise import (
    EVIDENCE_NODE_EDGES,
    EVIDENCE_NODE_LOG_WEIGHTS,
    EVIDENCE_NOISE,
    list_noise_scales,
)
from boundedbayes.tasks.finite_sequences import FiniteSequenceBatch
from boundedbayes.tasks.recorded_sequences import SequenceBatch

_SLOPE_STEP = 1e-3  # in log-odds, relative to the belief if that is above 1
_MAX_LOG_ODDS = 1e15


class _Update(NamedTuple):
    """The log-odds that an update carries forward, and those behind its response."""

    belief: Floats
    response: Floats


class _Prediction(NamedTuple):
    """A slot after the update and before any noise, linearised at its mean."""

    update: _Update
    variance: Floats
    response_slope: Floats  # in the belief's log-odds


class ReportScorer(ResponseScorer):
    """Reports about two hypotheses, by an extended Kalman filter over the belief's log-odds.

    It is exact while the belief is known: with no `update_noise` and a stated prior, or with exact
    reports and no `report_noise`. Otherwise it is exact if the rule is linear in the log-odds and
    the noise is Gaussian. Under outliers it carries the two *slots* of mixture_filter.pyx.
    """

    prediction_column = "predicted_report"
    _slots: Sequence[WeightedNormal] = ()
    _predicted_reports: Floats
    _is_in_run: Bools

    def score_trial(self, trial: RecordedTrial) -> RowScores:
        rows = trial.batch.rows[trial.sequences, trial.position]
        inputs = FilterInputs(*(column[rows] for column in self._filter_inputs))
        repeats = RepeatInputs(*(column[rows] for column in self._repeat_inputs))
        parameters = self._parameters.select_agents(slice(0, len(rows)))
        gain, noise_scales = parameters.get_values(REPORT_GAIN), list_noise_scales(parameters)
        reports = _select_reports(inputs, repeats)
        continues_run = self._track_runs(trial.position, inputs, reports)

        terms: list[WeightedNormal] = []
        slot_indices: list[Array] = []
        center = np.zeros(len(rows))
        for index, slot in enumerate(self._restart_slots(trial.position, inputs, parameters)):
            prediction = self._predict_slot(trial, slot, parameters)
            center += np.exp(slot.log_weight) * gain * prediction.update.response
            for component in self._iterate_evidence_nodes(trial, slot, prediction, parameters):
                for is_outlier, (log_rate, scale) in enumerate(noise_scales):
                    belief, intended = _add_noise(
                        *component, log_rate, scale, prediction, parameters
                    )
                    new_terms = condition_on_reports(belief, intended, reports, parameters)
                    terms += new_terms
                    target = is_outlier | (index * continues_run)
                    slot_indices += [target] * len(new_terms)
        self._slots, log_probability = merge_terms(terms, slot_indices, len(noise_scales))
        self._predicted_reports = self._predict_reports(center, trial, repeats, parameters)
        return RowScores(rows, np.arange(len(rows)), log_probability, self._predicted_reports)

    @staticmethod
    def get_observations(dataset: Dataset, batches: Sequence[SequenceBatch[Any]]) -> Observations:
        return Observations(dataset.frame["report"].to_numpy(), dataset.usable.astype(float))

    def _track_runs(self, position: int, inputs: FilterInputs, reports: RecordedReports) -> Bools:
        """Whether each row and its predecessor are in one run of missing or unchanged reports."""
        is_in_run = ~reports.is_scored | (reports.repeat_density > 0)
        follows_on = inputs.state_source == InitialStateSource.PREVIOUS_ROW
        was_in_run = self._is_in_run[: len(is_in_run)] if position else False
        self._is_in_run = is_in_run
        return np.asarray(is_in_run & was_in_run & follows_on)

    def _restart_slots(
        self, position: int, inputs: FilterInputs, parameters: ParameterValues
    ) -> list[WeightedNormal]:
        """Start from a prior, or from a report, in the rows that do not follow on."""
        is_report = inputs.state_source != InitialStateSource.TASK_PRIOR
        follows_on = inputs.state_source == InitialStateSource.PREVIOUS_ROW
        divisor = np.where(is_report, parameters.get_values(REPORT_GAIN), 1.0)
        slots = []
        for index, (log_rate, scale) in enumerate(list_noise_scales(parameters)):
            noise_variance = (scale * parameters.get_values(REPORT_NOISE)) ** 2 + MIN_VARIANCE
            fields = [
                np.where(is_report, log_rate, -np.inf if index else 0.0),
                inputs.initial_log_odds / divisor,
                (inputs.initial_variance + is_report * noise_variance) / divisor**2,
            ]
            if position:
                carried = (values[: len(divisor)] for values in self._slots[index][:3])
                fields = [np.where(follows_on, *pair) for pair in zip(carried, fields, strict=True)]
            slots.append(WeightedNormal(fields[0], fields[1], fields[2]))
        return slots

    def _predict_slot(
        self, trial: RecordedTrial, slot: WeightedNormal, parameters: ParameterValues
    ) -> _Prediction:
        """Apply the rule to the mean, and its slope to the variance. Linearise the response."""
        step = _SLOPE_STEP * np.maximum(np.abs(slot.mean), 1)
        is_distorted = self._learner.update_rule.has_response_beliefs()
        has_update_noise = parameters.get_values(UPDATE_NOISE).any()
        is_uncertain = bool(slot.variance.any() or (is_distorted and has_update_noise))
        shifted = self._update_log_odds(trial, slot.mean + step) if is_uncertain else None
        update, slope = self._update_log_odds(trial, slot.mean), np.ones(len(slot.mean))
        if shifted is None:
            return _Prediction(update, slot.variance, slope)
        change = shifted.belief - update.belief
        np.divide(shifted.response - update.response, change, out=slope, where=change != 0)
        variance = np.minimum(slot.variance * (change / step) ** 2, _MAX_LOG_ODDS**2)
        return _Prediction(update, variance, slope)

    def _iterate_evidence_nodes(
        self,
        trial: RecordedTrial,
        slot: WeightedNormal,
        prediction: _Prediction,
        parameters: ParameterValues,
    ) -> Iterator[tuple[Floats, _Update, _Update]]:
        """The log weight of each node of `evidence_noise`, and its update's mean and SD."""
        if (deviation := parameters.get_specified(EVIDENCE_NOISE)) is None:
            zeros = np.zeros(len(slot.mean))
            yield slot.log_weight, prediction.update, _Update(zeros, zeros)
            return
        batch = trial.batch
        assert isinstance(batch, FiniteSequenceBatch)
        weighted_trials = (
            trial._replace(batch=batch.scale_evidence(np.exp(deviation * edge)))
            for edge in EVIDENCE_NODE_EDGES
        )
        edges = [np.array(self._update_log_odds(each, slot.mean)) for each in weighted_trials]
        for log_weight, (low, high) in zip(EVIDENCE_NODE_LOG_WEIGHTS, pairwise(edges), strict=True):
            yield (
                slot.log_weight + log_weight,
                _Update(*(high + low) / 2),
                _Update(*(high - low) / 2),
            )

    def _update_log_odds(self, trial: RecordedTrial, log_odds: Floats) -> _Update:
        assert isinstance(self._state, DenseBeliefState)  # rules with exponents have a kernel
        self._state.set_log_odds(log_odds, is_prior=trial.position == 0)
        response = self._advance_beliefs(trial, "log_odds").clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
        belief = self._state.get_log_odds(len(log_odds)).clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
        return _Update(belief, response)

    def _predict_reports(
        self,
        center: Floats,
        trial: RecordedTrial,
        repeats: RepeatInputs,
        parameters: ParameterValues,
    ) -> Floats:
        """Mix the report whose log-odds are `center` with a repeat of the previous one."""
        intended: Floats = expit(center)
        if parameters.get_specified(PERSEVERATION) is None:
            return intended
        previous = expit(repeats.previous_log_odds)
        fallback = self._predicted_reports[: len(center)] if trial.position else 0.5
        previous = np.where(np.isnan(previous), fallback, previous)
        probability = compute_repeat_probability(center - logit(previous), parameters)
        return np.asarray(intended + probability * (previous - intended))

    @cached_property
    def _filter_inputs(self) -> FilterInputs:
        return get_filter_inputs(self._dataset)

    @cached_property
    def _repeat_inputs(self) -> RepeatInputs:
        assert isinstance(self._dataset, Reports)
        if has_mixture_parameters(self._parameters.specified):
            return self._dataset.repeat_inputs
        return RepeatInputs(*np.zeros((2, len(self._dataset.frame))))


def _select_reports(inputs: FilterInputs, repeats: RepeatInputs) -> RecordedReports:
    is_scored = ~np.isnan(inputs.observed)
    observed = np.where(is_scored, inputs.observed, 0.0)
    intervals = ResponseInterval(
        np.where(inputs.censoring_sign < 0, -np.inf, observed - inputs.bin_width / 2),
        np.where(inputs.censoring_sign > 0, np.inf, observed + inputs.bin_width / 2),
    )
    previous = np.where(is_scored, repeats.previous_log_odds, 0.0)
    return RecordedReports(is_scored, intervals, previous, repeats.repeat_density)


def _add_noise(
    log_weight: Floats,
    mean: _Update,
    deviation: _Update,
    log_rate: Floats,
    scale: Floats,
    prediction: _Prediction,
    parameters: ParameterValues,
) -> tuple[WeightedNormal, IntendedReport]:
    """A component of the mixture: an evidence node, with both noises multiplied by `scale`."""
    gain, slope = parameters.get_values(REPORT_GAIN), prediction.response_slope
    variance = prediction.variance + (scale * parameters.get_values(UPDATE_NOISE)) ** 2
    intended = IntendedReport(
        gain * mean.response,
        gain**2 * (slope**2 * variance + deviation.response**2)
        + (scale * parameters.get_values(REPORT_NOISE)) ** 2,
        gain * (slope * variance + deviation.belief * deviation.response),
    )
    belief = WeightedNormal(log_weight + log_rate, mean.belief, variance + deviation.belief**2)
    return belief, intended
