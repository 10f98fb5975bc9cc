"""Reports of the probability of each of more than two hypotheses."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import override

import numpy as np

from boundedbayes._core.array_types import Array, Bools, Floats
from boundedbayes.config.column_spec import list_report_columns
from boundedbayes.data import Dataset
from boundedbayes.data.hypothesis_reports import HypothesisReports
from boundedbayes.fitting.checks import responses
from boundedbayes.fitting.checks.design import TIE_TOLERANCE, FittedDesign
from boundedbayes.fitting.checks.responses import (
    Cells,
    EvidenceContrast,
    Measure,
    PrimaryResponses,
    compare_forecasts,
    measure_mean,
    scatter_cells,
    shift_rows,
)
from boundedbayes.fitting.checks.samplers import DistributionSampler
from boundedbayes.fitting.checks.scaled_responses import ScaledColumn
from boundedbayes.fitting.strata import Stratum
from boundedbayes.responses.base import NO_RESPONSE
from boundedbayes.responses.choice import PERSEVERATION


class RecordedDistributions(PrimaryResponses):
    """Values are probabilities, as (rows, the hypotheses of all blocks)."""

    dataset_class = HypothesisReports
    sampler_class = DistributionSampler
    reversal_causes = "the columns of reports are swapped, or the scenario's hypotheses are"

    def __init__(self, design: FittedDesign) -> None:
        super().__init__(design)
        assert isinstance(design.dataset, HypothesisReports)
        self._reports = design.dataset.reports
        self._names = list_report_columns(self._reports.names)
        self._column = ScaledColumn.from_table(design, self._names[0], self._reports.scale)

    @cached_property
    @override
    def observed(self) -> Floats:
        return self._reports.probabilities[self.design.table_rows]

    @override
    def round_values(self, values: Array) -> Floats:
        if (step := self._reports.scale.step) and self._has_exact_sums:
            # The largest remainders are rounded up, so that each row keeps its total.
            points, remainders = np.divmod(values / step + TIE_TOLERANCE, 1)
            deficits = round(1 / step) - points.sum(axis=1, keepdims=True)
            values = step * (points + ((-remainders).argsort().argsort() < deficits))
        return self._column.round_probabilities(values)

    @override
    def format_cells(self, values: Array) -> Cells:
        cells = self._column.compute_cells(values)
        cells[self._dataset.usable[:, None] & ~self._is_listed] = np.nan
        columns = dict(zip(self._names, cells.T, strict=True))
        first_reports = self._select_block_hypotheses(values)[:, 0]
        return scatter_cells(
            self.design, columns | {"report": self._column.compute_cells(first_reports)}
        )

    @override
    def iterate_measures(self, values: Array) -> Iterator[Measure]:
        evidence, shares = self.design.evidence, self._compute_shares(values)
        gains = ((shares - shift_rows(shares)) * evidence.likelihood).sum(axis=1)
        is_included = self._is_compared & (evidence.strengths > TIE_TOLERANCE)
        yield measure_mean(responses.AGAINST_EVIDENCE, gains < -TIE_TOLERANCE, is_included)
        is_unchanged = (abs(values - shift_rows(values)) <= TIE_TOLERANCE).all(axis=1)
        yield measure_mean(responses.UNCHANGED, is_unchanged, self._is_compared)
        is_listed = self._is_listed & self._dataset.usable[:, None]
        is_at_end = self._reports.scale.find_censored(values) & is_listed
        yield Measure(responses.AT_ENDS, is_at_end.sum(axis=1), is_listed.sum(axis=1))

    @override
    def measure_accuracy(self, values: Array) -> Measure:
        best_outcomes = self.design.evidence.best_outcomes
        beliefs = self._compute_shares(values)[np.arange(len(values)), best_outcomes]
        is_included = self._dataset.usable & (best_outcomes != NO_RESPONSE)
        return measure_mean(responses.MEAN_BELIEF, beliefs, is_included)

    @override
    def measure_skill(self, values: Array) -> Measure:
        reports, forecasts = self._compute_shares(values)[:, 0], self._forecast_responses(values)
        return compare_forecasts(reports, forecasts, shift_rows(reports), self._is_compared)

    @override
    def list_contrasts(self, values: Array) -> list[EvidenceContrast]:
        return self._contrast_distributions(self._compute_shares(values))

    @override
    def _replace_responses(self, stratum: Stratum, values: Array) -> Dataset | None:
        if PERSEVERATION.name not in stratum.predictors:
            return None
        assert isinstance(stratum.dataset, HypothesisReports)
        probabilities = self._reports.probabilities.copy()
        probabilities[self.design.table_rows] = values
        return replace(stratum.dataset, reports=self._reports._replace(probabilities=probabilities))

    def _compute_shares(self, values: Array) -> Floats:
        """`values` in the columns of `design.evidence`, normalized to sum to 1."""
        selected = self._select_block_hypotheses(values)
        return np.asarray(selected / np.maximum(selected.sum(axis=1, keepdims=True), TIE_TOLERANCE))

    def _select_block_hypotheses(self, values: Array) -> Floats:
        indices = self._hypothesis_indices
        return np.where(indices < 0, 0.0, np.take_along_axis(values, indices, axis=1))

    @cached_property
    def _hypothesis_indices(self) -> Array:
        """The column of `values` of each hypothesis of a row's block, padded with -1."""
        indices = np.full(self.design.evidence.prior.shape, -1)
        indices[:, 0] = 0  # for the rows outside every sequence
        for frame_rows, _, batch in self.design.iterate_finite_batches():
            names = batch.space.names
            indices[frame_rows, : len(names)] = self._reports.find_indices(names)
        return indices

    @cached_property
    def _is_listed(self) -> Bools:
        """The mask of the `values` that are about a hypothesis of their row's block."""
        is_listed = np.zeros((len(self.observed), len(self._names) + 1), bool)
        np.put_along_axis(is_listed, self._hypothesis_indices, True, axis=1)
        return is_listed[:, :-1]

    @cached_property
    def _has_exact_sums(self) -> bool:
        sums = self.observed[self._dataset.usable].sum(axis=1)
        return bool(np.allclose(sums, 1, rtol=0, atol=1e-6))
