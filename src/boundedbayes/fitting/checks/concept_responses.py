"""Responses in the concept task: judgments of items, counts of those, and group predictions."""

from functools import cached_property
from typing import Any, override

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Array, Bools, Floats
from boundedbayes.config.limits import MAX_GROUP_SIZE
from boundedbayes.data import Dataset, Judgments, Ratings
from boundedbayes.fitting.checks import responses
from boundedbayes.fitting.checks.choices import (
    RecordedOutcomes,
    copy_option_cells,
    find_option_rows,
)
from boundedbayes.fitting.checks.responses import (
    Cells,
    EvidenceContrast,
    Measure,
    scatter_cells,
)
from boundedbayes.fitting.likelihood import LearnerValues
from boundedbayes.fitting.strata import Stratum
from boundedbayes.responses.choice import PERSEVERATION
from boundedbayes.tasks.recorded_sequences import SequenceBatch


class RecordedJudgments(RecordedOutcomes):
    """One participant's judgment of each item: 1 for "yes"."""

    dataset_class = Judgments
    reversal_causes = "the coding of `label` or of the responses is reversed"
    _target_outcomes = 1

    @cached_property
    @override
    def observed(self) -> Array:
        return self._dataset.frame["yes"].to_numpy(np.int32)

    @cached_property
    @override
    def _best_outcomes(self) -> Array:
        return self._dataset.frame["label"].to_numpy(np.int32)

    @cached_property
    @override
    def _has_predecessor(self) -> Bools:
        return np.diff(self._dataset.frame["sequence"], prepend=-1) == 0

    @override
    def assign_rows(
        self, batch: SequenceBatch[Any], position: int, sequences: Array, samples: Array
    ) -> tuple[Array, Array]:
        rows = batch.list_trial_rows(position, sequences)
        return rows, samples[:, None] >> np.arange(rows.shape[1]) & 1

    @override
    def format_cells(self, values: Array) -> Cells:
        header = str(self._dataset.table.find_header("response"))
        column = self.design.base_table[header]
        return {header: copy_option_cells(self.design, column, self._option_rows, values)}

    @override
    def list_contrasts(self, values: Array) -> list[EvidenceContrast]:
        shares = values / np.maximum(self._totals, 1)
        trial_indices = self._dataset.frame["group"].to_numpy()
        return _contrast_labels(shares[:, None], self._best_outcomes[:, None], trial_indices)

    @cached_property
    def _totals(self) -> Array:
        return self._dataset.frame[["yes", "no"]].sum(axis="columns").to_numpy()

    @cached_property
    def _option_rows(self) -> Array:
        return find_option_rows(self.design, self.observed)


class IndependentJudgments(RecordedJudgments):
    """Judgments that are binomial draws from the likelihood's predictions, with no belief state.

    A belief state responds for one person, to at most `MAX_GROUP_SIZE` items at once.
    """

    @classmethod
    @override
    def is_applicable(cls, dataset: Dataset) -> bool:
        return bool(
            super().is_applicable(dataset)
            and np.bincount(dataset.frame["group"]).max() > MAX_GROUP_SIZE
        )

    @override
    def draw_replicates(
        self, learner_values: list[LearnerValues], count: int, rng: np.random.Generator
    ) -> Array:
        design, probabilities = self.design, np.zeros((count, len(self._totals)))
        if (
            design.likelihood.is_anonymous
        ):  # every response is from another member of the population
            probabilities[:] = self._population_predictions
        else:
            for stratum, values in zip(design.likelihood.strata, learner_values, strict=True):
                predictions = stratum.likelihood.predict_probabilities(values, design.task_values)
                probabilities[:, stratum.row_indices] = predictions.T
        return rng.binomial(self._totals, np.nan_to_num(probabilities).clip(0, 1))

    @cached_property
    def _population_predictions(self) -> Floats:
        return self.design.likelihood.predict_probabilities(self.design.coordinates)


class RecordedCounts(IndependentJudgments):
    """The number of "yes" among each item's judgments."""

    @classmethod
    @override
    def is_applicable(cls, dataset: Dataset) -> bool:
        is_mapped = "response" in dataset.table.header_mapping
        return isinstance(dataset, Judgments) and "yes" in dataset.table and not is_mapped

    @override
    def format_cells(self, values: Array) -> Cells:
        cells = scatter_cells(self.design, {"yes": values, "no": self._totals - values})
        table = self.design.base_table
        return {
            header: pd.Series(counts).where(table[header].notna()).convert_dtypes()
            for header, counts in cells.items()
        }

    @cached_property
    @override
    def _has_predecessor(self) -> Bools:
        return np.zeros(len(self._totals), bool)  # a count has no previous answer

    @override
    def find_impossible_responses(self) -> Bools:
        predictions, yes_counts = self._population_predictions, self.observed
        is_impossible = (predictions == 0) & (yes_counts > 0)
        is_impossible |= (predictions == 1) & (yes_counts < self._totals)
        return np.asarray(is_impossible & self._dataset.usable)

    @override
    def measure_accuracy(self, values: Array) -> Measure:
        usable = self._dataset.usable
        accurate_counts = np.where(self._best_outcomes, values, self._totals - values)
        return Measure(responses.ACCURACY, accurate_counts * usable, self._totals * usable)


class RecordedPredictions(RecordedOutcomes):
    """The predicted output on each test group, with its first item as bit 0."""

    dataset_class = Ratings
    reversal_causes = "the coding of `passed` or of `response` is reversed"

    @cached_property
    @override
    def observed(self) -> Array:
        return self._dataset.frame["response"].fillna(0).to_numpy(np.int32)

    @cached_property
    @override
    def _best_outcomes(self) -> Array:
        return self._dataset.frame["truth"].fillna(0).to_numpy(np.int32)

    @property
    @override
    def _target_outcomes(self) -> Array:
        return self._best_outcomes

    @override
    def format_cells(self, values: Array) -> Cells:
        masks = np.where(self._dataset.frame["response"].notna(), values, np.nan)
        ((header, cells),) = scatter_cells(self.design, {"response": masks}).items()
        if pd.api.types.is_numeric_dtype(self.design.base_table[header]):
            return {header: pd.Series(cells).convert_dtypes()}
        bit_lists = [
            None if np.isnan(mask) else " ".join(f"{int(mask):0{size}b}"[::-1])
            for mask, size in zip(masks, self._group_sizes, strict=True)
        ]
        return scatter_cells(self.design, {"response": np.array(bit_lists, object)})

    @override
    def list_contrasts(self, values: Array) -> list[EvidenceContrast]:
        slots = np.arange(self._group_sizes.max())
        is_item = slots < self._group_sizes[:, None]
        bits, labels = (
            np.where(is_item, masks[:, None] >> slots & 1, np.nan)
            for masks in (values, self._best_outcomes)
        )
        return _contrast_labels(bits, labels, np.arange(len(values)))

    @override
    def _select_forecast_values(self, stratum: Stratum, values: LearnerValues) -> LearnerValues:
        """Without perseveration, since a likelihood per replicate would take too long."""
        return {
            name: np.zeros(array.shape) if name == PERSEVERATION.name else array
            for name, array in values.items()
        }

    @cached_property
    def _group_sizes(self) -> Array:
        return np.asarray(self._dataset.frame["test"].str.count(", ") + 1)


def _contrast_labels(shares: Floats, labels: Array, trial_indices: Array) -> list[EvidenceContrast]:
    return [EvidenceContrast(shares, labels.astype(float), np.zeros(shares.shape), trial_indices)]
