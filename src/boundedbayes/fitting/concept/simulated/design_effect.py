"""Correct a composite likelihood for dependence within blocks, before integrating a random effect.

Dependent responses make a participant's score vary more than the curvature implies, which a
`spread` would absorb. Dividing the log-likelihood by the ratio of the two, the *design effect*,
makes them equal again.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from boundedbayes._core.array_types import Array, Floats
from boundedbayes._core.errors import InputError
from boundedbayes.config.parameter_spec import ParameterSpec
from boundedbayes.config.serialization import iterate_leaves
from boundedbayes.data import Dataset
from boundedbayes.fitting.likelihood import LearnerValues
from boundedbayes.learners.cohort import Cohort

_DIFFERENCE_STEP = 0.2  # on the link scale


class DependenceCorrection(NamedTuple):
    """Shrinks each segment's log-likelihood towards its value at the population's median."""

    design_effect: float
    median_values: Floats  # (segments, 1)

    def correct_log_likelihood(self, log_likelihood: Floats) -> Floats:
        return self.median_values + (log_likelihood - self.median_values) / self.design_effect

    def is_close(self, other: DependenceCorrection) -> bool:
        offset = (self.median_values - other.median_values).sum() * (1 - 1 / self.design_effect)
        return bool(abs(self.design_effect / other.design_effect - 1) < 0.03 and abs(offset) < 0.1)


def list_random_effect_specs(cohort: Cohort) -> list[ParameterSpec]:
    return [
        cohort.parameter_specs[name]
        for name, quantity in cohort.specified_parameters.items()
        if any(
            {"spread", "spreads", "lognormal"}.intersection(location) and value not in (0, None)
            for location, value in iterate_leaves(quantity)
        )
    ]


def validate_block_counts(dataset: Dataset, specs: list[ParameterSpec]) -> None:
    _, block_persons = _index_blocks(dataset)
    if np.bincount(block_persons).max(initial=0) < 2:
        raise InputError(
            f"A `spread` of `{specs[0].name}` needs participants with at least two blocks: within "
            "one block, a lasting difference between people is confounded with that block's "
            "random particles or rater's copy. Remove the `spread`, or collect more blocks."
        )


def estimate_correction(
    dataset: Dataset,
    segment_offsets: Array,
    specs: list[ParameterSpec],
    values: LearnerValues,
    score_rows: Callable[[LearnerValues], Floats],
) -> DependenceCorrection:
    """At the median over the nodes of `values`, with the largest design effect among `specs`."""
    medians = {name: np.median(array, axis=1, keepdims=True) for name, array in values.items()}
    design_effects = [1.0]
    for spec in specs:
        link_values = spec.apply_link(medians[spec.name]) + _DIFFERENCE_STEP * np.array([-1, 1])
        shifted = {name: array.repeat(2, axis=1) for name, array in medians.items()}
        terms = score_rows(shifted | {spec.name: spec.invert_link(link_values)})
        design_effects.append(_compute_design_effect(dataset, terms[:, 1] - terms[:, 0]))
    median_values = np.add.reduceat(score_rows(medians), segment_offsets[:-1], axis=0)
    return DependenceCorrection(max(design_effects), median_values)


def _index_blocks(dataset: Dataset) -> tuple[Array, Array]:
    """The block of each usable row, and the participant of each block."""
    sequences, persons = (
        dataset.frame[c].to_numpy()[dataset.usable] for c in ("sequence", "person")
    )
    _, first_rows, row_blocks = np.unique(sequences, return_index=True, return_inverse=True)
    return row_blocks, persons[first_rows]


def _compute_design_effect(dataset: Dataset, row_scores: Floats) -> float:
    """One plus the scores' covariances within blocks, over their variances.

    Differences between participants add covariance within and between blocks alike, so the mean
    product between a participant's blocks is subtracted from each product within a block.
    """
    row_blocks, block_persons = _index_blocks(dataset)
    scores = row_scores[dataset.usable]

    def sum_products(row_values: Floats) -> tuple[float, float]:
        """Over pairs of distinct rows: in one block, and in different blocks of one participant."""
        block_sums = np.bincount(row_blocks, row_values)
        block_total = block_sums @ block_sums
        person_total = (np.bincount(block_persons, block_sums) ** 2).sum()
        return block_total - row_values @ row_values, person_total - block_total

    (within, between), (within_count, between_count) = map(
        sum_products, (scores, np.ones_like(scores))
    )
    if not (between_count and scores.any()):
        return 1.0
    return float(1 + (within - between * within_count / between_count) / (scores @ scores))
