"""The interface of one kind of response in a data set, such as its choices or their ratings."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from boundedbayes._core.array_types import Array, Bools, Floats
from boundedbayes.data import Dataset
from boundedbayes.fitting.checks.design import FittedDesign
from boundedbayes.fitting.checks.samplers import ReplicateSampler
from boundedbayes.fitting.likelihood import LearnerValues
from boundedbayes.fitting.likelihood_selection import create_likelihood
from boundedbayes.fitting.strata import Stratum
from boundedbayes.tasks.recorded_sequences import SequenceBatch

AGAINST_EVIDENCE = "updates against the evidence"
UNCHANGED = "unchanged answers"
UNCHANGED_INSIDE = "unchanged answers inside the scale"
SKILL = "skill over repeating the last answer"
ACCURACY = "accuracy"
MEAN_BELIEF = "belief in the better-supported hypothesis"
AT_ENDS = "reports at the ends of the scale"
CONFIDENCE = "confidence"

type Cells = dict[str, Any]
"""New columns of the table, by header."""


class Measure(NamedTuple):
    """A statistic of any group of rows: the sum of `numerators` over the sum of `denominators`."""

    name: str
    numerators: Array
    denominators: Array


class EvidenceContrast(NamedTuple):
    """Responses, the evidence that they should follow, and a covariate, as (rows, outcomes).

    Under the null hypothesis, residuals are independent between `cluster_indices`.
    """

    responses: Floats
    evidence: Floats
    baseline: Floats
    cluster_indices: Array


class RecordedResponses(ABC):
    """The responses of a design. An array of `values` has an element for each row of its frame."""

    dataset_class: ClassVar[type[Dataset]]
    sampler_class: ClassVar[type[ReplicateSampler]]

    def __init__(self, design: FittedDesign) -> None:
        self.design, self._dataset = design, design.dataset

    @classmethod
    def is_applicable(cls, dataset: Dataset) -> bool:
        return isinstance(dataset, cls.dataset_class)

    @property
    @abstractmethod
    def observed(self) -> Array:
        """The values of the data themselves."""

    @property
    def is_replicated(self) -> Bools:
        """The mask of rows that the fit scores. The others keep their observed values."""
        return self._dataset.usable

    def draw_replicates(
        self, learner_values: list[LearnerValues], count: int, rng: np.random.Generator
    ) -> Array | None:
        """Values as (`count`, rows), or None if they come from `sampler_class`, as is usual."""
        return None

    def assign_rows(
        self, batch: SequenceBatch[Any], position: int, sequences: Array, samples: Array
    ) -> tuple[Array, Array]:
        """The rows of one trial of `sequences` and their values, as (sequences, rows per trial)."""
        return batch.list_trial_rows(position, sequences), samples[:, None]

    def round_values(self, values: Array) -> Array:
        """Sampled `values`, as the data would have recorded them."""
        return values

    @abstractmethod
    def format_cells(self, values: Array) -> Cells: ...


class PrimaryResponses(RecordedResponses):
    """The answers to the task's question, as opposed to ratings of those answers."""

    reversal_causes: ClassVar[str]
    """The faults of a table that would make these responses oppose the evidence."""

    @abstractmethod
    def iterate_measures(self, values: Array) -> Iterator[Measure]: ...

    @abstractmethod
    def measure_accuracy(self, values: Array) -> Measure: ...

    @abstractmethod
    def measure_skill(self, values: Array) -> Measure:
        """It is separate from the other measures because it can take a likelihood evaluation."""

    @abstractmethod
    def list_contrasts(self, values: Array) -> list[EvidenceContrast]:
        """The regressions that can show `values` to be better than chance."""

    def find_impossible_responses(self) -> Bools:
        """The mask of observed responses to which the fitted model gives probability 0."""
        return np.zeros(len(self.observed), bool)

    def _replace_responses(self, stratum: Stratum, values: Array) -> Dataset | None:
        """The stratum's dataset with `values`, or None if no prediction depends on a response."""
        return None

    def _select_forecast_values(self, stratum: Stratum, values: LearnerValues) -> LearnerValues:
        return values

    def _forecast_responses(self, values: Array) -> Floats:
        """Each row's prediction from the stimuli and the earlier `values` of its sequence."""
        design, forecasts = self.design, np.full(len(values), np.nan)
        for index, stratum in enumerate(design.likelihood.strata):
            learner_values = self._select_forecast_values(stratum, design.median_values[index])
            if (dataset := self._replace_responses(stratum, values)) is not None:
                likelihood = create_likelihood(
                    design.tasks[index], stratum.cohort, dataset, stratum.segment_offsets
                )
                predictions = likelihood.predict_probabilities(learner_values, design.task_values)
            elif index in self._constant_forecasts:
                predictions = self._constant_forecasts[index]
            else:
                predictions = self._constant_forecasts[index] = (
                    stratum.likelihood.predict_probabilities(learner_values, design.task_values)
                )
            forecasts[stratum.row_indices] = predictions[:, 0]
        return forecasts

    @cached_property
    def _constant_forecasts(self) -> dict[int, Floats]:
        """By stratum index, the predictions that are the same for every replicate."""
        return {}

    def _contrast_distributions(self, shares: Floats) -> list[EvidenceContrast]:
        """Of `shares` in the columns of `design.evidence`: with the last evidence, and with all."""
        evidence = self.design.evidence
        previous = np.where(self._is_compared[:, None], shift_rows(shares), evidence.prior)
        sequence_indices = np.cumsum(~self._has_predecessor)
        return [
            EvidenceContrast(shares, evidence.likelihood, previous, np.arange(len(shares))),
            EvidenceContrast(shares, evidence.posterior, evidence.prior, sequence_indices),
        ]

    @cached_property
    def _is_compared(self) -> Bools:
        """The mask of responses that follow another response of their sequence."""
        usable = self._dataset.usable
        return np.asarray(usable & shift_rows(usable) & self._has_predecessor)

    @property
    def _has_predecessor(self) -> Bools:
        return self.design.has_predecessor


def compare_forecasts(
    outcomes: Floats, forecasts: Floats, previous: Floats, is_compared: Bools
) -> Measure:
    """1 minus the ratio of the squared errors of `forecasts` and of the `previous` outcomes."""
    baseline_errors = np.where(is_compared, (outcomes - previous) ** 2, 0.0)
    errors = np.where(is_compared, (outcomes - forecasts) ** 2, 0.0)
    return Measure(SKILL, baseline_errors - errors, baseline_errors)


def measure_mean(name: str, values: Array, is_included: Bools) -> Measure:
    return Measure(name, np.where(is_included, values, 0.0), is_included)


def shift_rows(values: Array) -> Array:
    """Each row's predecessor; the first row's is arbitrary."""
    return np.roll(values, 1, axis=0)


def scatter_cells(design: FittedDesign, columns: Mapping[str, Array]) -> Cells:
    """Those of `columns` that the table has, from the frame's row order to the table's."""
    cells, table = {}, design.dataset.table
    for name, values in columns.items():
        if (header := table.find_header(name)) is not None:
            cells[header] = np.full(len(table), np.nan, np.result_type(values, float))
            cells[header][design.table_rows] = values
    return cells
