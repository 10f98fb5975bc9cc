"""Responses on a scale: probability reports and confidence ratings."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, override

import numpy as np

from boundedbayes._core.array_types import Array, Bools, Floats
from boundedbayes._kernels.fitting.kalman_filter import InitialStateSource
from boundedbayes.config.column_spec import list_report_columns
from boundedbayes.data import Dataset, Reports
from boundedbayes.data.belief_columns import LOG_ODDS_COLUMNS, compute_log_odds, compute_probability
from boundedbayes.data.confidence_ratings import get_rating_bounds, has_ratings
from boundedbayes.data.repeated_priors import PRIOR_TOLERANCE
from boundedbayes.data.response_scale import ResponseScale
from boundedbayes.data.sequence_preprocessing import get_filter_input, replace_reports
from boundedbayes.fitting.checks import responses
from boundedbayes.fitting.checks.design import TIE_TOLERANCE, FittedDesign
from boundedbayes.fitting.checks.responses import (
    Cells,
    EvidenceContrast,
    Measure,
    PrimaryResponses,
    RecordedResponses,
    compare_forecasts,
    measure_mean,
    scatter_cells,
    shift_rows,
)
from boundedbayes.fitting.checks.samplers import RatingSampler, ReportSampler
from boundedbayes.fitting.strata import Stratum
from boundedbayes.responses.base import NO_RESPONSE
from boundedbayes.responses.confidence import MAX_RATING

_MAX_DECIMALS = 6  # a column with more is treated as unrounded


@dataclass(frozen=True)
class ScaledColumn:
    """A column's scale, its number of decimals, and its cells as probabilities in frame order."""

    scale: ResponseScale
    decimals: int | None
    probabilities: Floats

    @classmethod
    def from_table(cls, design: FittedDesign, name: str, scale: ResponseScale) -> Self:
        table = design.dataset.table
        if name not in table:
            return cls(scale, None, np.full(len(design.table_rows), np.nan))
        cells = table.parse_numbers(name, allow_percent=True)[design.table_rows]
        filled = cells[~np.isnan(cells)]
        if scale.span == 1 and filled.max(initial=0) > 1:  # percentages beside exact log-odds
            scale = replace(scale, certainty_value=100)
        candidates = (
            count
            for count in range(_MAX_DECIMALS + 1)
            if np.allclose(filled, filled.round(count), rtol=0, atol=1e-11)
        )
        is_percentage = table.find_percent_signs(name)[design.table_rows]
        probabilities = np.where(is_percentage, cells / 100, scale.compute_probabilities(cells))
        return cls(scale, next(candidates, None), probabilities)

    def round_probabilities(self, probabilities: Floats) -> Floats:
        if not self.scale.step:
            probabilities = self.scale.compute_probabilities(self.compute_cells(probabilities))
        return self.scale.round_probabilities(probabilities)

    def compute_cells(self, probabilities: Floats) -> Floats:
        cells = self.scale.zero_value + self.scale.span * probabilities
        return cells if self.decimals is None else cells.round(self.decimals)


