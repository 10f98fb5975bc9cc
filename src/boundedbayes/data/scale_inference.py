"""Infer the points and the censored ends of a response scale from the values recorded on it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Array, Bools, Floats
from boundedbayes.data.response_scale import TOLERANCE, ResponseScale

MIN_SAMPLE_SIZE = 30  # to infer points or ends
MAX_STEP_COUNT = 200  # a finer scale is treated as continuous
MAX_STRAY_SHARE = 0.1  # of the values between the ends, for a scale's points to be accepted
_MAX_DECIMALS = 6
_PREFIX_LENGTH = 2_000
_MIN_LOG_EVIDENCE = 10.0  # for points that are coarser than the column's decimal precision
_MAX_AMBIGUOUS_STEP_COUNT = 6
_MIN_AMBIGUOUS_SHARE = 2 / 3
_MIN_POINT_USE_COUNT = 5
_MAX_COMPLETE_POINT_COUNT = 21
_MAX_COMPLETE_STRAY_SHARE = 0.02
_MAX_CLIP_MARGIN = 0.05
_MAX_THREE_POINT_MARGIN = 0.1 + TOLERANCE
_MIN_PILE_UP_COUNT = 5
_MIN_DISTINCT_COUNT_FOR_PILE_UP = 8
_MAX_SHARE_BEYOND_PILE_UP = 0.05  # of the pile-up's own count


class ValueCounts(NamedTuple):
    """A column's distinct values in ascending order, and the number of cells with each."""

    values: Floats
    counts: Array


class StepInference(NamedTuple):
    """The number of steps between the ends, or None for a continuous scale."""

    step_count: int | None
    is_ambiguous: bool = False  # many values are on these points, but too many others are not


def count_values(values: Floats) -> ValueCounts:
    codes, distinct_values = pd.factorize(values.round(12), sort=True)
    return ValueCounts(distinct_values, np.bincount(codes + 1, minlength=1)[1:])


def compute_precisions(values: Floats) -> Floats:
    """The unit of each value's last decimal digit, from 1 to 1e-6."""
    precisions = np.full(len(values), 10.0**-_MAX_DECIMALS)
    for decimals in reversed(range(_MAX_DECIMALS)):
        # The relative tolerance is that of a float32 column.
        is_multiple = abs(values - values.round(decimals)) <= 1e-7 * abs(values)
        precisions[is_multiple] = 10.0**-decimals
    return precisions


def find_strays(values: Floats, scale: ResponseScale, step_count: int) -> Bools:
    """A mask of the `values` that are not a point of `scale`, to the column's precision."""
    sample = count_values(values)
    is_on_point = _match_points(
        sample.values, scale, np.array([step_count]), _get_precision(sample)
    )
    return np.isin(values.round(12), sample.values[~is_on_point[0]])


