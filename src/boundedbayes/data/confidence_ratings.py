"""Confidence ratings that are scored with a data set's choices."""

from dataclasses import replace

import numpy as np

from boundedbayes._core.array_types import Floats
from boundedbayes.data.dataset import Dataset
from boundedbayes.data.probability_scales import ProbabilityScale, read_responses

_BOUND_COLUMNS = ("_rating_lower", "_rating_upper")


def attach_ratings(dataset: Dataset, scale: ProbabilityScale) -> Dataset:
    """`dataset`, with the table's ``confidence`` column read on its scale and marked as scored."""
    if has_ratings(dataset):
        return dataset
    dataset.table.require_columns("confidence")
    column = read_responses(dataset.table, "confidence", scale)
    probabilities = column.probabilities[dataset.frame["row"].to_numpy()]
    lower, upper = column.scale.compute_intervals(np.where(dataset.usable, probabilities, np.nan))
    bounds = np.where(lower == 0, -np.inf, 100 * lower), np.where(upper == 1, np.inf, 100 * upper)
    rating_count = np.count_nonzero(~np.isnan(lower))
    return replace(
        dataset,
        frame=dataset.frame.assign(**dict(zip(_BOUND_COLUMNS, bounds, strict=True))),
        notes=(
            *dataset.notes,
            column.note,
            f"{rating_count:,} confidence ratings are scored jointly with their choices.",
        ),
        scales={**dataset.scales, "confidence": column.scale},
    )


def has_ratings(dataset: Dataset) -> bool:
    """Whether the ratings are scored."""
    return _BOUND_COLUMNS[0] in dataset.frame


def get_rating_bounds(dataset: Dataset) -> tuple[Floats, Floats] | None:
    """The interval of 0–100 that each rating stands for, or None if ratings are not scored.

    The bounds are equal for an exact rating, infinite beyond an end, and NaN for a missing one.
    """
    if not has_ratings(dataset):
        return None
    lower, upper = (dataset.frame[column].to_numpy() for column in _BOUND_COLUMNS)
    return lower, upper
