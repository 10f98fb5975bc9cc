"""Reject reports that some participants gave on a shorter or coarser scale than the others."""

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Array, Bools, Floats
from boundedbayes.data.belief_columns import compute_posteriors
from boundedbayes.data.response_scale import ResponseScale
from boundedbayes.data.tables import Table

# Real samples have a few participants who avoid most of a scale.
_MIN_GROUP_SHARE, _MIN_GROUP_SIZE = 0.15, 3
_MIN_REPORT_COUNT = 6
_MAX_RATING_PROBABILITY = 0.2  # of ratings up to 20 among percentages
_MAX_SHORT_SCALE_PROBABILITY = 0.8
_MIN_FAVORED_POSTERIOR = 0.6
_MIN_MIDPOINT = 0.45
_MIN_Z_SCORE = 4.0
_COARSE_STEP_COUNTS = range(2, 7)
_MIN_STEP_RATIO = 3
_POINT_TOLERANCE = 0.0051  # points may be saved with two decimals
_MAX_CHANCE_PROBABILITY = 1e-4


def reject_mixed_scales(table: Table, frame: pd.DataFrame, scale: ResponseScale) -> None:
    """Raise if the participants do not share `scale`. `frame` is sorted, with recorded priors."""
    reports = frame["report"].to_numpy()
    is_present = ~np.isnan(reports)
    reports, persons = reports[is_present], frame["person"].to_numpy()[is_present]
    is_start = np.diff(persons, prepend=-1) != 0
    starts = np.flatnonzero(is_start)
    if len(starts) < 2:
        return
    groups = np.cumsum(is_start) - 1

    def reject_participants(is_flagged: Bools, description: str) -> None:
        if not is_flagged.any():
            return
        index = np.flatnonzero(is_present)[starts[is_flagged.argmax()]]
        table.raise_row_error(
            int(frame["row"].iloc[index]),
            f"the reports of participant {frame['participant'].iloc[index]} {description}, unlike "
            f"the others' ({is_flagged.sum():,} of {len(starts):,} participants), so the scale is "
            "ambiguous. Analyze each scale's participants separately, with --where and --scale. If "
            "all had one scale, state its ends and points, as in --scale "
            f"{scale.minimum:g}:{scale.maximum:g}:{scale.point_count or 10_001}.",
        )

    maxima = np.maximum.reduceat(reports, starts)
    if (maxima <= _MAX_SHORT_SCALE_PROBABILITY).any():
        posteriors = compute_posteriors(frame)[is_present]
        is_short = _find_short_scales(reports, posteriors, groups, maxima)
        maximum = scale.zero_value + scale.span * maxima[is_short.argmax()]
        reject_participants(is_short, f"fit a scale that ends near {maximum:.3g}")
    for step_count in _COARSE_STEP_COUNTS:
        if not scale.step or _MIN_STEP_RATIO * step_count * scale.step <= 1 + 1e-9:
            is_coarse = _find_coarse_scales(reports, starts, step_count)
            reject_participants(is_coarse, f"are all on a {step_count + 1}-point scale")


def _is_large_group(is_member: Bools) -> bool:
    return bool(is_member.sum() >= max(_MIN_GROUP_SIZE, _MIN_GROUP_SHARE * len(is_member)))


def _find_short_scales(reports: Floats, posteriors: Floats, groups: Array, maxima: Floats) -> Bools:
    """A mask of the participants whose reports follow `posteriors` on a scale that ends early.

    The regression line of such a participant is below 0.5 at even odds, and no report is much
    above twice that midpoint.
    """
    is_known = ~np.isnan(posteriors)
    x, y, groups = posteriors[is_known] - 0.5, reports[is_known], groups[is_known]
    count, sum_x, sum_y, sum_xx, sum_xy, sum_yy, favored_count = (
        np.bincount(groups, weights, len(maxima))
        for weights in (None, x, y, x * x, x * y, y * y, x + 0.5 > _MIN_FAVORED_POSTERIOR)
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        x_variation = sum_xx - sum_x**2 / count
        slopes = (sum_xy - sum_x * sum_y / count) / x_variation
        midpoints = (sum_y - slopes * sum_x) / count
        variances = abs(sum_yy - midpoints * sum_y - slopes * sum_xy) / (count - 2)
        midpoint_errors = np.sqrt(variances * sum_xx / count / x_variation)
        is_responsive = slopes > 2 * np.sqrt(variances / x_variation)
        is_short = midpoints + _MIN_Z_SCORE * midpoint_errors < _MIN_MIDPOINT
    is_short &= is_responsive & (count >= _MIN_REPORT_COUNT) & (favored_count >= 2)
    is_short &= maxima <= np.minimum(2 * midpoints + 0.05, _MAX_SHORT_SCALE_PROBABILITY)
    if not (midpoints[~is_short] >= _MIN_MIDPOINT).any():
        return np.zeros_like(is_short)  # no participant has a longer scale
    return is_short if _is_large_group(is_short) else is_short & (maxima <= _MAX_RATING_PROBABILITY)


def _find_coarse_scales(reports: Floats, starts: Array, step_count: int) -> Bools:
    """A mask of the participants whose reports are all multiples of 1 / `step_count`.

    It is empty unless they are a large group, and the others' reports rarely are such multiples.
    """
    is_coarse = np.zeros(len(starts), bool)

    def match_points(values: Floats) -> Bools:
        return abs(values - np.round(values * step_count) / step_count) <= _POINT_TOLERANCE

    counts = np.diff(starts, append=len(reports))
    # Two reports of each participant rule out most tables.
    if not _is_large_group(
        match_points(reports[starts]) & match_points(reports[starts + counts // 2])
    ):
        return is_coarse
    is_on_point = match_points(reports)
    point_counts = np.add.reduceat(is_on_point, starts, dtype=int)
    is_other = point_counts < counts
    if not is_other.any():
        return is_coarse
    # A repeated report is no further evidence of a scale.
    is_change = np.diff(reports, prepend=np.nan) != 0
    change_counts = np.add.reduceat(is_change, starts, dtype=int)
    chance_share = point_counts[is_other].sum() / counts[is_other].sum()
    is_unlikely = chance_share**change_counts < _MAX_CHANCE_PROBABILITY
    # 0 and 1 are points of every scale.
    has_interior = np.logical_or.reduceat((reports > 0) & (reports < 1), starts)
    is_candidate = ~is_other & is_unlikely & has_interior & (change_counts >= _MIN_REPORT_COUNT)
    return is_candidate if _is_large_group(is_candidate) else is_coarse
