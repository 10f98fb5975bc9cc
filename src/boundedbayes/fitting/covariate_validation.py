"""Reject a covariate's missing-value codes, and outliers that would determine a slope alone."""

import numpy as np

from boundedbayes._core.array_types import Array, Bools, Floats
from boundedbayes.data import Dataset
from boundedbayes.data.plausibility import MISSING_VALUE_HINT, find_missing_value_codes

# Distances from the other participants' values, in multiples of their range.
_MIN_CODE_DISTANCE, _MIN_OUTLIER_DISTANCE, _MIN_PAIR_DISTANCE = 1, 2, 5
_MIN_PARTICIPANT_COUNT = 8  # fewer give no reliable range
_MIN_AGE_RANGE = 2.0  # so that a sample of one age tolerates a slightly older participant


def reject_covariate_outliers(
    dataset: Dataset,
    name: str,
    values: Floats,
    participant_indices: Array,
    row_mask: Bools,
    *,
    codes_only: bool,
) -> None:
    """Raise for an outlier of the covariate `name` in `row_mask`. Arrays follow `dataset.frame`."""
    indices = np.flatnonzero(row_mask & ~np.isnan(values))
    is_change = np.diff(participant_indices[indices], prepend=-1) != 0
    is_change |= np.diff(values[indices], prepend=np.nan) != 0
    indices = indices[is_change]
    sample, min_range = values[indices], _MIN_AGE_RANGE if name == "age" else 0.0

    def reject_distant_values(reference: Floats, is_candidate: Bools, min_distance: float) -> None:
        low, high = reference.min(), reference.max()
        margin = min_distance * max(high - low, min_range)
        is_outlier = is_candidate & ((sample < low - margin) | (sample > high + margin))
        if is_outlier.any():
            index = int(indices[is_outlier.argmax()])
            dataset.table.raise_row_error(
                _find_source_row(dataset, name, values, participant_indices, index),
                f"{name} is {values[index]:g}, but the other participants' values are from "
                f"{low:.3g} to {high:.3g}, so this outlier would determine the effect of {name}. "
                f"{MISSING_VALUE_HINT} If it is correct, pass --keep-outliers "
                "(keep_outliers=True).",
            )

    is_code = find_missing_value_codes(sample)
    if is_code.any() and not is_code.all():
        reject_distant_values(sample[~is_code], is_code, _MIN_CODE_DISTANCE)
    participants = participant_indices[indices]
    if codes_only or len(np.unique(participants)) < _MIN_PARTICIPANT_COUNT:
        return
    is_extreme = np.isin(participants, participants[[sample.argmin(), sample.argmax()]])
    # A constant reference is a group code, such as 0 and 1, with one participant in a group.
    if np.ptp(reference := sample[~is_extreme]) > 0 or min_range:
        reject_distant_values(reference, is_extreme, _MIN_OUTLIER_DISTANCE)
    # Two outliers mask each other. Two adults among children are plausible, hence the distance.
    remaining = np.flatnonzero(~is_extreme)
    runners_up = participants[remaining[[reference.argmin(), reference.argmax()]]]
    is_runner_up = np.isin(participants, runners_up)
    if np.ptp(reference := sample[~is_extreme & ~is_runner_up]) > 0 or min_range:
        reject_distant_values(reference, is_runner_up, _MIN_PAIR_DISTANCE)


def _find_source_row(
    dataset: Dataset, name: str, values: Floats, participant_indices: Array, index: int
) -> int:
    """The participant's first table row whose cell holds `values[index]`; others may be empty."""
    is_match = (participant_indices == participant_indices[index]) & (values == values[index])
    rows = np.sort(dataset.frame["row"].to_numpy()[is_match])
    return int(rows[(dataset.table.parse_numbers(name)[rows] == values[index]).argmax()])
