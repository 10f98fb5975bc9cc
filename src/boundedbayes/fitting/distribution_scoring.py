"""Score recorded reports of the probability of each of several hypotheses, under any rule."""

from collections.abc import Sequence
from math import log
from typing import Any

import numpy as np

from boundedbayes._core.array_types import Array, Bools, Floats
from boundedbayes.data import Dataset
from boundedbayes.data.hypothesis_reports import PREVIOUS_ROW_COLUMN, HypothesisReports
from boundedbayes.fitting.likelihood import Observations
from boundedbayes.fitting.response_scoring import RecordedTrial, ResponseScorer, RowScores
from boundedbayes.inference.finite.base import FiniteBeliefState
from boundedbayes.responses.choice import PERSEVERATION
from boundedbayes.responses.distribution_report import DistributionReport
from boundedbayes.responses.gaussian import ResponseInterval
from boundedbayes.responses.probability_report import MAX_PERSEVERATION
from boundedbayes.tasks.finite_sequences import FiniteSequenceBatch
from boundedbayes.tasks.recorded_sequences import NO_ROW, SequenceBatch

_MODEL = DistributionReport()
# The factor on the density of a report that gives probability to a hypothesis that is ruled out.
# It is the same under every parameter value, so it matters only where a repeat explains the report.
_LOG_IMPOSSIBLE_FACTOR = log(1e-6)


class DistributionScorer(ResponseScorer):
    """The belief is known, since there is no update noise, so each report is scored on its own.

    A hypothesis that the prior or the evidence rules out is marginalized: no parameter affects it.
    """

    prediction_column = "predicted_report"
    _is_possible: Bools
    _predictions: Floats

    def score_trial(self, trial: RecordedTrial) -> RowScores:
        dataset, batch = self._dataset, trial.batch
        assert isinstance(dataset, HypothesisReports)
        assert isinstance(batch, FiniteSequenceBatch)
        rows = batch.rows[trial.sequences, trial.position]
        assert isinstance(self._state, FiniteBeliefState)
        self._advance_beliefs(trial, "belief")
        belief = self._state.compute_report_beliefs(slice(0, len(rows)))
        self._track_eliminations(batch, rows, trial.position)

        columns = dataset.reports.find_indices(batch.space.names)
        table_rows = dataset.frame["row"].to_numpy()[rows]
        reports = dataset.reports.probabilities[table_rows][:, columns]
        lower, upper = dataset.scales["report"].compute_intervals(reports)
        order = np.argsort(np.where(self._is_possible, -reports, np.inf), axis=1, stable=True)
        with np.errstate(divide="ignore"):
            sorted_intervals = ResponseInterval(
                *(
                    np.take_along_axis(np.where(self._is_possible, np.log(bound), np.nan), order, 1)
                    for bound in (lower, upper)
                )
            )
        log_probability = _MODEL.compute_log_probability(
            np.take_along_axis(belief, order, 1), sorted_intervals, self._parameters
        )
        log_probability += _LOG_IMPOSSIBLE_FACTOR * ((lower > 0) & ~self._is_possible).any(axis=1)
        predictions = _MODEL.compute_center(belief, self._parameters)

        if (probability := self._parameters.get_specified(PERSEVERATION)) is not None:
            previous_rows = dataset.frame[PREVIOUS_ROW_COLUMN].to_numpy()[rows]
            has_previous = (previous_rows >= 0)[:, None]
            previous = dataset.reports.probabilities[previous_rows][:, columns]
            # A prior such as 1/3 may have been rounded either way, for the row to sum to 1.
            is_prior = abs(reports - batch.space.prior) < dataset.resolution * (1 - 1e-6)
            is_unchanged = np.where(has_previous, reports == previous, is_prior).all(axis=1)
            log_probability = _add_repeats(
                log_probability, probability, is_unchanged, sorted_intervals, dataset.resolution
            )
            # Until the block's first recorded report, the last prediction stands for the last one.
            unrecorded = self._predictions[: len(rows)] if trial.position else batch.space.prior
            previous = np.where(has_previous, previous, unrecorded)
            previous /= previous.sum(axis=1, keepdims=True)
            predictions += probability[:, None] * (previous - predictions)
            self._predictions = predictions
        prediction = _select_predicted(predictions, dataset, batch)
        return RowScores(rows, np.arange(len(rows)), log_probability, prediction)

    @staticmethod
    def get_observations(dataset: Dataset, batches: Sequence[SequenceBatch[Any]]) -> Observations:
        assert isinstance(dataset, HypothesisReports)
        observed = np.full(len(dataset.frame), np.nan)
        for batch in batches:
            assert isinstance(batch, FiniteSequenceBatch)
            rows = batch.rows[batch.rows != NO_ROW]
            shares = dataset.reports.compute_shares(dataset.frame["row"].to_numpy()[rows])
            columns = dataset.reports.find_indices(batch.space.names)
            observed[rows] = _select_predicted(shares[:, columns], dataset, batch)
        return Observations(observed, dataset.usable.astype(float))

    def _track_eliminations(self, batch: FiniteSequenceBatch, rows: Array, position: int) -> None:
        is_possible = batch.space.compute_log_likelihood(batch.get_evidence(rows)) > -np.inf
        was_possible = self._is_possible[: len(rows)] if position else batch.space.prior > 0
        self._is_possible = is_possible & was_possible


def _select_predicted(
    values: Floats, dataset: HypothesisReports, batch: FiniteSequenceBatch
) -> Floats:
    """The column of `values`, which has one per hypothesis of `batch`, that is predicted."""
    names = batch.space.names
    name = names[0] if dataset.predicted_name is None else dataset.predicted_name
    return values[:, names.index(name)] if name in names else np.full(len(values), np.nan)


def _add_repeats(
    log_density: Floats,
    probability: Floats,
    is_unchanged: Bools,
    intervals: ResponseInterval,
    resolution: float,
) -> Floats:
    """Mix in a repeat, whose probability is spread over the report's cell of the scale."""
    probability = np.minimum(probability, MAX_PERSEVERATION)
    is_interior = np.isfinite(intervals.lower)
    lower, upper = (np.where(is_interior, bound, 0.0) for bound in intervals)
    log_widths = np.minimum(log(resolution) - upper, 0.0)
    np.log(upper - lower, out=log_widths, where=upper > lower)
    # The cell's volume in log ratios to the first hypothesis, whose report follows from the others.
    log_volume = (log_widths * is_interior)[:, 1:].sum(axis=1)
    log_volume -= is_interior[:, 1:].any(axis=1) * (lower[:, 0] + upper[:, 0]) / 2
    with np.errstate(divide="ignore"):
        log_repeat = np.log(probability * is_unchanged) - log_volume
    return np.asarray(np.logaddexp(np.log1p(-probability) + log_density, log_repeat))
