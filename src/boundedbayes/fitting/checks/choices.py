"""Choices among a finite list of hypotheses, and what they share with concept responses."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, override

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Array, Bools
from boundedbayes._core.errors import InputError
from boundedbayes.data import Choices, Dataset
from boundedbayes.data.hypothesis_choices import HypothesisChoices
from boundedbayes.data.sequence_preprocessing import replace_choices
from boundedbayes.fitting.checks import responses
from boundedbayes.fitting.checks.design import TIE_TOLERANCE, FittedDesign
from boundedbayes.fitting.checks.responses import (
    Cells,
    EvidenceContrast,
    Measure,
    PrimaryResponses,
    compare_forecasts,
    measure_mean,
    shift_rows,
)
from boundedbayes.fitting.checks.samplers import ChoiceSampler
from boundedbayes.fitting.strata import Stratum
from boundedbayes.responses.base import NO_RESPONSE
from boundedbayes.responses.choice import MIN_PROBABILITY, PERSEVERATION

_MIN_POSSIBLE_PROBABILITY = 1e-15  # near 1, a prediction cannot resolve a smaller complement


class RecordedOutcomes(PrimaryResponses):
    """Discrete responses. Values are outcome indices, and are arbitrary in unusable rows."""

    sampler_class = ChoiceSampler

    @property
    @abstractmethod
    def _best_outcomes(self) -> Array:
        """Each row's accurate response, or `NO_RESPONSE` if it has none."""

    @property
    @abstractmethod
    def _target_outcomes(self) -> Array | int:
        """The outcome whose probability is each row's prediction."""

    @override
    def iterate_measures(self, values: Array) -> Iterator[Measure]:
        yield measure_mean(responses.UNCHANGED, values == shift_rows(values), self._is_compared)

    @override
    def measure_skill(self, values: Array) -> Measure:
        # A repeated answer is a point forecast, so the model's probability is rounded to one too.
        forecasts = self._forecast_responses(values).round()
        outcomes = np.asarray(values == self._target_outcomes, float)
        previous = np.asarray(shift_rows(values) == self._target_outcomes, float)
        return compare_forecasts(outcomes, forecasts, previous, self._is_compared)

    @override
    def measure_accuracy(self, values: Array) -> Measure:
        is_included = self._dataset.usable & (self._best_outcomes != NO_RESPONSE)
        return measure_mean(responses.ACCURACY, values == self._best_outcomes, is_included)

    @override
    def find_impossible_responses(self) -> Bools:
        forecasts = self._forecast_responses(self.observed)
        is_target = self.observed == self._target_outcomes
        probabilities = np.where(is_target, forecasts, 1 - forecasts)
        return np.asarray(self._dataset.usable & (probabilities < _MIN_POSSIBLE_PROBABILITY))


class RecordedChoices(RecordedOutcomes):
    """Choices of a hypothesis."""

    reversal_causes = (
        "the coding of `response` is reversed (see `first`), or the sign of `llr` or the "
        "scenario's hypotheses are"
    )
    _target_outcomes = 0

    @cached_property
    @override
    def observed(self) -> Array:
        values = np.zeros(len(self._dataset.frame), np.int32)
        for frame_rows, rows, batch in self.design.iterate_finite_batches():
            values[frame_rows] = batch.responses[rows]
        return values

    @property
    @override
    def _best_outcomes(self) -> Array:
        return self.design.evidence.best_outcomes

    @override
    def iterate_measures(self, values: Array) -> Iterator[Measure]:
        evidence, rows = self.design.evidence, np.arange(len(values))
        gains = evidence.likelihood[rows, values] - evidence.likelihood[rows, shift_rows(values)]
        is_included = self._is_compared & (evidence.strengths > TIE_TOLERANCE)
        yield measure_mean(responses.AGAINST_EVIDENCE, gains < -TIE_TOLERANCE, is_included)
        yield from super().iterate_measures(values)

    @override
    def list_contrasts(self, values: Array) -> list[EvidenceContrast]:
        outcomes = np.arange(self.design.evidence.prior.shape[1])
        return self._contrast_distributions(np.asarray(values[:, None] == outcomes, float))

    @override
    def format_cells(self, values: Array) -> Cells:
        header = str(self._dataset.table.find_header("response"))
        column = self._format_choices(self.design.base_table[header], values)
        return {header: column} | self._update_correctness(header, column)

    @abstractmethod
    def _format_choices(self, column: pd.Series[Any], values: Array) -> pd.Series[Any]:
        """The table's `column` of responses, with `values` in its usable rows."""

    def _update_correctness(self, header: str, column: pd.Series[Any]) -> Cells:
        """The ``correct`` column of `column`, if the table's says whether it equals ``truth``."""
        table, cells = self._dataset.table, self.design.base_table
        truth_header, correct_header = table.find_header("truth"), table.find_header("correct")
        if not (truth_header and correct_header):
            return {}
        recorded, truth = cells[correct_header], cells[truth_header].astype(str)
        is_scored = recorded.notna() & cells[header].notna()
        if not (recorded == (cells[header].astype(str) == truth))[is_scored].all():
            return {}
        is_correct = (column.astype(str) == truth).astype(recorded.dtype)
        return {correct_header: recorded.mask(is_scored, is_correct)}