def infer_step_count(values: Floats, scale: ResponseScale, *, has_ends: bool) -> StepInference:
    """The steps between the ends of `scale` that best explain `values`, allowing for strays.

    `has_ends` is whether the user stated the ends, so that whole numbers imply points in a sample
    of any size.
    """
    prefix = values[:_PREFIX_LENGTH]
    if len(pd.unique(prefix[(prefix > scale.minimum) & (prefix < scale.maximum)])) > 1_000:
        return StepInference(None)
    sample = count_values(values)
    is_interior = (sample.values > scale.minimum + TOLERANCE) & (
        sample.values < scale.maximum - TOLERANCE
    )
    interior = ValueCounts(sample.values[is_interior], sample.counts[is_interior])
    if not len(interior.values):
        return StepInference(None)
    precision = _get_precision(interior)
    cell_count = (scale.maximum - scale.minimum) / precision
    is_countable = cell_count <= MAX_STEP_COUNT and abs(cell_count - round(cell_count)) < 1e-6
    finest = StepInference(round(cell_count) if is_countable else None)
    is_rating = has_ends and precision == 1
    if sample.counts.sum() < MIN_SAMPLE_SIZE:
        return finest if is_rating else StepInference(None)
    if is_rating and is_countable and cell_count <= 20:
        return finest

    # Only the most frequent values can be points, which bounds the size of `is_on_point`.
    frequent = np.sort(np.argsort(-sample.counts, stable=True)[: 2 * MAX_STEP_COUNT])
    interior_count, sample_size = interior.counts.sum(), sample.counts.sum()
    if (sample.counts[frequent] > 1).sum() < 2 and not is_countable:
        return finest
    step_counts = np.arange(2, min(MAX_STEP_COUNT, round(cell_count) - 1) + 1)
    is_on_point = _match_points(sample.values[frequent], scale, step_counts, precision)
    point_counts = is_on_point * sample.counts[frequent]
    stray_counts = sample_size - point_counts.sum(axis=1)
    stray_shares = (stray_counts / sample_size).clip(TOLERANCE, 1 - TOLERANCE)
    # Each candidate is a mixture of two uniform distributions: on its points, and on all cells.
    log_likelihoods = (1 - stray_shares) * np.log((1 - stray_shares) / (step_counts + 1))
    log_likelihoods += stray_shares * np.log(stray_shares / (cell_count + 1))
    candidates = np.flatnonzero(stray_counts <= MAX_STRAY_SHARE * interior_count)
    for index in candidates[np.argsort(-log_likelihoods[candidates], stable=True)]:
        step_count, stray_count = int(step_counts[index]), stray_counts[index]
        used_counts = np.sort(point_counts[index][is_on_point[index]])
        if len(used_counts) < 2 or used_counts[:-1].sum() <= 2 * stray_count:
            continue  # a single point says nothing about the step
        is_inexact = round(cell_count) % step_count != 0
        if is_inexact and cell_count < 100 and not 4 <= len(used_counts) <= step_count + 1:
            continue  # one decimal matches by chance, as 0.2, 0.3, 0.5 and 0.7 match quarters
        coverage = _compute_coverage(sample, scale, step_count, precision)
        is_significant = -sample_size * np.log(coverage) > _MIN_LOG_EVIDENCE
        if is_significant and stray_count <= MAX_STRAY_SHARE * interior_count * (1 - coverage):
            return StepInference(step_count)

    for index in np.flatnonzero(step_counts <= _MAX_AMBIGUOUS_STEP_COUNT):
        stray_mode_count = sample.counts[frequent][~is_on_point[index]].max(initial=0)
        is_modal = (point_counts[index] > stray_mode_count).sum() == step_counts[index] + 1
        is_majority = stray_counts[index] <= (1 - _MIN_AMBIGUOUS_SHARE) * interior_count
        if is_modal and is_majority and cell_count >= 100:
            return StepInference(int(step_counts[index]), is_ambiguous=True)
    return finest


def infer_complete_scale(
    values: Floats, scale: ResponseScale, step_count: int, *, has_ends: bool
) -> ResponseScale | None:
    """A scale of under `step_count` steps whose points are exactly the values in frequent use.

    It recognizes points that also lie on a finer scale: eighths saved with one decimal, ends that
    were clipped as in 1, 25, 50, 75, 99, and bin midpoints such as 10, 30, 50, 70, 90.
    """
    sample = count_values(values)
    is_frequent = sample.counts >= max(_MIN_POINT_USE_COUNT, 0.002 * sample.counts.sum())
    points, stray_counts = sample.values[is_frequent], sample.counts[~is_frequent]
    if (
        not 3 <= len(points) <= min(step_count, _MAX_COMPLETE_POINT_COUNT)
        or sample.counts.sum() < MIN_SAMPLE_SIZE
        or stray_counts.sum() > _MAX_COMPLETE_STRAY_SHARE * sample.counts.sum()
        or _MIN_POINT_USE_COUNT * stray_counts.max(initial=0) > sample.counts[is_frequent].min()
    ):
        return None
    precision = _get_precision(sample)
    lowest, highest = map(float, scale.compute_probabilities(points[[0, -1]]))
    margin = lowest - scale.lowest
    if abs(scale.highest - highest - margin) > 1e-6:
        return None
    for candidate in (scale, replace(scale, lowest=lowest, highest=highest)):
        step = (candidate.highest - candidate.lowest) / (len(points) - 1)
        if candidate is scale:
            is_plausible = margin <= min(_MAX_CLIP_MARGIN, step / 4) + TOLERANCE
        else:
            # Any three symmetric values are equally spaced, such as the beliefs 16, 50 and 84.
            max_margin = step - TOLERANCE if len(points) > 3 else _MAX_THREE_POINT_MARGIN
            is_plausible = not has_ends and margin < max_margin
        expected = np.linspace(candidate.minimum, candidate.maximum, len(points))
        if is_plausible and (abs(points - expected)[1:-1] <= 0.501 * precision).all():
            return replace(candidate, step=step)
    return None