class RecordedReports(PrimaryResponses):
    """Reports about two hypotheses. Values are log-odds, which are infinite at 0 and 1."""

    dataset_class = Reports
    sampler_class = ReportSampler
    reversal_causes = (
        "the sign of `llr` is reversed, `report` is about the other hypothesis, or its scale is "
        "coded in reverse"
    )

    def __init__(self, design: FittedDesign) -> None:
        super().__init__(design)
        dataset = design.dataset
        assert isinstance(dataset, Reports)
        self._column = ScaledColumn.from_table(design, "report", dataset.scales["report"])
        if dataset.has_exact_log_odds:
            self._column = replace(self._column, decimals=None)
        sources = get_filter_input(dataset, "state_source")
        self._follows_on = design.has_predecessor & (sources == InitialStateSource.PREVIOUS_ROW)

    @cached_property
    @override
    def observed(self) -> Floats:
        return self.round_values(self._dataset.frame[LOG_ODDS_COLUMNS["report"]].to_numpy())

    @override
    def round_values(self, values: Array) -> Floats:
        probabilities = compute_probability(values)
        rounded = self._column.round_probabilities(probabilities)
        is_exact = abs(rounded - probabilities) < 1e-15
        is_exact &= self._column.decimals is None and not self._column.scale.end_margin
        return np.where(is_exact, values, compute_log_odds(rounded))

    @override
    def format_cells(self, values: Array) -> Cells:
        columns = self._format_belief("report", self._column, values)
        if self._prior_column and self._is_prior_copied.any():
            priors = np.where(self._is_prior_copied, shift_rows(values), self._prior_log_odds)
            # A prior may have fewer decimals than the report that it repeats.
            columns |= self._format_belief(
                "prior", replace(self._prior_column, decimals=None), priors
            )
        for name, (column, is_first) in self._named_columns.items():
            cells = column.compute_cells(compute_probability(np.where(is_first, values, -values)))
            columns[name] = np.where(np.isnan(column.probabilities), np.nan, cells)
        return scatter_cells(self.design, columns)

    @override
    def iterate_measures(self, values: Array) -> Iterator[Measure]:
        reports, usable = compute_probability(values), self._dataset.usable
        previous = self._select_previous(reports)
        changes, is_compared = reports - previous, usable & ~np.isnan(previous)
        signs = np.sign(get_filter_input(self._dataset, "llr"))
        is_against = changes * signs < -TIE_TOLERANCE
        yield measure_mean(responses.AGAINST_EVIDENCE, is_against, is_compared & (signs != 0))
        is_unchanged, scale = abs(changes) <= TIE_TOLERANCE, self._column.scale
        yield measure_mean(responses.UNCHANGED, is_unchanged, is_compared)
        if self._has_censored_previous:
            is_inside = is_compared & ~scale.find_censored(previous)
            yield measure_mean(responses.UNCHANGED_INSIDE, is_unchanged, is_inside)
        yield measure_mean(responses.AT_ENDS, scale.find_censored(reports), usable)

    @override
    def measure_skill(self, values: Array) -> Measure:
        previous = self._select_previous(reports := compute_probability(values))
        is_compared = self._dataset.usable & ~np.isnan(previous)
        return compare_forecasts(reports, self._forecast_responses(values), previous, is_compared)

    @override
    def measure_accuracy(self, values: Array) -> Measure:
        best_outcomes = self.design.evidence.best_outcomes
        beliefs = compute_probability(np.where(best_outcomes == 0, values, -values))
        is_included = self._dataset.usable & (best_outcomes != NO_RESPONSE)
        return measure_mean(responses.MEAN_BELIEF, beliefs, is_included)

    @override
    def list_contrasts(self, values: Array) -> list[EvidenceContrast]:
        reports, evidence = compute_probability(values), self.design.evidence
        indices = np.arange(len(reports))
        start_indices = np.maximum.accumulate(indices * ~self.design.has_predecessor)
        starts = compute_probability(get_filter_input(self._dataset, "initial_log_odds"))[
            start_indices
        ]
        previous = self._select_previous(reports)
        previous = np.where(np.isnan(previous), starts, previous)
        return [
            EvidenceContrast(
                reports[:, None], evidence.likelihood[:, :1], previous[:, None], indices
            ),
            EvidenceContrast(
                reports[:, None], evidence.posterior[:, :1], starts[:, None], start_indices
            ),
        ]

    @override
    def _replace_responses(self, stratum: Stratum, values: Array) -> Dataset:
        assert isinstance(stratum.dataset, Reports)
        return replace_reports(stratum.dataset, values[stratum.row_indices])

    def _select_previous(self, reports: Floats) -> Floats:
        """The report before each row, or else its recorded prior; NaN if there is neither."""
        return np.where(self._follows_on, shift_rows(reports), self._starting_reports)

    def _format_belief(self, name: str, column: ScaledColumn, log_odds: Floats) -> dict[str, Array]:
        cells = column.compute_cells(compute_probability(log_odds))
        columns = {name: cells if column.scale.span == 1 else cells.round(12)}
        mapping = self._dataset.table.header_mapping
        if name not in mapping or LOG_ODDS_COLUMNS[name] in mapping:
            columns[LOG_ODDS_COLUMNS[name]] = log_odds
        return columns

    @cached_property
    def _named_columns(self) -> dict[str, tuple[ScaledColumn, Bools]]:
        """Each column such as ``report_A``, and the rows where it is about the first hypothesis."""
        frame, columns = self._dataset.frame, {}
        names = [n for task in self.design.tasks for n in task.list_category_names()["response"]]
        for name in filter(self._dataset.table.find_header, list_report_columns(set(names))):
            column = ScaledColumn.from_table(self.design, name, self._dataset.scales["report"])
            products = (frame["report"] - 0.5) * (column.probabilities - 0.5)
            agreement = products.groupby(frame["sequence"]).transform("sum")
            columns[name] = column, np.asarray(agreement.mask(agreement == 0, products.sum()) > 0)
        return columns

    @cached_property
    def _has_censored_previous(self) -> bool:
        previous = self._select_previous(compute_probability(self.observed))
        return bool(self._column.scale.find_censored(previous[self._dataset.usable]).any())

    @cached_property
    def _starting_reports(self) -> Floats:
        return self._column.round_probabilities(self._dataset.frame["prior"].to_numpy())

    @cached_property
    def _prior_column(self) -> ScaledColumn | None:
        scale = self._dataset.scales.get("prior")
        return ScaledColumn.from_table(self.design, "prior", scale) if scale else None

    @cached_property
    def _prior_log_odds(self) -> Floats:
        """The table's priors, before the reader filled or removed any."""
        assert self._prior_column is not None
        table, name = self._dataset.table, LOG_ODDS_COLUMNS["prior"]
        if name in table and ("prior" not in table.header_mapping or name in table.header_mapping):
            return table.parse_numbers(name)[self.design.table_rows]
        return compute_log_odds(self._prior_column.probabilities)

    @cached_property
    def _is_prior_copied(self) -> Bools:
        """The mask of rows whose prior is a copy of the previous report, and changes with it."""
        previous = shift_rows(self._dataset.frame["report"].to_numpy())
        differences = abs(compute_probability(self._prior_log_odds) - previous)
        is_compared = self._follows_on & ~np.isnan(differences)
        is_equal = is_compared & (differences <= PRIOR_TOLERANCE)
        # A starting prior that is filled down its block equals a previous report only by chance.
        return np.asarray(is_equal & (is_equal.sum() == is_compared.sum()))