class RecordedBinaryChoices(RecordedChoices):
    """Choices between two hypotheses, in the table's own two labels."""

    dataset_class = Choices

    @override
    def _format_choices(self, column: pd.Series[Any], values: Array) -> pd.Series[Any]:
        return copy_option_cells(self.design, column, self._option_rows, values)

    @override
    def _replace_responses(self, stratum: Stratum, values: Array) -> Dataset | None:
        if not _depends_on_responses(stratum):
            return None
        assert isinstance(stratum.dataset, Choices)
        return replace_choices(stratum.dataset, values[stratum.row_indices] == 0)

    @cached_property
    def _option_rows(self) -> Array:
        return find_option_rows(self.design, self.observed)


class RecordedNamedChoices(RecordedChoices):
    """Choices among any number of hypotheses, by the scenario's names."""

    dataset_class = HypothesisChoices

    @override
    def _format_choices(self, column: pd.Series[Any], values: Array) -> pd.Series[Any]:
        return pd.Series(self._name_responses(values)).astype(str)

    @override
    def _replace_responses(self, stratum: Stratum, values: Array) -> Dataset | None:
        if not _depends_on_responses(stratum):
            return None
        assert isinstance(stratum.dataset, HypothesisChoices)
        return replace(stratum.dataset, responses=pd.Categorical(self._name_responses(values)))

    @override
    def find_impossible_responses(self) -> Bools:
        """A prediction covers one hypothesis, so the likelihood decides for the others."""
        likelihood, rows = self.design.likelihood, np.arange(len(self.observed))
        is_ruled_out = self.design.evidence.posterior[rows, self.observed] == 0
        if (is_ruled_out := is_ruled_out & self._dataset.usable).any():
            points = self.design.coordinates[:, None]
            totals = likelihood.compute_log_likelihood(points, marginalize=False)[:, 0]
            is_ruled_out &= (totals <= np.log(MIN_PROBABILITY))[likelihood.participant_indices]
        return np.asarray(is_ruled_out | super().find_impossible_responses())

    def _name_responses(self, values: Array) -> Array:
        """The response in each row of the table."""
        assert isinstance(self._dataset, HypothesisChoices)
        names = np.array(self._dataset.responses, object)
        for frame_rows, _, batch in self.design.iterate_finite_batches():
            rows = frame_rows[self._dataset.usable[frame_rows]]
            names[self.design.table_rows[rows]] = np.array(batch.space.names, object)[values[rows]]
        return names


def find_option_rows(design: FittedDesign, observed: Array) -> Array:
    """For each usable row, a table row with the label of each of two outcomes: (rows, 2).

    Labels can differ between blocks. A sequence that used only one gets the label that goes with
    it in other sequences, or else any label of the other outcome.
    """
    dataset, usable = design.dataset, design.dataset.usable
    rows, outcomes = design.table_rows[usable], observed[usable]
    if np.ptp(outcomes) == 0:
        raise InputError(
            f"Every response in {dataset.table.name} is the same, so the label of the other "
            "option is unknown and replicates cannot be written."
        )
    sequence_indices, sequences = pd.factorize(dataset.frame["sequence"].to_numpy()[usable])
    option_rows = np.full((len(sequences), 2), -1)
    option_rows[sequence_indices, outcomes] = rows
    label_codes = dataset.table.parse_labels("response").codes
    pairs = option_rows[(option_rows >= 0).all(axis=1)]
    for outcome in (0, 1):
        partner_rows = np.full(int(label_codes.max()) + 1, rows[np.argmax(outcomes == outcome)])
        partner_codes = label_codes.take(pairs[:, 1 - outcome])
        partner_rows[partner_codes] = pairs[:, outcome]
        is_missing = option_rows[:, outcome] < 0
        known_rows = option_rows[is_missing, 1 - outcome]
        known_codes = label_codes.take(known_rows)
        option_rows[is_missing, outcome] = partner_rows.take(known_codes)
    return np.asarray(option_rows[sequence_indices])


def copy_option_cells(
    design: FittedDesign, column: pd.Series[Any], option_rows: Array, values: Array
) -> pd.Series[Any]:
    """`column`, with the cell of the `find_option_rows` that each usable value selects."""
    usable, source_rows = design.dataset.usable, np.arange(len(column))
    selected = option_rows[np.arange(len(option_rows)), values[usable]]
    source_rows[design.table_rows[usable]] = selected
    return column.take(source_rows).set_axis(column.index)


def _depends_on_responses(stratum: Stratum) -> bool:
    rule = stratum.cohort.update_rule
    return PERSEVERATION.name in stratum.predictors or rule.chooses_from_previous_choice