def find_pile_ups(values: Floats) -> tuple[float | None, float | None]:
    """The lowest and the highest value, where responses accumulate there as at a slider's end.

    A few strays may lie beyond a pile-up.
    """
    values = values[~np.isnan(values)]
    if len(values) < MIN_SAMPLE_SIZE:
        return None, None
    # Continuous values without ties need no sort.
    prefix = values[:_PREFIX_LENGTH]
    if len(pd.unique(prefix)) == len(prefix) and all(
        np.count_nonzero(values == extreme) < _MIN_PILE_UP_COUNT
        for extreme in (values.min(), values.max())
    ):
        return None, None
    sample = count_values(values)
    if len(sample.values) < _MIN_DISTINCT_COUNT_FOR_PILE_UP:
        return None, None
    descending = ValueCounts(sample.values[::-1], sample.counts[::-1])
    return _find_first_pile_up(sample), _find_first_pile_up(descending)


def infer_resolution(probabilities: Floats) -> float:
    """On a continuous scale, the distance from 0 or 1 to the nearest possible response."""
    default_resolution = 0.01
    interior = np.unique(probabilities[(probabilities > 0) & (probabilities < 1)].round(15))
    if len(interior) < 2:
        return default_resolution
    spacing = max(np.diff(interior).min(), default_resolution)
    return float(max(min(interior[0], 1 - interior[-1], spacing), 1e-15))


def _find_first_pile_up(sample: ValueCounts) -> float | None:
    counts = sample.counts
    index = int((counts >= _MIN_PILE_UP_COUNT).argmax())
    is_pile_up = (
        counts[index] >= _MIN_PILE_UP_COUNT
        and index < len(counts) // 2
        and counts[index] > counts[index + 1]
        and counts[:index].sum() <= _MAX_SHARE_BEYOND_PILE_UP * counts[index]
    )
    return float(sample.values[index]) if is_pile_up else None


def _get_precision(sample: ValueCounts) -> float:
    """The coarsest decimal precision that represents all cells but strays."""
    precisions = compute_precisions(sample.values)
    if not len(precisions):
        return 1.0
    quantile = np.quantile(
        precisions, MAX_STRAY_SHARE / 2, weights=sample.counts, method="inverted_cdf"
    )
    return float(quantile)


def _match_points(
    values: Floats, scale: ResponseScale, step_counts: Array, precision: float
) -> Bools:
    """Whether each value is a rounded point of each scale, as (step counts, values)."""
    width = scale.maximum - scale.minimum
    steps = width / step_counts[:, None]
    positions = (values - scale.minimum) / steps
    distances = abs(positions - positions.round()) * steps
    precisions = np.minimum(compute_precisions(values), max(precision, width / 100))
    # Points far apart are also recognized when truncated, as in 0.16, 0.33, 0.5 and 0.66.
    factors = np.where(steps >= 5 * precisions, 0.999, 0.501)
    return np.asarray(distances <= np.maximum(factors * precisions, 1e-6 * width))


def _compute_coverage(
    sample: ValueCounts, scale: ResponseScale, step_count: int, precision: float
) -> float:
    """The share of the representable values in the sample's range that match a point."""
    precision = max(precision, 10 ** np.floor(np.log10(scale.span / 1_000)))
    first, last = np.round(sample.values[[0, -1]] / precision)
    cells = np.arange(first, last + 1) * precision
    coverage = _match_points(cells, scale, np.array([step_count]), precision).mean()
    return max(float(coverage), 1 / len(cells))