class RecordedRatings(RecordedResponses):
    """Confidence ratings that the fit scores. Values are from 0 to 1."""

    sampler_class = RatingSampler

    def __init__(self, design: FittedDesign) -> None:
        super().__init__(design)
        scale = design.dataset.scales["confidence"]
        self._column = ScaledColumn.from_table(design, "confidence", scale)

    @classmethod
    @override
    def is_applicable(cls, dataset: Dataset) -> bool:
        return has_ratings(dataset)

    @cached_property
    @override
    def observed(self) -> Floats:
        return self.round_values(self._column.probabilities)

    @cached_property
    @override
    def is_replicated(self) -> Bools:
        bounds = get_rating_bounds(self._dataset)
        assert bounds is not None
        return np.asarray(self._dataset.usable & ~np.isnan(bounds[0]))

    @override
    def round_values(self, values: Array) -> Floats:
        return self._column.round_probabilities(values)

    @override
    def format_cells(self, values: Array) -> Cells:
        return scatter_cells(self.design, {"confidence": self._column.compute_cells(values)})

    def iterate_measures(self, values: Array, accuracy: Measure) -> Iterator[Measure]:
        """Mean ratings from 0 to 100: of all responses, and by their `accuracy`."""
        ratings, is_rated = MAX_RATING * values, self.is_replicated
        yield measure_mean(responses.CONFIDENCE, ratings, is_rated)
        is_scored, is_accurate = is_rated & (accuracy.denominators > 0), accuracy.numerators > 0
        for label, mask in {"accurate": is_accurate, "inaccurate": ~is_accurate}.items():
            yield measure_mean(f"{responses.CONFIDENCE} when {label}", ratings, is_scored & mask)
